"""Reading the folder that a Harbor job leaves: one folder a trial, each with a result.json."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from evalwright.core.errors import Refusal, located, some
from evalwright.core.messages import Message, Record
from evalwright.core.notices import Notice, collect_warnings, warn
from evalwright.core.scores import Score
from evalwright.core.text import clip, count
from evalwright.core.transcript import Fault, FaultKind, Transcript, Usage
from evalwright.formats.harbor.tasks import RECORD, VerifierPlan, VerifierResult, question
from evalwright.formats.harbor.trajectory import read_json, read_trajectory
from evalwright.host.project import Project

_RESULT = "result.json"
# The exceptions that count against the agent. Any other is the infrastructure's or a provider's.
_AGENT_FAULTS: dict[str, FaultKind] = {
    "AgentTimeoutError": "timeout",
    "NonZeroAgentExitCodeError": "crash",
    "AgentSafetyRefusalError": "crash",
    "ContentPolicyViolationError": "crash",
    "ContextWindowExceededError": "budget",
    "ContextLengthExceededError": "budget",
    "OutputTokenExceededError": "budget",
    "OutputLengthExceededError": "budget",
}


# The parts of Harbor's result files that we read.


class _Exception(Record):
    exception_type: str
    exception_message: str = ""


class _AgentUsage(Record):
    n_input_tokens: int | None = Field(None, ge=0)
    n_output_tokens: int | None = Field(None, ge=0)
    cost_usd: float | None = Field(None, ge=0)


class _Timing(Record):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Rewards(Record):
    rewards: dict[str, float] | None = None


class _Phase(Record):
    """The result of a trial, or of one step of a trial that has several."""

    step_name: str = ""
    agent_result: _AgentUsage | None = None
    verifier_result: _Rewards | None = None
    exception_info: _Exception | None = None
    agent_execution: _Timing | None = None


class _Named(Record):
    name: str
    model_info: "_Named | None" = None


class _TaskId(Record):
    path: str | None = None


class _Trial(_Phase):
    task_name: str
    task_id: _TaskId = Field(default_factory=_TaskId)
    agent_info: _Named
    step_results: list[_Phase] | None = None
    environment_setup: _Timing | None = None

    @property
    def ended_in_setup(self) -> bool:
        """Whether it ended while its environment was built or its agent installed."""
        return self.environment_setup is not None and all(phase.agent_execution is None for phase in self.phases)

    def fault(self, error: _Exception) -> Fault:
        """An exception as a fault. A failed install raises what a crash does, but is not the agent's doing."""
        kind = "setup" if self.ended_in_setup else _AGENT_FAULTS.get(error.exception_type, "setup")
        return Fault(kind=kind, message=f"{error.exception_type}: {clip(error.exception_message, 500)}")

    @property
    def model(self) -> str | None:
        return self.agent_info.model_info.name if self.agent_info.model_info else None

    @property
    def agent_label(self) -> str:
        return f"{self.agent_info.name} ({self.model})" if self.model else self.agent_info.name

    @property
    def phases(self) -> list[_Phase]:
        return self.step_results or [self]


class _Job(Record):
    n_total_trials: int = 0


def _job_folder(path: Path) -> Path:
    return path.parent if path.name == _RESULT else path


def is_job(path: Path) -> bool:
    """Whether the path is a job's folder, or the result.json at its top."""
    folder = _job_folder(path)
    if not os.path.isdir(folder):
        return False
    return any(os.path.isfile(result.with_name("config.json")) for result in folder.glob(f"*/{_RESULT}"))


