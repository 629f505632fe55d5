"""The store's file, with one writer and a few readers. Other processes may have the same file open."""

import math
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiosqlite
import anyio

from evalwright.core.errors import Refusal
from evalwright.host.project import STORE_FOLDER
from evalwright.storage.migrations import APPLICATION_ID, MIGRATIONS
from evalwright.storage.sqlite.connections import (
    BUSY_PAUSE_S,
    BUSY_SLICE_S,
    BUSY_TIMEOUT_S,
    commit,
    connect,
    execute_when_unlocked,
    is_busy,
    primary_code,
    rolling_back,
    try_to_execute,
)
from evalwright.storage.sqlite.transactions import InlineTx, Tx

_CHECKPOINT_TIMEOUT_S = 5
_CHECKPOINT_PAUSE_S = 0.05
_READERS = 6
_LONG_READERS = 2
_MAX_REPORTED_PROBLEMS = 3
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NOT_TEXT = "Could not decode to UTF-8"
"""How an error of Python's sqlite3 starts. It has no code."""
_PROBLEMS = {
    sqlite3.SQLITE_FULL: "cannot grow: {}. Make room on its disk; resume_run then goes on with a run that stopped",
    sqlite3.SQLITE_IOERR: "cannot be used: {}. Make room on its disk if that is full, or check quotas and the device",
    sqlite3.SQLITE_CORRUPT: "is damaged: {}. Use `evalwright restore`, or try the sqlite3 shell's .recover on a copy",
}


class StoreError(Refusal):
    """The store itself is at fault, not the request."""


class StoreBusy(StoreError):
    """Another process has kept the store locked for too long."""


class StoreDamaged(StoreError):
    """The store's file is not a sound database."""


