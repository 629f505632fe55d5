"""Replies of OpenAI's Chat Completions API, of the servers that follow it, and as litellm normalises them."""

from typing import Any

from evalwright.core.jsontext import as_text
from evalwright.core.messages import text_of
from evalwright.formats.fields import Json, object_of, objects_of, parsed, text
from evalwright.formats.replies import endings
from evalwright.formats.replies.reply import ModelReply
from evalwright.formats.replies.turns import assemble, function_call
from evalwright.formats.replies.usage import read_call

_STATE_KEYS = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "reasoning_items",
    "thinking_blocks",
    "phase",
    "extra_content",
)


def read(body: Json) -> ModelReply:
    choice = _first_choice(body)
    message = object_of(choice.get("message"))
    call = read_call(body)
    call.finish_reason = _finish_reason(choice)
    if _is_only_text(message):
        return assemble(call, content=message["content"], thoughts=(), calls=None, state={})
    extras = object_of(message.get("provider_specific_fields"))
    fields = extras | {key: value for key, value in message.items() if value is not None}
    content, marked_thought = _split_marked_thought(message)
    content, thinking_parts = _split_content(content)
    thoughts = [_reasoning(fields), marked_thought, *thinking_parts]
    if not content and (refusal := text(fields, "refusal")):
        content = refusal
        call.incomplete = "refused"
    if content is None and call.finish_reason in ("end_turn", "STOP"):
        # litellm writes null for the empty text of Anthropic and Gemini.
        content = ""
    state = {key: fields.get(key) for key in _STATE_KEYS}
    if signatures := extras.get("thought_signatures"):
        state["provider_specific_fields"] = {"thought_signatures": signatures}
    return assemble(call, content=content, thoughts=thoughts, calls=_calls(message), state=state)


def error_of_choice(body: Json) -> object:
    """The error that a router puts beside a message when its provider fails in mid-answer."""
    choice = _first_choice(body)
    return choice.get("error") or object_of(choice.get("provider_specific_fields")).get("error")


def _first_choice(body: Json) -> Json:
    choices = objects_of(body.get("choices"))
    return choices[0] if choices else {}


def _is_only_text(message: Json) -> bool:
    """Whether a message has a text, and nothing else to look into. Most are like that."""
    filled = [key for key, value in message.items() if value and key != "role"]
    return filled == ["content"] and isinstance(message["content"], str)


def _finish_reason(choice: Json) -> str | None:
    """The provider's own word where we know it, since litellm and OpenRouter turn many of them into "stop"."""
    reason = _without_category(text(choice, "finish_reason"))
    native = text(choice, "native_finish_reason")
    native = native or text(object_of(choice.get("provider_specific_fields")), "native_finish_reason")
    if native is None or not endings.is_known(native):
        return reason
    is_plain = not endings.fault_for(native) and not endings.incomplete_for(native)
    hides_trouble = is_plain and (endings.fault_for(reason) or endings.incomplete_for(reason))
    return reason if hides_trouble else native


def _without_category(reason: str | None) -> str | None:
    """A finish reason as one word. Gemini's OpenAI endpoint writes two, as in "content_filter: RECITATION"."""
    if reason is None or ": " not in reason:
        return reason
    category, _, cause = reason.partition(": ")
    return cause if endings.is_known(cause) else category


def _split_marked_thought(message: Json) -> tuple[Any, str | None]:
    """A message's content, and apart from it the thought that Gemini's OpenAI endpoint puts first and marks."""
    content = message.get("content")
    is_marked = object_of(object_of(message.get("extra_content")).get("google")).get("thought")
    if not (is_marked and isinstance(content, str) and content.startswith("<thought>")):
        return content, None
    thought, _, answer = content.removeprefix("<thought>").partition("</thought>")
    return answer.lstrip(), thought.strip()


def _split_content(content: Any) -> tuple[str | list[Any] | None, list[str]]:
    """A message's content without the thinking parts that Mistral puts in it, and the text of those."""
    if not isinstance(content, list):
        return None if content is None else as_text(content), []
    thinking = [part for part in objects_of(content) if part.get("type") == "thinking"]
    rest = [part for part in content if part not in thinking]
    is_text = all(object_of(part).get("type", "text") == "text" for part in rest)
    return text_of(rest) if is_text else rest, [text_of(part.get("thinking")) for part in thinking]


def _reasoning(message: Json) -> str:
    """A message's reasoning. Routers give the same text in several fields, so only the first is read."""
    if plain := text(message, "reasoning_content", "reasoning"):
        return plain
    blocks = objects_of(message.get("reasoning_details") or message.get("thinking_blocks"))
    return "\n\n".join(filter(None, (text(block, "text", "summary", "thinking") for block in blocks)))


def _calls(message: Json) -> Any:
    calls = parsed(message.get("tool_calls"))
    if not calls and (legacy := object_of(message.get("function_call"))):
        return [function_call(None, legacy.get("name"), legacy.get("arguments"))]
    return [_as_function(call) for call in calls] if isinstance(calls, list) else calls


def _as_function(call: Any) -> Any:
    """A call of a custom tool, whose input is free text, in the form of a function's."""
    if custom := object_of(object_of(call).get("custom")):
        return function_call(call.get("id"), custom.get("name"), custom.get("input"))
    return call
