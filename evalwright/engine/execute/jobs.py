"""A job: the trials that a run hands to its backend at one time, and the way back for their results."""

import dataclasses
import functools
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import anyio

from evalwright.agents import parse_agent, trial_runner
from evalwright.core.notices import Notice
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.scores import Decision, Score
from evalwright.core.transcript import Fault, Transcript, Usage
from evalwright.engine.execute.executor import LocalExecutor
from evalwright.engine.execute.remote_results import NumberedResult
from evalwright.engine.execute.stop_reasons import LeaseLost
from evalwright.engine.execute.trial_queue import PAGE_SIZE
from evalwright.engine.library.frozen_graders import Grading
from evalwright.host.project import Project
from evalwright.host.resources import LoadContents
from evalwright.host.secrets import Masker
from evalwright.storage import blobs, plans, run_totals, runs, trials
from evalwright.storage.database import Database
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx


@dataclass(frozen=True)
class JobPlan:
    """What a backend is asked to run."""

    project: Project
    run: Run
    variants: list[Variant]
    """All of the run's, so that a trial's `variant` is an index."""
    trials: list[PendingTrial]
    """Those that need their agent called, in planned order. Each test has its name."""
    test_versions: dict[int, int]
    """The version number of each test, by its position."""
    load_contents: LoadContents
    """Gives the bytes of source and workspace files, by their hashes."""

    @classmethod
    async def read(cls, tx: Tx, project: Project, run: Run, load_contents: LoadContents | None = None) -> "JobPlan":
        """The job that a run needs now. Without `load_contents`, it is usable only while the transaction lasts."""
        labels = await plans.test_labels(tx, run)
        tests = {}
        to_call = []
        last_number = 0
        while page := await trials.pending(tx, run, last_number, PAGE_SIZE):
            last_number = page[-1].number
            for trial in page:
                may_call = run.reruns(trial.variant) if trial.rerun else run.calls(trial.variant)
                if trial.transcript is not None or not may_call:
                    continue
                if trial.position not in tests:
                    tests[trial.position] = trial.test.model_copy(update={"name": labels[trial.position].name})
                to_call.append(dataclasses.replace(trial, test=tests[trial.position]))
        return cls(
            project=project,
            run=run,
            variants=await runs.variants(tx, run),
            trials=to_call,
            test_versions={position: label.version for position, label in labels.items()},
            load_contents=load_contents or functools.partial(blobs.get, tx),
        )


class JobOwner(Protocol):
    """The driver of a run, as its jobs see it."""

    @property
    def is_interrupted(self) -> bool:
        """Whether the run is ending only because this process is."""

    def wants(self, variant: int) -> bool:
        """Whether the budget and the variant's streak of errors allow more of its trials."""

    async def record(self, result: TrialResult) -> None:
        """Count a result, and store it."""


