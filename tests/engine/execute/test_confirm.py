"""Runs with confirm: which trials are made again, and what becomes of them."""

import json
import os
import signal
from collections import Counter

import pytest
from support import counts, echo_tests
from support.client import forked
from support.verdicts import flaky
from support.waiting import alive, eventually

from evalwright.engine.execute import driver

pytestmark = pytest.mark.slow

ONE_BROKEN_ONE_FLAKY = {"q0": "f", "q1": "fp"}


def regressions(run):
    return {status: tests for status, tests in run["regressions"].items() if tests}


def reruns_by_test(root, after=0):
    return Counter((side, test) for side, test, repetition, _ in flaky.calls(root) if repetition > after)


async def confirmed(user, **arguments):
    return await user.run(**{"baseline": "bot@1", "confirm": True, "retries": 0, **arguments})


async def test_flips_are_rerun_on_both_sides_and_stay_out_of_the_pass_rate(user, root):
    await flaky.two_versions(user, old={"q2": "f"}, new=ONE_BROKEN_ONE_FLAKY)

    run = await confirmed(user)

    assert (run["status"], regressions(run)) == ("completed", {"broken": 1, "cleared": 1})
    assert reruns_by_test(root) == {("old", "q0"): 4, ("new", "q0"): 4, ("old", "q1"): 3, ("new", "q1"): 3}
    summary = run["summary"]
    assert (counts(run), run["total"], len(run["results"])) == ({"passed": 4, "failed": 2}, 6, 6)
    assert (summary["pass_rate"], run["baseline"]["summary"]["passed"]) == (pytest.approx(4 / 6, abs=1e-3), 5)
    assert (summary["reruns"], summary["cost_usd"]) == ({"total": 7, "cost_usd": 0.07}, 0.13)
    assert summary["cost_per_success"] == 0.015
    [listed] = (await user.list_runs())["items"]
    assert (listed["cost_usd"], listed["paid_usd"]) == (0.13, 0.01 * len(flaky.calls(root)))
    assert (await user.list_failures(run_id=run["run_id"]))["total"] == 2


async def test_a_rerun_is_in_the_events_and_can_be_read(user):
    await flaky.two_versions(user, new={"q0": "f"}, tests=1)
    run = await confirmed(user)

    events = (await user.get_run(run_id=f"{run['run_id']}/bot", after_event=0, only_failed=True))["events"]

    failures = [event for event in events if event["type"] == "failed"]
    assert [event.get("rerun") for event in failures] == [None, True, True, True, True]
    trial = await user.get_trial(trial_id=failures[-1]["trial_id"])
    assert (trial["rerun"], trial["agent"], trial["outcome"]) == (True, "bot@2", "failed")


async def test_with_no_flip_nothing_is_rerun(user, root):
    await flaky.two_versions(user, old={"q0": "f", "q1": "f"}, new={"q0": "f"})
    run = await confirmed(user)
    assert (run["status"], regressions(run), len(flaky.calls(root))) == ("completed", {}, 12)


async def test_reruns_wait_for_graded_trials_that_are_still_being_stored(user, monkeypatch):
    await flaky.two_versions(user, new={"q0": "f"})
    old = await user.run(agent="bot@1")
    await user.run()
    # The driver's periodic commit is then under way when the last trial has been graded.
    monkeypatch.setattr(driver, "_POLL_S", 0)
    for _ in range(5):
        run = await confirmed(user, baseline=old["run_id"], reuse=True)
        assert (run["status"], regressions(run)) == ("completed", {"broken": 1})


async def test_reruns_get_seeds_of_their_own(user, root):
    await flaky.two_versions(user, new={"q0": "f"}, tests=1)
    await confirmed(user, seeds=[1, 3])
    for side in ("old", "new"):
        assert sorted(seed for who, _, _, seed in flaky.calls(root) if who == side) == [0, 1, 2, 3, 4, 5]


async def test_an_earlier_run_is_rerun_on_the_version_that_it_ran(user, root):
    await flaky.two_versions(user, new=ONE_BROKEN_ONE_FLAKY)
    old = await user.run(agent="bot@1", repetitions=2)

    run = await confirmed(user, baseline=old["run_id"])

    assert regressions(run) == {"broken": 1, "cleared": 1}
    assert reruns_by_test(root, after=1) == {("old", "q0"): 4, ("new", "q0"): 4, ("old", "q1"): 3, ("new", "q1"): 3}


async def test_a_stored_baseline_that_now_fails_too_does_not_clear_a_test(user, root):
    await flaky.two_versions(user, old={"q0": "pf"}, new={"q0": "f"})
    old = await user.run(agent="bot@1")
    assert regressions(await confirmed(user, baseline=old["run_id"])) == {"unsettled": 1}
    # Alongside, that one pass was made under the same conditions, and so was luck.
    assert regressions(await confirmed(user)) == {"cleared": 1}


