"""Planning a new run: every check that can be made before anything is spent, then the trial rows."""

from collections.abc import Iterator
from dataclasses import replace

from anyio import to_thread

from evalwright.agents import parse_agent
from evalwright.agents.base import Agent
from evalwright.core.errors import Refusal, some
from evalwright.core.notices import collect_warnings, pass_on, warn
from evalwright.core.runs import MAX_TRIALS
from evalwright.core.settings import BASELINE, DerivedSettings, Settings
from evalwright.engine.library.frozen_graders import ungraded_warning
from evalwright.engine.plan import baselines, call_reuse, confirmation, early_stopping, reuse, router_uses
from evalwright.engine.plan.finalize import finalize_plan
from evalwright.engine.plan.model_warnings import agent_endpoints, unpriced_models
from evalwright.engine.plan.run_plan import RunPlan, create_plan
from evalwright.engine.plan.run_tests import freeze_tests
from evalwright.engine.plan.selection import TestSelection, choose_tests, how_chosen
from evalwright.engine.plan.variants import VariantRequest, choose_variants
from evalwright.host.project import Project
from evalwright.storage import plans
from evalwright.storage.runs import NewRun
from evalwright.storage.sqlite.transactions import Tx


async def plan_run(
    tx: Tx, project: Project, new_run: NewRun, request: VariantRequest, selection: TestSelection
) -> RunPlan:
    """Check a new run, and write it with its trials as pending. Its warnings are stored with it."""
    with collect_warnings() as warnings:
        candidates = await choose_variants(tx, project, request)
        version_ids = await choose_tests(tx, project, candidates, selection)
        choice = DerivedSettings(test_choice=await how_chosen(tx, candidates, selection, version_ids))
        new_run = replace(new_run, settings=new_run.settings.with_derived(choice))
        baseline = None
        if request.baseline:
            baseline = await baselines.choose(tx, project, request.baseline, candidates, request.segment, version_ids)
            _warn_if_run_elsewhere(baseline, new_run.settings)
        if rule := new_run.settings.stopping:
            if baseline is None or len(candidates) > 1:
                raise Refusal("until_decided needs a baseline, and one candidate to compare with it")
            version_ids = await early_stopping.drawn_order(tx, version_ids, rule)
        elif new_run.settings.max_cost_usd is not None:
            version_ids = await early_stopping.order_for_budget(tx, version_ids)
            # A backend's trials in flight are stopped with it, so those that have ended lean to the quick ones.
            order = DerivedSettings(shuffled=new_run.settings.backend is None)
            new_run = replace(new_run, settings=new_run.settings.with_derived(order))
        if new_run.settings.confirm:
            new_run = await confirmation.prepare(project, new_run, baseline, candidates)
        elif new_run.settings.max_reruns:
            warn("max_reruns_unused", "max_reruns changes nothing without confirm.")
        if new_run.settings.reuse_calls:
            called = [baseline.variant, *candidates] if baseline and baseline.alongside else candidates
            new_run = await call_reuse.prepare(tx, new_run, called)
        plan = await create_plan(tx, project, new_run, variants=candidates, baseline=baseline, version_ids=version_ids)
        await _check_and_add_tests(tx, plan)
        if plan.run.settings.run_key:
            from evalwright.engine.openrouter import run_keys

            run_keys.check_plan(plan.agents, await router_uses.uses_of_plan(tx, plan))
        await _add_trials(tx, plan, baseline)
    plan.warnings = await finalize_plan(
        tx, plan.run, plan.run.settings, warnings=warnings, skipped=plan.freezer.skipped
    )
    return plan


def _warn_if_run_elsewhere(baseline: baselines.Baseline, settings: Settings) -> None:
    if baseline.source and (there := baseline.source[0].settings.runs_on) != settings.runs_on:
        places = f"{there or 'no backend'}, then {settings.runs_on or 'no backend'}"
        warn("backend_differs", f"The baseline and this run differ in where they ran: {places}.")


