"""The labelling page's API. It gives no verdict, and nothing that gives one away, before the person's own."""

from typing import Any, Literal

from pydantic import Field

from evalwright.analysis.review import verdicts
from evalwright.core.cases import TestSpec
from evalwright.core.corrections import Correction, in_force
from evalwright.core.errors import Refusal, suggest
from evalwright.core.runs import trial_id
from evalwright.core.spec import Spec
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.engine.library.frozen_graders import Grading
from evalwright.storage import corrections, definitions, plans, runs, transcripts, trials
from evalwright.storage.database import Tx
from evalwright.storage.runs import Run
from evalwright.tools.files import trial_cards
from evalwright.tools.files.page_attachments import PageAttachments
from evalwright.tools.operation import Call
from evalwright.tools.review.calibrate_judge import CalibrateJudge, CalibrationReply, calibrate_judge
from evalwright.tools.review.correct import correct
from evalwright.tools.run.list_runs import ListRuns, list_runs

PAGE = 100
# The page shows one trial at a time, so a card can be this many times as large as in a report.
_CARD_SCALE = 10
# The fields of list_runs that give no verdict away.
_BLIND_FIELDS = ("run_id", "status", "type", "name", "agents", "created_at", "total", "pending", "stop_reason")


class OfRuns(Spec):
    cursor: str | None = None


class OfRun(Spec):
    run_id: str
    grader: str | None = Field(None, description="The judge being labelled. Default: the whole trial.")
    after: int = Field(0, ge=0, le=10**9)


class OfTrial(Spec):
    trial_id: str
    grader: str | None = None


class LabelInput(OfTrial):
    verdict: Literal["pass", "fail", "withdrawn"] | None = None
    rating: float | None = None
    why: str = ""


class LabellingSession:
    """One person's labelling. Each public method answers one call of the page."""

    def __init__(self, call: Call, by: str) -> None:
        self._call = call
        self._by = by

    async def runs(self, args: OfRuns) -> dict[str, Any]:
        """A page of runs, with their progress only: a count of passes would give away a small or a one-sided run."""
        listed = await list_runs.invoke(self._call, ListRuns(cursor=args.cursor).stored())
        items = [{name: row.get(name) for name in _BLIND_FIELDS} for row in listed["items"]]
        return {"by": self._by, "items": items, "next_cursor": listed["next_cursor"]}

    async def trials(self, args: OfRun) -> dict[str, Any]:
        """A page of a run's trials, in the order planned, which no verdict affects."""
        await self._call.lab.mark_dead_runs()
        async with self._call.lab.db.read() as tx:
            run = await runs.get(tx, args.run_id)
            _check_judge(run, args.grader)
            variants = await runs.variants(tx, run)
            totals = await runs.totals(tx, run)
            # One more than a page shows whether there is a next one.
            listed = await trials.in_order(
                tx, run, range(len(variants)), after=args.after, limit=PAGE + 1, holdout=False
            )
            page = listed[:PAGE]
            by_trial = await _corrections(tx, page)
        rows = [
            {
                "id": trial_id(run.ref, trial.number),
                "number": trial.number,
                "test": trial.test,
                "variant": variants[trial.variant].name if len(variants) > 1 else None,
                "repetition": trial.repetition if run.settings.repetitions > 1 else None,
                "pending": trial.outcome == "pending",
                "label": self._label(of_trial, args.grader),
            }
            for trial, of_trial in zip(page, by_trial, strict=True)
        ]
        progress = {
            "run_id": run.ref,
            "name": run.name,
            "status": run.status,
            "judges": _judges(run),
            "total": sum(item.total for item in totals),
            "pending": sum(item.count("pending") for item in totals),
        }
        return {"by": self._by, "run": progress, "items": rows, "more": len(listed) > PAGE}

    async def trial(self, args: OfTrial) -> dict[str, Any]:
        """A trial's card. It has the verdict only once this person has labelled the trial."""
        async with self._call.lab.db.read() as tx:
            run, trial = await trials.get(tx, args.trial_id)
            _check_judge(run, args.grader)
            exported = await _read_trial(tx, run, trial)
            graders = Grading.load(await plans.grading_of(tx, run, trial.number)).graders
            files = PageAttachments()
            await files.add(tx, [exported.test])
        card = trial_cards.card(exported, _CARD_SCALE, verdict=False) | {"files": files.urls}
        judge = next((grader for frozen, grader in graders if frozen.name == args.grader), None)
        question = judge.labelling_question(TestSpec.from_stored(exported.test.spec)) if judge else None
        if question is not None:
            card["question"] = question
            # Labelling the whole trial showed every grader's verdict, this judge's among them.
            card["seen"] = self._label(exported.corrections, grader=None) is not None
        card["label"] = self._label(exported.corrections, args.grader)
        card["closed"] = _why_closed(exported, args.grader)
        if card["label"]:
            clipper = trial_cards.Clipper(trial_cards.TEXT_CHARS * _CARD_SCALE, trial_cards.ITEMS)
            card["verdict"] = trial_cards.verdict_of(exported, clipper, args.grader)
        return card

    async def label(self, args: LabelInput) -> dict[str, Any]:
        """Store a label as a correction, and return the trial's card."""
        async with self._call.lab.db.read() as tx:
            run, _ = await trials.get(tx, args.trial_id)
        _check_judge(run, args.grader)
        await correct.invoke(self._call, {"corrections": [args.stored() | {"by": self._by, "source": "human"}]})
        return await self.trial(OfTrial(trial_id=args.trial_id, grader=args.grader))

    async def draw(self, args: OfRun) -> dict[str, Any]:
        """The next trial of calibrate_judge's random sample."""
        if args.grader is None:
            raise Refusal("the random order is for one judge: choose it first")
        calibrate_args = CalibrateJudge(run_id=args.run_id, grader=args.grader, suggest=1, limit=0)
        reply = CalibrationReply.model_validate(await calibrate_judge.handler(self._call, calibrate_args))
        offers = (offer.trial_id for offer in reply.label_next if offer.drawn == "random")
        return {"trial_id": next(offers, None)}

    def _label(self, of_trial: list[Correction], grader: str | None) -> dict[str, Any] | None:
        """This person's label on one grader's verdict, or on the whole trial."""
        scope = "trial" if grader is None else "grader"
        by_person = [item for item in in_force(of_trial) if item.by == self._by and item.source == "human"]
        labels = [item for item in by_person if item.scope == scope and item.grader == grader]
        return labels[-1].model_dump(include={"verdict", "rating", "why"}) if labels else None


