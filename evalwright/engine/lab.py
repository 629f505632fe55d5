"""One project's store, and the runs that this process is driving."""

import functools
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from evalwright.core.errors import Refusal
from evalwright.core.runs import MAX_LOCAL_CONCURRENCY, Status
from evalwright.core.settings import RunKeyOptions
from evalwright.engine import background
from evalwright.engine.backends import lifecycle
from evalwright.engine.execute import leases, stop_reasons
from evalwright.engine.execute.driver import Driver
from evalwright.engine.execute.executor import LocalExecutor, MakeExecutor
from evalwright.engine.execute.leases import Claims, Lease
from evalwright.engine.execute.rounds import Rounds
from evalwright.engine.library import undeclared_sources
from evalwright.engine.library.versions import RemoteProject
from evalwright.engine.temporal.options import TemporalOptions
from evalwright.host import file_use, trust
from evalwright.host.project import Project
from evalwright.storage import run_owners, run_totals, runs
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.database import Database, StoreBusy
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.connections import BUSY_TIMEOUT_S
from evalwright.storage.sqlite.transactions import Tx

Progress = Callable[[int, int], Awaitable[None]]
"""Reports how many trials are done, and how many there are."""
Launch = Callable[[Run], Awaitable[None]]
"""Claims a planned run for this process."""
T = TypeVar("T")

_POLL_S = 0.25
_CANCEL_WAIT_S = 15
_SHUTDOWN_WAIT_S = 3
_READER_WAIT_S = 0.5


