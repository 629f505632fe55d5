"""The windows in the monitor's spool. One is open, then closed when its grace is over, and then finished."""

import secrets
from typing import Literal, NamedTuple

from evalwright.storage.sqlite.transactions import Tx

EarlyEnd = Literal["full", "rule_edited"]


class Window(NamedTuple):
    """A stretch of time whose traces make one run."""

    id: int
    key: str
    """The idempotency key of its run."""
    starts_at: float
    ends_at: float
    rule_fields: str
    """The `trial_fields` that its rule had when it began, as JSON."""
    early_end: EarlyEnd | None
    """Why it ends before its time, if it does."""
    is_closed: bool
    """Whether its traces are fixed. What comes later for one of them starts a new trace."""
    traces: int
    refused: int
    """How many requests were turned away during it. This is known once it is closed."""


_COLUMNS = ", ".join(Window._fields)


async def add(tx: Tx, rule: str, rule_fields: str, starts_at: float, ends_at: float) -> Window:
    sql = f"""
        INSERT INTO windows (rule, rule_fields, key, starts_at, ends_at, is_closed, refused)
        VALUES (?, ?, ?, ?, ?, 0, 0)
        RETURNING {_COLUMNS}
    """
    [row] = await tx.all(sql, rule, rule_fields, f"window-{secrets.token_hex(16)}", starts_at, ends_at)
    return Window(*row)


async def unfinished(tx: Tx, rule: str) -> list[Window]:
    """A rule's windows that are not finished, the oldest first."""
    sql = f"SELECT {_COLUMNS} FROM windows WHERE rule = ? AND finished = 0 ORDER BY id"
    return [Window(*row) for row in await tx.all(sql, rule)]


async def unfinished_keys(tx: Tx) -> list[str]:
    """The keys of every rule's windows that are not finished."""
    return await tx.column("SELECT key FROM windows WHERE finished = 0")


async def last_end(tx: Tx, rule: str, now: float) -> float:
    """When the last of a rule's windows that have ended did so, or 0."""
    return await tx.value("SELECT max(ends_at) FROM windows WHERE rule = ? AND ends_at <= ?", rule, now) or 0


async def take_due_traces(tx: Tx, rule: str, window: Window, now: float, max_traces: int) -> None:
    """Give a window the traces that are due before its end. If that fills it, it ends now."""
    taken = await tx.run(
        """
        UPDATE traces
        SET window_id = :id
        WHERE id IN (
            SELECT id
            FROM traces
            WHERE window_id IS NULL AND rule = :rule AND due_at < :ends_at AND due_at <= :now
            ORDER BY due_at
            LIMIT :room
        )
        """,
        id=window.id,
        rule=rule,
        ends_at=window.ends_at,
        now=now,
        room=max_traces - window.traces,
    )
    await tx.run("UPDATE windows SET traces = traces + ? WHERE id = ?", taken, window.id)
    if window.traces + taken >= max_traces:
        await tx.run("UPDATE windows SET ends_at = min(ends_at, ?), early_end = 'full' WHERE id = ?", now, window.id)


async def end_large(tx: Tx, now: float, min_bytes: float) -> None:
    """End the current windows that hold this much. What comes after now makes other windows."""
    await tx.run(
        """
        UPDATE windows
        SET ends_at = :now, early_end = 'full'
        WHERE NOT is_closed
          AND ends_at > :now
          AND (SELECT total(size) FROM traces WHERE window_id = windows.id) >= :min_bytes
        """,
        now=now,
        min_bytes=min_bytes,
    )


async def end_outdated(tx: Tx, rule: str, rule_fields: str, now: float) -> None:
    """End a rule's current window if it began with other fields than these."""
    sql = """
        UPDATE windows
        SET ends_at = :now, early_end = 'rule_edited'
        WHERE rule = :rule AND NOT is_closed AND ends_at > :now AND rule_fields != :rule_fields
    """
    await tx.run(sql, rule=rule, rule_fields=rule_fields, now=now)


async def close(tx: Tx, rule: str, window: Window, *, refusals_since: float) -> Window:
    bounds = {"rule": rule, "ends_at": window.ends_at}
    [row] = await tx.all(
        f"""
        UPDATE windows
        SET is_closed = 1,
            refused = (
                SELECT total(requests) FROM refusals WHERE rule = :rule AND starts_at >= :since AND starts_at < :ends_at
            )
        WHERE id = :id
        RETURNING {_COLUMNS}
        """,
        id=window.id,
        since=refusals_since,
        **bounds,
    )
    await tx.run("DELETE FROM refusals WHERE rule = :rule AND starts_at < :ends_at", **bounds)
    await tx.run("UPDATE traces SET is_open = 0 WHERE window_id = ?", window.id)
    return Window(*row)


async def finish(tx: Tx, rule: str, window: Window, *, forget_before: float) -> None:
    """Mark a window as finished, drop its traces, and forget the finished ones that started before a moment."""
    await tx.run("DELETE FROM traces WHERE window_id = ?", window.id)
    await tx.run("UPDATE windows SET finished = 1 WHERE id = ?", window.id)
    await tx.run("DELETE FROM windows WHERE rule = ? AND finished = 1 AND starts_at < ?", rule, forget_before)


async def batches(tx: Tx, window: Window) -> int:
    """How many batches of the window's traces the store is known to have taken."""
    return int(await tx.value("SELECT batches FROM windows WHERE id = ?", window.id))


async def set_batches(tx: Tx, window: Window, batches: int) -> None:
    await tx.run("UPDATE windows SET batches = ? WHERE id = ?", batches, window.id)


async def set_paid(tx: Tx, window: Window, paid_usd: float) -> None:
    await tx.run("UPDATE windows SET paid_usd = ? WHERE id = ?", paid_usd, window.id)


async def paid_by_others(tx: Tx, rule: str, window: Window, since: float, until: float) -> float:
    """What a rule has paid for its other windows that start in a stretch of time."""
    sql = "SELECT total(paid_usd) FROM windows WHERE rule = ? AND id != ? AND starts_at >= ? AND starts_at < ?"
    return float(await tx.value(sql, rule, window.id, since, until))
