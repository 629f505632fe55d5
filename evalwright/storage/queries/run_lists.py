"""Listing the runs that match a filter."""

from dataclasses import asdict, dataclass

from evalwright.core.runs import RunType, Status
from evalwright.storage.runs import SELECT_RUNS, Run, read_run
from evalwright.storage.sqlite.transactions import Tx


@dataclass(frozen=True)
class RunFilter:
    """Which runs to list. A field that is None matches every run."""

    agent_id: int | None = None
    agent_version: int | None = None
    suite_id: int | None = None
    status: Status | None = None
    type: RunType | None = None
    has_failures: bool | None = None


# Its parameters are the fields of `RunFilter`.
_MATCHES_FILTER = """
    (:agent_id IS NULL OR id IN (
        SELECT run_id
        FROM variants
        WHERE agent_id = :agent_id AND (:agent_version IS NULL OR agent_version = :agent_version)
    ))
    AND (:suite_id IS NULL OR EXISTS (SELECT 1 FROM run_suites WHERE run_id = runs.id AND suite_id = :suite_id))
    AND (:status IS NULL OR status = :status)
    AND (:type IS NULL OR type = :type)
    AND (:has_failures IS NULL OR :has_failures = EXISTS (SELECT 1 FROM totals WHERE run_id = runs.id AND failures))
"""


async def page(tx: Tx, wanted: RunFilter, limit: int, offset: int, before_id: int | None) -> tuple[list[Run], int]:
    """A page of the runs that match, newest first, and how many match in all."""
    criteria = asdict(wanted)
    rows = await tx.all(
        f"""
        {SELECT_RUNS}
        WHERE {_MATCHES_FILTER} AND (:before_id IS NULL OR id < :before_id)
        ORDER BY id DESC
        LIMIT :limit OFFSET :offset
        """,
        before_id=before_id,
        limit=limit,
        offset=offset,
        **criteria,
    )
    total = await tx.value(f"SELECT count(*) FROM runs WHERE {_MATCHES_FILTER}", **criteria)
    return [read_run(row) for row in rows], total


async def windows(tx: Tx, rule: str, first_id: int, last_id: int | None) -> list[Run]:
    """A rule's windows of live traffic from one run to another, oldest first. Their rescores are not among them."""
    rows = await tx.all(
        f"""
        {SELECT_RUNS}
        WHERE id >= :first_id AND (:last_id IS NULL OR id <= :last_id)
          AND type = 'import' AND json_extract(settings, '$.monitor') = :rule
        ORDER BY id
        """,
        rule=rule,
        first_id=first_id,
        last_id=last_id,
    )
    return [read_run(row) for row in rows]