class Lab:
    """An open project: its store, and a `Driver` for each run that this process owns. Get one from `open_lab`."""

    def __init__(self, project: Project, group: TaskGroup, make_executor: MakeExecutor) -> None:
        self.make_executor = make_executor
        self.project = project
        self.db = Database(project.db, project.root)
        self.temporal: TemporalOptions | None = None
        """Where its trials run, if not here. A background process is given the same."""
        self._group = group
        self._drivers: dict[str, Driver] = {}
        self._has_looked_for_keys = False

    def check_concurrency(self, concurrency: int) -> None:
        """Refuse more trials at once than one machine should run, unless they go to Temporal's workers."""
        if concurrency > MAX_LOCAL_CONCURRENCY and self.temporal is None:
            raise Refusal(f"concurrency can be at most {MAX_LOCAL_CONCURRENCY}, except with --executor temporal")

    def check_run_key(self, options: RunKeyOptions | None) -> None:
        if options and self.temporal:
            raise Refusal("run_key cannot go with --executor temporal, since the key never leaves this process")

    @asynccontextmanager
    async def launching(
        self, *, keep: bool = True, detach: bool = False, rounds: Rounds | None = None
    ) -> AsyncIterator[tuple[Tx, Launch]]:
        """A write transaction, and a function that launches runs. They start if, and only if, it commits.

        With `keep=False` it is rolled back, as for a dry run. With `detach`, a background process drives the runs.
        `rounds` is for one run that will grow.
        """
        async with self._starting(keep=keep, detach=detach, rounds=rounds) as claims, self.db.write(keep=keep) as tx:
            yield tx, functools.partial(claims.add, tx)

    async def plan_and_launch(
        self,
        work: Callable[[Tx, Launch], Awaitable[T]],
        *,
        keep: bool = True,
        detach: bool = False,
        is_large: bool = False,
    ) -> T:
        """`launching`, for work that may take long. `long_write` says what that asks of the work."""
        async with self._starting(keep=keep, detach=detach) as claims:

            async def attempt(tx: Tx) -> T:
                claims.release()
                return await work(tx, functools.partial(claims.add, tx))

            result = await long_write(self.db, attempt, keep=keep, is_large=is_large)
            if keep:
                await claims.read_again(self.db)
        return result

    @asynccontextmanager
    async def _starting(self, *, keep: bool, detach: bool, rounds: Rounds | None = None) -> AsyncIterator[Claims]:
        """Start the runs that the block claims, unless it fails."""
        if detach:
            trust.check_process()
        claims = Claims(self.project, detached=detach)
        try:
            yield claims
            if keep and detach and claims.held:
                await self._detach(claims.held)
            while keep and not detach and claims.held:
                run, lease = claims.held.pop(0)
                self._start(run, lease, rounds)
        finally:
            claims.release()

    async def _detach(self, claimed: list[tuple[Run, Lease]]) -> None:
        # The runs are stored by now, so they start even if the caller has given up.
        with anyio.CancelScope(shield=True):
            try:
                await background.hand_over(self.project, claimed, self.temporal)
            except OSError as error:
                async with self.db.write() as tx:
                    for run, lease in claimed:
                        await run_owners.end(tx, run, lease.owner, "interrupted", stop_reasons.not_detached(error))

    async def take_over(self, ref: str, lease: Lease) -> None:
        """Drive a run that another process has claimed with this lease."""
        async with self.db.read() as tx:
            run = await runs.get(tx, ref)
        self._start(run, lease)
        if run.cancel_requested:
            self._drivers[ref].stop("cancelled", stop_reasons.CANCELLED)

    @property
    def is_driving(self) -> bool:
        return any(not driver.ended.is_set() for driver in self._drivers.values())

    async def wait_until_idle(self) -> None:
        """Wait for the end of the runs that this process is driving."""
        for driver in list(self._drivers.values()):
            await driver.ended.wait()

    def _start(self, run: Run, lease: Lease, rounds: Rounds | None = None) -> None:
        driver = Driver(self.db, self.project, run, lease, self.make_executor, lifecycle.run_job, rounds=rounds)
        self._drivers[run.ref] = driver
        self._group.start_soon(self._drive, run, driver, lease)

    async def _drive(self, run: Run, driver: Driver, lease: Lease) -> None:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(lease.keep_alive)
                with file_use.watching(functools.partial(self._update_warnings, run)):
                    await driver.drive()
                group.cancel_scope.cancel()
        finally:
            # A resume may already have put another driver in its place.
            if self._drivers.get(run.ref) is driver:
                del self._drivers[run.ref]

    async def _update_warnings(self, run: Run, use: file_use.FileUse, withdrawn_codes: list[str]) -> None:
        async with self.db.write(wait_s=math.inf) as tx:
            versions = undeclared_sources.versions_by_code(await runs.variants(tx, run))
            for warning in use.warnings(versions if len(versions) > 1 else None):
                await runs.add_warning(tx, run, warning)
            for code in withdrawn_codes:
                await runs.remove_warning(tx, run, code)

    async def mark_dead_runs(self, *, for_write: bool = False) -> None:
        """Mark as interrupted the runs that nobody is driving any more.

        While another process keeps the store locked, they stay as they are, so that reads go on. With `for_write`,
        it waits as any write does.
        """
        # Usually there are none, and finding that out should not wait for the store's write lock.
        async with self.db.read() as tx:
            others = [run for run in await runs.active(tx) if run.ref not in self._drivers]
        any_dead = any(leases.abandoned(self.project, run) for run in others)
        if any_dead or not self._has_looked_for_keys:
            await self._revoke_left_over_keys()
        if not any_dead:
            return
        try:
            async with self.db.write(wait_s=BUSY_TIMEOUT_S if for_write else _READER_WAIT_S) as tx:
                for run in await runs.active(tx):
                    if run.ref not in self._drivers and (reason := leases.abandoned(self.project, run)):
                        await run_owners.end(tx, run, owner=run.owner, status="interrupted", reason=reason)
        except StoreBusy:
            if for_write:
                raise

    async def _revoke_left_over_keys(self) -> None:
        """Try once to revoke the keys that runs have left over, as when their process was killed."""
        self._has_looked_for_keys = True
        if any(self.project.run_keys.glob("*.jsonl")):
            from evalwright.engine.openrouter import run_keys

            await run_keys.revoke_left_over(self.db, self.project, tries=1)

    async def wait(self, refs: list[str], seconds: float, progress: Progress | None = None) -> None:
        """Wait until the runs have ended or the time is up. Either way they are left as they are."""
        deadline = anyio.current_time() + seconds
        reported = -1
        while True:
            await self.mark_dead_runs()
            if not seconds:
                return
            async with self.db.read() as tx:
                watched = [await runs.get(tx, ref) for ref in refs]
                totals = [item for run in watched for item in await run_totals.get(tx, run)]
            total = sum(item.total + item.reruns.total for item in totals)
            done = total - sum(item.unfinished for item in totals)
            if progress and done > reported:
                reported = done
                await progress(done, total)
            active = [run.ref for run in watched if run.active]
            seconds_left = deadline - anyio.current_time()
            if not active or seconds_left <= 0:
                return
            driver = self._drivers.get(active[0])
            with anyio.move_on_after(min(_POLL_S, seconds_left)):
                await (driver.ended.wait() if driver else anyio.sleep_forever())

    async def cancel(self, ref: str) -> None:
        """Cancel a run, whichever process owns it, and wait a while for it to end."""
        if driver := self._drivers.get(ref.lower()):
            driver.stop("cancelled", stop_reasons.CANCELLED)
        else:
            await self.mark_dead_runs(for_write=True)
            async with self.db.read() as tx:
                run = await runs.get(tx, ref)
            if not run.active and run.status != "completed":
                await lifecycle.cancel_left_job(self.project, run)
            async with self.db.write() as tx:
                run = await runs.get(tx, ref)
                if run.active:
                    await run_owners.request_cancel(tx, run)
                elif run.status == "interrupted":
                    await run_owners.end(tx, run, owner=None, status="cancelled", reason=stop_reasons.CANCELLED)
        await self.wait([ref], _CANCEL_WAIT_S)

    def stop_all(self, status: Status, reason: str) -> int:
        """Stop every run that this process is driving, and return how many there are."""
        for driver in self._drivers.values():
            driver.stop(status, reason)
        return len(self._drivers)

    def stop_waiting(self) -> None:
        """Give writes only a few more seconds to get the store's lock. A run would wait for it without end."""
        self.db.stop_waiting_in(_SHUTDOWN_WAIT_S)

    async def shut_down(self) -> None:
        """Leave every run resumable, with no child process behind, and close the store."""
        with anyio.CancelScope(shield=True):
            self.stop_waiting()
            self.stop_all("interrupted", stop_reasons.SHUT_DOWN)
            await self.wait_until_idle()
            await self.db.close()


