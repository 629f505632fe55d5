"""Chat messages, reading them from the OpenAI format, and telling their reasoning from their answer."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.text import quote

ROLES = ("system", "developer", "user", "assistant", "tool")
SYSTEM_ROLES = ("system", "developer")
Source = Literal["live", "canned", "recorded", "refused", "denied"]
THINK_TAG_END = "think>"
"""A text without this has no reasoning in it."""
_THINK_OPEN = "<think>"
_THINK_CLOSE = "</think>"
_FENCE = re.compile(r"^[ \t]*(`{3,}(?!.*`)|~{3,})", re.MULTILINE)
_ESCAPE = re.compile(r"\\.")
_LEADS_INTO_TAG = re.compile(r"\S[ \t]+$|[(<“\u2018]$|(?:^|\s)['*_]+$")
_GOES_ON_AFTER_TAG = re.compile(r"[,.;:!?)”\u2019](?:\s|$)|[ \t]+[a-z]+[ \t]+\w")


class Record(BaseModel):
    """Something that Evalwright writes and reads back, as opposed to a spec that a caller writes."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())
    if not TYPE_CHECKING:
        # Pydantic's __setattr__ records which fields were set. Nothing here reads that, and it is several times slower.
        __setattr__ = object.__setattr__

    def to_json(self) -> str:
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True).decode()


class ToolCall(Record):
    """A call of a tool, together with its result."""

    tool: str
    arguments: Any = None
    id: str | None = None
    answered: bool = False
    output: Any = None
    error: bool = False
    source: Source | None = None
    """Where the result came from, if that is known. A replay refuses; the agent's own permissions deny."""

    @property
    def is_malformed(self) -> bool:
        """Whether its arguments start as a JSON object and are none. Other text may be a custom tool's input.

        A call that ran is not malformed: it is its log that has clipped or reworded the arguments.
        """
        has_run = self.answered and not self.error
        return not has_run and isinstance(self.arguments, str) and self.arguments.lstrip().startswith("{")

    def answer(self, output: Any, source: Source | None, *, error: bool = False) -> None:
        """Record the call's result."""
        self.answered = True
        self.output = output
        self.source = source
        self.error = error


class Message(Record):
    """One message of a conversation. A tool's result is kept in the call that it answers, where that is known."""

    role: str
    content: str | list[Any] | None = None
    reasoning: str = ""
    """What a model thought before it answered. It is kept for people to read, and is never graded."""
    tool_calls: list[ToolCall] | None = None
    subagent: str | None = None
    """The id of the call that started the subagent whose message this is."""
    part: str | None = None
    """The step of a flow that wrote it."""
    aside: bool = False
    """Whether Evalwright put it in, as it does peer standings, so that it is no turn of the user's."""

    @property
    def text(self) -> str:
        return text_of(self.content)

    def with_reasoning_apart(self) -> "Message":
        """A copy of an assistant's message with its `<think>` text moved to `reasoning`, or itself if it has none."""
        if self.role != "assistant":
            return self
        text = self.text
        answer, thought = split_reasoning(text)
        if answer == text:
            return self
        content: str | list[Any] = answer
        if isinstance(self.content, list):
            attachments = [part for part in self.content if not text_of([part])]
            content = [{"type": "text", "text": answer}, *attachments]
        return self.model_copy(update={"content": content}).with_thought(thought)

    def with_thought(self, thought: str) -> "Message":
        """A copy with this added to its reasoning, or itself if the reasoning has it already."""
        if thought in self.reasoning:
            return self
        return self.model_copy(update={"reasoning": f"{self.reasoning}\n\n{thought}".strip()})


def text_of(content: Any) -> str:
    """The text of a message whose content may be a list of parts."""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def attachment_part(path: str) -> dict[str, Any]:
    """The part of a message that stands for one of its test's attachments."""
    return {"type": "attachment", "path": path}


def attached_path(part: Any) -> str | None:
    """The path of the attachment that a message's part stands for. None for any other part."""
    is_attachment = isinstance(part, dict) and part.get("type") == "attachment" and isinstance(part.get("path"), str)
    return part["path"] if is_attachment else None


def replace_attachments(
    messages: list[dict[str, Any]], replacement: Callable[[dict[str, Any]], list[Any]]
) -> list[dict[str, Any]]:
    """The messages with other parts in place of each attachment's. One that is left with only text is plain text."""
    changed = []
    for message in messages:
        content = message.get("content")
        if not isinstance(content, list) or not any(map(attached_path, content)):
            changed.append(message)
            continue
        parts = []
        for part in content:
            parts += replacement(part) if attached_path(part) else [part]
        is_text = all(text_of([part]) for part in parts)
        changed.append(message | {"content": text_of(parts) if is_text else parts})
    return changed


def split_reasoning(text: str) -> tuple[str, str]:
    """A model's text as (answer, reasoning). Text without reasoning comes back unchanged.

    Reasoning only ever comes before the answer. It is a `<think>` block at the very start, which takes the rest of the
    text if it is never closed. Some chat templates put the opening tag in the prompt, so it is also the text before a
    lone `</think>`, unless that tag is in code, in quotes or in the middle of a sentence.
    """
    if THINK_TAG_END not in text:
        return text, ""
    thoughts = []
    while (parts := _leading_thought(text)) is not None:
        thought, rest = parts
        thoughts.append(thought.strip())
        text = rest.lstrip()
    return text, "\n\n".join(filter(None, thoughts))


