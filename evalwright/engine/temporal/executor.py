"""The server's side: an executor that hands trials to workers."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import TerminatedError
from temporalio.service import RPCError
from temporalio.worker import Worker

from evalwright.core.errors import Refusal
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.scores import Decision, decide
from evalwright.core.settings import Settings
from evalwright.core.text import clip
from evalwright.core.transcript import Fault, Transcript
from evalwright.engine.execute.call_feeds import CallSink
from evalwright.engine.execute.executor import LocalExecutor
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.temporal import messages, rpc
from evalwright.engine.temporal.dispatcher import Assignment, Dispatcher
from evalwright.engine.temporal.messages import (
    RELEASE,
    Manifest,
    Permissions,
    RunReference,
    TrialResponse,
    WorkerRequest,
)
from evalwright.engine.temporal.options import Cluster, Timeouts
from evalwright.engine.temporal.rpc import NoResponse, Route, RpcWorkflow
from evalwright.engine.temporal.server_endpoint import WorkerEndpoint
from evalwright.host.project import Project
from evalwright.host.resources import LoadContents
from evalwright.storage.runs import Variant

MAX_LOSSES = 4
"""A trial is errored once this many workers have died while they ran it."""
_PAUSE_S = 0.5
_INVITATION_TIMEOUT_S = 5
_MAX_OPEN_REQUESTS = 10_000
_RESUME_HINT = "A stopped run goes on with resume_run."

Keep = Callable[[TrialResult], Awaitable[None]]
"""Stores what was paid for in a trial that was cut short."""


class TemporalConnection:
    """What a server's runs share: the client, and two task queues that only this process serves."""

    def __init__(
        self, client: Client, cluster: Cluster, timeouts: Timeouts, permissions: Permissions | None, group: TaskGroup
    ) -> None:
        self.client = client
        self.cluster = cluster
        self.timeouts = timeouts
        self.permissions = permissions
        self.group = group
        self.workflow_queue = f"{cluster.task_queue}/server/{rpc.new_id()}"
        """Where the batches' workflows run."""
        self.request_queue = f"{self.workflow_queue}/questions"
        """Where workers' requests arrive. They must not wait behind trials, or a busy server would seem dead."""
        self.endpoints: dict[str, WorkerEndpoint] = {}
        """For the runs in progress, by the id in their `RunReference`."""

    def executor(
        self, project: Project, settings: Settings, variants: list[Variant], load: LoadContents
    ) -> "TemporalExecutor":
        return TemporalExecutor(self, project=project, settings=settings, variants=variants, load=load)

    @activity.defn(name="ask")
    async def answer(self, body: bytes) -> bytes:
        """Pass a worker's request to its run's endpoint. An empty answer says that the run is over."""
        request, content = messages.unpack(WorkerRequest, body)
        endpoint = self.endpoints.get(request.run)
        return await endpoint.answer(request, content) if endpoint else b""


@asynccontextmanager
async def open_connection(
    cluster: Cluster, timeouts: Timeouts, permissions: Permissions | None
) -> AsyncIterator[TemporalConnection]:
    """Connect to Temporal, and serve this server's two task queues for as long as the block lasts."""
    client = await rpc.connect(cluster)
    async with anyio.create_task_group() as group:
        connection = TemporalConnection(client, cluster, timeouts=timeouts, permissions=permissions, group=group)
        request_poller = Worker(
            client,
            task_queue=connection.request_queue,
            workflows=[RpcWorkflow],
            activities=[connection.answer],
            max_concurrent_activities=_MAX_OPEN_REQUESTS,
            graceful_shutdown_timeout=timedelta(seconds=1),
        )
        async with request_poller, Worker(client, task_queue=connection.workflow_queue, workflows=[RpcWorkflow]):
            yield connection
        group.cancel_scope.cancel()


