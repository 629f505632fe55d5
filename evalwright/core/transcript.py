"""The transcript of a trial, with its usage and its fault."""

from typing import Any, Literal

from pydantic import Field, ValidationError

from evalwright.core.calls.model_calls import Incomplete, ModelCall
from evalwright.core.calls.recorded_calls import FirstDifference
from evalwright.core.calls.routing import RoutingCounts
from evalwright.core.errors import Refusal, some
from evalwright.core.files.end_state import EndState
from evalwright.core.messages import THINK_TAG_END, Message, Record, ToolCall, ends_in_reasoning, split_reasoning
from evalwright.core.spec import explain

FaultKind = Literal[
    "crash", "timeout", "malformed", "step_limit", "context_limit", "budget", "provider", "setup", "user"
]
RestartCause = Literal["pause", "shared_worker", "lost_worker"]
_LATENCY_DIGITS = 3
_INCOMPLETE_BY_FINISH_REASON: dict[str | None, Incomplete] = {"length": "cut", "content_filter": "filtered"}


class Fault(Record):
    """Why an agent gave no answer."""

    kind: FaultKind
    message: str

    @property
    def blames_agent(self) -> bool:
        """Whether the trial fails. If the provider, the setup or the simulated user is at fault, it is errored."""
        return self.kind not in ("provider", "setup", "user")


class Usage(Record):
    """Tokens and cost. What nobody reported is None or counted as unpriced, never zero."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    known_cost_usd: float = 0.0
    unpriced_calls: int = 0
    reused_usd: float = 0.0
    """The part of `known_cost_usd` that is for reused calls."""
    routing: RoutingCounts | None = None
    """The counts of the calls that went through OpenRouter, if any did."""

    @property
    def paid_usd(self) -> float:
        """What is known to have been paid."""
        return max(0.0, self.known_cost_usd - self.reused_usd)

    @property
    def cost_usd(self) -> float | None:
        """The whole cost, or None if any call had no price."""
        return None if self.unpriced_calls else self.known_cost_usd

    @property
    def total_tokens(self) -> int | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        return self.prompt_tokens + self.completion_tokens

    def add_call(
        self, cost_usd: float | None, prompt_tokens: int | None = None, completion_tokens: int | None = None
    ) -> None:
        if prompt_tokens is not None:
            self.prompt_tokens = (self.prompt_tokens or 0) + prompt_tokens
        if completion_tokens is not None:
            self.completion_tokens = (self.completion_tokens or 0) + completion_tokens
        if cost_usd is None:
            self.unpriced_calls += 1
        else:
            self.known_cost_usd += cost_usd

    def add_model_call(self, call: ModelCall) -> None:
        self.add_call(call.cost_usd, call.tokens.prompt, call.tokens.completion)
        if call.reused:
            self.reused_usd += call.cost_usd or 0.0
        if call.routing:
            self._add_routing(RoutingCounts.of(call.routing, is_billed=call.cost_source == "billed"))

    def add(self, other: "Usage") -> None:
        self.add_call(other.known_cost_usd, other.prompt_tokens, other.completion_tokens)
        self.unpriced_calls += other.unpriced_calls
        self.reused_usd += other.reused_usd
        if other.routing:
            self._add_routing(other.routing)

    def _add_routing(self, counts: RoutingCounts) -> None:
        self.routing = self.routing.plus(counts) if self.routing else counts

    def replace_part(self, old: "Usage", new: "Usage") -> None:
        """Put `new` in the place of `old`, which was added earlier."""
        self.add(new)
        if old.prompt_tokens and self.prompt_tokens:
            self.prompt_tokens -= old.prompt_tokens
        if old.completion_tokens and self.completion_tokens:
            self.completion_tokens -= old.completion_tokens
        self.known_cost_usd = max(0.0, self.known_cost_usd - old.known_cost_usd)
        self.reused_usd = max(0.0, self.reused_usd - old.reused_usd)
        self.unpriced_calls -= old.unpriced_calls
        if old.routing and self.routing:
            self.routing = self.routing.minus(old.routing)

    def plus(self, other: "Usage") -> "Usage":
        """The sum of the two, which stay as they are."""
        total = self.model_copy()
        total.add(other)
        return total


class CallRecording(Record):
    """An earlier trial's model calls, for a later one to reuse, and the fault that ended it."""

    calls: list[ModelCall]
    fault: Fault | None = None


class Passage(Record):
    """Something that an agent retrieved in order to answer. It has an id, a text, or both."""

    id: str | None = None
    text: str | None = None


