"""Keeping an app whose calls go past the gateway from the tests that stand in for its tools."""

import dataclasses
from collections.abc import Awaitable, Callable

import anyio

from evalwright.agents import parse_agent, trial_runner
from evalwright.agents.base import Agent
from evalwright.core.cases import TestSpec
from evalwright.core.notices import Notice
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.scores import Decision
from evalwright.core.text import clip
from evalwright.core.transcript import Transcript
from evalwright.engine.execute import stop_reasons
from evalwright.engine.execute.executor import Executor
from evalwright.engine.execute.stop_reasons import RunStopped
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.plan.reuse import without_fingerprint
from evalwright.storage import transcripts
from evalwright.storage.database import Database
from evalwright.storage.queries import past_results
from evalwright.storage.runs import Run, Variant

GREETING = "Reply with the word OK."
_TRANSCRIPTS_SEARCHED = 20
_ERROR_CHARS = 300
_ONLY_SIDE_CALLS = "capture saw no model call that offered tools or gave the app's answer"

Keep = Callable[[TrialResult], Awaitable[None]]


class CaptureGuard:
    """Runs the trials in which only the gateway keeps an app's tools from running.

    A variant gets none of them without evidence that its calls reach the gateway: its latest transcripts, or else its
    answer to a greeting. Its first then runs alone. The run stops at the first with no captured call.
    """

    def __init__(self, db: Database, run: Run, variants: list[Variant]) -> None:
        self._db = db
        self._variants = variants
        self._is_off = run.settings.allow_live_tools
        self._agents: dict[int, Agent] = {}
        """By their variants' numbers. A stored baseline's is never parsed, since its kind may be gone."""
        self._with_evidence: set[int] = set()
        self._started: set[int] = set()
        """The variants whose first trial was captured."""
        self._first_trial = anyio.Lock()
        self._stop_reason: Notice | None = None

    async def execute(self, executor: Executor, trial: PendingTrial, keep: Keep) -> TrialResult:
        """As `Executor.execute`. It raises `RunStopped`, after giving `keep` any result, if the run must not go on."""
        variant = trial.variant
        if not self._guards(trial):
            return await executor.execute(trial, keep)
        if variant not in self._started:
            async with self._first_trial:
                if variant not in self._started:
                    await self._require_evidence(executor, trial, keep)
                    return await self._execute_watched(executor, trial, keep)
        return await self._execute_watched(executor, trial, keep)

    def _guards(self, trial: PendingTrial) -> bool:
        if self._is_off or trial.transcript is not None:
            return False
        test = trial.test
        if test.recording is None and not test.tool_results:
            return False
        if trial.variant not in self._agents:
            self._agents[trial.variant] = parse_agent(self._variants[trial.variant].spec)
        return trial_runner.relies_on_capture(self._agents[trial.variant]) and test.case().fixtures.gives_results

    async def _execute_watched(self, executor: Executor, trial: PendingTrial, keep: Keep) -> TrialResult:
        self._raise_if_stopped()
        result = await executor.execute(trial, keep)
        transcript = result.transcript
        if transcript.uncaptured:
            self._stop_reason = stop_reasons.uncaptured(self._variants[trial.variant].name, transcript.uncaptured)
            await keep(result)
            raise RunStopped(self._stop_reason)
        if _has_run_every_app(self._agents[trial.variant], transcript):
            self._started.add(trial.variant)
        return result

    async def _require_evidence(self, executor: Executor, trial: PendingTrial, keep: Keep) -> None:
        self._raise_if_stopped()
        number = trial.variant
        if number in self._with_evidence:
            return
        if not await self._has_stored_evidence(number) and (why := await self._greet(executor, trial, keep)):
            self._stop_reason = stop_reasons.no_capture_evidence(self._variants[number].name, why)
            raise RunStopped(self._stop_reason)
        self._with_evidence.add(number)

    def _raise_if_stopped(self) -> None:
        if self._stop_reason:
            raise RunStopped(self._stop_reason)

    async def _has_stored_evidence(self, number: int) -> bool:
        agent = self._agents[number]
        if without_fingerprint(agent):
            return False
        async with self._db.read() as tx:
            transcript_ids = await past_results.latest_transcripts(tx, self._variants[number], _TRANSCRIPTS_SEARCHED)
            for transcript_id in transcript_ids:
                transcript = await transcripts.get(tx, transcript_id)
                if transcript.uncaptured:
                    return False
                if why_no_evidence(agent, transcript) is None:
                    return True
        return False

    async def _greet(self, executor: Executor, trial: PendingTrial, keep: Keep) -> str | None:
        """Call the app with a greeting in place of a trial's test, and return why that gave no evidence, if it did."""

        async def keep_cost(result: TrialResult) -> None:
            cost = Transcript(abandoned_usd=result.transcript.spent_usd)
            await keep(TrialResult(trial, cost, scores=[], decision=Decision("pending"), abandoned=True))

        test = greeting_for(trial.test)
        if test is None:
            return "the test has only vars, so no greeting can take the place of its input"
        greeting = dataclasses.replace(
            trial, test=test, grading=Grading.dump([]), corrections=[], baseline=None, call_recordings=None
        )
        result = await executor.execute(greeting, keep_cost)
        await keep_cost(result)
        why = why_no_evidence(self._agents[trial.variant], result.transcript)
        fault = result.transcript.fault
        if why and fault and why not in fault.message:
            # The message could quote the vars of a held-out test.
            ending = fault.kind if test.holdout else f"{fault.kind}: {clip(fault.message, _ERROR_CHARS)}"
            return f"a greeting ended in {ending}"
        return f"given a greeting, {why}" if why else None


def greeting_for(test: TestSpec) -> TestSpec | None:
    """A test with the same vars and workspace that asks for nothing, and in which no write runs.

    There is none for a test that has only vars, since what it asks for is in those.
    """
    if test.input is None and test.messages is None and test.user is None:
        return None
    greeting = test.model_copy(update={"input": GREETING, "messages": None, "choices": None, "turns": [], "user": None})
    # Only the test's own results tell a write from a call that steers the app, so they stay.
    return greeting.model_copy(update={"recording": test.recording or {}, "replay": True})


def why_no_evidence(agent: Agent, transcript: Transcript) -> str | None:
    """Why a transcript does not show that the tool calls of an agent's apps pass through the gateway."""
    if agent.is_captured and not transcript.tools_captured:
        return transcript.uncaptured or _ONLY_SIDE_CALLS
    for step in agent.step_agents():
        if step.name in transcript.steps:
            if why := why_no_evidence(step.agent, transcript.steps[step.name]):
                return f"in step {step.name}, {why}"
        elif trial_runner.relies_on_capture(step.agent):
            return f"step {step.name} was not reached"
    return None


def _has_run_every_app(agent: Agent, transcript: Transcript) -> bool:
    """Whether each of an agent's apps got as far as a model call."""
    if agent.is_captured:
        return bool(transcript.model_calls)
    steps = agent.step_agents()
    return all(_has_run_every_app(step.agent, transcript.steps.get(step.name, Transcript())) for step in steps)
