"""Sends prepared records to MLflow, or reads feedback back.

It is a script, since MLflow is slow to import, prints, and keeps global state.

What an earlier export wrote is brought up to date in place, so feedback given in MLflow since then stays.
"""

import fcntl
import itertools
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import AssessmentError, AssessmentSource, Metric, Param, RunTag, SpanStatus

_DIGEST = "evalwright.digest"
_STEP_NS = 1_000
_TRACES_PER_SEARCH = 500
_TRACES_PER_DELETE = 100
_RECORDS_PER_MERGE = 200

Json = dict[str, Any]


def _experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "evalwright"


def _experiment(client: Any, artifacts: str | None) -> str:
    """The id of the experiment to write to, which is created if it is missing."""
    if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return str(mlflow.set_experiment(experiment_id=chosen).experiment_id)
    name = _experiment_name()
    if client.get_experiment_by_name(name) is None:
        client.create_experiment(name, artifact_location=artifacts)
    return str(mlflow.set_experiment(name).experiment_id)


def _our_runs(client: Any, experiment: str, ref: str) -> list[Any]:
    return list(client.search_runs([experiment], f"tags.`evalwright.run` = '{ref}'"))


def _our_traces(client: Any, experiment: str, run_id: str) -> Iterator[Any]:
    token = None
    while True:
        page = client.search_traces(
            locations=[experiment], run_id=run_id, max_results=_TRACES_PER_SEARCH, page_token=token, include_spans=False
        )
        yield from (trace.info for trace in page if _DIGEST in trace.info.tags)
        token = page.token
        if not token:
            return


def _is_ours(assessment: Any) -> bool:
    """Whether an export wrote it. An override may have copied the metadata of ours."""
    return _DIGEST in (assessment.metadata or ()) and not assessment.overrides


class VariantRun:
    """The MLflow run of one variant, with a trace for each trial."""

    def __init__(self, client: Any, experiment: str, ref: str, variant: Json) -> None:
        self._client = client
        self._experiment = experiment
        self._variant = variant
        tags = {"evalwright.run": ref, "evalwright.variant": variant["variant"]}
        earlier_runs = _our_runs(client, experiment, ref)
        earlier = next((run for run in earlier_runs if tags.items() <= run.data.tags.items()), None)
        self._run = earlier or client.create_run(
            experiment, start_time=variant["started_ms"], tags=tags, run_name=variant["name"]
        )
        self.id: str = self._run.info.run_id
        self._stale_traces = {info.tags[_DIGEST]: info for info in self._stored_traces()}
        """The stored traces that this export has not met yet, by digest."""
        self._trace_count = 0
        client.update_run(self.id, "RUNNING")

    def _stored_traces(self) -> Iterator[Any]:
        return _our_traces(self._client, self._experiment, self.id)

    def add(self, trace: Json) -> None:
        """Send a trace. If it is already there, only its feedback is brought up to date."""
        self._trace_count += 1
        if info := self._stale_traces.pop(trace["tags"][_DIGEST], None):
            _sync_feedback(info.trace_id, trace["feedback"], info.assessments)
            return
        span = trace["span"]
        start = trace["started_ns"]
        root = self._client.start_trace(
            span["name"],
            span["type"],
            span["inputs"],
            tags=trace["tags"],
            experiment_id=self._experiment,
            start_time_ns=start,
            run_id=self.id,
        )
        _complete_span(root, span, start)
        _sync_feedback(root.trace_id, trace["feedback"], [])

    def finish(self, report: str) -> None:
        """Delete the traces that are out of date, and send the figures and the report at this path."""
        variant = self._variant
        stale_ids = [info.trace_id for info in self._stale_traces.values()]
        for start in range(0, len(stale_ids), _TRACES_PER_DELETE):
            self._client.delete_traces(self._experiment, trace_ids=stale_ids[start : start + _TRACES_PER_DELETE])
        # MLflow only logs a warning when it fails to store a trace.
        stored = sum(1 for _ in self._stored_traces())
        if stored != self._trace_count:
            raise RuntimeError(f"MLflow holds {stored} traces of {variant['name']}, not {self._trace_count}")
        self._log_figures()
        self._client.log_text(self.id, Path(report).read_text(encoding="utf-8"), "report.html")
        if variant["status"] != "RUNNING":
            self._client.set_terminated(self.id, variant["status"], variant["ended_ms"])

    def _log_figures(self) -> None:
        variant = self._variant
        old = self._run.data
        # A metric cannot be deleted, so one that no longer applies ends in NaN. Others' metrics are left alone.
        our_keys = set(json.loads(old.tags.get("evalwright.metrics", "[]")))
        cleared = {key: math.nan for key in our_keys if not math.isnan(old.metrics.get(key, math.nan))}
        values = cleared | variant["metrics"]
        changed = {key: value for key, value in values.items() if old.metrics.get(key) != value}
        now_ms = int(time.time() * 1000)
        tags = variant["tags"] | {"evalwright.metrics": json.dumps(sorted(variant["metrics"]), separators=(",", ":"))}
        self._client.log_batch(
            self.id,
            metrics=[Metric(key, value, timestamp=now_ms, step=0) for key, value in changed.items()],
            params=[Param(key, value) for key, value in variant["params"].items() if key not in old.params],
            tags=[RunTag(key, value) for key, value in tags.items()],
        )


