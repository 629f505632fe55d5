"""import_run on traces that the real OpenTelemetry SDK writes."""

import base64
import json
import re
from contextlib import contextmanager

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as names
from opentelemetry.trace import StatusCode
from support import calls_of, counts

pytestmark = pytest.mark.anyio

PROMPT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
GRADERS = [
    {"type": "equals", "value": "Rain"},
    {"type": "tool_calls", "match": "exact", "calls": [{"tool": "weather", "arguments": {"city": "Paris"}}]},
]
ARGUMENTS = '{"city": "Paris"}'


class Recorder:
    def __init__(self):
        self.spans, self.logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
        traces, logs = TracerProvider(shutdown_on_exit=False), LoggerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(self.spans))
        logs.add_log_record_processor(SimpleLogRecordProcessor(self.logs))
        self.tracer, self.logger = traces.get_tracer("bot"), logs.get_logger("bot")

    @contextmanager
    def span(self, operation, attributes=None, usage=None, model="gpt-4.1"):
        given = {names.GEN_AI_OPERATION_NAME: operation} | (attributes or {})
        if usage:
            given |= {names.GEN_AI_USAGE_INPUT_TOKENS: usage[0], names.GEN_AI_USAGE_OUTPUT_TOKENS: usage[1]}
            given |= {names.GEN_AI_REQUEST_MODEL: model}
        with self.tracer.start_as_current_span(operation, attributes=given) as span:
            yield span

    def leaf(self, *arguments, **options):
        with self.span(*arguments, **options):
            pass

    def lines(self):
        """One span a line, children first, as the Collector's file exporter has them: hex ids and numbered enums."""
        requests = [encode_spans([span]) for span in self.spans.get_finished_spans()]
        requests += [encode_logs(logs)] if (logs := self.logs.get_finished_logs()) else []
        text = json.dumps([MessageToDict(request, use_integers_for_enums=True) for request in requests])
        return json.loads(re.sub(r'(?<=Id": ")[^"]+', lambda match: base64.b64decode(match[0]).hex(), text))


