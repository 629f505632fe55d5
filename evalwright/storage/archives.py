"""The store's side of a jsonl export: reading what only an archive needs, and putting archived trials back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evalwright.core.archived import ArchivedTrial
from evalwright.core.scores import OUTCOMES, Vote
from evalwright.storage import call_recordings, trial_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import JOIN_RUN_TEST, json_list, listed, stored_variant
from evalwright.storage.sqlite.transactions import Row, Tx


class RestoredTrial(NamedTuple):
    """A line of an archive, with the numbers that it gets in this store."""

    line: ArchivedTrial
    number: int
    variant: int
    position: int
    transcript_id: int | None


async def details(tx: Tx, run: Run, numbers: Sequence[int]) -> dict[int, Row]:
    """The columns that `TrialRow` lacks, by trial number. `grading` holds the frozen graders."""
    rows = await tx.all(
        f"""
        SELECT t.number, t.imported_pass, t.corrected_by, b.content AS grading
        FROM trials t
        {JOIN_RUN_TEST}
        CROSS JOIN blobs b ON b.hash = r.grading
        WHERE t.run_id = :run_id AND t.number IN {listed("numbers")}
        """,
        run_id=run.id,
        numbers=json_list(numbers),
    )
    return {row["number"]: row for row in rows}


async def version_ids(tx: Tx, definition_ids: Sequence[int]) -> list[int]:
    """The ids of every version of these definitions, oldest first."""
    sql = f"SELECT id FROM versions WHERE definition_id IN {listed('ids')} ORDER BY id"
    return await tx.column(sql, ids=json_list(definition_ids))


async def add_trials(tx: Tx, run: Run, trials: Sequence[RestoredTrial]) -> None:
    """Store archived trials with their scores and votes. The caller recounts the run's totals afterwards."""
    await tx.many(
        """
        INSERT INTO trials (
            run_id, number, variant, position, transcript_id, repetition, outcome, reason, attempt,
            imported_pass, corrected_by, reused, faulted, latency_ms, cost_usd, tokens
        ) VALUES (
            :run_id, :number, :variant, :position, :transcript_id, :repetition, :outcome, :reason, :attempt,
            :imported_pass, :corrected_by, :reused, :faulted, :latency_ms, :cost_usd, :tokens
        )
        """,
        (_trial_columns(run, trial) for trial in trials),
    )
    attempts = (
        trial_results.ScoredAttempt(trial.number, trial.line.origin.attempt, trial.line.scores) for trial in trials
    )
    await trial_results.add_scores(tx, run, attempts)
    await trial_results.add_votes(tx, _reusable_votes(trials))
    await call_recordings.add(tx, run, _planned(trials))


def _trial_columns(run: Run, trial: RestoredTrial) -> dict[str, Any]:
    line = trial.line
    return {
        "run_id": run.id,
        "number": trial.number,
        "variant": stored_variant(trial.variant, rerun=line.rerun),
        "position": trial.position,
        "transcript_id": trial.transcript_id,
        "repetition": line.repetition,
        "outcome": OUTCOMES.index(line.outcome),
        "reason": line.reason,
        "attempt": line.origin.attempt,
        "imported_pass": line.origin.imported_pass,
        "corrected_by": line.origin.corrected_by,
        "reused": line.origin.reused,
        **trial_results.transcript_columns(line.transcript if line.measured else None),
    }


def _planned(trials: Sequence[RestoredTrial]) -> Iterator[call_recordings.StoredTrial]:
    """The trials that have a transcript, without the reruns."""
    for trial in trials:
        line = trial.line
        if trial.transcript_id and line.transcript and not line.rerun:
            yield call_recordings.StoredTrial(trial.position, line.repetition, trial.transcript_id, line.transcript)


def _reusable_votes(trials: Sequence[RestoredTrial]) -> Iterator[tuple[int | None, Vote]]:
    """Each vote that has a verdict, with its transcript's id. Reused ones too, as this store lacks their originals."""
    for trial in trials:
        for score in trial.line.scores:
            for vote in score.votes:
                if vote.verdict:
                    yield trial.transcript_id, vote.model_copy(update={"reused": False})
