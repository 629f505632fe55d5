"""Telling whether two requests are identical, and where they first differ if they are not."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from evalwright.core import jsontext
from evalwright.core.calls.recorded_calls import Fingerprint
from evalwright.core.errors import some
from evalwright.core.text import clip
from evalwright.formats.fields import Json, object_of, objects_of, text
from evalwright.gateway.exchanges import Request
from evalwright.gateway.forwarding import is_credential
from evalwright.gateway.mocks.dialects import DIALECTS
from evalwright.gateway.streams import gemini

# These say how a reply is sent or whom it is filed under, and often hold a random id.
_IGNORED_FIELDS = frozenset(("stream", "stream_options", "prompt_cache_key", "user", "safety_identifier", "metadata"))
_HEADERS_THAT_COUNT = ("anthropic-version", "anthropic-beta", "openai-beta")
_TOOLS_WITH_STATE = ("mcp", "file_search")
_ADDRESS = "(address)"
_HEADERS = "(headers)"
_SYSTEM_PROMPT = "the system prompt"
_PLACES_BY_FIELD = {
    "model": "the model",
    _ADDRESS: "the provider's address",
    "system": _SYSTEM_PROMPT,
    "instructions": _SYSTEM_PROMPT,
    "systemInstruction": _SYSTEM_PROMPT,
    "tools": "the tools",
    _HEADERS: "the API's version or beta headers",
}
_SHORT_HASH_CHARS = 4
_NAME_CHARS = 80
_CACHED_CHARS = 50_000


def fingerprint(request: Request) -> Fingerprint:
    """A request's hashes. The order of keys counts inside its fields, since a model reads a schema in that order."""
    history_key = DIALECTS[request.api].history_key if request.api else None
    fields = {name: value for name, value in request.body.items() if name not in _IGNORED_FIELDS}
    items = [_hash_item(item) for item in _items(request)]
    if history_key:
        fields.pop(history_key, None)
    hashes = {name: _hash(value) for name, value in fields.items()}
    hashes[_ADDRESS] = _address_hash(request.url)
    if headers := {name: request.headers[name] for name in _HEADERS_THAT_COUNT if name in request.headers}:
        hashes[_HEADERS] = _hash(headers)
    return Fingerprint(
        key=jsontext.digest([hashes, items]),
        fields={name: whole[:_SHORT_HASH_CHARS] for name, whole in hashes.items()},
        items=" ".join(whole[:_SHORT_HASH_CHARS] for whole in items),
    )


def rests_on_provider_state(request: Request) -> bool:
    """Whether its reply depends on something that the request only names, and that can change unseen."""
    body = request.body
    if body.get("conversation") or body.get("background") or body.get("mcp_servers"):
        return True
    stored_prompt = object_of(body.get("prompt"))
    if stored_prompt and not stored_prompt.get("version"):
        return True
    return any(tool.get("type") in _TOOLS_WITH_STATE or "fileSearch" in tool for tool in objects_of(body.get("tools")))


def distance(asked: Fingerprint, recorded: Fingerprint) -> int:
    """In how many fields and items two requests differ."""
    return len(_changed_fields(asked, recorded)) + len(_changed_items(asked, recorded))


def place_of_difference(request: Request, asked: Fingerprint, recorded: Fingerprint, tools: Mapping[str, str]) -> str:
    """The first part of a request that differs from a recorded one. `tools` has the tool of each call's id."""
    if fields := _changed_fields(asked, recorded):
        known = (place for name, place in _PLACES_BY_FIELD.items() if name in fields)
        return next(known, f"the field {clip(fields[0], _NAME_CHARS)}")
    items = _items(request)
    positions = _changed_items(asked, recorded)
    if positions and positions[0] < len(items):
        return _describe_item(object_of(items[positions[0]]), tools)
    return "the conversation"


def _hash(value: Any) -> str:
    if isinstance(value, str) and len(value) <= _CACHED_CHARS:
        return _text_hash(value)
    return jsontext.digest_bytes(jsontext.dumps(value).encode())


@functools.lru_cache(maxsize=256)
def _text_hash(text: str) -> str:
    return jsontext.digest_bytes(jsontext.dumps(text).encode())


@functools.lru_cache(maxsize=256)
def _text_message_hash(role: str, content: str) -> str:
    return _hash({"role": role, "content": content})


def _hash_item(item: Any) -> str:
    """The order of keys in a turn of the model's follows from how it was streamed, so there it does not count."""
    fields = object_of(item)
    role = fields.get("role")
    if role in ("assistant", "model"):
        return jsontext.digest(item)
    content = fields.get("content")
    # Every request repeats the system prompt and the user's earlier turns.
    is_short_text = isinstance(content, str) and len(content) <= _CACHED_CHARS
    if is_short_text and isinstance(role, str) and list(fields) == ["role", "content"]:
        return _text_message_hash(role, content)
    return _hash(item)


def _items(request: Request) -> list[Any]:
    """A request's conversation, with the model's turns as they would be however their streams were cut into pieces."""
    items: list[Any] = []
    for item in DIALECTS[request.api].history(request.body) if request.api else ():
        role = object_of(item).get("role")
        if role == "assistant":
            items.append({name: value for name, value in item.items() if value})
        elif role == "model":
            _add_gemini_turn(items, item)
        else:
            items.append(item)
    return items


def _add_gemini_turn(items: list[Any], turn: Json) -> None:
    """Add a turn of the model's, or join it to the last. Google's SDK keeps one for each piece of a stream."""
    if not items or object_of(items[-1]).get("role") != "model":
        items.append({"role": "model", "parts": []})
    for part in objects_of(turn.get("parts")):
        if part != {"text": ""}:
            gemini.add_part(items[-1]["parts"], dict(part))


@functools.lru_cache(maxsize=256)
def _address_hash(url: str) -> str:
    """The hash of a URL without its credentials, and without what asks for a stream."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    path = parts.path.replace(":streamGenerateContent", ":generateContent").replace(":streamRawPredict", ":rawPredict")
    query = sorted((name, value) for name, value in parse_qsl(parts.query) if name != "alt" and not is_credential(name))
    return _hash([host, path, query])


def _changed_fields(asked: Fingerprint, recorded: Fingerprint) -> list[str]:
    return [name for name in asked.fields | recorded.fields if asked.fields.get(name) != recorded.fields.get(name)]


def _changed_items(asked: Fingerprint, recorded: Fingerprint) -> list[int]:
    pairs = itertools.zip_longest(asked.items.split(), recorded.items.split())
    return [position for position, (new, old) in enumerate(pairs) if new != old]


def _describe_item(item: Json, tools: Mapping[str, str]) -> str:
    if names := _tools_answered(item, tools):
        return f"the result of {clip(some(names), _NAME_CHARS)}"
    role = item.get("role")
    if role in ("system", "developer"):
        return _SYSTEM_PROMPT
    return "a message of the user's" if role == "user" else "an earlier reply, as the app sent it back"


def _tools_answered(item: Json, tools: Mapping[str, str]) -> list[str]:
    """The tools whose results an item holds. Anthropic and Gemini put those of parallel calls in one."""
    names = []
    for part in [item, *objects_of(item.get("content")), *objects_of(item.get("parts"))]:
        if response := object_of(part.get("functionResponse")):
            names.append(text(response, "name") or "a tool")
        elif part.get("role") == "tool" or part.get("type") == "tool_result" or "output" in part:
            names.append(tools.get(text(part, "tool_call_id", "tool_use_id", "call_id") or "", "a tool"))
    return list(dict.fromkeys(names))
