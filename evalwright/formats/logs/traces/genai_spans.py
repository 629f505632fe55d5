"""What one span says, in each generation of OpenTelemetry's GenAI conventions."""

from dataclasses import dataclass
from typing import Any

from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.core.errors import Refusal, located
from evalwright.formats.fields import Json, amount, object_of, objects_of, parsed, text, tokens
from evalwright.formats.logs.messages import declarations, to_chat
from evalwright.formats.logs.traces.attributes import numbered, under
from evalwright.formats.logs.traces.spans import Span, SpanEvent
from evalwright.formats.replies.endings import incomplete_for
from evalwright.formats.replies.usage import unless_standard

_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE_EVENT = "gen_ai.choice"
_PROMPT_KEYS = ("gen_ai.input.messages", "gen_ai.prompt")
_CACHE_READ_KEYS = ("cache_read.input_tokens", "cache_read_input_tokens", "cache_read_tokens")
_CACHE_WRITE_KEYS = ("cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens")
_REASONING_KEYS = ("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens")
_SERVICE_TIER_KEYS = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")


@dataclass(frozen=True)
class GenAiSpan:
    """A span as a model call, an agent's work or a tool call."""

    span: Span
    attributes: Json
    """The span's attributes, with those of its events that only carry details."""
    events: list[SpanEvent]
    """The events from whichever source holds the messages."""

    @classmethod
    def of(cls, span: Span, logs: list[SpanEvent]) -> "GenAiSpan":
        embedded = [(str(item.get("event.name")), item) for item in objects_of(parsed(span.attributes.get("events")))]
        # An instrumentation may send the same messages in several ways.
        events = next(filter(_has_message_event, (logs, span.events, embedded)), [])
        details: Json = {}
        for name, fields in span.events + logs:
            if name.startswith(("gen_ai.client.inference.", "gen_ai.content.")):
                details |= fields
        return cls(span, details | span.attributes, events)

    @property
    def operation(self) -> str | None:
        return text(self.attributes, "gen_ai.operation.name")

    @property
    def is_tool(self) -> bool:
        return self.operation == "execute_tool" or (self.operation is None and "gen_ai.tool.name" in self.attributes)

    @property
    def is_agent(self) -> bool:
        return self.operation in ("invoke_agent", "invoke_workflow")

    @property
    def is_search(self) -> bool:
        return self.operation in ("embeddings", "retrieval")

    @property
    def has_messages(self) -> bool:
        """Whether it recorded the messages that were sent."""
        if self.is_tool or self.is_search or self.operation == "create_agent":
            return False
        if any(_body(fields).get("content") for name, fields in self.events if name == "gen_ai.user.message"):
            return True
        return any(value and _holds_prompt(key) for key, value in self.attributes.items())

    def instructions(self) -> list[Json]:
        """The system prompt, if it was recorded apart from the history."""
        content = parsed(self.attributes.get("gen_ai.system_instructions"))
        return to_chat([{"role": "system", "content": content}]) if content else []

    def inputs(self) -> list[Json]:
        """The messages that were sent, without `instructions`."""
        events = [_message(fields, _MESSAGE_EVENTS[name]) for name, fields in self.events if name in _MESSAGE_EVENTS]
        messages, _ = self._messages("gen_ai.input.messages", events, old_key="gen_ai.prompt", role="user")
        return messages

    def output(self) -> tuple[list[Json], Any]:
        """The first choice, and why it ended. An agent's span lists all of the agent's messages."""
        choices = [_body(fields) for name, fields in self.events if name == _CHOICE_EVENT]
        choices.sort(key=lambda choice: tokens(choice, "index") or 0)
        events = [_choice_message(choice) for choice in choices]
        messages, reason = self._messages(
            "gen_ai.output.messages", events, old_key="gen_ai.completion", role="assistant"
        )
        return messages, reason or self._first_finish_reason()

    def _messages(self, key: str, events: list[Json], *, old_key: str, role: str) -> tuple[list[Json], Any]:
        """Chat messages by the newest convention that the span follows, and the finish reason of the last."""
        with located(f"span {self.span.id}: {key}"):
            items = parsed(self.attributes.get(key))
            if isinstance(items, str):
                raise Refusal("is not JSON. If it was cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.")
            if items is None:
                items = events or self._oldest_convention(old_key, role)
            if not items:
                return [], None
            if role == "assistant" and isinstance(items, list) and not self.is_agent:
                items = items[:1]
            messages = to_chat(items)
            return messages, object_of(items[-1]).get("finish_reason")

    def _oldest_convention(self, key: str, role: str) -> Any:
        """The messages under gen_ai.prompt or gen_ai.completion: numbered, as JSON, or as plain text."""
        items = _numbered_messages(self.attributes, key, role) or parsed(self.attributes.get(key))
        if isinstance(items, dict) and "messages" in items:
            items = items["messages"]
        if items and not any("role" in item for item in objects_of(items)):
            return [{"role": role, "content": self.attributes.get(key)}]
        return items

    def tools(self) -> list[Json]:
        definitions = self.attributes.get("gen_ai.tool.definitions")
        return declarations(definitions or numbered(self.attributes, "llm.request.functions"))

    @property
    def model(self) -> str | None:
        return text(self.attributes, "gen_ai.response.model", "gen_ai.request.model")

    def usage(self) -> ModelCall | None:
        """The span as a model call, if it has tokens or a cost."""
        call = self.call()
        has_usage = call.tokens.prompt is not None or call.tokens.completion is not None or call.cost_usd is not None
        return call if has_usage else None

    def call(self) -> ModelCall:
        """The record of a model call, as far as the span tells."""
        cost = amount(self.attributes, "gen_ai.usage.cost", "operation.cost")
        call = ModelCall(
            id=text(self.attributes, "gen_ai.response.id"),
            model=self.model,
            provider=text(self.attributes, "gen_ai.provider.name", "gen_ai.system"),
            is_total=self.is_agent,
            finish_reason=self._first_finish_reason(),
            error=self.span.error,
            tokens=self._tokens(),
            service_tier=unless_standard(text(self.attributes, *_SERVICE_TIER_KEYS)),
            cost_usd=cost,
            cost_source="unknown" if cost is None else "billed",
        )
        call.incomplete = incomplete_for(call.finish_reason)
        if 0 < self.span.start_ns <= self.span.end_ns:
            call.started_at = self.span.start_ns / 1e9
            call.latency_ms = round((self.span.end_ns - self.span.start_ns) / 1e6, 3)
        return call

    def _tokens(self) -> Tokens:
        """The conventions count cached tokens in the input, and reasoning in the output."""
        usage = under(self.attributes, "gen_ai.usage.")
        prompt = tokens(usage, "input_tokens", "prompt_tokens")
        completion = tokens(usage, "output_tokens", "completion_tokens")
        reasoning = tokens(usage, *_REASONING_KEYS) or 0
        read = tokens(usage, *_CACHE_READ_KEYS) or 0
        written = tokens(usage, *_CACHE_WRITE_KEYS) or 0
        # Some instrumentations pass on Anthropic's own count of the input, or Gemini's of the output.
        if prompt is not None and prompt < read + written:
            prompt += read + written
        if completion is not None and completion < reasoning:
            completion += reasoning
        if completion is None and prompt is not None and self.is_search:
            completion = 0
        return Tokens(prompt=prompt, completion=completion, reasoning=reasoning, cache_read=read, cache_write=written)

    def _first_finish_reason(self) -> str | None:
        reasons = parsed(self.attributes.get("gen_ai.response.finish_reasons"))
        first = reasons[0] if isinstance(reasons, list) and reasons else None
        return first if isinstance(first, str) else None


