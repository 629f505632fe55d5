"""Keeping a run going while trials are added to it, as a window of live traffic needs."""

import anyio


class Rounds:
    """The link between the `Driver` of a run that grows, and the task that adds its trials.

    The two take turns. The task changes the run's trials and calls `run_pending`, and the driver then runs all that are
    pending. No trial is in flight between two rounds, so the task may change any of them.
    """

    def __init__(self) -> None:
        self.max_cost_usd: float | None = None
        """The run's budget in this round, which includes what it has spent."""
        self.is_closed = False
        """Whether the run has all of its trials, and so can be completed."""
        self.has_ended = False
        """Whether the driver has ended the run. A cancel, the budget or errors make it do so early."""
        self._started = anyio.Event()
        self._finished = anyio.Event()

    async def run_pending(self, max_cost_usd: float | None, *, is_last: bool = False) -> None:
        """Have the driver run the pending trials, and wait for that. After the last round, the run has ended."""
        if self.has_ended:
            return
        self.max_cost_usd = max_cost_usd
        self.is_closed = is_last
        self._finished = anyio.Event()
        self._started.set()
        await self._finished.wait()

    async def wait_for_next(self) -> None:
        await self._started.wait()
        self._started = anyio.Event()

    def finish_round(self) -> None:
        self._finished.set()

    def end(self) -> None:
        self.has_ended = True
        self._finished.set()
