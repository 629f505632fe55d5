"""The analyze_run operation, which ranks variants and finds which factors matter."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import Field, field_validator

from evalwright.analysis.inference.multiplicity import Method
from evalwright.analysis.release.contrasts import Contrast
from evalwright.analysis.release.ranking import CORRECTNESS_WEIGHT, Scorecard, SortBy
from evalwright.core.errors import Refusal
from evalwright.core.runs import MAX_VARIANTS
from evalwright.core.spec import Spec, decoded
from evalwright.core.text import count
from evalwright.engine.release.effects import Effect
from evalwright.engine.release.per_grader import GraderEffects
from evalwright.engine.release.rank import Analysis, analyse
from evalwright.engine.release.ranked_variants import RunSelection
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import MAX_REPLY_CHARS, Advice, Reply, at_most, clip, fill_page, hint, size
from evalwright.tools.run.reply.next_calls import call_to_resume

_NAMES_CHARS = 4_000
_RANKING_CHARS = 22_000
_ANOVA_CHARS = 7_000
_WARNING_CHARS = 600
_TERM_NAME_CHARS = 200
# Kept free for what is added after the contrasts have filled the reply.
_SPARE_CHARS = 1_000
_CONTRASTS_PER_GRADER = 10


class RankingRow(Reply):
    rank: int | None = Field(description="Equal scores share one; null where the score is unknown.")
    variant: str
    run_id: str | None = None
    levels: dict[str, str] = Field(default_factory=dict)
    apart_from_next: bool | None = Field(None, description="False: it cannot be told apart from the next row.")
    score: float | None = Field(None, description="The mean of metric, with errors as its worst value.")
    score_interval: list[float] | None = None
    composite: float
    pass_rate: float = Field(description="On the shared tests, with errors as failures.")
    interval: list[float]
    reliability: float
    errored: int = 0
    flaky: int = 0
    latency_ms: float | None = Field(description="Like cost_usd and tokens, the mean for one trial.")
    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None
    cost_usd: float | None
    cost_per_success_usd: float | None = None
    tokens: float | None = None
    why_null: dict[str, str] = Field(default_factory=dict)


class AnovaTerm(Reply):
    term: str
    f: float | None
    df: list[int] | None = Field(description="Before the sphericity correction.")
    p: float | None = Field(description="With both df multiplied by epsilon.")
    p_adjusted: float | None
    eta_squared: float | None = Field(description="Partial.")
    epsilon: float = Field(1.0, description="Greenhouse-Geisser's.")
    significant: bool | None = Field(None, description="After the correction, however errors are counted.")
    why_null: str | None = None


class ContrastRow(Reply):
    a: str
    b: str
    verdict: str = Field(description="Whether a is better or worse than b, after the correction.")
    delta: float | None
    interval: list[float] | None = Field(description="95%, for this pair alone.")
    p: float | None
    p_adjusted: float | None
    paired_tests: int | None = Field(None, description="Where that is not all the shared tests.")


class GraderAnalysis(Reply):
    grader: str
    tests: int
    pass_rates: dict[str, float]
    anova: list[AnovaTerm]
    contrasts: list[ContrastRow] = Field(default_factory=list, description="Those with the smallest p.")


class AnalysisReply(Advice):
    conclusion: str
    metric: str | None = Field(None, description="What score, anova and contrasts are about, if not the pass rate.")
    tests: int
    clusters: int | None = None
    method: str
    ranking: list[RankingRow]
    anova: list[AnovaTerm]
    contrasts: list[ContrastRow] = Field(description="Neighbours in the ranking first.")
    next_offset: int | None = None
    pareto: list[str] = Field(description="Cheapest first. A variant of unknown cost is never on it.")
    per_grader: list[GraderAnalysis] = Field(default_factory=list)


class RunWithLevels(Spec):
    run_id: str
    levels: dict[str, str | int | float | bool] = Field({}, max_length=20)


class AnalyzeRun(Spec):
    run_id: str | None = None
    runs: list[str | RunWithLevels] = Field([], max_length=MAX_VARIANTS, description="Each id may be RUN_ID/VARIANT.")
    metric: str | None = Field(None, description="Rank by this score, cost_usd or latency_ms. Default: the pass rate.")
    sort_by: SortBy = "composite"
    correction: Method = Field("holm", json_schema_extra={"enum": [*get_args(Method), "fdr_bh"]})
    per_grader: bool = Field(False, description="Repeat the analysis for each grader.")
    offset: int = Field(0, ge=0, le=10**9, description="How many contrasts to skip.")

    @field_validator("runs", mode="before")
    @classmethod
    def _parse_objects(cls, runs: Any) -> Any:
        """Parse the objects first, so that a mistake in one is not also reported as a failure to be text."""
        if not isinstance(runs, list):
            return runs
        return [run if isinstance(run, str) else RunWithLevels.parse(run) for run in map(decoded, runs)]

    @field_validator("correction", mode="before")
    @classmethod
    def _accept_fdr_bh(cls, correction: Any) -> Any:
        return "bh" if correction == "fdr_bh" else correction

    def sources(self) -> list[RunSelection]:
        """The runs or variants to rank."""
        has_run_id = self.run_id is not None
        if has_run_id == bool(self.runs):
            raise Refusal("give either run_id, for a run with several variants, or runs, for several runs")
        runs = self.runs if self.run_id is None else [self.run_id]
        return [RunSelection(run) if isinstance(run, str) else RunSelection(run.run_id, run.levels) for run in runs]


@operation("read", "run_id")
async def analyze_run(call: Call, args: AnalyzeRun) -> AnalysisReply:
    """Rank the agents, models or matrix variants of one or more runs on the tests that they share. It says which
    cannot be told apart, which factors matter, and which give the best quality for their cost.

    The reply has a scorecard for each variant, a repeated-measures ANOVA of the factors (levels), pairwise
    contrasts, and the Pareto front of cost and quality. The composite score is 0.7 times the pass rate plus 0.3
    times pass^k, the chance that all k repetitions of a test pass.
    """
    sources = args.sources()
    async with call.lab.db.long_read() as tx:
        analysis = await analyse(
            tx, sources, args.sort_by, args.correction, per_grader=args.per_grader, metric=args.metric
        )
    if args.offset > len(analysis.contrasts):
        raise Refusal(f"offset: there are only {count(len(analysis.contrasts), 'contrast')}")
    labels = _labels(list(analysis.entries))
    reply = AnalysisReply(
        conclusion=analysis.conclusion,
        metric=analysis.metric,
        tests=analysis.tests,
        clusters=analysis.subjects if analysis.subjects < analysis.tests else None,
        method=_method(analysis, args.correction),
        ranking=_ranking(analysis, labels),
        anova=fill_page([_anova_term(effect) for effect in analysis.effects], _ANOVA_CHARS),
        contrasts=[],
        pareto=[labels[name] for name in analysis.pareto],
        warnings=[clip(warning, _WARNING_CHARS) for warning in analysis.warnings],
        next=_next_calls(analysis),
    )
    if cut := len(analysis.effects) - len(reply.anova):
        reply.warnings.append(f"The ANOVA's last {count(cut, 'term')} did not fit in the reply.")
    if len(analysis.ranking) > 1 and any(scorecard.cost_usd is None for scorecard in analysis.ranking):
        reply.warnings.append("pareto leaves out variants of unknown cost. An agent's spec can give its price.")
    _add_graders(reply, analysis.graders, labels)
    _add_contrasts(reply, analysis, labels, args.offset)
    return reply


def _labels(names: Sequence[str]) -> dict[str, str]:
    """What the reply calls each variant, by its name.

    Each name recurs many times, so very long ones are cut in the middle, and numbered to stay distinct.
    """
    room = _NAMES_CHARS // len(names)
    labels = {}
    for number, name in enumerate(names, 1):
        label = name
        keep = room // 2
        while size(label) > room:
            label = f"{name[:keep]}…{name[-keep:]} #{number}"
            keep -= 1
        labels[name] = label
    return labels


def _method(analysis: Analysis, correction: Method) -> str:
    weights = f"{CORRECTNESS_WEIGHT:g} pass_rate + {1 - CORRECTNESS_WEIGHT:g} reliability (pass^{analysis.k})"
    composite = f"composite = {weights}"
    if analysis.metric:
        direction = "lower" if analysis.measure.lower_is_better else "higher"
        composite = f"score = the mean of {analysis.metric}, where {direction} is better; {composite}"
    corrected = {"holm": "Holm's correction", "bh": "Benjamini-Hochberg correction", "none": "no correction"}
    return f"{composite}; cost, then latency, break ties. Errors count as failures. 5% level, {corrected[correction]}."


def _ranking(analysis: Analysis, labels: Mapping[str, str]) -> list[RankingRow]:
    """A row for every variant. If they take too much room, they lose their details, the least useful first."""
    has_several_runs = len({analysis.entries[scorecard.name].run.id for scorecard in analysis.ranking}) > 1
    rows = []
    for scorecard in analysis.ranking:
        entry = analysis.entries[scorecard.name]
        row = _ranking_row(scorecard, labels[scorecard.name])
        row.run_id = entry.run.ref if has_several_runs else None
        row.levels = entry.levels
        rows.append(row)
    blanks: dict[str, Any] = {"levels": {}, "latency_p50_ms": None, "tokens": None, "cost_per_success_usd": None}
    for detail, blank in blanks.items():
        if size([row.dump() for row in rows]) > _RANKING_CHARS:
            rows = [row.model_copy(update={detail: blank}) for row in rows]
    return rows


def _ranking_row(scorecard: Scorecard, label: str) -> RankingRow:
    metric = scorecard.metric
    return RankingRow(
        rank=scorecard.rank,
        variant=label,
        apart_from_next=scorecard.apart_from_next,
        score=rounding.score(metric.value) if metric else None,
        score_interval=[rounding.score(end) for end in metric.interval] if metric else None,
        composite=rounding.rate(scorecard.composite),
        pass_rate=rounding.rate(scorecard.rate.value),
        interval=rounding.rate_interval(scorecard.rate.interval, places=4),
        reliability=rounding.rate(scorecard.reliability),
        errored=scorecard.errored,
        flaky=scorecard.flaky,
        latency_ms=rounding.milliseconds(scorecard.latency_ms, digits=5),
        latency_p50_ms=rounding.milliseconds(scorecard.latency_p50_ms, digits=5),
        latency_p95_ms=rounding.milliseconds(scorecard.latency_p95_ms, digits=5),
        cost_usd=rounding.dollars(scorecard.cost_usd, digits=6),
        cost_per_success_usd=rounding.dollars(scorecard.cost_per_success_usd, digits=6),
        tokens=rounding.tokens(scorecard.tokens, digits=5),
        why_null=scorecard.why_null,
    )


def _anova_term(effect: Effect) -> AnovaTerm:
    term = effect.term
    return AnovaTerm(
        term=clip(term.name, _TERM_NAME_CHARS),
        f=rounding.to_places(term.f, places=6),
        df=list(term.df) if term.df else None,
        p=rounding.p_value(term.p),
        p_adjusted=rounding.p_value(effect.p_adjusted),
        eta_squared=rounding.to_digits(term.eta_squared),
        epsilon=rounding.rate(term.epsilon or 1),
        significant=None if term.p is None else effect.significant,
        why_null=term.why_null,
    )


def _contrast_row(contrast: Contrast, labels: Mapping[str, str], tests: int, *, is_rate: bool = True) -> ContrastRow:
    # A metric may be too small for any fixed number of places.
    places = 6 if is_rate else None
    return ContrastRow(
        a=labels[contrast.a],
        b=labels[contrast.b],
        verdict=contrast.verdict,
        delta=rounding.difference(contrast.delta, places=places),
        interval=rounding.difference_interval(contrast.interval, places=places),
        p=rounding.p_value(contrast.p),
        p_adjusted=rounding.p_value(contrast.p_adjusted),
        paired_tests=None if contrast.paired_tests == tests else contrast.paired_tests,
    )


def _room(reply: AnalysisReply) -> int:
    return MAX_REPLY_CHARS - _SPARE_CHARS - size(reply.dump())


def _add_graders(reply: AnalysisReply, graders: Sequence[GraderEffects], labels: Mapping[str, str]) -> None:
    """Add each grader's own analysis while there is room. A quarter of it is kept for the contrasts."""
    room = _room(reply) * 3 // 4
    for part in graders:
        pairs = sorted(part.contrasts, key=lambda contrast: 1 if contrast.p is None else contrast.p)
        strongest = pairs[: at_most(_CONTRASTS_PER_GRADER)]
        shown = GraderAnalysis(
            grader=part.grader,
            tests=part.tests,
            pass_rates={labels[name]: rounding.rate(rate) for name, rate in part.pass_rates.items()},
            anova=[_anova_term(effect) for effect in part.effects],
            contrasts=[_contrast_row(contrast, labels, part.tests) for contrast in strongest],
        )
        room -= size(shown.dump())
        if room < 0:
            cut = count(len(graders) - len(reply.per_grader), "grader")
            reply.warnings.append(f"The last {cut} did not fit in the reply. Analyse fewer variants to see them.")
            return
        reply.per_grader.append(shown)


