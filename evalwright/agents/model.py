"""An agent that is a model and a prompt."""

import functools
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, field_validator

from evalwright.agents.base import Agent, Attempt, Prompts
from evalwright.agents.standings import Peers
from evalwright.agents.tool_use.tool_specs import FunctionTool, ToolDeclaration, ToolSpec, check_distinct, parse_tool
from evalwright.agents.tool_use.toolbox import Toolbox, offer
from evalwright.core import jsontext
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal, located
from evalwright.core.last_user_message import with_last_user_text
from evalwright.core.messages import Message, ToolCall, read_messages
from evalwright.core.runs import MAX_STEPS
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.host import attachments, templates
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.models.calls import AgentFault
from evalwright.models.client import Completion, ModelEndpoint
from evalwright.models.prices import ASSUMED_REPLY_TOKENS, CHARS_PER_TOKEN

_NO_TOOLS = Toolbox([], servers={})


class ModelAgent(ModelEndpoint, Agent):
    """A chat model, which is called through litellm. For any OpenAI-compatible endpoint, give base_url and a model
    whose name starts with openai/. system and prompt are Jinja templates, which can use input, messages, repetition,
    seed and the test's vars."""

    example: ClassVar[dict[str, Any]] = {
        "kind": "model",
        "model": "openai/gpt-6-sol",
        "system": "Answer in one word.",
        "prompt": "What is the capital of {{ input }}?",
        "params": {"reasoning_effort": "low"},
    }
    meters_itself: ClassVar[bool] = True
    reports_outages: ClassVar[bool] = False
    confinable: ClassVar[bool] = True
    intercepts_tools: ClassVar[bool] = True
    obeys_max_steps: ClassVar[bool] = True
    takes_standings: ClassVar[bool] = True

    system: str | None = Field(
        None, description="A template for the system prompt, which is sent before the test's messages."
    )
    prompt: str | None = Field(
        None, description="A template that replaces the last user message. Default: that message is sent as it is."
    )
    tools: list[Annotated[ToolSpec, BeforeValidator(parse_tool)]] = Field(
        [], description="The functions and MCP servers that the model can call."
    )
    max_steps: int = Field(20, ge=1, le=MAX_STEPS, description="The most model calls for one user turn.")

    @field_validator("system", "prompt")
    @classmethod
    def _valid_template(cls, source: str | None) -> str | None:
        templates.check(source)
        return source

    @field_validator("tools")
    @classmethod
    def _distinct(cls, tools: list[ToolSpec]) -> list[ToolSpec]:
        check_distinct([tool.name for tool in tools if isinstance(tool, FunctionTool)])
        return tools

    def source_patterns(self, project: Project) -> list[str]:
        return [pattern for tool in self.tools for pattern in tool.source_patterns(project)]

    def secret_names(self) -> list[str]:
        return [*super().secret_names(), *(name for tool in self.tools for name in tool.secret_names())]

    def check_ready(self, checkout: Checkout) -> None:
        super().check_ready(checkout)
        for index, tool in enumerate(self.tools):
            with located(f"tools[{index}]"):
                tool.check_ready(checkout)

    def check_allowed(self) -> None:
        super().check_allowed()
        for tool in self.tools:
            tool.check_allowed()

    @property
    def has_tools(self) -> bool:
        return bool(self.tools)

    def tool_specs(self) -> list[ToolSpec]:
        return self.tools

    def endpoints(self) -> list[ModelEndpoint]:
        return [self]

    def known_model(self) -> str | None:
        return self.model

    def prompts(self) -> Prompts:
        return Prompts(input=self.prompt, other=self.system)

    def adds_system_prompt(self) -> bool:
        return self.system is not None

    def why_no_fingerprint(self) -> str | None:
        return None

    def _messages(self, case: Case) -> list[dict[str, Any]]:
        """The case's messages, with the agent's prompt and system templates applied."""
        messages = list(self.given(case).messages)
        if self.prompt is not None:
            messages = with_last_user_text(messages, templates.render(self.prompt, case.variables()))
        if not messages:
            raise Refusal("the test has only vars, so the agent needs a prompt that uses them")
        if self.system is not None:
            messages.insert(0, {"role": "system", "content": templates.render(self.system, case.variables())})
        return messages

    def check_case(self, case: Case) -> None:
        self._messages(case)

    def calls_once(self, case: Case) -> bool:
        runs_tools = any(tool.runs_code for tool in self.tools)
        has_results = bool(case.fixtures.tool_results or case.fixtures.replayed)
        return not (runs_tools or has_results or case.converses)

    def estimate_usd(self, case: Case) -> float | None:
        if case.attachments:
            return None
        tools = [offer(tool, tool.name) for tool in self.tools if isinstance(tool, FunctionTool)]
        prompt_tokens = len(jsontext.dumps([*self._messages(case), *tools, *case.fixtures.tools])) // CHARS_PER_TOKEN
        cap = self.params.get("max_completion_tokens", self.params.get("max_tokens"))
        price = self.price_for(prompt_tokens)
        reply_tokens = cap if isinstance(cap, int) else ASSUMED_REPLY_TOKENS
        return price.cost(prompt_tokens, reply_tokens) if price else None

    async def prepare(self, resources: Resources) -> None:
        await self.load()

    async def act(self, trial: Attempt) -> None:
        messages = self._messages(trial.case)
        if messages != trial.case.messages:
            trial.transcript.begin(read_messages(messages))
        trial.transcript.reports_tools = True
        if trial.memory:
            # A later turn goes on from what the model was sent, which has its tool calls and their results.
            trial.memory["sent"].append(messages[-1])
        else:
            trial.memory["toolbox"] = await self._open_toolbox(trial)
            trial.memory["sent"] = attachments.inline(messages, trial.state.attachments)
        await self._run_tool_loop(trial, trial.memory["toolbox"], trial.memory["sent"])

    async def _open_toolbox(self, trial: Attempt) -> Toolbox:
        declared = trial.case.fixtures.tools
        if not (self.tools or declared):
            return _NO_TOOLS
        return await Toolbox.open(self.tools, trial, [ToolDeclaration.model_construct(**tool) for tool in declared])

    async def _run_tool_loop(self, trial: Attempt, toolbox: Toolbox, sent: list[dict[str, Any]]) -> None:
        """Call the model and answer its tool calls, until it makes none, or one that nothing can answer."""
        transcript = trial.transcript
        peers = trial.state.peers
        extra_params = {"tools": toolbox.offered()} if toolbox.tools else {}
        call_model = functools.partial(
            self.complete, trial, sent, transcript.usage, calls=transcript.model_calls, **extra_params
        )
        max_steps = trial.settings.max_steps or self.max_steps
        for step in range(1, max_steps + 1):
            if trial.left_s <= 0:
                raise trial.out_of_time()
            if peers:
                _add_standings(peers, transcript, sent)
            completion = await call_model()
            calls = _record_completion(completion, transcript, toolbox, sent)
            for call in calls:
                trial.observer.tool_call(call)
            if peers:
                peers.own.steps += 1
            # A first call that is too slow is the provider's stall, and never gets here.
            if (step > 1 or trial.earlier_s) and trial.left_s <= 0:
                raise trial.out_of_time()
            if not calls:
                return
            proposed = [call for call in calls if not toolbox.can_answer(call, trial)]
            if not proposed and step == max_steps:
                # The model would never see the results, so the calls are not run.
                break
            await _answer_calls(calls, trial, toolbox, sent)
            if proposed:
                _end_with_proposal(transcript, proposed)
                return
        raise AgentFault("step_limit", f"still calling tools after {count(max_steps, 'step')} (max_steps)")


