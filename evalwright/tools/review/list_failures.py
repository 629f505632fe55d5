"""The list_failures operation: a run's failures, and the clusters that they fall into."""

import heapq
from collections import Counter
from typing import Literal

from anyio import to_thread
from pydantic import Field

from evalwright.analysis.review.divergence import Kind
from evalwright.analysis.review.failures import Evidence, FailureClass, Severity
from evalwright.core.runs import trial_id
from evalwright.core.text import count
from evalwright.engine.plan.selection import pick_variants
from evalwright.engine.review import failures as diagnosis
from evalwright.engine.review import graduation
from evalwright.engine.review.failures import FailedTrial, FailureCluster, PassingComparison
from evalwright.storage.held_out import count_held_out_failures
from evalwright.storage.queries import past_results
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation, with_variant
from evalwright.tools.replies import PAGE_CHARS, Advice, Paged, Reply, Viewable, at_most, clip, fill_page, hint, size
from evalwright.tools.run.reply.next_calls import call_to_resume

MAX_CLUSTERS = 20
_EXAMPLES = 3
_SIGNATURE_CHARS = 200
_GRADUATES_SHOWN = 10


class ListFailures(Paged):
    run_id: str
    variant: str | None = None
    cluster: str | None = None
    failure_class: FailureClass | None = None
    severity: Severity | None = None
    evidence: Evidence | None = None


class ClusterView(Reply):
    """A group of trials that failed in the same way."""

    cluster: str
    failure_class: FailureClass
    signature: str
    severity: Severity
    tests: int = Field(description="Different tests that fail in this way.")
    trials: int
    share_of_failures: float | None = None
    share_of_passes: float | None = Field(None, description="Given, with the other, if passes have the signature too.")
    status: Literal["new", "recurring"]
    last_seen: str | None = None
    variants: dict[str, int] | None = Field(None, description="Tests by variant, for the three with most.")
    examples: list[str]


class DivergenceView(Reply):
    """Where a failed trial first differs from a passing trial of the same test."""

    kind: Kind
    step: int | None = None
    failed: str
    passed: str
    passing_trial_id: str
    passing_step: int | None = None
    graded_differently: bool = False


class FailureRow(Reply):
    """One failed or errored trial."""

    trial_id: str
    test: str
    variant: str | None = None
    cluster: str
    failure_class: FailureClass
    severity: Severity
    evidence: Evidence
    reason: str
    divergence: DivergenceView | None = None


class Graduates(Reply):
    tests: int
    rule: str
    examples: list[str]


class FailureList(Advice, Viewable):
    run_id: str
    total: int = Field(description="Failed and errored trials that match the filters.")
    tests: int
    held_out: int = Field(0, description="Further failed and errored trials, of held-out tests. Never filtered.")
    clusters: list[ClusterView]
    more_clusters: int = 0
    earlier_runs: int | None = Field(None, description="How many were searched for the clusters.")
    items: list[FailureRow]
    next_cursor: str | None
    ready_to_graduate: Graduates | None = None


