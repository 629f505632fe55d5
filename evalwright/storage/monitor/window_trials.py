"""The trials of a window's run, which late parts of their traces can change.

Nothing here may be done while the run has a trial in flight. The caller recounts the run's totals afterwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

from evalwright.core.monitors import WINDOW_OPEN
from evalwright.core.scores import IMPORTED_SCORES, observed_scores
from evalwright.core.transcript import Transcript
from evalwright.storage import run_totals, runs, transcripts
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import PENDING, json_list, listed
from evalwright.storage.sqlite.transactions import Tx


class WindowTrial(NamedTuple):
    """The one trial of a live trace."""

    run_id: int
    run_ref: str
    number: int
    variant: int
    test_id: int
    version_id: int
    transcript_id: int
    is_measured: bool
    """Whether the run's totals have its transcript's usage and latency."""


async def in_run(tx: Tx, run: Run, test_ids: Sequence[int]) -> dict[int, WindowTrial]:
    """The run's trials of these tests, by the test's id."""
    return await _find(tx, "run.id = :wanted", run.id, test_ids)


async def in_any_window(tx: Tx, rule: str, test_ids: Sequence[int]) -> dict[int, WindowTrial]:
    """Like `in_run`, for all the windows of a rule."""
    return await _find(tx, "run.type = 'import' AND json_extract(run.settings, '$.monitor') = :wanted", rule, test_ids)


async def _find(tx: Tx, which_runs: str, wanted: int | str, test_ids: Sequence[int]) -> dict[int, WindowTrial]:
    if not test_ids:
        return {}
    # A window's export can be imported twice. The first import comes last here, and so is kept.
    rows = await tx.all(
        f"""
        SELECT run.id AS run_id, run.ref AS run_ref, t.number, t.variant, v.definition_id AS test_id, r.version_id,
               t.transcript_id, t.outcome != {PENDING} OR t.attempt > 0 AS is_measured
        FROM runs run
        CROSS JOIN run_tests r ON r.run_id = run.id
        CROSS JOIN versions v ON v.id = r.version_id
        CROSS JOIN trials t INDEXED BY trials_by_test ON t.run_id = run.id AND t.position = r.position
        WHERE {which_runs} AND r.version_id IN (SELECT id FROM versions WHERE definition_id IN {listed("test_ids")})
        ORDER BY run.id DESC
        """,
        wanted=wanted,
        test_ids=json_list(test_ids),
    )
    return {row["test_id"]: WindowTrial(**row) for row in rows}


async def open_windows_except(tx: Tx, keys: Sequence[str]) -> list[str]:
    """The refs of the runs that are marked as open windows, apart from those with these idempotency keys."""
    sql = f"""
        SELECT ref
        FROM runs, json_each(warning_codes) code
        WHERE code.value = :code AND idempotency_key NOT IN {listed("keys")}
    """
    return await tx.column(sql, code=WINDOW_OPEN, keys=json_list(keys))


async def grading(tx: Tx, run: Run) -> str | None:
    """The hash of the frozen graders that all of the run's tests have. None if it has no test yet."""
    key: str | None = await tx.value("SELECT grading FROM run_tests WHERE run_id = ? LIMIT 1", run.id)
    return key


async def changed_since_corrected(tx: Tx, run: Run) -> list[int]:
    """The numbers of the trials that were revised or removed after their last correction."""
    return await tx.column(
        """
        SELECT c.trial
        FROM corrections c
        LEFT JOIN trials t ON t.run_id = c.run_id AND t.number = c.trial
        WHERE c.run_id = ?
        GROUP BY c.trial
        HAVING NOT max(c.transcript_id IS t.transcript_id)
        """,
        run.id,
    )


async def next_position(tx: Tx, run: Run) -> int:
    return int(await tx.value("SELECT coalesce(max(position) + 1, 0) FROM run_tests WHERE run_id = ?", run.id))


async def _position(tx: Tx, trial: WindowTrial) -> int:
    sql = "SELECT position FROM trials WHERE run_id = ? AND number = ?"
    return int(await tx.value(sql, trial.run_id, trial.number))


async def revise(tx: Tx, trial: WindowTrial, *, variant: int, version_id: int, transcript: Transcript) -> None:
    """Make a trial pending again, as a new attempt. A judge's vote is kept, and is reused if its question is."""
    [transcript_id] = await transcripts.add(tx, [transcript])
    sql = "INSERT INTO votes (transcript_id, key, body) SELECT ?, key, body FROM votes WHERE transcript_id = ?"
    await tx.run(sql, transcript_id, trial.transcript_id)
    await tx.run(
        f"""
        UPDATE trials
        SET outcome = {PENDING}, reason = '', attempt = attempt + 1, corrected_by = NULL,
            variant = :variant, transcript_id = :transcript_id
        WHERE run_id = :run_id AND number = :number
        """,
        variant=variant,
        transcript_id=transcript_id,
        run_id=trial.run_id,
        number=trial.number,
    )
    sql = "UPDATE run_tests SET version_id = ? WHERE run_id = ? AND position = ?"
    await tx.run(sql, version_id, trial.run_id, await _position(tx, trial))


async def set_outcomes(tx: Tx, trial: WindowTrial, transcript: Transcript) -> None:
    """Store a transcript that differs only in its outcomes. No verdict rests on those, so nothing is graded again."""
    await tx.run("UPDATE transcripts SET body = ? WHERE id = ?", transcript.to_json(), trial.transcript_id)
    sql = "UPDATE scores SET body = ? WHERE run_id = ? AND trial = ? AND grader = ?"
    for score in observed_scores(transcript):
        await tx.run(sql, score.to_json(), trial.run_id, trial.number, IMPORTED_SCORES)


async def remove(tx: Tx, run: Run, trial: WindowTrial) -> None:
    """Take a trial and its test out of the run. The last test takes the free position, since positions have no gaps."""
    position = await _position(tx, trial)
    await tx.run("DELETE FROM scores WHERE run_id = ? AND trial = ?", run.id, trial.number)
    await tx.run("DELETE FROM events WHERE run_id = ? AND trial = ?", run.id, trial.number)
    await tx.run("DELETE FROM trials WHERE run_id = ? AND number = ?", run.id, trial.number)
    last_position = await next_position(tx, run) - 1
    await tx.run("DELETE FROM run_tests WHERE run_id = ? AND position = ?", run.id, position)
    for table in ("run_tests", "trials INDEXED BY trials_by_test"):
        sql = f"UPDATE {table} SET position = ? WHERE run_id = ? AND position = ?"
        await tx.run(sql, position, run.id, last_position)


async def drop_empty_variants(tx: Tx, run: Run) -> None:
    """Remove the arms of an ended run that all their traces have left. What was paid for them goes to the first."""
    by_variant = await run_totals.get(tx, run)
    empty = [number for number, totals in enumerate(by_variant) if not totals.total]
    kept = [totals for totals in by_variant if totals.total]
    if not empty or not kept:
        return
    variants = await runs.variants(tx, run)
    for number in reversed(empty):
        kept[0].paid_usd += by_variant[number].paid_usd
        kept[0].unpriced_calls += by_variant[number].unpriced_calls
        kept[0].judge_usage.add(by_variant[number].judge_usage)
        del variants[number]
        await tx.run("UPDATE trials SET variant = variant - 1 WHERE run_id = ? AND variant > ?", run.id, number)
    for table in ("totals", "variants"):
        await tx.run(f"DELETE FROM {table} WHERE run_id = ?", run.id)
    await runs.add_variants(tx, run, variants)
    await run_totals.put(tx, run, kept)
