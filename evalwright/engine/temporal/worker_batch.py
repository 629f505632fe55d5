"""A worker's side of a batch: the trials that wait, and the responses that the server has yet to get."""

import json
from collections import deque
from contextlib import suppress
from typing import Any

import anyio

from evalwright.core.runs import PendingTrial
from evalwright.engine.temporal import messages, rpc
from evalwright.engine.temporal.messages import ObservedCall, TrialRequest, TrialResponse
from evalwright.engine.temporal.rpc import NoResponse
from evalwright.engine.temporal.server_client import ServerClient

REPORT_EVERY_S = 0.5


class WorkerBatch:
    """The trials of one activity, which run one after another in one of the worker's slots.

    Most batches end soon, and their responses are the activity's result. One that does not reports early, so that a
    long trial holds up neither the results before it nor the trials after it.
    """

    def __init__(self, server: ServerClient, key: str, worker: str) -> None:
        self.unsent: list[TrialResponse] = []
        self._server = server
        self._key = key
        self._worker = worker
        self._waiting: deque[tuple[int, PendingTrial]] = deque()
        self._responses = 0

    def load(self, body: bytes) -> None:
        trials = [request.trial() for request in messages.unpack_all(TrialRequest, body)]
        self._waiting.extend(enumerate(trials))

    def next(self) -> tuple[int, PendingTrial] | None:
        """The next trial to run, and its index in the batch."""
        return self._waiting.popleft() if self._waiting else None

    def respond(self, index: int, **fields: Any) -> None:
        self.unsent.append(TrialResponse(worker=self._worker, index=index, sequence=self._responses, **fields))
        self._responses += 1

    async def report_progress(self) -> None:
        """Every so often, hand back the trials that have not started, and send the responses so far."""
        while True:
            await anyio.sleep(REPORT_EVERY_S)
            while self._waiting:
                index, _ = self._waiting.popleft()
                self.respond(index)
            if responses := list(self.unsent):
                with suppress(NoResponse):
                    first_piece = await self._server.deliver(rpc.new_id(), messages.pack_all(responses))
                    await self._server.ask("report", first_piece, key=self._key)
                    del self.unsent[: len(responses)]


class CallRelay:
    """The `CallSink` of a run on a worker. It adds each call to the responses of its trial's batch."""

    def __init__(self) -> None:
        self.is_followed = False
        self.running: dict[int, tuple[WorkerBatch, int]] = {}
        """The batch and the index of each trial in flight, by its number."""

    def send(self, trial: int, type_: str, fields: dict[str, Any]) -> None:
        if trial in self.running:
            batch, index = self.running[trial]
            batch.respond(index, call=ObservedCall(type=type_, fields_json=json.dumps(fields)))
