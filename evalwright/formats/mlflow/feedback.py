"""Feedback that was left on our traces in MLflow, and what it says in the terms of a correction."""

from collections.abc import Collection
from typing import Any

from evalwright.core.corrections import LabelSource
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import is_number
from evalwright.core.messages import Record
from evalwright.core.scores import CORRECTION

_ON_TRIAL = ("passed", CORRECTION)
_SIDES = ("tools", "answer")
_VERDICTS = {
    **dict.fromkeys(("true", "yes", "pass", "passed"), "pass"),
    **dict.fromkeys(("false", "no", "fail", "failed"), "fail"),
}


class Feedback(Record):
    """One assessment, as `send_main` reports it."""

    trace_digest: str
    """Of the trial as it was exported."""
    name: str
    value: Any
    why: str
    source_type: str
    author: str
    at: float
    """When it was last changed, as a Unix time."""

    @property
    def source(self) -> LabelSource:
        """Only what MLflow marks as a person's counts as that. Code's feedback is filed with a model's."""
        return "human" if self.source_type == "HUMAN" else "model"

    def subject(self, graders: Collection[str], on_trial: Collection[str]) -> dict[str, str]:
        """The fields that say what it corrects. `on_trial` has further names that mean the whole trial."""
        if self.name in _ON_TRIAL or self.name in on_trial:
            return {}
        kind, _, name = self.name.partition(":")
        if kind == CORRECTION and name in _SIDES:
            return {"on": name}
        if kind not in ("grader", CORRECTION):
            raise Refusal("if true means that the trial passed, list this name in names")
        # MLflow allows no dot in a name.
        matching = [grader for grader in graders if grader.replace(".", "_") == name]
        if len(matching) != 1:
            raise Refusal("it does not name one of the trial's graders")
        return {"grader": matching[0]}

    def judgement(self, *, of_grader: bool) -> dict[str, Any]:
        """Its verdict, or for a grader its rating. A number has no known scale anywhere else."""
        if of_grader and is_number(self.value):
            return {"rating": self.value}
        if verdict := _VERDICTS.get(str(self.value).strip().lower()):
            return {"verdict": verdict}
        raise Refusal("its value is not true or false, yes or no, or pass or fail")
