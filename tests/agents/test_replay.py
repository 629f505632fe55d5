"""Replays, in which tools answer from a recording."""

import json

from support import calling, calls_of, chat, counts, planned
from support.tool_loop import FUNCTIONS, TOOLS, log


async def test_a_recording_from_a_log_gives_repeats_in_order_and_its_user_turns(user, server):
    user.write("shop.py", FUNCTIONS)
    asks = calling(("find", {"order": 1}))["choices"][0]["message"]
    recording = [{"role": "user", "content": "hi"}]
    for result in ("first", "second"):
        recording += [asks, {"role": "tool", "tool_call_id": "c0", "content": result}]
    recording += [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "thanks"}]
    plan = planned(*[("find", {"order": 1.0})] * 3)
    server.script = lambda request: chat("bye") if request.text == "thanks" else plan(request)

    trial = await user.try_once(server.model(tools=TOOLS), {"input": "hi", "recording": recording})

    assert [call["output"] for call in calls_of(trial)] == ["first", "second", {"total": 40}]
    assert (trial["transcript"]["output"], trial["transcript"]["diverged"]) == ("bye", True)


async def test_a_replays_end_state_is_not_graded(user, server):
    user.write("shop.py", FUNCTIONS)
    server.script = planned(("note", {"text": "x"}))
    test = {"input": "hi", "workspace": {}, "graders": [{"type": "end_state"}]}
    first = await user.try_once(server.model(tools=TOOLS), test)
    assert first["outcome"] == "failed"

    replay = await user.try_once(server.model(tools=TOOLS), test | {"recording": first["trial_id"]})

    assert replay["outcome"] == "errored" and "does not run tools that write" in replay["reason"]


async def test_an_agent_whose_tools_cannot_be_intercepted_needs_leave(user):
    await user.python_agent("def answer(case):\n    open('log', 'a').write('ran\\n')\n    return str(case)\n")
    recording = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "HIDDEN"}]
    await user.linked([{"name": "t", "input": "hi", "recording": recording}])

    assert "allow_live_tools=true" in await user.refused("start_run", agent="bot")
    assert "really happen" in (await user.check_setup(agent="bot"))["problems"][0]["message"]
    assert not log(user)

    run = await user.run(allow_live_tools=True)
    assert counts(run) == {"ungraded": 1} and "refused_writes" not in run["summary"]
    assert any("run live" in warning for warning in run["warnings"])
    assert "HIDDEN" not in (await user.only_trial(run))["transcript"]["output"]


async def test_calls_in_a_tests_history_are_not_part_of_its_recording(user, server):
    asks = calling(("refund", {"order": 9}))["choices"][0]["message"]
    history = [{"role": "user", "content": "hi"}, asks, {"role": "tool", "tool_call_id": "c0", "content": "done"}]
    history.append({"role": "user", "content": "thanks"})
    recording = [{"role": "system", "content": "rules"}, *history, {"role": "assistant", "content": "bye"}]
    server.replies(calling(("refund", {"order": 9})), chat("bye"))
    user.write("shop.py", FUNCTIONS)

    trial = await user.try_once(server.model(tools=TOOLS), {"messages": history, "recording": recording})

    assert (trial["transcript"]["refused_writes"], len(server.requests)) == (1, 2)
    other = {"name": "t", "messages": history, "recording": recording[-2:]}
    assert "should start with" in await user.refused("save_tests", tests=[other])


async def test_an_import_never_drops_what_keeps_tools_from_running(user):
    recording = json.dumps([{"role": "user", "content": "a"}])
    user.write_lines("good.jsonl", [{"input": "a", "recording": recording, "user": "u-17", "turns": 3}])
    user.write_lines("bad.jsonl", [{"input": "b", "tool_results": [{"name": "refund", "output": "x"}]}])

    [test] = (await user.import_tests(path="good.jsonl", dry_run=True))["sample"]

    assert test.keys() == {"name", "input", "recording"}
    assert "tool_results[0]" in await user.refused("import_tests", path="bad.jsonl")


async def test_a_test_with_only_a_recording_takes_its_input_from_it(user, server):
    recording = [
        {"role": "system", "content": "The old prompt."},
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "hello"},
        {"role": "user", "content": "thanks"},
    ]

    await user.try_once(server.model(), {"recording": recording})

    assert [request.text for request in server.requests] == ["hi", "thanks"]
    assert server.requests[0].body["messages"] == [{"role": "user", "content": "hi"}]
    assert (await user.save_tests(tests=[{"name": "only", "recording": recording}]))["unchanged"] == 1


async def test_a_recorded_trial_gives_its_tests_input_and_not_the_rendered_prompt(user, server):
    agent = server.model(prompt="{{ tone }}: {{ input }}")
    first = await user.try_once(agent, {"input": "hi", "vars": {"tone": "Kindly"}})

    await user.try_once(agent, {"recording": first["trial_id"]})

    assert [request.text for request in server.requests] == ["Kindly: hi", "Kindly: hi"]


async def test_a_recording_with_no_user_message_gives_no_input(user):
    recording = {"messages": [{"role": "assistant", "content": "hello"}]}
    assert "needs input or messages" in await user.refused("save_tests", tests=[{"name": "t", "recording": recording}])
