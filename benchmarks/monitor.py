"""Rate, delay and peak memory of `evalwright monitor` under OpenTelemetry's own exporter. It is killed halfway.

python benchmarks/monitor.py [--traces 10000] [--rate 200] [--sample 1] [--window 5s]

A trace's delay runs from the start of its export to the commit of its score, and includes the two seconds of `quiet`.
Without --rate, traces are sent as fast as they are acknowledged, so the delay is mostly that of the backlog.
Run it in the development environment, which has the exporter.
"""

import argparse
import json
import math
import os
import random
import re
import resource
import secrets
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evalwright.core.monitors import trace_key
from evalwright.engine.imports.record_selection import RecordSelection

LIMIT_MB = 400
SCORING_TIMEOUT_S = 600
# As the SDK's batch processor sends them.
BATCH_SPANS = 512
# Each is written as two hex digits and a space, so a message has about 1,000 characters.
MESSAGE_BYTES = 333
# The unit of ru_maxrss.
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
COMMAND = [sys.executable, "-m", "evalwright", "monitor"]
TOKEN = secrets.token_urlsafe()


def start_monitor(folder: str, port: int) -> tuple[subprocess.Popen[str], int]:
    """Starts the monitor, and returns it with its port once it listens."""
    log = Path(folder, "monitor.log")
    with log.open("w") as stderr:
        process = subprocess.Popen(
            [*COMMAND, "--port", str(port)],
            cwd=folder,
            env=os.environ | {"EVALWRIGHT_MONITOR_TOKENS": TOKEN},
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            text=True,
        )
    while not (listening := re.search(r"OTLP at .*:(\d+)\n", log.read_text())):
        assert process.poll() is None, log.read_text()
        time.sleep(0.05)
    return process, int(listening[1])


def batches(traces: int) -> Iterator[list[ReadableSpan]]:
    """The spans of requests that each make one model call."""
    generator = random.Random(0)
    made = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(made))
    tracer = provider.get_tracer("shop")

    def message(role: str) -> str:
        text = generator.randbytes(MESSAGE_BYTES).hex(" ")
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    for number in range(1, traces + 1):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": message("user"),
            "gen_ai.output.messages": message("assistant"),
        }
        with tracer.start_as_current_span("request"):
            tracer.start_span("chat", attributes=attributes).end()
        if 2 * number % BATCH_SPANS == 0 or number == traces:
            yield list(made.get_finished_spans())
            made.clear()


def send(folder: str, traces: int, rate: float, sample: RecordSelection) -> tuple[dict[str, float], float]:
    """Exports the traces, with a kill in one request, and waits for their scores.

    Returns when each sampled trace was sent, by its id, and the seconds of the requests without the kill.
    """
    process, port = start_monitor(folder, 0)
    exporter = OTLPSpanExporter(
        f"http://127.0.0.1:{port}/v1/traces",
        headers={"Authorization": f"Bearer {TOKEN}"},
        compression=Compression.Gzip,
        timeout=60,
    )

    def restart() -> None:
        nonlocal process
        process.kill()
        process.wait()
        process, _ = start_monitor(folder, port)

    killer = threading.Timer(0.05, restart)
    sent_at: dict[str, float] = {}
    sent = 0
    seconds = 0.0
    began = time.monotonic()
    try:
        for batch in batches(traces):
            trace_ids = {f"{span.context.trace_id:032x}" for span in batch}
            time.sleep(max(0, began + sent / rate - time.monotonic()))
            sent += len(trace_ids)
            sent_at |= {trace_id: time.time() for trace_id in trace_ids if sample.draws(trace_key(trace_id))}
            kills = killer.ident is None and sent >= traces / 2
            if kills:
                killer.start()
            started = time.monotonic()
            assert exporter.export(batch) == SpanExportResult.SUCCESS
            if kills:
                killer.join()
            else:
                seconds += time.monotonic() - started
        deadline = time.monotonic() + SCORING_TIMEOUT_S
        while count_scores(folder) < len(sent_at) and time.monotonic() < deadline:
            time.sleep(0.5)
    finally:
        process.terminate()
        process.wait()
    return sent_at, seconds


def query(folder: str, sql: str) -> list[Any]:
    with closing(sqlite3.connect(Path(folder, ".evalwright/evalwright.db"))) as store:
        return store.execute(sql).fetchall()


def count_scores(folder: str) -> int:
    return int(query(folder, "SELECT count(*) FROM scores")[0][0])


def scored_traces(folder: str) -> list[tuple[str, float]]:
    """The trace id and the time of each pass or failure, in any run."""
    sql = """
        SELECT d.name, e.at
        FROM events e
        JOIN trials t ON (t.run_id, t.number) = (e.run_id, e.trial)
        JOIN run_tests r ON (r.run_id, r.position) = (t.run_id, t.position)
        JOIN versions v ON v.id = r.version_id
        JOIN definitions d ON d.id = v.definition_id
        WHERE e.type IN ('passed', 'failed')
    """
    return [(name.partition("/")[2], at) for name, at in query(folder, sql)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=10_000)
    parser.add_argument("--rate", type=float, default=math.inf, help="Traces a second.")
    parser.add_argument("--sample", type=float, default=1)
    parser.add_argument("--window", default="5s")
    options = parser.parse_args()
    rule = {"name": "shop", "agent": "bot", "sample": options.sample, "window": options.window, "grace": "5s"}
    with tempfile.TemporaryDirectory() as folder:
        config = {"monitors": [rule | {"graders": [{"type": "contains", "value": "ff"}]}]}
        Path(folder, "evalwright.yaml").write_text(json.dumps(config))
        started = time.monotonic()
        sent_at, export_seconds = send(folder, options.traces, options.rate, RecordSelection(options.sample))
        subprocess.run([*COMMAND, "--drain"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        seconds = time.monotonic() - started
        scored = scored_traces(folder)
    is_exact = sorted(trace_id for trace_id, _ in scored) == sorted(sent_at)
    delays = [at - sent_at[trace_id] for trace_id, at in scored]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss * RSS_UNIT_BYTES / 10**6
    print(
        f"{options.traces:,} traces, acknowledged at {options.traces / export_seconds:,.0f} a second. "
        f"{len(scored):,} of {len(sent_at):,} sampled were scored, {'each once' if is_exact else 'NOT each once'}, "
        f"in {seconds:.0f} s: peak {peak_mb:.0f} MB resident, {usage.ru_utime + usage.ru_stime:.0f} s of CPU. "
        f"From arrival to score: median {percentiles[49]:.1f} s, p99 {percentiles[98]:.1f} s, most {max(delays):.1f} s"
    )
    return 0 if is_exact and peak_mb < LIMIT_MB else 1


if __name__ == "__main__":
    sys.exit(main())
