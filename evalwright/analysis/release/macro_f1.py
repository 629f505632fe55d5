"""Comparing and gating macro F1, which is a figure of all the tests together and not a mean over them.

The interval is that of a paired bootstrap over tests or clusters. A bootstrap knows only what it saw, and would call
two sides equal from five tests. So each end is found with one more unit, which counts as much as possible against it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from evalwright.analysis.classification import Prediction, classify, counted_label
from evalwright.analysis.inference.sequential import ALPHA
from evalwright.analysis.measures import Measure
from evalwright.analysis.release.comparison import Difference, PairedTest, limit_that_agrees, paired_tests, verdict_of
from evalwright.analysis.variant_results import TestResults, VariantResults
from evalwright.core.scores import NO_LABEL

_DRAWS = 4_000
_DRAWS_AT_ONCE = 500
_DELTA_DIGITS = 11

_Test = tuple[tuple[str, str], ...]
"""The right label and the given one, for each trial of a test."""
_Unit = tuple[tuple[_Test, _Test], ...]
"""The tests of an independent unit, on the side that is held to be behind and on the one that is held to be ahead."""
_Errors = Literal["left_out", "right", "wrong"]


class _Labels:
    """Reads one grader's labels from tests' results, under each way of counting the trials that errored."""

    def __init__(self, rows: Iterable[TestResults], measure: Measure) -> None:
        self._measure = measure
        sizes = Counter(right for row in rows for right, _ in set(self.of(row, "right")))
        self._rarest_first = sorted(sizes, key=lambda label: (sizes[label], label))

    def of(self, row: TestResults, errors: _Errors) -> _Test:
        labels = []
        for trial in filter(self._measure.applies_to, row.trials):
            result = trial.graded[self._measure.grader]
            right = result.right_label
            assert right is not None
            if result.verdict != "errored":
                labels.append((right, counted_label(result.verdict, given=result.label, right=right)))
            elif errors != "left_out":
                labels.append((right, right if errors == "right" else self._costliest_mistake(right)))
        return tuple(sorted(labels))

    def _costliest_mistake(self, right: str) -> str:
        """The rarest other class, whose precision one wrong label lowers the most."""
        return next((label for label in self._rarest_first if label != right), NO_LABEL)

    def unseen_loss(self, tests: int) -> _Unit:
        """A unit of the rarest class, which the side that is held to be ahead gets wrong and the other gets right."""
        right = self._rarest_first[0]
        gets_right = ((right, right),)
        gets_wrong = ((right, self._costliest_mistake(right)),)
        return ((gets_right, gets_wrong),) * tests


def _macro_f1(tests: Iterable[_Test]) -> float:
    return classify([Prediction(number, *labels) for number, test in enumerate(tests) for labels in test]).macro_f1


def with_errors_wrong(rows: Sequence[TestResults], measure: Measure) -> float:
    """The macro F1 of some tests, of which at least one has a label, if every errored trial gave a wrong one."""
    labels = _Labels(rows, measure)
    return _macro_f1(labels.of(row, "wrong") for row in rows)


def difference(baseline: VariantResults, candidate: VariantResults, measure: Measure) -> Difference:
    """Compare two variants' macro F1 on the tests that they share."""
    pairs = paired_tests(baseline, candidate, measure)
    labels = _Labels((pair.candidate for pair in pairs), measure)
    scored = [(labels.of(pair.baseline, "left_out"), labels.of(pair.candidate, "left_out")) for pair in pairs]
    scored = [sides for sides in scored if all(sides)]
    if not scored:
        return Difference(pairs=pairs, measure=measure)

    before, after = map(_macro_f1, zip(*scored, strict=True))
    # Adding 0.0 turns -0.0 into 0.0.
    delta = round(after - before, _DELTA_DIGITS) + 0.0
    rises = _units(pairs, labels)
    falls = _units([pair.swapped() for pair in pairs], labels)
    unseen = labels.unseen_loss(round(len(pairs) / len(rises)))
    least_rise, p_rise = _test_above_zero(rises, unseen)
    least_fall, p_fall = _test_above_zero(falls, unseen)
    has_errors = any(measure.tally(row).missing for pair in pairs for row in (pair.baseline, pair.candidate))
    return Difference(
        verdict=verdict_of(least_rise, least_fall, measure),
        delta=delta,
        interval=(min(least_rise, delta), max(0 - least_fall, delta)),
        p_value=min(p_rise, p_fall),
        paired_tests=len(scored),
        method="paired bootstrap",
        units=len(rises),
        extremes=(_lead(rises), 0 - _lead(falls)) if has_errors else None,
        pairs=pairs,
        measure=measure,
        means=(before, after),
        changed_units=_count_changed(rises),
    )


