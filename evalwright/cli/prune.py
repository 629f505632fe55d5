"""`evalwright prune`: remove old runs from the store.

It is a command and no tool, so that an agent cannot destroy results by a call.
"""

import argparse
import math
from typing import Any

from evalwright.cli.exit_codes import FINE, NO_EVIDENCE
from evalwright.cli.operations import in_lab, show
from evalwright.core.errors import Refusal, some
from evalwright.engine import background
from evalwright.engine.lab import Lab
from evalwright.host.cleanup_main import remove
from evalwright.host.project import Project
from evalwright.storage import pruning
from evalwright.storage.database import StoreError

_MAX_RUN_IDS_SHOWN = 20


async def run_prune(project: Project, parsed: argparse.Namespace) -> int:
    """Prunes as the flags say, and prints what went. Returns the exit status."""
    _check_limits(days=parsed.older_than, keep=parsed.keep)
    if not project.db.exists():
        raise Refusal(f"there is no store at {project.db}. Give --root or --db.")
    reply = await in_lab(project, lambda call: _prune(call.lab, parsed.older_than, parsed.keep, dry_run=parsed.dry_run))
    if reply is None:
        return NO_EVIDENCE
    as_json = "json" in parsed
    as_yaml = "yaml" in parsed
    if not (as_json or as_yaml):
        _shorten_for_people(reply, dry_run=parsed.dry_run)
    show(reply, as_json=as_json, as_yaml=as_yaml)
    return FINE


def _check_limits(days: float | None, keep: int | None) -> None:
    if days is None and keep is None:
        raise Refusal("say which runs go: --older-than DAYS, --keep N, or both. --dry-run shows the effect.")
    if days is not None and not 0 <= days < math.inf:
        raise Refusal(f"--older-than should be a number of days, 0 or more; got {days:g}")
    if keep is not None and keep < 0:
        raise Refusal(f"--keep should be 0 or more; got {keep}")


def _shorten_for_people(reply: dict[str, Any], *, dry_run: bool) -> None:
    removal = reply["would_remove" if dry_run else "removed"]
    removal["run_ids"] = some(removal["run_ids"], _MAX_RUN_IDS_SHOWN) or "none"
    for key in ("bytes_before", "bytes_after"):
        if key in reply:
            reply[key] = f"{reply[key]:,}"


async def _prune(lab: Lab, days: float | None, keep: int | None, *, dry_run: bool) -> dict[str, Any]:
    bytes_before = lab.db.size()
    await lab.mark_dead_runs(for_write=not dry_run)
    transaction = lab.db.read() if dry_run else lab.db.write()
    async with transaction as tx:
        plan = await pruning.plan(tx, older_than_days=days, keep=keep)
        if not dry_run:
            await pruning.remove(tx, plan.going)
    removal = {"runs": len(plan.going), "trials": plan.trials, "transcripts": plan.transcripts, "run_ids": plan.going}
    if plan.tests:
        removal["tests"] = plan.tests
    reply: dict[str, Any] = {
        "would_remove" if dry_run else "removed": removal,
        "recent_runs": plan.recent,
        "kept": [{"run_id": run_id, "why": why} for run_id, why in plan.held.items()],
        "bytes_before": bytes_before,
    }
    if dry_run:
        return reply
    for ref in plan.going:
        background.log_path(lab.project, ref).unlink(missing_ok=True)
        for job in lab.project.harbor_jobs.glob(f"{ref}-*"):
            remove(str(job))
    try:
        await lab.db.compact()
    except StoreError as error:
        reply["warnings"] = [f"The runs are removed, but not all of the space is returned: {error}. Prune again later."]
    return reply | {"bytes_after": lab.db.size()}
