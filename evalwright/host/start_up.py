"""Keeping the garbage collector from slowing the start of Evalwright's own processes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """Runs make objects by the million and few cycles. At Python's threshold, collecting takes a fifth of the time."""
    gc.set_threshold(50_000)


@contextmanager
def importing_much() -> Iterator[None]:
    """A block that imports many modules. What those make lasts as long as the process, so it is never searched."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
