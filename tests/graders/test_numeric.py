"""The numeric grader reads numbers whole, however they are written."""

import pytest
from support.records import check_verdicts

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.graders import parse_grader

ANSWER_FIRST = "**Answer: 18**\n\nShe earns that in 1 day."
PIECE = "not one plain number"
CASES = [
    ("3,50", "Es kostet 7,50 €", "got 7,50"),
    ("3.5", "Es kostet 3,50 €", None),
    ("1234.56", "1.234,56 €", None),
    ("1234.5", "1 234,5", None),
    ("0.125", "0,125", None),
    ("1234567", "1.234.567", None),
    ("5 000", "2 000", "got 2 000"),
    ("5000", "5\u00a0000", None),
    ("12000", "$12\\,000$", None),
    ("70000", "\\$70,\\!000", None),
    ("1000000", "CHF 1'000'000", None),
    ("2 x 10^3", "7 x 10^3", "got 7 x 10^3"),
    ("2000", "$2 \\times 10^{3}$", None),
    ("0.002", "2×10⁻³", None),
    ("1024", "2^{10}", None),
    ("3", "2^3", "got 2^3"),
    ("2", "2½ cups", "got 2½"),
    ("0.5", "½", None),
    ("2.5", "2\\frac{1}{2}", None),
    ("0.5", "\\frac12", None),
    ("2", "3 / 2", "got 3 / 2"),
    ("25", "\\boxed{25} \\text{ cm}^2", None),
    ("25", "25 m^2", None),
    ("9.8", "9.8 m/s^2", None),
    ("30", "30^\\circ", None),
    ("5", "$5/hour", None),
    ("5", "It is _5_", None),
    ("5", "$5 million", None),
    ("5 million", "5 billion", "wanted 5"),
    *[
        ("2", output, PIECE)
        for output in (
            *("\\frac{\\sqrt{5}}{2}", "\\frac{2}{x}", "\\sqrt{2}", "√2", "sqrt(x + 2)", "2\\pi", "\\pi/2", "x^2"),
            *("2^n", "x_2", "1.5/2", "3:2", "v1.4.2", "e^{x+2}"),
        )
    ],
    ("18", ANSWER_FIRST, "prefer_labelled: true"),
]
LABELLED = [
    (ANSWER_FIRST, None),
    ("\\boxed{18}\nCheck: 18 / 2 = 9", None),
    ("The answer is 9 * 2 = 18, since 9 eggs sell for 2.", None),
    ("If the answer is 20, 2 are over. The answer is:\n18\nThat took 3 steps.", None),
    ("She makes 18", None),
    ("Answer: 18\nNo, wait.\nFinal answer: 20, not 18", "got 20"),
    ("Answer: 18 or 20", "got 20"),
    ("The answer is not 18. It is 20.", "got 20"),
    ("\\boxed{\\sqrt{18}}", PIECE),
]


async def test_numbers_are_read_whole(user):
    cases = [({"type": "numeric", "value": value}, output, reason) for value, output, reason in CASES]
    labelled = {"type": "numeric", "value": 18, "prefer_labelled": True}
    await check_verdicts(user, cases + [(labelled, output, reason) for output, reason in LABELLED])


@pytest.mark.parametrize(
    "value", ["\\frac{\\sqrt{3}}{2}", "x + 5", "2x - y", "3\\pi", "12:30", "2024-01-05", "(3, 4)", "10-20", "1.2.3"]
)
def test_a_value_that_is_not_one_number_is_refused(value):
    with pytest.raises(Refusal, match="does not end in one plain number"):
        parse_grader({"type": "numeric"}).check_test(TestSpec(name="t", input="q", expected=value))
