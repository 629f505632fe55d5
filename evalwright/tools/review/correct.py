"""The correct operation, and how replies show a trial's corrections."""

from typing import Any, Self

from pydantic import Field, model_validator

from evalwright.analysis.review import verdicts
from evalwright.core.corrections import Correction, in_force
from evalwright.core.errors import Refusal, located
from evalwright.core.spec import Spec
from evalwright.core.transcript import Transcript
from evalwright.engine.review.corrections import CorrectionInput, record
from evalwright.storage.definitions import Version
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, hint, timestamp
from evalwright.tools.review.mlflow_feedback import FromMlflow, record_feedback

MAX_CORRECTIONS_PER_CALL = 2_000
_RESCORE_HINTS = 2
_UNSHOWN_FIELDS = {"id", "transcript_id", "fingerprint", "at", "trial_id"}


class Correct(Spec):
    corrections: list[CorrectionInput] = Field([], max_length=MAX_CORRECTIONS_PER_CALL)
    from_mlflow: FromMlflow | None = Field(
        None, description="Read the verdicts from a run that was exported to MLflow."
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.corrections) == bool(self.from_mlflow):
            raise Refusal("give either corrections, with at least 1 item, or from_mlflow")
        return self


class CorrectReply(Advice):
    saved: int
    already_saved: int = 0


@operation("write", "corrections", idempotent=False)
async def correct(call: Call, args: Correct) -> CorrectReply:
    """Record a reviewer's verdicts on trials. The run itself does not change. rescore applies them over the
    graders' verdicts, and calibrate_judge uses them as labels.

    A verdict can be on the whole trial, one grader's score, the tool calls, the answer, or items of a list. An
    author's newer verdict replaces their older one. If any correction is wrong, none is saved.
    """
    if args.from_mlflow:
        counts = await record_feedback(call.lab, args.from_mlflow)
        rescore = [hint("rescore", run_id=counts.run_id)] if counts.saved else []
        return CorrectReply(saved=counts.saved, already_saved=counts.known, warnings=counts.warnings(), next=rescore)
    # For each run, the judge that its last correction concerns, if it concerns one.
    judge_by_run: dict[str, str | None] = {}
    async with call.lab.db.write() as tx:
        for index, correction in enumerate(args.corrections):
            with located(f"corrections[{index}]"):
                run, _ = await record(tx, correction, call.channel)
            judge_by_run[run.ref] = correction.grader if correction.grader in run.settings.judges else None
    calls = [hint("rescore", run_id=ref) for ref in judge_by_run][:_RESCORE_HINTS]
    calls += [hint("calibrate_judge", run_id=ref, grader=judge) for ref, judge in judge_by_run.items() if judge]
    return CorrectReply(saved=len(args.corrections), next=calls)


async def correction_views(
    tx: Tx, run: Run, test: Version, transcript_id: int, transcript: Transcript
) -> list[dict[str, Any]]:
    """A trial's corrections, newest first, with those that no longer stand."""
    [of_test] = await corrections.for_trials(tx, [(corrections.CorrectionKeys.of(test), transcript_id)])
    of_output = verdicts.concerning(of_test, transcript, transcript_id)
    of_items = [item for item in of_test if item.scope == "item"]
    relevant = [*of_output, *of_items]
    standing_ids = {item.id for item in in_force(relevant)}

    def view(item: Correction) -> dict[str, Any]:
        fields = item.model_dump(exclude_defaults=True, exclude=_UNSHOWN_FIELDS) | {"at": timestamp(item.at)}
        if item.id not in standing_ids and item.verdict != "withdrawn":
            fields["superseded"] = True
        if item.id > run.settings.corrections_up_to:
            fields["after_run"] = True
        if item.transcript_id != transcript_id and item.trial_id:
            fields["inherited_from"] = item.trial_id
        return fields

    return [view(item) for item in sorted(relevant, key=lambda item: -item.id)]
