"""Running a job's trials on Harbor: one Harbor job for each variant, one after another."""

import re
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from evalwright.agents.harbor import HarborAgent
from evalwright.core.errors import Refusal
from evalwright.core.messages import Record
from evalwright.core.runs import PendingTrial
from evalwright.core.text import clip
from evalwright.engine.backends.base import Job
from evalwright.engine.backends.harbor import masking
from evalwright.engine.backends.harbor.job_folder import JobFolder
from evalwright.engine.backends.harbor.options import HarborOptions
from evalwright.engine.backends.harbor.packages import Packages
from evalwright.engine.backends.harbor.program import HarborProgram
from evalwright.formats.harbor.tasks import slug
from evalwright.host.checkout import Checkout
from evalwright.host.processes import Child, describe_exit
from evalwright.host.resources import Resources
from evalwright.host.secrets import Masker

_POLL_S = 0.25
_STOP_GRACE_S = 30
"""How long Harbor has to remove its containers."""
_OUTPUT_BYTES = 8_000
_LINES_QUOTED = 3
_QUOTED_CHARS = 700


class _State(Record):
    """What a run remembers of its Harbor jobs."""

    jobs: int = 0
    """How many were started. The number is in the name of each one's folder."""
    unread_variant: int | None = None
    """The variant of the last, while its folder may hold results that are not stored. Only a kill leaves it set."""


class HarborJobs:
    """Runs the Harbor jobs of one `Job`, and delivers their results."""

    def __init__(self, options: HarborOptions, job: Job, resources: Resources) -> None:
        self._options = options
        self._job = job
        self._resources = resources
        self._state = _State.model_validate(job.state)
        self._packages = Packages(options, job.plan)

    async def run(self) -> None:
        await self._recover()
        if not self._job.waiting:
            return
        scratch = await self._resources.scratch_folder("harbor-", self._job.plan.project.scratch)
        packages = scratch / "tasks"
        packages.mkdir()
        await self._packages.provide(packages, is_first_job=self._state.jobs == 0)
        for variant in sorted({trial.variant for trial in self._job.waiting}):
            if self._job.wants(variant):
                await self._run_variant(variant, packages=packages, scratch=scratch)

    async def _recover(self) -> None:
        """Deliver the trials that had ended, unseen, when the run's process was killed."""
        if self._state.unread_variant is None:
            return
        folder = self._last_folder(self._state.unread_variant)
        await self._deliver(folder, folder.ended(), is_running=False)
        await self._mask(folder)
        await self._save(unread_variant=None)

    async def _run_variant(self, number: int, *, packages: Path, scratch: Path) -> None:
        plan = self._job.plan
        agent = HarborAgent.parse(plan.variants[number].spec)
        checkout = await self._resources.checkout(plan.variants[number].sources)
        await to_thread.run_sync(self._packages.write_instructions, packages, agent)
        self._state.jobs += 1
        await self._save(unread_variant=number)
        folder = self._last_folder(number)
        program = HarborProgram(self._options, plan.run.settings, agent, checkout)
        child = await program.start(self._waiting(number), job_folder=folder.path, packages=packages, scratch=scratch)
        try:
            output = await self._follow(child, folder, checkout, number)
        finally:
            with anyio.CancelScope(shield=True):
                await self._end(child, folder, checkout)
        if output is not None and child.exit_code and self._waiting(number):
            raise Refusal(self._failure(child, output, agent))

    async def _follow(self, child: Child, folder: JobFolder, checkout: Checkout, variant: int) -> bytes | None:
        """Deliver results until Harbor exits, and return the end of its output. None if it is to be stopped."""
        output = b""
        while child.exit_code is None:
            await anyio.sleep(_POLL_S)
            output = (output + child.take_stdout())[-_OUTPUT_BYTES:]
            ended = await to_thread.run_sync(folder.ended)
            await checkout.confirm_unchanged()
            await self._deliver(folder, ended, is_running=True)
            if self._waiting(variant) and not self._job.wants(variant):
                return None
        return output + await child.read_all()

    async def _end(self, child: Child, folder: JobFolder, checkout: Checkout) -> None:
        """Stop Harbor if it is still running, and deliver what it had finished by then."""
        # The signal reaches agents too, so a trial that ends after it may look like the agent's own crash.
        ended = folder.ended()
        try:
            checkout.check_unchanged()
            await self._deliver(folder, ended, is_running=child.exit_code is None)
        finally:
            try:
                await self._save(unread_variant=None)
            finally:
                await child.stop(_STOP_GRACE_S)
            await self._count_stopped(folder)
            await self._mask(folder)

    async def _deliver(self, folder: JobFolder, ended: list[Path], *, is_running: bool) -> None:
        for path in ended:
            # Once it is read, a result is not offered again, so a cancel must not come between the two steps.
            with anyio.CancelScope(shield=True):
                found = await to_thread.run_sync(partial(folder.read, path, is_running=is_running))
                if found is None:
                    continue
                trial, result = found
                await self._job.deliver(trial.number, result.transcript, result.scores)

    async def _count_stopped(self, folder: JobFolder) -> None:
        """Count what the trials that were stopped are known to have used."""
        for path in folder.ended():
            if found := await to_thread.run_sync(partial(folder.read, path, is_running=False)):
                trial, result = found
                if result.transcript.usage.known_cost_usd or result.transcript.usage.total_tokens:
                    await self._job.abandon(trial.number, result.transcript)

    async def _mask(self, folder: JobFolder) -> None:
        """Mask the logs of a job that has ended. Harbor itself masks only some of the keys that it was given."""
        one_of_each = {(trial.variant, trial.position): trial for trial in self._job.plan.trials}
        masker = self._job.masker(one_of_each.values())
        await to_thread.run_sync(masking.mask_files, folder.path, masker)

    def _failure(self, child: Child, output: bytes, agent: HarborAgent) -> str:
        """Why Harbor gave up. It prints its refusals on stdout, and its crashes on stderr."""
        stderr = child.take_stderr()
        if "Traceback" in stderr:
            lines = stderr.strip().splitlines()[-1:]
        else:
            lines = f"{stderr}\n{output.decode(errors='replace')}".strip().splitlines()[-_LINES_QUOTED:]
        said = Masker(agent.secret_names()).text(" ".join(" ".join(lines).split()))
        for trial in self._job.plan.trials:
            if trial.test.holdout:
                # The name of a trial's folder has only the start of its package's.
                name = slug(trial.test.name)
                said = re.sub(rf"{re.escape(name[:32].rstrip('-'))}[\w-]*", "(held out)", said)
        return f"Harbor ended with {describe_exit(child.exit_code, '')}: {clip(said, _QUOTED_CHARS)}".rstrip(": ")

    def _waiting(self, variant: int) -> list[PendingTrial]:
        return [trial for trial in self._job.waiting if trial.variant == variant]

    def _last_folder(self, variant: int) -> JobFolder:
        plan = self._job.plan
        path = self._options.jobs_folder(plan.project) / f"{plan.run.ref}-{self._state.jobs}"
        return JobFolder(path, self._waiting(variant))

    async def _save(self, *, unread_variant: int | None) -> None:
        self._state.unread_variant = unread_variant
        await self._job.save_state(self._state.model_dump())
