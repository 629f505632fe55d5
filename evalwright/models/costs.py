"""What a model call cost, and where that figure is from."""

import functools
import re
import time
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.models import clouds, prices

_INPUT = "input_cost_per_token"
_OUTPUT = "output_cost_per_token"
_REASONING = "output_cost_per_reasoning_token"
_CACHE_READ = "cache_read_input_token_cost"
_CACHE_WRITE = "cache_creation_input_token_cost"
_CACHE_WRITE_1H = "cache_creation_input_token_cost_above_1hr"
_CACHE_WRITE_12H = "cache_creation_input_token_cost_above_12hr"
_TIER_NAMES = {"batch": "batches", "fast": "priority"}
_SNAPSHOT_SUFFIX = re.compile(r"([-@]\d{8}|-\d{4}-\d\d-\d\d|-latest)?(-v\d+(?=:))?(:[\w.-]+)?$")
"""What tells one model's snapshots and offers apart, as in -2026-09-22, -20250929-v1:0 or :free."""


def price_call(call: ModelCall, *, model: str | None, price: prices.Price | None = None) -> None:
    """Fill in a call's `cost_usd` and `cost_source`. `model` is the name that was asked for, and `price` the spec's.

    What the provider billed wins, even over the spec's price, since it is what was paid. The spec's price overrides the
    table, and is flat: it applies in every service tier, and cache writes cost what other input does. If the table
    lacks a price for any part of the call, the cost stays unknown.
    """
    if call.cost_source == "billed":
        return
    tokens = call.tokens
    if tokens.prompt is None or tokens.completion is None:
        return
    if price is not None:
        call.cost_usd = price.cost(tokens.prompt, tokens.completion, tokens.cache_read)
        call.cost_source = "spec"
        return
    listing = _listing(asked=model, served=call.model)
    call.cost_usd = _table_cost(call, listing.entry) if listing else None
    call.cost_source = "unknown" if call.cost_usd is None else "price_table"


@functools.lru_cache(maxsize=256)
def _listing(asked: str | None, served: str | None) -> prices.PriceListing | None:
    """The entry of the model that served a call, since an alias or a fallback can lead to one with other prices."""
    if not asked:
        return prices.listing(served) if served else None
    as_asked = prices.listing(asked)
    if not served:
        return as_asked
    asked_model = _SNAPSHOT_SUFFIX.sub("", asked)
    served_model = _SNAPSHOT_SUFFIX.sub("", served)
    if as_asked and asked_model.endswith(served_model):
        # It is the same model. A reply may add the snapshot's date, but it leaves out the region, as in azure/eu/.
        prefix = asked_model.removesuffix(served_model)
        return as_asked if served in asked else prices.listing(prefix + served) or as_asked
    if "/" not in asked:
        return prices.listing(served) or as_asked
    provider = asked.partition("/")[0]
    provider_and_region = asked.rpartition("/")[0]
    at_provider = prices.listing(f"{provider_and_region}/{served}") or prices.listing(f"{provider}/{served}")
    if at_provider is None and as_asked and provider == "openai":
        # An OpenAI-compatible gateway may fall back to any provider's model.
        return prices.listing(served) or as_asked
    return at_provider or as_asked


def _table_cost(call: ModelCall, entry: dict[str, Any]) -> float | None:
    if call.tokens.media or call.tokens.unlisted:
        return None
    entry = _in_force(entry, call.started_at or time.time())
    if "off_peak_pricing" in entry:
        if call.started_at is None:
            return None
        if _is_off_peak(entry["off_peak_pricing"], call.started_at):
            entry = entry | entry["off_peak_pricing"]
    rates = prices.rates(entry, call.tokens.prompt or 0)
    if call.is_total and rates != prices.rates(entry, 0):
        # The price depends on the length of each prompt, which a sum does not tell.
        return None
    token_cost = _token_cost(call, rates)
    factor = _surcharge_factor(call, entry)
    search_cost = _search_cost(call, entry)
    if token_cost is None or factor is None or search_cost is None:
        return None
    request_cost: float = entry.get("input_cost_per_request", 0)
    return token_cost * factor + search_cost + request_cost


