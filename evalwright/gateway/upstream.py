"""Calling the provider for an app: retries, the shared rate limit, and each call's record and cost."""

import time
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from typing import TYPE_CHECKING

import anyio

from evalwright.core.calls.model_calls import ModelCall
from evalwright.gateway import addresses
from evalwright.gateway.exchanges import Reply, Request
from evalwright.gateway.forwarding import forward, without_credentials
from evalwright.gateway.outages import Outages
from evalwright.host import routers
from evalwright.host.time_limits import Clock
from evalwright.models import clouds
from evalwright.models.calls import AgentFault, Caller, Stall
from evalwright.models.costs import price_call
from evalwright.models.prices import Price
from evalwright.models.retries import with_retries
from evalwright.models.transport import Stopwatch, Transport

if TYPE_CHECKING:
    from evalwright.gateway.openrouter import RoutedRequest

_NO_REPLY = 0
"""The status on record for a call that got no reply."""
_FREE_PATHS = ("/count_tokens", "/input_tokens", ":countTokens", "/moderations", "/assistants")
_PAID_UPLOAD_PATHS = ("/images/edits", "/images/variations", "/audio/transcriptions", "/audio/translations", "/videos")
_EMBEDDING_PATHS = ("/embeddings", ":embedContent", ":batchEmbedContents")
# The SDKs of OpenAI and Anthropic obey the first. Vercel's tries again anyway, and the second spares it the wait.
_NO_RETRY_HEADERS = {"x-should-retry": "false", "retry-after-ms": "0"}


class Upstream:
    """The last link of the chain, which sends one turn's requests to their providers."""

    def __init__(
        self,
        caller: Caller,
        clock: Clock,
        price: Price | None,
        add_call: Callable[[ModelCall, bool], None],
        openrouter_urls: tuple[str, ...],
    ) -> None:
        """`add_call` is given every attempt's record, and whether it is charged."""
        self.caller = caller
        self.clock = clock
        self.price = price
        self.add_call = add_call
        self.outages = Outages()
        self._openrouter_urls = openrouter_urls

    async def send(self, request: Request) -> Reply:
        """The provider's reply, after any retries. If an outage lasts, it is the last error."""
        if failure := self.outages.earlier_failure(request):
            return failure
        address = self.openrouter_address(request)
        routed = await self._routed(request, address) if address else None
        return await _Call(self, request, routed).send()

    def openrouter_address(self, request: Request) -> str | None:
        """The address of OpenRouter's API, if that is where a request goes."""
        return routers.openrouter_at(request.url, self._openrouter_urls)

    async def _routed(self, request: Request, address: str) -> "RoutedRequest":
        from evalwright.gateway.openrouter import RoutedRequest

        started = time.perf_counter()
        with self.clock.hold():
            routed = await RoutedRequest.of(request, address, self.caller.resources)
            self.clock.excuse(started, time.perf_counter())
        return routed


