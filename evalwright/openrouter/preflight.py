"""Checking a key, a model and its pinned providers with OpenRouter. The requests are free."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from evalwright.core.calls.routing import Pins
from evalwright.core.errors import some, suggest
from evalwright.core.figures import figure
from evalwright.core.notices import Notice
from evalwright.formats.fields import Json, text
from evalwright.host.routers import Account, OpenRouterUse
from evalwright.openrouter import pins as pinning
from evalwright.openrouter.client import Client, OpenRouterError, connect
from evalwright.openrouter.pins import Slugs

# These change how a model is routed, and are no part of its name in the catalogue. Others, such as :free, are.
_ROUTING_SUFFIXES = (":nitro", ":floor", ":online", ":exacto")
_PLAIN_FEATURES = (
    "tools",
    "tool_choice",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "top_a",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "seed",
    "stop",
    "verbosity",
)
_FEATURES = {name: {name} for name in _PLAIN_FEATURES} | {
    "max_tokens": {"max_tokens", "max_completion_tokens"},
    "max_completion_tokens": {"max_tokens", "max_completion_tokens"},
    "reasoning": {"reasoning"},
    "reasoning_effort": {"reasoning", "reasoning_effort"},
    "response_format": {"response_format", "structured_outputs"},
}
"""For a field of a request, the `supported_parameters` of which an endpoint needs one."""
_KEY_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_NAMES_SHOWN = 8


@dataclass
class Preflight:
    """What a preflight found. A problem would spoil the run."""

    problems: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)

    def problem(self, message: str) -> None:
        if message not in self.problems:
            self.problems.append(message)

    def warn(self, code: str, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(Notice(code, message))


async def check(uses: Sequence[OpenRouterUse], cost_usd: float | None = None) -> Preflight:
    """Check each account and each use of it. `cost_usd` is what the run is likely to cost."""
    found = Preflight()
    for use in uses:
        for caveat in use.caveats:
            found.warn("openrouter_caveat", caveat)
    for account in dict.fromkeys(use.account for use in uses):
        try:
            async with connect(account) as client:
                await _check_account(client, [use for use in uses if use.account == account], cost_usd, found)
        except OpenRouterError as error:
            found.warn("openrouter_unchecked", f"The checks with OpenRouter could not be finished: {error}.")
    found.checked = list(dict.fromkeys(found.checked))
    return found


async def check_management_key(account: Account, found: Preflight) -> None:
    """Check that an account's key can make other keys."""
    try:
        async with connect(account) as client:
            key = await _read_key(client, found)
    except OpenRouterError as error:
        found.warn("openrouter_unchecked", f"The checks with OpenRouter could not be finished: {error}.")
        return
    if key is not None and not _manages_keys(key):
        found.problem(f"{account.key_name} is not a management key, so it cannot make a key for the run")


async def _check_account(
    client: Client, uses: Sequence[OpenRouterUse], cost_usd: float | None, found: Preflight
) -> None:
    if not await _check_key(client, cost_usd, found):
        return
    slugs = await client.provider_slugs()
    allowed_models = await client.model_ids(of_account=True)
    endpoints_by_model: dict[str, list[Json] | None] = {}
    for use in uses:
        has_valid_pins = _check_names(use, slugs, found)
        if use.model is None or not has_valid_pins:
            continue
        model = functools.reduce(str.removesuffix, _ROUTING_SUFFIXES, use.model)
        if "@preset/" in model or "/" not in model:
            found.warn("openrouter_unchecked", f"{model} is a preset or an alias, so its providers were not checked.")
            continue
        if model not in endpoints_by_model:
            endpoints_by_model[model] = await client.endpoints(model)
        endpoints = endpoints_by_model[model]
        found.checked.append(f"OpenRouter model {model}")
        if endpoints is None:
            found.problem(f"OpenRouter has no model {model}. {suggest(model, await client.model_ids(), label='Some')}")
        elif not endpoints and model.startswith(("openrouter/", "~")):
            found.warn("openrouter_unchecked", f"{model} chooses a model for each call, so no provider was checked.")
        elif not endpoints:
            found.problem(f"no provider serves {model} at present")
        else:
            if model not in allowed_models:
                message = f"{model} is not among the models that the account's settings allow, so calls may be refused."
                found.warn("openrouter_not_allowed", message)
            _check_endpoints(use, model, endpoints, slugs, found)


async def _read_key(client: Client, found: Preflight) -> Json | None:
    """What OpenRouter says of the client's key, or None if it does not accept it."""
    name = client.account.key_name
    try:
        key = await client.current_key()
    except OpenRouterError as error:
        if error.status not in _KEY_REFUSED:
            raise
        found.problem(f"the key in {name} does not work. {error}")
        return None
    found.checked.append(f"OpenRouter key {name}")
    return key


def _manages_keys(key: Json) -> bool:
    return key.get("is_management_key") is True or key.get("is_provisioning_key") is True


