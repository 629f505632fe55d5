"""Figures in the text that commands print."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalwright.cli.operations import show
from evalwright.cli.output import summary_line
from evalwright.tools.rounding import for_people, text_for_people


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.666667, "0.6667"), (123456.7, "123457"), (0.0001234567, "0.0001235"), (0.999996, "0.999996"), (2.0, "2.0")],
)
def test_a_figure_has_four_digits_unless_it_needs_more(value, shown):
    assert str(for_people(value)) == shown


@given(st.floats(0, 10), st.floats(-1e-3, 1e-3))
def test_a_value_stays_on_its_side_of_a_threshold(threshold, distance):
    value = threshold + distance
    shown = for_people(value, threshold=threshold)
    assert (shown < threshold, shown > threshold) == (value < threshold, value > threshold)


def test_one_failure_in_many_does_not_read_as_none():
    counts = {"passed": 9_999, "failed": 1, "errored": 0, "ungraded": 0, "pending": 0}
    line = summary_line(counts | {"pass_rate": 0.9999, "interval": [0.9994, 1.0]})
    assert line.endswith("pass rate >99.9% (95% interval 99.9% to 100.0%)")
    assert [text_for_people(mean) for mean in (0.99996, 1.0, 23456.7)] == ["0.99996", "1", "23457"]


def test_text_rounds_figures_but_not_users_data_and_json_rounds_nothing(capsys):
    reply = {
        "delta": 0.333333,
        "interval": [-0.0123456, 0.654321],
        "checks": [{"name": "min_pass_rate", "value": 0.899996, "threshold": 0.9}],
        "tests": [{"name": "pi", "expected": 3.14159265}],
    }
    show(reply, as_json=False)
    text = capsys.readouterr().out
    assert "delta: 0.3333\n" in text and "-0.01235" in text and "0.654321" not in text
    assert "0.899996" in text and "3.14159265" in text
    show(reply, as_json=True)
    assert "0.333333" in capsys.readouterr().out
