"""check_gate: each rule of a policy, and the exit codes of its verdicts."""

import json
import subprocess
import sys

import anyio
import pytest
from support import Raw, calling, chat, cli, echo_tests
from support.verdicts.results import imported, make_results

from evalwright.analysis.release import gates

UNKNOWN = "insufficient_evidence"


async def checked(user, run, baseline=None, **policy):
    """The gate's verdict, and each check's verdict and value."""
    gate = await user.check_gate(run_id=run, baseline=baseline, policy=policy)
    return gate["verdict"], {check["name"]: (check["verdict"], check["value"]) for check in gate["checks"]}


async def echo_run(user, server, tests, **options):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(tests)
    return (await user.run(retries=0, **options))["run_id"]


@pytest.mark.parametrize(
    ("results", "k", "least", "verdict"),
    [
        ("p" * 7 + "f" * 3, 1, 0.7, "pass"),
        (["ppf"] * 3 + ["ppp"] * 7, 1, 0.9, "pass"),
        ("p" * 7 + "e" * 3, 1, 0.71, "fail"),
        ("ppp-", 1, 0.8, UNKNOWN),
        ("pppu", 1, 0.8, UNKNOWN),
        ("ff--", 1, 0.6, "fail"),
        ("----", 1, 0, UNKNOWN),
        (["ppp", "ppe"], 3, 0.6, "fail"),
        (["ppp", "ppp"], 5, 0, UNKNOWN),
        (["ppp", "p"], 3, 0.5, UNKNOWN),
    ],
)
def test_least_rate(results, k, least, verdict):
    assert gates.least_rate("rate", make_results(results), least, k=k).verdict == verdict


def test_a_failure_is_old_only_if_the_baseline_shows_it():
    def verdict(before, after):
        return gates.new_failures({0: ""}, make_results(before), make_results([after])).verdict

    assert [verdict(*case) for case in ((["f"], "f"), (["pf"], "pf"), (["f"], "p"))] == ["pass"] * 3
    new = ((["p"], "e"), (["e"], "f"), ([], "f"), (["pp"], "pf"), (["ppf"], "fff"))
    assert [verdict(*case) for case in new] == ["fail"] * 5
    assert verdict(["p"], "p-") == UNKNOWN


async def test_thresholds_warnings_and_saved_policies(user):
    run = await imported(user, "bot", ["pp"] * 8 + ["pf"] * 2, cost_usd=0.01, latency_ms=200)
    policy = {"min_pass_rate": 0.9, "min_pass_hat_k": {"2": 0.8}, "graders": {"imported": 0.9}, "min_tests": 10}
    policy |= {"max_cost_usd": 0.2, "max_cost_per_trial_usd": 0.01, "max_mean_latency_ms": 200, "max_errors": 0}

    verdict, checks = await checked(user, run, **policy, require_known_cost=True)

    assert (verdict, len(checks), checks["min_pass_hat_k:2"]) == ("pass", 10, ("pass", 0.8))
    for change in ({"min_pass_rate": 0.91}, {"graders": {"imported": 1}}, {"max_cost_usd": 0.19}):
        assert (await checked(user, run, **policy | change))[0] == "fail"
    slow = {"max_p95_latency_ms": 199, "warn": ["max_p95_latency_ms"]}
    await user.save_definition(kind="policy", name="release", spec=policy | slow)
    gate = await user.check_gate(run_id=run, policy="release")
    assert (gate["verdict"], gate["policy"]) == ("warn", "release@1")
    assert gate["checks"][0] == {"name": "max_p95_latency_ms", "verdict": "warn", "value": 200, "threshold": 199}
    assert (await user.list_definitions(kind="policy"))["total"] == 1


async def test_missing_evidence_never_passes(user):
    run = await imported(user, "bot", "ppp")
    policy = {"min_pass_hat_k": {"2": 0}, "graders": {"importd": 0}, "max_drop": 1, "no_new_failures": True}
    policy |= {"max_cost_usd": 9, "max_cost_per_trial_usd": 9, "max_mean_latency_ms": 9, "max_p95_latency_ms": 9}
    policy |= {"max_diverged": 0, "max_refused_writes": 0, "min_tests": 4, "require_known_cost": True}

    verdict, checks = await checked(user, run, **policy, pinned_model="m")

    assert checks.pop("complete") == ("pass", True)
    assert (verdict, [found for found, _ in checks.values()]) == (UNKNOWN, [UNKNOWN] * 13)


