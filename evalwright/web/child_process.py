"""Doing heavy work in a child process, so that the viewer's own stays free to answer."""

import json
import os
import sys
import weakref
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import Any

from anyio import to_thread

_LOWEST_PRIORITY = 19


class ChildProcess:
    """A module run as a program, which answers each line of JSON on its stdin with a line on its stdout.

    It ends when it is closed or no longer referred to, and when a call fails or is cancelled.
    """

    def __init__(self, module: str) -> None:
        # Either flag keeps the project's own modules off the path.
        command = [sys.executable, "-I" if sys.flags.isolated else "-P", "-m", module]
        # In a process group of its own, Ctrl-C reaches only the viewer, which then ends it. A session of its own
        # would do that too, but Linux can share the cores equally among sessions, whatever a process's priority.
        self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0)
        self.close = weakref.finalize(self, _end, self._process)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def lower_priority(self) -> None:
        """Make it give way to other work, even while it imports its modules."""
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _LOWEST_PRIORITY)

    async def call(self, *arguments: Any) -> Any:
        """Its answer to these arguments. A failure is an OSError."""
        try:
            return await to_thread.run_sync(self._exchange, arguments, abandon_on_cancel=True)
        except BaseException:
            self.close()
            raise

    def _exchange(self, arguments: tuple[Any, ...]) -> Any:
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(arguments).encode() + b"\n")
            process.stdin.flush()
        answer = process.stdout.readline()
        if answer.endswith(b"\n"):
            return json.loads(answer)
        last_line = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(last_line or f"its process ended with status {process.wait()}")


def _end(process: Popen[bytes]) -> None:
    process.kill()
    # This closes its pipes, and waits for it.
    with suppress(BrokenPipeError), process:
        pass
