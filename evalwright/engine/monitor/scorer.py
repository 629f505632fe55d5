"""Taking each window of a rule from its close to its gate's verdict."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from evalwright.analysis.release.gates import UNKNOWN, WORST_FIRST, Verdict
from evalwright.core.errors import Refusal
from evalwright.core.monitors import DAY_S, MonitorRule
from evalwright.core.notices import Notice, code_of
from evalwright.core.runs import Totals, exhausted
from evalwright.core.scores import Outcome
from evalwright.engine.lab import Lab, Launch
from evalwright.engine.monitor import webhooks
from evalwright.engine.monitor.window_import import WindowImporter, iso_time
from evalwright.engine.plan.resumes import plan_resume
from evalwright.storage import runs
from evalwright.storage.database import Database
from evalwright.storage.monitor import spool
from evalwright.storage.monitor.spool import Window
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

CheckGate = Callable[[str, str], Awaitable[dict[str, Any]]]
"""Gives check_gate's reply for RUN_ID/VARIANT and the name of a policy."""

_OUTCOMES_SHOWN: tuple[Outcome, ...] = ("passed", "failed", "errored", "ungraded", "pending")
_UNSCORED_TRAFFIC = (
    "traces_without_messages", "failed_requests", "tool_loop_steps", "unreadable_traces", "oversized_traces",
)  # fmt: skip
"""The warnings which show that a window without a run did have requests that were meant to be scored."""


@dataclass
class WindowReport:
    """What became of a window."""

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


class RuleScorer:
    """Closes and scores the windows of one rule, in order. Each step can be taken again after a kill."""

    def __init__(self, lab: Lab, spool_db: Database, rule: MonitorRule, check_gate: CheckGate) -> None:
        self.rule = rule
        self._lab = lab
        self._spool = spool_db
        self._check_gate = check_gate

    async def close_windows(self, until: float) -> None:
        """Close the windows that have traces, and that end by this moment."""
        rule = self.rule
        while True:
            async with self._spool.read() as tx:
                first_due = await spool.first_due(tx, rule.name)
            if first_due is None:
                return
            starts_at = rule.window_start(first_due)
            ends_at = starts_at + rule.window_s
            if ends_at > until:
                return
            async with self._spool.write() as tx:
                await spool.close_window(tx, rule.name, starts_at, ends_at)

    async def close_early(self, until: float, min_bytes: float) -> None:
        """End the open window at this moment, if that frees enough of the spool. The rest of it makes another run."""
        rule = self.rule
        ends_at = int(until)
        async with self._spool.write() as tx:
            if await spool.bytes_due(tx, rule.name, ends_at) >= min_bytes:
                await spool.close_window(tx, rule.name, rule.window_start(until), ends_at)

    async def score_next(self) -> WindowReport | None:
        """Finish the first closed window. None means that there is none."""
        async with self._spool.read() as tx:
            window = await spool.unfinished_window(tx, self.rule.name)
        if window is None:
            return None
        report = WindowReport(self.rule.name, self.rule.agent, iso_time(window.starts_at), iso_time(window.ends_at))
        async with self._lab.db.read() as tx:
            run = await runs.by_idempotency_key(tx, window.key)
        if run is None:
            run, warnings = await self._import(window)
            report.warnings += warnings
        paid_usd = 0.0
        if run is not None:
            async with self._spool.write() as tx:
                await spool.drop_traces(tx, window)
            await self._grade(run.ref)
            paid_usd = await self._describe(run.ref, report)
        elif self.rule.gate and any(code_of(warning) in _UNSCORED_TRAFFIC for warning in report.warnings):
            report.verdict = UNKNOWN
        await self._finish(window, report, paid_usd)
        return report

    async def _import(self, window: Window) -> tuple[Run | None, list[Notice]]:
        budget_usd = await self._budget_left(window)

        async def store(tx: Tx, launch: Launch) -> tuple[Run | None, list[Notice]]:
            importer = WindowImporter(tx, self._lab.project, self.rule)
            if run := await importer.store(self._spool, window, budget_usd):
                await launch(run)
            return run, importer.warnings

        return await self._lab.plan_and_launch(store)

    async def _budget_left(self, window: Window) -> float | None:
        """What is left of the budget of the window's day, or days."""
        if self.rule.daily_budget_usd is None:
            return None
        day_start = window.starts_at // DAY_S * DAY_S
        days = math.ceil((window.ends_at - day_start) / DAY_S)
        async with self._spool.read() as tx:
            paid_usd = await spool.paid_usd(tx, self.rule.name, day_start, day_start + days * DAY_S)
        return max(0.0, days * self.rule.daily_budget_usd - paid_usd)

    async def _grade(self, ref: str) -> None:
        """Wait for the end of a window's run, which is resumed if it was interrupted."""
        await self._lab.mark_dead_runs(for_write=True)
        async with self._lab.launching() as (tx, launch):
            run = await runs.get(tx, ref)
            if await _can_resume(tx, run):
                await plan_resume(tx, self._lab.project, run, run.settings, retry_errors=False)
                await launch(run)
        await self._lab.wait([ref], math.inf)
        async with self._lab.db.read() as tx:
            run = await runs.get(tx, ref)
            if await _can_resume(tx, run):
                raise Refusal(f"{ref} was interrupted: {run.stop_reason}")

    async def _describe(self, ref: str, report: WindowReport) -> float:
        """Fill in the report of a run that has ended, and return what the run paid."""
        async with self._lab.db.read() as tx:
            run = await runs.get(tx, ref)
            variants = await runs.variants(tx, run)
            totals = Totals()
            for variant_totals in await runs.totals(tx, run):
                totals.merge(variant_totals)
        report.run_id = run.ref
        report.status = run.status
        report.counts = {name: totals.outcomes[name] for name in _OUTCOMES_SHOWN if totals.outcomes.get(name)}
        report.warnings = list(run.warnings)
        if run.stop_code == "budget":
            report.warnings.append(await self._warn_of_budget(run, totals))
        elif run.stop_reason:
            report.warnings.append(f"The run stopped: {run.stop_reason}")
        if self.rule.gate:
            selectors = [run.selector(variants, number) for number in range(len(variants))]
            report.gates = [await self._check_gate(selector, self.rule.gate) for selector in selectors]
            report.verdict = min((gate["verdict"] for gate in report.gates), key=WORST_FIRST.index)
        return totals.paid_usd

    async def _warn_of_budget(self, run: Run, totals: Totals) -> Notice:
        scored = totals.total - totals.count("pending")
        warning = Notice(
            "daily_budget",
            f"The daily budget ran out with {scored:,} of {totals.total:,} traces scored, in a random order. "
            "resume_run with a higher max_cost_usd scores the rest.",
        )
        async with self._lab.db.write() as tx:
            await runs.add_warning(tx, run, warning)
        return warning

    async def _finish(self, window: Window, report: WindowReport, paid_usd: float) -> None:
        """Mark the window as finished and queue its webhook. They share a commit, so it is queued exactly once."""
        webhook = self.rule.webhook_spec
        async with self._spool.write() as tx:
            await spool.finish_window(tx, window, paid_usd, forget_before=window.starts_at - DAY_S)
            if webhook and report.verdict in webhook.verdicts:
                key = report.run_id or window.key
                await spool.add_webhook(tx, self.rule.name, key, webhooks.body(vars(report)), time.time())


async def _can_resume(tx: Tx, run: Run) -> bool:
    if run.status != "interrupted":
        return False
    paid_usd = sum(totals.paid_usd for totals in await runs.totals(tx, run))
    return not exhausted(run.settings.max_cost_usd, paid_usd)
