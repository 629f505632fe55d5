"""The monitor as a whole: its spool, its receiver, and a scorer and a webhook sender for each rule."""

import functools
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from evalwright.core.errors import Refusal, innermost, located, some
from evalwright.core.monitors import MonitorRule, no_longer_open
from evalwright.engine.execute import leases
from evalwright.engine.lab import Lab
from evalwright.engine.monitor import webhooks
from evalwright.engine.monitor.intake import Intake
from evalwright.engine.monitor.receiver import Limits, Receiver
from evalwright.engine.monitor.scorer import CheckGate, RuleScorer
from evalwright.engine.monitor.webhooks import WebhookSender
from evalwright.engine.monitor.window_import import try_import
from evalwright.engine.monitor.window_run import WindowReport
from evalwright.engine.release.gates import find_policy
from evalwright.host.secrets import Masker
from evalwright.storage import runs
from evalwright.storage.database import Database
from evalwright.storage.monitor import spool, window_trials, windows

_POLL_S = 0.25
_MAX_PAUSE_S = 60
_MAX_RESEND_WAIT_S = 300
"""How long OpenTelemetry's Collector retries by default."""
_CHECK_SIZE_EVERY_S = 2
_FILLING_SHARE = 0.5
"""The share of the spool at which large windows end early. The rest must last until their grace is over."""
_LARGE_WINDOW_SHARE = 0.1
"""The share of the spool that a window must hold to count as large."""
_REPEAT_WARNINGS_AFTER_S = 60
_MAX_WARNINGS_A_MINUTE = 20
_NEED_A_BASELINE = ("max_drop", "max_score_drop", "min_win_rate")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MonitorOptions:
    rules: Sequence[MonitorRule]
    limits: Limits
    tokens: Sequence[str]
    check_gate: CheckGate
    on_window: Callable[[WindowReport], None]
    on_progress: Callable[[WindowReport], None]
    """Is told how an open window stands, at most every few seconds."""


class _WarningLog:
    """Logs warnings, without filling the log when every request has the same fault."""

    def __init__(self) -> None:
        self._recent: set[str] = set()
        self._since = time.monotonic()

    def warn(self, text: str) -> None:
        if time.monotonic() - self._since > _REPEAT_WARNINGS_AFTER_S:
            self._recent.clear()
            self._since = time.monotonic()
        if text not in self._recent and len(self._recent) < _MAX_WARNINGS_A_MINUTE:
            self._recent.add(text)
            log.warning("%s", text)


