"""A run's totals, as the summary that callers read."""

from collections.abc import Sequence

from evalwright.analysis.rates import at_k, pass_rate, wilson
from evalwright.core.runs import MAX_REPETITIONS, Totals
from evalwright.core.transcript import Usage
from evalwright.tools.judge_summaries import JudgeView
from evalwright.tools.replies import Reply


class Spending(Reply):
    """What a model other than the agent's used."""

    cost_usd: float | None
    known_cost_usd: float | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, usage: Usage | None) -> "Spending | None":
        if usage is None or usage == Usage():
            return None
        known = dollars(usage.known_cost_usd) if usage.unpriced_calls and usage.known_cost_usd else None
        return cls(cost_usd=dollars(usage.cost_usd), known_cost_usd=known, tokens=usage.total_tokens)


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
    total: int
    passed: int
    failed: int
    errored: int
    ungraded: int
    pending: int
    pass_rate: float | None
    interval: list[float] | None = None
    pass_rate_if_errors_fail: float | None = None
    pass_hat_k: dict[str, float] | None = None
    pass_at_k: dict[str, float] | None = None
    tests_at_k: dict[str, int] | None = None
    cost_usd: float | None
    known_cost_usd: float | None = None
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
    mean_latency_ms: float | None = None
    retries: int = 0
    reported_models: list[str] | None = None
    note: str | None = None


def rate(value: float) -> float:
    return round(value, 6)


def dollars(value: float | None) -> float | None:
    return None if value is None else round(value, 10)


def merged(totals: Sequence[Totals]) -> Totals:
    if len(totals) == 1:
        return totals[0]
    whole = Totals()
    for item in totals:
        whole.merge(item)
    return whole


def summarise(by_variant: Sequence[Totals], repetitions: int, *, every_k: bool = True) -> Summary:
    totals = merged(by_variant)
    histogram, usage = list(totals.histogram()), totals.usage
    summary = Summary(
        total=totals.total,
        passed=totals.count("passed"),
        failed=totals.count("failed"),
        errored=totals.count("errored"),
        ungraded=totals.count("ungraded"),
        pending=totals.count("pending"),
        pass_rate=None,
        cost_usd=dollars(usage.cost_usd),
        known_cost_usd=dollars(usage.known_cost_usd) if usage.unpriced_calls and usage.known_cost_usd else None,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        mean_latency_ms=round(totals.latency_ms / totals.timed, 1) if totals.timed else None,
        retries=totals.retries,
        reported_models=totals.models or None,
        simulated_user=Spending.of(totals.user_usage),
        judge_cost=Spending.of(totals.judge_usage),
        corrected={str(source): trials for source, trials in totals.corrected.items()} or None,
    )
    if totals.replayed:
        summary.replayed, summary.diverged = totals.replayed, totals.diverged
        summary.refused_writes = totals.refused_writes
    if found := pass_rate(histogram):
        summary.pass_rate = rate(found.value)
        # Variants share their tests, so pooling them adds no independent evidence.
        size = found.effective_size if len(by_variant) == 1 else max(1, found.tests / len(by_variant))
        summary.interval = [rate(end) for end in wilson(found.value, size)]
    else:
        summary.note = "no pass rate: no trial has passed or failed"
    if summary.errored and (worst := pass_rate(histogram, errors_fail=True)):
        summary.pass_rate_if_errors_fail = rate(worst.value)
    if repetitions > 1:
        last = min(repetitions, MAX_REPETITIONS)
        ks = range(1, last + 1) if every_k else [last]
        estimates = {str(k): estimate for k in ks if (estimate := at_k(histogram, k))}
        summary.pass_hat_k = {k: rate(item.every) for k, item in estimates.items()} or None
        summary.pass_at_k = {k: rate(item.any) for k, item in estimates.items()} or None
        summary.tests_at_k = {k: item.tests for k, item in estimates.items()} or None
    return summary
