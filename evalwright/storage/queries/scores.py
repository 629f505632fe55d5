"""Graders' scores across a whole variant: which measures they make, and their values."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from anyio import to_thread

from evalwright.analysis.variant_results import GraderResult, VariantResults
from evalwright.core.jsontext import dumps
from evalwright.core.scores import OUTCOMES, Verdict
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    FAILED,
    JOIN_ANY_TEST,
    JOIN_RUN_TEST,
    JOIN_SCORES,
    PENDING,
    is_from_grader,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Row, Tx

MAX_METRICS = 500
# With a single path, json_extract would not give JSON.
_EXPECTED = "json_extract(v.spec, '$.expected', '$.holdout')"


class GraderKind(NamedTuple):
    """What a grader gave, besides passes and failures."""

    name: str
    has_scores: bool
    has_ratings: bool
    has_metrics: bool


async def grader_kinds(tx: Tx, run: Run, variant: int) -> list[GraderKind]:
    """The graders that scored a variant, the most used first."""
    rows = await tx.all(
        f"""
        SELECT s.grader,
               max(json_extract(s.body, '$.score') != (json_extract(s.body, '$.outcome') = 'passed')) IS TRUE,
               max(json_extract(s.body, '$.rating') NOT NULL),
               max(json_type(s.body, '$.metrics') NOT NULL)
        FROM trials t
        {JOIN_SCORES}
        WHERE t.run_id = :run_id AND t.variant = :variant AND s.grader != '' AND {is_from_grader("s")}
        GROUP BY s.grader
        ORDER BY count(*) DESC, s.grader
        """,
        run_id=run.id,
        variant=variant,
    )
    return [GraderKind(*row) for row in rows]


class MetricRange(NamedTuple):
    """The lowest and the highest value that a grader gave for one of its metrics."""

    grader: str
    name: str
    lowest: float
    highest: float
    lower_is_better: bool


async def metric_ranges(tx: Tx, run: Run, variant: int, graders: Collection[str]) -> list[MetricRange]:
    """The ranges of these graders' metrics in a variant, the most used first, up to MAX_METRICS of them."""
    rows = await tx.all(
        f"""
        SELECT s.grader, metric.key, min(metric.value), max(metric.value),
               max(metric.key IN (SELECT value FROM json_each(s.body, '$.lower_is_better')))
        FROM trials t
        {JOIN_SCORES}
        CROSS JOIN json_each(s.body, '$.metrics') metric
        WHERE t.run_id = :run_id AND t.variant = :variant AND s.grader IN {listed("graders")}
        GROUP BY s.grader, metric.key
        ORDER BY count(*) DESC, s.grader, metric.key
        LIMIT {MAX_METRICS}
        """,
        run_id=run.id,
        variant=variant,
        graders=json_list(graders),
    )
    return [MetricRange(grader, name, low, high, bool(is_lower)) for grader, name, low, high, is_lower in rows]


async def with_scores(
    tx: Tx, run: Run, variant: int, results: VariantResults, *, graders: Collection[str] | None, corrected: bool = True
) -> VariantResults:
    """A copy of a variant's results, in which each trial has the results of these graders, or with None of all.

    A trial that is pending, or ended before it could be graded, has its own outcome from each grader of its test.
    Without `corrected`, the results are the graders' own.
    """
    parameters = {"run_id": run.id, "variant": variant, "all": graders is None, "graders": json_list(graders or ())}
    scored = await tx.all(
        f"""
        SELECT t.number, s.grader,
               json_extract(s.body, '$.outcome', '$.corrected', '$.score', '$.rating', '$.corrected_rating',
                            '$.metrics', '$.required', '$.unanswered', '$.label')
        FROM trials t
        {JOIN_SCORES}
        WHERE t.run_id = :run_id AND t.variant = :variant AND t.outcome < {PENDING}
          AND (:all OR s.grader IN {listed("graders")})
        """,
        **parameters,
    )
    unscored = await tx.all(
        f"""
        SELECT t.number, json_extract(frozen.value, '$.name') AS grader, t.outcome,
               json_extract(frozen.value, '$.spec.required') IS NOT FALSE AS required
        FROM trials t
        {JOIN_RUN_TEST}
        CROSS JOIN blobs b ON b.hash = r.grading
        CROSS JOIN json_each(CAST(b.content AS TEXT)) frozen
        WHERE t.run_id = :run_id AND t.variant = :variant AND (t.outcome = {PENDING} OR t.faulted)
          AND (:all OR json_extract(frozen.value, '$.name') IN {listed("graders")})
        """,
        **parameters,
    )
    return await to_thread.run_sync(_with_scores, results, scored, unscored, corrected)


def _with_scores(results: VariantResults, scored: list[Row], unscored: list[Row], corrected: bool) -> VariantResults:
    by_trial: dict[int, dict[str, GraderResult]] = defaultdict(dict)
    for number, grader, outcome_index, required in unscored:
        by_trial[number][grader] = GraderResult(OUTCOMES[outcome_index], required=bool(required))
    # Most scores are alike, so each distinct one is parsed and held once.
    distinct: dict[str, GraderResult] = {}
    for number, grader, fields in scored:
        if fields not in distinct:
            distinct[fields] = _grader_result(fields, with_correction=corrected)
        by_trial[number][grader] = distinct[fields]
    return {
        test_id: replace(row, trials=[trial._replace(graded=by_trial[trial.number]) for trial in row.trials])
        for test_id, row in results.items()
    }


