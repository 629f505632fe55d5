"""start_run and start_batch: what they select, skip and refuse."""

import anyio
import pytest
from support import counts, echo_tests
from support.agents import model_bot


async def test_repetitions_and_a_subset_both_apply(user):
    await user.python_agent(
        "def answer(case): return case['input'] if case['repetition'] < int(case['input'][1]) else ''"
    )
    await user.linked(echo_tests(6))

    run = await user.run(tests=["t1", "T3"], repetitions=3)

    assert sorted((row["test"], row["repetition"]) for row in run["results"]) == [
        (t, n) for t in ("t1", "t3") for n in range(3)
    ]
    assert run["summary"]["pass_hat_k"] == pytest.approx({"1": 2 / 3, "2": 0.5, "3": 0.5})
    assert run["summary"]["pass_at_k"] == pytest.approx({"1": 2 / 3, "2": 5 / 6, "3": 1})


async def test_subsets_and_links(user):
    await user.python_agent()
    tests = echo_tests(5)
    tests[0]["tags"] = tests[3]["tags"] = ["smoke"]
    await user.save_tests(tests=tests[:2], suite="a")
    await user.save_tests(tests=tests[3:], suite="b")

    async def taken(**subset):
        return sorted(row["test"] for row in (await user.run(**subset))["results"])

    assert "link_tests" in await user.refused("start_run", agent="bot")
    assert (await user.link_tests(agent="bot", suite="a", tests=["t0"]))["linked"] == 2
    again = await user.link_tests(agent="BOT", suite="a")
    assert (again["linked"], again["already_linked"]) == (0, 2)
    await user.save_tests(tests=[tests[2]], suite="a")
    assert await taken() == ["t0", "t1", "t2"]
    assert await taken(tags=["smoke"]) == ["t0"]
    assert await taken(suites=["b"], tests=["t1", "t4"]) == ["t1", "t3", "t4"]
    assert await taken(suites=["b"], tags=["smoke"]) == ["t3"]
    assert "Did you mean 'smoke'" in await user.refused("start_run", agent="bot", tags=["smok"])

    await user.archive(kind="test", name="t2")
    assert await taken() == ["t0", "t1"]
    kept = await user.unlink_tests(agent="bot", tests=["t1"])
    assert kept["unlinked"] == 0 and "stay linked" in kept["warnings"][0]
    assert (await user.unlink_tests(agent="bot", suite="a"))["unlinked"] == 1
    assert await taken() == ["t0"]


async def test_start_batch_says_what_it_skipped(user):
    for name in ("one", "two", "idle"):
        await user.python_agent(name=name)
    await user.save_agent(name="keyless", spec={"kind": "model", "model": "openai/x", "api_key_env": "NO_SUCH_KEY"})
    await user.save_tests(tests=echo_tests(3))
    for name, tests in (("one", ["t0"]), ("two", ["t1", "t2"]), ("keyless", ["t0"])):
        await user.link_tests(agent=name, tests=tests)

    batch = await user.start_batch(wait_s=60)

    assert {run["agent"]: counts(run) for run in batch["runs"]} == {"one": {"passed": 1}, "two": {"passed": 2}}
    reasons = {row["agent"]: row["reason"] for row in batch["skipped"]}
    assert "no linked tests" in reasons["idle"] and "NO_SUCH_KEY" in reasons["keyless"]
    assert (await user.list_runs())["total"] == 2
    both = await user.run(agents=["one", "two"])
    assert counts(both) == {"passed": 6} and "linked tests differ" in both["warnings"][0]


async def test_dry_run_calls_and_stores_nothing(user, server):
    user.write("prompt.txt", "one")
    await user.python_agent(name="local", sources=["prompt.txt"])
    user.write("prompt.txt", "two")
    await model_bot(user, server, echo_tests(4), price={"input": 0, "output": 100}, params={"max_tokens": 50})

    plan = (await user.start_run(agent="bot", repetitions=2, dry_run=True, idempotency_key="k"))["plan"]
    unknown = (await user.start_run(agent="local", suites=["main"], dry_run=True))["plan"]

    assert (plan["tests"], plan["trials"], plan["estimated_cost_usd"]) == (4, 8, pytest.approx(8 * 50 * 100 / 1e6))
    assert (unknown["variants"][0]["agent"], unknown["estimated_cost_usd"]) == ("local@2", None)
    assert not server.requests and (await user.list_runs())["total"] == 0
    assert (await user.describe(topic="local"))["version"] == 1
    spent = (await user.run(idempotency_key="k"))["summary"]["cost_usd"]
    assert (await user.start_run(agent="bot", dry_run=True))["plan"]["estimated_cost_usd"] == pytest.approx(spent)


async def test_an_idempotency_key_gives_one_run(user, server):
    await model_bot(user, server, echo_tests(3))
    ids = set()

    async def start():
        ids.add((await user.run(idempotency_key="nightly"))["run_id"])

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(start)

    assert len(ids) == 1 and len(server.requests) == 3
    assert ids.pop() in await user.refused("start_run", agent="bot", idempotency_key="nightly", repetitions=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either agent or agents"),
        ({"agent": "bo"}, "Did you mean 'bot'"),
        ({"agent": "bot@9"}, "its latest is 1"),
        ({"agents": ["bot", "BOT"]}, "given twice"),
        ({"agent": "bot", "repetition": 2}, "Did you mean 'repetitions'"),
        ({"agent": "bot", "repetitions": 101}, "less than or equal to 100"),
        ({"agent": "bot", "repetitions": 3, "seeds": [1, 2]}, "each seed is one repetition"),
        ({"agent": "bot", "seeds": [1, 1]}, "must differ"),
        ({"agent": "bot", "tests": []}, "at least 1 item"),
        ({"agent": "bot", "tests": ["t"]}, "no test"),
        ({"agent": "bot", "wait_s": 1801}, "wait_s"),
    ],
)
async def test_refusals_start_nothing(arguments, cause, user):
    await user.python_agent()
    await user.linked(echo_tests(1))
    assert cause in await user.refused("start_run", **arguments)
    assert (await user.list_runs())["total"] == 0


async def test_a_dry_run_can_be_told_the_cost_of_a_trial(user):
    await user.python_agent(sources=["bot.py"])
    await user.linked(echo_tests(4))
    await user.run(tests=["t0"])
    dry = {"agent": "bot", "dry_run": True, "cost_per_trial_usd": 0.25}
    reply = await user.start_run(**dry, repetitions=2, max_cost_usd=1)
    assert reply["plan"]["estimated_cost_usd"] == 2
    assert any("above max_cost_usd" in warning for warning in reply["warnings"])
    assert (await user.start_run(**dry, reuse=True))["plan"]["estimated_cost_usd"] == 0.75
