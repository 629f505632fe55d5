"""Pins: which version of an agent is in use, for the project or for a segment.

Rows are only added, so the table is also the log of changes. The newest row of a segment is the one in force.
"""

import time
from dataclasses import dataclass

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.storage.sqlite.transactions import Tx

_MAX_SEGMENT_CHARS = 300


@dataclass(frozen=True)
class Pin:
    """One entry in an agent's log of pins."""

    segment: str
    """Empty for the whole project."""
    version: int | None
    """None removes the pin."""
    note: str
    channel: str
    at: float


def check_segment(segment: str) -> str:
    """The segment without stray spaces and slashes. It is refused unless it is a path of key:value parts."""
    parts = [part.partition(":") for part in segment.strip("/ ").split("/")]
    pairs = [(key.strip(), value.strip()) for key, _, value in parts]
    if len(segment) > _MAX_SEGMENT_CHARS or not all(key and value for key, value in pairs):
        raise Refusal(f"should be a path of key:value parts, such as company:acme/role:buyer; got {quote(segment)}")
    return "/".join(f"{key}:{value}" for key, value in pairs)


async def add(tx: Tx, agent_id: int, segment: str, version: int | None, note: str, channel: str) -> None:
    await tx.run(
        """
        INSERT INTO pins (agent_id, segment, version, note, channel, at)
        VALUES (:agent_id, :segment, :version, :note, :channel, :at)
        """,
        agent_id=agent_id,
        segment=segment,
        version=version,
        note=note,
        channel=channel,
        at=time.time(),
    )


async def log(tx: Tx, agent_id: int, limit: int) -> list[Pin]:
    """The agent's latest changes of pin, newest first."""
    sql = "SELECT segment, version, note, channel, at FROM pins WHERE agent_id = ? ORDER BY id DESC LIMIT ?"
    return [Pin(**row) for row in await tx.all(sql, agent_id, limit)]


async def current(tx: Tx, agent_id: int) -> dict[str, int]:
    """The pinned version of each segment that has one."""
    # Beside max(), SQLite takes the other columns from the row that has the maximum.
    sql = "SELECT segment, version, max(id) AS newest FROM pins WHERE agent_id = ? GROUP BY segment"
    rows = await tx.all(sql, agent_id)
    return {row["segment"]: row["version"] for row in rows if row["version"] is not None}


async def resolve(tx: Tx, agent_id: int, segment: str | None) -> tuple[str, int] | None:
    """The pin that applies to a segment, as its path and version: its own, or else that of its nearest parent."""
    pinned = await current(tx, agent_id)
    parts = segment.split("/") if segment else []
    for length in reversed(range(len(parts) + 1)):
        path = "/".join(parts[:length])
        if path in pinned:
            return path, pinned[path]
    return None