async def test_an_unfinished_or_ungraded_run_never_passes(user, server):
    ungraded = await echo_run(user, server, [*echo_tests(3), {"name": "bare", "input": "x"}])
    assert (await checked(user, ungraded, min_pass_rate=0.1))[0] == UNKNOWN
    server.hold_after(2)
    run = (await user.run(tests=["t0", "t1", "t2"], wait_s=0))["run_id"]
    await user.until(run, lambda reply: reply["summary"]["passed"] == 2)
    assert (await checked(user, run, min_pass_rate=0.1))[0] == UNKNOWN
    await user.cancel_run(run_id=run)
    assert (await checked(user, run, min_pass_rate=0.1))[0] == UNKNOWN


async def test_judges_skipped_or_uncalibrated(user, server):
    judge = {"type": "judge", "criterion": "kind", "model": "openai/j", "base_url": f"{server.url}/v1"}
    [test] = echo_tests(1)
    server.script = lambda request: chat("q0" if request.text == "q0" else '{"reasoning": "r", "verdict": "pass"}')
    judged = await echo_run(user, server, [test | {"graders": [*test["graders"], judge]}])
    skipped = (await user.run(skip_judges=True))["run_id"]

    gate = await user.check_gate(run_id=judged, policy={"min_pass_rate": 1})

    assert gate["verdict"] == "pass" and "not calibrated" in gate["warnings"][0]
    assert (await checked(user, judged, require_calibrated_judges=True))[0] == UNKNOWN
    assert (await checked(user, skipped, min_pass_rate=1))[0] == UNKNOWN


async def test_the_largest_drop_follows_the_interval(user):
    old = await imported(user, "old", "p" * 100)
    same, slightly, much = [await imported(user, f"new{n}", "f" * n + "p" * (100 - n)) for n in (0, 3, 15)]
    fewer = await imported(user, "fewer", "p" * 90)

    verdicts = [(await checked(user, run, old, max_drop=0.05))[0] for run in (same, slightly, much, fewer)]

    assert verdicts == ["pass", UNKNOWN, "fail", UNKNOWN]
    assert (await checked(user, same, old, max_drop=0.01))[0] == UNKNOWN, "no difference seen is not none"
    assert (await checked(user, old, much, max_drop=0))[1]["max_drop"] == ("pass", -0.15)
    assert "its own baseline" in await user.refused("check_gate", run_id=old, baseline=old, policy={"max_drop": 1})


async def test_errors_count_against_the_candidate_on_both_sides(user, server):
    server.script = lambda request: Raw(503) if request.text in ("q0", "q1") else chat(request.text)
    old = await echo_run(user, server, echo_tests(10, wrong={0}))
    server.script = lambda request: Raw(503) if request.text == "q2" else chat(request.text)
    new = (await user.run(retries=0))["run_id"]

    _, checks = await checked(user, new, old, max_drop=0.9, min_pass_rate=0.85, max_errors=0, graders={"equals": 0.8})

    assert (checks["max_drop"], checks["graders:equals"]) == (("pass", 0.2), ("pass", 0.8))
    assert (checks["min_pass_rate"], checks["max_errors"]) == (("fail", 0.8), ("fail", 1))
    await user.save_tests(tests=echo_tests(1))
    regraded = (await user.rescore(run_id=new, wait_s=90))["run_id"]
    assert (await checked(user, regraded, old, max_drop=0.9))[0] == UNKNOWN


async def test_no_new_failure_in_regression_suites(user, server):
    tests = echo_tests(5, wrong={0})
    tests[3] |= {"name": "secret", "holdout": True}
    old = await echo_run(user, server, tests)
    members = ["t0", "t1", "t2", "secret"]
    await user.save_definition(kind="suite", name="core", spec={"type": "regression", "tests": members})
    part = (await user.run(tests=["t1"]))["run_id"]
    server.script = lambda request: chat("no" if request.text == "q4" else request.text)
    elsewhere = (await user.run(baseline=old))["run_id"]
    server.script = lambda request: chat("no" if request.text in ("q2", "q3") else request.text)
    broken = (await user.run(baseline=old))["run_id"]

    gate = await user.check_gate(run_id=broken, policy={"no_new_failures": True})

    assert (gate["verdict"], gate["checks"][0]["note"]) == ("fail", "newly failing: 2 tests (t2)")
    assert "secret" not in json.dumps(gate)
    assert (await checked(user, elsewhere, no_new_failures=True))[0] == "pass"
    assert (await checked(user, part, old, no_new_failures=True))[0] == UNKNOWN


