"""Contents that are stored once under their hash: source files, and the graders that runs froze."""

from collections.abc import Iterable, Mapping

from evalwright.storage.database import Database
from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx


async def put(tx: Tx, contents: Mapping[str, bytes]) -> None:
    await tx.many("INSERT OR IGNORE INTO blobs (hash, content) VALUES (?, ?)", contents.items())


async def get(tx: Tx, hashes: Iterable[str]) -> dict[str, bytes]:
    rows = await tx.all(f"SELECT hash, content FROM blobs WHERE hash IN {listed('hashes')}", hashes=json_list(hashes))
    return {row["hash"]: row["content"] for row in rows}


async def load(db: Database, hashes: Iterable[str]) -> dict[str, bytes]:
    """`get`, in a transaction of its own."""
    async with db.read() as tx:
        return await get(tx, hashes)
