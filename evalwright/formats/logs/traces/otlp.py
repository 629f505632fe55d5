"""OTLP JSON: the spans and log records of OpenTelemetry's export requests."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.formats.fields import Json, amount, camel_keys, object_of, objects_of, text
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.traces.genai_traces import trace_entries
from evalwright.formats.logs.traces.spans import Span, SpanEvent, Trace, Traces, new_span
from evalwright.formats.readers.json_file import SourceRecord

_PARENT_IS_REMOTE = 0x200
# OTLP JSON writes an enum as its number or as its name.
_ENTRY_KINDS = (2, "SPAN_KIND_SERVER", 5, "SPAN_KIND_CONSUMER")
_ERROR_CODES = (2, "STATUS_CODE_ERROR")
_MAX_INT64_CHARS = 20
_TIMES = ("endTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")


def is_otlp(record: Json) -> bool:
    return "resourceSpans" in record or "resourceLogs" in record or "resourceMetrics" in record


def read_entries(records: Iterable[SourceRecord], *, growing: bool) -> Iterator[LogEntry]:
    """An entry for each trace that has messages. In a `growing` file, a trace that has not ended is left."""
    yield from trace_entries(read_traces(records), growing=growing)


def read_traces(records: Iterable[SourceRecord]) -> list[Trace]:
    """The traces of a file, whose spans may be on many lines. What was exported twice counts once."""
    return Traces.gather(records, _add)


def read_request(request: Json, attributes: Collection[str]) -> list[Trace]:
    """The parts of traces that one request has, with these attributes from any span, event, log record or resource."""
    return Traces.gather([SourceRecord("OTLP", request)], lambda traces, fields: _add(traces, fields, attributes))


def _add(traces: Traces, request: Json, wanted: Collection[str] = ()) -> None:
    if not is_otlp(request):
        raise Refusal("is not an OTLP record, because it has no resourceSpans or resourceLogs")
    for resource, raw in items_of(request, "Spans", "spans"):
        if not text(raw, "traceId") or not text(raw, "spanId"):
            raise Refusal("a span has no traceId or no spanId")
        traces.trace(raw["traceId"]).add(read_span(raw))
        if wanted:
            _add_attributes(traces, raw["traceId"], [resource, raw, *objects_of(raw.get("events"))], wanted)
    _add_log_records(traces, request, wanted)


def _add_log_records(traces: Traces, request: Json, wanted: Collection[str]) -> None:
    batch: dict[tuple[str, str], list[SpanEvent]] = {}
    for resource, raw in items_of(request, "Logs", "logRecords"):
        trace_id = text(raw, "traceId")
        event = _event(raw, text(raw, "eventName"))
        if trace_id and event:
            span_id = text(raw, "spanId") or ""
            batch.setdefault((trace_id, span_id), []).append(event)
        # An app's ordinary log lines would each bring their resource's attributes, and nothing else.
        if trace_id and wanted and (event or _wanted_pairs(raw, wanted)):
            _add_attributes(traces, trace_id, [resource, raw], wanted)
    for (trace_id, span_id), events in batch.items():
        traces.trace(trace_id).add_logs(span_id, events)


def _add_attributes(traces: Traces, trace_id: str, holders: list[Json], wanted: Collection[str]) -> None:
    for holder in holders:
        at_ns = max(_nanoseconds(holder.get(name)) for name in _TIMES)
        for name, value in _wanted_pairs(holder, wanted).items():
            if value is not None:
                traces.trace(trace_id).add_attribute(name, at_ns, value)


def _wanted_pairs(holder: Json, wanted: Collection[str]) -> Json:
    return _pairs([pair for pair in objects_of(holder.get("attributes")) if str(pair.get("key")) in wanted])


def items_of(document: Json, signal: str, key: str) -> Iterator[tuple[Json, Json]]:
    """The spans or log records of an export request, from all its scopes, each after its resource."""
    for group in objects_of(document.get(f"resource{signal}")):
        resource = object_of(group.get("resource"))
        for scope in objects_of(group.get(f"scope{signal}") or group.get(f"instrumentationLibrary{signal}")):
            for item in objects_of(scope.get(key)):
                yield resource, item


def read_span(raw: Json) -> Span:
    status = object_of(raw.get("status"))
    has_remote_parent = bool(int(amount(raw, "flags") or 0) & _PARENT_IS_REMOTE)
    events = [_event(item, text(item, "name")) for item in objects_of(raw.get("events"))]
    return new_span(
        text(raw, "spanId"),
        _pairs(raw.get("attributes")),
        parent=text(raw, "parentSpanId"),
        start_ns=_nanoseconds(raw.get("startTimeUnixNano")),
        end_ns=_nanoseconds(raw.get("endTimeUnixNano")),
        failed=status.get("code") in _ERROR_CODES,
        status_message=text(status, "message"),
        is_entry=has_remote_parent or raw.get("kind") in _ENTRY_KINDS,
        events=filter(None, events),
    )


def _nanoseconds(value: Any) -> int:
    digits = str(value)
    return int(digits) if digits.isdecimal() and len(digits) <= _MAX_INT64_CHARS else 0


def _event(raw: Json, name: str | None) -> SpanEvent | None:
    """A GenAI event, with its attributes and the fields of its body together. None for any other event."""
    fields = _pairs(raw.get("attributes"))
    name = name or text(fields, "event.name") or ""
    if not name.startswith("gen_ai."):
        return None
    body = _value(raw.get("body"))
    if isinstance(body, dict):
        fields |= body
    elif body is not None:
        fields["gen_ai.event.content"] = body
    return name, fields | {"at": raw.get("timeUnixNano") or raw.get("observedTimeUnixNano")}


def _pairs(pairs: Any) -> Json:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects_of(pairs)}


def _value(raw: Any) -> Any:
    """The plain value of an OTLP AnyValue, such as {"stringValue": "chat"}."""
    # Phoenix writes every kind, in snake case, with null for those that it is not.
    kinds = ((kind, value) for kind, value in camel_keys(raw).items() if value is not None)
    kind, value = next(kinds, (None, None))
    if kind == "kvlistValue":
        return _pairs(object_of(value).get("values"))
    if kind == "arrayValue":
        return [_value(item) for item in objects_of(object_of(value).get("values"))]
    # 64-bit integers are written as text.
    if kind == "intValue" and isinstance(value, str) and len(value) <= _MAX_INT64_CHARS:
        return int(value) if value.removeprefix("-").isdecimal() else value
    return value


def _read(log: LogFile) -> Iterator[LogEntry]:
    return read_entries(log.records, growing=log.growing)


FORMAT = LogFormat(
    "otlp", "OpenTelemetry traces", lambda log: is_otlp(log.first), _read, takes_mapping=False, joins_files=True
)
