"""What the viewer stores for a label, and how calibration counts it."""

import json
import sqlite3
from contextlib import closing

import pytest
from support.pages.viewer import (
    PERSON,
    answers,
    imported,
    judge,
    judged,
    judged_in_pairs,
    pairwise,
    standing_labels,
    trial_ids,
    viewer,
)
from support.servers.scripted_server import chat

from evalwright.host.project import Project


async def test_undoing_a_label_of_the_whole_trial_leaves_those_of_its_judges(user, server):
    _, [first, *_] = await judged(user, server, [judge(server)])
    async with viewer(user.root) as ask:
        await ask("label", trial_id=first, grader="kind", verdict="pass")
        await ask("label", trial_id=first, verdict="fail")
        await ask("label", trial_id=first, verdict="withdrawn")
    assert [mark.get("grader") for mark in await standing_labels(user, first)] == ["kind"]
    # The tool's withdrawal is still of everything, and a later verdict brings nothing back.
    signed = {"trial_id": first, "by": PERSON, "source": "human"}
    await user.correct(corrections=[signed | {"verdict": "withdrawn"}, signed | {"verdict": "pass"}])
    assert [mark.get("grader") for mark in await standing_labels(user, first)] == [None]


async def test_a_label_that_is_sent_again_or_comes_late_changes_nothing(user, server):
    _, [first, *_] = await judged(user, server, [judge(server)])
    older = {"trial_id": first, "verdict": "pass", "sender": "page", "sequence": 1, "reveal": False}
    newer = older | {"verdict": "fail", "sequence": 2}
    async with viewer(user.root) as ask:
        for label in (newer, older, newer, newer | {"sender": "reloaded page"}):
            assert "verdict" not in await ask("label", **label)
    [mark] = (await user.get_trial(trial_id=first))["corrections"]
    assert mark["verdict"] == "fail" and "after_verdict" not in mark


@pytest.mark.slow
async def test_a_label_after_the_verdict_is_recorded_and_the_sample_goes_on_without_it(user, server):
    run_id, _ = await judged(user, server, [judge(server)], count=4)
    of_judge = {"run_id": run_id, "grader": "kind"}
    async with viewer(user.root) as ask:
        seen = (await ask("draw", **of_judge))["trial_id"]
        await ask("card", trial_id=seen)
    async with viewer(user.root) as ask, viewer(user.root, "reviewer-2") as other:
        assert (await ask("trial", trial_id=seen, grader="kind"))["seen"]
        assert not (await other("trial", trial_id=seen, grader="kind"))["seen"]
        assert (await ask("label", trial_id=seen, grader="kind", verdict="fail"))["label"]["after_verdict"]
        blind = (await ask("draw", **of_judge))["trial_id"]
        await ask("label", trial_id=blind, grader="kind", verdict="pass")
        progress = (await ask("calibration", **of_judge))["calibration"]
        assert progress == {"needed": 20, "labels": 1, "sampled_tests": 1, "after_verdict": 1}
    found = await user.calibrate_judge(**of_judge)
    assert (found["n"], found["agreement"], found["after_verdict"]) == (1, 0, 1)
    assert found["drawn"] == {"random": 1, "picked": 0} and "after the verdict" in found["warnings"][0]
    assert seen not in [offer["trial_id"] for offer in found["label_next"]]


@pytest.mark.slow
async def test_calibration_keeps_the_blind_answer_and_a_rescore_takes_the_changed_one(user, server):
    run_id, [first, second, _] = await judged(user, server, [judge(server)], verdict="pass")
    async with viewer(user.root) as ask:
        await ask("label", trial_id=first, grader="kind", verdict="fail")
        assert (await ask("label", trial_id=first, grader="kind", verdict="pass"))["label"]["after_verdict"]
        await ask("label", trial_id=second, grader="kind", verdict="fail")
        reasoned = await ask("label", trial_id=second, grader="kind", verdict="fail", why="rude")
        assert reasoned["label"] == {"verdict": "fail", "rating": None, "why": "rude"}
    assert (await user.calibrate_judge(run_id=run_id, grader="kind"))["confusion"]["false_pass"] == 2
    rescored = await user.rescore(run_id=run_id, wait_s=60)
    assert (rescored["summary"]["passed"], rescored["summary"]["failed"]) == (2, 1)


async def test_seeing_one_judge_leaves_another_blind_but_not_the_whole_trial(user, server):
    _, [first, *_] = await judged(user, server, [judge(server), judge(server, "brief")])
    async with viewer(user.root) as ask:
        await ask("label", trial_id=first, grader="kind", verdict="pass")
        seen = [(await ask("trial", trial_id=first, grader=grader))["seen"] for grader in ("kind", "brief", None)]
    assert seen == [True, False, True]


