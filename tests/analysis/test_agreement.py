"""Agreement statistics against scikit-learn and statsmodels, and the coverage of intervals in seeded simulations."""

import random
from statistics import fmean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, confusion_matrix, recall_score
from statsmodels.stats.inter_rater import cohens_kappa, fleiss_kappa
from statsmodels.stats.proportion import proportion_confint
from support.verdicts.results import slow_values

from evalwright.analysis.review.agreement import Proportion, RatingPair, among_raters, kappa, true_rate
from evalwright.analysis.review.corrected_rates import CannotEstimate, from_other_sample, from_own_sample
from evalwright.analysis.review.labels import JudgedTrial, Label
from evalwright.core.corrections import Correction
from evalwright.engine.review.calibration import Calibration, CalibrationEvidence

TPR, TNR, DRAWS = 0.95, 0.7, 1_000


def rated(levels):
    return st.lists(st.tuples(st.integers(0, levels - 1), st.integers(0, levels - 1)), min_size=2, max_size=60)


def paired(rows):
    return [RatingPair(test, label, judge) for test, (label, judge) in enumerate(rows)]


def table(true_pass, false_fail, false_pass, true_fail):
    return paired([(1, 1)] * true_pass + [(1, 0)] * false_fail + [(0, 1)] * false_pass + [(0, 0)] * true_fail)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("levels", "weights"), [(2, None), (5, "quadratic")])
@given(data=st.data())
def test_kappa_and_its_error_match_the_oracles(levels, weights, data):
    rows = data.draw(rated(levels))
    assume(len({value for row in rows for value in row}) > 1)
    found, (labels, judged), scale = kappa(paired(rows)), zip(*rows, strict=True), list(range(levels))
    assert found.value == pytest.approx(cohen_kappa_score(labels, judged, labels=scale, weights=weights), abs=1e-9)
    oracle = cohens_kappa(confusion_matrix(labels, judged, labels=scale), wt=weights)
    assert found.standard_error**2 == pytest.approx(oracle.var_kappa, abs=1e-9)
    low, high = found.interval
    assert -1 <= low <= found.value + 1e-9 and found.value <= high + 1e-9 and low < high <= 1
    if oracle.var_kappa > 1e-9:
        assert low <= max(-1, oracle.kappa_low) + 1e-6 and high >= min(1, oracle.kappa_upp) - 1e-6


def test_with_many_labels_the_interval_is_the_textbook_one():
    oracle = cohens_kappa([[1_000, 300], [200, 1_500]])
    assert kappa(table(1_500, 200, 300, 1_000)).interval == pytest.approx(
        (oracle.kappa_low, oracle.kappa_upp), abs=2e-3
    )


def test_perfect_agreement_on_ten_labels_is_not_certainty():
    found = kappa(table(5, 0, 0, 5))
    assert (found.value, found.interval[1]) == pytest.approx((1, 1))
    assert found.interval[0] == pytest.approx(1 - 2 * proportion_confint(0, 10, method="wilson")[1])


def test_copies_within_a_test_add_no_evidence():
    once = table(20, 3, 4, 13)
    assert kappa(once * 5).interval == pytest.approx(kappa(once).interval)
    assert true_rate(once * 5, True).interval == pytest.approx(true_rate(once, True).interval)


@given(rated(2))
def test_tpr_and_tnr_match_the_oracles(rows):
    labels, judged = zip(*rows, strict=True)
    for side in (True, False):
        found = true_rate(paired(rows), side)
        if side not in labels:
            assert found is None
            continue
        assert found.value == pytest.approx(recall_score(labels, judged, pos_label=int(side)))
        oracle = proportion_confint(rows.count((side, side)), labels.count(side), method="wilson")
        assert found.interval == pytest.approx(oracle, abs=1e-9)


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=1, max_size=30))
def test_agreement_among_raters_is_fleiss_kappa(outputs):
    _, found = among_raters(outputs)
    if len({vote for votes in outputs for vote in votes}) == 1:
        assert found is None
    else:
        assert found == pytest.approx(fleiss_kappa([[sum(votes), 3 - sum(votes)] for votes in outputs]), abs=1e-9)


def test_worked_corrections():
    sample, judged = table(38, 2, 12, 28), Proportion(0.8, 400)
    assert from_own_sample(judged, sample).value == pytest.approx(0.8 * 38 / 50 + 0.2 * 2 / 30)
    assert from_other_sample(judged, sample).value == pytest.approx((0.8 + 0.7 - 1) / (0.95 + 0.7 - 1))


def test_a_test_with_many_labelled_trials_weighs_as_one():
    sample = table(10, 0, 10, 5)
    assert from_own_sample(Proportion(0.8, 25), sample + sample[:1] * 50).value == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("method", "judged", "sample", "reason"),
    [
        (from_own_sample, 0.5, table(8, 1, 1, 9), "20 tests, and has 19"),
        (from_own_sample, 0.9, table(25, 0, 5, 0), "no output that the judge failed"),
        (from_other_sample, 0.9, table(25, 5, 0, 0), "no output labelled fail"),
        (from_other_sample, 0.5, table(11, 9, 9, 11), "better than chance"),
        (from_other_sample, 0.02, table(95, 5, 30, 70), "no true pass rate fits"),
    ],
)
def test_what_cannot_be_known_has_a_reason(method, judged, sample, reason):
    with pytest.raises(CannotEstimate, match=reason):
        method(Proportion(judged, 400), sample)


