"""Requests to OpenAI and to compatible endpoints, built without litellm and by the same rules."""

import functools
import re
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from evalwright.models import prices
from evalwright.models.capabilities import reasoning_effort

# The parameters that configure litellm or the HTTP request, and are no part of its body.
_CLIENT_PARAMS = {
    "additional_drop_params",
    "allowed_openai_params",
    "api_version",
    "base_model",
    "caching",
    "custom_llm_provider",
    "drop_params",
    "extra_body",
    "extra_headers",
    "headers",
    "no-log",
    "organization",
}
_GPT_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?(?![\d.]*b\b)")
_O_SERIES = re.compile(r"o[1-9](?![a-z0-9])")
_FIRST_REASONING_GPT = (5, 0)
_FIRST_WITHOUT_TOOLS_WHILE_REASONING = (5, 4)
_FIRST_REASONING_BY_DEFAULT = (5, 6)
_AZURE_GPT_3_5 = 35


@functools.lru_cache(maxsize=256)
def url_of(base_url: str, path: str) -> str:
    """An endpoint under a base URL, which may have a query."""
    parts = urlsplit(base_url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/") + path))


def headers_of(request: dict[str, Any], key: str | None) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if key:
        headers["authorization"] = f"Bearer {key}"
    if request.get("organization"):
        headers["openai-organization"] = str(request["organization"])
    for name, value in {**(request.get("headers") or {}), **(request.get("extra_headers") or {})}.items():
        headers[name.lower()] = str(value)
    return headers


def model_params(request: dict[str, Any]) -> dict[str, Any]:
    """The part of a request that is meant for the model, without `extra_body` and without what is null."""
    dropped = request.get("additional_drop_params") or ()
    return {
        name: value
        for name, value in request.items()
        if value is not None and name not in _CLIENT_PARAMS and name not in dropped
    }


def chat_body(request: dict[str, Any]) -> dict[str, Any]:
    """The body of a Chat Completions request."""
    body = model_params(request)
    name = request["model"].removeprefix("openai/")
    body["model"] = name
    if "reasoning_effort" in body:
        body["reasoning_effort"] = reasoning_effort(body)
    if "max_tokens" in body and _is_reasoning_model(name.removeprefix("ft:")):
        body.setdefault("max_completion_tokens", body.pop("max_tokens"))
    return body | (request.get("extra_body") or {})


def needs_responses_api(request: dict[str, Any]) -> bool:
    """Whether OpenAI's Chat Completions API would turn a request away, so that it must use the Responses API."""
    name = request["model"].removeprefix("openai/")
    if name.startswith("responses/"):
        return True
    listing = prices.listing(request["model"])
    if listing and listing.provider == "openai" and listing.entry.get("mode") == "responses":
        return True
    if not request.get("tools"):
        return False
    effort = reasoning_effort(request)
    if effort == "none":
        return False
    first = _FIRST_REASONING_BY_DEFAULT if effort is None else _FIRST_WITHOUT_TOOLS_WHILE_REASONING
    return _gpt_version(name) >= first


def for_responses_api(request: dict[str, Any]) -> dict[str, Any]:
    """The request under the model name that makes litellm use the Responses API, which has no seed."""
    name = request["model"].removeprefix("openai/").removeprefix("responses/")
    return {key: value for key, value in request.items() if key != "seed"} | {"model": f"openai/responses/{name}"}


def with_explicit_strict(request: dict[str, Any]) -> dict[str, Any]:
    """The request with `strict: false` on each tool that does not set it.

    The Responses API takes such a tool as strict, which makes its optional arguments required.
    """
    if not request.get("tools"):
        return request
    tools = [tool | {"function": {"strict": False, **tool["function"]}} for tool in request["tools"]]
    return request | {"tools": tools}


def with_metadata_in_body(request: dict[str, Any]) -> dict[str, Any]:
    """The request with its `metadata` in `extra_body`, where litellm passes it on and does not take it as its own."""
    if "metadata" not in request:
        return request
    others = dict(request)
    extra_body = {"metadata": others.pop("metadata"), **(request.get("extra_body") or {})}
    return others | {"extra_body": extra_body}


def _is_reasoning_model(name: str) -> bool:
    if _O_SERIES.match(name):
        return True
    return _gpt_version(name) >= _FIRST_REASONING_GPT


def _gpt_version(name: str) -> tuple[int, int]:
    """Such as (5, 4) for gpt-5.4-mini, and (0, 0) for any other family or a model that does not reason."""
    match = _GPT_VERSION.match(name)
    if not match or int(match[1]) == _AZURE_GPT_3_5 or "-chat" in name:
        return (0, 0)
    return (int(match[1]), int(match[2] or 0))
