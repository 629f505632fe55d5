"""Limits on Evalwright's own work on a user's template, schema or path, so that none can keep the server busy."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import anyio

from evalwright.core.errors import Refusal

_LONGEST_STRETCH_S = 0.1
_BREAK_S = 0.002
"""Answering a ping takes the event loop many turns, so a break lasts longer than one."""

T = TypeVar("T")
_limit: ContextVar[tuple[float, str] | None] = ContextVar("processor time limit", default=None)


@contextmanager
def processor_time_limit(seconds: float, subject: str) -> Iterator[None]:
    """Have `check` refuse once the block has used this much processor time. A busy machine does not shorten it."""
    token = _limit.set((time.thread_time() + seconds, f"{subject} ran past its limit of {seconds:g} s"))
    try:
        yield
    finally:
        _limit.reset(token)


def check() -> None:
    """Refuse if the limit that is in force has passed."""
    limit = _limit.get()
    if limit is None:
        return
    deadline, message = limit
    if time.thread_time() > deadline:
        raise Refusal(message)


def checked(items: Iterable[T]) -> Iterator[T]:
    """The items, with a `check` before each."""
    for item in items:
        check()
        yield item


class Breaks:
    """Lets other tasks run now and then during a long loop whose steps never wait."""

    def __init__(self) -> None:
        self._due_at = time.monotonic() + _LONGEST_STRETCH_S

    async def take_if_due(self) -> None:
        if time.monotonic() > self._due_at:
            await anyio.sleep(_BREAK_S)
            self._due_at = time.monotonic() + _LONGEST_STRETCH_S
