"""Reading the stored text of trials for a search. It blocks, and imports little, since a child process runs it too."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

StoredText = tuple[int, str, str, bytes, bytes]
"""A trial's number, its test's name, its reason, and as JSON its test's spec and its transcript."""

_BUSY_TIMEOUT_S = 30
# A scan is three times as quick from mapped memory. SQLite lowers this to its own limit.
_MAPPED_BYTES = 2**40
_COLUMNS = "t.number, d.name, t.reason, CAST(v.spec AS BLOB), CAST(coalesce(stored.body, '{}') AS BLOB)"
_JOINS = """
    CROSS JOIN run_tests r ON r.run_id = t.run_id AND r.position = t.position
    CROSS JOIN versions v ON v.id = r.version_id
    CROSS JOIN definitions d ON d.id = v.definition_id
    LEFT JOIN transcripts stored ON stored.id = t.transcript_id
"""


def by_numbers(store: Path, run_id: int, numbers: Sequence[int]) -> list[StoredText]:
    """The texts of these trials. Held-out tests are among them, so the caller must not show what it finds."""
    sql = f"""
        SELECT {_COLUMNS} FROM trials t {_JOINS}
        WHERE t.run_id = ? AND t.number IN (SELECT value FROM json_each(?))
    """
    with closing(_connect(store)) as connection:
        return connection.execute(sql, (run_id, json.dumps(list(numbers)))).fetchall()


def between(store: Path, run_id: int, first: int, last: int) -> Iterator[StoredText]:
    """The texts of the trials from one number to another, held-out ones included."""
    sql = f"SELECT {_COLUMNS} FROM trials t {_JOINS} WHERE t.run_id = ? AND t.number BETWEEN ? AND ?"
    with closing(_connect(store)) as connection:
        connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")
        yield from connection.execute(sql, (run_id, first, last))


def _connect(store: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True, timeout=_BUSY_TIMEOUT_S)
