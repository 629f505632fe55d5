"""A judge's pass rate, corrected for the errors that a random sample of labels shows.

Both intervals combine Wilson intervals of their parts, by the method of variance estimates recovery (MOVER).
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.analysis.review.agreement import Proportion, RatingPair, proportion, true_rate

MIN_TESTS = 20
"""The fewest labelled tests from which a rate is corrected."""
_GRID_STEPS = 10**7
_ROOT_TOLERANCE = 1e-15


@dataclass(frozen=True)
class CorrectedEstimate:
    """The pass rate that labels on every trial would give, with its 95% interval."""

    value: float
    interval: tuple[float, float]


class CannotEstimate(Exception):
    """The labels give no corrected rate. The message says why."""


def from_own_sample(judged: Proportion, sample: Sequence[RatingPair]) -> CorrectedEstimate:
    """Correct the judged pass rate from a labelled sample of the very trials that were judged.

    It is post-stratification: the labels' pass rate among the judge's passes and among its fails, each weighted by how
    often the judge gave that verdict.
    """
    sample = _weighted_by_test(sample)
    among_passes = _labelled_pass_rate(sample, judge_passed=True)
    among_fails = _labelled_pass_rate(sample, judge_passed=False)
    strata = []
    for rate, weight, verdict in ((among_passes, judged.value, "passed"), (among_fails, 1 - judged.value, "failed")):
        if rate:
            strata.append((weight, rate))
        elif weight:
            raise CannotEstimate(f"the random sample has no output that the judge {verdict}; label more")
    value = math.fsum(weight * rate.value for weight, rate in strata)

    # The judged rate is uncertain too, and matters as far as the two strata differ.
    rate_if_passed = among_passes.value if among_passes else 1
    rate_if_failed = among_fails.value if among_fails else 0
    margins = _margins([*strata, (rate_if_passed - rate_if_failed, judged)])
    return CorrectedEstimate(value, interval=(max(0.0, value - margins.below), min(1.0, value + margins.above)))


def from_other_sample(judged: Proportion, sample: Sequence[RatingPair]) -> CorrectedEstimate:
    """Correct the judged pass rate from a labelled sample of other outputs, with the Rogan-Gladen estimator.

    It takes the judge to have the same TPR and TNR on both.
    """
    sample = _weighted_by_test(sample)
    tpr = true_rate(sample, label=True)
    tnr = true_rate(sample, label=False)
    if tpr is None or tnr is None:
        raise CannotEstimate(f"the random sample has no output labelled {'fail' if tpr else 'pass'}; label more")
    youden_j = tpr.value + tnr.value - 1
    if youden_j <= _margins([(1, tpr), (1, tnr)]).below:
        raise CannotEstimate("the random sample does not show that the judge is better than chance")

    def excess(rate: float) -> tuple[float, float]:
        """The interval for how much more the judge passed than it would at this true rate. Both ends fall with it."""
        centre = judged.value - rate * tpr.value - (1 - rate) * (1 - tnr.value)
        margins = _margins([(1, judged), (-rate, tpr), (1 - rate, tnr)])
        return centre - margins.below, centre + margins.above

    def least_excess(rate: float) -> float:
        return excess(rate)[0]

    def most_excess(rate: float) -> float:
        return excess(rate)[1]

    if most_excess(0) < 0 or least_excess(1) > 0:
        raise CannotEstimate(
            "no true pass rate fits both these verdicts and the judge's error rates on the labelled outputs; label a "
            "random sample of this run"
        )
    estimate = (judged.value + tnr.value - 1) / youden_j
    # The interval inverts a test, since that ratio is far from normal when the labels are few.
    return CorrectedEstimate(min(1.0, max(0.0, estimate)), interval=(_root(least_excess), _root(most_excess)))


def from_labels_alone(sample: Sequence[RatingPair]) -> CorrectedEstimate:
    """The pass rate of a labelled sample of the very trials, for when it cannot show how the judge errs."""
    labelled = proportion((pair.unit, bool(pair.label), pair.weight) for pair in _weighted_by_test(sample))
    assert labelled
    return CorrectedEstimate(labelled.value, labelled.interval)


def _labelled_pass_rate(sample: Sequence[RatingPair], *, judge_passed: bool) -> Proportion | None:
    """How often the label is a pass, among the outputs to which the judge gave this verdict."""
    return proportion((pair.unit, bool(pair.label), pair.weight) for pair in sample if pair.judge == judge_passed)


def _root(falling: Callable[[float], float]) -> float:
    """Where a falling function crosses zero between 0 and 1, rounded up to seven decimals, or else the nearer end."""
    from scipy.optimize import brentq

    if falling(0.0) <= 0:
        return 0.0
    if falling(1.0) > 0:
        return 1.0
    root = float(brentq(falling, 0.0, 1.0, xtol=_ROOT_TOLERANCE))
    return math.ceil(root * _GRID_STEPS) / _GRID_STEPS


def _weighted_by_test(sample: Sequence[RatingPair]) -> list[RatingPair]:
    """The sample, weighted so that tests count alike, as they do in the pass rate. It must have enough tests."""
    trials_by_test = Counter(pair.test for pair in sample)
    if len(trials_by_test) < MIN_TESTS:
        raise CannotEstimate(f"it needs a labelled random sample of {MIN_TESTS} tests, and has {len(trials_by_test)}")
    return [pair._replace(weight=1 / trials_by_test[pair.test]) for pair in sample]


class _Margins(NamedTuple):
    below: float
    above: float


def _margins(terms: Sequence[tuple[float, Proportion]]) -> _Margins:
    """How far a weighted sum of independent proportions may lie below and above its estimate, by MOVER."""
    downward = []
    upward = []
    for weight, part in terms:
        # A negative weight turns a part's interval round.
        shifts = [weight * (end - part.value) for end in part.interval]
        downward.append(min(shifts))
        upward.append(max(shifts))
    return _Margins(below=math.hypot(*downward), above=math.hypot(*upward))
