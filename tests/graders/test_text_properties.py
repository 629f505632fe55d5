"""Properties of reading a number from a text, and of token F1."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalwright.graders.numeric import last_number
from evalwright.graders.text import token_f1


@given(
    st.decimals(-(10**12), 10**12, places=3),
    st.sampled_from(["{:f}", "{:,f}", "**{:,f}**.", "({:f})", "{:f}%", "\\boxed{{{:f}}}", "{:e} m"]),
    st.sampled_from(["", "3 + 4 = ", "From 1,2,3 we get ", "A:\n"]),
)
def test_a_number_is_read_back_however_it_is_written(number, form, before):
    assert last_number(before + form.format(number)).value == Fraction(number)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("10-5", 5),
        ("pages 3–7", 7),
        ("COVID-19", 19),
        ("a loss of -$5", -5),
        ("x = −2", -2),
        ("1,2,3", 3),
        ("1,2345", Fraction(12345, 10000)),
        ("1{,}250", 1250),
        ("about .5", Fraction(1, 2)),
        ("wait...5", 5),
        ("3/4 cup", Fraction(3, 4)),
        ("on 12/25/2026", None),
        ("2 eggs", 2),
        ("\\boxed{\\frac{1}{2}}", Fraction(1, 2)),
        ("1 1/2 cups", Fraction(3, 2)),
        ("Rs 1,00,000", 100_000),
    ],
)
def test_last_number(text, value):
    assert last_number(text).value == value


@given(st.text(), st.text())
def test_token_f1_is_a_symmetric_share(left, right):
    assert 0 <= token_f1(left, right) == token_f1(right, left) <= token_f1(left, left) == 1
