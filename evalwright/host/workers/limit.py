"""The limit on the workers of a run's agents, so that their number does not grow with the number of variants."""

import random
from collections.abc import Awaitable, Callable

from evalwright.host.workers.worker import Worker

_MIN_WORKERS = 12
_WORKERS_PER_SLOT = 1.5
"""Variants do not share the slots evenly at every moment, so with none to spare, workers would keep restarting."""


class WorkerLimit:
    """Ends idle workers of several pools as others start. It never makes a call wait."""

    def __init__(self, concurrency: int) -> None:
        self.workers: dict[Worker, Callable[[Worker], Awaitable[None]]] = {}
        """Each with the function by which its pool ends it."""
        self._limit = max(_MIN_WORKERS, int(_WORKERS_PER_SLOT * concurrency))

    async def enforce(self) -> None:
        while len(self.workers) > self._limit and (idle := [worker for worker in self.workers if not worker.sessions]):
            # Variants take turns, so the worker that has been idle longest is the next that is needed.
            worker = random.choice(idle)
            await self.workers[worker](worker)
