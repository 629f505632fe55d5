"""What one run holds open: checkouts, snapshots, worker pools and clients."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from evalwright.core.files.sources import Sources
from evalwright.host.checkout import Checkout
from evalwright.host.contents import LoadContents, SharedContents
from evalwright.host.folders import scratch_folder
from evalwright.host.pauses import PauseMonitor
from evalwright.host.processes import raise_open_file_limit
from evalwright.host.project import Project
from evalwright.host.routers import Account
from evalwright.host.workers import WorkerLimit, WorkerPool

__all__ = ["LoadContents", "Resources"]

T = TypeVar("T")


class Resources:
    """The things that a run's trials share, each made on first use and closed with the run.

    Nothing outlives the run, so a later run never meets code that an earlier one loaded.
    """

    def __init__(self, project: Project, load_contents: LoadContents) -> None:
        raise_open_file_limit()
        self.project = project
        self.contents = SharedContents(load_contents)
        self.load_contents: LoadContents = self.contents.load
        self.run_key: Account | None = None
        """With `run_key`, the key for all of the run's calls to OpenRouter."""
        self._stack = AsyncExitStack()
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, anyio.Lock] = {}

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._stack.aclose()

    def on_close(self, callback: Callable[[], Awaitable[object]]) -> None:
        self._stack.push_async_callback(callback)

    def start_task(self, work: Coroutine[Any, Any, None]) -> None:
        """Do some work in the background until the run ends."""
        self._stack.callback(asyncio.create_task(work).cancel)

    @functools.cached_property
    def pauses(self) -> PauseMonitor:
        """The pauses of this process, from the first use on."""
        monitor = PauseMonitor()
        self.on_close(monitor.aclose)
        return monitor

    async def once(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """The run's one object for a key. Of several trials that ask at once, only the first calls `make`."""
        if key not in self._made:
            async with self._locks.setdefault(key, anyio.Lock()):
                if key not in self._made:
                    self._made[key] = await make()
        made: T = self._made[key]
        return made

    async def checkout(self, sources: Sources) -> Checkout:
        """Where a version's code runs. A snapshot is built if the project's files have changed since."""

        async def make() -> Checkout:
            checkout = await to_thread.run_sync(Checkout, self.project, sources, self.run_key)
            if checkout.outdated:
                contents = await self.load_contents(sources.files.values())
                folder = await self.scratch_folder("snapshot-", self.project.scratch)
                await to_thread.run_sync(checkout.build_snapshot, folder, contents)
            elif sources.files:
                self.start_task(checkout.watch())
            return checkout

        return await self.once(("checkout", *sources.patterns, *sources.files.items()), make)

    async def pool(
        self,
        checkout: Checkout,
        target: str,
        python: str | None,
        env: Mapping[str, str],
        *,
        sessions_per_worker: int = 1,
        limit: WorkerLimit | None = None,
        watches_files: bool = False,
    ) -> WorkerPool:
        """The worker processes for one of the project's Python functions."""

        async def make() -> WorkerPool:
            pool = WorkerPool(
                interpreter=self.project.interpreter(python),
                target=target,
                checkout=checkout,
                env=checkout.environment(env),
                sessions_per_worker=sessions_per_worker,
                limit=limit,
                watches_files=watches_files,
            )
            self.on_close(pool.aclose)
            return pool

        key = ("pool", checkout, target, python, sessions_per_worker, limit, watches_files, *env.items())
        return await self.once(key, make)

    async def scratch_folder(self, prefix: str = "scratch-", parent: Path | None = None) -> Path:
        """A folder that lasts as long as the run."""
        return await self._stack.enter_async_context(scratch_folder(prefix, parent))
