"""One worker process, as the process that started it sees it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.text import clip
from evalwright.core.transcript import Fault, FaultKind
from evalwright.host import time_limits
from evalwright.host.processes import Child, OutputTooLarge, describe_exit

IMPORT_TIMEOUT_S = 120
_ERROR_CHARS = 2000


@dataclass
class CallResult:
    """How a call ended: with the function's return value, or with a fault."""

    value: Any = None
    fault: Fault | None = None
    stderr: str = ""
    seconds: float = 0.0
    """The function's own time, as its worker measured it. Without a reply, the time that was waited for one."""
    provider_error: dict[str, Any] | None = None
    """The error of a model's provider that was behind a crash, from `runtime.provider_errors`."""
    held_up_s: float = 0.0
    """For how long other calls blocked a shared worker meanwhile."""
    needs_own_worker: bool = False
    """Whether the fault may be the doing of another call in the same worker."""
    opened_files: Sequence[tuple[str, bool]] = ()
    """The project's files that the worker had not reported before: each one's path, and whether it was written."""

    @classmethod
    def of_fault(cls, kind: FaultKind, message: str) -> "CallResult":
        return cls(fault=Fault(kind=kind, message=message))

    @classmethod
    def of_timeout(cls, timeout_s: float) -> "CallResult":
        return cls.of_fault("timeout", f"no answer within {timeout_s:g} s")

    @classmethod
    def of_reply(cls, reply: dict[str, Any]) -> "CallResult":
        return cls(
            value=reply.get("value"),
            fault=Fault(kind=reply["kind"], message=clip(reply["error"], _ERROR_CHARS)) if "error" in reply else None,
            stderr=reply.get("stderr", ""),
            seconds=reply["seconds"],
            provider_error=reply.get("provider_error"),
            held_up_s=reply.get("held_up_s", 0.0),
            opened_files=reply.get("files", ()),
        )


class Worker:
    """A process that takes one call at a time, so that a time-out can end that call and no other."""

    child: Child
    """Set by `load`."""

    def __init__(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        self.sessions = 0
        """How many sessions hold it."""
        self.is_retired = False
        """Whether its state is unknown, so that it gets no new session and ends with its last."""
        self._command = command
        self._cwd = cwd
        self._env = env
        self._has_started = False
        self._loaded: CallResult | None = None
        self._loading = anyio.Lock(fast_acquire=True)

    @property
    def is_usable(self) -> bool:
        return not self.is_retired and not (self._has_started and self.child.exit_code is not None)

    async def load(self, setup: dict[str, Any]) -> CallResult:
        """Start the process and have it load its target, unless that is done. Every caller gets the same result."""
        if self._loaded and self._loaded.fault is None:
            return self._loaded
        async with self._loading:
            if self._loaded is None:
                # This stands if the caller is cancelled, for the others that wait.
                self._loaded = disturbed("its start was cancelled")
                try:
                    self._loaded = await self._start(setup)
                finally:
                    self.is_retired = self._loaded.fault is not None
        return self._loaded

    async def request(self, request: dict[str, Any], timeout_s: float) -> CallResult:
        """Send a request, and wait for its reply."""
        self.is_retired = True
        result = await self._exchange(request, timeout_s)
        # An exception in the function leaves the worker in order.
        self.is_retired = result.fault is not None and result.fault.kind != "crash"
        return result

    def end_session(self, number: int) -> None:
        """Note that a session holds it no longer."""
        self.sessions -= 1

    async def close(self) -> None:
        if self._has_started:
            await self.child.close()

    async def _start(self, setup: dict[str, Any]) -> CallResult:
        try:
            self.child = await Child.start(self._command, self._cwd, self._env)
        except OSError as error:
            return CallResult.of_fault("setup", f"cannot start {self._command[0]}: {error.strerror}")
        except Refusal as refusal:
            return CallResult.of_fault("setup", str(refusal))
        self._has_started = True
        return await self._exchange(setup, IMPORT_TIMEOUT_S)

    async def _exchange(self, request: dict[str, Any], timeout_s: float) -> CallResult:
        started = time.perf_counter()
        self._send(request)
        reply: dict[str, Any] | CallResult | None = None
        with time_limits.move_on_after(timeout_s):
            reply = await self._read_reply()
        if isinstance(reply, dict):
            result = CallResult.of_reply(reply)
        else:
            result = reply or CallResult.of_timeout(timeout_s)
            result.seconds = time.perf_counter() - started
        result.stderr = self.child.take_stderr()
        return result

    def _send(self, request: dict[str, Any]) -> None:
        self.child.send(jsontext.dumps(request).encode() + b"\n")

    async def _read_reply(self) -> dict[str, Any] | CallResult:
        """The next reply, or the fault for which there is none."""
        try:
            line = await self.child.read_line()
            if line is None:
                return CallResult.of_fault("crash", f"the process ended, {describe_exit(self.child.exit_code, '')}")
            reply: dict[str, Any] = jsontext.loads(line)
        except (OutputTooLarge, Refusal) as error:
            return CallResult.of_fault("malformed", f"the result cannot be used: {error}")
        return reply


def disturbed(reason: str) -> CallResult:
    """The result of a call whose shared worker went wrong, which does not show that the call did."""
    fault = Fault(kind="setup", message=f"it shared a worker with other trials, and {reason}")
    return CallResult(fault=fault, needs_own_worker=True)
