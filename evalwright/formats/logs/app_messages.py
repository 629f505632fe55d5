"""The question and the answer in what an app's function was given and returned, as tracers and frameworks dump it."""

from typing import Any

from evalwright.core.jsontext import as_text
from evalwright.core.messages import text_of
from evalwright.formats.fields import Json, object_of, objects_of, parsed, parsed_literal, text
from evalwright.formats.readers.columns import INPUT_NAMES

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
}
_QUESTION_KEYS = ("input", "task", "message", "text", *INPUT_NAMES)
_ANSWER_KEYS = ("output", "answer", "response", "result", "content", "text")


def as_messages(value: Any) -> list[Json] | None:
    """Chat messages from a list of them, which may be LangChain's or Ragas's. None if the value is no such list."""
    items = value.get("messages") if isinstance(value, dict) else value
    if not isinstance(items, list) or not items:
        return None
    messages = [message for message in map(_as_message, items) if message]
    return messages if len(messages) == len(items) else None


def _as_message(item: Any) -> Json | None:
    if isinstance(item, list) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    outer = object_of(item)
    fields = object_of(outer.get("kwargs") or outer.get("data")) or outer
    role = _ROLES.get(text(fields, "role", "type") or text(outer, "type") or "")
    if role is None or fields.keys().isdisjoint(("content", "parts", "tool_calls")):
        return None
    calls = objects_of(fields.get("tool_calls"))
    calls = [call | {"arguments": call["args"]} if "args" in call else call for call in calls]
    return fields | {"role": role, "tool_calls": calls}


def question_in(value: Any) -> list[Json] | None:
    """The messages that an app was asked, or None if it is not clear which part of its input they are."""
    value = parsed_literal(call_arguments(value))
    if messages := as_messages(value):
        return messages
    question = value if isinstance(value, str) else _only_text(object_of(value), _QUESTION_KEYS)
    return [{"role": "user", "content": question}] if question else None


def answer_in(value: Any) -> str | None:
    """The text that an app answered, or None if it is not clear which part of its output that is."""
    value = parsed(value)
    if isinstance(value, str):
        return value
    if messages := as_messages(value) or as_messages([value]):
        return text_of(messages[-1].get("content")) if messages[-1]["role"] == "assistant" else None
    return _only_text(object_of(value), _ANSWER_KEYS)


def call_arguments(value: Any) -> Any:
    """What a function was given, out of the `args` and `kwargs` in which a decorator records it."""
    call = object_of(parsed(value))
    if not isinstance(call.get("args"), list) or not isinstance(call.get("kwargs"), dict):
        return value
    if not call["args"]:
        return call["kwargs"]
    return call["args"][0] if len(call["args"]) == 1 and not call["kwargs"] else value


def whole_message(role: str, value: Any) -> list[Json]:
    """A message that holds all of a value, for when no part of it stands out."""
    return [{"role": role, "content": as_text(value)}]


def _only_text(fields: Json, keys: tuple[str, ...]) -> str | None:
    texts = [fields[key] for key in keys if isinstance(fields.get(key), str)]
    return texts[0] if len(texts) == 1 else None
