"""The calibrate_judge operation, which checks a grader against labels and offers trials to label next."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from evalwright.analysis.review import agreement, labels
from evalwright.analysis.review.agreement import RatingPair
from evalwright.analysis.review.corrected_rates import MIN_TESTS
from evalwright.analysis.review.labels import JudgedTrial
from evalwright.core.corrections import LabelSource
from evalwright.core.errors import Refusal
from evalwright.core.runs import trial_id
from evalwright.core.spec import Spec
from evalwright.core.text import count
from evalwright.engine.review.calibration import CalibrationEvidence, calibrate, find_grader, scales, to_label
from evalwright.storage import definitions, runs, transcripts
from evalwright.storage.queries import calibration
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, Reply, clip, fill_page, hint, within
from evalwright.tools.run.judge_summary import CorrectedRate, corrected_rate, figure

# The room for the disagreements, and again for the suggestions.
_PART_CHARS = 15_000
# A suggestion has an input and an output, and the rest of its room is for its other fields.
_SUGGESTED_TEXTS_CHARS = _PART_CHARS * 2 // 5
_TEXT_CHARS = 300


class Figures(Reply):
    n: int
    agreement: float | None
    kappa: float | None
    tpr: float | None = Field(description="Of the outputs labelled pass, the share that the judge passed.")
    tnr: float | None
    intervals: dict[str, list[float]] = Field(default_factory=dict)
    why_null: dict[str, str] = Field(default_factory=dict)


class Ratings(Reply):
    n: int
    weighted_kappa: float | None
    interval: list[float] | None = None
    why_null: str | None = None


class BetweenLabellers(Reply):
    n: int
    agreement: float
    kappa: float | None
    why_null: str | None = None


class Disagreement(Reply):
    trial_id: str
    test: str
    judge: str
    label: str
    judge_rating: float | None = None
    label_rating: float | None = None
    judge_reason: str = ""
    why: str = ""


class Suggestion(Reply):
    trial_id: str
    drawn: Literal["random", "picked"]
    input: Any
    output: str


class CalibrationReply(Advice, Figures):
    grader: str
    source: LabelSource
    labels_from: str | None = Field(None, description="The run with the labels, if it is another.")
    confusion: dict[str, int]
    drawn: dict[str, int] = Field(description="How many of the n labels are a random sample, and how many picked.")
    judge_errored: int = Field(0, description="Labelled outputs outside n, as the judge gave no verdict.")
    tied: int = Field(0, description="Outside n, as their labellers cancel out.")
    after_verdict: int = Field(0, description="Outside n, as their labellers had seen the verdict.")
    kept_aside: Figures | None = None
    ratings: Ratings | None = None
    between_labellers: BetweenLabellers | None = None
    corrected: CorrectedRate | None = None
    disagreements: list[Disagreement]
    next_offset: int | None = None
    label_next: list[Suggestion] = Field(default_factory=list)


class CalibrateJudge(Spec):
    run_id: str
    grader: str
    source: LabelSource = "human"
    suggest: int = Field(10, ge=0, le=100, description="How many random trials to offer for labelling.")
    limit: int = Field(10, ge=0, le=100, description="How many disagreements to list.")
    offset: int = Field(0, ge=0, le=10**9)


@operation("write", "run_id", "grader")
async def calibrate_judge(call: Call, args: CalibrateJudge) -> CalibrationReply:
    """Measure how well a grader agrees with the verdicts recorded with correct. Label the trials in label_next in
    order, skipping none, to get a pass rate corrected for the grader's mistakes. After you tune a judge, trust the
    figures in kept_aside.

    It gives the agreement, Cohen's kappa, the true positive and true negative rates (TPR and TNR), and the trials
    where the two disagree. It calls no model.
    """
    async with call.lab.db.long_read() as tx:
        run = await runs.get(tx, args.run_id)
        if run.active:
            raise Refusal(f"{run.ref} is still {run.status}. Wait for it with get_run(wait_s=...), or cancel it.")
        name, versions = await find_grader(tx, run, args.grader)
        result = await calibrate(tx, run, name, versions, args.source)
        if not result.own.trials:
            raise Refusal(f"{name} scored no trial of {run.ref}. rescore grades the stored transcripts again.")
        basis = result.basis(1)
        reply = _measured(basis, name, args.source)
        reply.labels_from = None if basis is result.own else basis.run.ref
        reply.after_verdict = result.own.after_verdict
        if basis.pairs and len(await runs.variants(tx, run)) == 1:
            reply.corrected = await corrected_rate(tx, result, variant=0)
        await _add_disagreements(tx, reply, basis, args)
        drawn, picked = await to_label(tx, result.own, args.suggest)
        reply.label_next = await _suggestions(tx, run.ref, drawn, picked)
    # A label counts as part of the random sample only if its trial was offered, so the offers are stored.
    if newly_offered := [trial.transcript_id for trial in drawn[: len(reply.label_next)] if not trial.offered]:
        async with call.lab.db.write() as tx:
            await calibration.add_draws(tx, name, newly_offered)
    reply.warnings = _warnings(reply, basis, result.own)
    reply.next = _next_calls(reply)
    return reply


def _figures(pairs: Sequence[RatingPair]) -> Figures:
    """How well the judge agrees with the labels, with an interval or a reason for each figure."""
    agreed = agreement.agreement(pairs)
    kappa = agreement.kappa(pairs)
    tpr = agreement.true_rate(pairs, True)
    tnr = agreement.true_rate(pairs, False)
    figures = Figures(n=len(pairs), agreement=figure(agreed), kappa=figure(kappa), tpr=figure(tpr), tnr=figure(tnr))
    if not pairs:
        figures.why_null = {"all": "no output has both a label and a verdict from the judge"}
        return figures
    only_verdict = "pass" if pairs[0].label else "fail"
    for name, estimate, why_null in (
        ("agreement", agreed, ""),
        ("kappa", kappa, f"the judge and the labels all say {only_verdict}, so chance alone would agree as well"),
        ("tpr", tpr, "no output is labelled pass"),
        ("tnr", tnr, "no output is labelled fail"),
    ):
        if estimate:
            figures.intervals[name] = rounding.rate_interval(estimate.interval)
        else:
            figures.why_null[name] = why_null
    return figures


def _measured(basis: CalibrationEvidence, name: str, source: LabelSource) -> CalibrationReply:
    """The reply's figures, without its lists of trials."""
    outputs = basis.outputs
    pairs = basis.pairs
    random = len(labels.pairs(labels.distinct(basis.sample)))
    errored = sum(trial.passed is None for trial in outputs)
    aside = labels.pairs(trial for trial in outputs if trial.kept_aside)
    return CalibrationReply(
        **dict(_figures(pairs)),
        grader=name,
        source=source,
        confusion=_confusion(pairs),
        drawn={"random": random, "picked": len(pairs) - random},
        judge_errored=errored,
        tied=len(outputs) - errored - len(pairs),
        kept_aside=_figures(aside) if pairs else None,
        ratings=_ratings(basis),
        between_labellers=_between_labellers(outputs),
        disagreements=[],
    )


