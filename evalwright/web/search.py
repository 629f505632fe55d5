"""Searching the trials of a run.

Nothing is indexed or prepared. Each search scans the run's stored trials, so the first is as complete as any other.
"""

import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from anyio import to_thread

from evalwright.core.errors import Refusal
from evalwright.core.runs import trial_id
from evalwright.storage import events, runs
from evalwright.storage.database import Database
from evalwright.storage.queries import trial_lists
from evalwright.storage.runs import Run
from evalwright.web import search_text
from evalwright.web.child_process import ChildProcess

MAX_TRIALS_IN_PROCESS = 5_000
"""A larger run is divided among child processes, one for each core."""
_PROCESSES = min(os.cpu_count() or 1, 8)
_CHARS_BEFORE_MATCH = 60
_CHARS_AFTER_MATCH = 140


class Scanner:
    """Runs `search_text.scan` over a whole run. Its child processes wait for the next search."""

    def __init__(self) -> None:
        self._idle: list[ChildProcess] = []

    def expect(self, trials: int) -> None:
        """Start the processes that a run of this size needs, so that its first search does not wait for them."""
        # A search says so if they cannot be started.
        with suppress(OSError):
            while trials > MAX_TRIALS_IN_PROCESS and len(self._idle) < _PROCESSES:
                self._idle.append(ChildProcess(search_text.__name__))

    async def scan(self, store: Path, run_id: int, id_prefix: str, text: str, last_number: int) -> set[int]:
        arguments = (str(store), run_id, id_prefix, text)
        if last_number <= MAX_TRIALS_IN_PROCESS:
            return set(await to_thread.run_sync(search_text.scan, *arguments, 1, last_number))
        found: set[int] = set()

        async def scan_part(first: int, last: int) -> None:
            child = self._take_process()
            found.update(await child.call(*arguments, first, last))
            self._idle = [child, *self._idle][:_PROCESSES]

        size = last_number // _PROCESSES + 1
        try:
            async with anyio.create_task_group() as group:
                for first in range(1, last_number + 1, size):
                    group.start_soon(scan_part, first, first + size - 1)
        except* OSError as errors:
            raise Refusal(f"the run cannot be searched: {errors.exceptions[0]}") from None
        return found

    def _take_process(self) -> ChildProcess:
        self._idle = [child for child in self._idle if child.is_running]
        return self._idle.pop() if self._idle else ChildProcess(search_text.__name__)


class RunSearch:
    """Searches one run, which may still be going. It keeps the last result, for the next pages of the list."""

    def __init__(self, db: Database, run: Run, scanner: Scanner) -> None:
        self._scanner = scanner
        self._db = db
        self._run = run
        self._id_prefix = trial_id(run.ref, 0).removesuffix("0")
        self._lock = anyio.Lock()
        self._last_search: Hashable = None
        self._last_found: set[int] = set()

    async def find(self, text: str) -> set[int]:
        """The numbers of the trials that have this text, held-out ones included."""
        async with self._lock:
            async with self._db.read() as tx:
                run = await runs.get(tx, self._run.ref)
                totals = await runs.totals(tx, run)
                last_number = await trial_lists.last_number(tx, run)
                # An open window of live traffic revises trials without their being pending, and each adds an event.
                last_event = await events.last(tx, run.id)
            pending = [item.count("pending") for item in totals]
            progress = (run.owner, run.ended_at, last_number, last_event, pending)
            if (text, progress) != self._last_search:
                self._last_found = await self._scanner.scan(self._db.path, run.id, self._id_prefix, text, last_number)
                self._last_search = (text, progress)
            return self._last_found

    async def excerpts(self, text: str, numbers: Sequence[int]) -> dict[int, str]:
        """The words around the text in each of these trials."""
        texts = await to_thread.run_sync(search_text.texts, self._db.path, self._run.id, self._id_prefix, numbers)
        return {number: _excerpt("\n".join(parts), text) for number, parts in texts.items()}


def _excerpt(whole: str, text: str) -> str:
    match = re.search(re.escape(text), whole, re.IGNORECASE)
    position = match.start() if match else 0
    line_start = whole.rfind("\n", 0, position) + 1
    start = max(line_start, position - _CHARS_BEFORE_MATCH)
    end = position + len(text) + _CHARS_AFTER_MATCH
    return ("…" if start > line_start else "") + " ".join(whole[start:end].split())
