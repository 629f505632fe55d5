"""The fixed-sample test and interval for a mean of paired differences.

The interval inverts a score test whose variance is that of the likeliest distribution on [-1, 1] with the mean in
question. For single trials that is Tango's interval. The distribution may put weight on an extreme that was never
seen, so the interval keeps its width when differences are rare or absent.
"""

import math
import sys
from collections import Counter
from collections.abc import Mapping

from evalwright.analysis.rates import Z_95

Units = Mapping[tuple[float, int], int]
"""How many independent units have each sum of differences and number of tests."""

_EXACT_WORK = 30_000
_TIE = 1e-9


def size_of(units: Units) -> int:
    return sum(tests * times for (_, tests), times in units.items())


def mean_of(units: Units) -> float:
    return math.fsum(total * times for (total, _), times in units.items()) / size_of(units)


def typical_unit(units: Units) -> float:
    """The number of tests in the unit of a test picked at random."""
    return sum(tests**2 * times for (_, tests), times in units.items()) / size_of(units)


def _score(units: Units, mean: float, typical: float) -> float:
    """z² against a true mean this low. It equals the summed excess times the constraint's Lagrange multiplier."""
    gaps = [(total - mean * tests, times) for (total, tests), times in units.items()]
    excess = sum(gap * times for gap, times in gaps)
    if excess <= _TIE:
        return 0.0
    plain = excess / sum(gap * gap * times for gap, times in gaps)
    low, high = 0.0, (1 - 1e-12) / max(typical * (1 + mean), -min(gap for gap, _ in gaps))
    if typical > 1:
        # One large cluster must not speak for many, so the variance is never below the cluster-robust one.
        high = min(high, plain)
    multiplier = high
    if sum(times * gap / (1 + high * gap) for gap, times in gaps) < 0:
        multiplier = min(plain, high / 2)
        for _ in range(60):
            terms = [(gap / (1 + multiplier * gap), times) for gap, times in gaps]
            slope = sum(term * times for term, times in terms)
            step = slope / sum(term * term * times for term, times in terms)
            if abs(step) < 1e-10 * multiplier:
                break
            low, high = (multiplier, high) if slope > 0 else (low, multiplier)
            multiplier = multiplier + step if low < multiplier + step < high else (low + high) / 2
    return multiplier * excess


def lower_end(units: Units) -> float:
    """Of the two-sided 95% interval."""
    low, high, typical = -1.0, mean_of(units), typical_unit(units)
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _score(units, middle, typical) > Z_95**2 else (low, middle)
    return low


def _heads(heads: int, tosses: int) -> float:
    ways = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(tosses - heads + 1)
    return math.exp(ways - tosses * math.log(2))


def _sign_flips(units: Units) -> float | None:
    """The exact two-sided p if each unit's sign were a coin toss, or None if there are too many sums to count."""
    sizes = Counter[float]()
    for (total, _), times in units.items():
        if abs(total) > _TIE:
            sizes[abs(total)] += times
    lost = -sum(total * times for (total, _), times in units.items() if total < -_TIE) + 1e-7
    chances, work = {0.0: 1.0}, 0
    for size, times in sorted(sizes.items(), reverse=True):
        most = min(times, int(lost / size))
        work += len(chances) * (most + 1)
        if work > _EXACT_WORK and len(sizes) > 1:
            return None
        before, chances = chances, {}
        for flips in range(most + 1):
            chance = _heads(flips, times)
            for so_far, weight in before.items():
                if (key := round(so_far + flips * size, 9)) <= lost:
                    chances[key] = chances.get(key, 0.0) + weight * chance
    return 2 * math.fsum(chances.values())


def all_or_nothing(units: Units) -> bool:
    return all(tests == 1 and total in (-1, 0, 1) for total, tests in units)


def p_above_zero(units: Units) -> float:
    """Two-sided, and 1 unless the mean is positive. For single trials it is the exact McNemar test's."""
    score = _score(units, 0.0, typical_unit(units))
    if not score:
        return 1.0
    # Sign flips keep a handful of units from deciding; the score test allows for the skew of unequal repetitions.
    approximate = 0.0 if all_or_nothing(units) else math.erfc(math.sqrt(score / 2))
    return min(1.0, max(_sign_flips(units) or 0.0, approximate, sys.float_info.min))
