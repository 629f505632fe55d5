"""A trial's result, as it travels from the machine that ran the trial to the one that stores it."""

from typing import Self

from evalwright.core.corrections import LabelSource
from evalwright.core.messages import Record
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.scores import Decision, Score
from evalwright.core.transcript import Transcript


class RemoteResult(Record):
    """A `TrialResult`, without what the server already has."""

    transcript: Transcript | None
    scores: list[Score]
    decision: Decision
    corrected_by: LabelSource | None
    abandoned: bool

    @classmethod
    def of(cls, result: TrialResult) -> Self:
        return cls(
            transcript=result.transcript if result.trial.transcript is None else None,
            scores=result.scores,
            decision=result.decision,
            corrected_by=result.corrected_by,
            abandoned=result.abandoned,
        )

    def result(self, trial: PendingTrial) -> TrialResult:
        transcript = trial.transcript or self.transcript
        assert transcript is not None
        return TrialResult(
            trial=trial,
            transcript=transcript,
            scores=self.scores,
            decision=self.decision,
            corrected_by=self.corrected_by,
            abandoned=self.abandoned,
        )


class NumberedResult(Record):
    """A result, and the attempt at a trial that it belongs to."""

    number: int
    attempt: int
    result: RemoteResult

    @classmethod
    def of(cls, result: TrialResult) -> Self:
        return cls(number=result.trial.number, attempt=result.trial.attempt, result=RemoteResult.of(result))
