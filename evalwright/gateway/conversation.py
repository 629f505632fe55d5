"""The messages of a trial, put together from an app's requests and the model's replies.

Each reply is one message. Requests repeat what came before, so they only supply the tools' results, and show which
replies belong together.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from evalwright.core import jsontext
from evalwright.core.calls.model_calls import Incomplete
from evalwright.core.calls.observers import NO_OBSERVER, CallObserver
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message, ToolCall, split_reasoning
from evalwright.formats.fields import Json, object_of, objects_of, parsed, text
from evalwright.formats.logs.messages import read_chat, to_chat
from evalwright.formats.logs.requests import previous_reply_id, read_request, request_items
from evalwright.gateway.exchanges import Reply, Request, Send
from evalwright.gateway.results import OpenCall, find_results

SIDE_CALL = "side call"
"""The `subagent` of a reply that no tool call asked for and the user never saw, such as a guardrail's or a draft."""
_PLAIN_OUTPUT = ("message", "reasoning", "function_call", "custom_tool_call", "text", "thinking", "tool_use")
_NO_MESSAGE = Message(role="assistant")


@dataclass(eq=False)
class _Thread:
    """Replies of which each went on from the one before: those of the app's main agent, or of a subagent."""

    opening: str
    """The last thing that the user's role said in its first request."""
    started: int
    """How many replies the trial had had by its first request."""
    entries: list["_Entry"] = field(default_factory=list)
    subagent: str | None = None


@dataclass(eq=False)
class _Entry:
    """One reply of the model's."""

    message: Message
    incomplete: Incomplete | None
    thread: _Thread
    position: int


@dataclass(frozen=True, slots=True)
class _Prompt:
    """The conversation in a request."""

    messages: list[Message]
    ends_with_results: bool = False

    @property
    def calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls or ()]

    def last(self, role: str) -> Message:
        """The role's last message, or an empty one if it has none."""
        return next((message for message in reversed(self.messages) if message.role == role), _NO_MESSAGE)


