"""Notices when this process is so busy that the latencies it measures are too high."""

import bisect
import statistics
import time
from collections import defaultdict, deque
from typing import NamedTuple

import anyio

from evalwright.core.notices import Notice
from evalwright.core.runs import TrialResult

TOLERANCE = 0.1
"""The share of a model's own latency that may be added without a warning. The real delay can be twice the estimate."""
MIN_DELAY_MS = 5.0
"""A shorter delay is not worth a warning, however fast the model is."""
MIN_TRIALS = 200
"""A shorter run is mostly start-up, which says little of the load."""
_KEPT = 2_000
_SAMPLED_EVERY = 53
"""After the first trials. It is a prime above the most variants of a run, so that each still gets its turn."""
_TICKS_PER_CALL = 50
_MIN_TICK_S = 0.001
_TIMER_SLACK_S = 0.001
"""A timer may be this late on an idle machine."""
_PASSES = 2
"""About how many passes of the event loop it takes to write a request, and again to take up its reply."""


class _Tick(NamedTuple):
    at: float
    """Seconds since the epoch."""
    late_s: float


class _Sample(NamedTuple):
    """A model call's measured latency, and the part of that for which it waited on this process."""

    latency_ms: float
    delay_ms: float


class LoadMonitor:
    """Estimates how long model calls wait for the event loop, which counts in their latency.

    A timer ticks throughout the run, and is late whenever the loop is busy. That holds a call up only just after its
    start and just before its end, so only the ticks there count.
    """

    def __init__(self) -> None:
        self._samples: defaultdict[int, deque[_Sample]] = defaultdict(lambda: deque(maxlen=_KEPT))
        """By variant."""
        self._ticks: deque[_Tick] = deque(maxlen=_KEPT)
        self._tick_s = _MIN_TICK_S
        self._has_calls = anyio.Event()
        self._trials = 0

    async def watch(self) -> None:
        """Tick until cancelled, starting once a model has been called."""
        await self._has_calls.wait()
        while True:
            due = time.perf_counter() + self._tick_s + _TIMER_SLACK_S
            await anyio.sleep(self._tick_s)
            self._ticks.append(_Tick(time.time(), late_s=max(0.0, time.perf_counter() - due)))

    def add(self, result: TrialResult) -> None:
        """Take a sample, if this trial has just called a model."""
        self._trials += 1
        if self._trials > _KEPT and self._trials % _SAMPLED_EVERY:
            return
        calls = result.transcript.model_calls
        if result.trial.transcript is not None or not calls:
            return
        call = calls[-1]
        if call.started_at is None or call.latency_ms is None:
            return
        latency_s = call.latency_ms / 1000
        self._has_calls.set()
        # A slow model needs few ticks.
        self._tick_s = max(_MIN_TICK_S, latency_s / _TICKS_PER_CALL)
        if self._ticks and self._ticks[0].at < call.started_at:
            delay_s = self._delay_s(call.started_at, call.started_at + latency_s)
            self._samples[result.trial.variant].append(_Sample(call.latency_ms, delay_s * 1000))

    def _delay_s(self, start: float, end: float) -> float:
        """For how long the loop was busy in the first and the last passes between two moments."""
        first = bisect.bisect(self._ticks, (start,))
        last = min(bisect.bisect(self._ticks, (end,)), len(self._ticks) - 1)
        indexes = {*range(first, first + _PASSES), *range(last - _PASSES, last + 1)}
        ticks = [self._ticks[index] for index in indexes if first <= index <= last]
        return sum(max(0.0, min(tick.at, end) - max(tick.at - tick.late_s, start)) for tick in ticks)

    def warning(self) -> Notice | None:
        """The run's warning, if any variant's median latency was inflated."""
        for samples in self._samples.values():
            if len(samples) < MIN_TRIALS:
                continue
            delay_ms = statistics.median(sample.delay_ms for sample in samples)
            own_ms = statistics.median(sample.latency_ms for sample in samples) - delay_ms
            if delay_ms > max(MIN_DELAY_MS, TOLERANCE * own_ms):
                return Notice(
                    "latency_inflated",
                    f"Evalwright's own load inflated the latencies, by roughly {delay_ms:.0f} ms for each model call. "
                    "To measure latency, run with a lower concurrency.",
                )
        return None
