"""Summaries of parts of a run: each grader, each tag, and the held-out tests."""

from collections.abc import Sequence

from anyio import to_thread
from pydantic import Field

from evalwright.analysis import scorecards
from evalwright.analysis.variant_results import TestResults, by_tag
from evalwright.core.notices import warn
from evalwright.core.runs import FinalStats, Totals
from evalwright.storage.held_out import count_held_out_tests
from evalwright.storage.queries import variant_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.replies import Reply, at_most, fill_page
from evalwright.tools.run.summary import Summary, summarise

MAX_PARTS = 50
_PARTS_CHARS = 8_000
# With more repetitions, a part has pass^k only for the largest k.
_MAX_REPETITIONS_FOR_EVERY_K = 5


class PartSummary(Reply):
    name: str
    tests: int
    summary: Summary


class HeldOut(Reply):
    tests: int
    runs: int = Field(description="How many runs have looked at them. Each look makes them a little less held out.")
    summary: Summary | None = None


async def by_grader_and_tag(tx: Tx, run: Run, variant: int) -> tuple[list[PartSummary], list[PartSummary]]:
    """A variant's summary for each grader, and for each tag, as many as fit.

    Graders and tags that only held-out tests have are left out, as they could single one out.
    """
    names = await variant_results.grader_names(tx, run)
    graders = []
    for name in names[: at_most(MAX_PARTS)]:
        results = await variant_results.load(tx, run, variant, name)
        rows = list(results.values())
        if _any_visible(rows):
            graders.append(await _part(name, rows, run))
    results = await variant_results.load(tx, run, variant)
    tagged = by_tag(results.values())
    tags = [await _part(tag, rows, run) for tag, rows in tagged[: at_most(MAX_PARTS)]]
    shown_graders = fill_page(graders, _PARTS_CHARS)
    shown_tags = fill_page(tags, _PARTS_CHARS)
    if len(shown_graders) < len(graders) or len(names) > at_most(MAX_PARTS) or len(shown_tags) < len(tagged):
        warn(
            "breakdown_clipped",
            f"The reply has room for only the largest groups: {len(shown_graders)} of {len(names)} graders, "
            f"{len(shown_tags)} of {len(tagged)} tags.",
        )
    return shown_graders, shown_tags


async def held_out(tx: Tx, run: Run, variant: int | None) -> HeldOut | None:
    """What a reply says of a run's held-out tests, if it has any. With a variant, that includes their summary."""
    tests, looks = await count_held_out_tests(tx, run)
    if not tests:
        return None
    view = HeldOut(tests=tests, runs=looks)
    if variant is not None:
        results = await variant_results.load(tx, run, variant)
        rows = [row for row in results.values() if row.holdout]
        view.summary = await to_thread.run_sync(_summary, rows, run.settings.repetitions)
    return view


def _any_visible(rows: Sequence[TestResults]) -> bool:
    return any(not row.holdout for row in rows)


async def _part(name: str, rows: list[TestResults], run: Run) -> PartSummary:
    summary = await to_thread.run_sync(_summary, rows, run.settings.repetitions)
    return PartSummary(name=name, tests=len(rows), summary=summary)


def _summary(rows: Sequence[TestResults], repetitions: int) -> Summary:
    """The summary of some tests, from the totals that a run of only those would have."""
    totals = Totals()
    for row in rows:
        totals.add_cell(row.counts, 1)
        for trial in row.trials:
            totals.outcomes[trial.outcome] = totals.count(trial.outcome) + 1
            totals.add_round(trial.repetition, trial.outcome)
    use = scorecards.ResourceUse.of(rows)
    totals.usage.add_call(use.cost_usd)
    totals.final = FinalStats()
    if use.latencies_ms:
        totals.final.latency_ms = {f"p{n}": scorecards.percentile(use.latencies_ms, n) for n in (50, 95)}
    if rate := scorecards.rate_of(rows):
        totals.final.clustered = (rate.effective_size, rate.standard_error)
    summary = summarise([totals], repetitions, every_k=repetitions <= _MAX_REPETITIONS_FOR_EVERY_K)
    summary.tokens = use.tokens
    return summary
