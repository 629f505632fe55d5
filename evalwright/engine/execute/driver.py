"""Driving one run from its first pending trial to its end."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack

import anyio

from evalwright.core.errors import Refusal, innermost
from evalwright.core.runs import MAX_LOCAL_CONCURRENCY, PendingTrial, Status, TrialResult
from evalwright.engine.execute import final_stats, stop_reasons
from evalwright.engine.execute.baseline_pairing import BaselinePairing
from evalwright.engine.execute.budget import Budget
from evalwright.engine.execute.call_feeds import Followers
from evalwright.engine.execute.capture_guard import CaptureGuard
from evalwright.engine.execute.confirmer import Confirmer
from evalwright.engine.execute.early_stopper import EarlyStopper
from evalwright.engine.execute.error_streaks import ErrorStreaks
from evalwright.engine.execute.executor import Executor, LocalExecutor, MakeExecutor
from evalwright.engine.execute.jobs import Job, JobPlan, RunJob
from evalwright.engine.execute.leases import RENEW_S, Lease
from evalwright.engine.execute.load_monitor import LoadMonitor
from evalwright.engine.execute.rounds import Rounds
from evalwright.engine.execute.stop_reasons import Ending, LeaseLost
from evalwright.engine.execute.trial_queue import PAGE_SIZE, TrialQueue
from evalwright.engine.execute.writer import OnStored, ResultWriter
from evalwright.engine.library.frozen_graders import Grading
from evalwright.host.project import Project
from evalwright.host.routers import Account
from evalwright.storage import blobs, call_recordings, run_owners, run_totals, runs, trials
from evalwright.storage.database import Database
from evalwright.storage.runs import Run, Variant

_POLL_S = 0.25

log = logging.getLogger(__name__)


class Driver:
    """Keeps `concurrency` slots busy with a run's trials, and records how the run ended.

    Each slot takes a trial from the `TrialQueue` and gives it to the executor, unless the `EarlyStopper`, the
    `ErrorStreaks` or the `Budget` hold it back. The `ResultWriter` stores what comes back. With `confirm`, the
    `Confirmer` then adds rounds of reruns, which take the same path.

    A run with a backend first gives it the trials that need their agent called, as a `Job`. The slots grade the rest.
    A run with `Rounds` stays active between them, while trials are added to it.
    """

    def __init__(
        self,
        db: Database,
        project: Project,
        run: Run,
        lease: Lease,
        make_executor: MakeExecutor,
        run_job: RunJob | None = None,
        *,
        on_stored: OnStored | None = None,
        is_copy: bool = False,
        rounds: Rounds | None = None,
    ) -> None:
        """`is_copy` is for the excerpt of another store's run. Its reruns and late costs are added in that store."""
        self.ended = anyio.Event()
        self._db = db
        self._project = project
        self._run = run
        self._lease = lease
        self._is_copy = is_copy
        self._make_executor = LocalExecutor if run.has_backend else make_executor
        self._run_job = run_job
        self._rounds = rounds
        self._queue = TrialQueue(db, run)
        self._writer = ResultWriter(db, run, lease, on_stored)
        self._pairing = BaselinePairing(db, run)
        rule = run.settings.stopping
        self._stopper = EarlyStopper(db, run, rule) if rule and run.type not in ("rescore", "import") else None
        confirms = not is_copy and run.reruns(run.settings.first_candidate)
        self._confirmer = Confirmer(db, run, lease) if confirms else None
        self._load = LoadMonitor()
        self._followers = Followers(project, run.ref)
        self._scope = anyio.CancelScope()
        self._early_ending: Ending | None = None
        self._graded: list[TrialResult] = []
        self._graded_lock = anyio.Lock(fast_acquire=True)
        # These are read from the store when the run starts.
        self._variants: list[Variant] = []
        self._budget = Budget(limit_usd=None, spent_usd=0)
        self._streaks = ErrorStreaks([])
        self._guard = CaptureGuard(db, run, [])
        self._retrying_errors = False
        self._lacks_records = False
        """Whether OpenRouter's reply to some call of an agent had no cost or no provider."""

    def stop(self, status: Status, reason: str) -> None:
        """End the run now. Trials in flight are abandoned and stay pending."""
        if not self._scope.cancel_called:
            self._early_ending = Ending(status, reason)
            self._scope.cancel()

    def wind_down(self, ending: Ending) -> None:
        """End the run once the trials in flight have finished. The others stay pending."""
        self._early_ending = self._early_ending or ending
        self._queue.close()

    @property
    def is_interrupted(self) -> bool:
        return self._early_ending is not None and self._early_ending.status == "interrupted"

    def wants(self, variant: int) -> bool:
        return not (self._budget.is_spent or self._streaks.gave_up_on(variant))

    async def record(self, result: TrialResult) -> None:
        """Count and store a result that a backend has delivered."""
        if result.decision.outcome != "pending":
            self._count_errors(result)
        self._budget.spent_usd += result.paid_usd
        await self._writer.commit(result)

    async def drive(self) -> None:
        """Run the pending trials. It never raises, since one run's trouble must not end the server's other runs."""
        try:
            with self._scope:
                async with anyio.create_task_group() as group:
                    await self._writer.renew()
                    group.start_soon(self._watch)
                    group.start_soon(self._load.watch)
                    await self._execute_all()
                    group.cancel_scope.cancel()
        except Exception as error:
            self._early_ending = stop_reasons.ending_after(innermost(error))
        finally:
            with anyio.CancelScope(shield=True):
                await self._finish()

    async def _execute_all(self) -> None:
        run = self._run
        async with self._db.read() as tx:
            self._variants = await runs.variants(tx, run)
            totals = await run_totals.get(tx, run)
            to_call = await trials.variants_to_call(tx, run)
            peers = await trials.finished_peers(tx, run) if to_call and run.settings.standings_every else []
            self._retrying_errors = self._stopper is not None and await trials.any_reopened(tx, run)
        self._guard = CaptureGuard(self._db, run, self._variants)
        self._budget = Budget(run.settings.max_cost_usd, spent_usd=sum(item.paid_usd for item in totals))
        self._streaks = ErrorStreaks([variant.name for variant in self._variants])

        load_contents = functools.partial(blobs.load, self._db)
        executor = self._make_executor(self._project, run.settings, self._variants, load_contents)
        executor.followers = self._followers
        self._followers.refresh()
        async with AsyncExitStack() as stack:
            run_key = None
            try:
                if run.makes_key:
                    run_key = await self._make_run_key(executor, stack)
                await self._run_all(executor, to_call, peers, sum(item.unfinished for item in totals))
            finally:
                await executor.aclose()
            await self._fill_late_costs(run_key)

    async def _make_run_key(self, executor: Executor, stack: AsyncExitStack) -> Account:
        """Give the executor a key for this run, which is revoked when the stack closes."""
        from evalwright.engine.openrouter import run_keys

        if self._run.has_backend or not isinstance(executor, LocalExecutor):
            raise Refusal("run_key is only for trials that run on this machine")
        key = await stack.enter_async_context(
            run_keys.key_for(self._db, self._project, self._run, self._budget.spent_usd)
        )
        executor.use_run_key(key)
        return key

    async def _fill_late_costs(self, run_key: Account | None) -> None:
        """Ask OpenRouter for the costs and providers that its replies to this run's agents lacked."""
        if not self._lacks_records or self._is_copy:
            return
        from evalwright.engine.openrouter import late_costs

        await late_costs.fill_at_end(self._db, self._run, run_key)

    async def _run_all(
        self, executor: Executor, to_call: Iterable[int], peers: Iterable[tuple[int, int, int, int]], pending: int
    ) -> None:
        if self._stopper:
            await self._stopper.read_results()
        await executor.prepare([] if self._run.has_backend else to_call, peers)
        if self._rounds:
            await self._run_rounds(executor, self._rounds)
            return
        await self._run_pending(executor, pending)
        while self._confirmer and (added := await self._confirmer.add_round()):
            self._queue = TrialQueue(self._db, self._run)
            await self._run_pending(executor, added)

    async def _run_rounds(self, executor: Executor, rounds: Rounds) -> None:
        while True:
            await rounds.wait_for_next()
            async with self._db.read() as tx:
                self._run = await runs.get(tx, self._run.ref)
                variants = await runs.variants(tx, self._run)
                pending = sum(item.unfinished for item in await run_totals.get(tx, self._run))
            if len(variants) != len(self._variants):
                self._variants = variants
                self._streaks = ErrorStreaks([variant.name for variant in variants])
            self._budget.limit_usd = rounds.max_cost_usd
            self._queue = TrialQueue(self._db, self._run)
            await self._run_pending(executor, pending)
            if rounds.is_closed or self._early_ending:
                return
            rounds.finish_round()

    async def _run_pending(self, executor: Executor, pending: int) -> None:
        if self._run.has_backend:
            await self._run_on_backend(executor)
        concurrency = self._run.settings.concurrency
        # A run that was started on Temporal can be resumed here.
        if isinstance(executor, LocalExecutor):
            concurrency = min(concurrency, MAX_LOCAL_CONCURRENCY)
        async with anyio.create_task_group() as slots:
            for _ in range(min(concurrency, pending)):
                slots.start_soon(self._run_slot, executor)
        await self._commit_graded()

    async def _run_on_backend(self, executor: Executor) -> None:
        assert self._run_job is not None and isinstance(executor, LocalExecutor)
        async with self._db.read() as tx:
            # An earlier job may have saved its state with the run.
            run = await runs.get(tx, self._run.ref)
            plan = await JobPlan.read(tx, self._project, run, functools.partial(blobs.load, self._db))
        job = Job(plan, db=self._db, owner=self, lease_owner=self._lease.owner, executor=executor)
        if not self._budget.is_spent and not await self._run_job(job):
            self._queue.close()
        if self._budget.is_spent:
            self._early_ending = Ending("cancelled", self._budget.stop_reason())

    async def _run_slot(self, executor: Executor) -> None:
        try:
            await self._take_trials(executor)
        finally:
            # Trials that were passed over will never finish, so no other slot may go on waiting for them.
            if self._stopper and self._early_ending:
                self._stopper.give_up()

    async def _take_trials(self, executor: Executor) -> None:
        while trial := await self._queue.next():
            if self._stopper:
                needed = await self._stopper.admit(trial.position)
                if self._early_ending or not (needed or self._retrying_errors):
                    return
                # An error that was reopened is tried again even after the verdict, or it would simply vanish.
                if not needed and not trial.attempt:
                    continue
            with self._pairing.taking(trial):
                if not await self._take(trial, executor):
                    self._early_ending = Ending("cancelled", self._budget.stop_reason())
                    return
            if self._stopper:
                await self._stopper.read_results()

    async def _take(self, trial: PendingTrial, executor: Executor) -> bool:
        """Run a trial, or pass it over and leave it pending. False means that the budget is spent."""
        variant = trial.variant
        grading = Grading.load(trial.grading)
        if trial.transcript is not None and not grading.calls_models:
            await self._grade(trial, executor)
            return True
        may_call = self._run.reruns(variant) if trial.rerun else self._run.calls(variant)
        if self._run.has_backend:
            may_call = False
        if self._streaks.gave_up_on(variant) or (trial.transcript is None and not may_call):
            return True
        if grading.needs_baseline and not self._run.settings.is_baseline(variant):
            paired = await self._pairing.with_baseline(trial)
            if paired is None:
                return True
            trial = paired
        if not await self._budget.admit(variant):
            return False
        # The variant may have been given up while this trial waited for the budget.
        if self._streaks.gave_up_on(variant):
            self._budget.settle(variant, None)
            return True
        trial = await self._with_call_recordings(trial)
        result = await self._guard.execute(executor, trial, self._keep_unfinished)
        # Our load does not hold up the calls that another process makes, and a lone trial waits for no other.
        if isinstance(executor, LocalExecutor) and self._run.settings.concurrency > 1:
            self._load.add(result)
        if (routing := result.transcript.usage.routing) and routing.is_incomplete and trial.transcript is None:
            self._lacks_records = True
        self._count_errors(result)
        self._budget.settle(variant, result)
        await self._writer.commit(result)
        return True

    async def _with_call_recordings(self, trial: PendingTrial) -> PendingTrial:
        """The trial with the calls that it may reuse. A rerun gets none, since it is made to draw a new sample."""
        if not self._run.settings.reuse_calls or trial.rerun or trial.transcript is not None:
            return trial
        async with self._db.read() as tx:
            return dataclasses.replace(trial, call_recordings=await call_recordings.for_trial(tx, self._run, trial))

    async def _grade(self, trial: PendingTrial, executor: Executor) -> None:
        """Grade a stored transcript. That costs nothing to repeat, so the slot need not wait for the disk."""
        result = await executor.execute(trial, self._writer.commit)
        self._graded.append(result)
        if len(self._graded) >= PAGE_SIZE or self._stopper:
            await self._commit_graded()

    async def _commit_graded(self) -> None:
        """Return once all that has been graded is stored, including what another task has begun to store."""
        async with self._graded_lock:
            graded = self._graded
            self._graded = []
            if graded:
                await self._writer.commit(*graded)

    async def _keep_unfinished(self, result: TrialResult) -> None:
        """Store what a trial had already paid for when it was cut short."""
        self._budget.spent_usd += result.paid_usd
        await self._writer.commit(result)

    def _count_errors(self, result: TrialResult) -> None:
        if reason := self._streaks.add(result):
            self._early_ending = Ending("failed", reason)
            if self._streaks.gave_up_on_all:
                self._queue.close()

    async def _watch(self) -> None:
        """Renew the lease, and look out for followers, and for a cancel made through another process."""
        renewed = time.monotonic()
        while True:
            await anyio.sleep(_POLL_S)
            self._followers.refresh()
            await self._commit_graded()
            async with self._db.read() as tx:
                run = await runs.get(tx, self._run.ref)
            if run.owner != self._lease.owner:
                raise LeaseLost
            if run.cancel_requested:
                self.stop("cancelled", stop_reasons.CANCELLED)
            if time.monotonic() - renewed > RENEW_S:
                await self._writer.renew()
                renewed = time.monotonic()

    async def _finish(self) -> None:
        try:
            await self._record_end()
        except Refusal as refusal:
            log.error("Could not record the end of %s: %s", self._run.ref, refusal)
        except Exception:
            # With its lease released, the run reads as interrupted.
            log.exception("Could not record the end of %s", self._run.ref)
        finally:
            self._lease.release()
            self.ended.set()
            if self._rounds:
                self._rounds.end()

    async def _record_end(self) -> None:
        async with self._db.read() as tx:
            stats = await final_stats.compute(tx, self._run, len(self._variants))
        async with self._db.write(wait_s=math.inf) as tx:
            totals = await run_totals.get(tx, self._run)
            if stats and (await runs.get(tx, self._run.ref)).owner == self._lease.owner:
                for item, final in zip(totals, stats, strict=True):
                    item.final = final
                await run_totals.put(tx, self._run, totals)
            if warning := self._load.warning():
                await runs.add_warning(tx, self._run, warning)
            ending = self._ending(pending=sum(item.unfinished for item in totals))
            await run_owners.end(tx, self._run, self._lease.owner, ending.status, ending.reason)

    def _ending(self, pending: int) -> Ending:
        retries_cut_short = self._retrying_errors and self._early_ending is not None
        if self._stopper and self._stopper.reason and not retries_cut_short:
            return Ending("completed", self._stopper.reason)
        may_grow = self._rounds is not None and not self._rounds.is_closed
        if not pending and not may_grow and (self._confirmer is None or self._confirmer.is_done):
            return Ending("completed")
        if self._early_ending:
            return self._early_ending
        if self._queue.drained and self._run.rescore_of:
            return Ending("completed", stop_reasons.source_unfinished(pending, self._run.rescore_of))
        if self._queue.drained and self._run.type == "import" and not may_grow:
            return Ending("cancelled", stop_reasons.export_unfinished(pending))
        return Ending("interrupted", stop_reasons.SHUT_DOWN)