def _add_contrasts(reply: AnalysisReply, analysis: Analysis, labels: Mapping[str, str], offset: int) -> None:
    """Fill the rest of the reply with contrasts, neighbours in the ranking first."""
    place = {scorecard.name: index for index, scorecard in enumerate(analysis.ranking)}
    nearest = sorted(analysis.contrasts, key=lambda contrast: place[contrast.b] - place[contrast.a])
    is_rate = analysis.measure.is_rate
    shown = nearest[offset : offset + MAX_VARIANTS]
    page = [_contrast_row(contrast, labels, analysis.tests, is_rate=is_rate) for contrast in shown]
    reply.contrasts = fill_page(page, _room(reply))
    end = offset + len(reply.contrasts)
    if end < len(nearest):
        reply.next_offset = end


def _next_calls(analysis: Analysis) -> list[str]:
    calls = []
    if len(analysis.ranking) > 1:
        best = analysis.entries[analysis.ranking[0].name]
        runner_up = analysis.entries[analysis.ranking[1].name]
        metric = {"metric": analysis.metric} if analysis.metric else {}
        calls.append(hint("compare_runs", baseline=runner_up.selector, candidate=best.selector, **metric))
    for scorecard in analysis.ranking:
        run = analysis.entries[scorecard.name].run
        if scorecard.errored and not run.active:
            calls.append(call_to_resume(run, retry_errors=True))
            break
    return calls