def ends_in_reasoning(text: str) -> bool:
    """Whether a text stops inside a `<think>` block, as a reply does that was cut before its answer."""
    if _THINK_OPEN not in text or text.rstrip().endswith(_THINK_CLOSE):
        return False
    answer, _ = split_reasoning(text)
    return not answer


def _leading_thought(text: str) -> tuple[str, str] | None:
    """The reasoning that the text starts with and the rest, or None if it starts with the answer."""
    stripped = text.lstrip()
    if stripped.startswith(_THINK_OPEN):
        block = stripped.removeprefix(_THINK_OPEN)
        thought, _, rest = block.partition(_THINK_CLOSE)
        return thought, rest
    before, tag, after = text.partition(_THINK_CLOSE)
    if not tag or _THINK_OPEN in before or _is_mention(before, after):
        return None
    return before, after


def _is_mention(before: str, after: str) -> bool:
    """Whether a tag between these two texts is part of what is being said."""
    if not before.strip() and not after.strip():
        return True
    line_before = _ESCAPE.sub("__", before.rpartition("\n")[2])
    line_after = after.partition("\n")[0]
    is_quoted = any(line_before.count(mark) % 2 and mark in line_after for mark in '"`')
    is_in_sentence = _LEADS_INTO_TAG.search(line_before) or _GOES_ON_AFTER_TAG.match(line_after)
    return is_quoted or bool(is_in_sentence) or _ends_in_fence(before)


def _ends_in_fence(text: str) -> bool:
    opened = ""
    for fence in _FENCE.findall(text):
        if not opened:
            opened = fence
        elif fence.startswith(opened):
            opened = ""
    return bool(opened)


def read_messages(raw: Any) -> list[Message]:
    """Read a conversation, folding each tool message into the call that it answers.

    Logs reuse call ids, so a result goes to the latest unanswered call with its id.
    """
    if not isinstance(raw, list):
        raise Refusal(f"should be a list of messages, got {quote(raw)}")
    messages: list[Message] = []
    unanswered_by_turn: list[list[ToolCall]] = []
    for index, item in enumerate(raw):
        with located(f"message {index}"):
            message = read_message(item)
        call = _pop_answered_call(unanswered_by_turn, item) if message.role == "tool" else None
        if call is not None:
            call.answered = True
            call.output = message.content
            continue
        messages.append(message)
        if message.tool_calls:
            unanswered_by_turn.append([call for call in message.tool_calls if not call.answered])
    return messages


def _pop_answered_call(unanswered_by_turn: list[list[ToolCall]], result: dict[str, Any]) -> ToolCall | None:
    """Remove and return the call that a tool message answers, looking in the latest turn first."""
    call_id = result.get("tool_call_id")
    name = result.get("name")
    for calls in reversed(unanswered_by_turn):
        if call_id:
            for index in reversed(range(len(calls))):
                if calls[index].id == str(call_id):
                    return calls.pop(index)
        else:
            # Without ids, the results of one turn come in the order of its calls.
            for index, call in enumerate(calls):
                if name is None or name == call.tool:
                    return calls.pop(index)
    return None


def read_message(raw: Any) -> Message:
    """Read one message in the OpenAI format. A model's refusal counts as its content."""
    if not isinstance(raw, dict) or "role" not in raw:
        raise Refusal(f"should be an object with role and content, got {quote(raw)}")
    if raw["role"] not in ROLES:
        raise Refusal(f"unknown role {quote(raw['role'])}. {suggest(str(raw['role']), ROLES)}")
    if "content" not in raw and not raw.keys() & {"tool_calls", "refusal"}:
        raise Refusal(f"has no content, only {', '.join(raw)}")
    content = raw.get("content")
    if content is None:
        content = raw.get("refusal")
    if not isinstance(content, str | list | None):
        content = jsontext.as_text(content)
    calls = raw.get("tool_calls")
    return Message(role=raw["role"], content=content, tool_calls=read_calls(calls) if calls else None)


def read_calls(raw: Any) -> list[ToolCall]:
    """Read calls written as {tool, arguments, output?} or in the OpenAI format."""
    if not isinstance(raw, list):
        raise Refusal(f"tool_calls should be a list, got {quote(raw)}")
    return [_read_call(item) for item in raw]


def _read_call(raw: Any) -> ToolCall:
    # The OpenAI format has the name and the arguments one level down.
    function = raw.get("function", raw) if isinstance(raw, dict) else None
    name = function.get("tool", function.get("name")) if isinstance(function, dict) else None
    if function is None or not isinstance(name, str) or not name:
        raise Refusal(f"a tool call should be {{tool, arguments}}, got {quote(raw)}")
    arguments = function.get("arguments")
    if arguments in (None, ""):
        arguments = {}
    elif isinstance(arguments, str):
        # Arguments that are not JSON stay as text, for a grader to report.
        with suppress(Refusal):
            arguments = jsontext.loads(arguments)
    call_id = None if raw.get("id") is None else str(raw["id"])
    return ToolCall(tool=name, arguments=arguments, id=call_id, answered="output" in raw, output=raw.get("output"))


def without_system_prompt(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The messages after the system and developer messages that they open with."""
    return list(itertools.dropwhile(lambda message: message["role"] in SYSTEM_ROLES, messages))
