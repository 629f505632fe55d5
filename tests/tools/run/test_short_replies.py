"""only_failed, limit and by_cause, on every tool that replies as get_run does."""

import json

import pytest
from support import echo_tests

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.tools import OPERATIONS
from evalwright.tools.operation import Call
from evalwright.tools.replies import whole_replies
from evalwright.tools.run.reply.schema import RunReply

CITIES = [
    *("Oslo", "Lima", "Kyoto", "Accra", "Perth", "Quito", "Hanoi", "Porto", "Tunis", "Sofia"),
    *("Dakar", "Malmö", "Cusco", "Leeds", "Izmir", "Davao", "Turin", "Ghent", "Busan", "Natal"),
]
APP = """
import json

def answer(case):
    number = case["vars"]["number"]
    city = case["vars"]["city"]
    if number % 10:
        return {right}
    {wrong}
"""
SHIPPED = 'f"Order {number} has shipped to {city}."'
INVOICE = 'json.dumps({"city": city, "total": number + 0.5})'
# For each bug: the right answer, what the app does instead, a test's grader, and words that explain the failures.
BUGS = {
    "long apology": (
        SHIPPED,
        'return f"I am sorry, but I could not reach the order service for {city}. " * 20',
        lambda number, city: {"type": "contains", "value": f"Order {number} has shipped to {city}"},
        "could not reach",
    ),
    "wrong language": (
        SHIPPED,
        'return f"ご注文 {number} は {city} に発送されました。" * 20',
        lambda number, city: {"type": "equals", "value": f"Order {number} has shipped to {city}."},
        "発送",
    ),
    "cents for dollars": (
        "str(number + 0.5)",
        "return str(number * 100 + 50)",
        lambda number, city: {"type": "numeric", "value": number + 0.5},
        "1050",
    ),
    "wrong field": (
        INVOICE,
        'return json.dumps({"city": city, "total": -number})',
        lambda number, city: {"type": "fields", "value": {"city": city, "total": number + 0.5}},
        "total",
    ),
    "text for a number": (
        INVOICE,
        'return json.dumps({"city": city, "total": f"${number}.50"})',
        lambda number, city: {"type": "json_schema", "schema": {"properties": {"total": {"type": "number"}}}},
        "total",
    ),
    "wrong argument": (
        '{"response": "Done", "tool_calls": [{"tool": "ship", "arguments": {"city": city}}]}',
        'return {"response": "Done", "tool_calls": [{"tool": "ship", "arguments": {"city": city[:3]}}]}',
        lambda number, city: {"type": "tool_calls", "calls": [{"tool": "ship", "arguments": {"city": city}}]},
        "ship.city",
    ),
    "crash": (
        SHIPPED,
        'return {}[f"{city}-{number}"]',
        lambda number, city: {"type": "contains", "value": "shipped"},
        "KeyError",
    ),
}


