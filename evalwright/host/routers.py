"""Telling whether a spec or a call goes to OpenRouter. Only if one does is the `openrouter` package imported."""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

OPENROUTER_URL = "https://openrouter.ai/api/v1"
ADDRESS_VARIABLES = ("OPENROUTER_API_BASE", "OPENROUTER_BASE_URL")
KEY_VARIABLE = "OPENROUTER_API_KEY"
MANAGEMENT_KEY_VARIABLE = "OPENROUTER_MANAGEMENT_KEY"
METADATA_HEADER = {"x-openrouter-metadata": "enabled"}
"""Asks OpenRouter to say in its reply who served the call."""
_HOST = "openrouter.ai"
_KEY_SHAPE = re.compile(r"\bsk-or-v\d+-[\w-]+")


@dataclass(frozen=True)
class Account:
    """An address of OpenRouter's API, and a key for it."""

    url: str
    key: str = field(repr=False)
    key_name: str = KEY_VARIABLE
    """The variable that the key is from."""


@dataclass(frozen=True)
class OpenRouterUse:
    """One way in which a run calls OpenRouter, as far as a spec tells."""

    account: Account
    model: str | None
    """OpenRouter's name for it. None if only the app's own code names it."""
    preferences: Mapping[str, Any] = field(default_factory=dict)
    """The `provider` object of its requests."""
    parameters: frozenset[str] = frozenset()
    """The names of the requests' other fields, such as tools."""
    caveats: tuple[str, ...] = ()
    """What a preflight should warn of."""


def with_run_key(env: Mapping[str, str], run_key: Account | None) -> dict[str, str]:
    """An environment in which a run's key, if there is one, has taken the place of every other key for OpenRouter.

    Variables that hold the management key are left out, since that key could make others.
    """
    if run_key is None:
        return dict(env)
    management_key = os.environ.get(MANAGEMENT_KEY_VARIABLE, "").strip()
    # A proxy's keys may have any shape.
    ordinary_keys = {variables.get(KEY_VARIABLE, "").strip() for variables in (os.environ, env)} - {""}
    replaced = {}
    for name, value in env.items():
        if name == MANAGEMENT_KEY_VARIABLE or (management_key and management_key in value):
            continue
        replaced[name] = run_key.key if value.strip() in ordinary_keys else _KEY_SHAPE.sub(lambda _: run_key.key, value)
    return replaced


def openrouter_url(env: Mapping[str, str] = os.environ) -> str:
    """The address of OpenRouter's API in an environment."""
    return next(iter(named_urls(env)), OPENROUTER_URL)


def litellm_url() -> str:
    """The address to which litellm sends an openrouter/ model's calls. It reads only one of the variables."""
    return os.environ.get("OPENROUTER_API_BASE", "").strip().rstrip("/") or OPENROUTER_URL


def named_urls(env: Mapping[str, str]) -> tuple[str, ...]:
    """The addresses that an environment gives for OpenRouter, as for a proxy."""
    return tuple(env[name].strip().rstrip("/") for name in ADDRESS_VARIABLES if env.get(name))


@functools.lru_cache(maxsize=256)
def openrouter_at(url: str, named: tuple[str, ...]) -> str | None:
    """The address of OpenRouter's API if a URL is under it, or is that address without /v1. Otherwise None."""
    path_end = url.partition("?")[0].rstrip("/")
    for address in named:
        if f"{path_end}/".startswith(f"{address}/") or f"{path_end}/v1" == address:
            return address
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host = parts.hostname or ""
    return f"{parts.scheme}://{host}/api/v1" if host == _HOST or host.endswith(f".{_HOST}") else None
