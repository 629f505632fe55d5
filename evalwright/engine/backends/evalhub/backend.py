"""The EvalHub backend: submitting a run as a job, or finding the job that it has, and following that to its end."""

import os
import secrets
from contextlib import aclosing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, ClassVar

import anyio

from evalwright.core.errors import Refusal
from evalwright.core.notices import Notice
from evalwright.engine.backends.base import Job, JobPlan
from evalwright.engine.backends.evalhub import submission
from evalwright.engine.backends.evalhub.client import WHOLE_LOG, EvalHubClient, EvalHubError, JobState
from evalwright.engine.backends.evalhub.follower import SILENCE_S, Follower, cancel_job
from evalwright.engine.backends.evalhub.options import EvalHubOptions
from evalwright.engine.backends.evalhub.package import Package
from evalwright.engine.backends.evalhub.result_lines import JOB_FULL
from evalwright.engine.execute.stop_reasons import RunStopped
from evalwright.host import outputs, trust
from evalwright.host.project import Project
from evalwright.storage.sqlite.transactions import Tx

_CANCEL_S = 60
_RESUME_HINT = "Finished trials are kept, and resume_run submits the others."


class EvalHubBackend(EvalHubOptions):
    """Runs the trials as a job on an EvalHub server that has Evalwright's adapter, and brings every trial back.

    The job holds the tests, and the declared sources of the agents and graders. Keys, programs and packages are
    those of the job's own environment.
    """

    example: ClassVar = {"kind": "evalhub", "url": "https://evalhub.example.com", "token_env": "EVALHUB_TOKEN"}
    run_options: ClassVar = frozenset({
        "concurrency", "timeout_s", "retries", "max_cost_usd", "seeds", "max_steps",
        "reads", "allow_live_tools", "standings_every", "reuse",
    })  # fmt: skip
    has_own_keys: ClassVar = True
    grades_stored_transcripts: ClassVar = True

    def check_allowed(self) -> None:
        # A job is a process, and it carries the project's sources to another machine.
        trust.check_process()
        trust.check_variables(self.secret_names())

    async def check_ready(self, project: Project) -> None:
        async with aclosing(self.connect()) as client:
            await submission.find_benchmark(self, client)

    async def check_plan(self, tx: Tx, plan: JobPlan) -> None:
        await submission.check_package(self, await Package.read(tx, plan.run), plan.project)

    async def run(self, job: Job) -> None:
        """Follow the job that the run already has, if it has one, and then submit whatever is still pending.

        The run's state has the server's `url`, and the `name` and `id` of its latest job. The name is saved before the
        job is submitted, and `collected` once all of its results are stored.
        """
        async with aclosing(self.connect()) as client:
            if earlier := await _uncollected_job(client, job.state):
                stop_reason = await self._collect(client, job, earlier.id)
                # A resume overrules what stopped the job before it, and may have raised the budget since.
                if stop_reason and not earlier.has_ended and stop_reason.code != "budget":
                    raise RunStopped(stop_reason)
            while (pending := await job.count_pending()) and _is_wanted(job):
                job_id = await self._submit(client, job)
                if stop_reason := await self._collect(client, job, job_id):
                    raise RunStopped(stop_reason)
                if await job.count_pending() == pending and _is_wanted(job):
                    raise RunStopped(_job_notice("job_failed", job_id, "none of its results could be read."))

    async def cancel_left_job(self, project: Project, state: dict[str, Any]) -> None:
        if state.get("collected"):
            return
        async with aclosing(self.connect()) as client:
            left = await _uncollected_job(client, state)
            if left is None or left.has_ended:
                return
            # The log goes with the job, and has the trials that finished while nobody followed it.
            with suppress(EvalHubError):
                log = await client.log(left.id, WHOLE_LOG)
                with outputs.text_file(_saved_log(project, state)) as file:
                    file.write(log)
            await cancel_job(client, left.id)

    async def _submit(self, client: EvalHubClient, job: Job) -> str:
        name = f"evalwright-{job.plan.run.ref}-{secrets.token_hex(4)}"
        body = await submission.request_body(self, client, job, name)
        # A job whose id was never learnt could not be cancelled.
        with anyio.CancelScope(shield=True):
            await job.save_state({"url": client.url, "name": name})
            try:
                submitted = await client.submit(body)
            except EvalHubError as error:
                submitted = await _submitted_despite(error, client, name)
            await job.save_state(job.state | {"id": submitted.id})
        return submitted.id

    async def _collect(self, client: EvalHubClient, job: Job, job_id: str) -> Notice | None:
        """Store a job's results until it has ended, and return why the run must stop, if it must."""
        follower = Follower(client, job, job_id)
        saved_log = _saved_log(job.plan.project, job.state)
        state = None
        try:
            if saved_log.exists():
                await follower.add_text(saved_log.read_text(encoding="utf-8"))
            with anyio.move_on_after(self.timeout_s) as time_limit:
                state = await follower.follow(self.poll_interval_s)
            if state is None:
                await follower.cancel()
        except EvalHubError as error:
            raise Refusal(f"The job {job_id} may still be running, and resume_run follows it again. {error}") from None
        except anyio.get_cancelled_exc_class():
            if not job.is_interrupted:
                await _cancel_with_run(job, follower)
            raise
        await job.save_state(job.state | {"id": job_id, "collected": True})
        saved_log.unlink(missing_ok=True)
        if time_limit.cancelled_caught and follower.ending is None:
            text = f"it was cancelled after timeout_s, {self.timeout_s:g} s."
            return _job_notice("job_timeout", job_id, text + _last_output(follower))
        return _stop_reason(job, follower, state)


