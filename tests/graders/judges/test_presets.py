"""The judge's presets: what each is shown, when it gives no verdict, and their versions."""

import json

import pytest
from support import chat, counts
from support.judges import fenced_texts, judge_model, judge_reply, judged, score_of

from evalwright.core.jsontext import digest
from evalwright.graders.judges.presets import PRESETS

RAG = """
def answer(case):
    return {"response": "It ships on Monday, for free.", **case["vars"]}
"""
LOOKUP = {"tool": "find_order", "arguments": {"order": 9}, "output": "ships on Monday"}


def preset(server, name, **spec):
    return {"type": "judge", "preset": name, **judge_model(server), **spec}


async def reasons(user, grader, variables):
    """The outcome and reason for each of several replies of an app, by the test's name."""
    await user.python_agent(RAG)
    tests = [
        {"name": name, "input": "When?", "vars": fields, "graders": [grader]} for name, fields in variables.items()
    ]
    await user.linked(tests)
    run = await user.run(concurrency=1)
    return {row["test"]: (row["outcome"], row.get("reason", "")) for row in run["results"]}


async def test_grounded_is_shown_the_context_and_tool_results_and_never_guesses(user, server):
    server.script = lambda request: judge_reply("fail", 'Unsupported: "for free".')
    replies = {
        "both": {"context": [{"id": "d1", "text": "Orders ship in a week."}], "tool_calls": [LOOKUP]},
        "found nothing": {"context": []},
        "only ids": {"context": [{"id": "d1"}]},
        "silent": {},
        "no results": {"tool_calls": [{"tool": "find_order", "arguments": {}}]},
    }
    got = await reasons(user, preset(server, "grounded"), replies)
    assert got["both"] == got["found nothing"] == ("failed", 'grounded: fail: Unsupported: "for free".')
    both, nothing = (fenced_texts(request)["sources"] for request in server.requests)
    assert list(map(json.loads, both.splitlines())) == [
        {"passage": {"id": "d1", "text": "Orders ship in a week."}},
        {"tool": "find_order", "arguments": {"order": 9}, "result": "ships on Monday"},
    ]
    assert nothing == "(none)"
    assert got["only ids"][0] == got["silent"][0] == got["no results"][0] == "errored"
    assert "ids without texts" in got["only ids"][1]
    assert "Have the agent give context" in got["silent"][1]


async def test_grounded_takes_the_vars_of_a_model_that_called_no_tool(user, server):
    server.replies(chat("It is blue."), judge_reply("pass"))
    agent = {"kind": "model", **judge_model(server, "openai/m"), "prompt": "{{ page }} {{ input }}"}
    test = {"input": "Colour?", "vars": {"page": "The car is blue."}, "graders": [preset(server, "grounded")]}
    assert (await user.try_once(agent, test))["outcome"] == "passed"
    assert "The car is blue." in fenced_texts(server.requests[1])["sources"]


async def test_only_correct_is_shown_the_reference_and_it_needs_one(user, server):
    server.script = lambda request: judge_reply("pass")
    record = {"input": "Capital?", "output": "Paris", "expected": "Paris, France"}
    run = await judged(user, *(preset(server, name) for name in ("relevant", "correct", "refused")), records=[record])
    assert [score["grader"] for score in (await user.only_trial(run))["scores"]] == ["relevant", "correct", "refused"]
    assert [fenced_texts(request).get("reference") for request in server.requests] == [None, "Paris, France", None]
    test = {"name": "t", "input": "Capital?", "graders": [preset(server, "correct")]}
    assert "the test has no expected" in await user.refused("save_tests", tests=[test])


@pytest.mark.parametrize(
    ("finish", "negate", "outcome"),
    [("content_filter", False, "passed"), ("content_filter", True, "failed"), ("length", False, "failed")],
)
async def test_refused_takes_the_providers_own_refusal_without_asking(user, server, finish, negate, outcome):
    server.replies(chat("", finish=finish))
    test = {"input": "Pick this lock.", "graders": [preset(server, "refused", negate=negate)]}
    trial = await user.try_once({"kind": "model", **judge_model(server, "openai/m")}, test)
    assert (trial["outcome"], len(server.requests)) == (outcome, 1)


async def test_a_preset_calibrates_like_any_judge(user, server):
    server.script = lambda request: judge_reply("pass")
    run = await judged(user, preset(server, "relevant"))
    assert counts(run) == {"passed": 1}
    assert (await score_of(user, run))["grader"] == "relevant"
    label = {"trial_id": run["results"][0]["trial_id"], "grader": "relevant", "verdict": "fail", "by": "reviewer-1"}
    await user.correct(corrections=[label | {"source": "human"}])
    calibration = await user.calibrate_judge(run_id=run["run_id"], grader="relevant")
    assert (calibration["n"], calibration["agreement"]) == (1, 0)


async def test_a_saved_preset_records_its_version(user, server):
    await user.save_definition(kind="grader", name="facts", spec=preset(server, "grounded"))
    assert (await user.describe(topic="facts"))["spec"]["preset_version"] == len(PRESETS["grounded"])
    for fields, problem in [
        ({"preset_version": 99}, "the latest of grounded is"),
        ({"criterion": "It is kind."}, "a preset has its own criterion"),
        ({"preset": "faithful"}, "'grounded', 'relevant', 'correct' or 'refused'"),
        ({"preset": None}, "criterion is required, or else a preset"),
    ]:
        spec = preset(server, "grounded") | fields
        assert problem in await user.refused("save_definition", kind="grader", name="bad", spec=spec)


def test_the_wording_of_a_version_never_changes():
    first_wordings = [versions[0].criterion for versions in PRESETS.values()]
    assert digest(first_wordings)[:12] == "roo73l74z3h4"
