"""How many calls a provider gets at once, from all of this process's runs together."""

import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from evalwright.host.resources import Resources
from evalwright.models.calls import AgentFault, Caller

BACK_OFF = 0.7
RECOVERY = 0.1
"""How much each answered call widens a limit that was cut."""

T = TypeVar("T")


@dataclass
class _Share:
    """One run's."""

    concurrency: int
    in_flight: int = 0
    waiting: deque[anyio.Event] = field(default_factory=deque)
    served_at: int = 0


class Provider:
    """The limit is the highest concurrency among the runs that use it, or less after a 429. A free place goes to the
    run with the fewest calls in flight, so a long run cannot keep a short one waiting."""

    def __init__(self) -> None:
        self.shares: dict[Resources, _Share] = {}
        self._in_flight = 0
        self._window: float | None = None
        self._cuts = 0
        self._served = 0

    @property
    def _ceiling(self) -> int:
        return max(share.concurrency for share in self.shares.values())

    def _has_room(self, share: _Share) -> bool:
        if self._window is not None:
            return self._in_flight < int(self._window)
        return self._in_flight < self._ceiling or not share.in_flight

    def _take(self, share: _Share) -> None:
        self._served += 1
        self._in_flight += 1
        share.in_flight += 1
        share.served_at = self._served

    def _release(self, share: _Share) -> None:
        self._in_flight -= 1
        share.in_flight -= 1
        while queued := [other for other in self.shares.values() if other.waiting]:
            first = min(queued, key=lambda other: (other.in_flight, other.served_at))
            if not self._has_room(first):
                return
            self._take(first)
            first.waiting.popleft().set()

    async def call(self, caller: Caller, share: _Share, send: Callable[[], Awaitable[T]]) -> T:
        if self._has_room(share) and not share.waiting:
            self._take(share)
        else:
            await self._wait(caller, share)
        cuts = self._cuts
        try:
            answer = await send()
        except AgentFault as fault:
            # Calls that were already under way at the last cut say nothing of the new limit.
            if fault.status == 429 and fault.transient and cuts == self._cuts:
                self._window, self._cuts = max(1.0, self._in_flight * BACK_OFF), cuts + 1
            raise
        else:
            if self._window is not None:
                self._window = None if self._window >= self._ceiling else self._window + RECOVERY
            return answer
        finally:
            self._release(share)

    async def _wait(self, caller: Caller, share: _Share) -> None:
        started, turn = time.perf_counter(), anyio.Event()
        share.waiting.append(turn)
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                self._release(share)
            else:
                share.waiting.remove(turn)
            raise
        caller.excused_s += time.perf_counter() - started


_providers: dict[str, Provider] = {}


async def in_turn(caller: Caller, address: str, send: Callable[[], Awaitable[T]]) -> T:
    """Make a call when the provider at this address has room for it."""
    run = caller.resources
    provider = _providers.get(address) or _providers.setdefault(address, Provider())
    if (share := provider.shares.get(run)) is None:
        share = provider.shares[run] = _Share(caller.settings.concurrency)

        async def leave() -> None:
            del provider.shares[run]
            if not provider.shares:
                del _providers[address]

        run.on_close(leave)
    return await provider.call(caller, share, send)
