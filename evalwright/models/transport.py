"""Sends one HTTP request to a model's provider, and times it."""

import asyncio
import functools
import os
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import urlsplit

from anyio import to_thread

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.host.processes import MAX_OUTPUT_BYTES, OutputTooLarge
from evalwright.host.resources import Resources
from evalwright.models.calls import AgentFault

if TYPE_CHECKING:
    import aiohttp


@dataclass(slots=True)
class HttpRequest:
    """A request in the provider's own format. The names of its headers are in lower case."""

    url: str
    headers: dict[str, str]
    body: bytes
    method: str = "POST"


@dataclass(slots=True)
class RawReply:
    """A provider's reply, not yet read."""

    body: Any
    """Its JSON, or its text if it is not JSON."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Stopwatch:
    """The time for which a request was with the provider, without our own work before and after."""

    started_at: float | None = None
    """Seconds since the epoch. None if nothing was sent."""
    seconds: float = 0.0
    _started: float = 0.0

    def __enter__(self) -> None:
        self.started_at = time.time()
        self._started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._started


class Transport:
    """One run's connections to providers. It has no limits of its own, since the caller sets them."""

    def __init__(self, session: "aiohttp.ClientSession", resources: Resources) -> None:
        self._session = session
        self._resources = resources
        self._options: dict[str, dict[str, Any]] = {}
        """By URL. aiohttp's own trust_env would look the proxy up on every call."""

    @classmethod
    async def of(cls, resources: Resources) -> "Transport":
        """The run's transport."""
        return await resources.once("aiohttp", functools.partial(cls._make, resources))

    @classmethod
    async def _make(cls, resources: Resources) -> "Transport":
        import aiohttp

        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        resources.on_close(session.close)
        return cls(session, resources)

    async def send(self, request: HttpRequest, stopwatch: Stopwatch) -> RawReply:
        """Send a request and return the reply, whatever its status. It raises `AgentFault` if none comes.

        It yields to the event loop before sending and after receiving. That way, the work of building other calls'
        requests and parsing their replies does not count in this call's latency.
        """
        await asyncio.sleep(0)
        try:
            sending = await self._sending(request)
            with stopwatch:
                response = await sending
                body = await _read_body(response)
        except Exception as error:
            _raise_as_fault(error)
        await asyncio.sleep(0)
        return RawReply(json_or_text(body.decode(errors="replace")), response.status, response.headers)

    @asynccontextmanager
    async def open(self, request: HttpRequest, stopwatch: Stopwatch) -> AsyncIterator["aiohttp.ClientResponse"]:
        """Send a request, and let the block read the reply. A connection that fails meanwhile raises `AgentFault`."""
        try:
            sending = await self._sending(request)
            with stopwatch:
                async with await sending as response:
                    yield response
        except Exception as error:
            _raise_as_fault(error)

    async def _sending(self, request: HttpRequest) -> Awaitable["aiohttp.ClientResponse"]:
        url = request.url
        if url not in self._options:
            self._options[url] = await self._options_for(url)
        body = request.body or None
        return self._session.request(request.method, url, data=body, headers=request.headers, **self._options[url])

    async def _options_for(self, url: str) -> dict[str, Any]:
        options: dict[str, Any] = {"proxy": _proxy_for(url), "allow_redirects": False}
        if url.startswith("https:"):
            options["ssl"] = await self._resources.once("tls", functools.partial(to_thread.run_sync, _tls_context))
        return options


async def _read_body(response: "aiohttp.ClientResponse") -> bytearray:
    """A reply's whole body. aiohttp takes the connection back once that has come."""
    content = response.content
    try:
        body = bytearray(await content.readany())
        while len(body) <= MAX_OUTPUT_BYTES:
            if content.at_eof():
                return body
            body += await content.readany()
        raise AgentFault("provider", f"the provider {OutputTooLarge()}")
    except BaseException:
        response.close()
        raise


def _raise_as_fault(error: Exception) -> NoReturn:
    """Raise the fault for an error of the connection. Any other error is raised as it is."""
    import aiohttp

    if isinstance(error, aiohttp.ClientSSLError | ValueError):
        raise unreachable(error) from None
    if isinstance(error, aiohttp.ClientError | OSError):
        message = f"no reply from the provider: {str(error) or type(error).__name__}"
        raise AgentFault("provider", message, transient=True) from None
    raise error


def load_aiohttp() -> None:
    import aiohttp  # noqa: F401


def json_or_text(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except Refusal:
        return text


def unreachable(error: BaseException) -> AgentFault:
    """The fault for an address or a certificate that is wrong, which no retry will mend."""
    hint = " (to trust a private authority, set SSL_CERT_FILE)" if is_certificate_error(error) else ""
    return AgentFault("setup", f"cannot call the provider: {error}{hint}")


def causes(error: BaseException) -> list[BaseException]:
    """An exception and those that led to it, from the last raised to the first."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def is_certificate_error(error: BaseException) -> bool:
    """Whether a server's certificate was not accepted. Some libraries keep only the text of that error."""
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes(error)):
        return True
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _proxy_for(url: str) -> str | None:
    """The proxy that the environment names for a URL, by the variables that litellm reads."""
    parts = urlsplit(url)
    is_switched_off = os.environ.get("DISABLE_AIOHTTP_TRUST_ENV", "").lower() == "true"
    if is_switched_off or urllib.request.proxy_bypass(parts.hostname or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _tls_context() -> ssl.SSLContext | bool:
    """Whom to trust, by the variables that litellm reads. Without them, the system's authorities and certifi's."""
    import certifi

    verify = os.environ.get("SSL_VERIFY", "")
    if verify.strip().lower() == "false":
        return False
    for bundle in (verify, os.environ.get("SSL_CERT_FILE", "")):
        if os.path.isfile(bundle):
            return ssl.create_default_context(cafile=bundle)
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
