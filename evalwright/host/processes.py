"""Child processes, each in its own process group, which ends when the child does.

On Linux, so do the descendants that left the group: they are found by the mark that they inherit (see `cleanup_main`).
"""

import asyncio
import contextlib
import os
import re
import resource
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import anyio

from evalwright.core.text import after_cut, clip
from evalwright.host import cleanup, time_limits, trust
from evalwright.host.cleanup_main import marked_pids

MAX_OUTPUT_BYTES = 16 * 2**20
_STDERR_BYTES = 8_000
"""How much of the end of stderr is kept."""
_DRAIN_S = 1.0
"""How long output is still read after an exit, if the pipes stay open."""
_KILL_WAIT_S = 5
_OPEN_FILES = (65_536, 10_240)
"""The limits on open files to try. macOS may refuse the first, whatever its hard limit says."""
_STDIN = 0
_STDOUT = 1
_STDERR = 2

NODE_ERROR = re.compile(r"\w*Error\b.*: .*")
"""The first line of an error as Node prints it."""
NODE_VERSION = re.compile(r"Node\.js v[\d.]+")
"""The line that Node prints after an uncaught error."""
_NODE_ENDING = re.compile(rf"{NODE_VERSION.pattern}|\}}|\s+at .*")


class OutputTooLarge(Exception):
    """A process or a provider sent more than `MAX_OUTPUT_BYTES`."""

    def __init__(self) -> None:
        super().__init__(f"wrote more than {MAX_OUTPUT_BYTES // 2**20} MiB of output")


class Child(asyncio.SubprocessProtocol):
    """A running child process. Make one with `start`, and end it with `close` or `stop`.

    It is an asyncio protocol because streams cannot tell an exit from a closed pipe, and a grandchild can hold the
    pipes open long after the child has gone.
    """

    def __init__(self, mark: int, owns_mark: bool) -> None:
        self._mark = mark
        self._owns_mark = owns_mark
        self._stdout = bytearray()
        self._stderr = b""
        self._stderr_bytes = 0
        self._too_much_output = False
        self._open_pipes = {_STDOUT, _STDERR}
        self._changed = asyncio.Event()
        self._exited = asyncio.Event()

    @classmethod
    async def start(cls, command: Sequence[str], cwd: Path, env: Mapping[str, str], mark: int | None = None) -> "Child":
        """Start a command.

        The daemons that it starts are killed when it exits. With a `mark`, they live until the caller ends that mark.
        """
        trust.check_process()
        child = cls(mark or cleanup.new_mark(), owns_mark=mark is None)
        try:
            with anyio.CancelScope(shield=True), cleanup.marking(child._mark) as set_mark:
                await asyncio.get_running_loop().subprocess_exec(
                    lambda: child, *command, cwd=cwd, env=env, start_new_session=True, preexec_fn=set_mark
                )
        except BaseException:
            child._kill_daemons()
            raise
        return child

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._group_id = self._transport.get_pid()
        cleanup.watch(self._group_id)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDERR:
            self._stderr_bytes += len(data)
            self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
        elif len(self._stdout) + len(data) > MAX_OUTPUT_BYTES:
            self._too_much_output = True
        else:
            self._stdout += data
        self._changed.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_pipes.discard(fd)
        self._changed.set()

    def process_exited(self) -> None:
        self._kill_group()
        cleanup.forget(self._group_id)
        self._kill_daemons()
        self._exited.set()
        self._changed.set()

    def _kill_daemons(self) -> None:
        if self._owns_mark:
            cleanup.end_marked(self._mark)

    def _kill_group(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._group_id, signal.SIGKILL)

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    def has_live_descendants(self) -> bool:
        """Whether processes that it started are still running. Outside Linux that cannot be seen, so it is assumed."""
        return list(marked_pids({self._mark})) != [self._group_id]

    def take_stderr(self) -> str:
        """The end of what it has written to stderr since the last call."""
        text = self._stderr.decode(errors="replace")
        cut = self._stderr_bytes - len(self._stderr)
        self._stderr = b""
        self._stderr_bytes = 0
        # By this mark, masking finds a secret that lost its start.
        return after_cut(cut, text) if cut else text

    def send(self, data: bytes, *, last: bool = False) -> None:
        """Write to its stdin, which `last` then closes."""
        pipe = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(_STDIN))
        if not pipe.is_closing():
            pipe.write(data)
            if last:
                pipe.write_eof()

    async def _next_change(self) -> None:
        """Wait for more output, a closed pipe or the exit."""
        if not self._too_much_output:
            self._changed.clear()
            await self._changed.wait()
        if self._too_much_output:
            raise OutputTooLarge

    async def read_all(self) -> bytes:
        """Wait for the child to exit, and return what it wrote."""
        while not self._exited.is_set():
            await self._next_change()
        with anyio.move_on_after(_DRAIN_S):
            while self._open_pipes or self._too_much_output:
                await self._next_change()
        return bytes(self._stdout)

    async def read_line(self) -> bytes | None:
        """The next line, or None if the child exits without finishing one."""
        while b"\n" not in self._stdout and not self._exited.is_set():
            await self._next_change()
        if b"\n" not in self._stdout:
            await self.read_all()
        line, newline, rest = self._stdout.partition(b"\n")
        self._stdout = rest
        return bytes(line) if newline else None

    def take_stdout(self) -> bytes:
        """What it has written to stdout and nobody has taken, without waiting for more."""
        data = bytes(self._stdout)
        self._stdout = bytearray()
        return data

    async def stop(self, grace_s: float) -> None:
        """Send SIGTERM, and close after `grace_s`. That lets the child end what it started in other process groups."""
        if not self._exited.is_set():
            with contextlib.suppress(OSError):
                os.killpg(self._group_id, signal.SIGTERM)
            with anyio.move_on_after(grace_s, shield=True):
                await self._exited.wait()
        await self.close()

    async def close(self) -> None:
        """Kill the child's process group, and release its pipes."""
        if not self._exited.is_set():
            self._kill_group()
        with anyio.move_on_after(_KILL_WAIT_S, shield=True):
            await self._exited.wait()
        self._transport.close()


