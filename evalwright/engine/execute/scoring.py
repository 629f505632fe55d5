"""From a transcript to a result: its graders, then the corrections that outrank them."""

from collections.abc import Sequence

from evalwright import graders
from evalwright.analysis import ranked_lists
from evalwright.analysis.review import verdicts
from evalwright.core.corrections import LabelSource
from evalwright.core.runs import FrozenGrader, PendingTrial, TrialResult
from evalwright.core.scores import (
    IMPORTED,
    NO_ANSWER,
    RANKED_LIST,
    Aspect,
    Score,
    Verdict,
    decide,
    imported_scores,
    observed_scores,
)
from evalwright.core.settings import Settings
from evalwright.core.transcript import Transcript
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Context, JudgeCalls
from evalwright.graders.incomplete import no_answer_scores
from evalwright.host.resources import Resources
from evalwright.host.secrets import Masker


class Scorer:
    """Grades the transcripts of one run."""

    def __init__(self, settings: Settings, resources: Resources) -> None:
        self._settings = settings
        self._resources = resources
        self._maskers: dict[tuple[str, ...], Masker] = {}

    async def prepare(self, trial: PendingTrial) -> None:
        """Load what a trial's judges need. That stalls the process for seconds, so it comes before any agent's call."""
        for _, grader in Grading.load(trial.grading).graders:
            for endpoint in grader.endpoints():
                await endpoint.load_once(self._resources)

    async def result(
        self,
        trial: PendingTrial,
        transcript: Transcript,
        all_judge_calls: list[JudgeCalls],
        given: Sequence[Score] = (),
    ) -> TrialResult:
        """Grade a transcript, and apply its corrections.

        Each judge's calls are added to the list as they begin, so that the caller has them if grading is cut short.
        `given` are scores that a backend has made. A grader that has one there is not run again.
        """
        grading = Grading.load(trial.grading)
        if transcript.fault:
            scores = observed_scores(transcript)
        else:
            scores = await self._grade(trial, transcript, grading, all_judge_calls, given)
        corrected_by = None
        if trial.corrections and (transcript.fault is None or transcript.fault.blames_agent):
            scores += self._measure_list(trial, transcript)
            corrected_by = self._apply_corrections(trial, transcript, grading, scores)
        decision = decide(transcript, scores)
        return TrialResult(trial, transcript, scores=scores, decision=decision, corrected_by=corrected_by)

    def _apply_corrections(
        self, trial: PendingTrial, transcript: Transcript, grading: Grading, scores: list[Score]
    ) -> LabelSource | None:
        """Change the scores in place, and return whose corrections did so, if any did."""
        aspects: dict[str, Aspect | None] = {frozen.name: grader.aspect() for frozen, grader in grading.graders}
        aspects[IMPORTED] = "answer"
        aspects[NO_ANSWER] = "answer"
        corrections = verdicts.concerning(trial.corrections, transcript, trial.transcript_id)
        corrections = verdicts.against(corrections, trial.baseline)
        if transcript.fault:
            # No grader ran, so only a verdict on the whole trial can apply.
            corrections = [correction for correction in corrections if correction.scope == "trial"]
        return verdicts.apply_corrections(scores, aspects, verdicts.counted(corrections, self._settings))

    async def _grade(
        self,
        trial: PendingTrial,
        transcript: Transcript,
        grading: Grading,
        all_judge_calls: list[JudgeCalls],
        given: Sequence[Score],
    ) -> list[Score]:
        scores = imported_scores(trial.imported_pass, transcript)
        used = []
        for frozen, grader in grading.graders:
            if grader.needs_baseline and self._settings.is_baseline(trial.variant):
                continue
            # A replay changes no workspace, so the end-state check that a test implies has nothing to look at.
            if transcript.replayed and grader.evidence == "end_state" and grader.is_implied_by(trial.test):
                continue
            used.append(grader)
            if given and (score := _score_of(frozen, given)):
                scores.append(score)
                continue
            judge_calls = None
            if grader.calls_models:
                judge_calls = JudgeCalls(trial.votes)
                all_judge_calls.append(judge_calls)
            context = Context(
                test=trial.test,
                transcript=transcript,
                resources=self._resources,
                sources=frozen.sources,
                settings=self._settings,
                judge_calls=judge_calls,
                baseline=trial.baseline,
                test_files=trial.files,
            )
            masker = self._masker(tuple(grader.secret_names()))
            scores.append(masker.record(await graders.score(grader, frozen, context)))
        return scores + no_answer_scores(used, transcript)

    def _masker(self, secret_names: tuple[str, ...]) -> Masker:
        if secret_names not in self._maskers:
            self._maskers[secret_names] = Masker(secret_names)
        return self._maskers[secret_names]

    def unfinished(self, judge_calls: JudgeCalls) -> Score:
        """A score that holds what a judge had spent, and its votes so far, when its trial was cut short."""
        masker = Masker(name for names in self._maskers for name in names)
        return masker.record(Score(grader="", outcome="errored", votes=judge_calls.votes, usage=judge_calls.usage))

    def _measure_list(self, trial: PendingTrial, transcript: Transcript) -> list[Score]:
        """The ranked-list score, if any list items are marked. It decides nothing.

        An agent that gave no list has found none of the right items.
        """
        marks = verdicts.counted([item for item in trial.corrections if item.scope == "item"], self._settings)
        if not marks:
            return []
        items = None if transcript.fault else ranked_lists.read_list(transcript.with_reasoning_apart().output)
        metrics = ranked_lists.measure(items or [], marks, self._settings.k)
        if marks[0].source == "model":
            metrics["model_labelled"] = 1
        reason = "the output is not a list" if items is None else ""
        outcome: Verdict = "failed" if items is None else "passed"
        return [Score(grader=RANKED_LIST, outcome=outcome, reason=reason, weight=0, required=False, metrics=metrics)]


def _score_of(grader: FrozenGrader, scores: Sequence[Score]) -> Score | None:
    """The score that this very grader made, if there is one."""
    return next((score for score in scores if (score.grader, score.grader_hash) == (grader.name, grader.hash)), None)
