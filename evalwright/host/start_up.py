"""Keeping the garbage collector from slowing the start of Evalwright's own processes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """Make the garbage collector run less often.

    A run makes millions of objects but few cycles. With Python's default setting, collecting takes a fifth of its time.
    """
    gc.set_threshold(50_000)


@contextmanager
def importing_much() -> Iterator[None]:
    """Pause garbage collection while the block imports many modules, and leave their objects out of later collections.

    Those objects last as long as the process, so searching them for garbage would only waste time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