@pytest.fixture
def otel(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    return Recorder()


def message(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def spoken(sent, answer):
    return {names.GEN_AI_INPUT_MESSAGES: json.dumps(sent), names.GEN_AI_OUTPUT_MESSAGES: json.dumps([answer])}


HELLO = spoken([message("user", "Hi")], message("assistant", "Rain"))
ASKED = [message("user", "Weather?")]
CALL = message("assistant", {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Paris"}})
RESULT = message("tool", {"type": "tool_call_response", "id": "c1", "response": "wet"})
SYSTEM = {names.GEN_AI_SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": "Be brief."}])}
TOOL = {names.GEN_AI_TOOL_NAME: "weather", names.GEN_AI_TOOL_CALL_ID: "c1"}


def current(otel):
    with otel.span("invoke_agent", spoken(ASKED, message("assistant", "Rain")), (300, 30)):
        otel.leaf("chat", SYSTEM | spoken(ASKED, CALL), (100, 10))
        otel.leaf("execute_tool", TOOL)
        otel.leaf("chat", SYSTEM | spoken([*ASKED, CALL, RESULT], message("assistant", "Rain")), (200, 20))


def agent_alone(otel):
    with otel.span("invoke_agent", SYSTEM | spoken(ASKED, message("assistant", "Rain")), (300, 30)):
        ran = {names.GEN_AI_TOOL_CALL_ARGUMENTS: ARGUMENTS, names.GEN_AI_TOOL_CALL_RESULT: "wet"}
        otel.leaf("execute_tool", TOOL | ran)


def details_event(otel):
    with otel.tracer.start_as_current_span("POST /chat"):
        for sent, answer in ((ASKED, CALL), ([*ASKED, CALL, RESULT], message("assistant", "Rain"))):
            with otel.span("chat", SYSTEM, (150, 15)):
                attributes = {names.GEN_AI_INPUT_MESSAGES: sent, names.GEN_AI_OUTPUT_MESSAGES: [answer]}
                otel.logger.emit(event_name="gen_ai.client.inference.operation.details", attributes=attributes)


def older_events(otel, *, as_logs=True):
    call = {"tool_calls": [{"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}]}
    opening = [(f"{item['role']}.message", {"content": item["content"]}) for item in PROMPT]
    later = [("assistant.message", call), ("tool.message", {"id": "c1", "content": "wet"})]
    with otel.tracer.start_as_current_span("POST /chat"):
        for sent, answer in ((opening, call), ([*opening, *later], {"content": "Rain"})):
            with otel.span("chat", {}, (150, 15)) as span:
                for name, body in (*sent, ("choice", {"index": 0, "finish_reason": "stop", "message": answer})):
                    if as_logs:
                        otel.logger.emit(body=body, attributes={"event.name": f"gen_ai.{name}"})
                    else:
                        span.add_event(f"gen_ai.{name}", {"gen_ai.event.content": json.dumps(body)})


def older_span_events(otel):
    older_events(otel, as_logs=False)


def indexed(otel):
    def flat(kind, items):
        return {f"gen_ai.{kind}.{n}.{key}": value for n, item in enumerate(items) for key, value in item.items()}

    call = {"role": "assistant", "tool_calls.0.id": "c1", "tool_calls.0.name": "weather"}
    call |= {"tool_calls.0.arguments": ARGUMENTS}
    result = {"role": "tool", "tool_call_id": "c1", "content": "wet"}
    usage = {names.GEN_AI_USAGE_PROMPT_TOKENS: 150, names.GEN_AI_USAGE_COMPLETION_TOKENS: 15}
    usage |= {names.GEN_AI_RESPONSE_MODEL: "gpt-4.1"}
    with otel.tracer.start_as_current_span("POST /chat"):
        for sent, answer in ((PROMPT, call), ([*PROMPT, call, result], {"role": "assistant", "content": "Rain"})):
            otel.leaf("chat", flat("prompt", sent) | flat("completion", [answer]) | usage)


async def imported(user, lines, **options):
    return await user.import_run(path=user.write_lines("traces.jsonl", lines), agent="prod", wait_s=60, **options)


def used(run):
    return tuple(run["summary"].get(key) for key in ("prompt_tokens", "completion_tokens", "cost_usd"))


async def test_every_convention_gives_the_same_trial(user, otel):
    for write in (current, agent_alone, details_event, older_events, older_span_events, indexed):
        write(otel)

    run = await imported(user, otel.lines() * 2, graders=GRADERS)

    assert counts(run) == {"passed": 6}
    assert ["replay=true" in warning for warning in run["warnings"]] == [True]
    [test] = (await user.list_tests(compact=False))["items"]
    assert test["messages"] == PROMPT
    assert used(run) == (6 * 300, 6 * 30, pytest.approx(6 * (300 * 2 + 30 * 8) / 1e6))
    for row in run["results"]:
        trial = await user.get_trial(trial_id=row["trial_id"])
        assert calls_of(trial)[0]["output"] == "wet"
        assert [m["role"] for m in trial["transcript"]["messages"]] == ["system", "user", "assistant", "assistant"]


async def test_protobufs_own_json_is_read_too(user, otel):
    current(otel)
    path = user.write("trace.json", json.dumps(MessageToDict(encode_spans(otel.spans.get_finished_spans())), indent=2))

    assert counts(await user.import_run(path=path, agent="prod", graders=GRADERS, wait_s=60)) == {"passed": 1}


async def test_a_parent_that_repeats_its_childs_usage_counts_once(user, otel):
    cases = [
        ("chat", (100, 10), False, (100, 10)),
        ("invoke_agent", (100, 10), False, (100, 10)),
        ("invoke_agent", (100, 10), True, (100, 10)),
        ("invoke_agent", (250, 25), False, (250, 25)),
        ("chat", (40, 4), True, (140, 14)),
    ]
    for parent, own, through_tool, total in cases:
        otel.spans.clear()
        with otel.span(parent, HELLO, own), otel.span("execute_tool" if through_tool else "step", TOOL):
            otel.leaf("chat", HELLO, (100, 10))
        assert used(await imported(user, otel.lines())) == (*total, pytest.approx((total[0] * 2 + total[1] * 8) / 1e6))


async def test_cached_tokens_are_part_of_the_input_and_a_call_without_usage_has_no_price(user, otel):
    cached = {names.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 900}
    otel.leaf("chat", HELLO | cached, (1000, 10), model="claude-sonnet-4-5")
    assert used(await imported(user, otel.lines())) == (1000, 10, pytest.approx((100 * 3 + 900 * 0.3 + 150) / 1e6))

    otel.leaf("chat", HELLO)
    assert used(await imported(user, otel.lines())) == (1000, 10, None)


async def test_a_subagents_words_are_not_the_answer_and_errors_are_told_apart(user, otel):
    with otel.span("invoke_agent"):
        otel.leaf("chat", HELLO)
        with otel.span("execute_tool", TOOL):
            otel.leaf("chat", spoken([message("user", "Summarise")], message("assistant", "A summary")))
    with otel.span("chat", {names.GEN_AI_INPUT_MESSAGES: json.dumps(ASKED)}) as span:
        span.set_status(StatusCode.ERROR, "rate limited")
    with otel.span("invoke_agent", {"error.type": "KeyError"}):
        otel.leaf("chat", spoken([message("user", "Crash")], CALL))

    run = await imported(user, otel.lines(), graders=GRADERS[:1])

    assert [(row["outcome"], row.get("reason")) for row in run["results"]] == [
        ("failed", "crash: KeyError"),
        ("errored", "provider: rate limited"),
        ("passed", None),
    ]


async def test_a_spans_ending_is_read_as_a_replys_is(user, otel):
    def finished(reason):
        return HELLO | {names.GEN_AI_RESPONSE_FINISH_REASONS: [reason]}

    thought = message("assistant", {"type": "reasoning", "content": "Clouds."}, "Rain")
    details = {names.GEN_AI_RESPONSE_ID: "r1", "openai.response.service_tier": "flex"}
    otel.leaf("chat", spoken(ASKED, thought) | details, (100, 10), model="gpt-6-sol")
    for reason in ("error", "MALFORMED_FUNCTION_CALL", "length"):
        otel.leaf("chat", finished(reason), (100, 10))
    with otel.span("chat", {names.GEN_AI_INPUT_MESSAGES: json.dumps(ASKED)}) as span:
        span.set_status(StatusCode.ERROR, "Error code: 400 - context_length_exceeded")

    run = await imported(user, otel.lines(), graders=GRADERS[:1])

    rows = sorted(run["results"], key=lambda row: int(re.search(r"\d+$", row["trial_id"])[0]))
    trials = [await user.get_trial(trial_id=row["trial_id"]) for row in rows]
    transcripts = [trial["transcript"] for trial in trials]
    assert [trial["outcome"] for trial in trials] == ["passed", "errored", "failed", "passed", "failed"]
    endings = [item.get("fault", {}).get("kind") or item.get("incomplete") for item in transcripts]
    assert endings == [None, "provider", "malformed", "cut", "context_limit"]
    [call] = transcripts[0]["model_calls"]
    assert (call["id"], call["cost_usd"]) == ("r1", pytest.approx((100 * 1 + 10 * 5) / 1e6))
    assert transcripts[0]["messages"][-1]["reasoning"] == "Clouds."
    assert "context_length" in transcripts[-1]["model_calls"][0]["error"] and transcripts[-1]["cost_usd"] == 0


async def test_a_trace_is_not_taken_before_its_root_is_written(user, otel):
    current(otel)
    lines = otel.lines()

    early = await imported(user, lines[:2], only_new=True)

    assert "run_id" not in early and "1 trace whose root span" in early["warnings"][0]
    assert counts(await imported(user, lines, only_new=True, graders=GRADERS)) == {"passed": 1}
    assert (await imported(user, lines, only_new=True))["records"] == {"read": 1, "already_seen": 1, "taken": 0}


async def test_traces_without_usable_messages_say_what_to_switch_on(user, otel):
    async def refusal():
        return await user.refused("import_run", path=user.write_lines("t.jsonl", otel.lines()), agent="prod")

    otel.leaf("chat", {}, (100, 10))
    assert "CAPTURE_MESSAGE_CONTENT" in await refusal()
    otel.leaf("chat", HELLO)
    assert "Left out: 1 GenAI trace" in (await imported(user, otel.lines()))["warnings"][0]
    otel.leaf("chat", {names.GEN_AI_INPUT_MESSAGES: json.dumps(ASKED)[:20]})
    assert re.search("line 3: trace .* OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", await refusal())
