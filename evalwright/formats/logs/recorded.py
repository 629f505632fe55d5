"""The answer in a record that has our field names: its transcript, what it used, and its verdict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.messages import SYSTEM_ROLES, Message, read_calls, read_messages
from evalwright.core.spec import decoded
from evalwright.core.text import quote
from evalwright.core.transcript import Passage, Transcript
from evalwright.formats.fields import parsed_literal
from evalwright.formats.logs.numbers import read_number
from evalwright.formats.mapping import MessageReader, read_conversation
from evalwright.formats.passages import read_context

_VERDICT_WORDS: dict[str | None, bool | None] = {
    **dict.fromkeys(("true", "pass", "passed", "yes"), True),
    **dict.fromkeys(("false", "fail", "failed", "no"), False),
    "": None,
}
_LIST_STARTS = ("['", '["', "[{")
_MAX_AMOUNT = 1e12


@dataclass(frozen=True)
class RecordedAnswer:
    """What a record says that the agent did, and the verdict that it was given."""

    transcript: Transcript
    passed: bool | None
    repetition: int | None


def history_length(messages: list[Message], prompt: list[dict[str, Any]]) -> int | None:
    """How many of the messages are a test's own history, system messages aside. None if they do not start with it."""
    history = [_gist(message) for message in read_messages(prompt) if message.role not in SYSTEM_ROLES]
    positions = [index for index, message in enumerate(messages) if message.role not in SYSTEM_ROLES]
    positions = positions[: len(history)]
    if history and [_gist(messages[index]) for index in positions] == history:
        return positions[-1] + 1
    return None


class _Gist(NamedTuple):
    """What two copies of a message must share, however each was logged."""

    role: str
    text: str
    tools: list[str]


def _gist(message: Message) -> _Gist:
    return _Gist(message.role, message.text.strip(), [call.tool for call in message.tool_calls or ()])


def recorded(
    fields: dict[str, Any], prompt: list[dict[str, Any]], read: MessageReader = read_messages
) -> RecordedAnswer:
    """The answer in a record's fields. `prompt` is the messages of its test, and `read` reads its `transcript`."""
    transcript = _transcript(fields, prompt, read)
    cost_usd = _amount(fields, "cost_usd")
    prompt_tokens = _whole_number(fields, "prompt_tokens")
    completion_tokens = _whole_number(fields, "completion_tokens")
    transcript.usage.add_call(cost_usd, prompt_tokens, completion_tokens)
    transcript.context = read_logged_context(fields.get("context"))
    transcript.latency_ms = _amount(fields, "latency_ms")
    transcript.model = fields["model"] if isinstance(fields.get("model"), str) else None
    return RecordedAnswer(transcript, _verdict(fields.get("passed")), _whole_number(fields, "repetition"))


def _transcript(fields: dict[str, Any], prompt: list[dict[str, Any]], read: MessageReader) -> Transcript:
    """A transcript from the most that a record has: all the messages, the output and calls, or only a verdict."""
    transcript = Transcript()
    output = None if fields.get("output") is None else jsontext.as_text(fields["output"])
    if fields.get("transcript") is not None:
        transcript.messages, opening_length = read_conversation(fields["transcript"], read)
        transcript.prompt_length = max(opening_length, history_length(transcript.messages, prompt) or 0)
        replies = [message.text for message in transcript.own_messages if message.role == "assistant"]
        last_reply = next(filter(None, reversed(replies)), "")
        transcript.output = last_reply if output is None else output
        transcript.reports_tools = True
    elif "output" in fields or fields.get("tool_calls") is not None:
        calls = None if fields.get("tool_calls") is None else read_calls(decoded(fields["tool_calls"]))
        transcript.begin(read_messages(prompt))
        transcript.output = output or ""
        transcript.reports_tools = calls is not None
        transcript.messages.append(Message(role="assistant", content=output, tool_calls=calls or None))
    elif fields.get("passed") is not None:
        transcript.begin(read_messages(prompt))
        transcript.verdict_only = True
    else:
        raise Refusal('has no output. Map one, such as {"output": "completion"}, or map transcript.')
    return transcript


def read_logged_context(value: Any) -> list[Passage] | None:
    """A record's passages. A cell may hold their list as text, and any other text is one passage."""
    if value is None:
        return None
    with located("context"):
        passages = parsed_literal(value)
        if isinstance(passages, str) and passages.startswith(_LIST_STARTS):
            raise Refusal(f"{quote(passages)} is a list in neither JSON's notation nor Python's")
        return read_context([passages] if isinstance(passages, str) else passages)


def _verdict(value: Any) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    word = value.strip().lower() if isinstance(value, str) else None
    if word in _VERDICT_WORDS:
        return _VERDICT_WORDS[word]
    number = read_number(value, "passed")
    if number not in (0, 1):
        raise Refusal(f"passed should be true or false, pass or fail, yes or no, or 1 or 0, got {quote(value)}")
    return bool(number)


def _amount(fields: dict[str, Any], field: str) -> float | None:
    value = fields.get(field)
    if value is None or value == "":
        return None
    number = read_number(value, field)
    if number is None or not 0 <= number < _MAX_AMOUNT:
        raise Refusal(f"{field} should be a number, 0 or more, got {quote(value)}")
    return number


def _whole_number(fields: dict[str, Any], field: str) -> int | None:
    value = _amount(fields, field)
    if value is not None and not value.is_integer():
        raise Refusal(f"{field} should be a whole number, got {value}")
    return None if value is None else int(value)
