"""Spans and traces, however they were exported. Their attributes are those of OpenTelemetry's GenAI conventions."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from evalwright.core.errors import Refusal, located
from evalwright.formats.fields import Json, amount, text
from evalwright.formats.logs.numbers import read_score
from evalwright.formats.logs.traces import openinference, vercel
from evalwright.formats.readers.json_file import SourceRecord

_KEPT_ATTRIBUTES = (
    "gen_ai.",
    "llm.request.functions.",
    "error.type",
    "event.name",
    "events",
    "openai.response.service_tier",
    "operation.cost",
    "traceloop.span.",
)
"""Prefixes. Other attributes are dropped, since all of a file's traces are held in memory."""
_CONVENTIONS = (openinference.as_genai, vercel.as_genai)
_EARLIEST_NS = 1e17
"""In 1973. A smaller time is in microseconds, milliseconds or seconds."""

SpanEvent = tuple[str, Json]
"""An event's name, and its fields."""


@dataclass(slots=True)
class Span:
    """One span, with only the attributes and events that concern GenAI."""

    id: str
    parent: str
    start_ns: int
    end_ns: int
    attributes: Json
    error: str | None
    is_entry: bool
    """Whether the request came in here. Such a span is written after all that it caused."""
    events: list[SpanEvent]


@dataclass(slots=True)
class Trace:
    """The spans and log records that share a trace id."""

    id: str
    where: str
    spans: dict[str, Span] = field(default_factory=dict)
    logs: dict[str, list[SpanEvent]] = field(default_factory=dict)
    """GenAI events that came as log records, by span id."""
    scores: dict[str, list[float]] = field(default_factory=dict)
    """The values that the tracing tool has for each score, from any of the spans."""
    labels: list[str] = field(default_factory=list)
    """The names of the scores whose values are not numbers."""
    tags: list[str] = field(default_factory=list)
    attributes: dict[str, list[tuple[int, Any]]] = field(default_factory=dict)
    """The values of the attributes that the reader was asked for, each after its time."""

    @property
    def ended(self) -> bool:
        """Whether its root span has been written."""
        return any(span.is_entry and span.parent not in self.spans for span in self.spans.values())

    def add(self, span: Span) -> None:
        """Add a span. One that was exported twice counts once."""
        self.spans[span.id] = span

    def add_logs(self, span_id: str, events: list[SpanEvent]) -> None:
        """Add a batch of a span's events. Equal ones in a batch are different messages, and in a later one repeats."""
        known = self.logs.setdefault(span_id, [])
        known += [event for event in events if event not in known]

    def add_attribute(self, name: str, at_ns: int, value: Any) -> None:
        self.attributes.setdefault(name, []).append((at_ns, value))

    def values_of(self, name: str) -> list[Any]:
        """The values that an attribute had anywhere in the trace, the latest last."""
        return [value for _, value in sorted(self.attributes.get(name, ()), key=lambda timed: timed[0])]

    def add_score(self, name: str, value: Any) -> None:
        if (score := read_score(value, name)) is not None:
            self.scores.setdefault(name, []).append(score)
        elif value not in (None, "") and name not in self.labels:
            self.labels.append(name)


class Traces:
    """The traces of a file, whose spans may be in any of its records."""

    def __init__(self) -> None:
        self._by_id: dict[str, Trace] = {}
        self._where = ""

    @classmethod
    def gather(cls, records: Iterable[SourceRecord], add: Callable[["Traces", Json], object]) -> list[Trace]:
        """The traces that `add` finds in the records."""
        traces = cls()
        for record in records:
            traces._where = record.where
            with located(record.where):
                add(traces, record.fields)
        return list(traces._by_id.values())

    def trace(self, trace_id: str | None) -> Trace:
        """The trace with this id, which starts at the current record if it is new."""
        if not trace_id:
            raise Refusal("a span has no trace id")
        return self._by_id.setdefault(trace_id, Trace(trace_id, self._where))


def new_span(
    span_id: str | None,
    attributes: Json,
    *,
    parent: str | None,
    start_ns: int,
    end_ns: int,
    failed: bool,
    status_message: str | None,
    is_entry: bool = False,
    events: Iterable[SpanEvent] = (),
) -> Span:
    """A span from all of its attributes, in any of the conventions that we read."""
    if not span_id:
        raise Refusal("a span has no span id")
    kept = {key: value for key, value in attributes.items() if key.startswith(_KEPT_ATTRIBUTES)}
    for as_genai in _CONVENTIONS:
        kept |= {key: value for key, value in as_genai(attributes).items() if value not in (None, [])}
    error = None
    if failed or "error.type" in kept:
        error = status_message or text(kept, "error.type") or "the span ended in an error"
    is_root = not (parent or "").strip("0")
    return Span(
        id=span_id,
        parent=parent or "",
        start_ns=start_ns,
        end_ns=end_ns,
        attributes=kept,
        error=error,
        is_entry=is_root or is_entry,
        events=[event for event in events if event[0].startswith("gen_ai.")],
    )


def time_ns(value: Any) -> int:
    """A time from ISO text, or from a count since the epoch in any unit. It is 0 if it is not known."""
    if number := amount({"time": value}, "time"):
        count = value if isinstance(value, int) else number
        while 1 <= count < _EARLIEST_NS:
            count *= 1000
        return int(count)
    if isinstance(value, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) * 1000
    return 0