class Conversation:
    """What one agent and its models have said in a trial, over all of its turns."""

    def __init__(self) -> None:
        self.has_main_loop = False
        """Whether a call had tools or gave the app's answer. Side calls alone leave open where its tools are called."""
        self.observer: CallObserver = NO_OBSERVER
        self._entries: list[_Entry] = []
        self._threads: list[_Thread] = []
        self._calls: list[ToolCall] = []
        self._open_calls: dict[OpenCall, _Entry] = {}
        self._stored: dict[str, list[object]] = {}
        """The items that the provider keeps, by the id of a reply or of a conversation."""
        self._turn_start = 0

    async def record(self, request: Request, send: Send) -> Reply:
        """The step that takes the results from a request, and the message from its reply."""
        earlier_items = self._stored.get(_continued_id(request.body), [])
        read: tuple[_Prompt, _Thread] | None = None

        def read_once() -> tuple[_Prompt, _Thread]:
            nonlocal read
            read = read or self._take_request(request, earlier_items)
            return read

        # The request is read while the provider works on it. A timer runs after the task that writes it out.
        timer = asyncio.get_running_loop().call_later(0, read_once)
        try:
            reply = await send(request.with_ending(lambda: read_once()[0].ends_with_results))
        finally:
            timer.cancel()
            prompt, thread = read_once()
        # An app that stopped waiting never saw the reply, and may have asked again.
        if reply.is_answer and (request.app.has_started or not request.app.has_left):
            self._add_reply(reply, prompt, thread)
            if _is_stored(request):
                self._store(request.body, reply.body, earlier_items)
        return reply

    def _take_request(self, request: Request, earlier_items: list[object]) -> tuple[_Prompt, _Thread]:
        """Take the tools' results from a request, and return its conversation and the thread that it belongs to."""
        prompt = _read_prompt(request.body, earlier_items)
        self.has_main_loop |= bool(request.body.get("tools") or request.body.get("functions"))
        thread = self._take_results(prompt) or self._thread_of_text(prompt.last("assistant"))
        return prompt, thread or _Thread(opening=prompt.last("user").text, started=len(self._entries))

    def end_turn(self, answer: str | None) -> tuple[list[Message], Incomplete | None]:
        """The turn's messages, and whether the reply that gave the app's answer was incomplete.

        A reply that calls no tool and is not the answer was never said to the user, so it is marked as a side call.
        """
        entries = self._entries[self._turn_start :]
        self._turn_start = len(self._entries)
        messages = [entry.message for entry in entries]
        if answer is None:
            return messages, None
        source = next((entry for entry in reversed(entries) if _gives_answer(entry.message, answer)), None)
        self.has_main_loop |= source is not None
        for entry in entries:
            if entry is not source and not entry.message.tool_calls:
                entry.message.subagent = entry.message.subagent or SIDE_CALL
        own = [message for message in messages if not message.subagent]
        if source is None or own[-1] is not source.message:
            messages.append(Message(role="assistant", content=answer))
        return messages, source.incomplete if source else None

    def _add_reply(self, reply: Reply, prompt: _Prompt, thread: _Thread) -> None:
        message = reply.read.message
        message.tool_calls = _with_builtin_calls(reply) or None
        message.subagent = thread.subagent
        entry = _Entry(message, reply.read.call.incomplete, thread, position=len(self._entries))
        if not thread.entries:
            self._threads.append(thread)
        thread.entries.append(entry)
        self._entries.append(entry)
        history = prompt.calls
        for call in message.tool_calls or ():
            self.has_main_loop = True
            self._calls.append(call)
            self.observer.tool_call(call)
            if call.answered:
                self.observer.tool_result(call)
            else:
                self._open_calls[OpenCall(call, history)] = entry

    def _take_results(self, prompt: _Prompt) -> _Thread | None:
        """Give open calls the results that a request has, and return the thread that it thereby goes on with."""
        if not self._open_calls:
            return None
        latest = prompt.last("assistant").tool_calls if prompt.ends_with_results else None
        # Of equal calls in several replies, the latest is the likeliest to have been run.
        open_calls = sorted(self._open_calls, key=lambda call: -self._open_calls[call].position)
        found = find_results(open_calls, prompt.calls, latest or [], self._calls)
        answered: dict[_Entry, list[ToolCall]] = {}
        for open_call, copy in found.items():
            call = open_call.call
            # A step may have answered it already, and knows more of the result's source.
            if not call.answered:
                call.answer(copy.output, "live", error=copy.error)
            self.observer.tool_result(call)
            answered.setdefault(self._open_calls.pop(open_call), []).append(call)
        for entry, calls in answered.items():
            self._mark_subagents(entry, calls)
        return max(answered, key=lambda entry: entry.position).thread if answered else None

    def _thread_of_text(self, last_reply: Message) -> _Thread | None:
        """The thread whose last reply a request repeats as its own last."""
        said = last_reply.text.strip()
        threads = (thread for thread in reversed(self._threads) if thread.entries[-1].message.text.strip() == said)
        return next(threads, None) if said else None

    def _mark_subagents(self, caller: _Entry, calls: list[ToolCall]) -> None:
        """Mark the threads that began and ended while these calls ran as their subagents."""
        if caller.position < self._turn_start:
            return
        waiting = {entry.thread for entry in self._open_calls.values()}
        for thread in self._threads:
            if thread.started > caller.position and thread.subagent is None and thread not in waiting:
                opening = jsontext.dumps(thread.opening)[1:-1]
                starter = next((call for call in calls if opening in jsontext.dumps(call.arguments)), calls[0])
                thread.subagent = starter.id or starter.tool
                for entry in thread.entries:
                    entry.message.subagent = thread.subagent

    def _store(self, request_body: Json, reply_body: Json, earlier_items: list[object]) -> None:
        items = list(earlier_items)
        with suppress(Refusal):
            items += request_items(request_body)
        if request_body.get("thread"):
            items.append({"role": "assistant", "content": reply_body.get("content")})
        else:
            items += objects_of(reply_body.get("output"))
        for key in filter(None, (text(reply_body, "id"), _conversation_id(request_body))):
            self._stored[key] = items


def _is_stored(request: Request) -> bool:
    """Whether the provider keeps a request and its reply, so that the next one need not repeat them."""
    if request.api == "responses":
        return request.body.get("store") is not False
    return request.api == "messages" and bool(request.body.get("thread"))


def _conversation_id(body: Json) -> str | None:
    return text(body, "conversation") or text(object_of(body.get("conversation")), "id")


def _continued_id(body: Json) -> str:
    return previous_reply_id(body) or _conversation_id(body) or ""


def _read_prompt(body: Json, earlier_items: list[object]) -> _Prompt:
    """A request's conversation. One that cannot be read is still sent, for the provider to judge."""
    try:
        request = read_request(body, earlier_items=earlier_items)
        return _Prompt(read_chat(request.messages), request.ends_with_tool_results)
    except Refusal:
        return _Prompt([])


def _gives_answer(message: Message, answer: str) -> bool:
    """Whether a message is the app's answer, which the app may have parsed as JSON and written again."""
    if message.subagent or message.tool_calls:
        return False
    visible, _ = split_reasoning(answer)
    return jsontext.same(parsed(message.text.strip()), parsed(visible.strip()))


def _with_builtin_calls(reply: Reply) -> list[ToolCall]:
    """A reply's tool calls, with those of the provider's own tools, such as web search, and their results."""
    calls = reply.read.message.tool_calls or []
    body = object_of(reply.body)
    output = objects_of(body.get("output") or body.get("content"))
    if all(item.get("type") in _PLAIN_OUTPUT for item in output):
        return calls
    try:
        messages = read_chat(to_chat(output if "output" in body else [body], skip_unknown=True))
    except Refusal:
        return calls
    return [call for message in messages for call in message.tool_calls or ()]
