"""Searching the trials of a run.

Nothing is indexed as results are written. Instead, the viewer copies the text of a run that someone opens into a
temporary file without a name, in lower case, and a search reads through that.
"""

import bisect
import itertools
import json
import os
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio import to_thread

from evalwright.core.errors import Refusal
from evalwright.core.runs import trial_id
from evalwright.storage import events, runs
from evalwright.storage.database import Database
from evalwright.storage.queries import trial_lists
from evalwright.storage.runs import Run
from evalwright.web import child_process, search_text

QUICK_TRIALS = 1_500
"""Up to this many trials are prepared in this process, and by the search itself if need be."""
_TRIALS_PER_PACK = 5_000
_CHARS_BEFORE_MATCH = 60
_CHARS_AFTER_MATCH = 140


class _Pack(NamedTuple):
    """Where the texts of some trials are in the file."""

    offset: int
    size: int
    numbers: Sequence[int]
    ends: Sequence[int]
    """Where each trial's text ends, from the start of the pack."""


class RunSearch:
    """The searchable text of one run. It follows a run that is still going."""

    def __init__(self, db: Database, run: Run) -> None:
        self._db = db
        self._run = run
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._packs: list[_Pack] = []
        # A trial that has changed is written again, and only its latest pack counts.
        self._pack_of: dict[int, int] = {}
        self._states: dict[str, int] = {}
        self._progress: object = None
        self._waiting: dict[int, None] = {}
        self._lock = anyio.Lock()
        # The last search, as its text and what it found in each pack.
        self._last: tuple[bytes, list[list[int]]] = (b"", [])

    @property
    def prepared(self) -> float:
        """The share of the run's trials that a search covers now."""
        return 1 - len(self._waiting) / max(1, len(self._states))

    async def prepare(self) -> None:
        """Prepare the next part of the run. A large one needs several calls."""
        async with self._lock:
            await self._find_changed()
            await self._add_pack()

    async def find(self, text: str) -> tuple[set[int], float]:
        """The numbers of the trials that have this text, held-out ones included, and the share that was searched."""
        # A search waits for a little work, but not for a large run.
        if len(self._waiting) <= QUICK_TRIALS:
            async with self._lock:
                await self._find_changed()
                if len(self._waiting) <= QUICK_TRIALS:
                    await self._add_pack()
        prepared = self.prepared
        return await to_thread.run_sync(self._matches, search_text.comparable(text), list(self._packs)), prepared

    async def excerpts(self, text: str, numbers: Sequence[int]) -> dict[int, str]:
        """The words around the text in each of these trials."""
        texts = await to_thread.run_sync(search_text.texts, self._db.path, self._run.id, self._id_prefix, numbers)
        return {number: _excerpt(whole, text) for number, whole in texts.items()}

    @property
    def _id_prefix(self) -> str:
        return trial_id(self._run.ref, 0).removesuffix("0")

    async def _find_changed(self) -> None:
        async with self._db.read() as tx:
            run = await runs.get(tx, self._run.ref)
            totals = await runs.totals(tx, run)
            counts = [(item.total, item.count("pending")) for item in totals]
            progress = (run.owner, run.ended_at, counts, await events.last(tx, run.id))
            if progress == self._progress:
                return
            states = json.loads(await trial_lists.states(tx, run))
        self._waiting |= {int(key): None for key, state in states.items() if self._states.get(key) != state}
        self._states = states
        self._progress = progress

    async def _add_pack(self) -> None:
        numbers = list(itertools.islice(self._waiting, _TRIALS_PER_PACK))
        if not numbers:
            return
        try:
            content = await _packed(self._db.path, self._run.id, self._id_prefix, numbers)
            pack = await to_thread.run_sync(self._write, numbers, content)
        except OSError as error:
            raise Refusal(f"the run cannot be prepared for a search: {error}") from None
        self._pack_of |= dict.fromkeys(numbers, len(self._packs))
        self._packs.append(pack)
        for number in numbers:
            del self._waiting[number]

    def _write(self, numbers: list[int], content: bytes) -> _Pack:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(content)
        self._file.flush()
        ends = array("q")
        for _ in numbers:
            start = ends[-1] if ends else 0
            ends.append(content.index(search_text.SEPARATOR, start) + 1)
        return _Pack(offset=offset, size=len(content), numbers=array("q", numbers), ends=ends)

    def _matches(self, wanted: bytes, packs: list[_Pack]) -> set[int]:
        last_wanted, last_found = self._last
        by_pack = last_found[: len(packs)] if wanted == last_wanted else []
        by_pack += [self._matches_in(pack, wanted) for pack in packs[len(by_pack) :]]
        self._last = (wanted, by_pack)
        return {number for index, found in enumerate(by_pack) for number in found if self._pack_of[number] == index}

    def _matches_in(self, pack: _Pack, wanted: bytes) -> list[int]:
        content = os.pread(self._file.fileno(), pack.size, pack.offset)
        numbers = []
        position = content.find(wanted)
        while position >= 0:
            index = bisect.bisect_right(pack.ends, position)
            numbers.append(pack.numbers[index])
            position = content.find(wanted, pack.ends[index])
        return numbers


async def _packed(store: Path, run_id: int, id_prefix: str, numbers: list[int]) -> bytes:
    arguments = (str(store), run_id, id_prefix, numbers)
    if len(numbers) <= QUICK_TRIALS:
        return await to_thread.run_sync(search_text.packed, *arguments)
    return await child_process.output_of(search_text.__name__, *arguments)


def _excerpt(whole: str, text: str) -> str:
    position = max(0, whole.lower().find(text.lower()))
    line_start = whole.rfind("\n", 0, position) + 1
    start = max(line_start, position - _CHARS_BEFORE_MATCH)
    end = position + len(text) + _CHARS_AFTER_MATCH
    return ("…" if start > line_start else "") + " ".join(whole[start:end].split())