def _confusion(pairs: Sequence[RatingPair]) -> dict[str, int]:
    return {
        "true_pass": sum(1 for pair in pairs if pair.judge and pair.label),
        "false_pass": sum(1 for pair in pairs if pair.judge and not pair.label),
        "false_fail": sum(1 for pair in pairs if not pair.judge and pair.label),
        "true_fail": sum(1 for pair in pairs if not pair.judge and not pair.label),
    }


def _ratings(basis: CalibrationEvidence) -> Ratings | None:
    """How well the judge's ratings agree with the labellers', if it rates on a scale."""
    used_scales = scales(basis.versions)
    if not used_scales or not basis.outputs:
        return None
    rated = []
    for trial in basis.outputs:
        label_rating = trial.label.rating if trial.label else None
        if trial.passed is not None and trial.rating is not None and label_rating is not None:
            rated.append(RatingPair(trial.position, label_rating, trial.rating, cluster=trial.cluster))
    if len(used_scales) > 1:
        reason = "the tests use different scales under this name"
    elif kappa := agreement.kappa(rated):
        return Ratings(n=len(rated), weighted_kappa=figure(kappa), interval=rounding.rate_interval(kappa.interval))
    else:
        reason = "every rating is the same" if rated else "no label has a rating"
    return Ratings(n=len(rated), weighted_kappa=None, why_null=reason)


def _between_labellers(outputs: Sequence[JudgedTrial]) -> BetweenLabellers | None:
    """How well the labellers agree with each other, on the outputs that several of them labelled."""
    votes = []
    for trial in outputs:
        if trial.label and len(trial.label.marks) > 1:
            votes.append([mark.verdict == "pass" for mark in trial.label.marks])
    if not votes:
        return None
    agreed, kappa = agreement.among_raters(votes)
    if kappa is None:
        return BetweenLabellers(n=len(votes), agreement=agreed, kappa=None, why_null="every label is the same")
    return BetweenLabellers(n=len(votes), agreement=rounding.rate(agreed), kappa=rounding.rate(kappa))


