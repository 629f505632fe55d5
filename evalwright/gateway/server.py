"""The gateway's listener, and the endpoints on it that apps are given."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING

from anyio import to_thread

from evalwright.core import jsontext
from evalwright.core.text import clip
from evalwright.gateway import addresses, streams
from evalwright.gateway.exchanges import JSON_HEADERS, Reply, Request
from evalwright.gateway.forwarding import MAX_BODY_BYTES, forwarded_headers
from evalwright.gateway.recorder import Recorder, trial_is_over
from evalwright.host import trust
from evalwright.host.resources import Resources
from evalwright.host.workers.runtime.redirect import GATEWAY_VARIABLE, TRIAL_HEADER
from evalwright.host.workspaces import tunnels
from evalwright.host.workspaces.workspace import Workspace
from evalwright.models import prices
from evalwright.models.calls import AgentFault

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger(__name__)

_BACKLOG = 1024
_SHUTDOWN_S = 0.1
_SHOWN_HOST_CHARS = 100
_STREAM_HEADERS = {"content-type": "text/event-stream"}
_TRIAL_UNKNOWN = (
    "a model call came from a child process, or from a thread or client that capture cannot follow, so it could be "
    "that of any trial in the worker. Leave out trials_per_worker."
)


@dataclass(eq=False)
class Endpoint:
    """The gateway's address for one process of an app. Only who knows its prefix can use it."""

    prefix: str
    environment: dict[str, str]
    """The variables that send the process here."""
    origins: set[tuple[str, str]] | None
    """The schemes and hosts that it forwards to. None is for any, as a Python worker's redirected calls need."""
    recorders: dict[str | None, Recorder] = field(default_factory=dict)
    """Those of the trials which the process serves now, by session id. Without one, calls are refused."""
    is_offline: bool = False
    """Whether the process is in a sandbox with no network, and so has no other way to its provider."""

    @contextmanager
    def serving(self, recorder: Recorder) -> Iterator[None]:
        """Give its calls to a recorder for the length of the block."""
        self.recorders[recorder.session_id] = recorder
        try:
            yield
        finally:
            recorder.close()
            del self.recorders[recorder.session_id]

    def recorder_for(self, session_id: str | None) -> Recorder | None:
        """The recorder of a call. One that names no trial has one only if the process serves a single trial."""
        if session_id is None and len(self.recorders) == 1:
            return next(iter(self.recorders.values()))
        return self.recorders.get(session_id)


