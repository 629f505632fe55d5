"""Contents by hash: source files, and the graders that runs froze."""

from collections.abc import Iterable, Mapping

from evalwright.core.jsontext import dumps
from evalwright.storage.database import Database, Tx


async def put(tx: Tx, contents: Mapping[str, bytes]) -> None:
    await tx.many("INSERT OR IGNORE INTO blobs VALUES (?, ?)", contents.items())


async def get(tx: Tx, hashes: Iterable[str]) -> dict[str, bytes]:
    rows = await tx.all("SELECT * FROM blobs WHERE hash IN (SELECT value FROM json_each(?))", dumps(list(hashes)))
    return {row["hash"]: row["content"] for row in rows}


async def load(db: Database, hashes: Iterable[str]) -> dict[str, bytes]:
    async with db.read() as tx:
        return await get(tx, hashes)
