"""The monitor's spool: what it has acknowledged and not yet scored, and the webhooks that it has not yet sent.

It is an SQLite file of its own, so that an exporter is never kept waiting by the store's lock.

| Table    | A row is                                                                                     |
|----------|----------------------------------------------------------------------------------------------|
| traces   | A trace that a rule has sampled. Its `window_id` is `_OPEN` until a window closes on it      |
| parts    | What one request had of a trace                                                              |
| windows  | A closed window. It stays for a while after it is finished, for the daily budget             |
| refusals | How many requests were turned away during a window                                           |
| webhooks | A message that is still to be delivered                                                      |
"""

import secrets
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from evalwright.storage.database import Database
from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx

MAX_TRACE_BYTES = 16 * 2**20
_APPLICATION_ID = 0x4556_5753
"""The letters EVWS."""
_OPEN = 0
_TRACES_PER_PAGE = 200
_PAGE_BYTES = 4 * 2**20

_FIRST = """
CREATE TABLE traces (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    window_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    progress INTEGER NOT NULL,
    due_at REAL NOT NULL,
    size INTEGER NOT NULL DEFAULT 0,
    UNIQUE (window_id, key, rule)
);
CREATE INDEX traces_by_due ON traces (window_id, rule, due_at);

CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    trace_id INTEGER NOT NULL REFERENCES traces ON DELETE CASCADE,
    hash TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (trace_id, hash)
);
CREATE TRIGGER count_part AFTER INSERT ON parts
BEGIN UPDATE traces SET size = size + length(new.body) WHERE id = new.trace_id; END;

CREATE TABLE windows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    starts_at INTEGER NOT NULL,
    ends_at INTEGER NOT NULL,
    refused INTEGER NOT NULL,
    finished INTEGER NOT NULL DEFAULT 0,
    paid_usd REAL NOT NULL DEFAULT 0
);
CREATE INDEX windows_by_rule ON windows (rule, finished, starts_at);

CREATE TABLE refusals (
    rule TEXT NOT NULL,
    starts_at INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    PRIMARY KEY (rule, starts_at)
) WITHOUT ROWID;

CREATE TABLE webhooks (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    created_at REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    next_at REAL NOT NULL
);
"""


def database(path: Path, root: Path) -> Database:
    return Database(path, root, migrations=[_FIRST], application_id=_APPLICATION_ID)


class Progress(IntEnum):
    """The best sign so far that a trace has ended."""

    NONE = 0
    ENTRY = 1
    """The span at which the request came into one service."""
    ROOT = 2


class Part(NamedTuple):
    """What one request had of a trace, for one rule."""

    rule: str
    key: str
    """A hash of the trace's id."""
    progress: Progress
    due_at: float
    """The moment that decides the trace's window, unless a later part shows more progress."""
    hash: str
    body: str


class SpooledTrace(NamedTuple):
    key: str
    bodies: list[str]
    """Those of its parts, in order of arrival. There are none if it is too large."""


class Window(NamedTuple):
    """A stretch of time whose traces are fixed."""

    id: int
    key: str
    """The idempotency key of its run."""
    starts_at: int
    ends_at: int
    refused: int


class Webhook(NamedTuple):
    id: int
    key: str
    """Its idempotency key: the id of its run, if its window has one."""
    body: str
    created_at: float
    attempts: int


async def used_bytes(tx: Tx) -> int:
    """The size of the file without its free pages, which are used again."""
    pages = await tx.value("PRAGMA page_count") - await tx.value("PRAGMA freelist_count")
    return int(pages * await tx.value("PRAGMA page_size"))


async def add(tx: Tx, parts: Sequence[Part]) -> None:
    """Add parts to the open traces. A part that was sent before changes nothing, and nor does one past the limit."""
    rows = [part._asdict() | {"progress": int(part.progress)} for part in parts]
    await tx.many(
        f"""
        INSERT INTO traces (rule, window_id, key, progress, due_at)
        VALUES (:rule, {_OPEN}, :key, :progress, :due_at)
        ON CONFLICT DO UPDATE SET progress = excluded.progress, due_at = excluded.due_at
        WHERE excluded.progress > progress OR (progress = {Progress.NONE} AND size <= {MAX_TRACE_BYTES})
        """,
        rows,
    )
    await tx.many(
        f"""
        INSERT OR IGNORE INTO parts (trace_id, hash, body)
        SELECT id, :hash, :body
        FROM traces
        WHERE window_id = {_OPEN} AND key = :key AND rule = :rule AND size <= {MAX_TRACE_BYTES}
        """,
        rows,
    )


async def count_refusals(tx: Tx, rule: str, starts_at: int, requests: int) -> None:
    sql = "INSERT INTO refusals VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET requests = requests + excluded.requests"
    await tx.run(sql, rule, starts_at, requests)


async def rules(tx: Tx) -> list[str]:
    """The rules that have something waiting."""
    return await tx.column("SELECT rule FROM traces UNION SELECT rule FROM webhooks")


async def first_due(tx: Tx, rule: str) -> float | None:
    """The earliest `due_at` of a rule's open traces."""
    due_at: float | None = await tx.value(
        f"SELECT min(due_at) FROM traces WHERE window_id = {_OPEN} AND rule = ?", rule
    )
    return due_at


