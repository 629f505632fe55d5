"""The numeric grader, and finding the number that a text gives as its answer."""

import re
from collections import deque
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar

from pydantic import Field

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.text import clip, quote, tail
from evalwright.graders import final_answer
from evalwright.graders.base import Context, Finding, ValueGrader
from evalwright.graders.numbers import Number, numbers_in
from evalwright.graders.text import empty_subject

_NEAR_CHARS = 2_000
_SEARCHED_CHARS = (_NEAR_CHARS, 100_000)
_AROUND_BARE_NUMBER = " \t\r\n*$€£¥₹%"
_POWERS_OF_TEN = {10**power for power in range(1, 10)}
# What shows that a value's last number is only one term of an expression, or one item of a list, a range or a date.
_BEFORE_TERM = re.compile(r"(?:\d[a-z )}]{0,2}(?:[-+*,;/\u00d7\u2013]|\\pm|\\times|\\cdot)|\b[a-z] ?[-+*])[ ($]{0,3}$")
_AFTER_TERM = re.compile(r"[a-z]? ?[-+*] ?(?:[a-z]\b|\\[a-z])")


def last_number(text: str) -> Number | None:
    """The last number in a text, which may be a fraction or a power, or have a sign, separators or an exponent."""
    # The end of a long text is enough to search, if it has a number that does not reach back to the cut.
    for length in (*_SEARCHED_CHARS, len(text)):
        start = max(0, len(text) - length)
        last = deque(numbers_in(text, start), maxlen=1)
        if start == 0:
            return last[0] if last else None
        if last and last[0].start > start + length // 10:
            return last[0]
    return None


def labelled_number(text: str) -> Number | None:
    """The number that a text boxes, or else the one after its last "Answer:" or the like, if there is one."""
    for mark in reversed(final_answer.boxed(text) or final_answer.labelled(text)):
        # An answer may show its working, as in "3 + 4 = 7", and go on to explain itself.
        statement = re.split(r"[.,;] | \(| because | since ", mark.text)[0]
        if re.search(r"^not\b|\d or \W?\d", statement):
            return None
        if number := next(numbers_in(statement.rpartition("=")[2]), None):
            return number
    return None


def allowed_difference(target: Fraction, tolerance: float, relative_tolerance: float) -> Fraction:
    """How far a number may be from the target."""
    # Going through str keeps a tolerance of 0.1 exactly one tenth.
    return max(Fraction(str(tolerance)), Fraction(str(relative_tolerance)) * abs(target))


def far_from(number: float | Fraction) -> int:
    """A number that no sensible tolerance takes for this one."""
    return abs(int(number)) * 10 + 100


class Numeric(ValueGrader):
    """Passes if the last number in the output equals the last number in the value, or is within a tolerance of it."""

    example: ClassVar[dict[str, Any]] = {"type": "numeric", "value": 3.14, "tolerance": 0.01}

    tolerance: float = Field(0, ge=0, description="How far the number may be from the right one.")
    relative_tolerance: float = Field(
        0, ge=0, description="How far the number may be from the right one, as a share of the right one."
    )
    prefer_labelled: bool = Field(
        False,
        description='Whether to take a boxed number, or one that follows "Answer:", in preference to the last number.',
    )

    def _target(self, test: TestSpec) -> tuple[Number, Fraction]:
        """The right number, and its value."""
        wanted = self.wanted(test)
        if isinstance(wanted, dict) or (isinstance(wanted, list) and len(wanted) > 1):
            raise Refusal(f"the value should be one number, or text that ends in one, got {quote(wanted)}")
        text = jsontext.as_text(wanted)
        number = last_number(text)
        if number is None:
            raise Refusal(f"there is no number in {quote(wanted)}")
        end = number.start + len(number.text)
        if number.value is None or _BEFORE_TERM.search(text[: number.start][-20:]) or _AFTER_TERM.match(text, end):
            raise Refusal(f"{quote(tail(text, 40))} does not end in one plain number; grade it with math or equals")
        return number, number.value

    def check_test(self, test: TestSpec) -> None:
        self._target(test)

    def wrong_number(self, test: TestSpec) -> int | None:
        number = last_number(jsontext.as_text(self.wanted(test)))
        if number is None:
            return None
        return far_from(number.value or 0)

    def can_grade_fragment(self, output: str) -> bool:
        """The last number of unfinished working is not its result, so only a bare number counts."""
        number = last_number(output)
        return number is not None and output.strip(_AROUND_BARE_NUMBER) == number.text

    async def grade(self, context: Context) -> Finding:
        right, target = self._target(context.test)
        output = context.output
        allowed = allowed_difference(target, self.tolerance, self.relative_tolerance)
        wanted = f"{right.text} ± {Decimal(allowed.numerator) / allowed.denominator:.6g}" if allowed else right.text
        got = (labelled_number(output) if self.prefer_labelled else None) or last_number(output)
        if got is None:
            subject = empty_subject(output) or "no number"
            return Finding(False, wanted, f"no number in {quote(output)}", subject=subject)
        shown = f"{clip(got.text, 30)} in {quote(tail(output.strip(), 40))}"
        if got.value is None:
            return Finding(False, wanted, f"{shown}, which is not one plain number", subject="not a plain number")
        # A question may ask for millions, so a scale counts only where both sides have one.
        value = got.value * got.scale / right.scale if got.scale and right.scale else got.value
        if abs(value - target) <= allowed:
            return Finding(True, wanted, shown)
        if not self.prefer_labelled and (labelled := labelled_number(output)) and labelled.value == target != got.value:
            shown += " (prefer_labelled: true takes the labelled answer)"
        return Finding(False, wanted, shown, subject=_how_wrong(value, target, output))


def _how_wrong(got: Fraction, target: Fraction, output: str) -> str:
    """The subject of a failure, which says how the number is wrong."""
    if got == -target:
        return "wrong sign"
    if got and target and max(got / target, target / got) in _POWERS_OF_TEN:
        return "off by a power of ten"
    if abs(got - target) <= abs(target) / 100:
        return "off by one percent or less"
    if any(number.value == target for number in numbers_in(output[-_NEAR_CHARS:])):
        return "the right number is there, but not last"
    return "too high" if got > target else "too low"
