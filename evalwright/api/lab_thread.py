"""A lab that runs on a thread in the background."""

import asyncio
import atexit
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortalProvider

from evalwright.core.errors import Refusal
from evalwright.engine.lab import open_lab
from evalwright.engine.temporal.options import TemporalOptions
from evalwright.host import cleanup
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.tools.operation import Call

T = TypeVar("T")
Work = Callable[[Call], Awaitable[T]]

# All labs share one thread, since the limits on a provider's calls are shared by the whole process.
_PORTAL = BlockingPortalProvider()


class LabThread:
    """A project's lab, on an event loop that is not the caller's.

    Runs therefore go on while the caller's code blocks, and that time is in no trial's latency. It also works where a
    loop is running already, as in a notebook.
    """

    def __init__(self, project: Project, temporal: TemporalOptions | None) -> None:
        cleanup.note_embedded()
        with ExitStack() as stack:
            self._portal = stack.enter_context(_PORTAL)
            lab = stack.enter_context(self._portal.wrap_async_context_manager(open_lab(project, temporal=temporal)))
            self._stack = stack.pop_all()
        self._call = Call(lab, channel="python")
        self._under_way: set[Future[Any]] = set()
        self._is_closed = False
        atexit.register(self.close)

    def run(self, work: Work[T]) -> T:
        """Do some work in the lab, and block until it is done. Ctrl-C cancels it."""
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()

    async def run_async(self, work: Work[T]) -> T:
        """Do some work in the lab. Cancelling the caller cancels it."""
        return await asyncio.wrap_future(self._submit(work))

    def close(self) -> None:
        """Interrupt the runs that are still going, apart from detached ones, and close the store."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        for future in list(self._under_way):
            future.cancel()
        self._stack.close()

    def _submit(self, work: Work[T]) -> Future[T]:
        if self._is_closed:
            raise Refusal("this lab is closed; connect again")
        future: Future[T] = self._portal.start_task_soon(self._do, work)
        self._under_way.add(future)
        future.add_done_callback(self._under_way.discard)
        return future

    async def _do(self, work: Work[T]) -> T:
        try:
            return await work(self._call)
        except Refusal as refusal:
            # A traceback may end up in a log of CI.
            refusal.args = (Masker().text(str(refusal)),)
            raise refusal.with_traceback(None) from None
