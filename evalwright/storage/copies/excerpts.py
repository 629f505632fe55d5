"""An excerpt of the store: the rows with which another store of the same format can go on with one run.

It has nothing of other runs, and only the transcripts that the pending trials need. The blobs are left to the caller.
"""

from typing import Any

from evalwright.core.settings import BASELINE
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import PENDING, json_list, listed
from evalwright.storage.sqlite.transactions import Tx

Rows = list[dict[str, Any]]
Excerpt = dict[str, Rows]
"""The rows of each table, with their values by column."""

_TABLES_OF_THE_RUN = ("variants", "totals", "run_tests", "trials", "scores")
# A table comes after those that it refers to.
_TABLES = ("definitions", "versions", "transcripts", "runs", *_TABLES_OF_THE_RUN, "votes", "corrections", "heirs")
_EMPTY_TRANSCRIPT = "{}"


async def read(tx: Tx, run: Run) -> Excerpt:
    """The excerpt for a run, as it stands."""
    excerpt = {"runs": await _rows(tx, "runs", "id", [run.id])}
    for table in _TABLES_OF_THE_RUN:
        excerpt[table] = await _rows(tx, table, "run_id", [run.id])
    excerpt["versions"] = await _rows(tx, "versions", "id", _column(excerpt["run_tests"], "version_id"))
    definition_ids = _column(excerpt["versions"], "definition_id") + _column(excerpt["variants"], "agent_id")
    excerpt["definitions"] = await _rows(tx, "definitions", "id", definition_ids)

    needed = [trial["transcript_id"] for trial in excerpt["trials"] if _needs_transcript(run, trial)]
    excerpt["votes"] = await _rows(tx, "votes", "transcript_id", needed)
    excerpt |= await _corrections(tx, run, excerpt["versions"], needed)

    transcripts = await _rows(tx, "transcripts", "id", needed)
    referred_to = _column(excerpt["trials"] + excerpt["corrections"], "transcript_id")
    left_out = sorted(set(referred_to) - set(needed))
    excerpt["transcripts"] = transcripts + [{"id": number, "body": _EMPTY_TRANSCRIPT} for number in left_out]
    return excerpt


async def write(tx: Tx, excerpt: Excerpt) -> None:
    """Add an excerpt to a store that has only the blobs which it refers to."""
    for table in _TABLES:
        columns = await tx.column("SELECT name FROM pragma_table_info(?)", table)
        await tx.with_rows(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES {{rows}}",
            ([row[column] for column in columns] for row in excerpt[table]),
        )


def _needs_transcript(run: Run, trial: dict[str, Any]) -> bool:
    """Whether a trial's transcript is still to be graded, or is read by a pairwise judge or for the standings."""
    settings = run.settings
    is_compared_with = bool(settings.pairwise) and trial["variant"] == BASELINE
    return trial["outcome"] == PENDING or is_compared_with or settings.standings_every is not None


async def _corrections(tx: Tx, run: Run, versions: Rows, transcript_ids: list[int]) -> Excerpt:
    """The corrections that concern these tests and transcripts. They are filed under the run, which is the only one."""
    if not run.settings.corrections_up_to:
        return {"corrections": [], "heirs": []}
    keys = [
        key for row in versions for key in CorrectionKeys.build(row["definition_id"], row["hash"], row["input_hash"])
    ]
    heirs = await _rows(tx, "heirs", "test_key", keys)
    on_tests = await _rows(tx, "corrections", "test_key", keys + _column(heirs, "ancestor"))
    on_transcripts = await _rows(tx, "corrections", "transcript_id", transcript_ids)
    by_id = {row["id"]: row | {"run_id": run.id} for row in on_tests + on_transcripts}
    return {"corrections": list(by_id.values()), "heirs": heirs}


async def _rows(tx: Tx, table: str, column: str, values: list[Any]) -> Rows:
    rows = await tx.all(f"SELECT * FROM {table} WHERE {column} IN {listed('wanted')}", wanted=json_list(values))
    return [dict(row) for row in rows]


def _column(rows: Rows, name: str) -> list[Any]:
    return [row[name] for row in rows if row[name] is not None]
