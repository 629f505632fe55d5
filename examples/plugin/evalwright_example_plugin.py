"""A grader type and an agent kind for Evalwright. pyproject.toml names them in its entry points."""

import difflib
from typing import Any, ClassVar

from pydantic import Field

from evalwright.plugins import Agent, Attempt, Context, Finding, Grader, record_answer


class MaxWords(Grader):
    """The output has at most this many words."""

    example: ClassVar[dict[str, Any]] = {"type": "max_words", "limit": 50}
    is_safe_over_http: ClassVar[bool] = True

    limit: int = Field(100, ge=1, description="The most words that pass.")

    async def grade(self, context: Context) -> Finding:
        words = len(context.output.split())
        return Finding(
            passed=words <= self.limit,
            wanted=f"at most {self.limit} words",
            got=str(words),
            metrics={"words": words},
            lower_is_better=["words"],
        )


class FaqAgent(Agent):
    """Gives the answer to the most similar question of a list. It is a baseline that any model should beat."""

    example: ClassVar[dict[str, Any]] = {"kind": "faq", "answers": {"When do you open?": "At nine."}}

    answers: dict[str, str] = Field(min_length=1, description="The answer to each question.")
    fallback: str = Field("I do not know.", description="The answer when no question is similar.")

    async def act(self, trial: Attempt) -> None:
        similar = difflib.get_close_matches(str(trial.case.input), self.answers, n=1)
        answer = self.answers[similar[0]] if similar else self.fallback
        await record_answer(trial, {"response": answer, "metrics": {"cost": 0}})

    def why_no_fingerprint(self) -> str | None:
        # Its options and the package's version decide every answer, so a run may reuse its trials.
        return None
