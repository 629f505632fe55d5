"""Ranking variants and explaining their differences: everything that analyze_run and a report say."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from evalwright.analysis.inference.multiplicity import Method
from evalwright.analysis.measures import PASS_RATE, Measure
from evalwright.analysis.release import contrasts, factorial, ranking
from evalwright.analysis.release.contrasts import Contrast
from evalwright.analysis.release.factorial import Design, Table
from evalwright.analysis.release.ranking import RankBy, Scorecard, SortBy
from evalwright.analysis.release.selection import SourcedResults
from evalwright.analysis.variant_results import VariantResults
from evalwright.core.errors import Refusal, some
from evalwright.core.figures import figure
from evalwright.core.notices import Notice, collect_warnings, pass_on
from evalwright.core.text import count, percent
from evalwright.engine.release import rank_warnings
from evalwright.engine.release.effects import Effect, defer_to_contrasts, find_effects, mark_significant
from evalwright.engine.release.per_grader import GraderEffects, analyse_graders
from evalwright.engine.release.ranked_variants import (
    AnalysedVariant,
    RunSelection,
    choose_variants,
    load_measured,
    load_sourced,
    stopping_rules,
)
from evalwright.storage.sqlite.transactions import Tx


@dataclass
class Analysis:
    """A ranking of variants, with the evidence for it. They go by the keys of `entries`, and no test is named."""

    entries: dict[str, AnalysedVariant]
    sort_by: RankBy
    tests: int
    """How many tests all the ranked variants share."""
    subjects: int
    """How many independent units those tests make."""
    k: int
    """Reliability is pass^k."""
    ranking: list[Scorecard]
    rivals: list[str]
    """The ranked variants that the first cannot be told apart from."""
    effects: list[Effect]
    contrasts: list[Contrast]
    pareto: list[str]
    warnings: list[Notice]
    graders: list[GraderEffects] = field(default_factory=list)
    measure: Measure = PASS_RATE
    """What the effects and the contrasts are about."""

    @property
    def metric(self) -> str | None:
        """The measure's name, unless it is the pass rate."""
        return None if self.measure == PASS_RATE else self.measure.name

    @property
    def conclusion(self) -> str:
        """One sentence on which variant ranks first, and how sure that is."""
        first = self.ranking[0]
        by = self.measure.name if self.sort_by == "metric" else self.sort_by
        tests = count(self.tests, "test" if len(self.ranking) == 1 else "shared test")
        rate = f"passing {percent(first.rate.value)} of {tests}"
        if first.metric:
            rate = f"with a mean {self.metric} of {figure(first.metric.value, 4)} on {tests}"
        unranked = sum(scorecard.rank is None for scorecard in self.ranking)
        if len(self.ranking) == 1:
            return f"There is only {first.name}, {rate}, so nothing is compared."
        if first.rank is None:
            return f"No variant's {by} is known, so there is no ranking by it."
        if unranked == len(self.ranking) - 1:
            return f"Only {first.name} has a known {by}, so there is nothing to rank it against."

        aside = f" ({count(unranked, 'variant')} of unknown {by} aside)" if unranked else ""
        place = "ties for first" if self.ranking[1].rank == 1 else "ranks first"
        lead = f"{first.name} {place} by {by}{aside}, {rate}"
        pass_more = [pair.b for pair in self.contrasts if pair.a == first.name and pair.verdict == "worse"]
        if pass_more and (by in ("composite", "correctness") or not self.rivals):
            shortfall = f"is worse on {self.metric}" if self.metric else "passes less often"
            return f"{lead}, but {shortfall} than {some(pass_more)}."
        if self.rivals:
            return f"{lead}, but cannot be told apart from {some(self.rivals)}."
        return f"{lead}, and its lead over every other is beyond chance."


