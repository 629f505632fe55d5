"""What a run's tests expect under their graders, which the score of a trial that crashed or errored cannot tell."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from anyio import to_thread

from evalwright.analysis.variant_results import TestResults, VariantResults
from evalwright.core.cases import TestSpec
from evalwright.engine.library.frozen_graders import Grading
from evalwright.storage.queries import scores
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


class Expectation(NamedTuple):
    """What one grader expects of one test. The fields are those of `GraderResult`."""

    right_label: str | None = None
    metric_names: frozenset[str] | None = None


class Expectations:
    """Works out expectations, each distinct one once."""

    def __init__(self) -> None:
        self._known: dict[tuple[bytes, str, str], Expectation] = {}

    def of(self, test: scores.GradedTest | scores.GivenLabel, grader_name: str) -> Expectation:
        key = (test.grading, test.expected, grader_name)
        if key not in self._known:
            self._known[key] = _expectation(*key)
        return self._known[key]


def _expectation(grading: bytes, expected: str, grader_name: str) -> Expectation:
    test = TestSpec.from_stored({"expected": json.loads(expected)[0]})
    for frozen, grader in Grading.load(grading).graders:
        if frozen.name == grader_name:
            # A negated grader names no class.
            return Expectation(None if grader.negate else grader.right_label(test), grader.metric_names(test))
    return Expectation()


async def with_expectations(
    tx: Tx, run: Run, results: VariantResults, *, with_labels: Collection[str], with_metrics: Collection[str]
) -> VariantResults:
    """A copy of some results, with the right labels of some graders, and the metrics that others would have given."""

    def is_needed(row: TestResults) -> bool:
        graded = (item for trial in row.trials for item in trial.graded.items())
        return any(name in with_labels or (name in with_metrics and result.score is None) for name, result in graded)

    rows = {row.position: row for row in results.values() if is_needed(row)}
    if not rows:
        return results
    tests = await scores.graded_tests(tx, run, rows)
    return results | await to_thread.run_sync(_filled_in, rows, tests)


def _filled_in(rows: dict[int, TestResults], tests: list[scores.GradedTest]) -> VariantResults:
    expectations = Expectations()
    filled = {}
    for test in tests:
        row = rows[test.position]
        trials = []
        for trial in row.trials:
            graded = {
                name: result._replace(**expectations.of(test, name)._asdict()) for name, result in trial.graded.items()
            }
            trials.append(trial._replace(graded=graded))
        filled[row.id] = replace(row, trials=trials)
    return filled
