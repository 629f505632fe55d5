"""The MLflow export of a run or a suite. MLflow runs in a process of its own, which reads the records from a file."""

import importlib.util
import json
import math
import os
import re
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anyio import to_thread

from evalwright.core.corrections import in_force
from evalwright.core.errors import Refusal, some
from evalwright.core.jsontext import digest, dumps
from evalwright.core.runs import ScoreStats, Totals
from evalwright.core.text import count
from evalwright.engine.exports import reader
from evalwright.engine.exports.scores import TrialScores, mean_scores, trial_scores
from evalwright.formats.mlflow import records as mlflow_records
from evalwright.formats.mlflow.feedback import Feedback
from evalwright.host import outputs, processes
from evalwright.host.folders import scratch_folder
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage import run_totals, runs
from evalwright.storage.definitions import Version
from evalwright.tools.operation import Call
from evalwright.tools.run.summary import score_summaries, summarise

_DATABASE = "mlflow.db"
_STATUS = {"completed": "FINISHED", "failed": "FAILED", "cancelled": "KILLED", "interrupted": "KILLED"}
# The settings that become a run's parameters.
_SETTINGS = {"repetitions", "seeds", "max_steps", "judge_model", "baseline", "segment", "corrections"}
# MLflow is to send no telemetry, and to have stored every trace by the time its process ends.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_TRACE_SAMPLING_RATIO": "1",
}


@dataclass(frozen=True)
class MlflowExport:
    """Where an export went, and the ids that MLflow gave it."""

    location: str
    """The tracking URI, without credentials."""
    ids: dict[str, str]
    warnings: list[str] = field(default_factory=list)


def check_installed() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise Refusal(
            "the mlflow format needs MLflow, which is an extra. In Evalwright's environment, "
            "run `pip install '.[mlflow]'` from its source folder, or `pip install mlflow`."
        )


async def export_run(call: Call, scope: reader.ExportScope, uri: str | None, report: Path) -> MlflowExport:
    """Export a run. Each variant becomes an MLflow run, and each trial that has a transcript a trace."""
    run = scope.run

    async def batches() -> AsyncIterator[list[Any]]:
        async with call.lab.db.long_read() as tx:
            totals = await run_totals.get(tx, run)
            variants = [
                _variant(scope, number, totals[number], await mean_scores(tx, scope, number))
                for number in scope.numbers
            ]
            values = await trial_scores(tx, scope)
            yield [{"kind": "run", "run": run.ref, "variants": variants, "report": str(report)}]
            async for page in reader.pages(tx, scope):
                yield await to_thread.run_sync(_traces, page, run, values)

    return await _send(call.lab.project, uri, batches())


async def export_suite(call: Call, suite: Version, tests: list[Version], uri: str | None) -> MlflowExport:
    """Export a suite as an MLflow dataset."""
    records, same_inputs = mlflow_records.dataset([(test.label, test.spec) for test in tests])

    async def batches() -> AsyncIterator[list[Any]]:
        yield [{"kind": "dataset", "name": suite.name}, *records]

    exported = await _send(call.lab.project, uri, batches())
    if same_inputs:
        exported.warnings.append(
            f"MLflow merges records with equal inputs, so {count(len(same_inputs), 'test')} also have "
            f"their name among their inputs, as `test`: {some(same_inputs)}."
        )
    if with_files := [test.name for test in tests if test.sources.files]:
        exported.warnings.append(f"The files of workspaces and attachments are not in the dataset: {some(with_files)}.")
    return exported


def _variant(scope: reader.ExportScope, number: int, totals: Totals, scores: dict[str, ScoreStats]) -> dict[str, Any]:
    """The record of one variant's MLflow run."""
    run = scope.run
    settings = run.settings
    variant = scope.variants[number]
    summary = summarise([totals], settings.repetitions, clusters=settings.clusters)
    summary.scores = score_summaries(scores)
    params = {"agent": variant.agent, "levels": variant.levels, "spec": variant.spec or {}}
    tags = {"evalwright.type": run.type, "evalwright.status": run.status, "mlflow.note.content": run.note}
    if settings.is_baseline(number):
        tags["evalwright.role"] = "baseline"
    return {
        "variant": variant.name,
        "name": f"{run.name or run.ref}/{variant.name}",
        "params": mlflow_records.params(params | settings.model_dump(include=_SETTINGS, exclude_none=True)),
        "metrics": mlflow_records.metrics(summary.dump()),
        "tags": {key: value for key, value in tags.items() if value},
        "status": _STATUS.get(run.status, "RUNNING"),
        "started_ms": int(run.created_at * 1000),
        "ended_ms": None if run.ended_at is None else int(run.ended_at * 1000),
    }


def _traces(page: list[reader.ExportedTrial], run: runs.Run, values: TrialScores) -> list[dict[str, Any]]:
    return [_trace(exported, run, values) for exported in page if exported.transcript]


