"""The server's side of workers' requests. Workers share no disk with it, so they ask for all that they need."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from anyio import to_thread

from evalwright.core.errors import some
from evalwright.core.text import clip
from evalwright.engine.execute.call_feeds import CallSink
from evalwright.engine.temporal import messages
from evalwright.engine.temporal.messages import (
    ChunkedPayload,
    FileSizes,
    Manifest,
    ObservedCall,
    TrialResponse,
    WorkerRequest,
)
from evalwright.engine.temporal.rpc import new_id
from evalwright.host.project import Project
from evalwright.host.resources import LoadContents
from evalwright.host.source_files import read_sources

RUN_ACTIVE = b"on"
"""The answer to `attend` while the run goes on. An empty one means that it is over."""
RUN_FOLLOWED = b"followed"
"""The answer in its place while someone follows the run's calls."""
_REFUSALS_SHOWN = 3
_POLLS_PER_SILENCE = 4
"""How often a worker makes contact within the time after which it would be taken for dead."""

OnReport = Callable[[list[TrialResponse]], None]


class WorkerEndpoint:
    """Answers the workers of one run, and keeps track of which are alive and which have refused the run."""

    def __init__(self, project: Project, manifest: Manifest, load: LoadContents, silence_s: float) -> None:
        self.closed = anyio.Event()
        self.followers: CallSink | None = None
        self._project = project
        self._manifest = manifest
        self._load = load
        self._silence_s = silence_s
        # By worker.
        self._last_contact: dict[str, float] = {}
        self._refusals: dict[str, str] = {}
        self._slots: dict[str, int] = {}
        # The pieces after a payload's first, by the payload's key and the piece's index.
        self._outbox: dict[str, dict[int, bytes]] = {}
        self._inbox: dict[str, dict[int, bytes]] = {}
        # By the key of each open batch.
        self._on_report: dict[str, OnReport | None] = {}

    @property
    def has_worker(self) -> bool:
        """Whether some worker is alive and has not refused the run."""
        return any(worker not in self._refusals for worker in self._live_workers())

    @property
    def slots(self) -> int:
        """How many batches the live workers can hold at once. Those that refuse the run hold some for a moment too."""
        return sum(self._slots.get(worker, 0) for worker in self._live_workers())

    def _live_workers(self) -> list[str]:
        cutoff = time.monotonic() - self._silence_s
        return [worker for worker, contact_at in self._last_contact.items() if contact_at > cutoff]

    @property
    def is_followed(self) -> bool:
        return self.followers is not None and self.followers.is_followed

    def show_call(self, trial: int, call: ObservedCall) -> None:
        if self.followers:
            self.followers.send(trial, call.type, json.loads(call.fields_json))

    def record_contact(self, worker: str, refusal: str | None) -> None:
        self._last_contact[worker] = time.monotonic()
        if refusal:
            self._refusals[worker] = refusal

    def explain_refusals(self) -> str:
        """Which workers refused the run, and why. Empty if none did."""
        by_reason: dict[str, list[str]] = {}
        for worker, reason in self._refusals.items():
            by_reason.setdefault(reason, []).append(worker)
        lines = [f"{some(workers)} refused: {clip(reason, 400)}" for reason, workers in by_reason.items()]
        return "; ".join(lines[:_REFUSALS_SHOWN])

    @contextmanager
    def exchange(self, pieces: list[bytes], on_report: OnReport | None = None) -> Iterator[ChunkedPayload]:
        """Offer the later pieces of a batch, and take its worker's reports, during the block. It yields the header."""
        payload = self._offer(pieces)
        self._on_report[payload.key] = on_report
        try:
            yield payload
        finally:
            self._outbox.pop(payload.key, None)
            del self._on_report[payload.key]

    async def read_responses(self, body: bytes) -> list[TrialResponse]:
        """The responses whose first piece is in `body`. The later pieces were delivered before."""
        payload, first_piece = messages.unpack(ChunkedPayload, body)
        delivered = self._inbox.pop(payload.key, {})
        later_pieces = [delivered[index] for index in range(1, payload.pieces)]
        return messages.unpack_all(TrialResponse, await messages.join([first_piece, *later_pieces]))

    async def answer(self, request: WorkerRequest, content: bytes) -> bytes:
        """Answer one request. `messages.Topic` lists the kinds."""
        match request.topic:
            case "attend":
                return await self._answer_poll(request)
            case "fetch":
                return self._take_piece(request.key, request.index)
            case "deliver":
                self._inbox.setdefault(request.key, {})[request.index] = content
                return b""
            case "report":
                responses = await self.read_responses(content)
                if on_report := self._on_report.get(request.key):
                    on_report(responses)
                return b""
            case "manifest":
                body = messages.pack(self._manifest)
            case "today":
                body = await self._read_sources(request.names)
            case "contents":
                body = await self._read_contents(request.names)
        pieces = await messages.split(body)
        return messages.pack(self._offer(pieces), pieces[0])

    def _offer(self, pieces: list[bytes]) -> ChunkedPayload:
        """Keep all pieces but the first for a worker to fetch, and return the header that lets it."""
        payload = ChunkedPayload(key=new_id(), pieces=len(pieces))
        if len(pieces) > 1:
            self._outbox[payload.key] = dict(enumerate(pieces[1:], start=1))
        return payload

    def _take_piece(self, key: str, index: int) -> bytes:
        piece = self._outbox[key].pop(index)
        if not self._outbox[key]:
            del self._outbox[key]
        return piece

    async def _answer_poll(self, request: WorkerRequest) -> bytes:
        """Say whether the run goes on. It is a long poll, so a worker learns of the end at once, with few requests."""
        self.record_contact(request.worker, request.refusal)
        self._slots[request.worker] = request.slots
        with anyio.move_on_after(self._silence_s / _POLLS_PER_SILENCE):
            await self.closed.wait()
        if self.closed.is_set():
            return b""
        return RUN_FOLLOWED if self.is_followed else RUN_ACTIVE

    async def _read_sources(self, patterns: list[str]) -> bytes:
        today, _ = await to_thread.run_sync(lambda: read_sources(self._project, patterns, must_match=False))
        return messages.pack(today)

    async def _read_contents(self, hashes: list[str]) -> bytes:
        contents = await self._load(hashes)
        sizes = FileSizes(by_hash={content_hash: len(content) for content_hash, content in contents.items()})
        return messages.pack(sizes, b"".join(contents.values()))