def _has_message_event(events: list[SpanEvent]) -> bool:
    return any(name in _MESSAGE_EVENTS for name, _ in events)


def _holds_prompt(key: str) -> bool:
    return key in _PROMPT_KEYS or (key.startswith("gen_ai.prompt.") and key.endswith(".content"))


def _body(fields: Json) -> Json:
    """An event's fields. A span event has no body, so they may be JSON in one attribute."""
    return fields | object_of(parsed(fields.get("gen_ai.event.content")))


def _message(fields: Json, role: str) -> Json:
    body = _body(fields)
    kept = {key: body[key] for key in ("content", "tool_calls", "id", "name") if key in body}
    return kept | {"role": "tool" if role == "tool" else text(body, "role") or role}


def _choice_message(choice: Json) -> Json:
    message = _message(object_of(parsed(choice.get("message"))), "assistant")
    return message | {key: choice[key] for key in ("finish_reason", "tool_calls") if choice.get(key)}


def _numbered_messages(attributes: Json, prefix: str, role: str) -> list[Json]:
    """The messages in gen_ai.prompt.0.content, gen_ai.completion.0.tool_calls.0.name and the like."""
    messages = []
    for fields in numbered(attributes, prefix):
        message = {"role": role} | fields
        blocks = objects_of(parsed(fields.get("content")))
        if blocks and all(block.get("type") in ("text", "image_url", "tool_use", "tool_result") for block in blocks):
            message["content"] = blocks
        message["tool_calls"] = [
            {key.removeprefix("function."): value for key, value in call.items()}
            for call in numbered(fields, "tool_calls")
        ]
        messages.append(message)
    return messages
