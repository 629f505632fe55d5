"""What a dry run says that a variant will cost."""

from dataclasses import replace

from evalwright.core.figures import figure
from evalwright.engine.audit import probe_costs
from evalwright.engine.plan.estimates import CostEstimate, estimate
from evalwright.engine.plan.run_plan import RunPlan
from evalwright.host.project import Project
from evalwright.storage import definitions, run_totals
from evalwright.storage.runs import Variant
from evalwright.storage.sqlite.transactions import Tx

_VERSIONS_SEARCHED = 10


async def cost_of(
    tx: Tx, project: Project, plan: RunPlan, variant: Variant, *, reused: int, trial_usd: float | None
) -> CostEstimate:
    """The plan's estimate, or else one from the probe. Without either, the basis says what another version cost."""
    estimated = await estimate(tx, plan, variant, reused, trial_usd)
    if estimated.cost_usd is not None or not variant.hash:
        return estimated
    probe_usd = probe_costs.recall(project, variant.hash)
    if probe_usd is not None:
        basis = f"check_setup's one trial of this version, which cost ${figure(probe_usd)}; other tests may differ"
        return replace(await estimate(tx, plan, variant, reused, probe_usd), basis=basis)
    # An edit can change the cost by any amount, so another version's is offered and never taken as the estimate.
    if known := await _cost_of_another_version(tx, plan, variant):
        return replace(estimated, basis=f"{estimated.basis}; {known}")
    return estimated


async def _cost_of_another_version(tx: Tx, plan: RunPlan, variant: Variant) -> str | None:
    """What a trial cost, in words, for the agent's newest version that has run at a known cost."""
    trials = len(plan.version_ids) * plan.run.settings.repetitions
    for version in await definitions.history(tx, variant.agent_id, _VERSIONS_SEARCHED):
        other = replace(variant, hash=version.hash)
        if not await run_totals.past(tx, other):
            continue
        if cost_usd := (await estimate(tx, plan, other, reused=0)).cost_usd:
            return f"a trial of {version.name}@{version.version} cost ${figure(cost_usd / trials, 3)} on average"
    return None
