"""Model calls as replies show them."""

from collections.abc import Sequence
from typing import Any

from evalwright.core.calls.model_calls import ModelCall
from evalwright.tools import rounding
from evalwright.tools.replies import clip, shown_indexes

# A long tool loop shows this many calls from its start, and as many from its end.
_CALLS_AT_EACH_END = 4
_TEXT_CHARS = 120


def call_view(call: ModelCall) -> dict[str, Any]:
    """One call, without its empty fields. An unknown cost is null."""
    fields = call.model_dump(exclude_defaults=True, exclude={"api", "started_at", "recorded"})
    view = {name: clip(value, _TEXT_CHARS) if isinstance(value, str) else value for name, value in fields.items()}
    if call.latency_ms is not None:
        view["latency_ms"] = rounding.milliseconds(call.latency_ms)
    view["cost_usd"] = rounding.dollars(call.cost_usd)
    return view


def call_views(calls: Sequence[ModelCall]) -> list[dict[str, Any]]:
    """A trial's calls in order. The middle of a long list is replaced by {left_out: how many}."""
    views = [call_view(calls[index]) for index in shown_indexes(len(calls), _CALLS_AT_EACH_END)]
    if left_out := len(calls) - len(views):
        views.insert(_CALLS_AT_EACH_END, {"left_out": left_out})
    return views
