"""The base class of agents, and what an agent is given to work with in a trial."""

import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from pydantic import Field

from evalwright.agents.standings import Peers
from evalwright.agents.tool_use.tool_results import GivenResults
from evalwright.agents.tool_use.tool_specs import ToolDeclaration, ToolSpec
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.messages import ToolCall, read_messages, without_system_prompt
from evalwright.core.transcript import Fault, Transcript, Usage
from evalwright.gateway.reuse import CallReuse
from evalwright.host.attachments import Attachment
from evalwright.host.checkout import Checkout
from evalwright.host.programs import Runnable
from evalwright.host.resources import Resources
from evalwright.host.routers import OpenRouterUse
from evalwright.host.workspaces.workspace import Workspace
from evalwright.models.calls import AgentFault, Caller
from evalwright.models.client import ModelEndpoint

NO_SOURCES = "it declares no sources, so Evalwright cannot tell whether its code has changed"
"""Why an agent that runs code has no fingerprint when its spec names none of that code."""


class ToolServer(Protocol):
    """An open connection to a server of tools, such as `mcp_tools.McpConnection`."""

    tools: list[ToolDeclaration]

    async def call(self, call: ToolCall, timeout_s: float) -> None:
        """Run a call and write its result into it. It stays unanswered if the time runs out."""


@dataclass
class UsageMeter:
    """What a trial has used so far, which is owed even if the trial is abandoned."""

    agent: list[Usage] = field(default_factory=list)
    """One for each turn or step. Each is the transcript's own object, so it grows as calls are made."""
    user: Usage = field(default_factory=Usage)
    """That of the simulated user."""

    def unfinished(self) -> Transcript:
        """A transcript that holds only the usage, for a trial that was cut short."""
        transcript = Transcript(user_usage=self.user)
        for usage in self.agent:
            transcript.usage.add(usage)
        # No result rests on these calls, and without their records they could never be looked up.
        transcript.usage.routing = None
        return transcript


@dataclass
class TrialState:
    """What the turns of a conversation and the steps of a flow share."""

    given_results: GivenResults
    meter: UsageMeter
    peers: Peers | None = None
    workspace: Workspace | None = None
    checkouts: set[Checkout] = field(default_factory=set)
    """Those that the trial has run from. None may have been edited by its end."""
    servers: dict[tuple[str, Checkout], ToolServer] = field(default_factory=dict)
    """The MCP servers that are open, by their spec as JSON and their checkout."""
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed when the agent is done, before the end state is captured."""
    app_keys: set[str] = field(default_factory=set)
    """The keys that the gateway has seen an app send."""
    outage: AgentFault | None = None
    """A transient fault that ended the trial, for which it is worth starting again."""
    is_unprotected: bool = False
    """Whether tools that the test stands in for may really have run, so that the trial must not start again."""
    may_share_worker: bool = True
    """False when the trial starts again because of `needs_own_worker`."""
    needs_own_worker: bool = False
    """Whether it ended in a fault that another trial in the same worker may have caused."""
    is_untimed: bool = False
    """Whether other trials held it up, so that its latency is unknown."""
    call_reuse: CallReuse = field(default_factory=CallReuse)
    attachments: list[Attachment] = field(default_factory=list)


@dataclass(kw_only=True)
class Attempt(Caller):
    """One attempt at one turn of a case. The agent writes into the transcript as it goes, so a fault loses nothing."""

    case: Case
    checkout: Checkout
    state: TrialState
    memory: dict[str, Any] = field(default_factory=dict)
    """The agent's own, kept from one turn of a conversation to the next."""
    earlier_s: float = 0.0
    """What earlier turns and steps took of the time limit."""
    transcript: Transcript = field(default_factory=Transcript)
    started: float = field(default_factory=time.perf_counter)

    def follow(self, case: Case, *, earlier_s: float = 0.0) -> "Attempt":
        """The next turn or step, with the same state but a clock and a transcript of its own."""
        return replace(
            self,
            case=case,
            earlier_s=earlier_s,
            transcript=Transcript(),
            started=time.perf_counter(),
            excused_s=0.0,
            retries=0,
        )

    @property
    def elapsed_s(self) -> float:
        """The time that counts against the agent in this turn or step."""
        return time.perf_counter() - self.started - self.excused_s

    @property
    def left_s(self) -> float:
        """What remains of the trial's time limit."""
        return self.settings.timeout_s - self.earlier_s - self.elapsed_s

    @property
    def workspace(self) -> Workspace | None:
        return self.state.workspace

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """Leave the time that the block takes out of the agent's."""
        started = time.perf_counter()
        excused_before_s = self.excused_s
        try:
            yield
        finally:
            self.excused_s = excused_before_s + time.perf_counter() - started

    def out_of_time(self) -> AgentFault:
        """The fault to raise when the time limit has passed."""
        return AgentFault("timeout", f"no answer within {self.settings.timeout_s:g} s")