class Gateway:
    """One run's listener, on a loopback port."""

    def __init__(self, resources: Resources) -> None:
        from aiohttp import web

        self.url = ""
        self._resources = resources
        self._runner = web.ServerRunner(web.Server(self._serve, access_log=None), shutdown_timeout=_SHUTDOWN_S)
        self._port = 0
        self._endpoints: dict[str, Endpoint] = {}
        """By the random part of the prefix."""

    @classmethod
    async def of(cls, resources: Resources) -> "Gateway":
        """The run's gateway, which starts to listen on first use."""

        async def make() -> Gateway:
            trust.check_process()
            await to_thread.run_sync(_load)
            gateway = cls(resources)
            await gateway._listen()
            return gateway

        return await resources.once("gateway", make)

    async def add_endpoint(
        self, env: Mapping[str, str], workspace: Workspace | None, *, redirects_worker: bool = False
    ) -> Endpoint:
        """A new endpoint, for a process that would otherwise have had this environment.

        If the workspace is a sandbox with no network, that gets a tunnel to the gateway.
        """
        is_offline = workspace is not None and workspace.is_offline
        if workspace and is_offline:
            workspace.tunnels[self._port] = await self._resources.once("gateway socket", self._listen_on_socket)
        token = token_hex(16)
        prefix = f"{self.url}/{token}"
        urls = addresses.base_urls(env)
        variables = {name: addresses.through_gateway(prefix, url) for name, url in urls.items()}
        # Forwarding to any address would give a sandbox the whole network.
        reaches_any = redirects_worker and not is_offline
        origins = None if reaches_any else {addresses.origin_of(url) for url in urls.values()}
        if redirects_worker:
            variables = _for_worker(prefix, variables, env)
        endpoint = Endpoint(prefix, variables | addresses.without_proxy(env), origins, is_offline=is_offline)
        self._endpoints[token] = endpoint
        return endpoint

    def remove_endpoint(self, endpoint: Endpoint) -> None:
        del self._endpoints[endpoint.prefix.rpartition("/")[2]]

    async def _listen(self) -> None:
        from aiohttp import web

        await self._runner.setup()
        self._resources.on_close(self._runner.cleanup)
        await web.TCPSite(self._runner, addresses.LOOPBACK, 0, backlog=_BACKLOG).start()
        _, self._port = self._runner.addresses[0]
        self.url = f"http://{addresses.LOOPBACK}:{self._port}"

    async def _listen_on_socket(self) -> Path:
        """Listen on a Unix socket too, and return its path."""
        from aiohttp import web

        path = await self._resources.scratch_folder("gateway-") / "socket"
        await web.SockSite(self._runner, tunnels.bind_socket(path), backlog=_BACKLOG).start()
        return path

    async def _serve(self, incoming: "web.BaseRequest") -> "web.StreamResponse":
        connection = _Connection(incoming)
        token, _, path = incoming.raw_path.removeprefix("/").partition("/")
        endpoint = self._endpoints.get(token)
        url = addresses.upstream_url(path)
        if endpoint is None or url is None or not _may_reach(endpoint, url):
            if endpoint and endpoint.is_offline and url and (recorder := endpoint.recorder_for(None)):
                return await connection.finish(_cannot_serve(recorder, _out_of_sandbox(url)))
            return await connection.finish(Reply.error(HTTPStatus.NOT_FOUND, "the gateway has no such address"))
        # This is settled before anything is awaited, since the endpoint may then go on to another trial.
        headers = forwarded_headers(incoming.headers)
        session_id = headers.pop(TRIAL_HEADER, None)
        recorder = endpoint.recorder_for(session_id)
        if recorder is None:
            return await connection.finish(_refuse_stray_call(endpoint, session_id))
        try:
            content = await _read_content(incoming)
        except ConnectionError:
            return await connection.finish(Reply.error(HTTPStatus.BAD_REQUEST, "the request broke off"))
        except AgentFault as fault:
            return await connection.finish(_cannot_serve(recorder, fault))
        request = Request(incoming.method, url, headers, content, connection)
        try:
            reply = _encoded(request, await recorder.answer(request))
        except Exception as error:
            log.exception("The gateway could not answer a call")
            reply = _cannot_serve(recorder, AgentFault("setup", f"the gateway failed with {type(error).__name__}"))
        return await connection.finish(reply)


def _load() -> None:
    """Import the server and read the price table, which would otherwise be in the first call's latency."""
    import aiohttp.web  # noqa: F401

    prices.listing("")


