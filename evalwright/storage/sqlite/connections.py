"""Working with one SQLite connection, in ways that a cancel can neither break nor wait long for."""

import sqlite3
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite
import anyio

BUSY_TIMEOUT_S = 30
"""How long to wait for another process's lock."""

# SQLite's own wait for a lock cannot be cancelled, so the writer waits this long at a time and then tries again.
BUSY_SLICE_S = 0.2
BUSY_PAUSE_S = 0.01
_PAGES_PER_STEP = 4_096
_PRIMARY_CODE_MASK = 0xFF


def uri(path: Path, mode: str) -> str:
    """The mode is SQLite's: "ro" to read, "rw" to write too, "rwc" to create the file too."""
    return f"{path.as_uri()}?mode={mode}"


async def connect(path: Path | None, mode: str = "rwc", timeout_s: float = BUSY_SLICE_S) -> aiosqlite.Connection:
    """A new connection. Without a path, it is to a temporary file that has no name, and so cannot be left behind."""
    location = "" if path is None else uri(path, mode)
    with anyio.CancelScope(shield=True):
        # A copy is written by the thread of its source.
        connection = await aiosqlite.connect(
            location, uri=True, isolation_level=None, timeout=timeout_s, check_same_thread=False
        )
    connection.row_factory = sqlite3.Row
    return connection


@asynccontextmanager
async def connected(path: Path | None, mode: str = "rwc") -> AsyncIterator[aiosqlite.Connection]:
    """`connect`, for the length of a block."""
    connection = await connect(path, mode)
    try:
        yield connection
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


async def copy_database(source: aiosqlite.Connection, target: aiosqlite.Connection) -> None:
    """Replace the target's database with the source's, all or nothing."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    abandoned = threading.Event()

    def check(status: int, remaining_pages: int, pages: int) -> None:
        if abandoned.is_set() or (status == sqlite3.SQLITE_BUSY and time.monotonic() > deadline):
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise error

    try:
        await source.backup(target, pages=_PAGES_PER_STEP, progress=check, sleep=BUSY_PAUSE_S)
    except anyio.get_cancelled_exc_class():
        abandoned.set()
        # The target must stay open until the source's thread has let go of it.
        with anyio.CancelScope(shield=True):
            await source.execute_fetchall("SELECT 1")
        raise


@asynccontextmanager
async def rolling_back(connection: aiosqlite.Connection) -> AsyncIterator[None]:
    """Roll back whatever the block leaves open. A statement that is still running is stopped."""
    may_be_running = True
    try:
        yield
        may_be_running = False
    except sqlite3.Error:
        # Its cursor can still be open, and an interrupt would then stop the rollback too and hide this error.
        may_be_running = False
        raise
    finally:
        # After a cancel, a statement that opens a transaction may still be on its way.
        if connection.in_transaction or may_be_running:
            with anyio.CancelScope(shield=True):
                if may_be_running:
                    await connection.interrupt()
                await connection.rollback()


async def commit(connection: aiosqlite.Connection) -> None:
    with anyio.CancelScope(shield=True):
        await connection.commit()


async def execute_when_unlocked(connection: aiosqlite.Connection, statement: str) -> None:
    """Execute a statement, waiting for another process's lock in short slices, so that the wait can be cancelled."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while not await try_to_execute(connection, statement, raise_if_busy=time.monotonic() > deadline):
        await anyio.sleep(BUSY_PAUSE_S)


async def try_to_execute(connection: aiosqlite.Connection, statement: str, *, raise_if_busy: bool) -> bool:
    """Execute a statement. False means that another process's lock was in the way."""
    try:
        await connection.execute_fetchall(statement)
    except sqlite3.OperationalError as error:
        if raise_if_busy or not is_busy(error):
            raise
        return False
    return True


def is_busy(error: sqlite3.Error) -> bool:
    return primary_code(error) == sqlite3.SQLITE_BUSY


def primary_code(error: sqlite3.Error) -> int:
    """SQLite's result code, without the detail in its upper bits. It is 0 for an error of Python's own."""
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
