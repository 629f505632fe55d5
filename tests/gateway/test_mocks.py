"""Answering a captured app's tool calls from a test's tool_results or its recording."""

import json

import pytest
from support import Raw, counts
from support.capture import calls_made, own_app, recording, sources_of, tools_run, writing_app
from support.servers.provider import APIS, Say, steps, written

from evalwright.agents.tool_use.tool_results import NO_RESULT, REFUSED
from evalwright.gateway.mocks.interceptor import MAX_ROUNDS

FIND_7 = ("find_order", {"order": 7})
FIND_8 = ("find_order", {"order": 8})
REFUND = ("refund", {"order": 7})
MOCKS = [{"tool": "refund", "output": "mocked"}]
EVERY_WAY = pytest.mark.parametrize(("api", "stream"), [(api, stream) for api in APIS for stream in (False, True)])


def live(call):
    return f"{call[0]}: {json.dumps(call[1])}"


async def try_test(user, provider, script, test, **more):
    """Run one test on an app that notes each tool it runs. The model answers the guard's greeting by itself."""
    provider.script = lambda asked: Say("OK") if "word OK" in asked.texts[0] else script(asked)
    spec = writing_app(user, provider, **more)
    return await user.try_once(spec, {"input": "Refund 7.", **test})


def posting(body, path="/chat/completions"):
    """An app that greets in the usual way, and otherwise posts this body and answers with all that it gets."""
    return f"""
        import os, urllib.error, plain_app
        def answer(case):
            if "word OK" in case["input"]:
                return plain_app.answer(case)
            try:
                return str(plain_app.post(os.environ["OPENAI_BASE_URL"] + {path!r}, {body!r}))
            except urllib.error.HTTPError as error:
                return error.read().decode()
    """


async def try_posting(user, provider, script, body, test=None, path="/chat/completions", **more):
    provider.script = lambda asked: Say("OK") if "word OK" in str(asked.body) else script(asked)
    chat = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Refund 7."}]}
    spec = own_app(user, provider, posting(chat | body, path), **more)
    return await user.try_once(spec, {"input": "Refund 7.", **(test or {"recording": recording()})})


@EVERY_WAY
async def test_a_mocked_call_never_reaches_the_app_and_the_model_remembers_it(api, stream, user, provider):
    test = {"tool_results": MOCKS, "vars": {"api": api, "stream": stream}}
    trial = await try_test(user, provider, steps(REFUND, FIND_7, REFUND, FIND_8), test)
    assert trial["transcript"]["output"] == f"mocked | {live(FIND_7)} | mocked | {live(FIND_8)}"
    assert tools_run(user) == ["find_order", "find_order"]
    assert sources_of(trial) == ["canned", "live", "canned", "live"]
    assert trial["transcript"]["cost_usd"] == 0.05
    assert not any("subagent" in message for message in trial["transcript"]["messages"])


@EVERY_WAY
async def test_of_calls_made_together_the_app_gets_only_its_own(api, stream, user, provider):
    replies = {0: Say("Wait.", calls=[REFUND, FIND_7, REFUND, FIND_8, REFUND]), 5: Say(calls=[FIND_7, REFUND])}
    test = {"tool_results": MOCKS, "vars": {"api": api, "stream": stream}}
    trial = await try_test(user, provider, lambda asked: replies.get(len(asked.results), Say("Done.")), test)
    results = ["mocked", live(FIND_7), "mocked", live(FIND_8), "mocked", live(FIND_7), "mocked"]
    assert sorted(provider.requests[-1].results) == sorted(results)
    if api != "responses":
        # Gemini can tell results apart only by their order. The Responses API has kept the calls itself.
        assert provider.requests[-1].results == results
        assert str(provider.requests[-1].body).count("'order': 7" if api != "chat" else '{"order": 7}') >= 6
    assert tools_run(user) == ["find_order"] * 3
    assert sources_of(trial) == ["canned", "live", "canned", "live", "canned", "live", "canned"]


@pytest.mark.parametrize("api", APIS)
async def test_hidden_calls_go_back_before_the_right_one_of_equal_answers(api, user, provider):
    def script(asked):
        is_due = asked.texts[-1] == "Again." and not asked.results
        return Say(calls=[REFUND]) if is_due else Say("Done.")

    test = {"tool_results": MOCKS, "vars": {"api": api}, "turns": ["Again.", "Thanks."]}
    await try_test(user, provider, script, test)
    last = json.dumps(provider.requests[-1].body)
    assert provider.requests[-1].results == ["mocked"]
    assert last.index("Done.") < last.index("Again.") < last.index("mocked") < last.rindex("Done.")


