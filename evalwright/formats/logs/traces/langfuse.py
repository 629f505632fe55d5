"""Traces and observations from Langfuse: its exports of either table, its download of a trace, and its API."""

from collections.abc import Iterator
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.formats.fields import Json, amount, camel_keys, object_of, objects_of, parsed, text, tokens
from evalwright.formats.langfuse_values import is_download, unquoted
from evalwright.formats.logs.app_messages import as_messages, call_arguments, whole_message
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.traces.attributes import APP_INPUT, APP_OUTPUT
from evalwright.formats.logs.traces.genai_traces import trace_entries
from evalwright.formats.logs.traces.spans import Span, Trace, Traces, time_ns

_OPERATIONS = {"GENERATION": "chat", "TOOL": "execute_tool", "RETRIEVER": "retrieval", "EMBEDDING": "embeddings"}
_SKIPPED_TYPES = ("EVENT", "EVALUATOR", "GUARDRAIL")
_NOT_SCORES = frozenset(
    (
        "input",
        "output",
        "metadata",
        "tags",
        "traceTags",
        "comments",
        "scores",
        "observations",
        "toolCalls",
        "toolCallNames",
    )
)
"""An export has a column for each score, with a list of its values. These columns may hold other lists."""
_CACHE_READ_KEYS = ("input_cached_tokens", "input_cache_read", "cache_read_input_tokens")
_CACHE_WRITE_KEYS = ("input_cache_creation", "cache_creation_input_tokens")


def _is_observation(fields: Json) -> bool:
    return {"id", "traceId", "type", "startTime"} <= fields.keys()


def _is_trace(fields: Json) -> bool:
    is_row = "timestamp" in fields and not fields.keys().isdisjoint(("bookmarked", "htmlPath"))
    return "id" in fields and (is_row or is_download(fields))


def _unwrapped(record: Json) -> Json:
    """A trace's download has its observations beside it."""
    return record["trace"] | record if isinstance(record.get("trace"), dict) else record


def _recognises(log: LogFile) -> bool:
    fields = camel_keys(_unwrapped(log.first))
    # With a mapping, a table's rows are plain records.
    return not log.mapping and (_is_observation(fields) or _is_trace(fields))


def _add(traces: Traces, record: Json) -> None:
    record = _unwrapped(unquoted(record))
    fields = camel_keys(record)
    if _is_observation(fields):
        trace = traces.trace(text(fields, "traceId"))
        trace.add(_observation(fields))
    elif _is_trace(fields):
        trace = traces.trace(text(fields, "id"))
        _add_trace(trace, fields)
    else:
        raise Refusal("is neither a Langfuse trace nor a Langfuse observation")
    tags = parsed(fields.get("tags") or fields.get("traceTags"))
    if isinstance(tags, list):
        trace.tags = [tag for tag in tags if isinstance(tag, str)]
    _add_scores(trace, record)


def _add_trace(trace: Trace, fields: Json) -> None:
    """Add a trace's observations, below a span that stands for the trace itself."""
    for item in objects_of(fields.get("observations")):
        trace.add(_observation(camel_keys(unquoted(item))))
    root_id = f"trace {trace.id}"
    trace.spans.pop(root_id, None)
    spans = list(trace.spans.values())
    attributes = _step(fields)
    if spans and APP_INPUT not in attributes:
        return
    start_ns = min((span.start_ns for span in spans), default=time_ns(fields.get("timestamp")))
    seconds = amount(fields, "latency")
    end_ns = max((span.end_ns for span in spans), default=0 if seconds is None else start_ns + round(seconds * 1e9))
    for span in spans:
        if span.parent not in trace.spans:
            span.parent = root_id
    if not spans:
        attributes |= _usage(fields)
    trace.add(Span(root_id, "", start_ns, end_ns, _known(attributes), error=None, is_entry=True, events=[]))


def _observation(fields: Json) -> Span:
    kind = str(fields.get("type")).upper()
    parent = text(fields, "parentObservationId") or ""
    return Span(
        id=str(fields.get("id")),
        parent=parent,
        start_ns=time_ns(fields.get("startTime")),
        end_ns=time_ns(fields.get("endTime")),
        attributes={} if kind in _SKIPPED_TYPES else _known(_attributes(kind, fields)),
        error=text(fields, "statusMessage") or "the span ended in an error" if fields.get("level") == "ERROR" else None,
        is_entry=not parent,
        events=[],
    )


