"""calibrate_judge, and what summaries say of judges."""

import json
import re

import pytest
from support import chat, public_data

MAPPING = {"name": "name", "input": "input", "output": "output", "passed": "passed"}


async def imported(user, verdicts, suite="log", **options):
    """A run with these verdicts from the grader `imported`, and its trials' ids in the same order."""
    records = [{"name": f"t{n}", "input": f"q{n}", "output": f"a{n}", "passed": v} for n, v in enumerate(verdicts)]
    return await from_records(user, records, suite, mapping=MAPPING, **options)


async def from_records(user, records, suite="log", **options):
    run = await user.import_run(path=user.write_lines(f"{suite}.jsonl", records), agent="old", wait_s=60, **options)
    return run["run_id"], ids(run["run_id"], len(records))


def ids(run_id, count):
    return [f"t_{run_id[2:]}_{number}" for number in range(1, count + 1)]


async def label(user, verdicts, by="reviewer-1", source="human", **fields):
    marks = [{"trial_id": id_, "verdict": "pass" if passed else "fail"} for id_, passed in verdicts]
    await user.correct(corrections=[mark | {"by": by, "source": source} | fields for mark in marks])


def zipped(trials, verdicts):
    return zip(trials, verdicts, strict=False)


def judge(server, criterion="It is right.", **spec):
    return {"type": "judge", "criterion": criterion, "model": "openai/judge", "base_url": f"{server.url}/v1", **spec}


def says(key="verdict"):
    """A judge that answers what the output tells it to: `<<pass>>`, `<<3>>`."""

    def script(request):
        answer = re.search(r"<<(\w+)>>", json.dumps(request.body["messages"]))[1]
        return chat(json.dumps({"reasoning": "as told", key: answer}))

    return script


async def judged(user, graders, answers, suite="log", wording="a"):
    records = [{"name": f"t{n}", "input": f"q{n}", "output": f"{wording}{n} <<{a}>>"} for n, a in enumerate(answers)]
    return await from_records(user, records, suite, graders=graders)


async def view(user, run_id):
    [found] = (await user.get_run(run_id=run_id, limit=0))["summary"]["judges"]
    return found


# Of 60 outputs 30 are right. The judge passes 29 of those, and 9 of the others.
TRUTH = [True] * 30 + [False] * 30
LENIENT = ["pass"] * 29 + ["fail"] + ["pass"] * 9 + ["fail"] * 21


async def test_llmbar_gives_the_published_agreement_and_kappa(user):
    rows = json.loads((public_data("llmbar") / "GPT-4_Vanilla.json").read_text())
    run, trials = await imported(user, [row["results"][-1]["swap = False"]["winner"] == "1" for row in rows])
    await label(user, zipped(trials, [row["label"] == 1 for row in rows]))
    found = await user.calibrate_judge(run_id=run, grader="imported")
    assert (found["n"], found["agreement"], found["kappa"]) == (100, 0.95, 0.897709)
    assert found["drawn"] == {"random": 100, "picked": 0}
    assert found["corrected"]["pass_rate"] == sum(row["label"] == 1 for row in rows) / 100
    aside = found["kept_aside"]
    assert len(found["disagreements"]) + round(aside["n"] * (1 - aside["agreement"])) == 5


async def test_five_passes_from_both_give_no_kappa_and_say_why(user):
    run, trials = await imported(user, [True] * 5)
    await label(user, zipped(trials, [True] * 5))
    found = await user.calibrate_judge(run_id=run, grader="imported")
    assert [found[key] for key in ("n", "agreement", "kappa", "tpr", "tnr")] == [5, 1, None, 1, None]
    assert "all say pass" in found["why_null"]["kappa"]
    assert found["corrected"]["pass_rate"] is None and "20 tests, and has 5" in found["corrected"]["note"]


