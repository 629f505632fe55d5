"""Time limits for an app's process that leave out the time which it spends waiting for us."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio

TOLERATED_DELAY = 0.1
"""The share of a trial's time that may be lost to causes outside it, before its times are no longer its own."""

_running: ContextVar["Clock | None"] = ContextVar("clock", default=None)


class Clock:
    """Moves the deadlines of `move_on_after` back by the time that is excused."""

    def __init__(self) -> None:
        self._waits: list[tuple[float, float]] = []
        self._holds = 0
        self._deadlines: dict[anyio.CancelScope, float] = {}
        """Each limit's deadline, less all that is excused."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Apply to the limits that are set inside the block."""
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)

    @property
    def excused_s(self) -> float:
        """The excused time. Waits that overlap count once."""
        return self.excused_before(math.inf)

    def excused_before(self, moment: float) -> float:
        """The part of the excused time that lies before a reading of `time.perf_counter`."""
        total_s = 0.0
        counted_until = -math.inf
        for start, end in sorted(self._waits):
            total_s += max(0.0, min(end, moment) - max(start, counted_until))
            counted_until = max(counted_until, end)
        return total_s

    def excuse(self, start: float, end: float) -> None:
        """Excuse the time between two readings of `time.perf_counter`."""
        if end > start:
            self._waits.append((start, end))

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Keep limits from expiring until the block ends, when it is known how much of it is excused."""
        self._holds += 1
        for scope in self._deadlines:
            scope.deadline = math.inf
        try:
            yield
        finally:
            self._holds -= 1
            excused_s = self.excused_s
            for scope, deadline in self._deadlines.items():
                # Holds that always overlap must not put a limit off for ever.
                if not self._holds or deadline + excused_s <= anyio.current_time():
                    scope.deadline = deadline + excused_s

    @contextmanager
    def _watch(self, scope: anyio.CancelScope) -> Iterator[None]:
        self._deadlines[scope] = scope.deadline - self.excused_s
        try:
            yield
        finally:
            del self._deadlines[scope]


@contextmanager
def move_on_after(seconds: float) -> Iterator[anyio.CancelScope]:
    """As anyio's, but the limit follows the `Clock` that is running, if one is."""
    clock = _running.get()
    with anyio.move_on_after(seconds) as scope:
        if clock is None:
            yield scope
        else:
            with clock._watch(scope):
                yield scope


@contextmanager
def fail_after(seconds: float) -> Iterator[None]:
    """As `move_on_after`, but it raises TimeoutError."""
    with move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise TimeoutError
