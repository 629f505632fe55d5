"""Recording the results of trials, and keeping a run's totals in step with its trial rows."""

from collections.abc import Iterable, Iterator, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from evalwright.core.calls.routing import RoutingCounts
from evalwright.core.runs import OutcomeCounts, PendingTrial, Totals, TrialResult
from evalwright.core.scores import OUTCOMES, Score, Vote
from evalwright.core.transcript import Transcript, Usage
from evalwright.storage import call_recordings, events, run_totals, runs, transcripts
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    ERRORED,
    FAILED,
    IS_PLANNED,
    IS_RERUN,
    PASSED,
    PENDING,
    VARIANT,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx


class ScoredAttempt(NamedTuple):
    """The scores of one attempt at a trial."""

    trial: int
    attempt: int
    scores: Sequence[Score]


_StoredResults = Sequence[tuple[TrialResult, int]]
"""Results, each with the id under which its transcript is stored."""


async def record(tx: Tx, run: Run, results: Sequence[TrialResult]) -> None:
    """Store finished trials together with their scores, votes, events and the totals that they change."""
    finished = [result for result in results if not result.abandoned]
    totals = await run_totals.get(tx, run)
    _count_abandoned(totals, results)
    # This reads how each test stood before, so it must precede the update of the trial rows.
    await _count_finished(tx, run, totals, [result for result in finished if not result.trial.rerun])
    _count_reruns(totals, [result for result in finished if result.trial.rerun])

    stored = await _store_transcripts(tx, finished)
    await _update_trials(tx, run, stored)
    await call_recordings.add(tx, run, _newly_run(stored))
    attempts = (ScoredAttempt(result.trial.number, result.trial.attempt, result.scores) for result in finished)
    await add_scores(tx, run, attempts)
    await add_votes(tx, _new_votes(stored))
    await events.add(tx, run.id, _outcome_events(stored))
    await run_totals.put(tx, run, totals)


def _count_abandoned(totals: list[Totals], results: Sequence[TrialResult]) -> None:
    """Add what the abandoned attempts used to the totals. Their trials stay pending."""
    for result in results:
        if result.abandoned:
            variant_totals = totals[result.trial.variant]
            measured = variant_totals.reruns if result.trial.rerun else variant_totals
            measured.measure(result.transcript)
            _add_spending(variant_totals, result)


async def _count_finished(tx: Tx, run: Run, totals: list[Totals], results: Sequence[TrialResult]) -> None:
    """Add the outcomes, usage and spending of finished trials to the totals."""
    # A copied baseline may have more repetitions than the run itself.
    repeated = run.settings.repetitions > 1 or run.settings.baseline is not None
    counts: dict[tuple[int, int], OutcomeCounts] = {}
    if repeated:
        counts = await _outcome_counts(tx, run, [result.trial.position for result in results])
    for result in results:
        trial = result.trial
        outcome = result.decision.outcome
        variant_totals = totals[trial.variant]
        key = (trial.variant, trial.position)
        counts[key] = variant_totals.settle(outcome, counts.get(key, OutcomeCounts()))
        if _is_unmeasured(trial):
            variant_totals.measure(result.transcript)
        if repeated:
            variant_totals.add_round(trial.repetition, outcome)
        if source := result.corrected_by:
            variant_totals.corrected[source] = variant_totals.corrected.get(source, 0) + 1
        _add_spending(variant_totals, result)


def _count_reruns(totals: list[Totals], results: Sequence[TrialResult]) -> None:
    """Add finished reruns to the totals. They count in what the run paid, and are otherwise kept apart."""
    for result in results:
        variant_totals = totals[result.trial.variant]
        variant_totals.reruns.settle(result.decision.outcome)
        if _is_unmeasured(result.trial):
            variant_totals.reruns.measure(result.transcript)
        _add_spending(variant_totals, result)


def _is_unmeasured(trial: PendingTrial) -> bool:
    """Whether the totals still lack its transcript. A stored one that is graded again was measured the first time."""
    return trial.transcript_id is None or trial.attempt == 0


async def _outcome_counts(tx: Tx, run: Run, positions: list[int]) -> dict[tuple[int, int], OutcomeCounts]:
    """How the tests at these positions have fared so far, by variant and position."""
    rows = await tx.all(
        f"""
        SELECT variant, position, outcome, count(*) AS trials
        FROM trials INDEXED BY trials_by_test
        WHERE run_id = :run_id AND position IN {listed("positions")}
        GROUP BY position, variant, outcome
        """,
        run_id=run.id,
        positions=json_list(positions),
    )
    counts: dict[tuple[int, int], OutcomeCounts] = {}
    for row in rows:
        key = (row["variant"], row["position"])
        counts[key] = counts.get(key, OutcomeCounts()).plus(OUTCOMES[row["outcome"]], row["trials"])
    return counts


