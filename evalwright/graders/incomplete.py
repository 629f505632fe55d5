"""Grading a reply that was cut, filtered or refused. One with no visible answer passes only if a grader accepts it."""

from collections.abc import Sequence

from evalwright.core.scores import NO_ANSWER, Score
from evalwright.core.text import quote, tail
from evalwright.core.transcript import Transcript
from evalwright.graders.base import Finding, Grader

_NO_ANSWER_REASON = "there is no answer"
_FRAGMENT_CHARS = 40


def finding_without_grading(grader: Grader, transcript: Transcript) -> Finding | None:
    """The finding for a reply that leaves this grader nothing to check, or else None. `negate` does not apply to it."""
    why = transcript.why_incomplete
    if why is None:
        return None
    if transcript.why_no_answer:
        if not _grades_only_the_answer(grader) or (grader.grades_refusals() and is_blocked(transcript)):
            return None
        if why in grader.accept_empty:
            return Finding(True, wanted="", got=f"{_NO_ANSWER_REASON}, which accept_empty allows ({why})")
        return Finding(False, wanted="", got=f"{_NO_ANSWER_REASON} ({why})", subject="empty output")
    if why == "refused" or grader.can_grade_fragment(transcript.output):
        return None
    ending = quote(tail(transcript.output.strip(), _FRAGMENT_CHARS))
    return Finding(False, wanted="a finished answer", got=ending, subject="unfinished answer")


def is_blocked(transcript: Transcript) -> bool:
    """Whether the provider refused or filtered the request, and left no answer."""
    return transcript.why_no_answer in ("refused", "filtered")


def no_answer_scores(used: Sequence[Grader], transcript: Transcript) -> list[Score]:
    """The score that fails a trial without an answer, if its required graders all look at other things."""
    why = transcript.why_no_answer
    if why is None:
        return []
    required = [grader for grader in used if grader.required]
    if not required:
        return []
    for grader in required:
        has_decided = grader.step is None and _grades_only_the_answer(grader)
        if has_decided or why in grader.accept_empty:
            return []
    return [Score(grader=NO_ANSWER, outcome="failed", score=0.0, reason=f"{_NO_ANSWER_REASON} ({why})")]


def _grades_only_the_answer(grader: Grader) -> bool:
    """Whether it grades the answer of the trial or of a step. A pairwise judge is still asked, to count the loss."""
    of_whole_trial = grader.model_copy(update={"step": None})
    return of_whole_trial.aspect() == "answer" and not grader.needs_baseline
