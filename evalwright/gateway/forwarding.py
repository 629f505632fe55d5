"""One attempt at a request: sending it to the provider, and passing a stream on as it arrives."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import anyio

from evalwright.core import jsontext
from evalwright.formats.fields import object_of, objects_of
from evalwright.formats.replies import endings
from evalwright.formats.replies.reader import read_reply
from evalwright.formats.replies.reply import ModelReply, ReplyFault
from evalwright.formats.replies.usage import read_call
from evalwright.gateway import streams
from evalwright.gateway.exchanges import Reply, Request
from evalwright.gateway.streams import chat
from evalwright.gateway.streams.events import Assembler, EventSplitter
from evalwright.host.secrets import KEY_MASK
from evalwright.models.calls import AgentFault
from evalwright.models.transport import HttpRequest, Stopwatch, Transport, json_or_text

if TYPE_CHECKING:
    import aiohttp

MAX_BODY_BYTES = 256 * 2**20
"""For a request, and for a reply."""
_STREAM_END_S = 0.1
"""How long to wait, after a stream's last event, for the end that lets its connection be used again."""
# These describe one connection, or an encoding that has been undone.
_CONNECTION_HEADERS = frozenset(
    (
        "host",
        "connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "expect",
        "te",
        "trailer",
        "transfer-encoding",
        "accept-encoding",
        "content-encoding",
        "content-length",
    )
)
_CREDENTIAL_NAME = re.compile(r"(authorization|(?<!idempotency.)key|token|secret)$", re.IGNORECASE)
_MIN_CREDENTIAL_CHARS = 8


def forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers to pass on, in either direction, with their names in lower case."""
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _CONNECTION_HEADERS}


@functools.lru_cache(maxsize=256)
def is_credential(name: str) -> bool:
    """Whether a header or a URL's parameter of this name holds a key."""
    return _CREDENTIAL_NAME.search(name) is not None


def credentials(request: Request) -> list[str]:
    """The keys in a request's headers and URL. The app may have read them from its own files."""
    fields = [*request.headers.items(), *_fields_in_url(request.url)]
    values = (value.rpartition(" ")[2] for name, value in fields if is_credential(name))
    return [value for value in values if len(value) >= _MIN_CREDENTIAL_CHARS]


@functools.lru_cache(maxsize=256)
def _fields_in_url(url: str) -> tuple[tuple[str, str], ...]:
    parts = urlsplit(url)
    return *parse_qsl(parts.query), ("secret", parts.password or "")


def without_credentials(text: str, request: Request) -> str:
    """An error without the request's keys, which providers quote."""
    for credential in credentials(request):
        text = text.replace(credential, KEY_MASK)
    return text


async def forward(transport: Transport, request: Request, stopwatch: Stopwatch) -> Reply:
    """Send a request and read its reply, whatever the status. It raises `AgentFault` if no whole reply comes."""
    if request.api == "chat" and request.is_streamed and not chat.asks_for_usage(request.body):
        reply = await _send(transport, request, request.with_body(chat.asking_for_usage(request.body)), stopwatch)
        is_rejected = reply.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
        if not (is_rejected and "stream_options" in str(reply.body)):
            return reply
    return await _send(transport, request, request, stopwatch)


async def _send(transport: Transport, request: Request, sent: Request, stopwatch: Stopwatch) -> Reply:
    """Send `sent`, and answer the app's `request` with its reply."""
    outgoing = HttpRequest(sent.url, sent.headers, sent.content, method=sent.method)
    async with transport.open(outgoing, stopwatch) as response:
        headers = forwarded_headers(response.headers)
        if not _is_success(response.status) or "json" in headers.get("content-type", ""):
            content = await _read_whole(response)
        elif request.api is None:
            return await _relay_bytes(request, response, headers)
        elif request.is_streamed:
            assembler = streams.ASSEMBLERS[request.api]()
            content = await _relay_events(request, response, headers, assembler, hides_usage=sent is not request)
            return _streamed_reply(request, assembler, headers, content)
        else:
            content = await _read_whole(response)
    reply = _whole_reply(request, response.status, headers, content)
    if request.is_held_back or reply.status != HTTPStatus.OK or reply.read.fault:
        return reply
    # The app need not wait while the call is priced and recorded. Its next request is read only after that.
    await request.app.write_whole(headers, content)
    return replace(reply, content=b"") if request.app.has_started else reply


def _is_success(status: int) -> bool:
    return HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES


def _check_size(response: "aiohttp.ClientResponse") -> None:
    if response.content.total_bytes > MAX_BODY_BYTES:
        raise AgentFault("provider", f"the provider sent more than {MAX_BODY_BYTES // 2**20} MiB")


