"""The record of one call to a model, whether Evalwright made it or read it from a log."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from evalwright.core.calls.recorded_calls import RecordedCall
from evalwright.core.calls.routing import CallRouting
from evalwright.core.messages import Record

Api = Literal["chat", "responses", "messages", "gemini"]
"""OpenAI Chat Completions, OpenAI Responses, Anthropic Messages, or Gemini's generateContent."""

Incomplete = Literal["cut", "filtered", "refused"]
"""Why a reply is not a whole answer: it hit a token limit, the provider's filter stopped it, or the model declined."""

INCOMPLETE_WORDS: dict[Incomplete, str] = {
    "cut": "the reply hit max_tokens",
    "filtered": "the provider filtered the reply",
    "refused": "the model refused",
}

CostSource = Literal["billed", "price_table", "spec", "unknown"]
"""Where a cost is from: the provider's own figure, litellm's price table, or the spec's `price`."""

_RESIDUE_USD = 1e-10
"""What rounding may leave of a long sum after all of its parts have been taken out."""


class Tokens(Record):
    """A call's tokens, counted the same way for every provider. None means that the provider did not say."""

    prompt: int | None = None
    """All of the input, including what was read from a cache or written to one."""
    completion: int | None = None
    """All of the output, including reasoning."""
    reasoning: int = 0
    """A part of `completion`."""
    cache_read: int = 0
    """A part of `prompt`."""
    cache_write: int = 0
    """A part of `prompt`."""
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, and costs more."""
    cache_write_12h: int = 0
    """The part of `cache_write` that is kept for 12 hours, and costs more."""
    media: int = 0
    """Audio tokens, and those of images that the model drew. They have prices of their own."""
    unlisted: int = 0
    """Other tokens that the model's listed prices may not hold for, such as those of an advisor model."""


class ModelCall(Record):
    """One request and its reply: who served it, how it ended, and what it used. The messages are the transcript's."""

    id: str | None = None
    """The provider's id for the reply."""
    api: Api | None = None
    model: str | None = None
    """The model that the provider reported, which may differ from the one asked for."""
    provider: str | None = None
    """Who served it. Behind a router that says so, this is the provider that the router chose."""
    routing: CallRouting | None = None
    """Only a call through OpenRouter has it, unless that was turned away."""
    is_total: bool = False
    """Whether it sums up calls that a log does not tell apart."""
    started_at: float | None = None
    """Seconds since the epoch."""
    latency_ms: float | None = None
    status: int = 200
    finish_reason: str | None = None
    """In the provider's own word."""
    incomplete: Incomplete | None = None
    error: str | None = None
    """What was wrong, if the reply could not be used. A call that was retried is on record with this."""
    tokens: Tokens = Field(default_factory=Tokens)
    service_tier: str | None = None
    """A tier with prices of its own, such as flex, priority or batch. None for the standard one."""
    speed: str | None = None
    """Claude's fast mode is `fast`. None for the standard speed."""
    region: str | None = None
    """Where the call had to be served, such as `us`, which can cost more. None for anywhere."""
    web_searches: int = 0
    """Searches that the provider ran, and bills beside the tokens."""
    cost_usd: float | None = None
    cost_source: CostSource = "unknown"
    reused: bool = False
    """Whether an earlier trial's reply stood in for it. Its cost is then what it would have been, and was not paid."""
    recorded: RecordedCall | None = None
    """What a later run needs in order to reuse it. Only the gateway records that, and never for an outage."""


def add_costs(by_source: dict[CostSource, float], calls: Iterable[ModelCall]) -> None:
    """Add what these calls cost to the totals of their sources."""
    for call in calls:
        if call.cost_usd:
            by_source[call.cost_source] = by_source.get(call.cost_source, 0) + call.cost_usd


def remove_costs(by_source: dict[CostSource, float], calls: Iterable[ModelCall]) -> None:
    """Undo `add_costs`. A source with nothing left is dropped."""
    for call in calls:
        if call.cost_usd:
            left_usd = by_source.pop(call.cost_source, 0) - call.cost_usd
            if left_usd > _RESIDUE_USD:
                by_source[call.cost_source] = left_usd


def merged_costs(first: dict[CostSource, float], second: dict[CostSource, float]) -> dict[CostSource, float]:
    """The sum of two sets of totals by source."""
    return {source: first.get(source, 0) + second.get(source, 0) for source in first | second}
