"""The providers that a request allows, and whether the one that served it was among them.

A request names providers by slug, such as google-vertex, and may add one of its endpoints, as in deepinfra/fp8. A reply
gives a display name, such as "Google", and no endpoint. So a verdict is about the provider alone.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.routing import CallRouting, Pins, RoutingVerdict
from evalwright.host.resources import Resources
from evalwright.host.routers import Account
from evalwright.openrouter.client import OpenRouterError, connect

Slugs = Mapping[str, str]
"""Each provider's slug, by its display name. It is empty if OpenRouter's list could not be read."""
_NO_REPLY = 0


def read_pins(preferences: Mapping[str, Any]) -> Pins:
    """The pins in a request's `provider` object. `order` is only a preference, unless fallbacks are off."""
    only = listed(preferences, "only")
    order = listed(preferences, "order") if preferences.get("allow_fallbacks") is False else []
    allowed = only or order
    if only and order:
        allowed = [pin for pin in order if provider_of(pin) in map(provider_of, only)] or only
    return Pins(only=allowed or None, ignore=listed(preferences, "ignore"))


def listed(preferences: Mapping[str, Any], field: str) -> list[str]:
    """The names in one field of a `provider` object."""
    names = preferences.get(field)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def provider_of(pin: str) -> str:
    """The provider in a pin or a display name, spelled so that "Moonshot AI" and moonshotai are equal."""
    return re.sub(r"[^a-z0-9]", "", pin.partition("/")[0].lower())


def names_provider(pins: Iterable[str], display_name: str, slugs: Slugs) -> bool:
    """Whether any of these pins is for the provider with this display name."""
    spellings = {provider_of(display_name), provider_of(slugs.get(display_name, display_name))}
    return any(provider_of(pin) in spellings for pin in pins)


def verdict_on(pins: Pins, served_by: str | None, slugs: Slugs) -> RoutingVerdict:
    if pins == Pins():
        return "unpinned"
    if served_by is None:
        return "unknown"
    # A pin with an endpoint rules out only that one, and the provider may have others.
    if names_provider([pin for pin in pins.ignore if "/" not in pin], served_by, slugs):
        return "violation"
    if pins.only and names_provider(pins.only, served_by, slugs):
        return "clean"
    if not slugs:
        # The name may belong to a slug that looks nothing like it.
        return "unknown"
    return "violation" if pins.only else "unpinned"


def note_routing(call: ModelCall, pins: Pins, slugs: Slugs) -> None:
    """Mark a call that has just been read as one through OpenRouter. Its `provider` is what the reply said."""
    verdict = None if call.status == _NO_REPLY else verdict_on(pins, call.provider, slugs)
    call.routing = CallRouting(pins=pins, served_by=call.provider, verdict=verdict)


async def slugs_for(pins: Pins, account: Account, resources: Resources) -> Slugs:
    """The slugs that a verdict on these pins needs. A run reads them once."""
    if pins == Pins():
        return {}

    async def read() -> Slugs:
        async with connect(account) as client:
            try:
                return await client.provider_slugs()
            except OpenRouterError:
                return {}

    return await resources.once(("OpenRouter's providers", account.url), read)
