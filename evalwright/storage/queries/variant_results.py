"""All of a variant's results, in the forms that comparisons, rankings and early stopping take."""

import json
from collections import Counter

from anyio import to_thread

from evalwright.analysis.scorecards import PERCENTILES, percentile_rank
from evalwright.analysis.variant_results import TestResults, TrialOutcome, VariantResults
from evalwright.core.runs import OutcomeCounts
from evalwright.core.scores import CORRECTION, IMPORTED_SCORES, OUTCOMES, RANKED_LIST
from evalwright.core.settings import BASELINE
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    FAILED,
    IS_VISIBLE,
    JOIN_ANY_TEST,
    JOIN_RUN_TEST,
    JOIN_SCORES,
    JOIN_VERSION_OF_ANY_TEST,
    JOIN_VISIBLE_TEST,
    PENDING,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Row, Tx

# `TrialOutcome.crashed` of the trial `t`.
_CRASHED = f"""
    iif(t.faulted AND t.outcome = {FAILED}, EXISTS (
        SELECT 1
        FROM transcripts stored
        CROSS JOIN variants var ON (var.run_id, var.number) = (t.run_id, t.variant)
        WHERE stored.id = t.transcript_id AND json_extract(stored.body, '$.fault.kind') = 'crash'
          AND (json_extract(var.spec, '$.capture') IS NULL OR json_extract(stored.body, '$.uncaptured') NOT NULL)
    ), FALSE)
"""
# `_trials_by_position` unpacks these in this order, and then `verdict`.
_TRIAL_COLUMNS = f"""
    t.position, t.number, t.repetition, t.outcome, t.latency_ms, t.cost_usd, t.tokens, t.transcript_id, {_CRASHED}
"""


async def load(tx: Tx, run: Run, variant: int, grader: str | None = None, *, holdout: bool = False) -> VariantResults:
    """A variant's results by test.

    Held-out tests count in every aggregate, so they are among them, but they have their names only with `holdout`.

    With a grader, it gives the tests that have that grader, and its verdicts, as corrected, in place of the trials'
    outcomes. A trial that ended before it could be graded keeps its own outcome, so a crash counts against every
    grader.
    """
    tests = await tx.all(
        f"""
        SELECT r.position, d.id, d.holdout, v.input_hash,
               iif({IS_VISIBLE} OR :name_held_out, d.name, '') AS name,
               v.grading_hash || r.grading AS grading,
               json_extract(v.spec, '$.tags') AS tags,
               json_extract(v.spec, '$.cluster') AS cluster
        FROM run_tests r
        {JOIN_ANY_TEST}
        WHERE r.run_id = :run_id
        ORDER BY r.position
        """,
        run_id=run.id,
        name_held_out=holdout,
    )
    if grader is None:
        trials = await _all_trials(tx, run, variant)
    else:
        trials = await _trials_with_verdicts(tx, run, variant, grader)
    return await to_thread.run_sync(_results_by_test, tests, trials)


async def _all_trials(tx: Tx, run: Run, variant: int) -> list[Row]:
    return await tx.all(
        f"""
        SELECT {_TRIAL_COLUMNS}, NULL AS verdict
        FROM trials t
        WHERE t.run_id = :run_id AND t.variant = :variant
        ORDER BY t.number
        """,
        run_id=run.id,
        variant=variant,
    )


async def _trials_with_verdicts(tx: Tx, run: Run, variant: int, grader: str) -> list[Row]:
    """The trials that the grader scored, and those that it would have, were they not pending or cut short."""
    return await tx.all(
        f"""
        SELECT {_TRIAL_COLUMNS},
               coalesce(json_extract(s.body, '$.corrected'), json_extract(s.body, '$.outcome')) AS verdict
        FROM trials t
        {JOIN_RUN_TEST}
        LEFT JOIN scores s ON (s.run_id, s.trial, s.attempt, s.grader) = (t.run_id, t.number, t.attempt, :grader)
        WHERE t.run_id = :run_id AND t.variant = :variant AND (
            s.grader NOT NULL
            OR (
                (t.outcome = {PENDING} OR t.faulted)
                AND EXISTS (
                    SELECT 1
                    FROM blobs b, json_each(CAST(b.content AS TEXT)) frozen
                    WHERE b.hash = r.grading AND json_extract(frozen.value, '$.name') = :grader
                )
            )
        )
        ORDER BY t.number
        """,
        run_id=run.id,
        variant=variant,
        grader=grader,
    )


def _results_by_test(tests: list[Row], trials: list[Row]) -> VariantResults:
    """Join the tests to their trials. A test without trials is left out."""
    by_position = _trials_by_position(trials)
    return {
        test["id"]: TestResults(
            id=test["id"],
            name=test["name"],
            position=test["position"],
            input_hash=test["input_hash"],
            grading=test["grading"],
            tags=tuple(json.loads(test["tags"])) if test["tags"] else (),
            cluster=test["cluster"],
            holdout=bool(test["holdout"]),
            trials=by_position[test["position"]],
        )
        for test in tests
        if test["position"] in by_position
    }


def _trials_by_position(trials: list[Row]) -> dict[int, list[TrialOutcome]]:
    by_position: dict[int, list[TrialOutcome]] = {}
    # This loop may run a million times, so it unpacks each row, which is faster than reading its columns by name.
    for row in trials:
        position, number, repetition, outcome_index, latency_ms, cost_usd, tokens, transcript_id, crashed, verdict = row
        outcome = verdict or OUTCOMES[outcome_index]
        trial = TrialOutcome(number, repetition, outcome, latency_ms, cost_usd, tokens, transcript_id)
        if crashed:
            trial = trial._replace(crashed=True)
        by_position.setdefault(position, []).append(trial)
    return by_position


