"""Following one job: reading its results as they come, until it ends or is cancelled."""

import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus

import anyio

from evalwright.core.text import tail
from evalwright.engine.backends.base import Job
from evalwright.engine.backends.evalhub import result_lines
from evalwright.engine.backends.evalhub.client import WHOLE_LOG, EvalHubClient, EvalHubError, JobState
from evalwright.engine.backends.evalhub.reporter import HEARTBEAT_S
from evalwright.engine.backends.evalhub.result_lines import ARTIFACT, JobEnding, Line, LineReader
from evalwright.engine.execute.remote_results import NumberedResult

SILENCE_S = 6 * HEARTBEAT_S
"""How long a started adapter may print nothing, or the server give no answer, before it is taken for dead."""
_FEW_LINES = 20
_OUTPUT_CHARS = 250


class JobLog:
    """A job's log. EvalHub gives only its last lines or its first 50 MiB, and a long tail is slow to get."""

    def __init__(self, client: EvalHubClient, job_id: str) -> None:
        self._client = client
        self._job_id = job_id
        self.end = ""
        """Its last lines, as they were at the latest read."""
        self.error: EvalHubError | None = None
        """Why the latest read failed, if it did. A job that has not started may have no log."""

    async def lines(self, count: int) -> list[Line]:
        try:
            text = await self._client.log(self._job_id, count)
        except EvalHubError as error:
            self.error = error
            return []
        self.error = None
        if count == _FEW_LINES and text.strip():
            self.end = text
        return result_lines.parse(text)

    @property
    def last_output(self) -> str:
        """The end of what the job printed besides results, such as an error."""
        others = [line for line in self.end.splitlines() if not line.startswith(result_lines.PREFIX)]
        return self._client.shown(tail("\n".join(others), _OUTPUT_CHARS))


class Follower:
    """Stores the results of one of EvalHub's jobs in a run. Reading a job again from its start stores nothing twice."""

    def __init__(self, client: EvalHubClient, job: Job, job_id: str) -> None:
        self.job_id = job_id
        self.log = JobLog(client, job_id)
        self.ending: JobEnding | None = None
        """How the adapter said that the run ended."""
        self._client = client
        self._job = job
        self._reader = LineReader()

    async def follow(self, poll_interval_s: float) -> JobState | None:
        """Return the job once it has ended, or None if its adapter has fallen silent."""
        answered_at = printed_at = time.monotonic()
        while True:
            log_end = self.log.end
            await self.read_log()
            has_printed = self.log.end != log_end
            # Only a log that can be read, and has begun, shows that an adapter is silent.
            if has_printed or self.log.error or not self.log.end:
                printed_at = time.monotonic()
            # The job's record has its whole package in it, so it is not fetched while results are coming.
            if self.ending or not has_printed:
                try:
                    state = await self._client.job(self.job_id)
                except EvalHubError as error:
                    if not error.is_transient or time.monotonic() - answered_at > SILENCE_S:
                        raise
                    await anyio.sleep(poll_interval_s)
                    continue
                if state.has_ended:
                    await self.add_text(str(state.artifacts.get(ARTIFACT, "")))
                    await self.read_log(is_last_read=True)
                    return state
            answered_at = time.monotonic()
            if time.monotonic() - printed_at > SILENCE_S:
                return None
            await anyio.sleep(poll_interval_s)

    async def read_log(self, *, is_last_read: bool = False) -> None:
        """Store the results that the log has gained."""
        log_end = self.log.end
        lines = await self.log.lines(_FEW_LINES)
        if self.log.end == log_end and not is_last_read:
            return
        # Other output, such as a traceback, may have pushed all results out of the last lines.
        if not lines or self._reader.lacks_lines_before(lines[0]):
            await self._add(await self.log.lines(WHOLE_LOG))
        await self._add(lines)

    async def add_text(self, text: str) -> None:
        """Store the results in a copy of some of the log."""
        await self._add(result_lines.parse(text))

    async def cancel(self) -> None:
        """Stop the job. Its log goes with it, so that is read first."""
        await self.read_log(is_last_read=True)
        await cancel_job(self._client, self.job_id)

    async def _add(self, lines: Iterable[Line]) -> None:
        # A batch is given only once, so a cancel must not come between reading it and storing it.
        with anyio.CancelScope(shield=True):
            for batch_id, batch in self._reader.add(lines):
                self.ending = batch.ending or self.ending
                await self._charge(batch_id, [item for item in batch.results if item.result.abandoned])
                await self._job.deliver_graded([item for item in batch.results if not item.result.abandoned])

    async def _charge(self, batch_id: str, abandoned: list[NumberedResult]) -> None:
        """Count what abandoned attempts used. Their trials stay pending, so only the run's state shows that it was."""
        charged = self._job.state.get("charged", [])
        if abandoned and batch_id not in charged:
            await self._job.save_state(self._job.state | {"charged": [*charged, batch_id]})
            await self._job.deliver_graded(abandoned)


async def cancel_job(client: EvalHubClient, job_id: str) -> None:
    """Cancel a job, unless it has ended or is gone."""
    try:
        await client.cancel(job_id)
    except EvalHubError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return
        with suppress(EvalHubError):
            if (await client.job(job_id)).has_ended:
                return
        raise