async def _read_whole(response: "aiohttp.ClientResponse") -> bytes:
    chunks = []
    async for chunk in response.content.iter_any():
        _check_size(response)
        chunks.append(chunk)
    return b"".join(chunks)


async def _relay_bytes(request: Request, response: "aiohttp.ClientResponse", headers: dict[str, str]) -> Reply:
    """Pass on a reply that is not a conversation's and not JSON, such as speech."""
    if request.is_held_back:
        content = await _read_whole(response)
    else:
        content = b""
        async for chunk in response.content.iter_any():
            await request.app.write(headers, chunk)
    return Reply(ModelReply(read_call({})), None, response.status, headers, content)


async def _relay_events(
    request: Request,
    response: "aiohttp.ClientResponse",
    headers: dict[str, str],
    assembler: Assembler,
    *,
    hides_usage: bool,
) -> bytes:
    """Pass a stream on to the app and to the assembler, and return the part that the app has yet to get.

    What comes before the model's first output waits for it, so that an early failure can still be retried. What comes
    with the end of its answer waits too, or the app's next request could arrive before this reply is on record.
    """
    import aiohttp

    splitter = EventSplitter()
    waiting: list[bytes] = []
    has_ended = False
    while not has_ended and not assembler.is_over:
        try:
            chunk = await response.content.readany()
        except (aiohttp.ClientError, OSError):
            # The assembler knows whether the answer is whole.
            break
        _check_size(response)
        has_ended = not chunk
        passable = 0
        for event in splitter.add(chunk):
            data = event.data
            assembler.add(data)
            if not (hides_usage and chat.is_usage_chunk(data)):
                waiting.append(event.content)
            if assembler.has_output and not assembler.is_finished and not assembler.is_over:
                passable = len(waiting)
        # A failure that came in the same chunk as the first output can be retried too.
        if passable and not request.is_held_back and not assembler.is_over:
            await request.app.write(headers, b"".join(waiting[:passable]))
            del waiting[:passable]
    if assembler.is_over and not response.content.is_eof():
        with anyio.move_on_after(_STREAM_END_S), suppress(aiohttp.ClientError, OSError):
            await response.content.read()
    return b"".join(waiting)


def _streamed_reply(request: Request, assembler: Assembler, headers: dict[str, str], content: bytes) -> Reply:
    body = assembler.body()
    if assembler.error:
        body["error"] = json_or_text(without_credentials(jsontext.dumps(assembler.error), request))
    read = _read_model_reply(request, body, HTTPStatus.OK, headers)
    is_broken = not assembler.is_finished and not assembler.error
    if is_broken:
        read.fault = ReplyFault("provider", "the provider's stream broke off", transient=True)
        read.call.error = read.fault.message
    if not assembler.is_finished:
        read.is_charged = assembler.has_output
        # What was counted so far is not what will be billed.
        read.call.tokens = read.call.tokens.model_copy(update={"completion": None})
    return Reply(read, body, HTTPStatus.OK, headers, content, is_broken=is_broken)


def _whole_reply(request: Request, status: int, headers: dict[str, str], content: bytes) -> Reply:
    text = content.decode(errors="replace")
    if not _is_success(status):
        text = without_credentials(text, request)
        content = text.encode()
    body = json_or_text(text)
    if request.api is None and _is_success(status):
        return Reply(ModelReply(read_call(object_of(body))), body, status, headers, content)
    if request.api == "gemini" and isinstance(body, list):
        # Without alt=sse, its stream is one JSON list.
        assembler = streams.ASSEMBLERS["gemini"]()
        for piece in objects_of(body):
            assembler.add(piece)
        body = assembler.body()
    return Reply(_read_model_reply(request, body, status, headers), body, status, headers, content)


def _read_model_reply(request: Request, body: Any, status: int, headers: dict[str, str]) -> ModelReply:
    read = read_reply(body, status=status, headers=headers, after_tool_results=request.ends_with_results())
    if read.fault and read.fault.transient and _is_success(status) and _has_other_output(request, body, read):
        read.fault = None
        read.call.error = None
    elif read.fault:
        # The reader's advice is for a spec with that field.
        read.fault = replace(read.fault, message=read.fault.message.replace("api_key_env", "the app's key"))
    return read


def _has_other_output(request: Request, body: Any, read: ModelReply) -> bool:
    """Whether a reply with no text or function call is in order: it has an image, say, or will be fetched later."""
    if not isinstance(body, dict) or body.get("error"):
        return False
    if request.body.get("background") is True:
        return True
    return bool(read.call.tokens.completion) and not endings.is_broken_off(read.call.finish_reason)
