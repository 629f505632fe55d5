"""Reading another project's store, which is never written to or migrated."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.host.folders import scratch_folder
from evalwright.storage.database import Database
from evalwright.storage.migrations import APPLICATION_ID, MIGRATIONS
from evalwright.storage.sqlite.connections import connected, copy_database
from evalwright.storage.sqlite.transactions import Tx

# Even to read a store that nobody has open, SQLite would make a log and its index beside it, and leave them there.
_READ_WITHOUT_LOG = "ro&immutable=1"


@asynccontextmanager
async def read_other_store(path: Path) -> AsyncIterator[Tx]:
    """A read of a private copy of a store or a backup. It is the copy that is brought to today's format."""
    async with scratch_folder("other-store-") as folder:
        copy = Database(folder / "copy.db")
        try:
            await _copy(path, copy.path)
        except (sqlite3.Error, OSError) as error:
            raise Refusal(f"{path} cannot be read as a store: {error}") from None
        try:
            async with copy.read() as tx:
                yield tx
        finally:
            await copy.close()


async def _copy(path: Path, target_path: Path) -> None:
    modified_ns = path.stat().st_mtime_ns
    has_log = Path(f"{path}-wal").exists()
    async with connected(path, "ro" if has_log else _READ_WITHOUT_LOG) as source, connected(target_path) as target:
        if await Tx(source).value("PRAGMA application_id") != APPLICATION_ID:
            raise Refusal(f"{path} is not an Evalwright store")
        if await Tx(source).value("PRAGMA user_version") > len(MIGRATIONS):
            raise Refusal(f"{path} was written by a newer Evalwright. Upgrade Evalwright.")
        await copy_database(source, target)
    # Without the log, no lock kept a writer away.
    if not has_log and path.stat().st_mtime_ns != modified_ns:
        raise Refusal(f"{path} was written to while it was read. Try again.")
