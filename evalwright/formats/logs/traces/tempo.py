"""A trace as Grafana Tempo's API and Grafana's download give it: OTLP JSON under another key."""

from collections.abc import Iterator
from dataclasses import replace

from evalwright.formats.fields import Json, object_of, objects_of
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.traces import otlp

_SCOPE_KEYS = ("scopeSpans", "instrumentationLibrarySpans")


def _resource_spans(record: Json) -> list[Json]:
    resources = objects_of(record.get("batches") or object_of(record.get("trace")).get("resourceSpans"))
    return [resource for resource in resources if not resource.keys().isdisjoint(_SCOPE_KEYS)]


def _read(log: LogFile) -> Iterator[LogEntry]:
    records = (replace(record, fields={"resourceSpans": _resource_spans(record.fields)}) for record in log.records)
    return otlp.read_entries(records, growing=log.growing)


FORMAT = LogFormat(
    "tempo",
    "Tempo's traces",
    lambda log: bool(_resource_spans(log.first)),
    _read,
    takes_mapping=False,
    joins_files=True,
)
