"""The reply that http, command and python agents share.

    {response, tool_calls?, messages?, context?, metadata?, metrics?, model?}
    {error: {message, transient: true}}

The second form reports an outage. Any other key of a reply is kept in the transcript's `metadata`.
"""

import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

from anyio import to_thread

from evalwright.agents.base import Attempt
from evalwright.agents.reply_messages import read_own_messages, with_answer
from evalwright.core import jsontext
from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.core.errors import Refusal
from evalwright.core.messages import read_calls
from evalwright.core.text import clip, quote
from evalwright.core.transcript import Transcript
from evalwright.formats.fields import amount, object_of
from evalwright.formats.passages import read_context
from evalwright.models import prices
from evalwright.models.calls import AgentFault
from evalwright.models.costs import price_call

KEYS = ("response", "tool_calls", "messages", "context", "metadata", "metrics", "model")
_METRICS = ("cost", "prompt_tokens", "completion_tokens", "latency_ms")
_MAX_METRIC = 1e12
_OUTAGE_CHARS = 2000

T = TypeVar("T")


def is_reply(value: Any) -> bool:
    """Whether a value has the form of a reply, as opposed to being the answer itself."""
    return isinstance(value, dict) and ("response" in value or "tool_calls" in value or outage_in(value) is not None)


def outage_in(reply: Any) -> AgentFault | None:
    """The outage that a reply reports, if any. Raised from `Agent.act`, it has the trial started again."""
    error = object_of(object_of(reply).get("error"))
    if error.get("transient") is not True:
        return None
    message = clip(jsontext.as_text(error.get("message") or "no message"), _OUTAGE_CHARS)
    return AgentFault(
        "provider",
        f"the agent reported an outage: {message}",
        transient=True,
        retry_after_s=amount(error, "retry_after_s"),
        status=HTTPStatus.TOO_MANY_REQUESTS if error.get("status") == HTTPStatus.TOO_MANY_REQUESTS else None,
    )


async def record(trial: Attempt, reply: dict[str, Any], *, model: str | None, price: prices.Price | None) -> None:
    """`record_reply` for an agent at work. The price table is read only if needed, and not in the agent's time."""
    metrics = object_of(reply.get("metrics"))
    if price is None and metrics.get("cost") is None and metrics.get("prompt_tokens") is not None:
        await load_prices(trial)
    record_reply(trial.transcript, reply, model=model, price=price)


async def load_prices(trial: Attempt) -> None:
    """Read the price table in a thread, once in a run, so that pricing a call stalls no other trial."""
    with trial.excusing():
        await trial.resources.once("prices", lambda: to_thread.run_sync(prices.listing, ""))


def record_text(transcript: Transcript, value: Any) -> None:
    """Write a bare answer into the transcript. One that is not text is written as JSON."""
    record_reply(transcript, {"response": value})


def record_reply(
    transcript: Transcript, reply: dict[str, Any], *, model: str | None = None, price: prices.Price | None = None
) -> None:
    """Write a reply into the transcript, or raise the agent's fault if it is malformed or reports an outage.

    `model` and `price` are the spec's. They price a reply that has tokens and no cost.
    """
    if outage := outage_in(reply):
        raise outage
    try:
        calls = None if reply.get("tool_calls") is None else read_calls(reply["tool_calls"])
        metrics = _read_metrics(reply.get("metrics"))
    except Refusal as refusal:
        raise AgentFault("malformed", str(refusal)) from None
    transcript.metadata = {key: value for key, value in reply.items() if key not in KEYS}
    transcript.metadata |= _read_optional(transcript, reply, "metadata", _read_metadata) or {}
    transcript.context = _read_optional(transcript, reply, "context", read_context)
    prompt = transcript.messages[: transcript.prompt_length]
    messages = _read_optional(transcript, reply, "messages", lambda raw: read_own_messages(raw, prompt))
    response = reply.get("response")
    answer = None if response is None else jsontext.as_text(response)
    transcript.output, own_messages = with_answer(messages or [], answer, calls)
    transcript.messages += own_messages
    transcript.reports_tools = calls is not None or messages is not None
    transcript.model = reply["model"] if isinstance(reply.get("model"), str) else None
    transcript.latency_ms = metrics.get("latency_ms")
    _record_usage(transcript, metrics, model, price)


def _read_optional(transcript: Transcript, reply: dict[str, Any], key: str, read: Callable[[Any], T]) -> T | None:
    """Read one of a reply's keys. An app may mean something else by it, so what does not fit is kept as metadata."""
    if reply.get(key) is None:
        return None
    try:
        return read(reply[key])
    except Refusal as refusal:
        transcript.metadata[key] = reply[key]
        transcript.unread[key] = str(refusal)
        return None


def _read_metadata(raw: Any) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise Refusal(f"should be an object, got {quote(raw)}")
    return raw


def _record_usage(
    transcript: Transcript, metrics: dict[str, float], model: str | None, price: prices.Price | None
) -> None:
    tokens = Tokens(prompt=_as_int(metrics.get("prompt_tokens")), completion=_as_int(metrics.get("completion_tokens")))
    call = ModelCall(model=transcript.model, tokens=tokens, cost_usd=metrics.get("cost"), started_at=time.time())
    if call.cost_usd is None:
        price_call(call, model=model, price=price)
    transcript.usage.add_model_call(call)


def _as_int(number: float | None) -> int | None:
    return None if number is None else int(number)


def _read_metrics(raw: Any) -> dict[str, float]:
    if raw is None:
        return {}
    if not isinstance(raw, dict):
        raise Refusal(f"metrics should be an object, got {quote(raw)}")
    metrics = {}
    for name in _METRICS:
        value = raw.get(name)
        if value is None:
            continue
        if not jsontext.is_number(value) or not 0 <= value < _MAX_METRIC:
            raise Refusal(f"metrics.{name} should be a number, 0 or more, got {quote(value)}")
        metrics[name] = value
    return metrics
