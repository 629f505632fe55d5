"""Promoting failures and corrections to tests, and grading against corrections."""

import json

import pytest
from support import calling, chat, counts, echo_tests
from support.corrections import ANN, BOB, BOT, correct_trial, rescore_run

from evalwright.analysis.ranked_lists import read_list


async def test_failures_are_promoted_once(user, server):
    await user.save_agent(name="bot", spec=server.model())
    tests = echo_tests(4, wrong=[1, 2])
    await user.linked([*tests, tests[1] | {"name": "copy"}])
    run = await user.run(repetitions=2)

    first, second = [await user.promote(run_id=run["run_id"], suite="keep") for _ in range(2)]

    assert (first["created"], first["unchanged"], second["created"]) == (2, 1, 0)
    assert (await user.list_tests(suite="keep"))["total"] == 2


async def test_corrected_trials_become_tests_with_their_recordings_and_expectations(user, server):
    server.replies(calling(("refund", {"order": 9})), chat("Refunded."))
    await user.save_agent(
        name="bot", spec=server.model(tools=[{"name": "refund"}, {"name": "lookup", "read_only": True}])
    )
    canned = [{"tool": name, "output": "ok"} for name in ("refund", "lookup")]
    await user.linked(
        [{"name": "t", "input": "hi", "tool_results": canned, "expected": "x", "graders": [{"type": "contains"}]}]
    )
    run = await user.run()
    said = {"verdict": "fail", "should_call": ["lookup"], "must_not_call": ["refund"], "should_say": "Too late"}
    await correct_trial(user, run["results"][0]["trial_id"], ANN | said)

    assert (await user.promote(run_id=run["run_id"], suite="fixed", corrected=True))["created"] == 1
    assert (await user.promote(run_id=run["run_id"], suite="fixed", corrected=True))["unchanged"] == 1
    server.requests.clear()
    server.replies(calling(("lookup", {})), chat("Too late, sorry."))
    new = await user.run(suites=["fixed"], baseline="recorded")

    assert (counts(new), new["summary"]["diverged"], len(server.requests)) == ({"passed": 1}, 1, 2)
    assert (counts(new["baseline"]), new["baseline"]["summary"]["corrected"]) == ({"failed": 1}, {"human": 1})
    assert (await user.describe(topic="t"))["version"] == 1


RANKER = """
    import json
    def answer(case):
        return json.dumps(json.load(open("lists.json"))[case["repetition"]])
"""


async def test_a_ranked_list_worked_on_paper(user):
    """Experts weigh 3 and users 1. The marks, as (right, wrong) weight:

        a: expert right, user right (4, 0)    b: expert wrong, user right (1, 3)
        c: user right (1, 0)                  d: expert right (3, 0)            e: unmarked

    Known right: a, c, d as recorded; a, d for experts only. With k = 2:

        list       as recorded: precision, recall, coverage     experts only
        b c a d    2/5   3/3   4/4                               0/3   2/2   3/4
        a d e      7/7   2/3   2/3                               6/6   2/2   2/3
        e b c      1/4   1/3   2/3                               0/3   0/2   1/3
    """

    def serve(*lists):
        user.write("lists.json", json.dumps(lists))

    await user.python_agent(RANKER)
    await user.linked([{"name": "t", "input": "q"}])
    await user.save_definition(
        kind="group", name="experts", spec={"weight": 3, "expert_only": True, "members": [ANN["by"]]}
    )
    await user.save_definition(kind="group", name="users", spec={})
    serve([{"id": name, "text": f"about {name}"} for name in "bcad"])
    run = await user.run()
    experts = [
        {"id": "a", "verdict": "pass"},
        {"rank": 1, "verdict": "fail"},
        {"content": "about d", "verdict": "pass"},
    ]
    users = [{"id": name, "verdict": "pass"} for name in "abc"]
    await correct_trial(
        user,
        run["results"][0]["trial_id"],
        ANN | {"group": "experts", "items": experts},
        BOB | {"group": "users", "items": users},
    )
    await user.promote(run_id=run["run_id"], suite="marked", corrected=True)
    serve([{"id": name, "text": "reworded"} for name in "ade"], {"results": [f"about {name}" for name in "ebc"]})

    new = await user.run(suites=["marked"], baseline="recorded", repetitions=2, k=2, allow_live_tools=True)
    strict = await rescore_run(user, new, group_weights="experts-only")

    for result, name, before, first, second in (
        (new, "precision_at_k", 2 / 5, 1, 1 / 4),
        (new, "recall", 1, 2 / 3, 1 / 3),
        (new, "coverage", 1, 2 / 3, 2 / 3),
        (strict, "precision_at_k", 0, 1, 0),
        (strict, "recall", 1, 1, 0),
        (strict, "coverage", 3 / 4, 2 / 3, 1 / 3),
    ):
        mean = (first + second) / 2
        wanted = {"baseline": before, "candidate": mean, "delta": mean - before, "spread": abs(first - second) / 2**0.5}
        assert result["summary"]["ranked_lists"]["metrics"][name] == pytest.approx(wanted | {"tests": 1}, abs=1e-6)

    serve(["about a", "about a", "about b"], "no list")
    metrics = (await user.run(repetitions=2))["summary"]["ranked_lists"]["metrics"]
    assert (metrics["precision_at_k"]["candidate"], metrics["recall"]["candidate"]) == (5 / 8, round(1 / 6, 6))


