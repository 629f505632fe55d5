"""Taking each trace of a rule into a window, and each window to its gate's verdict."""

import json
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from evalwright.analysis.release.gates import UNKNOWN, WORST_FIRST
from evalwright.core.monitors import DAY_S, MonitorRule
from evalwright.core.notices import code_of
from evalwright.engine.lab import Lab
from evalwright.engine.monitor import webhooks
from evalwright.engine.monitor.window_run import WindowReport, WindowRun
from evalwright.storage import runs
from evalwright.storage.database import Database
from evalwright.storage.monitor import spool, windows
from evalwright.storage.monitor.windows import Window
from evalwright.storage.sqlite.transactions import Tx

CheckGate = Callable[[str, str], Awaitable[dict[str, Any]]]
"""Gives check_gate's reply for RUN_ID/VARIANT and the name of a policy."""
OnReport = Callable[[WindowReport], None]

MAX_WINDOW_TRACES = 100_000
_UNSCORED_TRAFFIC = (
    "traces_without_messages", "failed_requests", "tool_loop_steps", "unreadable_traces", "oversized_traces",
)  # fmt: skip
"""The warnings which show that a window without a run did have requests that were meant to be scored."""


class RuleScorer:
    """Scores the traces of one rule, and finishes its windows in order. Each step can be taken again after a kill.

    Several windows can be open, but only one is graded at a time. So they keep to one `concurrency` and one budget.
    """

    def __init__(
        self,
        lab: Lab,
        spool_db: Database,
        rule: MonitorRule,
        check_gate: CheckGate,
        on_window: OnReport,
        on_progress: OnReport,
    ) -> None:
        self.rule = rule
        self._rule_fields = json.dumps(rule.trial_fields, sort_keys=True)
        self._lab = lab
        self._spool = spool_db
        self._check_gate = check_gate
        self._on_window = on_window
        self._on_progress = on_progress
        self._runs: dict[int, WindowRun] = {}
        """Those of the unfinished windows, by the window's id."""

    async def end_outdated_window(self) -> None:
        """End the current window now if the rule was edited since it began, so that no run mixes the two."""
        async with self._spool.write() as tx:
            await windows.end_outdated(tx, self.rule.name, self._rule_fields, time.time())

    async def score(self, close_until: float) -> None:
        """Grade the traces that are ready now, and finish the windows that end by `close_until`."""
        now = time.time()
        await self._put_in_windows(now)
        async with self._spool.read() as tx:
            unfinished = await windows.unfinished(tx, self.rule.name)
        for window in unfinished:
            run = self._run_of(await self._closed_if_due(window, close_until))
            await run.recover_lost_batches()
            await run.resume_if_due()
            await self._add_ready_traces(run, now)
            if run.window.is_closed:
                await self._finish(run)

    async def _put_in_windows(self, now: float) -> None:
        """Give each trace that is due its window."""
        name = self.rule.name
        async with self._spool.read() as tx:
            if await spool.first_due(tx, name, now) is None:
                return
        async with self._spool.write() as tx:
            while (due_at := await spool.first_due(tx, name, now)) is not None:
                window = await self._window_for(tx, due_at, now)
                await windows.take_due_traces(tx, name, window, now, MAX_WINDOW_TRACES)

    async def _window_for(self, tx: Tx, due_at: float, now: float) -> Window:
        rule = self.rule
        for window in await windows.unfinished(tx, rule.name):
            if not window.is_closed and due_at < window.ends_at and window.traces < MAX_WINDOW_TRACES:
                return window
        # The window of that moment may have ended early, or closed just before the trace was committed.
        last_end = await windows.last_end(tx, rule.name, now)
        whole_start = rule.window_start(max(due_at, last_end))
        return await windows.add(
            tx, rule.name, self._rule_fields, max(whole_start, last_end), whole_start + rule.window_s
        )

    async def _closed_if_due(self, window: Window, close_until: float) -> Window:
        if window.is_closed or window.ends_at > close_until:
            return window
        whole_start = self.rule.window_start(window.starts_at)
        async with self._spool.write() as tx:
            return await windows.close(tx, self.rule.name, window, refusals_since=whole_start)

    def _run_of(self, window: Window) -> WindowRun:
        if window.id not in self._runs:
            self._runs[window.id] = WindowRun(self._lab, self._spool, self._rule_of(window), window)
        run = self._runs[window.id]
        run.window = window
        return run

    def _rule_of(self, window: Window) -> MonitorRule:
        """The rule as it was when the window began. Its graders are left out of that, since the run has them frozen."""
        fields = json.loads(window.rule_fields)
        fields.pop("graders", None)
        earlier = MonitorRule.parse({"name": self.rule.name, "agent": self.rule.agent, "grace": "0s", **fields})
        return self.rule.model_copy(update={name: getattr(earlier, name) for name in fields})

    async def _add_ready_traces(self, run: WindowRun, now: float) -> None:
        """A closed window waits for no trace to be quiet."""
        window = run.window
        while True:
            if not window.is_closed and (report := await run.progress()):
                self._on_progress(report)
            async with self._spool.read() as tx:
                batch = await spool.ready_traces(tx, window.id, math.inf if window.is_closed else now)
            if not batch:
                return
            await run.add(batch)

    async def _finish(self, run: WindowRun) -> None:
        rule = self.rule
        window = run.window
        report = await run.end()
        if rule.gate:
            await self._apply_gate(report, rule.gate)
        # The window's end and its webhook share a commit, so the webhook is queued exactly once.
        webhook = rule.webhook_spec
        async with self._spool.write() as tx:
            await windows.finish(tx, rule.name, window, forget_before=rule.budget_start(window.starts_at) - DAY_S)
            if webhook and report.verdict in webhook.verdicts:
                key = report.run_id or window.key
                await spool.add_webhook(tx, rule.name, key, webhooks.body(key, vars(report)), time.time())
        del self._runs[window.id]
        self._on_window(report)

    async def _apply_gate(self, report: WindowReport, gate: str) -> None:
        if report.run_id is None:
            if any(code_of(warning) in _UNSCORED_TRAFFIC for warning in report.warnings):
                report.verdict = UNKNOWN
            return
        async with self._lab.db.read() as tx:
            run = await runs.get(tx, report.run_id)
            variants = await runs.variants(tx, run)
        selectors = [run.selector(variants, number) for number in range(len(variants))]
        report.gates = [await self._check_gate(selector, gate) for selector in selectors]
        report.verdict = min((reply["verdict"] for reply in report.gates), key=WORST_FIRST.index)