def _grader_result(fields: str, *, with_correction: bool) -> GraderResult:
    """A stored score's values. A correction that overrules the grader takes the place of its score and its rating."""
    outcome, corrected, score, rating, corrected_rating, metrics, required, unanswered, label = json.loads(fields)
    if not with_correction:
        corrected = corrected_rating = None
    verdict = corrected or outcome
    if verdict != outcome:
        score = rating = None
    if unanswered and verdict == "failed":
        # As after a crash, there is only the verdict, which stands for the worst value of every metric.
        score = None
    elif score is None and verdict != "errored":
        score = float(verdict == "passed")
    if corrected_rating is not None:
        rating = corrected_rating
    return GraderResult(verdict, score, rating, metrics or {}, required=required is not False, label=label)


class TrialMetrics(NamedTuple):
    """The metrics that a grader gave one trial."""

    position: int
    repetition: int
    metrics: dict[str, float]


async def metrics(tx: Tx, run: Run, variant: int, grader: str) -> list[TrialMetrics]:
    # Unlike JOIN_SCORES, this join lets SQLite start from the scores, and look up only this grader's trials.
    rows = await tx.all(
        """
        SELECT t.position, t.repetition, json_extract(s.body, '$.metrics') AS metrics
        FROM trials t
        JOIN scores s ON s.run_id = t.run_id AND s.trial = t.number AND s.attempt = t.attempt
        WHERE t.run_id = :run_id AND t.variant = :variant AND s.grader = :grader
        """,
        run_id=run.id,
        variant=variant,
        grader=grader,
    )
    return [TrialMetrics(row["position"], row["repetition"], json.loads(row["metrics"] or "{}")) for row in rows]


async def trials_with_grader(tx: Tx, run: Run, variant: int, grader: str) -> tuple[int, int]:
    """How many finished trials have a test with this grader, and how many of them failed before it could score them."""
    # How a `FrozenGrader` of this name starts in JSON. A search for that text spares parsing every test's graders.
    grader_json = '{"name":' + dumps(grader) + ',"hash"'
    [row] = await tx.all(
        f"""
        SELECT count(*) AS finished,
               total(t.outcome = {FAILED} AND NOT EXISTS (
                   SELECT 1 FROM scores WHERE (run_id, trial, attempt, grader) = (:run_id, t.number, t.attempt, :grader)
               )) AS crashed
        FROM trials t
        {JOIN_RUN_TEST}
        JOIN blobs b ON b.hash = r.grading
        WHERE t.run_id = :run_id
          AND t.variant = :variant
          AND t.outcome < {PENDING}
          AND instr(CAST(b.content AS TEXT), :grader_json)
        """,
        run_id=run.id,
        variant=variant,
        grader=grader,
        grader_json=grader_json,
    )
    return row["finished"], int(row["crashed"])


class GradedTest(NamedTuple):
    """What a run's test is graded by."""

    position: int
    grading: bytes
    expected: str
    """A JSON array whose first item is the test's expected."""


async def graded_tests(tx: Tx, run: Run, positions: Collection[int]) -> list[GradedTest]:
    """The graders and the expected of some of a run's tests, held-out ones too."""
    rows = await tx.all(
        f"""
        SELECT r.position, b.content AS grading, {_EXPECTED} AS expected
        FROM run_tests r
        {JOIN_ANY_TEST}
        CROSS JOIN blobs b ON b.hash = r.grading
        WHERE r.run_id = :run_id AND r.position IN {listed("positions")}
        """,
        run_id=run.id,
        positions=json_list(positions),
    )
    return [GradedTest(**row) for row in rows]


class GivenLabel(NamedTuple):
    """A trial that a grader of labels passed or failed, or that failed before any grader saw it."""

    position: int
    holdout: bool
    grading: bytes
    expected: str
    """A JSON array whose first item is the test's expected."""
    label: str | None
    verdict: Verdict | None


async def given_labels(tx: Tx, run: Run, variant: int, grader: str) -> list[GivenLabel]:
    """The labels that a variant's trials gave, held-out ones too."""
    rows = await tx.all(
        f"""
        SELECT t.position, d.holdout, b.content AS grading, {_EXPECTED} AS expected,
               json_extract(s.body, '$.label') AS label,
               coalesce(json_extract(s.body, '$.corrected'), json_extract(s.body, '$.outcome')) AS verdict
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_ANY_TEST}
        CROSS JOIN blobs b ON b.hash = r.grading
        LEFT JOIN scores s ON (s.run_id, s.trial, s.attempt, s.grader) = (t.run_id, t.number, t.attempt, :grader)
        WHERE t.run_id = :run_id AND t.variant = :variant AND t.outcome < {PENDING}
          AND (verdict IN ('passed', 'failed') OR (t.faulted AND t.outcome = {FAILED}))
        """,
        run_id=run.id,
        variant=variant,
        grader=grader,
    )
    return [GivenLabel(**row) for row in rows]