async def test_it_reads_the_judges_own_scores_and_never_corrects_twice(user, server):
    server.script = says()
    run, trials = await judged(user, [judge(server)], LENIENT)
    assert await view(user, run) == {"grader": "judge", "status": "uncalibrated"}
    await label(user, zipped(trials, TRUTH), grader="judge", why="I checked")
    rescored = await user.rescore(run_id=run, wait_s=60)
    assert rescored["summary"]["pass_rate"] == 0.5
    for run_id in (run, rescored["run_id"]):
        found = await user.calibrate_judge(run_id=run_id, grader="Judge")
        assert found["confusion"] == {"true_pass": 29, "false_pass": 9, "false_fail": 1, "true_fail": 21}
        assert (found["tpr"], found["tnr"], found["kappa"]) == (0.966667, 0.7, 0.666667)
        first = found["disagreements"][0]
        assert (first["judge"], first["label"], first["why"]) == ("pass", "fail", "I checked")
        assert "as told" in first["judge_reason"]
        summary = await view(user, run_id)
        corrected = summary["corrected"]
        assert (summary["status"], corrected["judge_pass_rate"], corrected["pass_rate"]) == (
            "calibrated",
            0.633333,
            0.5,
        )
        assert "note" not in corrected


async def test_calibration_follows_the_judges_version(user, server):
    server.script = says()
    run, trials = await judged(user, [judge(server)], LENIENT)
    await label(user, zipped(trials, TRUTH))

    later, _ = await judged(user, [judge(server)], ["pass"] * 30 + ["fail"] * 10, suite="later", wording="b")
    found = await view(user, later)
    assert (found["status"], found["labels_from"], found["labels"]) == ("calibrated", run, 60)
    assert found["corrected"]["pass_rate"] == pytest.approx((0.75 + 0.7 - 1) / (29 / 30 + 0.7 - 1))
    assert f"same TPR and TNR as on the outputs sampled in {run}" in found["corrected"]["note"]
    assert (await user.calibrate_judge(run_id=later, grader="judge"))["labels_from"] == run

    reworded = [judge(server, "It is wholly right.")]
    other, _ = await judged(user, reworded, ["pass", "fail"], suite="other")
    assert (await view(user, other))["status"] == "uncalibrated"
    server.script = lambda request: chat('{"reasoning": "fine", "verdict": "pass"}')
    rescored = await user.rescore(run_id=run, graders=reworded, wait_s=60)
    found = await user.calibrate_judge(run_id=rescored["run_id"], grader="judge")
    assert (found["n"], found["tnr"]) == (60, 0)
    assert any("figures in kept_aside" in warning for warning in found["warnings"])
    assert (await view(user, other))["labels_from"] == rescored["run_id"]
    assert (await view(user, run))["tnr"] == 0.7


async def test_labels_on_one_criterion_do_not_calibrate_a_run_with_two(user, server):
    server.script = says()
    _, trials = await judged(user, [judge(server)], ["pass", "fail"])
    await label(user, zipped(trials, [True, False]))
    records = [
        {"input": text, "output": "<<pass>>", "graders": [judge(server, text)]} for text in ("It is right.", "x")
    ]
    run, _ = await from_records(user, records, "mixed")
    assert (await view(user, run))["status"] == "uncalibrated"
    assert any("2 different graders" in w for w in (await user.calibrate_judge(run_id=run, grader="judge"))["warnings"])


async def test_beside_other_graders_only_a_label_for_the_judge_counts(user, server):
    server.script = says()
    run, trials = await judged(user, [judge(server), {"type": "contains", "value": "1"}], [*LENIENT, "unknown"])
    await label(user, zipped(trials, TRUTH))
    found = await user.calibrate_judge(run_id=run, grader="judge")
    assert (found["n"], found["agreement"]) == (0, None) and "uncalibrated" in found["warnings"][0]
    await label(user, zipped(trials, [*TRUTH, True]), grader="judge")
    found = await user.calibrate_judge(run_id=run, grader="judge")
    assert (found["n"], found["judge_errored"], found["corrected"]["pass_rate"]) == (60, 1, 0.5)
    assert "under this grader alone" in found["corrected"]["note"]
    assert "leaves out 1 trial" in found["corrected"]["note"]


