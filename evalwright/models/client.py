"""Calling a chat model: retries, stalls, tokens and cost."""

import asyncio
import functools
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import anyio
from anyio import to_thread
from pydantic import Field, field_validator

from evalwright.core.calls.model_calls import Incomplete, ModelCall
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message
from evalwright.core.text import quote
from evalwright.core.transcript import Usage
from evalwright.formats.fields import object_of
from evalwright.formats.replies.reader import read_reply
from evalwright.formats.replies.reply import ModelReply, ReplyFault
from evalwright.host import routers, secrets, trust
from evalwright.host.checkout import Checkout
from evalwright.host.programs import Runnable, Url
from evalwright.host.resources import Resources
from evalwright.host.routers import Account, OpenRouterUse
from evalwright.models import capabilities, clouds, openai_requests, prices, translation, transport
from evalwright.models.calls import AgentFault, Caller, Stall
from evalwright.models.costs import price_call
from evalwright.models.retries import with_retries
from evalwright.models.routes import PLAIN_PARAMS, DirectRoute, LitellmRoute
from evalwright.models.transport import RawReply, Stopwatch

if TYPE_CHECKING:
    from evalwright.models.openrouter import RoutedCall

_PROVIDER_KEYS = {
    "openai": ["OPENAI_API_KEY"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    "gemini": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    "groq": ["GROQ_API_KEY"],
    "mistral": ["MISTRAL_API_KEY"],
    "deepseek": ["DEEPSEEK_API_KEY"],
    "xai": ["XAI_API_KEY"],
    "openrouter": ["OPENROUTER_API_KEY", "OR_API_KEY"],
}
# The parameters that a spec cannot set, each with the reason or the alternative.
_RESERVED_PARAMS = {
    "model": "use the spec's model",
    "messages": "they come from the test",
    "tools": "use the spec's tools",
    "stream": "replies are read whole",
    "n": "use the run's repetitions",
    "api_key": "specs are stored; name the variable in api_key_env",
    "api_base": "use base_url",
    "base_url": "use the spec's base_url",
    "timeout": "use the run's timeout_s",
    "max_retries": "use the run's retries",
    "num_retries": "use the run's retries",
}
_NO_REPLY = 0
"""The status on record for a call that got no reply."""
_FINISH_REASONS = {"cut": "length", "filtered": "content_filter"}


@dataclass(slots=True)
class Completion:
    """A model's reply to one request."""

    message: Message
    model: str | None
    finish_reason: str | None
    """In the words of Chat Completions, such as "length" for a reply that was cut."""
    raw: dict[str, Any]
    """The message to send back. Providers want their signed reasoning back with the tool results."""
    call: ModelCall = field(default_factory=ModelCall)

    @property
    def incomplete(self) -> Incomplete | None:
        return self.call.incomplete


@dataclass(frozen=True, slots=True)
class _Destination:
    """Where a model's calls go. That depends on the environment, so each run works it out once."""

    route: DirectRoute | LitellmRoute
    address: str
    """Calls with the same address share a rate limit."""
    provider: str
    """What a call's record says if the reply names no provider."""
    is_openrouter: bool


# A chat model and how to reach it. Model agents, simulated users and judges all build on this.
class ModelEndpoint(Runnable):
    model: str = Field(min_length=1, description="A litellm model name, such as openai/gpt-6-sol.")
    base_url: Url | None = Field(
        None, description="The address of any OpenAI-compatible endpoint, for a model whose name starts with openai/."
    )
    api_key_env: str | None = Field(
        None, description="The name of the environment variable that holds the key. Do not give the key itself."
    )
    params: dict[str, Any] = Field(
        {}, description="Parameters to send with each request, such as max_tokens or reasoning_effort."
    )
    price: prices.Price | None = Field(
        None, description="The model's price in US dollars per million tokens. It replaces the one in the price table."
    )

    @field_validator("api_key_env")
    @classmethod
    def _check_key_name(cls, name: str | None) -> str | None:
        return secrets.check_name(name) if name else name

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(params.keys() & _RESERVED_PARAMS.keys()):
            raise Refusal(f"{reserved[0]} cannot be set here: {_RESERVED_PARAMS[reserved[0]]}")
        for name in ("extra_body", "extra_headers", "headers"):
            if not isinstance(params.get(name) or {}, dict):
                raise Refusal(f"{name} should be an object, got {quote(params[name])}")
        for values in (params, params.get("extra_headers"), params.get("headers")):
            secret = secrets.first_secret(values) if isinstance(values, dict) else None
            if secret:
                raise Refusal(f"{secret} looks like a secret, and specs are stored. Use api_key_env.")
        clouds.refuse_written_credentials(params)
        return params

    @property
    def direct(self) -> bool:
        """Whether it is an OpenAI-compatible endpoint, which is called without litellm."""
        return self.base_url is not None and (self.model.startswith("openai/") or "/" not in self.model)

    @property
    def priced(self) -> bool:
        return self.price_for(0) is not None

    def price_for(self, prompt_tokens: int) -> prices.Price | None:
        if self.price is not None:
            return self.price
        listing = prices.listing(self.listed_name)
        return listing.price(prompt_tokens) if listing else None

    @property
    def listed_name(self) -> str:
        """The model's name in the price table. At a cloud it depends on the deployment or the region."""
        return clouds.listed_name(self.model, self.params)

    @property
    def priced_region(self) -> str | None:
        """The region that its calls go to, if that costs more."""
        base_url = secrets.expand_url(self.base_url) if self.base_url else None
        return clouds.priced_region(self.model, self.params, base_url)

    @property
    def has_tools(self) -> bool:
        """Whether its requests offer tools, whatever the test."""
        return False

    def takes_seed(self, *, with_tools: bool) -> bool:
        """Whether a seed reaches the model. Tools can send a request to the Responses API, which has none."""
        is_openai = self.direct or self._provider == "openai"
        request = {**self.params, "model": self.model, "tools": with_tools}
        if is_openai and openai_requests.needs_responses_api(request):
            return False
        # A server behind a base_url may only borrow a model's name.
        return self.direct or capabilities.takes_parameter(self.model, "seed")

    def openrouter_uses(self) -> list[OpenRouterUse]:
        """How it calls OpenRouter, if it does."""
        url = self._openrouter_url()
        if url is None:
            return []
        key_names = [self.api_key_env] if self.api_key_env else _PROVIDER_KEYS.get(self._provider, [])
        if self.direct and not self.api_key_env:
            key_names = []
        key_name = next(filter(os.environ.get, key_names), self.api_key_env)
        account = Account(url, os.environ.get(key_name or "", "").strip(), key_name or "api_key_env")
        fields = self.params | object_of(self.params.get("extra_body")) | ({"tools": True} if self.has_tools else {})
        parameters = frozenset(name for name, value in fields.items() if value is not None)
        model = self.model.partition("/")[2] or self.model
        return [OpenRouterUse(account, model, object_of(fields.get("provider")), parameters)]

    def _openrouter_url(self) -> str | None:
        is_named = self.model.startswith("openrouter/")
        if self.base_url is None:
            return routers.litellm_url() if is_named else None
        base_url = secrets.expand_url(self.base_url)
        return base_url.rstrip("/") if is_named else routers.openrouter_at(base_url, routers.named_urls(os.environ))

    def _default_keys(self) -> list[str]:
        """The variables in which litellm will look for a key."""
        if self.base_url or self.api_key_env:
            return []
        return _PROVIDER_KEYS.get(self._provider, [])

    @property
    def _provider(self) -> str:
        provider, slash, _ = self.model.partition("/")
        listing = None if slash else prices.listing(self.model)
        return listing.provider if listing else provider

    def secret_names(self) -> list[str]:
        named = [self.api_key_env] if self.api_key_env else self._default_keys()
        return [*named, *secrets.named_in_url(self.base_url or "")]

    def check_allowed(self) -> None:
        if not trust.restricted():
            return
        trust.check_variables([*secrets.references(self.base_url or ""), *filter(None, [self.api_key_env])])
        if self.direct:
            return
        # litellm takes its own settings among a request's, and some of them read variables or send logs elsewhere.
        allowed = PLAIN_PARAMS | {"provider"} if self.model.startswith("openrouter/") else PLAIN_PARAMS
        if unknown := sorted(self.params.keys() - allowed):
            raise Refusal(f"params: {unknown[0]} cannot be set over HTTP. Valid: {', '.join(sorted(allowed))}.")
        if self.base_url and not self.api_key_env:
            raise Refusal(
                "over HTTP, base_url needs an openai/ model or api_key_env, or it would be sent a provider's key"
            )
        if self.base_url:
            clouds.check_base_url_allowed(self.model)

    def check_ready(self, checkout: Checkout) -> None:
        # A server that is called directly may only borrow a known model's name.
        if not self.direct:
            capabilities.check_parameters(self.model, self.params)
        if not self.base_url:
            clouds.check_ready(self.model)
        self._url_and_key()
        keys = self._default_keys()
        if keys and not any(map(os.environ.get, keys)):
            # Reading it refuses, with the usual message.
            secrets.read(keys[0])

    def _url_and_key(self) -> tuple[str | None, str | None]:
        return (
            secrets.expand_url(self.base_url) if self.base_url else None,
            secrets.read(self.api_key_env) if self.api_key_env else None,
        )

    async def load(self) -> None:
        """Import the client libraries and read the price table, in a thread, so that the first call stalls nothing."""
        await to_thread.run_sync(self._load_now)

    async def load_once(self, resources: Resources) -> None:
        """`load`, unless this run has done so for this model."""
        await resources.once(("loaded", self.model, self.direct), self.load)

    def load_soon(self) -> None:
        """Start loading litellm if this model needs it, so that a later run need not wait for that."""
        if not self.direct:
            translation.load_in_background()

    def _load_now(self) -> None:
        transport.load_aiohttp()
        prices.listing(self.model)
        if not self.direct:
            translation.load()

    async def complete(
        self,
        caller: Caller,
        messages: list[dict[str, Any]],
        usage: Usage,
        *,
        calls: list[ModelCall] | None = None,
        **more: Any,
    ) -> Completion:
        """Ask the model, with retries, and with `more` added to the request.

        Every attempt's tokens and cost are added to `usage`, and its record to `calls`, even if this raises.
        """
        seed = {} if caller.seed is None else {"seed": caller.seed}
        request = {**self.params, **seed, **more, "model": self.model, "messages": messages}
        if "seed" in request and not self.takes_seed(with_tools=bool(request.get("tools"))):
            del request["seed"]
        records = [] if calls is None else calls
        place = ("destination", self.model, self.base_url, self.api_key_env)
        destination = await caller.resources.once(place, self._destination)
        routed = None
        if destination.is_openrouter:
            from evalwright.models.openrouter import RoutedCall

            routed = await RoutedCall.of(self.openrouter_uses()[0], caller)
            request = routed.asking_who_serves(request)
        attempt = functools.partial(self._attempt, caller, destination, request, usage, records, routed)
        return await with_retries(caller, destination.address, attempt, self.model)

    async def _destination(self) -> _Destination:
        base_url, key = self._url_and_key()
        address = self.base_url or self._provider
        is_openrouter = self._openrouter_url() is not None
        if base_url and self.direct:
            return _Destination(DirectRoute(base_url, key), address, _host_of(address), is_openrouter)
        return _Destination(LitellmRoute(self._provider, base_url, key), address, self._provider, is_openrouter)

    async def _attempt(
        self,
        caller: Caller,
        destination: _Destination,
        request: dict[str, Any],
        usage: Usage,
        calls: list[ModelCall],
        routed: "RoutedCall | None",
    ) -> Completion:
        """Make one call, and put it on record however it ends."""
        started = time.perf_counter()
        stopwatch = Stopwatch()
        route = destination.route
        if routed and routed.run_key:
            route = replace(route, key=routed.run_key)
        try:
            raw = await _send(caller, route, request, stopwatch)
        except AgentFault as fault:
            call = ModelCall(status=_NO_REPLY, error=str(fault))
            if isinstance(fault, Stall):
                # The provider may well bill for a call that it never finished answering.
                if routed:
                    routed.note(call)
                usage.add_model_call(call)
            calls.append(_stamped(call, destination, stopwatch))
            caller.observer.model_call(call)
            raise
        after_tool_results = request["messages"][-1].get("role") == "tool"
        reply = read_reply(raw.body, status=raw.status, headers=raw.headers, after_tool_results=after_tool_results)
        if routed and reply.is_charged:
            routed.note(reply.call)
        call = _stamped(reply.call, destination, stopwatch)
        calls.append(call)
        if reply.is_charged:
            call.region = call.region or self.priced_region
            price_call(call, model=self.listed_name, price=self.price)
            usage.add_model_call(call)
        caller.observer.model_call(call)
        # Translating the request and reading the reply are our work, and no part of the agent's latency.
        caller.excused_s += time.perf_counter() - started - stopwatch.seconds
        if reply.fault:
            raise _agent_fault(reply.fault, call.status)
        return Completion(
            reply.message, model=call.model, finish_reason=_finish_reason(reply), raw=reply.send_back, call=call
        )


async def _send(
    caller: Caller, route: DirectRoute | LitellmRoute, request: dict[str, Any], stopwatch: Stopwatch
) -> RawReply:
    timeout_s = caller.settings.timeout_s
    if route.needs_litellm(request):
        # Loading takes seconds, which must not count against timeout_s.
        await translation.Translator.of(caller.resources)
        with anyio.move_on_after(timeout_s):
            return await route.send(caller, request, stopwatch)
    else:
        # asyncio's time-out is cheaper than anyio's, but cancels only once. That stops aiohttp, but litellm may retry.
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                return await route.send(caller, request, stopwatch)
    raise Stall(timeout_s)


def _stamped(call: ModelCall, destination: _Destination, stopwatch: Stopwatch) -> ModelCall:
    """A call's record, with its timing and its provider filled in."""
    if call.provider is None:
        call.provider = destination.provider
    if stopwatch.started_at is not None:
        call.started_at = stopwatch.started_at
        call.latency_ms = round(stopwatch.seconds * 1000, 3)
    return call


def _host_of(base_url: str) -> str:
    """The host as the spec has it, so that a variable in it stays a name."""
    address = base_url.partition("://")[2] or base_url
    return re.split("[/?]", address, maxsplit=1)[0].rpartition("@")[2]


def _agent_fault(fault: ReplyFault, status: int) -> AgentFault:
    return AgentFault(
        fault.kind,
        fault.message,
        transient=fault.transient,
        retry_after_s=fault.retry_after_s,
        status=None if status == HTTPStatus.OK else status,
    )


def _finish_reason(reply: ModelReply) -> str | None:
    """How a reply ended, in the words of Chat Completions whichever API it came from."""
    call = reply.call
    if call.incomplete in _FINISH_REASONS:
        return _FINISH_REASONS[call.incomplete]
    if call.api == "chat":
        return call.finish_reason
    if call.incomplete == "refused":
        return "content_filter"
    return "tool_calls" if reply.message.tool_calls else "stop"
