"""The queue of a run's pending trials."""

from collections import deque

import anyio

from evalwright.core.runs import PendingTrial
from evalwright.storage import trials
from evalwright.storage.database import Database
from evalwright.storage.runs import Run

PAGE_SIZE = 128


class TrialQueue:
    """Hands out each pending trial once, in planned order. It reads a page at a time, so a run can be of any size."""

    def __init__(self, db: Database, run: Run) -> None:
        self._db = db
        self._run = run
        self._page: deque[PendingTrial] = deque()
        self._last_number = 0
        self._has_more_pages = True
        self._refilled: anyio.Event | None = None
        """Set once the next page has been read. It wakes all waiting slots at once, which a lock would not."""

    @property
    def drained(self) -> bool:
        """Whether there is nothing more to hand out."""
        return not self._page and not self._has_more_pages

    async def next(self) -> PendingTrial | None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self._page and self._has_more_pages:
            if self._refilled:
                await self._refilled.wait()
            else:
                await self._refill()
        return self._page.popleft() if self._page else None

    def close(self) -> None:
        """Hand out no more trials. They stay pending."""
        self._page.clear()
        self._has_more_pages = False

    async def _refill(self) -> None:
        self._refilled = anyio.Event()
        try:
            async with self._db.read() as tx:
                page = await trials.pending(tx, self._run, self._last_number, PAGE_SIZE)
        finally:
            self._refilled.set()
            self._refilled = None
        # The queue may have been closed meanwhile.
        if page and self._has_more_pages:
            self._page.extend(page)
            self._last_number = page[-1].number
        else:
            self._has_more_pages = False