@dataclass(frozen=True)
class ProcessResult:
    """How a command ended, and what it wrote."""

    exit_code: int | None
    """None if the time ran out. What it had written by then is kept."""
    stdout: str
    stderr: str


async def run(
    command: Sequence[str], stdin: str, *, cwd: Path, env: Mapping[str, str], timeout_s: float, mark: int | None = None
) -> ProcessResult:
    """Run a command to its end. Raises OSError if it cannot start, and OutputTooLarge if it writes too much."""
    child = await Child.start(command, cwd=cwd, env=env, mark=mark)
    try:
        child.send(stdin.encode(), last=True)
        with time_limits.move_on_after(timeout_s):
            stdout = await child.read_all()
            return ProcessResult(child.exit_code, stdout.decode("utf-8-sig", "replace"), child.take_stderr())
        return ProcessResult(None, child.take_stdout().decode("utf-8-sig", "replace"), child.take_stderr())
    finally:
        await child.close()


def raise_open_file_limit() -> None:
    """Raise the soft limit as far as the hard one allows. Each child takes three pipes, and macOS starts with 256."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        limit = wanted if hard_limit == resource.RLIM_INFINITY else min(wanted, hard_limit)
        if soft_limit == resource.RLIM_INFINITY or soft_limit >= limit:
            return
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
            return


def describe_exit(exit_code: int | None, stderr: str) -> str:
    """An exit in words, with the line of stderr that says why, such as `exit code 1: KeyError: 'x'`."""
    ending = f"killed by signal {-exit_code}" if exit_code is not None and exit_code < 0 else f"exit code {exit_code}"
    lines = stderr.strip().splitlines()
    return f"{ending}: {clip(_cause_in(lines).strip(), 300)}" if lines else ending


def _cause_in(lines: list[str]) -> str:
    """The last line, as Python ends with its exception. Node prints its error first, and then a stack."""
    if _NODE_ENDING.fullmatch(lines[-1]):
        return next((line for line in reversed(lines) if NODE_ERROR.fullmatch(line)), lines[-1])
    return lines[-1]
