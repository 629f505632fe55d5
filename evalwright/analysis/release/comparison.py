"""The paired comparison of a candidate with a baseline on one measure, test by test.

Errors flatter nobody: the candidate is better only if that holds with every error against it, and worse only if that
holds with every error for it. The tests themselves are in `paired` and `sequential`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from evalwright.analysis.inference import paired, sequential
from evalwright.analysis.inference.paired import Units
from evalwright.analysis.inference.power import power_of
from evalwright.analysis.inference.rates import counted_trials
from evalwright.analysis.inference.sequential import ALPHA, SequentialTest
from evalwright.analysis.means import lower_limit, unseen_floor
from evalwright.analysis.measures import PASS_RATE, Measure, Tally
from evalwright.analysis.release.differences import Differences, scaled_extremes
from evalwright.analysis.variant_results import TestResults, VariantResults
from evalwright.core.runs import OutcomeCounts
from evalwright.core.scores import Outcome
from evalwright.core.settings import StoppingRule

Verdict = Literal["better", "worse", "undecided"]
Method = Literal[
    "exact McNemar",
    "sign test",
    "paired score test",
    "paired t-test",
    "paired bootstrap",
    "anytime-valid",
    "Fisher's exact test",
    "unpaired score test",
]
Kind = Literal["real", "unconfirmed", "flaky"]

FEWEST_CHANGED_UNITS = 6
"""No test gives a verdict unless this many units differ between the sides."""

_OPPOSITE: dict[Verdict, Verdict] = {"better": "worse", "worse": "better", "undecided": "undecided"}
_JUST_ABOVE_ZERO = 1e-9
# Rounding drops the noise of floating point, so that equal sums are equal and no change is exactly 0.
_SUM_DIGITS = 12
_DELTA_DIGITS = 11


class PairedTest(NamedTuple):
    """A test that has a result on both sides. `before` counts the baseline's trials, and `after` the candidate's."""

    baseline: TestResults
    candidate: TestResults
    before: OutcomeCounts
    after: OutcomeCounts

    def swapped(self) -> "PairedTest":
        return PairedTest(baseline=self.candidate, candidate=self.baseline, before=self.after, after=self.before)


class Sample(NamedTuple):
    """One side of a comparison that is not paired."""

    rows: Sequence[TestResults]
    tests: int
    """How many of them have a value."""


@dataclass(frozen=True)
class Difference:
    """The result of comparing a candidate's mean of a measure with a baseline's.

    The verdict is undecided exactly when the interval holds 0, and exactly when p is at least alpha.
    """

    verdict: Verdict = "undecided"
    delta: float | None = None
    """Candidate minus baseline, over the scored trials. None if no test has one on both sides."""
    interval: tuple[float, float] | None = None
    """It spans both extremes of the errors, and p is that of the less favourable."""
    p_value: float | None = None
    paired_tests: int = 0
    method: Method | None = None
    units: int = 0
    """How many independent units the tests make, where a cluster is one."""
    extremes: tuple[float, float] | None = None
    """The lowest and the highest delta that the errors allow, if there are errors."""
    detectable: float | None = None
    """The smallest change that this many tests find four times in five."""
    tests_to_settle: int | None = None
    """How many tests in all would do so for a change of the size seen."""
    settled_after: int | None = None
    """How many tests the sequential test took to reach its verdict, if it did."""
    pairs: Sequence[PairedTest] = ()
    """The evidence, tests with nothing but errors included."""
    measure: Measure = PASS_RATE
    means: tuple[float, float] | None = None
    """The baseline's and the candidate's, over the tests that `delta` covers."""
    changed_units: int = 0
    """How many units differ between the sides."""
    baseline_crashes: int = 0
    """How many of the baseline's trials crashed, if that is why a gain is undecided. See `crashes`."""
    withheld_for: Literal["bias", "tries"] | None = None
    """What about the choice of the results took a verdict away, if anything did. See `selection`."""
    samples: tuple[Sample, Sample] | None = None
    """The baseline's and the candidate's, which are the evidence in place of `pairs` if the tests are not paired."""

    @property
    def tests(self) -> int:
        """How many tests `delta` covers. Those of two samples are added up."""
        return sum(sample.tests for sample in self.samples) if self.samples else self.paired_tests

    @property
    def rows(self) -> tuple[Sequence[TestResults], Sequence[TestResults]]:
        """The baseline's and the candidate's part of the evidence."""
        if self.samples:
            return self.samples[0].rows, self.samples[1].rows
        return [pair.baseline for pair in self.pairs], [pair.candidate for pair in self.pairs]

    def swapped(self) -> "Difference":
        """The same result, with the baseline and the candidate exchanged."""
        return replace(
            self,
            verdict=_OPPOSITE[self.verdict],
            delta=None if self.delta is None else _negated(self.delta),
            interval=_mirrored(self.interval),
            extremes=_mirrored(self.extremes),
            pairs=[pair.swapped() for pair in self.pairs],
            means=self.means and (self.means[1], self.means[0]),
            samples=self.samples and (self.samples[1], self.samples[0]),
        )


