"""Spans that a program dumped as plain JSON, one to a record, as the Python SDK's `to_json` does."""

from collections.abc import Iterator

from evalwright.formats.fields import Json, camel_keys, object_of, objects_of, text
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.traces import otlp
from evalwright.formats.logs.traces.genai_traces import trace_entries
from evalwright.formats.logs.traces.spans import Span, Trace, Traces, new_span, time_ns

_ENTRY_KINDS = ("SERVER", "CONSUMER")


def _fields(record: Json) -> Json:
    """A span's fields in camel case, with its ids among them."""
    return camel_keys(record) | camel_keys(record.get("context"))


def _recognises(log: LogFile) -> bool:
    fields = _fields(log.first)
    # Phoenix adds the first of these, and the others make it a trial that only mentions its span.
    is_other = not fields.keys().isdisjoint(("spanKind", "input", "messages", "output"))
    return {"traceId", "spanId", "attributes"} <= fields.keys() and not is_other


def add_span(traces: Traces, record: Json) -> Trace:
    """Add a dumped span, and return its trace."""
    fields = _fields(record)
    trace = traces.trace(text(fields, "traceId"))
    has_otlp_attributes = isinstance(fields.get("attributes"), list)
    trace.add(otlp.read_span(fields) if has_otlp_attributes else _span(fields))
    return trace


def _span(fields: Json) -> Span:
    status = camel_keys(fields.get("status")) or fields
    events = objects_of(fields.get("events") or fields.get("spanEvents"))
    return new_span(
        text(fields, "spanId"),
        object_of(fields.get("attributes")),
        parent=text(fields, "parentSpanId", "parentId"),
        start_ns=time_ns(fields.get("startTime")),
        end_ns=time_ns(fields.get("endTime")),
        failed=(text(status, "statusCode", "code") or "").endswith("ERROR"),
        status_message=text(status, "description", "message", "statusMessage"),
        is_entry=(text(fields, "kind") or "").endswith(_ENTRY_KINDS),
        events=[(text(event, "name", "event_name") or "", object_of(event.get("attributes"))) for event in events],
    )


def _read(log: LogFile) -> Iterator[LogEntry]:
    return trace_entries(Traces.gather(log.records, add_span), growing=log.growing)


FORMAT = LogFormat("spans", "dumped spans", _recognises, _read, takes_mapping=False, joins_files=True)