async def _add_disagreements(tx: Tx, reply: CalibrationReply, basis: CalibrationEvidence, args: CalibrateJudge) -> None:
    """Add a page of the outputs that the judge got wrong. Those kept aside are never shown, so nobody tunes to them."""
    wrong = [trial for trial in basis.outputs if _judge_is_wrong(trial) and not trial.kept_aside]
    # Wrong passes come first, since those are the ones that get shipped.
    wrong.sort(key=lambda trial: (not trial.passed, trial.number))
    rows = [await _disagreement(tx, basis, trial) for trial in wrong[args.offset : args.offset + args.limit]]
    reply.disagreements = fill_page(rows, _PART_CHARS)
    end = args.offset + len(reply.disagreements)
    if end < len(wrong):
        reply.next_offset = end


def _judge_is_wrong(trial: JudgedTrial) -> bool:
    return trial.passed is not None and trial.truth is not None and trial.passed != trial.truth


async def _disagreement(tx: Tx, basis: CalibrationEvidence, trial: JudgedTrial) -> Disagreement:
    assert trial.label
    agreeing_marks = [mark for mark in trial.label.marks if (mark.verdict == "pass") == trial.truth]
    label_reason = next((mark.why for mark in agreeing_marks if mark.why), "")
    judge_reason = await calibration.reason(tx, basis.run, basis.grader, trial.number)
    return Disagreement(
        trial_id=trial_id(basis.run.ref, trial.number),
        test=trial.test,
        judge="pass" if trial.passed else "fail",
        label="pass" if trial.truth else "fail",
        judge_rating=trial.rating,
        label_rating=trial.label.rating,
        judge_reason=clip(judge_reason, _TEXT_CHARS),
        why=clip(label_reason, _TEXT_CHARS),
    )


async def _suggestions(tx: Tx, ref: str, drawn: list[JudgedTrial], picked: list[JudgedTrial]) -> list[Suggestion]:
    """The trials to label next, as many as fit: those drawn at random, and then those picked."""
    chars = max(_TEXT_CHARS, _SUGGESTED_TEXTS_CHARS // max(1, len(drawn) + len(picked)))
    suggestions = [await _suggestion(tx, ref, trial, drawn="random", chars=chars) for trial in drawn]
    suggestions += [await _suggestion(tx, ref, trial, drawn="picked", chars=chars) for trial in picked]
    return fill_page(suggestions, _PART_CHARS)


async def _suggestion(
    tx: Tx, ref: str, trial: JudgedTrial, drawn: Literal["random", "picked"], chars: int
) -> Suggestion:
    [test] = await definitions.by_version_ids(tx, [trial.version_id])
    transcript = await transcripts.get(tx, trial.transcript_id)
    return Suggestion(
        trial_id=trial_id(ref, trial.number),
        drawn=drawn,
        input=within(test.spec.get("input") or test.spec.get("messages") or test.spec.get("vars"), chars),
        output=within(transcript.output, chars),
    )


def _warnings(reply: CalibrationReply, basis: CalibrationEvidence, own: CalibrationEvidence) -> list[str]:
    warnings = []
    if reply.after_verdict:
        warnings.append(f"Left out: {count(reply.after_verdict, 'label')} given after the verdict was seen.")
    if not basis.outputs and not reply.after_verdict:
        warnings.append(
            f"{reply.grader} is uncalibrated: it has no {reply.source} labels. A verdict on a whole trial counts "
            "only where this is the one required grader; elsewhere, give correct the grader's name."
        )
    elif 0 < reply.n < MIN_TESTS:
        warnings.append(f"Only {count(reply.n, 'label')}: read the intervals.")
    if reply.drawn["picked"]:
        warnings.append(
            "Some labelled trials were picked rather than drawn at random, so they may not be typical. They "
            "count in these figures, but not in a corrected pass rate."
        )
    sampled = {trial.number for trial in own.sample}
    waiting = sum(1 for trial in own.order if trial.label and trial.offered and trial.number not in sampled)
    if waiting:
        gap = trial_id(own.run.ref, next(trial.number for trial in own.order if not trial.label))
        warnings.append(f"{gap} was skipped. Until it is labelled, {count(waiting, 'later label')} count as picked.")
    if basis.revised:
        warnings.append(
            "The judge changed after the labelling. If it was tuned to those labels, rely on the figures in kept_aside."
        )
    if len(own.versions) > 1:
        warnings.append(f"{len(own.versions):,} different graders have this name here, and are measured as one.")
    return warnings


def _next_calls(reply: CalibrationReply) -> list[str]:
    calls = []
    if reply.disagreements:
        calls.append(hint("get_trial", trial_id=reply.disagreements[0].trial_id))
    if reply.label_next:
        label = {
            "trial_id": reply.label_next[0].trial_id,
            "grader": reply.grader,
            "verdict": "pass or fail",
            "by": "NAME",
            "source": reply.source,
        }
        calls.append(hint("correct", corrections=[label]))
    return calls
