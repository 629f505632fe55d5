"""The adapter's side of a job: reading its spec, and reporting its results to EvalHub."""

import json
import logging
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import anyio
from pydantic import Field, ValidationError

from evalwright.core.errors import Refusal
from evalwright.core.messages import Record
from evalwright.core.runs import TrialResult
from evalwright.core.spec import explain
from evalwright.engine.backends.evalhub.client import MAX_BODY_BYTES, EvalHubClient, EvalHubError
from evalwright.engine.backends.evalhub.result_lines import ARTIFACT, JOB_FULL, Batch, JobEnding, LineWriter
from evalwright.engine.execute.remote_results import NumberedResult

HEARTBEAT_S = 20
"""The longest that a live adapter prints nothing."""
_PRINT_EVERY_S = 0.5
_ARTIFACT_BYTES = MAX_BODY_BYTES - 2**19
"""This leaves room for the metrics."""
_FULL_BYTES = 6 * 2**20
"""This leaves room for the trials in flight."""
_BATCH_BYTES = 2**20
_RETRY_PAUSES_S = (1, 2, 4, 8, 15, 30, 60)
_TRIES_AT_EACH_SIZE = 2
_RUNNING = {"status": "running"}

log = logging.getLogger(__name__)


class JobSpec(Record):
    """What EvalHub tells an adapter."""

    id: str
    provider_id: str
    benchmark_id: str
    benchmark_index: int = 0
    callback_url: str
    tenant: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise Refusal(
                f"cannot read the job's spec {path}: {error.strerror}. EvalHub starts this command."
            ) from None
        except ValidationError as error:
            raise Refusal(f"{path} is not the spec of an EvalHub job: {explain(error)}") from None


class Reporter:
    """Prints a job's results as they come, and posts its first and last events."""

    def __init__(self, spec: JobSpec, client: EvalHubClient) -> None:
        self._spec = spec
        self._client = client
        self._writer = LineWriter()
        self._unprinted: list[NumberedResult] = []
        self._unprinted_bytes = 0
        self._printed_at = time.monotonic()
        self._first_lines: list[str] = []
        """As many as fit in the last event. The later ones are the likeliest to be still in the log."""
        self._printed_bytes = 0

    def add(self, results: Sequence[TrialResult]) -> None:
        for numbered in map(NumberedResult.of, results):
            self._unprinted.append(numbered)
            self._unprinted_bytes += len(numbered.to_json())
            if self._unprinted_bytes > _BATCH_BYTES:
                self._print()

    @property
    def is_full(self) -> bool:
        """Whether the job should start no more trials."""
        return self._printed_bytes > _FULL_BYTES

    async def start(self) -> None:
        self._print()
        await self._post_patiently(_RUNNING)

    async def keep_printing(self) -> None:
        while True:
            await anyio.sleep(_PRINT_EVERY_S)
            if self._unprinted or time.monotonic() - self._printed_at > HEARTBEAT_S:
                self._print()

    async def finish(self, ending: JobEnding, metrics: dict[str, float]) -> None:
        """Report the end. The job has failed unless the run is completed, or goes on in another job."""
        self._print()
        last_lines = self._print(ending)
        event: dict[str, Any] = {"status": "completed", "metrics": metrics}
        if ending.status != "completed" and ending.code != JOB_FULL:
            event["status"] = "failed"
            event["error_message"] = {"message": ending.reason or ending.status, "message_code": "run_stopped"}
        lines = self._first_lines
        while lines and not await self._post_if_small_enough(event | _artifacts([*lines, *last_lines])):
            lines = lines[: len(lines) // 2]
        if not lines:
            await self._post_patiently(event | _artifacts(last_lines))

    def _print(self, ending: JobEnding | None = None) -> list[str]:
        lines = self._writer.lines_of(Batch(results=self._unprinted, ending=ending))
        self._unprinted = []
        self._unprinted_bytes = 0
        self._printed_at = time.monotonic()
        for line in lines:
            print(line, flush=True)
            self._printed_bytes += len(line) + len(r"\n")
            if self._printed_bytes <= _ARTIFACT_BYTES and ending is None:
                self._first_lines.append(line)
        return lines

    async def _post_if_small_enough(self, fields: dict[str, Any]) -> bool:
        """Post an event that may be too large, since an operator or a proxy can lower the limit."""
        for _ in range(_TRIES_AT_EACH_SIZE):
            try:
                await self._post(fields)
                return True
            except EvalHubError as error:
                if error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    return False
                if not error.is_transient:
                    raise
            # A server may also hang up on a large body. Waiting for it to take a small one rules out an outage.
            await self._post_patiently(_RUNNING)
        return False

    async def _post_patiently(self, fields: dict[str, Any]) -> None:
        for pause_s in _RETRY_PAUSES_S:
            try:
                await self._post(fields)
                return
            except EvalHubError as error:
                if not error.is_transient:
                    raise
                log.warning("%s", error)
            await anyio.sleep(pause_s)
        await self._post(fields)

    async def _post(self, fields: dict[str, Any]) -> None:
        spec = self._spec
        event = {"provider_id": spec.provider_id, "id": spec.benchmark_id, "benchmark_index": spec.benchmark_index}
        await self._client.post_event(spec.id, json.dumps({"benchmark_status_event": event | fields}).encode())


def _artifacts(lines: list[str]) -> dict[str, Any]:
    return {"artifacts": {ARTIFACT: "\n".join(lines)}}
