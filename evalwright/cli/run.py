"""`evalwright run`: loads evalwright.yaml, runs it, and turns the gates' verdicts into an exit code."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from evalwright.cli import flags
from evalwright.cli.exit_codes import FINE, GATE_CODES, GATE_FAILED, NO_EVIDENCE, exit_code
from evalwright.cli.operations import follow_style, in_lab, show
from evalwright.cli.worker import read_temporal_options
from evalwright.core.runs import ACTIVE
from evalwright.host.project import Project
from evalwright.tools.files.heading import Heading
from evalwright.tools.operation import Call
from evalwright.tools.run.config_run import ConfigRunOptions, ConfigRunResult, JobResult, run_config
from evalwright.tools.run.start import start_run


async def run(project: Project, parsed: argparse.Namespace) -> int:
    options = _options(parsed)
    # A signal can cancel `run_config` before it returns, and the jobs that had ended by then are still shown.
    results: list[JobResult] = []

    async def work(call: Call) -> ConfigRunResult:
        return await run_config(
            call.lab,
            options,
            progress=call.progress,
            follow=call.follow,
            on_warning=_print_warning,
            on_result=results.append,
        )

    style = follow_style(follow=parsed.follow, as_json="json" in parsed)
    outcome = await in_lab(project, work, follow=style, temporal=read_temporal_options(parsed))
    code = _exit_code(results, cancelled=outcome is None)
    plans = []
    if outcome and options.dry_run:
        plans = [{"name": plan.name, **plan.reply} for plan in outcome.plans]
    if "json" in parsed or "yaml" in parsed:
        jobs = plans + [dataclasses.asdict(result) for result in results]
        reply = {"exit_code": code, "results": jobs}
        show(reply, as_json="json" in parsed, as_yaml="yaml" in parsed, after_events=parsed.follow)
        return code
    for plan in plans:
        show(plan, as_json=False)
    for result in results:
        _show_result(result)
    return code


def _options(parsed: argparse.Namespace) -> ConfigRunOptions:
    start_arguments = flags.read_arguments(parsed, start_run)
    return ConfigRunOptions(
        config=parsed.config,
        names=parsed.names,
        gates=parsed.gate or (),
        reports=parsed.report,
        heading=Heading(parsed.title, parsed.overview),
        dry_run=parsed.dry_run,
        start_arguments=start_arguments,
        waits=parsed.follow or not start_arguments.get("detach"),
    )


def _print_warning(warning: str) -> None:
    print(f"evalwright: {warning}", file=sys.stderr)


def _exit_code(results: Sequence[JobResult], *, cancelled: bool) -> int:
    """The worst code of any run or gate. A failed gate outranks missing evidence, since it is a verdict."""
    codes = [NO_EVIDENCE if cancelled else FINE]
    for result in results:
        codes.append(exit_code(result.run))
        codes += [GATE_CODES[gate["verdict"]] for gate in result.gates]
    return GATE_FAILED if GATE_FAILED in codes else max(codes)


def _show_result(result: JobResult) -> None:
    hidden = {"next", "total"}
    if not result.run.get("results"):
        hidden.add("results")
    show({key: value for key, value in result.run.items() if key not in hidden}, as_json=False)
    for gate in result.gates:
        title = f"{gate['policy']} on {gate['run_id']}"
        shown = {"gate": title, "verdict": gate["verdict"], "checks": gate["checks"]}
        warnings = [text for text in gate.get("warnings", ()) if text not in result.run.get("warnings", ())]
        show(shown | {"warnings": warnings}, as_json=False)
    closing: dict[str, Any] = {}
    if result.reports:
        closing["reports"] = result.reports
    if not result.gates and result.run["status"] not in ACTIVE:
        closing["note"] = "No gate applies, so failing tests leave the exit code 0."
    if closing:
        show(closing, as_json=False)
