"""The attributes of the Vercel AI SDK's telemetry, as those of OpenTelemetry's GenAI conventions."""

from typing import Any

from evalwright.formats.fields import Json, object_of, objects_of, parsed, text

_RENAMED = {
    "ai.model.id": "gen_ai.request.model",
    "ai.response.model": "gen_ai.response.model",
    "ai.response.id": "gen_ai.response.id",
    "ai.usage.tokens": "gen_ai.usage.input_tokens",
    "ai.usage.promptTokens": "gen_ai.usage.input_tokens",
    "ai.usage.inputTokens": "gen_ai.usage.input_tokens",
    "ai.usage.completionTokens": "gen_ai.usage.output_tokens",
    "ai.usage.outputTokens": "gen_ai.usage.output_tokens",
    "ai.usage.cachedInputTokens": "gen_ai.usage.cache_read.input_tokens",
    "ai.usage.inputTokenDetails.cacheReadTokens": "gen_ai.usage.cache_read.input_tokens",
    "ai.usage.inputTokenDetails.cacheWriteTokens": "gen_ai.usage.cache_creation.input_tokens",
    "ai.usage.reasoningTokens": "gen_ai.usage.reasoning.output_tokens",
}
_FINISH_REASONS = {"tool-calls": "tool_calls", "content-filter": "content_filter", "other": "stop"}
"""The SDK's "other" is any reason that it does not know. Gemini's means that it filtered the reply."""
_ERROR_RESULTS = ("error-text", "error-json", "execution-denied")


def as_genai(attributes: Json) -> Json:
    """A span's GenAI attributes. There are none unless it is the SDK's."""
    operation = text(attributes, "ai.operationId")
    if operation is None:
        return {}
    if operation == "ai.toolCall":
        return _tool_call(attributes)
    renamed = {new: attributes[old] for old, new in _RENAMED.items() if old in attributes}
    if operation.endswith((".doGenerate", ".doStream")):
        return renamed | _model_call(attributes)
    if operation.endswith(".doEmbed"):
        return renamed | {"gen_ai.operation.name": "embeddings"}
    # The span around a loop of calls only repeats what they say.
    return {"gen_ai.operation.name": "invoke_agent"} if operation.startswith(("ai.generate", "ai.stream")) else {}


def _model_call(attributes: Json) -> Json:
    sent = parsed(attributes.get("ai.prompt.messages"))
    calls = [
        _part(call | {"type": "tool-call"}) for call in objects_of(parsed(attributes.get("ai.response.toolCalls")))
    ]
    answer = attributes.get("ai.response.text", attributes.get("ai.response.object"))
    parts = [{"type": "reasoning", "text": thought}] if (thought := attributes.get("ai.response.reasoning")) else []
    parts += calls if answer is None else [{"type": "text", "text": answer}, *calls]
    tools = [object_of(parsed(tool)) for tool in _listed(attributes.get("ai.prompt.tools"))]
    finish_reason = text(attributes, "ai.response.finishReason")
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [_message(item) for item in objects_of(sent)] if isinstance(sent, list) else sent,
        "gen_ai.output.messages": [{"role": "assistant", "content": parts}] if parts else None,
        "gen_ai.response.finish_reasons": [_FINISH_REASONS.get(finish_reason, finish_reason)]
        if finish_reason
        else None,
        "gen_ai.tool.definitions": [{"parameters": tool.get("inputSchema")} | tool for tool in tools],
    }


def _listed(value: Any) -> list[Any]:
    items = parsed(value)
    return items if isinstance(items, list) else []


def _message(message: Json) -> Json:
    parts = objects_of(message.get("content"))
    return message | {"content": [_part(part) for part in parts]} if parts else message


def _part(part: Json) -> Json:
    call_id = part.get("toolCallId")
    if part.get("type") == "tool-call":
        arguments = part.get("input", part.get("args"))
        return {"type": "tool_call", "id": call_id, "name": part.get("toolName"), "arguments": arguments}
    if part.get("type") == "tool-result":
        output = object_of(part.get("output"))
        result = output.get("value", part.get("result"))
        return {
            "type": "tool_result",
            "id": call_id,
            "result": result,
            "is_error": output.get("type") in _ERROR_RESULTS,
        }
    return part


def _tool_call(attributes: Json) -> Json:
    result = attributes.get("ai.toolCall.result")
    # A result is JSON even if it is text.
    if isinstance(result, str) and result.startswith('"'):
        result = next(iter(_listed(f"[{result}]")), result)
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": attributes.get("ai.toolCall.name"),
        "gen_ai.tool.call.id": attributes.get("ai.toolCall.id"),
        "gen_ai.tool.call.arguments": attributes.get("ai.toolCall.args"),
        "gen_ai.tool.call.result": result,
    }
