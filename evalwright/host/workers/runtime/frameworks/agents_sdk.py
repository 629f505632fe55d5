"""Runs an agent of the OpenAI Agents SDK."""

from __future__ import annotations

import importlib
import os
from typing import Any

from .session import CannotRun, Json, Session, Turn, media_url, model_call, text_of, with_input, with_remainder

_SHOWN_ITEMS = (
    "message_output_item",
    "tool_call_item",
    "tool_call_output_item",
    "handoff_call_item",
    "handoff_output_item",
)


class AgentsSdkSession(Session):
    """`arguments` go to `Runner.run`. After a handoff, the next turn is answered by the agent that took over."""

    async def take_turn(self, turn: Turn) -> Json:
        sdk = importlib.import_module("agents")
        arguments = dict(turn.arguments)
        model = arguments.pop("model", turn.model)
        messages = with_input(turn.messages, arguments)
        if not messages:
            raise CannotRun("the test has no input. Make one from its vars with arguments: {input: TEMPLATE}.")
        calls = []

        class Hooks(sdk.RunHooks):  # type: ignore[name-defined,misc]
            async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
                usage = response.usage
                cached = usage.input_tokens_details.cached_tokens
                name = _agents_model_name(model or agent.model)
                calls.append(model_call(name, usage.input_tokens, usage.output_tokens, cached))

        # By default the SDK would upload a trace of every trial to OpenAI.
        wants_traces = os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("0", "false")
        config = {"model": model, "tracing_disabled": not wants_traces, **arguments.pop("run_config", {})}
        items = self.history + [item for message in messages for item in _as_response_items(message)]
        result = await sdk.Runner.run(self.agent, items, hooks=Hooks(), run_config=sdk.RunConfig(**config), **arguments)
        self.history = result.to_input_list()
        self.agent = result.last_agent
        return {
            "response": result.final_output,
            "messages": [item.to_input_item() for item in result.new_items if item.type in _SHOWN_ITEMS],
            "metadata": {"last_agent": result.last_agent.name},
            "model_calls": with_remainder(calls, result.context_wrapper.usage),
        }


def _agents_model_name(model: Any) -> str | None:
    """The name that was asked for. The SDK does not keep the one that the provider reports."""
    if model is None:
        model = importlib.import_module("agents.models").get_default_model()
    name = getattr(model, "model", model)
    if not isinstance(name, str):
        return None
    return name[len("litellm/") :] if name.startswith("litellm/") else name


def _as_response_items(message: Json) -> list[Json]:
    """A chat message as items of the Responses API."""
    content = message["content"]
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    if message["role"] == "user" and isinstance(content, list):
        return [{"role": "user", "content": [_as_response_part(part) for part in content]}]
    items = [{"role": message["role"], "content": text_of(content)}] if content or message["role"] == "user" else []
    for call in message.get("tool_calls", ()):
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


def _as_response_part(part: Json) -> Json:
    url = media_url(part)
    if url is None:
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    if part["type"] == "input_audio":
        return part
    return {"type": "input_image", "image_url": url, "detail": "auto"}
