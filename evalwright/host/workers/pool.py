"""Pools of worker processes that call the project's Python functions. Each worker runs `runtime.main`."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from evalwright.core.errors import Refusal
from evalwright.host.checkout import Checkout
from evalwright.host.processes import Child
from evalwright.host.secrets import uses_workspace
from evalwright.host.workers.limit import WorkerLimit
from evalwright.host.workers.shared_worker import SharedWorker
from evalwright.host.workers.worker import CallResult, Worker

_SCRIPT = str(Path(__file__).with_name("runtime") / "main.py")
_session_numbers = itertools.count(1)


class WorkerWorkspace(Protocol):
    """What a pool needs of a trial's `Workspace`. That class is built on this module, so it is not imported here."""

    path: Path
    sandboxed: bool
    lingering: list[Child]

    def fill_in(self, env: Mapping[str, str]) -> dict[str, str]: ...

    def confine(self, command: Sequence[str], checkout: Checkout, *, cwd: Path) -> list[str]: ...


class WorkerPool:
    """The worker processes for one function. They are kept between calls, so its module is imported once in each.

    With more than one session to a worker, the function must be async, and no session may have a workspace.
    """

    def __init__(
        self,
        interpreter: str,
        target: str,
        checkout: Checkout,
        env: Mapping[str, str],
        sessions_per_worker: int = 1,
        limit: WorkerLimit | None = None,
        *,
        watches_files: bool = False,
    ) -> None:
        self._command = [interpreter, _SCRIPT]
        self._checkout = checkout
        self._env = env
        self._env_uses_workspace = uses_workspace(env)
        self._sessions_per_worker = sessions_per_worker
        self._limit = limit
        self._needs_watcher = watches_files
        self._with_room: list[Worker] = []
        """The workers that can take another session."""
        self.setup = {
            "target": target,
            "root": str(checkout.project.root),
            "hidden": checkout.hidden,
            "is_shared": sessions_per_worker > 1,
        }
        """The first request to each worker."""

    async def call(
        self,
        args: list[Any],
        timeout_s: float,
        kwargs: Mapping[str, Any] | None = None,
        *,
        workspace: WorkerWorkspace | None = None,
        as_tool: bool = False,
    ) -> CallResult:
        """Call the function in an idle worker, or in a new one.

        With `as_tool`, a parameter named `workspace` gets the workspace's path, and never a value from `kwargs`.
        """
        async with self.session(workspace) as session:
            started = await session.start()
            return started if started.fault else await session.call(args, timeout_s, kwargs, as_tool=as_tool)

    def session(self, workspace: WorkerWorkspace | None, session_id: str | None = None) -> "WorkerSession":
        """A hold on one worker, for several calls. The worker returns to the pool when the session is closed."""
        return WorkerSession(self, workspace, session_id)

    def next_setup(self) -> dict[str, Any]:
        """The `setup` for a worker. Only the first watches files, since that slows a process and cannot be stopped."""
        if not self._needs_watcher:
            return self.setup
        self._needs_watcher = False
        return self.setup | {"watches_files": True}

    async def aclose(self) -> None:
        while self._with_room:
            await self._end(self._with_room[-1])

    async def acquire(self, workspace: WorkerWorkspace | None) -> Worker:
        """A worker with room for a session. A new one has yet to load, inside the workspace's sandbox if it has one."""
        while self._with_room and self._can_reuse(workspace):
            worker = self._with_room.pop()
            if worker.is_usable:
                return self._add_session(worker)
            if not worker.sessions:
                await self._end(worker)
        worker = self._new_worker(workspace)
        if self._limit:
            self._limit.workers[worker] = self._end
        return self._add_session(worker)

    async def make_room(self) -> None:
        """End idle workers, of any pool under the same limit, until it is kept."""
        if self._limit:
            await self._limit.enforce()

    async def release(self, worker: Worker, session: int, workspace: WorkerWorkspace | None) -> None:
        """Put a worker back in the pool, unless processes that it started might still write to the workspace."""
        worker.end_session(session)
        if worker.is_retired or not self._can_reuse(workspace):
            if not worker.sessions:
                await self._end(worker)
        elif workspace and worker.child.has_live_descendants():
            # The workspace ends the worker and its descendants before it captures the end state.
            self._forget(worker)
            workspace.lingering.append(worker.child)
        elif worker.sessions == self._sessions_per_worker - 1:
            self._with_room.append(worker)

    def _can_reuse(self, workspace: WorkerWorkspace | None) -> bool:
        """Whether a worker for this workspace can serve others too.

        A sandbox is made for one workspace. So is an `env` that has its path, which an app may read only at import.
        """
        return workspace is None or not (workspace.sandboxed or self._env_uses_workspace)

    def _new_worker(self, workspace: WorkerWorkspace | None) -> Worker:
        command = self._command
        env = self._env
        if workspace and not self._can_reuse(workspace):
            command = workspace.confine(command, self._checkout, cwd=self._checkout.folder)
            env = workspace.fill_in(env)
        worker_class = SharedWorker if self._sessions_per_worker > 1 else Worker
        return worker_class(command, self._checkout.folder, env)

    def _add_session(self, worker: Worker) -> Worker:
        worker.sessions += 1
        if worker.sessions < self._sessions_per_worker:
            self._with_room.append(worker)
        return worker

    def _forget(self, worker: Worker) -> None:
        if worker in self._with_room:
            self._with_room.remove(worker)
        if self._limit:
            self._limit.workers.pop(worker, None)

    async def _end(self, worker: Worker) -> None:
        self._forget(worker)
        await worker.close()


