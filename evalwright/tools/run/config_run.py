"""Runs what evalwright.yaml describes, with its gates and reports. Any front end can call `run_config`.

A job is one matrix or one agent of the file, and makes one run.
"""

import dataclasses
import itertools
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from evalwright.core.errors import Refusal, some, suggest
from evalwright.core.release.policies import PolicySpec
from evalwright.core.selectors import LATEST, VariantSelector, VersionSelector
from evalwright.engine.lab import Lab, Progress
from evalwright.engine.plan import baselines
from evalwright.formats import config_files
from evalwright.host import outputs
from evalwright.host.project import CONFIG_FILE, Project
from evalwright.s3.addresses import Address, is_address
from evalwright.s3.uploads import check_replaceable
from evalwright.storage import definitions, runs
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.export import MAX_GATES, SUFFIXES, WITH_HEADING, Export, Format, export
from evalwright.tools.files.heading import NO_HEADING, Heading
from evalwright.tools.files.own_reports import is_own_report
from evalwright.tools.library.load_config import load_config
from evalwright.tools.operation import Call, Follow
from evalwright.tools.release.check_gate import check_gate
from evalwright.tools.run.get_run import get_run
from evalwright.tools.run.start import start_run

_REPORT_FORMATS: tuple[Format, ...] = ("html", "markdown", "junit", "csv", "jsonl")
# The arguments of start_run that can leave tests or graders out, so that a gate would pass on less than the file asks.
_NARROWING = ("suites", "tests", "tags", "skip_judges")


@dataclass(frozen=True, kw_only=True)
class ConfigRunOptions:
    """What to run of a config file, and how."""

    config: str = CONFIG_FILE
    names: Sequence[str] = ()
    """Matrices or agents. With none, every matrix runs, or else every agent that has links."""
    gates: Sequence[str] = ()
    """With none, a matrix's own gates apply, or else all of the file's."""
    reports: Sequence[str] = ()
    """Files to write, each in the format of its suffix. With several jobs, each adds its name to the file's."""
    heading: Heading = NO_HEADING
    """For the html and markdown reports."""
    dry_run: bool = False
    """Load the file and plan the jobs, but call nothing."""
    start_arguments: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of start_run for each job, such as a baseline or a budget. They outrank a matrix's."""
    waits: bool = True
    """False returns once the detached runs have started, with no gate applied and no report written."""

    @property
    def narrowed_note(self) -> str | None:
        """What each gate and report must say, if the arguments choose other tests or graders than the file does."""
        chosen = []
        for name in _NARROWING:
            if value := self.start_arguments.get(name):
                flag = "--" + name.replace("_", "-")
                chosen.append(f"{flag} {some(value)}" if isinstance(value, list) else flag)
        if not chosen:
            return None
        return f"This run was narrowed by {' and '.join(chosen)}. A gate's verdict covers only what ran."


@dataclass(frozen=True)
class JobPlan:
    """What a job would run, and what that would cost."""

    name: str
    reply: dict[str, Any]
    """The reply of start_run's dry run."""


@dataclass(frozen=True)
class JobResult:
    """A job's run, once it has ended or been left detached, with its gates' verdicts and its reports."""

    name: str
    run: dict[str, Any]
    """get_run's reply, with the failed and errored rows."""
    gates: list[dict[str, Any]]
    """check_gate's reply for each gate and candidate. Its run_id names the variant, if there are several."""
    reports: list[str]
    """The paths that were written."""


@dataclass(frozen=True)
class ConfigRunResult:
    """All that `run_config` did."""

    plans: list[JobPlan]
    results: list[JobResult]
    """Empty after a dry run. If a signal stopped a run, that run is the last."""
    warnings: list[str] = field(default_factory=list)
    """Those of loading the file. A run's own are in its reply."""


class Job(NamedTuple):
    """One matrix or one agent of the file, with the names of the gates that its run is held to."""

    name: str
    start_arguments: dict[str, Any]
    gates: Sequence[str]


class _Report(NamedTuple):
    format: Format
    path: str
    heading: Heading

    def for_job(self, name: str) -> "_Report":
        return self._replace(path=report_of_job(self.path, name))


def report_of_job(path: str, job: str) -> str:
    """The path of a report, with the name of one of several jobs in it."""
    stem, suffix = posixpath.splitext(path)
    return f"{stem}-{job.replace('/', '_')}{suffix}"


