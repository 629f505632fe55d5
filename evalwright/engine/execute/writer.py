"""The one writer of a run's results."""

import math
from collections.abc import Callable, Sequence

import anyio

from evalwright.core.runs import TrialResult
from evalwright.engine.execute.leases import Lease
from evalwright.engine.execute.stop_reasons import LeaseLost
from evalwright.storage import run_owners, trial_results
from evalwright.storage.database import Database
from evalwright.storage.runs import Run

_QUIET_TURNS = 3
"""A reply that has arrived takes up to this many turns of the event loop to become a result."""

OnStored = Callable[[Sequence[TrialResult]], None]
"""Is told of results once they are stored."""


class ResultWriter:
    """Stores a run's results in batches, and renews its lease with each write.

    Results that finish while a commit is under way go together in the next one. While another process holds
    the store's lock, it waits, and so the run makes no new calls.
    """

    def __init__(self, db: Database, run: Run, lease: Lease, on_stored: OnStored | None = None) -> None:
        self._db = db
        self._run = run
        self._lease = lease
        self._on_stored = on_stored
        self._batch: list[TrialResult] = []
        self._batch_written = anyio.Event()
        self._lock = anyio.Lock(fast_acquire=True)
        self._error: Exception | None = None

    async def commit(self, *results: TrialResult) -> None:
        """Store results, and return once they are stored. They were paid for, so a cancel does not drop them."""
        # Whoever starts a batch writes it. Those who join it only wait.
        joins_batch = bool(self._batch)
        self._batch += results
        written = self._batch_written
        if joins_batch:
            await written.wait()
        else:
            with anyio.CancelScope(shield=True):
                await self._write_batch(written)
        if self._error:
            raise self._error

    async def _write_batch(self, written: anyio.Event) -> None:
        async with self._lock:
            await self._gather()
            batch = self._batch
            self._batch = []
            self._batch_written = anyio.Event()
            try:
                await self._write(batch)
            except Exception as error:
                self._error = error
            finally:
                written.set()

    async def _gather(self) -> None:
        """Wait briefly for more results to join the batch, since a commit costs as much as several quick trials.

        It yields to the event loop until the batch stops growing. The batch cannot grow for ever, because each slot
        waits for this commit before it runs another trial.
        """
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS:
            size = len(self._batch)
            await anyio.lowlevel.checkpoint()
            quiet_turns = quiet_turns + 1 if len(self._batch) == size else 0

    async def renew(self) -> None:
        """Renew the lease, or raise `LeaseLost`."""
        await self._write([])

    async def _write(self, batch: list[TrialResult]) -> None:
        async with self._db.write(wait_s=math.inf, inline=True) as tx:
            if not await run_owners.renew(tx, self._run, self._lease.owner, self._lease.deadline):
                raise LeaseLost
            if batch:
                await trial_results.record(tx, self._run, batch)
        if batch and self._on_stored:
            self._on_stored(batch)