class WorkerSession:
    """One of a pool's workers, held until the session is closed, so that each call meets what the last one left."""

    def __init__(self, pool: WorkerPool, workspace: WorkerWorkspace | None, session_id: str | None) -> None:
        self.runs_framework = False
        """Whether the target is a framework's agent, which takes `take_turn` in place of `call`. Known once started."""
        self._pool = pool
        self._workspace = workspace
        self._session_id = session_id
        self._number = next(_session_numbers)
        self._worker: Worker | None = None
        self._has_loaded = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        worker = self._worker
        self._worker = None
        if worker:
            worker.is_retired = worker.is_retired or not self._has_loaded
            await self._pool.release(worker, self._number, self._workspace)

    async def start(self) -> CallResult:
        """Get a worker that has loaded the target, unless the session has one. The result has no value."""
        if self._worker is None:
            try:
                self._worker = await self._pool.acquire(self._workspace)
            except Refusal as refusal:
                return CallResult.of_fault("setup", str(refusal))
            await self._pool.make_room()
        loaded = await self._worker.load(self._pool.next_setup())
        if loaded.fault:
            return loaded
        self._has_loaded = True
        self.runs_framework = loaded.value["runs_framework"]
        # Only the worker's first session is told of the files that it opened as it loaded.
        opened_files = loaded.opened_files
        loaded.opened_files = ()
        return CallResult(opened_files=opened_files)

    async def call(
        self, args: list[Any], timeout_s: float, kwargs: Mapping[str, Any] | None = None, *, as_tool: bool = False
    ) -> CallResult:
        """Call the function, as `WorkerPool.call` does."""
        return await self._send({"args": args, "kwargs": kwargs or {}, "as_tool": as_tool}, timeout_s)

    async def take_turn(self, turn: dict[str, Any], timeout_s: float) -> CallResult:
        """Have a framework's agent answer one turn."""
        return await self._send({"turn": turn}, timeout_s)

    async def _send(self, request: dict[str, Any], timeout_s: float) -> CallResult:
        assert self._worker is not None
        request["workspace"] = str(self._workspace.path) if self._workspace else None
        request["session_id"] = self._session_id
        request["session"] = self._number
        return await self._worker.request(request, timeout_s)
