"""OpenInference's attributes, as those of OpenTelemetry's GenAI conventions."""

from evalwright.formats.fields import Json, object_of, parsed, text
from evalwright.formats.logs.app_messages import as_messages, call_arguments
from evalwright.formats.logs.traces.attributes import APP_INPUT, APP_OUTPUT, numbered, under

KIND = "openinference.span.kind"
_RENAMED = {
    "llm.model_name": "gen_ai.response.model",
    "llm.provider": "gen_ai.provider.name",
    "llm.token_count.prompt": "gen_ai.usage.input_tokens",
    "llm.token_count.completion": "gen_ai.usage.output_tokens",
    "llm.token_count.prompt_details.cache_read": "gen_ai.usage.cache_read.input_tokens",
    "llm.token_count.prompt_details.cache_write": "gen_ai.usage.cache_creation.input_tokens",
    "llm.token_count.completion_details.reasoning": "gen_ai.usage.reasoning.output_tokens",
    "llm.cost.total": "gen_ai.usage.cost",
    "embedding.model_name": "gen_ai.request.model",
}
_ROLES = {"tool-call": "assistant", "tool-response": "tool"}
"""The roles that smolagents adds."""


def as_genai(attributes: Json) -> Json:
    """The GenAI attributes that a span lacks. There are none unless it is OpenInference's."""
    kind = (text(attributes, KIND) or "").upper()
    if kind not in _KINDS:
        return {}
    renamed = {new: attributes[old] for old, new in _RENAMED.items() if old in attributes}
    converted = renamed | _KINDS[kind](attributes)
    return {key: value for key, value in converted.items() if key not in attributes}


def _model_call(attributes: Json) -> Json:
    sent = [_message(fields, "user") for fields in numbered(attributes, "llm.input_messages")]
    received = [_message(fields, "assistant") for fields in numbered(attributes, "llm.output_messages")]
    finish_reason = text(attributes, "llm.finish_reason")
    converted = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": sent or as_messages(parsed(attributes.get("input.value"))),
        "gen_ai.output.messages": _as_one_reply(received),
        "gen_ai.response.finish_reasons": [finish_reason] if finish_reason else None,
        "gen_ai.tool.definitions": [parsed(tool.get("tool.json_schema")) for tool in numbered(attributes, "llm.tools")],
    }
    # A completion has plain text in place of messages.
    if attributes.get("input.mime_type") != "application/json":
        converted["gen_ai.prompt"] = attributes.get("input.value")
    if attributes.get("output.mime_type") != "application/json":
        converted["gen_ai.completion"] = attributes.get("output.value")
    return converted


def _message(flattened: Json, default_role: str) -> Json:
    fields = under(flattened, "message.")
    role = text(fields, "role") or default_role
    parts = [_part(under(part, "message_content.")) for part in numbered(fields, "contents")]
    calls = [under(call, "tool_call.") for call in numbered(fields, "tool_calls")]
    if "function_call_name" in fields:
        calls.append(
            {
                "function.name": fields["function_call_name"],
                "function.arguments": fields.get("function_call_arguments_json"),
            }
        )
    return {
        "role": _ROLES.get(role, role),
        "content": parts or fields.get("content"),
        "tool_call_id": fields.get("tool_call_id"),
        "tool_calls": [under(call, "function.") | {"id": call.get("id")} for call in calls],
    }


def _part(fields: Json) -> Json:
    if url := text(fields, "image.image.url", "image.url"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "reasoning" if fields.get("type") == "reasoning" else "text", "text": fields.get("text")}


def _as_one_reply(messages: list[Json]) -> list[Json]:
    """The Responses API's reasoning, text and calls are listed as messages of their own, and so are several choices."""
    calls = [call for message in messages for call in message["tool_calls"]]
    contents = [message["content"] for message in messages if message["content"]]
    with_text = [content for content in contents if isinstance(content, str) or content[-1]["type"] != "reasoning"]
    content = next(iter(with_text or contents), None)
    return [{"role": "assistant", "content": content, "tool_calls": calls}] if messages else []


def _tool_call(attributes: Json) -> Json:
    output = attributes.get("output.value")
    # LangChain records the whole message that holds a result.
    dumped = object_of(parsed(output))
    message = object_of(dumped.get("data") or dumped.get("kwargs")) or dumped
    is_message = "tool_call_id" in message and "content" in message
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": attributes.get("tool.name"),
        "gen_ai.tool.call.id": message["tool_call_id"] if is_message else text(attributes, "tool_call.id", "tool.id"),
        "gen_ai.tool.call.arguments": call_arguments(attributes.get("input.value")),
        "gen_ai.tool.call.result": message["content"] if is_message else output,
    }


def _search(attributes: Json) -> Json:
    found = numbered(attributes, "retrieval.documents") or numbered(attributes, "reranker.output_documents")
    documents = [{"id": item.get("document.id"), "text": item.get("document.content")} for item in found]
    return {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}


def _step(attributes: Json) -> Json:
    return {
        "gen_ai.operation.name": "invoke_workflow",
        APP_INPUT: attributes.get("input.value"),
        APP_OUTPUT: attributes.get("output.value"),
    }


_KINDS = {
    "LLM": _model_call,
    "TOOL": _tool_call,
    "RETRIEVER": _search,
    "RERANKER": _search,
    "EMBEDDING": lambda attributes: {"gen_ai.operation.name": "embeddings"},
    "AGENT": _step,
    "CHAIN": _step,
}
