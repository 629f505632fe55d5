"""Registers processes and folders with the cleanup process, which removes them if this process is killed.

`cleanup_main` is the cleanup process, and explains the marks by which it finds daemons.
"""

import contextlib
import functools
import json
import resource
import secrets
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from evalwright.host.cleanup_main import MARK_LIMIT, MIN_MARK, kill_marked

_SCRIPT = str(Path(__file__).with_name("cleanup_main.py"))
# The soft and hard limit that this process started with. None on systems that have no marks.
_ORIGINAL_LIMITS = resource.getrlimit(MARK_LIMIT) if sys.platform == "linux" else None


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
def marking(mark: int | None) -> Iterator[None]:
    """Give a mark to a process that is started in this block, and so to all of its descendants. Linux only.

    None stands for the mark that this process started with, which as a rule is none.
    The mark is set on this whole process meanwhile, so the child must be started before the next await.
    """
    _set_mark(mark)
    try:
        yield
    finally:
        _set_mark(None)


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
def _cleanup_process() -> "subprocess.Popen[bytes]":
    """The one cleanup process, started on first use."""
    # This server may itself be another's agent. Its cleanup process must not be killed with it, so it gets no mark.
    with marking(resource.RLIM_INFINITY):
        return subprocess.Popen(
            [sys.executable, "-I", "-S", _SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )


def _send(action: Literal["watch", "forget"], target: int | Path) -> None:
    pipe = _cleanup_process().stdin
    assert pipe is not None
    with contextlib.suppress(BrokenPipeError):
        pipe.write(json.dumps([action, target], default=str).encode() + b"\n")
