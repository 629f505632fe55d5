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
from evalwright.core.runs import split_trial_id
from evalwright.storage import events, runs
from evalwright.storage.database import Database
from evalwright.storage.queries import trial_lists
from evalwright.storage.runs import Run
from evalwright.web import search_patterns, search_text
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

    def start_processes(self, trials: int) -> None:
        """Start the processes that a run of this size needs, so that its first search does not wait for them."""
        # A search says so if they cannot be started.
        with suppress(OSError):
            while trials > MAX_TRIALS_IN_PROCESS and len(self._idle) < _PROCESSES:
                self._idle.append(ChildProcess(search_text.__name__))

    async def scan(self, store: Path, run_id: int, text: str, last_number: int) -> set[int]:
        """The numbers, up to `last_number`, of the trials that have this text."""
        arguments = (str(store), run_id, text)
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
    """Searches one run. Once the run has ended, the last result is kept for the next pages of the list."""

    def __init__(self, db: Database, run: Run, scanner: Scanner) -> None:
        self._scanner = scanner
        self._db = db
        self._run = run
        self._lock = anyio.Lock()
        self._last_search: Hashable = None
        self._last_found: set[int] = set()

    async def find(self, text: str) -> set[int]:
        """The numbers of the trials that have this text, or whose id it is. Held-out ones are included."""
        async with self._lock:
            async with self._db.read() as tx:
                run = await runs.get(tx, self._run.ref)
                last_number = await trial_lists.last_number(tx, run)
                search = (text, run.ended_at, last_number, await events.last(tx, run.id))
            is_changing = run.active or run.is_open_window
            if is_changing or search != self._last_search:
                self._last_found = await self._scanner.scan(self._db.path, run.id, text, last_number)
                self._last_search = None if is_changing else search
            return self._last_found | self._named_by(text)

    async def excerpts(self, text: str, numbers: Sequence[int]) -> dict[int, str]:
        """The words around the text in each of these trials that has it."""
        texts = await to_thread.run_sync(search_text.texts, self._db.path, self._run.id, numbers)
        pattern = re.compile(search_patterns.in_plain_text(text))
        matches = {number: next(filter(None, map(pattern.search, parts)), None) for number, parts in texts.items()}
        return {number: _excerpt(match) for number, match in matches.items() if match}

    def _named_by(self, text: str) -> set[int]:
        """The number of the run's trial whose id is this text, if there is one."""
        parts = split_trial_id(text.strip())
        return {parts[1]} if parts and parts[0] == self._run.ref else set()


def _excerpt(match: re.Match[str]) -> str:
    whole = match.string
    position = match.start()
    line_start = whole.rfind("\n", 0, position) + 1
    start = max(line_start, position - _CHARS_BEFORE_MATCH)
    end = match.end() + _CHARS_AFTER_MATCH
    return ("…" if start > line_start else "") + " ".join(whole[start:end].split())
