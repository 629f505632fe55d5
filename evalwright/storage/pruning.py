"""Pruning: choosing the runs that can go, and removing them with all that only they used.

Definitions, their versions and sightings stay, apart from the tests of windows of live traffic.
docs/reference/store.md lists the runs that stay, and why.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.core.monitors import WINDOW_OPEN
from evalwright.core.runs import ACTIVE
from evalwright.core.settings import BASELINE
from evalwright.storage.monitor import window_tests
from evalwright.storage.sqlite.fragments import ACTIVE_STATUSES, JOIN_SCORES, is_from_grader, json_list, listed
from evalwright.storage.sqlite.transactions import Row, Tx

_DAY_S = 86_400
_RUN_ID = re.compile(r"\br_[0-9a-z]{6}\b")

# In the order in which the foreign keys let them be emptied.
_TABLES_OF_A_RUN = ("scores", "events", "trials", "run_tests", "run_suites", "totals", "variants")
_TRANSCRIPT_ID_COLUMNS = {
    "votes": "transcript_id",
    "draws": "transcript_id",
    "call_recordings": "transcript_id",
    "transcripts": "id",
}
# Without these, the check of foreign keys would read the whole table once for each row that is removed.
_TEMPORARY_INDEXES = {"events": "transcript_id", "recordings": "transcript_id", "run_tests": "grading"}

# Both take the parameter `going`, a list of runs' refs.
_GOING_RUNS = f"(SELECT id FROM runs WHERE ref IN {listed('going')})"
_UNUSED_TRANSCRIPTS = f"""
    SELECT id
    FROM transcripts
    WHERE id NOT IN (
        SELECT transcript_id FROM trials WHERE transcript_id NOT NULL AND run_id NOT IN {_GOING_RUNS}
        UNION ALL
        SELECT transcript_id FROM events WHERE transcript_id NOT NULL AND run_id NOT IN {_GOING_RUNS}
        UNION ALL
        SELECT transcript_id FROM corrections
        UNION ALL
        SELECT transcript_id FROM recordings
    )
