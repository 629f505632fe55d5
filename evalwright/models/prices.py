"""A model's entry in litellm's price table, read without importing litellm."""

import functools
import importlib.util
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic_core import from_json

from evalwright.core.spec import Spec

CHARS_PER_TOKEN = 4
ASSUMED_REPLY_TOKENS = 500
"""For estimates, before any call is made."""

_TIER = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
_BASE_TIER = -1
"""Every prompt has more tokens than this."""
_MAX_ALIAS_STEPS = 5
_MILLION = 1_000_000


class Price(Spec):
    """US dollars per million tokens."""

    input: float = Field(ge=0, description="The price of prompt tokens.")
    output: float = Field(ge=0, description="The price of completion tokens.")
    cached_input: float | None = Field(
        None, ge=0, description="The price of prompt tokens that are read from a cache. Default: the same as input."
    )

    def cost(self, prompt: int, completion: int, cached: int = 0) -> float:
        """The cost in dollars for these numbers of tokens. `cached` are those of the prompt that came from a cache."""
        cached_price = self.input if self.cached_input is None else self.cached_input
        cached = min(cached, prompt)
        return ((prompt - cached) * self.input + cached * cached_price + completion * self.output) / _MILLION


@dataclass(frozen=True, slots=True)
class Rates:
    """An entry's prices per token for prompts of one length."""

    entry: dict[str, Any]
    length_suffix: str
    """How the table's keys for this length end, such as `_above_200k_tokens`."""

    def get(self, key: str, service_tier: str | None = None) -> float | None:
        """The price under one of the table's keys, or None if the table has none for this service tier."""
        if key + self.length_suffix in self.entry:
            key += self.length_suffix
        rate: float | None = self.entry.get(f"{key}_{service_tier}" if service_tier else key)
        return rate


@dataclass(frozen=True)
class PriceListing:
    """A model's entry in the price table."""

    provider: str
    tiers: list[tuple[int, Price]]
    """Each price applies to prompts of more than that many tokens. Empty if the table gives none."""
    entry: dict[str, Any] = field(default_factory=dict)
    """The entry as the table has it, which also says what the model takes and when it retires."""

    def price(self, prompt_tokens: int) -> Price | None:
        """The price in the highest tier that a prompt of this length reaches."""
        for threshold, price in reversed(self.tiers):
            if prompt_tokens > threshold:
                return price
        return None


@functools.lru_cache(maxsize=256)
def listing(model: str) -> PriceListing | None:
    """The table's entry for a model. The first call reads the table, which takes 0.1 s."""
    entry = _find_entry(_read_table(), model.replace("/responses/", "/", 1))
    if entry is None:
        return None
    return PriceListing(provider=str(entry.get("litellm_provider")), tiers=_tiers(entry), entry=entry)


@functools.cache
def _read_table() -> Any:
    package = importlib.util.find_spec("litellm")
    assert package is not None and package.origin is not None
    return from_json(Path(package.origin).with_name("model_prices_and_context_window_backup.json").read_bytes())


def _find_entry(table: dict[str, Any], model: str) -> dict[str, Any] | None:
    """A model's entry under its full name, or else under its name without the provider."""
    entry = _follow_aliases(table, model)
    if entry is not None:
        return entry
    provider, _, bare_name = model.partition("/")
    entry = _follow_aliases(table, bare_name)
    # "azure/gpt-4.1" must not take the price of another provider's model of that name.
    if entry is not None and str(entry.get("litellm_provider")).startswith(provider):
        return entry
    return None


def _follow_aliases(table: dict[str, Any], name: str) -> dict[str, Any] | None:
    entry: dict[str, Any] | None = table.get(name)
    for _ in range(_MAX_ALIAS_STEPS):
        if entry is not None and "alias_of" in entry:
            entry = table.get(entry["alias_of"])
    return entry


def _tiers(entry: dict[str, Any]) -> list[tuple[int, Price]]:
    """An entry's prices, each with the prompt length above which it applies, from short prompts to long."""
    tiers = []
    for threshold in _thresholds(entry):
        if price := _standard_price(rates(entry, threshold + 1)):
            tiers.append((threshold, price))
    return tiers


def _thresholds(entry: dict[str, Any]) -> list[int]:
    """The prompt lengths above which an entry's prices change."""
    starts = [*_thresholds_in_keys(tuple(entry)), *(int(tier["range"][0]) for tier in _ranges(entry))]
    return [_BASE_TIER, *sorted(filter(None, starts))]


@functools.lru_cache(maxsize=256)
def _thresholds_in_keys(keys: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(int(match[1]) * 1000 for match in map(_TIER.fullmatch, keys) if match)


def _ranges(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """The table's other way of writing prices by prompt length."""
    return [tier for tier in entry.get("tiered_pricing", ()) if "range" in tier]


def rates(entry: dict[str, Any], prompt_tokens: int) -> Rates:
    """The prices of the highest tier that a prompt of this length reaches."""
    if ranges := _ranges(entry):
        reached = [tier for tier in ranges if prompt_tokens > tier["range"][0]]
        return Rates(entry | (reached[-1] if reached else ranges[0]), length_suffix="")
    threshold = max(start for start in _thresholds(entry) if prompt_tokens > start)
    return Rates(entry, length_suffix="" if threshold == _BASE_TIER else f"_above_{threshold // 1000}k_tokens")


def _standard_price(tier: Rates) -> Price | None:
    input_rate = tier.get("input_cost_per_token")
    output_rate = tier.get("output_cost_per_token")
    cached_rate = tier.get("cache_read_input_token_cost")
    if input_rate is None or output_rate is None:
        return None
    return Price(
        input=input_rate * _MILLION,
        output=output_rate * _MILLION,
        cached_input=None if cached_rate is None else cached_rate * _MILLION,
    )
