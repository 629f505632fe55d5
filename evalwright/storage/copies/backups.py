"""Writing the store to a backup file, and putting a backup in the store's place."""

import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from evalwright.core.errors import Refusal, some
from evalwright.core.notices import Notice
from evalwright.host import outputs
from evalwright.host.folders import scratch_folder
from evalwright.storage import run_owners, runs
from evalwright.storage.database import Database, StoreDamaged
from evalwright.storage.migrations import APPLICATION_ID, MIGRATIONS
from evalwright.storage.sqlite.connections import connected, copy_database
from evalwright.storage.sqlite.transactions import Tx

_BACKED_UP = Notice("backed_up", "it was still going when the backup was made")
_SQLITE_SUFFIXES = ("", "-wal", "-shm")


class Contents(NamedTuple):
    """How much a store holds."""

    tests: int
    runs: int
    trials: int


async def back_up(db: Database, path: Path) -> Contents:
    """Write the store, as it is at one moment, to a single file. The file appears whole and checked, or not at all."""
    with db.as_store_errors(), outputs.staged(path) as draft:
        async with connected(draft) as connection:
            async with db.long_read() as tx:
                await tx.copy_to(connection)
            copy = Tx(connection)
            # A file in WAL mode cannot be read without making two more beside it.
            await copy.value("PRAGMA journal_mode = DELETE")
            if damage := await _damage(copy):
                raise StoreDamaged(f"the store {db.path} is damaged, so no backup was made: {damage}")
            await _interrupt_active_runs(copy)
            return await _contents(copy)


async def restore(db: Database, path: Path) -> tuple[Contents, Path | None]:
    """Replace the store with a backup. Returns what it now holds, and the file in which the former store is kept."""
    async with _checked_copy(path) as backup:
        former = await _keep_former(db)
        # A run may have started in the meantime. This also makes the store, if it is missing.
        await _check_idle(db)
        with db.as_store_errors():
            # SQLite writes the pages under its own lock, so other processes see the old store or the new one.
            async with connected(db.path, "rw") as target, backup.read() as tx:
                await Tx(target).run("PRAGMA synchronous = FULL")
                await tx.copy_to(target)
                return await _contents(tx), former


async def _check_idle(db: Database) -> None:
    async with db.read() as tx:
        run_ids = [run.ref for run in await runs.active(tx)]
    if run_ids:
        raise Refusal(f"the store has runs that are still going: {some(run_ids)}. Wait for them or cancel them first.")


@asynccontextmanager
async def _checked_copy(path: Path) -> AsyncIterator[Database]:
    """A copy of a backup, in today's format. The backup itself is only read."""
    async with scratch_folder("restore-") as folder:
        copy = Database(folder / "backup.db")
        try:
            async with connected(path, "ro") as source, connected(copy.path) as target:
                await _check_backup(Tx(source), path)
                await copy_database(source, target)
        except sqlite3.Error as error:
            raise Refusal(f"{path} cannot be read as a backup: {error}") from None
        try:
            async with copy.write() as tx:
                await _interrupt_active_runs(tx)
            yield copy
        finally:
            await copy.close()


async def _check_backup(tx: Tx, path: Path) -> None:
    if await tx.value("PRAGMA application_id") != APPLICATION_ID:
        raise Refusal(f"{path} is not a backup of an Evalwright store")
    if await tx.value("PRAGMA user_version") > len(MIGRATIONS):
        raise Refusal(f"{path} was written by a newer Evalwright. Upgrade Evalwright.")
    if damage := await _damage(tx):
        raise Refusal(f"{path} is damaged: {damage}")


async def _keep_former(db: Database) -> Path | None:
    """Keep the store beside itself, since it may hold results that the backup lacks. A damaged one is moved there."""
    if not db.path.exists():
        return None
    kept = _unused_name(db.path)
    try:
        await _check_idle(db)
        await back_up(db, kept)
    except StoreDamaged:
        for suffix in _SQLITE_SUFFIXES:
            file = Path(f"{db.path}{suffix}")
            if file.exists():
                file.rename(f"{kept}{suffix}")
        await db.close()
    return kept


def _unused_name(store: Path) -> Path:
    stem = f"{store}.before-restore-{time.strftime('%Y%m%d-%H%M%S')}"
    path = Path(stem)
    number = 1
    while path.exists():
        number += 1
        path = Path(f"{stem}-{number}")
    return path


async def _damage(tx: Tx) -> str | None:
    """The first fault that SQLite's check of the file finds."""
    line: str = await tx.value("PRAGMA quick_check(1)")
    return None if line == "ok" else " ".join(line.split())


async def _interrupt_active_runs(tx: Tx) -> None:
    """No process drives the runs of a copy."""
    for run in await runs.active(tx):
        await run_owners.end(tx, run, owner=run.owner, status="interrupted", reason=_BACKED_UP)


async def _contents(tx: Tx) -> Contents:
    return Contents(
        tests=await tx.value("SELECT count(*) FROM definitions WHERE kind = 'test'"),
        runs=await tx.value("SELECT count(*) FROM runs"),
        trials=await tx.value("SELECT count(*) FROM trials"),
    )
