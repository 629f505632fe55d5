"""The mean of a measure over tests, with its 95% interval.

The interval is the score interval of `paired`, which allows for an extreme value that the sample happens to lack. A
t interval does not, and so is far too narrow for scores that are nearly always high and now and then 0.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from evalwright.analysis.inference import paired
from evalwright.analysis.inference.paired import Units
from evalwright.analysis.inference.rates import Z_95
from evalwright.analysis.measures import Measure
from evalwright.analysis.variant_results import TestResults

_UNSEEN_RANGES = 2
"""Where there is no scale, an unseen value is taken to lie at most this many times the range beyond those seen."""


@dataclass(frozen=True)
class Mean:
    """The mean of the tests' own means."""

    value: float
    interval: tuple[float, float]
    tests: int


def mean_of(rows: Iterable[TestResults], measure: Measure, *, errors_worst: bool = False) -> Mean | None:
    """The mean over the tests that have a value, or None if none has.

    Missing values are left out, or with `errors_worst` count as the worst that the measure has.
    """
    units = units_of(rows, measure, missing_as=measure.worst if errors_worst else None)
    if not units:
        return None
    interval = (lower_end(units, measure), upper_end(units, measure))
    return Mean(measure.without_noise(paired.mean_of(units)), interval, paired.size_of(units))


def units_of(rows: Iterable[TestResults], measure: Measure, *, missing_as: float | None = None) -> Units:
    """The tests' own means, summed in each independent unit. Missing values are left out, or count as `missing_as`."""
    values_by_unit: dict[str | int, list[float]] = {}
    for row in rows:
        tally = measure.tally(row)
        value = tally.mean_if(missing_as) if missing_as is not None and tally.missing else tally.mean
        if value is not None:
            values_by_unit.setdefault(row.unit, []).append(value)
    return Counter((math.fsum(values), len(values)) for values in values_by_unit.values())


def lower_end(units: Units, measure: Measure, z: float = Z_95) -> float:
    """The lower end of the two-sided interval for a measure's mean. The normal quantile `z` sets its level."""
    floor = measure.lowest if measure.is_bounded else unseen_floor(units)
    if measure.lowest >= 0:
        floor = max(floor, 0.0)
    return lower_limit(units, floor=floor, z=z)


def upper_end(units: Units, measure: Measure, z: float = Z_95) -> float:
    """The other end of the same interval."""
    negated = {(-total, tests): times for (total, tests), times in units.items()}
    floor = -measure.highest if measure.is_bounded else unseen_floor(negated)
    return 0 - lower_limit(negated, floor=floor, z=z)


def unseen_floor(units: Units) -> float:
    """How low a test's value is allowed to be, for a measure that has no scale."""
    values = [total / tests for total, tests in units]
    lowest = min(values)
    seen_range = max(values) - lowest
    return lowest - (_UNSEEN_RANGES * seen_range or abs(lowest) or 1.0)


def lower_limit(units: Units, *, floor: float, z: float = Z_95) -> float:
    """The lower end of the two-sided interval for a mean of values that are never below `floor`."""
    mean = paired.mean_of(units)
    room = mean - floor
    if room <= 0:
        return floor
    # This takes the mean to 0 and the floor to -1, where `paired` expects it.
    rescaled = Counter[tuple[float, int]]()
    for (total, tests), times in units.items():
        rescaled[(total - mean * tests) / room, tests] += times
    return max(floor, mean + room * paired.lower_end(rescaled, z))