@pytest.mark.parametrize(("repetitions", "status"), [(1, "unsettled"), (3, "broken")])
async def test_against_a_committed_baseline_only_the_candidate_is_rerun(user, root, repetitions, status):
    await flaky.two_versions(user, new=ONE_BROKEN_ONE_FLAKY)
    old = await user.run(agent="bot@1", repetitions=repetitions)
    await user.export(run_id=old["run_id"], format="jsonl", path="baseline.jsonl")
    committed = await user.import_run(path="baseline.jsonl", agent="released")

    run = await confirmed(user, baseline=committed["run_id"])

    assert regressions(run) == {status: 1, "cleared": 1}
    assert {side for side, _ in reruns_by_test(root, after=repetitions - 1)} == {"new"}
    assert any("3 or more repetitions" in warning for warning in run.get("warnings", ())) == (repetitions == 1)


async def test_the_same_version_is_held_against_its_stored_trials(user, root):
    """Its answers changed for a reason that its sources do not show, which a rerun of the baseline would share."""
    await flaky.two_versions(user, new={"q0": "pppf"})
    old = await user.run(repetitions=3)
    assert regressions(await confirmed(user, baseline=old["run_id"], repetitions=4)) == {"broken": 1}


async def test_candidates_share_the_baselines_reruns(user, root):
    await flaky.two_versions(user, new={"q0": "fp"})
    await flaky.save_version(user, "third", q0="f")

    run = await confirmed(user, agents=["bot@2", "bot@3"])

    assert [regressions(variant) for variant in run["variants"]] == [{"cleared": 1}, {"broken": 1}]
    assert reruns_by_test(root) == {("old", "q0"): 4, ("new", "q0"): 3, ("third", "q0"): 4}


async def test_the_cap_proves_some_breaks_and_a_resume_can_raise_it(user, root):
    await flaky.two_versions(user, new={f"q{n}": "f" for n in range(6)})

    run = await confirmed(user, max_reruns=25)

    assert (run["status"], regressions(run)) == ("completed", {"broken": 2, "unsettled": 4})
    assert reruns_by_test(root).total() <= 25
    run = await user.resume_run(run_id=run["run_id"], max_reruns=100, wait_s=60)
    assert (regressions(run), reruns_by_test(root).total()) == ({"broken": 6}, 60)


async def test_reruns_count_toward_the_budget(user, root):
    await flaky.two_versions(user, new={"q0": "f"})

    run = await confirmed(user, max_cost_usd=0.15)

    assert (run["status"], regressions(run), len(flaky.calls(root))) == ("cancelled", {"unsettled": 1}, 15)
    assert "has spent $0.15" in await user.refused("resume_run", run_id=run["run_id"])
    run = await user.resume_run(run_id=run["run_id"], max_cost_usd=1, wait_s=60)
    assert (run["status"], regressions(run), len(flaky.calls(root))) == ("completed", {"broken": 1}, 20)


@pytest.mark.parametrize(("old", "new"), [("p", "fe"), ("pe", "f")])
async def test_errored_reruns_settle_nothing_until_they_are_retried(user, root, old, new):
    await flaky.two_versions(user, old={"q0": old}, new={"q0": new})
    run = await confirmed(user)
    assert (run["status"], regressions(run)) == ("completed", {"unsettled": 1})
    assert "retry_errors=true" in run["next"][0]

    flaky.release(root)
    run = await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=60)

    assert regressions(run) == {"broken" if old == "p" else "cleared": 1}


async def test_a_planned_trial_that_errored_is_rerun_too(user):
    await flaky.two_versions(user, new={"q0": "ef", "q1": "ep"})
    assert regressions(await confirmed(user)) == {"broken": 1, "cleared": 1}


async def test_a_cancel_during_the_reruns_is_resumed(user, root):
    await flaky.two_versions(user, new={"q0": "fw"})
    run = await confirmed(user, wait_s=0)
    await eventually(lambda: reruns_by_test(root)["new", "q0"])

    run = await user.cancel_run(run_id=run["run_id"])

    assert (run["status"], run["summary"]["pending"], run["summary"]["reruns"]["pending"]) == ("cancelled", 0, 3)
    flaky.release(root)
    run = await user.resume_run(run_id=run["run_id"], wait_s=60)
    assert (run["status"], regressions(run), run["summary"]["reruns"]["total"]) == ("completed", {"broken": 1}, 4)


