"""Held-out tests give aggregates only."""

import json

import pytest
from support import Raw, chat, echo_tests

SECRET = "zebra"


async def test_no_tool_shows_a_held_out_test(user, server):
    verdict = json.dumps({"reasoning": f"it says {SECRET}", "verdict": "fail"})
    server.script = lambda request: chat(verdict if request.body["model"] == "j" else request.text)
    judge = {"type": "judge", "criterion": "Right?", "model": "openai/j", "base_url": server.url}
    hidden = [
        {"name": f"{SECRET}-{n}", "input": f"{SECRET} {n}", "expected": f"{SECRET}!", "holdout": True}
        | {"graders": [{"type": "equals"}, judge], "tags": [SECRET]}
        for n in range(3)
    ]
    await user.save_agent(name="old", spec=server.model(prompt="{{ input }}!"))
    await user.save_agent(name="bot", spec=server.model())
    await user.linked([*hidden, *echo_tests(2, wrong=[0])])
    await user.start_run(agent="bot", dry_run=True)
    old = await user.run(agent="old", suites=["main"], skip_judges=True)
    run = await user.run()
    run_id = run["run_id"]

    replies = [
        run,
        await user.get_run(run_id=run_id, compact=False, breakdown=True),
        await user.get_run(run_id=run_id, after_event=0),
        await user.list_tests(compact=False),
        await user.list_tests(q="zeb"),
        await user.check_setup(agent="bot"),
        await user.list_failures(run_id=run_id),
        await user.compare_runs(baseline=old["run_id"], candidate=run_id),
        await user.check_gate(run_id=run_id, baseline=old["run_id"], policy={"min_pass_rate": 0.5}),
        await user.analyze_run(runs=[old["run_id"], run_id]),
        await user.calibrate_judge(run_id=run_id, grader="judge"),
        await user.promote(run_id=run_id, suite="again"),
        await user.refused("describe", topic="zebr"),
    ]

    for reply in replies:
        assert SECRET not in json.dumps(reply), reply
    assert (run["summary"]["total"], run["total"], replies[3]["held_out"], replies[4]["total"]) == (5, 2, 3, 0)
    assert (run["held_out"]["tests"], run["held_out"]["runs"], run["held_out"]["summary"]["failed"]) == (3, 2, 3)
    trial_id = f"t_{run_id[2:]}_1"
    for tool, arguments in (
        ("get_trial", {"trial_id": trial_id}),
        ("describe", {"topic": f"{SECRET}-0"}),
        ("correct", {"corrections": [{"trial_id": trial_id, "verdict": "pass", "by": "r", "source": "human"}]}),
        ("save_tests", {"tests": [{"name": "copy", "input": "x", "recording": trial_id}]}),
        ("promote", {"run_id": run_id, "suite": "again", "trials": [trial_id]}),
    ):
        assert "held out" in await user.refused(tool, **arguments)


async def test_an_import_holds_out_the_same_share_each_time_and_says_when_it_stops(user):
    user.write_lines("qa.jsonl", [{"input": f"question {n}"} for n in range(200)])

    await user.import_tests(path="qa.jsonl", holdout=0.25)

    assert 35 < (held := (await user.list_tests())["held_out"]) < 65
    assert (await user.import_tests(path="qa.jsonl", holdout=0.25))["unchanged"] == 200
    assert f"no longer held out: {held} tests" in (await user.import_tests(path="qa.jsonl"))["warnings"][0]


async def test_a_streak_of_errors_does_not_quote_a_held_out_test(user, server):
    server.script = lambda request: Raw(400, f"bad {request.text}")
    await user.save_agent(name="bot", spec=server.model())
    await user.linked([{"name": f"t{n}", "input": SECRET, "holdout": True, "tags": [SECRET]} for n in range(30)])

    run = await user.run()

    assert run["stop_reason"].endswith("provider: HTTP 400, on a held-out test")
    assert SECRET not in await user.refused("start_run", agent="bot", tags=["zebr"])


@pytest.mark.parametrize("prompt", ["{{ {}[input] }}", "{{ input.encode(input) }}", "{{ missing }}"])
async def test_a_template_error_does_not_quote_a_held_out_test(prompt, user, server):
    await user.save_agent(name="bot", spec=server.model(prompt=prompt))
    await user.linked([{"name": "hidden", "input": SECRET, "vars": {SECRET: 1}, "holdout": True}])

    refusal = await user.refused("start_run", agent="bot", dry_run=True)
    assert refusal.startswith("a held-out test: agent bot: ") and "the template cannot be rendered" in refusal
    assert SECRET not in refusal


@pytest.mark.parametrize("suite", ["cases", "other"])
async def test_an_imports_dry_run_does_not_show_what_the_store_holds_out(suite, user):
    rows = [{"name": "a", "input": SECRET}, {"name": "b", "input": "open"}]
    await user.import_tests(path=user.write_lines("cases.jsonl", rows[:1]), holdout=1)

    preview = await user.import_tests(path=user.write_lines("cases.jsonl", rows), suite=suite, dry_run=True)
    assert [test["input"] for test in preview["sample"]] == ["open"]
