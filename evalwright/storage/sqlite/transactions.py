"""An open transaction, through which all SQL is run."""

import itertools
import sqlite3
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiosqlite

from evalwright.core.errors import Refusal
from evalwright.storage.sqlite.connections import copy_database

_ROWS_PER_PAGE = 5_000
_ROWS_PER_STATEMENT = 500

Row = sqlite3.Row


class Tx:
    """An open transaction. Reads in one see a single moment of the store.

    A statement takes its parameters by name, or by position where there are few. The two do not mix:

        await tx.all("SELECT ref FROM runs WHERE id > :id OR rescore_of = :ref", id=7, ref="r_7k2m9x")
        await tx.value("SELECT ref FROM runs WHERE id = ?", 7)
    """

    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection

    async def all(self, sql: str, *values: Any, **named: Any) -> list[Row]:
        return list(await self._connection.execute_fetchall(sql, named or values))

    async def pages(self, sql: str, *values: Any) -> AsyncIterator[list[Row]]:
        """The rows of a query that may have very many, a few at a time."""
        async with self._connection.execute(sql, values) as cursor:
            while rows := list(await cursor.fetchmany(_ROWS_PER_PAGE)):
                yield rows

    async def one(self, sql: str, *values: Any, **named: Any) -> Row | None:
        """The first row, or None."""
        rows = await self.all(sql, *values, **named)
        return rows[0] if rows else None

    async def column(self, sql: str, *values: Any, **named: Any) -> list[Any]:
        """The first column of every row."""
        return [row[0] for row in await self.all(sql, *values, **named)]

    async def value(self, sql: str, *values: Any, **named: Any) -> Any:
        """The first column of the first row, or None."""
        row = await self.one(sql, *values, **named)
        return None if row is None else row[0]

    async def run(self, sql: str, *values: Any, **named: Any) -> int:
        """Execute a statement and return the number of rows that it changed."""
        cursor = await self._connection.execute(sql, named or values)
        return cursor.rowcount

    async def many(self, sql: str, rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> int:
        """Execute a statement once for each set of parameters, and return the number of rows that changed in all."""
        parameters = list(rows)
        if not parameters:
            return 0
        cursor = await self._connection.executemany(sql, parameters)
        return cursor.rowcount

    async def with_rows(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        """Execute a statement whose `VALUES {rows}` stands for all these rows, and return how many rows changed.

        It is for the writes that every test or trial makes. `many` takes the interpreter's lock again for each row.
        """
        listed = list(rows)
        if not listed:
            return 0
        placeholders = f"({','.join('?' * len(listed[0]))})"
        changed = 0
        for start in range(0, len(listed), _ROWS_PER_STATEMENT):
            part = listed[start : start + _ROWS_PER_STATEMENT]
            statement = sql.replace("{rows}", ",".join([placeholders] * len(part)))
            changed += await self.run(statement, *itertools.chain.from_iterable(part))
        return changed

    def threaded(self) -> "Tx":
        """The same transaction, with its statements kept off the event loop's thread."""
        return Tx(self._connection)

    async def copy_to(self, target: aiosqlite.Connection) -> None:
        """Replace the target's database, all or nothing, with the one that this read sees."""
        await copy_database(self._connection, target)

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """A part of the transaction that a refusal undoes by itself."""
        await self.run("SAVEPOINT part")
        try:
            yield
        except Refusal:
            await self.run("ROLLBACK TO part")
            await self.run("RELEASE part")
            raise
        await self.run("RELEASE part")


class InlineTx(Tx):
    """A transaction whose statements run in the event loop's own thread, which waits for each.

    Passing a small statement to another thread takes longer than running it. So use this for small, frequent
    statements, and use `threaded` for a large one. The transaction must already hold the write lock, or a statement
    could block the event loop while it waits for another process.
    """

    def __init__(self, connection: aiosqlite.Connection) -> None:
        super().__init__(connection)
        # aiosqlite has no public name for the connection that it wraps.
        self._plain = connection._conn

    async def all(self, sql: str, *values: Any, **named: Any) -> list[Row]:
        return self._plain.execute(sql, named or values).fetchall()

    async def run(self, sql: str, *values: Any, **named: Any) -> int:
        return self._plain.execute(sql, named or values).rowcount

    async def many(self, sql: str, rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> int:
        parameters = list(rows)
        return self._plain.executemany(sql, parameters).rowcount if parameters else 0
