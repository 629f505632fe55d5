"""The routes of the labelling mode. They give no verdict, and nothing that gives one away, before the person's own."""

from typing import Any, Literal

from pydantic import Field

from evalwright.core.corrections import Correction
from evalwright.core.errors import Refusal
from evalwright.core.runs import trial_id
from evalwright.core.spec import Spec
from evalwright.engine.review.corrections import CorrectionInput, record
from evalwright.graders.judges.pairwise import Pairwise
from evalwright.storage import run_totals, runs, trials
from evalwright.storage.queries import trial_lists
from evalwright.storage.review import corrections
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.page_attachments import PageAttachments
from evalwright.tools.operation import Call
from evalwright.tools.review.calibrate_judge import CalibrateJudge, CalibrationReply, calibrate_judge
from evalwright.tools.run.list_runs import ListRuns, list_runs
from evalwright.web import label_progress
from evalwright.web.labelled_trials import Choice, LabelledTrial, check_judge, judges_of, label_view
from evalwright.web.seen_verdicts import SeenVerdicts

PAGE = 100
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
    reveal: bool = Field(True, description="Add the verdict, if the person has given a label.")


class LabelInput(OfTrial):
    verdict: Literal["pass", "fail", "withdrawn"] | None = None
    rating: float | None = None
    choice: Choice | None = Field(None, description="For a pairwise judge, the better of the two.")
    why: str = ""
    sender: str | None = Field(None, max_length=100, description="An id of the page that sends it.")
    sequence: int = Field(0, ge=0, description="Rises with each label of that page.")


