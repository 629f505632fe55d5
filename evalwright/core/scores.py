"""Graders' scores, and how they add up to a trial's outcome."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from evalwright.core.calls.model_calls import INCOMPLETE_WORDS
from evalwright.core.calls.routing import CallRouting
from evalwright.core.messages import Record
from evalwright.core.text import count
from evalwright.core.transcript import ImportedGrading, Transcript, Usage

Verdict = Literal["passed", "failed", "errored"]
Outcome = Literal["failed", "errored", "ungraded", "passed", "pending"]
OUTCOMES: tuple[Outcome, ...] = ("failed", "errored", "ungraded", "passed", "pending")
"""Worst first. The store keeps an outcome as its position here."""

Failure = Literal[
    "wrong_answer", "wrong_tool", "wrong_argument", "forbidden_action", "wrong_end_state", "malformed_output",
    "timeout_or_budget",
]  # fmt: skip
"""The kinds of failure that a score can name."""

Aspect = Literal["answer", "tools"]
"""What a grader looks at, and so which kind of correction overrules it."""

# The names of the scores that Evalwright adds itself, which no grader may take.
IMPORTED = "imported"
IMPORTED_SCORES = "imported_scores"
CORRECTION = "correction"
RANKED_LIST = "ranked_list"
NO_ANSWER = "reply:empty"
MEASURES_ONLY = (RANKED_LIST, IMPORTED_SCORES)
"""Those that hold metrics, and decide nothing."""
RESERVED_NAMES = (IMPORTED, CORRECTION, f"{CORRECTION}:answer", f"{CORRECTION}:tools", NO_ANSWER, *MEASURES_ONLY)

NO_LABEL = "(none)"
"""Stands in a confusion matrix for a reply that gave no label, or several."""

# How the reason of a negated grader starts, with and without a wanted value.
NEGATED_WANT = "wanted not "
NEGATED_CHECK = "wanted this check to fail"


class Vote(Record):
    """One call to a judge's model."""

    key: str
    """A hash of the endpoint, the request and the sample's number. An equal key may reuse the vote."""
    model: str
    verdict: str | None = None
    """None if the call failed or its reply could not be read. Such a vote is never reused."""
    rating: float | None = None
    reasoning: str = ""
    error: str = ""
    raw: str = ""
    """The reply as it came, kept when it gave no verdict."""
    reused: bool = False
    routing: CallRouting | None = None
    """Who served it through OpenRouter. It still counts in the audit of a run that reuses the vote."""


# One grader's judgement of one transcript.
class Score(Record):
    grader: str
    outcome: Verdict
    score: float | None = None
    reason: str = ""
    weight: float = 1.0
    required: bool = True
    """Whether it takes part in deciding the trial's outcome."""
    grader_hash: str = ""
    metrics: dict[str, float] = Field(default_factory=dict)
    lower_is_better: list[str] = Field(default_factory=list)
    """The metrics of which less is better."""
    failure: Failure = "wrong_answer"
    subject: str = ""
    """What failed, such as a tool's argument or a table, without the values of this one test."""
    rating: float | None = None
    label: str | None = None
    """The class that the reply named, for a grader of labels."""
    votes: list[Vote] = Field(default_factory=list)
    usage: Usage | None = None
    """What a judge spent on this score. A reused vote costs nothing."""
    outage: bool = False
    """Whether it errored because a judge's provider did."""
    unanswered: bool = False
    """Whether it failed without the grader being run, because the reply was empty or unfinished."""
    corrected: Verdict | None = None
    """A correction's verdict, which outranks the grader's own `outcome`."""
    correction: str = ""
    """The reason for the correction."""
    corrected_rating: float | None = None
    """The mean of the ratings that came with the correction, which outranks the judge's own `rating`."""

    @property
    def verdict(self) -> Verdict:
        """The verdict that counts: the correction's if there is one, or else the grader's own."""
        return self.corrected or self.outcome

    @property
    def negated(self) -> bool:
        """Whether its grader had `negate`. A stored score says so only through the start of its reason."""
        return self.reason.startswith((NEGATED_WANT, NEGATED_CHECK))


