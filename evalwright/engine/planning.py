"""Planning a run: every check that can be made before anything is spent, then the trial rows."""

from dataclasses import dataclass, field
from typing import Any

from anyio import to_thread

from evalwright.agents import parse_agent, staging
from evalwright.agents.base import Agent
from evalwright.agents.flow import FlowAgent
from evalwright.agents.model import ModelAgent
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located, some, suggest
from evalwright.core.runs import MAX_TRIALS, Settings
from evalwright.core.text import count
from evalwright.engine import versions
from evalwright.engine.budget import exhausted
from evalwright.engine.catalog import batches
from evalwright.engine.grading import GraderFreezer, Grading, check_graders_ready, ungraded_warning
from evalwright.engine.selection import Lineup, Subset, choose_tests, choose_variants
from evalwright.host.project import Project
from evalwright.storage import blobs, definitions, events, plans, runs, trials
from evalwright.storage.database import Tx
from evalwright.storage.runs import Header, Run, Variant


@dataclass
class Plan:
    run: Run
    variants: list[Variant]
    version_ids: list[int]
    warnings: list[str] = field(default_factory=list)


def calls_agents(run: Run) -> bool:
    return run.type not in ("import", "rescore")


async def plan_run(tx: Tx, project: Project, header: Header, lineup: Lineup, subset: Subset) -> Plan:
    settings, warnings = header.settings, list[str]()
    variants = await choose_variants(tx, project, lineup, warnings)
    version_ids = await choose_tests(tx, project, variants, subset, warnings)
    size = len(version_ids) * len(variants) * settings.repetitions
    if size > MAX_TRIALS:
        raise Refusal(f"this would be {size:,} trials; a run can have at most {MAX_TRIALS:,}")
    plan = Plan(await runs.create(tx, header, variants), variants, version_ids, warnings)
    parsed = {variant.name: parse_agent(variant.spec) for variant in variants}
    _check_options(settings, list(parsed.values()), warnings)
    if ungraded := await _freeze_tests(tx, project, plan, parsed):
        warnings.append(ungraded_warning(ungraded))
    if settings.max_cost_usd is not None and (unpriced := await to_thread.run_sync(_unpriced, parsed)):
        warnings.append(
            f"The budget cannot be enforced: {some(unpriced)} is not in the price table. Give the agent a price."
        )
    await plans.cross(tx, plan.run, tests=len(version_ids), variants=len(variants), repetitions=settings.repetitions)
    await seal(tx, plan.run, settings, warnings)
    return plan


def _unpriced(agents: dict[str, Agent]) -> list[str]:
    parts = (part for agent in agents.values() for part in agent.leaves())
    return [part.model for part in parts if isinstance(part, ModelAgent) and not part.priced]


def _check_options(settings: Settings, agents: list[Agent], warnings: list[str]) -> None:
    kinds = {part.kind for agent in agents for part in agent.leaves()}
    if settings.max_steps and (others := sorted(kinds - {"model", "claude_code", "tool"})):
        warnings.append(f"max_steps cannot bound a {' or '.join(others)} agent, whose steps are its own.")
    if settings.standings_every:
        if len(agents) < 2 or not all(isinstance(agent, ModelAgent) for agent in agents):
            raise Refusal("standings_every needs two or more variants, all of them model agents")
        if settings.concurrency < len(agents):
            raise Refusal(f"standings_every needs a concurrency of at least {len(agents)}, so that peers run together")
        warnings.append("The agents were told of each other's progress, so these results hold for this line-up only.")