def _units(pairs: Sequence[PairedTest], labels: _Labels) -> list[_Unit]:
    """The pairs' units, with every error against the candidate."""
    units: dict[str | int, list[tuple[_Test, _Test]]] = {}
    for pair in pairs:
        sides = (labels.of(pair.baseline, "right"), labels.of(pair.candidate, "wrong"))
        units.setdefault(pair.candidate.unit, []).append(sides)
    return [tuple(tests) for tests in units.values()]


def _lead(units: Sequence[_Unit]) -> float:
    behind, ahead = map(_macro_f1, zip(*(sides for unit in units for sides in unit), strict=True))
    return ahead - behind


def _count_changed(units: Sequence[_Unit]) -> int:
    # Each side is repeated to the same length, since they may have different numbers of trials.
    return sum(any(sorted(old * len(new)) != sorted(new * len(old)) for old, new in unit) for unit in units)


def _test_above_zero(units: Sequence[_Unit], unseen: _Unit) -> tuple[float, float]:
    """The lower confidence limit of the lead, and the p-value for its being positive."""
    import numpy as np

    # Sorting keeps the draws the same in whatever order the tests ran.
    distinct, times = zip(*sorted(Counter(units).items()), strict=True)
    behind, ahead = (_ClassCounts([*distinct, unseen], side) for side in (0, 1))
    random = np.random.default_rng(0)
    batches = []
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        seen_weights = random.poisson(times, (_DRAWS_AT_ONCE, len(times)))
        weights = np.column_stack([seen_weights, random.exponential(size=_DRAWS_AT_ONCE)])
        batches.append(ahead.macro_f1(weights) - behind.macro_f1(weights))
    leads = np.concatenate(batches)

    bootstrap_p = 2 * (int((leads <= 0).sum()) + 1) / (_DRAWS + 1)
    least_sign_flip_p = 2.0 ** (1 - _count_changed(units))
    p_value = min(1.0, max(bootstrap_p, least_sign_flip_p))
    limit = float(np.quantile(leads, ALPHA / 2))
    return limit_that_agrees(limit, is_significant=p_value < ALPHA), p_value


class _ClassCounts:
    """For one side of each unit: how often each class was hit, and how often it was right or given."""

    def __init__(self, units: Sequence[_Unit], side: int) -> None:
        from scipy.sparse import coo_array

        columns: dict[str, int] = {}
        entries = []
        for row, unit in enumerate(units):
            for test in (sides[side] for sides in unit):
                for right, given in test:
                    for label in (right,) if given == NO_LABEL else (right, given):
                        column = columns.setdefault(label, len(columns))
                        entries.append((row, column, 1 / len(test), (right == given) / len(test)))
        rows, places, mentions, hits = zip(*entries, strict=True)
        self._mentions = coo_array((mentions, (rows, places))).tocsc()
        self._doubled_hits = coo_array((hits, (rows, places))).tocsc()

    def macro_f1(self, weights: Any) -> Any:
        """The macro F1 under each row of weights for the units, over the classes that it leaves."""
        mentions = weights @ self._mentions
        is_present = mentions > 0
        f1 = (weights @ self._doubled_hits) / (mentions + ~is_present)
        return f1.sum(axis=1) / is_present.sum(axis=1)