async def test_the_reported_model_must_be_the_pinned_one(user, server):
    run = await echo_run(user, server, echo_tests(2))
    server.script = lambda request: chat(request.text, model="echo")
    exact = (await user.run())["run_id"]

    assert (await checked(user, run, pinned_model=True))[1]["pinned_model"] == ("fail", "served-model-001")
    assert (await checked(user, run, pinned_model="served-model-001"))[0] == "pass"
    assert (await checked(user, exact, pinned_model=True))[0] == "pass"


async def test_limits_on_replays(user, server):
    recording = [
        {"role": "user", "content": "go"},
        calling(("look", {"id": 1}))["choices"][0]["message"],
        {"role": "tool", "tool_call_id": "c0", "content": "seen"},
        {"role": "assistant", "content": "done"},
    ]
    tools = [{"name": "look", "read_only": True}, {"name": "erase"}]
    server.replies(calling(("look", {"id": 2}), ("erase", {})), chat("done"))
    graders = [{"type": "contains", "value": "done"}]
    test = {"name": "t", "input": "go", "recording": recording, "tools": tools, "graders": graders}
    run = await echo_run(user, server, [test])

    _, checks = await checked(user, run, max_diverged=1, max_refused_writes=0)

    assert (checks["max_diverged"], checks["max_refused_writes"]) == (("pass", 1), ("fail", 1))


async def test_expert_corrections_only(user):
    run = await imported(user, "bot", "ff")
    await user.save_definition(kind="group", name="experts", spec={"expert_only": True, "members": ["a"]})
    marks = [{"trial_id": row["trial_id"], "verdict": "pass", "source": "human"} for row in await user.all_rows(run)]
    await user.correct(corrections=[marks[0] | {"by": "a", "group": "experts"}, marks[1] | {"by": "b"}])
    everyone = (await user.rescore(run_id=run, wait_s=90))["run_id"]
    experts = (await user.rescore(run_id=run, group_weights="experts-only", wait_s=90))["run_id"]

    assert (await checked(user, everyone, expert_corrections_only=True))[1]["expert_corrections_only"] == ("fail", 1)
    assert (await checked(user, experts, expert_corrections_only=True, min_pass_rate=0.5))[0] == "pass"


async def test_a_run_that_stopped_early_is_held_to_anytime_valid_intervals(user, server):
    await user.save_agent(name="old", spec=server.model(prompt="no"))
    run = await echo_run(user, server, echo_tests(150), baseline="old", until_decided=True, concurrency=2)

    assert (await checked(user, run, max_drop=0, min_pass_rate=0.4, max_errors=0))[0] == "pass"
    assert (await checked(user, run, min_pass_rate=0.95))[1]["min_pass_rate"] == (UNKNOWN, 1)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({}, "at least one check"),
        ({"no_new_failures": False}, "at least one check"),
        ({"min_pass_rat": 1}, "Did you mean 'min_pass_rate'"),
        ({"min_pass_rate": 90}, "less than or equal to 1"),
        ({"min_pass_hat_k": 0.9}, "should map k to a rate"),
        ({"min_pass_hat_k": {"0": 1}}, "from 1 to 100"),
        ({"max_errors": 0, "warn": ["max_drop"]}, "no check"),
        ("absent", "no policy"),
    ],
)
async def test_bad_policies_are_refused(policy, message, user):
    assert message in await user.refused("check_gate", run_id=await imported(user, "bot", "p"), policy=policy)


