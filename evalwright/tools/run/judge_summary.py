"""What a run's summary says of each judge: whether it is calibrated, and its pass rate corrected for its errors."""

from typing import Literal
from weakref import WeakKeyDictionary

from pydantic import Field

from evalwright.analysis.review import agreement
from evalwright.analysis.review.agreement import Proportion
from evalwright.analysis.review.corrected_rates import MIN_TESTS
from evalwright.core.text import count
from evalwright.engine.review.calibration import Calibration, calibrate_judges
from evalwright.storage import run_totals
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.replies import Reply, at_most

MAX_JUDGES = 10
CALIBRATED_KAPPA = 0.6
"""The least agreement with people's labels that a calibrated judge has."""

Status = Literal["uncalibrated", "few_labels", "poor_agreement", "calibrated"]

# By run and judge. A reply asks once for each variant, and nothing changes within its transaction.
_cache: WeakKeyDictionary[Tx, dict[int, dict[str, Calibration]]] = WeakKeyDictionary()


class CorrectedRate(Reply):
    judge_pass_rate: float | None = Field(description="By the judge's own verdicts, before any correction.")
    pass_rate: float | None = Field(description="What the labellers would have given in the judge's place.")
    interval: list[float] | None = None
    note: str | None = None


class JudgeView(Reply):
    grader: str
    status: Status
    labels: int | None = None
    labels_from: str | None = None
    agreement: float | None = None
    kappa: float | None = None
    tpr: float | None = None
    tnr: float | None = None
    corrected: CorrectedRate | None = None


def figure(found: Proportion | agreement.Kappa | None) -> float | None:
    """An estimate's value as a reply gives it."""
    return None if found is None else rounding.rate(found.value)


async def judge_views(tx: Tx, run: Run, variant: int) -> list[JudgeView]:
    """How each of a run's judges measures against people's labels. Models' labels do not count here."""
    by_run = _cache.setdefault(tx, {})
    if run.id not in by_run:
        by_run[run.id] = await calibrate_judges(tx, run, run.settings.judges[: at_most(MAX_JUDGES)])
    views = []
    for name in run.settings.judges[: at_most(MAX_JUDGES)]:
        if calibration := by_run[run.id].get(name):
            views.append(await judge_view(tx, calibration, variant))
        else:
            views.append(JudgeView(grader=name, status="uncalibrated"))
    return views


async def judge_view(tx: Tx, calibration: Calibration, variant: int) -> JudgeView:
    basis = calibration.basis(MIN_TESTS)
    pairs = basis.pairs
    if not pairs:
        return JudgeView(grader=calibration.own.grader, status="uncalibrated")
    kappa = agreement.kappa(pairs)
    return JudgeView(
        grader=calibration.own.grader,
        status=_status(kappa, labels=len(pairs)),
        labels=len(pairs),
        labels_from=None if basis is calibration.own else basis.run.ref,
        agreement=figure(agreement.agreement(pairs)),
        kappa=figure(kappa),
        tpr=figure(agreement.true_rate(pairs, True)),
        tnr=figure(agreement.true_rate(pairs, False)),
        corrected=await corrected_rate(tx, calibration, variant),
    )


def _status(kappa: agreement.Kappa | None, *, labels: int) -> Status:
    """Whether the labels show a judge to be good. If they and the judge only ever say one thing, they show nothing."""
    if labels < MIN_TESTS or kappa is None:
        return "few_labels"
    if rounding.rate(kappa.value) < CALIBRATED_KAPPA:
        return "poor_agreement"
    return "calibrated" if kappa.is_beyond_chance else "few_labels"


async def corrected_rate(tx: Tx, found: Calibration, variant: int) -> CorrectedRate:
    """A variant's pass rate corrected for the judge's errors, with a note of what limits it."""
    estimate = found.estimate(variant)
    judged = rounding.rate(estimate.judged)
    if estimate.corrected is None or estimate.basis is None:
        return CorrectedRate(judge_pass_rate=judged, pass_rate=None, note=f"no corrected rate: {estimate.why_not}")
    notes = [f"from the labels alone, since {estimate.why_not}"] if estimate.labels_alone else []
    trials = [trial for trial in found.own.trials if trial.variant == variant and trial.passed is not None]
    if not all(trial.decides_alone for trial in trials):
        notes.append("this is the pass rate under this grader alone, and other graders also decide the run's")
    totals = await run_totals.get(tx, found.own.run)
    if left_out := totals[variant].total - len(trials):
        notes.append(f"leaves out {count(left_out, 'trial')} without a verdict from this grader")
    if not estimate.own_sample:
        notes.append(f"assumes the same TPR and TNR as on the outputs sampled in {estimate.basis.run.ref}")
    if seen := estimate.basis.after_verdict:
        notes.append(f"the sample passes over {count(seen, 'output')} labelled after the verdict was seen")
    if estimate.basis.revised:
        notes.append(
            "the judge changed after the labelling; if it was tuned to those labels, this correction allows "
            "for too few of its mistakes"
        )
    return CorrectedRate(
        judge_pass_rate=judged,
        pass_rate=rounding.rate(estimate.corrected.value),
        interval=rounding.rate_interval(estimate.corrected.interval),
        note="; ".join(notes) or None,
    )