async def test_a_mocked_tool_runs_for_other_arguments_only_if_it_is_read_only(user, provider):
    mocks = [{"tool": tool, "arguments": {"order": 1}, "output": "mocked"} for tool in ("refund", "find_order")]
    script = steps(REFUND, FIND_7)
    trial = await try_test(user, provider, script, {"tool_results": mocks}, capture={"read_only": ["find_order"]})
    assert trial["transcript"]["output"] == f"{NO_RESULT} | {live(FIND_7)}"
    assert tools_run(user) == ["find_order"]


@pytest.mark.parametrize(("reads", "first", "diverged"), [("recorded", "recorded", 1), ("live", "live", None)])
async def test_a_replay_runs_only_reads_and_what_passes_through(reads, first, diverged, user, provider):
    script = steps(FIND_7, FIND_8, REFUND, REFUND, ("escalate", {}), ("delete", {}))
    provider.script = lambda asked: Say("OK") if "word OK" in asked.texts[0] else script(asked)
    capture = {"read_only": ["find_order"], "pass_through": ["escalate"]}
    await user.save_agent(name="bot", spec=writing_app(user, provider, capture=capture))
    await user.linked([{"name": "t", "recording": recording(FIND_7, REFUND)}])
    run = await user.run(reads=reads)
    trial = await user.only_trial(run)
    assert sources_of(trial) == [first, "live", "recorded", "refused", "live", "refused"]
    assert [output for _, _, output in calls_made(trial)][2:4] == ["refund was done", REFUSED]
    assert set(tools_run(user)) == {"find_order", "escalate"}
    summary = run["summary"]
    assert (summary["replayed"], summary["refused_writes"], summary.get("diverged") or None) == (1, 2, diverged)


async def test_handoffs_and_structured_output_reach_the_app_unless_they_are_mocked(user, provider):
    calls = [
        ("transfer_to_billing", {}),
        ("transfer_to_account", {"amount": 5}),
        ("transfer_to_human", {}),
        ("final_result", {"ok": True}),
        ("json", {"ok": True}),
    ]
    test = {"recording": recording(), "tool_results": [{"tool": "transfer_to_human", "output": "mocked"}]}
    await try_test(user, provider, steps(*calls), test)
    assert tools_run(user) == ["transfer_to_billing", "final_result", "json"]


@pytest.mark.parametrize(
    ("offered", "recorded", "reaches_app"),
    [(["refund"], (), True), (["refund"], (REFUND,), False), (["find_order", "refund"], (), False)],
)
async def test_a_forced_tool_is_the_apps_answer_if_it_is_alone_and_the_recording_never_ran_it(
    offered, recorded, reaches_app, user, provider
):
    def script(asked):
        return Say(calls=[REFUND]) if "tool_choice" in asked.body else Say("Done.")

    tools = [{"type": "function", "function": {"name": name}} for name in offered]
    body = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "refund"}}}
    trial = await try_posting(user, provider, script, body, {"recording": recording(*recorded)})
    assert ("refund" in trial["transcript"]["output"]) == reaches_app
    assert ("Done." in trial["transcript"]["output"]) != reaches_app


@pytest.mark.parametrize(("offered", "stays_forced"), [(["refund"], False), (["refund", "final_result"], True)])
async def test_a_required_call_stays_required_only_if_one_can_end_the_loop(offered, stays_forced, user, provider):
    tools = [{"type": "function", "function": {"name": name}} for name in offered]
    await try_posting(user, provider, steps(REFUND), {"tools": tools, "tool_choice": "required"})
    assert ("tool_choice" in provider.requests[-1].body) == stays_forced


async def test_a_model_that_never_stops_calling_has_failed(user, provider):
    trial = await try_test(user, provider, lambda asked: Say(calls=[REFUND]), {"tool_results": MOCKS})
    assert (trial["outcome"], trial["transcript"]["fault"]["kind"]) == ("failed", "step_limit")
    assert len(provider.requests) == 1 + MAX_ROUNDS
    assert "If refund is how the app gets its answer, list it in pass_through" in trial["reason"]


def chat_reply(*messages):
    choices = [{"index": 0, "finish_reason": "tool_calls", "message": message} for message in messages]
    return {"choices": choices, "usage": {"prompt_tokens": 1, "completion_tokens": 1}}


