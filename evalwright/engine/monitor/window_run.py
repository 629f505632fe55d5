"""A window's run, from its first trace to its end."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anyio import to_thread

from evalwright.analysis.release.gates import Verdict
from evalwright.core.errors import Refusal, located
from evalwright.core.monitors import DAY_S, MonitorRule
from evalwright.core.runs import Totals, exhausted, trial_id
from evalwright.core.scores import Outcome
from evalwright.core.settings import DerivedSettings
from evalwright.engine.execute.rounds import Rounds
from evalwright.engine.lab import Lab
from evalwright.engine.monitor import remarks
from evalwright.engine.monitor.live_traces import LiveTrace, read_trace
from evalwright.engine.monitor.window_import import TraceRecord, WindowImporter, new_run, records_of
from evalwright.engine.plan.resumes import check_run_ready
from evalwright.storage import events, plans, run_totals, runs, trial_results, trials
from evalwright.storage.database import Database
from evalwright.storage.monitor import spool, window_trials, windows
from evalwright.storage.monitor.spool import ReadTrace, SpooledTrace
from evalwright.storage.monitor.windows import Window
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_OUTCOMES_SHOWN: tuple[Outcome, ...] = ("passed", "failed", "errored", "ungraded", "pending")
_RESUME_FAILED_AFTER_S = 60
_REPORT_EVERY_S = 5


@dataclass
class WindowReport:
    """How a window stands, or what became of it."""

    monitor: str
    agent: str
    start: str
    end: str
    run_id: str | None = None
    """None if it had no trace to score."""
    status: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    verdict: Verdict | None = None
    """The worst of the gate's verdicts on the window's arms."""
    gates: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class WindowRun:
    """Adds a window's traces to its run in batches, and has each batch graded before it takes the next.

    The run stays active between batches. If it ends early, it still gets the later traces, as pending trials.
    """

    def __init__(self, lab: Lab, spool_db: Database, rule: MonitorRule, window: Window) -> None:
        self.window = window
        self._lab = lab
        self._spool = spool_db
        self._rule = rule
        self._rounds: Rounds | None = None
        self._paid_usd = 0.0
        self._has_changed = False
        self._reported_at = -math.inf
        self._resume_at = -math.inf

    async def add(self, spooled: Sequence[SpooledTrace]) -> None:
        """Store these traces as they now stand, and grade those that are new or have changed."""
        traces, records = await to_thread.run_sync(self._read, spooled)
        header = new_run(self._rule, self.window, await self._budget())
        await self._wait_for_other_owner()
        rounds = Rounds()
        async with self._lab.launching(rounds=rounds) as (tx, launch):
            before = await self._own_run(tx)
            await self._reread_if_restored(before)
            run = await WindowImporter(tx, self._lab.project, self._rule, before).store(traces, records, header)
            if run and not before:
                await runs.add_warning(tx, run, remarks.window_open(self._rule, self.window))
                await launch(run)
        if run and not before:
            self._rounds = rounds
            self._reported_at = -math.inf
        self._has_changed = True
        # After a kill between the two commits, the batch is stored again, which changes nothing.
        async with self._spool.write() as tx:
            pairs = zip(spooled, traces, strict=True)
            await spool.mark_read(tx, [ReadTrace(old, live.remarks, live.why_unreadable) for old, live in pairs])
            await windows.set_batches(tx, self.window, _batches_in(run))
        await self._grade()

    def _read(self, spooled: Sequence[SpooledTrace]) -> tuple[list[LiveTrace], dict[str, TraceRecord]]:
        traces = [read_trace(self._rule, trace) for trace in spooled]
        return traces, records_of(self._rule, traces)

    async def recover_lost_batches(self) -> None:
        """Have the window's traces read again if the store has lost some, as when a backup is restored."""
        if not self._is_driven:
            async with self._lab.db.read() as tx:
                run = await runs.by_idempotency_key(tx, self.window.key)
            await self._reread_if_restored(run)

    async def _reread_if_restored(self, run: Run | None) -> None:
        async with self._spool.read() as tx:
            if _batches_in(run) >= await windows.batches(tx, self.window):
                return
        async with self._spool.write() as tx:
            await spool.mark_unread(tx, self.window.id)
            await windows.set_batches(tx, self.window, _batches_in(run))

    async def resume_if_due(self) -> None:
        """Go on with a run that has stopped, as by a kill or by a judge's outage, without waiting for a new trace."""
        if not self._is_driven and time.monotonic() >= self._resume_at:
            await self._grade()

    async def progress(self) -> WindowReport | None:
        """Bring the run's warnings up to date, and report on it. None if nothing is new, or if it is too soon."""
        if not self._has_changed or time.monotonic() - self._reported_at < _REPORT_EVERY_S:
            return None
        report = await self._report()
        self._has_changed = False
        self._reported_at = time.monotonic()
        return report

    async def end(self) -> WindowReport:
        """End the run of a closed window, all of whose traces have been added."""
        # The driver's last figures rest on the count of clusters, which this brings up to date.
        await self._report()
        await self._reopen_grader_errors()
        await self._grade(is_last=True)
        await self._wait_for_other_owner()
        async with self._lab.db.write() as tx:
            if run := await self._own_run(tx):
                if run.status == "interrupted":
                    raise Refusal(f"{run.ref} was interrupted: {run.stop_reason}")
                await window_trials.drop_empty_variants(tx, run)
        return await self._report()

    async def _reopen_grader_errors(self) -> None:
        """Give the graders that broke one more try, since the gate would count a judge's outage against the app."""
        budget_usd = await self._budget()
        await self._wait_for_other_owner()
        async with self._lab.db.write() as tx:
            run = await self._own_run(tx)
            will_go_on = run is not None and await _is_to_resume(tx, run, budget_usd, even_if_failed=True)
            if run and will_go_on and await trials.reopen_errored(tx, run):
                await trial_results.recount(tx, run)

    @property
    def _is_driven(self) -> bool:
        """Whether a driver of this process has the run."""
        return self._rounds is not None and not self._rounds.has_ended

    async def _wait_for_other_owner(self) -> None:
        """Wait while another process runs it, as after resume_run. A dead owner's run is marked as interrupted."""
        if self._is_driven:
            return
        async with self._lab.db.read() as tx:
            run = await runs.by_idempotency_key(tx, self.window.key)
        if run and run.active:
            await self._lab.wait([run.ref], math.inf)

    async def _own_run(self, tx: Tx) -> Run | None:
        """The window's run, which is refused if another process may have its trials in flight."""
        run = await runs.by_idempotency_key(tx, self.window.key)
        if run and run.active and not self._is_driven:
            raise Refusal(f"another process has resumed {run.ref}")
        return run

    async def _grade(self, *, is_last: bool = False) -> None:
        budget_usd = await self._budget()
        if not self._is_driven:
            await self._resume(budget_usd, is_last=is_last)
        if self._rounds and self._is_driven:
            await self._rounds.run_pending(budget_usd, is_last=is_last)
            self._has_changed = True
            self._resume_at = time.monotonic() + _RESUME_FAILED_AFTER_S
        await self._record_spending()

    async def _resume(self, budget_usd: float | None, *, is_last: bool) -> None:
        await self._wait_for_other_owner()
        is_due = is_last or time.monotonic() >= self._resume_at
        async with self._lab.db.read() as tx:
            run = await self._own_run(tx)
            is_wanted = run is not None and await _is_to_resume(tx, run, budget_usd, even_if_failed=is_due)
        if is_wanted:
            rounds = Rounds()
            async with self._lab.launching(rounds=rounds) as (tx, launch):
                run = await self._own_run(tx)
                if run is None:
                    return
                with located(f"{run.ref} keeps its graders, and holds up the rule until they work or it is cancelled"):
                    await check_run_ready(tx, self._lab.project, run)
                await trial_results.recount(tx, run)
                await events.add(tx, run.id, [events.NewEvent("run_resumed")])
                await launch(run)
            self._rounds = rounds
        if is_due:
            self._resume_at = time.monotonic() + _RESUME_FAILED_AFTER_S

    async def _budget(self) -> float | None:
        """The most that the run may spend in all: what the other windows have left of its day's budget, or days'."""
        rule = self._rule
        if rule.daily_budget_usd is None:
            return None
        since = rule.budget_start(self.window.starts_at)
        days = math.ceil(rule.window_s / DAY_S)
        async with self._spool.read() as tx:
            paid_usd = await windows.paid_by_others(tx, rule.name, self.window, since, since + days * DAY_S)
        return max(0.0, days * rule.daily_budget_usd - paid_usd)

    async def _record_spending(self) -> None:
        """Tell the spool what the run has paid, since the rule's other windows share the budget."""
        async with self._lab.db.read() as tx:
            run = await runs.by_idempotency_key(tx, self.window.key)
            paid_usd = (await _totals(tx, run)).paid_usd if run else 0.0
        if paid_usd != self._paid_usd:
            async with self._spool.write() as tx:
                await windows.set_paid(tx, self.window, paid_usd)
            self._paid_usd = paid_usd

    async def _report(self) -> WindowReport:
        """Store what takes a pass over the whole window, which is its warnings and its clusters, and report on it."""
        rule = self._rule
        window = self.window
        async with self._spool.read() as tx:
            warnings = list(remarks.window_warnings(rule, window, *await spool.remarks_of(tx, window.id)))
        report = WindowReport(
            rule.name, rule.agent, remarks.iso_time(window.starts_at), remarks.iso_time(window.ends_at)
        )
        async with self._lab.db.write() as tx:
            if run := await runs.by_idempotency_key(tx, window.key):
                totals = await _totals(tx, run)
                if run.stop_code == "budget":
                    warnings.append(remarks.budget_spent(totals))
                if numbers := await window_trials.changed_since_corrected(tx, run):
                    warnings.append(remarks.corrected_trials_changed([trial_id(run.ref, number) for number in numbers]))
                warnings += [warning for warning in run.warnings if not remarks.is_window_warning(warning)]
                await runs.set_warnings(tx, run, warnings)
                if rule.cluster:
                    clusters = DerivedSettings(clusters=await plans.count_clusters(tx, run))
                    await runs.set_settings(tx, run, run.settings.with_derived(clusters))
                report.run_id = run.ref
                report.status = run.status
                report.counts = {name: totals.count(name) for name in _OUTCOMES_SHOWN if totals.count(name)}
        report.warnings = list(warnings)
        if run and run.stop_reason and run.stop_code != "budget":
            report.warnings.append(f"The run stopped: {run.stop_reason}")
        return report


def _batches_in(run: Run | None) -> int:
    return run.settings.window_batches if run else 0


async def _totals(tx: Tx, run: Run) -> Totals:
    merged = Totals()
    for totals in await run_totals.get(tx, run):
        merged.merge(totals)
    return merged


async def _is_to_resume(tx: Tx, run: Run, budget_usd: float | None, *, even_if_failed: bool) -> bool:
    """Whether the monitor goes on with a window's run that has ended. It respects a cancel."""
    if run.stop_code == "cancelled":
        return False
    if run.stop_code == "budget":
        return not exhausted(budget_usd, (await _totals(tx, run)).paid_usd)
    return run.status != "failed" or even_if_failed