def trace_digest(exported: reader.ExportedTrial) -> str:
    """The hash that a trial's trace is tagged with. It changes when the trial does."""
    tags, _ = _tags_and_span(exported)
    return tags["digest"]


def _tags_and_span(exported: reader.ExportedTrial) -> tuple[dict[str, str], dict[str, Any]]:
    assert exported.transcript
    trial = exported.trial
    tags = {
        "trial": exported.id,
        "test": exported.test.label,
        "repetition": str(trial.repetition),
        "outcome": trial.outcome,
    }
    span = mlflow_records.root_span(exported.test.name, exported.transcript)
    tags["digest"] = digest([tags, span])
    return tags, span


def _trace(exported: reader.ExportedTrial, run: runs.Run, values: TrialScores) -> dict[str, Any]:
    trial = exported.trial
    tags, span = _tags_and_span(exported)
    return {
        "variant": exported.variant.name,
        "tags": {f"evalwright.{key}": value for key, value in tags.items()},
        "started_ns": int(run.created_at * 1e9),
        "span": span,
        "feedback": mlflow_records.feedback(
            trial.outcome, trial.reason, exported.scores, in_force(exported.corrections), values.get(trial.number)
        ),
    }


def _store(project: Project, path: str | None) -> tuple[str, Path | None]:
    """The tracking URI, and the folder of the store if it is one of our own making."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
    if path is None and uri:
        return uri, None
    if path and "://" in path:
        raise Refusal("path: should be a folder in the project. For a tracking server, set MLFLOW_TRACKING_URI.")
    folder = outputs.target(project, path or f"{outputs.EXPORTS}/mlflow")
    if folder.name == _DATABASE:
        folder = folder.parent
    elif os.path.isfile(folder) or folder.suffix in (".db", ".sqlite"):
        raise Refusal(f"path: should be a folder, in which the store is {_DATABASE}; {path} names a file")
    return f"sqlite:///{folder / _DATABASE}", folder


async def _send(project: Project, path: str | None, batches: AsyncIterator[list[Any]]) -> MlflowExport:
    location, reply = await _ask(project, path, batches, task="export to")
    return MlflowExport(location, reply["ids"])


async def read_feedback(project: Project, run: runs.Run, path: str | None) -> list[Feedback]:
    """The feedback that others have left on the traces of an exported run."""

    async def batches() -> AsyncIterator[list[Any]]:
        yield [{"kind": "feedback", "run": run.ref}]

    _, folder = _store(project, path)
    if folder and not (folder / _DATABASE).exists():
        raise Refusal(f"there is no MLflow store in {folder}. Give the path that the run was exported to.")
    location, reply = await _ask(project, path, batches(), task="request to")
    if not reply["runs"]:
        raise Refusal(f"{run.ref} is not in {location}. Export it there, and give feedback on its traces.")
    return [Feedback.model_validate(item) for item in reply["feedback"]]


async def _ask(
    project: Project, path: str | None, batches: AsyncIterator[list[Any]], *, task: str
) -> tuple[str, dict[str, Any]]:
    """Write the records to a file, and have MLflow's process act on them. Returns its store and its reply."""
    uri, folder = _store(project, path)
    check_installed()
    location = _without_credentials(uri)
    env = _environment(f"sqlite:///{_DATABASE}" if folder else uri)
    async with scratch_folder("mlflow-") as scratch:
        records_file = scratch / "records.jsonl"
        reply_file = scratch / "reply.json"
        request = {
            "records": str(records_file),
            "reply": str(reply_file),
            "lock": str(project.scratch / "mlflow.lock"),
            "artifacts": (folder / "artifacts").as_uri() if folder else None,
        }
        try:
            with records_file.open("w", encoding="utf-8") as file:
                async for batch in batches:
                    await to_thread.run_sync(file.writelines, _encoded(batch))
            for needed in (project.scratch, folder or project.root):
                needed.mkdir(parents=True, exist_ok=True)
            command = [sys.executable, "-P", str(Path(mlflow_records.__file__).with_name("send_main.py"))]
            done = await processes.run(command, dumps(request), cwd=folder or project.root, env=env, timeout_s=math.inf)
        except (OSError, processes.OutputTooLarge) as error:
            raise Refusal(f"the {task} {location} could not be made: {error}") from None
        reply = json.loads(reply_file.read_bytes()) if reply_file.exists() else {}
    if not reply or "error" in reply:
        why = reply.get("error") or processes.describe_exit(done.exit_code, done.stderr)
        raise Refusal(Masker().text(f"the {task} {location} did not finish: {_without_credentials(why)}"))
    return location, reply


def _environment(uri: str) -> dict[str, str]:
    # With these set, MLflow would send the traces to a collector or another experiment.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "MLFLOW_TRACING_"))}
    return inherited | _ENVIRONMENT | {"MLFLOW_TRACKING_URI": uri}


def _encoded(batch: list[Any]) -> Iterator[str]:
    return (json.dumps(line) + "\n" for line in batch)


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
