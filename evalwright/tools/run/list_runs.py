"""The list_runs operation."""

import dataclasses

from pydantic import Field

from evalwright.analysis.inference.rates import pass_rate
from evalwright.core.errors import Refusal, some, suggest
from evalwright.core.runs import RunType, Status, Totals
from evalwright.core.selectors import VersionSelector
from evalwright.engine.execute import final_stats
from evalwright.engine.release import trend
from evalwright.storage import definitions, run_totals, runs
from evalwright.storage.queries import changed_tests, run_lists
from evalwright.storage.queries.run_lists import RunFilter
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, Paged, Reply, clip, fill_page, timestamp
from evalwright.tools.run.reply.schema import GitView
from evalwright.tools.run.summary import ScoreSummary, merged, score_summaries, summarise

_STOP_REASON_CHARS = 200


class ListRuns(Paged):
    agent: str | None = Field(None, description="A name, or name@version.")
    suite: str | None = Field(None, description="Only runs with a test of this suite.")
    status: Status | None = None
    type: RunType | None = None
    has_failures: bool | None = Field(None, description="Whether any trial failed or errored.")
    trend: bool = Field(
        False, description="Show one agent's comparable runs over time. The rows then have scores and latency."
    )


class TestChangesView(Reply):
    added: int = 0
    removed: int = 0
    edited: int = 0


class RunRow(Reply):
    run_id: str
    status: Status
    type: RunType
    name: str | None = None
    agents: list[str]
    variant: str | None = None
    total: int
    passed: int
    failed: int
    errored: int = 0
    ungraded: int = 0
    pending: int = 0
    pass_rate: float | None
    interval: list[float] | None = None
    pass_rate_if_errors_fail: float | None = None
    scores: dict[str, ScoreSummary] | None = None
    cost_usd: float | None = None
    paid_usd: float | None = Field(None, description="All that the run paid, if that is more than cost_usd.")
    mean_latency_ms: float | None = None
    reused: int = 0
    tests_changed: TestChangesView | None = Field(None, description="Since the next older run of the trend.")
    created_at: str
    git: GitView | None = None
    rescore_of: str | None = None
    baseline: str | None = None
    stop_reason: str = ""
    note: str | None = None


class RunList(Advice):
    items: list[RunRow]
    total: int
    next_cursor: str | None
    left_out: dict[str, int] | None = None


@operation("read")
async def list_runs(call: Call, args: ListRuns) -> RunList:
    """List runs, newest first, with their counts, names and notes. Use it to find a run_id or to pick up earlier
    work."""
    async with call.lab.db.long_read() as tx:
        wanted = await _filter(tx, args)
        if args.trend:
            return await _trend(tx, wanted, args)
        [before_id] = args.cursor_numbers("r", 1) or [None]
        # One more than the limit shows whether there is a next page.
        page, total = await run_lists.page(tx, wanted, limit=args.limit + 1, offset=args.offset, before_id=before_id)
        items = fill_page([await _row(tx, run) for run in page[: args.limit]])
    cursor = f"r{page[len(items) - 1].id}" if items and len(page) > len(items) else None
    return RunList(items=items, total=total, next_cursor=cursor)


async def _filter(tx: Tx, args: ListRuns) -> RunFilter:
    agent = await definitions.get(tx, "agent", args.agent, archived_too=True) if args.agent else None
    suite = await definitions.get_unversioned(tx, "suite", args.suite, archived_too=True) if args.suite else None
    agent_selector = VersionSelector.parse(await definitions.unpinned(tx, args.agent or ""))
    return RunFilter(
        agent_id=agent.id if agent else None,
        agent_version=agent_selector.version,
        suite_id=suite.id if suite else None,
        status=args.status,
        type=args.type,
        has_failures=args.has_failures,
    )


async def _row(tx: Tx, run: Run) -> RunRow:
    by_variant = await run_totals.get(tx, run)
    variants = run.settings.candidates(await runs.variants(tx, run))
    row = _counts_row(run, variants, merged(run.settings.candidates(by_variant)))
    # cost_usd is the candidates' alone. The run also pays for its baseline's trials, judges and simulated users.
    paid_usd = rounding.dollars(sum(totals.paid_usd for totals in by_variant))
    is_known = not any(totals.unpriced_calls for totals in by_variant)
    if is_known and paid_usd and paid_usd > (row.cost_usd or 0):
        row.paid_usd = paid_usd
    return row