async def run_with_bug(user, right, wrong, grader):
    """Run 200 tests, of which every tenth meets the bug."""
    await user.python_agent(APP.format(right=right, wrong=wrong))
    tests = []
    for number in range(200):
        city = CITIES[number // 10]
        tests.append(
            {
                "name": f"orders/where-is-my-order-{number}-to-{city}",
                "input": f"Where is order {number}?",
                "vars": {"number": number, "city": city},
                "graders": [grader(number, city)],
            }
        )
    await user.linked(tests)
    return await user.run(by_cause=True)


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
async def test_twenty_failures_with_one_cause_take_two_thousand_characters(user, bug):
    *app, explanation = BUGS[bug]

    run = await run_with_bug(user, *app)

    assert len(json.dumps(run)) <= 2_000
    assert (run["summary"]["passed"], run["summary"]["failed"], run["total"]) == (180, 20, 20)
    [cause] = run["causes"]
    assert cause["tests"] == 20
    assert explanation in json.dumps(cause, ensure_ascii=False)
    assert await user.get_run(run_id=run["run_id"], by_cause=True) == run
    assert (await user.list_failures(run_id=run["run_id"], cluster=cause["cluster"]))["total"] == 20


@pytest.mark.slow
async def test_causes_that_do_not_fit_are_counted(user):
    right, _, grader, _ = BUGS["crash"]

    run = await run_with_bug(user, right, 'raise type(f"{city}Closed", (Exception,), {})("no depot")', grader)

    assert len(json.dumps(run)) <= 2_000
    assert len(run["causes"]) >= 3
    assert len(run["causes"]) + run["more_causes"] == 20
    assert f"list_failures(run_id='{run['run_id']}', limit=0)" in run["next"]


@pytest.mark.slow
async def test_a_table_of_labels_gives_way_to_the_causes(user):
    labels = [*CITIES, "other"]

    run = await run_with_bug(
        user, "city", 'return "other"', lambda _, city: {"type": "label", "labels": labels, "value": city}
    )

    assert len(json.dumps(run)) <= 2_000
    assert len(run["causes"]) >= 3 and all("taken for other" in cause["signature"] for cause in run["causes"])
    assert "labels" not in run["summary"] and "limit=0" in run["warnings"][-1]
    assert "labels" in (await user.get_run(run_id=run["run_id"], limit=0))["summary"]


@pytest.mark.slow
async def test_a_whole_reply_has_every_cause(user):
    await user.python_agent('def answer(case):\n    raise ValueError("no depot in " + case["input"])\n')
    await user.linked([{"name": city, "input": city} for city in CITIES])
    assert (await user.run(by_cause=True))["more_causes"]

    async with open_lab(Project.at(user.root)) as lab:
        with whole_replies():
            whole = await OPERATIONS["get_run"].invoke(Call(lab), {"run_id": "latest", "by_cause": True})

    assert len(whole["causes"]) == 20


@pytest.mark.slow
async def test_every_tool_that_replies_with_a_run_takes_the_options(user):
    await user.python_agent()
    await user.linked(echo_tests(6, wrong={1, 3, 5}))
    run_id = (await user.run())["run_id"]
    records = [{"input": f"q{number}", "output": "a", "passed": number % 2 == 0} for number in range(6)]
    calls = {
        "start_run": {"agent": "bot", "wait_s": 60},
        "get_run": {"run_id": run_id},
        "cancel_run": {"run_id": run_id},
        "resume_run": {"run_id": run_id},
        "import_run": {"path": user.write_lines("log.jsonl", records), "agent": "live", "wait_s": 60},
        "rescore": {"run_id": run_id, "wait_s": 60},
    }
    assert set(calls) == {name for name, operation in OPERATIONS.items() if issubclass(operation.reply, RunReply)}

    for tool, arguments in calls.items():
        call = getattr(user, tool)
        failed = await call(**arguments, only_failed=True, limit=2)
        grouped = await call(**arguments, by_cause=True)

        assert [row["outcome"] for row in failed["results"]] == ["failed", "failed"], tool
        assert (failed["total"], failed["summary"]["total"]) == (3, 6)
        rest = await user.get_run(run_id=failed["run_id"], only_failed=True, cursor=failed["next_cursor"])
        assert len(rest["results"]) == 1
        assert [cause["trials"] for cause in grouped["causes"]] == [3], tool
        assert "results" not in grouped


async def test_the_options_are_no_part_of_an_idempotent_request(user):
    await user.python_agent()
    await user.linked(echo_tests(3, wrong={1}))
    first = await user.run(idempotency_key="once")

    assert len(first["results"]) == 3 and "causes" not in first
    for options in ({"only_failed": True}, {"limit": 0}, {"by_cause": True}):
        assert (await user.run(idempotency_key="once", **options))["run_id"] == first["run_id"]


async def test_causes_leave_out_held_out_tests_and_the_baseline(user):
    await user.python_agent("def answer(case):\n    raise KeyError(case['input'])\n")
    tests = echo_tests(4, wrong={0, 1})
    tests[0]["holdout"] = True
    await user.linked(tests)
    baseline = await user.run()
    await user.python_agent()

    run = await user.run(baseline=baseline["run_id"], by_cause=True)

    [cause] = run["causes"]
    assert [example["test"] for example in cause["examples"]] == ["t1"]
    assert (run["total"], run["summary"]["failed"]) == (1, 2)


async def test_hints_ask_for_causes_again(user):
    await user.python_agent("import time\n\ndef answer(case):\n    time.sleep(60)\n")
    await user.linked(echo_tests(2))

    started = await user.start_run(agent="bot", by_cause=True)
    run_id = started["run_id"]
    cancelled = await user.cancel_run(run_id=run_id, by_cause=True, limit=5)

    assert started["next"] == [f"get_run(run_id='{run_id}', by_cause=true, wait_s=50)"]
    assert cancelled["next"] == [f"resume_run(run_id='{run_id}', limit=5, by_cause=true, wait_s=50)"]


@pytest.mark.parametrize("option", [{"cursor": "k0-1"}, {"offset": 1}, {"after_event": 0}, {"compact": False}])
async def test_causes_cannot_be_paged_as_rows(user, option):
    assert "list_failures" in await user.refused("get_run", run_id="latest", by_cause=True, **option)
