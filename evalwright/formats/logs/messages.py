"""The ways that providers and tracers write a conversation, all turned into OpenAI chat messages."""

from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.messages import Message, read_messages, text_of
from evalwright.core.text import quote
from evalwright.formats.fields import Json, object_of, objects_of, parsed, text
from evalwright.formats.replies.responses import name_and_arguments

FAILED = "is_error"
"""The key that marks a tool's message as a failure. It is not OpenAI's, so `sendable` takes it off."""
_REASONING = "reasoning"
"""The key of an assistant's reasoning, which `sendable` also takes off."""
_ROLES = {"function": "tool", "model": "assistant", "bot": "assistant", "human": "user"}
_SPEAKERS = ("system", "developer", "user", "assistant")
_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call")
_RESULT_BLOCKS = ("tool_result", "tool_call_response")
_SKIPPED_ITEMS = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "compaction")
_CALL_ITEMS = ("_call", "_call_output")


def to_chat(items: Any, *, skip_unknown: bool = False) -> list[Json]:
    """Chat messages from OpenAI's messages or Responses items, Anthropic's messages, or OpenTelemetry's.

    An item of an unknown type is refused, unless `skip_unknown` is set.
    """
    if not isinstance(items, list):
        raise Refusal(f"should be a list of messages, got {quote(items)}")
    messages: list[Json] = []
    thoughts: list[str] = []
    for index, item in enumerate(items):
        if _is_plain_text(item) and not thoughts:
            messages.append(dict(item))
            continue
        with located(f"message {index}"):
            if not isinstance(item, dict) or not text(item, "role", "type"):
                raise Refusal(f"should be an object with role and content, got {quote(item)}")
            if is_unknown_item(item):
                if skip_unknown:
                    continue
                raise Refusal(f"an item of type {quote(item['type'])} cannot be read")
            # A call joins the assistant's message before it, if there is one.
            first_changed = len(messages) if text(item, "role") else max(len(messages) - 1, 0)
            if text(item, "role"):
                messages += _convert_message(item)
            elif item["type"].endswith(_CALL_ITEMS):
                _add_call_item(messages, item)
            thoughts += _thoughts(item)
            if item.get("type") != "reasoning":
                _give_thoughts(messages[first_changed:], thoughts)
                thoughts = []
    return messages


def _is_plain_text(item: Any) -> bool:
    """Whether it is a chat message of only a role and a text, as most are."""
    if not isinstance(item, dict) or item.keys() != {"role", "content"}:
        return False
    return item["role"] in _SPEAKERS and isinstance(item["content"], str)


def is_unknown_item(item: Json) -> bool:
    """Whether it is an item of the Responses API of a type that is not known."""
    kind = text(item, "type")
    if kind is None or text(item, "role"):
        return False
    return kind != "reasoning" and kind not in _SKIPPED_ITEMS and not kind.endswith(_CALL_ITEMS)


def unknown_types(items: Any) -> list[str]:
    """The types of the items that `to_chat` skips."""
    return [item["type"] for item in objects_of(items) if is_unknown_item(item)]


def _thoughts(item: Json) -> list[str]:
    """The reasoning in a message or in a reasoning item."""
    if item.get("type") == "reasoning":
        return [text_of([part]) for part in objects_of(item.get("content")) or objects_of(item.get("summary"))]
    if plain := text(item, "reasoning_content", "reasoning"):
        return [plain]
    blocks = objects_of(_first_present(item, "parts", "content"))
    thinking = [block for block in blocks if _type_of(block) in _THINKING_BLOCKS]
    return [text_of(_first_present(block, "thinking", "text", "content")) for block in thinking]


def _give_thoughts(messages: list[Json], thoughts: list[str]) -> None:
    """Add reasoning to the first of these messages that is the assistant's."""
    message = next((message for message in messages if message["role"] == "assistant"), None)
    if message and any(thoughts):
        message[_REASONING] = "\n\n".join(filter(None, [message.get(_REASONING), *thoughts]))


