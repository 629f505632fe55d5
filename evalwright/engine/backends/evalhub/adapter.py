"""What runs inside a job: it loads the job's run into a store of its own, and drives that as any other run."""

import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread

from evalwright.core.errors import Refusal, innermost, located
from evalwright.core.notices import Notice
from evalwright.core.runs import TrialResult
from evalwright.engine.backends.evalhub import case_folders
from evalwright.engine.backends.evalhub.client import EvalHubClient
from evalwright.engine.backends.evalhub.package import RELEASE, Package
from evalwright.engine.backends.evalhub.reporter import JobSpec, Reporter
from evalwright.engine.backends.evalhub.result_lines import JOB_FULL, JobEnding
from evalwright.engine.execute import stop_reasons
from evalwright.engine.execute.driver import Driver
from evalwright.engine.execute.executor import LocalExecutor
from evalwright.engine.execute.leases import Claims
from evalwright.engine.execute.stop_reasons import Ending
from evalwright.engine.library import fixtures
from evalwright.engine.plan.resumes import check_run_ready
from evalwright.host.folders import scratch_folder
from evalwright.host.outputs import MANIFEST
from evalwright.host.project import Project
from evalwright.host.workspaces import project_files
from evalwright.s3.downloads import downloaded
from evalwright.storage import runs
from evalwright.storage.database import Database
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

Measure = Callable[[Tx, Run], Awaitable[dict[str, float]]]
"""Gives the metrics of a run that has ended."""


async def run_adapter(spec: JobSpec, test_data: Path, measure: Measure) -> JobEnding:
    """Run a job, and report how it ended whatever goes wrong. A cluster puts any test data in `test_data`."""
    async with aclosing(EvalHubClient(spec.callback_url, namespace=spec.tenant)) as client:
        reporter = Reporter(spec, client)
        await reporter.start()
        metrics: dict[str, float] = {}
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(reporter.keep_printing)
                run, metrics = await _run(spec.parameters, test_data, reporter, measure)
                group.cancel_scope.cancel()
            ending = Ending(run.status, run.stop_reason)
        except Exception as error:
            ending = stop_reasons.ending_after(innermost(error))
        job_ending = JobEnding.of(ending)
        await reporter.finish(job_ending, metrics)
    return job_ending


async def _run(
    parameters: dict[str, Any], test_data: Path, reporter: Reporter, measure: Measure
) -> tuple[Run, dict[str, float]]:
    package = _read_package(parameters)
    async with scratch_folder("evalhub-") as folder:
        project = Project.at(folder)
        if package.left_out:
            await _fill_in(package, project, address=parameters["test_data"], mounted=test_data)
        for path, content_hash in package.sources.items():
            # This refuses a path that leads out of the folder.
            project.inside(path)
            # Modes are not stored, and any source might be a script.
            project_files.write(project.root, path, package.files[content_hash], executable=True)
        db = Database(project.db, project.root)
        try:
            await _drive(await _load(package, project, db, reporter))
            async with db.read() as tx:
                run = await runs.get(tx, package.run_ref)
                return run, await measure(tx, run)
        finally:
            await db.close()


def _read_package(parameters: dict[str, Any]) -> Package:
    if not isinstance(parameters.get("package"), str):
        raise Refusal('this job has no suite in it. Submit it with start_run(backend={"kind": "evalhub"}).')
    if parameters.get("release") != RELEASE:
        raise Refusal(f"the adapter has Evalwright {RELEASE}, and the job is from {parameters.get('release')}")
    return Package.decode(parameters["package"])


async def _fill_in(package: Package, project: Project, *, address: str, mounted: Path) -> None:
    """Complete a package from the test data. EvalHub fetches that on a cluster, and in local mode does not."""
    wanted = package.left_out

    def read(folder: Path) -> dict[str, bytes]:
        return {key: content for key, content in case_folders.contents_of(folder) if key in wanted}

    with located("test_data"):
        if (mounted / MANIFEST).is_file():
            contents = await to_thread.run_sync(read, mounted)
        else:
            async with downloaded(project, address, keep=False) as path:
                contents = await to_thread.run_sync(read, project.inside(path))
        package.fill_in(contents)


async def _load(package: Package, project: Project, db: Database, reporter: Reporter) -> Driver:
    """Store the run, check that it can run here, and claim it."""
    claims = Claims(project, detached=False)
    async with db.write() as tx:
        await package.write(tx)
        run = await runs.get(tx, package.run_ref)
        await runs.set_settings(tx, run, run.settings.model_copy(update={"backend": None, "backend_state": None}))
        run = await runs.get(tx, run.ref)
        try:
            await check_run_ready(tx, project, run)
            for test in package.tests_with_fixtures():
                await to_thread.run_sync(fixtures.check_fixtures, project, test)
        except Refusal as refusal:
            # The checks were worded for the process that usually makes them.
            raise Refusal(str(refusal).replace("the server's ", "the job's ")) from None
        await claims.add(tx, run)
    [(run, lease)] = claims.held

    def report(results: Sequence[TrialResult]) -> None:
        reporter.add(results)
        if reporter.is_full:
            driver.wind_down(Ending("interrupted", Notice(JOB_FULL, "its results are as large as a job can return")))

    driver = Driver(db, project, run, lease, LocalExecutor, on_stored=report, is_copy=True)
    return driver


async def _drive(driver: Driver) -> None:
    """Drive the run. After a signal, as when a pod is evicted, the finished trials are still reported."""

    async def stop_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for number in signals:
                driver.stop("interrupted", stop_reasons.by_signal(number.name))

    async with anyio.create_task_group() as group:
        group.start_soon(stop_on_signal)
        await driver.drive()
        group.cancel_scope.cancel()