def _complete_span(live: Any, span: Json, start: int) -> int:
    """Add a span's children, end it, and return the time of its end.

    Transcripts keep order but no times, so children are a microsecond apart.
    """
    clock = start
    for child in span.get("children", ()):
        clock += _STEP_NS
        inner = mlflow.start_span_no_context(
            child["name"], child["type"], parent_span=live, inputs=child["inputs"], start_time_ns=clock
        )
        clock = _complete_span(inner, child, clock)
    end = max(clock, start + int(span.get("duration_ns", 0)))
    status = SpanStatus("ERROR", span["error"]) if span.get("error") else "OK"
    live.end(outputs=span["outputs"], attributes=span.get("attributes"), status=status, end_time_ns=end)
    return end


def _sync_feedback(trace_id: str, wanted: list[Json], present: list[Any]) -> None:
    """Make our feedback on a trace the wanted one. Feedback from others stays."""
    stale = {item.metadata[_DIGEST]: item for item in present if _is_ours(item)}
    by_digest = {item["metadata"][_DIGEST]: item for item in wanted}
    for key, item in by_digest.items():
        if stale.pop(key, None) is None:
            mlflow.log_feedback(
                trace_id=trace_id,
                name=item["name"],
                value=item["value"],
                error=AssessmentError("errored", item["why"]) if item["value"] is None else None,
                source=AssessmentSource(*item["source"]),
                rationale=item["why"] or None,
                metadata=item["metadata"],
            )
    for item in stale.values():
        mlflow.delete_assessment(trace_id, item.assessment_id)


def _send_run(client: Any, experiment: str, head: Json, traces: Iterator[Json]) -> dict[str, str]:
    runs = {variant["variant"]: VariantRun(client, experiment, head["run"], variant) for variant in head["variants"]}
    for trace in traces:
        runs[trace["variant"]].add(trace)
    for run in runs.values():
        run.finish(head["report"])
    return {f"run:{name}": run.id for name, run in runs.items()}


def _send_dataset(client: Any, experiment: str, head: Json, records: Iterator[Json]) -> dict[str, str]:
    tags = {"evalwright.suite": head["name"]}
    earlier = client.search_datasets([experiment], max_results=1_000)
    dataset = next((item for item in earlier if tags.items() <= (item.tags or {}).items()), None)
    if dataset is None:
        dataset = client.create_dataset(head["name"], experiment, tags)
    missing = {record["tags"][_DIGEST]: record for record in records}
    stale_ids = []
    for stored in dataset.records:
        if _DIGEST not in (stored.tags or ()):
            continue
        if missing.pop(stored.tags[_DIGEST], None) is None:
            stale_ids.append(stored.dataset_record_id)
    # Merging would keep an expectation that the test has since lost, so a changed record is replaced.
    if stale_ids:
        dataset.delete_records(stale_ids)
    waiting = iter(missing.values())
    while batch := list(itertools.islice(waiting, _RECORDS_PER_MERGE)):
        dataset.merge_records(batch)
    return {"dataset": dataset.dataset_id}


def _read_feedback(client: Any, ref: str) -> Json:
    """The feedback that others have left on a run's traces, and that stands. Nothing is written."""
    named = client.get_experiment_by_name(_experiment_name())
    experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or (named.experiment_id if named else "")
    runs = _our_runs(client, experiment, ref) if experiment else []
    feedback = [
        _feedback_record(info, item)
        for run in runs
        for info in _our_traces(client, experiment, run.info.run_id)
        for item in info.assessments
        if item.feedback and item.valid is not False and not _is_ours(item)
    ]
    return {"runs": len(runs), "feedback": feedback}


def _feedback_record(trace: Any, assessment: Any) -> Json:
    return {
        "trace_digest": trace.tags[_DIGEST],
        "name": assessment.name,
        "value": None if assessment.feedback.error else assessment.feedback.value,
        "why": assessment.rationale or "",
        "source_type": assessment.source.source_type,
        "author": assessment.source.source_id or "default",
        "at": assessment.last_update_time_ms / 1000,
    }


def _answer(client: Any, artifacts: str | None, lines: Iterator[Json]) -> Json:
    head = next(lines)
    if head["kind"] == "feedback":
        return _read_feedback(client, head["run"])
    experiment = _experiment(client, artifacts)
    send = _send_run if head["kind"] == "run" else _send_dataset
    return {"ids": {"experiment": experiment} | send(client, experiment, head, lines)}


def main() -> None:
    """Read a request from standard input, send the records in the file that it names, and write the reply file."""
    request = json.loads(sys.stdin.buffer.read())
    reply: Json
    try:
        with Path(request["lock"]).open("w") as lock, Path(request["records"]).open("rb") as file:
            fcntl.flock(lock, fcntl.LOCK_EX)
            reply = _answer(mlflow.MlflowClient(), request["artifacts"], map(json.loads, file))
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"[:1_000]}
    Path(request["reply"]).write_text(json.dumps(reply))


if __name__ == "__main__":
    main()
