"""How replies round their figures."""

import pytest

from evalwright.tools import rounding

RULES = [
    (rounding.rate, 0.000123),
    (rounding.p_value, 0.000123457),
    (rounding.difference, 0.000123457),
    (rounding.dollars, 0.0001234568),
    (rounding.milliseconds, 0.0),
    (rounding.tokens, 0.0),
]


@pytest.mark.parametrize(("rounded", "expected"), RULES)
def test_each_kind_has_its_precision_keeps_none_and_has_no_negative_zero(rounded, expected):
    assert rounded(0.000123456789) == expected
    assert rounded(None) is None
    assert str(rounded(-0.0)) == "0.0"


def test_a_tiny_difference_keeps_its_sign_and_a_tiny_rate_has_none():
    assert rounding.difference_interval((-1e-9, 0.5)) == [-0.000001, 0.5]
    assert str(rounding.rate(-1e-9)) == "0.0"


def test_an_end_that_only_just_excludes_zero_has_no_digits_of_its_own():
    assert rounding.difference_interval((6.144e-13, 0.000812345)) == [0.000000001, 0.000812345]
    assert rounding.difference_interval((0, 0)) == [0, 0]
    assert rounding.interval_for_people(0.000000001, 0.000812345) == [">0", "0.0008123"]
    assert rounding.interval_for_people(-0.5, -0.000001) == ["-0.5", "<0"]
    assert rounding.interval_for_people(0, 0.00002) == ["0", "0.00002"]