class Database:
    """The store's file, which gives out transactions for reading and writing.

    It is opened at first use, so that a fault in the store reaches the caller as a tool's error. It cannot be used
    while `root`, the folder of its project, is missing. The monitor's spool is one too, with tables of its own.
    """

    def __init__(
        self,
        path: Path,
        root: Path | None = None,
        *,
        migrations: Sequence[str] | None = None,
        application_id: int = APPLICATION_ID,
    ) -> None:
        self.path = path
        self._migrations = MIGRATIONS if migrations is None else migrations
        self._application_id = application_id
        self._root = root
        # The device and inode of each file that the connections have open, by its path.
        self._open_files: dict[Path, tuple[int, int] | None] = {}
        self._writer: aiosqlite.Connection | None = None
        self._idle_readers: list[aiosqlite.Connection] = []
        self._open_lock = anyio.Lock()
        self._write_lock = anyio.Lock()
        self._reader_slots = anyio.Semaphore(_READERS)
        self._long_reader_slots = anyio.Semaphore(_LONG_READERS)
        self._stop_waiting_at = math.inf

    def stop_waiting_in(self, seconds: float) -> None:
        """Limit the waits for other processes' locks. After that time, a write that meets one fails at once."""
        self._stop_waiting_at = min(self._stop_waiting_at, time.monotonic() + seconds)

    @asynccontextmanager
    async def write(
        self, *, keep: bool = True, wait_s: float = BUSY_TIMEOUT_S, inline: bool = False
    ) -> AsyncIterator[Tx]:
        """A transaction that writes all or nothing. With keep=False it is rolled back, which makes a dry run exact.

        It waits `wait_s` for another process's lock, and then raises `StoreBusy`. `inline` makes it an `InlineTx`.
        """
        with self.as_store_errors():
            writer = await self._open()
            async with self.write_through(writer, keep=keep, wait_s=wait_s) as threaded:
                tx = InlineTx(writer) if inline else threaded
                await self._check_format(tx)
                yield tx

    @asynccontextmanager
    async def write_through(
        self, connection: aiosqlite.Connection, *, keep: bool = True, wait_s: float = BUSY_TIMEOUT_S
    ) -> AsyncIterator[Tx]:
        """`write`, on a connection that has the store open or attached."""
        deadline = time.monotonic() + wait_s
        while True:
            self._check_in_place()
            # The turn is given up between tries, so that a write that waits long holds up none that would not.
            async with self._write_lock, rolling_back(connection):
                is_last_try = time.monotonic() > min(deadline, self._stop_waiting_at)
                if await try_to_execute(connection, "BEGIN IMMEDIATE", raise_if_busy=is_last_try):
                    yield Tx(connection)
                    if keep:
                        await commit(connection)
                        self._check_in_place()
                    return
            await anyio.sleep(BUSY_PAUSE_S)

    @asynccontextmanager
    async def read(self) -> AsyncIterator[Tx]:
        """A transaction that only reads. It neither waits for writers nor holds them up."""
        with self.as_store_errors():
            await self._open()
            async with self._reader_slots:
                if self._idle_readers:
                    reader = self._idle_readers.pop()
                else:
                    reader = await connect(self.path, "rw", BUSY_TIMEOUT_S)
                try:
                    async with _transaction(reader, "BEGIN", keep=False) as tx:
                        await self._check_format(tx)
                        yield tx
                finally:
                    self._idle_readers.append(reader)

    @asynccontextmanager
    async def long_read(self) -> AsyncIterator[Tx]:
        """A read whose time grows with the size of a run. Few go at once, so that polls and runs find a reader."""
        async with self._long_reader_slots, self.read() as tx:
            yield tx

    async def problems(self) -> list[str]:
        """The damage that SQLite's check of the file finds. It raises if the store cannot be written to."""
        async with self.write(keep=False):
            pass
        async with self.read() as tx:
            lines = await tx.column(f"PRAGMA quick_check({_MAX_REPORTED_PROBLEMS})")
        return [line for line in lines if line != "ok"]

    async def compact(self) -> None:
        """Give free pages and the write-ahead log back to the file system. Other processes may stay connected."""
        with self.as_store_errors():
            writer = await self._open()
            async with self._write_lock:
                if await Tx(writer).value("PRAGMA freelist_count"):
                    # The rewritten store passes through the log, so that needs all the room that there is.
                    await _try_to_empty_log(writer)
                    await execute_when_unlocked(writer, "VACUUM")
                deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_S
                while not await _try_to_empty_log(writer):
                    if time.monotonic() > deadline:
                        raise StoreBusy(f"another process is in a long transaction on the store {self.path}")
                    await anyio.sleep(_CHECKPOINT_PAUSE_S)

    def size(self) -> int:
        """The store's size in bytes, with its write-ahead log."""
        return sum(file.stat().st_size for file in self._files() if file.exists())

    def _files(self) -> list[Path]:
        return [self.path, Path(f"{self.path}-wal")]

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            connections = list(self._idle_readers)
            if self._writer is not None:
                connections.append(self._writer)
            self._idle_readers = []
            self._writer = None
            self._open_files = {}
            for connection in connections:
                await connection.close()

    async def _open(self) -> aiosqlite.Connection:
        """The writer's connection. The first call checks the file, and creates or migrates the store."""
        self._check_in_place()
        if self._writer is not None:
            return self._writer
        async with self._open_lock:
            if self._writer is not None:
                return self._writer
            with anyio.CancelScope(shield=True):
                await self._check_file()
                writer = await connect(self.path, "rwc", BUSY_SLICE_S)
                try:
                    await self._set_up(writer)
                except BaseException:
                    await writer.close()
                    raise
                self._writer = writer
                self._open_files = {file: _identity(file) for file in self._files()}
            return writer

    def _check_in_place(self) -> None:
        """Refuse a store whose files are no longer at their paths. SQLite would go on writing to them, unseen."""
        if self._root is not None and not self._root.is_dir():
            raise StoreError(
                f"the project folder {self._root} was renamed or deleted. Start Evalwright again where it is now."
            )
        for file, identity in self._open_files.items():
            if _identity(file) != identity:
                raise StoreError(
                    f"the store's file {file} was deleted, moved or replaced while in use, as by `git clean`. "
                    "Restart Evalwright. `evalwright restore FILE` brings back a backup."
                )

    async def _check_file(self) -> None:
        """Refuse a newer store or another program's file, without writing to it. For a new store, make its folder."""
        # They are looked for first, so that those of a store that another process is just making are not among them.
        side_files = [file for file in (Path(f"{self.path}-wal"), Path(f"{self.path}-shm")) if file.exists()]
        if not self.path.exists():
            # A server may still have a deleted store's files open, and a new store must not share them.
            for file in side_files:
                file.unlink(missing_ok=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.parent.name == STORE_FOLDER:
                (self.path.parent / ".gitignore").write_text("*\n")
            return
        connection = await connect(self.path, "ro", BUSY_TIMEOUT_S)
        try:
            async with _transaction(connection, "BEGIN", keep=False) as tx:
                await self._check_format(tx)
                is_our_store = await tx.value("PRAGMA application_id") == self._application_id
                if not is_our_store and await tx.value("SELECT count(*) FROM sqlite_schema"):
                    raise StoreError(f"{self.path} is another program's database. Choose another --db.")
        finally:
            await connection.close()

    async def _set_up(self, writer: aiosqlite.Connection) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            await execute_when_unlocked(writer, f"PRAGMA {pragma}")
        if await Tx(writer).value("PRAGMA user_version") != len(self._migrations):
            await self._migrate(writer)

    async def _migrate(self, writer: aiosqlite.Connection) -> None:
        """Apply the migrations that the store lacks, all or none."""
        async with _transaction(writer, "BEGIN IMMEDIATE", keep=True) as tx:
            # Read under the lock, since another process may have migrated the store in the meantime.
            version = await self._check_format(tx)
            for script in self._migrations[version:]:
                # One statement at a time, because executescript would commit the transaction.
                for statement in script.split(";\n"):
                    if statement.strip():
                        await tx.run(statement)
            await tx.run(f"PRAGMA application_id = {self._application_id}")
            await tx.run(f"PRAGMA user_version = {len(self._migrations)}")

    async def _check_format(self, tx: Tx) -> int:
        """The version of the store's format, which is refused if it is newer than this code.

        Every transaction checks it, since a newer Evalwright may migrate the store while this one has it open.
        """
        version: int = await tx.value("PRAGMA user_version")
        if version > len(self._migrations):
            raise StoreError(
                f"{self.path} was written by a newer Evalwright (store format {version}; this one reads up "
                f"to {len(self._migrations)}). Upgrade Evalwright. The store was not changed."
            )
        return version

    @contextmanager
    def as_store_errors(self) -> Iterator[None]:
        """Turn the faults of SQLite and of the file into errors that say what to do."""
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            # These are bugs in a statement, and say nothing about the store.
            raise
        except sqlite3.Error as error:
            if is_busy(error):
                raise StoreBusy(f"another process has held the store {self.path} locked too long") from None
            if str(error).startswith(_NOT_TEXT):
                # SQLite cannot see damage inside a long text. The message would also quote that text.
                problem = _PROBLEMS[sqlite3.SQLITE_CORRUPT].format("a stored text is not UTF-8")
                raise StoreDamaged(f"the store {self.path} {problem}") from None
            problem = _PROBLEMS.get(primary_code(error), "cannot be used: {}")
            kind = StoreDamaged if primary_code(error) in _DAMAGE else StoreError
            raise kind(f"the store {self.path} {problem.format(error)}") from None
        except OSError as error:
            if self._writer is not None:
                # The store is open, so this came from the caller's own work within the transaction.
                raise
            raise StoreError(f"the store {self.path} cannot be opened: {error}") from None


@asynccontextmanager
async def _transaction(connection: aiosqlite.Connection, begin: str, *, keep: bool) -> AsyncIterator[Tx]:
    """A transaction that the statement `begin` opens. It commits if `keep` is set and nothing is raised."""
    async with rolling_back(connection):
        await execute_when_unlocked(connection, begin)
        yield Tx(connection)
        if keep:
            await commit(connection)


def _identity(path: Path) -> tuple[int, int] | None:
    """The device and inode of a file, or None if it is missing."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


async def _try_to_empty_log(writer: aiosqlite.Connection) -> bool:
    """Move the write-ahead log into the file and truncate it. False if another connection was in the way."""
    blocked = await Tx(writer).value("PRAGMA wal_checkpoint(TRUNCATE)")
    return not blocked
