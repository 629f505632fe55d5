"""The variables that send an app to the gateway, and what a provider's URL says about a request."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from evalwright.core.calls.model_calls import Api
from evalwright.core.errors import Refusal

DEFAULT_URLS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
}
"""The variables that the providers' SDKs read, each with the address that is used without it."""
# Setting one of these would change what some clients do, so they are redirected only where they are set already.
_OTHER_VARIABLES = (
    "OPENAI_API_BASE",
    "ANTHROPIC_API_URL",
    "ANTHROPIC_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
    "AZURE_API_BASE",
    "GEMINI_API_BASE",
    "GOOGLE_VERTEX_BASE_URL",
    "GROQ_BASE_URL",
    "OPENROUTER_BASE_URL",
    "OPENROUTER_API_BASE",
)
LOOPBACK = "127.0.0.1"

_APIS: dict[str, Api] = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "messages",
    ":rawPredict": "messages",
    ":streamRawPredict": "messages",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}
# The names are litellm's, under which the price table and the rate limits know these providers.
_PROVIDERS_BY_HOST = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
    "aiplatform.googleapis.com": "vertex_ai",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "openrouter.ai": "openrouter",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "xai",
    "api.together.xyz": "together_ai",
    "api.fireworks.ai": "fireworks_ai",
    "api.cerebras.ai": "cerebras",
}
_CACHED_URLS = 256
_PROVIDERS_BY_API = {"messages": "anthropic", "gemini": "gemini"}
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)[/:]")
_PATH_AFTER_BASE = re.compile(r"/(chat/completions|responses|embeddings|v1/messages|models/[^/]+)$")


class Provider(NamedTuple):
    """Who serves a request, in the terms of the model client, so that both share prices and rate limits."""

    name: str
    """litellm's name for it, or else its host."""
    address: str
    model: str
    """With the provider in front, such as openai/gpt-6-sol."""


def base_urls(env: Mapping[str, str]) -> dict[str, str]:
    """The providers' addresses that an app would use in this environment, by variable."""
    urls = DEFAULT_URLS | {name: env[name].strip() for name in (*DEFAULT_URLS, *_OTHER_VARIABLES) if env.get(name)}
    for name, url in urls.items():
        if not re.match(r"https?://[^/?#\s]", url):
            raise Refusal(f"capture forwards calls to {name}, which should start with http:// or https://")
    return urls


def through_gateway(prefix: str, url: str) -> str:
    """A provider's URL as a path under an endpoint's prefix: PREFIX/https/api.openai.com/v1."""
    scheme, _, rest = url.partition("://")
    host = urlsplit(url).netloc
    return f"{prefix}/{scheme}/{quote(host, safe=':')}{rest.removeprefix(host)}"


@functools.lru_cache(maxsize=_CACHED_URLS)
def upstream_url(path: str) -> str | None:
    """The URL that a path under a prefix stands for, or None if it stands for none."""
    match = re.fullmatch(r"(https?)/([^/?]+)(.*)", path)
    if match is None:
        return None
    scheme, host, rest = match.groups()
    if host == "api.anthropic.com" and not rest.startswith("/v1/"):
        # Vercel's SDK adds the version to Anthropic's own address, and to no other.
        rest = f"/v1{rest}"
    return f"{scheme}://{unquote(host)}{rest}"


def origin_of(url: str) -> tuple[str, str]:
    """A URL's scheme and host."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


def without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep an app from sending its calls to the gateway through a proxy. Clients read either."""
    variables = {}
    for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = env.get(name) or env.get(other)
        variables[name] = hosts if hosts == "*" else ",".join(filter(None, [hosts, LOOPBACK]))
    return variables


@functools.lru_cache(maxsize=_CACHED_URLS)
def api_at(path: str) -> Api | None:
    """The API of the model calls that are posted to a path, if any are."""
    return next((api for ending, api in _APIS.items() if path.rstrip("/").endswith(ending)), None)


def model_at(path: str) -> str | None:
    """The model that a path names, as those of Gemini and Azure do."""
    match = _MODEL_IN_PATH.search(path)
    return unquote(match[1]) if match else None


@functools.lru_cache(maxsize=_CACHED_URLS)
def provider_at(url: str, api: Api | None, model: str) -> Provider:
    parts = urlsplit(url)
    host = parts.hostname or ""
    for known_host, name in _PROVIDERS_BY_HOST.items():
        if host == known_host or host.endswith((f".{known_host}", f"-{known_host}")):
            return Provider(name, address=name, model=f"{name}/{model}")
    name = parts.netloc.rpartition("@")[2]
    address = f"{parts.scheme}://{name}{_PATH_AFTER_BASE.sub('', parts.path)}"
    return Provider(name, address=address, model=f"{_PROVIDERS_BY_API.get(api or '', 'openai')}/{model}")
