"""Transcripts. One is written once, and shared by every trial that rescores it."""

from collections.abc import Sequence

from evalwright.core.jsontext import dumps
from evalwright.core.transcript import Transcript
from evalwright.storage.database import Tx


async def add(tx: Tx, transcripts: Sequence[Transcript]) -> range:
    """Store them and return their ids, in order."""
    first = 1 + (await tx.value("SELECT seq FROM sqlite_sequence WHERE name = 'transcripts'") or 0)
    ids = range(first, first + len(transcripts))
    await tx.many("INSERT INTO transcripts VALUES (?, ?)", zip(ids, map(Transcript.to_json, transcripts), strict=True))
    return ids


async def get(tx: Tx, transcript_id: int) -> Transcript:
    return Transcript.model_validate_json(await tx.value("SELECT body FROM transcripts WHERE id = ?", transcript_id))


async def get_many(tx: Tx, ids: Sequence[int]) -> dict[int, Transcript]:
    rows = await tx.all(
        "SELECT id, body FROM transcripts WHERE id IN (SELECT value FROM json_each(?))", dumps(list(ids))
    )
    return {id_: Transcript.model_validate_json(body) for id_, body in rows}
