"""The parts of a summary that are read from an ended run's scores: means, labels, judges, wins and ranked lists."""

from collections import defaultdict

from evalwright.analysis import ranked_lists
from evalwright.core.scores import RANKED_LIST
from evalwright.core.settings import BASELINE
from evalwright.engine.execute import final_stats
from evalwright.storage import run_totals
from evalwright.storage.queries import scores
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.replies import at_most
from evalwright.tools.run.judge_summary import judge_views
from evalwright.tools.run.label_summary import label_views
from evalwright.tools.run.summary import ListMetric, PairwiseView, RankedView, Summary, score_summaries

_PAIRWISE_GRADERS_SHOWN = 10


async def add_measures(tx: Tx, run: Run, variant: int, summary: Summary) -> None:
    settings = run.settings
    totals = await run_totals.get(tx, run)
    summary.scores = score_summaries(await final_stats.scores_of(tx, run, variant, totals[variant]))
    if settings.labels:
        summary.labels = await label_views(tx, run, variant, variants=len(totals)) or None
    if settings.judges:
        summary.judges = await judge_views(tx, run, variant) or None
    if settings.pairwise and not settings.is_baseline(variant):
        names = settings.pairwise[: at_most(_PAIRWISE_GRADERS_SHOWN)]
        summary.pairwise = {name: await _pairwise(tx, run, variant, name) for name in names}
    if settings.ranked:
        summary.ranked_lists = await _ranked(tx, run, variant)


async def _pairwise(tx: Tx, run: Run, variant: int, name: str) -> PairwiseView:
    """A candidate's record against the baseline under one grader. A candidate that gave no answer has lost."""
    rows = await scores.metrics(tx, run, variant, name)
    judged = [row.metrics for row in rows if "win" in row.metrics]
    # Identical replies tie without a call to the judge, so they say nothing of its consistency.
    consistent = [metrics["consistent"] for metrics in judged if "identical" not in metrics]
    finished, crashed = await scores.trials_with_grader(tx, run, variant, name)
    return PairwiseView(
        wins=sum(metrics["win"] == 1 for metrics in judged),
        ties=sum(metrics["tie"] == 1 for metrics in judged),
        losses=sum(metrics["loss"] == 1 for metrics in judged) + crashed,
        unjudged=finished - len(judged) - crashed,
        order_consistency=rounding.rate(sum(consistent) / len(consistent)) if consistent else None,
    )


async def _list_values(tx: Tx, run: Run, variant: int) -> dict[str, ranked_lists.Values]:
    """Each ranked-list metric's values, by test and repetition. A metric that no trial has is empty."""
    values: dict[str, ranked_lists.Values] = defaultdict(dict)
    for row in await scores.metrics(tx, run, variant, RANKED_LIST):
        for name, value in row.metrics.items():
            values[name].setdefault(row.position, {})[row.repetition] = value
    return values


async def _ranked(tx: Tx, run: Run, variant: int) -> RankedView:
    settings = run.settings
    values = await _list_values(tx, run, variant)
    baseline_values = {}
    if settings.has_baseline and not settings.is_baseline(variant):
        baseline_values = await _list_values(tx, run, BASELINE)
    return RankedView(
        k=settings.k,
        group_weights=settings.group_weights,
        metrics={name: _list_metric(values[name], baseline_values.get(name, {})) for name in ranked_lists.METRICS},
        model_labelled_tests=len(values["model_labelled"]),
    )


def _list_metric(candidate: ranked_lists.Values, baseline: ranked_lists.Values) -> ListMetric:
    # Both sides are taken over the same tests, or the delta would compare different questions.
    paired = candidate.keys() & baseline.keys()
    tests = paired or candidate.keys()
    if not tests:
        return ListMetric(candidate=None, tests=0)
    after = ranked_lists.summarise(candidate, tests)
    metric = ListMetric(candidate=rounding.rate(after.mean), spread=rounding.rate(after.spread), tests=len(tests))
    if paired:
        before = ranked_lists.summarise(baseline, tests)
        metric.baseline = rounding.rate(before.mean)
        metric.baseline_spread = rounding.rate(before.spread)
        metric.delta = rounding.difference(after.mean - before.mean, places=6)
    return metric