async def grader_names(tx: Tx, run: Run) -> list[str]:
    """The names of the graders that scored anything in the run, the most used first."""
    return await tx.column(
        """
        SELECT grader
        FROM scores
        WHERE run_id = :run_id AND grader NOT IN ('', :correction, :ranked_list, :imported_scores)
        GROUP BY grader
        ORDER BY count(*) DESC, grader
        """,
        run_id=run.id,
        correction=CORRECTION,
        ranked_list=RANKED_LIST,
        imported_scores=IMPORTED_SCORES,
    )


async def visible_grader_names(tx: Tx, run: Run) -> list[str]:
    """The names of the graders that scored a test which is not held out, in alphabetical order."""
    return await tx.column(
        f"""
        SELECT DISTINCT s.grader
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        {JOIN_SCORES}
        WHERE t.run_id = :run_id AND s.grader NOT IN ('', :ranked_list, :imported_scores)
        ORDER BY s.grader
        """,
        run_id=run.id,
        ranked_list=RANKED_LIST,
        imported_scores=IMPORTED_SCORES,
    )


async def latency_percentiles(tx: Tx, run: Run, variant: int) -> dict[str, float]:
    """The percentiles of a variant's latencies, under names such as p50.

    SQLite sorts them, and returns only the two around each percentile, so that they need not all be held here.
    """
    from_timed_trials = f"""
        FROM trials
        WHERE run_id = :run_id AND variant = :variant AND outcome < {PENDING} AND latency_ms NOT NULL
    """
    size = await tx.value(f"SELECT count(*) {from_timed_trials}", run_id=run.id, variant=variant)
    if not size:
        return {}
    ranks = {f"p{percent}": percentile_rank(percent, size) for percent in PERCENTILES}
    places = []
    for place, _ in ranks.values():
        places += [place, place + 1]
    rows = await tx.all(
        f"""
        SELECT place, latency_ms
        FROM (SELECT row_number() OVER (ORDER BY latency_ms) - 1 AS place, latency_ms {from_timed_trials})
        WHERE place IN {listed("places")}
        """,
        run_id=run.id,
        variant=variant,
        places=json_list(places),
    )
    latency_at = {row["place"]: float(row["latency_ms"]) for row in rows}
    percentiles = {}
    for name, (place, fraction) in ranks.items():
        below = latency_at[place]
        above = latency_at.get(place + 1, below)
        percentiles[name] = below + fraction * (above - below)
    return percentiles


async def finished_pairs(
    tx: Tx, run: Run, start: int, limit: int
) -> list[tuple[tuple[OutcomeCounts, OutcomeCounts], bool]]:
    """The results of the tests from position `start` up to the first unfinished one, for early stopping.

    For each test it gives the counts of the baseline and the candidate, and whether it is the last of its cluster.
    """
    end = start + limit
    first_pending = await tx.value(
        f"SELECT position FROM trials WHERE run_id = ? AND outcome = {PENDING} ORDER BY number LIMIT 1", run.id
    )
    if first_pending is not None:
        end = min(first_pending, end)
    # This includes the test at `end`, which shows whether the one before it ends a cluster.
    clusters = await tx.column(
        f"""
        SELECT json_extract(v.spec, '$.cluster')
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :run_id AND r.position BETWEEN :start AND :end
        ORDER BY r.position
        """,
        run_id=run.id,
        start=start,
        end=end,
    )
    next_clusters = [*clusters[1:], None]
    counts = await _outcome_counts(tx, run, start=start, end=end)
    pairs = []
    for position, cluster, next_cluster in zip(range(start, end), clusters, next_clusters, strict=False):
        baseline = counts.get((position, BASELINE), OutcomeCounts())
        candidate = counts.get((position, run.settings.first_candidate), OutcomeCounts())
        ends_cluster = cluster is None or cluster != next_cluster
        pairs.append(((baseline, candidate), ends_cluster))
    return pairs


async def baseline_crashes(tx: Tx, run: Run, *, start: int, end: int) -> Counter[int]:
    """How many of the baseline's trials crashed, by position, from `start` up to but excluding `end`."""
    positions = await tx.column(
        f"""
        SELECT t.position
        FROM trials t INDEXED BY trials_by_test
        WHERE t.run_id = :run_id AND t.position >= :start AND t.position < :end AND t.variant = :variant AND {_CRASHED}
        """,
        run_id=run.id,
        start=start,
        end=end,
        variant=BASELINE,
    )
    return Counter(positions)


async def _outcome_counts(tx: Tx, run: Run, *, start: int, end: int) -> dict[tuple[int, int], OutcomeCounts]:
    """How the tests from `start` up to but excluding `end` have fared, by position and variant."""
    rows = await tx.all(
        """
        SELECT position, variant, outcome
        FROM trials INDEXED BY trials_by_test
        WHERE run_id = :run_id AND position >= :start AND position < :end
        """,
        run_id=run.id,
        start=start,
        end=end,
    )
    counts: dict[tuple[int, int], OutcomeCounts] = {}
    for row in rows:
        key = (row["position"], row["variant"])
        counts[key] = counts.get(key, OutcomeCounts()).plus(OUTCOMES[row["outcome"]])
    return counts