class TemporalExecutor:
    """The `Executor` of one run whose trials go to workers."""

    def __init__(
        self,
        connection: TemporalConnection,
        project: Project,
        settings: Settings,
        variants: list[Variant],
        load: LoadContents,
    ) -> None:
        silence_s = connection.timeouts.silence_s
        self.followers: CallSink | None = None
        self._connection = connection
        self._local = LocalExecutor(project, settings, variants=variants, load=load)
        self._manifest = Manifest(settings=settings, variants=variants, called=[], leave=connection.permissions)
        self._endpoint = WorkerEndpoint(project, self._manifest, load=load, silence_s=silence_s)
        self._reference = RunReference(
            release=RELEASE, server=connection.request_queue, run=rpc.new_id(), silence_s=silence_s
        )
        route = Route(
            activity="trial", queue=connection.cluster.task_queue, timeout_s=rpc.TRIAL_TIMEOUT_S, heartbeat_s=silence_s
        )
        self._dispatcher = Dispatcher(
            connection.client,
            workflow_queue=connection.workflow_queue,
            route=route,
            reference=self._reference,
            endpoint=self._endpoint,
        )
        self._monitor_scope = anyio.CancelScope()
        self._trial_scopes: set[anyio.CancelScope] = set()
        self._no_worker_reason: str | None = None
        """Set once the run has waited too long for a worker. From then on every trial is refused."""

    async def prepare(self, numbers: Iterable[int], finished_peers: Iterable[tuple[int, int, int, int]]) -> None:
        self._manifest.called = list(numbers)
        if self._manifest.called and self._manifest.settings.standings_every:
            raise Refusal("standings_every needs its peers in one process, so it cannot go with --executor temporal")

    async def aclose(self) -> None:
        self._monitor_scope.cancel()
        self._endpoint.closed.set()
        self._connection.endpoints.pop(self._reference.run, None)
        await self._local.aclose()

    async def execute(self, trial: PendingTrial, keep: Keep) -> TrialResult:
        if not _needs_worker(trial):
            return await self._local.execute(trial, keep)
        self._open_to_workers()
        with anyio.CancelScope() as scope:
            self._trial_scopes.add(scope)
            try:
                if not self._no_worker_reason:
                    return await self._run_remotely(trial, keep)
            except RPCError as error:
                address = self._connection.cluster.address
                raise Refusal(f"Temporal at {address} failed: {clip(str(error), 300)}. {_RESUME_HINT}") from None
            finally:
                self._trial_scopes.remove(scope)
        # The monitor has given up, either before this trial or by cancelling its scope.
        raise Refusal(self._no_worker_reason)

    def _open_to_workers(self) -> None:
        """Start answering workers and watching for them, with the first trial that needs one."""
        if self._reference.run not in self._connection.endpoints:
            self._connection.endpoints[self._reference.run] = self._endpoint
            self._endpoint.followers = self.followers
            self._connection.group.start_soon(self._serve)

    async def _serve(self) -> None:
        """Dispatch trials until the run ends. A batch that is being cancelled may outlast it."""
        with self._monitor_scope:
            async with anyio.create_task_group() as group:
                group.start_soon(self._dispatcher.dispatch, self._connection.group)
                await self._monitor_workers()

    async def _run_remotely(self, trial: PendingTrial, keep: Keep) -> TrialResult:
        """Queue a trial until some worker finishes it. It comes back from a slow batch, a refusal or a lost worker."""
        assignment = Assignment(trial)
        losses = 0
        while losses < MAX_LOSSES:
            try:
                response = await self._send(assignment, keep)
            except WorkflowFailureError as failure:
                # A worker that has lost touch with the server terminates its trials, through no fault of theirs.
                if not isinstance(failure.cause, TerminatedError):
                    losses += 1
                    # If it was this trial that killed the worker, no other shall share its fate again.
                    assignment.max_batch_trials = 1
                await anyio.sleep(_PAUSE_S)
                continue
            if response is None:
                continue
            if response.outcome:
                result = response.outcome.result(trial)
                if response.finished:
                    if losses and trial.transcript is None:
                        transcript = result.transcript
                        transcript.restarted_after = ["lost_worker", *(transcript.restarted_after or ())]
                    return result
                await keep(_usage_only(result))
            if response.broke:
                raise Refusal(f"internal error on the worker {response.worker}: {response.broke}")
        return _lost_trial_result(trial)

    async def _send(self, assignment: Assignment, keep: Keep) -> TrialResponse | None:
        """Queue a trial once, and wait for a worker's response. None means that it was not started."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._dispatcher.submit(assignment)
        try:
            await assignment.settled.wait()
        except anyio.get_cancelled_exc_class():
            await self._dispatcher.withdraw(assignment)
            if assignment.response and assignment.response.outcome:
                await keep(assignment.response.outcome.result(assignment.trial))
            raise
        if assignment.error:
            raise assignment.error
        return assignment.response

    async def _monitor_workers(self) -> None:
        """Stop the run's trials once no worker has been able to take them for `wait_s`.

        A queue never says that nobody serves it, so the run would otherwise wait for ever.
        """
        last_had_worker = time.monotonic()
        temporal_error = ""
        while True:
            if self._endpoint.has_worker:
                last_had_worker = time.monotonic()
            elif time.monotonic() - last_had_worker > self._connection.timeouts.wait_s:
                break
            else:
                try:
                    await self._invite_worker()
                except NoResponse as error:
                    temporal_error = clip(str(error), 200) if isinstance(error.__cause__, RPCError) else ""
            await anyio.sleep(_PAUSE_S)
        self._no_worker_reason = self._explain_no_worker(temporal_error)
        for scope in self._trial_scopes:
            scope.cancel()

    async def _invite_worker(self) -> None:
        """Ask any one worker to open a session for this run. It then makes contact, even if its slots are full."""
        connection = self._connection
        timeout_s = min(connection.timeouts.wait_s, _INVITATION_TIMEOUT_S)
        route = Route(activity="invite", queue=connection.cluster.invitations, timeout_s=timeout_s)
        await rpc.call(connection.client, connection.request_queue, route=route, body=messages.pack(self._reference))

    def _explain_no_worker(self, temporal_error: str) -> str:
        cluster = self._connection.cluster
        waited = f"for {self._connection.timeouts.wait_s:g} s"
        if refusals := self._endpoint.explain_refusals():
            return f"no worker could take the run {waited}. {refusals.rstrip('.')}. {_RESUME_HINT}"
        cause = f" ({temporal_error})" if temporal_error else ""
        return (
            f"no worker answered {waited} on the task queue {cluster.task_queue} at {cluster.address}{cause}. "
            f"Start `evalwright worker`. {_RESUME_HINT}"
        )


def _needs_worker(trial: PendingTrial) -> bool:
    """Whether a trial calls an agent, a model or a program. Any other grading is quicker done than sent."""
    graders = (grader for _, grader in Grading.load(trial.grading).graders)
    return trial.transcript is None or any(grader.calls_models or grader.runs_code for grader in graders)


def _usage_only(partial: TrialResult) -> TrialResult:
    """What is kept of an attempt that will be made again: its usage, and no answer."""
    transcript = Transcript()
    if partial.trial.transcript is None:
        transcript = Transcript(usage=partial.transcript.usage, user_usage=partial.transcript.user_usage)
    return TrialResult(partial.trial, transcript, scores=partial.scores, decision=Decision("pending"), abandoned=True)


def _lost_trial_result(trial: PendingTrial) -> TrialResult:
    """The errored result of a trial that kills each worker, as by using up the memory. It must not hold up the rest."""
    reason = f"{MAX_LOSSES} workers, one after another, were lost while they ran this trial"
    if trial.transcript is not None:
        return TrialResult(trial, trial.transcript, scores=[], decision=Decision("errored", reason))
    transcript = Transcript(fault=Fault(kind="setup", message=reason))
    # What the lost attempts cost is unknown.
    transcript.usage.add_call(None)
    return TrialResult(trial, transcript, scores=[], decision=decide(transcript, []))
