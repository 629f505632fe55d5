"""An agent that chains saved agents and tools."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from evalwright.agents.base import Agent, Attempt, Prompts, StepAgent
from evalwright.agents.registry import parse_agent
from evalwright.agents.tool_use.tool_specs import FunctionTool, McpServer, ToolSpec, parse_tool
from evalwright.agents.tool_use.toolbox import Toolbox
from evalwright.core import jsontext
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.files.sources import Sources
from evalwright.core.last_user_message import with_last_user_text
from evalwright.core.messages import Message, Record, ToolCall
from evalwright.core.spec import Spec
from evalwright.host import templates
from evalwright.host.checkout import Checkout
from evalwright.host.resources import Resources
from evalwright.models.calls import AgentFault

MAX_STEPS = 50
# The template variable that notes a step whose write a replay refused. The space keeps it from any template.
_REFUSED_STEP = "refused step"
# Finds NAME in a template's steps.NAME or steps["NAME"], once the template is written as JSON.
# A call, such as steps.items(), names no step.
_STEP_REFERENCE = re.compile(r"\{[{%][^}]*?\bsteps(?:\.|\[\\?['\"])(\w+)\b(?!\s*\()")


class FlowPart(Record):
    """The version that a step runs, as a run froze it."""

    label: str
    spec: dict[str, Any]
    sources: Sources = Field(default_factory=Sources)


# One step of a flow, as the user writes it: a saved agent or tool, and what it is given.
class FlowStep(Spec):
    name: str = Field(
        pattern=r"^[A-Za-z][A-Za-z0-9_]{0,63}$",
        description="The name by which templates and graders refer to this step.",
    )
    agent: str | None = Field(
        None, description="The saved agent that runs this step. Its version is locked when the flow is saved."
    )
    tool: str | None = Field(
        None, description="The saved tool that runs this step, in place of an agent. Its version is locked too."
    )
    input: str | None = Field(
        None,
        description=(
            "A template for the agent's input. Default: the previous step's output, or the test's input in the first "
            "step."
        ),
    )
    vars: dict[str, Any] = Field(
        {}, description="Vars that the agent gets in addition to the test's own. Strings are templates."
    )
    arguments: dict[str, Any] = Field({}, description="The arguments to call the tool with. Strings are templates.")
    call: str | None = Field(None, description="The name of the tool to call, if `tool` is a saved MCP server.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.agent is None) == (self.tool is None):
            raise Refusal("give either agent or tool")
        has_agent_fields = self.input is not None or bool(self.vars)
        has_tool_fields = bool(self.arguments or self.call)
        has_wrong_fields = has_tool_fields if self.agent else has_agent_fields
        if has_wrong_fields:
            raise Refusal("an agent step takes input and vars; a tool step takes arguments and call")
        templates.check(self.templates)
        return self

    @property
    def kind(self) -> Literal["agent", "tool"]:
        return "tool" if self.agent is None else "agent"

    @property
    def selector(self) -> str:
        """The saved agent or tool that it names, with a version once the flow is locked."""
        return self.agent or self.tool or ""

    @property
    def templates(self) -> list[Any]:
        """Its input, vars and arguments, in which every string is a template."""
        return [self.input, self.vars, self.arguments]


class ToolAgent(Agent):
    """A flow's tool step, which is one call."""

    confinable: ClassVar[bool] = True
    intercepts_tools: ClassVar[bool] = True
    meters_itself: ClassVar[bool] = True
    obeys_max_steps: ClassVar[bool] = True

    tool: ToolSpec
    call: str

    def adds_system_prompt(self) -> bool:
        return False

    def why_no_fingerprint(self) -> str | None:
        return None

    def secret_names(self) -> list[str]:
        return self.tool.secret_names()

    def check_ready(self, checkout: Checkout) -> None:
        self.tool.check_ready(checkout)

    def check_allowed(self) -> None:
        self.tool.check_allowed()

    def tool_specs(self) -> list[ToolSpec]:
        return [self.tool]

    async def act(self, trial: Attempt) -> None:
        call = ToolCall(tool=self.call, arguments=trial.case.vars)
        trial.transcript.reports_tools = True
        trial.transcript.messages.append(Message(role="assistant", tool_calls=[call]))
        toolbox = await Toolbox.open([self.tool], trial)
        await toolbox.answer(call, trial)
        trial.transcript.output = jsontext.as_text(call.output)
        if call.error and call.source != "refused":
            # An error with no source is our own: the call never reached a tool.
            raise AgentFault("crash" if call.source else "setup", f"{call.tool}: {trial.transcript.output}")