def _add_spending(totals: Totals, result: TrialResult) -> None:
    """Add what the run paid for a result."""
    totals.paid_usd += result.paid_usd
    for score in result.scores:
        if score.usage:
            totals.judge_usage.add(score.usage)
            totals.unpriced_calls += score.usage.unpriced_calls
        for vote in score.votes:
            if vote.reused and vote.routing:
                totals.judge_usage.add(Usage(routing=RoutingCounts.of(vote.routing, is_billed=True)))
    called_agent = result.trial.transcript is None
    if called_agent:
        transcript = result.transcript
        reused = transcript.reused_calls
        totals.calls.reused += reused
        totals.calls.live += len(transcript.model_calls) - reused
        totals.unpriced_calls += unpriced_live_calls(transcript)
        if transcript.user_usage:
            totals.unpriced_calls += transcript.user_usage.unpriced_calls


def unpriced_live_calls(transcript: Transcript) -> int:
    """How many of an agent's calls were paid for at an unknown cost."""
    if not transcript.usage.unpriced_calls:
        return 0
    reused = (call for call in transcript.model_calls if call.reused)
    reused_unpriced = sum(call.cost_usd is None and call.status == HTTPStatus.OK for call in reused)
    return max(0, transcript.usage.unpriced_calls - reused_unpriced)


async def _store_transcripts(tx: Tx, results: Sequence[TrialResult]) -> _StoredResults:
    """Store the transcripts that are new, and pair every result with its transcript's id."""
    new_transcripts = [result.transcript for result in results if result.trial.transcript_id is None]
    new_ids = iter(await transcripts.add(tx, new_transcripts))
    return [(result, result.trial.transcript_id or next(new_ids)) for result in results]


def _newly_run(stored: _StoredResults) -> Iterator[call_recordings.StoredTrial]:
    for result, transcript_id in stored:
        trial = result.trial
        if trial.transcript_id is None and not trial.rerun:
            yield call_recordings.StoredTrial(trial.position, trial.repetition, transcript_id, result.transcript)


async def _update_trials(tx: Tx, run: Run, stored: _StoredResults) -> None:
    rows = [_result_columns(run, result, transcript_id) for result, transcript_id in stored]
    if not rows:
        return
    # SQLite names the columns of VALUES by their places.
    new = {name: f"new.column{number}" for number, name in enumerate(rows[0], start=1)}
    assignments = ", ".join(f"{name} = {value}" for name, value in new.items() if name not in ("run_id", "number"))
    changed = await tx.with_rows(
        f"""
        UPDATE trials SET {assignments}
        FROM (VALUES {{rows}}) new
        WHERE run_id = {new["run_id"]} AND number = {new["number"]} AND +outcome = {PENDING}
        """,
        (tuple(row.values()) for row in rows),
    )
    if changed != len(stored):
        raise RuntimeError(f"a trial of {run.ref} was about to be counted twice")


def _result_columns(run: Run, result: TrialResult, transcript_id: int) -> dict[str, Any]:
    attempt = result.trial.attempt
    if result.decision.outcome == "pending":
        # A trial that stays pending has had an attempt, so its usage is not measured a second time.
        attempt += 1
    return {
        "run_id": run.id,
        "number": result.trial.number,
        "outcome": OUTCOMES.index(result.decision.outcome),
        "reason": result.decision.reason,
        "transcript_id": transcript_id,
        "attempt": attempt,
        "corrected_by": result.corrected_by,
        **transcript_columns(result.transcript),
    }


def transcript_columns(transcript: Transcript | None) -> dict[str, Any]:
    """The columns of a trial that repeat facts of its transcript, so that analysis need not parse it."""
    if transcript is None:
        return {"faulted": False, "latency_ms": None, "cost_usd": None, "tokens": None}
    return {
        "faulted": transcript.fault is not None,
        "latency_ms": transcript.latency_ms,
        "cost_usd": transcript.usage.cost_usd,
        "tokens": transcript.usage.total_tokens,
    }


async def add_scores(tx: Tx, run: Run, attempts: Iterable[ScoredAttempt]) -> None:
    await tx.with_rows(
        "INSERT INTO scores (run_id, trial, attempt, position, grader, body) VALUES {rows}",
        (
            (run.id, scored.trial, scored.attempt, position, score.grader, score.to_json())
            for scored in attempts
            for position, score in enumerate(scored.scores)
        ),
    )