async def run_config(
    lab: Lab,
    options: ConfigRunOptions,
    *,
    progress: Progress | None = None,
    follow: Follow | None = None,
    on_warning: Callable[[str], None] | None = None,
    on_result: Callable[[JobResult], None] | None = None,
) -> ConfigRunResult:
    """Load a config file, and run its jobs one after another, each to its end.

    Every job, gate and report is checked first, so a mistake raises `Refusal` before anything is paid for.
    `on_warning` gets the file's warnings as soon as it is loaded, and `on_result` each job as it ends. So a caller
    has them even if a later step is refused or cancelled.
    """
    if not options.waits and (options.gates or options.reports):
        raise Refusal("--gate and --report need the run's end, which --detach does not wait for. Add --follow.")
    call = Call(lab, progress, stays=True, follow=follow)
    loaded = await load_config.invoke(call, {"path": options.config})
    warnings = loaded.get("warnings", [])
    if on_warning:
        for warning in warnings:
            on_warning(warning)
    jobs = choose_jobs(lab.project, options, loaded)
    outcome = await run_jobs(call, jobs, options, on_result)
    return dataclasses.replace(outcome, warnings=warnings)


async def run_jobs(
    call: Call, jobs: list[Job], options: ConfigRunOptions, on_result: Callable[[JobResult], None] | None = None
) -> ConfigRunResult:
    """Check the jobs of a file that has been loaded, and then run them. The call must be one that `stays`."""
    lab = call.lab
    jobs = [await _confirming(lab, job) for job in jobs]
    jobs = [await _with_fixed_baseline(lab, job) for job in jobs]
    reports = _reports_of_jobs(jobs, options)
    for report in itertools.chain.from_iterable(reports):
        await _check_report_path(lab.project, report)
    plans = await _plan(call, jobs)
    if options.dry_run:
        return ConfigRunResult(plans, results=[])

    results = []
    for job, job_reports in zip(jobs, reports, strict=True):
        result = await (_run_job(call, job, job_reports, options) if options.waits else _start_job(call, job))
        results.append(result)
        if on_result:
            on_result(result)
        if await _stopped_by_signal(lab, result.run["run_id"]):
            break
    return ConfigRunResult(plans, results)


def choose_jobs(project: Project, options: ConfigRunOptions, loaded: dict[str, Any]) -> list[Job]:
    """The jobs that the options ask for. `loaded` is load_config's reply."""
    document = config_files.read(project, options.config).document
    matrices = {item["name"]: item for item in document.get("matrices", ())}
    agents = loaded["agents"]
    all_gates = loaded.get("gates", [])
    if "agents" in options.start_arguments and not options.names:
        return [Job("agents", dict(options.start_arguments), options.gates or all_gates)]
    names = options.names or list(matrices) or agents
    if not names:
        raise Refusal(f"{options.config} has nothing to run. Give an agent its suites under links.")
    jobs = []
    for name in names:
        if name in matrices:
            arguments = {"preset": name}
            default_gates = matrices[name].get("gates", all_gates)
        elif VersionSelector.parse(name).name in agents:
            arguments = {"agent": name}
            default_gates = all_gates
        else:
            raise Refusal(f"{name!r} is neither a matrix nor a linked agent. {suggest(name, [*matrices, *agents])}")
        jobs.append(Job(name, {**arguments, **options.start_arguments}, options.gates or default_gates))
    return jobs if len(jobs) == 1 else [_with_own_key(job) for job in jobs]


def _with_own_key(job: Job) -> Job:
    """The job, with its name in any idempotency key, since one key stands for one run."""
    if key := job.start_arguments.get("idempotency_key"):
        return job._replace(start_arguments=job.start_arguments | {"idempotency_key": f"{key}/{job.name}"})
    return job


async def _confirming(lab: Lab, job: Job) -> Job:
    """The job, with confirm if it has a baseline and a gate with no_regressions. An unknown gate is refused."""
    async with lab.db.read() as tx:
        policies = [await definitions.get(tx, "policy", gate) for gate in job.gates]
        arguments = await _all_arguments(tx, job)
    is_needed = any(PolicySpec.parse(policy.spec).needs_confirm for policy in policies)
    if not is_needed or not arguments.get("baseline") or "confirm" in arguments:
        return job
    return job._replace(start_arguments=job.start_arguments | {"confirm": True})


async def _with_fixed_baseline(lab: Lab, job: Job) -> Job:
    """The job, with a run's id in place of "latest", which would otherwise come to mean an earlier job's run."""
    async with lab.db.read() as tx:
        baseline = (await _all_arguments(tx, job)).get("baseline")
        if not baseline or not await baselines.names_run(tx, baseline):
            return job
        selector = VariantSelector.parse(baseline)
        run = await runs.get(tx, selector.run)
    return job._replace(start_arguments=job.start_arguments | {"baseline": str(selector._replace(run=run.ref))})