OpenLab = Callable[[Project], AbstractAsyncContextManager[Lab]]
"""A way to open a project's lab: `open_lab`, or one whose trials run through Temporal."""


def open_lab(
    project: Project, make_executor: MakeExecutor = LocalExecutor, *, temporal: TemporalOptions | None = None
) -> AbstractAsyncContextManager[Lab]:
    """Open a project's lab. On the way out, runs that are still going are interrupted, and can be resumed.

    With `temporal`, its trials run on Temporal's workers, and so do those of the runs that it detaches.
    """
    return _open_temporal_lab(project, temporal) if temporal else _open_lab(project, make_executor)


@asynccontextmanager
async def _open_lab(project: Project, make_executor: MakeExecutor) -> AsyncIterator[Lab]:
    async with anyio.create_task_group() as group:
        lab = Lab(project, group, make_executor)
        try:
            yield lab
        finally:
            await lab.shut_down()


@asynccontextmanager
async def _open_temporal_lab(project: Project, options: TemporalOptions) -> AsyncIterator[Lab]:
    """Open a lab whose trials run on Temporal's workers, with no more permissions than this process has."""
    from evalwright.engine.temporal.executor import open_connection
    from evalwright.engine.temporal.messages import Permissions

    variables = trust.allowed_variables()
    permissions = None
    if variables is not None:
        permissions = Permissions(processes=trust.allows_processes(), variables=sorted(variables))
    async with (
        open_connection(options.cluster, options.timeouts, permissions) as connection,
        _open_lab(RemoteProject(project.root, project.db), connection.executor) as lab,
    ):
        lab.temporal = options
        yield lab
