"""What belongs to what: tests to suites, and tests and suites to agents."""

from collections.abc import Iterable

from evalwright.core.jsontext import dumps
from evalwright.storage.database import Tx
from evalwright.storage.definitions import Kind


async def add(tx: Tx, owner_id: int, member_ids: Iterable[int]) -> int:
    return await tx.many("INSERT OR IGNORE INTO links VALUES (?, ?)", ((owner_id, id_) for id_ in member_ids))


async def remove(tx: Tx, owner_id: int, member_ids: Iterable[int]) -> int:
    sql = "DELETE FROM links WHERE owner_id = ? AND member_id = ?"
    return await tx.many(sql, ((owner_id, id_) for id_ in member_ids))


async def replace(tx: Tx, owner_id: int, member_ids: list[int]) -> bool:
    sql = "DELETE FROM links WHERE owner_id = ? AND member_id NOT IN (SELECT value FROM json_each(?))"
    removed = await tx.run(sql, owner_id, dumps(member_ids))
    return bool(await add(tx, owner_id, member_ids) or removed)


async def members(tx: Tx, owner_id: int, kind: Kind) -> dict[int, str]:
    rows = await tx.all(
        """SELECT d.id, d.name FROM links l CROSS JOIN definitions d ON d.id = l.member_id
           WHERE l.owner_id = ? AND d.kind = ? AND NOT d.archived""",
        owner_id,
        kind,
    )
    return {row["id"]: row["name"] for row in rows}


async def suites_of(tx: Tx, test_ids: Iterable[int]) -> dict[int, list[str]]:
    rows = await tx.all(
        """SELECT l.member_id, s.name FROM links l CROSS JOIN definitions s ON s.id = l.owner_id
           WHERE l.member_id IN (SELECT value FROM json_each(?)) AND s.kind = 'suite' AND NOT s.archived""",
        dumps(list(test_ids)),
    )
    suites: dict[int, list[str]] = {}
    for test_id, name in rows:
        suites.setdefault(test_id, []).append(name)
    return suites
