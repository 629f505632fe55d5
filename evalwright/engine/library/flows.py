"""Locking a flow's parts when it is saved, and filling them in for a run."""

from collections.abc import Sequence

from anyio import to_thread

from evalwright.agents import agent_class, parse_agent
from evalwright.agents.base import Agent
from evalwright.agents.flow import FlowAgent, FlowPart, FlowStep, agent_for
from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.notices import Notice
from evalwright.core.selectors import VersionSelector
from evalwright.engine.library import versions
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.storage import definitions
from evalwright.storage.definitions import Version
from evalwright.storage.sqlite.transactions import Tx

MAX_PARTS = 200
MAX_NESTING = 5


async def lock(tx: Tx, project: Project, flow: Agent) -> None:
    """Make each step name the exact version that it selects today. Any other kind of agent has nothing to lock."""
    if not isinstance(flow, FlowAgent):
        return
    if flow.parts:
        raise Refusal('unknown field "parts"; a flow names its parts in steps')
    for step in flow.steps:
        with located(f"step {step.name}"):
            version = await versions.resolve(tx, project, step.kind, step.selector)
            setattr(step, step.kind, version.label)


class FlowAssembler:
    """Gives flows the specs and sources of their parts, so that a run needs nothing else."""

    def __init__(self, tx: Tx, project: Project, overrides: Sequence[str] = ()) -> None:
        self._tx = tx
        self._project = project
        self._overrides = {VersionSelector.parse(selector).name.casefold(): selector for selector in overrides}
        if len(self._overrides) < len(overrides):
            raise Refusal("overrides: a part can be given once")
        self._kinds_by_part: dict[str, set[str]] = {}
        """For the name of each part met so far: whether it was an agent, a tool, or both."""
        self._step_count = 0
        self.applied: list[str] = []
        """The overrides that the last agent took."""
        self.warnings: list[Notice] = []

    async def assemble(self, spec: dict[str, object]) -> Agent:
        """Parse an agent of any kind, and fill in its parts if it is a flow."""
        self._step_count = 0
        self.applied = []
        return await self._assemble(parse_agent(spec), depth=0)

    def check_all_used(self) -> None:
        """Refuse an override that names no part of the agents assembled so far, or more than one."""
        parts = self._kinds_by_part
        for name, selector in self._overrides.items():
            if name not in parts:
                hint = suggest(name, parts, label="Its parts") if parts else "Only a flow has parts."
                raise Refusal(f"overrides: the agent does not use {selector!r}. {hint}")
            if len(parts[name]) > 1:
                raise Refusal(f"overrides: {selector!r} could be the agent or the tool of that name; rename one")

    async def _assemble(self, agent: Agent, depth: int) -> Agent:
        if not isinstance(agent, FlowAgent):
            return agent
        self._step_count += len(agent.steps)
        if depth >= MAX_NESTING or self._step_count > MAX_PARTS:
            raise Refusal(f"flows can be nested {MAX_NESTING} deep, with {MAX_PARTS} steps in all")
        agent.parts = {}
        for step in agent.steps:
            with located(f"step {step.name}"):
                agent.parts[step.name] = await self._part_for(step, depth)
        return agent

    async def _part_for(self, step: FlowStep, depth: int) -> FlowPart:
        version = await self._version_for(step)
        spec = version.spec
        if agent_class(spec).has_steps:
            nested = await self._assemble(parse_agent(spec), depth + 1)
            spec = nested.stored()
        part = FlowPart(label=version.label, spec=spec, sources=version.sources)
        # This refuses a part that the step could not run.
        agent_for(step, part)
        return part

    async def _version_for(self, step: FlowStep) -> Version:
        """The version that a step is to run: an override's, or else the one that it is locked to."""
        locked = await definitions.get(self._tx, step.kind, step.selector, archived_too=True)
        name = locked.name.casefold()
        self._kinds_by_part.setdefault(name, set()).add(step.kind)
        if override := self._overrides.get(name):
            chosen = await versions.resolve(self._tx, self._project, step.kind, override)
            self.applied = sorted({*self.applied, chosen.label})
            return chosen
        await self._warn_if_changed(locked)
        return locked

    async def _warn_if_changed(self, locked: Version) -> None:
        checkout = await to_thread.run_sync(Checkout, self._project, locked.sources)
        if checkout.outdated or locked.version < locked.latest:
            warning = (
                f"The flow is locked to {locked.label}, which has changed since. To try the current version, pass "
                f"overrides=[{locked.name!r}]. To keep it, save the flow again."
            )
            if warning not in self.warnings:
                self.warnings.append(Notice("flow_part_changed", warning))