async def _submitted_despite(error: EvalHubError, client: EvalHubClient, name: str) -> JobState:
    """The job of a submission whose reply was lost. Any other error is raised again."""
    if not error.is_transient:
        raise error
    with suppress(EvalHubError):
        if found := await client.job_named(name):
            return found
    raise Refusal(f"{str(error).removesuffix('.')}. resume_run looks for the job {name}, and submits it if need be.")


async def _uncollected_job(client: EvalHubClient, state: dict[str, Any]) -> JobState | None:
    """The job that a run submitted and did not follow to its end, if the server has it."""
    if not state or state.get("collected"):
        return None
    if state["url"] != client.url:
        raise Refusal(f"the run's job is on {state['url']}, and its url now gives {client.url}. Set that back.")
    if "id" not in state:
        return await client.job_named(state["name"])
    try:
        return await client.job(state["id"])
    except EvalHubError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


async def _cancel_with_run(job: Job, follower: Follower) -> None:
    with anyio.CancelScope(shield=True):
        # This raises if another process has taken the run over, and with it the job.
        await job.save_state(job.state)
        cause = "it took too long."
        try:
            with anyio.move_on_after(_CANCEL_S):
                await follower.cancel()
                return
        except EvalHubError as error:
            cause = str(error)
        await job.warn("job_not_cancelled", f"The EvalHub job {follower.job_id} may still be running: {cause}")


def _stop_reason(job: Job, follower: Follower, state: JobState | None) -> Notice | None:
    """Why the run cannot go on after this job. There is none if it completed, was full or spent the budget."""
    if ending := follower.ending:
        spent_budget = ending.code == "budget" and not _is_wanted(job)
        if ending.status == "completed" or ending.code == JOB_FULL or spent_budget:
            return None
        reason = (ending.reason or ending.status).removesuffix(".")
        return _job_notice(ending.code or "job_failed", follower.job_id, f"{reason}.")
    if state is None:
        text = f"its adapter printed nothing for {SILENCE_S} s, so it was cancelled."
    elif state.state == "completed":
        text = "it completed without results. Check that the provider runs `evalwright evalhub-adapter`."
    else:
        text = f"it is {state.state}: {state.message.removesuffix('.')}."
    return _job_notice("job_failed", follower.job_id, text + _last_output(follower))


def _last_output(follower: Follower) -> str:
    # An error could quote a held-out test.
    if not follower.log.last_output or os.environ.get(submission.HOLDOUT_VARIABLE):
        return ""
    return f" Its log ends with: {follower.log.last_output}."


def _job_notice(code: str, job_id: str, text: str) -> Notice:
    return Notice(code, f"the EvalHub job {job_id}: {text} {_RESUME_HINT}")


def _is_wanted(job: Job) -> bool:
    return any(job.wants(number) for number in range(len(job.plan.variants)))


def _saved_log(project: Project, state: dict[str, Any]) -> Path:
    """Where the log of a job is kept between a cancel that nobody followed and the next resume."""
    return project.logs / f"{Path(state['name']).name}.log"
