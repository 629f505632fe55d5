"""Finding the two sides of a comparison: a candidate, and its baseline."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from evalwright.analysis.measures import PASS_RATE, Measure
from evalwright.analysis.release import findings, macro_f1, unpaired
from evalwright.analysis.release.comparison import Compare, Difference
from evalwright.analysis.release.crashes import allowing_for_crashes, compare_under
from evalwright.analysis.release.fairness import Discrepancies
from evalwright.analysis.release.findings import Findings
from evalwright.analysis.release.selection import Selection
from evalwright.analysis.variant_results import VariantResults, by_id, only
from evalwright.core.errors import Refusal, located
from evalwright.core.runs import Totals
from evalwright.core.selectors import StoreSelector, VariantSelector
from evalwright.core.settings import BASELINE, StoppingRule
from evalwright.engine.library import measures
from evalwright.engine.library.measures import Measured, RunVariant
from evalwright.engine.library.provenance import selection_of
from evalwright.engine.plan.selection import pick_variant
from evalwright.storage import run_totals, runs
from evalwright.storage.queries import variant_results
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx


@dataclass(frozen=True)
class Side:
    """One variant of one run, with its results."""

    label: str
    """RUN_ID or RUN_ID/VARIANT."""
    run: Run
    number: int
    variant: Variant
    totals: Totals
    results: VariantResults
    settled: bool
    """Whether its stopping rule ended the run, so that pending trials are by design."""
    windows: tuple["Side", ...] = ()
    """The windows of live traffic that it pools, if any. `run` is then one of theirs."""

    @property
    def parts(self) -> tuple["Side", ...]:
        """The sides of one run each that make it up."""
        return self.windows or (self,)

    @property
    def run_label(self) -> str:
        """The label of its variant in `run`, for a tool that takes one run."""
        return next(part.label for part in self.parts if part.run.id == self.run.id)

    @property
    def requested_model(self) -> Any:
        """The model that the agent's spec names, if any. The provider may report another."""
        return (self.variant.spec or {}).get("model")

    @property
    def run_variant(self) -> RunVariant:
        return RunVariant(self.run, self.number, self.results)

    def only(self, test_ids: Container[int]) -> "Side":
        """The side with the results of only some tests. Its totals are still those of the whole."""
        windows = tuple(window.only(test_ids) for window in self.windows)
        return replace(self, results=only(self.results, test_ids), windows=windows)


@dataclass(frozen=True)
class ComparedSides:
    """A candidate, and the baseline that it is compared with."""

    baseline: Side
    candidate: Side
    left_behind: int = 0
    """Tests of the run that the baseline was copied from, which the candidate's run did not take."""
    unmatched: int = 0
    """Those that it did take, but for which that run has no finished answer to the same input."""
    paired: bool = True
    """Whether they are compared test by test, as opposed to being two samples of different inputs."""
    selection: Selection = field(default_factory=Selection)

    @property
    def stopping(self) -> StoppingRule | None:
        return self.candidate.run.settings.stopping or self.baseline.run.settings.stopping

    @cached_property
    def discrepancies(self) -> Discrepancies:
        return Discrepancies.of(self.baseline.results, self.candidate.results)

    @property
    def shared_tests(self) -> int:
        """How many tests both sides have, with the same input."""
        return len(self.candidate.results) - len(self.discrepancies.added) - len(self.discrepancies.new_input)

    @property
    def one_sided_graders(self) -> list[str]:
        """The pairwise graders that judged only one side. Such a grader judges a candidate, and never its baseline."""
        old = self.baseline.run.settings.pairwise_graders_of(self.baseline.number)
        new = self.candidate.run.settings.pairwise_graders_of(self.candidate.number)
        return sorted(old ^ new)

    def difference(
        self, baseline: VariantResults, candidate: VariantResults, measure: Measure = PASS_RATE
    ) -> Difference:
        """The difference between the sides' results, or views of them."""
        if measure.kind == "macro_f1":
            if self.stopping or not self.paired:
                raise Refusal(
                    f"{measure.name} is compared by a paired bootstrap, which cannot be used with paired=false or "
                    "until_decided"
                )
            compare: Compare = partial(allowing_for_crashes, macro_f1.difference)
        elif self.paired:
            compare = compare_under(
                baseline_rule=self.baseline.run.settings.stopping, candidate_rule=self.candidate.run.settings.stopping
            )
        else:
            compare = partial(allowing_for_crashes, unpaired.difference)
        return self.selection.allowed_for(compare)(baseline, candidate, measure)

    def as_samples(self) -> "ComparedSides":
        """The same sides, to be compared as two independent samples."""
        if self.stopping:
            raise Refusal(
                "paired: a run with until_decided stops as soon as one side is ahead, so it is not a fair "
                "sample. Compare it with paired=true, or run it without until_decided."
            )
        return replace(self, paired=False)

    def only(self, test_ids: Container[int]) -> "ComparedSides":
        return replace(self, baseline=self.baseline.only(test_ids), candidate=self.candidate.only(test_ids))

    def findings(self, measured: Measured, metric: str | None = None) -> Findings:
        """Compare the sides on every measure and tag. `measured` is what `measure_sides` gave for the two."""
        with located("metric"):
            deciding = None if metric is None else measured.find(metric)
        baseline, candidate = measured.results
        return findings.find(baseline, candidate, self.difference, measured.listed(), deciding)


