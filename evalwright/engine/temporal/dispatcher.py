"""The server's side of batches: grouping a run's trials, and passing each group through Temporal."""

import functools
import statistics
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from temporalio.client import Client
from temporalio.service import RPCError

from evalwright.core.runs import PendingTrial
from evalwright.engine.temporal import messages, rpc
from evalwright.engine.temporal.messages import RunReference, TrialRequest, TrialResponse
from evalwright.engine.temporal.rpc import Handle, Route
from evalwright.engine.temporal.server_endpoint import WorkerEndpoint

BATCH_S = 0.2
"""How long the trials of a batch are expected to take, one after another. A longer trial goes alone."""
MAX_BATCH_TRIALS = 100
_MAX_BATCH_BYTES = 2**20
_DURATIONS_KEPT = 16
_SHRINK_FACTOR = 4
"""A trial that comes back from a batch goes in one that is this many times smaller."""
_BATCHES_PER_SLOT = 2
"""One runs and one is queued. The other trials wait here, where they can still be grouped."""
_MIN_BATCHES = 4
_STARTS_AT_ONCE = 16
_HEARTBEATS_PER_S = 50
_HEARTBEATS_PER_SILENCE = 4
_POLL_S = 0.1
_CANCEL_CHECK_S = 2
_CANCEL_WAIT_S = 10
"""How long a cancelled batch gets to report what was paid for."""


class Assignment:
    """A trial on its way to a worker and back. It can be submitted again once it is `settled`."""

    def __init__(self, trial: PendingTrial) -> None:
        self.trial = trial
        self.request = messages.pack(TrialRequest.of(trial))
        self.max_batch_trials = MAX_BATCH_TRIALS
        self.batch: Batch | None = None
        self.settled = anyio.Event()
        self.response: TrialResponse | None = None
        """None if no worker has answered for it."""
        self.error: Exception | None = None
        """Why its batch failed, if it did."""


