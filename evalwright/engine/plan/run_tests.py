"""Writing a run's tests with their frozen graders, and checking that its agents can take them."""

import re
from typing import Any

from evalwright.agents import trial_runner
from evalwright.agents.base import Agent
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located, some, suggest
from evalwright.core.notices import Notice, pass_on, warn
from evalwright.core.settings import Settings
from evalwright.core.text import count
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.library.tests import batches
from evalwright.engine.plan.model_warnings import (
    agent_endpoints,
    model_warnings,
    unpriced_user_warnings,
    user_endpoints,
)
from evalwright.engine.plan.prompt_warnings import PromptChecker
from evalwright.engine.plan.run_plan import RunPlan
from evalwright.host.templates import RenderError
from evalwright.models.client import ModelEndpoint
from evalwright.storage import definitions, plans
from evalwright.storage.definitions import Version
from evalwright.storage.queries import past_results
from evalwright.storage.sqlite.transactions import Tx

_IMPORTED_TOOLS = "imported_tools"
_QUOTED_TEXT = re.compile(
    r'"(?:[^"\\]|\\.)*"'
    r"|(?<!\w)'(?:[^'\\]|\\.)*'"  # as repr writes it, and not from an apostrophe
)


async def freeze_tests(
    tx: Tx, plan: RunPlan, *, agents: dict[str, Agent], graders: list[dict[str, Any]] | None = None
) -> int:
    """Write the run's tests with their graders, and return how many nothing will grade.

    `agents` are those that the run will call, by their variants' names. `graders` take the place of the tests' own.
    """
    fit = _FitChecker(agents, plan.run.settings)
    position = 0
    ungraded = 0
    users: list[ModelEndpoint] = []
    gives_tools = False
    for batch in batches(plan.version_ids):
        planned = []
        for version_id, spec in zip(batch, await definitions.specs(tx, batch), strict=True):
            test = TestSpec.from_stored(spec)
            try:
                grading = await plan.freezer.freeze(test, graders)
                if agents:
                    await plan.freezer.fixture_store.check_ready(test)
                    fit.check(test, grading)
                    users += user_endpoints(test)
                    gives_tools |= bool(test.tools)
            except Refusal as refusal:
                [version] = await definitions.by_version_ids(tx, [version_id])
                raise _located_in(version, refusal) from None
            planned.append(plans.PlannedTest(position, version_id, grading.key))
            position += 1
            if not grading.decides:
                ungraded += 1
        await plans.add_tests(tx, plan.run, planned)
    plan.agents = list(agents.values())
    plan.users = users
    plan.gives_tools = gives_tools
    fit.warn_of_live_tools()
    fit.warn_of_prompts()
    await _warn_of_imported_tools(tx, plan, agents)
    seeded = bool(plan.run.settings.seeds)
    pass_on(await model_warnings(agent_endpoints(agents.values()), seeded=seeded, given_tools=gives_tools))
    pass_on(await model_warnings(users, seeded=seeded))
    if plan.run.settings.max_cost_usd is not None:
        pass_on(await unpriced_user_warnings(users))
    return ungraded


def imported_tools_warning(tests: int) -> Notice:
    return Notice(
        _IMPORTED_TOOLS,
        f"Tools will really run, writes included, in {count(tests, 'imported test')} whose log called tools. "
        "To answer them from the log, import it with replay=true.",
    )


async def _warn_of_imported_tools(tx: Tx, plan: RunPlan, agents: dict[str, Agent]) -> None:
    if not any(map(_runs_tools, agents.values())):
        return
    if tests := await past_results.count_imported_with_tools(tx, plan.run, _IMPORTED_TOOLS):
        pass_on([imported_tools_warning(tests)])


def _runs_tools(agent: Agent) -> bool:
    """Whether it has any tool that can really run."""
    parts = agent.leaves()
    return any(not part.intercepts_tools or any(tool.runs_code for tool in part.tool_specs()) for part in parts)


class _FitChecker:
    """Checks each test against each agent, and notes where tools will not be answered as the caller may expect."""

    def __init__(self, agents: dict[str, Agent], settings: Settings) -> None:
        self._agents = agents
        self._settings = settings
        self._prompts = {name: PromptChecker(name, agent) for name, agent in agents.items()}
        self._any_replayed = False
        # The agents whose tools run live in spite of a recording or tool_results, as an ordered set.
        self._with_live_tools: dict[str, None] = {}
        self._unwatched: dict[str, None] = {}

    def check(self, test: TestSpec, grading: Grading) -> None:
        case = test.case(repetition=0, seed=self._settings.seed(0))
        is_replayed = case.fixtures.replayed is not None
        self._any_replayed |= is_replayed
        for name, agent in self._agents.items():
            with located(f"agent {name}"):
                trial_runner.check_fit(agent, case, self._settings)
                if case.fixtures.gives_results:
                    self._note_live_tools(name, agent)
                self._prompts[name].add(case)
                if grading.steps:
                    _check_steps(agent, grading.steps)

    def _note_live_tools(self, name: str, agent: Agent) -> None:
        if not trial_runner.intercepts(agent):
            self._with_live_tools[name] = None
        elif self._settings.allow_live_tools and trial_runner.relies_on_capture(agent):
            self._unwatched[name] = None

    def warn_of_prompts(self) -> None:
        """Give each kind of warning once, since the variants of a matrix mostly share their templates."""
        first_by_code: dict[str, Notice] = {}
        for checker in self._prompts.values():
            for warning in checker.warnings():
                first_by_code.setdefault(warning.code, warning)
        pass_on(first_by_code.values())

    def warn_of_live_tools(self) -> None:
        if self._with_live_tools:
            names = some(self._with_live_tools)
            warn(
                "live_tools",
                f"Recordings and tool_results do not apply to the tools that {names} runs itself, so those tools run "
                "live.",
            )
        if self._unwatched:
            warn(
                "capture_unwatched",
                f"With allow_live_tools, the run goes on if the calls of {some(self._unwatched)} do not reach the "
                "gateway. Its tools then run live.",
            )
        if self._settings.reads == "live" and self._agents and not self._any_replayed:
            warn("live_reads_unused", "reads=live changes nothing, since no test has a recording.")


def _check_steps(agent: Agent, graded_steps: set[str]) -> None:
    names = [step.name for step in agent.step_agents()]
    if missing := graded_steps - set(names):
        step = min(missing)
        hint = suggest(step, names) if names else "Only a flow has steps."
        raise Refusal(f"a grader names the step {step!r}, which it does not have. {hint}")


def _located_in(test: Version, refusal: Refusal) -> Refusal:
    """A refusal that says which test it is about. That of a held-out test has no name, and no text that it quotes."""
    cause = str(refusal)
    if not test.holdout:
        return type(refusal)(f"test {test.name!r}: {cause}")
    if isinstance(refusal, RenderError):
        place, problem, _ = cause.partition(RenderError.PROBLEM)
        cause = f"{place}{problem} with its values. The reason is not shown, since it may quote them."
    cause = _QUOTED_TEXT.sub('"…"', cause)
    return Refusal(f"a held-out test: {cause}")
