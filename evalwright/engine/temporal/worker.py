"""A worker process: it takes trials off the queue, for any number of runs and servers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

import anyio
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import Worker

from evalwright.engine.temporal import messages, rpc
from evalwright.engine.temporal.messages import Permissions, RunReference
from evalwright.engine.temporal.options import Cluster
from evalwright.engine.temporal.rpc import NoResponse
from evalwright.engine.temporal.server_client import ServerClient
from evalwright.engine.temporal.worker_session import WorkerSession
from evalwright.host.project import Project

_REFUSAL_DELAY_S = 0.5


class TrialWorker:
    """The two activities that a worker serves, and its session for each run that it has met."""

    def __init__(
        self, client: Client, project: Project, permissions: Permissions | None, group: TaskGroup, slots: int = 1
    ) -> None:
        self._client = client
        self._project = project
        self._permissions = permissions
        self._group = group
        self._slots = slots
        self._sessions: dict[str, WorkerSession] = {}

    @activity.defn(name="invite")
    async def invite(self, body: bytes) -> bytes:
        """Open a session for a run. It tells the server that this worker is there, and whether it can take the run."""
        reference, _ = messages.unpack(RunReference, body)
        self._session(reference)
        return b""

    @activity.defn(name="trial")
    async def trial(self, body: bytes) -> bytes:
        """Run a batch of trials, and send heartbeats until it ends."""
        reference, first_piece = messages.unpack(RunReference, body)
        # Temporal cancels the asyncio way, which would cut through the shields around a trial's cleanup.
        # So the batch has a task of its own, and a cancel reaches it through an anyio scope.
        scope = anyio.CancelScope()
        task = asyncio.create_task(self._run_batch(reference, first_piece, scope))
        while not task.done():
            activity.heartbeat()
            try:
                await asyncio.wait([task], timeout=reference.heartbeat_s)
            except asyncio.CancelledError:
                scope.cancel()
        try:
            return task.result()
        except NoResponse:
            raise ApplicationError("the server did not answer", category=ApplicationErrorCategory.BENIGN) from None

    async def _run_batch(self, reference: RunReference, first_piece: bytes, scope: anyio.CancelScope) -> bytes:
        session = self._session(reference)
        info = activity.info()
        time_in_queue = info.started_time - info.scheduled_time
        session.record_contact(seconds_ago=time_in_queue.total_seconds())
        responses = await session.run(reference, first_piece, scope)
        any_finished = any(response.finished for response in responses)
        if session.server_lost and not any_finished:
            # Its workflow ran in the server, so nobody else would close it.
            await self._terminate_workflow(info.workflow_id or "")
            raise NoResponse
        if not any_finished and not scope.cancel_called:
            # A worker that refuses at once would take every trial before a busy one that fits could.
            await anyio.sleep(_REFUSAL_DELAY_S)
        return await session.server.deliver(rpc.new_id(), messages.pack_all(responses))

    async def _terminate_workflow(self, workflow_id: str) -> None:
        with suppress(RPCError):
            handle = self._client.get_workflow_handle(workflow_id)
            await handle.terminate(reason="the server is gone", rpc_timeout=rpc.RPC_TIMEOUT)

    def _session(self, reference: RunReference) -> WorkerSession:
        """This worker's session for a run, which is started if there is none."""
        if reference.run not in self._sessions:
            name = self._client.identity
            session = WorkerSession(
                self._project,
                server=ServerClient(self._client, reference, worker=name),
                reference=reference,
                worker=name,
                permissions=self._permissions,
                slots=self._slots,
            )
            self._sessions[reference.run] = session
            self._group.start_soon(self._serve_session, reference, session)
        return self._sessions[reference.run]

    async def _serve_session(self, reference: RunReference, session: WorkerSession) -> None:
        await session.serve()
        # It is remembered for a while, so that the trials which a dead server left queued are dropped at once.
        await anyio.sleep(reference.silence_s / 2)
        del self._sessions[reference.run]


async def work(
    project: Project,
    cluster: Cluster,
    *,
    slots: int,
    grace_s: float,
    permissions: Permissions | None,
    until: Callable[[], Awaitable[None]],
) -> None:
    """Take trials from the task queue, `slots` at a time.

    Once `until` returns, trials in flight get `grace_s` to finish, and are then handed back.
    """
    client = await rpc.connect(cluster)
    async with anyio.create_task_group() as group:
        worker = TrialWorker(client, project, permissions=permissions, group=group, slots=slots)
        trial_poller = Worker(
            client,
            task_queue=cluster.task_queue,
            activities=[worker.trial],
            max_concurrent_activities=slots,
            # A cancel arrives as the answer to a heartbeat.
            max_heartbeat_throttle_interval=timedelta(seconds=1),
            graceful_shutdown_timeout=timedelta(seconds=grace_s),
        )
        async with trial_poller, Worker(client, task_queue=cluster.invitations, activities=[worker.invite]):
            await until()
        group.cancel_scope.cancel()