async def analyse(
    tx: Tx,
    sources: Sequence[RunSelection],
    sort_by: SortBy = "composite",
    correction: Method = "holm",
    *,
    per_grader: bool = False,
    metric: str | None = None,
) -> Analysis:
    """Rank the selected variants on the tests that they share. `correction` adjusts for the number of comparisons.

    `metric` names the measure to analyse, which also gives the order unless `sort_by` asks for another.
    """
    # The warnings about the selection are held back, so that those about the results come first.
    with collect_warnings() as selection_warnings:
        entries = await choose_variants(tx, sources)
    measure, results = await load_measured(tx, entries, metric)
    rank_by: RankBy = sort_by
    if sort_by == "composite" and (metric or measure != PASS_RATE):
        rank_by = "correctness" if measure == PASS_RATE else "metric"
    table = await to_thread.run_sync(_shared_tests, results)
    sourced = await load_sourced(tx, entries)
    with collect_warnings() as warnings:
        analysis = await to_thread.run_sync(
            _analyse_table, entries, results, sourced, table, measure, rank_by, correction
        )
        pass_on(selection_warnings)
        rank_warnings.warn_of_little_data(table, analysis.effects, k=analysis.k, subjects=analysis.subjects)
        await rank_warnings.warn_of_incomplete(tx, entries)
        if per_grader:
            ranked = {scorecard.name: entries[scorecard.name] for scorecard in analysis.ranking}
            analysis.graders = await analyse_graders(tx, ranked, correction)
    analysis.warnings = warnings
    return analysis


def _shared_tests(results: dict[str, VariantResults]) -> Table:
    """The table of the tests that the variants share. It refuses if there are none."""
    if table := factorial.shared_tests(results):
        return table
    if any(any(test.counts) for tests in results.values() for test in tests.values()):
        raise Refusal(
            "no two of these variants have a result for the same test. Tests pair by name and must have the "
            "same input, so run the variants on one suite, or import them into one."
        )
    raise Refusal("no trial has a verdict yet. Wait with get_run(wait_s=...), or add graders with rescore.")


def _analyse_table(
    entries: dict[str, AnalysedVariant],
    results: dict[str, VariantResults],
    sourced: dict[str, SourcedResults],
    table: Table,
    measure: Measure,
    sort_by: RankBy,
    correction: Method,
) -> Analysis:
    k = ranking.common_k(table)
    scorecards = ranking.ranked(ranking.build_scorecards(table, k, measure), sort_by)

    order = [scorecard.name for scorecard in scorecards]
    pairs = contrasts.contrasts(order, results, stopping_rules(entries), measure, sourced)
    contrasts.adjust_for_multiplicity(pairs, correction)
    on_order = pairs
    if measure != PASS_RATE and sort_by in ("correctness", "reliability"):
        on_order = contrasts.contrasts(order, results, stopping_rules(entries), sourced=sourced)
        contrasts.adjust_for_multiplicity(on_order, correction)
    leads = contrasts.significant_leads(scorecards, on_order, table, by=sort_by, k=k, method=correction)
    contrasts.mark_neighbours(scorecards, leads)
    first, *others = scorecards
    rivals = [other.name for other in others if other.rank and (first.name, other.name) not in leads]

    design = Design.of({name: entries[name].levels for name in table})
    effects = find_effects(design, table, measure)
    mark_significant(effects, correction)
    units = factorial.units_of(table)
    pass_on(defer_to_contrasts(effects, pairs, subjects=len(set(units))))

    rank_warnings.warn_of_left_out(results, table)
    rank_warnings.warn_of_unfairness(entries, table, scorecards)
    rank_warnings.warn_of_crashes(pairs)
    rank_warnings.warn_of_selection(pairs)
    pass_on(design.warnings)

    return Analysis(
        entries=entries,
        sort_by=sort_by,
        tests=len(units),
        subjects=len(set(units)),
        k=k,
        ranking=scorecards,
        rivals=rivals,
        effects=effects,
        contrasts=pairs,
        pareto=ranking.pareto(scorecards, quality="metric" if measure.grader else "correctness"),
        warnings=[],
        measure=measure,
    )