def _for_worker(prefix: str, variables: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """A Python worker's variables. Those that it lacks stay unset, so that its own defaults and .env file apply."""
    redirected = {name: url for name, url in variables.items() if env.get(name)}
    for_children = {name: url for name, url in variables.items() if name not in redirected}
    return redirected | {GATEWAY_VARIABLE: jsontext.dumps({"prefix": prefix, "for_children": for_children})}


def _may_reach(endpoint: Endpoint, url: str) -> bool:
    try:
        origin = addresses.origin_of(url)
    except ValueError:
        return False
    return endpoint.origins is None or origin in endpoint.origins


def _refuse_stray_call(endpoint: Endpoint, session_id: str | None) -> Reply:
    """Refuse a call whose trial is over or unknown. Any trial that the process serves may have needed it."""
    reply = trial_is_over()
    for recorder in endpoint.recorders.values():
        if session_id is None:
            reply = _cannot_serve(recorder, AgentFault("setup", _TRIAL_UNKNOWN))
        elif recorder.current:
            recorder.current.late_calls += 1
    return reply


def _out_of_sandbox(url: str) -> AgentFault:
    host = clip(url.split("/")[2].rpartition("@")[2], _SHOWN_HOST_CHARS)
    return AgentFault(
        "setup",
        f"the app called {host}, and from a sandbox with no network the gateway forwards only to the providers' "
        "default addresses and those in the agent's env, such as OPENAI_BASE_URL",
    )


async def _read_content(incoming: "web.BaseRequest") -> bytes:
    if incoming.headers.get("upgrade", "").lower() == "websocket":
        raise AgentFault("setup", "the app opened a WebSocket to its provider, and capture takes only HTTP requests")
    chunks = []
    async for chunk in incoming.content.iter_any():
        if incoming.content.total_bytes > MAX_BODY_BYTES:
            raise AgentFault("setup", f"the app sent a request of more than {MAX_BODY_BYTES // 2**20} MiB")
        chunks.append(chunk)
    return b"".join(chunks)


def _cannot_serve(recorder: Recorder, fault: AgentFault) -> Reply:
    """Make the trial errored, since the app would have got on without the gateway."""
    if recorder.current:
        recorder.current.problem = fault
    return Reply.error(HTTPStatus.BAD_REQUEST, str(fault))


def _encoded(request: Request, reply: Reply) -> Reply:
    """A step's own reply as a stream, if the app asked for one. Any other is left as it is."""
    if reply.content is not None or reply.status != HTTPStatus.OK or not (request.api and request.is_streamed):
        return reply
    if request.api == "gemini" and "alt=sse" not in request.url:
        return Reply(reply.read, [reply.body])
    content = b"".join(streams.as_events(request.api, reply.body, request.body))
    return Reply(reply.read, reply.body, headers={**reply.headers, **_STREAM_HEADERS}, content=content)


class _Connection:
    """The `AppConnection` of one request."""

    def __init__(self, incoming: "web.BaseRequest") -> None:
        self._incoming = incoming
        self._stream: web.StreamResponse | None = None

    @property
    def has_left(self) -> bool:
        transport = self._incoming.transport
        return transport is None or transport.is_closing()

    @property
    def has_started(self) -> bool:
        return self._stream is not None

    async def write(self, headers: Mapping[str, str], content: bytes) -> None:
        from aiohttp import web

        # The reply is read to its end even if the app has left, since its cost comes last.
        if self.has_left:
            return
        with suppress(ConnectionError):
            stream = self._stream or await self._start(web.StreamResponse(headers=headers))
            await stream.write(content)

    async def write_whole(self, headers: Mapping[str, str], content: bytes) -> None:
        from aiohttp import web

        if self.has_left:
            return
        with suppress(ConnectionError):
            response = await self._start(web.Response(headers=headers, body=content))
            await response.write_eof()

    async def _start(self, response: "web.StreamResponse") -> "web.StreamResponse":
        assert self._incoming.transport
        # An app that reads slowly must not keep a place in the provider's rate limit.
        self._incoming.transport.set_write_buffer_limits(high=MAX_BODY_BYTES)
        self._stream = response
        await response.prepare(self._incoming)
        return response

    async def finish(self, reply: Reply) -> "web.StreamResponse":
        """Send what is left of a reply."""
        from aiohttp import web

        if self._stream is None and reply.content is None:
            content = jsontext.dumps(reply.body).encode()
            return web.Response(status=reply.status, headers={**reply.headers, **JSON_HEADERS}, body=content)
        if self._stream is None:
            return web.Response(status=reply.status, headers=reply.headers, body=reply.content)
        if reply.content:
            await self.write(reply.headers, reply.content)
        if (reply.is_broken or reply.status != HTTPStatus.OK) and self._incoming.transport:
            # A proper end would let the app take a part of the answer for all of it.
            self._incoming.transport.close()
        return self._stream
