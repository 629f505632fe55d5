"""A worker process that runs several calls of an async function at once. Its other half is `runtime.shared_loop`."""

import asyncio
import dataclasses
import itertools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio

from evalwright.host import time_limits
from evalwright.host.workers.worker import CallResult, Worker, disturbed

_MIN_HOLD_UP_S = 0.1
_STATUS_TIMEOUT_S = 2.0


def was_held_up(held_up_s: float, took_s: float) -> bool:
    """Whether other calls blocked a call for so long that the time which it took is not its own."""
    return held_up_s > max(_MIN_HOLD_UP_S, time_limits.TOLERATED_DELAY * took_s)


class _Pending:
    """A request that awaits its reply."""

    def __init__(self, request_id: int) -> None:
        self.id = request_id
        self.ended = anyio.Event()
        self.result: CallResult | None = None

    def end(self, result: CallResult) -> None:
        self.result = result
        self.ended.set()

    async def wait(self, timeout_s: float) -> None:
        with time_limits.move_on_after(timeout_s):
            await self.ended.wait()


class SharedWorker(Worker):
    """A worker whose requests are numbered, so that their replies can come in any order.

    A call is blamed only for what is known to be its own doing. Any other fault has `needs_own_worker`.
    """

    def __init__(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        super().__init__(command, cwd, env)
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._conversations: set[int] = set()
        """The sessions for which the process keeps a framework's history."""
        self._reader: asyncio.Task[None] | None = None
        self._breakdown: CallResult | None = None
        """What every call gets once no more replies can be read."""

    async def request(self, request: dict[str, Any], timeout_s: float) -> CallResult:
        self._reader = self._reader or asyncio.create_task(self._read_replies())
        started = time.perf_counter()
        if "turn" in request:
            self._conversations.add(request["session"])
        call = self._begin(request)
        try:
            await call.wait(timeout_s)
            result = call.result or await self._after_timeout(call, timeout_s)
        finally:
            if call.result is None:
                self._send({"cancel": call.id})
                # That may not stop its task, nor the threads that it started.
                self.is_retired = True
        result.seconds = result.seconds or time.perf_counter() - started
        if _is_own_timeout(result) and was_held_up(result.held_up_s, result.seconds):
            return _blocked(result)
        return result

    def end_session(self, number: int) -> None:
        super().end_session(number)
        if number in self._conversations:
            self._conversations.remove(number)
            self._send({"end": number})

    async def close(self) -> None:
        if self._reader:
            self._reader.cancel()
        await super().close()

    @property
    def _has_other_calls(self) -> bool:
        """Whether anything but one session's call may be running. A retired worker may still run an abandoned one."""
        return self.sessions > 1 or self.is_retired

    def _begin(self, request: dict[str, Any]) -> _Pending:
        pending = _Pending(next(self._ids))
        if self._breakdown:
            pending.end(dataclasses.replace(self._breakdown))
        else:
            self._pending[pending.id] = pending
            self._send({**request, "id": pending.id})
        return pending

    async def _after_timeout(self, call: _Pending, timeout_s: float) -> CallResult:
        """Find out whether a call that ran out of time was held up. A little lost time is given back to it."""
        status = self._begin({"status": call.id})
        await status.wait(_STATUS_TIMEOUT_S)
        if call.result:
            return call.result
        timeout = CallResult.of_timeout(timeout_s)
        if status.result is None:
            return disturbed("the worker stopped answering") if self._has_other_calls else timeout
        if was_held_up(status.result.held_up_s, timeout_s):
            return _blocked(status.result)
        await call.wait(status.result.held_up_s)
        timeout.stderr = status.result.stderr
        timeout.held_up_s = status.result.held_up_s
        return call.result or timeout

    async def _read_replies(self) -> None:
        while isinstance(reply := await self._read_reply(), dict):
            # A reply has its call's own output. The process's is kept only for a crash, and is no later call's.
            self.child.take_stderr()
            self._pending.pop(reply["id"]).end(CallResult.of_reply(reply))
        assert reply.fault
        reply.stderr = self.child.take_stderr()
        self._breakdown = disturbed(reply.fault.message) if self._has_other_calls else reply
        self.is_retired = True
        for pending in self._pending.values():
            pending.end(dataclasses.replace(self._breakdown))


def _is_own_timeout(result: CallResult) -> bool:
    """Whether a time limit in the app's own code ended a call, as far as the name of its exception tells."""
    fault = result.fault
    return fault is not None and fault.kind == "crash" and "Timeout" in fault.message.partition(":")[0]


def _blocked(result: CallResult) -> CallResult:
    return disturbed(f"they blocked its event loop for {result.held_up_s:.1f} s")
