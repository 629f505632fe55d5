"""Finding the measures that some variants have, and loading their results with the values of those measures."""

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from anyio import to_thread

from evalwright.analysis import measures, pairwise
from evalwright.analysis.measures import PASS_RATE, RESOURCES, Measure
from evalwright.analysis.variant_results import TestResults, VariantResults, only, visible
from evalwright.core.errors import Refusal, suggest
from evalwright.core.scores import RANKED_LIST
from evalwright.core.text import quote
from evalwright.engine.library.expectations import with_expectations
from evalwright.engine.library.frozen_graders import Grading
from evalwright.storage import plans
from evalwright.storage.queries import scores as stored
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

MAX_LISTED = 30
"""The most scores that a summary or a comparison lists. Any other can still be asked for by name."""
_ALIASES = {"cost": "cost_usd", "latency": "latency_ms"}
# This marks a score, and measures nothing.
_NOT_A_METRIC = (RANKED_LIST, "model_labelled")


class RunVariant(NamedTuple):
    """A variant of a run, with its results as `variant_results.load` gives them."""

    run: Run
    number: int
    results: VariantResults

    @property
    def pairwise_graders(self) -> set[str]:
        return self.run.settings.pairwise_graders_of(self.number)


@dataclass(frozen=True)
class Measured:
    """Some variants' results, in the order given, with the values of the measures that they have."""

    results: list[VariantResults]
    """Under a pairwise judge that did not judge them all, their outcomes are those of the other graders."""
    scores: dict[str, Measure]
    """The graders that give more than pass or fail, and their metrics."""
    graders: list[str]
    """All the graders that scored anything."""
    macro_f1s: dict[str, Measure]
    """That of each grader of labels. It is never listed, since it is no mean."""

    def listed(self) -> list[Measure]:
        """The scores that a reply gives unasked. One that only some held-out tests have could single them out."""
        return self._shown()[:MAX_LISTED]

    def _shown(self) -> list[Measure]:
        rows = [row for results in self.results for row in results.values()]
        shown = visible(rows) or rows
        return [score for score in self.scores.values() if any(_is_given(score, row) for row in shown)]

    def only(self, test_ids: Container[int]) -> "Measured":
        """The same measures, on some of the tests."""
        return replace(self, results=[only(results, test_ids) for results in self.results])

    def find(self, name: str) -> Measure:
        """The measure of this name, which must have been among those that `measure` was asked for."""
        if name == PASS_RATE.name:
            return PASS_RATE
        if name in self.scores:
            return self.scores[name]
        if name in self.macro_f1s:
            return self.macro_f1s[name]
        if name in self.graders:
            return Measure(name, "score", grader=name)
        for resource in RESOURCES:
            if resource == _ALIASES.get(name, name):
                return measures.resource(resource, (row for results in self.results for row in results.values()))
        for macro_f1 in self.macro_f1s.values():
            if name.startswith(f"{macro_f1.grader}."):
                raise Refusal(
                    f"there is no score {quote(name)}. Use {macro_f1.grader} for the accuracy, or {macro_f1.name}. "
                    "One class's figures are not measures; for its recall, give its tests a tag."
                )
        # A metric may be named after a field of a held-out test's expected.
        shown = [score.name for score in self._shown()]
        names = dict.fromkeys([PASS_RATE.name, *shown, *self.graders, *self.macro_f1s, *RESOURCES])
        raise Refusal(f"there is no score {quote(name)}. {suggest(name, names, label='Scores')}")


def _is_given(score: Measure, row: TestResults) -> bool:
    """Whether a test has a measure. A crash counts against every metric, so it does not show that the test has one."""
    if score.kind != "metric":
        return bool(score.tally(row).trials)
    results = (trial.graded.get(score.grader) for trial in row.trials)
    return any(result and score.metric in result.metrics for result in results)


