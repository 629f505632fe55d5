"""What a judge is shown, and the fences that keep it from being read as instructions."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.messages import Message, ToolCall, attached_path, read_messages
from evalwright.core.transcript import Transcript

_INSTRUCTION_ROLES = ("system", "developer")
_MARK_CHARS = 12


def fenced(material: Mapping[str, str]) -> tuple[str, str]:
    """A mark, and the named texts between tags that bear it.

    The mark comes from a hash of the texts, so that none can close its own fence and equal texts make equal requests.
    """
    mark = jsontext.digest(material)[:_MARK_CHARS]
    while any(mark in text for text in material.values()):
        mark = jsontext.digest(mark)[:_MARK_CHARS]
    blocks = [f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in material.items()]
    return mark, "\n\n".join(blocks)


def opening(test: TestSpec, transcript: Transcript, *, of_step: bool) -> list[Message]:
    """What the agent was asked, in the test's words: its own system prompt and template would give it away."""
    in_test = read_messages(test.case().messages)
    prompt = transcript.messages[: transcript.prompt_length]
    in_transcript = [message for message in prompt if message.role not in _INSTRUCTION_ROLES]
    if in_transcript and (of_step or _is_imported_with_own_opening(transcript, in_test, in_transcript)):
        return in_transcript
    if test.vars and test.input is None and test.messages is None:
        return [Message(role="user", content=jsontext.as_text(test.vars)), *in_test]
    return in_test


def _is_imported_with_own_opening(transcript: Transcript, in_test: list[Message], in_transcript: list[Message]) -> bool:
    """Whether the reply answers another opening than the test's, as imported records that share a name may."""
    if transcript.finish_reason is not None or not in_test or in_test[-1].role in _INSTRUCTION_ROLES:
        return False
    return in_test[-1].text not in in_transcript[-1].text


def own_messages(transcript: Transcript) -> list[Message]:
    """The messages after the opening, without instructions, and without asides such as peer standings."""
    messages = transcript.own_messages
    return [message for message in messages if message.role not in _INSTRUCTION_ROLES and not message.aside]


def dialogue(transcript: Transcript) -> list[Message]:
    """The words exchanged after the opening, up to the user's turn that the last reply answers."""
    turns = [
        Message(role=message.role, content=message.content)
        for message in own_messages(transcript)
        if message.role in ("user", "assistant") and not message.subagent
    ]
    # A recorded conversation may end with the user, who then spoke after the last reply.
    while turns and not _may_be_reply(turns[-1], transcript):
        turns.pop()
    while turns and turns[-1].role != "user":
        turns.pop()
    return [message for message in turns if message.content]


def _may_be_reply(message: Message, transcript: Transcript) -> bool:
    """Whether a message can be the one that the output came from."""
    return message.role == "assistant" and (bool(message.text) or not transcript.output)


def after_opening(transcript: Transcript) -> list[Message]:
    """Everything after the opening, with the output even where no message holds it."""
    messages = own_messages(transcript)
    replies = (message.text for message in messages if message.role == "assistant")
    if transcript.output and transcript.output not in replies:
        messages.append(Message(role="assistant", content=transcript.output))
    return messages


def before_call(transcript: Transcript, call: ToolCall) -> list[Message]:
    """What the agent had seen and done by the time of a call."""
    messages = own_messages(transcript)
    position = next(index for index, message in enumerate(messages) if _makes_call(message, call))
    return messages[:position]


def _makes_call(message: Message, call: ToolCall) -> bool:
    # An agent may make an equal call twice.
    return any(other is call for other in message.tool_calls or ())


def as_input(messages: Sequence[Message]) -> dict[str, str]:
    """Messages as the `input` of a judge's material. A lone message from the user is shown as plain text."""
    if len(messages) == 1 and messages[0].role == "user":
        return {"input": _content_text(messages[0].content)}
    return {"input": as_lines(messages)} if messages else {}


def as_lines(messages: Sequence[Message]) -> str:
    """Messages as one JSON object a line, so that no text can pose as another speaker's turn."""
    return "\n".join(jsontext.as_text(_message_fields(message)) for message in messages)


def _message_fields(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": f"subagent's {message.role}" if message.subagent else message.role}
    # The history in a test may have `<think>` text, as the agent was given it.
    if text := _content_text(message.with_reasoning_apart().content):
        fields["content"] = text
    if message.tool_calls:
        fields["tool_calls"] = [_call_fields(call) for call in message.tool_calls]
    return fields


def _call_fields(call: ToolCall) -> dict[str, Any]:
    fields = {"tool": call.tool, "arguments": call.arguments}
    if call.answered:
        fields["error" if call.error else "result"] = call.output
    return fields


def _content_text(content: str | list[Any] | None) -> str:
    if isinstance(content, list):
        return "".join(map(_part_text, content))
    return content or ""


def _part_text(part: Any) -> str:
    """The text of one part of a message, or a placeholder for an image or a file."""
    fields = part if isinstance(part, dict) else {"text": part}
    if attached_path(part):
        return " [attached file]"
    text = fields.get("text")
    return text if isinstance(text, str) else f"[{fields.get('type', 'attachment')} not shown]"
