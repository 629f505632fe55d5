"""A trial as one person labels it: the question, what is shown blind, and their label so far."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from evalwright.analysis.review import verdicts
from evalwright.core.cases import TestSpec
from evalwright.core.corrections import Correction, Preference, in_force
from evalwright.core.errors import Refusal, suggest
from evalwright.core.jsontext import digest
from evalwright.core.transcript import Transcript
from evalwright.engine.exports import reader
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Grader
from evalwright.storage import plans, runs, trials
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files import trial_cards
from evalwright.tools.files.pages.rows import LONE_CARD_SCALE

Choice = Literal["A", "B", "tie"]

# The fields of a card by which a person could tell the candidate from the baseline, and which the judge is not shown.
_NAMES_A_SIDE = ("model", "latency_ms", "cost_usd", "tokens", "model_calls", "model_call", "stderr")


def judges_of(run: Run) -> list[str]:
    """The graders that can be labelled one at a time."""
    return list(dict.fromkeys([*run.settings.judges, *run.settings.pairwise]))


def check_judge(run: Run, grader: str | None) -> None:
    if grader is not None and grader not in judges_of(run):
        raise Refusal(f"{run.ref} has no judge {grader!r}. {suggest(grader, judges_of(run))}")


def own_label(corrections: list[Correction], by: str, grader: str | None) -> Correction | None:
    """A person's label on one grader's verdict, or on the whole trial."""
    subject = ("trial" if grader is None else "grader", grader)
    by_person = [item for item in in_force(corrections) if item.by == by and item.source == "human"]
    return next((item for item in reversed(by_person) if (item.scope, item.grader) == subject), None)


async def read_trial(tx: Tx, trial_id: str) -> tuple[Run, ExportedTrial]:
    """A trial with all that belongs to it. That of a held-out test is refused."""
    run, trial = await trials.get(tx, trial_id)
    scope = reader.ExportScope(run, await runs.variants(tx, run), [trial.variant])
    [exported] = await reader.read_page(tx, scope, [trial])
    return run, exported


@dataclass(frozen=True)
class LabelledTrial:
    """A trial, and what a person is asked of it: a judge's question, or else whether the whole was right."""

    exported: ExportedTrial
    by: str
    grader: str | None
    judge: Grader | None
    baseline: Transcript | None
    """For a pairwise judge, what the trial was compared with."""

    @classmethod
    async def read(cls, tx: Tx, trial_id: str, *, by: str, grader: str | None) -> "LabelledTrial":
        run, exported = await read_trial(tx, trial_id)
        check_judge(run, grader)
        trial = exported.trial
        graders = Grading.load(await plans.grading_of(tx, run, trial.number)).graders
        judge = next((item for frozen, item in graders if frozen.name == grader), None)
        baseline = None
        if judge and judge.needs_baseline:
            _, baseline = await trials.baseline_of(tx, run, trial.position, trial.repetition)
            exported = replace(exported, corrections=verdicts.against(exported.corrections, baseline))
        return cls(exported, by=by, grader=grader, judge=judge, baseline=baseline)

    @property
    def label(self) -> Correction | None:
        return own_label(self.exported.corrections, self.by, self.grader)

    @property
    def sides(self) -> dict[Choice, Preference]:
        """What each answer to a pairwise question means. The order looks random, and is the same after a rescore."""
        trial = self.exported.trial
        is_candidate_first = int(digest([trial.test, trial.variant, trial.repetition]), 36) % 2 == 0
        if is_candidate_first:
            return {"A": "candidate", "B": "baseline", "tie": "tie"}
        return {"A": "baseline", "B": "candidate", "tie": "tie"}

    @property
    def why_closed(self) -> str | None:
        """Why it cannot be labelled, or None if it can."""
        exported = self.exported
        if exported.transcript is None or exported.trial.outcome == "pending":
            return "This trial has not finished."
        fault = exported.transcript.fault
        if fault and not fault.blames_agent:
            return "The agent gave no answer, through no fault of its own, so there is nothing to label."
        if self.grader is not None and all(score.grader != self.grader for score in exported.scores):
            return f"{self.grader} did not grade this trial."
        has_baseline_answer = self.baseline and not (self.baseline.fault or self.baseline.verdict_only)
        if self.judge and self.judge.needs_baseline and not has_baseline_answer:
            return "The baseline gave no answer to compare this one with."
        return None

    def blind_card(self) -> dict[str, Any]:
        """The card, with nothing that a grader or another person said. A pair does not say which side is which."""
        card = _card_without_verdict(self.exported)
        if self.baseline:
            of_baseline = _card_without_verdict(replace(self.exported, transcript=self.baseline))
            by_side = {"candidate": card, "baseline": of_baseline}
            card = _unnamed(card) | {"pair": [_unnamed(by_side[self.sides[letter]]) for letter in ("A", "B")]}
        question = self.judge and self.judge.labelling_question(TestSpec.from_stored(self.exported.test.spec))
        if question:
            card["question"] = question
        return card | {"label": self._label_view(), "closed": self.why_closed}

    def verdict(self) -> dict[str, Any]:
        """The fields that the card gains once the person has answered."""
        clipper = trial_cards.Clipper(trial_cards.TEXT_CHARS * LONE_CARD_SCALE, trial_cards.ITEMS)
        fields: dict[str, Any] = {"verdict": trial_cards.verdict_of(self.exported, clipper, self.grader)}
        if self.baseline:
            fields["candidate"] = self._choice_for("candidate")
        return fields

    def _choice_for(self, preferred: Preference) -> Choice:
        return next(choice for choice, side in self.sides.items() if side == preferred)

    def _label_view(self) -> dict[str, Any] | None:
        label = self.label
        if label is None:
            return None
        view = label_view(label)
        if label.preferred:
            view["choice"] = self._choice_for(label.preferred)
        return view


def label_view(label: Correction) -> dict[str, Any]:
    """A label as the page gets it."""
    view = label.model_dump(include={"verdict", "rating", "why"})
    return view | {"after_verdict": True} if label.after_verdict else view


def _card_without_verdict(exported: ExportedTrial) -> dict[str, Any]:
    # A reply's metadata may hold an app's own score.
    return trial_cards.card(exported, LONE_CARD_SCALE, verdict=False) | {"metadata": None}


def _unnamed(card: dict[str, Any]) -> dict[str, Any]:
    """A card that does not say which side of a pair it is."""
    messages = [_without_names(message) for message in card.get("messages", ())]
    return _without_names(card) | {"variant": "", "messages": messages}


def _without_names(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _NAMES_A_SIDE}