async def plan_rescore(
    tx: Tx, project: Project, header: Header, source: Run, graders: list[dict[str, Any]] | None
) -> Run:
    if source.active:
        raise Refusal(f"{source.ref} is still {source.status}. Wait for it with get_run(wait_s=...), or cancel it.")
    variants = await runs.variants(tx, source)
    successors = await plans.successors(tx, source)
    plan = Plan(await runs.create(tx, header, variants), variants, [item.version_id for item in successors])
    ungraded = await _freeze_tests(tx, project, plan, {}, graders)
    await plans.copy_trials(tx, source, plan.run, keep_imported=graders is None)
    if ungraded and not await plans.has_imported_verdicts(tx, plan.run):
        plan.warnings.append(ungraded_warning(ungraded))
    if outdated := sum(item.outdated for item in successors):
        plan.warnings.append(
            f"The input of {count(outdated, 'test')} changed after {source.ref}. The stored answers are to the old "
            "input, so they are graded by the last version that had it. Start a new run for the new input."
        )
    if source.settings.graders_replaced and graders is None:
        plan.warnings.append(f"{source.ref} was given its own graders; this run uses the tests' own.")
    await seal(tx, plan.run, header.settings, plan.warnings)
    return plan.run


async def seal(tx: Tx, run: Run, settings: Settings, warnings: list[str]) -> None:
    await runs.finish_plan(tx, run, settings, warnings)
    await trials.recount(tx, run)
    await events.add(tx, run.id, [events.Entry("run_started")])


async def _freeze_tests(
    tx: Tx, project: Project, plan: Plan, agents: dict[str, Agent], graders: list[dict[str, Any]] | None = None
) -> int:
    """Write the run's tests with their graders, and return how many nothing will grade."""
    freezer = GraderFreezer(tx, project, for_run=True)
    position = ungraded = replays = 0
    settings, live = plan.run.settings, dict[str, None]()
    for batch in batches(plan.version_ids):
        rows = []
        for version in await definitions.by_version_ids(tx, batch):
            test = TestSpec.model_construct(**version.spec)
            with located(f"test {version.name!r}"):
                grading = await freezer.freeze(test, graders)
                if agents:
                    await freezer.scenes.check_ready(test)
                    case = test.case(0, settings.seed(0))
                    replays += test.recording is not None
                for name, agent in agents.items():
                    with located(f"agent {name}"):
                        staging.check_fit(agent, case, settings)
                        if (test.recording is not None or test.tool_results) and not staging.intercepts(agent):
                            live[name] = None
                        if steps := {grader.step for _, grader in grading.graders if grader.step}:
                            _check_steps(agent, steps)
            rows.append(plans.PlannedTest(position, version.version_id, grading.key))
            position += 1
            ungraded += not grading.decides
        await plans.add_tests(tx, plan.run, rows)
    if live:
        plan.warnings.append(f"The tools of {some(live)} run live: recordings and tool_results do not bind them.")
    if settings.reads == "live" and agents and not replays:
        plan.warnings.append("reads=live changes nothing, since no test has a recording.")
    return ungraded


def _check_steps(agent: Agent, wanted: set[str]) -> None:
    names = [step.name for step in agent.steps] if isinstance(agent, FlowAgent) else []
    for step in sorted(wanted - set(names)):
        known = suggest(step, names) if names else "Only a flow has steps."
        raise Refusal(f"a grader names the step {step!r}, which it does not have. {known}")


async def plan_resume(tx: Tx, project: Project, run: Run, settings: Settings, *, retry_errors: bool) -> bool:
    """Get an ended run ready to go on. False means that it has nothing left to do."""
    reopened = retry_errors and await trials.reopen_errored(tx, run, call_agents=calls_agents(run))
    if run.status == "completed" and not reopened:
        return False
    totals = await trials.recount(tx, run)
    variants = await runs.variants(tx, run)
    to_call = await trials.variants_to_call(tx, run) if calls_agents(run) else []
    spent = sum(item.spent_usd for item in totals)
    if to_call and exhausted(settings.max_cost_usd, spent):
        raise Refusal(
            f"{run.ref} has spent ${spent:.6g} of its budget of ${settings.max_cost_usd:g}. "
            "Resume with a higher max_cost_usd, which counts what is already spent."
        )
    for variant in (variants[number] for number in to_call):
        with located(f"agent {variant.agent}"):
            await versions.check_ready(project, parse_agent(variant.spec), variant.sources)
    for keys in batches(await plans.gradings(tx, run)):
        for content in (await blobs.get(tx, keys)).values():
            await check_graders_ready(project, Grading.load(content))
    await runs.set_settings(tx, run, settings)
    await events.add(tx, run.id, [events.Entry("run_resumed")])
    return True