"""


@dataclass(frozen=True)
class PrunePlan:
    """What a prune would remove and keep."""

    going: list[str]
    """The runs to remove. Newest first, as are those that are held."""
    held: dict[str, str]
    """Runs that the criteria would remove, each with why it stays."""
    recent: int
    """How many runs the criteria keep."""
    trials: int
    """How many trials would go."""
    transcripts: int
    """How many transcripts would go."""
    tests: int = 0
    """How many tests of live traces would go."""


class _Dependency(NamedTuple):
    """A run that must stay as long as another does."""

    ref: str
    reason: str


async def plan(tx: Tx, *, older_than_days: float | None, keep: int | None) -> PrunePlan:
    """Work out what a prune would remove. A run goes only if it meets every criterion that is given."""
    runs = await tx.all("SELECT ref, status, coalesce(ended_at, created_at) AS at FROM runs ORDER BY id DESC")
    old = _old_runs(runs, older_than_days=older_than_days, keep=keep)
    recent = {run["ref"] for run in runs} - set(old)

    # Where a run stays for several reasons, the last one here is given.
    reasons = await _needed_by_calibration(tx)
    reasons |= await _needed_by_pins(tx)
    reasons |= await _needed_by_corrections(tx)
    reasons |= await _open_windows(tx)
    reasons |= {run["ref"]: f"it is {run['status']}" for run in runs if run["status"] in ACTIVE}
    _hold_dependencies(reasons, recent, await _dependencies(tx))

    going = [ref for ref in old if ref not in reasons]
    trials = await tx.value(f"SELECT count(*) FROM trials WHERE run_id IN {_GOING_RUNS}", going=json_list(going))
    transcripts = 0
    if going:
        transcripts = await tx.value(f"SELECT count(*) FROM ({_UNUSED_TRANSCRIPTS})", going=json_list(going))
    return PrunePlan(
        going=going,
        held={ref: reasons[ref] for ref in old if ref in reasons},
        recent=len(recent),
        trials=trials,
        transcripts=transcripts,
        tests=len(await window_tests.only_in(tx, going)),
    )


def _old_runs(newest_first: list[Row], *, older_than_days: float | None, keep: int | None) -> list[str]:
    """The runs that meet the criteria for removal."""
    candidates = newest_first[keep:] if keep else newest_first
    if older_than_days is not None:
        cutoff = time.time() - older_than_days * _DAY_S
        candidates = [run for run in candidates if run["at"] < cutoff]
    return [run["ref"] for run in candidates]


async def _needed_by_calibration(tx: Tx) -> dict[str, str]:
    """For each labelled transcript and version of a grader, the run in which that version scored the most labels.

    That is the run that calibration borrows. Were every run with a labelled transcript kept, none that reuses one or
    has it for a baseline could ever go.
    """
    refs = await tx.column(
        f"""
        WITH scored AS (
            SELECT run.id, run.ref, t.transcript_id, json_extract(s.body, '$.grader_hash') AS grader
            FROM (SELECT DISTINCT transcript_id FROM corrections WHERE scope != 'item') labelled
            CROSS JOIN trials t INDEXED BY trials_by_transcript ON t.transcript_id = labelled.transcript_id
            {JOIN_SCORES}
            CROSS JOIN runs run ON run.id = t.run_id
            WHERE run.status NOT IN {ACTIVE_STATUSES}
              AND {is_from_grader("s")}
              AND json_extract(s.body, '$.outcome') != 'errored'
        ),
        counted AS (
            SELECT id, ref, transcript_id, grader, count(*) OVER (PARTITION BY id, grader) AS labels
            FROM scored
        )
        SELECT DISTINCT first_value(ref) OVER (PARTITION BY transcript_id, grader ORDER BY labels DESC, id DESC)
        FROM counted
        """
    )
    return dict.fromkeys(refs, "calibration uses its scores of labelled transcripts")


async def _needed_by_pins(tx: Tx) -> dict[str, str]:
    """The runs that the note of any pin names, past pins included."""
    pins = await tx.all(
        """
        SELECT d.name AS agent, pin.version, pin.note
        FROM pins pin
        JOIN definitions d ON d.id = pin.agent_id
        WHERE pin.version NOT NULL
        ORDER BY pin.id
        """
    )
    reasons = {}
    for pin in pins:
        for ref in _RUN_ID.findall(pin["note"]):
            reasons[ref] = f"the pin of {pin['agent']}@{pin['version']} rests on it"
    return reasons


async def _open_windows(tx: Tx) -> dict[str, str]:
    refs = await tx.column("SELECT ref FROM runs, json_each(warning_codes) code WHERE code.value = ?", WINDOW_OPEN)
    return dict.fromkeys(refs, "its window of live traffic is still open")


async def _needed_by_corrections(tx: Tx) -> dict[str, str]:
    refs = await tx.column("SELECT ref FROM runs WHERE id IN (SELECT run_id FROM corrections)")
    return dict.fromkeys(refs, "it has corrections")


async def _dependencies(tx: Tx) -> dict[str, list[_Dependency]]:
    """For each run, the runs that must stay as long as it does."""
    dependencies: dict[str, list[_Dependency]] = {}
    for row in await tx.all("SELECT ref, rescore_of FROM runs WHERE rescore_of NOT NULL"):
        dependencies[row["ref"]] = [_Dependency(row["rescore_of"], f"{row['ref']} is a rescore of it")]
    for row in await _partly_copied_baselines(tx):
        reason = f"it is the baseline of {row['ref']}, which has only part of it"
        dependencies.setdefault(row["ref"], []).append(_Dependency(row["baseline_ref"], reason))
    return dependencies


async def _partly_copied_baselines(tx: Tx) -> list[Row]:
    """The `ref` of each run whose copy of its baseline lacks trials, and the `baseline_ref` of the original.

    Only the original shows what the copy lacks, and a gate that could not see that would pass where it had found too
    little evidence.
    """
    # A run's settings name its baseline as RUN_ID or as RUN_ID/VARIANT.
    return await tx.all(
        f"""
        WITH compared AS (
            SELECT id, ref, json_extract(settings, '$.baseline') AS selector
            FROM runs
            WHERE NOT json_extract(settings, '$.baseline_alongside')
        )
        SELECT compared.ref, original.ref AS baseline_ref
        FROM compared
        CROSS JOIN runs original
            ON original.ref = substr(compared.selector, 1, instr(compared.selector || '/', '/') - 1)
        CROSS JOIN variants var
            ON var.run_id = original.id AND compared.selector IN (original.ref, original.ref || '/' || var.name)
        WHERE (SELECT count(*) FROM trials WHERE run_id = original.id AND variant = var.number)
           != (SELECT count(*) FROM trials WHERE run_id = compared.id AND variant = {BASELINE})
        """
    )


def _hold_dependencies(reasons: dict[str, str], recent: set[str], dependencies: dict[str, list[_Dependency]]) -> None:
    """Add to `reasons` every old run that a staying run depends on, directly or through others."""
    to_visit = sorted(recent | reasons.keys())
    while to_visit:
        for dependency in dependencies.get(to_visit.pop(), ()):
            if dependency.ref not in reasons and dependency.ref not in recent:
                reasons[dependency.ref] = dependency.reason
                to_visit.append(dependency.ref)


async def remove(tx: Tx, refs: Sequence[str]) -> None:
    """Delete these runs, and the transcripts, blobs and tests of live traces that nothing else uses."""
    if not refs:
        return
    going = json_list(refs)
    blobs_before = await _blobs_of_runs(tx)
    tests = await window_tests.only_in(tx, refs)
    for table in _TABLES_OF_A_RUN:
        await tx.run(f"DELETE FROM {table} WHERE run_id IN {_GOING_RUNS}", going=going)
    await tx.run(f"DELETE FROM runs WHERE id IN {_GOING_RUNS}", going=going)

    for table, column in _TEMPORARY_INDEXES.items():
        await tx.run(f"CREATE INDEX pruning_{table} ON {table} ({column})")
    for table, column in _TRANSCRIPT_ID_COLUMNS.items():
        await tx.run(f"DELETE FROM {table} WHERE {column} IN ({_UNUSED_TRANSCRIPTS})", going=going)
    await window_tests.remove(tx, tests)
    await _remove_blobs(tx, blobs_before - await _blobs_of_runs(tx))
    for table in _TEMPORARY_INDEXES:
        await tx.run(f"DROP INDEX pruning_{table}")


async def _remove_blobs(tx: Tx, hashes: set[str]) -> None:
    """Delete these blobs, except those that are source files of a saved version."""
    await tx.run(
        f"""
        DELETE FROM blobs
        WHERE hash IN {listed("hashes")}
          AND hash NOT IN (SELECT file.value FROM versions v, json_each(v.sources, '$.files') file)
        """,
        hashes=json_list(hashes),
    )


async def _blobs_of_runs(tx: Tx) -> set[str]:
    """The hashes of the blobs that runs use: frozen graders, their source files, and those of variants."""
    hashes = await tx.column(
        """
        WITH gradings AS (SELECT hash, content FROM blobs WHERE hash IN (SELECT grading FROM run_tests))
        SELECT hash FROM gradings
        UNION
        SELECT file.value
        FROM gradings,
             json_each(CAST(gradings.content AS TEXT)) grader,
             json_each(grader.value, '$.sources.files') file
        UNION
        SELECT file.value FROM variants, json_each(variants.sources, '$.files') file
        """
    )
    return set(hashes)
