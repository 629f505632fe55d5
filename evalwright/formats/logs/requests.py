"""The one reader of a request to a model: Chat Completions, Responses, Anthropic Messages or Gemini."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.formats.fields import Json, camel_keys, object_of, parsed, text
from evalwright.formats.logs import gemini_contents
from evalwright.formats.logs.messages import declarations, to_chat, unknown_types


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """A request to a model, read."""

    messages: list[Json]
    """The conversation as chat messages, with the system prompt first.

    `messages.read_chat` makes a transcript's messages of them, and `messages.sendable` a test's.
    """
    tools: list[Json]
    """The functions on offer, each as {name, description, parameters}."""
    model: str | None = None
    """The model that was asked for. Gemini's API has it in the URL instead."""
    skipped: list[str] = field(default_factory=list)
    """The types of the Responses items that are not known, and were left out."""

    @property
    def ends_with_tool_results(self) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] == "tool"


def is_request(body: Json) -> bool:
    """Whether a body has a conversation where one of the APIs puts it."""
    if isinstance(parsed(body.get("messages")), list) or isinstance(body.get("input"), str | list):
        return True
    return isinstance(body.get("contents"), str | list | dict)


def read_request(body: Json, *, earlier_items: Sequence[object] = ()) -> ModelRequest:
    """Read a request's body, or refuse it.

    `earlier_items` are the items of the stored requests and replies that it goes on from.
    """
    model = text(body, "model")
    if body.get("contents") is not None and body.get("messages") is None:
        return _read_gemini(body, model)
    items = [*earlier_items, *request_items(body)]
    system = body.get("system") or body.get("instructions")
    messages = to_chat([{"role": "system", "content": system}]) if system else []
    messages += to_chat(items, skip_unknown=True)
    skipped = unknown_types(items)
    return ModelRequest(messages, declarations(body.get("tools") or body.get("functions")), model, skipped)


def previous_reply_id(body: Json) -> str | None:
    """The stored reply that a request goes on from: a response of OpenAI's, or a message in a thread of Anthropic's."""
    return text(body, "previous_response_id") or text(object_of(body.get("thread")), "previous_message_id")


def request_items(body: Json) -> list[object]:
    """The messages of a request, or its Responses items, as they are written."""
    items = parsed(body["messages"]) if body.get("messages") is not None else body.get("input")
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise Refusal(f"its messages should be a list, got {quote(items)}")
    return items


def _read_gemini(body: Json, model: str | None) -> ModelRequest:
    # Gemini's SDK takes under `config` what its API has at the top.
    fields = camel_keys(body.get("config")) | camel_keys(body)
    messages = gemini_contents.instruction_to_chat(fields.get("systemInstruction"))
    messages += gemini_contents.contents_to_chat(parsed(fields["contents"]))
    tools = gemini_contents.function_declarations(fields.get("tools"))
    return ModelRequest(messages, tools, model.removeprefix("models/") if model else None)