async def measure(tx: Tx, variants: Sequence[RunVariant], *, asked_for: Collection[str] = ()) -> Measured:
    """Load the scores of some variants. `asked_for` adds graders that only pass and fail."""
    found: list[Measure] = []
    graders: list[str] = []
    for variant in variants:
        kinds = await stored.grader_kinds(tx, variant.run, variant.number)
        graders += [kind.name for kind in kinds]
        found += await _measures_of(tx, variant.run, variant.number, kinds)
    scores = _merged(found, variants)

    judged_by = [variant.pairwise_graders for variant in variants]
    uneven_judges = set.union(*judged_by) - set.intersection(*judged_by)
    macro_f1s = measures.merge_by_name(
        measures.macro_f1(grader) for variant in variants for grader in variant.run.settings.labels
    )
    with_labels = {macro_f1s[name].grader for name in asked_for if name in macro_f1s}
    with_metrics = {score.grader for score in scores.values() if score.kind == "metric"}
    needed = {score.grader for score in scores.values()} | (set(asked_for) & set(graders)) | with_labels
    results = []
    for variant in variants:
        loaded = variant.results
        if needed or uneven_judges:
            loaded = await stored.with_scores(tx, *variant, graders=None if uneven_judges else needed)
        if with_labels or with_metrics:
            loaded = await with_expectations(
                tx, variant.run, loaded, with_labels=with_labels, with_metrics=with_metrics
            )
        if uneven_judges:
            loaded = await to_thread.run_sync(_on_equal_terms, variant._replace(results=loaded), uneven_judges)
        results.append(loaded)
    return Measured(results, scores, list(dict.fromkeys(graders)), macro_f1s)


async def has_scores(tx: Tx, run: Run, variant: int) -> bool:
    """Whether any grader gave the variant more than pass or fail. This spares loading the results of most runs."""
    kinds = await stored.grader_kinds(tx, run, variant)
    has_judge = bool(run.settings.pairwise_graders_of(variant))
    return has_judge or any(kind.has_scores or kind.has_ratings or kind.has_metrics for kind in kinds)


async def _measures_of(tx: Tx, run: Run, variant: int, kinds: Sequence[stored.GraderKind]) -> list[Measure]:
    judges = sorted(run.settings.pairwise_graders_of(variant))
    found = [Measure(name, "win_rate", grader=name) for name in judges]
    # A pairwise judge's metrics only spell out its score.
    kinds = [kind for kind in kinds if kind.name not in judges]
    ratings = await _rating_measures(tx, run) if any(kind.has_ratings for kind in kinds) else {}
    for kind in kinds:
        if kind.has_ratings and kind.name in ratings:
            found.append(ratings[kind.name])
        elif kind.has_scores or kind.has_ratings:
            found.append(Measure(kind.name, "score", grader=kind.name))
    if with_metrics := [kind.name for kind in kinds if kind.has_metrics]:
        for seen in await stored.metric_ranges(tx, run, variant, with_metrics):
            if (seen.grader, seen.name) != _NOT_A_METRIC:
                found.append(measures.metric(**seen._asdict()))
    return found


async def _rating_measures(tx: Tx, run: Run) -> dict[str, Measure]:
    """The measure of each judge, by name. It keeps the judge's scale, unless that differs between tests."""
    by_name = defaultdict(set)
    for content in await plans.gradings_with_models(tx, run):
        for frozen, grader in Grading.load(content).graders:
            name = frozen.name
            found = Measure(name, "score", grader=name)
            if scale := grader.rating_scale():
                found = Measure(name, "rating", name, scale.lowest, scale.highest, lower_is_better=grader.negate)
            by_name[name].add(found)
    return measures.merge_by_name(found for versions in by_name.values() for found in versions)


def _merged(found: Sequence[Measure], variants: Sequence[RunVariant]) -> dict[str, Measure]:
    """The variants' measures by name, apart from win rates against different baselines, which do not compare."""
    scores = measures.merge_by_name(found)
    baselines = {variant.run.settings.baseline for variant in variants if variant.run.settings.pairwise}
    if len(baselines) > 1:
        return {name: score for name, score in scores.items() if score.kind != "win_rate"}
    return scores


def _on_equal_terms(variant: RunVariant, uneven_judges: set[str]) -> VariantResults:
    """A variant's results as they compare with those of others, when pairwise judges judged only some of them."""
    settings = variant.run.settings
    if settings.is_baseline(variant.number):
        return pairwise.tied_with_itself(variant.results, settings.pairwise)
    return pairwise.decided_without(variant.results, uneven_judges)
