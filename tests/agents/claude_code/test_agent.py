"""The claude_code agent, against a stand-in that replays a stream."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.claude_code import INIT, MODEL_USAGE, fake_claude, plugin, reply, result
from support.servers.anthropic_api import tool_use

from evalwright.core.transcript import Transcript
from evalwright.formats.logs.claude.stream import StreamReader
from evalwright.host import processes
from evalwright.models.costs import price_call


def read(*events, **options):
    reader = StreamReader(Transcript(), **options)
    for event in events:
        reader.feed_line(event if isinstance(event, bytes) else json.dumps(event).encode())
    reader.transcript.fault = reader.finish()
    return reader.transcript


def test_the_blocks_of_a_reply_are_one_message_and_results_find_their_calls():
    first, second = tool_use("Read", file_path="a"), tool_use("Read", file_path="b")
    image = {"type": "image", "source": {"data": "AAAA"}}
    answers = [
        {"type": "tool_result", "tool_use_id": second["id"], "content": "no such file", "is_error": True},
        {"type": "tool_result", "tool_use_id": first["id"], "content": [image]},
    ]
    transcript = read(
        *(INIT, b"a warning", reply("Looking."), reply(first), reply("aside", id="m2", parent="t0"), reply(second)),
        *({"type": "user", "message": {"content": answers}}, result()),
    )
    assert [(call.output, call.error) for call in transcript.tool_calls] == [
        ([{"type": "image"}], False),
        ("no such file", True),
    ]
    assert (transcript.turns, transcript.output, transcript.fault) == (1, "done", None)


def test_usage_is_counted_once_or_not_claimed():
    usage = read(INIT, result(), result()).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cost_usd) == (9, 3, 0.25)
    assert read(INIT, result(), resumed=True).usage.cost_usd is None
    assert read(INIT, result(), reply("cut short")).usage.cost_usd is None
    assert read(INIT, result(modelUsage={"m": MODEL_USAGE["m"] | {"costBasis": "unknown"}})).usage.cost_usd is None


def total(prompt, output, **fields):
    return {"inputTokens": prompt, "outputTokens": output, "costUSD": 9} | fields


def streamed(id_, model, prompt, output):
    """The partial messages of one reply."""
    start = {"type": "message_start", "message": {"id": id_, "model": model, "usage": {"input_tokens": prompt}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output}}
    return [{"type": "stream_event", "event": event} for event in (start, end)]


def test_what_the_shown_calls_leave_of_the_totals_is_one_more_record():
    totals = {"claude-sonnet-4-6[1m]": total(1100, 30), "claude-haiku-4-5": total(200, 2)}

    transcript = read(INIT, *streamed("a", "claude-sonnet-4-6", 100, 10), result(modelUsage=totals), price=price_call)

    records = [(call.id, call.is_total, call.tokens.prompt, call.cost_usd * 1e6) for call in transcript.model_calls]
    assert records == [
        ("a", False, 100, pytest.approx(100 * 3 + 10 * 15)),
        (None, True, 1000, pytest.approx(1000 * 3 + 20 * 15)),
        (None, True, 200, pytest.approx(200 * 1 + 2 * 5)),
    ]
    assert transcript.usage.cost_usd == pytest.approx(3960 / 1e6)


@pytest.mark.parametrize(
    ("name", "report", "cost_usd"),
    [
        ("claude-sonnet-4-6", total(10**6, 0), 3),
        ("us.anthropic.claude-sonnet-4-6", total(10**6, 0, provider="bedrock"), 3.3),
        ("claude-sonnet-4-6", total(10**6, 0, provider="vertex"), None),
        ("claude-sonnet-4-6", total(10**6, 0, costBasis="managed"), 9),
        ("claude-newer-than-the-table", total(10**6, 0, costBasis="list"), 9),
        ("claude-sonnet-4-6", total(0, 0, cacheCreationInputTokens=10**6), 9),
        ("gpt-6-sol", total(10**5, 0, costBasis="unknown"), 0.2),
        ("gpt-6-sol", total(10**6, 0, costBasis="unknown"), None),
    ],
)
def test_the_table_prices_a_total_and_claude_codes_estimate_is_taken_only_where_it_holds(name, report, cost_usd):
    assert read(INIT, result(modelUsage={name: report}), price=price_call).usage.cost_usd == pytest.approx(cost_usd)


def test_a_stream_that_breaks_off_keeps_what_is_known_to_be_spent():
    usage = read(INIT, *streamed("a", "claude-sonnet-4-6", 10**6, 0), price=price_call).usage
    assert (usage.known_cost_usd, usage.cost_usd) == (pytest.approx(3), None)


def test_thinking_is_kept_apart_from_the_answer():
    [message] = read(INIT, reply({"type": "thinking", "thinking": "Hm."}), reply("Yes."), result()).messages
    assert (message.reasoning, message.content) == ("Hm.", "Yes.")


def test_a_lost_line_is_never_graded_as_if_nothing_had_happened():
    assert not read(INIT, b'{"type": "assistant", "mess', result()).fault.blames_agent


_KEYS = "subtype message content id text name tool_use_id is_error result errors modelUsage costUSD origin event usage"
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["tool_use", "tool_result", "text", "init"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*_KEYS.split(), "type"]), inner),
    max_leaves=6,
)
_EVENTS = st.builds(
    lambda kind, fields: fields | {"type": kind},
    st.sampled_from(["system", "assistant", "user", "result", "stream_event"]),
    st.dictionaries(st.sampled_from(_KEYS.split()), _VALUES, max_size=4),
)


@given(st.lists(_EVENTS, max_size=3))
def test_any_stream_gives_a_transcript_that_can_be_stored(events):
    transcript = read(*events)
    assert Transcript.model_validate_json(transcript.to_json()) == transcript


@pytest.mark.parametrize(
    ("events", "then", "outcome", "reason"),
    [
        ([], "echo bad option >&2; exit 1", "errored", "did not start: exit code 1: bad option"),
        ([INIT, reply("hm")], "exit 0", "failed", "crash: Claude Code ended without finishing"),
        ([INIT, result("API Error: 529", is_error=True)], "exit 1", "errored", "provider: API Error: 529"),
        ([INIT, result("Prompt is too long", is_error=True)], "exit 1", "failed", "context_limit"),
        ([INIT, result("Too much", is_error=True, api_error="max_output_tokens")], "exit 1", "failed", "context_limit"),
        ([INIT | {"plugin_errors": [{"message": "bad manifest"}]}, result()], "", "errored", "bad manifest"),
        ([INIT | {"mcp_servers": [{"name": "shop", "status": "failed"}]}, result()], "", "errored", "'shop' did not"),
        ([INIT], "sleep 60", "errored", "provider: the model did not answer"),
        ([INIT, reply("hm"), {"type": "system", "subtype": "api_retry"}], "sleep 60", "errored", "provider"),
        ([INIT, reply("hm")], "sleep 60", "failed", "timeout"),
    ],
)
async def test_faults_blame_the_right_party(user, events, then, outcome, reason):
    trial = await user.try_once(fake_claude(user.root, *events, then=then), timeout_s=1 if "sleep" in then else 60)
    assert trial["outcome"] == outcome
    assert reason in trial["reason"]
    if reply("hm") in events:
        assert trial["transcript"]["messages"][-1]["content"] == "hm"
        assert trial["transcript"]["cost_usd"] is None


@pytest.mark.parametrize(
    ("prompt", "outcome"),
    [("/kit:greet Bo", "ungraded"), ("/greet", "ungraded"), ("/usr is full", "ungraded"), ("/gret Bo", "errored")],
)
async def test_an_unknown_slash_command_is_an_error(user, prompt, outcome):
    trial = await user.try_once(fake_claude(user.root, INIT, result()), {"input": prompt})
    assert trial["outcome"] == outcome
    assert outcome != "errored" or "Did you mean 'kit:greet'?" in trial["reason"]


async def test_plugin_and_mcp_files_are_sources(user):
    user.write("mcp.json", '{"mcpServers": {}}')
    spec = fake_claude(user.root, INIT, result()) | plugin(user) | {"mcp_config": ["mcp.json"]}
    await user.try_once(spec)
    edits = ("kit/skills/greet/SKILL.md", "kit/.claude-plugin/plugin.json", "mcp.json", "kit/.mcp.json")
    for version, path in enumerate(edits, 2):
        user.write(path, '{"mcpServers": { }}')
        assert (await user.save_agent(name="bot", spec=spec))["version"] == version
    assert "kit/.mcp.json was added" in await user.refused("start_run", agent="bot@1", tests=["only"])


async def test_what_cannot_work_is_refused_before_anything_is_spent(user):
    spec = fake_claude(user.root, INIT, result())
    user.write("keyed.json", '{"mcpServers": {"shop": {"env": {"API_KEY": "abc"}}}}')
    for fields, why in (
        ({"plugin_dirs": ["none"]}, "no folder none"),
        ({"mcp_config": ["keyed.json"]}, "looks like a secret"),
        ({"args": ["--output-format=text"]}, "set by Evalwright"),
    ):
        assert why in await user.refused("save_agent", name="bot", spec=spec | fields)
    history = [{"role": role, "content": "x"} for role in ("user", "assistant", "user")]
    for fields, test, why in (
        ({}, {"messages": history}, "chat history"),
        ({}, {"vars": {"a": 1}}, "prompt is empty"),
        ({"program": "./none"}, {"input": "x"}, "Install Claude Code"),
    ):
        await user.save_agent(name="bot", spec=spec | fields)
        await user.save_tests(tests=[{"name": "t", **test}])
        assert why in await user.refused("start_run", agent="bot", tests=["t"])
    assert not (user.root / "stdin").exists()


async def test_a_time_out_keeps_what_a_program_had_written(root):
    done = await processes.run(["sh", "-c", "echo half; sleep 60"], "", cwd=root, env=os.environ, timeout_s=1)
    assert (done.exit_code, done.stdout) == (None, "half\n")
