"""Notices when this process was paused, as by Ctrl-Z or a frozen container, while its time limits ran on."""

import math
import threading
import time

MIN_PAUSE_S = 1.0
"""A shorter gap cannot be told from a busy machine."""
MAX_ATTEMPTS = 4
"""How often a trial or a grader is started if pauses keep spoiling it."""
_TICK_S = 0.1
_MAX_SLOWDOWN = 20
"""How many times longer than its processor time a piece of work may take on a busy machine."""


class PauseMonitor:
    """Adds up the pauses of this process.

    A thread ticks, since the event loop also stands still when it is merely busy. A gap between two ticks is a pause
    as far as the process's own work does not explain it.
    """

    def __init__(self) -> None:
        self._paused_s = 0.0
        self._resumed_at = -math.inf
        self._ticked_at = time.monotonic()
        self._processor_s = time.process_time()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_ticking, name="pause monitor", daemon=True).start()

    @property
    def paused_s(self) -> float:
        """The length of all pauses so far."""
        # Just after a pause, the caller may be awake before the thread is.
        if time.monotonic() - self._ticked_at >= MIN_PAUSE_S:
            self._tick()
        return self._paused_s

    @property
    def since_pause_s(self) -> float:
        """How long ago the last pause in `paused_s` ended."""
        return time.monotonic() - self._resumed_at

    async def aclose(self) -> None:
        self._closed.set()

    def _keep_ticking(self) -> None:
        while not self._closed.wait(_TICK_S):
            self._tick()

    def _tick(self) -> None:
        with self._lock:
            now = time.monotonic()
            processor_s = time.process_time()
            gap_s = now - self._ticked_at - _working_s(processor_s - self._processor_s)
            if gap_s >= MIN_PAUSE_S:
                self._paused_s += gap_s
                self._resumed_at = now
            self._ticked_at = now
            self._processor_s = processor_s


def _working_s(processor_s: float) -> float:
    """The most of a gap that this much processor time explains.

    More than a tick's worth shows that a long call kept the interpreter's lock, which a busy machine draws out.
    """
    return processor_s + _MAX_SLOWDOWN * max(0.0, processor_s - _TICK_S)