SECRET_CALL = {"name": "refund", "arguments": '{"order": 777}'}
WITH_CALL = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": SECRET_CALL}]}
SHELL_CALL = {"type": "shell_call", "call_id": "1", "action": {"commands": ["refund 777"]}}
RESPONSES = {"messages": None, "input": "Refund 7."}


@pytest.mark.parametrize(
    ("body", "path", "reply", "cause"),
    [
        ({"n": 2}, "/chat/completions", chat_reply({"content": "No."}, WITH_CALL), "several choices"),
        ({}, "/chat/completions", chat_reply({"function_call": SECRET_CALL}), "not plain tool calls"),
        ({}, "/chat/completions", Raw(307, "", {"Location": "/elsewhere"}), "a redirect"),
        ({"messages": None}, "/chat/completions", chat_reply(WITH_CALL), "cannot read"),
        ({"messages": None}, "/threads/1/runs", chat_reply(WITH_CALL), "cannot read"),
        (RESPONSES, "/responses", {"status": "completed", "output": [SHELL_CALL]}, "not plain tool calls"),
        (RESPONSES | {"background": True}, "/responses", None, "in the background"),
        (RESPONSES | {"tools": [{"type": "mcp", "server_label": "shop"}]}, "/responses", None, "MCP server 'shop'"),
        ({"mcp_servers": [{"name": "shop"}]}, "/messages", None, "MCP server 'shop'"),
    ],
)
async def test_what_the_gateway_cannot_stand_in_for_is_errored_and_withheld(body, path, reply, cause, user, provider):
    trial = await try_posting(user, provider, lambda asked: reply, body, path=path)
    assert trial["outcome"] == "errored" and cause in trial["reason"]
    assert "777" not in trial["transcript"]["output"]
    if reply is None:
        assert len(provider.requests) == 1


async def test_a_providers_mcp_server_may_be_listed_as_safe(user, provider):
    body = RESPONSES | {"tools": [{"type": "mcp", "server_label": "docs"}]}
    options = {"path": "/responses", "capture": {"read_only": ["docs"]}}
    trial = await try_posting(user, provider, lambda asked: Say("Found."), body, **options)
    assert "Found." in trial["transcript"]["output"]


async def test_a_good_call_beside_a_malformed_one_is_withheld(user, provider):
    message = WITH_CALL | {"tool_calls": [*WITH_CALL["tool_calls"], {"id": "2", "function": {}}]}
    trial = await try_posting(user, provider, lambda asked: chat_reply(message), {})
    assert "malformed" in trial["transcript"]["output"] and "777" not in trial["transcript"]["output"]


@pytest.mark.parametrize("api", APIS)
async def test_a_stream_that_breaks_after_a_call_is_retried_and_never_reaches_the_app(api, user, provider):
    whole = Say("A long wait.", calls=[REFUND])
    events = len(written(api, whole, {}, 1)[1])
    replies = iter(
        [Say(whole.text, whole.calls, break_after=events - (2 if api in ("chat", "messages") else 1)), whole]
    )
    test = {"recording": recording(REFUND), "vars": {"api": api, "stream": True}}
    trial = await try_test(user, provider, lambda asked: next(replies, Say("Done.")), test)
    assert (sources_of(trial), tools_run(user)) == (["recorded"], [])
    assert trial["transcript"]["retries"] == 1


async def test_a_stored_conversation_is_sent_each_item_once(user, provider):
    replies = iter([Say(calls=[REFUND]), Say("Done.")])
    body = RESPONSES | {"conversation": "conv_1"}
    await try_posting(user, provider, lambda asked: next(replies), body, {"tool_results": MOCKS}, path="/responses")
    assert [item["type"] for item in provider.requests[-1].body["input"]] == ["function_call_output"]


async def test_the_steps_of_a_flow_share_one_recording(user, provider):
    script = steps(REFUND)
    provider.script = lambda asked: Say("word OK") if "word OK" in asked.texts[0] else script(asked)
    await user.save_agent(name="part", spec=writing_app(user, provider))
    flow = {"kind": "flow", "steps": [{"name": "one", "agent": "part"}, {"name": "two", "agent": "part"}]}
    await user.save_agent(name="bot", spec=flow)
    await user.linked([{"name": "t", "recording": recording(REFUND)}])
    run = await user.run()
    assert counts(run) == {"ungraded": 1}
    assert (sources_of(await user.only_trial(run)), tools_run(user)) == (["recorded", "refused"], [])