class _AssembledStep(NamedTuple):
    """A step, the version that it runs, and that version as an agent."""

    step: FlowStep
    part: FlowPart
    agent: Agent


class FlowAgent(Agent):
    """Saved agents and tools, run one after another. Templates can use the test's input and vars,
    previous (the last step's output), steps.NAME.output and, where that is JSON, steps.NAME.json. Saving
    locks each part's version; start_run's overrides tries another."""

    example: ClassVar[dict[str, Any]] = {
        "kind": "flow",
        "steps": [
            {"name": "search", "tool": "retriever", "arguments": {"query": "{{ input }}"}},
            {"name": "answer", "agent": "writer", "input": "{{ input }}\n\nSources: {{ steps.search.output }}"},
        ],
    }
    meters_itself: ClassVar[bool] = True
    has_steps: ClassVar[bool] = True

    steps: list[FlowStep] = Field(
        min_length=1, max_length=MAX_STEPS, description="The steps, in the order in which they run."
    )
    output: str | None = Field(None, description="A template for the flow's output. Default: the last step's output.")
    # By the step's name. Users do not write these: planning a run fills them in.
    parts: SkipJsonSchema[dict[str, FlowPart]] = Field({})

    @model_validator(mode="after")
    def _looks_only_back(self) -> Self:
        templates.check(self.output)
        earlier: list[str] = []
        for step in self.steps:
            _check_references(step.name, step.templates, earlier)
            if step.name in earlier:
                raise Refusal(f"two steps are named {step.name!r}")
            earlier.append(step.name)
        _check_references("output", self.output, earlier)
        return self

    @functools.cached_property
    def _assembled(self) -> list[_AssembledStep]:
        """The steps that can run, which are none until the parts are filled in."""
        assembled = []
        for step in self.steps:
            if part := self.parts.get(step.name):
                assembled.append(_AssembledStep(step, part, agent_for(step, part)))
        return assembled

    def step_agents(self) -> list[StepAgent]:
        return [StepAgent(step.name, step.selector, agent, part.sources) for step, part, agent in self._assembled]

    def check_model_can_vary(self) -> None:
        raise Refusal(
            "a flow has no model of its own. Save a version of one of its agents with the other model, and name that "
            "version in overrides."
        )

    def leaves(self) -> Iterator[Agent]:
        for _, _, agent in self._assembled:
            yield from agent.leaves()

    def secret_names(self) -> list[str]:
        return [name for agent in self.leaves() for name in agent.secret_names()]

    def check_allowed(self) -> None:
        for agent in self.leaves():
            agent.check_allowed()

    def check_ready(self, checkout: Checkout) -> None:
        for step, part, agent in self._assembled:
            with located(f"step {step.name} ({part.label})"):
                agent.check_ready(Checkout(checkout.project, part.sources))

    def prompts(self) -> Prompts:
        return Prompts(other=[self.output, *(step.templates for step in self.steps)])

    def check_case(self, case: Case) -> None:
        variable_names = {*case.variables(), "steps"}
        for step, _, agent in self._assembled:
            with located(f"step {step.name}"):
                templates.check_names(step.templates, variable_names)
                # A step's own vars are not known until the steps before it have run.
                if step.agent and not step.vars:
                    gets_test_input = "previous" not in variable_names and step.input is None
                    agent.check_case(agent.given(case if gets_test_input else _with_input(case, "text")))
            variable_names.add("previous")
        templates.check_names(self.output, variable_names)

    async def prepare(self, resources: Resources) -> None:
        for _, part, agent in self._assembled:
            await agent.prepare(resources)
            await resources.checkout(part.sources)

    async def act(self, trial: Attempt) -> None:
        transcript = trial.transcript
        transcript.reports_tools = True
        variables: dict[str, Any] = trial.case.variables() | {"steps": {}}
        spent_s = 0.0
        try:
            for step, part, agent in self._assembled:
                case = _case_for(step, trial.case, variables)
                step_trial = trial.follow(case, earlier_s=trial.earlier_s + spent_s)
                step_trial.memory = trial.memory.setdefault(step.name, {})
                step_trial.checkout = await trial.resources.checkout(part.sources)
                trial.state.checkouts.add(step_trial.checkout)
                result = await agent.attempt(step_trial)
                spent_s += step_trial.elapsed_s
                transcript.steps[step.name] = result
                transcript.extend(result, part=step.name)
                if result.fault:
                    raise AgentFault(result.fault.kind, f"step {step.name}: {result.fault.message}")
                variables["previous"] = result.output
                variables["steps"][step.name] = _step_variables(result.output)
                if step.tool and result.refused_writes:
                    variables[_REFUSED_STEP] = step.name
        finally:
            # The flow's time is that of its steps alone.
            trial.excused_s += trial.elapsed_s - spent_s
        if self.output is not None:
            transcript.output = jsontext.as_text(_render("output", self.output, variables))
            transcript.messages.append(Message(role="assistant", content=transcript.output))


