"""From an export request to the parts that the spool keeps, and from those back to a trace."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest_bytes
from evalwright.core.monitors import MonitorRule, trace_key
from evalwright.core.text import quote
from evalwright.engine.imports.record_selection import RecordSelection
from evalwright.formats.fields import Json
from evalwright.formats.logs.traces import otlp
from evalwright.formats.logs.traces.spans import Span, Trace
from evalwright.host.secrets import Masker, mask_key_shapes
from evalwright.storage.monitor.spool import Part, Progress

_TRACE_ID = re.compile(r"[0-9a-f]{32}")


class Intake:
    """Samples the traces of a request for each rule.

    Whether a trace is sampled follows from its id alone. So it is the same for all of its spans, before and after a
    restart, and it has nothing to do with how the request went.
    """

    def __init__(self, rules: Sequence[MonitorRule], masker: Masker) -> None:
        self._samples = [(rule, RecordSelection(rule.sample)) for rule in rules]
        self._attributes = {name for rule in rules for name in rule.attributes}
        self._masker = masker

    def parts(self, request: Json, now: float) -> list[Part]:
        """What to keep of a request that arrives now."""
        parts = []
        for trace in otlp.read_request(request, self._attributes):
            trace.id = trace.id.lower()
            if not _TRACE_ID.fullmatch(trace.id):
                raise Refusal(f"a traceId should be 32 hex digits, got {quote(trace.id)}")
            key = trace_key(trace.id)
            rules = [rule for rule, sample in self._samples if sample.draws(key)]
            # A log record that was written outside any span has an id of zeros.
            if not rules or not trace.id.strip("0"):
                continue
            body = self._body(trace)
            body_hash = digest_bytes(body.encode())
            progress = _progress(trace)
            for rule in rules:
                due_at = now if progress else now + rule.root_timeout_s
                parts.append(Part(rule.name, key, trace.id, progress, due_at, now + rule.quiet_s, body_hash, body))
        return parts

    def masked(self, value: Any) -> Any:
        return mask_key_shapes(self._masker.value(value))

    def _body(self, trace: Trace) -> str:
        spans = [[getattr(span, field.name) for field in dataclasses.fields(span)] for span in trace.spans.values()]
        # The round trip turns tuples into lists, which the masker looks into.
        content = json.loads(json.dumps([spans, trace.logs, trace.attributes]))
        return json.dumps([trace.id, *self.masked(content)], separators=(",", ":"))


def _progress(trace: Trace) -> Progress:
    entries = [span for span in trace.spans.values() if span.is_entry]
    if any(not span.parent.strip("0") for span in entries):
        return Progress.ROOT
    return Progress.ENTRY if trace.ended else Progress.NONE


def joined(bodies: Sequence[str]) -> Trace:
    """The trace that these parts make up."""
    trace = Trace("", where="")
    for body in bodies:
        trace.id, spans, logs, attributes = json.loads(body)
        for fields in spans:
            span = Span(*fields)
            span.events = [(name, event) for name, event in span.events]
            trace.add(span)
        for span_id, events in logs.items():
            trace.add_logs(span_id, [(name, event) for name, event in events])
        for name, values in attributes.items():
            for at_ns, value in values:
                trace.add_attribute(name, at_ns, value)
    return trace
