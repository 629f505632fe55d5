"""Control trials: an idle agent ought to fail a test, and the test's reference solution ought to pass it.

They go through a run's executor, with the test's real workspace and graders, and are never stored.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio
from anyio import to_thread

from evalwright.agents.control import ControlAgent
from evalwright.core.errors import Refusal, located
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import dumps
from evalwright.core.notices import Notice
from evalwright.core.runs import PendingTrial, TrialResult, exhausted
from evalwright.core.settings import Settings
from evalwright.core.text import count
from evalwright.engine.audit.findings import Audit, AuditedTest, ControlResults
from evalwright.engine.audit.grader_probes import Pair, asks_for_something
from evalwright.engine.execute.executor import Executor
from evalwright.engine.lab import Lab
from evalwright.engine.library.frozen_graders import Grading
from evalwright.host.checkout import SourcesChanged
from evalwright.host.workspaces import project_files
from evalwright.storage import blobs
from evalwright.storage.runs import Variant

CONCURRENCY = 4
# An executor is made for each batch, so that only one batch's files are in memory.
_BATCH_TESTS = 24
_IDLE = 0
"""The number of the idle agent among a batch's variants."""


@dataclass(frozen=True)
class ControlOptions:
    max_cost_usd: float | None = None
    """What judges may cost. Without it, none is called."""


@dataclass(frozen=True)
class _Job:
    """A test whose files have been read."""

    item: AuditedTest
    position: int
    files: Sources
    solution_variant: int | None


class _Batch:
    """Some tests, with their files as they are today, and the agents to try on them."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._contents: dict[str, bytes] = {}
        self._workspace_files: dict[str, Sources] = {}
        self.jobs: list[_Job] = []
        self.variants = [_variant("idle", ControlAgent(kind="control"))]

    def add(self, item: AuditedTest) -> None:
        """Read a test's files, or refuse it."""
        with located("workspace"):
            files = self._read_workspace(item.test.workspace or {})
        solution_variant = None
        if item.test.solution is not None:
            with located("solution"):
                self.variants.append(_variant("solution", self._solver(SolutionSpec.parse(item.test.solution))))
            solution_variant = len(self.variants) - 1
        self.jobs.append(_Job(item, len(self.jobs), files, solution_variant))

    def _read_workspace(self, workspace: dict[str, Any]) -> Sources:
        key = dumps(workspace)
        if key not in self._workspace_files:
            files, contents = project_files.read_files(self._lab.project, WorkspaceSpec.parse(workspace))
            self._workspace_files[key] = files
            self._contents |= contents
        return self._workspace_files[key]

    def _solver(self, solution: SolutionSpec) -> ControlAgent:
        files, contents = project_files.read_layout(self._lab.project, solution)
        self._contents |= contents
        agent = ControlAgent(kind="control", solution=solution, files=files)
        agent.check_allowed()
        return agent

    async def load_contents(self, hashes: Iterable[str]) -> dict[str, bytes]:
        """Contents by hash. Those of edited files are not in the store, since an audit saves nothing."""
        wanted = set(hashes)
        at_hand = {key: self._contents[key] for key in wanted & self._contents.keys()}
        return at_hand | await blobs.load(self._lab.db, wanted - at_hand.keys())


def _variant(name: str, agent: ControlAgent) -> Variant:
    return Variant(name, agent_id=0, agent_name=name, spec=agent.stored())


