"""The server of `evalwright view`. It serves the viewer to this machine's own browser, and to no other site."""

import asyncio
import gc
import getpass
import logging
import re
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.spec import Spec, check_name
from evalwright.engine import viewers
from evalwright.engine.lab import Lab, open_lab
from evalwright.host.project import Project
from evalwright.storage.database import StoreBusy
from evalwright.tools.files import html_page
from evalwright.tools.operation import Call
from evalwright.web import labelling, results, shown_trials

MAX_BODY_BYTES = 100_000
_MAX_PORT = 65_535
_TOKEN_BYTES = 24
_SHUTDOWN_S = 3
# While a thread works out the figures of a large run, every other request waits this long at each of its steps.
_THREAD_SWITCH_S = 0.0005
# A large comparison makes millions of objects, which by default the collector would search again and again.
_OBJECTS_PER_COLLECTION = 100_000
# Any port, so that a forwarded one works. It is the name that a rebinding site cannot fake.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_Handler = Callable[[Any], Coroutine[Any, Any, dict[str, Any]]]


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status_code=status, headers=_HEADERS)


def _refuse_other_sites(request: Request) -> Response | None:
    """An error for a request that another site made, or that came by another name. Otherwise None."""
    host = request.headers.get("host", "")
    if not _HOST.fullmatch(host):
        return _error(HTTPStatus.FORBIDDEN, "this page answers only at 127.0.0.1 or localhost")
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return _error(HTTPStatus.FORBIDDEN, "other sites cannot use this page")
    return None


async def _read_body(request: Request) -> bytes | None:
    """A request's body, or None if it is too large."""
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > MAX_BODY_BYTES:
            return None
    return body


async def _cancel_on_disconnect(request: Request, work: Coroutine[Any, Any, dict[str, Any]]) -> dict[str, Any]:
    """The result of some work, which is cancelled if the page gives up on its request. The body must have been read."""
    with anyio.CancelScope() as scope:
        # After the body, the only message that can come is that of a disconnect.
        disconnect = asyncio.ensure_future(request.receive())
        disconnect.add_done_callback(lambda _: scope.cancel())
        try:
            return await work
        finally:
            disconnect.cancel()
    raise ClientDisconnect


def build_app(lab: Lab, by: str, token: str) -> Starlette:
    """The page and its API. Labels are signed `by`, and each call of the API must carry `token`."""
    call = Call(lab, channel="view")
    session = labelling.LabellingSession(call, by)
    reader = results.ResultsReader(call, session.seen)
    page = html_page.page("Evalwright", "viewer")

    async def home(request: Request) -> Response:
        return _refuse_other_sites(request) or HTMLResponse(page, headers=_HEADERS)

    def route(name: str, model: type[Spec], handler: _Handler, *, is_cancellable: bool = False) -> Route:
        async def answer(request: Request) -> Response:
            if refusal := _refuse_other_sites(request):
                return refusal
            if not secrets.compare_digest(request.headers.get("x-token", "").encode(), token.encode()):
                return _error(
                    HTTPStatus.FORBIDDEN, "open the address that `evalwright view` printed; it changes at each start"
                )
            try:
                body = await _read_body(request)
                if body is None:
                    return _error(
                        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request has at most {MAX_BODY_BYTES:,} bytes"
                    )
                arguments = jsontext.loads(body)
                jsontext.check_value(arguments)
                work = handler(model.parse(arguments))
                reply = await (_cancel_on_disconnect(request, work) if is_cancellable else work)
                return JSONResponse(reply, headers=_HEADERS)
            except ClientDisconnect:
                return _error(HTTPStatus.BAD_REQUEST, "the request ended early")
            except StoreBusy as error:
                # The page tries again, which it does not after a refusal.
                return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            except Refusal as error:
                return _error(HTTPStatus.BAD_REQUEST, str(error))

        return Route(f"/api/{name}", answer, methods=["POST"])

    return Starlette(
        routes=[
            Route("/", home),
            route("home", results.OfAgent, reader.home),
            route("trend", results.OfAgent, reader.trend),
            route("status", results.OfResults, reader.status),
            route("overview", results.OfResults, reader.overview),
            route("details", results.OfResults, reader.details),
            route("table", results.OfTable, reader.table, is_cancellable=True),
            route("locate", results.OneTrial, reader.locate),
            route("card", results.OneTrial, reader.card),
            route("shown", shown_trials.Shown, reader.shown),
            route("counterpart", results.OfCounterpart, reader.counterpart),
            # These give no verdict before the person's own.
            route("runs", labelling.OfRuns, session.runs),
            route("trials", labelling.OfRun, session.trials),
            route("progress", labelling.OfRun, session.progress),
            route("calibration", labelling.OfRun, session.calibration),
            route("trial", labelling.OfTrial, session.trial),
            route("label", labelling.LabelInput, session.label),
            route("draw", labelling.OfRun, session.draw),
        ]
    )


def _author(by: str | None) -> str:
    try:
        with located("--by"):
            return check_name(getpass.getuser() if by is None else by)
    except (KeyError, OSError):
        raise Refusal("there is no login name to sign labels with; give --by NAME") from None


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """False for uvicorn's reports of the requests that it cancels on stopping, such as one for a large heat map."""
    is_cancelled = bool(record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
    return not (is_cancelled or "timeout graceful shutdown exceeded" in record.getMessage())


async def _serve(project: Project, listener: socket.socket, by: str, open_browser: bool) -> None:
    token = secrets.token_urlsafe(_TOKEN_BYTES)
    page_url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    # A browser never sends the part after "#", so the token stays out of logs and referrers.
    address = f"{page_url}#token={token}"
    async with open_lab(project) as lab:
        await lab.mark_dead_runs()
        config = uvicorn.Config(
            build_app(lab, by, token), lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=_SHUTDOWN_S
        )
        server = uvicorn.Server(config)
        logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
        # uvicorn raises the signal again as it ends. With the default handler, that would cut short closing the store.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        sys.setswitchinterval(_THREAD_SWITCH_S)
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        with viewers.announced(project, page_url):
            print(f"Labelling as {by} at {address}\nPress Ctrl-C to stop.", flush=True)
            if open_browser:
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            await server.serve([listener])


def serve_view(project: Project, port: int, *, by: str | None, open_browser: bool) -> int:
    """Serve the viewer until a signal stops it. Port 0 takes any free one."""
    author = _author(by)
    if not 0 <= port <= _MAX_PORT:
        raise Refusal("--port: should be from 0 to 65535")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        raise Refusal(f"--port: {port} is in use or not allowed; give another, or 0 for any free one") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        anyio.run(_serve, project, listener, author, open_browser)
    return 0
