"""import_run on logs of OpenAI, Anthropic and Claude Code, and on files that grow."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import calling, calls_of, chat, counts
from support.judges import judge, judge_reply

from evalwright.core.errors import Refusal
from evalwright.formats.logs.api import ApiLog

pytestmark = pytest.mark.anyio

SYSTEM = {"role": "system", "content": "Be brief."}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
PARIS = [{"type": "contains", "value": "Paris"}]


def asks(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


async def imported(user, records, **options):
    path = user.write_lines("log.jsonl", records)
    return await user.import_run(**{"path": path, "agent": "prod", "wait_s": 60} | options)


async def the_test(user):
    [test] = (await user.list_tests(compact=False))["items"]
    return test


async def test_a_promoted_failure_asks_what_the_log_asked(user, server):
    history = [SYSTEM, asks("Capital of Italy?"), said("Rome"), asks("And France?")]
    tools = [{"type": "function", "function": {"name": "atlas", "parameters": SCHEMA}}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    response = chat("Lyon", model="gpt-4.1") | {"usage": usage}
    record = {"request": {"model": "gpt-4.1", "messages": history, "tools": tools}, "response": response}

    run = await imported(user, [record | {"latency_ms": 250}], graders=PARIS)

    assert counts(run) == {"failed": 1} and "warnings" not in run
    assert run["summary"]["cost_usd"] == pytest.approx((600 * 2 + 400 * 0.5 + 100 * 8) / 1e6)
    assert (await user.get_run(run_id=run["run_id"], compact=False))["results"][0]["latency_ms"] == 250
    await user.promote(run_id=run["run_id"], suite="regressions")
    await user.save_agent(name="bot", spec=server.model())
    server.replies(chat("Paris"))
    assert counts(await user.run(suites=["regressions"])) == {"passed": 1}
    [sent] = server.requests
    assert sent.body["messages"] == history and sent.body["tools"][0]["function"]["parameters"] == SCHEMA


OPENAI_LOOP = [
    SYSTEM,
    asks("Weather?"),
    calling(("weather", {"city": "Paris"}))["choices"][0]["message"],
    {"role": "tool", "tool_call_id": "c0", "content": "rain"},
    said("Rain in Paris"),
]
ANTHROPIC_LOOP = [
    {"role": "user", "content": [{"type": "text", "text": "Weather?", "cache_control": {"type": "ephemeral"}}]},
    said(
        [
            {"type": "thinking", "thinking": "Look it up.", "signature": "s"},
            {"type": "tool_use", "id": "c0", "name": "weather", "input": {"city": "Paris"}},
        ]
    ),
    asks([{"type": "tool_result", "tool_use_id": "c0", "content": [{"type": "text", "text": "rain"}]}]),
    said([{"type": "text", "text": "Rain in "}, {"type": "text", "text": "Paris"}]),
]
RESPONSES_LOOP = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
    {"type": "reasoning", "id": "rs_1", "summary": []},
    {"type": "function_call", "id": "fc_1", "call_id": "c0", "name": "weather", "arguments": '{"city": "Paris"}'},
    {"type": "function_call_output", "call_id": "c0", "output": "rain"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Rain in Paris"}]},
]


async def test_one_conversation_reads_alike_in_every_shape(user):
    shapes = [
        {"messages": OPENAI_LOOP},
        OPENAI_LOOP,
        {"system": [{"type": "text", "text": "Be brief."}], "messages": ANTHROPIC_LOOP},
        {"instructions": "Be brief.", "items": RESPONSES_LOOP},
    ]
    wanted = [{"type": "tool_calls", "match": "exact", "calls": [{"tool": "weather", "arguments": {"city": "Paris"}}]}]

    run = await imported(user, [shapes[1], *shapes], graders=[*wanted, {"type": "equals", "value": "Rain in Paris"}])

    assert counts(run) == {"passed": 5} and run["summary"]["cost_usd"] is None
    assert (await the_test(user))["messages"] == [SYSTEM, asks("Weather?")]
    for row in run["results"]:
        assert calls_of(await user.get_trial(trial_id=row["trial_id"]))[0]["output"] == "rain"


async def test_only_the_last_turn_is_graded_and_a_whole_file_can_be_one_conversation(user):
    path = user.write("chat.json", json.dumps([*OPENAI_LOOP, asks("Thanks"), said("Welcome")], indent=2))
    banned = [{"type": "tool_calls", "calls": [], "match": "exact"}]

    run = await user.import_run(path=path, agent="prod", graders=banned, wait_s=60)

    assert counts(run) == {"passed": 1}
    assert [m["role"] for m in (await the_test(user))["messages"]][2:] == ["assistant", "tool", "assistant", "user"]


async def test_a_mapped_transcript_may_have_anthropic_blocks(user):
    run = await imported(user, [{"chat": ANTHROPIC_LOOP}], mapping={"transcript": "chat"})

    assert [(call["tool"], call["output"]) for call in calls_of(await user.only_trial(run))] == [("weather", "rain")]


async def test_a_mapped_transcript_keeps_its_reasoning_and_its_failed_calls(user):
    as_openai = [
        asks("Weather?"),
        {
            "role": "assistant",
            "reasoning_content": "Look it up.",
            "tool_calls": [{"id": "1", "function": {"name": "weather", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "down", "is_error": True},
    ]
    thinking = {"type": "thinking", "thinking": "Look it up."}
    as_anthropic = [
        asks("Weather?"),
        said([thinking, {"type": "tool_use", "id": "1", "name": "weather", "input": {}}]),
        asks([{"type": "tool_result", "tool_use_id": "1", "content": "down", "is_error": True}]),
    ]
    for messages in (as_openai, as_anthropic):
        trial = await user.only_trial(await imported(user, [{"chat": messages}], mapping={"transcript": "chat"}))

        assert trial["transcript"]["messages"][1]["reasoning"] == "Look it up."
        assert [(call["output"], call["error"]) for call in calls_of(trial)] == [("down", True)]


async def test_anthropic_counts_cached_tokens_apart_and_bills_cache_writes(user):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 500}
    usage |= {"output_tokens": 20, "cache_creation": {"ephemeral_1h_input_tokens": 200}}
    response = {"type": "message", **said([{"type": "text", "text": "Par"}]), "usage": usage}
    response |= {"model": "claude-sonnet-4-5", "stop_reason": "max_tokens"}
    record = {"request": {"messages": [asks("France?")]}, "response": response, "meta": {"gold": "Paris"}}

    run = await imported(user, [record], mapping={"expected": "meta.gold"}, graders=[{"type": "equals"}])

    assert (run["summary"]["prompt_tokens"], run["summary"]["completion_tokens"]) == (1600, 20)
    assert run["summary"]["cost_usd"] == pytest.approx((100 * 3 + 1000 * 0.3 + 300 * 3.75 + 200 * 6 + 20 * 15) / 1e6)
    assert "hit max_tokens" in run["results"][0]["reason"]


async def test_cost_is_the_logs_or_the_tables_or_unknown(user):
    cases = [
        ({}, "our-own-model", None),
        ({"cost_usd": 0.25}, "our-own-model", 0.25),
        ({"response_cost": 0.5}, "gpt-4.1", 0.5),
        ({"custom_id": "a-batch-costs-less"}, "gpt-4.1", (10 * 1 + 5 * 4) / 1e6),
        ({"custom_id": "this-model-has-no-batch-price"}, "mistral/open-mistral-7b", None),
        ({"model": "gpt-4.1", "usage": {"cost": 0.125}}, "gpt-4.1", 0.125),
    ]
    for extra, model, cost in cases:
        record = {"request": {"body": {"messages": [asks("hi")]}}, "response": {"body": chat("yo", model=model)}}
        assert (await imported(user, [record | extra]))["summary"]["cost_usd"] == pytest.approx(cost)


async def test_stored_responses_are_joined_and_a_providers_error_is_not_a_failure(user):
    def pair(id_, given, output, **request):
        usage = {"input_tokens": 50, "input_tokens_details": {"cached_tokens": 30}, "output_tokens": 5}
        response = {"object": "response", "id": id_, "output": output, "usage": usage, "error": None}
        return {"name": id_, "request": {"input": given, **request}, "response": response}

    records = [
        pair("a", "Weather?", RESPONSES_LOOP[1:3]),
        pair("b", RESPONSES_LOOP[3:4], RESPONSES_LOOP[4:], previous_response_id="a"),
        pair("c", "And now?", RESPONSES_LOOP[4:], previous_response_id="elsewhere"),
        {"request": {"input": "Hello?"}, "error": {"message": "Rate limit reached"}},
    ]

    run = await imported(user, records, graders=[{"type": "contains", "value": "Rain"}])

    assert counts(run) == {"passed": 2, "failed": 1, "errored": 1} and run["summary"]["prompt_tokens"] == 150
    about_turns, about_tools = run["warnings"]
    assert "In 1 record, the earlier turns" in about_turns and "replay=true" in about_tools
    [joined] = (await user.list_tests(q="log/b", compact=False))["items"]
    assert [message["role"] for message in joined["messages"]] == ["user", "assistant", "tool"]


async def test_a_log_is_priced_by_the_name_asked_for_only_if_the_table_has_it(user):
    cases = [
        ("team/our-alias", "gpt-4.1", 2),
        ("gpt-4.1-mini", "gpt-4.1-mini-2025-04-14", 0.4),
        ("us.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6", 3.3),
    ]
    for asked, served, dollars in cases:
        response = chat("yo", model=served, usage=(10_000, 0))
        run = await imported(user, [{"request": {"model": asked, "messages": [asks("hi")]}, "response": response}])
        assert run["summary"]["cost_usd"] == pytest.approx(dollars / 100)


async def test_each_providers_batch_is_read_at_batch_prices(user):
    body = {"messages": [asks("France?")]}
    message = {"type": "message", **said("Paris"), "model": "claude-haiku-4-5", "stop_reason": "end_turn"}
    message["usage"] = {"input_tokens": 1000, "output_tokens": 100}
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    contents = {"contents": [{"role": "user", "parts": [{"text": "France?"}]}]}
    generated = {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "Paris"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
        "modelVersion": "gemini-3.5-flash",
    }
    completion = chat("Paris", model="gpt-4.1", usage=(1000, 100))
    batches = {
        1000 * 1 + 100 * 4: [
            {"custom_id": "a", "body": body, "response": {"status_code": 200, "body": completion}, "error": None},
            {"custom_id": "b", "body": body, "response": {"status_code": 502, "body": "Bad gateway"}, "error": None},
        ],
        1000 * 0.5 + 100 * 2.5: [
            {"custom_id": "a", "params": body, "result": {"type": "succeeded", "message": message}},
            {"custom_id": "b", "params": body, "result": {"type": "errored", "error": overloaded}},
            {"custom_id": "c", "params": body, "result": {"type": "expired"}},
        ],
        1000 * 0.75 + 100 * 4.5: [
            {"key": "a", "request": contents, "response": generated},
            {"processed_time": "2026-01-01T00:00:00Z", "status": "Internal error", "request": contents, "response": {}},
        ],
    }
    for millionths, records in batches.items():
        run = await imported(user, records, graders=PARIS)

        assert counts(run) == {"passed": 1, "errored": len(records) - 1}
        assert run["summary"]["cost_usd"] == pytest.approx(millionths / 1e6)


async def test_tools_that_the_provider_ran_are_the_trials_own(user):
    search = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"query": "France"}}
    blocks = [
        {"type": "server_tool_use", "id": "ws", "name": "web_search", "input": {"query": "France"}},
        {"type": "web_search_tool_result", "tool_use_id": "ws", "content": []},
        {"type": "text", "text": "Rain in Paris"},
    ]
    responses = [
        {"object": "response", "status": "completed", "output": [search, RESPONSES_LOOP[-1]]},
        {"type": "message", **said(blocks), "stop_reason": "end_turn"},
    ]
    searched = {
        "type": "tool_calls",
        "match": "exact",
        "calls": [{"tool": "web_search", "arguments": search["action"]}],
    }

    records = [{"request": {"input": "France?"}, "response": response} for response in responses]
    assert counts(await imported(user, records, graders=[searched, *PARIS])) == {"passed": 2}


async def test_an_unknown_item_is_left_out_with_a_warning(user):
    items = [RESPONSES_LOOP[0], {"type": "item_reference", "id": "x"}]
    response = {"object": "response", "output": [{"type": "program"}, RESPONSES_LOOP[-1]]}

    run = await imported(user, [{"request": {"input": items}, "response": response}], graders=PARIS)

    assert counts(run) == {"passed": 1} and "item_reference" in run["warnings"][0]


async def test_a_datasets_choices_and_candidates_are_no_response(user):
    record = {"messages": OPENAI_LOOP, "choices": ["A", "B"], "candidates": [{"content": "x"}]}

    assert counts(await imported(user, [record], graders=PARIS)) == {"passed": 1}


async def test_a_broken_record_is_named_and_nothing_is_stored_or_remembered(user):
    cases = [
        ({"custom_id": "1", "response": {"body": chat("yo")}}, "line 2: has a response without its request"),
        ({"request": {"messages": [asks("hi")]}, "response": None}, "line 2: has a request without a response"),
        ({"messages": [asks("hi"), 7, said("yo")]}, "line 2: messages: message 1: should be an object"),
    ]
    good = {"messages": OPENAI_LOOP}

    for record, cause in cases:
        path = user.write_lines("log.jsonl", [good, record])
        assert cause in await user.refused("import_run", path=path, agent="prod")

    assert (await user.list_runs())["total"] == 0
    assert (await imported(user, [good], only_new=True))["records"] == {"read": 1, "taken": 1}


KEYS = st.sampled_from(
    ["output", "role", "content", "type", "choices", "message", "usage", "tool_calls", "function", "error", "parts"]
)
WORDS = st.sampled_from(["user", "assistant", "tool", "message", "function_call", "tool_use", "tool_result", "image"])
VALUES = st.recursive(
    WORDS | st.none() | st.integers(-1, 3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.integers(0, 3), KEYS, VALUES, st.dictionaries(KEYS, VALUES, max_size=2))
def test_a_damaged_log_is_read_or_refused(place, key, value, response):
    messages = [message | ({key: value} if n == place else {}) for n, message in enumerate(ANTHROPIC_LOOP)]
    for record in ({"messages": messages}, {"request": {"messages": messages}, "response": chat("yo") | response}):
        try:
            found = (read := ApiLog().recognise(record)) and read()
        except Refusal:
            continue
        assert not found or found.transcript.prompt_length >= 1


def session(id_, *, prompt=None, ended=True):
    def event(kind, **fields):
        return {"type": kind, "session_id": id_, **fields}

    used = {"claude-sonnet-4-5": {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 5, "costUSD": 0.01}}
    events = [event("system", subtype="init")]
    events += [event("user", message=asks(prompt), isReplay=True)] if prompt else []
    events += [event(message["role"], message=message) for message in ANTHROPIC_LOOP[1:]]
    result = event("result", subtype="success", result="Rain in Paris", duration_ms=900, modelUsage=used)
    return [*events, result] if ended else events


async def test_claude_code_sessions_are_trials_even_when_interleaved(user):
    first, second = session("s1", prompt="Weather?"), session("s2")
    mixed = [event for pair in zip(first, [*second, {"type": "keep_alive"}], strict=True) for event in pair]

    run = await imported(user, [*mixed, *session("s3", prompt="More?", ended=False)], graders=PARIS, only_new=True)

    assert counts(run) == {"passed": 2} and run["summary"]["prompt_tokens"] == 200
    assert run["summary"]["cost_usd"] == pytest.approx(2 * (10 * 3 + 90 * 0.3 + 5 * 15) / 1e6)
    assert "1 session without a result" in run["warnings"][0] and "does not hold the prompt" in run["warnings"][1]
    trial = await user.get_trial(trial_id=run["results"][0]["trial_id"])
    assert (trial["transcript"]["messages"][0]["content"], calls_of(trial)[0]["output"]) == ("Weather?", "rain")
    later = await imported(user, [*mixed, *session("s3", prompt="More?")], only_new=True)
    assert later["records"] == {"read": 3, "already_seen": 2, "taken": 1}
    assert counts(await imported(user, session("s4", prompt="Cut?", ended=False), graders=PARIS)) == {"errored": 1}


def traffic(count):
    return [{"name": f"r{n}", "input": f"q{n}", "output": "Paris"} for n in range(count)]


async def names(user, run):
    return {row["test"] for row in await user.all_rows(run["run_id"])}


async def test_a_sample_is_stable_as_the_file_grows(user):
    first = await imported(user, traffic(200), sample=0.2)
    grown = await imported(user, traffic(400)[::-1], sample=0.2)

    assert first["records"] == {"read": 200, "taken": first["summary"]["total"]}
    assert 25 <= first["records"]["taken"] <= 55 < grown["records"]["taken"] <= 105
    assert await names(user, first) == await names(user, grown) & {f"log/r{n}" for n in range(200)}


async def test_only_new_takes_each_record_once_for_each_agent(user):
    same = {"input": "hi", "output": "yo"}
    await imported(user, traffic(40), sample=0.25)

    nothing = await imported(user, traffic(40), only_new=True)
    assert nothing == {"records": {"read": 40, "already_seen": 40, "taken": 0}, "note": nothing["note"]}
    assert "Nothing is new" in nothing["note"] and (await user.list_runs())["total"] == 1
    assert (await imported(user, [*traffic(40), same, same], only_new=True))["summary"]["total"] == 2
    assert (await imported(user, [*traffic(40), same, same, same], only_new=True))["summary"]["total"] == 1
    assert (await imported(user, traffic(40), only_new=True, agent="other"))["summary"]["total"] == 40
    assert "took none" in (await imported(user, traffic(41), only_new=True, sample=1e-9))["note"]
    assert "Nothing is new" in (await imported(user, traffic(41), only_new=True))["note"]


async def test_a_half_written_line_waits_for_the_next_import(user):
    lines = "".join(json.dumps({"input": f"café {n}", "output": "é"}, ensure_ascii=False) + "\n" for n in range(3))
    path, whole = user.root / "log.jsonl", lines.encode()
    path.write_bytes(whole[:-4])  # in the middle of a character

    assert "line 3" in await user.refused("import_run", path="log.jsonl", agent="prod")
    first = await user.import_run(path="log.jsonl", agent="prod", only_new=True, wait_s=60)
    path.write_bytes(whole[:-1])
    second = await user.import_run(path="log.jsonl", agent="prod", only_new=True, wait_s=60)

    assert first["records"] == {"read": 2, "taken": 2} and "half written" in first["warnings"][0]
    assert second["records"] == {"read": 3, "already_seen": 2, "taken": 1}


async def test_judging_a_log_stops_at_its_budget(user, server):
    server.replies(judge_reply("pass", usage=(1000, 0)))
    graders = [judge(server, price={"input": 100, "output": 0})]

    run = await imported(user, traffic(10), graders=graders, max_cost_usd=0.25)

    assert (run["status"], counts(run), len(server.requests)) == ("cancelled", {"passed": 3, "pending": 7}, 3)


async def test_a_harbor_jobs_folder_is_a_run(user):
    for n, reward in enumerate((1, 0)):
        result = {"task_name": "sort", "agent_info": {"name": "solver"}, "verifier_result": {"rewards": {"r": reward}}}
        user.write(f"job.1/sort__{n}/result.json", json.dumps(result))
        user.write(f"job.1/sort__{n}/config.json", "{}")

    run = await user.import_run(path="job.1", agent="solver", wait_s=60)

    assert counts(run) == {"passed": 1, "failed": 1} and await names(user, run) == {"job.1/sort"}
    assert "not the folder of a Harbor job" in await user.refused("import_run", path="job.1/sort__0", agent="solver")
