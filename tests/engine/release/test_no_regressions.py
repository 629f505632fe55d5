"""Whether a change broke the suite, as the gate, compare_runs and `evalwright run` answer it."""

import json
import shutil

import pytest
from support import cli, echo_tests
from support.verdicts import flaky

from evalwright.tools.replies import hint

pytestmark = pytest.mark.slow

POLICY = {"no_regressions": True}


async def confirmed(user, **arguments):
    return await user.run(**{"baseline": "bot@1", "confirm": True, "retries": 0, **arguments})


async def check(user, run, policy=POLICY, **arguments):
    """The gate's verdict, and the note of its worst check but for `complete`."""
    gate = await user.check_gate(run_id=run["run_id"], policy=policy, **arguments)
    worst = next(check for check in gate["checks"] if check["name"] != "complete")
    return gate["verdict"], worst.get("note", "")


async def imported(user, name, words):
    """A run of recorded verdicts. Each test is a word, with p or f for each trial."""
    records = [
        {"name": f"t{n}", "input": f"q{n}", "output": letter, "passed": letter == "p"}
        for n, word in enumerate(words)
        for letter in word
    ]
    user.write_lines(f"{name}.jsonl", records)
    return await user.import_run(path=f"{name}.jsonl", agent="bot", suite="kept", wait_s=60)


async def test_a_broken_test_fails_the_gate_and_a_flaky_one_does_not(user, root):
    await flaky.two_versions(user, new={"q0": "f", "q1": "fp"})
    run = await confirmed(user)

    compared = await user.compare_runs(candidate=run["run_id"])

    assert await check(user, run) == ("fail", "broken: 1 test (t0)")
    assert compared["reason"].startswith("The change broke 1 test, beyond run-to-run noise. Whether it is better")
    assert compared["regressions"] == {
        "reason": "The change broke 1 test, beyond run-to-run noise.",
        "broken": 1,
        "cleared": 1,
        "tests": [{"test": "t0", "status": "broken", "planned": "1/1 to 0/1", "reruns": "4/4 to 0/4"}],
    }
    assert [(item["test"], item["kind"]) for item in compared["changes"]] == [("t0", "real"), ("t1", "flaky")]
    assert compared["delta"] == pytest.approx(-2 / 6, abs=1e-3)
    await user.export(run_id=run["run_id"], format="markdown", path="report.md")
    assert "| `t0` | broken | 1/1 to 0/1 | 4/4 to 0/4 |" in (root / "report.md").read_text()


async def test_noise_passes_with_confirm_and_is_undecided_without(user):
    await flaky.two_versions(user, old={"q0": "f"}, new={"q0": "f", "q1": "fp"})
    run = await confirmed(user)
    plain = await confirmed(user, confirm=False)

    cleared = "1 test did worse, but the trials rule out a fall from steady passing to steady failing"
    assert await check(user, run) == ("pass", cleared)
    assert "No test broke" in (await user.compare_runs(candidate=run["run_id"]))["reason"]
    verdict, note = await check(user, plain)
    assert (verdict, "confirm" in note, "(t1)" in note) == ("insufficient_evidence", True, True)
    assert "may have broken 1 test" in (await user.compare_runs(candidate=plain["run_id"]))["regressions"]["reason"]
    # The reruns were made against the run's own baseline, and say nothing of another.
    assert (await check(user, run, baseline=f"{plain['run_id']}/baseline"))[0] == "insufficient_evidence"


async def test_five_tests_that_stop_passing_are_never_put_down_to_chance(user):
    old = await imported(user, "old", ["p" * 10] * 40)
    new = await imported(user, "new", ["f" * 10] * 5 + ["p" * 9 + "f"] + ["p" * 10] * 34)
    five = await imported(user, "five", ["f" * 10] * 5 + ["p" * 10] * 35)

    compared = await user.compare_runs(baseline=old["run_id"], candidate=five["run_id"])

    assert compared["verdict"] == "undecided"
    assert compared["reason"].startswith("The change broke 5 tests") and "could explain" not in compared["reason"]
    assert await check(user, new, baseline=old["run_id"]) == (
        "fail",
        "broken: 5 tests (kept/t0, kept/t1, kept/t2 and 2 more)",
    )