def _called_variants(plan: RunPlan) -> range:
    """The numbers of the variants whose agents the run calls, which is all but a stored baseline."""
    first = BASELINE if plan.run.calls(BASELINE) else plan.run.settings.first_candidate
    return range(first, len(plan.variants))


async def _check_and_add_tests(tx: Tx, plan: RunPlan) -> None:
    settings = plan.run.settings
    variants = [plan.variants[number] for number in _called_variants(plan)]
    size = len(plan.version_ids) * len(variants) * settings.repetitions
    if size > MAX_TRIALS:
        raise Refusal(f"this would be {size:,} trials; a run can have at most {MAX_TRIALS:,}")
    if settings.reruns_baseline and not settings.baseline_alongside:
        variants.append(plan.variants[BASELINE])
    agents_by_name = {variant.name: parse_agent(variant.spec) for variant in variants}
    agents = list(agents_by_name.values())
    _check_backend(settings, agents)
    if settings.max_steps:
        _warn_of_unbounded_steps(agents)
    if settings.standings_every:
        _check_standings(settings, agents)
    if ungraded := await freeze_tests(tx, plan, agents=agents_by_name):
        pass_on([ungraded_warning(ungraded)])
    if settings.max_cost_usd is not None:
        await _warn_of_unpriced_models(agents)


async def _add_trials(tx: Tx, plan: RunPlan, baseline: baselines.Baseline | None) -> None:
    run = plan.run
    if baseline and not baseline.alongside:
        await baselines.copy_trials(tx, baseline, run, plan.version_ids)
    await plans.add_trials(
        tx, run, tests=len(plan.version_ids), variants=_called_variants(plan), repetitions=run.settings.repetitions
    )
    if run.settings.stopping:
        await plans.order_by_test(tx, run)
    if run.settings.reuse:
        await reuse.adopt(tx, run, plan.variants)


def _leaves(agents: list[Agent]) -> Iterator[Agent]:
    """The agents, with each flow replaced by its parts."""
    for agent in agents:
        yield from agent.leaves()


def _check_backend(settings: Settings, agents: list[Agent]) -> None:
    """Refuse an agent that needs a backend which the run does not have."""
    kind = settings.backend["kind"] if settings.backend else None
    for agent in _leaves(agents):
        if agent.only_backend not in (None, kind):
            raise Refusal(f'a {agent.kind} agent runs only with backend={{"kind": "{agent.only_backend}"}}')


def _warn_of_unbounded_steps(agents: list[Agent]) -> None:
    if kinds := sorted({agent.kind for agent in _leaves(agents) if not agent.obeys_max_steps}):
        warn(
            "max_steps_unused",
            f"max_steps cannot limit a {' or '.join(kinds)} agent, because Evalwright does not control its steps.",
        )


def _check_standings(settings: Settings, agents: list[Agent]) -> None:
    """Refuse standings_every unless the variants are model agents that run side by side."""
    if settings.reuse:
        raise Refusal("standings_every cannot go with reuse, because a reused trial does not run beside the others")
    if settings.has_baseline and not settings.baseline_alongside:
        raise Refusal("standings_every cannot go with a stored baseline, because that does not run beside the others")
    if len(agents) < 2 or not all(agent.takes_standings for agent in agents):
        raise Refusal("standings_every needs two or more variants, all of them model agents")
    if settings.concurrency < len(agents):
        raise Refusal(f"standings_every needs a concurrency of at least {len(agents)}, so that peers run together")
    warn(
        "standings_shared",
        "The agents were told of each other's progress, so these results hold only for this group of agents.",
    )


async def _warn_of_unpriced_models(agents: list[Agent]) -> None:
    # Loading the price table is slow, so it is done off the event loop.
    if models := await to_thread.run_sync(unpriced_models, agent_endpoints(agents)):
        warn(
            "budget_not_enforced",
            f"The budget cannot be enforced: {some(models)} is not in the price table. Give the agent a price.",
        )
