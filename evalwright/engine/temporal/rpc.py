"""Remote calls between a server and its workers, carried by Temporal.

Each call is a workflow of its own with one activity, so no history grows with the size of a run.
"""

import asyncio
import functools
import logging
import os
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import anyio
from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, TLSConfig, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from evalwright.core.errors import Refusal
from evalwright.core.text import clip
from evalwright.engine.temporal.options import Cluster

TRIAL_TIMEOUT_S = 7 * 24 * 3600
"""Temporal wants a limit on every activity. A trial's real limits are those of the run."""
RPC_TIMEOUT_S = 10
"""For one request to Temporal itself."""
RPC_TIMEOUT = timedelta(seconds=RPC_TIMEOUT_S)

_watchers: dict[str, Callable[[], object]] = {}
"""What to call when a workflow of this process ends, by the name of its call."""


class NoResponse(Exception):
    """A call failed or timed out, on the other side or in Temporal."""


@dataclass
class Route:
    """Where a call goes, and how long it may take."""

    activity: str
    queue: str
    timeout_s: float
    heartbeat_s: float | None = None


@workflow.defn(name="evalwright", sandboxed=False)
class RpcWorkflow:
    """Runs one activity, once, and returns its result."""

    @workflow.run
    async def run(self, route: Route, body: bytes) -> bytes:
        running = workflow.start_activity(
            route.activity,
            body,
            task_queue=route.queue,
            result_type=bytes,
            start_to_close_timeout=timedelta(seconds=route.timeout_s),
            heartbeat_timeout=timedelta(seconds=route.heartbeat_s) if route.heartbeat_s else None,
            # A repeat costs money, so the server decides on it.
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            answer = await _answer_despite_cancel(running)
        except ActivityError:
            _tell_watcher()
            raise
        # This is not in a `finally`, which would also run when the workflow is dropped from the cache.
        _tell_watcher()
        return answer


async def _answer_despite_cancel(running: workflow.ActivityHandle[bytes]) -> bytes:
    """An activity's result. A cancel is passed on only if it is still running, or the SDK would drop that result."""
    try:
        await workflow.wait_condition(running.done)
    except asyncio.CancelledError:
        # A condition is checked only once every task has taken in what arrived together with the cancel.
        await workflow.wait_condition(lambda: True)
        if not running.done():
            running.cancel()
    return await running


def _tell_watcher() -> None:
    name = workflow.info().workflow_id.removeprefix("evalwright/").rpartition("/")[0]
    if watcher := _watchers.get(name):
        watcher()


Handle = WorkflowHandle[RpcWorkflow, bytes]


def new_id() -> str:
    return uuid.uuid4().hex


@functools.cache
def _runtime() -> Runtime:
    """A runtime that logs through Python. By default Temporal's core logs to stdout, which may be carrying MCP."""
    logs = LoggingConfig(filter="ERROR", forwarding=LogForwardingConfig(logging.getLogger(__name__)))
    return Runtime(telemetry=TelemetryConfig(logging=logs))


async def connect(cluster: Cluster) -> Client:
    """Connect to Temporal, and refuse unless the namespace can be used."""
    tls = TLSConfig(server_root_ca_cert=cluster.ca, client_cert=cluster.cert, client_private_key=cluster.key)
    try:
        with anyio.fail_after(RPC_TIMEOUT_S):
            client = await Client.connect(
                cluster.address,
                namespace=cluster.namespace,
                api_key=cluster.api_key,
                tls=tls if cluster.tls else False,
                runtime=_runtime(),
                # A restarted container has its old pid and name, but is another worker.
                identity=f"{os.getpid()}@{socket.gethostname()}/{new_id()[:4]}",
            )
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=cluster.namespace))
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        cause = clip(str(error), 300) or f"no answer within {RPC_TIMEOUT_S} s"
        raise Refusal(f"cannot use Temporal at {cluster.address}, namespace {cluster.namespace}: {cause}") from None
    return client


async def start(client: Client, server: str, route: Route, body: bytes, name: str, run: str | None = None) -> Handle:
    """Start a call, without waiting for its result.

    Its workflow runs in the server, on the task queue `server`, so a worker's death never holds one up.
    """
    return await client.start_workflow(
        RpcWorkflow.run,
        args=[route, body],
        id=f"evalwright/{name}/{new_id()}",
        task_queue=server,
        execution_timeout=timedelta(seconds=route.timeout_s),
        rpc_timeout=RPC_TIMEOUT,
        # The activity inherits this, so that runs take turns at the workers.
        priority=Priority(fairness_key=run),
    )


@contextmanager
def watch(name: str) -> Iterator[anyio.Event]:
    """An event that is set when the activity of the call with this name ends. Its workflow must run in this process."""
    ended = anyio.Event()
    # Workflows run in threads.
    _watchers[name] = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, ended.set)
    try:
        yield ended
    finally:
        del _watchers[name]


async def result(handle: Handle, ended: anyio.Event, check_every_s: float) -> bytes:
    """The result of a long call, with `ended` from `watch`.

    It is asked for only once it is there, since Temporal limits how many requests of a namespace may wait at once.
    """
    while True:
        with anyio.move_on_after(check_every_s):
            await ended.wait()
        # A workflow that is terminated runs no more code, so it sets no event.
        if ended.is_set() or (await handle.describe(rpc_timeout=RPC_TIMEOUT)).status != WorkflowExecutionStatus.RUNNING:
            return await handle.result()


async def call(client: Client, server: str, route: Route, body: bytes) -> bytes:
    """Make a call, and return its result. Any failure is raised as NoResponse."""
    try:
        with anyio.fail_after(route.timeout_s):
            handle = await start(client, server, route=route, body=body, name=route.activity)
            return await handle.result()
    except (WorkflowFailureError, RPCError, TimeoutError) as error:
        raise NoResponse(str(error)) from error