Compare = Callable[[VariantResults, VariantResults, Measure], Difference]
"""Compares a baseline with a candidate, by the test that suits their runs."""


def _negated(value: float) -> float:
    """Minus the value, but never -0.0, which a reply would show with its sign."""
    return 0 - value


def _mirrored(interval: tuple[float, float] | None) -> tuple[float, float] | None:
    if interval is None:
        return None
    low, high = interval
    return _negated(high), _negated(low)


def counts_of(row: TestResults) -> OutcomeCounts:
    """The same as `row.counts`, but cached, for loops over many tests."""
    return _count_outcomes(tuple([trial.outcome for trial in row.trials]))


@functools.lru_cache(maxsize=4096)
def _count_outcomes(outcomes: tuple[Outcome, ...]) -> OutcomeCounts:
    return OutcomeCounts(outcomes.count("passed"), outcomes.count("failed"), outcomes.count("errored"))


def counterpart(results: VariantResults, row: TestResults) -> TestResults | None:
    """The same test in another variant's results. None if it is absent, or has another input there."""
    other = results.get(row.id)
    return other if other is not None and other.input_hash == row.input_hash else None


class _TalliedPair(NamedTuple):
    pair: PairedTest
    tallies: tuple[Tally, Tally]
    """The baseline's and the candidate's."""


_Unit = list[_TalliedPair]


def _pairs(baseline: VariantResults, rows: Iterable[TestResults], measure: Measure) -> Iterator[_TalliedPair]:
    for row in rows:
        other = counterpart(baseline, row)
        if other is None:
            continue
        before = measure.tally(other)
        after = measure.tally(row)
        if before.trials and after.trials:
            yield _TalliedPair(PairedTest(other, row, counts_of(other), counts_of(row)), (before, after))


def paired_tests(baseline: VariantResults, candidate: VariantResults, measure: Measure) -> list[PairedTest]:
    """The tests that have a value of the measure on both sides, or ought to."""
    return [test.pair for test in _pairs(baseline, candidate.values(), measure)]


def units_in_drawn_order(candidate: VariantResults, baseline: VariantResults) -> Iterator[list[TestResults]]:
    """The candidate's units in the order drawn, up to the first that still waits for a result on either side."""
    ordered = sorted(candidate.values(), key=lambda row: row.position)
    for _, group in itertools.groupby(ordered, key=lambda row: row.unit):
        rows = list(group)
        for row in rows:
            other = counterpart(baseline, row)
            trials = row.trials + other.trials if other else row.trials
            if "pending" in [trial.outcome for trial in trials]:
                return
        yield rows


def change(before: OutcomeCounts, after: OutcomeCounts) -> float | None:
    """The change in one test's pass rate over its scored trials. None unless both sides have some."""
    scored_before = counted_trials(before)
    scored_after = counted_trials(after)
    if not scored_before or not scored_after:
        return None
    return after.passed / scored_after - before.passed / scored_before


def difference(
    baseline: VariantResults,
    candidate: VariantResults,
    stopping: StoppingRule | None = None,
    measure: Measure = PASS_RATE,
) -> Difference:
    """Compare two variants on the tests that they share.

    Give the stopping rule if the candidate's run had one, since a fixed-sample test is not valid after early stopping.
    """
    if stopping is not None:
        return _sequential_difference(baseline, candidate, measure, stopping.alpha)
    units: dict[str | int, _Unit] = {}
    for test in _pairs(baseline, candidate.values(), measure):
        units.setdefault(test.pair.candidate.unit, []).append(test)
    return _infer(list(units.values()), measure, anytime_alpha=None)


def _sequential_difference(
    baseline: VariantResults, candidate: VariantResults, measure: Measure, alpha: float
) -> Difference:
    """Replay the sequential test over the units in the order drawn."""
    test = SequentialTest(alpha)
    units: list[_Unit] = []
    units_to_verdict = 0
    for rows in units_in_drawn_order(candidate, baseline):
        if unit := list(_pairs(baseline, rows, measure)):
            units.append(unit)
            if not test.verdict:
                test.add_extremes([scaled_extremes(*tallies, measure, measure.span) for _, tallies in unit])
                units_to_verdict = len(units)
    result = _infer(units, measure, anytime_alpha=alpha)
    if not test.verdict:
        return result
    # The test is valid at every moment, so later results may sharpen its verdict but cannot take it back.
    if result.verdict != _oriented(test.verdict, measure):
        result = _infer(units[:units_to_verdict], measure, anytime_alpha=alpha)
    return replace(result, settled_after=test.tests)


