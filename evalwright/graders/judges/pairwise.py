"""A model's choice between the candidate's reply and the baseline's."""

from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from evalwright.core.cases import TestSpec
from evalwright.core.messages import Message
from evalwright.core.scores import Aspect
from evalwright.core.transcript import Transcript
from evalwright.graders.base import CannotGrade, Context, Finding
from evalwright.graders.judges import prompt
from evalwright.graders.judges.answer_format import AnswerFormat
from evalwright.graders.judges.base import ModelGrader, no_verdict
from evalwright.graders.judges.voting import JudgeQuestion, VoteCount

_ANSWER_FORMAT = AnswerFormat("winner", {"A": "A is better", "B": "B is better", "tie": "neither is better"})
_TASK = (
    "You are an impartial judge. Decide which of {}, A or B, is better by the criterion alone. "
    "Their order means nothing, and length and a confident tone earn nothing."
)
# The candidate's result and score, by the winner.
_RESULTS = {"candidate": ("win", 1.0), "tie": ("tie", 0.5), "baseline": ("loss", 0.0)}


class _Material(NamedTuple):
    """What a pairwise judge is shown."""

    shared: dict[str, str]
    """The input, if both sides had the same."""
    compared: str
    """What each side's text is: a reply or a conversation."""
    sides: dict[str, str]
    """The texts of the candidate and of the baseline."""


class Pairwise(ModelGrader):
    """A model compares the reply with the baseline's, in both orders. A win or a loss counts only if it holds
    both ways; anything else is a tie. The run needs a baseline."""

    example: ClassVar[dict[str, Any]] = {
        "type": "pairwise",
        "criterion": "Which reply solves the customer's problem in fewer steps?",
        "model": "anthropic/claude-sonnet-5-5",
    }
    needs_baseline: ClassVar[bool] = True
    replies_shown: ClassVar[int] = 2

    criterion: str = Field(
        "Which one does what was asked more correctly and completely?",
        description="The one thing to compare the replies by. It is a template that can use vars, input and expected.",
    )
    tie_passes: bool = Field(True, description="If false, only a win passes.")

    def aspect(self) -> Aspect | None:
        return "answer" if self.step is None else None

    def labelling_question(self, test: TestSpec) -> dict[str, Any] | None:
        return {"criterion": self.criterion_for(test), "step": self.step, "scale": [], **self.reference_for(test)}

    def passes_with(self, winner: str) -> bool:
        """Whether the candidate passes, given which side is better."""
        return winner == "candidate" or (winner == "tie" and self.tie_passes)

    async def grade(self, context: Context) -> Finding:
        baseline = context.baseline
        if baseline is None or baseline.verdict_only:
            raise CannotGrade("the baseline has no output for this test")
        if baseline.fault:
            raise CannotGrade(f"the baseline gave no answer: {baseline.fault.kind}: {baseline.fault.message}")
        material = self._material(context, baseline)
        if material.sides["candidate"] == material.sides["baseline"]:
            finding = self._finding("tie", "the two are identical, so no judge was asked", consistent=True)
            # Such a pair says nothing of how consistent the judge is.
            finding.metrics["identical"] = 1.0
            return finding
        candidate_first = await self._ask(self._question(context, material, a="candidate", b="baseline"), context)
        swapped = await self._ask(self._question(context, material, a="baseline", b="candidate"), context)
        return self._from_both_orders(candidate_first, swapped, context)

    def _from_both_orders(self, candidate_first: VoteCount, swapped: VoteCount, context: Context) -> Finding:
        first = _winner(candidate_first)
        second = _winner(swapped)
        if first is None or second is None:
            raise no_verdict([votes for votes in (candidate_first, swapped) if _winner(votes) is None], context)
        if first != second:
            why = f"the pick changed with the order ({first} with the candidate first, {second} with it second)"
            return self._finding("tie", why, consistent=False)
        why = "in both orders"
        if len(candidate_first.votes) > 1:
            why += f" (votes: {candidate_first.tally()}; swapped: {swapped.tally()})"
        if reasoning := candidate_first.reasoning(first):
            why += f". With the candidate as A: {reasoning}"
        return self._finding(first, why, consistent=True)

    def _material(self, context: Context, baseline: Transcript) -> _Material:
        transcripts = {"candidate": context.transcript, "baseline": baseline}
        before_reply = {}
        for side, transcript in transcripts.items():
            opening = prompt.opening(context.test, transcript, of_step=self.step is not None)
            before_reply[side] = [*opening, *prompt.dialogue(transcript)]
        shared = prompt.as_input(before_reply["candidate"])
        if shared == prompt.as_input(before_reply["baseline"]):
            replies = {side: transcript.output for side, transcript in transcripts.items()}
            return _Material(shared=shared, compared="reply", sides=replies)
        # The conversations went different ways, and each reply makes sense only after its own.
        conversations = {
            side: prompt.as_lines([*before_reply[side], Message(role="assistant", content=transcript.output)])
            for side, transcript in transcripts.items()
        }
        return _Material(shared={}, compared="conversation", sides=conversations)

    def _question(self, context: Context, material: _Material, *, a: str, b: str) -> JudgeQuestion:
        """The question that shows one side as A and the other as B."""
        if material.compared == "reply":
            subject = "two replies to the input"
        else:
            subject = "the assistant's last replies in two conversations"
        side_by_letter = {"A": a, "B": b}
        texts = {f"{material.compared}-{letter}": material.sides[side] for letter, side in side_by_letter.items()}
        return JudgeQuestion(
            task=_TASK.format(subject),
            criterion=self.criterion_for(context.test),
            material={**self.reference_for(context.test), **material.shared, **texts},
            answer_format=_ANSWER_FORMAT,
            meaning=lambda answer: (side_by_letter.get(answer, "tie"), None),
            label=a,
        )

    def _finding(self, winner: str, why: str, *, consistent: bool) -> Finding:
        result, score = _RESULTS[winner]
        metrics = {name: float(name == result) for name in ("win", "tie", "loss")}
        metrics["consistent"] = float(consistent)
        passed = self.passes_with(winner)
        return Finding(passed, wanted="", got=f"{result} against the baseline: {why}", score=score, metrics=metrics)


def _winner(votes: VoteCount) -> str | None:
    """The side that has the votes it needs in one order, or else a tie. None if the missing votes could decide it."""
    carried = {side: votes.carries(side) for side in ("candidate", "baseline")}
    for side, has_votes in carried.items():
        if has_votes:
            return side
    return None if None in carried.values() else "tie"