def _attributes(kind: str, fields: Json) -> Json:
    if kind not in _OPERATIONS:
        return _step(fields)
    attributes = {"gen_ai.operation.name": _OPERATIONS[kind]}
    output = _present(fields.get("output"))
    if kind == "TOOL":
        arguments = call_arguments(_present(fields.get("input")))
        call = {"name": fields.get("name"), "call.arguments": arguments, "call.result": output}
        return attributes | {f"gen_ai.tool.{key}": value for key, value in call.items()}
    if kind == "RETRIEVER":
        return attributes | {"gen_ai.retrieval.documents": parsed(output)}
    return attributes | _usage(fields) | (_messages(fields) if kind == "GENERATION" else {})


def _step(fields: Json) -> Json:
    given = {APP_INPUT: _present(fields.get("input")), APP_OUTPUT: _present(fields.get("output"))}
    return _known(given) | {"gen_ai.operation.name": "invoke_workflow"}


def _messages(fields: Json) -> Json:
    given = _present(fields.get("input"))
    output = _present(fields.get("output"))
    if given is None:
        return {}
    sent = as_messages(parsed(given)) or whole_message("user", given)
    # The LangChain integration lists the tools on offer as messages.
    offers = [
        message for message in sent if message["role"] == "tool" and "function" in object_of(message.get("content"))
    ]
    choices = objects_of(object_of(parsed(output)).get("choices"))
    reply = choices[0].get("message") if choices else parsed(output)
    received = as_messages([reply]) or as_messages(reply) or whole_message("assistant", output)
    return {
        "gen_ai.input.messages": [message for message in sent if message not in offers],
        "gen_ai.output.messages": None if output is None else received,
        "gen_ai.tool.definitions": object_of(parsed(given)).get("tools") or [offer["content"] for offer in offers],
    }


def _usage(fields: Json) -> Json:
    """Langfuse counts each token under one key, and adds up the keys that have "input" or "output" in them."""
    details = object_of(parsed(fields.get("usageDetails")))
    totals = fields | object_of(parsed(fields.get("usage")))
    prompt = _sum(details, "input") or tokens(totals, "promptTokens", "inputTokens", "inputUsage")
    completion = _sum(details, "output") or tokens(totals, "completionTokens", "outputTokens", "outputUsage")
    cost = amount(fields, "totalCost", "calculatedTotalCost") or amount(
        object_of(parsed(fields.get("costDetails"))), "total"
    )
    return {
        "gen_ai.response.model": text(fields, "model", "providedModelName"),
        # It writes zeros for what it does not know.
        "gen_ai.usage.input_tokens": prompt or None,
        "gen_ai.usage.output_tokens": (completion or 0) if prompt else None,
        "gen_ai.usage.cache_read.input_tokens": tokens(details, *_CACHE_READ_KEYS),
        "gen_ai.usage.cache_creation.input_tokens": tokens(details, *_CACHE_WRITE_KEYS),
        "gen_ai.usage.cost": cost or None,
    }


def _sum(details: Json, word: str) -> int:
    return sum(tokens(details, key) or 0 for key in details if word in key)


def _add_scores(trace: Trace, record: Json) -> None:
    for score in objects_of(record.get("scores")):
        is_number = score.get("dataType") in (None, "NUMERIC", "BOOLEAN")
        trace.add_score(str(score.get("name")), score.get("value" if is_number else "stringValue"))
    for name, cell in (record | object_of(record.get("scores"))).items():
        values = parsed(cell)
        if isinstance(values, list) and not objects_of(values) and _NOT_SCORES.isdisjoint(camel_keys({name: None})):
            for value in values:
                trace.add_score(name, value)


def _present(value: Any) -> Any:
    """A value, or None for an empty cell."""
    return None if value == "" else value


def _known(attributes: Json) -> Json:
    return {key: value for key, value in attributes.items() if value is not None}


def _read(log: LogFile) -> Iterator[LogEntry]:
    # The tables of traces and of observations may be read together, and a trace's span encloses its observations.
    records = sorted(log.records, key=lambda record: not _is_observation(camel_keys(record.fields)))
    return trace_entries(Traces.gather(records, _add), growing=log.growing)


FORMAT = LogFormat("langfuse", "Langfuse's traces", _recognises, _read, takes_mapping=False, joins_files=True)
