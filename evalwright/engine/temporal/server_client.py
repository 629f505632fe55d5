"""A worker's side of its requests to a server."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import anyio
from temporalio.client import Client

from evalwright.core.errors import innermost
from evalwright.core.messages import Record
from evalwright.engine.temporal import messages, rpc
from evalwright.engine.temporal.messages import ChunkedPayload, FileSizes, RunReference, Topic, WorkerRequest
from evalwright.engine.temporal.rpc import NoResponse, Route

_CACHE_BYTES = 256 * 2**20
_PIECES_AT_ONCE = 4

R = TypeVar("R", bound=Record)


class ServerClient:
    """Makes one worker's requests to the server of one run. Each method raises NoResponse if the server is silent."""

    def __init__(self, client: Client, reference: RunReference, worker: str) -> None:
        self._client = client
        self._reference = reference
        self._worker = worker
        self._cache: dict[str, bytes] = {}
        self._cache_lock = anyio.Lock()

    async def ask(self, topic: Topic, content: bytes = b"", **details: Any) -> bytes:
        """Make one request, with `details` as its other fields. The answer is empty once the run is over."""
        reference = self._reference
        request = WorkerRequest(run=reference.run, worker=self._worker, topic=topic, **details)
        route = Route(activity="ask", queue=reference.server, timeout_s=reference.silence_s)
        return await rpc.call(self._client, reference.server, route=route, body=messages.pack(request, content))

    async def read(self, kind: type[R], topic: Topic, names: Iterable[str] = ()) -> tuple[R, bytes]:
        """Ask for something of any size, and return its record and raw content."""
        answer = await self._ask_active_run(topic, names=list(names))
        payload, first_piece = messages.unpack(ChunkedPayload, answer)
        return messages.unpack(kind, await self.collect(payload, first_piece))

    async def collect(self, payload: ChunkedPayload, first_piece: bytes) -> bytes:
        """Fetch the rest of a payload's pieces, and return its content."""
        pieces = {0: first_piece}

        async def fetch(index: int) -> None:
            pieces[index] = await self._ask_active_run("fetch", key=payload.key, index=index)

        await _transfer_later_pieces(payload.pieces, fetch)
        return await messages.join([pieces[index] for index in range(payload.pieces)])

    async def deliver(self, key: str, content: bytes) -> bytes:
        """Send ahead, under a new key, what does not fit in one payload, and return that payload."""
        pieces = await messages.split(content)

        async def send(index: int) -> None:
            await self.ask("deliver", pieces[index], key=key, index=index)

        await _transfer_later_pieces(len(pieces), send)
        return messages.pack(ChunkedPayload(key=key, pieces=len(pieces)), pieces[0])

    async def load_contents(self, hashes: Iterable[str]) -> dict[str, bytes]:
        """The contents of stored files, by hash. They are cached, since many trials share a workspace's files."""
        unique_hashes = list(dict.fromkeys(hashes))
        if all(content_hash in self._cache for content_hash in unique_hashes):
            return self._cached(unique_hashes)
        async with self._cache_lock:
            await self._fill_cache(unique_hashes)
            return self._cached(unique_hashes)

    def clear_cache(self) -> None:
        self._cache = {}

    def _cached(self, hashes: list[str]) -> dict[str, bytes]:
        return {content_hash: self._cache[content_hash] for content_hash in hashes}

    async def _fill_cache(self, hashes: list[str]) -> None:
        """Fetch the files that the cache lacks. If it is full, all but these files are dropped first."""
        present = [content_hash for content_hash in hashes if content_hash in self._cache]
        missing = [content_hash for content_hash in hashes if content_hash not in self._cache]
        if sum(map(len, self._cache.values())) > _CACHE_BYTES:
            self._cache = self._cached(present)
        if not missing:
            return
        sizes, joined = await self.read(FileSizes, "contents", missing)
        start = 0
        for content_hash, size in sizes.by_hash.items():
            end = start + size
            self._cache[content_hash] = joined[start:end]
            start = end

    async def _ask_active_run(self, topic: Topic, **details: Any) -> bytes:
        """Make a request that needs an answer, which a run that is over does not give."""
        answer = await self.ask(topic, **details)
        if not answer:
            raise NoResponse("the run is over")
        return answer


async def _transfer_later_pieces(piece_count: int, transfer: Callable[[int], Awaitable[None]]) -> None:
    """Call `transfer` with the index of each piece but the first, a few at a time."""
    remaining = iter(range(1, piece_count))

    async def transfer_remaining() -> None:
        for index in remaining:
            await transfer(index)

    try:
        async with anyio.create_task_group() as group:
            for _ in range(min(_PIECES_AT_ONCE, piece_count - 1)):
                group.start_soon(transfer_remaining)
    except ExceptionGroup as errors:
        raise innermost(errors) from None
