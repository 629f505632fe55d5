"""Comparing two expressions with math-verify. It runs in a worker process, since SymPy cannot be interrupted."""

import logging
from typing import Any

import math_verify
import sympy
from latex2sympy2_extended import NormalizationConfig

_PRECISION = 50
_DECIMAL_TOLERANCE = sympy.Rational(5, 10**6)
"""How far, as a share of the value, a decimal may be from the exact number that it stands for."""
_EXACT_TOLERANCE = sympy.Rational(1, 10**40)
_AS_GOOD_AS_ZERO = sympy.Rational(1, 10**100)

# It warns that it has no time limit of its own.
logging.getLogger("math_verify").setLevel(logging.ERROR)
_WHOLE_BOX = math_verify.LatexExtractionConfig(
    boxed_match_priority=0,
    # Its list of units has letters such as m and t, so it would read 2t as 2.
    normalization_config=NormalizationConfig(basic_latex=True, units=False, malformed_operators=True, boxed="all"),
)


def compare(reference: str, answer: str) -> str:
    """One of "equal", "different", "unreadable_reference" and "unreadable_answer"."""
    right = _parse(reference)
    if right is None:
        return "unreadable_reference"
    given = _parse(answer) if answer else None
    if given is None:
        return "unreadable_answer"
    is_equal = math_verify.verify(right, given, timeout_seconds=None) and not _differ(right, given)
    return "equal" if is_equal else "different"


def _parse(latex: str) -> Any:
    parsed = math_verify.parse(
        f"\\boxed{{{latex}}}",
        [_WHOLE_BOX],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    return parsed[0] if parsed else None


def _differ(right: Any, given: Any) -> bool:
    """Whether numbers in the two differ. math-verify rounds to six places, so it takes all tiny numbers for equal."""
    right, given = (side.rhs if isinstance(side, sympy.Eq) else side for side in (right, given))
    if isinstance(right, sympy.FiniteSet) and isinstance(given, sympy.FiniteSet):
        return any(all(_differ(item, other) for other in given.args) for item in right.args)
    if (right_items := _items(right)) and len(right_items) == len(given_items := _items(given)):
        return any(map(_differ, right_items, given_items))
    # A percentage is left unevaluated, since it may stand for its number or for a hundredth of it.
    if not all(_is_number(side) and not side.has(sympy.UnevaluatedExpr) for side in (right, given)):
        return False
    right_value, given_value = (side.doit().evalf(_PRECISION) for side in (right, given))
    if not (right_value.is_finite and given_value.is_finite):
        return False
    is_decimal = right.has(sympy.Float) or given.has(sympy.Float)
    tolerance = _DECIMAL_TOLERANCE if is_decimal else _EXACT_TOLERANCE
    # SymPy cannot always tell that an expression is exactly zero, and then gives a tiny number for it.
    return bool(abs(right_value - given_value) > max(tolerance * abs(right_value), _AS_GOOD_AS_ZERO))


def _items(value: Any) -> list[Any]:
    """The items of a tuple or a matrix, or the ends of an interval."""
    if isinstance(value, sympy.Interval):
        return [value.start, value.end]
    return list(value) if isinstance(value, sympy.Tuple | sympy.MatrixBase) else []


def _is_number(value: Any) -> bool:
    return isinstance(value, sympy.Expr) and bool(value.is_number)
