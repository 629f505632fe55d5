"""What the frameworks' sessions share. Messages come in and go out in OpenAI's formats."""

from __future__ import annotations

import dataclasses
from typing import Any, Dict

Json = Dict[str, Any]


class CannotRun(Exception):
    """The spec or the test does not fit this agent, which is not the agent's fault."""


@dataclasses.dataclass
class Turn:
    """What a framework's agent is given in one turn."""

    messages: list[Json]
    """In a conversation's first turn, the test's messages. Later, only the user's new one."""
    arguments: Json
    model: str | None
    session_id: str


class Session:
    """One conversation with a framework's agent, which keeps the history in the framework's own form."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.history: list[Any] = []

    async def take_turn(self, turn: Turn) -> Json:
        """Return an agent's reply, with `model_calls`: the model and the tokens of each call that was reported."""
        raise NotImplementedError


def with_input(messages: list[Json], arguments: Json) -> list[Json]:
    """The messages, with `input` taken out of the arguments and put in place of the text of the user's last."""
    if "input" not in arguments:
        return list(messages)
    text = str(arguments.pop("input"))
    if not messages or messages[-1]["role"] != "user":
        return [*messages, {"role": "user", "content": text}]
    parts = messages[-1]["content"] if isinstance(messages[-1]["content"], list) else []
    files = [part for part in parts if isinstance(part, dict) and "text" not in part]
    content = [{"type": "text", "text": text}, *files] if files else text
    return [*messages[:-1], {"role": "user", "content": content}]


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)
    return str(content or "")


def media_url(part: Json) -> str | None:
    """The URL of a message's part that is an image, a document or a sound. None for one that is text."""
    kind = part.get("type")
    if kind == "text":
        return None
    if kind == "image_url":
        return str(part["image_url"]["url"])
    if kind == "file" and "file_data" in part["file"]:
        return str(part["file"]["file_data"])
    if kind == "input_audio":
        audio = part["input_audio"]
        subtype = "mpeg" if audio["format"] == "mp3" else audio["format"]
        return f"data:audio/{subtype};base64,{audio['data']}"
    raise CannotRun(f"a message part of type {kind!r} cannot be given to this agent")


def tool_result(call_id: str, output: Any, *, failed: bool) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": output, "is_error": failed}


def model_call(
    model: str | None, prompt: int, completion: int, cache_read: int | None = 0, cache_write: int | None = 0
) -> Json:
    # The frameworks fill in zeros where the provider said nothing, and no real prompt has no tokens.
    if not prompt:
        return {"model": model}
    tokens = {
        "prompt": prompt,
        "completion": completion,
        "cache_read": cache_read or 0,
        "cache_write": cache_write or 0,
    }
    return {"model": model, "tokens": tokens}


def with_remainder(calls: list[Json], total: Any) -> list[Json]:
    """The calls, and one more for any tokens that only the total has, as of an agent that a tool ran."""
    counted = [call["tokens"] for call in calls if "tokens" in call]
    prompt = total.input_tokens - sum(tokens["prompt"] for tokens in counted)
    completion = total.output_tokens - sum(tokens["completion"] for tokens in counted)
    return [*calls, model_call(None, prompt, max(completion, 0))] if prompt > 0 else calls
