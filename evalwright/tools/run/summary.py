"""The summary that replies give of a run's totals: counts, the pass rate, reliability, cost and latency."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from evalwright.analysis.inference.rates import Rate, at_k, pass_rate
from evalwright.analysis.scorecards import spread
from evalwright.core.calls.model_calls import merged_costs
from evalwright.core.calls.routing import RoutingCounts
from evalwright.core.release.reruns import RerunTotals
from evalwright.core.runs import MAX_REPETITIONS, ScoreStats, Totals
from evalwright.core.transcript import Usage
from evalwright.tools import rounding
from evalwright.tools.replies import Reply, at_most
from evalwright.tools.run.call_reuse_views import CallsView, DifferencesView
from evalwright.tools.run.judge_summary import JudgeView
from evalwright.tools.run.label_summary import LabelsView

_PROVIDERS_SHOWN = 8


def _routing_view(counts: RoutingCounts | None) -> dict[str, Any] | None:
    """The calls through OpenRouter: how many got each verdict, who served them, and how many are not billed."""
    if counts is None:
        return None
    providers = dict(Counter(counts.providers).most_common(at_most(_PROVIDERS_SHOWN)))
    verdicts = {str(verdict): calls for verdict, calls in counts.verdicts.items()}
    view = {"calls": counts.calls, **verdicts, "providers": providers, "unbilled": counts.unbilled}
    return {name: value for name, value in view.items() if value}


class Spending(Reply):
    """What a model other than the agent's used."""

    cost_usd: float | None
    known_cost_usd: float | None = None
    tokens: int | None = None
    routing: dict[str, Any] | None = None

    @classmethod
    def of(cls, usage: Usage | None) -> "Spending | None":
        if usage is None or usage == Usage():
            return None
        return cls(
            cost_usd=rounding.dollars(usage.cost_usd),
            known_cost_usd=_known_cost(usage),
            tokens=usage.total_tokens,
            routing=_routing_view(usage.routing),
        )


class RerunSummary(Reply):
    """The trials that confirm added. They count in the cost and the tokens, and in nothing else."""

    total: int
    errored: int = 0
    pending: int = 0
    cost_usd: float | None = None

    @classmethod
    def of(cls, reruns: RerunTotals) -> "RerunSummary | None":
        if not reruns.total:
            return None
        return cls(
            total=reruns.total,
            errored=reruns.count("errored"),
            pending=reruns.count("pending"),
            cost_usd=rounding.dollars(reruns.usage.cost_usd),
        )


class ScoreSummary(Reply):
    """A score's mean over tests, with its 95% confidence interval."""

    mean: float
    interval: list[float]
    tests: int
    mean_if_errors_fail: float | None = None
    note: str = ""


_TOOL_CALLS_PRECISION = re.compile(r"tool_calls(#\d+)?\.precision")
_PRECISION_NOTE = (
    "The share of the tool calls that the tests list. Extra calls lower it even in a test that allows them."
)


def score_summaries(scores: Mapping[str, ScoreStats]) -> dict[str, ScoreSummary] | None:
    summaries = {
        name: ScoreSummary(
            mean=rounding.score(stats.mean),
            interval=[rounding.score(end) for end in stats.interval],
            tests=stats.tests,
            mean_if_errors_fail=rounding.score(stats.mean_if_errors_fail),
            note=_PRECISION_NOTE if stats.mean < 1 and _TOOL_CALLS_PRECISION.fullmatch(name) else "",
        )
        for name, stats in scores.items()
    }
    return summaries or None


class PairwiseView(Reply):
    wins: int
    ties: int
    losses: int
    unjudged: int = 0
    order_consistency: float | None


class ListMetric(Reply):
    candidate: float | None
    baseline: float | None = None
    delta: float | None = None
    spread: float | None = None
    baseline_spread: float | None = None
    tests: int


class RankedView(Reply):
    k: int
    group_weights: str
    metrics: dict[str, ListMetric]
    model_labelled_tests: int = 0


