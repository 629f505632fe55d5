"""Finding the rows that changed in a workspace's SQLite database."""

import filecmp
import hashlib
import math
import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.files.end_state import EndState, Row, RowChange, SchemaChange
from evalwright.host.workspaces import seeds
from evalwright.host.workspaces.file_changes import MAX_CHANGES, MAX_KEPT_BYTES, PLACEHOLDER

MAX_DATABASE_BYTES = 512 * 2**20
MAX_TABLE_ROWS = 1_000_000
SUFFIXES = ("", "-wal", "-journal", "-shm")
"""What SQLite adds to a database's name for each of its files."""
_LOG_SUFFIXES = SUFFIXES[1:]
_SHOWN_BLOB_BYTES = 256
_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_TYPE_ORDER = {type(None): 0, int: 1, float: 1, str: 2, bytes: 3}

Values = tuple[Any, ...]
"""A row's values, in the order of its table's columns."""
_Schema = dict[tuple[str, str], SchemaChange]
"""A database's tables, indexes, views and triggers by kind and name, each as the change that would create it."""


class _OverLimit(Exception):
    """A database, or the changes to it, are too large to compare in full."""


class DatabaseWatch:
    """Compares a workspace's database after a trial with a copy from before it.

    It opens only copies, so it waits for no lock, and sees what was committed and nothing else.
    """

    def __init__(self, root: Path, path: str, keep_in: Path) -> None:
        self._root = root
        self._live = root / path
        self._before = keep_in / "before.db"
        self._after = keep_in / "after.db"

    def begin(self) -> None:
        """Take the copy from before the trial. A database that is missing, corrupt or too large is refused."""
        try:
            if not self._copy(self._before):
                raise Refusal("there is no such file after set-up. Give the database a seed or sql.")
            with closing(_connect(self._before)) as connection:
                seeds.check_sound(connection)
        except (sqlite3.Error, _OverLimit, Refusal) as error:
            raise Refusal(f"the database {self._live.relative_to(self._root)}: {error}") from None

    def capture(self, state: EndState) -> None:
        """Add the changes since `begin` to an end state."""
        try:
            if not self._copy(self._after):
                state.database = "deleted"
            elif not self._untouched():
                with closing(_connect(self._before)) as before, closing(_connect(self._after)) as after:
                    seeds.check_sound(after)
                    self._compare(before, after, state)
        except (sqlite3.Error, OSError, _OverLimit) as error:
            if _is_corruption(error):
                state.database = "corrupt"
            else:
                reason = error.strerror if isinstance(error, OSError) else error
                state.problems.append(f"the database was not compared in full: {reason}")

    def _copy(self, target: Path) -> bool:
        """Copy the database with its logs. False if there is no database."""
        if not _is_plain_file(self._live):
            return False
        for suffix in SUFFIXES:
            source = Path(f"{self._live}{suffix}")
            copy = Path(f"{target}{suffix}")
            copy.unlink(missing_ok=True)
            # SQLite rebuilds the shared-memory file from the log.
            if suffix != "-shm" and _is_plain_file(source):
                if source.stat().st_size > MAX_DATABASE_BYTES:
                    raise _OverLimit(f"it passes the limit of {MAX_DATABASE_BYTES // 2**20} MiB")
                shutil.copyfile(source, copy)
        return True

    def _untouched(self) -> bool:
        """Whether the two copies are the same file, byte for byte, which saves comparing their rows."""
        has_log = any(os.path.isfile(f"{self._after}{suffix}") for suffix in _LOG_SUFFIXES)
        return not has_log and filecmp.cmp(self._before, self._after, shallow=False)

    def _compare(self, before: sqlite3.Connection, after: sqlite3.Connection, state: EndState) -> None:
        old_schema = _schema(before)
        new_schema = _schema(after)
        state.schema_changes += _schema_changes(old_schema, new_schema)
        kept_chars = 0
        for kind, name in sorted(new_schema):
            if kind != "table":
                continue
            table = _Table.of(after, name)
            earlier = _Table.of(before, name) if (kind, name) in old_schema else None
            for change in table.changes(earlier):
                change.before = self._as_json(change.before)
                change.after = self._as_json(change.after)
                kept_chars += _text_length(change.before) + _text_length(change.after)
                if len(state.rows) == MAX_CHANGES or kept_chars > MAX_KEPT_BYTES:
                    limit = f"{MAX_CHANGES:,} rows or {MAX_KEPT_BYTES // 2**20} MiB"
                    raise _OverLimit(f"the changes pass the limit of {limit}")
                state.rows.append(change)

    def _as_json(self, row: Row) -> Row:
        return {column: _json_value(value, str(self._root)) for column, value in row.items()}


