"""Warnings about a ranking: what it leaves out, what makes it unfair, and where it rests on little data."""

from collections.abc import Mapping, Sequence

from evalwright.analysis.release.contrasts import Contrast
from evalwright.analysis.release.crashes import gain_from_crashes
from evalwright.analysis.release.factorial import Table
from evalwright.analysis.release.fairness import uneven_incomplete
from evalwright.analysis.release.ranking import Scorecard
from evalwright.analysis.release.selection_words import bias_warnings
from evalwright.analysis.variant_results import VariantResults
from evalwright.core.errors import some
from evalwright.core.notices import Notice, pass_on, warn
from evalwright.core.text import count
from evalwright.engine.release.effects import FEW_SUBJECTS, Effect
from evalwright.engine.release.ranked_variants import AnalysedVariant
from evalwright.engine.release.routing_warnings import routing_differences
from evalwright.storage import run_totals
from evalwright.storage.sqlite.transactions import Tx

_VARIANTS_SHOWN = 10
_CRASHING_SHOWN = 3


def warn_of_left_out(results: Mapping[str, VariantResults], table: Table) -> None:
    """Warn of the variants and the tests that are not in the table of shared tests."""
    graded = {name: sum(any(test.counts) for test in tests.values()) for name, tests in results.items()}
    if dropped := [f"{name} ({count(graded[name], 'test')} graded)" for name in results if name not in table]:
        variants = some(dropped, _VARIANTS_SHOWN)
        warn(
            "variants_left_out",
            f"The ranking leaves out variants with too few results on the tests that the others took: {variants}.",
        )
    kept = len(next(iter(table.values())))
    planned = len({test_id for name in table for test_id in results[name]})
    if kept < planned:
        fewest = min(table, key=lambda name: graded[name])
        warn(
            "tests_left_out",
            (
                f"The ranking and the ANOVA use {kept:,} of {planned:,} tests. The others lack a result in "
                f"some variant, or differ in input; {fewest} has results for {graded[fewest]:,}. Each contrast "
                "uses all the tests that its two variants share."
            ),
        )


def warn_of_unfairness(entries: Mapping[str, AnalysedVariant], table: Table, scorecards: Sequence[Scorecard]) -> None:
    """Warn of what, other than the variants themselves, may have moved the ranking."""
    runs = {entry.run.ref: entry.run for entry in entries.values()}.values()
    if stopped := [run.ref for run in runs if run.settings.stopping]:
        warn(
            "stopped_early",
            (
                f"{some(stopped)} used until_decided, which stops as soon as one side is ahead, and so "
                "exaggerates the lead. The contrasts allow for that. The ANOVA, the scorecards' intervals and "
                "the other rankings' tests do not."
            ),
        )
    if unfinished := [f"{run.ref} is {run.status}" for run in runs if run.status != "completed"]:
        warn("run_unfinished", f"Only the trials finished so far count: {some(unfinished)}.")
    if errors := [f"{card.name} has {card.errored:,}" for card in scorecards if card.errored]:
        warn(
            "errors_as_failures",
            f"Errored trials count as failures in the ranking and the ANOVA: {some(errors)}. "
            "resume_run(retry_errors=true) runs them again.",
        )
    pairwise_graders = [entries[name].run.settings.pairwise_graders_of(entries[name].number) for name in table]
    if uneven := sorted(set.union(*pairwise_graders) - set.intersection(*pairwise_graders)):
        warn(
            "pairwise_uneven",
            f"The pairwise grader {some(uneven)} judged only some variants, so the pass rates leave it out.",
        )
    by_test = zip(*table.values(), strict=True)
    gradings_by_test = [{results.grading for results in test} for test in by_test]
    if regraded := sum(len(gradings) > 1 for gradings in gradings_by_test):
        warn(
            "grading_differs",
            f"The graders or expected values of {count(regraded, 'test')} differ between variants, which can look "
            "like a difference between the agents. Call rescore to grade the older runs with the current tests.",
        )


def warn_of_crashes(pairs: Sequence[Contrast]) -> None:
    """Warn of the variants whose crashes left a contrast undecided."""
    crashes = {contrast.b: contrast.baseline_crashes for contrast in pairs if contrast.baseline_crashes}
    pass_on(gain_from_crashes(trials, name) for name, trials in list(crashes.items())[:_CRASHING_SHOWN])


def warn_of_selection(pairs: Sequence[Contrast]) -> None:
    """Warn of each kind of bias, by the first contrast that has it."""
    by_code: dict[str, Notice] = {}
    for contrast in pairs:
        for notice in bias_warnings(contrast.biases, baseline=contrast.b, candidate=contrast.a):
            by_code.setdefault(notice.code, notice)
    pass_on(by_code.values())


async def warn_of_incomplete(tx: Tx, entries: Mapping[str, AnalysedVariant]) -> None:
    """Warn if one variant's replies were cut, filtered or refused far more often than another's.

    Also warn if OpenRouter routed their calls differently.
    """
    runs = {entry.run.id: entry.run for entry in entries.values()}
    totals = {run_id: await run_totals.get(tx, run) for run_id, run in runs.items()}
    by_name = {name: totals[entry.run.id][entry.number] for name, entry in entries.items()}
    pass_on(uneven_incomplete(by_name))
    pass_on(routing_differences(by_name))


def warn_of_little_data(table: Table, effects: Sequence[Effect], *, k: int, subjects: int) -> None:
    """Warn if some test has few repetitions, or the tests make few independent units (`subjects`)."""
    if any(sum(test.counts) > k for tests in table.values() for test in tests):
        warn(
            "few_repetitions",
            f"Reliability is pass^{k}, since some test has only {count(k, 'result')} in some variant.",
        )
    if subjects < FEW_SUBJECTS and any(effect.term.p is not None for effect in effects):
        warn(
            "anova_rough",
            (
                f"There are fewer than {FEW_SUBJECTS} independent tests, so the ANOVA's p-value is only "
                "approximate. Rely on the contrasts, which compare the variants in pairs."
            ),
        )
