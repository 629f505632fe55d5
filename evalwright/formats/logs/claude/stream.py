"""Reading the events that `claude --print --output-format stream-json --verbose` prints."""

import re
from typing import Any

from evalwright.core import jsontext
from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.observers import NO_OBSERVER, CallObserver
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message, ToolCall, text_of
from evalwright.core.transcript import Fault, Transcript
from evalwright.formats.fields import amount, object_of, objects_of
from evalwright.formats.logs.claude.endings import read_result
from evalwright.formats.logs.claude.usage import ClaudeCalls, PriceCall, RouteCall
from evalwright.formats.logs.exchanges import set_incomplete

Event = dict[str, Any]

_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')


def read_events(line: bytes) -> list[Event]:
    """The events on a line: one, a list of them (`--output-format json --verbose`), or none if it is other text."""
    if not _JSON_START.match(line):
        return []
    value = jsontext.loads(line)
    return [item for item in objects_of(value if isinstance(value, list) else [value]) if "type" in item]


class StreamReader:
    """Writes events into a transcript as they come, so that a stream that is cut short keeps what it had.

    Without `price`, the cost is Claude Code's own estimate. With `route`, the calls went through OpenRouter, and that
    estimate is never used.
    """

    def __init__(
        self,
        transcript: Transcript,
        *,
        resumed: bool = False,
        price: PriceCall | None = None,
        route: RouteCall | None = None,
        observer: CallObserver = NO_OBSERVER,
    ) -> None:
        self.transcript = transcript
        self.init: Event | None = None
        self.results: list[Event] = []
        self.turn_ends: list[int] = []
        """How many messages there were when each of the user's turns had been answered."""
        self.backed_off_s = 0.0
        self._resumed = resumed
        self._retrying = False
        self._parse_error: str | None = None
        self._replies: dict[tuple[str | None, str], Message] = {}
        self._calls: dict[str, ToolCall] = {}
        self._model_calls = ClaudeCalls(route)
        self._price = price
        self._is_routed = route is not None
        self._observer = observer
        transcript.reports_tools = True

    @property
    def provider_stalled(self) -> bool:
        """Whether the model has yet to answer at all, or its latest answer was an error that is being retried."""
        return self._retrying or not self._replies

    def reply_with_id(self, reply_id: str | None) -> Message | None:
        """The transcript's message for the model's reply of this id, if the stream has shown it."""
        return next((message for (_, own_id), message in self._replies.items() if own_id == reply_id), None)

    def feed_line(self, line: bytes) -> None:
        """Read a line of the stream. If it cannot be parsed, `finish` reports that."""
        try:
            for event in read_events(line):
                self.feed(event)
        except Refusal as refusal:
            self._parse_error = str(refusal)

    def feed(self, event: Event) -> None:
        kind = event.get("subtype") if event["type"] == "system" else event["type"]
        message = object_of(event.get("message"))
        subagent = _text(event.get("parent_tool_use_id"))
        if kind == "init":
            self.init = self.init or event
        elif kind == "api_retry":
            self._retrying = True
            self.transcript.retries += 1
            self.backed_off_s += (amount(event, "retry_delay_ms") or 0) / 1000
        elif kind == "permission_denied":
            self._mark_denied(event)
        elif kind == "stream_event":
            self._observe(self._model_calls.add_stream_event(object_of(event.get("event")), subagent))
        elif kind == "assistant" and not event.get("error"):
            self._add_reply(message, subagent)
        elif kind == "user" and not event.get("isReplay"):
            self._add_user_event(message, subagent)
        elif kind == "result":
            self.results.append(event)
            self._model_calls.note_result()
            if object_of(event.get("origin")).get("kind") != "task-notification":
                self.turn_ends.append(len(self.transcript.messages))
            for denial in objects_of(event.get("permission_denials")):
                self._mark_denied(denial)

    def _add_reply(self, raw: Event, subagent: str | None) -> None:
        """Add a part of a reply. Each block is an event of its own, and the reply's id joins them."""
        self._retrying = False
        key = (subagent, _text(raw.get("id")) or f"#{len(self._replies)}")
        if key not in self._replies:
            self._replies[key] = Message(role="assistant", subagent=subagent)
            self.transcript.messages.append(self._replies[key])
        message = self._replies[key]
        if raw.get("model") != "<synthetic>":
            self._observe(self._model_calls.add_reply(key[1], raw))
            if subagent is None:
                self.transcript.model = _text(raw.get("model"))
        if text := text_of(raw.get("content")):
            message.content = message.text + text
        for block in objects_of(raw.get("content")):
            if block.get("type") == "thinking":
                message.reasoning = "\n\n".join(filter(None, [message.reasoning, _text(block.get("thinking"))]))
            elif block.get("type") == "tool_use":
                call = ToolCall(tool=str(block.get("name")), arguments=block.get("input"), id=_text(block.get("id")))
                message.tool_calls = [*(message.tool_calls or ()), call]
                self._calls[str(call.id)] = call
                self._observer.tool_call(call)

    def _observe(self, call: ModelCall | None) -> None:
        """Tell the observer of a model call. A copy is priced, since the final costs come from the stream's totals."""
        if call and self._observer.is_followed:
            priced = call.model_copy(deep=True)
            if self._price and call.tokens.completion is not None:
                self._price(priced, model=None)
            self._observer.model_call(priced)

    def _add_user_event(self, raw: Event, subagent: str | None) -> None:
        """Add the tool results and the text that come under the user's role."""
        for block in objects_of(raw.get("content")):
            call = self._calls.get(str(block.get("tool_use_id")))
            if call and block.get("type") == "tool_result":
                call.answered = True
                call.output = _tool_output(block.get("content"))
                call.error = block.get("is_error") is True
                self._observer.tool_result(call)
        if text := text_of(raw.get("content")):
            # Claude Code writes as the user to load a skill or brief a subagent. That is no turn of the user's.
            self.transcript.messages.append(Message(role="user", content=text, subagent=subagent, aside=not subagent))

    def _mark_denied(self, denial: Event) -> None:
        if call := self._calls.get(str(denial.get("tool_use_id"))):
            call.source = "denied"

    def finish(self) -> Fault | None:
        """Write the output and the usage. Returns the fault that the stream reports; `results` is empty if it broke."""
        if self.init or self.results:
            calls, usage = self._model_calls.finish(self.results, resumed=self._resumed, price=self._price)
            self.transcript.model_calls = [*self.transcript.model_calls, *calls]
            self.transcript.usage.add(usage)
        if not self.results:
            return None
        endings = [read_result(result) for result in self.results]
        self.transcript.output = endings[-1].output
        set_incomplete(self.transcript, endings[-1].incomplete)
        for ending in endings:
            if ending.fault:
                return ending.fault
        if self._parse_error:
            return Fault(kind="setup", message=f"a line of Claude Code's stream could not be read: {self._parse_error}")
        return None

    def is_complete(self, exit_code: int | None) -> bool:
        """Whether the stream reached its result, and that explains the exit code. A refusal exits with 1."""
        return bool(self.results) and (not exit_code or bool(self.results[-1].get("is_error")))

    @property
    def session_usd(self) -> float:
        """The whole session's cost as Claude Code counts it against a budget, guessed prices included."""
        if not self.results or self._is_routed:
            return 0
        return amount(self.results[-1], "total_cost_usd") or 0


def _tool_output(content: Any) -> Any:
    """A tool's result, as text if that is all that it holds. The bytes of images and documents are left out."""
    blocks = objects_of(content)
    if not blocks:
        return content
    if all(block.get("type") == "text" for block in blocks):
        return "\n".join(_text(block.get("text")) or "" for block in blocks)
    return [{key: value for key, value in block.items() if key != "source"} for block in blocks]


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
