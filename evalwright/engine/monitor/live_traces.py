"""A live trace as a trial under a rule, or the reason why it is none."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from evalwright.core.jsontext import as_text, digest
from evalwright.core.monitors import UNASSIGNED, MonitorRule
from evalwright.core.notices import Notice
from evalwright.core.runs import MAX_VARIANTS
from evalwright.core.text import clip, count
from evalwright.core.transcript import Fault, ImportedGrading
from evalwright.formats.logs.exchanges import Exchange
from evalwright.formats.logs.traces import genai_traces
from evalwright.formats.logs.traces.app_steps import genai_steps
from evalwright.formats.logs.traces.genai_spans import GenAiSpan
from evalwright.formats.logs.traces.spans import Trace

MAX_WINDOW_TRACES = 100_000
_ARM_CHARS = 60
_REASON_CHARS = 200
_ERROR_CHARS = 500
_STANDARD_ERRORS = 3
_MAX_OUTCOME = 1e15
_TRUTH_WORDS = {"true": 1.0, "false": 0.0}

Remark = Literal[
    "late_spans", "traces_without_messages", "traces_without_calls", "tool_loop_steps", "unreadable_traces",
    "oversized_traces", "unfinished_traces", "unmatched_traces", "too_many_arms", "window_full",
    "failed_requests", "abandoned_loops",
]  # fmt: skip
_REMARKS: dict[Remark, str] = {
    "traces_without_messages": f"Left out: {{traces}} with model calls but no messages. {genai_traces.CAPTURE_ADVICE}; "
    "if they send them as logs, export those to /v1/logs.",
    "failed_requests": "Left out: {traces} that ended in an error with no messages to score. The pass rate and the "
    "outcomes are those of the other requests.",
    "traces_without_calls": "Left out: {traces} with no model call.",
    "unmatched_traces": "Left out: {traces} that the rule's match does not fit.",
    "tool_loop_steps": "Left out: {traces} of one model call that ends in tool calls. The last call of each such loop "
    "is scored. Open a span around the loop to score it whole, or set score_tool_calls if the calls are the answer.",
    "abandoned_loops": "About {traces} asked for tools, and no later call in this window sent their results. A loop "
    "that breaks off is not scored, so the pass rate may be too high. Open a span around the loop to count it.",
    "unreadable_traces": "Left out: {traces} that could not be read, which may be unlike the rest. The first: {why}",
    "oversized_traces": "Left out: {traces} of over 16 MB.",
    "too_many_arms": f"Left out: {{traces}} of arms beyond the first {MAX_VARIANTS}.",
    "window_full": f"A window takes {MAX_WINDOW_TRACES:,} traces, so {{traces}} were left out at random. Lower sample.",
    "unfinished_traces": "The root span of {traces} did not come within root_timeout, so they may be incomplete.",
    "late_spans": "Spans or log records came for {traces} that an earlier window had scored. They were sent again, or "
    "came too late to count. If an outcome can come that late, raise grace.",
}


class LiveTraces:
    """Reads the traces of one window, and keeps count of what its reader should know."""

    def __init__(self, rule: MonitorRule) -> None:
        self._rule = rule
        self._remarks: Counter[Remark] = Counter()
        self._first_unreadable = ""
        self._continued_loops = 0
        self._arms: set[str] = set()
        self._without_outcome: Counter[str] = Counter()
        self._with_bad_outcome: Counter[str] = Counter()

    def note(self, remark: Remark, traces: int = 1) -> None:
        self._remarks[remark] += traces

    def note_unreadable(self, trace_id: str, error: Exception) -> None:
        self.note("unreadable_traces")
        self._first_unreadable = self._first_unreadable or f"trace {trace_id}: {clip(str(error), _REASON_CHARS)}"

    def read(self, trace: Trace) -> Exchange | None:
        """The trace as a test and its trial. None if it is left out."""
        if not self._matches(trace):
            self.note("unmatched_traces")
            return None
        steps = genai_steps(trace)
        if not any(step.has_messages for step in steps):
            self.note(_why_no_messages(trace, steps))
            return None
        exchange = genai_traces.read_trace(trace, steps, from_question=not self._rule.score_tool_calls)
        lone_call = _lone_call(steps)
        if lone_call and genai_traces.continues_loop(lone_call.inputs()):
            self._continued_loops += 1
        # Its one note is that the root span is missing, which has a remark here.
        exchange.notes = []
        if not self._check_ending(trace, exchange, is_lone_call=lone_call is not None):
            return None
        if not self._assign_arm(trace, exchange):
            return None
        exchange.fields["name"] = trace.id
        if self._rule.cluster and (values := trace.values_of(self._rule.cluster)):
            # The value may be a person's address, which the test has no use for.
            exchange.fields["cluster"] = digest(as_text(values[-1]))
        self._add_outcomes(trace, exchange)
        return exchange

    def _matches(self, trace: Trace) -> bool:
        wanted = self._rule.match.items()
        return all(as_text(value) in map(as_text, trace.values_of(name)) for name, value in wanted)

    def _check_ending(self, trace: Trace, exchange: Exchange, *, is_lone_call: bool) -> bool:
        """Give the trial a fault if its request failed or its end is missing. False means that it is left out.

        The middle of a tool loop is left out, so that it is not graded as a wrong answer.
        """
        transcript = exchange.transcript
        assert transcript is not None
        awaits_tools = transcript.finish_reason == "tool_calls" and not self._rule.score_tool_calls
        if awaits_tools and trace.ended and is_lone_call:
            self.note("tool_loop_steps")
            return False
        if not trace.ended:
            self.note("unfinished_traces")
        error = _request_error(trace)
        if error and not is_lone_call and transcript.fault is None:
            transcript.fault = Fault(kind="crash", message=clip(error, _ERROR_CHARS))
        has_gap = any(not span.is_entry and span.parent not in trace.spans for span in trace.spans.values())
        has_no_answer = awaits_tools or not transcript.output
        if has_gap and has_no_answer and transcript.fault is None:
            transcript.fault = Fault(kind="setup", message="the end of the trace did not arrive")
        return True

    def _assign_arm(self, trace: Trace, exchange: Exchange) -> bool:
        if self._rule.arm is None:
            return True
        arms = {_arm_name(value) for value in trace.values_of(self._rule.arm)}
        arm = arms.pop() if len(arms) == 1 else UNASSIGNED
        if arm not in self._arms and len(self._arms) >= MAX_VARIANTS:
            self.note("too_many_arms")
            return False
        self._arms.add(arm)
        exchange.variant = arm
        return True

    def _add_outcomes(self, trace: Trace, exchange: Exchange) -> None:
        outcomes = self._rule.outcomes
        if not outcomes:
            return
        scores = {}
        for name, outcome in outcomes.items():
            values = trace.values_of(name)
            value = values[-1] if values else outcome.default
            number = _number(value)
            if number is not None:
                scores[name] = number
            elif values:
                self._with_bad_outcome[name] += 1
            else:
                self._without_outcome[name] += 1
        lower_is_better = [name for name, outcome in outcomes.items() if outcome.lower_is_better]
        assert exchange.transcript is not None
        exchange.transcript.imported = ImportedGrading(scores=scores, lower_is_better=lower_is_better, observed=True)

    def _abandoned_loops(self) -> int:
        """How many more calls asked for tools than were sent their results, if sampling cannot explain the gap."""
        steps = self._remarks["tool_loop_steps"]
        gap = steps - self._continued_loops
        standard_error = math.sqrt((1 - self._rule.sample) * (steps + self._continued_loops))
        return gap if gap > _STANDARD_ERRORS * standard_error else 0

    def warnings(self) -> Iterator[Notice]:
        self._remarks["abandoned_loops"] = self._abandoned_loops()
        for remark, text in _REMARKS.items():
            if traces := self._remarks[remark]:
                yield Notice(remark, text.format(traces=count(traces, "trace"), why=self._first_unreadable))
        for name, traces in self._without_outcome.items():
            yield Notice(
                "outcome_missing",
                f"The mean of {name} leaves out {count(traces, 'trace')} without it. "
                "If it is only sent when it happens, give the outcome a default.",
            )
        for name, traces in self._with_bad_outcome.items():
            text = f"The mean of {name} leaves out {count(traces, 'trace')} in which it is no number or boolean."
            yield Notice("outcome_unreadable", text)


def _lone_call(steps: list[GenAiSpan]) -> GenAiSpan | None:
    """The trace's model call, if no span surrounds it. The next call of its loop is then another trace."""
    calls = [step for step in steps if step.has_messages]
    is_lone = len(calls) == 1 and calls[0].span.is_entry and not calls[0].is_agent
    return calls[0] if is_lone else None


def _request_error(trace: Trace) -> str | None:
    """The error in which the trace's outermost span ended. The app may have recovered from an error further in."""
    outermost = (span for span in trace.spans.values() if span.is_entry and span.parent not in trace.spans)
    return next((span.error for span in outermost if span.error), None)


def _why_no_messages(trace: Trace, steps: list[GenAiSpan]) -> Remark:
    if _request_error(trace):
        return "failed_requests"
    has_calls = any(genai_traces.is_genai(step) and not step.is_tool and not step.is_search for step in steps)
    return "traces_without_messages" if has_calls else "traces_without_calls"


def _arm_name(value: Any) -> str:
    """An attribute's value as a variant's name. Case is dropped, since variants are found without regard to it."""
    return re.sub(r"[^\w.:/-]", "_", as_text(value).strip().lower())[:_ARM_CHARS] or UNASSIGNED


def _number(value: Any) -> float | None:
    """An outcome's value. Some SDKs write every attribute as text."""
    if isinstance(value, str):
        value = _TRUTH_WORDS.get(value.strip().lower(), value)
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        if math.isfinite(number) and abs(number) < _MAX_OUTCOME:
            return number
    return None
