"""The monitor's spool: the traces of the windows that are not finished, and the webhooks that it has not yet sent.

It is an SQLite file of its own, so that an exporter is never kept waiting by the store's lock.
The queries of its windows are in `windows`.

| Table    | A row is                                                                                     |
|----------|----------------------------------------------------------------------------------------------|
| traces   | A trace that a rule has sampled. It stays until its window is finished, to take late parts   |
| parts    | What one request had of a trace                                                              |
| windows  | A window. It stays for a while after it is finished, for the daily budget                    |
| refusals | How many requests were turned away during a window                                           |
| webhooks | A message that is still to be delivered                                                      |
"""

import json
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from evalwright.storage.database import Database
from evalwright.storage.monitor.spool_migrations import MIGRATIONS
from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx

MAX_TRACE_BYTES = 16 * 2**20
_APPLICATION_ID = 0x4556_5753
"""The letters EVWS."""
_TRACES_PER_PAGE = 200
_PAGE_BYTES = 4 * 2**20


def database(path: Path, root: Path) -> Database:
    return Database(path, root, migrations=MIGRATIONS, application_id=_APPLICATION_ID)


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
    otel_id: str
    progress: Progress
    due_at: float
    """The moment that decides the trace's window, unless a later part shows more progress."""
    ready_at: float
    """When the trace is to be read, unless another part comes first."""
    hash: str
    body: str


class SpooledTrace(NamedTuple):
    id: int
    key: str
    otel_id: str
    size: int
    bodies: list[str]
    """Those of its parts, in order of arrival. There are none if it is too large."""


class ReadTrace(NamedTuple):
    """A trace that the store has taken as it then stood."""

    trace: SpooledTrace
    remarks: list[str]
    why_unreadable: str | None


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
    """Add parts to the open traces. A part that was sent before is not added, and nor is one past the limit."""
    rows = [part._asdict() | {"progress": int(part.progress)} for part in parts]
    await tx.many(
        f"""
        INSERT INTO traces (rule, key, otel_id, progress, due_at, ready_at)
        VALUES (:rule, :key, :otel_id, :progress, :due_at, :ready_at)
        ON CONFLICT DO UPDATE
        SET due_at = iif(excluded.progress > progress OR progress = {Progress.NONE}, excluded.due_at, due_at),
            progress = max(progress, excluded.progress),
            ready_at = excluded.ready_at
        WHERE excluded.progress > progress OR size <= {MAX_TRACE_BYTES}
        """,
        rows,
    )
    await tx.many(
        f"""
        INSERT OR IGNORE INTO parts (trace_id, hash, body)
        SELECT id, :hash, :body
        FROM traces
        WHERE is_open AND key = :key AND rule = :rule AND size <= {MAX_TRACE_BYTES}
        """,
        rows,
    )


async def count_refusals(tx: Tx, rule: str, starts_at: int, requests: int) -> None:
    sql = "INSERT INTO refusals VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET requests = requests + excluded.requests"
    await tx.run(sql, rule, starts_at, requests)


async def rules(tx: Tx) -> list[str]:
    """The rules that have something waiting."""
    return await tx.column("SELECT rule FROM traces UNION SELECT rule FROM webhooks")


async def first_due(tx: Tx, rule: str, now: float) -> float | None:
    """The earliest `due_at` of a rule's traces that are due, and have no window yet."""
    sql = "SELECT min(due_at) FROM traces WHERE window_id IS NULL AND rule = ? AND due_at <= ?"
    due_at: float | None = await tx.value(sql, rule, now)
    return due_at


async def make_all_due(tx: Tx, rule: str, now: float) -> None:
    """Stop waiting for the root spans of a rule's traces."""
    await tx.run("UPDATE traces SET due_at = min(due_at, ?) WHERE window_id IS NULL AND rule = ?", now, rule)


async def ready_traces(tx: Tx, window_id: int, now: float) -> list[SpooledTrace]:
    """The next few traces of a window that have new parts, and have since been quiet."""
    sql = "SELECT id, key, otel_id, size FROM traces WHERE window_id = ? AND ready_at <= ? ORDER BY ready_at LIMIT ?"
    page: dict[int, SpooledTrace] = {}
    readable = []
    page_bytes = 0
    for row in await tx.all(sql, window_id, now, _TRACES_PER_PAGE):
        page[row["id"]] = SpooledTrace(**row, bodies=[])
        if row["size"] <= MAX_TRACE_BYTES:
            readable.append(row["id"])
            page_bytes += row["size"]
        if page_bytes >= _PAGE_BYTES:
            break
    if not page:
        return []
    sql = f"SELECT trace_id, body FROM parts WHERE trace_id IN {listed('ids')} ORDER BY id"
    for trace_id, body in await tx.all(sql, ids=json_list(readable)):
        page[trace_id].bodies.append(body)
    return list(page.values())


async def mark_read(tx: Tx, traces: Sequence[ReadTrace]) -> None:
    """Note that the store has these traces. One that has grown since it was read is to be read again."""
    await tx.many(
        "UPDATE traces SET ready_at = iif(size = ?, NULL, ready_at), remarks = ?, why_unreadable = ? WHERE id = ?",
        ((trace.size, json_list(remarks) if remarks else None, why, trace.id) for trace, remarks, why in traces),
    )


async def mark_unread(tx: Tx, window_id: int) -> None:
    """Have all of a window's traces read again."""
    await tx.run("UPDATE traces SET ready_at = coalesce(ready_at, 0) WHERE window_id = ?", window_id)


async def remarks_of(tx: Tx, window_id: int) -> tuple[Counter[str], str]:
    """How many of a window's traces have each remark, and why the first unreadable one is so."""
    sql = "SELECT remarks, count(*) FROM traces WHERE window_id = ? AND remarks NOT NULL GROUP BY remarks"
    counts: Counter[str] = Counter()
    for remarks, traces in await tx.all(sql, window_id):
        counts.update(dict.fromkeys(json.loads(remarks), traces))
    sql = """
        SELECT why_unreadable
        FROM traces
        WHERE window_id = ? AND remarks NOT NULL AND why_unreadable NOT NULL
        LIMIT 1
    """
    return counts, await tx.value(sql, window_id) or ""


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
