"""The figures that take a pass over all of a run's trials, worked out once as it ends."""

from collections.abc import Sequence
from typing import Any

from anyio import to_thread

from evalwright.analysis import scorecards
from evalwright.analysis.means import mean_of
from evalwright.analysis.measures import Measure
from evalwright.analysis.release import findings
from evalwright.analysis.release.crashes import compare_under
from evalwright.analysis.release.regressions.results import count_statuses, find_regressions
from evalwright.analysis.release.selection import Selection
from evalwright.analysis.release.selection_words import bias_warnings, tries_warnings
from evalwright.analysis.variant_results import TestResults, VariantResults
from evalwright.core.release.reruns import RegressionCounts
from evalwright.core.runs import FinalStats, ScoreStats, Totals
from evalwright.core.settings import BASELINE
from evalwright.engine.library import measures
from evalwright.engine.library.measures import Measured, RunVariant
from evalwright.engine.library.provenance import selection_of
from evalwright.storage import call_recordings
from evalwright.storage.queries import reruns, variant_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_STORED_FIELDS_OF_DIFFERENCE = ("verdict", "delta", "interval", "p_value", "paired_tests")
_STORED_TAGS = 10


async def compute(tx: Tx, run: Run, variants: int) -> list[FinalStats]:
    """The final figures of each variant of a run that has this many."""
    baseline = await variant_results.load(tx, run, BASELINE) if run.settings.has_baseline else None
    return [await _of_variant(tx, run, number, baseline) for number in range(variants)]


async def _of_variant(tx: Tx, run: Run, number: int, baseline: VariantResults | None) -> FinalStats:
    settings = run.settings
    stats = FinalStats(latency_ms=await variant_results.latency_percentiles(tx, run, number))
    stats.scores = await _scores(tx, run, number)
    if settings.reuse_calls and (settings.baseline_alongside or not settings.is_baseline(number)):
        stats.differences = await call_recordings.differences(tx, run, number)
    compared_with = None if settings.is_baseline(number) else baseline
    if not settings.clusters and compared_with is None:
        return stats

    results = await variant_results.load(tx, run, number)
    if settings.clusters:
        rate = await to_thread.run_sync(scorecards.rate_of, list(results.values()))
        if rate:
            stats.clustered = (rate.effective_size, rate.standard_error)
    if compared_with is not None:
        sides = [RunVariant(run, BASELINE, compared_with), RunVariant(run, number, results)]
        measured = await measures.measure(tx, sides)
        selection = await selection_of(tx, *sides)
        stats.versus_baseline, stats.warnings = await to_thread.run_sync(_versus_baseline, measured, selection, run)
        stats.regressions = await _regressions(tx, run, number, compared_with, results)
    return stats


async def _regressions(
    tx: Tx, run: Run, variant: int, baseline: VariantResults, candidate: VariantResults
) -> RegressionCounts | None:
    """What became of the flips, if the run confirms them or its planned trials prove a break."""
    # A pairwise grader never judges the baseline, so under one the two sides' passes do not compare.
    if run.settings.pairwise:
        return None
    made = await reruns.load(tx, run, variant)
    counts = count_statuses(await to_thread.run_sync(find_regressions, baseline, candidate, made))
    return counts if made or counts.broken else None


def _versus_baseline(measured: Measured, selection: Selection, run: Run) -> tuple[dict[str, Any], list[str]]:
    """The verdict that compare_runs gives, with the other scores and the tags that have one, and its warnings."""
    compare = compare_under(baseline_rule=run.settings.stopping, candidate_rule=run.settings.stopping)
    baseline, candidate = measured.results
    found = findings.find(baseline, candidate, selection.allowed_for(compare), measured.listed())
    stored = {name: getattr(found.deciding, name) for name in _STORED_FIELDS_OF_DIFFERENCE}
    if found.deciding is not found.pass_rate:
        stored["metric"] = found.deciding.measure.name
    if found.deciding.baseline_crashes:
        stored["baseline_crashes"] = found.deciding.baseline_crashes
    if found.dissenting:
        stored["scores"] = {score.name: score.verdict for score in found.dissenting}
    if found.tags:
        stored["tags"] = {tag.name: tag.verdict for tag in found.tags[:_STORED_TAGS]}
    return stored, [*bias_warnings(selection.biases), *tries_warnings(selection, found.deciding)]


async def scores_of(tx: Tx, run: Run, variant: int, totals: Totals) -> dict[str, ScoreStats]:
    """An ended variant's mean scores: those that were stored, or else those that its trials give."""
    if totals.final and totals.final.scores is not None:
        return totals.final.scores
    return await _scores(tx, run, variant)


async def _scores(tx: Tx, run: Run, variant: int) -> dict[str, ScoreStats]:
    if not await measures.has_scores(tx, run, variant):
        return {}
    results = await variant_results.load(tx, run, variant)
    measured = await measures.measure(tx, [RunVariant(run, variant, results)])
    rows = list(measured.results[0].values())
    return await to_thread.run_sync(lambda: score_stats(rows, measured.listed()))


def score_stats(rows: Sequence[TestResults], scores: Sequence[Measure]) -> dict[str, ScoreStats]:
    """The mean of each score that some of these tests have a value of."""
    stats = {}
    for score in scores:
        if mean := mean_of(rows, score):
            stats[score.name] = ScoreStats(mean=mean.value, interval=mean.interval, tests=mean.tests)
            if any(score.tally(row).missing for row in rows) and (worst := mean_of(rows, score, errors_worst=True)):
                stats[score.name].mean_if_errors_fail = worst.value
    return stats