def _is_corruption(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorname", "")
    return isinstance(error, seeds.CorruptDatabase) or code.startswith(_CORRUPTION_ERRORS)


def _is_plain_file(path: Path) -> bool:
    """Whether a path is a file that is reached through no symlink."""
    return os.path.realpath(path) == str(path) and os.path.isfile(path)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path)
    connection.text_factory = lambda content: content.decode(errors="backslashreplace")
    seeds.limit_time(connection)
    return connection


def _schema(connection: sqlite3.Connection) -> _Schema:
    # Shadow tables are the insides of a virtual table, whose own rows are compared.
    shadows = {name for _database, name, kind, *_ in connection.execute("PRAGMA table_list") if kind == "shadow"}
    return {
        (kind, name): SchemaChange(name=name, change="created", kind=kind, table=table, sql=sql)
        for kind, name, table, sql in connection.execute("SELECT type, name, tbl_name, sql FROM sqlite_master")
        if not name.startswith("sqlite_") and name not in shadows
    }


def _schema_changes(old: _Schema, new: _Schema) -> Iterator[SchemaChange]:
    for key in sorted(old.keys() | new.keys()):
        if key not in new:
            yield old[key].model_copy(update={"change": "dropped", "sql": None})
        elif key not in old:
            yield new[key]
        elif new[key] != old[key]:
            yield new[key].model_copy(update={"change": "altered"})


def _text_length(row: Row) -> int:
    return sum(len(str(value)) for value in row.values())


def _json_value(value: Any, root: str) -> Any:
    """A column's value as JSON. A blob becomes a hex literal, or its hash if it is long."""
    if isinstance(value, bytes):
        is_short = len(value) <= _SHOWN_BLOB_BYTES
        return f"x'{value.hex()}'" if is_short else f"sha256:{hashlib.sha256(value).hexdigest()}"
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value.replace(root, PLACEHOLDER) if isinstance(value, str) else value


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sort_key(values: Values) -> list[tuple[int, Any]]:
    """Sorts rows whose columns mix types, in SQLite's order: null, numbers, text, blobs."""
    return [(_TYPE_ORDER[type(value)], value) for value in values]


@dataclass(frozen=True)
class _Table:
    """One table in one copy of the database."""

    connection: sqlite3.Connection
    name: str
    columns: list[str]
    key: list[str]
    """The columns of its primary key."""

    @classmethod
    def of(cls, connection: sqlite3.Connection, name: str) -> "_Table":
        columns: list[str] = []
        key: list[str] = []
        # table_info leaves out generated columns, which only repeat a change to the others.
        table_info = connection.execute(f"PRAGMA table_info({_quoted(name)})")
        for _id, column, _type, _not_null, _default, in_key in table_info:
            columns.append(column)
            if in_key:
                key.append(column)
        return cls(connection, name, columns=columns, key=key)

    def rows(self, columns: list[str]) -> Counter[Values]:
        """How often each row occurs, cut to these columns. One that the table lacks is null."""
        fields = ", ".join(_quoted(column) if column in self.columns else "NULL" for column in columns)
        rows = Counter(self.connection.execute(f"SELECT {fields} FROM {_quoted(self.name)} LIMIT {MAX_TABLE_ROWS + 1}"))
        if rows.total() > MAX_TABLE_ROWS:
            raise _OverLimit(f"the table {self.name} has more than the limit of {MAX_TABLE_ROWS:,} rows")
        return rows

    def changes(self, earlier: "_Table | None") -> Iterator[RowChange]:
        """The rows that differ from those of the earlier table, which is None if this one is new.

        Rows pair up by primary key. Without one they have no identity, so an update is a delete and an insert.
        """
        old_rows = earlier.rows(self.columns) if earlier else Counter()
        new_rows = self.rows(self.columns)
        removed = sorted((old_rows - new_rows).elements(), key=_sort_key)
        added = sorted((new_rows - old_rows).elements(), key=_sort_key)
        same_key = earlier is not None and earlier.key == self.key
        key_indexes = [self.columns.index(column) for column in self.key] if same_key else []

        added_by_key = {_row_key(values, key_indexes): values for values in added}
        updated_keys = set()
        for values in removed:
            key = _row_key(values, key_indexes)
            if key is not None and key in added_by_key:
                updated_keys.add(key)
                yield RowChange(
                    table=self.name,
                    change="updated",
                    key=self.key,
                    before=self._by_column(values),
                    after=self._by_column(added_by_key[key]),
                )
            else:
                yield RowChange(table=self.name, change="deleted", before=self._by_column(values))
        for values in added:
            if _row_key(values, key_indexes) not in updated_keys:
                yield RowChange(table=self.name, change="inserted", after=self._by_column(values))

    def _by_column(self, values: Values) -> Row:
        return dict(zip(self.columns, values, strict=True))


def _row_key(values: Values, key_indexes: list[int]) -> Values | None:
    """A row's primary key. None if there is no key, or if it holds a null, which SQLite allows more than once."""
    key = tuple(values[index] for index in key_indexes)
    return key if key and None not in key else None
