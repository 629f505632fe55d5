"""Keeping a run under max_cost_usd while several trials are in flight."""

from collections import Counter

import anyio

from evalwright.core.notices import Notice
from evalwright.core.runs import TrialResult, exhausted
from evalwright.engine.execute import stop_reasons


class Budget:
    """Admits trials while the run can afford them.

    Each trial in flight is assumed to cost as much as the dearest so far. A few results say little about that, so
    each variant starts with one trial at a time, and may have as many in flight as it has finished.
    """

    def __init__(self, limit_usd: float | None, spent_usd: float) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = spent_usd
        self._dearest_usd = 0.0
        self._finished: Counter[int] = Counter()
        self._in_flight: Counter[int] = Counter()
        """How many trials of each variant are in flight."""
        self._changed = anyio.Event()

    def stop_reason(self) -> Notice:
        """The run's stop reason, once `admit` has refused a trial."""
        assert self.limit_usd is not None
        return stop_reasons.budget_spent(self.spent_usd, self.limit_usd)

    @property
    def is_spent(self) -> bool:
        return exhausted(self.limit_usd, self.spent_usd)

    async def admit(self, variant: int) -> bool:
        """Wait until a trial can be afforded. False means that the budget is spent."""
        if self.limit_usd is None:
            return True
        while not self.is_spent:
            committed_usd = self.spent_usd + self._in_flight.total() * self._dearest_usd
            if self._knows_cost(variant) and not exhausted(self.limit_usd, committed_usd):
                self._in_flight[variant] += 1
                return True
            await self._changed.wait()
        return False

    def _knows_cost(self, variant: int) -> bool:
        """Whether enough trials have finished to say what those in flight, and one more, will cost."""
        has_room = self._in_flight[variant] < max(1, self._finished[variant])
        others_have_finished_one = all(self._finished[other] > 0 for other, count in self._in_flight.items() if count)
        return has_room and others_have_finished_one

    def settle(self, variant: int, result: TrialResult | None) -> None:
        """Release an admitted trial. None is for one that did not run after all."""
        if self.limit_usd is None:
            return
        self._in_flight[variant] -= 1
        if result is not None:
            self.spent_usd += result.paid_usd
            self._dearest_usd = max(self._dearest_usd, result.paid_usd)
            # A call that was turned away, or a call or verdict that was reused, says nothing of what the next costs.
            reused = result.trial.transcript is not None and not any(score.usage for score in result.scores)
            is_free = result.transcript.reused_calls > 0 and not result.transcript.usage.paid_usd
            if not (result.outage or reused or is_free):
                self._finished[variant] += 1
        self._changed.set()
        self._changed = anyio.Event()