def judge(rng, rate, count):
    truths = (rng.random() < rate for _ in range(count))
    return paired((truth, rng.random() < (TPR if truth else 1 - TNR)) for truth in truths)


@pytest.mark.parametrize("labels", [50, *slow_values(100, 200)])
@pytest.mark.parametrize("rate", [*slow_values(0.2, 0.5, 0.7), 0.9])
@pytest.mark.parametrize("method", [from_own_sample, from_other_sample])
def test_the_corrected_interval_covers_the_true_rate(method, rate, labels):
    rng, found, raw = random.Random(f"{rate} {labels}"), [], 0
    for _ in range(DRAWS):
        run = judge(rng, rate, 300)
        judged = Proportion(sum(pair.judge for pair in run) / len(run), len(run))
        raw += judged.interval[0] <= rate <= judged.interval[1]
        try:
            found.append(method(judged, run[:labels] if method is from_own_sample else judge(rng, rate, labels)))
        except CannotEstimate:
            continue
    covered = fmean(item.interval[0] <= rate <= item.interval[1] for item in found)
    width = fmean(item.interval[1] - item.interval[0] for item in found)
    print(method.__name__, rate, labels, f"given {len(found)} covered {covered:.1%} width {width:.2f} raw {raw}")
    assert covered >= 0.93
    assert fmean(item.value for item in found) == pytest.approx(rate, abs=0.03)
    # Neither silence nor an interval from 0 to 1 may earn the coverage.
    assert len(found) >= (750 if labels == 50 else 950)
    assert width < 4 / labels**0.5


def label_of(passed):
    fields = {"transcript_id": 0, "trial_id": "", "fingerprint": None, "channel": "", "at": 0}
    return Label([Correction(scope="trial", verdict="pass" if passed else "fail", by="a", source="human", **fields)])


def corrected_in(truths, verdicts, labels, cluster_size=None):
    """The estimate for a run of these true and judged verdicts, with labels on the first of its random order."""
    trials = [
        JudgedTrial(
            number=n,
            variant=0,
            repetition=0,
            position=n,
            test=f"t{n}",
            holdout=False,
            version_id=n,
            transcript_id=n,
            grader_hash="",
            passed=verdict,
            rating=None,
            decides_alone=True,
            offered=True,
            cluster=cluster_size and str(n // cluster_size),
        )
        for n, verdict in enumerate(verdicts)
    ]
    evidence = CalibrationEvidence(None, "judge", {}, trials)
    for trial in evidence.order[:labels]:
        trial.label = label_of(truths[trial.number])
    return Calibration(evidence, []).estimate(0).corrected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "cluster_size", "labels"), [(0.7, 10, 50), (0.7, 10, 200), (0.95, None, 20), (0.9, None, 20)]
)
def test_the_corrected_interval_covers_with_clusters_or_few_failures(rate, cluster_size, labels):
    rng = random.Random(f"{rate} {labels}")
    found = []
    for _ in range(DRAWS):
        # The tests of a cluster nearly always fare alike.
        chances = [rng.betavariate(rate / 2, (1 - rate) / 2) if cluster_size else rate for _ in range(20)]
        truths = [rng.random() < chance for chance in chances for _ in range(10)]
        verdicts = [rng.random() < (TPR if truth else 1 - TNR) for truth in truths]
        found.append(corrected_in(truths, verdicts, labels, cluster_size))

    assert None not in found
    covered = fmean(item.interval[0] <= rate <= item.interval[1] for item in found)
    width = fmean(item.interval[1] - item.interval[0] for item in found)
    print("corrected", rate, cluster_size, labels, f"covered {covered:.1%} width {width:.2f}")
    assert covered >= 0.93 and width < 0.5


@pytest.mark.parametrize("labels", [20, *slow_values(100)])
@pytest.mark.parametrize("rate", [0.5, 0.8])
def test_kappas_interval_covers_the_true_kappa(rate, labels):
    passes = rate * TPR + (1 - rate) * (1 - TNR)
    true = 1 - (rate * (1 - TPR) + (1 - rate) * (1 - TNR)) / (rate * (1 - passes) + passes * (1 - rate))
    rng = random.Random(1)
    found = [item for _ in range(DRAWS) if (item := kappa(judge(rng, rate, labels)))]
    covered = fmean(item.interval[0] <= true <= item.interval[1] for item in found)
    print("kappa", rate, labels, f"covered {covered:.1%}")
    assert covered >= 0.93


def test_a_judge_that_passes_everything_has_a_kappa_of_exactly_zero():
    assert {kappa(table(88 - wrong, 0, wrong, 0)).value for wrong in range(1, 88)} == {0}
