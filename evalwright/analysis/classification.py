"""How well some tests were classified: accuracy, a confusion matrix, and each class's precision, recall and F1."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.core.scores import NO_LABEL, Outcome


class Prediction(NamedTuple):
    """The label that one trial gave, which may be `NO_LABEL`, and the right one."""

    test: int
    right: str
    given: str


class ClassStats(NamedTuple):
    precision: float | None
    """None if the label was never given."""
    recall: float | None
    """None if no test belongs to the class."""
    f1: float
    tests: int


@dataclass(frozen=True)
class Classification:
    accuracy: float
    macro_f1: float
    classes: dict[str, ClassStats]
    """Each label that was right or was given."""
    confusion: dict[str, Counter[str]]
    """The numbers of trials, by the right label and then the given one."""


def counted_label(verdict: Outcome | None, *, given: str | None, right: str) -> str:
    """The label that a trial counts as. It follows the verdict, so that a correction moves the trial in the matrix."""
    if verdict == "passed":
        return right
    return NO_LABEL if given is None or given == right else given


def classify(predictions: Sequence[Prediction]) -> Classification:
    """The figures of at least one prediction. Every test weighs the same, however many trials it has."""
    trials = Counter(prediction.test for prediction in predictions)
    right: dict[str, float] = defaultdict(float)
    given: dict[str, float] = defaultdict(float)
    hits: dict[str, float] = defaultdict(float)
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    for prediction in predictions:
        weight = 1 / trials[prediction.test]
        right[prediction.right] += weight
        given[prediction.given] += weight
        if prediction.given == prediction.right:
            hits[prediction.right] += weight
        confusion[prediction.right][prediction.given] += 1
    labels = sorted((right.keys() | given.keys()) - {NO_LABEL})
    classes = {label: _class_stats(hits=hits[label], right=right[label], given=given[label]) for label in labels}
    return Classification(
        accuracy=math.fsum(hits.values()) / len(trials),
        macro_f1=math.fsum(stats.f1 for stats in classes.values()) / len(classes),
        classes=classes,
        confusion=dict(confusion),
    )


def _class_stats(*, hits: float, right: float, given: float) -> ClassStats:
    return ClassStats(
        precision=hits / given if given else None,
        recall=hits / right if right else None,
        f1=2 * hits / (right + given),
        tests=round(right),
    )