def read_job(path: Path, project: Project | None = None) -> Iterator[tuple[str, dict[str, Any], Transcript]]:
    """Where each trial is, its fields and its transcript. Task packages are read only if they are in `project`."""
    job = _job_folder(path)
    trials = _read_trials(job)
    tests = _tests_from_verifiers(trials)
    warned_trials: dict[Notice, list[str]] = defaultdict(list)
    repetitions: Counter[str] = Counter()
    for folder, trial in trials.items():
        if trial.task_name not in tests:
            tests[trial.task_name] = _test_from_package(trial, project)
        test = tests[trial.task_name]
        graded = _verifier_result(folder, trial)
        with collect_warnings() as warnings:
            transcript = _transcript(folder, trial, graded=graded, test=test)
            passed = _verdict(trial, graded, transcript)
        for warning in warnings:
            warned_trials[warning].append(folder.name)
        yield folder.name, test | {"passed": passed, "repetition": repetitions[trial.task_name]}, transcript
        repetitions[trial.task_name] += 1
    for warning, names in warned_trials.items():
        warn(warning.code, f"{warning}: {some(names)}.")
    planned = _planned_trials(job)
    if planned > len(trials):
        warn("trials_missing", f"The job has no result for {count(planned - len(trials), 'trial')} of its {planned:,}.")


class GradedTrial(NamedTuple):
    """A trial of a task that we packaged, as its own verifier saw it."""

    transcript: Transcript
    scores: list[Score]


def read_graded_trial(folder: Path, prompt: list[Message]) -> GradedTrial:
    """One trial of a job. Any exception is its transcript's fault, whatever reward it earned, as in a local run."""
    trial = read_json(_Trial, folder / _RESULT, folder)
    graded = _verifier_result(folder, trial)
    with collect_warnings():
        transcript = _transcript(folder, trial, graded=graded, test={})
    if not transcript.messages:
        transcript.begin(prompt)
    error = _deciding_exception(trial)
    # The verifier gives no reward if it reaches no verdict, and then its own record says why.
    if error and not (graded and error.exception_type == "RewardFileNotFoundError"):
        transcript.fault = trial.fault(error)
    elif graded is None or graded.transcript is None:
        transcript.fault = Fault(kind="setup", message=f"the verifier left no {RECORD}")
    if transcript.fault and not transcript.fault.blames_agent:
        transcript.latency_ms = None
    return GradedTrial(transcript, graded.scores if graded else [])


def _read_trials(job: Path) -> dict[Path, _Trial]:
    """The result of each trial, by its folder. All must be of one agent."""
    trials = {}
    for result in sorted(job.glob(f"*/{_RESULT}")):
        with located(result.parent.name):
            trials[result.parent] = read_json(_Trial, result, job)
    agents = {trial.agent_label for trial in trials.values()}
    if len(agents) > 1:
        raise Refusal(
            f"the job has trials of {some(sorted(agents))}, which one pass rate would mix. "
            "Copy each one's trial folders to a folder of their own, and import those."
        )
    return trials


def _planned_trials(job: Path) -> int:
    started = sum(1 for _ in job.glob("*/config.json"))
    with suppress(Refusal):
        return max(started, read_json(_Job, job / _RESULT, job).n_total_trials)
    return started


def _tests_from_verifiers(trials: dict[Path, _Trial]) -> dict[str, dict[str, Any]]:
    """The test of each task that we exported. A trial that never reached its verifier learns it from one that did."""
    tests = {}
    for folder, trial in trials.items():
        if trial.task_name in tests:
            continue
        if graded := _verifier_result(folder, trial):
            tests[trial.task_name] = _exported_test(graded.test)
    return tests


def _verifier_result(folder: Path, trial: _Trial) -> VerifierResult | None:
    """What our own verifier wrote, if the task is one that we exported."""
    path = folder / "verifier" / RECORD
    if not trial.task_name.startswith("evalwright/") or not os.path.lexists(path):
        return None
    with located(folder.name):
        return read_json(VerifierResult, path, folder)


def _exported_test(test: dict[str, Any]) -> dict[str, Any]:
    """The fields of an exported test. It comes back under its own name, not under the import's suite."""
    return question(test) | {"keeps_name": True}


def _test_from_package(trial: _Trial, project: Project | None) -> dict[str, Any]:
    """A task's test, from its package if the project has that, or else from its name.

    A trajectory's first message differs by agent, so it cannot define a test that jobs are to share.
    """
    package = trial.task_id.path
    if project and package:
        with suppress(Refusal):
            plan = read_json(VerifierPlan, project.file(f"{package}/tests/{RECORD}"), project.root)
            return _exported_test(plan.test)
        with suppress(Refusal, OSError, UnicodeError):
            return {"name": trial.task_name, "input": project.file(f"{package}/instruction.md").read_text("utf-8")}
    return {"name": trial.task_name, "input": f"The Harbor task {trial.task_name}"}