def _first_present(fields: Json, *keys: str) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _convert_message(raw: Json) -> list[Json]:
    """A message as chat messages. It becomes several if it has tool results among its blocks."""
    written_role: str = raw["role"]
    role = _ROLES.get(written_role, written_role)
    content = _first_present(raw, "parts", "content")
    if role == "tool" and not any(map(_is_result_block, objects_of(content))):
        message = result(_first_present(raw, "tool_call_id", "id"), content, failed=raw.get(FAILED) is True)
        if isinstance(raw.get("name"), str):
            message["name"] = raw["name"]
        return [message]
    messages: list[Json] = []
    parts: list[Any] = []
    calls: list[Json] = []
    for block in _blocks(raw.get("refusal") if content is None else content):
        kind = _type_of(block)
        if _is_result_block(block):
            if parts or calls:
                messages.append(_chat_message(role, parts, calls))
            parts = []
            calls = []
            call_id = _first_present(block, "tool_use_id", "id")
            output = _first_present(block, "content", "response", "result", kind)
            messages.append(result(call_id, output, failed=block.get(FAILED) is True))
        elif kind in _CALL_BLOCKS:
            arguments = _first_present(block, "input", "arguments", kind)
            calls.append(call(block.get("id"), block.get("name"), arguments))
        elif kind not in _THINKING_BLOCKS:
            parts.append(_part(block))
    calls += _listed_calls(raw)
    if parts or calls or not messages:
        messages.append(_chat_message(role, parts, calls))
    return messages


def _blocks(content: Any) -> list[Any]:
    if content is None:
        return []
    return content if isinstance(content, list) else [jsontext.as_text(content)]


def _is_result_block(block: Any) -> bool:
    return _type_of(block).endswith(_RESULT_BLOCKS)


def _listed_calls(raw: Json) -> list[Json]:
    """The calls that a message has beside its content, as OpenAI writes them."""
    listed = parsed(raw.get("tool_calls"))
    if not listed:
        listed = [raw["function_call"]] if raw.get("function_call") else []
    if not isinstance(listed, list):
        raise Refusal(f"tool_calls should be a list, got {quote(listed)}")
    calls = []
    for item in map(object_of, listed):
        function = object_of(item.get("function") or item.get("custom")) or item
        name = _first_present(function, "name", "tool")
        tool_call = call(item.get("id"), name, _first_present(function, "arguments", "input"))
        if "output" in item:
            tool_call["output"] = item["output"]
        calls.append(tool_call)
    return calls


def _add_call_item(messages: list[Json], item: Json) -> None:
    """Add an item of the Responses API that is a tool call or its result."""
    kind = item["type"]
    call_id = _first_present(item, "call_id", "id")
    if kind.endswith("_call_output"):
        messages.append(result(call_id, item.get("output")))
    else:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
        messages[-1].setdefault("tool_calls", []).append(call(call_id, *name_and_arguments(item)))
        if "call_id" not in item and kind != "function_call":
            # The provider ran this tool, and the item holds its result.
            output = next((item[key] for key in ("error", "output", "results", "outputs") if item.get(key)), "")
            failed = bool(item.get("error")) or item.get("status") == "failed"
            messages.append(result(call_id, output, failed=failed))


def _type_of(block: Any) -> str:
    return str(object_of(block).get("type"))


def _chat_message(role: str, parts: list[Any], calls: list[Json]) -> Json:
    content: Any = parts
    if all(_type_of(part) == "text" for part in parts):
        # A model's blocks are pieces of one text, cut at citations. A prompt's blocks are paragraphs.
        separator = "" if role == "assistant" else "\n"
        content = separator.join(part["text"] for part in parts)
    if calls:
        return {"role": role, "content": content or None, "tool_calls": calls}
    return {"role": role, "content": content}


