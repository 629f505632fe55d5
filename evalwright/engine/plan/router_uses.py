"""Finding how a run or an agent will call OpenRouter, and checking that with OpenRouter."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from evalwright.agents.base import Agent
from evalwright.core.errors import Refusal
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.plan.run_plan import RunPlan
from evalwright.host.routers import OpenRouterUse
from evalwright.models.client import ModelEndpoint
from evalwright.storage import plans
from evalwright.storage.sqlite.transactions import Tx

if TYPE_CHECKING:
    from evalwright.openrouter.preflight import Preflight


def uses_of(
    agents: Iterable[Agent], others: Iterable[ModelEndpoint], *, gives_tools: bool = False, seeded: bool = False
) -> list[OpenRouterUse]:
    """The uses of these agents, and of other models such as judges'. The run may give model agents tools and seeds."""
    given = {name for name, is_given in (("tools", gives_tools), ("seed", seeded)) if is_given}
    uses = []
    for part in (part for agent in agents for part in agent.leaves()):
        for use in _known_uses(part):
            uses.append(replace(use, parameters=use.parameters | given) if part.endpoints() else use)
    for endpoint in others:
        uses += [use for use in _known_uses(endpoint) if use not in uses]
    return uses


def _known_uses(spec: Agent | ModelEndpoint) -> list[OpenRouterUse]:
    """A spec's uses, or none if it names a variable that only the machines which run its trials have."""
    try:
        return spec.openrouter_uses()
    except Refusal:
        return []


async def uses_of_plan(tx: Tx, plan: RunPlan) -> list[OpenRouterUse]:
    gradings = map(Grading.load, await plans.gradings_with_models(tx, plan.run))
    judges = [endpoint for grading in gradings for _, grader in grading.graders for endpoint in grader.endpoints()]
    seeded = bool(plan.run.settings.seeds)
    return uses_of(plan.agents, [*judges, *plan.users], gives_tools=plan.gives_tools, seeded=seeded)


async def preflight(
    uses: Sequence[OpenRouterUse], *, cost_usd: float | None = None, makes_key: bool = False
) -> "Preflight | None":
    """What OpenRouter says of these uses, or None if there is nothing to ask. Call it outside any transaction."""
    if not (uses or makes_key):
        return None
    from evalwright.openrouter import keys
    from evalwright.openrouter import preflight as checks

    found = await checks.check(uses, None if makes_key else cost_usd)
    if makes_key:
        await checks.check_management_key(keys.management_account(), found)
    return found
