"""The MCP server over streamable HTTP, for a team to share."""

import contextlib
import ipaddress
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import anyio
import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import ASGIApp

from evalwright.core.errors import Refusal
from evalwright.engine.lab import Lab, OpenLab, open_lab
from evalwright.host import trust
from evalwright.host.listeners import MIN_TOKEN_CHARS as MIN_TOKEN_CHARS
from evalwright.host.listeners import BearerTokens, ServerWithoutSignals, listen, read_tokens, url_host
from evalwright.host.project import Project
from evalwright.s3 import client as s3_client
from evalwright.server.catalogue import OfferedTools
from evalwright.server.mcp_server import build_server

TOKENS = "EVALWRIGHT_TOKENS"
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


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _read_tokens(options: HttpOptions) -> list[str]:
    """The bearer tokens in the environment. Refuses options that would be unsafe with those tokens."""
    tokens = read_tokens(TOKENS)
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
    for name in (url_host(options.host), *_LOOPBACK_NAMES, *options.allowed_hosts):
        hosts += [name, f"{name}:*"]
    origins = [f"http://{name}:*" for name in _LOOPBACK_NAMES] if _is_loopback(options.host) else []
    origins += options.allowed_origins
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


async def serve_http(project: Project, offer: OfferedTools, options: HttpOptions, opener: OpenLab = open_lab) -> None:
    """Serves until a signal stops it."""
    tokens = _read_tokens(options)
    security = _transport_security(options)
    if options.max_request_mb < 1:
        raise Refusal("--max-request-mb should be 1 or more")
    s3_client.allow(options.allow_s3)
    listener = listen(options.host, options.port)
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
            server = ServerWithoutSignals(config)
            group.start_soon(_stop_on_signal, lab, server)
            print(f"evalwright: serving http://{url_host(options.host)}:{port}/mcp", file=sys.stderr, flush=True)
            await server.serve([listener])
        group.cancel_scope.cancel()


async def _stop_on_signal(lab: Lab, server: uvicorn.Server) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            lab.stop_all("interrupted", "the server shut down")
            server.should_exit = True