async def _check_key(client: Client, cost_usd: float | None, found: Preflight) -> bool:
    """Check that the key can pay for calls, and return whether the other checks can use it."""
    name = client.account.key_name
    if not client.account.key:
        message = f"Nothing was checked with OpenRouter, since {name} is not set. fill-costs will need it too."
        found.warn("openrouter_unchecked", message)
        return False
    key = await _read_key(client, found)
    if key is None:
        return False
    if _manages_keys(key):
        found.problem(f"{name} is a management key, which cannot call models")
        return False
    left_usd = key.get("limit_remaining")
    if isinstance(left_usd, int | float) and left_usd <= 0:
        found.problem(f"the key in {name} has reached its spending limit")
    elif isinstance(left_usd, int | float) and cost_usd and left_usd < cost_usd:
        found.warn(
            "openrouter_key_low", f"The key in {name} has ${figure(left_usd)} left, which is less than the estimate."
        )
    return True


def _check_names(use: OpenRouterUse, slugs: Slugs, found: Preflight) -> bool:
    """Check the names in a use's preferences, and return whether all are providers'."""
    if pinning.listed(use.preferences, "order") and pinning.read_pins(use.preferences).only is None:
        message = (
            "provider.order does not pin the providers, so others may serve the calls. Add allow_fallbacks: false, or "
            "use provider.only."
        )
        found.warn("openrouter_unpinned", message)
    names = [name for key in ("only", "order", "ignore") for name in pinning.listed(use.preferences, key)]
    unknown = [name for name in names if not any(pinning.names_provider([name], shown, slugs) for shown in slugs)]
    for name in unknown:
        found.problem(f"OpenRouter has no provider {name}. {suggest(name, slugs.values(), label='Some')}")
    return not unknown


def _check_endpoints(use: OpenRouterUse, model: str, endpoints: list[Json], slugs: Slugs, found: Preflight) -> None:
    pins = pinning.read_pins(use.preferences)
    quantizations = pinning.listed(use.preferences, "quantizations")
    eligible = [endpoint for endpoint in endpoints if _is_eligible(endpoint, pins, quantizations, slugs)]
    if not eligible:
        offers = (f"{_tag(endpoint)} ({_quantization(endpoint)})" for endpoint in endpoints)
        found.problem(f"no provider that the pins allow serves {model}. It is served by {some(offers, _NAMES_SHOWN)}")
        return
    for pin in pins.only or ():
        if not any(_is_named(endpoint, [pin], slugs) for endpoint in eligible):
            found.warn("openrouter_pin_unused", f"The pinned provider {pin} has no fitting endpoint for {model}.")
    if pins.only and (degraded := [endpoint for endpoint in eligible if _is_degraded(endpoint)]):
        found.warn("openrouter_degraded", f"OpenRouter reports {model} as degraded at {_tags(degraded)}.")
    _check_features(use, model, eligible, found, is_pinned=bool(pins.only))


def _check_features(use: OpenRouterUse, model: str, eligible: list[Json], found: Preflight, *, is_pinned: bool) -> None:
    """OpenRouter routes a request with tools only to endpoints that take them. Other fields it drops without a word."""
    is_strict = use.preferences.get("require_parameters") is True
    whose = "pinned provider" if is_pinned else "provider"
    for feature in sorted(use.parameters & _FEATURES.keys()):
        lacking = [endpoint for endpoint in eligible if not _supports(endpoint, feature)]
        is_routed_by = is_strict or feature == "tools"
        if len(lacking) == len(eligible) and (is_routed_by or (is_pinned and feature != "seed")):
            found.problem(f"no {whose} of {model} supports {feature} ({_tags(lacking)})")
        elif lacking and not is_routed_by:
            message = f"At {_tags(lacking)}, {model} ignores {feature}. provider.require_parameters rules that out."
            found.warn("openrouter_ignores", message)


def _is_eligible(endpoint: Json, pins: Pins, quantizations: list[str], slugs: Slugs) -> bool:
    if quantizations and _quantization(endpoint) not in quantizations:
        return False
    return not _is_named(endpoint, pins.ignore, slugs) and (pins.only is None or _is_named(endpoint, pins.only, slugs))


def _is_named(endpoint: Json, pins: Iterable[str], slugs: Slugs) -> bool:
    """Whether any pin is for this very endpoint, or for all of its provider's."""
    provider = text(endpoint, "provider_name") or ""
    tag = f"{_tag(endpoint)}/".lower()
    return any(
        tag.startswith(f"{pin.lower()}/") if "/" in pin else pinning.names_provider([pin], provider, slugs)
        for pin in pins
    )


def _supports(endpoint: Json, feature: str) -> bool:
    return bool(_FEATURES[feature].intersection(pinning.listed(endpoint, "supported_parameters")))


def _is_degraded(endpoint: Json) -> bool:
    status = endpoint.get("status")
    return isinstance(status, int) and status < 0


def _quantization(endpoint: Json) -> str:
    return text(endpoint, "quantization") or "unknown"


def _tag(endpoint: Json) -> str:
    return text(endpoint, "tag", "provider_name") or "unnamed"


def _tags(endpoints: Iterable[Json]) -> str:
    return some(dict.fromkeys(map(_tag, endpoints)), _NAMES_SHOWN)
