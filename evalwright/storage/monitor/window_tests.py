"""The tests that the monitor made of live traces, which a prune removes with their windows."""

from collections.abc import Sequence
from typing import NamedTuple

from evalwright.core.monitors import SUITE_PREFIX, seen_key, trace_key
from evalwright.storage.sqlite.fragments import json_list, listed
from evalwright.storage.sqlite.transactions import Tx

_PAGE = 5_000


class WindowTest(NamedTuple):
    id: int
    agent_id: int
    seen_key: str
    """The key under which the store remembers that its trace was scored."""


async def only_in(tx: Tx, refs: Sequence[str]) -> list[WindowTest]:
    """The tests of the windows among these runs, apart from those that were edited, linked or used by another run."""
    rows = await tx.all(
        f"""
        WITH windows AS (
            SELECT id,
                   json_extract(settings, '$.monitor') AS rule,
                   (SELECT agent_id FROM variants WHERE run_id = runs.id) AS agent_id
            FROM runs
            WHERE ref IN {listed("refs")} AND type = 'import' AND json_extract(settings, '$.monitor') NOT NULL
        )
        SELECT test.id, test.name, windows.agent_id, windows.rule
        FROM windows
        CROSS JOIN run_tests r ON r.run_id = windows.id
        CROSS JOIN versions v ON v.id = r.version_id
        CROSS JOIN definitions test ON test.id = v.definition_id
        WHERE test.version = v.version
          AND NOT test.holdout
          AND NOT EXISTS (
              SELECT 1
              FROM versions any_version
              WHERE any_version.definition_id = test.id AND +any_version.id IN (
                  SELECT version_id
                  FROM run_tests
                  WHERE run_id NOT IN (SELECT id FROM runs WHERE ref IN {listed("refs")})
              )
          )
          AND NOT EXISTS (SELECT 1 FROM call_recordings WHERE test_id = test.id)
          AND NOT EXISTS (
              SELECT 1
              FROM links
              CROSS JOIN definitions owner ON owner.id = links.owner_id
              WHERE links.member_id = test.id
                AND NOT (owner.kind = 'suite' AND owner.name = :prefix || windows.rule COLLATE NOCASE)
          )
        """,
        refs=json_list(refs),
        prefix=SUITE_PREFIX,
    )
    # A test's name is its suite's, a slash, and its trace's id.
    return [
        WindowTest(test_id, agent_id, seen_key(rule, trace_key(name.rpartition("/")[2])))
        for test_id, name, agent_id, rule in rows
    ]


async def remove(tx: Tx, tests: Sequence[WindowTest]) -> None:
    """Delete tests whose runs are gone."""
    if not tests:
        return
    # Without these, the check of foreign keys would read both tables once for each test.
    await tx.run("CREATE INDEX pruning_versions ON run_tests (version_id)")
    await tx.run("CREATE INDEX pruning_suites ON run_suites (suite_id)")
    for start in range(0, len(tests), _PAGE):
        page = tests[start : start + _PAGE]
        ids = json_list([test.id for test in page])
        for table, column in (("links", "member_id"), ("tags", "test_id"), ("versions", "definition_id")):
            await tx.run(f"DELETE FROM {table} WHERE {column} IN {listed('ids')}", ids=ids)
        await tx.run(f"DELETE FROM definitions WHERE id IN {listed('ids')}", ids=ids)
        seen = [(test.agent_id, test.seen_key) for test in page]
        await tx.many("DELETE FROM seen_records WHERE agent_id = ? AND key = ?", seen)
    await tx.run("DROP INDEX pruning_versions")
    await tx.run("DROP INDEX pruning_suites")
