"""`evalwright monitor`: receives OpenTelemetry traces, and scores a sample of them by the rules in evalwright.yaml."""

import argparse
import json
import logging
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
import uvicorn
from anyio import to_thread
from anyio.abc import TaskStatus

from evalwright.cli.exit_codes import FINE, GATE_CODES, GATE_FAILED, NO_EVIDENCE
from evalwright.core.errors import Refusal, some
from evalwright.core.monitors import WINDOW_OPEN, MonitorRule
from evalwright.core.notices import code_of
from evalwright.engine.lab import Lab, open_lab
from evalwright.engine.monitor.receiver import Limits
from evalwright.engine.monitor.service import Monitor, MonitorOptions, monitor_lock, open_monitor
from evalwright.engine.monitor.window_run import WindowReport
from evalwright.formats import config_files
from evalwright.formats.logs.traces import otlp_protobuf
from evalwright.host import listeners
from evalwright.host.project import Project
from evalwright.tools.library.config_loader import load_config_file, read_config
from evalwright.tools.operation import Call
from evalwright.tools.release.check_gate import check_gate

TOKENS = "EVALWRIGHT_MONITOR_TOKENS"
"""Not the MCP server's variable: an app that may send traces should not be able to read the store."""
_SHUTDOWN_GRACE_S = 2

log = logging.getLogger(__name__)


async def run_monitor(project: Project, parsed: argparse.Namespace) -> int:
    tokens = listeners.read_tokens(TOKENS)
    _check_flags(parsed, tokens)
    rules = await _read_rules(project, parsed.config)
    codes = {FINE}
    without_verdict = {rule.name for rule in rules if rule.gate}

    def on_window(report: WindowReport) -> None:
        if report.verdict:
            codes.add(GATE_CODES[report.verdict])
            without_verdict.discard(report.monitor)
        _print_window(report, as_json="json" in parsed)

    # A second monitor is refused before it loads the file, or it would change the first one's gates.
    async with open_lab(project) as lab, monitor_lock(lab):

        async def gate(selector: str, policy: str) -> dict[str, Any]:
            reply = await check_gate.invoke(Call(lab, channel="cli"), {"run_id": selector, "policy": policy})
            return {"selector": selector, **reply}

        await load_config_file(lab, parsed.config)
        limits = Limits(parsed.max_request_mb, parsed.max_spool_mb)
        options = MonitorOptions(rules, limits, tokens, gate, on_window, _print_progress)
        async with open_monitor(lab, options) as monitor:
            if not parsed.drain:
                await _serve(monitor, parsed, tokens)
                return FINE
            if not await _drain(lab, monitor):
                codes.add(NO_EVIDENCE)
    if without_verdict:
        log.warning("%s had no traces for its gate", some(sorted(without_verdict)))
        codes.add(NO_EVIDENCE)
    return GATE_FAILED if GATE_FAILED in codes else max(codes)


def _check_flags(parsed: argparse.Namespace, tokens: Sequence[str]) -> None:
    if "yaml" in parsed:
        raise Refusal("windows are printed one to a line, as text or with --json; leave out --yaml")
    if min(parsed.max_request_mb, parsed.max_spool_mb) < 1:
        raise Refusal("--max-request-mb and --max-spool-mb should be 1 or more")
    if not tokens and not parsed.drain:
        raise Refusal(
            f"the monitor needs a bearer token: set {TOKENS} to {listeners.MIN_TOKEN_CHARS} or more random characters, "
            "and give exporters OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN"
        )


async def _read_rules(project: Project, path: str) -> list[MonitorRule]:
    rules = read_config(await to_thread.run_sync(config_files.read, project, path)).monitors
    if not rules:
        raise Refusal(
            f"{path} has no monitors. Add a rule, such as monitors: [{{name: live, agent: bot, graders: []}}]"
        )
    return rules


async def _serve(monitor: Monitor, parsed: argparse.Namespace, tokens: Sequence[str]) -> None:
    """Receive and score until a signal comes. Open windows stay in the spool for the next start."""
    if not otlp_protobuf.is_installed():
        log.warning("%s", otlp_protobuf.NOT_INSTALLED)
    listener = listeners.listen(parsed.host, parsed.port)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = listeners.BearerTokens(monitor.receiver.app(), tokens)
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_GRACE_S)
    server = listeners.ServerWithoutSignals(config)

    async def stop_on_signal(*, task_status: TaskStatus[None]) -> None:
        await _signal(task_status)
        server.should_exit = True

    async with anyio.create_task_group() as group:
        await group.start(stop_on_signal)
        group.start_soon(monitor.run)
        address = f"http://{listeners.url_host(parsed.host)}:{listener.getsockname()[1]}"
        print(f"evalwright: receiving OTLP at {address}", file=sys.stderr, flush=True)
        await server.serve([listener])
        group.cancel_scope.cancel()
    await monitor.record_refusals()


async def _drain(lab: Lab, monitor: Monitor) -> bool:
    """Score what is in the spool. False means that a signal stopped that, or that a webhook is still to be sent."""
    is_done = False

    async def stop_on_signal(*, task_status: TaskStatus[None]) -> None:
        await _signal(task_status)
        lab.stop_waiting()
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        await group.start(stop_on_signal)
        is_done = await monitor.drain()
        group.cancel_scope.cancel()
    return is_done


async def _signal(task_status: TaskStatus[None]) -> None:
    """Wait for a signal to stop."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        task_status.started()
        await anext(signals)


def _print_progress(report: WindowReport) -> None:
    """This goes to stderr, so that stdout has one entry for each window."""
    lines = [f"evalwright: {_summary(report)} so far"]
    # Without a run, there is nowhere else to see why traces are left out.
    if report.run_id is None:
        lines += [f"  {text}" for text in report.warnings if code_of(text) != WINDOW_OPEN]
    with suppress(BrokenPipeError):
        print("\n".join(lines), file=sys.stderr, flush=True)


def _summary(report: WindowReport) -> str:
    counts = ", ".join(f"{trials:,} {outcome}" for outcome, trials in report.counts.items())
    result = f"{report.run_id}: {counts or 'no trials'}" if report.run_id else "nothing to score"
    return f"{report.monitor} {report.start}  {result}"


def _print_window(report: WindowReport, *, as_json: bool) -> None:
    if as_json:
        lines = [json.dumps({name: value for name, value in vars(report).items() if value})]
    else:
        verdict = f"; gate: {report.verdict}" if report.verdict else ""
        lines = [_summary(report) + verdict, *(f"  {text}" for text in report.warnings)]
    # A reader that has left must not stop the scoring.
    with suppress(BrokenPipeError):
        print("\n".join(lines), flush=True)
