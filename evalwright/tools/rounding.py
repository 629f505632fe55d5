"""How replies round their figures. Only replies do: what is stored, compared or gated keeps its full precision.

| Kind of figure                      | Rule                 | Why                                                 |
|-------------------------------------|----------------------|-----------------------------------------------------|
| A rate or a kappa, or its ends      | 6 decimal places     | One trial in the largest run still shows            |
| A mean score or metric, or its ends | 7 significant digits | A metric may be of any size                         |
| A p-value                           | 6 significant digits | It can be tiny, and is never rounded to 0           |
| A difference, or its ends           | 6 significant digits | Rounding never moves an interval's end onto 0       |
| Dollars                             | 10 decimal places    | A token can cost a small fraction of a cent         |
| Milliseconds, and a mean of tokens  | 1 decimal place      | More would be noise                                 |

None, which means unknown, stays None. No result is -0.0. A reply that was released with another precision passes
that as `places` or `digits`.

An interval that only just excludes 0 has an end with a sign but no meaningful digits. A reply gives that end as one
unit in the last place of the other end, and text for people gives it as ">0" or "<0".
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from evalwright.core.figures import in_full

_RATE_PLACES = 6
_DOLLAR_PLACES = 10
_MEAN_PLACES = 1
_SIGNIFICANT_DIGITS = 6
_SCORE_DIGITS = 7
_DIGITS_FOR_PEOPLE = 4
_ALL_DIGITS = 17

Figure = TypeVar("Figure", bound=float | None)
"""A number, or a number that may be unknown. The result is None only if the argument can be."""


def rate(value: Figure, *, places: int = _RATE_PLACES) -> Figure:
    return to_places(value, places)


def rate_interval(interval: Iterable[float], *, places: int = _RATE_PLACES) -> list[float]:
    return [rate(end, places=places) for end in interval]


def score(value: Figure) -> Figure:
    return to_digits(value, _SCORE_DIGITS)


def p_value(value: Figure) -> Figure:
    return to_digits(value)


def difference(value: Figure, *, places: int | None = None) -> Figure:
    return to_digits(value) if places is None else to_places(value, places)


def difference_interval(interval: Iterable[float] | None, *, places: int | None = None) -> list[float] | None:
    if interval is None:
        return None
    ends = [difference(end, places=places) for end in interval]
    least = _last_place(max(map(abs, ends)), _SIGNIFICANT_DIGITS)
    return [math.copysign(max(abs(end), least), end) if end else end for end in ends]


def _last_place(size: float, digits: int) -> float:
    """What the last of so many significant digits is worth, in a number of this size."""
    if not 0 < size < math.inf:
        return 0.0
    return float(f"1e{math.floor(math.log10(size)) + 1 - digits}")


def dollars(value: Figure, *, digits: int | None = None) -> Figure:
    return to_places(value, _DOLLAR_PLACES) if digits is None else to_digits(value, digits)


def milliseconds(value: Figure, *, digits: int | None = None) -> Figure:
    return to_places(value, _MEAN_PLACES) if digits is None else to_digits(value, digits)


def tokens(value: Figure, *, digits: int | None = None) -> Figure:
    return to_places(value, _MEAN_PLACES) if digits is None else to_digits(value, digits)


def for_people(value: float, *, threshold: float | None = None) -> float:
    """A figure for text that people read: four significant digits, or all of those before the point.

    It gets more where it would otherwise read as 1, or as reaching a threshold that it misses.
    """
    whole_digits = len(str(int(abs(value))))
    marks = [-1, 1] if threshold is None else [-1, 1, threshold]
    for digits in range(max(_DIGITS_FOR_PEOPLE, whole_digits), _ALL_DIGITS):
        rounded = to_digits(value, digits)
        if all((rounded < mark, rounded > mark) == (value < mark, value > mark) for mark in marks):
            return int(rounded) if digits == whole_digits else rounded
    return value


def text_for_people(value: float) -> str:
    """`for_people` as text, without a trailing ".0"."""
    return as_written(for_people(value)).removesuffix(".0")


def as_written(value: Any) -> str:
    """A value as text. A number gets no needless exponent."""
    return in_full(str(value)) if isinstance(value, float) else str(value)


def interval_for_people(low: float, high: float, *, write: Callable[[float], str] = text_for_people) -> list[str]:
    """An interval's ends as text. One that is not 0, but is too near it to show beside the other, keeps its side."""
    least = _last_place(max(abs(low), abs(high)), _DIGITS_FOR_PEOPLE)

    def text_of(end: float) -> str:
        if 0 < abs(end) < least:
            return ">0" if end > 0 else "<0"
        return write(end)

    return [text_of(low), text_of(high)]


def check_for_people(check: dict[str, Any]) -> Any:
    """The value of a gate's check, for text that people read."""
    value = check["value"]
    if not isinstance(value, float):
        return value
    threshold = check["threshold"]
    return for_people(value, threshold=threshold if isinstance(threshold, int | float) else None)


def to_places(value: Figure, places: int) -> Figure:
    """Round to decimal places. Adding 0.0 turns -0.0 into 0.0."""
    if value is None:
        return value
    return cast(Figure, round(value, places) + 0.0)


def to_digits(value: Figure, digits: int = _SIGNIFICANT_DIGITS) -> Figure:
    """Round to significant digits."""
    if value is None:
        return value
    return cast(Figure, float(f"{value:.{digits}g}") + 0.0)