class StepAgent(NamedTuple):
    """One step of a flow, with the agent that runs it."""

    name: str
    selector: str
    """The version that the flow is locked to, such as `writer@2`."""
    agent: "Agent"
    sources: Sources


class Prompts(NamedTuple):
    """The templates that an agent fills in from a case. Each may be a JSON value whose strings are templates."""

    input: Any = None
    """What is sent in place of the test's input. None if the input is sent as it is."""
    other: Any = None


class Agent(Runnable):
    """A system under test: a spec, and one async method that answers a case.

    A new kind is one module in this package:

        from typing import ClassVar

        from evalwright.agents import replies
        from evalwright.agents.base import Agent, Attempt

        class EchoAgent(Agent):
            '''Repeats the input after a prefix.'''

            example: ClassVar = {"kind": "echo", "prefix": "You said: "}

            prefix: str = ""

            async def act(self, trial: Attempt) -> None:
                replies.record_text(trial.transcript, f"{self.prefix}{trial.case.input}")

    and one line in `AGENTS`, in agents/__init__.py: `"echo": EchoAgent`. Users get its docstring, its example and
    its fields from `describe`.

    The engine knows no kind by name. It asks the class variables and methods below, and those of `Runnable`. Each
    default is the cautious answer, so a kind overrides only what it can promise. For example, a run reuses none of
    its trials until `why_no_fingerprint` returns None.
    """

    example: ClassVar[dict[str, Any]]
    """A valid spec of this kind."""
    meters_itself: ClassVar[bool] = False
    """Whether usage is recorded call by call, as opposed to reported by the agent at the end."""
    reports_outages: ClassVar[bool] = True
    """Whether it can raise a transient fault, for which the trial starts again. Otherwise it retries by itself."""
    confinable: ClassVar[bool] = False
    """Whether all that it runs can be put in a sandbox."""
    needs_workspace: ClassVar[bool] = False
    """Whether it gets a workspace even from a test that has none."""
    intercepts_tools: ClassVar[bool] = False
    """Whether its tool calls pass through Evalwright, which can then answer or refuse them."""
    obeys_max_steps: ClassVar[bool] = False
    """Whether it keeps to a run's max_steps."""
    takes_standings: ClassVar[bool] = False
    """Whether it reads the notices of its peers' progress, as standings_every needs."""
    has_steps: ClassVar[bool] = False
    """Whether it is a flow, whose spec lists saved agents and tools in `steps`."""
    is_placeholder: ClassVar[bool] = False
    """Whether it only stands for a system that ran elsewhere, and can never be run here."""
    only_backend: ClassVar[str | None] = None
    """The kind of backend that alone can run it, and that says which tests it can take."""

    kind: str = Field(description="The kind of agent, which decides its other fields.")
    description: str = Field("", description="A note for people who read the spec.")
    test_system: Literal["keep", "drop"] | None = Field(
        None,
        description=(
            "Whether to keep or drop the system prompt that a test starts with. Imported tests often have one."
        ),
    )

    # What it is made of

    def step_agents(self) -> list[StepAgent]:
        """The steps of a flow. Any other kind has none."""
        return []

    def leaves(self) -> "Iterator[Agent]":
        """The agents that do its work: itself, or those of a flow's steps at any depth."""
        yield self

    def tool_specs(self) -> list[ToolSpec]:
        """The tools that Evalwright runs for it."""
        return []

    def endpoints(self) -> list[ModelEndpoint]:
        """The models that Evalwright calls for it, and so has to price."""
        return []

    def openrouter_uses(self) -> list[OpenRouterUse]:
        """How it calls OpenRouter, as far as its spec and the environment tell."""
        return []

    @property
    def is_captured(self) -> bool:
        """Whether it is an app behind the gateway, which can answer its tool calls if its model calls come that way."""
        return False

    def known_model(self) -> str | None:
        """The model behind it, as far as the spec tells. A run warns of a judge from the same family."""
        return None

    # What it makes of a case

    def prompts(self) -> Prompts:
        """Its templates. A run warns if they leave out the test's input."""
        return Prompts()

    def adds_system_prompt(self) -> bool | None:
        """Whether it sends a system prompt of its own together with a test's. None if only its code could tell."""
        return None

    def passes_on_attachments(self) -> bool:
        """Whether a test's attachments get past its templates. A run warns if they do not."""
        return True

    def given(self, case: Case) -> Case:
        """The case as this agent gets it."""
        if self.test_system == "drop":
            return replace(case, messages=without_system_prompt(case.messages))
        return case

    # Reusing earlier transcripts

    def why_no_fingerprint(self) -> str | None:
        """Why an equal hash would not show that this is the same agent. Only None lets a run reuse its trials."""
        return f"Evalwright cannot tell whether an agent of the kind {self.kind} has changed"

    def credential_names(self) -> list[str]:
        """The environment variables that only sign it in, and leave its answers alone. Any other prevents reuse."""
        return []

    def own_variables(self) -> list[str]:
        """The ${NAME}s in its spec that it fills in itself, and does not read from the environment."""
        return []

    # Estimating its cost, which needs `endpoints` too

    def calls_once(self, case: Case) -> bool:
        """Whether it is sure to answer this case with one model call, so that the cost can be estimated."""
        return False

    def estimate_usd(self, case: Case) -> float | None:
        """The likely cost of that one call, or None if it is unknown."""
        return None

    # Checks, made before anything is spent

    def check_confinable(self) -> None:
        """Refuse if it, or one of its tools, cannot be put in a sandbox."""
        if not self.confinable:
            raise Refusal(f"the test asks for a sandbox, but a {self.kind} agent cannot be run in one")
        for tool in self.tool_specs():
            tool.check_confinable()

    def check_case(self, case: Case) -> None:
        """Refuse a case that this agent could not be given."""

    def check_model_can_vary(self) -> None:
        """Refuse if a run's `models` would make no difference to it. A kind with no `model` field is refused anyway."""

    # Running

    async def prepare(self, resources: Resources) -> None:
        """Do any slow set-up before the first trial, so that it is in no trial's latency."""

    async def act(self, trial: Attempt) -> None:
        """Answer `trial.case` within `trial.left_s` by writing into `trial.transcript`, or raise `AgentFault`."""
        raise NotImplementedError

    async def attempt(self, trial: Attempt) -> Transcript:
        """Call `act`, and record its latency and any fault in the transcript, with `<think>` text as reasoning."""
        trial.case = self.given(trial.case)
        transcript = trial.transcript
        transcript.begin(read_messages(trial.case.messages))
        # A flow's usage is the sum of its steps', which are metered one by one.
        if not self.has_steps:
            trial.state.meter.agent.append(transcript.usage)
        try:
            await self.act(trial)
        except AgentFault as fault:
            transcript.fault = Fault(kind=fault.kind, message=str(fault))
            if fault.transient:
                trial.state.outage = fault
            if transcript.fault.blames_agent and not self.meters_itself and not transcript.model_calls:
                # It ran, and broke before it could say what it had spent.
                transcript.usage.add_call(None)
        except Refusal as refusal:
            transcript.fault = Fault(kind="setup", message=str(refusal))
        transcript.retries += trial.retries
        errored = transcript.fault is not None and not transcript.fault.blames_agent
        if transcript.latency_ms is None and not errored:
            transcript.latency_ms = round(trial.elapsed_s * 1000, 3)
        trial.transcript = transcript.with_reasoning_apart()
        return trial.transcript
