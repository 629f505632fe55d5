"""`evalwright fill-costs` and `evalwright revoke-keys`, which finish what a run through OpenRouter had to leave."""

import argparse
import math
import time
from typing import Any

from evalwright.cli.exit_codes import FINE, NO_EVIDENCE
from evalwright.cli.operations import in_lab, show
from evalwright.core.errors import Refusal
from evalwright.core.text import count
from evalwright.engine.lab import Lab
from evalwright.engine.openrouter import late_costs, run_keys
from evalwright.engine.openrouter.late_costs import Filled
from evalwright.host.project import Project
from evalwright.storage import run_totals, runs
from evalwright.tools import rounding
from evalwright.tools.run.summary import merged

_REVOKE_TRIES = 3


async def run_fill_costs(project: Project, parsed: argparse.Namespace) -> int:
    """Fill in a run's late costs and providers, and print what changed. Returns the exit status."""
    if parsed.wait_s is not None and not 0 <= parsed.wait_s < math.inf:
        raise Refusal(f"--wait-s should be a number of seconds, 0 or more; got {parsed.wait_s:g}")
    if not project.db.exists():
        raise Refusal(f"there is no store at {project.db}. Give --root or --db.")
    reply = await in_lab(project, lambda call: _fill_costs(call.lab, parsed.run_id, parsed.wait_s))
    if reply is None:
        return NO_EVIDENCE
    show(reply, as_json="json" in parsed, as_yaml="yaml" in parsed)
    return NO_EVIDENCE if reply["waiting"] else FINE


async def _fill_costs(lab: Lab, ref: str, wait_s: float | None) -> dict[str, Any]:
    await lab.mark_dead_runs(for_write=True)
    async with lab.db.read() as tx:
        run = await runs.get(tx, ref)
        before = await run_totals.get(tx, run)
    if run.active:
        raise Refusal(f"{run.ref} is still {run.status}, and fills in its costs as it ends")
    if not merged(before).usage_with_reruns.routing:
        raise Refusal(f"no agent of {run.ref} is known to have called OpenRouter")
    if wait_s is None:
        wait_s = max(0.0, (run.ended_at or 0) + late_costs.RECORD_DELAY_S - time.time())
    filled = await late_costs.fill(lab.db, run, wait_s=wait_s)
    async with lab.db.read() as tx:
        after = await run_totals.get(tx, run)
        grades_usage = await late_costs.has_limits_graders(tx, run)
    reply = {
        "run_id": run.ref,
        "filled": filled.calls,
        "waiting": filled.waiting,
        "without_id": filled.without_id,
        "cost_usd_before": rounding.dollars(merged(run.settings.candidates(before)).usage_with_reruns.cost_usd),
        "cost_usd": rounding.dollars(merged(run.settings.candidates(after)).usage_with_reruns.cost_usd),
        "also_changed": sorted(filled.changed_runs - {run.ref}),
        "warnings": _warnings(filled, grades_usage=grades_usage),
    }
    return {name: value for name, value in reply.items() if value != []}


def _warnings(filled: Filled, *, grades_usage: bool) -> list[str]:
    warnings = [f"{error}." for error in filled.errors]
    if filled.waiting and not filled.errors:
        warnings.append(
            f"{count(filled.waiting, 'call')} could not be filled in. OpenRouter's record is late, incomplete or "
            "another account's, or an active run is grading the trial. Try again later."
        )
    if filled.without_id:
        warnings.append(f"{count(filled.without_id, 'call')} can never be looked up, because no id was recorded.")
    if filled.calls and grades_usage:
        warnings.append(late_costs.GRADED_BEFORE)
    return warnings


async def run_revoke_keys(project: Project, parsed: argparse.Namespace) -> int:
    """Revoke the keys that runs have left over, and print their names. Returns the exit status."""
    done = await in_lab(project, lambda call: run_keys.revoke_left_over(call.lab.db, project, tries=_REVOKE_TRIES))
    if done is None:
        return NO_EVIDENCE
    failed = [{"key": name, "why": why} for name, why in done.failed.items()]
    others = {"expired": done.expired, "in_use": done.in_use, "failed": failed}
    reply = {"revoked": len(done.revoked)} | {name: listed for name, listed in others.items() if listed}
    show(reply, as_json="json" in parsed, as_yaml="yaml" in parsed)
    return NO_EVIDENCE if failed else FINE