def imported_score(passed: bool) -> Score:
    """The score that stands for a verdict in an imported file."""
    verdict: Verdict = "passed" if passed else "failed"
    return Score(grader=IMPORTED, outcome=verdict, score=passed, reason=f"the file marks it as {verdict}")


def imported_scores(passed: bool | None, transcript: Transcript) -> list[Score]:
    """The scores that stand for what an imported file says of a trial: its verdict, and its other values."""
    if passed is None and transcript.imported is None:
        return []
    grading = transcript.imported or ImportedGrading()
    scores = []
    if passed is not None:
        verdict = imported_score(passed)
        if grading.reason:
            verdict.reason += f": {grading.reason}"
        scores.append(verdict)
    if grading.scores is not None:
        scores.append(_imported_metrics(grading))
    return scores


def observed_scores(transcript: Transcript) -> list[Score]:
    """The scores that a trial has even after a fault. Without them, an agent that crashes would seem to do better."""
    grading = transcript.imported
    return [_imported_metrics(grading)] if grading and grading.observed else []


def _imported_metrics(grading: ImportedGrading) -> Score:
    return Score(
        grader=IMPORTED_SCORES,
        outcome="passed",
        weight=0,
        required=False,
        metrics=grading.scores or {},
        lower_is_better=grading.lower_is_better,
    )


@dataclass(frozen=True, slots=True)
class Decision:
    """A trial's outcome, and why."""

    outcome: Outcome
    reason: str = ""


def decide(transcript: Transcript, scores: list[Score]) -> Decision:
    """A trial's outcome. A correction of the whole trial decides first, then a fault, and then the required scores.

    Among those, a failure outranks an error, and the trial passes only if they all pass. Whatever the outcome, the
    reason says if the reply was incomplete. That comes first, so that a clipped reason still has it.
    """
    decision = _decide(transcript, scores)
    why = transcript.why_incomplete
    if why is None:
        return decision
    return Decision(decision.outcome, f"[{INCOMPLETE_WORDS[why]}] {decision.reason}".strip())


def _decide(transcript: Transcript, scores: list[Score]) -> Decision:
    if correction := _trial_correction(scores):
        return Decision(correction.outcome, correction.correction)
    if fault := transcript.fault:
        return Decision("failed" if fault.blames_agent else "errored", f"{fault.kind}: {fault.message}")
    required = [score for score in scores if score.required]
    if not required:
        has_grader = any(score.grader not in MEASURES_ONLY for score in scores)
        return Decision("ungraded", "no grader is required" if has_grader else "the test has no grader")
    for outcome in ("failed", "errored"):
        if deciding := [score for score in required if score.verdict == outcome]:
            return Decision(outcome, _reason_for(deciding))
    for score in required:
        if score.corrected and score.outcome != "passed":
            return Decision("passed", f"{score.grader}: {score.correction}")
    return Decision("passed")


def _trial_correction(scores: list[Score]) -> Score | None:
    """The score that stands for a correction of the whole trial. If there is one, it is the last."""
    return scores[-1] if scores and scores[-1].grader == CORRECTION else None


def _reason_for(deciding: list[Score]) -> str:
    """The reason of the first of the scores that kept a trial from passing, and how many more there are."""
    first = deciding[0]
    reason = f"{first.grader}: {first.correction or first.reason}"
    if len(deciding) > 1:
        reason += f" (and {count(len(deciding) - 1, 'more grader')})"
    return reason


def weighted_score(scores: list[Score]) -> float | None:
    """The weighted mean of the scores. It is unknown if a grader that carries weight gave none."""
    if correction := _trial_correction(scores):
        return correction.score
    weighted = [score for score in scores if score.weight]
    if not weighted:
        return None
    products = []
    for score in weighted:
        value = _corrected_value(score)
        if value is None:
            return None
        products.append(score.weight * value)
    return sum(products) / sum(score.weight for score in weighted)


def _corrected_value(score: Score) -> float | None:
    """The grader's own value, or 1 or 0 where a correction has overruled it."""
    if score.corrected is None:
        return score.score
    return 1.0 if score.corrected == "passed" else 0.0
