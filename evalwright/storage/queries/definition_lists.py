"""Listing and counting the definitions that match a filter."""

import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from evalwright.storage.definitions import SELECT_LATEST, Kind, Version, read_version
from evalwright.storage.sqlite.fragments import IS_HELD_OUT, IS_VISIBLE, json_list, listed
from evalwright.storage.sqlite.transactions import Tx

_CONTAINS_TEXT = """(
    instr(d.folded_name, :folded_text)
    OR EXISTS (SELECT 1 FROM json_tree(v.spec) WHERE type = 'text' AND instr(lower(atom), lower(:text)))
)"""
# A test is linked to an agent directly, or through a suite.
_LINKED_TO_AGENT = """d.id IN (
    SELECT member_id FROM links WHERE owner_id = :agent_id
    UNION ALL
    SELECT suite_link.member_id
    FROM links agent_link
    JOIN definitions suite ON suite.id = agent_link.member_id AND NOT suite.archived
    JOIN links suite_link ON suite_link.owner_id = suite.id
    WHERE agent_link.owner_id = :agent_id
)"""
_IN_SUITE = "d.id IN (SELECT member_id FROM links WHERE owner_id = :suite_id)"
_IN_ANY_SUITE = f"d.id IN (SELECT member_id FROM links WHERE owner_id IN {listed('suite_ids')})"
_HAS_ANY_TAG = f"d.id IN (SELECT test_id FROM tags WHERE tag IN {listed('tags')})"
_NAMED_PARAMETER = re.compile(r":(\w+)")


@dataclass(frozen=True)
class DefinitionFilter:
    """Which saved things to read. It matches no held-out test unless it is asked to."""

    kind: Kind
    archived: bool = False
    text: str | None = None
    agent_id: int | None = None
    suite_id: int | None = None
    tags: Sequence[str] = ()
    holdout: bool | None = False
    """True matches only held-out tests, and None matches both kinds."""
    suite_ids: Sequence[int] = ()
    """It matches the members of any of these."""

    @classmethod
    def all_tests(cls, *, suite_id: int | None = None, agent_id: int | None = None, tags: Sequence[str] = ()) -> Self:
        """Tests, held-out ones included. It is for running, linking and counting them, and never for showing them."""
        return cls("test", suite_id=suite_id, agent_id=agent_id, tags=tags, holdout=None)

    @classmethod
    def held_out_tests(cls, *, suite_id: int | None = None, agent_id: int | None = None) -> Self:
        return cls("test", suite_id=suite_id, agent_id=agent_id, holdout=True)

    def condition(self) -> tuple[str, dict[str, Any]]:
        """The filter as SQL over a definition `d` and its latest version `v`, and the values of its parameters."""
        terms = ["d.kind = :kind", "d.archived = :archived"]
        values: dict[str, Any] = {"kind": self.kind, "archived": self.archived}
        if self.holdout is not None:
            terms.append(IS_HELD_OUT if self.holdout else IS_VISIBLE)
        if self.text:
            terms.append(_CONTAINS_TEXT)
            values["text"] = self.text
            values["folded_text"] = self.text.casefold()
        if self.agent_id is not None:
            terms.append(_LINKED_TO_AGENT)
            values["agent_id"] = self.agent_id
        if self.suite_id is not None:
            terms.append(_IN_SUITE)
            values["suite_id"] = self.suite_id
        if self.suite_ids:
            terms.append(_IN_ANY_SUITE)
            values["suite_ids"] = json_list(self.suite_ids)
        if self.tags:
            terms.append(_HAS_ANY_TAG)
            values["tags"] = json_list(self.tags)
        return " AND ".join(terms), values

    def where(self) -> tuple[str, list[Any]]:
        """`condition`, with positional parameters."""
        sql, values = self.condition()
        return _NAMED_PARAMETER.sub("?", sql), [values[name] for name in _NAMED_PARAMETER.findall(sql)]


async def page(tx: Tx, wanted: DefinitionFilter, limit: int, offset: int) -> list[Version]:
    """The latest versions of the definitions that match, the oldest definition first."""
    condition, values = wanted.condition()
    sql = f"{SELECT_LATEST} WHERE {condition} ORDER BY d.id LIMIT :limit OFFSET :offset"
    return [read_version(row) for row in await tx.all(sql, limit=limit, offset=offset, **values)]


async def count(tx: Tx, wanted: DefinitionFilter) -> int:
    condition, values = wanted.condition()
    return int(await tx.value(f"SELECT count(*) FROM ({SELECT_LATEST} WHERE {condition})", **values))


async def version_ids(tx: Tx, wanted: DefinitionFilter) -> dict[int, int]:
    """The id of the latest version of each definition that matches, by the definition's id."""
    condition, values = wanted.condition()
    rows = await tx.all(f"SELECT id, version_id FROM ({SELECT_LATEST} WHERE {condition}) ORDER BY id", **values)
    return {row["id"]: row["version_id"] for row in rows}


class LatestIds(NamedTuple):
    """Definitions in the order of their ids. A million take 16 MB, where a dictionary would take ten times that."""

    ids: "array[int]"
    version_ids: "array[int]"


async def union(
    tx: Tx, filters: Sequence[DefinitionFilter], *, with_ids: Iterable[int] = (), only: DefinitionFilter | None = None
) -> LatestIds:
    """The definitions that match any of the filters or have one of these ids, and that also match `only`."""
    selects = ["SELECT value FROM json_each(?)"]
    values: list[Any] = [json_list(with_ids)]
    for condition, own_values in (wanted.where() for wanted in filters):
        selects.append(f"SELECT id FROM ({SELECT_LATEST} WHERE {condition})")
        values += own_values
    narrowing, narrowing_values = only.where() if only else ("TRUE", [])
    sql = f"""
        SELECT id, version_id
        FROM ({SELECT_LATEST} WHERE d.id IN ({" UNION ALL ".join(selects)}) AND {narrowing})
        ORDER BY id
    """
    found = LatestIds(array("q"), array("q"))
    async for rows in tx.pages(sql, *values, *narrowing_values):
        found.ids.extend(row["id"] for row in rows)
        found.version_ids.extend(row["version_id"] for row in rows)
    return found
