"""Rate and peak memory of `evalwright monitor` under OpenTelemetry's own exporter. The monitor is killed halfway.

python benchmarks/monitor.py [--traces 10000] [--sample 1] [--window 5s]

Run it in the development environment, which has the exporter.
"""

import argparse
import json
import os
import random
import re
import resource
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evalwright.core.jsontext import digest
from evalwright.engine.imports.record_selection import RecordSelection

LIMIT_MB = 400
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
    process = subprocess.Popen(
        [*COMMAND, "--port", str(port)],
        cwd=folder,
        env=os.environ | {"EVALWRIGHT_MONITOR_TOKENS": TOKEN},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert process.stderr is not None
    line = process.stderr.readline()
    listening = re.search(r"OTLP at .*:(\d+)", line)
    assert listening, line
    return process, int(listening[1])


def batches(traces: int, trace_ids: list[str]) -> Iterator[list[ReadableSpan]]:
    """The spans of requests that each make one model call. Their traces' ids are added to the list."""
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
        with tracer.start_as_current_span("request") as request:
            tracer.start_span("chat", attributes=attributes).end()
        trace_ids.append(f"{request.get_span_context().trace_id:032x}")
        if 2 * number % BATCH_SPANS == 0 or number == traces:
            yield list(made.get_finished_spans())
            made.clear()


def send(folder: str, traces: int) -> tuple[list[str], float]:
    """Exports the traces, with a kill in one request. Returns their ids, and the seconds of the other requests."""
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
    trace_ids: list[str] = []
    seconds = 0.0
    try:
        for batch in batches(traces, trace_ids):
            kills = killer.ident is None and len(trace_ids) >= traces / 2
            if kills:
                killer.start()
            started = time.monotonic()
            assert exporter.export(batch) == SpanExportResult.SUCCESS
            if kills:
                killer.join()
            else:
                seconds += time.monotonic() - started
    finally:
        process.terminate()
        process.wait()
    return trace_ids, seconds


def scored_traces(folder: str) -> list[str]:
    """The trace id of each trial that passed or failed, in any run."""
    sql = """
        SELECT d.name
        FROM trials t
        JOIN run_tests r USING (run_id, position)
        JOIN versions v ON v.id = r.version_id
        JOIN definitions d ON d.id = v.definition_id
        JOIN scores s ON (s.run_id, s.trial) = (t.run_id, t.number)
        WHERE json_extract(s.body, '$.outcome') IN ('passed', 'failed')
    """
    with closing(sqlite3.connect(Path(folder, ".evalwright/evalwright.db"))) as store:
        return [name.partition("/")[2] for (name,) in store.execute(sql)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=10_000)
    parser.add_argument("--sample", type=float, default=1)
    parser.add_argument("--window", default="5s")
    options = parser.parse_args()
    rule = {"name": "shop", "agent": "bot", "sample": options.sample, "window": options.window, "grace": "1s"}
    with tempfile.TemporaryDirectory() as folder:
        config = {"monitors": [rule | {"graders": [{"type": "contains", "value": "ff"}]}]}
        Path(folder, "evalwright.yaml").write_text(json.dumps(config))
        started = time.monotonic()
        trace_ids, export_seconds = send(folder, options.traces)
        subprocess.run([*COMMAND, "--drain"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        seconds = time.monotonic() - started
        scored = scored_traces(folder)
    sample = RecordSelection(options.sample)
    sampled = [trace_id for trace_id in trace_ids if sample.draws(digest(["otlp", trace_id]))]
    is_exact = sorted(scored) == sorted(sampled)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss * RSS_UNIT_BYTES / 10**6
    print(
        f"{len(trace_ids):,} traces, acknowledged at {len(trace_ids) / export_seconds:,.0f} a second. "
        f"{len(scored):,} of {len(sampled):,} sampled were scored, {'each once' if is_exact else 'NOT each once'}, "
        f"in {seconds:.0f} s: peak {peak_mb:.0f} MB resident, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    )
    return 0 if is_exact and peak_mb < LIMIT_MB else 1


if __name__ == "__main__":
    sys.exit(main())