async def test_a_kill_during_the_reruns_is_resumed(user, root):
    await flaky.two_versions(user, new={"q0": "ffffw"})
    with pytest.RaisesGroup(ZeroDivisionError, flatten_subgroups=True, allow_unwrapped=True):
        async with forked(root) as doomed:
            run = await confirmed(doomed, wait_s=0)
            await eventually(lambda: reruns_by_test(root, after=3)["new", "q0"])
            os.kill(doomed.pid, signal.SIGKILL)
            raise ZeroDivisionError
    await eventually(lambda: not alive(doomed.pid))
    assert (await user.get_run(run_id=run["run_id"]))["status"] == "interrupted"

    flaky.release(root)
    run = await user.resume_run(run_id=run["run_id"], wait_s=60)

    assert (run["status"], regressions(run), run["summary"]["reruns"]["total"]) == ("completed", {"broken": 1}, 4)
    # Only the rerun that was in flight was made twice.
    assert reruns_by_test(root)["new", "q0"] == 5


async def test_a_rescore_grades_the_reruns_again_and_calls_nothing(user, root):
    await flaky.two_versions(user, new=ONE_BROKEN_ONE_FLAKY)
    run = await confirmed(user)
    made = len(flaky.calls(root))

    same = await user.rescore(run_id=run["run_id"], wait_s=60)
    lenient = await user.rescore(run_id=run["run_id"], graders=[{"type": "regex", "value": "."}], wait_s=60)
    elsewhere = await user.rescore(run_id=run["run_id"], baseline=f"{run['run_id']}/baseline", wait_s=60)

    assert (counts(same), regressions(same)) == (counts(run), regressions(run))
    assert (counts(lenient), regressions(lenient)) == ({"passed": 6}, {})
    assert "regressions" not in elsewhere and "reruns" not in elsewhere["summary"]
    assert len(flaky.calls(root)) == made


async def test_only_the_jsonl_export_has_reruns_and_an_import_keeps_them_apart(user, root):
    await flaky.two_versions(user, new=ONE_BROKEN_ONE_FLAKY)
    run = await confirmed(user)
    for format_, path in (("jsonl", "run.jsonl"), ("csv", "run.csv")):
        await user.export(run_id=run["run_id"], format=format_, path=path)
    await user.export(run_id=f"{run['run_id']}/bot", format="jsonl", path="candidate.jsonl")

    back = await user.import_run(path="run.jsonl", agent="bot")

    lines = [json.loads(line) for line in (root / "run.jsonl").read_text().splitlines()]
    assert Counter(line.get("rerun") for line in lines) == {None: 12, True: 14}
    assert len((root / "run.csv").read_text().splitlines()) == 1 + 12
    assert len((root / "candidate.jsonl").read_text().splitlines()) == 6
    back = await user.get_run(run_id=back["run_id"])
    assert (back["summary"], back["regressions"]) == (run["summary"], run["regressions"])


async def test_a_later_run_takes_no_rerun_for_a_planned_trial(user, root):
    await flaky.two_versions(user, new={"q0": "fp"})
    run = await confirmed(user)

    later = await user.run(baseline=run["run_id"], reuse=True, repetitions=3)

    assert (later["summary"]["reused"], later["baseline"]["summary"]["total"]) == (6, 6)


async def test_a_dry_run_gives_the_cap(user):
    await flaky.two_versions(user)
    assert (await confirmed(user, dry_run=True))["plan"]["max_reruns"] == 80
    assert (await confirmed(user, dry_run=True, repetitions=10))["plan"]["max_reruns"] == 120
    assert (await confirmed(user, dry_run=True, agents=["bot@1", "bot@2"], max_reruns=7))["plan"]["max_reruns"] == 14


async def test_a_dry_run_estimates_what_the_reruns_may_cost(user):
    await flaky.two_versions(user)
    plan = (await confirmed(user, dry_run=True, cost_per_trial_usd=0.01))["plan"]
    assert (plan["estimated_cost_usd"], plan["max_rerun_cost_usd"]) == (0.12, 0.8)
    assert "max_rerun_cost_usd" not in (await user.run(dry_run=True, cost_per_trial_usd=0.01))["plan"]


async def test_what_cannot_be_confirmed_is_refused(user, server):
    await flaky.two_versions(user)
    assert "give baseline" in await user.refused("start_run", agent="bot", confirm=True)
    both = {"agent": "bot", "baseline": "bot@1", "confirm": True}
    assert "until_decided" in await user.refused("start_run", **both, until_decided=True)
    plain = await user.run()
    assert "started with confirm" in await user.refused("resume_run", run_id=plain["run_id"], max_reruns=10)
    judge = {
        "type": "pairwise",
        "model": "openai/judge",
        "base_url": server.model()["base_url"],
        "criterion": "Better?",
    }
    await user.save_tests(tests=[echo_tests(1)[0] | {"graders": [judge]}])
    assert "pairwise" in await user.refused("start_run", **both)
