"""The start_run operation, and the plan that its dry run shows."""

from typing import Any, Self

from pydantic import Field, model_validator

from evalwright.analysis.release.regressions.rounds import cap_of
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.notices import Notice
from evalwright.core.runs import RunType, Status, Totals
from evalwright.core.settings import BASELINE, DerivedSettings, GitState, Settings
from evalwright.core.spec import Name
from evalwright.engine.backends import lifecycle
from evalwright.engine.backends.base import Backend
from evalwright.engine.backends.registry import parse_backend
from evalwright.engine.lab import Launch
from evalwright.engine.library import undeclared_sources
from evalwright.engine.plan import early_stopping, git_state, router_uses
from evalwright.engine.plan.estimates import estimate_judging
from evalwright.engine.plan.run_plan import RunPlan
from evalwright.engine.plan.runs import plan_run
from evalwright.engine.plan.selection import TestSelection
from evalwright.engine.plan.variants import VariantRequest
from evalwright.host.project import Project
from evalwright.host.routers import OpenRouterUse
from evalwright.storage import definitions, run_totals, runs
from evalwright.storage.runs import NewRun
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.release.pin_version import Segment
from evalwright.tools.replies import Reply
from evalwright.tools.run import dry_run_cost
from evalwright.tools.run.get_run import after_waiting
from evalwright.tools.run.options import Names, Reruns, RunOptions
from evalwright.tools.run.reply.schema import RowOptions, RunReply
from evalwright.tools.run.summary import Summary

# The arguments of each group are ways to say one thing, so giving one drops all that a preset has.
_ALTERNATIVES = (("agent", "agents"), ("repetitions", "seeds"), ("tests", "suites"))
_PROBLEMS_SHOWN = 5
# These shape only the reply, so a repeated call may change them.
_NOT_IN_REQUEST_HASH = {"wait_s", "dry_run", "cost_per_trial_usd", *RowOptions.model_fields}