class Monitor:
    """Scores what its `receiver` has put in the spool. Get one from `open_monitor`."""

    def __init__(self, lab: Lab, spool_db: Database, options: MonitorOptions) -> None:
        self._lab = lab
        self._spool = spool_db
        self._options = options
        self._warn = _WarningLog().warn
        self._started_at = time.monotonic()
        self._size_checked_at = -math.inf
        self._scorers = [
            RuleScorer(lab, spool_db, rule, options.check_gate, options.on_window, options.on_progress)
            for rule in options.rules
        ]
        self._senders = []
        secret_names = []
        for rule in options.rules:
            if spec := rule.webhook_spec:
                secret_names += webhooks.secret_names(spec)
                with located(f"monitors: {rule.name}: webhook"):
                    self._senders.append(WebhookSender(spool_db, rule.name, spec, self._warn))
        intake = Intake(options.rules, Masker(secret_names, keys=options.tokens))
        self.receiver = Receiver(spool_db, intake, options.limits, _WarningLog().warn)

    async def prepare(self) -> None:
        """Bring the windows into line with the rules and the store, which may have changed since the last start."""
        for scorer in self._scorers:
            await scorer.end_outdated_window()
        async with self._spool.read() as tx:
            keys = await windows.unfinished_keys(tx)
        # A restored backup can have a window as open that the spool has finished with.
        async with self._lab.db.write() as tx:
            for ref in await window_trials.open_windows_except(tx, keys):
                run = await runs.get(tx, ref)
                await runs.set_warnings(tx, run, no_longer_open(run.warnings))

    async def run(self) -> None:
        """Score traces and close windows as their time comes, until this is cancelled."""
        self._started_at = time.monotonic()
        async with anyio.create_task_group() as group:
            group.start_soon(self._repeat, self._watch_spool, "watching the spool")
            for scorer in self._scorers:
                group.start_soon(self._repeat, functools.partial(self._score, scorer), scorer.rule.name)
            for sender in self._senders:
                group.start_soon(self._repeat, sender.send_due, "sending webhooks")

    async def drain(self) -> bool:
        """Score all that is in the spool now, and try each webhook once. False means that one was not accepted."""
        for scorer in self._scorers:
            async with self._spool.write() as tx:
                await spool.make_all_due(tx, scorer.rule.name, time.time())
            with located(scorer.rule.name):
                await scorer.score(close_until=math.inf)
        accepted = [await sender.send_due(even_if_early=True) for sender in self._senders]
        return all(accepted)

    async def record_refusals(self) -> None:
        """Count the requests that were turned away against the windows that are open now."""
        refused = self.receiver.refused
        if not refused:
            return
        async with self._spool.write() as tx:
            for rule in self._options.rules:
                await spool.count_refusals(tx, rule.name, rule.window_start(time.time()), refused)
        self.receiver.refused -= refused

    async def _watch_spool(self) -> None:
        await self.record_refusals()
        if not await self._is_filling():
            return
        # A long window would otherwise keep the spool full until its end, and every rule would miss that traffic.
        async with self._spool.write() as tx:
            min_bytes = _LARGE_WINDOW_SHARE * self._options.limits.max_spool_bytes
            await windows.end_large(tx, time.time(), min_bytes)

    async def _is_filling(self) -> bool:
        """Whether the spool is filling up. Between two checks, the answer is no."""
        if time.monotonic() - self._size_checked_at < _CHECK_SIZE_EVERY_S:
            return False
        self._size_checked_at = time.monotonic()
        async with self._spool.read() as tx:
            return await spool.used_bytes(tx) >= _FILLING_SHARE * self._options.limits.max_spool_bytes

    async def _score(self, scorer: RuleScorer) -> None:
        grace_s = scorer.rule.grace_s
        # After a restart, exporters get time to send again what the monitor was not there to take.
        awaits_resends = time.monotonic() - self._started_at < min(grace_s, _MAX_RESEND_WAIT_S)
        await scorer.score(close_until=-math.inf if awaits_resends else time.time() - grace_s)

    async def _repeat(self, work: Callable[[], Awaitable[object]], what: str) -> None:
        """Repeat some work for ever. After a fault, such as a full disk, it is tried again less and less often."""
        pause_s = _POLL_S
        while True:
            try:
                await work()
                pause_s = _POLL_S
            except Exception as caught:
                error = innermost(caught)
                if isinstance(error, Refusal):
                    self._warn(f"{what}: {str(error).removesuffix('.')}. It will be tried again.")
                else:
                    log.exception("%s: internal error. It will be tried again.", what)
                pause_s = min(2 * pause_s, _MAX_PAUSE_S)
            await anyio.sleep(pause_s)


@asynccontextmanager
async def open_monitor(lab: Lab, options: MonitorOptions) -> AsyncIterator[Monitor]:
    """Check the rules, and open the spool. Call it inside `monitor_lock`."""
    for rule in options.rules:
        with located(f"monitors: {rule.name}"):
            await _check_rule(lab, rule)
    path = lab.project.spool
    spool_db = spool.database(path, lab.project.root)
    try:
        async with spool_db.read() as tx:
            gone = set(await spool.rules(tx)) - {rule.name for rule in options.rules}
        if gone:
            names = some(sorted(gone))
            log.warning("%s holds traffic of rules that are gone: %s. It waits for them to come back.", path, names)
        monitor = Monitor(lab, spool_db, options)
        await monitor.prepare()
        yield monitor
    finally:
        await spool_db.close()


async def _check_rule(lab: Lab, rule: MonitorRule) -> None:
    """Refuse a rule whose windows could not be scored or gated, before anything is acknowledged."""
    async with lab.db.write(keep=False) as tx:
        warnings = await try_import(tx, lab.project, rule)
        if rule.gate:
            policy, _ = await find_policy(tx, rule.gate)
            if checks := [name for name in _NEED_A_BASELINE if name in policy.stored()]:
                raise Refusal(f"the gate {rule.gate} has {some(checks)}, which needs a baseline, and a window has none")
    for warning in warnings:
        if warning.code == "budget_not_enforced":
            raise Refusal(f"{warning} Give the judge a price, or leave out daily_budget_usd.")


@asynccontextmanager
async def monitor_lock(lab: Lab) -> AsyncIterator[None]:
    """Refuse if another monitor is using the store, and keep others out until the block ends."""
    # The first use of a new store makes its folder.
    async with lab.db.read():
        spool_path = lab.project.spool
    with spool_path.with_name(f"{spool_path.name}.lock").open("ab") as file:
        if not leases.lock(file, blocking=False):
            raise Refusal("another monitor is using this store. Stop it, or give this one another --db.")
        yield
