"""The parts of a run: its ids and limits, a trial before and after it is run, and each variant's running totals."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import Field

from evalwright.core.calls.model_calls import CostSource, Incomplete, add_costs, merged_costs, remove_costs
from evalwright.core.calls.recorded_calls import CallCounts, Differences
from evalwright.core.cases import TestSpec
from evalwright.core.corrections import Correction, LabelSource
from evalwright.core.files.sources import Sources
from evalwright.core.messages import Record
from evalwright.core.release.reruns import RegressionCounts, RerunTotals
from evalwright.core.scores import Decision, Outcome, Score, Vote
from evalwright.core.transcript import CallRecording, RestartCause, Transcript, Usage

Status = Literal["queued", "running", "completed", "cancelled", "failed", "interrupted"]
RunType = Literal["test", "benchmark", "matrix", "import", "rescore"]
ACTIVE: tuple[Status, ...] = ("queued", "running")

MAX_TRIALS = 1_000_000
MAX_VARIANTS = 50
MAX_REPETITIONS = 100
MAX_STEPS = 1_000
MAX_CONCURRENCY = 4_096
MAX_LOCAL_CONCURRENCY = 256
"""The most trials at once of a run that is not on Temporal."""
_MAX_MODEL_NAMES = 10
_EPSILON_USD = 1e-12

# Without the characters that are easily mistaken for one another: 0, o, 1, i and l.
_RUN_ID_ALPHABET = "23456789abcdefghjkmnpqrstuvwxyz"
_RUN_ID_CHARS = 6
_MAX_TRIAL_NUMBER_DIGITS = 11


def new_run_id() -> str:
    return "r_" + "".join(secrets.choice(_RUN_ID_ALPHABET) for _ in range(_RUN_ID_CHARS))


def trial_id(run_id: str, number: int) -> str:
    """A trial's id, such as t_7k2m9x_12 for trial 12 of the run r_7k2m9x."""
    return f"t_{run_id[2:]}_{number}"


def split_trial_id(text: str) -> tuple[str, int] | None:
    """The run's id and the trial's number, or None if the text is not a trial's id."""
    if not text.startswith("t_"):
        return None
    run, _, number = text.removeprefix("t_").partition("_")
    if not number.isdecimal() or len(number) > _MAX_TRIAL_NUMBER_DIGITS:
        return None
    return f"r_{run}", int(number)


class FrozenGrader(Record):
    """A grader as it stood when a run was planned, with any saved definition filled in."""

    name: str
    hash: str
    spec: dict[str, Any]
    sources: Sources = Field(default_factory=Sources)


@dataclass(slots=True)
class PendingTrial:
    """A trial with all that it takes to run it. One that already has a transcript only needs grading."""

    number: int
    variant: int
    position: int
    """Its test's place in the run."""
    repetition: int
    attempt: int
    test: TestSpec
    files: Sources
    """The project files of the test's workspace."""
    grading: bytes
    """The frozen graders, as JSON."""
    transcript_id: int | None
    transcript: Transcript | None
    imported_pass: bool | None
    """The verdict that came with an imported transcript."""
    votes: dict[str, Vote] = field(default_factory=dict)
    """The votes that judges have already cast on the transcript, by key."""
    corrections: list[Correction] = field(default_factory=list)
    """All that were made on the test, whichever output they concern."""
    baseline: Transcript | None = None
    """The baseline's answer to the same test, for a pairwise judge."""
    rerun: bool = False
    """Whether it was added to confirm a flip."""
    call_recordings: list[CallRecording] | None = None
    """Those whose model calls it may reuse, in order of preference. None if it is to reuse none."""


@dataclass(slots=True)
class TrialResult:
    """What one attempt at a trial came to, ready to be recorded."""

    trial: PendingTrial
    transcript: Transcript
    scores: list[Score]
    decision: Decision
    corrected_by: LabelSource | None = None
    abandoned: bool = False
    """It was cut short before it had an answer. Only what it used is counted."""

    @property
    def paid_usd(self) -> float:
        """What this run paid for it, which leaves out a transcript that was already there."""
        judges_usd = sum(score.usage.known_cost_usd for score in self.scores if score.usage)
        agent_usd = self.transcript.spent_usd if self.trial.transcript is None else 0
        return judges_usd + agent_usd

    @property
    def outage(self) -> bool:
        """Whether a provider, the agent's or a judge's, kept it from a verdict."""
        if self.decision.outcome != "errored":
            return False
        return self.transcript.fault is not None or any(score.outage for score in self.scores)


class OutcomeCounts(NamedTuple):
    """How one test has fared so far under one variant."""

    passed: int = 0
    failed: int = 0
    errored: int = 0

    def plus(self, outcome: Outcome, trials: int = 1) -> "OutcomeCounts":
        """These counts with more trials of one outcome. Ungraded and pending trials are not counted."""
        return OutcomeCounts(
            passed=self.passed + trials * (outcome == "passed"),
            failed=self.failed + trials * (outcome == "failed"),
            errored=self.errored + trials * (outcome == "errored"),
        )