def _infer(units: list[_Unit], measure: Measure, *, anytime_alpha: float | None) -> Difference:
    """The fixed-sample result, or with an alpha the anytime-valid one, in which every unit weighs alike."""
    anytime = anytime_alpha is not None
    tallies = [tuple([test.tallies for test in unit]) for unit in units]
    differences = Differences.of(tallies, measure, units_weigh_alike=anytime)
    pairs = [test.pair for unit in units for test in unit]
    if not differences.scored:
        return Difference(pairs=pairs, measure=measure)

    scale = differences.scale
    # Adding 0.0 turns -0.0 into 0.0.
    delta = round(paired.mean_of(differences.scored), _DELTA_DIGITS) * scale + 0.0
    method = _method(differences, measure, anytime=anytime)
    least_rise, p_rise = _test_above_zero(differences.lowest, measure, method, anytime_alpha)
    least_fall, p_fall = _test_above_zero(differences.negated_highest, measure, method, anytime_alpha)
    lowest_delta = measure.without_noise(paired.mean_of(differences.lowest) * scale)
    highest_delta = _negated(measure.without_noise(paired.mean_of(differences.negated_highest) * scale))
    before, after = differences.means
    result = Difference(
        verdict=verdict_of(least_rise, least_fall, measure),
        delta=delta,
        interval=(min(least_rise * scale, delta), max(_negated(least_fall * scale), delta)),
        p_value=min(p_rise, p_fall),
        paired_tests=differences.scored_tests,
        method=method,
        units=len(units),
        extremes=(lowest_delta, highest_delta) if differences.has_errors else None,
        pairs=pairs,
        measure=measure,
        means=(measure.without_noise(before), measure.without_noise(after)),
        changed_units=differences.changed_units,
    )
    if result.verdict != "undecided":
        return result
    least_favourable = differences.lowest if delta >= 0 else differences.negated_highest
    # The other tests allow for a change of the whole span, and so need as much evidence as if there were one.
    flip = differences.typical_change if method == "paired t-test" else 1.0
    detectable, tests_to_settle = power_of(differences.scored, least_favourable, flip=flip, anytime=anytime)
    return replace(result, detectable=detectable and detectable * scale, tests_to_settle=tests_to_settle)


def verdict_of(least_rise: float, least_fall: float, measure: Measure) -> Verdict:
    """The verdict from the lower confidence limits of a rise and of a fall."""
    if least_rise > 0:
        return _oriented("better", measure)
    return _oriented("worse", measure) if least_fall > 0 else "undecided"


def _oriented(verdict: Verdict, measure: Measure) -> Verdict:
    return _OPPOSITE[verdict] if measure.lower_is_better else verdict


def _method(differences: Differences, measure: Measure, *, anytime: bool) -> Method:
    if anytime:
        return "anytime-valid"
    only_flips = paired.all_or_nothing(differences.lowest) and paired.all_or_nothing(differences.negated_highest)
    if only_flips and measure.is_bounded:
        return "sign test" if measure.kind == "win_rate" else "exact McNemar"
    # With unequal repetitions the differences of equal agents are skewed, which misleads a t-test.
    return "paired score test" if measure.is_rate or differences.has_unequal_trials else "paired t-test"


def _test_above_zero(
    units: Units, measure: Measure, method: Method, anytime_alpha: float | None
) -> tuple[float, float]:
    """The lower confidence limit of the mean difference, and the p-value for its being positive."""
    if anytime_alpha:
        draws = {value: times for (value, _), times in units.items()}
        limit = sequential.lower_end(draws, anytime_alpha)
        p_value = sequential.p_above_zero(draws)
    else:
        limit = paired.lower_end(units) if measure.is_bounded else lower_limit(units, floor=unseen_floor(units))
        p_value = paired.t_test_p(units) if method == "paired t-test" else paired.p_above_zero(units)
    return limit_that_agrees(limit, is_significant=p_value < (anytime_alpha or ALPHA)), p_value


def limit_that_agrees(limit: float, *, is_significant: bool) -> float:
    """A lower confidence limit, moved to the side of 0 that the p-value says, since that is the more exact."""
    return max(limit, _JUST_ABOVE_ZERO) if is_significant else min(limit, 0.0)


# The cache holds every pair of counts that a run with the most repetitions and no errors can give.
@functools.lru_cache(maxsize=16_384)
def kind_of_change(before: OutcomeCounts, after: OutcomeCounts) -> Kind:
    """How far the change in one test can be believed.

    - real: Fisher's exact test tells the sides apart. For repeated trials that all went one way and then all the
      other, one-sided will do, which takes three of each.
    - unconfirmed: it flipped, but in too few trials.
    - flaky: a side has both passes and failures, and the change could be chance.
    """
    is_mixed = any(side.passed and side.failed for side in (before, after))
    if is_mixed:
        return "real" if fisher_p(before, after) < ALPHA else "flaky"
    is_repeated = counted_trials(before) > 1 and counted_trials(after) > 1
    return "real" if is_repeated and fisher_p(before, after) <= 2 * ALPHA else "unconfirmed"


@functools.lru_cache(maxsize=16_384)
def fisher_p(before: OutcomeCounts, after: OutcomeCounts) -> float:
    """Fisher's exact test of passes against failures, made two-sided by doubling the tail of the change seen."""
    from scipy.stats import fisher_exact

    improved = before.passed * after.failed < after.passed * before.failed
    table = [[before.passed, before.failed], [after.passed, after.failed]]
    one_sided = float(fisher_exact(table, alternative="less" if improved else "greater").pvalue)
    # Some tables give exactly 0.05, which a rounding error must not make significant.
    return round(2 * one_sided, _SUM_DIGITS)