@operation("read", "run_id")
async def list_failures(call: Call, args: ListFailures) -> FailureList:
    """Explain why a run failed. It groups trials that fail in the same way into clusters, marks each as new or
    recurring, and then lists the trials. limit=0 gives only the clusters.

    Clusters are ranked by how much more common they are among failures than among passes. Each trial is shown with
    the step where it first differs from a passing trial of its test. promote takes a cluster's id. It calls no
    model.
    """
    selector = with_variant(args.run_id, args.variant)
    [start] = args.cursor_numbers("f", 1) or [args.offset]
    async with call.lab.db.long_read() as tx:
        run, variants, numbers = await pick_variants(tx, str(selector))
        # Rows name their variant only where there is more than one.
        variant_names = [variant.name for variant in variants] if len(numbers) > 1 else None
        all_failures = await diagnosis.read(tx, run, numbers)
        prevalences = await diagnosis.prevalences(tx, run, numbers, all_failures)
        failures = await _filtered(tx, all_failures, args)
        clusters = await to_thread.run_sync(diagnosis.cluster, failures, prevalences)
        shown = clusters[: at_most(MAX_CLUSTERS)]
        earlier_runs = await diagnosis.mark_recurring(tx, run, shown) if clusters else None
        views = await to_thread.run_sync(lambda: [_cluster_view(cluster, variant_names) for cluster in shown])
        views = fill_page(views, PAGE_CHARS // 2)
        graduates = [] if start else await _ready_to_graduate(tx, run, variants, numbers)
        reply = FailureList(
            run_id=run.ref,
            total=len(failures),
            tests=len({failure.test_id for failure in failures}),
            held_out=await count_held_out_failures(tx, run, numbers),
            clusters=views,
            more_clusters=len(clusters) - len(views),
            earlier_runs=earlier_runs,
            items=[],
            next_cursor=None,
            ready_to_graduate=_graduates_view(graduates),
            warnings=_warnings(run, failures),
        )
        ordered = await to_thread.run_sync(_interleaved, clusters, start + args.limit)
        rows = await _rows(tx, run, ordered[start:], variant_names)
        reply.items = fill_page(rows, PAGE_CHARS - size(reply.dump()))
    end = start + len(reply.items)
    if reply.items and end < len(failures):
        reply.next_cursor = f"f{end}"
    reply.next = _next_calls(run, run.ref if variant_names else run.selector(variants, numbers[0]), clusters)
    if graduates:
        trial_ids = [trial_id(run.ref, test.trial) for test in graduates[:_GRADUATES_SHOWN]]
        reply.next.append(hint("promote", run_id=run.ref, suite="regression", trials=trial_ids))
    return reply


async def _filtered(tx: Tx, failures: list[FailedTrial], args: ListFailures) -> list[FailedTrial]:
    if args.cluster is not None:
        failures = diagnosis.in_cluster(failures, args.cluster)
    failures = [
        item
        for item in failures
        if args.failure_class in (None, item.signature.failure_class) and args.severity in (None, item.severity)
    ]
    if args.evidence:
        levels = await diagnosis.evidence(tx, failures)
        failures = [item for item in failures if levels[item.transcript_id] == args.evidence]
    return failures


def _interleaved(clusters: list[FailureCluster], limit: int) -> list[FailedTrial]:
    """The first failure of each cluster, then the second of each, and so on up to `limit`.

    So the first page shows every way of failing, and not only the commonest.
    """
    places = []
    for rank, cluster in enumerate(clusters):
        places += [(index, rank) for index in range(min(limit, len(cluster.failures)))]
    return [clusters[rank].failures[index] for index, rank in heapq.nsmallest(limit, places)]


def _cluster_view(cluster: FailureCluster, variant_names: list[str] | None) -> ClusterView:
    view = ClusterView(
        cluster=cluster.signature.id,
        failure_class=cluster.signature.failure_class,
        signature=clip(cluster.signature.text, _SIGNATURE_CHARS),
        severity=cluster.severity,
        tests=cluster.tests,
        trials=len(cluster.failures),
        status="recurring" if cluster.last_seen else "new",
        last_seen=cluster.last_seen,
        examples=[item.test for item in cluster.failures[: min(_EXAMPLES, cluster.tests)]],
    )
    if cluster.prevalence:
        view.share_of_failures = rounding.rate(cluster.prevalence.in_failures)
        view.share_of_passes = rounding.rate(cluster.prevalence.in_passes)
    if variant_names:
        pairs = sorted({(item.variant, item.test_id) for item in cluster.failures})
        view.variants = dict(Counter(variant_names[variant] for variant, _ in pairs).most_common(_EXAMPLES))
    return view


async def _rows(tx: Tx, run: Run, page: list[FailedTrial], variant_names: list[str] | None) -> list[FailureRow]:
    levels = await diagnosis.evidence(tx, page)
    contrasts = await diagnosis.contrasts(tx, run, page)
    return [
        FailureRow(
            trial_id=trial_id(run.ref, item.number),
            test=item.test,
            variant=variant_names[item.variant] if variant_names else None,
            cluster=item.signature.id,
            failure_class=item.signature.failure_class,
            severity=item.severity,
            evidence=levels[item.transcript_id],
            reason=item.reason,
            divergence=_divergence_view(contrasts[item.number]) if item.number in contrasts else None,
        )
        for item in page
    ]


def _divergence_view(contrast: PassingComparison) -> DivergenceView:
    divergence = contrast.divergence
    return DivergenceView(
        kind=divergence.kind,
        step=divergence.failed.step,
        failed=divergence.failed.shown,
        passed=divergence.passed.shown,
        passing_trial_id=contrast.passing_trial_id,
        passing_step=divergence.passed.step,
        graded_differently=not contrast.graded_alike,
    )


async def _ready_to_graduate(
    tx: Tx, run: Run, variants: list[Variant], numbers: list[int]
) -> list[past_results.PassingTest]:
    """The tests that have passed steadily enough to join a regression suite."""
    passing = await past_results.passing_tests(tx, run, numbers)
    agent_ids = {variants[number].agent_id for number in numbers}
    ready = await graduation.ready(tx, passing, agent_ids)
    return [passing[test_id] for test_id in sorted(ready)]


def _graduates_view(graduates: list[past_results.PassingTest]) -> Graduates | None:
    if not graduates:
        return None
    examples = [item.test for item in graduates[:_GRADUATES_SHOWN]]
    return Graduates(tests=len(graduates), rule=graduation.RULE, examples=examples)


def _warnings(run: Run, failures: list[FailedTrial]) -> list[str]:
    warnings = []
    if run.status != "completed":
        warnings.append(f"The run is {run.status}, so these are only the failures so far.")
    if reused := sum(item.reused for item in failures):
        warnings.append(
            f"{count(reused, 'trial')} here came by reuse from an earlier run. A cluster that has only such "
            "trials may be marked as new although it is not."
        )
    return warnings


def _next_calls(run: Run, selector: str, clusters: list[FailureCluster]) -> list[str]:
    if not clusters:
        return []
    first = clusters[0].failures[0]
    calls = [hint("get_trial", trial_id=trial_id(run.ref, first.number))]
    if first.outcome == "failed":
        calls.append(hint("promote", run_id=selector, suite="regression", cluster=first.signature.id))
    elif not run.active and run.type != "rescore":
        calls.append(call_to_resume(run, retry_errors=True))
    return calls
