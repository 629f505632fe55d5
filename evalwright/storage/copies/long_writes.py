"""Writes that may take long, such as imports and plans, and so must not keep the store locked.

Such a write works on a private copy of the store, and takes the lock only to add the rows that it changed there. The
outcome is as if it had happened at the moment of the copy. A write that is over within a second skips the copy.
"""

import math
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import aiosqlite
import anyio

from evalwright.storage.copies.changes import STORE, ChangeLog, Conflict
from evalwright.storage.database import Database
from evalwright.storage.sqlite.connections import commit, connected, primary_code, rolling_back, uri
from evalwright.storage.sqlite.transactions import Tx

T = TypeVar("T")
Work = Callable[[Tx], Awaitable[T]]

MAX_LOCKED_S = 1.0
"""How long work may keep the store locked, before it is begun again on a copy."""
_TRIES_ON_A_COPY = 3
_CACHE_KIB = 32_000
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


class _TooLong(Exception):
    """The work has kept the store locked for as long as it may."""


async def long_write(db: Database, work: Work[T], *, keep: bool = True, is_large: bool = False) -> T:
    """Do some work in a transaction that writes all or nothing, and return its result.

    The work may be begun several times, so it must change nothing but the store. The ids of the rows that it adds may
    be others afterwards: find those rows again by name or by ref. `is_large` says that it is known to take long. With
    keep=False nothing is stored.
    """
    if not is_large:
        with suppress(_TooLong):
            return await _in_place(db, work, keep=keep, limit_s=MAX_LOCKED_S)
    with db.as_store_errors():
        for _ in range(_TRIES_ON_A_COPY):
            try:
                return await _on_a_copy(db, work, keep=keep)
            except Conflict:
                continue
            except sqlite3.OperationalError as error:
                if primary_code(error) not in _NO_ROOM:
                    raise
                break
    # Making others wait is better than never getting done.
    return await _in_place(db, work, keep=keep, limit_s=math.inf)


async def _in_place(db: Database, work: Work[T], *, keep: bool, limit_s: float) -> T:
    async with db.write(keep=keep) as tx:
        with anyio.move_on_after(limit_s):
            return await work(tx)
        raise _TooLong


async def _on_a_copy(db: Database, work: Work[T], *, keep: bool) -> T:
    async with _private_copy(db) as (connection, schema_version):
        tx = Tx(connection)
        changes = ChangeLog(tx)
        if keep:
            await changes.start()
        async with rolling_back(connection):
            await tx.run("BEGIN")
            result = await work(tx)
            await commit(connection)
        if keep:
            await _attach_store(tx, db)
            async with db.write_through(connection):
                # A migration and a restore both change this number.
                if await tx.value(f"PRAGMA {STORE}.schema_version") != schema_version:
                    raise Conflict
                await changes.apply()
        return result


@asynccontextmanager
async def _private_copy(db: Database) -> AsyncIterator[tuple[aiosqlite.Connection, int]]:
    """A connection to a temporary copy of the store, and the store's `schema_version` when it was copied."""
    async with connected(None) as connection:
        async with db.long_read() as tx:
            schema_version = await tx.value("PRAGMA schema_version")
            await tx.copy_to(connection)
        for pragma in ("foreign_keys = ON", f"cache_size = -{_CACHE_KIB}"):
            await Tx(connection).run(f"PRAGMA {pragma}")
        yield connection, schema_version


async def _attach_store(tx: Tx, db: Database) -> None:
    await tx.run(f"ATTACH ? AS {STORE}", uri(db.path, "rw"))
    # The copy has checked the foreign keys, and without them the tables can be written in any order.
    for pragma in ("foreign_keys = OFF", f"{STORE}.synchronous = FULL", f"{STORE}.cache_size = -{_CACHE_KIB}"):
        await tx.run(f"PRAGMA {pragma}")