async def _all_arguments(tx: Tx, job: Job) -> dict[str, Any]:
    """The job's arguments to start_run, with its matrix's as their defaults."""
    if "preset" not in job.start_arguments:
        return job.start_arguments
    matrix = await definitions.get(tx, "matrix", job.name)
    return matrix.spec | job.start_arguments


def _reports_of_jobs(jobs: list[Job], options: ConfigRunOptions) -> list[list[_Report]]:
    """The reports to write for each job. It refuses an unknown suffix."""
    heading = options.heading
    if note := options.narrowed_note:
        heading = heading._replace(overview=f"{note}\n\n{heading.overview or ''}".strip())
    reports = [_Report(_format_of(path), path, heading) for path in options.reports]
    if any(options.heading) and not any(report.format in WITH_HEADING for report in reports):
        raise Refusal("--title and --overview need a --report that ends in .html or .md")
    # The export would refuse an overlong text only after the run.
    Export.parse({"run_id": LATEST, **heading._asdict()})
    return [reports] if len(jobs) == 1 else [[report.for_job(job.name) for report in reports] for job in jobs]


async def _check_report_path(project: Project, report: _Report) -> None:
    if is_address(report.path):
        await check_replaceable(Address.parse(report.path))
        return
    path = outputs.target(project, report.path)
    if path.is_file() and path.stat().st_size and not is_own_report(path, report.format):
        raise Refusal(
            f"--report {report.path}: it exists, and is not a report of ours. Remove it, or give another path."
        )


def _format_of(path: str) -> Format:
    for format_ in _REPORT_FORMATS:
        if Path(path).suffix.lower() in SUFFIXES[format_]:
            return format_
    raise Refusal(f"--report {path}: it should end in .html, .md, .xml, .csv or .jsonl")


async def _plan(call: Call, jobs: list[Job]) -> list[JobPlan]:
    """Plan every job, so that a mistake in the last is found before the first is paid for."""
    plans = []
    for job in jobs:
        reply = await start_run.invoke(call, job.start_arguments | {"dry_run": True})
        plans.append(JobPlan(job.name, reply))
    return plans


async def _start_job(call: Call, job: Job) -> JobResult:
    """Start a detached job, and leave it running."""
    run = await start_run.invoke(call, job.start_arguments)
    if job.gates:
        warning = f"No gate was applied. Once the run has ended, check {some(job.gates)} with check-gate."
        run["warnings"] = [*run.get("warnings", ()), warning]
    return JobResult(name=job.name, run=run, gates=[], reports=[])


async def _run_job(call: Call, job: Job, reports: list[_Report], options: ConfigRunOptions) -> JobResult:
    # A detached run is waited for too, or a matrix with detach would never meet its gates.
    started = await start_run.invoke(dataclasses.replace(call, awaits_detached=True), job.start_arguments)
    ref = started["run_id"]
    # Those arguments of start_run that shape its reply, such as limit, are get_run's too.
    shaping = {name: value for name, value in options.start_arguments.items() if name in get_run.arguments.model_fields}
    run = await get_run.invoke(call, {"run_id": ref, "only_failed": True} | shaping)
    gates = await _check_gates(call, run, job.gates)
    if note := options.narrowed_note:
        gates = [gate | {"warnings": [note, *gate.get("warnings", ())]} for gate in gates]
    paths = [await _write_report(call, ref, report, job.gates) for report in reports]
    return JobResult(name=job.name, run=run, gates=gates, reports=paths)


async def _check_gates(call: Call, run: dict[str, Any], gates: Sequence[str]) -> list[dict[str, Any]]:
    """Hold each candidate of a run to each gate."""
    ref = run["run_id"]
    selectors = [str(VariantSelector(ref, variant["name"])) for variant in run.get("variants", ())] or [ref]
    replies = []
    for gate in gates:
        for selector in selectors:
            reply = await check_gate.invoke(call, {"run_id": selector, "policy": gate})
            replies.append(reply | {"run_id": selector})
    return replies


async def _write_report(call: Call, ref: str, report: _Report, gates: Sequence[str]) -> str:
    arguments: dict[str, Any] = {"run_id": ref, "format": report.format, "path": report.path, "overwrite": True}
    if report.format in WITH_HEADING:
        arguments |= report.heading._asdict()
    if report.format == "markdown":
        arguments["gates"] = list(gates[:MAX_GATES])
    reply = await export.invoke(call, arguments)
    return str(reply["path"])


async def _stopped_by_signal(lab: Lab, ref: str) -> bool:
    async with lab.db.read() as tx:
        run = await runs.get(tx, ref)
    return run.stop_code == "signal"
