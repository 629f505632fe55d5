"""Which process executes a run: it claims the run, renews its lease, and ends it."""

import time

from evalwright.core.notices import code_of
from evalwright.core.runs import Status
from evalwright.storage import events
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import ACTIVE_STATUSES
from evalwright.storage.sqlite.transactions import Tx


async def claim(tx: Tx, run: Run, owner: str, lease_until: float) -> None:
    """Queue the run under this owner's lease, and forget how it ended before."""
    await tx.run(
        """
        UPDATE runs
        SET status = 'queued', owner = :owner, lease_until = :lease_until, cancel_requested = 0,
            stop_reason = NULL, stop_code = NULL, ended_at = NULL
        WHERE id = :run_id
        """,
        owner=owner,
        lease_until=lease_until,
        run_id=run.id,
    )


async def renew(tx: Tx, run: Run, owner: str, lease_until: float) -> bool:
    """Extend the lease. False means that the run is no longer this owner's to write to."""
    changed = await tx.run(
        f"""
        UPDATE runs
        SET status = 'running', lease_until = :lease_until
        WHERE id = :run_id AND owner = :owner AND status IN {ACTIVE_STATUSES}
        """,
        lease_until=lease_until,
        run_id=run.id,
        owner=owner,
    )
    return bool(changed)


async def end(tx: Tx, run: Run, owner: str | None, status: Status, reason: str | None) -> None:
    """Give the run its final status and log that, unless it has passed to another owner."""
    changed = await tx.run(
        """
        UPDATE runs
        SET status = :status, stop_reason = :reason, stop_code = :code, ended_at = :now, owner = NULL
        WHERE id = :run_id AND owner IS :owner
        """,
        status=status,
        reason=reason,
        code=None if reason is None else code_of(reason),
        now=time.time(),
        run_id=run.id,
        owner=owner,
    )
    if changed:
        await events.add(tx, run.id, [events.NewEvent(f"run_{status}", reason or "")])


async def request_cancel(tx: Tx, run: Run) -> None:
    """Ask the run's owner, which may be another process, to cancel it."""
    await tx.run("UPDATE runs SET cancel_requested = 1 WHERE id = ?", run.id)