class LabellingSession:
    """One person's labelling. Each public method answers one call of the page."""

    def __init__(self, call: Call, by: str) -> None:
        self._call = call
        self._by = by
        self.seen = SeenVerdicts(call.lab.db, by)
        # The highest sequence number that was stored, by sender, trial and grader.
        self._stored: dict[tuple[str | None, str, str | None], int] = {}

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
            check_judge(run, args.grader)
            variants = await runs.variants(tx, run)
            totals = await run_totals.get(tx, run)
            numbers = await label_progress.variants_to_label(tx, run, args.grader)
            # One more than a page shows whether there is a next one.
            listed = await trials.in_order(tx, run, numbers, after=args.after, limit=PAGE + 1, holdout=False)
            page = listed[:PAGE]
            labels = await label_progress.own_labels(tx, run, page, by=self._by, grader=args.grader)
        rows = [
            {
                "id": trial_id(run.ref, trial.number),
                "number": trial.number,
                "test": trial.test,
                "variant": variants[trial.variant].name if len(numbers) > 1 else None,
                "repetition": trial.repetition if run.settings.repetitions > 1 else None,
                "pending": trial.outcome == "pending",
                "label": label_view(labels[trial.number]) if trial.number in labels else None,
            }
            for trial in page
        ]
        progress = {
            "run_id": run.ref,
            "name": run.name,
            "status": run.status,
            "judges": judges_of(run),
            "pairwise": run.settings.pairwise,
            "total": sum(item.total for item in totals),
            "pending": sum(item.count("pending") for item in totals),
        }
        return {"by": self._by, "run": progress, "items": rows, "more": len(listed) > PAGE}

    async def progress(self, args: OfRun) -> dict[str, Any]:
        """How many trials this person has labelled, and where they stopped."""
        async with self._call.lab.db.read() as tx:
            run = await runs.get(tx, args.run_id)
            check_judge(run, args.grader)
            labelled = await label_progress.labels_in_run(tx, run, by=self._by, grader=args.grader)
            number = await label_progress.where_to_go_on(tx, run, labelled, args.grader)
            total = await trial_lists.count_visible(
                tx, run, await label_progress.variants_to_label(tx, run, args.grader)
            )
        return {"labelled": len(labelled), "total": total, "go_on_at": number and trial_id(run.ref, number)}

    async def calibration(self, args: OfRun) -> dict[str, Any]:
        """How far a judge's labels are toward what calibration needs. That is only known for an ended run."""
        async with self._call.lab.db.long_read() as tx:
            run = await runs.get(tx, args.run_id)
            check_judge(run, args.grader)
            if args.grader is None or run.active:
                return {"calibration": None}
            return {"calibration": await label_progress.calibration_progress(tx, run, args.grader)}

    async def trial(self, args: OfTrial) -> dict[str, Any]:
        """A trial's card. It has the verdict only once this person has labelled the trial."""
        files = PageAttachments()
        async with self._call.lab.db.read() as tx:
            labelled = await LabelledTrial.read(tx, args.trial_id, by=self._by, grader=args.grader)
            exported = labelled.exported
            await files.add(tx, [exported.test])
            card = labelled.blind_card() | {
                "files": files.urls,
                "seen": await self.seen.includes(tx, exported, args.grader),
                "drawn": await corrections.was_drawn(tx, exported.trial.transcript_id or 0, args.grader),
            }
        if labelled.label and args.reveal:
            await self.seen.note(exported, args.grader)
            card |= labelled.verdict()
        return card

    async def label(self, args: LabelInput) -> dict[str, Any]:
        """Store a label as a correction, and return the trial's card.

        A page sends a label again when no reply came. So one that changes nothing is not stored twice, and one that
        arrives after the same page's next is not stored at all.
        """
        key = (args.sender, args.trial_id, args.grader)
        async with self._call.lab.db.write() as tx:
            labelled = await LabelledTrial.read(tx, args.trial_id, by=self._by, grader=args.grader)
            if args.sender is None or args.sequence > self._stored.get(key, -1):
                await self._store(tx, labelled, args)
        self._stored[key] = max(args.sequence, self._stored.get(key, -1))
        await self.seen.save()
        return await self.trial(OfTrial(trial_id=args.trial_id, grader=args.grader, reveal=args.reveal))

    async def draw(self, args: OfRun) -> dict[str, Any]:
        """The next trial of calibrate_judge's random sample."""
        if args.grader is None:
            raise Refusal("the random order is for one judge: choose it first")
        calibrate_args = CalibrateJudge(run_id=args.run_id, grader=args.grader, suggest=1, limit=0)
        reply = CalibrationReply.model_validate(await calibrate_judge.handler(self._call, calibrate_args))
        offers = (offer.trial_id for offer in reply.label_next if offer.drawn == "random")
        return {"trial_id": next(offers, None)}

    async def _store(self, tx: Tx, labelled: LabelledTrial, args: LabelInput) -> None:
        request = CorrectionInput.parse(
            args.model_dump(include={"trial_id", "grader", "rating", "why"})
            | {"verdict": _verdict(labelled, args), "by": self._by, "source": "human"}
        )
        preferred = labelled.sides[args.choice] if args.choice else None
        earlier = labelled.label
        if request.verdict == "withdrawn":
            if earlier:
                await record(tx, request, self._call.channel, keeps_parts=args.grader is None)
            return
        if earlier and _is_same_answer(earlier, request) and earlier.preferred == preferred:
            if earlier.why == request.why:
                return
            # A reason that is added later leaves the answer as blind as it was.
            after_verdict = earlier.after_verdict
        else:
            after_verdict = await self.seen.includes(tx, labelled.exported, args.grader)
        await record(tx, request, self._call.channel, after_verdict=after_verdict, preferred=preferred)


def _verdict(labelled: LabelledTrial, args: LabelInput) -> str | None:
    """The verdict that was given, or else the one that follows from a choice between two replies."""
    if args.choice is None:
        return args.verdict
    if not isinstance(labelled.judge, Pairwise) or args.verdict:
        raise Refusal("choice is for a pairwise judge, in place of verdict")
    return "pass" if labelled.judge.passes_with(labelled.sides[args.choice]) else "fail"


def _is_same_answer(earlier: Correction, request: CorrectionInput) -> bool:
    return earlier.rating == request.rating and request.verdict in (None, earlier.verdict)