def agent_for(step: FlowStep, part: FlowPart) -> Agent:
    """The agent that runs a step: the saved agent, or one that makes a single call of the saved tool."""
    if step.agent:
        return parse_agent(part.spec)
    tool = parse_tool(part.spec)
    if isinstance(tool, McpServer) and step.call:
        return ToolAgent.model_construct(kind="tool", tool=tool, call=step.call)
    if isinstance(tool, FunctionTool) and not step.call:
        return ToolAgent.model_construct(kind="tool", tool=tool, call=tool.name)
    raise Refusal(
        "a step that uses an MCP server needs call, the name of one of its tools, and no other step can have call"
    )


def _check_references(where: str, template: Any, earlier_steps: list[str]) -> None:
    for name in _STEP_REFERENCE.findall(jsontext.dumps(template)):
        if name not in earlier_steps:
            raise Refusal(f"{where}: {name!r} is not an earlier step. {suggest(name, earlier_steps)}")


def _step_variables(output: str) -> dict[str, Any]:
    """What later templates see as steps.NAME."""
    with suppress(Refusal):
        return {"output": output, "json": jsontext.loads(output)}
    return {"output": output}


def _render(where: str, template: Any, variables: dict[str, Any]) -> Any:
    """Fill in a template. Its names were checked in planning, so whatever is missing is an earlier step's fault."""
    try:
        return templates.render_json(template, variables)
    except Refusal as refusal:
        cause = ""
        if _REFUSED_STEP in variables:
            cause = f"the replay refused the write of step {variables[_REFUSED_STEP]}, so "
        raise AgentFault("malformed", f"{where}: {cause}{refusal}") from None


def _with_input(case: Case, text: str) -> Case:
    return dataclasses.replace(case, input=text, messages=with_last_user_text(case.messages, text))


def _case_for(step: FlowStep, case: Case, variables: dict[str, Any]) -> Case:
    """The case that a step is given. For a tool, its vars are the call's arguments."""
    step_input, step_vars, arguments = _render(f"step {step.name}", step.templates, variables)
    if step.tool:
        return dataclasses.replace(case, vars=arguments)
    case = dataclasses.replace(case, vars=case.vars | step_vars)
    if step.input is not None:
        return _with_input(case, jsontext.as_text(step_input))
    is_first = not variables["steps"]
    return case if is_first else _with_input(case, variables["previous"])