async def test_a_pin_can_require_a_gate_on_that_very_version(user, server):
    first = await echo_run(user, server, echo_tests(4, wrong={0}))
    await user.save_agent(name="bot", spec=server.model(system="Be brief."))
    second, other_model = (await user.run())["run_id"], (await user.run(models=["openai/other"]))["run_id"]

    for run, policy, message in (
        (first, {"min_pass_rate": 0.5}, "a run of bot@1, not of bot@2"),
        (other_model, {"min_pass_rate": 0.5}, "as changed by"),
        (second, {"min_pass_rate": 0.9}, "min_pass_rate is 0.75 against 0.9"),
        (second, {"min_tests": 5}, UNKNOWN),
        (second, {"min_tests": 5}, "min_tests is 4 against 5 (too few tests have passed or failed"),
    ):
        gate = {"run_id": run, "policy": policy}
        assert message in await user.refused("pin_version", agent="bot", version=2, gate=gate)
    assert "pin_log" not in await user.describe(topic="bot")
    await user.pin_version(agent="bot", version=2, note="go", gate={"run_id": second, "policy": {"min_tests": 4}})
    [entry] = (await user.describe(topic="bot"))["pin_log"]
    assert entry["note"].startswith(f"[gate: pass on {second}, policy ") and entry["note"].endswith("] go")


async def test_the_exit_code_follows_the_verdict(user, server):
    await user.save_agent(name="old", spec=server.model(prompt="no"))
    run = await echo_run(user, server, echo_tests(60, wrong={0}))
    await user.save_definition(kind="policy", name="soft", spec={"min_pass_rate": 1, "warn": ["min_pass_rate"]})
    strict = {"run_id": run, "policy": {"min_pass_rate": 1}}
    (user.root / "policy.json").write_text('{"min_tests": 61}')

    for code, *words in (
        (0, "check-gate", run, "soft"),
        (1, "check-gate", run, '{"min_pass_rate": 1}'),
        (3, "check-gate", run, "--policy", "@policy.json"),
        (1, "pin-version", "bot", "1", "--gate", json.dumps(strict)),
        (0, "compare-runs", run, run),
        (0, "start-run", "bot", "--baseline", "old", "--until-decided", "--concurrency", "2"),
    ):
        done = await anyio.to_thread.run_sync(cli, user.root, *words)
        assert done.returncode == code, (words, done.stderr)
    command = [sys.executable, "-m", "evalwright", "check-gate", run, '{"min_pass_rate": 1}']
    async with await anyio.open_process(command, cwd=user.root, stderr=subprocess.DEVNULL) as unread:
        await unread.stdout.aclose()
        assert await unread.wait() == 1


@pytest.mark.slow
async def test_a_gate_wants_a_whole_baseline_todays_grading_and_every_reported_model(user, server, rivals):
    async def verdict(run, **policy):
        return (await user.check_gate(run_id=run["run_id"], policy=policy))["verdict"]

    await user.save_definition(kind="suite", name="main", spec={"type": "regression"})
    partial, whole = await user.run(max_cost_usd=0.8), await user.run()
    assert await verdict(await user.run(baseline=partial["run_id"]), max_drop=0.1) == "insufficient_evidence"
    assert await verdict(await user.run(baseline=whole["run_id"]), max_drop=0.1, no_new_failures=True) == "pass"

    lenient = await user.rescore(run_id=whole["run_id"], graders=[{"type": "regex", "value": "."}], wait_s=30)
    assert await verdict(lenient, no_new_failures=True) == "insufficient_evidence"
    await user.save_tests(tests=echo_tests(1, wrong=[0]))
    assert await verdict(whole, no_new_failures=True) == "insufficient_evidence"

    server.script = lambda request: chat("ok", model="fallback" if request.text == "a" else "echo")
    await user.save_tests(
        tests=[{"name": "two", "input": "a", "turns": ["b"], "graders": [{"type": "regex", "value": "."}]}]
    )
    assert await verdict(await user.run(tests=["two"]), pinned_model=True) == "fail"


async def test_a_gate_names_the_failures_that_it_excuses_and_a_budget_counts_its_own_calls(user):
    await user.python_agent()
    await user.linked(echo_tests(3, wrong=[1]))
    await user.save_definition(kind="suite", name="main", spec={"type": "regression"})
    run = await user.run(baseline=(await user.run())["run_id"], max_cost_usd=1)

    gate = await user.check_gate(run_id=run["run_id"], policy={"no_new_failures": True})

    assert gate["verdict"] == "pass" and "still fail" in gate["checks"][-1]["note"]
    assert "3 calls had no known cost" in run["warnings"][-1]
