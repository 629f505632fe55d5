"""The sections of the results page that can grow large: the ranking, the heat map and the failure clusters."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, NamedTuple

from evalwright.analysis.release.comparison import counterpart
from evalwright.analysis.release.ranking import CORRECTNESS_WEIGHT, Scorecard
from evalwright.analysis.variant_results import TestResults, VariantResults
from evalwright.core.errors import Refusal
from evalwright.core.notices import pass_on, warn
from evalwright.core.runs import OutcomeCounts, trial_id
from evalwright.core.text import clip, count
from evalwright.engine.release import rank
from evalwright.engine.release.effects import Effect
from evalwright.engine.release.ranked_variants import RunSelection
from evalwright.engine.review import failures
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding

MAX_MAP_TESTS = 20_000
MAX_CLUSTERS = 100
MAX_CONTRASTS = 100
_SIGNATURE_CHARS = 200
_COLUMNS_PER_CLUSTER = 3


@dataclass(frozen=True)
class Column:
    """A variant that the report shows. A baseline may be of another run than the candidates."""

    run: Run
    variants: list[Variant]
    number: int
    baseline: bool = False

    @property
    def variant(self) -> Variant:
        return self.variants[self.number]

    @property
    def selector(self) -> str:
        return self.run.selector(self.variants, self.number)


class Section(NamedTuple):
    """What the page draws, and sentences that say what was left out to keep it small."""

    data: Any
    omissions: Sequence[str] = ()


async def analysis(tx: Tx, columns: Sequence[Column]) -> Section:
    """The ranking, the ANOVA and the contrasts, which name variants by the index of their column."""
    if len(columns) < 2:
        return Section(None)
    selectors = [column.selector for column in columns]
    try:
        result = await rank.analyse(tx, [RunSelection(selector) for selector in selectors])
    except Refusal as refusal:
        warn("no_ranking", f"There is no ranking: {refusal}")
        return Section(None)
    # A comparison shows its own, more exact p in place of the ANOVA's.
    has_comparison = columns[-1].baseline
    pass_on(warning for warning in result.warnings if not (has_comparison and warning.code == "anova_rough"))
    column_of = {name: selectors.index(entry.selector) for name, entry in result.entries.items()}
    place = {scorecard.name: number for number, scorecard in enumerate(result.ranking)}
    pairs = sorted(result.contrasts, key=lambda pair: place[pair.b] - place[pair.a])
    data = {
        "conclusion": result.conclusion,
        "metric": result.metric,
        "tests": result.tests,
        "k": result.k,
        "weight": CORRECTNESS_WEIGHT,
        "ranking": [_ranking_row(scorecard, column_of[scorecard.name]) for scorecard in result.ranking],
        "anova": [_anova_row(effect) for effect in result.effects],
        "contrasts": [
            asdict(pair) | {"a": column_of[pair.a], "b": column_of[pair.b]} for pair in pairs[:MAX_CONTRASTS]
        ],
        "pareto": [column_of[name] for name in result.pareto],
    }
    if len(pairs) > MAX_CONTRASTS:
        return Section(data, [f"Only {MAX_CONTRASTS} of {len(pairs):,} pairs are listed. analyze_run has the rest."])
    return Section(data)


def _ranking_row(scorecard: Scorecard, column: int) -> dict[str, Any]:
    return asdict(scorecard) | {
        "column": column,
        "rate": scorecard.rate.value,
        # As analyze_run rounds it, or the page could round an end the other way.
        "interval": rounding.rate_interval(scorecard.rate.interval, places=4),
        "score": scorecard.metric.value if scorecard.metric else scorecard.composite,
        "cost_per_success_usd": scorecard.cost_per_success_usd,
    }


def _anova_row(effect: Effect) -> dict[str, Any]:
    term = {key: _finite(value) for key, value in asdict(effect.term).items()}
    return term | {"p_adjusted": effect.p_adjusted, "significant": effect.significant}


def _finite(value: Any) -> Any:
    """None in place of infinity and NaN, which JSON cannot hold."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def heat_map(by_column: Sequence[VariantResults], candidates: int, holdout: bool) -> Section:
    """How each test fared in each column, worst first. The tests are those of the first `candidates` columns.

    A row is a test's name, whether its columns differ, and for each column an index into `cells`.
    """
    tests: dict[int, TestResults] = {}
    for results in by_column[:candidates]:
        tests.update(results)
    # Few cells differ, so each is written once.
    cell_indexes: dict[OutcomeCounts, int] = {}
    rows = []
    for test in tests.values():
        if test.holdout and not holdout:
            continue
        cells = [_counts_in(results, test) for results in by_column]
        rates = [rate for rate in map(_pass_rate, cells) if rate is not None]
        columns_differ = len(set(rates)) > 1
        indexes = [cell_indexes.setdefault(counts, len(cell_indexes)) for counts in cells]
        rows.append((_worst_first(cells, rates), [test.name, columns_differ, indexes]))
    rows.sort(key=lambda row: row[0])
    data = {
        "cells": [counts._asdict() | {"share": _pass_rate(counts)} for counts in cell_indexes],
        "rows": [row for _, row in rows[:MAX_MAP_TESTS]],
    }
    if len(rows) > MAX_MAP_TESTS:
        return Section(data, [f"The heat map has the worst {MAX_MAP_TESTS:,} of {count(len(rows), 'test')}."])
    return Section(data)


def _counts_in(results: VariantResults, test: TestResults) -> OutcomeCounts:
    row = counterpart(results, test)
    return row.counts if row else OutcomeCounts()


def _pass_rate(counts: OutcomeCounts) -> float | None:
    scored = counts.passed + counts.failed
    return counts.passed / scored if scored else None


def _worst_first(cells: list[OutcomeCounts], rates: list[float]) -> tuple[float, int, bool]:
    """A row's sort key: the lowest pass rate first, then the most errors, and last the tests with no verdict."""
    mean_rate = fmean(rates) if rates else 1
    errored = sum(counts.errored for counts in cells)
    return mean_rate, -errored, not rates


def cluster_list(clusters: Sequence[failures.FailureCluster], numbers: Sequence[int], run: Run) -> Section:
    """The first clusters of failures. `numbers` are the candidates' variants, in the order of their columns."""
    data = [_cluster_row(cluster, numbers, run) for cluster in clusters[:MAX_CLUSTERS]]
    if len(clusters) > MAX_CLUSTERS:
        return Section(data, [f"Only the first {MAX_CLUSTERS} of {len(clusters):,} failure clusters are listed."])
    return Section(data)


def _cluster_row(cluster: failures.FailureCluster, numbers: Sequence[int], run: Run) -> dict[str, Any]:
    by_variant = Counter(failure.variant for failure in cluster.failures)
    return {
        "id": cluster.signature.id,
        "class": cluster.signature.failure_class,
        "signature": clip(cluster.signature.text, _SIGNATURE_CHARS),
        "severity": cluster.severity,
        "tests": cluster.tests,
        "trials": len(cluster.failures),
        "last_seen": cluster.last_seen,
        "prevalence": vars(cluster.prevalence) if cluster.prevalence else None,
        "example": cluster.failures[0].reason,
        "example_trial": trial_id(run.ref, cluster.failures[0].number),
        "columns": [[numbers.index(number), trials] for number, trials in by_variant.most_common(_COLUMNS_PER_CLUSTER)],
    }
