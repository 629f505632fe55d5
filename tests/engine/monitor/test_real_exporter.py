"""OpenTelemetry's own SDK and exporter as the sender."""

import anyio
import pytest
from anyio import to_thread
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.live_traffic import AUTHORISED, chat_attributes
from support.waiting import eventually

from evalwright.core.jsontext import digest
from evalwright.engine.imports.record_selection import RecordSelection

pytestmark = pytest.mark.slow

TRACES = 10_000
SHARE = 0.25
BATCH = 511
"""Odd, so that every other batch ends in the middle of a trace."""


def recording_tracer():
    """A tracer, and the exporter that keeps its spans."""
    made = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(made))
    return provider.get_tracer("shop"), made


def make_spans():
    """The spans of requests that each make one model call, and the right outcome for each trace's id."""
    tracer, made = recording_tracer()
    outcomes = {}
    for number in range(TRACES):
        is_right = number % 10 > 0
        with tracer.start_as_current_span("request") as request:
            tracer.start_span("chat", attributes=chat_attributes("ok" if is_right else "no")).end()
        outcomes[f"{request.get_span_context().trace_id:032x}"] = "passed" if is_right else "failed"
    return made.get_finished_spans(), outcomes


async def test_ten_thousand_traces_and_a_kill_score_each_sampled_trace_once(monitor, user):
    spans, outcomes = make_spans()
    batches = [spans[start : start + BATCH] for start in range(0, len(spans), BATCH)]
    monitor.configure(sample=SHARE, window="1s", grace="0s")
    await monitor.start()
    exporter = OTLPSpanExporter(
        f"{monitor.url}/v1/traces", headers=AUTHORISED, compression=Compression.Gzip, timeout=60
    )

    async def export(some):
        for batch in some:
            assert await to_thread.run_sync(exporter.export, batch) == SpanExportResult.SUCCESS

    await export(batches[:10])
    await eventually(monitor.windows)
    await export(batches[10:15])
    async with anyio.create_task_group() as group:
        group.start_soon(export, batches[15:])
        await anyio.sleep(0.05)
        monitor.stop()
        await monitor.start()
    # As if the answers to these had been lost. Some of their traces were scored before the kill.
    await export([batches[0], batches[14]])
    exporter.shutdown()
    monitor.drain()

    runs = await user.list_runs(limit=100)
    assert runs["total"] == len(runs["items"]) > 1
    rows = [row for run in runs["items"] for row in await user.all_rows(run["run_id"])]
    sample = RecordSelection(SHARE)
    wanted = [(f"live-shop/{key}", outcome) for key, outcome in outcomes.items() if sample.draws(digest(["otlp", key]))]
    assert sorted((row["test"], row["outcome"]) for row in rows) == sorted(wanted)
    assert len(rows) == pytest.approx(TRACES * SHARE, rel=0.1)


async def test_the_exporter_retries_while_a_long_window_is_closed_early_to_make_room(monitor):
    monitor.configure(grace="0s")
    await monitor.start("--max-spool-mb", "1")
    exporter = OTLPSpanExporter(f"{monitor.url}/v1/traces", headers=AUTHORISED, timeout=120)
    tracer, made = recording_tracer()
    for _ in range(2):
        tracer.start_span("chat", attributes=chat_attributes("ok " * 400_000)).end()
    for span in made.get_finished_spans():
        assert await to_thread.run_sync(exporter.export, [span]) == SpanExportResult.SUCCESS
    exporter.shutdown()
    assert "answered 503: the spool has reached 1 MB" in monitor.log
    await eventually(lambda: len(monitor.windows()) == 2)
    for window in monitor.windows():
        assert (window["counts"], "closed early" in window["warnings"][0]) == ({"passed": 1}, True)