def _judges(run: Run) -> list[str]:
    return [name for name in run.settings.judges if name not in run.settings.pairwise]


def _check_judge(run: Run, grader: str | None) -> None:
    if grader is not None and grader not in _judges(run):
        raise Refusal(f"{run.ref} has no judge {grader!r}. {suggest(grader, _judges(run))}")


async def _read_trial(tx: Tx, run: Run, trial: trials.TrialRow) -> ExportedTrial:
    [test] = await definitions.by_version_ids(tx, [trial.version_id])
    [of_trial] = await _corrections(tx, [trial])
    variants = await runs.variants(tx, run)
    return ExportedTrial(
        id=trial_id(run.ref, trial.number),
        trial=trial,
        variant=variants[trial.variant],
        test=test,
        transcript=None if trial.transcript_id is None else await transcripts.get(tx, trial.transcript_id),
        scores=await trials.scores(tx, run, trial),
        corrections=of_trial,
    )


async def _corrections(tx: Tx, page: list[trials.TrialRow]) -> list[list[Correction]]:
    """For each trial, the corrections of its output or of an identical one."""
    tests = await definitions.by_version_ids(tx, [trial.version_id for trial in page])
    keys = [(corrections.CorrectionKeys.of(test), trial.transcript_id) for trial, test in zip(page, tests, strict=True)]
    by_trial = []
    for trial, of_test in zip(page, await corrections.for_trials(tx, keys), strict=True):
        if of_test and trial.transcript_id:
            transcript = await transcripts.get(tx, trial.transcript_id)
            by_trial.append(verdicts.concerning(of_test, transcript, trial.transcript_id))
        else:
            by_trial.append([])
    return by_trial


def _why_closed(exported: ExportedTrial, grader: str | None) -> str | None:
    """Why a trial cannot be labelled, or None if it can."""
    if exported.transcript is None or exported.trial.outcome == "pending":
        return "This trial has not finished."
    fault = exported.transcript.fault
    if fault and not fault.blames_agent:
        return "The agent gave no answer, through no fault of its own, so there is nothing to label."
    if grader is not None and all(score.grader != grader for score in exported.scores):
        return f"{grader} did not grade this trial."
    return None