@dataclass(eq=False)
class Batch:
    """Trials that go to one worker as one activity."""

    unsettled: dict[int, Assignment]
    """By their index in the batch."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    responses_read: int = 0


class Dispatcher:
    """Sends one run's trials to workers, in batches that are sized by how long its latest trials took."""

    def __init__(
        self, client: Client, workflow_queue: str, route: Route, reference: RunReference, endpoint: WorkerEndpoint
    ) -> None:
        self._client = client
        self._workflow_queue = workflow_queue
        self._route = route
        self._reference = reference
        self._endpoint = endpoint
        self._waiting: deque[Assignment] = deque()
        self._open_batches = 0
        self._changed = anyio.Event()
        self._starts = anyio.Semaphore(_STARTS_AT_ONCE)
        self._durations: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_DURATIONS_KEPT))
        """The seconds that the latest trials took, by variant."""

    def submit(self, assignment: Assignment) -> None:
        """Queue a trial. One that has come back goes first, since others may be waiting for its result."""
        if assignment.batch is None:
            self._waiting.append(assignment)
        else:
            self._waiting.appendleft(assignment)
        assignment.batch = None
        assignment.response = None
        assignment.error = None
        assignment.settled = anyio.Event()
        self._changed.set()

    async def withdraw(self, assignment: Assignment) -> None:
        """Cancel a trial, and wait a while for its worker's response. The rest of its batch comes back unfinished."""
        if assignment.batch is None:
            assignment.settled.set()
        elif not assignment.settled.is_set():
            assignment.batch.scope.cancel()
            with anyio.move_on_after(_CANCEL_WAIT_S, shield=True):
                await assignment.settled.wait()

    async def dispatch(self, group: TaskGroup) -> None:
        """Start batches in `group` as the workers have room for them, until cancelled."""
        while True:
            self._changed = anyio.Event()
            limit = max(_MIN_BATCHES, _BATCHES_PER_SLOT * self._endpoint.slots)
            while self._open_batches < limit and (batch := self._next_batch()):
                self._open_batches += 1
                group.start_soon(self._run_batch, batch)
            # A worker that joins makes room too.
            with anyio.move_on_after(_POLL_S if self._waiting else None):
                await self._changed.wait()

    def _next_batch(self) -> Batch | None:
        """Take as many waiting trials as fit in a batch. The first always fits."""
        batch = Batch({})
        expected_s = {variant: statistics.fmean(seconds) for variant, seconds in self._durations.items()}
        total_s = 0.0
        total_bytes = 0
        max_trials = MAX_BATCH_TRIALS
        while self._waiting:
            assignment = self._waiting[0]
            if not assignment.settled.is_set():
                size = len(batch.unsettled)
                total_s += expected_s.get(assignment.trial.variant, BATCH_S)
                total_bytes += len(assignment.request)
                max_trials = min(max_trials, assignment.max_batch_trials)
                if size and (total_s > BATCH_S or total_bytes > _MAX_BATCH_BYTES or size >= max_trials):
                    break
                batch.unsettled[size] = assignment
                assignment.batch = batch
            self._waiting.popleft()
        for assignment in batch.unsettled.values():
            assignment.max_batch_trials = len(batch.unsettled) // _SHRINK_FACTOR
        return batch if batch.unsettled else None

    async def _run_batch(self, batch: Batch) -> None:
        """Send a batch, and settle each of its trials. It never raises, since its task group serves other runs too."""
        error = None
        try:
            await self._send(batch)
        except Exception as caught:
            error = caught
        for assignment in batch.unsettled.values():
            assignment.error = error
            assignment.settled.set()
        batch.unsettled.clear()
        self._open_batches -= 1
        self._changed.set()

    async def _send(self, batch: Batch) -> None:
        pieces = await messages.split(b"".join(assignment.request for assignment in batch.unsettled.values()))
        name = f"{self._reference.run}/trial-{batch.unsettled[0].trial.number}/{rpc.new_id()[:8]}"
        read = functools.partial(self._read, batch)
        with self._endpoint.exchange(pieces, on_report=read) as payload, rpc.watch(name) as ended:
            details = {"parcel": payload, "heartbeat_s": self._heartbeat_s(), "followed": self._endpoint.is_followed}
            reference = self._reference.model_copy(update=details)
            async with self._starts:
                if batch.scope.cancel_called:
                    return
                handle = await rpc.start(
                    self._client,
                    server=self._workflow_queue,
                    route=self._route,
                    body=messages.pack(reference, pieces[0]),
                    name=name,
                    run=reference.run,
                )
            read(await self._endpoint.read_responses(await self._result(batch, handle, ended)))

    def _heartbeat_s(self) -> float:
        """The more batches are open, the rarer their heartbeats, since Temporal limits a namespace's requests."""
        wanted_s = max(self._reference.heartbeat_s, self._open_batches / _HEARTBEATS_PER_S)
        return min(wanted_s, self._reference.silence_s / _HEARTBEATS_PER_SILENCE, _CANCEL_WAIT_S / 2)

    async def _result(self, batch: Batch, handle: Handle, ended: anyio.Event) -> bytes:
        """Wait for a batch's result. A cancel is passed on to its worker, which still answers."""
        with batch.scope:
            return await rpc.result(handle, ended, check_every_s=self._reference.silence_s)
        # It may have ended just now.
        with suppress(RPCError):
            await handle.cancel(rpc_timeout=rpc.RPC_TIMEOUT)
        return await rpc.result(handle, ended, check_every_s=_CANCEL_CHECK_S)

    def _read(self, batch: Batch, responses: list[TrialResponse]) -> None:
        """Take in a worker's responses. It sends again those whose arrival it is unsure of, and they count once."""
        for response in responses:
            assignment = batch.unsettled.get(response.index)
            if assignment is None or response.sequence < batch.responses_read:
                continue
            batch.responses_read = response.sequence + 1
            self._endpoint.record_contact(response.worker, response.refusal)
            if response.call:
                self._endpoint.show_call(assignment.trial.number, response.call)
                continue
            if response.finished:
                self._durations[assignment.trial.variant].append(response.seconds)
            del batch.unsettled[response.index]
            assignment.response = response
            assignment.settled.set()