@pytest.mark.parametrize(("passes", "verdict"), [(1, "fail"), (8, "pass")])
async def test_a_flaky_test_that_falls_far_is_a_new_failure(user, passes, verdict):
    old = await imported(user, "old", ["p" * 9 + "f"] * 20)
    new = await imported(user, "new", ["p" * passes + "f" * (10 - passes)] * 20)
    await user.save_definition(kind="suite", name="kept", spec={"type": "regression"})
    for name in ("no_new_failures", "no_regressions"):
        assert (await check(user, new, {name: True}, baseline=old["run_id"]))[0] == verdict


@pytest.mark.parametrize(("failing", "verdict"), [(0, "warn"), (20, "fail")])
async def test_missing_evidence_can_be_softened_without_a_proven_drop(user, failing, verdict):
    old = await imported(user, "old", "p" * 40)
    new = await imported(user, "new", "f" * failing + "p" * (40 - failing))
    policy = {"max_drop": 0.05, "warn_if_insufficient": ["max_drop"]}

    assert (await check(user, new, policy, baseline=old["run_id"]))[0] == verdict
    misspelt = policy | {"warn_if_insufficient": ["max_dorp"]}
    assert "Did you mean 'max_drop'" in await user.refused("check_gate", run_id=new["run_id"], policy=misspelt)


async def test_without_a_baseline_only_a_run_with_no_failure_passes(user):
    await flaky.two_versions(user, new={"q0": "f"})
    assert (await check(user, await user.run(agent="bot@1")))[0] == "pass"
    assert await check(user, await user.run()) == (
        "insufficient_evidence",
        "this check needs a baseline; give one to check_gate or to start_run",
    )


async def test_dropped_and_regraded_tests_leave_the_answer_open(user):
    await flaky.two_versions(user)
    old = await user.run(repetitions=4)
    part = await user.run(tests=["t0"])
    await user.save_tests(tests=[echo_tests(1)[0] | {"expected": "other"}])
    regraded = await user.run(repetitions=4)

    for run, said in ((part, "dropped"), (regraded, "graded differently")):
        verdict, note = await check(user, run, baseline=old["run_id"])
        assert (verdict, said in note) == ("insufficient_evidence", True)
        compared = await user.compare_runs(baseline=old["run_id"], candidate=run["run_id"])
        assert "Whether any test broke is unknown" in compared["regressions"]["reason"]


async def test_a_tag_is_held_to_its_own_tests_and_held_out_ones_are_not_named(user):
    await flaky.two_versions(user, new={"q0": "f"})
    first, second = echo_tests(2)
    await user.save_tests(tests=[first | {"tags": ["safety"], "holdout": True}, second | {"tags": ["tone"]}])
    run = await confirmed(user)

    assert await check(user, run, {"tags": {"safety": POLICY}}) == ("fail", "broken: 1 test")
    assert (await check(user, run, {"tags": {"tone": POLICY}}))[0] == "pass"
    compared = await user.compare_runs(candidate=run["run_id"])
    assert (compared["regressions"]["broken"], "tests" in compared["regressions"]) == (1, False)


async def test_a_stored_baselines_crash_excuses_only_a_crash(user):
    await flaky.two_versions(user, old={"q0": "cp", "q1": "c", "q2": "c"}, new={"q0": "f", "q1": "c", "q2": "f"})
    old = await user.run(agent="bot@1")
    run = await confirmed(user, baseline=old["run_id"])
    assert run["regressions"] == {"broken": 1, "cleared": 1, "unsettled": 0}
    assert await check(user, run) == ("fail", "broken: 1 test (t0)")


async def test_a_cap_that_is_too_low_is_no_pass_and_names_the_call(user):
    await flaky.two_versions(user, new={"q0": "f"})
    run = await confirmed(user, max_reruns=4)

    verdict, note = await check(user, run)

    assert (verdict, "max_reruns" in note) == ("insufficient_evidence", True)
    assert "max_reruns=8" in (await user.compare_runs(candidate=run["run_id"]))["next"][0]


async def test_a_correction_of_a_rerun_is_noticed_and_applied(user):
    await flaky.two_versions(user, new={"q0": "f"}, tests=1)
    run = await confirmed(user)
    events = (await user.get_run(run_id=f"{run['run_id']}/bot", after_event=0, only_failed=True))["events"]
    rerun = next(event["trial_id"] for event in events if event.get("rerun"))

    await user.correct(corrections=[{"trial_id": rerun, "verdict": "pass", "by": "m", "source": "model"}])

    assert any("rescore" in text for text in (await user.check_gate(run_id=run["run_id"], policy=POLICY))["warnings"])
    rescored = await user.rescore(run_id=run["run_id"], corrections="all", wait_s=60)
    assert (await check(user, rescored, {"expert_corrections_only": True}))[0] == "fail"


