"""The rules by which `evalwright monitor` scores live traffic."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.notices import Notice
from evalwright.core.runs import MAX_LOCAL_CONCURRENCY
from evalwright.core.spec import Name, Spec
from evalwright.core.text import quote

DAY_S = 86_400
SUITE_PREFIX = "live-"
UNASSIGNED = "unassigned"
"""The arm of a trace that names none, or several."""
WINDOW_OPEN = "window_open"
"""The code of the warning that a window's run has for as long as it may get more traces."""
WINDOW_INCOMPLETE = Notice(
    "window_incomplete", "This run has only the traces that its window had while it was open, and will get no more."
)
"""It takes the place of that warning in a copy of an open window, which no monitor will close."""
GAPS_IN_A_WINDOW = (
    "traces_without_messages", "unreadable_traces", "oversized_traces", "unfinished_traces", "requests_refused",
    "late_spans", "outcome_missing", "outcome_unreadable", "failed_requests", "abandoned_loops", "late_outcomes",
    WINDOW_OPEN, WINDOW_INCOMPLETE.code,
)  # fmt: skip
"""The codes of the warnings which say that a window's traces may be no fair sample, however they are graded."""
_TRIAL_FIELDS = {"agent", "match", "sample", "graders", "window", "arm", "cluster", "outcomes", "score_tool_calls"}
_UNITS_S = {"s": 1, "m": 60, "h": 3_600, "d": DAY_S}
_DURATION = re.compile(r"(\d{1,7})([smhd])")
_MAX_DAYS = 31
_MAX_ATTRIBUTES = 20
_MAX_WINDOWS_IN_GRACE = 30
"""Each window is an active run until its grace is over."""


def trace_key(trace_id: str) -> str:
    """A hash of a trace's id, from which it follows whether the trace is sampled."""
    return digest(["otlp", trace_id])


def seen_key(rule: str, key: str) -> str:
    """What the store remembers of a trace that a rule has scored. `key` is its `trace_key`."""
    return digest(["monitor", rule, key])


def no_longer_open(warnings: Iterable[Notice]) -> list[Notice]:
    """A run's warnings, as they should be once nothing will add to it."""
    return [WINDOW_INCOMPLETE if warning.code == WINDOW_OPEN else warning for warning in warnings]


def seconds_in(duration: str) -> int:
    """The length of a duration such as "90s", "5m", "1h" or "7d"."""
    match = _DURATION.fullmatch(duration)
    if match is None:
        raise Refusal(f"should be a whole number with a unit, such as 30s, 5m, 1h or 7d, got {quote(duration)}")
    return int(match[1]) * _UNITS_S[match[2]]


def _check_duration(duration: Any) -> Any:
    if seconds_in(str(duration)) > _MAX_DAYS * DAY_S:
        raise Refusal(f"can be at most {_MAX_DAYS}d")
    return duration


Duration = Annotated[str, BeforeValidator(_check_duration)]


class OutcomeSpec(Spec):
    """How to read an attribute that says how a request turned out."""

    default: StrictBool | float | None = Field(None, description="The value of a trace that lacks the attribute.")
    lower_is_better: bool = False


class WebhookSpec(Spec):
    """Where to post the verdicts of a rule's gate."""

    url: str = Field(description="Write a secret one as ${NAME}.")
    headers: dict[str, str] = Field({})
    verdicts: list[Literal["fail", "insufficient_evidence", "warn", "pass"]] = Field(["fail"], min_length=1)


class MonitorRule(Spec):
    """Which live traces to score, by what, and whom to tell."""

    name: Name = Field(max_length=100)
    agent: Name = Field(description="Whose traces these are. It need not be a saved agent.")
    match: dict[str, StrictBool | int | str] = Field(
        {}, max_length=_MAX_ATTRIBUTES, description="Attributes that a trace must have, such as {service.name: shop}."
    )
    sample: float = Field(1.0, gt=0, le=1, description="The share of traces to score.")
    graders: list[dict[str, Any]] = Field([])
    daily_budget_usd: float | None = Field(None, gt=0, description="For judges, by the day in UTC.")
    concurrency: int = Field(8, ge=1, le=MAX_LOCAL_CONCURRENCY)
    window: Duration = Field("5m", description="The stretch of time that makes one run.")
    quiet: Duration = Field("2s", description="How long a complete trace must be silent before it is graded.")
    grace: Duration = Field("30s", description="How long after its end a window takes late spans.")
    root_timeout: Duration = Field("10m", description="How long a silent trace waits for its root span.")
    arm: str | None = Field(None, description="The attribute that names a trace's arm of an A/B test.")
    cluster: str | None = Field(None, description="The attribute that related traces share, such as user.id.")
    outcomes: dict[str, OutcomeSpec] = Field(
        {}, max_length=_MAX_ATTRIBUTES, description="Numeric or boolean attributes to keep as scores."
    )
    score_tool_calls: bool = Field(False, description="Score a lone model call that ends in tool calls.")
    gate: str | None = Field(None, description="The name of a gate that each window must pass.")
    webhook: str | WebhookSpec | None = Field(None, description="A URL, or {url, headers, verdicts}.")

    @field_validator("window")
    @classmethod
    def _check_fits_days(cls, window: str) -> str:
        seconds = seconds_in(window)
        if not seconds or (DAY_S % seconds and seconds % DAY_S):
            raise Refusal(f"should divide a day evenly, as 5m and 6h do, or be whole days, got {quote(window)}")
        return window

    @field_validator("webhook", mode="before")
    @classmethod
    def _parse_webhook(cls, webhook: Any) -> Any:
        """Parse the long form here, so that a mistake in it is not reported as "should be a string"."""
        return WebhookSpec.parse(webhook) if isinstance(webhook, dict) else webhook

    @model_validator(mode="after")
    def _check_has_effect(self) -> Self:
        if self.webhook and not self.gate:
            raise Refusal("a webhook reports a gate's verdict, so give gate too")
        return self

    @model_validator(mode="after")
    def _check_grace(self) -> Self:
        if self.grace_s > _MAX_WINDOWS_IN_GRACE * self.window_s:
            raise Refusal(f"grace can be at most {_MAX_WINDOWS_IN_GRACE} times window. Outcomes count after it too.")
        return self

    @property
    def suite(self) -> str:
        """The suite that takes a test for each trace."""
        return SUITE_PREFIX + self.name

    @property
    def window_s(self) -> int:
        return seconds_in(self.window)

    @property
    def quiet_s(self) -> int:
        return seconds_in(self.quiet)

    @property
    def grace_s(self) -> int:
        return seconds_in(self.grace)

    @property
    def root_timeout_s(self) -> int:
        return seconds_in(self.root_timeout)

    @property
    def webhook_spec(self) -> WebhookSpec | None:
        return WebhookSpec(url=self.webhook) if isinstance(self.webhook, str) else self.webhook

    @property
    def attributes(self) -> set[str]:
        """The attributes that it reads, beside those of GenAI."""
        return {*self.match, *self.outcomes, *filter(None, (self.arm, self.cluster))}

    @property
    def trial_fields(self) -> dict[str, Any]:
        """The fields that decide which trials a window has, and how they are graded."""
        return self.model_dump(mode="json", include=_TRIAL_FIELDS)

    def window_start(self, moment: float) -> int:
        """When the window that holds this moment starts. Windows are counted from midnight in UTC."""
        return int(moment // self.window_s) * self.window_s

    def budget_start(self, moment: float) -> int:
        """When the day starts whose budget this moment's window spends. A longer window has that of all its days."""
        return self.window_start(moment) // DAY_S * DAY_S