async def test_sources_are_never_pooled_and_people_are_compared(user):
    run, trials = await imported(user, [True, True, False, False])
    await label(user, zipped(trials, [False] * 4), by="some-model", source="model")
    await label(user, zipped(trials, [False, True, False, False]))
    await label(user, zipped(trials, [True]))
    await label(user, zipped(trials, [True, False, False]), by="reviewer-2")
    found = await user.calibrate_judge(run_id=run, grader="imported")
    assert (found["n"], found["agreement"], found["tied"]) == (3, 1, 1)
    assert found["between_labellers"] == {"n": 3, "agreement": 0.666667, "kappa": 0.333333}
    found = await user.calibrate_judge(run_id=run, grader="imported", source="model")
    assert (found["n"], found["agreement"], found["source"]) == (4, 0.5, "model")
    await user.correct(
        corrections=[{"trial_id": trials[3], "verdict": "withdrawn", "by": "reviewer-1", "source": "human"}]
    )
    assert (await user.calibrate_judge(run_id=run, grader="imported"))["n"] == 2


async def test_identical_outputs_count_once_but_keep_their_share_of_the_rate(user):
    records = [
        {"name": f"t{n}", "input": f"q{n}", "output": output, "passed": True}
        for n in range(20)
        for output in ("good", "good", "good", "bad")
    ]
    run, trials = await from_records(user, records, mapping=MAPPING)
    assert len((await user.calibrate_judge(run_id=run, grader="imported", suggest=100))["label_next"]) == 40
    await label(user, [*zipped(trials[::4], [True] * 20), *zipped(trials[3::4], [False] * 20)])
    found = await user.calibrate_judge(run_id=run, grader="imported")
    assert (found["n"], found["agreement"], found["corrected"]["pass_rate"]) == (40, 0.5, 0.75)
    assert "label_next" not in found


async def test_only_an_unbroken_random_sample_corrects_the_rate(user):
    run, trials = await imported(user, [n % 2 == 0 for n in range(200)])
    truth = {id_: n % 4 == 0 for n, id_ in enumerate(trials)}

    async def calibrate(**options):
        return await user.calibrate_judge(run_id=run, grader="imported", **options)

    offers = (await calibrate(suggest=40))["label_next"]
    assert offers == (await calibrate(suggest=40))["label_next"]
    assert {key for offer in offers for key in offer} == {"trial_id", "drawn", "input", "output"}
    random, picked = ([o["trial_id"] for o in offers if o["drawn"] == kind] for kind in ("random", "picked"))
    assert (len(random), len(picked)) == (40, 20)
    await label(user, [(id_, truth[id_]) for id_ in random[:3] + random[4:]])
    found = await calibrate()
    assert (found["drawn"], found["corrected"]["pass_rate"]) == ({"random": 3, "picked": 36}, None)
    assert any(f"{random[3]} was skipped" in warning for warning in found["warnings"])
    assert found["label_next"][0]["trial_id"] == random[3]
    assert (await user.get_trial(trial_id=random[0]))["corrections"][0]["drawn"] == "random"

    await label(user, [(random[3], truth[random[3]])])
    corrected = (await calibrate())["corrected"]
    assert corrected["interval"][0] < 0.25 < corrected["interval"][1] < corrected["judge_pass_rate"] == 0.5
    await label(user, [(id_, False) for id_ in picked])
    found = await calibrate()
    assert (found["drawn"], found["corrected"]) == ({"random": 40, "picked": 20}, corrected)


async def test_a_sample_drawn_elsewhere_counts_when_declared(user):
    run, trials = await imported(user, [n % 2 == 0 for n in range(60)])
    await label(user, [(id_, True) for id_ in trials[:24]], drawn="random")
    await label(user, [(id_, False) for id_ in trials[24:30]])
    found = await user.calibrate_judge(run_id=run, grader="imported")
    assert (found["drawn"], found["corrected"]["pass_rate"]) == ({"random": 24, "picked": 6}, 1)


