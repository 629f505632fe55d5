"""Cleans up after a server that could not, as after `kill -9`.

Reads JSON lines of [action, target] until the server's end of the pipe closes. Then it kills the process
groups (numbers) and removes the folders (paths) that are still watched.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path


def remove(path: str) -> None:
    """Remove whatever is at a path. A symlink is removed, not followed."""
    with contextlib.suppress(OSError):
        Path(path).unlink(missing_ok=True)
        return
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        # It holds read-only folders, as Go's module cache does, or is nested too deeply for rmtree.
        unlock = ["find", path, "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
        for command in (unlock, ["rm", "-rf", path]):
            with contextlib.suppress(OSError):
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)


def main() -> None:
    watched: set[int | str] = set()
    for line in sys.stdin:
        action, target = json.loads(line)
        (watched.add if action == "watch" else watched.discard)(target)
    for target in sorted(watched, key=lambda target: isinstance(target, str)):
        if isinstance(target, str):
            remove(target)
        else:
            with contextlib.suppress(OSError):
                os.killpg(target, signal.SIGKILL)


if __name__ == "__main__":
    main()