class StartRun(RowOptions, RunOptions):
    agent: str | None = Field(None, description="A name, or name@version.")
    agents: Names | None = Field(None, description="Several agents or versions to compare. They run on the same tests.")
    models: Names | None = Field(None, description="Run the agent once with each of these models.")
    tests: Names | None = Field(None, description="Run these and any suites, not the linked tests.")
    suites: Names | None = None
    tags: Names | None = Field(None, description="Keep only the tests that have one of these tags.")
    baseline: str | None = Field(
        None, description="What to compare with: a run, agent@version, pinned, recorded or store:PATH#RUN."
    )
    segment: Segment | None = Field(None, description="The segment whose pinned versions to use.")
    until_decided: bool = Field(False, description="Stop once the comparison with the baseline is decided.")
    confirm: bool = Field(False, description="Rerun the tests that did worse than the baseline, to rule out chance.")
    max_reruns: Reruns | None = Field(
        None,
        description="The most reruns for confirm. Without it, the limit is the run's own size, or 80 if that is more.",
    )
    matrix: dict[str, list[Any] | dict[str, Any]] | None = Field(
        None,
        description='Try every combination of spec values, as in {"params.temperature": [0, 1]}. Long values can '
        'have labels, as in {"system": {LABEL: text}}.',
    )
    preset: str | None = Field(None, description="Take defaults from this matrix of evalwright.yaml.")
    overrides: Names | None = Field(None, description="Other versions of a flow's parts, such as retriever@3.")
    standings_every: int | None = Field(
        None, ge=1, description="Tell model agents of each other's progress every N steps."
    )
    backend: dict[str, Any] | None = Field(
        None, description="Run on another system: {kind: harbor or evalhub, ...}. describe has the options of each."
    )
    dry_run: bool = Field(False, description="Only check the plan and estimate its cost. Nothing is called or stored.")
    cost_per_trial_usd: float | None = Field(
        None, ge=0, le=10**6, description="Your own figure for dry_run's estimate."
    )
    idempotency_key: Name | None = Field(None, description="A repeated call with this key returns the same run.")

    @model_validator(mode="after")
    def _one_way_to_name_agents(self) -> Self:
        """Turn a list in a matrix's `agent` factor into `agents`. A preset may name the agents in place of the call."""
        if self.matrix and "agent" in self.matrix:
            levels = self.matrix["agent"]
            named = list(levels.values()) if isinstance(levels, dict) else levels
            if self.agent or self.agents or not named or not all(isinstance(name, str) for name in named):
                raise Refusal(
                    "matrix.agent should be a list of agents or {LABEL: agent}, given in place of agent or agents"
                )
            if isinstance(levels, dict):
                return self
            del self.matrix["agent"]
            self.agents = named
        has_both = self.agent is not None and self.agents is not None
        has_neither = self.agent is None and self.agents is None
        if has_both or (has_neither and not self.preset and not self.backend_agent):
            raise Refusal("give either agent or agents")
        return self

    @model_validator(mode="after")
    def _backend_ignores_nothing(self) -> Self:
        if self.backend is None:
            return self
        lifecycle.check_options(parse_backend(self.backend), self.model_dump(exclude_defaults=True))
        if self.backend_agent and (self.agent or self.agents or self.labelled_agents):
            raise Refusal(
                "backend.agent says what runs, so a saved agent would be ignored. Leave out agent and agents, "
                "and give tests, suites or tags."
            )
        return self

    @property
    def backend_agent(self) -> str | None:
        """The name of the agent that the backend's options define, if they do."""
        own = None if self.backend is None else parse_backend(self.backend).own_agent()
        return own[0] if own else None

    @property
    def labelled_agents(self) -> dict[str, str]:
        """The agents by label, if the matrix names them so."""
        levels = (self.matrix or {}).get("agent")
        return levels if isinstance(levels, dict) else {}

    @property
    def selection(self) -> TestSelection:
        return TestSelection(tests=self.tests or (), suites=self.suites or (), tags=self.tags or ())

    @property
    def agent_selectors(self) -> list[str]:
        """The agents to run, whichever way they were named."""
        return list(self.labelled_agents.values()) or self.agents or [self.agent or self.backend_agent or ""]


class PlannedVariant(Reply):
    name: str
    agent: str
    estimated_cost_usd: float | None
    basis: str


class PlanView(Reply):
    """What a dry run found: the size of the run, and its estimated cost."""

    tests: int
    repetitions: int
    trials: int
    reused: int = 0
    max_reruns: int = Field(0, description="The most trials that confirm may add. The estimate leaves them out.")
    estimated_cost_usd: float | None
    estimated_judge_cost_usd: float | None = None
    max_rerun_cost_usd: float | None = Field(None, description="The estimated cost of max_reruns more trials.")
    variants: list[PlannedVariant]
    checked: list[str] | None = None


class StartReply(RunReply):
    """A dry run has a plan in place of a run."""

    run_id: str | None = None  # type: ignore[assignment]
    status: Status | None = None  # type: ignore[assignment]
    summary: Summary | None = None  # type: ignore[assignment]
    dry_run: bool = False
    plan: PlanView | None = None