async def measure_sides(tx: Tx, sides: Sequence[Side], *, asked_for: Collection[str] = ()) -> Measured:
    """The sides' results with their scores. `asked_for` has the names of the measures that a caller gave."""
    variants = [part.run_variant for side in sides for part in side.parts]
    measured = await measures.measure(tx, variants, asked_for=asked_for)
    of_parts = iter(measured.results)
    results = [by_id(row for _ in side.parts for row in next(of_parts).values()) for side in sides]
    return replace(measured, results=results)


async def read_side(tx: Tx, run: Run, variants: list[Variant], number: int) -> Side:
    """One variant of a run as a side."""
    totals = await run_totals.get(tx, run)
    return Side(
        label=run.selector(variants, number),
        run=run,
        number=number,
        variant=variants[number],
        totals=totals[number],
        results=await variant_results.load(tx, run, number),
        settled=run.settled,
    )


async def load_side(tx: Tx, selector: str) -> Side:
    """The side that RUN_ID or RUN_ID/VARIANT names."""
    run, variants, number = await pick_variant(tx, selector)
    return await read_side(tx, run, variants, number)


async def find_sides(tx: Tx, candidate: Side, baseline: str | None) -> ComparedSides | None:
    """Pair a candidate with the named baseline, or else with its run's own. None means that it has neither.

    A run's own baseline was graded as the candidate was, so it stands in for the run that it was copied from.
    """
    sides = await _pair(tx, candidate, baseline)
    if sides is None:
        return None
    return replace(sides, selection=await selection_of(tx, sides.baseline.run_variant, candidate.run_variant))


async def _pair(tx: Tx, candidate: Side, baseline: str | None) -> ComparedSides | None:
    run = candidate.run
    run_baseline = None if run.settings.is_baseline(candidate.number) else run.settings.baseline
    if baseline is not None:
        names_run_baseline = run_baseline and baseline.casefold() in (run_baseline.casefold(), run.ref)
        if not names_run_baseline:
            with located("baseline"):
                _refuse_other_store(baseline, run)
                other, variants, number = await pick_variant(tx, baseline)
            is_own_run = run_baseline and VariantSelector.parse(baseline).variant is None and other.id == run.id
            if other.selector(variants, number) != run_baseline and not is_own_run:
                return ComparedSides(await read_side(tx, other, variants, number), candidate)
    if run_baseline is None:
        return None
    return await _with_run_baseline(tx, candidate, run_baseline)


def _refuse_other_store(selector: str, run: Run) -> None:
    if StoreSelector.parse(selector):
        raise Refusal(
            "another store's answers must first be graded here. "
            f"Call rescore(run_id={run.ref!r}, baseline={selector!r}), and take the run that it makes."
        )


async def _with_run_baseline(tx: Tx, candidate: Side, label: str) -> ComparedSides:
    run = candidate.run
    baseline = await read_side(tx, run, await runs.variants(tx, run), BASELINE)
    if run.settings.baseline_alongside or not await runs.find(tx, VariantSelector.parse(label).run):
        left_behind, unmatched = run.settings.baseline_left_behind, run.settings.baseline_unmatched
        return ComparedSides(baseline, candidate, left_behind=left_behind, unmatched=unmatched)

    # The baseline is a copy of a part of another run, so count what the copy lacks.
    source = await load_side(tx, label)
    left_behind = len(source.results.keys() - candidate.results.keys())
    unmatched = 0
    for test_id in source.results.keys() & candidate.results.keys():
        original = source.results[test_id]
        copy = baseline.results.get(test_id)
        copied_trials = len(copy.trials) if copy else 0
        is_unfinished = copied_trials < len(original.trials) and not source.settled
        if is_unfinished or original.input_hash != candidate.results[test_id].input_hash:
            unmatched += 1
    return ComparedSides(baseline, candidate, left_behind=left_behind, unmatched=unmatched)
