"""Reading the stored text of trials for a search. It blocks, and imports little, since a child process runs it too."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

_BUSY_TIMEOUT_S = 30


class StoredText(NamedTuple):
    test: str
    reason: str
    spec: bytes
    """The test's, as JSON."""
    transcript: bytes | None
    """As JSON."""


def read(store: Path, run_id: int, numbers: Sequence[int]) -> Iterator[tuple[int, StoredText]]:
    """These trials, each with its number. Held-out tests are among them, so the caller must not show what it finds."""
    address = f"{store.as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, timeout=_BUSY_TIMEOUT_S)) as connection:
        rows = connection.execute(
            """
            SELECT t.number, d.name, t.reason, CAST(v.spec AS BLOB), CAST(stored.body AS BLOB)
            FROM json_each(:numbers) wanted
            CROSS JOIN trials t ON t.run_id = :run_id AND t.number = wanted.value
            CROSS JOIN run_tests r ON r.run_id = t.run_id AND r.position = t.position
            CROSS JOIN versions v ON v.id = r.version_id
            CROSS JOIN definitions d ON d.id = v.definition_id
            LEFT JOIN transcripts stored ON stored.id = t.transcript_id
            """,
            {"run_id": run_id, "numbers": json.dumps(list(numbers))},
        )
        for number, *fields in rows:
            yield number, StoredText(*fields)