@operation("spend", "agent", idempotent=False)
async def start_run(call: Call, args: StartRun) -> StartReply:
    """Run an agent on its linked tests, or on the given tests, suites or tags. It can cost money, so try dry_run
    first and set max_cost_usd. It returns a run_id at once unless you pass wait_s. Add only_failed or by_cause for
    a short reply.

    The run goes on in the background, and get_run reads it. agents or models compare several on the same tests. Use
    repetitions for an agent whose answers vary. If the agent's source files were edited, a new version of it is
    saved first.
    """
    args = await with_preset(call, args)
    call.lab.check_concurrency(args.concurrency)
    call.lab.check_run_key(args.run_key)
    backend = await _ready_backend(call, args)
    project = lifecycle.planning_project(backend, call.lab.project)
    request = VariantRequest(
        agents=args.agent_selectors,
        agent_labels=list(args.labelled_agents),
        models=args.models,
        overrides=args.overrides or (),
        segment=args.segment,
        baseline=args.baseline,
        matrix={factor: levels for factor, levels in (args.matrix or {}).items() if factor != "agent"},
    )
    header = _new_run(args, backend, git=None if args.dry_run else await git_state.read(call.lab.project))

    openrouter_uses: list[OpenRouterUse] = []

    async def start(tx: Tx, launch: Launch) -> runs.Run | StartReply:
        run = await _already_started(tx, args.idempotency_key, header.request_hash)
        if run is None or args.dry_run:
            if backend:
                await lifecycle.save_own_agent(tx, project, backend)
            plan = await plan_run(tx, project, header, request, args.selection)
            if backend:
                plan.warnings += await lifecycle.check_plan(tx, project, plan.run, backend)
            if args.reuse:
                await _warn_of_undeclared_sources(tx, plan)
            if args.dry_run:
                if not (backend and backend.has_own_keys):
                    openrouter_uses[:] = await router_uses.uses_of_plan(tx, plan)
                return await _preview(tx, call.lab.project, plan, args.cost_per_trial_usd)
            run = plan.run
            await launch(run)
        return run

    started = await call.lab.plan_and_launch(start, keep=not args.dry_run, detach=args.detach)
    if isinstance(started, StartReply):
        await _check_with_openrouter(started, openrouter_uses, makes_key=args.run_key is not None)
        return started
    reply = await after_waiting(call, started.ref, args.wait_s, detached=args.detach, shown=args)
    return StartReply(**dict(reply))


async def with_preset(call: Call, args: StartRun) -> StartRun:
    """The arguments, with a saved matrix's as their defaults."""
    if args.preset is None:
        return args
    async with call.lab.db.read() as tx:
        preset = await definitions.get(tx, "matrix", args.preset)
    explicit = args.model_dump(exclude_unset=True, exclude_none=True, exclude={"preset"})
    dropped = {"gates"}
    for alternatives in _ALTERNATIVES:
        if explicit.keys() & alternatives:
            dropped.update(alternatives)
    if args.labelled_agents or args.backend_agent:
        dropped.update(("agent", "agents"))
    defaults = {name: value for name, value in preset.spec.items() if name not in dropped}
    return StartRun.parse(defaults | explicit)


async def _ready_backend(call: Call, args: StartRun) -> Backend | None:
    if args.backend is None:
        return None
    if call.lab.temporal:
        raise Refusal("a backend runs the trials itself, so it would ignore --executor temporal")
    backend = parse_backend(args.backend)
    await lifecycle.check_ready(backend, call.lab.project)
    return backend


def _settings(args: StartRun, backend: Backend | None) -> Settings:
    if backend is None:
        return args.settings()
    defaults = {name: value for name, value in backend.run_defaults.items() if name not in args.model_fields_set}
    return lifecycle.with_backend(args.settings().model_copy(update=defaults), backend)


def _new_run(args: StartRun, backend: Backend | None, git: GitState | None) -> NewRun:
    stopping = early_stopping.new_rule() if args.until_decided else None
    return NewRun(
        type=_run_type(args),
        settings=_settings(args, backend).with_derived(DerivedSettings(stopping=stopping, git=git)),
        name=args.name,
        note=args.note,
        idempotency_key=None if args.dry_run else args.idempotency_key,
        request_hash=digest(args.model_dump(exclude=_NOT_IN_REQUEST_HASH, exclude_defaults=True)),
    )


def _run_type(args: StartRun) -> RunType:
    if args.matrix is not None:
        return "matrix"
    if args.models or len(args.agents or ()) > 1:
        return "benchmark"
    return "test"


async def _already_started(tx: Tx, key: str | None, request_hash: str | None) -> runs.Run | None:
    """The run that an earlier call started with this idempotency key, and with the same arguments."""
    run = await runs.by_idempotency_key(tx, key) if key else None
    if run and run.request_hash != request_hash:
        raise Refusal(f"this idempotency_key already started {run.ref}, with other arguments. Use a new key.")
    return run


