"""Each run's numbered log of events, which a client follows by asking for those after the last that it saw."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.storage.sqlite.fragments import (
    IS_RERUN,
    IS_VISIBLE,
    JOIN_RUN_TEST,
    JOIN_VISIBLE_TEST,
    VARIANT,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx


class NewEvent(NamedTuple):
    """An event to add. That of a finished trial has the trial's outcome for its type."""

    type: str
    detail: str = ""
    trial: int | None = None
    transcript_id: int | None = None


@dataclass(frozen=True)
class Event:
    """A stored event. One that concerns the whole run has no trial, variant or test."""

    number: int
    type: str
    detail: str
    trial: int | None
    variant: int | None
    test: str | None
    rerun: bool | None = None
    at: float = 0.0


class EventTrial(NamedTuple):
    """What an event says of its trial."""

    test: str
    variant: int
    rerun: bool


async def last(tx: Tx, run_id: int) -> int:
    """The number of the run's newest event, or 0."""
    return await tx.value("SELECT max(number) FROM events WHERE run_id = ?", run_id) or 0


async def last_start(tx: Tx, run_id: int) -> int:
    """The number of the event with which the run was last started or resumed."""
    sql = "SELECT max(number) FROM events WHERE run_id = ? AND type IN ('run_started', 'run_resumed')"
    return await tx.value(sql, run_id) or 1


async def visible_trials(tx: Tx, run_id: int, numbers: Iterable[int]) -> dict[int, EventTrial]:
    """The trials with these numbers, without those of held-out tests."""
    rows = await tx.all(
        f"""
        SELECT t.number, d.name AS test, {VARIANT} AS variant, {IS_RERUN} AS rerun
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        WHERE t.run_id = :run_id AND t.number IN {listed("numbers")}
        """,
        run_id=run_id,
        numbers=json_list(numbers),
    )
    return {row["number"]: EventTrial(row["test"], row["variant"], bool(row["rerun"])) for row in rows}


async def add(tx: Tx, run_id: int, entries: Sequence[NewEvent]) -> None:
    first_number = await last(tx, run_id) + 1
    now = time.time()
    await tx.with_rows(
        "INSERT INTO events (run_id, number, at, type, trial, transcript_id, detail) VALUES {rows}",
        (
            (run_id, number, now, event.type, event.trial, event.transcript_id, event.detail)
            for number, event in enumerate(entries, first_number)
        ),
    )


async def after(tx: Tx, run_id: int, number: int, limit: int, *, only_failed: bool, variant: int | None) -> list[Event]:
    """The events that follow this number, without those of held-out tests. Events of the whole run always match."""
    rows = await tx.all(
        f"""
        SELECT e.number, e.at, e.type, e.detail, e.trial, {VARIANT} AS variant, d.name AS test, {IS_RERUN} AS rerun
        FROM events e
        LEFT JOIN trials t ON t.run_id = e.run_id AND t.number = e.trial
        LEFT JOIN run_tests r ON r.run_id = t.run_id AND r.position = t.position
        LEFT JOIN versions v ON v.id = r.version_id
        LEFT JOIN definitions d ON d.id = v.definition_id
        WHERE e.run_id = :run_id
          AND e.number > :after
          AND (d.id IS NULL OR {IS_VISIBLE})
          AND NOT (:only_failed AND e.type IN ('passed', 'ungraded'))
          AND (:variant IS NULL OR e.trial IS NULL OR {VARIANT} = :variant)
        ORDER BY e.number
        LIMIT :limit
        """,
        run_id=run_id,
        after=number,
        only_failed=only_failed,
        variant=variant,
        limit=limit,
    )
    return [Event(**row) for row in rows]
