"""The model calls in a stream of Claude Code's, and what they used and cost.

A reply's own events have its usage as it was when the reply began. The final counts come only with
`--include-partial-messages`, and some calls, such as those that compact a conversation, are not shown at all. So a
result's totals say what was used, and whatever the finished calls leave of them is one more record.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.core.transcript import Usage
from evalwright.formats.fields import Json, amount, object_of, text, tokens
from evalwright.formats.replies.endings import incomplete_for
from evalwright.formats.replies.usage import read_call

_TURN_USAGE = "model_usage_since_last_result"
_CLOUDS_WITH_REGIONAL_PRICES = ("bedrock", "mantle", "vertex")
_REGIONAL_NAME = re.compile(r"(?<![\w-])(?!global\.)[a-z-]+\.anthropic\.")
_CLAUDE_NAME = re.compile(r"claude-[a-z0-9.-]+")
_NAME_SUFFIX = re.compile(r"(-0)?(-\d{8}|-latest)?(-v\d+)?$")
_CONTEXT_SUFFIX = re.compile(r"\[\w+\]$")
"""As in claude-sonnet-5[1m], which is Claude Code's way to ask for a longer context."""


class PriceCall(Protocol):
    """Fills in a call's cost, as `models.costs.price_call` does."""

    def __call__(self, call: ModelCall, *, model: str | None) -> None: ...


RouteCall = Callable[[ModelCall], None]
"""Marks a call as one through OpenRouter."""


@dataclass
class _ModelTotal:
    """What Claude Code says that it used of a model that it asked for."""

    name: str | None
    reports: list[Json]
    calls: list[ModelCall] = field(default_factory=list)

    def count(self, *keys: str) -> int | None:
        counts = [count for report in self.reports for key in keys if (count := tokens(report, key)) is not None]
        return sum(counts) if counts else None

    def has(self, key: str, *values: str) -> bool:
        return any(report.get(key) in values for report in self.reports)

    def serves(self, model: str | None) -> bool:
        """Whether a reply's model is the one that was asked for. A gateway may swap it."""
        names = [self.name, *(text(report, "canonicalModel") for report in self.reports)]
        return model is None or _plain_name(model) in map(_plain_name, filter(None, names))

    @property
    def has_unknown_region(self) -> bool:
        """Whether a cloud served it from a region that its name does not tell, and that may cost more."""
        name = self.name or ""
        is_told = "global." in name or _REGIONAL_NAME.search(name)
        return self.has("provider", *_CLOUDS_WITH_REGIONAL_PRICES) and not is_told


class ClaudeCalls:
    """Collects the model calls of a stream."""

    def __init__(self, route: RouteCall | None = None) -> None:
        self._route = route
        self._calls: dict[str, ModelCall] = {}
        self._streaming: dict[str | None, tuple[str, Json]] = {}
        """The key and the start of the reply that the main agent, or each subagent, is receiving."""
        self._reported = 0
        """How many of the calls came before the last result."""

    def add_reply(self, key: str, message: Json) -> ModelCall | None:
        """Put a reply on record, without tokens until its final counts come. It returns the record if that is new."""
        if key in self._calls:
            return None
        call = _read_call(message)
        call.tokens = Tokens()
        call.cost_usd = None
        call.cost_source = "unknown"
        self._calls[key] = call
        return call

    def add_stream_event(self, event: Json, subagent: str | None) -> ModelCall | None:
        """Read an event of Anthropic's own stream. A reply's last delta has its final counts, and returns its call."""
        message = object_of(event.get("message"))
        if event.get("type") == "message_start" and (key := text(message, "id")):
            self._streaming[subagent] = (key, message)
            self.add_reply(key, message)
        elif event.get("type") == "message_delta" and subagent in self._streaming:
            key, start = self._streaming[subagent]
            final = {name: value for name, value in object_of(event.get("usage")).items() if value is not None}
            if "output_tokens" in final:
                usage = object_of(start.get("usage")) | final
                self._calls[key] = _read_call(start | object_of(event.get("delta")) | {"usage": usage})
                return self._calls[key]
        return None

    def note_result(self) -> None:
        self._reported = len(self._calls)

    def finish(self, results: list[Json], *, resumed: bool, price: PriceCall | None) -> tuple[list[ModelCall], Usage]:
        """The records of the calls, and the stream's usage."""
        calls = list(self._calls.values())
        if self._route:
            for call in calls:
                self._route(call)
                assert call.routing is not None
                call.routing.in_total = not _is_finished(call)
        totals = _model_totals(results, resumed=resumed)
        reported = [] if totals is None else calls[: self._reported]
        unreported = calls[len(reported) :]
        usage = Usage()
        for total in _with_calls(totals or [], reported):
            calls += _add_total(usage, total, price, self._route)
        for call in filter(_is_finished, unreported):
            if price:
                price(call, model=None)
            usage.add_model_call(call)
        if totals is None or unreported:
            # Without a total, there may have been calls that the stream does not show.
            unseen = ModelCall(api="messages", is_total=True)
            if self._route and calls:
                self._route(unseen)
                calls.append(unseen)
            usage.add_model_call(unseen)
        return calls, usage


def _read_call(message: Json) -> ModelCall:
    call = read_call(message)
    call.api = "messages"
    call.finish_reason = text(message, "stop_reason")
    call.incomplete = incomplete_for(call.finish_reason)
    return call


