"""Keeping a baseline's crashes from flattering a candidate.

An app that runs without capture can crash on its provider's outage in a way that looks like a bug. So a gain counts
only if it also holds on the trials in which the baseline did not crash. The candidate's own crashes always count.
"""

import functools
from dataclasses import replace

from evalwright.analysis.measures import Measure
from evalwright.analysis.release.comparison import Compare, Difference, difference
from evalwright.analysis.variant_results import VariantResults
from evalwright.core.notices import Notice
from evalwright.core.settings import StoppingRule
from evalwright.core.text import count


def count_crashes(results: VariantResults) -> int:
    return sum(trial.crashed for row in results.values() for trial in row.trials)


def without_crashes(results: VariantResults) -> VariantResults:
    """A copy of the results that lacks the trials that crashed."""
    copy = dict(results)
    for test_id, row in results.items():
        if any(trial.crashed for trial in row.trials):
            copy[test_id] = replace(row, trials=[trial for trial in row.trials if not trial.crashed])
    return copy


def compare_under(*, baseline_rule: StoppingRule | None, candidate_rule: StoppingRule | None) -> Compare:
    """How to compare two variants whose runs had these stopping rules, allowing for the baseline's crashes."""

    def compare(baseline: VariantResults, candidate: VariantResults, measure: Measure) -> Difference:
        if baseline_rule and not candidate_rule:
            # The order drawn is read from the candidate's results, so the one with the rule must be the candidate.
            return difference(candidate, baseline, baseline_rule, measure).swapped()
        return difference(baseline, candidate, candidate_rule, measure)

    return functools.partial(allowing_for_crashes, compare)


def allowing_for_crashes(
    compare: Compare, baseline: VariantResults, candidate: VariantResults, measure: Measure
) -> Difference:
    """Compare two variants. A gain that rests on the baseline's crashes is undecided, and keeps its delta."""
    whole = compare(baseline, candidate, measure)
    if whole.verdict != "better" or not (crashes := count_crashes(baseline)):
        return whole
    rest = compare(without_crashes(baseline), candidate, measure)
    if rest.verdict == "better":
        return whole
    assert whole.interval is not None
    ends = [*whole.interval, *(rest.interval or (-measure.span, measure.span))]
    is_smaller_gain = rest.verdict == "undecided" and measure.gain(rest.delta or 0) > 0
    return replace(
        whole,
        verdict="undecided",
        interval=(min(ends), max(ends)),
        p_value=rest.p_value if is_smaller_gain else 1.0,
        settled_after=None,
        baseline_crashes=crashes,
    )


def gain_from_crashes(crashes: int, baseline: str = "the baseline") -> Notice:
    """The warning for a gain that is undecided because of these crashes."""
    return Notice(
        "gain_from_crashes",
        f"The gain over {baseline} rests on {count(crashes, 'trial')} in which it crashed, perhaps because "
        "its provider was down. list_failures shows why. If the agent has capture, an outage is retried, so "
        "its crashes then count in full.",
    )
