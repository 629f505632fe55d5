"""The messages between a server and its workers, and how they are encoded. They are JSON and bytes, never code.

A body is a record as JSON, a NUL byte, and any raw content (`pack`). Anything that may be large is compressed and cut
into pieces (`split`). The first piece travels with the call, and each later one is a call of its own.
"""

import dataclasses
import zlib
from collections.abc import Iterable
from typing import Any, Literal, Self, TypeVar

from anyio import to_thread
from pydantic import Field

from evalwright import __version__
from evalwright.core.cases import TestSpec
from evalwright.core.corrections import Correction
from evalwright.core.files.sources import Sources
from evalwright.core.messages import Record
from evalwright.core.runs import PendingTrial
from evalwright.core.scores import Vote
from evalwright.core.settings import Settings
from evalwright.core.transcript import CallRecording, Transcript
from evalwright.engine.execute.remote_results import RemoteResult
from evalwright.storage.runs import Variant

RELEASE = f"{__version__} (protocol 2)"
"""What a server and a worker must have in common. Raise the number whenever a message changes."""
PIECE_BYTES = 480 * 2**10
"""Temporal warns of a payload of 512 KiB, and refuses one of 2 MiB."""
_SMALL_BYTES = 2**16
"""Less than this is not worth a thread."""
_FASTEST_COMPRESSION = 1

R = TypeVar("R", bound=Record)


def pack(head: Record, content: bytes = b"") -> bytes:
    """Encode a record, and raw content to go after it, as a body."""
    return head.to_json().encode() + b"\0" + content


def unpack(kind: type[R], body: bytes) -> tuple[R, bytes]:
    """The record and the raw content of a body."""
    head, _, content = body.partition(b"\0")
    return kind.model_validate_json(head), content


def pack_all(records: Iterable[Record]) -> bytes:
    """Encode records as bodies without content, end to end."""
    return b"".join(map(pack, records))


def unpack_all(kind: type[R], bodies: bytes) -> list[R]:
    """Undo `pack_all`."""
    return [kind.model_validate_json(head) for head in bodies.split(b"\0")[:-1]]


async def split(content: bytes) -> list[bytes]:
    """Compress content, and cut it into one or more pieces that each fit in a Temporal payload."""
    if len(content) < _SMALL_BYTES:
        compressed = zlib.compress(content, _FASTEST_COMPRESSION)
    else:
        compressed = await to_thread.run_sync(zlib.compress, content, _FASTEST_COMPRESSION)
    return [compressed[start : start + PIECE_BYTES] for start in range(0, len(compressed), PIECE_BYTES)]


async def join(pieces: list[bytes]) -> bytes:
    """Undo `split`."""
    compressed = b"".join(pieces)
    if len(compressed) < _SMALL_BYTES:
        return zlib.decompress(compressed)
    return await to_thread.run_sync(zlib.decompress, compressed)


class ChunkedPayload(Record):
    """The header of a payload's first piece: how many pieces there are, and the key for moving the others."""

    key: str = ""
    pieces: int = 1


class RunReference(Record):
    """Tells a worker which run a batch or an invitation belongs to, and where that run's server is.

    Every release must be able to read it, in order to refuse the runs of another release.
    """

    release: str
    server: str
    """The task queue on which the server takes requests."""
    run: str
    silence_s: float
    parcel: ChunkedPayload = Field(default_factory=ChunkedPayload)
    """With a batch, the header of its `TrialRequest`s. Its key names the batch."""
    heartbeat_s: float = 0.5
    """The time between a batch's heartbeats. A cancel reaches the worker as the answer to one."""
    followed: bool = False
    """Whether anyone follows the run's calls."""


Topic = Literal["attend", "manifest", "contents", "today", "fetch", "deliver", "report"]
"""What a worker can ask of the server:

| Topic      | The worker                                                     | The answer             |
|------------|----------------------------------------------------------------|------------------------|
| `attend`   | Reports that it is alive, with its `slots` and any `refusal`   | Whether the run is on  |
| `manifest` | Asks what the run consists of                                  | A `Manifest`           |
| `contents` | Asks for the stored files whose hashes are in `names`          | `FileSizes`, and files |
| `today`    | Asks which of the server's files match the patterns in `names` | `Sources`              |
| `fetch`    | Asks for piece `index` of the payload `key`                    | That piece             |
| `deliver`  | Sends piece `index` of the payload `key`                       | Nothing                |
| `report`   | Sends its responses so far for the batch `key`                 | Nothing                |
"""


class WorkerRequest(Record):
    """A request from a worker to a run's server. See `Topic` for the fields that each kind uses."""

    run: str
    worker: str
    topic: Topic
    refusal: str | None = None
    slots: int = 0
    key: str = ""
    index: int = 0
    names: list[str] = Field(default_factory=list)


class Permissions(Record):
    """What the operator of a restricted process has allowed."""

    processes: bool
    variables: list[str]

    def within(self, other: "Permissions") -> bool:
        """Whether these allow nothing that the others do not."""
        if self.processes and not other.processes:
            return False
        return set(self.variables) <= set(other.variables)

    @property
    def flags(self) -> str:
        """The flags that give a worker these permissions."""
        flags = ["--restricted"]
        if self.processes:
            flags.append("--allow-processes")
        if self.variables:
            flags.append(f"--allow-env {','.join(self.variables)}")
        return " ".join(flags)


class Manifest(Record):
    """What a worker needs to know of a run before it takes any trial."""

    settings: Settings
    variants: list[Variant]
    called: list[int]
    """The numbers of the variants whose agents will be called. The others' transcripts are only graded."""
    leave: Permissions | None
    """The server's permissions, which a worker's must not exceed. None if it is not restricted."""


class FileSizes(Record):
    """The header of several files' contents, which follow it end to end in this order."""

    by_hash: dict[str, int]


class TrialRequest(Record):
    """A trial for a worker to run or grade: a `PendingTrial`, field for field."""

    number: int
    variant: int
    position: int
    repetition: int
    attempt: int
    test: dict[str, Any]
    files: Sources
    grading: bytes
    transcript_id: int | None
    transcript: Transcript | None
    imported_pass: bool | None
    votes: dict[str, Vote]
    corrections: list[Correction]
    baseline: Transcript | None
    rerun: bool = False
    call_recordings: list[CallRecording] | None = None

    @classmethod
    def of(cls, trial: PendingTrial) -> Self:
        fields = {field.name: getattr(trial, field.name) for field in dataclasses.fields(trial)}
        return cls(**fields | {"test": dict(trial.test)})

    def trial(self) -> PendingTrial:
        fields: dict[str, Any] = dict(self) | {"test": TestSpec.from_stored(self.test)}
        return PendingTrial(**fields)


class ObservedCall(Record):
    """A model call, tool call or tool result of a trial in flight, for those who follow the run."""

    type: str
    fields_json: str
    """As ASCII, since what an agent sends may be no valid Unicode."""


class TrialResponse(Record):
    """A worker's answer to a `TrialRequest`. Unless it is finished, the outcome is what was paid for so far.

    Every release must be able to read its `worker` and `refusal`.
    """

    worker: str
    index: int = 0
    """The trial's place in its batch."""
    sequence: int = 0
    """This response's place among those of the batch."""
    call: ObservedCall | None = None
    """If it has one, the trial goes on, and its answer comes later."""
    finished: bool = False
    seconds: float = 0
    outcome: RemoteResult | None = None
    refusal: str | None = None
    """Why this worker cannot take the run. Another one may."""
    broke: str | None = None
    """An internal error on the worker, which stops the run."""
