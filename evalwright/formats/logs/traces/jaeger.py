"""The JSON that Jaeger's API and its download give: traces, each with its spans."""

from collections.abc import Iterator
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.formats.fields import Json, amount, objects_of, text
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.traces.genai_traces import trace_entries
from evalwright.formats.logs.traces.spans import Span, Traces, new_span


def _is_trace(record: Json) -> bool:
    return "traceID" in record and isinstance(record.get("spans"), list)


def _add(traces: Traces, record: Json) -> None:
    # A line of JSON Lines may be a whole reply of the API.
    for raw in objects_of(record.get("data")) or [record]:
        if not _is_trace(raw):
            raise Refusal("is not a Jaeger trace, which has traceID and spans")
        trace = traces.trace(text(raw, "traceID"))
        for span in objects_of(raw["spans"]):
            trace.add(_span(span))


def _span(raw: Json) -> Span:
    tags = _pairs(raw.get("tags"))
    parents = [item for item in objects_of(raw.get("references")) if item.get("refType") == "CHILD_OF"]
    start_us = int(amount(raw, "startTime") or 0)
    end_us = start_us + int(amount(raw, "duration") or 0)
    events = [_pairs(log.get("fields")) for log in objects_of(raw.get("logs"))]
    return new_span(
        text(raw, "spanID"),
        tags,
        parent=text(parents[0], "spanID") if parents else None,
        start_ns=start_us * 1000,
        end_ns=end_us * 1000,
        failed=tags.get("otel.status_code") == "ERROR" or tags.get("error") is True,
        status_message=text(tags, "otel.status_description"),
        is_entry=tags.get("span.kind") in ("server", "consumer"),
        events=[(text(fields, "event") or "", fields) for fields in events],
    )


def _pairs(pairs: Any) -> Json:
    return {str(pair.get("key")): pair.get("value") for pair in objects_of(pairs)}


def _recognises(log: LogFile) -> bool:
    return any(map(_is_trace, [log.first, *objects_of(log.first.get("data"))]))


def _read(log: LogFile) -> Iterator[LogEntry]:
    return trace_entries(Traces.gather(log.records, _add), growing=log.growing)


FORMAT = LogFormat("jaeger", "Jaeger's traces", _recognises, _read, takes_mapping=False, joins_files=True)
