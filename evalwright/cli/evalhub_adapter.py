"""The `evalwright evalhub-adapter` command, which EvalHub starts for each job, and the metrics that it reports."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from evalwright.cli.exit_codes import FINE
from evalwright.engine.backends.evalhub.adapter import run_adapter
from evalwright.engine.backends.evalhub.reporter import JobSpec
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.run.reply.overview import overview
from evalwright.tools.run.reply.snapshot import RunSnapshot
from evalwright.tools.run.summary import Summary

_SPEC_ON_A_CLUSTER = "/meta/job.json"
_COUNTS = ("total", "passed", "failed", "errored", "ungraded", "pending", "cost_usd")
_RATES = ("pass_rate", "pass_rate_if_errors_fail", "mean_latency_ms")


async def run_evalhub_adapter(parsed: argparse.Namespace) -> int:
    """Run the job. Once its end is reported the exit code is 0, or a cluster might run it all again."""
    spec = JobSpec.read(Path(os.environ.get("EVALHUB_JOB_SPEC_PATH", _SPEC_ON_A_CLUSTER)))
    ending = await run_adapter(spec, Path(parsed.test_data), _metrics)
    print(f"evalwright: the run is {ending.status}", file=sys.stderr)
    return FINE


async def _metrics(tx: Tx, run: Run) -> dict[str, float]:
    """The figures of get_run's summary. Those of each of several candidates, and of a baseline, have a prefix."""
    reply = await overview(tx, await RunSnapshot.read(tx, run.ref, None), lean=False)
    summaries = {"": reply.summary} | {f"{variant.name}/": variant.summary for variant in reply.variants or ()}
    if reply.baseline:
        summaries["baseline/"] = reply.baseline.summary
    return {
        prefix + name: value
        for prefix, summary in summaries.items()
        for name, value in _figures(summary)
        if value is not None
    }


def _figures(summary: Summary) -> Iterator[tuple[str, float | None]]:
    for name in _COUNTS:
        yield name, getattr(summary, name)
    # EvalHub would hold the rate of a part of the suite against its threshold.
    if summary.pending:
        return
    for name in _RATES:
        yield name, getattr(summary, name)
    if summary.interval:
        yield "pass_rate_low", summary.interval[0]
        yield "pass_rate_high", summary.interval[1]
    for name, score in (summary.scores or {}).items():
        yield f"score:{name}", score.mean
