"""The figures of a classifier, against scikit-learn's."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalwright.analysis.classification import Prediction, classify
from evalwright.core.scores import NO_LABEL

# A test's right label, and the label that each of its trials gave.
TESTS = st.tuples(st.sampled_from("abcd"), st.lists(st.sampled_from([*"abcde", NO_LABEL]), min_size=1, max_size=3))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A single label was found")
@settings(max_examples=100)
@given(st.lists(TESTS, min_size=1, max_size=20))
def test_figures_equal_scikit_learns(tests):
    from sklearn import metrics

    predictions = [Prediction(test, right, label) for test, (right, labels) in enumerate(tests) for label in labels]
    found = classify(predictions)

    _, right, given_labels = map(list, zip(*predictions, strict=True))
    weights = [1 / len(tests[prediction.test][1]) for prediction in predictions]
    labels = sorted({*right, *given_labels} - {NO_LABEL})
    options = {"labels": labels, "sample_weight": weights, "zero_division": math.nan}
    assert found.accuracy == pytest.approx(metrics.accuracy_score(right, given_labels, sample_weight=weights))
    assert found.macro_f1 == pytest.approx(metrics.f1_score(right, given_labels, average="macro", **options))
    by_class = zip(*metrics.precision_recall_fscore_support(right, given_labels, **options), strict=True)
    for label, figures in zip(labels, by_class, strict=True):
        assert found.classes[label] == pytest.approx([None if math.isnan(figure) else figure for figure in figures])
    axis = [*labels, NO_LABEL]
    matrix = [[found.confusion.get(row, {}).get(column, 0) for column in axis] for row in axis]
    assert matrix == metrics.confusion_matrix(right, given_labels, labels=axis).tolist()