def _is_finished(call: ModelCall) -> bool:
    return call.tokens.completion is not None


def _model_totals(results: list[Json], *, resumed: bool) -> list[_ModelTotal] | None:
    """What each model used in this stream, or None if that is not known."""
    if results and all(_TURN_USAGE in result for result in results):
        by_result = [result[_TURN_USAGE] for result in results]
    elif results and not resumed and "modelUsage" in results[-1]:
        # These totals cover the whole session: earlier results, and also the turns before a resume.
        by_result = [results[-1]["modelUsage"]]
    else:
        return None
    totals: dict[str, _ModelTotal] = {}
    for by_model in by_result:
        for written_name, report in object_of(by_model).items():
            name = _CONTEXT_SUFFIX.sub("", written_name)
            totals.setdefault(name, _ModelTotal(name, [])).reports.append(object_of(report))
    return list(totals.values())


def _with_calls(totals: list[_ModelTotal], calls: list[ModelCall]) -> list[_ModelTotal]:
    """The totals, each with its calls. If it is unclear whose a call is, they become one total of no model."""
    for call in calls:
        owners = [total for total in totals if total.serves(call.model)]
        if len(owners) != 1:
            return [_ModelTotal(None, [report for total in totals for report in total.reports], calls)]
        owners[0].calls.append(call)
    return totals


def _add_total(usage: Usage, total: _ModelTotal, price: PriceCall | None, route: RouteCall | None) -> list[ModelCall]:
    """Price a model's calls and add them to the usage. Returns the record of what they leave of the total, if any."""
    finished = list(filter(_is_finished, total.calls))
    rest = _rest_of(total, finished)
    if route and rest:
        route(rest[0])
    records = [*finished, *rest]
    # An organisation can give Claude Code the prices of its own contract.
    has_own_prices = total.has("costBasis", "managed") and all(call.cost_source != "billed" for call in records)
    if price and not has_own_prices and not total.has_unknown_region:
        for call in records:
            price(call, model=total.name)
    own = Usage()
    for call in records:
        own.add_model_call(call)
    if own.cost_usd is None and route is None and (estimate := _estimate(total)) is not None:
        own.known_cost_usd = estimate
        own.unpriced_calls = 0
    usage.add(own)
    return rest


def _rest_of(total: _ModelTotal, finished: list[ModelCall]) -> list[ModelCall]:
    """One record for the calls whose own counts are not known, or none if the finished calls make up the total."""
    whole = {
        "prompt": total.count("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"),
        "completion": total.count("outputTokens"),
        "reasoning": total.count("thinkingTokens") or 0,
        "cache_read": total.count("cacheReadInputTokens") or 0,
        "cache_write": total.count("cacheCreationInputTokens") or 0,
        "cache_write_1h": total.count("cacheCreationEphemeral1hInputTokens") or 0,
    }
    left = {
        name: max(0, count - sum(getattr(call.tokens, name) or 0 for call in finished))
        for name, count in whole.items()
        if count is not None
    }
    if finished and not left.get("prompt") and not left.get("completion"):
        return []
    searches = (total.count("webSearchRequests") or 0) - sum(call.web_searches for call in finished)
    rest = ModelCall(api="messages", is_total=True, tokens=Tokens(**left), web_searches=max(0, searches))
    # Older versions do not say how long the cache keeps what they write.
    lacks_lifetimes = rest.tokens.cache_write and total.count("cacheCreationEphemeral1hInputTokens") is None
    like = _example_of_rest(total)
    if like:
        rest.model = like.model or total.name
        rest.service_tier = like.service_tier
        rest.speed = like.speed
        rest.region = like.region
    if like is None or lacks_lifetimes:
        rest.tokens.unlisted = (rest.tokens.prompt or 0) + (rest.tokens.completion or 0)
    return [rest]


def _example_of_rest(total: _ModelTotal) -> ModelCall | None:
    """A call with the model and the terms of all those in the rest of a total, or None if they may differ."""
    if total.name is None and len(total.reports) > 1:
        return None
    unfinished = [call for call in total.calls if not _is_finished(call)]
    if not unfinished:
        # Calls that are not shown can be taken for standard ones only if the shown ones are.
        is_standard = not any(call.service_tier or call.speed or call.region for call in total.calls)
        return ModelCall() if is_standard else None
    terms = {(call.model, call.service_tier, call.speed, call.region) for call in unfinished}
    return unfinished[0] if len(terms) == 1 else None


def _estimate(total: _ModelTotal) -> float | None:
    """Claude Code's own figure, where it holds. It takes Anthropic's prices for the model that it asked for."""
    costs = [cost for report in total.reports if (cost := amount(report, "costUSD")) is not None]
    # For a model that it does not know, it takes the price of another.
    if total.name is None or len(costs) < len(total.reports) or total.has("costBasis", "unknown"):
        return None
    if any(call.service_tier or call.cost_source == "billed" for call in total.calls):
        return None
    is_regional = total.has_unknown_region or _REGIONAL_NAME.search(total.name)
    return None if is_regional and not total.has("costBasis", "managed") else sum(costs)


def _plain_name(model: str) -> str:
    """A Claude model's name, without what providers add to it, such as a prefix or a date."""
    match = _CLAUDE_NAME.search(model)
    if match is None:
        return model
    return _NAME_SUFFIX.sub("", match[0].replace(".", "-"))
