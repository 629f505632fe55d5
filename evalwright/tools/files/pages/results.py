"""The figures of a run or a comparison. Every one is what a tool gives; the page only formats and draws them."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from anyio import to_thread

from evalwright.analysis.variant_results import VariantResults, by_tag
from evalwright.core.errors import Refusal, located
from evalwright.core.notices import collect_warnings, warn
from evalwright.core.runs import trial_id
from evalwright.core.selectors import VariantSelector
from evalwright.engine.exports.reader import ExportScope
from evalwright.engine.plan.selection import pick_variant
from evalwright.engine.release import compare
from evalwright.engine.review import failures
from evalwright.storage.queries import variant_results
from evalwright.storage.runs import Run
from evalwright.tools.files import report_sections
from evalwright.tools.files.pages import variant_names
from evalwright.tools.files.pages.trial_index import TrialIndex
from evalwright.tools.files.report_sections import Column
from evalwright.tools.operation import Call
from evalwright.tools.release.changed_tests import ChangedTest
from evalwright.tools.release.compare_runs import CompareRuns, Comparison, compare_sides
from evalwright.tools.replies import timestamp
from evalwright.tools.run.breakdown import by_grader_and_tag
from evalwright.tools.run.get_run import read_run
from evalwright.tools.run.reply.schema import GetRun


class Results:
    """The variants that a page shows, as columns with the candidates first, and their comparisons.

    It keeps what it has read, so make a new one when a run has gone on.
    """

    def __init__(self, scope: ExportScope, columns: list[Column], comparisons: dict[int, Comparison]) -> None:
        self.scope = scope
        self.columns = columns
        self.comparisons = comparisons
        """By the index of the candidate's column. Each lists every test that changed."""
        self._candidates = columns[: len(scope.numbers)]
        self._clusters: list[failures.FailureCluster] = []
        self._index: TrialIndex | None = None

    @classmethod
    async def read(cls, call: Call, scope: ExportScope, baseline: str | None) -> Self:
        """The results of the scope's variants, against `baseline` or else against their run's own."""
        candidates = [Column(scope.run, scope.variants, number) for number in scope.numbers]
        comparisons = await _comparisons(call, candidates, baseline)
        return cls(scope, await _with_baselines(call, candidates, comparisons.values()), comparisons)

    async def overview(self, call: Call) -> dict[str, Any]:
        """The verdict and the summaries. Its size does not depend on the number of tests."""
        run = self.scope.run
        with collect_warnings() as warnings:
            if run.active:
                warn("run_unfinished", f"The run is still {run.status}, so these figures are partial.")
            views = [await _summary(call, column, run) for column in self.columns]
            for index, comparison in self.comparisons.items():
                prefix = f"{self.columns[index].variant.name}: " if len(self.comparisons) > 1 else ""
                for text in comparison.warnings:
                    warn("comparison", prefix + text)
            # A baseline lacks a matrix's levels, so it is ranked only against a lone candidate.
            ranked = self._candidates if len(self._candidates) > 1 else self.columns
            async with call.lab.db.long_read() as tx:
                analysis = await report_sections.analysis(tx, ranked)
        variants = [column.variant for column in self._candidates]
        short_names = variant_names.short_names(variants)
        for view, name in zip(views, short_names.names, strict=False):
            view["full_name"] = view["name"]
            view["name"] = name
        return {
            "run": _run_facts(run),
            "holdout": self.scope.holdout,
            "columns": views,
            "comparisons": [self._comparison_view(index) for index in self.comparisons],
            "factors": short_names.factors,
            "levels": variant_names.unnamed_levels(variants),
            "analysis": analysis.data,
            "warnings": list(dict.fromkeys([*warnings, *analysis.omissions])),
        }

    async def details(self, call: Call) -> dict[str, Any]:
        """The parts that take a reading of every trial: the heat map, the clusters, the changes and the breakdown."""
        index = await self.index(call)
        scope = self.scope
        candidates = len(self._candidates)
        heat_map = await to_thread.run_sync(report_sections.heat_map, index.results, candidates, scope.holdout)
        clusters = report_sections.cluster_list(self._clusters, scope.numbers, scope.run)
        with collect_warnings() as warnings:
            async with call.lab.db.long_read() as tx:
                graders, tags = (
                    await by_grader_and_tag(tx, scope.run, scope.numbers[0]) if candidates == 1 else ([], [])
                )
                grader_names = await variant_results.visible_grader_names(tx, scope.run)
        return {
            "map": heat_map.data,
            "clusters": clusters.data,
            "changes": await to_thread.run_sync(self._changes, index),
            "by_grader": [part.dump() for part in graders],
            "by_tag": [part.dump() for part in tags],
            "tags": _tag_names(index.results[:candidates]),
            "graders": grader_names,
            "omissions": [*warnings, *heat_map.omissions, *clusters.omissions],
        }

    async def index(self, call: Call) -> TrialIndex:
        """How the trials relate to each other."""
        if self._index is not None:
            return self._index
        scope = self.scope
        async with call.lab.db.long_read() as tx:
            results = [
                await variant_results.load(tx, column.run, column.number, holdout=scope.holdout)
                for column in self.columns
            ]
            self._clusters = await failures.diagnose(tx, scope.run, scope.numbers)
        self._index = TrialIndex(
            self.columns,
            results,
            baselines={index: self._baseline_column(index) for index in self.comparisons},
            changes={index: comparison.changes or [] for index, comparison in self.comparisons.items()},
            cluster_of=_cluster_by_trial(scope.run, self._clusters),
        )
        return self._index

    def _baseline_column(self, candidate: int) -> int:
        selectors = [column.selector for column in self.columns]
        return selectors.index(self.comparisons[candidate].baseline.run)

    def _comparison_view(self, candidate: int) -> dict[str, Any]:
        without_changes = self.comparisons[candidate].model_copy(update={"changes": None})
        return without_changes.dump() | {"column": candidate, "baseline_column": self._baseline_column(candidate)}

    def _changes(self, index: TrialIndex) -> list[list[dict[str, Any]]]:
        return [
            [_change_view(change, column, index) for change in comparison.changes or ()]
            for column, comparison in self.comparisons.items()
        ]


