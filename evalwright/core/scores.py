"""Graders' scores, and how they add up to a trial's outcome."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from evalwright.core.messages import Record
from evalwright.core.transcript import Transcript

Verdict = Literal["passed", "failed", "errored"]
Outcome = Literal["failed", "errored", "ungraded", "passed", "pending"]
OUTCOMES: tuple[Outcome, ...] = ("failed", "errored", "ungraded", "passed", "pending")
"""Worst first. The store keeps an outcome as its position here."""

Failure = Literal[
    "wrong_answer", "wrong_tool", "wrong_argument", "forbidden_action", "wrong_end_state", "malformed_output",
    "timeout_or_budget",
]  # fmt: skip

IMPORTED = "imported"


class Score(Record):
    grader: str
    outcome: Verdict
    score: float | None = None
    reason: str = ""
    weight: float = 1.0
    required: bool = True
    grader_hash: str = ""
    metrics: dict[str, float] = Field(default_factory=dict)
    failure: Failure = "wrong_answer"
    subject: str = ""
    """What failed, such as a tool's argument or a table, without the values of this one test."""


def imported_score(passed: bool) -> Score:
    reason = f"the file marks it as {'passed' if passed else 'failed'}"
    return Score(grader=IMPORTED, outcome="passed" if passed else "failed", score=passed, reason=reason)


@dataclass(frozen=True, slots=True)
class Decision:
    outcome: Outcome
    reason: str = ""


def decide(transcript: Transcript, scores: list[Score]) -> Decision:
    if fault := transcript.fault:
        return Decision("failed" if fault.blames_agent else "errored", f"{fault.kind}: {fault.message}")
    required = [score for score in scores if score.required]
    if not required:
        return Decision("ungraded", "no grader is required" if scores else "the test has no grader")
    for outcome in ("failed", "errored"):
        if found := [score for score in required if score.outcome == outcome]:
            more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
            cut = " [the reply hit max_tokens]" if transcript.finish_reason == "length" else ""
            return Decision(found[0].outcome, f"{found[0].grader}: {found[0].reason}{more}{cut}")
    return Decision("passed")


def weighted_score(scores: list[Score]) -> float | None:
    """The weighted mean of the scores; unknown if a grader that carries weight gave none."""
    counted = [score for score in scores if score.weight]
    if not counted or any(score.score is None for score in counted):
        return None
    return sum(score.weight * (score.score or 0) for score in counted) / sum(s.weight for s in counted)
