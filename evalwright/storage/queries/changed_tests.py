"""How the tests of two runs differ."""

from collections.abc import Iterable
from typing import NamedTuple

from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import JOIN_VERSION_OF_ANY_TEST, json_list, listed
from evalwright.storage.sqlite.transactions import Tx


class TestChanges(NamedTuple):
    """Counts of tests, held-out ones included."""

    added: int
    removed: int
    edited: int
    """Those whose input, expected value or graders differ."""


async def test_ids(tx: Tx, version_ids: Iterable[int]) -> set[int]:
    """The ids of the tests that these are versions of."""
    sql = f"SELECT definition_id FROM versions WHERE id IN {listed('version_ids')}"
    return set(await tx.column(sql, version_ids=json_list(version_ids)))


async def between(tx: Tx, earlier: Run, later: Run) -> TestChanges:
    [row] = await tx.all(
        f"""
        SELECT total(NOT in_earlier) AS added, total(NOT in_later) AS removed, total(forms > 1) AS edited
        FROM (
            SELECT max(r.run_id = :earlier) AS in_earlier, max(r.run_id = :later) AS in_later,
                   count(DISTINCT json_array(v.input_hash, v.grading_hash, r.grading)) AS forms
            FROM run_tests r
            {JOIN_VERSION_OF_ANY_TEST}
            WHERE r.run_id IN (:earlier, :later)
            GROUP BY v.definition_id
        )
        """,
        earlier=earlier.id,
        later=later.id,
    )
    return TestChanges(*map(int, row))