async def test_a_recording_keeps_its_marks_when_its_test_is_regraded(user, failing):
    await correct_trial(user, failing[1], ANN | {"verdict": "fail"})
    await user.promote(run_id=failing[0]["run_id"], suite="gold", corrected=True)
    await user.save_tests(tests=[(await user.describe(topic="gold/t0"))["spec"] | {"expected": "q0"}])

    run = await user.run(suites=["gold"], baseline="recorded")

    assert (counts(run["baseline"]), counts(run)) == ({"failed": 1}, {"passed": 1})


def test_only_the_outermost_bullets_are_items():
    assert [item.content for item in read_list("1. A\n   - why: good\n2. B")] == ["A", "B"]


async def test_promotion_keeps_required_calls_and_tags_a_models_word(user, server):
    server.replies(chat("first"), chat("second"))
    await user.save_agent(name="bot", spec=server.model())
    await user.linked([{"name": "t", "input": "hi", "graders": [{"type": "tool_calls", "calls": ["refund"]}]}])
    run = await user.run(repetitions=2, concurrency=1)
    one, two = (row["trial_id"] for row in run["results"])
    await correct_trial(user, one, BOT | {"must_not_call": ["delete"], "should_say": "RIGHT"})
    await correct_trial(user, two, BOT | {"on": "answer", "verdict": "fail"})

    promoted = await user.promote(run_id=run["run_id"], suite="gold", corrected=True)

    spec = (await user.describe(topic="gold/t"))["spec"]
    assert (spec["expected"], spec["tags"]) == ("RIGHT", ["model-labelled"])
    assert "came from a model" in promoted["warnings"][0]
    assert counts(await user.run(suites=["gold"])) == {"failed": 1}


@pytest.mark.parametrize(
    ("grader", "warns"),
    [
        ({"type": "python", "target": "check:grade"}, False),
        ({"type": "python", "target": "check:grade", "value": "own"}, False),
        ({"type": "command", "command": ["echo", "true"]}, False),
        ({"type": "contains", "value": "own"}, True),
    ],
)
async def test_promotion_warns_only_if_no_grader_gets_expected(user, server, grader, warns):
    user.write("check.py", "def grade(case):\n    return case['output'] == case['expected']\n")
    server.replies(chat("wrong"))
    await user.save_agent(name="bot", spec=server.model())
    await user.linked([{"name": "t", "input": "hi", "graders": [grader]}])
    run = await user.run()
    await correct_trial(user, run["results"][0]["trial_id"], ANN | {"verdict": "fail", "should_say": "right"})

    promoted = await user.promote(run_id=run["run_id"], suite="gold", corrected=True)

    assert ("no grader reads that" in str(promoted.get("warnings"))) == warns