def _transcript(folder: Path, trial: _Trial, *, graded: VerifierResult | None, test: dict[str, Any]) -> Transcript:
    """The verifier's transcript, else the agent's trajectory, else one with only the prompt."""
    transcript = graded.transcript if graded else None
    if transcript is None:
        try:
            transcript = _joined_trajectories(folder, trial)
        except Refusal as refusal:
            reason = clip(str(refusal), 200)
            warn("trajectory_unreadable", f"The trajectory could not be read ({reason}), so only the verdict is kept")
    if transcript is None:
        transcript = Transcript(verdict_only=True, usage=Usage(unpriced_calls=0 if trial.ended_in_setup else 1))
        transcript.begin([Message(role="user", content=test["input"])] if "input" in test else [])
    usages = [phase.agent_result or _AgentUsage() for phase in trial.phases]
    if any(usage != _AgentUsage() for usage in usages):
        transcript.usage = Usage()
        for usage in usages:
            transcript.usage.add_call(usage.cost_usd, usage.n_input_tokens, usage.n_output_tokens)
    transcript.latency_ms = _latency_ms(trial)
    transcript.model = transcript.model or trial.model
    return transcript


def _joined_trajectories(folder: Path, trial: _Trial) -> Transcript | None:
    """The trajectories of a trial's steps, one after another."""
    transcript = None
    for phase in trial.phases:
        logs = folder / "steps" / phase.step_name / "agent" if trial.step_results else folder / "agent"
        if not Path(os.path.realpath(logs)).is_relative_to(folder.resolve()):
            raise Refusal("its folder leads out of the trial's")
        part = read_trajectory(logs)
        if transcript is None:
            transcript = part
        elif part is not None:
            part.prompt_length = 0
            transcript.extend(part)
    return transcript


def _latency_ms(trial: _Trial) -> float | None:
    """How long the agent worked, if that is known for every step."""
    seconds = []
    for phase in trial.phases:
        timing = phase.agent_execution
        if not timing or not timing.started_at or not timing.finished_at:
            return None
        seconds.append(timing.finished_at.timestamp() - timing.started_at.timestamp())
    return round(1000 * sum(seconds), 3)


def _verdict(trial: _Trial, graded: VerifierResult | None, transcript: Transcript) -> bool | None:
    """The reward as a verdict. Where an exception decides the trial, the transcript gets it as its fault."""
    rewards = (trial.verifier_result.rewards if trial.verifier_result else None) or {}
    reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
    passed = None if reward is None else reward >= 1
    error = _deciding_exception(trial)
    if error is None:
        if reward is None:
            lack = 'several rewards, but none named "reward"' if rewards else "no reward"
            warn("no_reward", f"These trials are ungraded, because they have {lack}")
        elif reward not in (0, 1):
            warn("partial_reward", "Some rewards are neither 0 nor 1. Those above 1 pass, and the others fail")
        return passed
    if passed and error.exception_type in _AGENT_FAULTS:
        warn(
            "reward_despite_fault",
            "The agent crashed or ran out of time or tokens, but earned its reward, so it passes as it does in Harbor",
        )
        return True
    transcript.fault = trial.fault(error)
    if graded and graded.outcome == "errored" and error.exception_type == "RewardFileNotFoundError":
        transcript.fault.message = f"the verifier gave no verdict: {graded.reason}"
    return None


def _deciding_exception(trial: _Trial) -> _Exception | None:
    """The first exception that is not the agent's fault, or else the first of all."""
    phases = [trial, *(trial.step_results or ())]
    errors = [phase.exception_info for phase in phases if phase.exception_info]
    not_the_agents = [error for error in errors if error.exception_type not in _AGENT_FAULTS]
    return next(iter(not_the_agents or errors), None)
