"""Giving a candidate's trial the baseline's transcript of the same test, for pairwise graders."""

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import anyio

from evalwright.core.runs import PendingTrial
from evalwright.core.settings import BASELINE
from evalwright.storage import trials
from evalwright.storage.database import Database
from evalwright.storage.runs import Run

_NOTHING = nullcontext()


class BaselinePairing:
    """Makes a candidate's trial wait for the baseline's trial of the same test and repetition.

    A baseline's trial is handed out before its candidates', so waiting for one cannot deadlock.
    """

    def __init__(self, db: Database, run: Run) -> None:
        self._db = db
        self._run = run
        self._in_flight: dict[tuple[int, int], anyio.Event] = {}

    def taking(self, trial: PendingTrial) -> AbstractContextManager[None]:
        """Mark a baseline's trial as in flight for the length of the block. Any other trial is ignored."""
        settings = self._run.settings
        if not settings.pairwise or not settings.is_baseline(trial.variant) or trial.transcript is not None:
            return _NOTHING
        return self._marking(trial)

    @contextmanager
    def _marking(self, trial: PendingTrial) -> Iterator[None]:
        key = (trial.position, trial.repetition)
        done = anyio.Event()
        self._in_flight[key] = done
        try:
            yield
        finally:
            del self._in_flight[key]
            done.set()

    async def with_baseline(self, trial: PendingTrial) -> PendingTrial | None:
        """The trial with the baseline's transcript filled in.

        None means that the baseline's trial was passed over, so this one must wait for a resume too.
        """
        if done := self._in_flight.get((trial.position, trial.repetition)):
            await done.wait()
        async with self._db.read() as tx:
            planned, transcript = await trials.baseline_of(tx, self._run, trial.position, trial.repetition)
        if planned and transcript is None and self._run.calls(BASELINE):
            return None
        return dataclasses.replace(trial, baseline=transcript)
