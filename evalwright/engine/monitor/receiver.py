"""The OTLP/HTTP endpoint. It acknowledges a request only once the spool has committed it."""

import gzip
import io
import json
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import anyio
from anyio import to_thread
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.engine.monitor.intake import Intake
from evalwright.formats.fields import Json
from evalwright.formats.logs.traces import otlp_protobuf
from evalwright.formats.logs.traces.otlp_protobuf import Signal
from evalwright.storage.database import Database, StoreError
from evalwright.storage.monitor import spool

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_MB = 2**20
_ROOT_FIELDS: dict[Signal, str] = {"traces": "resourceSpans", "logs": "resourceLogs"}
_UPLOAD_TIMEOUT_S = 30
_MAX_WAITING_REQUESTS = 64
_WAITING_BYTES_FACTOR = 2
"""The waiting requests may together be this many times the size of the largest."""
_RETRY_AFTER_S = 1
_TRY_AGAIN = 503
"""OTLP has clients retry 429 too, but many releases of the Python exporter drop a batch on that."""


@dataclass(frozen=True)
class Limits:
    max_request_mb: int
    """Both as it is sent and unpacked."""
    max_spool_mb: int

    @property
    def max_spool_bytes(self) -> int:
        return self.max_spool_mb * _MB


class _Rejection(Exception):
    """A request is not taken, for a reason that has a status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Receiver:
    """Takes export requests one at a time, and turns away those that would have to wait in too much memory."""

    def __init__(self, spool_db: Database, intake: Intake, limits: Limits, warn: Callable[[str], None]) -> None:
        self.refused = 0
        """How many requests it has turned away, and the monitor has not yet noted."""
        self._spool = spool_db
        self._intake = intake
        self._limits = limits
        self._warn = warn
        self._reads_protobuf = otlp_protobuf.is_installed()
        self._turn = anyio.Lock()
        self._waiting_requests = 0
        self._waiting_bytes = 0

    def app(self) -> Starlette:
        return Starlette(routes=[Route(f"/v1/{signal}", self._export, methods=["POST"]) for signal in _ROOT_FIELDS])

    async def _export(self, request: Request) -> Response:
        signal: Signal = "traces" if request.url.path.endswith("traces") else "logs"
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            await self._take(request, signal, media_type)
        except _Rejection as rejection:
            return self._refuse(rejection.status, str(rejection), media_type)
        except StoreError as error:
            return self._refuse(_TRY_AGAIN, str(error), media_type)
        except Refusal as refusal:
            return self._refuse(400, f"the request: {refusal}", media_type)
        except (TimeoutError, ClientDisconnect):
            return self._refuse(_TRY_AGAIN, "the request did not arrive in full", media_type)
        return Response(b"{}" if media_type == _JSON else b"", media_type=media_type)

    async def _take(self, request: Request, signal: Signal, media_type: str) -> None:
        content = bytearray()
        self._waiting_requests += 1
        try:
            with anyio.fail_after(_UPLOAD_TIMEOUT_S):
                await self._read_into(content, request)
            encoding = request.headers.get("content-encoding", "identity").strip().lower()
            async with self._turn:
                parts = await to_thread.run_sync(self._parts, bytes(content), signal, media_type, encoding)
                await self._commit(parts)
        finally:
            self._waiting_requests -= 1
            self._waiting_bytes -= len(content)

    async def _read_into(self, content: bytearray, request: Request) -> None:
        max_waiting_bytes = _WAITING_BYTES_FACTOR * self._limits.max_request_mb * _MB
        async for chunk in request.stream():
            content += chunk
            self._waiting_bytes += len(chunk)
            self._check_size(len(content))
            if self._waiting_bytes > max_waiting_bytes or self._waiting_requests > _MAX_WAITING_REQUESTS:
                raise _Rejection(_TRY_AGAIN, "too many requests are waiting")

    def _check_size(self, size: int) -> None:
        limit_mb = self._limits.max_request_mb
        if size > limit_mb * _MB:
            raise _Rejection(
                413, f"the request is over {limit_mb} MB. Export smaller batches, or raise --max-request-mb."
            )

    def _parts(self, content: bytes, signal: Signal, media_type: str, encoding: str) -> list[spool.Part]:
        document = self._decoded(self._unpacked(content, encoding), signal, media_type)
        root_field = _ROOT_FIELDS[signal]
        if document and not isinstance(document.get(root_field), list):
            raise Refusal(f"has no list of {root_field}, as an export of {signal} does")
        return self._intake.parts({root_field: document.get(root_field)}, time.time())

    def _unpacked(self, content: bytes, encoding: str) -> bytes:
        """The content, of which no more is unpacked than it takes to see that it is too large."""
        most = self._limits.max_request_mb * _MB + 1
        try:
            if encoding == "gzip":
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(most)
            elif encoding == "deflate":
                stream = zlib.decompressobj()
                content = stream.decompress(content, most)
                if not stream.eof and len(content) < most:
                    raise EOFError
            elif encoding != "identity":
                raise _Rejection(415, f"Content-Encoding should be gzip or deflate, got {quote(encoding)}")
        except (OSError, EOFError, zlib.error):
            raise Refusal(f"is not valid {encoding}") from None
        self._check_size(len(content))
        return content

    def _decoded(self, content: bytes, signal: Signal, media_type: str) -> Json:
        if media_type == _PROTOBUF:
            if not self._reads_protobuf:
                raise _Rejection(415, otlp_protobuf.NOT_INSTALLED)
            return otlp_protobuf.as_json(content, signal)
        if media_type != _JSON:
            raise _Rejection(415, f"Content-Type should be {_PROTOBUF} or {_JSON}, got {quote(media_type)}")
        document = jsontext.loads(content)
        if not isinstance(document, dict):
            raise Refusal("should be a JSON object")
        return document

    async def _commit(self, parts: list[spool.Part]) -> None:
        if not parts:
            return
        limit_mb = self._limits.max_spool_mb
        async with self._spool.write() as tx:
            if await spool.used_bytes(tx) >= self._limits.max_spool_bytes:
                advice = "Lower sample, shorten grace, or raise --max-spool-mb."
                raise _Rejection(_TRY_AGAIN, f"the spool has reached {limit_mb} MB. {advice}")
            await spool.add(tx, parts)

    def _refuse(self, status: int, message: str, media_type: str) -> Response:
        self.refused += 1
        message = self._intake.masked(message)
        self._warn(f"answered {status}: {message}")
        headers = {"Retry-After": str(_RETRY_AFTER_S)} if status == _TRY_AGAIN else {}
        if media_type == _PROTOBUF and self._reads_protobuf:
            return Response(otlp_protobuf.status(message), status, headers, _PROTOBUF)
        return Response(json.dumps({"message": message}), status, headers, _JSON)
