"""The comparison of macro F1: its figures, what it will not conclude, and its error rates."""

import random

import pytest

from evalwright.analysis import measures, variant_results
from evalwright.analysis.release import macro_f1
from evalwright.analysis.variant_results import GraderResult, TrialOutcome, by_id

MEASURE = measures.macro_f1("label")


def results(labels, cluster_size=None):
    """One trial for each (right, given). A given label of None is an error."""
    rows = []
    for number, (right, given) in enumerate(labels):
        verdict = "errored" if given is None else "passed" if given == right else "failed"
        graded = {"label": GraderResult(verdict, label=given, right_label=right)}
        cluster = cluster_size and f"c{number // cluster_size}"
        trials = [TrialOutcome(number, 0, verdict, graded=graded)]
        rows.append(variant_results.TestResults(number, f"t{number}", cluster=cluster, trials=trials))
    return by_id(rows)


def compared(before, after, **options):
    return macro_f1.difference(results(before, **options), results(after, **options), MEASURE)


COMMON = [("a", "a")] * 80
PERFECT = [*COMMON, *[("b", "b")] * 10]
LOSES_RARE_CLASS = [*COMMON, *[("b", "a")] * 10]


def test_losing_a_rare_class_is_worse():
    found = compared(PERFECT, LOSES_RARE_CLASS)
    assert found.verdict == "worse" and found.means == pytest.approx((1, 80 / 170))
    assert compared(LOSES_RARE_CLASS, PERFECT).interval == found.swapped().interval


@pytest.mark.parametrize(
    ("after", "options"),
    [
        ([*[("a", "stray")] * 4, *PERFECT[4:]], {}),
        ([*COMMON, *[("b", None)] * 7, *[("b", "a")] * 3], {}),
        (LOSES_RARE_CLASS, {"cluster_size": 5}),
    ],
)
def test_a_few_changes_or_errors_or_clusters_give_no_verdict(after, options):
    found = compared(PERFECT, after, **options)
    assert found.delta < 0 and found.verdict == "undecided" and found.interval[0] < 0 <= found.interval[1]


def test_few_tests_that_agree_do_not_rule_out_a_drop():
    few = [("a", "a"), ("b", "b")] * 3
    assert compared(few, few).interval[0] < -0.3 < -0.02 < compared(few * 100, few * 100).interval[0]


def true_macro_f1(shares, recalls):
    """That of a classifier whose mistakes go evenly to the other classes."""
    missed = [share * (1 - recall) for share, recall in zip(shares, recalls, strict=True)]
    total = 0
    for share, own_missed in zip(shares, missed, strict=True):
        hits = share - own_missed
        total += 2 * hits / (share + hits + (sum(missed) - own_missed) / (len(shares) - 1))
    return total / len(shares)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "shares", "before", "after"),
    [
        (200, [0.7, 0.2, 0.1], [0.9, 0.8, 0.7], [0.9, 0.8, 0.7]),
        (50, [0.7, 0.2, 0.1], [0.98, 0.98, 0.98], [0.98, 0.9, 0.7]),
        (200, [0.7, 0.2, 0.1], [0.9, 0.9, 0.9], [0.95, 0.8, 0.3]),
    ],
)
def test_the_interval_covers_the_true_change(tests, shares, before, after):
    rng = random.Random(0)
    classes = "abc"[: len(shares)]

    def answers(rights, recalls):
        recall = dict(zip(classes, recalls, strict=True))
        return [(it, it if rng.random() < recall[it] else rng.choice(classes.replace(it, ""))) for it in rights]

    truth = true_macro_f1(shares, after) - true_macro_f1(shares, before)
    draws = 200
    covered = decided = 0
    for _ in range(draws):
        rights = rng.choices(classes, shares, k=tests)
        found = compared(answers(rights, before), answers(rights, after))
        covered += found.interval[0] <= truth <= found.interval[1]
        decided += found.verdict != "undecided"
    print(f"{tests} tests, change {truth:.3f}: covered {covered / draws:.1%}, decided {decided / draws:.1%}")
    assert covered / draws >= 0.93