class _Call:
    """The attempts at one request."""

    def __init__(self, upstream: Upstream, request: Request, routed: "RoutedRequest | None") -> None:
        self._upstream = upstream
        self._outages = upstream.outages
        self._request = request
        self._routed = routed
        self._sent = routed.request if routed else request
        self._number = upstream.outages.next_number()
        self._provider = addresses.provider_at(request.url, request.api, request.model or "")
        # Calls can overlap, so each counts its own waits.
        self._caller = Caller(settings=upstream.caller.settings, resources=upstream.caller.resources)
        self._reply: Reply | None = None
        """That of the latest attempt, if it got one."""

    async def send(self) -> Reply:
        arrived = time.perf_counter()
        with self._upstream.clock.hold():
            try:
                reply = await with_retries(self._caller, self._provider.address, self._attempt, self._provider.model)
            except AgentFault as fault:
                return self._fail(fault)
            finally:
                self._upstream.caller.retries += self._caller.retries
                # All of a call's waiting comes before its last attempt.
                self._upstream.clock.excuse(arrived, arrived + self._caller.excused_s)
        app = self._request.app
        if app.has_started or not app.has_left:
            self._outages.add_answer(self._number, self._request, is_success=reply.is_answer)
        elif self._caller.excused_s and not self._caller.retries:
            delay = AgentFault("provider", "the app stopped waiting for a call that the rate limit had held back")
            self._outages.add_delay(self._number, self._request, delay)
        return reply

    def _fail(self, fault: AgentFault) -> Reply:
        """Put an outage on record, and return what the app is told of it."""
        request = self._request
        failure = Reply.error(HTTPStatus.BAD_GATEWAY, str(fault))
        if request.app.has_started:
            # The app has a part of the answer, so the call cannot be retried. The whole trial can.
            fault.transient = fault.kind == "provider"
            if self._outages.add_break(self._number, request, fault) > self._caller.settings.retries:
                fault.transient = False
                self._outages.give_up(self._number, request, fault, _not_to_be_retried(failure))
            return self._reply or replace(failure, content=b"", is_broken=True)
        if request.app.has_left:
            self._outages.add_delay(self._number, request, fault)
            return failure
        is_error_status = self._reply is not None and self._reply.status >= HTTPStatus.BAD_REQUEST
        reply = _not_to_be_retried(self._reply if self._reply and is_error_status else failure)
        self._outages.give_up(self._number, request, fault, reply)
        return reply

    async def _attempt(self) -> Reply:
        """Send the request once. A failure that is not the app's or the model's is raised."""
        app = self._request.app
        if app.has_left and (self._caller.retries or self._caller.excused_s):
            raise AgentFault("provider", "the app stopped waiting while the provider was failing or busy")
        self._reply = None
        try:
            self._reply = await self._forward()
            _raise_outage(self._request, self._reply)
        except AgentFault as fault:
            self._outages.add_delay(self._number, self._request, fault)
            if app.has_started:
                fault.transient = False
            raise
        return self._reply

    async def _forward(self) -> Reply:
        """Send the request once, and put the call on record however it ends."""
        transport = await Transport.of(self._caller.resources)
        timeout_s = self._caller.settings.timeout_s
        stopwatch = Stopwatch()
        try:
            with anyio.move_on_after(timeout_s):
                reply = await forward(transport, self._sent, stopwatch)
                self._record(reply.read.call, stopwatch, is_charged=reply.read.is_charged)
                return reply
        except AgentFault as fault:
            message = without_credentials(str(fault), self._sent)
            self._record_no_reply(message, stopwatch, is_charged=self._request.app.has_started)
            raise AgentFault(fault.kind, message, transient=fault.transient) from None
        except anyio.get_cancelled_exc_class():
            self._record_no_reply("the trial ended before the reply did", stopwatch, is_charged=True)
            raise
        stall = Stall(timeout_s)
        self._record_no_reply(str(stall), stopwatch, is_charged=True)
        raise stall

    def _record_no_reply(self, error: str, stopwatch: Stopwatch, *, is_charged: bool) -> None:
        """The provider may well bill for a call that it never finished answering, which is then of unknown cost."""
        self._record(ModelCall(status=_NO_REPLY, error=error), stopwatch, is_charged=is_charged)

    def _record(self, call: ModelCall, stopwatch: Stopwatch, *, is_charged: bool) -> None:
        request = self._request
        # The app follows a redirect by itself, and perhaps past the gateway.
        is_redirect = HTTPStatus.MULTIPLE_CHOICES <= call.status < HTTPStatus.BAD_REQUEST
        if is_redirect or not _uses_model(request):
            return
        call.api = request.api
        if self._routed and is_charged:
            self._routed.note(call)
        call.provider = call.provider or self._provider.name
        call.started_at = stopwatch.started_at
        call.latency_ms = round(stopwatch.seconds * 1000, 3)
        if is_charged:
            price_request(call, request, self._upstream.price)
        self._upstream.add_call(call, is_charged)


def price_request(call: ModelCall, request: Request, price: Price | None) -> None:
    """Fill in the cost of a request's call. `price` is the spec's."""
    provider = addresses.provider_at(request.url, request.api, request.model or "")
    if is_embedding(request) and call.tokens.prompt is not None:
        call.tokens.completion = 0
    if call.routing:
        # Another provider's price for a model of the same name would not be OpenRouter's.
        price_call(call, model=f"openrouter/{request.model}", price=price if request.api else None)
        return
    call.region = call.region or clouds.priced_region_at(provider.model, request.url)
    # The spec's price is that of the app's chat model, so it is only the last resort for embeddings.
    price_call(call, model=provider.model, price=price if request.api else None)
    if call.cost_usd is None and provider.name != provider.address:
        # A proxy of the user's own may serve any provider's model under its usual name.
        price_call(call, model=request.model)
    if call.cost_usd is None and is_embedding(request) and price:
        price_call(call, model=None, price=price)


def is_embedding(request: Request) -> bool:
    return request.path.endswith(_EMBEDDING_PATHS)


def _uses_model(request: Request) -> bool:
    """Whether a request is one that providers charge for, unlike listing models or counting tokens."""
    if request.method != "POST" or request.path.endswith(_FREE_PATHS):
        return False
    return bool(request.api or request.model) or request.path.endswith(_PAID_UPLOAD_PATHS)


def _raise_outage(request: Request, reply: Reply) -> None:
    """Raise a reply's fault, unless it is for the app to deal with, as a request that it got wrong is."""
    fault = reply.read.fault
    if fault and (fault.transient or (fault.kind == "setup" and _uses_model(request))):
        status = reply.read.call.status
        raise AgentFault(
            fault.kind, fault.message, transient=fault.transient, retry_after_s=fault.retry_after_s, status=status
        )


def _not_to_be_retried(reply: Reply) -> Reply:
    headers = {name: value for name, value in reply.headers.items() if name != "retry-after"}
    return replace(reply, headers=headers | _NO_RETRY_HEADERS)