async def add_votes(tx: Tx, votes: Iterable[tuple[int | None, Vote]]) -> None:
    """Keep judges' votes for reuse. Each comes with the id of the transcript that it is about."""
    await tx.many(
        "INSERT OR IGNORE INTO votes (transcript_id, key, body) VALUES (?, ?, ?)",
        ((transcript_id, vote.key, vote.to_json()) for transcript_id, vote in votes),
    )


def _new_votes(stored: _StoredResults) -> Iterator[tuple[int, Vote]]:
    for result, transcript_id in stored:
        for score in result.scores:
            for vote in score.votes:
                if vote.verdict and not vote.reused:
                    yield transcript_id, vote


def _outcome_events(stored: _StoredResults) -> list[events.NewEvent]:
    return [
        events.NewEvent(
            type=result.decision.outcome,
            detail=result.decision.reason,
            trial=result.trial.number,
            transcript_id=transcript_id,
        )
        for result, transcript_id in stored
        if result.decision.outcome != "pending"
    ]


async def recount(tx: Tx, run: Run) -> list[Totals]:
    """Derive the counts in the run's totals from its trial rows, and store them.

    Usage stays as it is, since a retried attempt was still paid for.
    """
    totals = await run_totals.get(tx, run) or [Totals() for _ in await runs.variants(tx, run)]
    for variant_totals in totals:
        _clear_counts(variant_totals)
    await _recount_corrected(tx, run, totals)
    await _recount_outcomes(tx, run, totals)
    await _recount_histogram(tx, run, totals)
    if run.settings.confirm:
        await _recount_reruns(tx, run, totals)
    await run_totals.put(tx, run, totals)
    return totals


def _clear_counts(totals: Totals) -> None:
    totals.outcomes = {}
    totals.cells = {}
    totals.corrected = {}
    totals.rounds = {}
    totals.reused = 0
    totals.reruns.outcomes = {}
    totals.final = None


async def _recount_corrected(tx: Tx, run: Run, totals: list[Totals]) -> None:
    rows = await tx.all(
        f"""
        SELECT variant, corrected_by, count(*) AS trials
        FROM trials t
        WHERE run_id = :run_id AND {IS_PLANNED} AND corrected_by NOT NULL
        GROUP BY variant, corrected_by
        """,
        run_id=run.id,
    )
    for row in rows:
        totals[row["variant"]].corrected[row["corrected_by"]] = row["trials"]


async def _recount_outcomes(tx: Tx, run: Run, totals: list[Totals]) -> None:
    rows = await tx.all(
        f"""
        SELECT variant, outcome, repetition, count(*) AS trials, sum(reused) AS reused_trials
        FROM trials t
        WHERE run_id = :run_id AND {IS_PLANNED}
        GROUP BY variant, outcome, repetition
        """,
        run_id=run.id,
    )
    for row in rows:
        variant_totals = totals[row["variant"]]
        outcome = OUTCOMES[row["outcome"]]
        variant_totals.outcomes[outcome] = variant_totals.count(outcome) + row["trials"]
        variant_totals.add_round(row["repetition"], outcome, row["trials"])
        variant_totals.reused += row["reused_trials"]


async def _recount_reruns(tx: Tx, run: Run, totals: list[Totals]) -> None:
    rows = await tx.all(
        f"""
        SELECT {VARIANT} AS number, outcome, count(*) AS trials
        FROM trials t
        WHERE run_id = :run_id AND {IS_RERUN}
        GROUP BY t.variant, outcome
        """,
        run_id=run.id,
    )
    for row in rows:
        totals[row["number"]].reruns.outcomes[OUTCOMES[row["outcome"]]] = row["trials"]


async def _recount_histogram(tx: Tx, run: Run, totals: list[Totals]) -> None:
    rows = await tx.all(
        f"""
        SELECT variant, passed, failed, errored, count(*) AS tests
        FROM (
            SELECT variant,
                   sum(outcome = {PASSED}) AS passed,
                   sum(outcome = {FAILED}) AS failed,
                   sum(outcome = {ERRORED}) AS errored
            FROM trials t
            WHERE run_id = :run_id AND {IS_PLANNED} AND outcome < {PENDING}
            GROUP BY position, variant
        )
        GROUP BY variant, passed, failed, errored
        """,
        run_id=run.id,
    )
    for row in rows:
        counts = OutcomeCounts(passed=row["passed"], failed=row["failed"], errored=row["errored"])
        totals[row["variant"]].add_cell(counts, row["tests"])
