"""The `openrouter` option of apps and Claude Code, and how their environment shows that they use OpenRouter."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import Field

from evalwright.core.spec import Name, Spec
from evalwright.formats.fields import object_of
from evalwright.gateway.exchanges import Reply, Request, Send
from evalwright.gateway.recorder import Turn
from evalwright.gateway.upstream import is_embedding
from evalwright.host import routers, secrets
from evalwright.host.routers import KEY_VARIABLE, Account

# The variables that can send an SDK to OpenRouter, each with those in which it looks for a key.
_SDK_KEYS = {
    "OPENAI_BASE_URL": ("OPENAI_API_KEY",),
    "OPENAI_API_BASE": ("OPENAI_API_KEY",),
    "ANTHROPIC_BASE_URL": ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"),
}
CLAUDE_CODE_VARIABLES = ("ANTHROPIC_BASE_URL",)
VARIABLES = (
    *_SDK_KEYS,
    *routers.ADDRESS_VARIABLES,
    KEY_VARIABLE,
    *(key for keys in _SDK_KEYS.values() for key in keys),
)
"""All that are read here."""


class OpenRouterOptions(Spec):
    providers: list[Name] = Field(
        [], max_length=100, description="The slugs of the only providers that may serve the calls."
    )
    quantizations: list[Name] = Field(
        [], max_length=20, description="The only quantizations that may serve the calls, such as fp8."
    )
    models: list[Name] = Field(
        [], max_length=20, description="The models that the app asks for, so that they can be checked before a run."
    )

    def preferences(self) -> dict[str, Any]:
        """The fields that it sets in a request's `provider` object."""
        fields = {"only": self.providers, "quantizations": self.quantizations}
        return {name: values for name, values in fields.items() if values}


def variables_of(spec_env: Mapping[str, str], names: Iterable[str] = VARIABLES) -> dict[str, str]:
    """These variables as a process would have them, given its spec's `env`."""
    return {
        name: secrets.expand_all_but_workspace(spec_env[name]) if name in spec_env else os.environ.get(name, "")
        for name in names
    }


def account_of_sdk(env: Mapping[str, str], variables: tuple[str, ...] = tuple(_SDK_KEYS)) -> Account | None:
    """The account of the first of these variables that sends a provider's SDK to OpenRouter."""
    named = routers.named_urls(env)
    for variable in variables:
        if env.get(variable) and (url := routers.openrouter_at(env[variable].strip(), named)):
            keys = _SDK_KEYS[variable]
            key_name = next((name for name in (*keys, KEY_VARIABLE) if env.get(name)), keys[0])
            return Account(url, env.get(key_name, "").strip(), key_name)
    return None


def own_account(env: Mapping[str, str]) -> Account:
    """The account in OpenRouter's own variables."""
    return Account(routers.openrouter_url(env), env.get(KEY_VARIABLE, "").strip())


async def add_pins(turn: Turn, preferences: Mapping[str, Any], request: Request, send: Send) -> Reply:
    """A provider step that puts the spec's fields in a model call's `provider` object, in place of the app's own."""
    if not (request.api or is_embedding(request)) or not turn.goes_to_openrouter(request):
        return await send(request)
    own = object_of(request.body.get("provider"))
    if "only" in preferences:
        own = {name: value for name, value in own.items() if name not in ("order", "allow_fallbacks")}
    return await send(request.with_body(request.body | {"provider": own | dict(preferences)}))
