"""Choosing the variants that an analysis ranks, from one run or several, and naming them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from anyio import to_thread

from evalwright.analysis import pairwise
from evalwright.analysis.measures import PASS_RATE, Measure
from evalwright.analysis.release.selection import SourcedResults
from evalwright.analysis.variant_results import TrialOutcome, VariantResults
from evalwright.core.errors import Refusal, located, some
from evalwright.core.jsontext import dumps
from evalwright.core.notices import warn
from evalwright.core.runs import MAX_VARIANTS
from evalwright.core.selectors import VariantSelector
from evalwright.core.settings import BASELINE, StoppingRule
from evalwright.engine.library import measures
from evalwright.engine.library.measures import RunVariant
from evalwright.engine.library.provenance import sourced
from evalwright.engine.plan.selection import pick_variants
from evalwright.storage.queries import variant_results
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_NO_OVERRIDES = "none"


@dataclass(frozen=True)
class RunSelection:
    """A run or a variant to analyse."""

    selector: str
    """RUN_ID or RUN_ID/VARIANT."""
    levels: Mapping[str, Any] = field(default_factory=dict)
    """Added to the variants' own, or in their place."""


@dataclass(frozen=True)
class AnalysedVariant:
    """A variant in an analysis, with its level of each factor as text."""

    run: Run
    number: int
    variant: Variant
    selector: str
    levels: dict[str, str]


async def choose_variants(tx: Tx, sources: Sequence[RunSelection]) -> dict[str, AnalysedVariant]:
    """The variants that the selections stand for, by the names that the analysis gives them."""
    by_selector: dict[str, AnalysedVariant] = {}
    baselines = []
    for source in sources:
        run, variants, numbers = await pick_variants(tx, source.selector)
        if run.settings.has_baseline and not VariantSelector.parse(source.selector).variant:
            # A lone candidate has nothing but its baseline to be ranked against.
            if len(sources) == 1 and len(numbers) == 1:
                numbers = [BASELINE, *numbers]
            else:
                baselines.append(run.selector(variants, BASELINE))
        for number in numbers:
            selector = run.selector(variants, number)
            if selector in by_selector:
                raise Refusal(f"{selector} is given twice. Give each run or variant once.")
            variant = variants[number]
            by_selector[selector] = AnalysedVariant(
                run=run, number=number, variant=variant, selector=selector, levels=_levels(variant, source)
            )
        if len(by_selector) > MAX_VARIANTS:
            raise Refusal(f"at most {MAX_VARIANTS} variants can be analysed together. Pick some with RUN_ID/VARIANT.")
    if unlisted := [selector for selector in baselines if selector not in by_selector]:
        warn(
            "baseline_not_ranked",
            f"The ranking leaves out baselines. To include one, list it in runs: {some(unlisted)}.",
        )
    _drop_unused_overrides(by_selector.values())
    return _by_name(by_selector.values())


def _levels(variant: Variant, source: RunSelection) -> dict[str, str]:
    # A flow without overrides has no such level, yet differs from one with them.
    defaults = {"overrides": _NO_OVERRIDES} if variant.spec else {}
    levels = defaults | variant.levels | dict(source.levels)
    return {factor: level if isinstance(level, str) else dumps(level) for factor, level in levels.items()}


def _drop_unused_overrides(entries: Collection[AnalysedVariant]) -> None:
    """Take overrides out of the factors if no variant has any."""
    if all(entry.levels.get("overrides", _NO_OVERRIDES) == _NO_OVERRIDES for entry in entries):
        for entry in entries:
            entry.levels.pop("overrides", None)


def _by_name(entries: Collection[AnalysedVariant]) -> dict[str, AnalysedVariant]:
    """A variant goes by its own name, or by RUN_ID/VARIANT if another has the same."""
    uses = Counter(entry.variant.name for entry in entries)
    by_name = {}
    for entry in entries:
        name = entry.variant.name
        if uses[name] > 1:
            name = str(VariantSelector(entry.run.ref, name))
        by_name[name] = entry
    return by_name


async def load_results(
    tx: Tx, entries: Mapping[str, AnalysedVariant], grader: str | None = None
) -> dict[str, VariantResults]:
    """Each variant's results, overall or under one grader."""
    return {name: await variant_results.load(tx, entry.run, entry.number, grader) for name, entry in entries.items()}


async def load_measured(
    tx: Tx, entries: Mapping[str, AnalysedVariant], metric: str | None
) -> tuple[Measure, dict[str, VariantResults]]:
    """The measure to analyse, and each variant's results on the tests that have it.

    Without a metric it is the pass rate, or the win rate where a required pairwise judge's baseline is a variant.
    """
    results = await load_results(tx, entries)
    variants = [RunVariant(entry.run, entry.number, results[name]) for name, entry in entries.items()]
    is_judged_unevenly = len({frozenset(variant.pairwise_graders) for variant in variants}) > 1
    if metric is None and not is_judged_unevenly:
        return PASS_RATE, results

    measured = await measures.measure(tx, variants, asked_for=[metric] if metric else [])
    if metric is None:
        measure = next(iter(pairwise.deciding_judges(measured.scores.values(), measured.results)), PASS_RATE)
    else:
        with located("metric"):
            measure = measured.find(metric)
            if measure.kind == "macro_f1":
                raise Refusal(f"a ranking needs a mean over tests, and {metric} is not one. Use compare_runs for it.")
    if measure == PASS_RATE:
        return measure, dict(zip(entries, measured.results, strict=True))
    with_measure = await to_thread.run_sync(lambda: [_with_measure(each, measure) for each in measured.results])
    if not any(with_measure):
        raise Refusal(f"metric: {measure.name} is not known for any of these variants")
    return measure, dict(zip(entries, with_measure, strict=True))


def _with_measure(results: VariantResults, measure: Measure) -> VariantResults:
    """The tests that the measure applies to. There are none if a cost or a latency is only partly known."""
    tallies = {test_id: measure.tally(row) for test_id, row in results.items()}
    if measure.kind == "resource" and any(tally.missing for tally in tallies.values()):
        return {}

    def with_verdict(trial: TrialOutcome) -> TrialOutcome:
        # A scorecard needs a verdict, so a trial that no required grader decided takes that of the measure's own.
        result = trial.graded.get(measure.grader)
        return trial._replace(outcome=result.verdict) if result and trial.outcome == "ungraded" else trial

    return {
        test_id: replace(row, trials=[with_verdict(trial) for trial in row.trials])
        for test_id, row in results.items()
        if tallies[test_id].trials
    }


async def load_sourced(tx: Tx, entries: Mapping[str, AnalysedVariant]) -> dict[str, SourcedResults]:
    """Each variant's results on all of its tests, whatever the measure, and where they came from."""
    results = await load_results(tx, entries)
    shared = set.intersection(*map(set, results.values()))
    return {
        name: await sourced(tx, RunVariant(entry.run, entry.number, results[name]), shared)
        for name, entry in entries.items()
    }


def stopping_rules(entries: Mapping[str, AnalysedVariant]) -> dict[str, StoppingRule]:
    """The stopping rule of each variant whose run had one."""
    return {name: entry.run.settings.stopping for name, entry in entries.items() if entry.run.settings.stopping}