class ScoreStats(Record):
    """A variant's mean of one score, over the tests that have it, with its 95% interval."""

    mean: float
    interval: tuple[float, float]
    tests: int
    mean_if_errors_fail: float | None = None
    """With every missing value as the worst, if any is missing."""


class FinalStats(Record):
    """The statistics that take a pass over all the trials, and so are worked out once, when the run ends."""

    latency_ms: dict[str, float] = Field(default_factory=dict)
    """Percentiles, under names such as p50."""
    clustered: tuple[float, float | None] | None = None
    """The effective size and the standard error, allowing for declared clusters."""
    versus_baseline: dict[str, Any] | None = None
    warnings: list[str] = Field(default_factory=list)
    """Those about `versus_baseline`."""
    scores: dict[str, ScoreStats] | None = None
    """None if they have not been worked out, as for a run of release 0.1.0."""
    regressions: RegressionCounts | None = None
    differences: Differences | None = None
    """Only a run with `reuse_calls` has them."""


class Totals(Record):
    """A variant's running totals: all that a summary needs, in a size that does not grow with the number of tests."""

    outcomes: dict[Outcome, int] = Field(default_factory=dict)
    cells: dict[str, int] = Field(default_factory=dict)
    """How many tests have each `OutcomeCounts`, which is written as "passed,failed,errored"."""
    usage: Usage = Field(default_factory=Usage)
    latency_ms: float = 0.0
    """The sum over the `timed` transcripts that have a latency."""
    timed: int = 0
    first_token_ms: float = 0.0
    """The sum over the `streamed` transcripts that have a time to first token."""
    streamed: int = 0
    retries: int = 0
    models: list[str] = Field(default_factory=list)
    user_usage: Usage = Field(default_factory=Usage)
    """That of the simulated user."""
    judge_usage: Usage = Field(default_factory=Usage)
    paid_usd: float = 0.0
    """What the run itself is known to have paid, which is what its budget counts."""
    unpriced_calls: int = 0
    """The calls that it made itself, and whose cost is unknown."""
    corrected: dict[LabelSource, int] = Field(default_factory=dict)
    """How many trials had a correction applied, by who made it."""
    rounds: dict[int, tuple[int, int]] = Field(default_factory=dict)
    """The passes and failures of each repetition."""
    reused: int = 0
    final: FinalStats | None = None
    replayed: int = 0
    diverged: int = 0
    refused_writes: int = 0
    incomplete: dict[Incomplete, int] = Field(default_factory=dict)
    """How many trials ended in a reply that was cut, filtered or refused."""
    cost_by_source: dict[CostSource, float] = Field(default_factory=dict)
    """What the agent's recorded model calls cost, by where each figure is from."""
    reruns: RerunTotals = Field(default_factory=RerunTotals)
    """Of the fields above, reruns count only in `paid_usd`, `judge_usage` and `unpriced_calls`."""
    uncaptured: int = 0
    """How many trials an agent with `capture` answered without a model call that the gateway saw."""
    calls: CallCounts = Field(default_factory=CallCounts)
    """Like `paid_usd`, these include the reruns', and none of a transcript that was already there."""
    with_reused_calls: int = 0
    """How many trials reused a model call."""
    restarted: dict[RestartCause, int] = Field(default_factory=dict)
    """How many trials were started again, by cause."""

    def count(self, *outcomes: Outcome) -> int:
        """How many trials have any of these outcomes."""
        return sum(self.outcomes.get(outcome, 0) for outcome in outcomes)

    @property
    def total(self) -> int:
        return sum(self.outcomes.values())

    @property
    def unfinished(self) -> int:
        """How many trials are pending, reruns included."""
        return self.count("pending") + self.reruns.count("pending")

    @property
    def usage_with_reruns(self) -> Usage:
        return self.usage.plus(self.reruns.usage)

    def histogram(self) -> Iterator[tuple[OutcomeCounts, int]]:
        """Each `OutcomeCounts` that occurs, with the number of tests that have it."""
        for key, tests in self.cells.items():
            passed, failed, errored = map(int, key.split(","))
            yield OutcomeCounts(passed, failed, errored), tests

    def add_cell(self, cell: OutcomeCounts, tests: int) -> None:
        """Add tests with these counts to the histogram. A negative number takes them out."""
        if not any(cell):
            return
        key = f"{cell.passed},{cell.failed},{cell.errored}"
        self.cells[key] = self.cells.get(key, 0) + tests
        if self.cells[key] == 0:
            del self.cells[key]

    def settle(self, outcome: Outcome, before: OutcomeCounts) -> OutcomeCounts:
        """Count one pending trial as finished, and return where its test now stands."""
        self.outcomes["pending"] -= 1
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + 1
        after = before.plus(outcome)
        self.add_cell(before, -1)
        self.add_cell(after, 1)
        return after

    def add_round(self, repetition: int, outcome: Outcome, trials: int = 1) -> None:
        """Count trials towards the passes and failures of their repetition."""
        passed, failed = self.rounds.get(repetition, (0, 0))
        if outcome == "passed":
            passed += trials
        elif outcome == "failed":
            failed += trials
        self.rounds[repetition] = (passed, failed)

    def measure(self, transcript: Transcript) -> None:
        """Add a transcript's usage, latency, model, and its counts of incomplete replies and replays."""
        self.usage.add(transcript.usage)
        add_costs(self.cost_by_source, transcript.model_calls)
        if why := transcript.why_incomplete:
            self._add_incomplete(why, 1)
        self.retries += transcript.retries
        for cause in transcript.restarted_after or ():
            self._add_restarted(cause, 1)
        if transcript.uncaptured and transcript.fault is None:
            self.uncaptured += 1
        if transcript.reused_calls:
            self.with_reused_calls += 1
        if transcript.user_usage:
            self.user_usage.add(transcript.user_usage)
        # An attempt that an outage cut short is made again, and must not count twice.
        if transcript.replayed and (transcript.fault is None or transcript.fault.blames_agent):
            self.replayed += 1
            self.diverged += transcript.diverged
            self.refused_writes += transcript.refused_writes
        if transcript.latency_ms is not None:
            self.latency_ms += transcript.latency_ms
            self.timed += 1
            if transcript.first_token_ms is not None:
                self.first_token_ms += transcript.first_token_ms
                self.streamed += 1
        if transcript.model and transcript.model not in self.models:
            self.models = [*self.models, transcript.model][:_MAX_MODEL_NAMES]

    def unmeasure(self, transcript: Transcript) -> None:
        """Undo `measure` for an imported transcript. Its model stays listed."""
        self.replace_costs(transcript, Transcript())
        if why := transcript.why_incomplete:
            self._add_incomplete(why, -1)
            if not self.incomplete[why]:
                del self.incomplete[why]
        if transcript.latency_ms is not None:
            self.latency_ms -= transcript.latency_ms
            self.timed -= 1
            if transcript.first_token_ms is not None:
                self.first_token_ms -= transcript.first_token_ms
                self.streamed -= 1

    def replace_costs(self, old: Transcript, new: Transcript) -> None:
        """Count the late costs of a transcript that was measured as `old`."""
        self.usage.replace_part(old.usage, new.usage)
        add_costs(self.cost_by_source, new.model_calls)
        remove_costs(self.cost_by_source, old.model_calls)

    def merge(self, other: "Totals") -> None:
        """Add another variant's totals. `models`, `rounds` and `final` are left as they are."""
        for outcome, trials in other.outcomes.items():
            self.outcomes[outcome] = self.count(outcome) + trials
        for cell, tests in other.histogram():
            self.add_cell(cell, tests)
        self.usage.add(other.usage)
        self.latency_ms += other.latency_ms
        self.timed += other.timed
        self.first_token_ms += other.first_token_ms
        self.streamed += other.streamed
        self.retries += other.retries
        self.user_usage.add(other.user_usage)
        self.judge_usage.add(other.judge_usage)
        self.paid_usd += other.paid_usd
        self.unpriced_calls += other.unpriced_calls
        self.reused += other.reused
        self.reruns.merge(other.reruns)
        for source, trials in other.corrected.items():
            self.corrected[source] = self.corrected.get(source, 0) + trials
        self.replayed += other.replayed
        self.diverged += other.diverged
        self.refused_writes += other.refused_writes
        self.uncaptured += other.uncaptured
        self.calls.live += other.calls.live
        self.calls.reused += other.calls.reused
        self.with_reused_calls += other.with_reused_calls
        for cause, trials in other.restarted.items():
            self._add_restarted(cause, trials)
        for why, trials in other.incomplete.items():
            self._add_incomplete(why, trials)
        self.cost_by_source = merged_costs(self.cost_by_source, other.cost_by_source)

    def _add_restarted(self, cause: RestartCause, trials: int) -> None:
        self.restarted[cause] = self.restarted.get(cause, 0) + trials

    def _add_incomplete(self, why: Incomplete, trials: int) -> None:
        self.incomplete[why] = self.incomplete.get(why, 0) + trials


def exhausted(limit_usd: float | None, spent_usd: float) -> bool:
    """Whether a budget is spent, allowing for the rounding of a sum of floats."""
    return limit_usd is not None and spent_usd >= limit_usd - _EPSILON_USD
