"""Runs several calls at once on one event loop, and keeps their output and their lost time apart.

A thread reads the requests, so that a call's status can be told while another call blocks the loop. Besides calls,
which have an `id` that their reply repeats, there are three requests:

    {"status": ID, "id": ...}   asks for the `stderr` and `held_up_s` of a call so far
    {"cancel": ID}              cancels a call's task, and has no reply
    {"end": SESSION}            drops a session's history, and has no reply
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import json
import os
import sys
import threading
import time
import traceback
from typing import Any, Awaitable, Callable, Dict, Iterable, TextIO

Json = Dict[str, Any]

_STDERR_CHARS = 8_000
_BLOCKING_STEP_S = 0.02
"""Code that runs this long without an await blocks the loop."""
_MAX_THREADS = 1024

_current: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("evalwright_call", default=None)


class _Call:
    """A call in progress. The tasks that it starts find it in `_current`."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self.stderr = ""
        self.not_held_up_s = 0.0
        """The part of the loop's blocked time that came before this call, or that it caused itself."""
        self.task: asyncio.Task[None] | None = None


class _CallOutput:
    """A stream that also gives the current call a copy of what it writes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        call = _current.get()
        if call is not None:
            call.stderr = (call.stderr + text)[-_STDERR_CHARS:]
        return written

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)


def split_output() -> None:
    """Keep each call's output apart. This comes before the app's import, at which its loggers take the streams."""
    sys.stdout = _CallOutput(sys.stdout)
    sys.stderr = _CallOutput(sys.stderr)


class _BlockTimer:
    """Times each step of a loop, to tell for how long a call was held up by code that is not its own."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._blocked_s = 0.0
        self._step: tuple[_Call | None, float] | None = None
        """The owner and the start of the step that is running."""
        self._lock = threading.Lock()
        # asyncio has no hook for this. Its own debug mode times the same method.
        run_step = asyncio.Handle._run

        def run_timed(handle: Any) -> None:
            if handle._loop is not loop:
                return run_step(handle)
            self._step = (handle._context.get(_current), time.perf_counter())
            try:
                return run_step(handle)
            finally:
                self._end_step()

        asyncio.Handle._run = run_timed  # type: ignore[method-assign, assignment]

    def held_up_s(self, call: _Call) -> float:
        with self._lock:
            owner, step_s = self._blocking_step()
            return self._blocked_s + (0.0 if owner is call else step_s) - call.not_held_up_s

    def _blocking_step(self) -> tuple[_Call | None, float]:
        """The running step's owner, and its time so far if that is long enough to block."""
        if self._step is None:
            return None, 0.0
        owner, started = self._step
        step_s = time.perf_counter() - started
        return owner, step_s if step_s >= _BLOCKING_STEP_S else 0.0

    def _end_step(self) -> None:
        with self._lock:
            owner, step_s = self._blocking_step()
            self._step = None
            self._blocked_s += step_s
            if owner is not None:
                owner.not_held_up_s += step_s


class SharedLoop:
    """Serves calls until the requests end. `answer` makes a request's reply, and `forget` drops a session's state."""

    def __init__(
        self, answer: Callable[[Json], Awaitable[Json]], forget: Callable[[int], None], send: Callable[[Json], None]
    ) -> None:
        self._answer = answer
        self._forget = forget
        self._send = send
        # Not the loop of the app's policy, since uvloop's steps cannot be timed.
        self._loop = asyncio.SelectorEventLoop()
        # With the default of a few threads, calls would queue for each other's.
        self._loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(_MAX_THREADS))
        self._timer = _BlockTimer(self._loop)
        self._context = contextvars.copy_context()
        self._calls: dict[int, _Call] = {}
        """Those in progress, by id."""

    def serve(self, requests: Iterable[bytes]) -> None:
        threading.Thread(target=self._read, args=(requests,), daemon=True).start()
        try:
            self._loop.run_forever()
        except BaseException:
            traceback.print_exc()
        # An ordinary exit would wait for the app's threads, and the calls in flight would wait with it.
        os._exit(1)

    def _read(self, requests: Iterable[bytes]) -> None:
        try:
            for line in requests:
                self._take(json.loads(line))
        finally:
            os._exit(0)

    def _take(self, request: Json) -> None:
        if "status" in request:
            # The call may just have been answered, and then its status is not read.
            self._send({"id": request["id"], **self._status(self._calls.get(request["status"], _Call()))})
        elif "cancel" in request:
            self._loop.call_soon_threadsafe(self._cancel, request["cancel"])
        elif "end" in request:
            self._loop.call_soon_threadsafe(self._forget, request["end"])
        else:
            call = _Call()
            call.not_held_up_s = self._timer.held_up_s(call)
            self._calls[request["id"]] = call
            self._loop.call_soon_threadsafe(self._begin, call, request, context=self._context.copy())

    def _begin(self, call: _Call, request: Json) -> None:
        _current.set(call)
        call.task = self._loop.create_task(self._run(call, request))

    async def _run(self, call: _Call, request: Json) -> None:
        reply = await self._answer(request)
        self._send({"id": request["id"], **reply, **self._status(call)})
        del self._calls[request["id"]]

    def _cancel(self, call_id: int) -> None:
        call = self._calls.get(call_id)
        if call is not None and call.task is not None:
            call.task.cancel()

    def _status(self, call: _Call) -> Json:
        return {
            "seconds": time.perf_counter() - call.started,
            "held_up_s": max(0.0, self._timer.held_up_s(call)),
            "stderr": call.stderr.encode(errors="backslashreplace").decode(),
        }
