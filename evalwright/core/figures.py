"""Writing numbers for a reader. Python writes 0.00002 as 2e-05, and to four digits it writes 12345 as 1.234e+04."""

import re
from decimal import Decimal

_SMALLEST_IN_FULL = 1e-10
_LARGEST_IN_FULL = 1e16
"""Beyond these two, an exponent is easier to read than a row of zeros."""
_HAS_NEGATIVE_EXPONENT = re.compile(r"\de-\d")
_STRING_OR_SMALL_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|(?P<number>\d++(?:\.\d++)?e-\d+)')


def figure(value: float, digits: int = 6) -> str:
    """A number to so many significant digits, or to all of those before the point."""
    if not _SMALLEST_IN_FULL <= abs(value) < _LARGEST_IN_FULL:
        # Adding 0.0 turns -0.0 into 0.0.
        return f"{value + 0.0:.{digits}g}"
    whole_digits = len(str(int(abs(value))))
    return in_full(f"{value:.{max(digits, whole_digits)}g}")


def figures_apart(one: float, other: float) -> tuple[str, str]:
    """Two numbers as `figure` writes them, or with all their digits if they differ and would read as equal."""
    texts = (figure(one), figure(other))
    if one == other or texts[0] != texts[1]:
        return texts
    return in_full(str(one)), in_full(str(other))


def signed_figure(value: float, digits: int) -> str:
    """`figure`, with a plus sign unless it is negative."""
    return ("" if value < 0 else "+") + figure(value, digits)


def in_full(number: str) -> str:
    """The same number without an exponent, unless it is very small or very large."""
    if not _SMALLEST_IN_FULL <= abs(float(number)) < _LARGEST_IN_FULL:
        return number
    return format(Decimal(number), "f")


def json_in_full(text: str) -> str:
    """JSON text with its numbers written `in_full`. It parses to the same values."""
    if not _HAS_NEGATIVE_EXPONENT.search(text):
        return text
    return _STRING_OR_SMALL_NUMBER.sub(lambda match: in_full(match[0]) if match["number"] else match[0], text)