def _in_force(entry: dict[str, Any], moment: float) -> dict[str, Any]:
    """An entry with the announced changes of price that have taken effect."""
    for change in entry.get("scheduled_pricing", ()):
        if datetime.fromisoformat(change["effective_at"]).timestamp() <= moment:
            entry = entry | change
    return entry


def _is_off_peak(off_peak: dict[str, Any], moment: float) -> bool:
    clock = datetime.fromtimestamp(moment, UTC).strftime("%H:%M")
    zone = off_peak.get("weekday_timezone")
    weekday = datetime.fromtimestamp(moment, ZoneInfo(zone) if zone else UTC).isoweekday()
    for window in [off_peak, *off_peak.get("windows", ())]:
        hours = window.get("hours_utc", [])
        spans = [hours] if isinstance(hours, str) else hours
        if weekday in window.get("weekdays", [weekday]) and any(_is_within(clock, span) for span in spans):
            return True
    return False


def _is_within(clock: str, span: str) -> bool:
    """Whether a time is in a span such as 22:00-06:00, which may pass midnight."""
    start, _, end = span.partition("-")
    return start <= clock < end if start < end else clock >= start or clock < end


def _token_cost(call: ModelCall, rates: prices.Rates) -> float | None:
    service_tier = _TIER_NAMES.get(call.service_tier or "", call.service_tier)
    if rates.get(_INPUT) is None or rates.get(_OUTPUT) is None:
        return None
    cost = 0.0
    for key, count in _counts(call.tokens, rates).items():
        if not count:
            continue
        rate = rates.get(key, service_tier)
        if rate is None:
            return None
        cost += count * rate
    return cost


def _counts(tokens: Tokens, rates: prices.Rates) -> dict[str, int]:
    """A call's tokens, each under the one key of the table that prices it."""
    prompt = tokens.prompt or 0
    completion = tokens.completion or 0
    # Where a model has no price for them, cache reads are plain input and reasoning is plain output.
    read = 0 if rates.get(_CACHE_READ) is None else min(tokens.cache_read, prompt)
    has_reasoning_price = rates.entry.get(_REASONING) not in (None, rates.entry.get(_OUTPUT))
    reasoning = min(tokens.reasoning, completion) if has_reasoning_price else 0
    written = min(tokens.cache_write, prompt - read)
    written_1h = min(tokens.cache_write_1h, written)
    written_12h = min(tokens.cache_write_12h, written - written_1h)
    return {
        _INPUT: prompt - read - written,
        _CACHE_READ: read,
        _CACHE_WRITE: written - written_1h - written_12h,
        _CACHE_WRITE_1H: written_1h,
        _CACHE_WRITE_12H: written_12h,
        _OUTPUT: completion - reasoning,
        _REASONING: reasoning,
    }


def _surcharge_factor(call: ModelCall, entry: dict[str, Any]) -> float | None:
    """How many times the listed prices the call's speed and region cost, or None if the table does not say."""
    factor = 1.0
    for name in filter(None, (call.speed, call.region)):
        listed = _listed_factor(entry, name)
        if listed is None:
            return None
        factor *= listed
    return factor


def _listed_factor(entry: dict[str, Any], speed_or_region: str) -> float | None:
    factor: float | None = entry.get("provider_specific_entry", {}).get(speed_or_region)
    return factor or clouds.region_factor(entry, speed_or_region)


def _search_cost(call: ModelCall, entry: dict[str, Any]) -> float | None:
    """The fee for web searches. It is unknown if it depends on the request, or is not charged by the search."""
    if not call.web_searches:
        return 0.0
    fees: set[float] = set(entry.get("search_context_cost_per_query", {}).values())
    if len(fees) != 1 or entry.get("litellm_provider") not in ("anthropic", "openai"):
        return None
    return call.web_searches * fees.pop()