def _change_view(change: ChangedTest, column: int, index: TrialIndex) -> dict[str, Any]:
    """A changed test, and as `opens` the candidate's trial that shows the change."""
    is_baselines = change.change == "improved"
    opens = index.unlike(change.trial_id, [column]) if is_baselines else change.trial_id
    return change.dump() | {"opens": opens}


def _run_facts(run: Run) -> dict[str, Any]:
    return {
        "id": run.ref,
        "name": run.name,
        "note": run.note,
        "status": run.status,
        "type": run.type,
        "stop_reason": run.stop_reason,
        "created_at": timestamp(run.created_at),
        "rescore_of": run.rescore_of,
    }


async def _comparisons(call: Call, candidates: Sequence[Column], baseline: str | None) -> dict[int, Comparison]:
    """Each candidate's comparison with the baseline, by the index of its column."""
    # A baseline that is one of several candidates is not compared with itself.
    skipped = None
    if baseline is not None and len(candidates) > 1 and VariantSelector.parse(baseline).variant:
        async with call.lab.db.read() as tx:
            skipped = Column(*await pick_variant(tx, baseline)).selector
    comparisons = {}
    for index, column in enumerate(candidates):
        settings = column.run.settings
        has_run_baseline = settings.has_baseline and not settings.is_baseline(column.number)
        if (baseline is not None or has_run_baseline) and column.selector != skipped:
            comparisons[index] = await _comparison(call, CompareRuns(baseline=baseline, candidate=column.selector))
    return comparisons


async def _comparison(call: Call, args: CompareRuns) -> Comparison:
    """compare_runs' reply, with every test that changed."""
    async with call.lab.db.long_read() as tx:
        with located("candidate"):
            candidate = await compare.load_side(tx, args.candidate)
        sides = await compare.find_sides(tx, candidate, args.baseline)
        if sides is None:
            raise Refusal(f"{candidate.label} has no baseline of its own")
        return await compare_sides(tx, call.lab.project, sides, args, every_change=True)


async def _with_baselines(call: Call, candidates: Sequence[Column], comparisons: Iterable[Comparison]) -> list[Column]:
    """The candidates' columns, and then one for each baseline that is not among them."""
    columns = list(candidates)
    async with call.lab.db.read() as tx:
        for selector in dict.fromkeys(comparison.baseline.run for comparison in comparisons):
            column = Column(*await pick_variant(tx, selector), baseline=True)
            if column.selector not in [other.selector for other in columns]:
                columns.append(column)
    return columns


async def _summary(call: Call, column: Column, run: Run) -> dict[str, Any]:
    """A column's name and summary."""
    name = column.variant.name
    is_of_this_run = column.run.id == run.id
    reply = await read_run(call, GetRun(run_id=column.run.ref, variant=name), rows=False)
    for text in reply.warnings:
        warn("run", text if is_of_this_run else f"Baseline {column.run.ref}: {text}")
    return reply.model_dump(mode="json", include={"held_out"}, exclude_none=True) | {
        "selector": column.selector,
        "name": name if is_of_this_run else f"{name} ({column.run.ref})",
        "agent": column.variant.agent,
        "baseline": column.baseline,
        "summary": reply.summary_of(name).dump(),
    }


def _tag_names(by_column: Sequence[VariantResults]) -> list[str]:
    """The tags of the tests that may be shown, the commonest first."""
    tests = {test_id: test for results in by_column for test_id, test in results.items()}
    return [tag for tag, _ in by_tag(tests.values())]


def _cluster_by_trial(run: Run, clusters: Sequence[failures.FailureCluster]) -> dict[str, str]:
    """The id of each failure's cluster, by the id of its trial."""
    cluster_ids = {}
    for cluster in clusters:
        for failure in cluster.failures:
            cluster_ids[trial_id(run.ref, failure.number)] = cluster.signature.id
    return cluster_ids
