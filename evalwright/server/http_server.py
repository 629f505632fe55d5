"""The MCP server over streamable HTTP, for a team to share."""

import contextlib
import hmac
import ipaddress
import os
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import anyio
import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from evalwright.core.errors import Refusal
from evalwright.engine.lab import Lab, OpenLab, open_lab
from evalwright.host import trust
from evalwright.host.project import Project
from evalwright.s3 import client as s3_client
from evalwright.server.catalogue import OfferedTools
from evalwright.server.mcp_server import build_server

TOKENS = "EVALWRIGHT_TOKENS"
MIN_TOKEN_CHARS = 16
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_EVERY_ADDRESS = ("0.0.0.0", "::", "")
_BYTES_PER_MB = 2**20
_SHUTDOWN_GRACE_S = 2


@dataclass(frozen=True)
class HttpOptions:
    """The flags of `evalwright serve --http`: where to listen, and what callers are allowed."""

    host: str
    port: int
    allowed_hosts: Sequence[str]
    allowed_origins: Sequence[str]
    allow_processes: bool
    allow_env: Sequence[str]
    max_request_mb: int
    allow_s3: Sequence[str] = ()


class BearerTokens:
    """ASGI middleware that refuses any request without one of the tokens."""

    def __init__(self, app: ASGIApp, tokens: Sequence[str]) -> None:
        self._app = app
        self._tokens = [token.encode() for token in tokens]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._is_authorised(scope):
            await self._app(scope, receive, send)
            return
        refusal = PlainTextResponse(
            "A valid bearer token is needed.", status_code=401, headers={"WWW-Authenticate": "Bearer"}
        )
        await refusal(scope, receive, send)

    def _is_authorised(self, scope: Scope) -> bool:
        header = dict(scope["headers"]).get(b"authorization", b"")
        scheme, _, credentials = header.partition(b" ")
        # Every token is compared, so that the time taken does not tell which one matched.
        matches = [hmac.compare_digest(credentials.strip(), token) for token in self._tokens]
        return scheme.lower() == b"bearer" and any(matches)


class _ServerWithoutSignals(uvicorn.Server):
    """A server that leaves signals to `_stop_on_signal`, since runs must stop before requests are waited for."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _url_host(host: str) -> str:
    """The host as a URL spells it: an IPv6 address goes in brackets."""
    return f"[{host}]" if ":" in host else host


def _read_tokens(options: HttpOptions) -> list[str]:
    """The bearer tokens in the environment. Refuses options that would be unsafe with those tokens."""
    tokens = os.environ.get(TOKENS, "").replace(",", " ").split()
    is_set_but_empty = TOKENS in os.environ and not tokens
    if is_set_but_empty or any(len(token) < MIN_TOKEN_CHARS for token in tokens):
        raise Refusal(f"each token in {TOKENS} needs at least {MIN_TOKEN_CHARS} characters")
    # A proxy in front of a loopback address makes it as reachable as any other.
    if not tokens and (options.allowed_hosts or not _is_loopback(options.host)):
        raise Refusal(f"serving beyond this machine needs a bearer token: set {TOKENS} to one or more, comma-separated")
    if TOKENS in options.allow_env:
        raise Refusal(f"--allow-env {TOKENS} would hand the tokens to every caller")
    return tokens


def _transport_security(options: HttpOptions) -> TransportSecuritySettings:
    """The Host and Origin headers to accept, which keeps out other sites' pages and DNS rebinding."""
    if options.host in _EVERY_ADDRESS and not options.allowed_hosts:
        raise Refusal("give --allowed-host: the name by which clients reach this server")
    hosts = []
    for name in (_url_host(options.host), *_LOOPBACK_NAMES, *options.allowed_hosts):
        hosts += [name, f"{name}:*"]
    origins = [f"http://{name}:*" for name in _LOOPBACK_NAMES] if _is_loopback(options.host) else []
    origins += options.allowed_origins
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise Refusal(f"cannot listen on {host} port {port}: {error}") from None


async def serve_http(project: Project, offer: OfferedTools, options: HttpOptions, opener: OpenLab = open_lab) -> None:
    """Serves until a signal stops it."""
    tokens = _read_tokens(options)
    security = _transport_security(options)
    if options.max_request_mb < 1:
        raise Refusal("--max-request-mb should be 1 or more")
    s3_client.allow(options.allow_s3)
    listener = _listen(options.host, options.port)
    # Port 0 asks for any free one.
    port = listener.getsockname()[1]
    trust.restrict(processes=options.allow_processes, variables=options.allow_env)

    async with anyio.create_task_group() as group:
        async with opener(project) as lab:
            app: ASGIApp = build_server(lab, offer, channel="http").streamable_http_app(
                transport_security=security, max_request_body_size=options.max_request_mb * _BYTES_PER_MB
            )
            if tokens:
                app = BearerTokens(app, tokens)
            config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_GRACE_S)
            server = _ServerWithoutSignals(config)
            group.start_soon(_stop_on_signal, lab, server)
            print(f"evalwright: serving http://{_url_host(options.host)}:{port}/mcp", file=sys.stderr, flush=True)
            await server.serve([listener])
        group.cancel_scope.cancel()


async def _stop_on_signal(lab: Lab, server: uvicorn.Server) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            lab.stop_all("interrupted", "the server shut down")
            server.should_exit = True
