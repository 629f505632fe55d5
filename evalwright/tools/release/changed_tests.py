"""The tests that differ between the two sides of a comparison, on the measure that decides it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from evalwright.analysis.inference.paired import TIE
from evalwright.analysis.measures import PASS_RATE, Measure
from evalwright.analysis.release.comparison import Difference, Kind, PairedTest, kind_of_change
from evalwright.analysis.release.regressions.check import Regressions
from evalwright.analysis.release.regressions.results import Status
from evalwright.analysis.variant_results import TestResults
from evalwright.core.figures import figure
from evalwright.core.runs import trial_id
from evalwright.engine.release.compare import ComparedSides
from evalwright.tools.replies import Reply

# In the order in which changed tests are listed.
_KINDS: tuple[Kind, ...] = ("real", "unconfirmed", "flaky")
_KIND_BY_RERUNS: dict[Status, Kind] = {"broken": "real", "cleared": "flaky"}


class Change(NamedTuple):
    """A test whose mean differs between the sides."""

    gain: float
    """Positive if the candidate did better."""
    kind: Kind
    pair: PairedTest

    @property
    def improved(self) -> bool:
        return self.gain > 0


def find_changes(difference: Difference, regressions: Regressions) -> list[Change]:
    """The tests that changed: regressions first, then by kind, and then the largest first."""
    by_reruns = {result.flip.row.id: _KIND_BY_RERUNS.get(result.by_reruns) for result in regressions.results}
    measure = difference.measure
    changed = []
    for pair in difference.pairs:
        before = measure.tally(pair.baseline).mean
        after = measure.tally(pair.candidate).mean
        if before is None or after is None or abs(after - before) <= TIE * measure.span:
            continue
        # Only passes and failures are tested one test at a time.
        kind: Kind = "unconfirmed"
        if measure == PASS_RATE:
            settled = by_reruns.get(pair.candidate.id) if after < before else None
            kind = settled or kind_of_change(pair.before, pair.after)
        changed.append(Change(measure.gain(after - before), kind, pair))
    return sorted(changed, key=lambda test: (test.improved, _KINDS.index(test.kind), -abs(test.gain)))


def count_by_kind(changed: Sequence[Change]) -> dict[str, dict[Kind, int]]:
    """How many tests improved and regressed, by kind. A direction that no test took is left out."""
    improved = Counter(test.kind for test in changed if test.improved)
    regressed = Counter(test.kind for test in changed if not test.improved)
    by_direction = {"improved": dict(improved), "regressed": dict(regressed)}
    return {direction: kinds for direction, kinds in by_direction.items() if kinds}


class ChangedTest(Reply):
    test: str
    change: str
    kind: Kind
    baseline: str = Field(description="Passed of scored, or the test's mean of metric.")
    candidate: str
    trial_id: str = Field(description="The worst trial of the side that did worse.")

    @classmethod
    def of(cls, test: Change, match: ComparedSides, measure: Measure) -> "ChangedTest":
        pair = test.pair
        worse_side = match.baseline if test.improved else match.candidate
        worse_results = pair.baseline if test.improved else pair.candidate
        return cls(
            test=worse_results.name,
            change="improved" if test.improved else "regressed",
            kind=test.kind,
            baseline=_result(pair.baseline, measure),
            candidate=_result(pair.candidate, measure),
            trial_id=trial_id(worse_side.run.ref, _worst_trial(worse_results, measure)),
        )


def _result(row: TestResults, measure: Measure) -> str:
    tally = measure.tally(row)
    return (
        f"{tally.total:.0f}/{tally.known}" if measure == PASS_RATE else figure(measure.without_noise(tally.mean or 0))
    )


def _worst_trial(row: TestResults, measure: Measure) -> int:
    """The number of the first trial that has the test's worst value."""
    values = ((measure.value(trial), trial.number) for trial in row.trials if measure.applies_to(trial))
    _, number = min((measure.gain(value), number) for value, number in values if value is not None)
    return number
