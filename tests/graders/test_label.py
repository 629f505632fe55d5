"""The label grader: reading the label, the summary's tables, and the clusters of failures."""

import json

import pytest
from support.records import check_verdicts

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.graders import parse_grader

# It says the input's first word.
AGENT = """
def answer(case):
    word = case["input"].split()[0]
    assert word != "crash"
    return word
"""


def labelled_tests(pairs, labels, **fields):
    graders = [{"type": "label", "labels": labels}]
    return [
        {"name": f"{right}-{index}", "input": f"{given} {right} {index}", "expected": right, "graders": graders}
        | fields
        for index, (right, given) in enumerate(pairs)
    ]


async def test_reading_the_label(user):
    spam = {"type": "label", "labels": ["spam", "not spam", "unsure"], "value": "spam"}
    prose = spam | {"extract": True}
    passing = ["Spam.", "**spam**", "Label: spam", "spam\n\nIt sells pills.", '{"category": "spam", "why": "pills"}']
    cases = [
        *[(spam, output, None) for output in passing],
        (spam, "Not spam", 'wanted "spam", got "not spam"'),
        (spam, "spam\nnot spam\nunsure", "an ambiguous reply"),
        (spam, "Label: spam\nLabel: unsure", "an ambiguous reply"),
        (spam, "Label: unsure\nFinal label: spam", None),
        (spam, "This looks like spam to me.", "extract: true"),
        (prose, "This looks like spam to me.", None),
        (prose, "This is not spam.", 'got "not spam"'),
        (prose, "I wouldn't call it spam.", "no label"),
        (prose, "Spam, or I am unsure.", "an ambiguous reply"),
        (prose, "A spammer wrote it.", "no label"),
        (spam | {"path": "$.a.b"}, '{"a": {"b": "spam"}, "label": "unsure"}', None),
        (spam | {"path": "$.a.b"}, "spam", "no label"),
        ({"type": "label", "labels": [-1, 1], "value": 1}, "-1", 'wanted "1", got "-1"'),
    ]
    await check_verdicts(user, cases)


async def test_the_summary_the_clusters_and_a_gate(user):
    await user.python_agent(AGENT)
    pairs = [(0, 0), (0, 0), (0, 1), (0, 1), (1, 1), (1, 0), (1, "crash"), (2, "what")]
    await user.linked(labelled_tests(pairs, [0, 1, 2, 3]))
    run = await user.run(repetitions=2)

    labels = run["summary"]["labels"]["label"]
    assert labels["accuracy"] == run["summary"]["pass_rate"] == 3 / 8
    assert labels["macro_f1"] == pytest.approx((4 / 7 + 1 / 3 + 0) / 3, abs=1e-4)
    assert labels["confusion"] == {"0": {"0": 4, "1": 4}, "1": {"0": 2, "1": 2, "(none)": 2}, "2": {"(none)": 2}}
    assert labels["classes"]["2"] == {"precision": None, "recall": 0, "f1": 0, "tests": 1}
    clusters = str((await user.list_failures(run_id=run["run_id"]))["clusters"])
    assert "label: 0 taken for 1" in clusters and "label: 1 taken for 0" in clusters
    for least, status in ((0.37, "pass"), (0.38, "fail")):
        gate = await user.check_gate(run_id=run["run_id"], policy={"min_scores": {"label": least}})
        assert [check["verdict"] for check in gate["checks"] if "label" in check["name"]] == [status]
    await user.export(run_id=run["run_id"], format="html", path="report.html")


async def test_a_correction_moves_a_trial_in_the_matrix(user):
    await user.python_agent(AGENT)
    await user.linked(labelled_tests([("a", "b")], ["a", "b"]))
    run = await user.run()
    correction = {"trial_id": run["results"][0]["trial_id"], "grader": "label", "verdict": "pass", "by": "ana"}
    await user.correct(corrections=[correction | {"source": "human"}])
    rescored = await user.rescore(run_id=run["run_id"], wait_s=60)
    assert rescored["summary"]["labels"]["label"]["confusion"] == {"a": {"a": 1}}


async def test_held_out_tests_count_only_in_the_totals(user):
    await user.python_agent(AGENT)
    hidden = labelled_tests([("secret", "hidden")], ["a", "secret", "hidden"], holdout=True)
    hidden[0]["graders"] += [{"type": "fields", "value": {"private": 1}, "required": False}]
    shown = labelled_tests([("a", "a"), ("a", "crash")], ["a", "b"])
    shown[1]["graders"] = [*shown[1]["graders"], {"type": "fields", "value": {"public": 1}, "required": False}]
    await user.linked(shown + hidden)
    run = await user.run()

    labels = run["summary"]["labels"]["label"]
    assert labels["accuracy"] == pytest.approx(1 / 3, abs=1e-4)
    assert labels["confusion"] == {"a": {"a": 1, "(none)": 1}} and "1 held-out test" in labels["note"]
    replies = [
        await user.get_run(run_id=run["run_id"], compact=False, breakdown=True),
        await user.list_failures(run_id=run["run_id"]),
        await user.refused("analyze_run", run_id=run["run_id"], metric="fields.x"),
    ]
    assert not [word for word in ("secret", "hidden", "private") if word in json.dumps(replies)]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(["billing", "tech"], "Did you mean 'billing'"), (["a", "A."], "listed twice"), (["a", "(none)"], "is not")],
)
def test_labels_that_cannot_work_are_refused(labels, cause):
    with pytest.raises(Refusal, match=cause):
        parse_grader({"type": "label", "labels": labels}).check_test(TestSpec(name="t", input="q", expected="biling"))


async def test_macro_f1_is_compared_and_gated(user):
    await user.python_agent(AGENT, name="good")
    await user.python_agent("def answer(case):\n    assert '20' not in case['input']\n    return 'a'\n", name="lazy")
    await user.linked(labelled_tests([("a", "a")] * 12 + [("b", "b")] * 9, ["a", "b"]), agent="good")
    await user.link_tests(agent="lazy", suite="main")
    good, lazy = [await user.run(agent=name) for name in ("good", "lazy")]
    sides = {"baseline": good["run_id"], "candidate": lazy["run_id"], "metric": "label.macro_f1"}

    comparison = await user.compare_runs(**sides)
    assert (comparison["verdict"], comparison["method"], comparison["regressed"]) == ("worse", "paired bootstrap", 9)
    assert comparison["scores"][0]["candidate"] == lazy["summary"]["labels"]["label"]["macro_f1"] == 0.375
    policy = {"min_scores": {"label": 0.5, "label.macro_f1": 0.5}, "max_score_drop": {"label.macro_f1": 0.1}}
    gate = await user.check_gate(run_id=lazy["run_id"], baseline=good["run_id"], policy=policy)
    assert {check["name"]: check["value"] for check in gate["checks"] if check["verdict"] != "pass"} == {
        "min_scores:label.macro_f1": 0.375,
        "max_score_drop:label.macro_f1": 0.625,
    }
    assert "paired bootstrap" in await user.refused("compare_runs", **sides, paired=False)
    assert "give its tests a tag" in await user.refused("compare_runs", **sides | {"metric": "label.recall"})
    assert "Use compare_runs" in await user.refused("analyze_run", run_id=lazy["run_id"], metric="label.macro_f1")
