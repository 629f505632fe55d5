"""Spans from Phoenix: those of its REST API, or the table of `get_spans_dataframe`, perhaps with annotations."""

import re
from collections.abc import Iterator
from typing import Any

from evalwright.formats.fields import Json, object_of, objects_of, parsed_literal, text
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.traces import openinference
from evalwright.formats.logs.traces.attributes import under
from evalwright.formats.logs.traces.dumps import add_span
from evalwright.formats.logs.traces.genai_traces import trace_entries
from evalwright.formats.logs.traces.spans import Traces

_NESTED = ("llm.", "retrieval.", "reranker.", "gen_ai")
"""The attributes that a table holds as lists and objects."""
_WHOLE = ("json_schema", "arguments", "content", "text", "metadata")
"""The ends of the keys whose values stay as they are."""
_SCORE_COLUMN = re.compile(r"(?:eval|annotation)\.(.+)\.score")


def _context(record: Json) -> Json:
    return object_of(record.get("context")) | under(record, "context.")


def _add(traces: Traces, record: Json) -> None:
    attributes = {openinference.KIND: record.get("span_kind")}
    for key, value in (object_of(record.get("attributes")) | under(record, "attributes.")).items():
        is_nested = key.startswith(_NESTED) and not key.endswith(_WHOLE)
        attributes |= _flattened(key, parsed_literal(value) if is_nested else value)
    trace = add_span(traces, record | {"context": _context(record), "attributes": attributes})
    for key, value in record.items():
        if match := _SCORE_COLUMN.fullmatch(key):
            trace.add_score(match[1], value)
    if name := text(record, "annotation_name"):
        score = record.get("result.score")
        trace.add_score(name, record.get("result.label") if score in (None, "") else score)


def _flattened(key: str, value: Any) -> Json:
    """An attribute as its span had it. A table has an empty cell where a span lacks one."""
    if value in (None, ""):
        return {}
    parts = value if isinstance(value, dict) else {}
    if not key.startswith("gen_ai"):
        parts = parts or dict(enumerate(objects_of(value)))
    if not parts or key.endswith(_WHOLE) or key.endswith(".value"):
        return {key: value}
    flat: Json = {}
    for name, part in parts.items():
        flat |= _flattened(f"{key}.{name}", part)
    return flat


def _recognises(log: LogFile) -> bool:
    return "span_kind" in log.first and {"trace_id", "span_id"} <= _context(log.first).keys()


def _read(log: LogFile) -> Iterator[LogEntry]:
    return trace_entries(Traces.gather(log.records, _add), growing=log.growing)


FORMAT = LogFormat("phoenix", "Phoenix's spans", _recognises, _read, takes_mapping=False, joins_files=True)
