"""A live trace as a trial under a rule, or the reason why it is none."""

import logging
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text, digest
from evalwright.core.monitors import UNASSIGNED, MonitorRule
from evalwright.core.text import clip
from evalwright.core.transcript import Fault, ImportedGrading
from evalwright.engine.monitor import intake
from evalwright.engine.monitor.remarks import Remark, of_outcome
from evalwright.formats.logs.exchanges import Exchange
from evalwright.formats.logs.traces import genai_traces
from evalwright.formats.logs.traces.app_steps import genai_steps
from evalwright.formats.logs.traces.genai_spans import GenAiSpan
from evalwright.formats.logs.traces.spans import Trace
from evalwright.storage.monitor.spool import SpooledTrace

_ARM_CHARS = 60
_REASON_CHARS = 200
_ERROR_CHARS = 500
_MAX_OUTCOME = 1e15
_TRUTH_WORDS = {"true": 1.0, "false": 0.0}

log = logging.getLogger(__name__)


@dataclass
class LiveTrace:
    """What the parts of a trace so far come to."""

    key: str
    id: str
    exchange: Exchange | None = None
    """Its test and its trial. None if it is left out."""
    has_steps: bool = False
    """Whether it has anything of a model or a tool, as opposed to outcomes alone."""
    outcomes: ImportedGrading | None = None
    remarks: list[str] = field(default_factory=list)
    """What the reader of its window should know."""
    why_unreadable: str | None = None

    def note(self, remark: Remark) -> None:
        self.remarks.append(remark)

    def leave_out(self, remark: Remark) -> None:
        self.exchange = None
        self.remarks = [remark]
        self.why_unreadable = None

    def leave_out_as_unreadable(self, error: Exception) -> None:
        self.leave_out("unreadable_traces")
        self.why_unreadable = f"trace {self.id}: {clip(str(error), _REASON_CHARS)}"


def read_trace(rule: MonitorRule, spooled: SpooledTrace) -> LiveTrace:
    live = LiveTrace(spooled.key, spooled.otel_id)
    if not spooled.bodies:
        live.leave_out("oversized_traces")
        return live
    trace = intake.joined(spooled.bodies)
    try:
        _read_into(live, rule, trace)
    except Exception as error:
        # One odd trace must not hold up its window, and with it all later ones.
        if not isinstance(error, Refusal):
            log.exception("Could not read the trace %s", trace.id)
        live.leave_out_as_unreadable(error)
    return live


def _read_into(live: LiveTrace, rule: MonitorRule, trace: Trace) -> None:
    # The outcomes come first, since those of a trace that an earlier window has scored count without the rest.
    _read_outcomes(live, rule, trace)
    if not _matches(rule, trace):
        live.leave_out("unmatched_traces")
        return
    steps = genai_steps(trace)
    live.has_steps = any(map(genai_traces.is_genai, steps))
    if not any(step.has_messages for step in steps):
        live.leave_out(_why_no_messages(trace, steps))
        return
    exchange = genai_traces.read_trace(trace, steps, from_question=not rule.score_tool_calls)
    transcript = exchange.transcript
    assert transcript is not None
    lone_call = _lone_call(steps)
    awaits_tools = transcript.finish_reason == "tool_calls" and not rule.score_tool_calls
    # The middle of a tool loop is left out, so that it is not graded as a wrong answer.
    if awaits_tools and trace.ended and lone_call:
        live.leave_out("tool_loop_steps")
    else:
        live.exchange = exchange
    if lone_call and genai_traces.continues_loop(lone_call.inputs()):
        live.note("continued_loops")
    if not trace.ended:
        live.note("unfinished_traces")
    has_no_answer = awaits_tools or not transcript.output
    transcript.fault = transcript.fault or _fault(trace, is_lone_call=bool(lone_call), has_no_answer=has_no_answer)
    transcript.imported = live.outcomes
    exchange.fields["name"] = trace.id
    exchange.variant = _arm(rule, trace)
    if rule.cluster and (values := trace.values_of(rule.cluster)):
        # The value may be a person's address, which the test has no use for.
        exchange.fields["cluster"] = digest(as_text(values[-1]))


def _matches(rule: MonitorRule, trace: Trace) -> bool:
    return all(as_text(value) in map(as_text, trace.values_of(name)) for name, value in rule.match.items())


def _fault(trace: Trace, *, is_lone_call: bool, has_no_answer: bool) -> Fault | None:
    """The trial's fault, if its request failed or its end is missing."""
    error = _request_error(trace)
    if error and not is_lone_call:
        return Fault(kind="crash", message=clip(error, _ERROR_CHARS))
    has_gap = any(not span.is_entry and span.parent not in trace.spans for span in trace.spans.values())
    if has_gap and has_no_answer:
        return Fault(kind="setup", message="the end of the trace did not arrive")
    return None


def _arm(rule: MonitorRule, trace: Trace) -> str | None:
    if rule.arm is None:
        return None
    arms = {_arm_name(value) for value in trace.values_of(rule.arm)}
    return arms.pop() if len(arms) == 1 else UNASSIGNED


def _read_outcomes(live: LiveTrace, rule: MonitorRule, trace: Trace) -> None:
    if not rule.outcomes:
        return
    scores = {}
    observed_at_ns = {}
    for name, outcome in rule.outcomes.items():
        values = trace.values_of(name)
        number = _number(values[-1] if values else outcome.default)
        if number is None:
            live.remarks.append(of_outcome("outcome_unreadable" if values else "outcome_missing", name))
            continue
        scores[name] = number
        if values:
            observed_at_ns[name] = max(at_ns for at_ns, _ in trace.attributes[name])
    live.outcomes = ImportedGrading(
        scores=scores,
        lower_is_better=[name for name, outcome in rule.outcomes.items() if outcome.lower_is_better],
        observed=True,
        observed_at_ns=observed_at_ns,
    )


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
