"""How tests have fared over many runs, for spotting old failures, tests that never pass and tests that always do."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.fragments import (
    FAILED,
    IS_PLANNED,
    IS_REGRESSION_SUITE,
    JOIN_ANY_TEST,
    JOIN_TRIALS,
    JOIN_VERSION_OF_ANY_TEST,
    JOIN_VISIBLE_TEST,
    PASSED,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx

# Keeps the rows whose test `d` still behaves as its version `v` did.
_JOIN_UNCHANGED_TEST = """
    CROSS JOIN versions latest ON latest.definition_id = d.id AND latest.version = d.version AND latest.hash = v.hash
"""


async def recent_runs(
    tx: Tx, agent_ids: Collection[int] | None, limit: int, before: Run | None = None
) -> list[tuple[str, int]]:
    """The latest runs of these agents, or of any, each as its ref and its origin. The newest origin comes first.

    A run's origin is the id of the run that made its transcripts, so a rescore is as old as what it rescores.
    """
    rows = await tx.all(
        f"""
        WITH RECURSIVE lineage (id, ref, origin) AS (
            SELECT id, ref, id FROM runs WHERE rescore_of IS NULL
            UNION ALL
            SELECT rescore.id, rescore.ref, lineage.origin
            FROM lineage
            JOIN runs rescore ON rescore.rescore_of = lineage.ref
        )
        SELECT ref, origin
        FROM lineage
        WHERE (:agent_ids IS NULL OR id IN (SELECT run_id FROM variants WHERE agent_id IN {listed("agent_ids")}))
          AND (:before_id IS NULL OR origin < (SELECT origin FROM lineage WHERE id = :before_id))
        ORDER BY origin DESC, id DESC
        LIMIT :limit
        """,
        agent_ids=None if agent_ids is None else json_list(agent_ids),
        before_id=None if before is None else before.id,
        limit=limit,
    )
    return [(row["ref"], row["origin"]) for row in rows]


async def latest_transcripts(tx: Tx, variant: Variant, limit: int) -> list[int]:
    """The ids of the transcripts that the same configuration has made in this store, newest first."""
    return await tx.column(
        """
        SELECT DISTINCT t.transcript_id
        FROM variants var
        JOIN runs run ON run.id = var.run_id
        JOIN trials t ON t.run_id = var.run_id AND t.variant = var.number
        WHERE var.hash = :hash AND run.type NOT IN ('import', 'rescore') AND t.transcript_id NOT NULL
        ORDER BY t.transcript_id DESC
        LIMIT :limit
        """,
        hash=variant.hash,
        limit=limit,
    )


async def count_imported_with_tools(tx: Tx, run: Run, warning_code: str) -> int:
    """How many of a run's tests have no stand-in for tools, though they called some in an import with this warning."""
    [tests] = await tx.column(
        f"""
        SELECT count(*)
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :run_id
          AND v.definition_id IN (
            SELECT v.definition_id
            FROM runs run
            CROSS JOIN run_tests r ON r.run_id = run.id
            {JOIN_VERSION_OF_ANY_TEST}
            {JOIN_TRIALS}
            CROSS JOIN transcripts transcript ON transcript.id = t.transcript_id
            WHERE run.type = 'import'
              AND :warning_code IN (SELECT value FROM json_each(run.warning_codes))
              AND instr(transcript.body, '"tool_calls":[{{')
          )
          AND (json_type(v.spec, '$.recording') IS NULL OR json_type(v.spec, '$.replay') = 'false')
          AND json_type(v.spec, '$.tool_results') IS NULL
          AND json_type(v.spec, '$.workspace') IS NULL
        """,
        run_id=run.id,
        warning_code=warning_code,
    )
    return int(tests)


async def in_regression_suites(tx: Tx) -> set[int]:
    """The ids of the tests that are in a regression suite."""
    test_ids = await tx.column(
        f"""
        SELECT l.member_id
        FROM definitions suite
        JOIN versions v ON v.definition_id = suite.id AND v.version = suite.version
        JOIN links l ON l.owner_id = suite.id
        WHERE {IS_REGRESSION_SUITE}
        """
    )
    return set(test_ids)


class PassingTest(NamedTuple):
    """A test's name, and the number of a trial in which it passed."""

    test: str
    trial: int


async def passing_tests(tx: Tx, run: Run, variants: Sequence[int]) -> dict[int, PassingTest]:
    """The visible tests that passed in this run, never failed in it and have not changed since, by id."""
    rows = await tx.all(
        f"""
        SELECT d.id, d.name, min(t.number) AS trial
        FROM run_tests r
        {JOIN_VISIBLE_TEST}
        {_JOIN_UNCHANGED_TEST}
        {JOIN_TRIALS}
        WHERE r.run_id = :run_id
          AND t.variant IN {listed("variants")}
          AND t.outcome IN ({FAILED}, {PASSED})
          AND NOT d.archived
        GROUP BY r.position
        HAVING min(t.outcome) = {PASSED}
        """,
        run_id=run.id,
        variants=json_list(variants),
    )
    return {row["id"]: PassingTest(test=row["name"], trial=row["trial"]) for row in rows}


async def verdicts(tx: Tx, run: Run, variants: Sequence[int], test_ids: Collection[int]) -> list[tuple[int, int, bool]]:
    """The test's id, the transcript's id and whether it passed, for scored trials of tests that have not changed."""
    rows = await tx.all(
        f"""
        SELECT d.id AS test_id, t.transcript_id, t.outcome = {PASSED} AS passed
        FROM run_tests r
        {JOIN_ANY_TEST}
        {_JOIN_UNCHANGED_TEST}
        {JOIN_TRIALS}
        WHERE r.run_id = :run_id
          AND t.variant IN {listed("variants")}
          AND d.id IN {listed("test_ids")}
          AND t.outcome IN ({FAILED}, {PASSED})
        """,
        run_id=run.id,
        variants=json_list(variants),
        test_ids=json_list(test_ids),
    )
    return [(row["test_id"], row["transcript_id"], row["passed"]) for row in rows]


async def never_passed(tx: Tx, test_ids: Collection[int]) -> dict[int, int]:
    """Those of these tests that have only ever failed in their present form, with how many transcripts, most first.

    Reruns are not counted, though one that passed shows that its test can be passed.
    """
    rows = await tx.all(
        f"""
        SELECT d.id, count(DISTINCT t.transcript_id) FILTER (WHERE {IS_PLANNED}) AS tries
        FROM runs run
        CROSS JOIN run_tests r ON r.run_id = run.id
        {JOIN_ANY_TEST}
        {_JOIN_UNCHANGED_TEST}
        {JOIN_TRIALS}
        WHERE d.id IN {listed("test_ids")}
          AND t.outcome IN ({FAILED}, {PASSED})
          AND NOT json_extract(run.settings, '$.graders_replaced')
        GROUP BY d.id
        HAVING max(t.outcome) = {FAILED}
        ORDER BY tries DESC, d.id
        """,
        test_ids=json_list(test_ids),
    )
    return {row["id"]: row["tries"] for row in rows}
