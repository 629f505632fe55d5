"""Repeating an analysis for each grader, on that grader's verdicts alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from anyio import to_thread

from evalwright.analysis.inference.multiplicity import Method
from evalwright.analysis.release import contrasts, factorial
from evalwright.analysis.release.contrasts import Contrast
from evalwright.analysis.release.factorial import Design
from evalwright.analysis.scorecards import rate_of
from evalwright.analysis.variant_results import VariantResults
from evalwright.core.errors import some
from evalwright.core.notices import warn
from evalwright.engine.release.effects import Effect, defer_to_contrasts, find_effects, mark_significant
from evalwright.engine.release.ranked_variants import AnalysedVariant, load_results, stopping_rules
from evalwright.storage.queries import variant_results
from evalwright.storage.sqlite.transactions import Tx

MAX_GRADERS = 20
MAX_CONTRASTED_PER_GRADER = 12


@dataclass
class GraderEffects:
    """The variants' pass rates, effects and contrasts under one grader."""

    grader: str
    tests: int
    pass_rates: dict[str, float]
    effects: list[Effect]
    contrasts: list[Contrast]


async def analyse_graders(tx: Tx, entries: Mapping[str, AnalysedVariant], correction: Method) -> list[GraderEffects]:
    """Analyse the most used graders. Their p-values are adjusted together, as one family."""
    graders = await _grader_names(tx, entries)
    if len(graders) > MAX_GRADERS:
        warn("graders_clipped", f"per_grader covers the {MAX_GRADERS} most used of {len(graders):,} graders.")
    if len(entries) > MAX_CONTRASTED_PER_GRADER:
        warn("contrasts_clipped", f"per_grader has contrasts only for up to {MAX_CONTRASTED_PER_GRADER} variants.")
    analyses = []
    for grader in graders[:MAX_GRADERS]:
        results = await load_results(tx, entries, grader)
        analyses.append(await to_thread.run_sync(_analyse_grader, grader, entries, results))

    mark_significant([effect for analysis in analyses for effect in analysis.effects], correction)
    contrasts.adjust_for_multiplicity(
        [contrast for analysis in analyses for contrast in analysis.contrasts], correction
    )
    for analysis in analyses:
        for notice in defer_to_contrasts(analysis.effects, analysis.contrasts, subjects=analysis.tests):
            warn(notice.code, f"Under {analysis.grader}: {notice}")
    if partial := [analysis.grader for analysis in analyses if len(analysis.pass_rates) < len(entries)]:
        warn(
            "grader_incomplete",
            f"Some variants have too few verdicts from {some(partial)}, and are left out of that grader's analysis.",
        )
    return analyses


async def _grader_names(tx: Tx, entries: Mapping[str, AnalysedVariant]) -> list[str]:
    runs = {entry.run.id: entry.run for entry in entries.values()}
    names = []
    for run in runs.values():
        names += await variant_results.grader_names(tx, run)
    return list(dict.fromkeys(names))


def _analyse_grader(
    grader: str, entries: Mapping[str, AnalysedVariant], results: dict[str, VariantResults]
) -> GraderEffects:
    table = factorial.shared_tests(results)
    pass_rates = {}
    for name, tests in table.items():
        if rate := rate_of(tests, errors_fail=True):
            pass_rates[name] = rate.value
    design = Design.of({name: entry.levels for name, entry in entries.items() if name in table})
    best_first = sorted(pass_rates, key=lambda name: -pass_rates[name])
    contrasted = best_first if len(entries) <= MAX_CONTRASTED_PER_GRADER else []
    return GraderEffects(
        grader=grader,
        tests=len(next(iter(table.values()), [])),
        pass_rates=pass_rates,
        effects=find_effects(design, table),
        contrasts=contrasts.contrasts(contrasted, results, stopping_rules(entries)),
    )