def _counts_row(run: Run, variants: list[Variant], totals: Totals) -> RunRow:
    rate = pass_rate(list(totals.histogram()))
    return RunRow(
        run_id=run.ref,
        status=run.status,
        type=run.type,
        name=run.name,
        agents=list(dict.fromkeys(variant.agent for variant in variants)),
        total=totals.total,
        passed=totals.count("passed"),
        failed=totals.count("failed"),
        errored=totals.count("errored"),
        ungraded=totals.count("ungraded"),
        pending=totals.count("pending"),
        pass_rate=rounding.rate(rate.value) if rate else None,
        cost_usd=rounding.dollars(totals.usage_with_reruns.cost_usd),
        created_at=timestamp(run.created_at),
        git=GitView.of(run),
        rescore_of=run.rescore_of,
        baseline=run.settings.baseline,
        stop_reason=clip(run.stop_reason or "", _STOP_REASON_CHARS),
        note=run.note,
    )


async def _trend(tx: Tx, wanted: RunFilter, args: ListRuns) -> RunList:
    if wanted.agent_id is None:
        wanted = dataclasses.replace(wanted, agent_id=await _only_agent_id(tx))
    found = await trend.find(tx, wanted)
    points = found.points
    start = args.offset
    if before := args.cursor_numbers("v", 2):
        start = sum((point.run.id, point.number) >= before for point in points)
    indexes = range(start, min(start + args.limit, len(points)))
    items = fill_page([await _trend_row(tx, points[index], _older(points, index)) for index in indexes])
    end = start + len(items)
    cursor = f"v{points[end - 1].run.id}-{points[end - 1].number}" if items and end < len(points) else None
    return RunList(
        items=items,
        total=len(points),
        next_cursor=cursor,
        left_out={str(why): number for why, number in found.left_out.items() if number} or None,
        warnings=_trend_warnings(found, args),
    )


async def _only_agent_id(tx: Tx) -> int:
    names = await definitions.names(tx, "agent")
    if len(names) != 1:
        raise Refusal(f"a trend shows one agent, so give agent. {suggest('', names)}")
    return (await definitions.get(tx, "agent", names[0])).id


def _older(points: list[trend.Point], index: int) -> trend.Point | None:
    """The latest point of an earlier run."""
    run = points[index].run
    return next((point for point in points[index:] if point.run.id < run.id), None)


async def _trend_row(tx: Tx, point: trend.Point, older: trend.Point | None) -> RunRow:
    run = point.run
    summary = summarise([point.totals], run.settings.repetitions, every_k=False, clusters=run.settings.clusters)
    row = _counts_row(run, [point.variant], point.totals)
    is_arm = run.settings.monitor and point.variant.name != point.variant.agent_name
    row.variant = point.variant.name if point.variant.levels or is_arm else None
    row.interval = summary.interval
    row.pass_rate_if_errors_fail = summary.pass_rate_if_errors_fail
    row.scores = score_summaries(await final_stats.scores_of(tx, run, point.number, point.totals))
    # Reruns were chosen by their outcome, and would make a run that confirms look dearer than one that does not.
    row.cost_usd = rounding.dollars(point.totals.usage.cost_usd)
    row.mean_latency_ms = summary.mean_latency_ms
    row.reused = summary.reused
    # Each window of live traffic has tests of its own.
    if older and not run.settings.monitor:
        changes = await changed_tests.between(tx, older.run, run)
        row.tests_changed = TestChangesView(**changes._asdict()) if any(changes) else None
    return row


def _trend_warnings(found: trend.Trend, args: ListRuns) -> list[str]:
    warnings = []
    if any(point.run.settings.test_choice == "picked" for point in found.points):
        warnings.append("These runs took tests that were picked by name or tag, so they say nothing of the others.")
    if args.has_failures is not None:
        warnings.append("has_failures chooses runs by their outcome, so this is not the agent's whole trend.")
    monitors = {point.run.settings.monitor for point in found.points}
    if len(monitors) > 1:
        warnings.append("These runs are not all windows of one monitor's rule. Give suite to see one rule's trend.")
    if refs := found.new_graders_in:
        warnings.append(f"The graders changed at {some(refs)}, so a change there may not come from the agent.")
    if found.lacks_windows:
        warnings.append("Windows that are not fully scored are left out. A daily budget runs out late in the day.")
    if found.left_out["other_tests"] and not args.suite:
        warnings.append("Runs of other tests than the linked ones are left out. Give suite to see a suite's trend.")
    return warnings
