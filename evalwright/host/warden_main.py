"""Cleans up after a server that could not, as after `kill -9`.

Reads JSON lines of [action, target] until the server's end of the pipe closes. Then it kills the process
groups (numbers) and removes the folders (paths) that are still watched.
"""

import contextlib
import json
import os
import shutil
import signal
import sys


def main() -> None:
    watched: set[int | str] = set()
    for line in sys.stdin:
        action, target = json.loads(line)
        (watched.add if action == "watch" else watched.discard)(target)
    for target in sorted(watched, key=lambda target: isinstance(target, str)):
        if isinstance(target, str):
            shutil.rmtree(target, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):
                os.killpg(target, signal.SIGKILL)


if __name__ == "__main__":
    main()
