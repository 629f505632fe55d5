"""The remarks on single traces, and the warnings that they add up to in a window."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

from evalwright.core.errors import some
from evalwright.core.monitors import WINDOW_OPEN, MonitorRule
from evalwright.core.notices import Notice
from evalwright.core.runs import MAX_VARIANTS, Totals
from evalwright.core.text import count
from evalwright.formats.logs.traces import genai_traces
from evalwright.storage.monitor.windows import EarlyEnd, Window

DAILY_BUDGET = "daily_budget"
_STANDARD_ERRORS = 3

Remark = Literal[
    "late_spans", "traces_without_messages", "traces_without_calls", "tool_loop_steps", "unreadable_traces",
    "oversized_traces", "unfinished_traces", "unmatched_traces", "too_many_arms", "failed_requests",
    "continued_loops", "abandoned_loops",
]  # fmt: skip
OutcomeRemark = Literal["outcome_missing", "outcome_unreadable"]

_WARNINGS: dict[Remark, str] = {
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
    "unfinished_traces": "The root span of {traces} did not come within root_timeout, so they may be incomplete.",
    "late_spans": "Spans or log records came for {traces} that an earlier window had scored. They were sent again, or "
    "came too late to be graded. If spans can come that late, raise grace.",
}
_OUTCOME_WARNINGS: dict[OutcomeRemark, str] = {
    "outcome_missing": "The mean of {name} leaves out {traces} without it. "
    "If it is only sent when it happens, give the outcome a default.",
    "outcome_unreadable": "The mean of {name} leaves out {traces} in which it is no number or boolean.",
}
_EARLY_ENDS: dict[EarlyEnd, str] = {
    "full": "it was full or the spool was filling up",
    "rule_edited": "its rule was edited",
}
_CODES = {
    *_WARNINGS, *_OUTCOME_WARNINGS, WINDOW_OPEN, DAILY_BUDGET, "closed_early", "requests_refused",
    "corrected_trials_changed",
}  # fmt: skip

LATE_OUTCOMES = Notice(
    "late_outcomes",
    "Some outcomes came after the window had closed. Its means and comparisons count them. The monitor's verdict at "
    "the close did not, and nor does any warning of traces without an outcome.",
)


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def of_outcome(remark: OutcomeRemark, name: str) -> str:
    """A remark that concerns one of the rule's outcomes."""
    return f"{remark}:{name}"


def is_window_warning(warning: Notice) -> bool:
    """Whether it is of a kind that is worked out afresh for each report on a window."""
    return warning.code in _CODES


def window_warnings(rule: MonitorRule, window: Window, remarks: Counter[str], why_unreadable: str) -> Iterator[Notice]:
    """What a reader of the window should know, given how many of its traces have each remark."""
    remarks["abandoned_loops"] = _abandoned_loops(rule, remarks)
    for remark, text in _WARNINGS.items():
        if traces := remarks[remark]:
            yield Notice(remark, text.format(traces=count(traces, "trace"), why=why_unreadable))
    for outcome_remark, text in _OUTCOME_WARNINGS.items():
        for name in rule.outcomes:
            if traces := remarks[of_outcome(outcome_remark, name)]:
                yield Notice(outcome_remark, text.format(traces=count(traces, "trace"), name=name))
    if window.early_end:
        text = f"This window was closed early, at {iso_time(window.ends_at)}, because {_EARLY_ENDS[window.early_end]}."
        yield Notice("closed_early", f"{text} The rest of it is another run.")
    if window.refused:
        requests = count(window.refused, "request")
        text = f"The monitor turned away {requests} in this window. What was not sent again is missing from it."
        yield Notice("requests_refused", text)
    if not window.is_closed:
        yield window_open(rule, window)


def window_open(rule: MonitorRule, window: Window) -> Notice:
    closes_at = iso_time(window.ends_at + rule.grace_s)
    return Notice(
        WINDOW_OPEN, f"This window is still open, so its figures will change. The monitor closes it at {closes_at}."
    )


def budget_spent(totals: Totals) -> Notice:
    scored = totals.total - totals.count("pending")
    return Notice(
        DAILY_BUDGET,
        f"The daily budget ran out with {scored:,} of {totals.total:,} traces scored. Those came first, and are no "
        "random sample, so their pass rate is not the window's. resume_run with a higher max_cost_usd scores the rest.",
    )


def corrected_trials_changed(trial_ids: Sequence[str]) -> Notice:
    return Notice(
        "corrected_trials_changed",
        f"Late spans changed or removed {count(len(trial_ids), 'trial')} that had corrections: {some(trial_ids)}. "
        "A correction no longer applies if the answer or the tool calls have changed, so review those again.",
    )


def _abandoned_loops(rule: MonitorRule, remarks: Counter[str]) -> int:
    """How many more calls asked for tools than were sent their results, if sampling cannot explain the gap."""
    steps = remarks["tool_loop_steps"]
    continued = remarks["continued_loops"]
    gap = steps - continued
    standard_error = math.sqrt((1 - rule.sample) * (steps + continued))
    return gap if gap > _STANDARD_ERRORS * standard_error else 0
