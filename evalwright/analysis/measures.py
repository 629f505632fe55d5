"""Measures: the pass rate, and every other figure that a trial has and that can be averaged over tests.

A measure gives each test a `Tally`. Intervals, comparisons, rankings and gates are computed from tallies alone, so they
treat all measures alike. The exception is macro F1, which is no mean: its tallies only count right labels.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from evalwright.analysis.variant_results import GraderResult, TestResults, TrialOutcome
from evalwright.core.scores import Outcome

Kind = Literal["pass_rate", "score", "rating", "win_rate", "metric", "macro_f1", "resource"]
Resource = Literal["cost_usd", "latency_ms", "tokens"]
RESOURCES: tuple[Resource, ...] = ("cost_usd", "latency_ms", "tokens")

_NOISE = 1e-12
"""As a share of a measure's span."""


class Tally(NamedTuple):
    """One test's values of a measure, over its trials."""

    total: float = 0.0
    known: int = 0
    missing: int = 0
    """The trials that should have a value, but lack it through no fault of the agent."""

    @property
    def trials(self) -> int:
        return self.known + self.missing

    @property
    def mean(self) -> float | None:
        """The mean of the known values."""
        return self.total / self.known if self.known else None

    def mean_if(self, value: float) -> float:
        """The mean if every missing value were this one."""
        return (self.total + self.missing * value) / self.trials


@dataclass(frozen=True)
class Measure:
    """A figure that each trial has, such as whether it passed, a grader's score, or its cost."""

    name: str
    kind: Kind
    grader: str = ""
    """The grader that gives the values, if one does."""
    lowest: float = 0.0
    highest: float = 1.0
    is_bounded: bool = True
    """Whether `lowest` and `highest` are the ends of a scale. Otherwise they are only the extremes that were seen."""
    lower_is_better: bool = False

    @property
    def worst(self) -> float:
        return self.highest if self.lower_is_better else self.lowest

    @property
    def best(self) -> float:
        return self.lowest if self.lower_is_better else self.highest

    @property
    def span(self) -> float:
        """How far apart two values can be. It is never 0, so that it can serve as a unit."""
        return (self.highest - self.lowest) or abs(self.highest) or 1.0

    def without_noise(self, value: float) -> float:
        """A mean or a difference, or 0 if it is only what floating point leaves when values cancel."""
        return value if abs(value) > _NOISE * self.span else 0.0

    @property
    def is_rate(self) -> bool:
        """Whether it counts successes, as opposed to averaging amounts."""
        return self.kind in ("pass_rate", "win_rate")

    def gain(self, change: float) -> float:
        """A change in the measure, signed so that a positive one is for the better."""
        return 0 - change if self.lower_is_better else change

    def tally(self, row: TestResults) -> Tally:
        if self.kind == "pass_rate":
            return _tally_of_outcomes(tuple([trial.outcome for trial in row.trials]))
        values = [self.value(trial) for trial in row.trials if self.applies_to(trial)]
        known = [value for value in values if value is not None]
        return Tally(math.fsum(known), len(known), len(values) - len(known))

    def applies_to(self, trial: TrialOutcome) -> bool:
        """Whether a trial has a value, or ought to."""
        if trial.outcome == "pending":
            return False
        if self.kind == "pass_rate":
            return trial.outcome != "ungraded"
        if self.kind == "resource":
            # An outage is quick and cheap, and says nothing of what the agent uses.
            return trial.outcome != "errored"
        result = trial.graded.get(self.grader)
        if result is None:
            return False
        if self.kind == "macro_f1":
            return result.right_label is not None
        if self.kind != "metric":
            return True
        if result.score is None:
            return result.metric_names is None or self.metric in result.metric_names
        # A grader may leave a metric out where it means nothing, as precision does for an empty list.
        return self.metric in result.metrics

    def value(self, trial: TrialOutcome) -> float | None:
        """The value of a trial that the measure applies to. None if it is missing."""
        if self.kind == "pass_rate":
            return None if trial.outcome == "errored" else float(trial.outcome == "passed")
        if self.kind == "resource":
            used: float | None = getattr(trial, self.name)
            return used
        return self._graders_value(trial.graded[self.grader])

    def _graders_value(self, result: GraderResult) -> float | None:
        if self.kind == "metric" and self.metric in result.metrics:
            return result.metrics[self.metric]
        if self.kind == "rating" and result.rating is not None:
            return result.rating
        if self.kind in ("score", "win_rate") and result.score is not None:
            return result.score
        # There is only a verdict: that of a correction, or the failure of an agent that gave no answer.
        if result.verdict == "failed":
            return self.worst
        return self.best if result.verdict == "passed" and self.kind != "metric" else None

    @property
    def metric(self) -> str:
        """The name of a metric, as its grader gives it."""
        return self.name.removeprefix(f"{self.grader}.")

    def merged(self, other: "Measure") -> "Measure":
        """One measure that fits the values of two, which have the same name in different variants."""
        if self == other:
            return self
        if self.kind == other.kind == "metric":
            return replace(
                self,
                lowest=min(self.lowest, other.lowest),
                highest=max(self.highest, other.highest),
                is_bounded=self.is_bounded and other.is_bounded,
                lower_is_better=self.lower_is_better or other.lower_is_better,
            )
        # Ratings on different scales compare only as scores from 0 to 1.
        return Measure(self.name, "score", self.grader)


PASS_RATE = Measure("pass_rate", "pass_rate")


@functools.lru_cache(maxsize=4096)
def _tally_of_outcomes(outcomes: tuple[Outcome, ...]) -> Tally:
    passed = outcomes.count("passed")
    return Tally(passed, passed + outcomes.count("failed"), outcomes.count("errored"))


def metric(grader: str, name: str, *, lowest: float, highest: float, lower_is_better: bool = False) -> Measure:
    """A grader's metric, from the extremes that were seen. If those lie from 0 to 1, that is taken as its scale."""
    measure = Measure(f"{grader}.{name}", "metric", grader, lower_is_better=lower_is_better)
    if lowest >= 0 and highest <= 1:
        return measure
    return replace(measure, lowest=lowest, highest=highest, is_bounded=False)


def macro_f1(grader: str) -> Measure:
    """The macro F1 of a grader of labels."""
    return Measure(f"{grader}.macro_f1", "macro_f1", grader)


def resource(name: Resource, rows: Iterable[TestResults]) -> Measure:
    """A trial's cost, latency or tokens, with the extremes that these tests have."""
    measure = Measure(name, "resource", is_bounded=False, lower_is_better=True)
    values = (measure.value(trial) for row in rows for trial in row.trials if measure.applies_to(trial))
    known = [value for value in values if value is not None]
    return replace(measure, lowest=min(known, default=0.0), highest=max(known, default=0.0))


def merge_by_name(measures: Iterable[Measure]) -> dict[str, Measure]:
    """The measures of several variants, each name once."""
    by_name: dict[str, Measure] = {}
    for measure in measures:
        by_name[measure.name] = by_name.get(measure.name, measure).merged(measure)
    return by_name
