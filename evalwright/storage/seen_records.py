"""The hashes of the log records that have been imported for each agent, so that `only_new` can skip them."""

from collections.abc import Sequence

from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx


async def known(tx: Tx, agent_id: int, keys: Sequence[str]) -> set[str]:
    """Those of these keys that are stored."""
    sql = f"SELECT key FROM seen_records WHERE agent_id = :agent_id AND key IN {listed('keys')}"
    return set(await tx.column(sql, agent_id=agent_id, keys=json_list(keys)))


async def remember(tx: Tx, agent_id: int, keys: Sequence[str]) -> set[str]:
    """Store these keys, and return the ones that were already known."""
    seen = await known(tx, agent_id, keys)
    new_rows = ((agent_id, key) for key in keys if key not in seen)
    await tx.many("INSERT INTO seen_records (agent_id, key) VALUES (?, ?)", new_rows)
    return seen


async def forget(tx: Tx, agent_id: int, keys: Sequence[str]) -> None:
    await tx.many("DELETE FROM seen_records WHERE agent_id = ? AND key = ?", ((agent_id, key) for key in keys))