def _part(block: Any) -> Any:
    """A block as a part of a chat message. One that is neither text nor an image stays as it is."""
    if not isinstance(block, dict):
        return {"type": "text", "text": jsontext.as_text(block)}
    if _type_of(block) in _TEXT_BLOCKS:
        value = next((block[key] for key in ("text", "content", "refusal") if block.get(key) is not None), "")
        return {"type": "text", "text": jsontext.as_text(value)}
    if url := _image_url(block):
        return {"type": "image_url", "image_url": {"url": url}}
    return block


def _image_url(block: Json) -> Any:
    """The URL of an image block of Anthropic's, of the Responses API or of OpenTelemetry's."""
    kind = _type_of(block)
    if kind == "image":
        source = object_of(block.get("source"))
        return f"data:{source.get('media_type')};base64,{source['data']}" if "data" in source else source.get("url")
    if kind == "input_image":
        return block.get("image_url")
    if block.get("modality") == "image":
        return f"data:{block.get('mime_type')};base64,{block.get('content')}" if kind == "blob" else block.get("uri")
    return None


def call(call_id: Any, name: Any, arguments: Any) -> Json:
    """A tool call, as a chat message lists it."""
    if not isinstance(name, str) or not name:
        raise Refusal(f"a tool call should have a name, got {quote(name)}")
    tool_call: Json = {} if call_id is None else {"id": str(call_id).strip()}
    function = {"name": name, "arguments": jsontext.as_text({} if arguments is None else arguments)}
    return tool_call | {"type": "function", "function": function}


def result(call_id: Any, output: Any, *, failed: bool = False) -> Json:
    """A tool's result, as a chat message. The bytes of images and documents are left out."""
    blocks = objects_of(output)
    if blocks and all(_type_of(block) in _TEXT_BLOCKS for block in output):
        output = "\n".join(_part(block)["text"] for block in blocks)
    elif any("source" in block and _type_of(block) in ("image", "document") for block in blocks):
        output = [{key: value for key, value in block.items() if key != "source"} for block in blocks]
    message: Json = {"role": "tool", "content": "" if output is None else jsontext.as_text(output)}
    if call_id is not None:
        message["tool_call_id"] = str(call_id).strip()
    if failed:
        message[FAILED] = True
    return message


def end_of_last(messages: list[Json], role: str) -> int:
    """The position just after the last message of a role, or 0 if there is none."""
    return max((index + 1 for index, message in enumerate(messages) if message["role"] == role), default=0)


def sendable(messages: list[Json]) -> list[Json]:
    """The messages without our own keys, so that they can be sent to a provider."""
    return [{key: value for key, value in message.items() if key not in (FAILED, _REASONING)} for message in messages]


def read_chat(messages: list[Json]) -> list[Message]:
    """Chat messages as a transcript's, with their reasoning, and with the calls that failed marked."""
    converted = read_messages(messages)
    replies = (item for item in messages if item["role"] == "assistant")
    thoughts = (text(item, _REASONING, "reasoning_content") or "" for item in replies)
    for message in converted:
        if message.role == "assistant":
            message.reasoning = next(thoughts)
    if failures := [(item.get("tool_call_id"), item.get("content")) for item in messages if item.get(FAILED) is True]:
        for message in converted:
            for tool_call in message.tool_calls or ():
                tool_call.error |= (tool_call.id, tool_call.output) in failures
    return converted


def declarations(tools: Any) -> list[Json]:
    """The functions that a request offered. A provider's own tools have no schema, and are left out."""
    by_name: dict[str, Json] = {}
    for tool in objects_of(parsed(tools)):
        function = object_of(tool.get("function")) or tool
        name = function.get("name")
        schema = parsed(_first_present(function, "parameters", "input_schema"))
        if isinstance(name, str) and (schema or tool.get("type", "function") == "function"):
            fields = {"name": name, "description": function.get("description"), "parameters": schema}
            by_name[name] = {key: value for key, value in fields.items() if value}
    return list(by_name.values())
