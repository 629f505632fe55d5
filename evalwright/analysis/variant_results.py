"""One variant's results, test by test: what comparisons, rankings and gates are computed from."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeVar

from evalwright.core.runs import OutcomeCounts
from evalwright.core.scores import Outcome


class GraderResult(NamedTuple):
    """What one grader made of a trial, after corrections. With no `score`, there is only the verdict."""

    verdict: Outcome
    score: float | None = None
    rating: float | None = None
    metrics: Mapping[str, float] = MappingProxyType({})
    required: bool = True
    label: str | None = None
    """The class that the reply named."""
    right_label: str | None = None
    """The class of the test. It is loaded only for macro F1."""
    metric_names: frozenset[str] | None = None
    """With no `score`, the metrics that the trial would have had. None stands for all of the grader's."""


class TrialOutcome(NamedTuple):
    """How one trial ended, and what it used. What was not recorded is None."""

    number: int
    repetition: int
    outcome: Outcome
    latency_ms: float | None = None
    cost_usd: float | None = None
    tokens: int | None = None
    transcript_id: int | None = None
    graded: Mapping[str, GraderResult] = MappingProxyType({})
    """The results of the graders whose scores were loaded, by name."""
    crashed: bool = False
    """Whether it failed by a crash, with no capture to show that the cause was not an outage."""


@dataclass(slots=True)
class TestResults:
    """The trials of one test under one variant. A variable that holds one is called a `row`."""

    id: int
    """The test's id, which is the same in every run."""
    name: str
    position: int = 0
    """Its place in the run, which for a run with a stopping rule is the order drawn."""
    input_hash: str = ""
    grading: str = ""
    """A hash of the expected value and the graders, their sources included."""
    tags: tuple[str, ...] = ()
    cluster: str | None = None
    holdout: bool = False
    """Whether the test is held out. See `visible`."""
    trials: list[TrialOutcome] = field(default_factory=list)

    def count(self, outcome: Outcome) -> int:
        return sum(trial.outcome == outcome for trial in self.trials)

    @property
    def counts(self) -> OutcomeCounts:
        outcomes = [trial.outcome for trial in self.trials]
        return OutcomeCounts(outcomes.count("passed"), outcomes.count("failed"), outcomes.count("errored"))

    @property
    def answered(self) -> bool:
        """Whether some trial has ended, other than in an error."""
        return any(trial.outcome not in ("pending", "errored") for trial in self.trials)

    @property
    def unit(self) -> str | int:
        """The independent unit of evidence that the test belongs to: its declared cluster, or else the test itself."""
        return self.id if self.cluster is None else self.cluster


VariantResults = dict[int, TestResults]
"""A variant's results by test id, in the run's order."""


def by_id(rows: Iterable[TestResults]) -> VariantResults:
    return {row.id: row for row in rows}


def only(results: VariantResults, test_ids: Container[int]) -> VariantResults:
    """The results of some of the tests."""
    return {test_id: row for test_id, row in results.items() if test_id in test_ids}


def histogram(rows: Iterable[TestResults]) -> list[tuple[OutcomeCounts, int]]:
    """How many tests have each combination of passed, failed and errored trials."""
    return list(Counter(row.counts for row in rows).items())


class _MayBeHeldOut(Protocol):
    holdout: bool


_Result = TypeVar("_Result", bound=_MayBeHeldOut)


def visible(results: Iterable[_Result]) -> list[_Result]:
    """The results that may be named or shown one by one, which are those of the tests that are not held out.

    A held-out test counts in every aggregate, but its name or its own result would let an agent be tuned to it. So
    whatever picks tests or trials for a reader takes them from here.
    """
    return [result for result in results if not result.holdout]


def by_tag(results: Iterable[TestResults]) -> list[tuple[str, list[TestResults]]]:
    """Each tag that a visible test has, with all of its tests. The commonest comes first.

    A tag that only held-out tests have is left out, as it could single one out.
    """
    tagged: dict[str, list[TestResults]] = {}
    for row in results:
        for tag in dict.fromkeys(row.tags):
            tagged.setdefault(tag, []).append(row)
    shown = [(tag, rows) for tag, rows in tagged.items() if visible(rows)]
    return sorted(shown, key=lambda item: -len(item[1]))
