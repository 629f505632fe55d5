"""Runs a pydantic-ai agent."""

from __future__ import annotations

import dataclasses
import importlib
from typing import Any

from .session import (
    CannotRun,
    Json,
    Session,
    Turn,
    media_url,
    model_call,
    text_of,
    tool_result,
    with_input,
    with_remainder,
)


class PydanticAiSession(Session):
    """`arguments` go to the agent's `run`, and `deps` among them is converted to the agent's `deps_type`."""

    async def take_turn(self, turn: Turn) -> Json:
        arguments = {"model": turn.model, **turn.arguments}
        messages = with_input(turn.messages, arguments)
        if "deps" in arguments:
            arguments["deps"] = self._typed_deps(arguments["deps"])
        prompt = None
        if messages and messages[-1]["role"] == "user":
            prompt = _user_content(messages.pop()["content"])
        if messages:
            self.history += await self._as_history(messages, prompt, arguments)
        result = await self.agent.run(prompt, message_history=self.history or None, **arguments)
        self.history = result.all_messages()
        new_messages = result.new_messages()
        responses = [message for message in new_messages if message.kind == "response"]
        calls = [_call_of(response.model_name, response.usage) for response in responses]
        # Older versions have a method here.
        usage = result.usage if hasattr(result.usage, "requests") else result.usage()
        return {
            "response": result.output,
            "messages": [chat for message in new_messages for chat in _as_chat(message)],
            "model_calls": with_remainder(calls, usage),
        }

    def _typed_deps(self, deps: Any) -> Any:
        deps_type = self.agent.deps_type
        has_fields = dataclasses.is_dataclass(deps_type) or hasattr(deps_type, "model_fields")
        if not isinstance(deps, dict) or not has_fields:
            return deps
        try:
            return deps_type(**deps)
        except (TypeError, ValueError) as error:
            raise CannotRun(f"arguments.deps does not fit {deps_type.__name__}: {error}") from None

    async def _as_history(self, messages: list[Json], prompt: Any, arguments: Json) -> list[Any]:
        """A test's chat history as the framework's messages."""
        kinds = importlib.import_module("pydantic_ai.messages")
        # The framework leaves out the agent's system prompt when it is given a history.
        system_parts = await self._system_parts(prompt, arguments)
        history = [kinds.ModelRequest(parts=system_parts)] if system_parts else []
        tool_names: dict[str, str] = {}
        for message in messages:
            if message["role"] == "assistant":
                parts = [kinds.TextPart(text_of(message["content"]))] if message["content"] else []
                for call in message.get("tool_calls", ()):
                    function = call["function"]
                    tool_names[call["id"]] = function["name"]
                    parts.append(kinds.ToolCallPart(function["name"], function["arguments"], call["id"]))
                history.append(kinds.ModelResponse(parts=parts))
                continue
            if message["role"] == "tool":
                call_id = message["tool_call_id"]
                part = kinds.ToolReturnPart(tool_names[call_id], message["content"], call_id)
            elif message["role"] == "user":
                part = kinds.UserPromptPart(_user_content(message["content"]))
            else:
                part = kinds.SystemPromptPart(text_of(message["content"]))
            history.append(kinds.ModelRequest(parts=[part]))
        return history

    async def _system_parts(self, prompt: Any, arguments: Json) -> list[Any]:
        if not hasattr(self.agent, "system_prompt_parts"):
            raise CannotRun("this version of pydantic-ai is too old to be given a test's chat history")
        parts = await self.agent.system_prompt_parts(
            deps=arguments.get("deps"), model=arguments["model"], prompt=prompt
        )
        return list(parts)


def _user_content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    kinds = importlib.import_module("pydantic_ai.messages")
    items = []
    for part in content:
        url = media_url(part)
        if url is None:
            items.append(part["text"])
        else:
            items.append(kinds.BinaryContent.from_data_uri(url) if url.startswith("data:") else kinds.ImageUrl(url))
    return items


def _as_chat(message: Any) -> list[Json]:
    """One of the framework's requests or responses as chat messages, without the prompts."""
    text = ""
    calls = []
    results = []
    for part in message.parts:
        kind = part.part_kind
        if kind == "text":
            text += part.content
        elif kind.endswith("tool-call"):
            calls.append({"id": part.tool_call_id, "name": part.tool_name, "arguments": part.args})
        elif kind.endswith("tool-return") or (kind == "retry-prompt" and part.tool_name):
            failed = kind == "retry-prompt" or getattr(part, "outcome", "success") != "success"
            output = part.model_response() if kind == "retry-prompt" else part.model_response_str()
            results.append(tool_result(part.tool_call_id, output, failed=failed))
    if message.kind != "response":
        return results
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]


def _call_of(model: str | None, usage: Any) -> Json:
    return model_call(model, usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
