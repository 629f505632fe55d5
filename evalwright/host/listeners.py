"""What the HTTP servers share: their socket, their bearer tokens, and a uvicorn that leaves signals alone."""

import contextlib
import hmac
import os
import socket
from collections.abc import Iterator, Sequence

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from evalwright.core.errors import Refusal

MIN_TOKEN_CHARS = 16


def read_tokens(variable: str) -> list[str]:
    """The bearer tokens in an environment variable. There are none if it is not set."""
    tokens = os.environ.get(variable, "").replace(",", " ").split()
    is_set_but_empty = variable in os.environ and not tokens
    if is_set_but_empty or any(len(token) < MIN_TOKEN_CHARS for token in tokens):
        raise Refusal(f"each token in {variable} needs at least {MIN_TOKEN_CHARS} characters")
    return tokens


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


class ServerWithoutSignals(uvicorn.Server):
    """A server that leaves signals to its caller, since runs must stop before requests are waited for."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def url_host(host: str) -> str:
    """The host as a URL spells it: an IPv6 address goes in brackets."""
    return f"[{host}]" if ":" in host else host


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise Refusal(f"cannot listen on {host} port {port}: {error}") from None