class Summary(Reply):
    """The counts, pass rate, cost and latency of a run or of one variant."""

    total: int = Field(description="The number of trials. The five counts that follow add up to it.")
    passed: int
    failed: int
    errored: int = Field(description="Trials in which a provider or a grader broke. They are left out of pass_rate.")
    ungraded: int = Field(description="Trials whose test has no required grader.")
    pending: int = Field(description="Trials that have not run.")
    incomplete: dict[str, int] | None = Field(None, description="How many replies were cut, filtered or refused.")
    pass_rate: float | None = Field(description="The mean of the tests' own pass rates, from 0 to 1.")
    interval: list[float] | None = Field(None, description="The 95% confidence interval of pass_rate.")
    standard_error: float | None = None
    pass_rate_if_errors_fail: float | None = Field(
        None, description="The pass rate if every errored trial is counted as failed."
    )
    scores: dict[str, ScoreSummary] | None = Field(
        None, description="The mean of each score, rating and metric, by its name."
    )
    labels: dict[str, LabelsView] | None = None
    pass_hat_k: dict[str, float] | None = Field(
        None, description="For each k, the chance that all of k trials of a test pass."
    )
    pass_at_k: dict[str, float] | None = Field(
        None, description="For each k, the chance that any of k trials of a test passes."
    )
    tests_at_k: dict[str, int] | None = Field(
        None, description="For each k, how many tests have at least k trials with a verdict."
    )
    passed_every_time: int | None = Field(None, description="Tests that passed in every repetition.")
    flaky: int | None = Field(None, description="Tests that both passed and failed.")
    spread: float | None = Field(None, description="The standard deviation of the repetitions' pass rates.")
    cost_usd: float | None = Field(description="The agent's cost. It is null if the cost of any call is unknown.")
    known_cost_usd: float | None = Field(
        None, description="What the calls with a known price cost, if cost_usd is null."
    )
    cost_by_source: dict[str, float | None] | None = None
    routing: dict[str, Any] | None = None
    cost_per_success: float | None = Field(None, description="cost_usd divided by the number of passed trials.")
    cost_per_test_passed_every_time: float | None = None
    reused: int = Field(0, description="Trials whose output was taken from an earlier run.")
    model_calls: CallsView | None = None
    differences: DifferencesView | None = None
    reruns: RerunSummary | None = None
    paid_usd: float | None = None
    simulated_user: Spending | None = None
    judge_cost: Spending | None = None
    skipped_graders: list[str] | None = None
    judges: list[JudgeView] | None = None
    pairwise: dict[str, PairwiseView] | None = None
    ranked_lists: RankedView | None = None
    corrected: dict[str, int] | None = None
    replayed: int | None = None
    diverged: int | None = None
    refused_writes: int | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    tokens: int | None = None
    mean_latency_ms: float | None = None
    latency_ms: dict[str, float] | None = Field(None, description="Percentiles of the latency, once the run has ended.")
    mean_first_token_ms: float | None = None
    retries: int = 0
    reported_models: list[str] | None = None
    note: str | None = None


def merged(totals: Sequence[Totals]) -> Totals:
    """Several variants' totals as one."""
    if len(totals) == 1:
        return totals[0]
    combined = Totals()
    for item in totals:
        combined.merge(item)
    return combined