def _add_standings(peers: Peers, transcript: Transcript, sent: list[dict[str, Any]]) -> None:
    """Tell the model how far its peers are, if a notice is due."""
    if notice := peers.notice():
        transcript.messages.append(Message(role="user", content=notice, aside=True))
        sent.append({"role": "user", "content": notice})


def _record_completion(
    completion: Completion, transcript: Transcript, toolbox: Toolbox, sent: list[dict[str, Any]]
) -> list[ToolCall]:
    """Add the model's message to the transcript and to what it is sent next, and return its tool calls."""
    message = completion.message
    transcript.messages.append(message)
    transcript.output = message.text
    transcript.note_model(completion.model)
    transcript.finish_reason = completion.finish_reason
    transcript.incomplete = completion.incomplete
    calls = message.tool_calls or []
    raw = {key: value for key, value in completion.raw.items() if value}
    sent.append({"role": "assistant", "content": None if calls else "", **raw})
    if not calls:
        return []
    for index, (call, raw_call) in enumerate(zip(calls, raw.get("tool_calls", ()), strict=True)):
        call.tool = toolbox.real_name(call.tool)
        # Some servers give a call no id, and its result needs one.
        call.id = call.id or f"call_{len(sent)}_{index}"
        raw_call["id"] = call.id
    return calls


async def _answer_calls(calls: list[ToolCall], trial: Attempt, toolbox: Toolbox, sent: list[dict[str, Any]]) -> None:
    for call in calls:
        if toolbox.can_answer(call, trial):
            await toolbox.answer(call, trial)
            trial.observer.tool_result(call)
        result = jsontext.as_text(call.output) if call.answered else "The call was not run."
        sent.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _end_with_proposal(transcript: Transcript, proposed: list[ToolCall]) -> None:
    """Make the calls that nothing can answer the agent's output."""
    transcript.output = jsontext.as_text([{"tool": call.tool, "arguments": call.arguments} for call in proposed])
    if transcript.finish_reason != "length":
        transcript.finish_reason = "tool_calls"
