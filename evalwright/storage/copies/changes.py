"""Noting what changes in a private copy of the store, and making the same changes in the store.

The tables, their keys and their references are read from the schema, so a new table needs nothing here. It must have
a primary key, and declare each column that holds another table's id with REFERENCES. An id inside a text is the
exception: `ChangeLog._value` must know of it.
"""

import sqlite3
from dataclasses import dataclass

from evalwright.storage.sqlite.transactions import Tx

STORE = "store"
"""The name under which the store is attached to its copy."""

# The store may hand out the same new ids as the copy, so the copy's are moved up past the store's. Those of other
# tables stay as they are: a run's settings name a correction by its id.
_RENUMBERED = ("definitions", "versions", "runs", "transcripts")
# These columns hold `CorrectionKeys`: a letter, a test's id, a colon and a hash.
_TEST_KEY_COLUMNS = ("test_key", "ancestor")


class Conflict(Exception):
    """Since the copy was made, the store has changed in a way that the copy's changes cannot be added to."""


@dataclass(frozen=True)
class _Table:
    name: str
    columns: list[str]
    key: list[str]
    id_sources: dict[str, str]
    """For each column that holds an id of a renumbered table, that table's name."""

    @property
    def log(self) -> str:
        """The temporary table with the key of each row that was written, and with its former values if it had any."""
        return f"written_{self.name}"

    def same(self, columns: list[str], left: str, right: str) -> str:
        return " AND ".join(f'{left}."{column}" IS {right}."{column}"' for column in columns)


class ChangeLog:
    """The changes to a copy of the store. Call `start` before the first.

    Most new rows have a key that starts with a new id, and are found by that. Triggers note all the others.
    """

    def __init__(self, copy: Tx) -> None:
        self._tx = copy
        self._tables: list[_Table] = []
        self._last_ids: dict[str, int] = {}

    async def start(self) -> None:
        tx = self._tx
        self._tables = await _read_tables(tx)
        self._last_ids = await _last_ids(tx, "main")
        # Without this, REPLACE removes a row unnoticed.
        await tx.run("PRAGMA recursive_triggers = ON")
        for table in self._tables:
            columns = _listed(table.columns)
            await tx.run(f"CREATE TEMP TABLE {table.log} AS SELECT {columns}, 0 AS existed FROM {table.name} LIMIT 0")
            await tx.run(f"CREATE UNIQUE INDEX temp.{table.log}_by_key ON {table.log} ({_listed(table.key)})")
            for event, rows in (("INSERT", ["new"]), ("UPDATE", ["old", "new"]), ("DELETE", ["old"])):
                notes = "".join(self._note(table, row) for row in rows)
                condition = " OR ".join(f"NOT {self._has_new_id(table, row)}" for row in rows)
                trigger = f"{table.log}_{event} AFTER {event} ON main.{table.name}"
                await tx.run(f"CREATE TEMP TRIGGER {trigger} WHEN {condition} BEGIN {notes} END")

    def _note(self, table: _Table, row: str) -> str:
        """The statement of a trigger that notes its `old` or `new` row, if that is the first write under its key."""
        existed = row == "old"
        columns = table.columns if existed else table.key
        return f"""
            INSERT INTO {table.log} ({_listed(columns)}, existed)
            SELECT {_listed(columns, row)}, {existed}
            WHERE NOT {self._has_new_id(table, row)}
              AND NOT EXISTS (SELECT 1 FROM {table.log} noted WHERE {table.same(table.key, "noted", row)});
        """

    def _has_new_id(self, table: _Table, row: str) -> str:
        """An SQL condition: whether the row's key starts with an id that the copy handed out."""
        source = table.id_sources.get(table.key[0])
        return "0" if source is None else f'({row}."{table.key[0]}" > {self._last_ids[source]})'

    async def apply(self) -> None:
        """Make the changes in the attached store, or raise `Conflict`. Call it in a write, with foreign keys off."""
        tx = self._tx
        # Only a prune removes rows that the copy's new ones may refer to, and it always removes a run.
        pruned = f"SELECT 1 FROM main.runs WHERE id <= ? AND id NOT IN (SELECT id FROM {STORE}.runs) LIMIT 1"
        if await tx.one(pruned, self._last_ids["runs"]):
            raise Conflict
        shifts = {name: last_id - self._last_ids[name] for name, last_id in (await _last_ids(tx, STORE)).items()}
        for table in self._tables:
            await self._remove_former_rows(table)
            await self._add_rows(table, shifts)

    async def _remove_former_rows(self, table: _Table) -> None:
        """Remove the rows that the copy changed or removed. The store must still have them as the copy found them."""
        former_rows = await self._tx.value(f"SELECT count(*) FROM {table.log} WHERE existed")
        if not former_rows:
            return
        removed = await self._tx.run(
            f"""
            DELETE FROM {STORE}.{table.name}
            WHERE ({_listed(table.key)}) IN (
                SELECT {_listed(table.key, "stored")}
                FROM {table.log} noted
                CROSS JOIN {STORE}.{table.name} stored ON {table.same(table.columns, "stored", "noted")}
                WHERE noted.existed
            )
            """
        )
        if removed != former_rows:
            raise Conflict

    async def _add_rows(self, table: _Table, shifts: dict[str, int]) -> None:
        values = ", ".join(self._value(table, column, shifts) for column in table.columns)
        # Equal hashes mean equal contents, so it does not matter who stored a blob first.
        verb = "INSERT OR IGNORE" if table.name == "blobs" else "INSERT"
        insert = f"{verb} INTO {STORE}.{table.name} ({_listed(table.columns)}) SELECT {values}"
        copied = f"main.{table.name} copied"
        try:
            await self._tx.run(
                f"{insert} FROM {table.log} noted CROSS JOIN {copied} ON {table.same(table.key, 'copied', 'noted')}"
            )
            await self._tx.run(f"{insert} FROM {copied} WHERE {self._has_new_id(table, 'copied')}")
        except sqlite3.IntegrityError:
            raise Conflict from None

    def _value(self, table: _Table, column: str, shifts: dict[str, int]) -> str:
        """An SQL expression for what a column of the row `copied` is to hold in the store."""
        value = f'copied."{column}"'
        if (table.name, column) == ("corrections", "body"):
            return f"json_set({value}, '$.transcript_id', {self._value(table, 'transcript_id', shifts)})"
        if column in _TEST_KEY_COLUMNS:
            test_id = self._shifted(f"CAST(substr({value}, 2) AS INTEGER)", "definitions", shifts)
            return f"substr({value}, 1, 1) || {test_id} || substr({value}, instr({value}, ':'))"
        if source := table.id_sources.get(column):
            return self._shifted(value, source, shifts)
        return value

    def _shifted(self, value: str, source: str, shifts: dict[str, int]) -> str:
        """An SQL expression for the store's id of a row that has the id `value` in the copy's table `source`."""
        return f"iif({value} > {self._last_ids[source]}, {value} + {shifts[source]}, {value})"