async def test_the_kept_aside_tests_are_stable_and_never_shown(user):
    records = [{"name": f"t{n}", "input": f"q{n}", "output": o, "passed": True} for n in range(40) for o in "ab"]
    run, trials = await from_records(user, records, mapping=MAPPING)
    offers = (await user.calibrate_judge(run_id=run, grader="imported", suggest=30))["label_next"]
    await label(user, zipped(trials, [False] * 80))
    found = await user.calibrate_judge(run_id=run, grader="imported", limit=100)
    shown = [row["test"] for row in found["disagreements"]]
    assert 10 < found["kept_aside"]["n"] == 80 - len(shown) < 40
    assert all(shown.count(test) == 2 for test in shown)
    picked = {offer["trial_id"] for offer in offers if offer["drawn"] == "picked"}
    assert picked and picked <= {row["trial_id"] for row in found["disagreements"]}
    again = (await user.rescore(run_id=run, wait_s=60))["run_id"]
    page = await user.calibrate_judge(run_id=again, grader="imported", limit=5, offset=7)
    assert ([row["test"] for row in page["disagreements"]], page["next_offset"]) == (shown[7:12], 12)


async def test_picked_trials_are_those_that_another_grader_contests(user):
    graders = [{"type": "regex", "value": r"a\d*[1-9]$", "required": False}]
    run, _ = await imported(user, [True] * 100, graders=graders)
    offers = (await user.calibrate_judge(run_id=run, grader="imported", suggest=6))["label_next"]
    assert [offer["output"][-1] for offer in offers if offer["drawn"] == "picked"] == ["0"] * 3


async def test_ratings_get_a_weighted_kappa(user, server):
    server.script = says("rating")
    spec = judge(server, scale={"1": "wrong", "2": "partly right", "3": "right"}, pass_mark=3)
    run, trials = await judged(user, [spec], [1, 2, 3, 3])
    for id_, rating in zipped(trials, [1, 3, 3, 2]):
        await label(user, [(id_, rating == 3)], grader="judge", rating=rating)
    found = await user.calibrate_judge(run_id=run, grader="judge")
    # The mean squared difference is 1/2, and by chance it would be 11/8.
    assert (found["kappa"], found["ratings"]["weighted_kappa"]) == (0, pytest.approx(7 / 11))
    assert (await view(user, run))["status"] == "few_labels"


async def test_each_variant_gets_its_own_corrected_rate(user, server):
    server.script = says()
    for name, wrong in (("one", 10), ("two", 20)):
        answer = f"'{name} <<%s>>' % ('fail' if int(case['input']) < {wrong} else 'pass')"
        await user.python_agent(f"def answer(case):\n    return {answer}\n", name=name)
    await user.save_tests(
        tests=[{"name": f"t{n}", "input": str(n), "graders": [judge(server)]} for n in range(40)], suite="s"
    )
    run = (await user.run(agents=["one", "two"], suites=["s"]))["run_id"]
    rows = await user.all_rows(run, variant="one")
    await label(user, [(row["trial_id"], int(row["test"][1:]) >= 15) for row in rows])
    one, two = (v["summary"]["judges"][0]["corrected"] for v in (await user.get_run(run_id=run, limit=0))["variants"])
    assert (one["judge_pass_rate"], one["pass_rate"], one.get("note")) == (0.75, 0.625, None)
    assert (two["judge_pass_rate"], two["pass_rate"]) == (0.5, 0.25) and "assumes the same" in two["note"]


async def test_refusals_name_the_cause(user, server):
    run, _ = await imported(user, [True])
    assert "Did you mean 'imported'" in await user.refused("calibrate_judge", run_id=run, grader="import")
    server.script = says()
    server.hold_after(0)
    path = user.write_lines("slow.jsonl", [{"input": "q", "output": "<<pass>>"}])
    going = await user.import_run(path=path, agent="old", graders=[judge(server)])
    assert "is still" in await user.refused("calibrate_judge", run_id=going["run_id"], grader="judge")
    server.release.set()


