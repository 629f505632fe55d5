"""What a planned run is likely to cost."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from anyio import to_thread

from evalwright.agents import parse_agent
from evalwright.core.cases import TestSpec
from evalwright.core.text import count
from evalwright.engine.library.tests import batches
from evalwright.engine.plan.run_plan import RunPlan
from evalwright.models.prices import ASSUMED_REPLY_TOKENS, CHARS_PER_TOKEN
from evalwright.storage import definitions, plans, run_totals
from evalwright.storage.runs import Variant
from evalwright.storage.sqlite.transactions import Tx


@dataclass(frozen=True)
class CostEstimate:
    """What one variant's trials are likely to cost, without their judges."""

    cost_usd: float | None
    basis: str
    """What the figure rests on, or why there is none."""


async def estimate(
    tx: Tx, plan: RunPlan, variant: Variant, reused: int, trial_usd: float | None = None
) -> CostEstimate:
    """Estimate the cost of a variant's trials, of which the `reused` ones are free.

    `trial_usd` is what the caller says that a trial costs.
    """
    trials = len(plan.version_ids) * plan.run.settings.repetitions
    if reused == trials:
        return CostEstimate(0.0, "every trial is reused")
    if trial_usd is not None:
        return CostEstimate(trial_usd * (trials - reused), "the given cost_per_trial_usd")
    in_full = await _from_earlier_runs(tx, plan, variant) or await _from_prices(tx, plan, variant)
    if in_full.cost_usd is None:
        return in_full
    return CostEstimate(in_full.cost_usd * (1 - reused / trials), in_full.basis)


async def _from_earlier_runs(tx: Tx, plan: RunPlan, variant: Variant) -> CostEstimate | None:
    """An estimate from this version's earlier runs in which every call had a price, if there are any."""
    earlier = [
        totals
        for totals in await run_totals.past(tx, variant)
        if totals.timed and not totals.usage.unpriced_calls and not totals.user_usage.unpriced_calls
        # Trials that reused calls have a cost, but are not among the timed.
        if not totals.with_reused_calls
    ]
    if not earlier:
        return None
    trials = sum(totals.timed for totals in earlier)
    mean_usd = sum(totals.usage.known_cost_usd + totals.user_usage.known_cost_usd for totals in earlier) / trials
    cost_usd = mean_usd * len(plan.version_ids) * plan.run.settings.repetitions
    return CostEstimate(cost_usd, f"the mean of {count(trials, 'earlier trial')}")


async def _from_prices(tx: Tx, plan: RunPlan, variant: Variant) -> CostEstimate:
    """An estimate from the length of each test and the price of the agent's model."""
    agent = parse_agent(variant.spec)
    if not agent.endpoints():
        advice = "check_setup with this agent measures one trial, or you can give cost_per_trial_usd"
        return CostEstimate(None, f"no earlier run of this version reported a cost; {advice}")
    for endpoint in agent.endpoints():
        # The first look at the price table is slow.
        if not await to_thread.run_sync(endpoint.price_for, 0):
            return CostEstimate(None, f"{endpoint.model} is not in the price table; give the agent a price")
    settings = plan.run.settings
    total_usd = 0.0
    async for test in _planned_tests(tx, plan):
        case = test.case(repetition=0, seed=settings.seed(0))
        cost_usd = agent.estimate_usd(case) if agent.calls_once(case) else None
        if cost_usd is None and case.attachments:
            return CostEstimate(
                None,
                (
                    "the tokens that attachments take cannot be predicted; call check_setup with this agent to "
                    "measure one trial"
                ),
            )
        if cost_usd is None:
            return CostEstimate(
                None,
                (
                    "the calls that its tools or turns take cannot be predicted; call check_setup with this agent "
                    "to measure one trial"
                ),
            )
        total_usd += cost_usd
    basis = (
        f"the price table, assuming {CHARS_PER_TOKEN} characters to a token, and replies as long as max_tokens, or "
        f"{ASSUMED_REPLY_TOKENS} tokens without it"
    )
    return CostEstimate(total_usd * settings.repetitions, basis)


async def estimate_judging(tx: Tx, plan: RunPlan) -> float | None:
    """Estimate what the judges will cost for all variants, or None if a price is unknown.

    It takes every output to be of a usual length, and no verdict to be reused.
    """
    if not await plans.gradings_with_models(tx, plan.run):
        return 0.0
    variants = len(plan.variants)
    total_usd = 0.0
    async for test in _planned_tests(tx, plan):
        grading = await plan.freezer.freeze(test)
        judges = [grader for _, grader in grading.graders if grader.calls_models]
        for judge in judges:
            cost_usd = await to_thread.run_sync(judge.estimate_usd, test)
            if cost_usd is None:
                return None
            # The baseline is not compared with itself.
            judged_variants = variants - 1 if judge.needs_baseline else variants
            total_usd += cost_usd * judged_variants
    return total_usd * plan.run.settings.repetitions


async def _planned_tests(tx: Tx, plan: RunPlan) -> AsyncIterator[TestSpec]:
    for batch in batches(plan.version_ids):
        for version in await definitions.by_version_ids(tx, batch):
            yield TestSpec.from_stored(version.spec)
