"""Tells the warden process what to clean up should this process die."""

import contextlib
import functools
import json
import subprocess
import sys
from pathlib import Path


@functools.cache
def _process() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("warden_main.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        start_new_session=True,
    )


def start() -> None:
    _process()


def watch(target: int | Path) -> None:
    """Watch a process group, by its id, or a folder."""
    _tell("watch", target)


def forget(target: int | Path) -> None:
    _tell("forget", target)


def _tell(action: str, target: int | Path) -> None:
    pipe = _process().stdin
    assert pipe is not None
    with contextlib.suppress(BrokenPipeError):
        pipe.write(json.dumps([action, target], default=str).encode() + b"\n")
