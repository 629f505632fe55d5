"""Registers processes and folders with the cleanup process, which removes them if this process is killed.

`cleanup_main` is the cleanup process, and explains the marks by which it finds daemons.
"""

import contextlib
import functools
import json
import os
import resource
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from evalwright.host.cleanup_main import MARK_LIMIT, MIN_MARK, kill_marked

_SCRIPT = str(Path(__file__).with_name("cleanup_main.py"))
# The soft and hard limit that this process started with. None on systems that have no marks.
_ORIGINAL_LIMITS = resource.getrlimit(MARK_LIMIT) if sys.platform == "linux" else None
_is_embedded = threading.Event()


def watch(target: int | Path) -> None:
    """Have a process group (by its id), a mark's processes or a folder cleaned up if this process dies."""
    _send("watch", target)


def forget(target: int | Path) -> None:
    """Undo `watch`, once the target has been cleaned up in the ordinary way."""
    _send("forget", target)


def new_mark() -> int:
    """A random mark for a family of processes.

    It is watched before any process has it, so there is no moment at which a kill would leave one behind.
    """
    mark = MIN_MARK + secrets.randbelow(MIN_MARK)
    watch(mark)
    return mark


@contextlib.contextmanager
def marking(mark: int | None) -> Iterator[Callable[[], None] | None]:
    """Give a mark to a process that is started in this block, and so to all of its descendants. Linux only.

    Start it with the `preexec_fn` that this yields. None stands for the mark that this process started with, which as a
    rule is none. The mark may be set on this whole process meanwhile, so start the child before the next await.
    """
    if _is_embedded.is_set():
        yield functools.partial(_set_mark, mark) if _ORIGINAL_LIMITS else None
        return
    _set_mark(mark)
    try:
        yield None
    finally:
        _set_mark(None)


def note_embedded() -> None:
    """Note that this is a user's program, whose own threads may start processes at any time.

    Those must not inherit a mark and be killed with a trial, so marks are then set in the child. That is slower.
    """
    _is_embedded.set()


def end_marked(mark: int) -> None:
    """Kill every process that has a mark, and stop watching it."""
    kill_marked({mark})
    forget(mark)


def _set_mark(mark: int | None) -> None:
    """Set this process's mark, for its children to inherit. None restores the one that it started with."""
    if _ORIGINAL_LIMITS is None:
        return
    original_mark, hard_limit = _ORIGINAL_LIMITS
    soft_limit = original_mark if mark is None else mark
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(MARK_LIMIT, (soft_limit, hard_limit))


@functools.cache
def _cleanup_pipe() -> int:
    """The descriptor of the pipe to the one cleanup process, which is started on first use."""
    reader, writer = os.pipe()
    # This server may itself be another's agent. Its cleanup process must not be killed with it, so it gets no mark.
    with marking(resource.RLIM_INFINITY) as set_mark, os.fdopen(reader, "rb") as stdin:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", _SCRIPT],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            preexec_fn=set_mark,
        )
    # It is meant to outlive this process, so Python need not warn that nothing has waited for it.
    process.returncode = 0
    return writer


def _send(action: Literal["watch", "forget"], target: int | Path) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(_cleanup_pipe(), json.dumps([action, target], default=str).encode() + b"\n")
