"""The checks of a policy that hold judges to people's labels: their kappa, and the pass rate that corrects for them."""

import statistics
from collections.abc import Container
from dataclasses import replace

from evalwright.analysis.release import gates
from evalwright.analysis.release.gates import UNKNOWN, Check
from evalwright.analysis.review import agreement
from evalwright.analysis.review.corrected_rates import MIN_TESTS
from evalwright.analysis.variant_results import VariantResults
from evalwright.core.release.policies import PolicySpec
from evalwright.core.text import count
from evalwright.engine.review.calibration import Calibration, calibrate_judges
from evalwright.storage.queries import variant_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_NO_LABELS = "the judge has no labels from people; calibrate_judge suggests trials to label"


async def judge_checks(tx: Tx, policy: PolicySpec, run: Run, variant: int) -> list[Check]:
    """A check for each judge of the run, under each of these fields that the policy has."""
    least_kappa = policy.min_judge_kappa
    least_rate = policy.min_corrected_pass_rate
    if least_kappa is None and least_rate is None:
        return []
    settings = run.settings
    calibrations = await calibrate_judges(tx, run, settings.judges)
    checks = []
    if least_kappa is not None:
        of_judges = [_kappa(judge, calibrations.get(judge), least_kappa) for judge in settings.judges]
        checks += of_judges or [_no_judge("min_judge_kappa", least_kappa)]
    if least_rate is not None:
        # A pairwise judge's passes are wins and ties, which min_win_rate is for.
        judges = [judge for judge in settings.judges if judge not in settings.pairwise]
        of_judges = [
            await _corrected_rate(tx, run, variant, judge, calibrations.get(judge), least_rate) for judge in judges
        ]
        checks += of_judges or [_no_judge("min_corrected_pass_rate", least_rate)]
    return checks


def _no_judge(name: str, least: float) -> Check:
    return Check(name, UNKNOWN, value=None, threshold=least, note="the run has no judge that this check applies to")


def _kappa(judge: str, calibration: Calibration | None, least: float) -> Check:
    check = Check(f"min_judge_kappa:{judge}", UNKNOWN, value=None, threshold=least)
    pairs = calibration.basis(MIN_TESTS).pairs if calibration else []
    if not pairs:
        return replace(check, note=_NO_LABELS)
    kappa = agreement.kappa(pairs)
    if kappa is None:
        return replace(
            check,
            note="the judge and the labels all give the same verdict, so label some outputs that deserve the other one",
        )

    labels = count(len(pairs), "label")
    check = replace(check, value=kappa.value, interval=kappa.interval, note=f"on {labels}")
    if len(pairs) < MIN_TESTS:
        return replace(check, note=f"this check needs {MIN_TESTS} labels, and there are only {len(pairs)}")
    if not gates.reaches(kappa.value, least):
        return replace(check, verdict="fail")
    if not kappa.is_beyond_chance:
        return replace(
            check,
            note=f"{labels} do not show agreement beyond chance; label more outputs that deserve the rarer verdict",
        )
    return replace(check, verdict="pass")


async def _corrected_rate(
    tx: Tx, run: Run, variant: int, judge: str, calibration: Calibration | None, least: float
) -> Check:
    check = Check(f"min_corrected_pass_rate:{judge}", UNKNOWN, value=None, threshold=least)
    if calibration is None:
        return replace(check, note=_NO_LABELS)
    estimate = calibration.estimate(variant)
    if estimate.corrected is None:
        return replace(check, note=estimate.why_not)
    results = await variant_results.load(tx, run, variant, judge)
    if any(row.count("pending") for row in results.values()):
        return replace(check, note="some trials did not run, and the check could pass or fail depending on them")

    judged = {trial.number for trial in calibration.own.trials if trial.passed is not None}
    share = _share_judged(results, judged)
    value = estimate.corrected.value * share
    low, high = estimate.corrected.interval
    return replace(
        check,
        verdict="pass" if gates.reaches(value, least) else "fail",
        value=value,
        interval=(low * share, high * share),
        note="trials without the judge's verdict count as failed" if share < 1 else "",
    )


def _share_judged(results: VariantResults, judged: Container[int]) -> float:
    """The share of a test's trials whose numbers are in `judged`, averaged over the tests."""
    rows = (row for row in results.values() if row.trials)
    return statistics.fmean(statistics.fmean(trial.number in judged for trial in row.trials) for row in rows)