@pytest.mark.slow
async def test_a_locked_store_neither_holds_up_reading_nor_loses_a_sighting(user, server):
    _, [first, *_] = await judged(user, server, [judge(server)])
    async with viewer(user.root) as ask:
        await ask("runs")
        with closing(sqlite3.connect(Project.at(user.root).db, isolation_level=None)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            assert (await ask("card", trial_id=first))["verdict"]["outcome"] == "failed"
        assert (await ask("label", trial_id=first, verdict="fail", reveal=False))["label"]["after_verdict"]


async def test_reading_a_trial_before_a_judge_has_graded_it_leaves_its_label_blind(user, server):
    run_id, [first, *_] = await judged(user, server, [])
    async with viewer(user.root) as ask:
        await ask("card", trial_id=first)
        await ask("label", trial_id=first, verdict="pass")
    again = await user.rescore(run_id=run_id, graders=[judge(server)], wait_s=60)
    assert (await user.calibrate_judge(run_id=again["run_id"], grader="kind"))["n"] == 1


async def test_labelling_goes_on_after_the_last_label(user, server):
    run_id, ids = await judged(user, server, [judge(server)], count=4)
    async with viewer(user.root) as ask:
        assert await ask("progress", run_id=run_id) == {"labelled": 0, "total": 4, "go_on_at": ids[0]}
        for labelled, go_on_at in ((1, 2), (3, 0), (0, 2), (2, 2)):
            await ask("label", trial_id=ids[labelled], verdict="pass")
            assert (await ask("progress", run_id=run_id))["go_on_at"] == ids[go_on_at]
        assert (await ask("progress", run_id=run_id))["labelled"] == 4
        assert (await ask("progress", run_id=run_id, grader="kind"))["labelled"] == 0


@pytest.mark.slow
async def test_a_pair_is_labelled_without_knowing_which_side_is_which(user, server):
    run_id, ids = await judged_in_pairs(user, server, count=8, tie_passes=False)
    letters = []
    async with viewer(user.root) as ask:
        assert sorted(item["id"] for item in (await ask("trials", run_id=run_id, grader="better"))["items"]) == sorted(
            ids
        )
        for trial_id in ids:
            card = await ask("trial", trial_id=trial_id, grader="better")
            first, second = card["pair"]
            assert "candidate" not in card and "verdict" not in card
            assert {name for name in first if first[name] != second[name]} <= {"messages", "output"}
            letters.append("AB" if "new answer" in str(first) else "BA")
        for trial_id, choice in zip(ids, [letters[0][0], letters[1][1], "tie"], strict=False):
            card = await ask("label", trial_id=trial_id, grader="better", choice=choice)
            assert (card["label"]["choice"], card["candidate"]) == (choice, letters[ids.index(trial_id)][0])
        assert "pairwise" in (await ask("label", 400, trial_id=ids[0], choice="A"))["error"]
    assert set(letters) == {"AB", "BA"}
    stored = [(await standing_labels(user, trial_id))[0] for trial_id in ids[:3]]
    wanted = [("candidate", "pass"), ("baseline", "fail"), ("tie", "fail")]
    assert [(mark["preferred"], mark["verdict"]) for mark in stored] == wanted
    found = await user.calibrate_judge(run_id=run_id, grader="better")
    assert (found["confusion"]["true_pass"], found["confusion"]["false_pass"]) == (1, 2)

    # Those labels say nothing of the same answers against another baseline.
    other = await imported(user, "other", answers("another old answer", 8))
    again = (
        await user.rescore(run_id=run_id, baseline=other, graders=[pairwise(server, tie_passes=False)], wait_s=60)
    )["run_id"]
    found = await user.calibrate_judge(run_id=again, grader="better")
    assert found["labels_from"] == run_id
    async with viewer(user.root) as ask:
        assert (await ask("progress", run_id=again, grader="better"))["labelled"] == 0


@pytest.mark.slow
async def test_reading_the_failures_first_gives_no_corrected_rate_from_the_passes_alone(user, server):
    def verdict(request):
        return chat(json.dumps({"reasoning": "", "verdict": "fail" if "rubbish" in str(request) else "pass"}))

    server.script = verdict
    records = answers("rubbish", 10) + answers("fine", 40)[10:]
    run_id = await imported(user, "bot", records, graders=[judge(server)])
    async with viewer(user.root) as ask:
        for number, trial_id in enumerate(trial_ids(run_id, 40)):
            if number < 10:
                await ask("card", trial_id=trial_id)
            await ask("label", trial_id=trial_id, grader="kind", verdict="fail" if number < 10 else "pass")

    corrected = (await user.calibrate_judge(run_id=run_id, grader="kind"))["corrected"]

    assert (corrected["judge_pass_rate"], corrected["pass_rate"]) == (0.75, None)
    assert "not a random sample" in corrected["note"]


@pytest.mark.slow
async def test_reading_the_judges_wrong_passes_first_gives_no_corrected_rate(user, server):
    server.script = lambda request: chat(
        json.dumps({"reasoning": "", "verdict": "fail" if "rubbish" in str(request) else "pass"})
    )
    records = answers("rubbish", 10) + answers("fine", 40)[10:]
    run_id = await imported(user, "bot", records, graders=[judge(server)])
    # Say that another grader failed these, so that they led the heat map.
    wrong_passes = [{"test": f"shared/t{number}", "variant": run_id} for number in range(10, 16)]
    async with viewer(user.root) as ask:
        await ask("shown", trial_ids=["t_gone_1"], tests=[*wrong_passes, {"test": "t0", "variant": "r_gone"}])
        for number, trial_id in enumerate(trial_ids(run_id, 40)):
            await ask("label", trial_id=trial_id, grader="kind", verdict="fail" if number < 16 else "pass")

    found = await user.calibrate_judge(run_id=run_id, grader="kind")

    # The labels that are left would confirm the judge's 75%, and the truth is 60%.
    assert (found["after_verdict"], found["corrected"]["pass_rate"]) == (6, None)
    assert "not a random sample" in found["corrected"]["note"]


@pytest.mark.slow
async def test_a_crash_that_was_seen_to_fail_is_not_labelled_blind(user):
    await user.python_agent("def answer(case):\n    raise ValueError('broken')\n")
    await user.linked([{"name": "t", "input": "q", "expected": "a"}])
    [row] = (await user.run())["results"]
    async with viewer(user.root) as ask:
        await ask("card", trial_id=row["trial_id"])
        assert (await ask("label", trial_id=row["trial_id"], verdict="fail"))["label"]["after_verdict"]