class ControlRunner:
    """Runs the control trials of one audit, and notes what they show. Judges are called only with a budget."""

    def __init__(self, lab: Lab, audit: Audit, options: ControlOptions) -> None:
        self._lab = lab
        self._audit = audit
        self._max_cost_usd = options.max_cost_usd
        self._results = ControlResults()
        self._tests_done = 0
        self._unpriced_calls = 0
        self._awaiting_judges = 0
        self._partly_graded = 0

    async def run(self, tests: Sequence[AuditedTest], timeout_s: float) -> ControlResults:
        """Try the tests that have a required grader, for as long as the time lasts."""
        graded = [item for item in tests if item.grading.decides]
        with anyio.move_on_after(timeout_s):
            for start in range(0, len(graded), _BATCH_TESTS):
                await self._run_batch(graded[start : start + _BATCH_TESTS])
        self._warn_of_gaps()
        if self._tests_done < len(graded):
            tried = f"{self._tests_done:,} of {count(len(graded), 'test')}"
            self._warn("controls_timed_out", f"The controls ran on only {tried} in {timeout_s:g} s. Raise timeout_s.")
        return self._results

    async def _run_batch(self, tests: Sequence[AuditedTest]) -> None:
        batch = _Batch(self._lab)
        for item in tests:
            try:
                await to_thread.run_sync(batch.add, item)
            except Refusal as refusal:
                self._audit.note("control_errored", item.version, str(refusal))
                self._tests_done += 1
        executor = self._lab.make_executor(self._lab.project, Settings(), batch.variants, batch.load_contents)
        waiting = iter(batch.jobs)

        async def work() -> None:
            for job in waiting:
                await self._run_job(executor, job)

        # With a budget the tests take turns, so that it is overshot by one trial at most.
        workers = CONCURRENCY if self._max_cost_usd is None else 1
        try:
            await executor.prepare(range(len(batch.variants)), [])
            async with anyio.create_task_group() as group:
                for _ in range(workers):
                    group.start_soon(work)
        finally:
            await executor.aclose()

    async def _run_job(self, executor: Executor, job: _Job) -> None:
        execute = functools.partial(self._execute, executor, job)
        try:
            self._review_idle(job.item, await execute(_IDLE))
            if job.solution_variant is not None:
                self._review_solution(job.item, await execute(job.solution_variant))
        except Refusal as refusal:
            self._audit.note("control_errored", job.item.version, str(refusal))
        except SourcesChanged as changed:
            self._audit.note("control_errored", job.item.version, f"{changed} changed while it ran")
        self._tests_done += 1

    async def _execute(self, executor: Executor, job: _Job, variant: int) -> TrialResult:
        # A control does the same whatever the user says next, so it gets one turn and no simulated user is paid for.
        test = job.item.test.model_copy(update={"turns": [], "user": None, "solution": None})
        trial = PendingTrial(
            number=variant * _BATCH_TESTS + job.position,
            variant=variant,
            position=job.position,
            repetition=0,
            attempt=0,
            test=test,
            files=job.files,
            grading=Grading.dump(frozen for frozen, _ in self._usable_graders(job.item)),
            transcript_id=None,
            transcript=None,
            imported_pass=None,
        )
        result = await executor.execute(trial, self._count_cost)
        await self._count_cost(result)
        return result

    def _usable_graders(self, item: AuditedTest) -> list[Pair]:
        """The required graders that can judge a control, which has no baseline and no steps."""
        can_pay = self._max_cost_usd is not None and not exhausted(self._max_cost_usd, self._results.cost_usd)
        return [
            (frozen, grader)
            for frozen, grader in _required(item)
            if not grader.needs_baseline and not grader.step and (can_pay or not grader.calls_models)
        ]

    async def _count_cost(self, result: TrialResult) -> None:
        self._results.cost_usd += result.paid_usd
        self._unpriced_calls += sum(score.usage.unpriced_calls for score in result.scores if score.usage)

    def _review_idle(self, item: AuditedTest, result: TrialResult) -> None:
        if not self._has_verdict(item, result, "idle agent"):
            return
        self._results.idle_tried += 1
        required = _required(item)
        if result.decision.outcome == "passed":
            self._results.passed_by_idle.add(item.version.id)
            is_flaw = asks_for_something(item.test, [grader for _, grader in required])
            names = ", ".join(frozen.name for frozen, _ in required)
            self._audit.note("idle_passes" if is_flaw else "only_prohibits", item.version, names)
        elif _verify_passed(result):
            self._audit.note("verify_passes_idle", item.version)

    def _review_solution(self, item: AuditedTest, result: TrialResult) -> None:
        if not self._has_verdict(item, result, "solution"):
            return
        self._results.solutions_tried += 1
        if result.decision.outcome == "failed":
            self._results.solutions_failed += 1
            self._audit.note("solution_fails", item.version, result.decision.reason)

    def _has_verdict(self, item: AuditedTest, result: TrialResult, control: str) -> bool:
        """Whether the trial's outcome is what a run would give. If not, that is noted.

        A failure stands whatever was left out, but a pass needs every required grader.
        """
        outcome = result.decision.outcome
        if outcome == "failed":
            return True
        if outcome == "errored":
            self._audit.note("control_errored", item.version, f"{control}: {result.decision.reason}")
            return False
        used = {score.grader for score in result.scores}
        left_out = [grader for frozen, grader in _required(item) if frozen.name not in used]
        if any(grader.needs_baseline or grader.step for grader in left_out):
            self._partly_graded += 1
        elif left_out:
            self._awaiting_judges += 1
        return not left_out

    def _warn_of_gaps(self) -> None:
        if self._awaiting_judges:
            advice = "Give max_cost_usd to call them." if self._max_cost_usd is None else "max_cost_usd is spent."
            trials = count(self._awaiting_judges, "control trial")
            self._warn("controls_need_judges", f"Only judges could decide {trials}. {advice}")
        if self._partly_graded:
            trials = count(self._partly_graded, "control trial")
            self._warn("controls_undecided", f"Only a pairwise judge or a grader of a step could decide {trials}.")
        if self._unpriced_calls:
            calls = count(self._unpriced_calls, "call")
            self._warn("budget_not_enforced", f"The budget cannot be enforced: {calls} had no known cost.")

    def _warn(self, code: str, text: str) -> None:
        self._audit.warnings.append(Notice(code, text))


def _required(item: AuditedTest) -> list[Pair]:
    return [(frozen, grader) for frozen, grader in item.grading.graders if grader.required]


def _verify_passed(result: TrialResult) -> bool:
    state = result.transcript.end_state
    return bool(state and state.verify and state.verify.passed)