async def _warn_of_undeclared_sources(tx: Tx, plan: RunPlan) -> None:
    """Repeat an earlier run's warning that the app reads more than its sources. A reused trial cannot show that."""
    for variant, totals in zip(plan.variants, await run_totals.get(tx, plan.run), strict=True):
        if not totals.reused:
            continue
        earlier_runs = [run for run, _ in await runs.with_variant(tx, variant)]
        earlier = (warning for run in earlier_runs for warning in undeclared_sources.warnings_about(variant, run))
        if found := next(earlier, None):
            warning = Notice("stale_reuse", f"The reused trials of {variant.name} may be out of date. {found}")
            await runs.add_warning(tx, plan.run, warning)
            plan.warnings.append(warning)
            return


async def _preview(tx: Tx, project: Project, plan: RunPlan, trial_usd: float | None) -> StartReply:
    """The reply of a dry run: the size of the plan, and what it would cost."""
    settings = plan.run.settings
    totals = await run_totals.get(tx, plan.run)
    variants = [
        await _planned_variant(tx, project, plan, variant, reused=totals[number].reused, trial_usd=trial_usd)
        for number, variant in enumerate(plan.variants)
        if plan.run.calls(number)
    ]
    judge_cost = rounding.dollars(await estimate_judging(tx, plan))
    cost = _total_cost([variant.estimated_cost_usd for variant in variants] + [judge_cost])
    warnings: list[str] = list(plan.warnings)
    if cost and settings.max_cost_usd and cost > settings.max_cost_usd:
        warnings.append("The estimate is above max_cost_usd, so the run may stop before its end.")
    if judge_cost is None:
        warnings.append("There is no estimate, since a judge's model is not in the price table. Give it a price.")
    tests = len(plan.version_ids)
    view = PlanView(
        tests=tests,
        repetitions=settings.repetitions,
        trials=tests * settings.repetitions * len(variants),
        reused=sum(item.reused for item in totals),
        max_reruns=_max_reruns(settings, totals),
        estimated_cost_usd=cost,
        estimated_judge_cost_usd=judge_cost or None,
        variants=variants,
    )
    new_trials = sum(item.total - item.reused for number, item in enumerate(totals) if plan.run.calls(number))
    if cost and new_trials and view.max_reruns:
        view.max_rerun_cost_usd = rounding.dollars(view.max_reruns * cost / new_trials)
    return StartReply(dry_run=True, plan=view, warnings=warnings)


async def _check_with_openrouter(reply: StartReply, uses: list[OpenRouterUse], *, makes_key: bool) -> None:
    """Add the preflight to a dry run's reply, or refuse the run for the problems that it finds."""
    assert reply.plan is not None
    found = await router_uses.preflight(uses, cost_usd=reply.plan.estimated_cost_usd, makes_key=makes_key)
    if found is None:
        return
    if found.problems:
        raise Refusal("OpenRouter: " + "; ".join(problem.rstrip(".") for problem in found.problems[:_PROBLEMS_SHOWN]))
    reply.plan.checked = found.checked or None
    reply.warnings += found.warnings


def _max_reruns(settings: Settings, totals: list[Totals]) -> int:
    if not settings.confirm:
        return 0
    candidates = settings.candidate_numbers(len(totals))
    return sum(cap_of(settings, totals[BASELINE].total + totals[number].total) for number in candidates)


async def _planned_variant(
    tx: Tx, project: Project, plan: RunPlan, variant: runs.Variant, *, reused: int, trial_usd: float | None
) -> PlannedVariant:
    estimated = await dry_run_cost.cost_of(tx, project, plan, variant, reused=reused, trial_usd=trial_usd)
    return PlannedVariant(
        name=variant.name,
        agent=variant.agent,
        estimated_cost_usd=rounding.dollars(estimated.cost_usd),
        basis=estimated.basis,
    )


def _total_cost(costs: list[float | None]) -> float | None:
    """The sum, which is unknown if any part is."""
    if None in costs:
        return None
    return rounding.dollars(sum(cost or 0.0 for cost in costs))