def summarise(
    by_variant: Sequence[Totals], repetitions: int, *, every_k: bool = True, clusters: int = 0, lean: bool = False
) -> Summary:
    """The summary of one variant's totals, or of several variants' pooled.

    Without `every_k`, pass^k and pass@k are given only for the largest k. A `lean` summary has what it takes to
    read the pass rate, and no more.
    """
    totals = merged(by_variant)
    usage = totals.usage_with_reruns
    cost_by_source = merged_costs(totals.cost_by_source, totals.reruns.cost_by_source)
    summary = Summary(
        total=totals.total,
        passed=totals.count("passed"),
        failed=totals.count("failed"),
        errored=totals.count("errored"),
        ungraded=totals.count("ungraded"),
        pending=totals.count("pending"),
        incomplete={str(why): trials for why, trials in totals.incomplete.items()} or None,
        pass_rate=None,
        cost_usd=rounding.dollars(usage.cost_usd),
        known_cost_usd=_known_cost(usage),
        cost_by_source={str(source): rounding.dollars(usd) for source, usd in cost_by_source.items()} or None,
        routing=_routing_view(usage.routing),
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        mean_latency_ms=rounding.milliseconds(totals.latency_ms / totals.timed) if totals.timed else None,
        mean_first_token_ms=rounding.milliseconds(totals.first_token_ms / totals.streamed) if totals.streamed else None,
        retries=totals.retries,
        reported_models=totals.models or None,
        simulated_user=Spending.of(totals.user_usage.plus(totals.reruns.user_usage)),
        judge_cost=Spending.of(totals.judge_usage),
        corrected={str(source): trials for source, trials in totals.corrected.items()} or None,
        reused=totals.reused,
        reruns=RerunSummary.of(totals.reruns),
    )
    if (totals.reused or totals.with_reused_calls) and not totals.unpriced_calls:
        summary.paid_usd = rounding.dollars(totals.paid_usd)
    if totals.replayed:
        summary.replayed = totals.replayed
        summary.diverged = totals.diverged
        summary.refused_writes = totals.refused_writes
    if rate := _pass_rate(totals, len(by_variant), clusters):
        summary.pass_rate = rounding.rate(rate.value)
        summary.interval = rounding.rate_interval(rate.interval)
        if rate.standard_error and not lean:
            summary.standard_error = rounding.rate(rate.standard_error)
    else:
        summary.note = "no pass rate: no trial has passed or failed"
    if summary.errored:
        worst = pass_rate(list(totals.histogram()), errors_fail=True)
        summary.pass_rate_if_errors_fail = rounding.rate(worst.value) if worst else None
    if repetitions > 1:
        _add_pass_at_k(summary, totals, repetitions, every_k=every_k)
        _add_flakiness(summary, totals, repetitions)
    if not lean:
        _add_latency_and_unit_costs(summary, totals)
    return summary


def _known_cost(usage: Usage) -> float | None:
    """What the priced calls cost, where calls with no price leave the total unknown."""
    if usage.unpriced_calls and usage.known_cost_usd:
        return rounding.dollars(usage.known_cost_usd)
    return None


def _pass_rate(totals: Totals, variants: int, clusters: int) -> Rate | None:
    """The pass rate, with an interval that allows for clusters of tests and for pooled variants."""
    rate = pass_rate(list(totals.histogram()))
    if rate is None:
        return None
    if totals.final and totals.final.clustered:
        effective_size, standard_error = totals.final.clustered
        return Rate(rate.value, rate.tests, effective_size=effective_size, standard_error=standard_error)
    if variants == 1 and not clusters:
        return rate
    # Variants share their tests, so pooling adds no evidence. Until a run ends, a cluster counts as one test.
    independent_tests = min(rate.tests / variants, clusters or rate.tests)
    return Rate(rate.value, rate.tests, effective_size=max(1, independent_tests))


def _add_pass_at_k(summary: Summary, totals: Totals, repetitions: int, *, every_k: bool) -> None:
    histogram = list(totals.histogram())
    last_k = min(repetitions, MAX_REPETITIONS)
    first_k = 1 if every_k else last_k
    estimates = {}
    for k in range(first_k, last_k + 1):
        if estimate := at_k(histogram, k):
            estimates[str(k)] = estimate
    if estimates:
        summary.pass_hat_k = {k: rounding.rate(item.every) for k, item in estimates.items()}
        summary.pass_at_k = {k: rounding.rate(item.any) for k, item in estimates.items()}
        summary.tests_at_k = {k: item.tests for k, item in estimates.items()}


def _add_flakiness(summary: Summary, totals: Totals, repetitions: int) -> None:
    histogram = list(totals.histogram())
    # A test with an error, or with one trial so far, has not shown that it passes every time.
    min_passes = repetitions if summary.pending else 2
    summary.passed_every_time = sum(
        tests for counts, tests in histogram if counts.passed >= min_passes and not (counts.failed or counts.errored)
    )
    summary.flaky = sum(tests for counts, tests in histogram if counts.passed and counts.failed)
    summary.spread = rounding.rate(spread(list(totals.rounds.values())))


def _add_latency_and_unit_costs(summary: Summary, totals: Totals) -> None:
    if totals.final and totals.final.latency_ms:
        summary.latency_ms = {name: rounding.milliseconds(value) for name, value in totals.final.latency_ms.items()}
    cost = totals.usage.cost_usd
    if cost and summary.passed:
        summary.cost_per_success = rounding.dollars(cost / summary.passed)
    if cost and summary.passed_every_time:
        summary.cost_per_test_passed_every_time = rounding.dollars(cost / summary.passed_every_time)
