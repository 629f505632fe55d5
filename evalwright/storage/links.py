"""Links from an owner to its members: from a suite to its tests, and from an agent to its tests and suites."""

from collections.abc import Iterable

from evalwright.storage.definitions import Kind
from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx


async def add(tx: Tx, owner_id: int, member_ids: Iterable[int]) -> int:
    """Link these members, and return how many links are new."""
    sql = "INSERT OR IGNORE INTO links (owner_id, member_id) VALUES {rows}"
    return await tx.with_rows(sql, ((owner_id, member_id) for member_id in member_ids))


async def remove(tx: Tx, owner_id: int, member_ids: Iterable[int]) -> int:
    """Unlink these members, and return how many were linked."""
    sql = "DELETE FROM links WHERE owner_id = ? AND member_id = ?"
    return await tx.many(sql, ((owner_id, member_id) for member_id in member_ids))


async def replace(tx: Tx, owner_id: int, member_ids: list[int]) -> bool:
    """Make these the owner's only members, and return whether that changed anything."""
    removed = await tx.run(
        f"DELETE FROM links WHERE owner_id = :owner_id AND member_id NOT IN {listed('member_ids')}",
        owner_id=owner_id,
        member_ids=json_list(member_ids),
    )
    added = await add(tx, owner_id, member_ids)
    return bool(added or removed)


async def members(tx: Tx, owner_id: int, kind: Kind, *, containing: str = "") -> dict[int, str]:
    """The names of the owner's members of this kind, by id. It leaves out archived ones, but not held-out tests.

    With `containing`, it gives only the names that have this text in them.
    """
    rows = await tx.all(
        """
        SELECT d.id, d.name
        FROM links l
        CROSS JOIN definitions d ON d.id = l.member_id
        WHERE l.owner_id = :owner_id AND d.kind = :kind AND NOT d.archived AND instr(d.name, :containing)
        """,
        owner_id=owner_id,
        kind=kind,
        containing=containing,
    )
    return {row["id"]: row["name"] for row in rows}


async def suites_of(tx: Tx, test_ids: Iterable[int]) -> dict[int, list[str]]:
    """The names of the suites that each test is in, by the test's id. A test that is in none has no entry."""
    rows = await tx.all(
        f"""
        SELECT l.member_id AS test_id, suite.name
        FROM links l
        CROSS JOIN definitions suite ON suite.id = l.owner_id
        WHERE l.member_id IN {listed("test_ids")} AND suite.kind = 'suite' AND NOT suite.archived
        """,
        test_ids=json_list(test_ids),
    )
    suites: dict[int, list[str]] = {}
    for row in rows:
        suites.setdefault(row["test_id"], []).append(row["name"])
    return suites