def test_run_confirms_by_itself_against_a_committed_baseline(root):
    config = {
        "agents": [{"name": "bot", "kind": "python", "target": "bot:answer", "sources": ["bot.py"]}],
        "suites": [{"name": "main", "tests": echo_tests(4)}],
        "links": {"bot": ["main"]},
        "gates": [{"name": "release", "no_regressions": True}, {"name": "floor", "min_pass_rate": 0.5}],
    }
    (root / "evalwright.yaml").write_text(json.dumps(config))
    (root / "bot.py").write_text(flaky.source(root, "old"))
    assert cli(root, "run", "--repetitions", "5", "--report", "baseline.jsonl").returncode == 0
    shutil.rmtree(root / ".evalwright")
    cli(root, "load-config")
    baseline = json.loads(cli(root, "import-run", "baseline.jsonl", "released", "--json").stdout)["run_id"]

    def job(script, *flags):
        (root / "bot.py").write_text(flaky.source(root, "new", q0=script))
        done = cli(root, "run", "--baseline", baseline, "--json", *flags)
        return done.returncode, "reruns" in json.loads(done.stdout)["results"][0]["run"]["summary"]

    assert job("fp") == (0, True)
    assert job("f") == (1, True)
    assert job("f", "--max-reruns", "2") == (3, True)
    assert job("f", "--gate", "floor") == (0, False)


async def test_run_confirms_against_a_matrixs_baseline_unless_the_matrix_says_not_to(user, root):
    await flaky.two_versions(user, new={"q0": "f"})
    matrix = {"agent": "bot", "baseline": "bot@1"}
    config = {
        "matrices": [matrix | {"name": "default"}, matrix | {"name": "off", "confirm": False}],
        "gates": [{"name": "release", "no_regressions": True}],
    }
    (root / "evalwright.yaml").write_text(json.dumps(config))
    results = json.loads(cli(root, "run", "--json").stdout)["results"]
    assert [result["gates"][0]["verdict"] for result in results] == ["fail", "insufficient_evidence"]


async def test_the_breaks_that_were_proved_are_not_given_as_all_of_them(user):
    await flaky.two_versions(user, new={"q0": "f", "q1": "f", "q2": "f"})
    run = await confirmed(user, max_reruns=10)

    compared = await user.compare_runs(candidate=run["run_id"])

    assert "The change broke 1 test, beyond run-to-run noise, and may have broken 2 more." in compared["reason"]


async def test_the_call_to_resume_after_a_spent_budget_raises_it(user):
    await flaky.two_versions(user, new={"q0": "f"})
    run_id = (await confirmed(user, max_cost_usd=0.14, concurrency=1))["run_id"]
    resume = hint("resume_run", run_id=run_id, max_cost_usd=0.28)

    assert resume in (await user.check_gate(run_id=run_id, policy=POLICY))["next"]
    assert resume in (await user.compare_runs(candidate=run_id))["next"]
    assert (await user.resume_run(run_id=run_id, max_cost_usd=0.28, wait_s=60))["regressions"]["broken"] == 1


async def test_the_audit_counts_no_rerun_among_a_tests_failures(user):
    await flaky.two_versions(user, old={"q0": "ef", "q1": "ef"}, new={"q0": "f", "q1": "fp"})
    assert (await confirmed(user))["summary"]["reruns"]["total"] > 0

    audit = (await user.check_setup(suite="main"))["audit"]

    assert [finding["examples"] for finding in audit if finding["kind"] == "never_passed"] == [["t0 (1 trial)"]]


async def test_a_real_flip_that_is_not_a_proven_break_is_explained(user):
    old = await imported(user, "old", ["ppp", "ppp"])
    new = await imported(user, "new", ["ppp", "fff"])

    compared = await user.compare_runs(baseline=old["run_id"], candidate=new["run_id"])

    assert compared["flips"] == {"regressed": {"real": 1}} and compared["regressions"]["unsettled"] == 1
    assert 'The kind "real", given to 1 flip here, takes each test alone.' in compared["regressions"]["reason"]