class Job:
    """What a backend works with while it runs: the `plan`, and the calls that report back.

    Results can come in any order, and several tasks may report at once.
    """

    def __init__(
        self, plan: JobPlan, *, db: Database, owner: JobOwner, lease_owner: str, executor: LocalExecutor
    ) -> None:
        self.plan = plan
        self.state: dict[str, Any] = plan.run.settings.backend_state or {}
        """What `save_state` was last given in this run, also before a resume."""
        self._db = db
        self._owner = owner
        self._lease_owner = lease_owner
        self._executor = executor
        self._waiting = {trial.number: trial for trial in plan.trials}
        self._secret_names: list[str] = []

    @property
    def waiting(self) -> list[PendingTrial]:
        """The trials that have no result yet."""
        return list(self._waiting.values())

    @property
    def is_interrupted(self) -> bool:
        """Whether the server is shutting down, as opposed to a cancel. A remote job can then be left for a resume."""
        return self._owner.is_interrupted

    def wants(self, variant: int) -> bool:
        """False once the budget is spent or the variant keeps erroring. Its trials should then be stopped."""
        return self._owner.wants(variant)

    def mask(self, names: Iterable[str]) -> None:
        """Mask these environment variables in all results, besides the secrets of the agents, tests and graders."""
        self._secret_names += names

    async def deliver(self, number: int, transcript: Transcript, scores: Sequence[Score] = ()) -> None:
        """Store the result of a trial. One that is not waiting is ignored, so none can count twice.

        A score stands for the frozen grader with its name and hash. The other graders run here, and corrections apply.
        """
        trial = self._waiting.pop(number, None)
        if trial is None:
            return
        masker = self.masker([trial])
        transcript = masker.record(transcript.with_reasoning_apart())
        scores = [masker.record(score) for score in scores]
        if transcript.fault:
            # A trial with a fault has no scores, but its judges were paid.
            transcript.abandoned_usd += sum(score.usage.known_cost_usd for score in scores if score.usage)
        elif Grading.load(trial.grading).needs_baseline and not self.plan.run.settings.is_baseline(trial.variant):
            # The driver grades it after the job, when the baseline has answered too. It reuses the judges' votes.
            await self._owner.record(TrialResult(trial, transcript, scores=scores, decision=Decision("pending")))
            return
        await self._owner.record(await self._executor.grade(trial, transcript, scores, self._owner.record))

    async def deliver_graded(self, results: Sequence[NumberedResult]) -> None:
        """Store results that Evalwright itself has made elsewhere, with their verdicts and corrections.

        One whose attempt is no longer pending is ignored. Give a trial's result once in a call, and one call at a time.
        """
        masker = Masker(self._secret_names)
        to_record = []
        async with self._db.read() as tx:
            for item in results:
                found = await trials.pending(tx, self.plan.run, after=item.number - 1, limit=1)
                if found and (found[0].number, found[0].attempt) == (item.number, item.attempt):
                    to_record.append(masker.record(item.result).result(found[0]))
        # Results that are recorded at the same time share a commit.
        async with anyio.create_task_group() as group:
            for result in to_record:
                self._waiting.pop(result.trial.number, None)
                group.start_soon(self._owner.record, result)

    async def deliver_error(self, number: int, message: str) -> None:
        """Store a trial as errored, for a reason that is not its agent's fault."""
        fault = Fault(kind="setup", message=message)
        # Its agent may well have run, at a cost that is unknown.
        await self.deliver(number, Transcript(fault=fault, usage=Usage(unpriced_calls=1)))

    async def abandon(self, number: int, transcript: Transcript) -> None:
        """Count what a trial had used when it was stopped. It stays pending."""
        if trial := self._waiting.pop(number, None):
            used = Transcript(usage=transcript.usage)
            await self._owner.record(TrialResult(trial, used, scores=[], decision=Decision("pending"), abandoned=True))

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[tuple[Tx, Run]]:
        """A read of the store, and the run as it stands in that."""
        async with self._db.long_read() as tx:
            yield tx, await runs.get(tx, self.plan.run.ref)

    async def count_pending(self) -> int:
        """How many of the run's trials are pending, with those that only need grading."""
        async with self._db.read() as tx:
            return sum(totals.unfinished for totals in await run_totals.get(tx, self.plan.run))

    async def save_state(self, state: dict[str, Any]) -> None:
        """Store a little JSON with the run, such as the id of a remote job. Exports include it, so put no secret in."""
        with anyio.CancelScope(shield=True):
            async with self._db.write(wait_s=math.inf) as tx:
                run = await runs.get(tx, self.plan.run.ref)
                if run.owner != self._lease_owner:
                    raise LeaseLost
                await runs.set_settings(tx, run, run.settings.model_copy(update={"backend_state": state}))
        self.state = state

    async def warn(self, code: str, text: str) -> None:
        """Add a warning to the run, in place of any with the same code."""
        async with self._db.write(wait_s=math.inf) as tx:
            await runs.add_warning(tx, self.plan.run, Notice(code, Masker(self._secret_names).text(text)))

    def masker(self, of_trials: Iterable[PendingTrial]) -> Masker:
        """A masker for the secrets of the backend, and of these trials' agents, tests and graders."""
        names = set(self._secret_names)
        for trial in of_trials:
            names.update(parse_agent(self.plan.variants[trial.variant].spec).secret_names())
            names.update(trial_runner.secret_names(trial.test.case()))
            for _, grader in Grading.load(trial.grading).graders:
                names.update(grader.secret_names())
        return Masker(sorted(names))


RunJob = Callable[[Job], Awaitable[bool]]
"""Runs a job on the backend that its run names, and returns whether transcripts that are left are graded here."""