@pytest.mark.parametrize(
    ("truth", "status"),
    [([True] * 36 + [False] * 4, "poor_agreement"), ([True] * 40, "few_labels")],
)
async def test_a_judge_that_passes_everything_is_not_calibrated(truth, status, user, server):
    server.script = says()
    run, trials = await judged(user, [judge(server)], ["pass"] * 40)
    await label(user, zipped(trials, truth))

    gate = await user.check_gate(run_id=run, policy={"require_calibrated_judges": True})

    assert (await view(user, run))["status"] == status
    assert gate["verdict"] == "insufficient_evidence"


async def test_a_sample_that_lacks_the_judges_failures_gives_the_labels_own_rate(user):
    run, trials = await imported(user, [True] * 38 + [False] * 2)
    await label(user, zipped(trials, [True] * 19 + [False]), drawn="random")

    corrected = (await user.calibrate_judge(run_id=run, grader="imported"))["corrected"]

    assert (corrected["pass_rate"], corrected["interval"]) == (0.95, pytest.approx([0.763869, 0.991119], abs=1e-5))
    assert corrected["note"].startswith("from the labels alone")


async def test_clusters_widen_the_corrected_interval(user):
    widths = []
    for suite, size in (("apart", 1), ("clustered", 10)):
        records = [
            {
                "name": f"{suite}{n}",
                "input": suite + str(n),
                "output": "a",
                "passed": n < 40,
                "cluster": f"c{n // size}",
            }
            for n in range(60)
        ]
        run, trials = await from_records(user, records, suite, mapping=MAPPING | {"cluster": "cluster"})
        await label(user, zipped(trials, [record["passed"] for record in records]))
        low, high = (await user.calibrate_judge(run_id=run, grader="imported"))["corrected"]["interval"]
        widths.append(high - low)

    assert widths[1] > 2 * widths[0]


async def judge_checks(user, run, **policy):
    gate = await user.check_gate(run_id=run, policy=policy)
    return [(check["verdict"], check["value"]) for check in gate["checks"] if check["name"] != "complete"]


async def test_a_gate_can_require_a_kappa_and_a_corrected_rate(user, server):
    unknown = "insufficient_evidence"
    server.script = says()
    run, trials = await judged(user, [judge(server)], LENIENT)
    assert await judge_checks(user, run, min_judge_kappa=0, min_corrected_pass_rate=0) == [(unknown, None)] * 2

    await label(user, zipped(trials[25:35], TRUTH[25:35]))
    assert [verdict for verdict, _ in await judge_checks(user, run, min_judge_kappa=0)] == [unknown]

    await label(user, zipped(trials, TRUTH))
    kappa = pytest.approx(2 / 3)
    assert await judge_checks(user, run, min_judge_kappa=0.6, min_corrected_pass_rate=0.5) == [
        ("pass", kappa),
        ("pass", 0.5),
    ]
    assert await judge_checks(user, run, min_judge_kappa=0.7, min_corrected_pass_rate=0.6, min_pass_rate=0.6) == [
        ("fail", kappa),
        ("fail", 0.5),
        ("pass", pytest.approx(38 / 60)),
    ]
    unjudged, _ = await imported(user, [True], suite="plain")
    assert await judge_checks(user, unjudged, min_judge_kappa=0, min_corrected_pass_rate=0) == [(unknown, None)] * 2


async def test_a_judges_errors_count_against_its_corrected_rate(user, server):
    server.script = says()
    run, trials = await judged(user, [judge(server)], ["pass"] * 18 + ["fail"] * 2 + ["unreadable"] * 5)
    await label(user, zipped(trials, [True] * 18 + [False] * 2))

    assert (await view(user, run))["corrected"]["pass_rate"] == 0.9
    assert await judge_checks(user, run, min_corrected_pass_rate=0.8) == [("fail", 0.72)]
