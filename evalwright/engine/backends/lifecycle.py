"""The steps of a run's life at which its backend has a part: the start, each job, a resume and a late cancel."""

from collections.abc import Iterable

from evalwright.core.errors import Refusal, innermost, located, some
from evalwright.core.notices import Notice, collect_warnings
from evalwright.core.settings import DerivedSettings, Settings
from evalwright.engine.backends.base import Backend, Job, JobPlan
from evalwright.engine.backends.registry import parse_backend
from evalwright.engine.library import versions
from evalwright.engine.library.versions import RemoteProject
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage import definitions, run_totals, runs
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

MAX_BACKEND_TRIALS = 100_000
"""A job's trials are all in memory at once."""
# The arguments of start_run and resume_run that take effect here, whichever backend runs the trials.
_OPTIONS_OF_ALL = frozenset({
    "agent", "agents", "models", "matrix", "overrides", "segment", "preset", "backend",
    "tests", "suites", "tags", "repetitions", "baseline", "confirm", "max_reruns",
    "judge_model", "skip_judges", "corrections", "group_weights", "k",
    "name", "note", "dry_run", "cost_per_trial_usd", "idempotency_key", "detach", "wait_s", "only_failed", "limit",
    "by_cause",
    "run_id", "retry_errors",
})  # fmt: skip


def backend_of(run: Run) -> Backend | None:
    """The backend that runs a run's trials. A rescore or an import has none, wherever its transcripts are from."""
    return parse_backend(run.settings.backend) if run.has_backend else None


def check_options(backend: Backend, given: Iterable[str]) -> None:
    """Refuse the arguments that this backend would ignore."""
    if ignored := sorted(set(given) - _OPTIONS_OF_ALL - backend.run_options):
        raise Refusal(f"the {backend.kind} backend would ignore {some(ignored, len(ignored))}. Run without that.")


async def check_ready(backend: Backend, project: Project) -> None:
    with located("backend"):
        backend.check_allowed()
        await backend.check_ready(project)


def with_backend(settings: Settings, backend: Backend) -> Settings:
    """A new run's settings, with its backend as it is stored."""
    settings = settings.model_copy(update={"backend": backend.stored()})
    return settings.with_derived(DerivedSettings(runs_on=backend.label()))


def planning_project(backend: Backend | None, project: Project) -> Project:
    """The project to plan with. For a backend that has its own keys, it does not look for them here."""
    return RemoteProject(project.root, project.db) if backend and backend.has_own_keys else project


async def save_own_agent(tx: Tx, project: Project, backend: Backend) -> None:
    """Save the agent that a backend's options define, if they do."""
    own = backend.own_agent()
    if own is None:
        return
    name, agent = own
    with located("backend"):
        saved = await definitions.find(tx, "agent", name)
        if saved and saved.spec.get("kind") not in (agent.kind, "imported"):
            raise Refusal(f"its agent would be saved as {name!r}, which is the name of another kind of agent")
        await versions.save(tx, project, "agent", name, agent)


async def check_plan(tx: Tx, project: Project, run: Run, backend: Backend) -> list[Notice]:
    """Refuse a planned run that its backend cannot take. Any warnings are stored with the run, and returned."""
    trials = sum(totals.total for totals in await run_totals.get(tx, run))
    if trials > MAX_BACKEND_TRIALS:
        raise Refusal(f"this would be {trials:,} trials; a run on a backend can have at most {MAX_BACKEND_TRIALS:,}")
    with collect_warnings() as warnings, located("backend"):
        await backend.check_plan(tx, await JobPlan.read(tx, project, await runs.get(tx, run.ref)))
    for warning in warnings:
        await runs.add_warning(tx, run, warning)
    return warnings


async def run_job(job: Job) -> bool:
    """A `RunJob`. A trial that the backend loses is errored, and never left out."""
    backend = parse_backend(job.plan.run.settings.backend)
    if not (job.plan.trials or backend.grades_stored_transcripts):
        return True
    backend.check_allowed()
    job.mask(backend.secret_names())
    try:
        await backend.run(job)
    except Exception as caught:
        if isinstance(refusal := innermost(caught), Refusal):
            raise Refusal(Masker(backend.secret_names()).text(str(refusal))) from None
        raise
    lost = [trial for trial in job.waiting if job.wants(trial.variant)]
    for trial in lost:
        await job.deliver_error(trial.number, f"the {backend.kind} job ended without a result for this trial")
    return not backend.grades_stored_transcripts


async def cancel_left_job(project: Project, run: Run) -> None:
    """End the job that a stopped run may have left running on its backend."""
    backend = backend_of(run)
    if backend and run.settings.backend_state:
        with located("backend"):
            backend.check_allowed()
            await backend.cancel_left_job(project, run.settings.backend_state)