async def bytes_due(tx: Tx, rule: str, before: float) -> int:
    """The size of a rule's open traces that are due before a moment."""
    sql = f"SELECT total(size) FROM traces WHERE window_id = {_OPEN} AND rule = ? AND due_at < ?"
    return int(await tx.value(sql, rule, before))


async def hasten(tx: Tx, rule: str, now: float) -> None:
    """Stop waiting for the root spans of a rule's open traces."""
    await tx.run(f"UPDATE traces SET due_at = min(due_at, ?) WHERE window_id = {_OPEN} AND rule = ?", now, rule)


async def close_window(tx: Tx, rule: str, starts_at: int, ends_at: int) -> None:
    """Make a window of the open traces that are due before its end. What comes later for them starts a new trace."""
    bounds = {"rule": rule, "starts_at": starts_at, "ends_at": ends_at}
    window_id = await tx.value(
        """
        INSERT INTO windows (rule, key, starts_at, ends_at, refused)
        SELECT :rule, :key, :starts_at, :ends_at, total(requests)
        FROM refusals
        WHERE rule = :rule AND starts_at >= :starts_at AND starts_at < :ends_at
        RETURNING id
        """,
        key=f"window-{secrets.token_hex(16)}",
        **bounds,
    )
    await tx.run("DELETE FROM refusals WHERE rule = :rule AND starts_at < :ends_at", **bounds)
    sql = f"UPDATE traces SET window_id = :id WHERE window_id = {_OPEN} AND rule = :rule AND due_at < :ends_at"
    await tx.run(sql, id=window_id, **bounds)


async def unfinished_window(tx: Tx, rule: str) -> Window | None:
    """The first of a rule's windows that is closed, and not finished."""
    sql = "SELECT id, key, starts_at, ends_at, refused FROM windows WHERE rule = ? AND NOT finished ORDER BY id LIMIT 1"
    row = await tx.one(sql, rule)
    return Window(*row) if row else None


async def traces_after(tx: Tx, window: Window, key: str) -> list[SpooledTrace]:
    """The next few traces of a window. They are in the order of their keys, which is a random one."""
    sql = "SELECT id, key, size FROM traces WHERE window_id = ? AND key > ? ORDER BY key LIMIT ?"
    page: dict[int, SpooledTrace] = {}
    readable = []
    page_bytes = 0
    for row in await tx.all(sql, window.id, key, _TRACES_PER_PAGE):
        page[row["id"]] = SpooledTrace(row["key"], [])
        if row["size"] <= MAX_TRACE_BYTES:
            readable.append(row["id"])
            page_bytes += row["size"]
        if page_bytes >= _PAGE_BYTES:
            break
    sql = f"SELECT trace_id, body FROM parts WHERE trace_id IN {listed('ids')} ORDER BY id"
    for trace_id, body in await tx.all(sql, ids=json_list(readable)):
        page[trace_id].bodies.append(body)
    return list(page.values())


async def drop_traces(tx: Tx, window: Window) -> None:
    await tx.run("DELETE FROM traces WHERE window_id = ?", window.id)


async def finish_window(tx: Tx, window: Window, paid_usd: float, *, forget_before: float) -> None:
    """Mark a window as finished, and forget the finished ones that started before a moment."""
    await drop_traces(tx, window)
    await tx.run("UPDATE windows SET finished = 1, paid_usd = ? WHERE id = ?", paid_usd, window.id)
    sql = "DELETE FROM windows WHERE rule = (SELECT rule FROM windows WHERE id = ?) AND finished AND starts_at < ?"
    await tx.run(sql, window.id, forget_before)


async def paid_usd(tx: Tx, rule: str, since: int, until: int) -> float:
    """What a rule has paid for the windows that start in a stretch of time."""
    sql = "SELECT total(paid_usd) FROM windows WHERE rule = ? AND starts_at >= ? AND starts_at < ?"
    return float(await tx.value(sql, rule, since, until))


async def add_webhook(tx: Tx, rule: str, key: str, body: str, now: float) -> None:
    sql = "INSERT INTO webhooks (rule, key, body, created_at, next_at) VALUES (?, ?, ?, ?, ?)"
    await tx.run(sql, rule, key, body, now, now)


async def due_webhook(tx: Tx, rule: str, now: float, after_id: int) -> Webhook | None:
    """The next of a rule's webhooks that is to be tried by now."""
    row = await tx.one(
        """
        SELECT id, key, body, created_at, attempts
        FROM webhooks
        WHERE rule = ? AND next_at <= ? AND id > ?
        ORDER BY id
        LIMIT 1
        """,
        rule,
        now,
        after_id,
    )
    return Webhook(*row) if row else None


async def postpone_webhook(tx: Tx, webhook: Webhook, next_at: float) -> None:
    await tx.run("UPDATE webhooks SET attempts = attempts + 1, next_at = ? WHERE id = ?", next_at, webhook.id)


async def remove_webhook(tx: Tx, webhook: Webhook) -> None:
    await tx.run("DELETE FROM webhooks WHERE id = ?", webhook.id)
