"""The top of get_run's reply: the run's status, a summary for each variant, and warnings."""

from typing import Any

from evalwright.analysis.release.crashes import gain_from_crashes
from evalwright.analysis.release.fairness import second_chances, uneven_incomplete
from evalwright.core.notices import has_code
from evalwright.core.settings import BASELINE
from evalwright.core.text import count
from evalwright.engine.release.routing_warnings import routing_differences, routing_doubts
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.replies import at_most
from evalwright.tools.run.call_reuse_views import CallsView, DifferencesView, call_reuse_warnings
from evalwright.tools.run.measures import add_measures
from evalwright.tools.run.reply.schema import BaselineView, GitView, RegressionsView, RunReply, VariantView
from evalwright.tools.run.reply.snapshot import RunSnapshot
from evalwright.tools.run.summary import Summary, merged, summarise

_COMPARISON_WARNINGS = 4
# With more variants than this, only the chosen one gets the measures that are read from scores.
_MAX_MEASURED_VARIANTS = 10
# With more variants times repetitions than this, only the chosen one gets pass^k for every k.
_MAX_K_ENTRIES = 200
_SKIPPED_GRADERS_SHOWN = 20


async def overview(tx: Tx, snapshot: RunSnapshot, *, lean: bool) -> RunReply:
    """A reply with no rows yet. A baseline is a reference, so it stays out of the run's own summary."""
    run = snapshot.run
    settings = run.settings
    views = [await _variant_view(tx, snapshot, number, lean=lean) for number in range(len(snapshot.variants))]
    candidates = settings.candidates(views)
    reply = RunReply(
        run_id=run.ref,
        status=run.status,
        stop_reason=run.stop_reason,
        name=run.name,
        rescore_of=run.rescore_of,
        backend=settings.runs_on,
        git=None if lean else GitView.of(run),
        summary=_pooled_summary(snapshot) if snapshot.has_several_candidates else candidates[0].summary,
        warnings=[*run.warnings, *_warnings(snapshot)],
    )
    reply.summary.skipped_graders = settings.skipped[: at_most(_SKIPPED_GRADERS_SHOWN)] or None
    if snapshot.has_several_candidates:
        reply.variants = candidates
    else:
        reply.agent = candidates[0].agent
    if settings.baseline is not None:
        reply.baseline = _baseline_view(run, views[BASELINE], source=settings.baseline)
        if not snapshot.has_several_candidates:
            reply.versus_baseline = candidates[0].versus_baseline
            reply.regressions = candidates[0].regressions
    return reply


async def _variant_view(tx: Tx, snapshot: RunSnapshot, number: int, *, lean: bool) -> VariantView:
    run = snapshot.run
    variant = snapshot.variants[number]
    totals = snapshot.totals[number]
    is_chosen = number == snapshot.chosen
    variant_count = len(snapshot.variants)
    has_many_variants = variant_count > at_most(_MAX_MEASURED_VARIANTS)
    has_room_for_every_k = variant_count == 1 or variant_count * run.settings.repetitions <= at_most(_MAX_K_ENTRIES)
    summary = summarise(
        [totals],
        run.settings.repetitions,
        every_k=is_chosen or has_room_for_every_k,
        clusters=run.settings.clusters,
        lean=lean or has_many_variants,
    )
    if run.settings.reuse_calls and run.calls(number):
        summary.model_calls = CallsView.of(totals)
    view = VariantView(name=variant.name, agent=variant.agent, summary=summary)
    if run.active:
        return view
    if is_chosen or not has_many_variants:
        await add_measures(tx, run, number, view.summary)
    if totals.final and totals.final.versus_baseline:
        view.versus_baseline = {key: _rounded(value) for key, value in totals.final.versus_baseline.items()}
    if totals.final and totals.final.differences:
        view.summary.differences = DifferencesView.of(run.ref, totals.final.differences)
    if totals.final and totals.final.regressions:
        view.regressions = RegressionsView.of(totals.final.regressions)
    return view


def _rounded(value: Any) -> Any:
    """A field of a stored comparison. Its floats are a p-value, a difference and the ends of its interval."""
    if isinstance(value, list | tuple):
        return rounding.difference_interval(value)
    return rounding.to_digits(value) if isinstance(value, float) else value


def _pooled_summary(snapshot: RunSnapshot) -> Summary:
    settings = snapshot.run.settings
    by_variant = settings.candidates(snapshot.totals)
    summary = summarise(by_variant, settings.repetitions, clusters=settings.clusters, lean=True)
    if settings.reuse_calls and snapshot.run.calls(settings.first_candidate):
        summary.model_calls = CallsView.of(merged(by_variant))
    return summary


def _baseline_view(run: Run, view: VariantView, *, source: str) -> BaselineView:
    # A candidate's ranked_lists has the baseline's figures beside its own.
    view.summary.ranked_lists = None
    ended_early = run.rescore_of is not None or run.stop_reason is not None
    return BaselineView(**dict(view), source=source, settled=run.settled and ended_early)


def _warnings(snapshot: RunSnapshot) -> list[str]:
    """The warnings that follow from the results, as opposed to those that planning stored."""
    run = snapshot.run
    warnings = []
    if corrected := sum(totals.corrected.get("model", 0) for totals in snapshot.totals):
        warnings.append(
            f'A model\'s corrections were applied to {count(corrected, "trial")}. corrections="human" leaves them out.'
        )
    is_unmeasured = len(snapshot.variants) > at_most(_MAX_MEASURED_VARIANTS) and snapshot.chosen is None
    if run.settings.judges and not run.active and is_unmeasured:
        warnings.append(
            "Judges decide these pass rates. Call get_run with a variant to see whether they are calibrated "
            "against people's labels."
        )
    unpriced = sum(totals.unpriced_calls for totals in snapshot.totals)
    if run.settings.max_cost_usd is not None and unpriced and not has_code(run.warnings, "budget_not_enforced"):
        warnings.append(f"The budget cannot be enforced: {count(unpriced, 'call')} had no known cost.")
    names = [variant.name for variant in snapshot.variants]
    if run.settings.baseline is not None and not snapshot.has_several_candidates:
        names = ["the baseline", "the candidate"]
    if uncaptured := sum(totals.uncaptured for totals in snapshot.totals):
        warnings.append(
            f"capture saw no model call in {count(uncaptured, 'trial')}. Either the app made none, as when it "
            "answers from a cache, or it calls its provider directly, as when a command has the provider's URL in "
            "its own code. get_trial has the details."
        )
    warnings += call_reuse_warnings(snapshot.totals)
    warnings += second_chances(merged(snapshot.totals), "run")
    warnings += uneven_incomplete(dict(zip(names, snapshot.totals, strict=True)))
    warnings += routing_doubts(merged(snapshot.totals), run.ref, "the run")
    if run.settings.has_baseline:
        warnings += routing_differences(dict(zip(names, snapshot.totals, strict=True)))
    comparisons = [totals.final.versus_baseline or {} for totals in snapshot.totals if totals.final]
    if crashes := max((stored.get("baseline_crashes", 0) for stored in comparisons), default=0):
        warnings.append(gain_from_crashes(crashes))
    of_comparisons = (warning for totals in snapshot.totals if totals.final for warning in totals.final.warnings)
    warnings += list(dict.fromkeys(of_comparisons))[: at_most(_COMPARISON_WARNINGS)]
    return warnings
