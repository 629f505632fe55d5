"""Limits how many calls a provider gets at once, from all of this process's runs together.

There are two limits. A provider's is the highest concurrency among the runs that use it. Each of its models also has a
window, which shrinks when calls are rate limited (HTTP 429) and grows again as they are answered.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar

import anyio

from evalwright.host.resources import Resources
from evalwright.models.calls import AgentFault, Caller

BACK_OFF = 0.7
"""A window is cut to this fraction of the calls in flight."""
RECOVERY = 0.1
"""How much each answered call widens a window that was cut."""
REJECTIONS_PER_CUT = 3
"""A window is cut when its count of 429s reaches this."""
REJECTION_DECAY = 0.25
"""How much each answered call takes off that count. Scattered 429s are not cured by calling more slowly."""

T = TypeVar("T")


@dataclass
class _Window:
    """How many calls one model gets at once. Providers set their rate limits for each model."""

    in_flight: int = 0
    size: float = math.inf
    rejections: float = 0
    cuts: int = 0

    @property
    def has_room(self) -> bool:
        return self.in_flight + 1 <= self.size

    def record_answer(self) -> None:
        self.size += RECOVERY
        self.rejections = max(0, self.rejections - REJECTION_DECAY)

    def record_rejection(self) -> None:
        self.rejections += 1
        if self.rejections >= REJECTIONS_PER_CUT:
            self.size = max(1.0, self.in_flight * BACK_OFF)
            self.rejections = 0
            self.cuts += 1


@dataclass
class _Share:
    """One run's calls to one model."""

    concurrency: int
    window: _Window
    in_flight: int = 0
    waiting: deque[anyio.Event] = field(default_factory=deque)
    served_at: int = 0
    """The provider's count of calls when this share last got a slot."""


class ProviderLimiter:
    """Shares one provider's slots among the runs that call it.

    Every run may have one call in flight, and a free slot goes to the run with the fewest, so a long run cannot keep a
    short one waiting.
    """

    def __init__(self) -> None:
        self.shares: dict[tuple[Resources, str], _Share] = {}
        """By run and model. A run is known by its resources."""
        self.windows: defaultdict[str, _Window] = defaultdict(_Window)
        self._in_flight = 0
        self._served = 0

    def _has_room(self, share: _Share) -> bool:
        if not share.in_flight:
            return True
        if not share.window.has_room:
            return False
        if self._in_flight < share.concurrency:
            return True
        return any(self._in_flight < other.concurrency for other in self.shares.values())

    def _add_in_flight(self, share: _Share, calls: int) -> None:
        self._in_flight += calls
        share.in_flight += calls
        share.window.in_flight += calls

    def _acquire(self, share: _Share) -> None:
        self._add_in_flight(share, 1)
        self._served += 1
        share.served_at = self._served

    def _release(self, share: _Share) -> None:
        """Give a slot back, and wake as many waiting calls as there is room for."""
        self._add_in_flight(share, -1)
        while ready := [other for other in self.shares.values() if other.waiting and self._has_room(other)]:
            first = min(ready, key=lambda other: (other.in_flight, other.served_at))
            self._acquire(first)
            first.waiting.popleft().set()

    async def call(self, caller: Caller, share: _Share, send: Callable[[], Awaitable[T]]) -> T:
        """Wait for a slot, make the call, and adjust the model's window by how it went."""
        if self._has_room(share) and not share.waiting:
            self._acquire(share)
        else:
            await self._wait_for_slot(caller, share)
        cuts_before = share.window.cuts
        try:
            answer = await send()
        except AgentFault as fault:
            rate_limited = fault.status == HTTPStatus.TOO_MANY_REQUESTS and fault.transient
            # Calls that were already under way at the last cut say nothing of the new limit.
            if rate_limited and share.window.cuts == cuts_before:
                share.window.record_rejection()
            raise
        else:
            share.window.record_answer()
            return answer
        finally:
            self._release(share)

    async def _wait_for_slot(self, caller: Caller, share: _Share) -> None:
        """Wait until `_release` acquires a slot for this call. The wait does not count as the agent's time."""
        started = time.perf_counter()
        turn = anyio.Event()
        share.waiting.append(turn)
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                # It was cancelled just as it got its slot.
                self._release(share)
            else:
                share.waiting.remove(turn)
            raise
        caller.excused_s += time.perf_counter() - started


_limiters: dict[str, ProviderLimiter] = {}
"""By the provider's address, for as long as any run uses it."""


async def call_within_limits(caller: Caller, address: str, model: str, send: Callable[[], Awaitable[T]]) -> T:
    """Make a call when the provider at this address has room for it."""
    if address not in _limiters:
        _limiters[address] = ProviderLimiter()
    limiter = _limiters[address]
    key = (caller.resources, model)
    if key not in limiter.shares:
        limiter.shares[key] = _Share(concurrency=caller.settings.concurrency, window=limiter.windows[model])

        async def remove_share() -> None:
            del limiter.shares[key]
            if not limiter.shares:
                del _limiters[address]

        caller.resources.on_close(remove_share)
    return await limiter.call(caller, limiter.shares[key], send)
