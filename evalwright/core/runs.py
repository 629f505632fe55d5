"""A run's frozen settings, its trials, and the totals that are kept beside its results."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import Field

from evalwright.core.cases import TestSpec
from evalwright.core.messages import Record
from evalwright.core.scores import Decision, Outcome, Score
from evalwright.core.sources import Sources
from evalwright.core.transcript import Transcript, Usage

Status = Literal["queued", "running", "completed", "cancelled", "failed", "interrupted"]
RunType = Literal["test", "benchmark", "matrix", "import", "rescore"]
ACTIVE: tuple[Status, ...] = ("queued", "running")

MAX_TRIALS = 1_000_000
MAX_VARIANTS = 50
MAX_REPETITIONS = 100
MAX_STEPS = 1_000
_MAX_MODEL_NAMES = 10


def new_run_id() -> str:
    return "r_" + "".join(secrets.choice("23456789abcdefghjkmnpqrstuvwxyz") for _ in range(6))


def trial_id(run_id: str, number: int) -> str:
    return f"t_{run_id[2:]}_{number}"


def split_trial_id(text: str) -> tuple[str, int] | None:
    run, _, number = text.removeprefix("t_").partition("_")
    readable = text.startswith("t_") and number.isdecimal() and len(number) < 12
    return (f"r_{run}", int(number)) if readable else None


class Settings(Record):
    repetitions: int = 1
    seeds: list[int] | None = None
    concurrency: int = 8
    timeout_s: float = 120
    retries: int = 3
    max_cost_usd: float | None = None
    graders_replaced: bool = False
    max_steps: int | None = None
    reads: Literal["recorded", "live"] = "recorded"
    allow_live_tools: bool = False
    standings_every: int | None = None

    def seed(self, repetition: int) -> int | None:
        return self.seeds[repetition] if self.seeds else None

    def to_json(self) -> str:
        """With the defaults written out, so that a later change of default leaves old runs alone."""
        return self.model_dump_json()


class FrozenGrader(Record):
    """A grader as it stood when a run was planned, with any saved definition filled in."""

    name: str
    hash: str
    spec: dict[str, Any]
    sources: Sources = Field(default_factory=Sources)


@dataclass(frozen=True, slots=True)
class Work:
    """A pending trial. One that already has a transcript only needs grading."""

    number: int
    variant: int
    position: int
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


@dataclass(frozen=True, slots=True)
class Result:
    work: Work
    transcript: Transcript
    scores: list[Score]
    decision: Decision


class Cell(NamedTuple):
    """How one test has fared so far under one variant."""

    passed: int = 0
    failed: int = 0
    errored: int = 0

    def plus(self, outcome: Outcome, trials: int = 1) -> "Cell":
        if outcome not in self._fields:
            return self
        return self._replace(**{outcome: getattr(self, outcome) + trials})


class Totals(Record):
    """All that a summary needs, in a size that does not grow with the number of tests."""

    outcomes: dict[Outcome, int] = Field(default_factory=dict)
    cells: dict[str, int] = Field(default_factory=dict)
    """How many tests stand at each "passed,failed,errored"."""
    usage: Usage = Field(default_factory=Usage)
    latency_ms: float = 0.0
    timed: int = 0
    retries: int = 0
    models: list[str] = Field(default_factory=list)
    user_usage: Usage = Field(default_factory=Usage)
    replayed: int = 0
    diverged: int = 0
    refused_writes: int = 0

    @property
    def spent_usd(self) -> float:
        return self.usage.known_cost_usd + self.user_usage.known_cost_usd

    @property
    def unpriced_calls(self) -> int:
        return self.usage.unpriced_calls + self.user_usage.unpriced_calls

    def count(self, *outcomes: Outcome) -> int:
        return sum(self.outcomes.get(outcome, 0) for outcome in outcomes)

    @property
    def total(self) -> int:
        return sum(self.outcomes.values())

    def histogram(self) -> Iterator[tuple[Cell, int]]:
        for key, tests in self.cells.items():
            yield Cell(*map(int, key.split(","))), tests

    def add_cell(self, cell: Cell, tests: int) -> None:
        if any(cell):
            key = ",".join(map(str, cell))
            self.cells[key] = self.cells.get(key, 0) + tests
            if not self.cells[key]:
                del self.cells[key]

    def settle(self, outcome: Outcome, before: Cell) -> Cell:
        """Count one pending trial as finished, and return where its test now stands."""
        self.outcomes["pending"] -= 1
        self.outcomes[outcome] = self.count(outcome) + 1
        after = before.plus(outcome)
        self.add_cell(before, -1)
        self.add_cell(after, 1)
        return after

    def measure(self, transcript: Transcript) -> None:
        self.usage.add(transcript.usage)
        self.retries += transcript.retries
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
        if transcript.model and transcript.model not in self.models:
            self.models = [*self.models, transcript.model][:_MAX_MODEL_NAMES]

    def merge(self, other: "Totals") -> None:
        for outcome, trials in other.outcomes.items():
            self.outcomes[outcome] = self.count(outcome) + trials
        for cell, tests in other.histogram():
            self.add_cell(cell, tests)
        self.usage.add(other.usage)
        self.latency_ms += other.latency_ms
        self.timed += other.timed
        self.retries += other.retries
        self.user_usage.add(other.user_usage)
        self.replayed += other.replayed
        self.diverged += other.diverged
        self.refused_writes += other.refused_writes
