"""Stored transcripts. One is written once, and shared by every trial that rescores or reuses it.

Only its costs and providers can change later, through `late_costs`, and the outcomes of a live trace.
"""

from collections.abc import Sequence

from evalwright.core.transcript import Transcript
from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx

_MAX_INLINE_CHARS = 1_000_000
"""Writing more than this in the event loop's thread would hold up pings, cancels and the timing of calls."""


async def add(tx: Tx, transcripts: Sequence[Transcript]) -> range:
    """Store them and return their ids, in order."""
    # Unlike max(id), the sequence never hands out the id of a pruned transcript again.
    last_id = await tx.value("SELECT seq FROM sqlite_sequence WHERE name = 'transcripts'") or 0
    first_id = last_id + 1
    ids = range(first_id, first_id + len(transcripts))
    bodies = [transcript.to_json() for transcript in transcripts]
    if sum(map(len, bodies)) > _MAX_INLINE_CHARS:
        tx = tx.threaded()
    await tx.with_rows("INSERT INTO transcripts (id, body) VALUES {rows}", zip(ids, bodies, strict=True))
    return ids


async def get(tx: Tx, transcript_id: int) -> Transcript:
    body = await tx.value("SELECT body FROM transcripts WHERE id = ?", transcript_id)
    return Transcript.model_validate_json(body)


async def get_many(tx: Tx, ids: Sequence[int]) -> dict[int, Transcript]:
    rows = await tx.all(f"SELECT id, body FROM transcripts WHERE id IN {listed('ids')}", ids=json_list(ids))
    return {row["id"]: Transcript.model_validate_json(row["body"]) for row in rows}
