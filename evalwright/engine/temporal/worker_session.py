"""One worker's part in one run: checking that it can take the run, running its trials, and cleaning up."""

import logging
import time
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel
from anyio import to_thread

from evalwright.agents import parse_agent, trial_runner
from evalwright.agents.base import Agent
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, innermost, located, some
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import dumps
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.text import clip
from evalwright.engine.execute.executor import LocalExecutor
from evalwright.engine.execute.remote_results import RemoteResult
from evalwright.engine.library import fixtures, versions
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.temporal.messages import (
    RELEASE,
    Manifest,
    Permissions,
    RunReference,
    TrialResponse,
)
from evalwright.engine.temporal.rpc import NoResponse
from evalwright.engine.temporal.server_client import ServerClient
from evalwright.engine.temporal.server_endpoint import RUN_FOLLOWED
from evalwright.engine.temporal.worker_batch import CallRelay, WorkerBatch
from evalwright.host.checkout import SourcesChanged
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.host.source_files import read_sources

_MAX_REMEMBERED_CHECKS = 1_000
_RETRY_S = 0.5

log = logging.getLogger(__name__)


class WorkerSession:
    """A worker's state for one run. `serve` lasts as long as the run, and `run` is called for each batch meanwhile.

    After a failed check or an internal error, the session hands back every trial with the reason.
    """

    def __init__(
        self,
        project: Project,
        server: ServerClient,
        reference: RunReference,
        worker: str,
        permissions: Permissions | None,
        slots: int = 1,
    ) -> None:
        self.server = server
        self.ended = False
        self.server_lost = False
        """Whether the server fell silent, as opposed to ending the run."""
        self._project = project
        self._reference = reference
        self._worker = worker
        self._permissions = permissions
        self._slots = slots
        self._calls = CallRelay()
        self._refusal: str | None = None
        self._internal_error: str | None = None
        self._executor: LocalExecutor | None = None
        self._opened = anyio.Event()
        """Set when trials need wait no longer: the checks are over, however they went, or the session has ended."""
        self._scope = anyio.CancelScope()
        self._batches: dict[anyio.CancelScope, anyio.Event] = {}
        """For each batch in flight, the scope that cancels it and the event that is set when it has stopped."""
        self._passed_checks: set[str] = set()
        self._secret_names: set[str] = set()
        self._last_contact = 0.0

    def record_contact(self, seconds_ago: float) -> None:
        """Note a time at which the server was alive, such as when it queued a trial."""
        self._last_contact = max(self._last_contact, time.monotonic() - seconds_ago)

    async def serve(self) -> None:
        """Open the session, and keep it until the run ends or its server is lost. Then nothing is left running."""
        try:
            with self._scope:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._open)
                    await self._poll_until_run_ends()
                    self._scope.cancel()
        finally:
            await self._close()

    async def run(self, reference: RunReference, first_piece: bytes, scope: anyio.CancelScope) -> list[TrialResponse]:
        """Run a batch, and return the responses that it has not reported. A trial that has none was not started.

        If it is cancelled through `scope`, the last response has what was paid for so far.
        """
        batch = WorkerBatch(self.server, key=reference.parcel.key, worker=self._worker)
        self._calls.is_followed |= reference.followed
        stopped = anyio.Event()
        self._batches[scope] = stopped
        try:
            with scope:
                await self._opened.wait()
                if self._takes_trials:
                    batch.load(await self.server.collect(reference.parcel, first_piece))
                    await self._run_batch(batch)
                else:
                    self._respond(batch, 0)
        except Exception as error:
            if isinstance(innermost(error), NoResponse):
                raise innermost(error) from None
            self._record_failure(error)
            return [TrialResponse(worker=self._worker, refusal=self._refusal, broke=self._internal_error)]
        finally:
            del self._batches[scope]
            stopped.set()
        return batch.unsent

    @property
    def _takes_trials(self) -> bool:
        return not (self._refusal or self._internal_error or self.ended)

    async def _run_batch(self, batch: WorkerBatch) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(batch.report_progress)
            while self._takes_trials and (item := batch.next()):
                await anyio.lowlevel.checkpoint()
                await self._run_trial(batch, *item)
            group.cancel_scope.cancel()

    async def _run_trial(self, batch: WorkerBatch, index: int, trial: PendingTrial) -> None:
        assert self._executor
        outcome = None
        finished = False
        started = time.monotonic()

        async def keep(partial: TrialResult) -> None:
            nonlocal outcome
            outcome = RemoteResult.of(partial)

        self._calls.running[trial.number] = (batch, index)
        try:
            await self._check_trial(trial)
            outcome = RemoteResult.of(await self._executor.execute(trial, keep))
            finished = True
        except Exception as error:
            if isinstance(innermost(error), NoResponse):
                raise
            self._record_failure(error)
        finally:
            self._calls.running.pop(trial.number, None)
            self._respond(batch, index, outcome=outcome, finished=finished, seconds=time.monotonic() - started)

    def _respond(self, batch: WorkerBatch, index: int, **fields: Any) -> None:
        batch.respond(index, refusal=self._refusal, broke=self._internal_error, **fields)

    async def _open(self) -> None:
        """Check that this worker can take the run, and prepare its agents."""
        try:
            manifest = await self._check_run()
            # Snapshots go beside the store, which a worker never makes. Only old versions need a writable checkout.
            with suppress(OSError):
                self._project.scratch.mkdir(parents=True, exist_ok=True)
            self._executor = LocalExecutor(
                self._project, manifest.settings, variants=manifest.variants, load=self.server.load_contents
            )
            self._executor.followers = self._calls
            await self._executor.prepare(manifest.called, [])
        except NoResponse:
            self._give_up_on_server()
            return
        except Exception as error:
            self._record_failure(error)
        self._opened.set()

    async def _close(self) -> None:
        """Cancel the trials in flight, wait for them to stop, and release what the run held."""
        self.ended = True
        self._opened.set()
        with anyio.CancelScope(shield=True):
            for scope in self._batches:
                scope.cancel()
            for stopped in list(self._batches.values()):
                await stopped.wait()
            if self._executor:
                await self._executor.aclose()
        self._executor = None
        self.server.clear_cache()

    async def _poll_until_run_ends(self) -> None:
        while True:
            try:
                state = await self.server.ask("attend", refusal=self._refusal, slots=self._slots)
            except NoResponse:
                # An overloaded Temporal is slow with answers, yet still brings trials, so the server may be alive.
                if time.monotonic() - self._last_contact >= self._reference.silence_s:
                    self._give_up_on_server()
                    return
                await anyio.sleep(_RETRY_S)
            else:
                if not state:
                    return
                self._calls.is_followed = state == RUN_FOLLOWED

    def _give_up_on_server(self) -> None:
        if not self.server_lost:
            log.warning("A run's server no longer answers, so its trials here are stopped.")
        self.server_lost = True
        self._scope.cancel()

    async def _check_run(self) -> Manifest:
        """Refuse a run unless this worker fits its release, permissions and agents. Returns the run's manifest."""
        if self._reference.release != RELEASE:
            raise Refusal(f"it has Evalwright {RELEASE}, and the server has {self._reference.release}")
        manifest, _ = await self.server.read(Manifest, "manifest")
        self._check_permissions(manifest.leave)
        for number in manifest.called:
            variant = manifest.variants[number]
            with located(f"agent {variant.agent}"):
                agent = parse_agent(variant.spec)
                self._secret_names.update(agent.secret_names())
                await self._check_parts(agent, variant.sources)
                await versions.check_ready(self._project, agent, variant.sources)
        return manifest

    def _check_permissions(self, server_permissions: Permissions | None) -> None:
        """Refuse if this worker allows more than the server, whose callers would otherwise get round its limits."""
        if server_permissions is None:
            return
        if self._permissions is None or not self._permissions.within(server_permissions):
            raise Refusal(f"it allows more than the HTTP server does. Start it with {server_permissions.flags}")

    async def _check_parts(self, agent: Agent, sources: Sources) -> None:
        await self._check_sources(sources)
        for step in agent.step_agents():
            with located(f"step {step.name}"):
                await self._check_parts(step.agent, step.sources)

    async def _check_sources(self, sources: Sources) -> None:
        """Refuse unless this worker's files match a version's sources, or else the server's present files.

        In the second case the version is an older one. It runs from a snapshot, over the same files as on the server.
        """
        local, _ = await to_thread.run_sync(lambda: read_sources(self._project, sources.patterns, must_match=False))
        if not sources.differences(local):
            return
        on_server, _ = await self.server.read(Sources, "today", sources.patterns)
        if differing := on_server.differences(local):
            raise Refusal(f"its sources differ from the run's: {some(differing, 10)}")

    async def _check_trial(self, trial: PendingTrial) -> None:
        """Check a trial's graders and fixtures first, so that nothing is paid for one that could not be graded here."""
        if len(self._passed_checks) > _MAX_REMEMBERED_CHECKS:
            self._passed_checks.clear()
        await self._check_graders(Grading.load(trial.grading))
        if trial.transcript is None:
            await self._check_fixtures(trial.test)

    async def _check_graders(self, grading: Grading) -> None:
        if grading.key in self._passed_checks:
            return
        for frozen, grader in grading.graders:
            with located(f"grader {frozen.name}"):
                self._secret_names.update(grader.secret_names())
                if frozen.sources.patterns:
                    await self._check_sources(frozen.sources)
                await versions.check_ready(self._project, grader, frozen.sources)
        self._passed_checks.add(grading.key)

    async def _check_fixtures(self, test: TestSpec) -> None:
        key = dumps([test.workspace, test.user])
        if key in self._passed_checks:
            return
        self._secret_names.update(trial_runner.secret_names(test.case()))
        await to_thread.run_sync(fixtures.check_fixtures, self._project, test)
        self._passed_checks.add(key)

    def _record_failure(self, caught: Exception) -> None:
        """Keep a refusal or an internal error, to report it. This worker then takes no more of the run's trials."""
        error = innermost(caught)
        masker = Masker(self._secret_names)
        if isinstance(error, SourcesChanged):
            error = Refusal(f"{error} changed there during the run")
        if not isinstance(error, Refusal):
            log.error("A trial broke", exc_info=error)
            self._internal_error = clip(masker.text(f"{type(error).__name__}: {error}"), 300)
        elif not self._refusal:
            # The checks were worded for the process that usually makes them.
            reason = str(error).replace("the server's ", "the worker's ").replace("on the server", "on the worker")
            self._refusal = clip(masker.text(reason), 1_000)
            log.warning("Refused a run: %s", self._refusal)