def _listed(columns: list[str], row: str | None = None) -> str:
    prefix = f"{row}." if row else ""
    return ", ".join(f'{prefix}"{column}"' for column in columns)


async def _last_ids(tx: Tx, schema: str) -> dict[str, int]:
    """The highest id that each renumbered table has handed out."""
    last_ids = {}
    for name in _RENUMBERED:
        highest = await tx.value(f"SELECT max(id) FROM {schema}.{name}")
        sequence = await tx.value(f"SELECT seq FROM {schema}.sqlite_sequence WHERE name = ?", name)
        last_ids[name] = max(highest or 0, sequence or 0)
    return last_ids


async def _read_tables(tx: Tx) -> list[_Table]:
    names = await tx.column("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    columns = {name: await tx.all("SELECT name, pk FROM pragma_table_info(?)", name) for name in names}
    keys = {
        name: [row["name"] for row in sorted(rows, key=lambda row: row["pk"]) if row["pk"]]
        for name, rows in columns.items()
    }
    parents = {}
    for name in names:
        for row in await tx.all("SELECT * FROM pragma_foreign_key_list(?)", name):
            parents[name, row["from"]] = (row["table"], row["to"] or keys[row["table"]][row["seq"]])

    tables = []
    for name in names:
        column_names = [row["name"] for row in columns[name]]
        id_sources = {}
        for column in column_names:
            origin = (name, column)
            while origin in parents:
                origin = parents[origin]
            if origin[0] in _RENUMBERED and origin[1] == "id":
                id_sources[column] = origin[0]
        tables.append(_Table(name, column_names, keys[name], id_sources))
    return tables