class ImportedGrading(Record):
    """What another tool made of a trial, besides its verdict."""

    scores: dict[str, float] | None = None
    """Its scores, by name. None if its file has none, which is not the same as lacking them for this trial."""
    reason: str = ""
    """Why it gave its verdict."""
    lower_is_better: list[str] = Field(default_factory=list)
    """The scores of which less is better."""
    observed: bool = False
    """Whether the scores say how a live request turned out, and so count even if the agent gave no answer."""
    observed_at_ns: dict[str, int] = Field(default_factory=dict)
    """The timestamp of each such score that the app sent. Only a later value takes its place."""


class Transcript(Record):
    """Everything that happened in one trial. Graders see this and the test, and nothing else."""

    messages: list[Message] = Field(default_factory=list)
    prompt_length: int = 0
    """How many of the messages were given to the agent; the rest are the trial's own."""
    output: str = ""
    verdict_only: bool = False
    """True for an imported record that has a verdict and no output, which is not the same as an empty output."""
    imported: ImportedGrading | None = None
    reports_tools: bool = False
    """False when the agent said nothing of tools, which is not the same as having called none."""
    context: list[Passage] | None = None
    """What the agent retrieved for its output, best first. None if it did not say, which is not the same as nothing."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """The `metadata` of the agent's reply, with any other keys that the reply had."""
    unread: dict[str, str] = Field(default_factory=dict)
    """Why a key of the reply, such as `context`, could not be read as that. Its value is in `metadata`."""
    usage: Usage = Field(default_factory=Usage)
    abandoned_usd: float = 0.0
    """What was paid for starts of the trial that outages ended, or to start a service. It is not the agent's cost."""
    latency_ms: float | None = None
    first_token_ms: float | None = None
    """The time from the first turn's request to the first piece of its answer, if that was streamed."""
    model: str | None = None
    """The name that the provider reported, which may differ from the one asked for."""
    finish_reason: str | None = None
    incomplete: Incomplete | None = None
    """Whether the reply that gave the output was cut, filtered or refused."""
    model_calls: list[ModelCall] = Field(default_factory=list)
    """The agent's calls to models, as far as they were seen, including those that were retried."""
    first_difference: FirstDifference | None = None
    """With `reuse_calls`, where its calls left the recordings, if they did."""
    uncaptured: str | None = None
    """For an agent with `capture` of which no model call was seen, why that may be."""
    tools_captured: bool = False
    """Whether `capture` saw the calls in which the app's model is given its tools or gives its answer."""
    retries: int = 0
    restarted_after: list[RestartCause] | None = None
    """Why Evalwright discarded earlier starts of the trial, other than for outages."""
    fault: Fault | None = None
    stderr: str = ""
    end_state: EndState | None = None
    user_usage: Usage | None = None
    """The simulated user's usage, which is no part of the agent's."""
    replayed: bool = False
    """Whether its tools were answered from a recording."""
    diverged: bool = False
    """Whether a replay made a read that its recording does not have."""
    steps: dict[str, "Transcript"] = Field(default_factory=dict)
    """A flow's steps, by name."""

    @property
    def own_messages(self) -> list[Message]:
        """The messages that the trial added after the prompt."""
        return self.messages[self.prompt_length :]

    @property
    def tool_calls(self) -> list[ToolCall] | None:
        """The calls that the trial made, in order. None if the agent does not report them."""
        if not self.reports_tools:
            return None
        return [call for message in self.own_messages for call in message.tool_calls or ()]

    @property
    def why_no_tool_calls(self) -> str:
        """Why `tool_calls` is None, and what would help."""
        return self.uncaptured or (
            "the agent does not report tool calls; give it capture: true, or have it give tool_calls, [] for none"
        )

    @property
    def turns(self) -> int:
        """The number of the agent's messages, without those of its subagents."""
        return sum(message.role == "assistant" and not message.subagent for message in self.own_messages)

    @property
    def refused_writes(self) -> int:
        """The number of calls that a replay refused to make."""
        return sum(call.source == "refused" for message in self.own_messages for call in message.tool_calls or ())

    @property
    def reused_calls(self) -> int:
        """The number of its model calls that got an earlier trial's reply."""
        return sum(call.reused for call in self.model_calls)

    @property
    def spent_usd(self) -> float:
        """All that is known to have been paid for the agent and the simulated user."""
        user_usd = self.user_usage.known_cost_usd if self.user_usage else 0
        return self.usage.paid_usd + self.abandoned_usd + user_usd

    @property
    def why_incomplete(self) -> Incomplete | None:
        """`incomplete`, also for a transcript that has only a finish reason. A fault is the whole cause, if any."""
        if self.fault:
            return None
        if known := self.incomplete or _INCOMPLETE_BY_FINISH_REASON.get(self.finish_reason):
            return known
        return "cut" if ends_in_reasoning(self.output) else None

    @property
    def why_no_answer(self) -> Incomplete | None:
        """Why the reply is incomplete, if it has no visible answer at all."""
        why = self.why_incomplete
        if why is None or self.verdict_only:
            return None
        answer, _ = split_reasoning(self.output)
        return None if answer.strip() else why

    def with_reasoning_apart(self) -> "Transcript":
        """A copy with the `<think>` text of the output and the agent's messages moved to the messages' `reasoning`.

        It is the transcript itself if there is none. The prompt stays as the agent was given it.
        """
        if not self._may_have_reasoning():
            return self
        answer, thought = split_reasoning(self.output)
        own_messages = [message.with_reasoning_apart() for message in self.own_messages]
        steps = {name: step.with_reasoning_apart() for name, step in self.steps.items()}
        if answer == self.output and own_messages == self.own_messages and steps == self.steps:
            return self
        if thought:
            _keep_thought(own_messages, answer, thought)
        changes = {
            "messages": [*self.messages[: self.prompt_length], *own_messages],
            "output": answer,
            "steps": steps,
            "incomplete": self.incomplete or self.why_incomplete,
        }
        return self.model_copy(update=changes)

    def _may_have_reasoning(self) -> bool:
        if self.steps or THINK_TAG_END in self.output:
            return True
        return any(THINK_TAG_END in message.text for message in self.own_messages)

    def without_recorded_calls(self) -> "Transcript":
        """A copy without the providers' own replies, which repeat its messages and hold their reasoning."""
        changes = {
            "model_calls": [call.model_copy(update={"recorded": None}) for call in self.model_calls],
            "steps": {name: step.without_recorded_calls() for name, step in self.steps.items()},
        }
        return self.model_copy(update=changes)

    def begin(self, prompt: list[Message]) -> None:
        """Start from the messages that the agent is given."""
        self.messages = prompt
        self.prompt_length = len(prompt)

    def note_model(self, name: str | None) -> None:
        """Record a model's name. A provider can fall back to another in mid-trial, so all are kept, joined by "+"."""
        if not self.model and name and "+" not in name:
            self.model = name
            return
        names = self.model.split("+") if self.model else []
        if name:
            names += name.split("+")
        self.model = "+".join(dict.fromkeys(names)) or None

    def extend(self, later: "Transcript", *, part: str | None = None) -> None:
        """Append a later turn of a conversation, or the step of a flow that `part` names.

        Its output and its fault become this transcript's, and what it used is added. So does its context, but a step
        that gives none keeps that of the steps before it.
        """
        is_first = not self.own_messages
        for message in later.own_messages:
            self.messages.append(message.model_copy(update={"part": part}) if part else message)
        self.output = later.output
        self.fault = later.fault
        if part is None or later.context is not None:
            self.context = later.context
        self.metadata = later.metadata if part is None else self.metadata | later.metadata
        self.unread = self.unread | later.unread
        self.finish_reason = later.finish_reason
        self.incomplete = later.incomplete
        self.model_calls = [*self.model_calls, *later.model_calls]
        # Once an app's calls are seen to reach the gateway, its earlier turns are known to have made none.
        is_now_captured = bool(self.uncaptured and not later.uncaptured and part is None and not self.steps)
        self.reports_tools = later.reports_tools and (is_first or is_now_captured or self.reports_tools)
        self.uncaptured = None if is_now_captured else self.uncaptured or later.uncaptured
        self.tools_captured = part is None and later.tools_captured
        self.usage.add(later.usage)
        self.abandoned_usd += later.abandoned_usd
        self.retries += later.retries
        if later.latency_ms is None:
            self.latency_ms = None
        else:
            self.latency_ms = round((self.latency_ms or 0) + later.latency_ms, _LATENCY_DIGITS)
        self.stderr = later.stderr or self.stderr
        self.note_model(later.model)
        if part is None:
            for name, step in later.steps.items():
                self.steps.setdefault(name, Transcript()).extend(step)

    @classmethod
    def read(cls, data: dict[str, Any]) -> "Transcript":
        """Read a transcript that a caller gives in its stored form, or refuse it."""
        if unknown := data.keys() - cls.model_fields.keys():
            raise Refusal(f"should be a trial id, a list of messages or a stored transcript, not {some(unknown)}")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise Refusal(explain(error)) from None


def _keep_thought(messages: list[Message], answer: str, thought: str) -> None:
    """Put the output's reasoning on the agent's last message, since an output need not come from a message."""
    for index in reversed(range(len(messages))):
        if messages[index].role == "assistant":
            messages[index] = messages[index].with_thought(thought)
            return
    messages.append(Message(role="assistant", content=answer, reasoning=thought))
