"""The reply that http, command and python agents share: {response, tool_calls, metrics}."""

from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message, read_calls
from evalwright.core.text import quote
from evalwright.core.transcript import Transcript
from evalwright.models.calls import AgentFault


def is_reply(value: Any) -> bool:
    return isinstance(value, dict) and ("response" in value or "tool_calls" in value)


def record_text(transcript: Transcript, value: Any) -> None:
    record_reply(transcript, {"response": value})


def record_reply(transcript: Transcript, reply: dict[str, Any]) -> None:
    try:
        calls = None if reply.get("tool_calls") is None else read_calls(reply["tool_calls"])
        metrics = _read_metrics(reply.get("metrics"))
    except Refusal as refusal:
        raise AgentFault("malformed", str(refusal)) from None
    response = reply.get("response")
    transcript.output = "" if response is None else jsontext.as_text(response)
    transcript.reports_tools = calls is not None
    transcript.messages.append(Message(role="assistant", content=transcript.output, tool_calls=calls or None))
    prompt, completion = (metrics.get(name) for name in ("prompt_tokens", "completion_tokens"))
    transcript.usage.add_call(
        metrics.get("cost"), None if prompt is None else int(prompt), None if completion is None else int(completion)
    )
    transcript.latency_ms = metrics.get("latency_ms")
    transcript.model = reply["model"] if isinstance(reply.get("model"), str) else None


def _read_metrics(raw: Any) -> dict[str, float]:
    if raw is None:
        return {}
    if not isinstance(raw, dict):
        raise Refusal(f"metrics should be an object, got {quote(raw)}")
    metrics = {}
    for name in ("cost", "prompt_tokens", "completion_tokens", "latency_ms"):
        if (value := raw.get(name)) is not None:
            if not jsontext.is_number(value) or not 0 <= value < 1e12:
                raise Refusal(f"metrics.{name} should be a number, 0 or more, got {quote(value)}")
            metrics[name] = value
    return metrics
