"""The compare_runs operation, which says whether a change helped."""

from collections.abc import Iterator
from typing import Any

from anyio import to_thread
from pydantic import Field

from evalwright.analysis.measures import Measure
from evalwright.analysis.release import diffs
from evalwright.analysis.release.comparison import Difference, Kind, Method, Verdict
from evalwright.analysis.release.crashes import gain_from_crashes
from evalwright.analysis.release.findings import Findings
from evalwright.analysis.release.regressions.check import Regressions
from evalwright.analysis.release.selection_words import tries_warnings
from evalwright.core.errors import Refusal, located
from evalwright.core.selectors import WindowRange
from evalwright.core.spec import Spec
from evalwright.core.text import count
from evalwright.engine.library.measures import Measured
from evalwright.engine.release import compare, pooled_windows
from evalwright.engine.release.compare import ComparedSides
from evalwright.engine.release.explanation import explain
from evalwright.engine.release.regressions import missing_evidence, read_regressions
from evalwright.engine.release.source_diffs import source_diffs
from evalwright.host.project import Project
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.release.cautions import cautions, unchecked_judges
from evalwright.tools.release.changed_tests import Change, ChangedTest, count_by_kind, find_changes
from evalwright.tools.release.comparison_words import reason
from evalwright.tools.release.measure_views import ResourceShifts, ScoreChange, Shift, TagChange
from evalwright.tools.release.regression_views import RegressionFindings, calls_to_settle
from evalwright.tools.replies import (
    HINTED_WAIT_S,
    Advice,
    Reply,
    Viewable,
    clip,
    fill_dicts,
    fill_page,
    hint,
    run_hint,
    within,
)
from evalwright.tools.run.reply.next_calls import call_to_resume

_CHANGES_CHARS = 12_000
_SCORES_CHARS = 6_000
_TAGS_CHARS = 3_000
_DIFF_CHARS = 6_000
_FIELD_PATH_CHARS = 200
# A longer text is shown as a diff, and not as both of its versions.
_SHORT_TEXT_CHARS = 200


class CompareRuns(Spec):
    baseline: str | None = Field(None, description="RUN_ID or RUN_ID/VARIANT. Default: the candidate's own baseline.")
    candidate: str = Field(description="The run with the change.")
    metric: str | None = Field(
        None, description="Decide by this score, cost_usd or latency_ms. Default: the pass rate."
    )
    paired: bool = Field(True, description="Use false if the runs had different inputs, as in an A/B test.")
    limit: int = Field(10, ge=0, le=100, description="How many changed tests to list.")
    offset: int = Field(0, ge=0, le=10**9)


class SideView(Reply):
    run: str
    agent: str
    pass_rate: float | None = Field(description="On the paired tests.")
    tests: int | None = Field(None, description="In its sample, if not paired.")


class Comparison(Advice, Viewable):
    verdict: Verdict
    reason: str
    regressions: RegressionFindings | None = Field(None, description="Whether any of these tests broke.")
    metric: str | None = Field(None, description="What verdict, delta and changes are about, if not the pass rate.")
    tags: list[TagChange] | None = Field(None, description="The tags that changed beyond chance.")
    why: list[str] | None = Field(None, description="How the outputs differ beyond chance. On the first page only.")
    delta: float | None
    interval: list[float] | None
    p_value: float | None
    method: Method | None = None
    paired_tests: int
    clusters: int | None = None
    improved: int
    regressed: int
    flips: dict[str, dict[Kind, int]] | None = Field(None, description="The improved and the regressed, by kind.")
    delta_at_error_extremes: list[float] | None = None
    detectable_change: float | None = None
    tests_to_settle: int | None = None
    settled_after: int | None = None
    baseline: SideView
    candidate: SideView
    scores: list[ScoreChange] | None = None
    cost_per_trial_usd: Shift | None = None
    tokens_per_trial: Shift | None = None
    mean_latency_ms: Shift | None = None
    p95_latency_ms: Shift | None = None
    changes: list[ChangedTest] | None = Field(None, description="Regressions first. Never a held-out test.")
    next_offset: int | None = None
    spec_diff: list[dict[str, Any]] | None = None
    source_diff: dict[str, str] | None = None

    # The viewer's page is always paired, and on the default measure.
    _has_page: bool = True

    def view_route(self) -> dict[str, str | None]:
        # The viewer has no page for a range of windows.
        if WindowRange.parse(self.candidate.run) or WindowRange.parse(self.baseline.run):
            return {}
        return {"run": self.candidate.run, "baseline": self.baseline.run} if self._has_page else {}


@operation("read", "baseline", "candidate")
async def compare_runs(call: Call, args: CompareRuns) -> Comparison:
    """Say whether a change helped, by comparing two runs test by test. The verdict is better, worse or undecided.
    Undecided does not mean equal, and the reply says how many tests would settle it. It also lists the tests that
    broke.

    The reply has the difference (delta) with its 95% interval and p-value, the tests that are only flaky, every
    score, the tags that changed, how the outputs differ, cost and latency, the diff of the two agents, and anything
    that makes the comparison unfair.
    """
    async with call.lab.db.long_read() as tx:
        match = await _load_sides(tx, args)
        reply = await compare_sides(tx, call.lab.project, match if args.paired else match.as_samples(), args)
    reply._has_page = args.paired and args.metric is None
    return reply


async def _load_sides(tx: Tx, args: CompareRuns) -> ComparedSides:
    if WindowRange.parse(args.candidate) or WindowRange.parse(args.baseline or ""):
        return await pooled_windows.load_sides(tx, args.baseline, args.candidate, paired=args.paired)
    with located("candidate"):
        candidate = await compare.load_side(tx, args.candidate)
    match = await compare.find_sides(tx, candidate, args.baseline)
    if match is None:
        raise Refusal(f"{candidate.label} has no baseline of its own, so give baseline: a run to compare it with")
    return match


async def compare_sides(
    tx: Tx, project: Project, match: ComparedSides, args: CompareRuns, *, every_change: bool = False
) -> Comparison:
    """compare_runs' reply for sides that are already loaded. `every_change` lists all changed tests, not a page."""
    candidate = match.candidate
    asked_for = [args.metric] if args.metric else []
    measured = await compare.measure_sides(tx, [match.baseline, candidate], asked_for=asked_for)
    regressions = await read_regressions(tx, match, measured)
    reply = await to_thread.run_sync(_compare, match, measured, regressions, args, every_change)
    judges = await unchecked_judges(tx, candidate)
    reply.warnings += await cautions(tx, candidate, match, judges)
    await _add_diffs(tx, reply, match)
    if args.paired and not args.offset:
        reply.why = await explain(tx, project, match, by_pass_rate=reply.metric is None) or None
    return reply


def _compare(
    match: ComparedSides, measured: Measured, regressions: Regressions, args: CompareRuns, every_change: bool
) -> Comparison:
    """All of the reply that needs no more from the store."""
    baseline, candidate = match.baseline, match.candidate
    if match.paired and not match.shared_tests:
        raise Refusal(
            f"{baseline.label} and {candidate.label} have no test in common. "
            "Tests pair by name, and must have the same input; "
            "import both runs into one suite, or run both agents on the same tests. "
            "For two samples of different inputs, give paired=false."
        )
    findings = match.findings(measured, args.metric)
    difference = findings.deciding
    baseline_view, candidate_view = _side_views(match, findings)
    changed = find_changes(difference, regressions)
    improved = sum(test.improved for test in changed)
    scores = [ScoreChange.of(score, difference.tests) for score in findings.scores]
    reply = Comparison(
        verdict=difference.verdict,
        reason=reason(findings, regressions, is_complete=not missing_evidence(match)),
        regressions=RegressionFindings.of(regressions, match) if match.paired else None,
        metric=None if difference is findings.pass_rate else difference.measure.name,
        tags=fill_page([TagChange.of(tag) for tag in findings.tags], _TAGS_CHARS) or None,
        delta=rounding.difference(difference.delta),
        interval=rounding.difference_interval(difference.interval),
        p_value=rounding.p_value(difference.p_value),
        method=difference.method,
        paired_tests=difference.paired_tests,
        clusters=difference.units if 0 < difference.units < len(difference.pairs) else None,
        improved=improved,
        regressed=len(changed) - improved,
        flips=count_by_kind(changed) if changed and difference is findings.pass_rate else None,
        delta_at_error_extremes=rounding.difference_interval(difference.extremes),
        detectable_change=rounding.difference(difference.detectable, places=4 if difference.measure.is_rate else None),
        tests_to_settle=difference.tests_to_settle,
        settled_after=difference.settled_after,
        baseline=baseline_view,
        candidate=candidate_view,
        scores=fill_page(scores, _SCORES_CHARS) or None,
        warnings=_warnings(match, difference),
        **ResourceShifts.of(match, findings.pass_rate if any(findings.pass_rate.rows) else difference)._asdict(),
    )
    _add_changes(reply, match, changed, difference.measure, None if every_change else args)
    if cut := len(findings.tags) - len(reply.tags or ()) + len(findings.scores) - len(reply.scores or ()):
        reply.warnings.append(f"The last {cut:,} of the tags and scores did not fit in the reply.")
    reply.next = _next_calls(reply, match, findings, regressions)
    return reply


def _side_views(match: ComparedSides, findings: Findings) -> list[SideView]:
    """The baseline's and the candidate's."""
    sides = (match.baseline, match.candidate)
    pass_rates = findings.pass_rate.means or (None, None)
    sizes = [sample.tests for sample in findings.deciding.samples] if findings.deciding.samples else (None, None)
    return [
        SideView(run=side.label, agent=side.variant.agent, pass_rate=rounding.rate(pass_rate), tests=tests)
        for side, pass_rate, tests in zip(sides, pass_rates, sizes, strict=True)
    ]


def _add_changes(
    reply: Comparison, match: ComparedSides, changed: list[Change], measure: Measure, args: CompareRuns | None
) -> None:
    """Add a page of the tests that changed, or all without `args`. Held-out tests are counted, but never listed."""
    visible = [test for test in changed if not test.pair.candidate.holdout]
    if args is None:
        reply.changes = [ChangedTest.of(test, match, measure) for test in visible] or None
        return
    page = visible[args.offset : args.offset + args.limit]
    changes = fill_page([ChangedTest.of(test, match, measure) for test in page], _CHANGES_CHARS)
    reply.changes = changes or None
    end = args.offset + len(changes)
    if changes and end < len(visible):
        reply.next_offset = end


def _errored_trials(difference: Difference) -> tuple[int, int]:
    """How many trials of the compared tests lack a value, in the baseline and in the candidate."""
    if difference.delta is not None and not difference.extremes:
        return 0, 0
    before, after = (sum(difference.measure.tally(row).missing for row in rows) for rows in difference.rows)
    return before, after


def _warnings(match: ComparedSides, difference: Difference) -> list[str]:
    warnings: list[str] = []
    in_baseline, in_candidate = _errored_trials(difference)
    if in_baseline or in_candidate:
        trials = "Trials with no recorded value" if difference.measure.kind == "resource" else "Errored trials"
        warnings.append(
            f"{trials}: {in_baseline:,} in the baseline, {in_candidate:,} in the candidate. They are left out of "
            "delta. The verdict, interval and p-value hold whether they would have passed or failed."
        )
    if difference.baseline_crashes:
        warnings.append(gain_from_crashes(difference.baseline_crashes))
    warnings += tries_warnings(match.selection, difference)
    if match.stopping and difference.settled_after:
        warnings.append(
            "A run that stops early tends to overstate the difference (delta). The interval and the p-value allow for "
            "that."
        )
    return warnings


def _next_calls(reply: Comparison, match: ComparedSides, findings: Findings, regressions: Regressions) -> list[str]:
    baseline, candidate = match.baseline, match.candidate
    difference = findings.deciding
    calls = []
    have_ended = not baseline.run.active and not candidate.run.active
    if match.paired and match.discrepancies.new_grading and have_ended and baseline.run != candidate.run:
        calls.append(hint("rescore", run_id=candidate.run.ref, baseline=baseline.label))
    for side, missing in zip((baseline, candidate), _errored_trials(difference), strict=True):
        errored = missing and side.totals.count("errored")
        if side.run.active:
            calls.append(hint("get_run", run_id=side.run.ref, limit=0, wait_s=HINTED_WAIT_S))
        elif difference.verdict == "undecided" and (errored or side.run.status != "completed"):
            calls.append(call_to_resume(side.run, retry_errors=bool(errored)))
    calls += _against_selection(match, difference)
    if difference.baseline_crashes:
        calls.append(hint("list_failures", run_id=baseline.run_label))
    calls += calls_to_settle(regressions, match)
    if reply.changes and reply.changes[0].change == "regressed":
        calls.append(hint("get_trial", trial_id=reply.changes[0].trial_id))
    if findings.dissenting:
        metric = findings.dissenting[0].name
        design = {} if match.paired else {"paired": False}
        calls.append(hint("compare_runs", baseline=baseline.label, candidate=candidate.label, metric=metric, **design))
    # Both sides may be variants of one run.
    return list(dict.fromkeys(calls))


def _against_selection(match: ComparedSides, difference: Difference) -> Iterator[str]:
    """The calls that would free the comparison of its selection. `_next_calls` has the one for an unfinished run."""
    causes = {bias.cause for bias in match.selection.biases}
    needs_new_run = difference.withheld_for == "tries" or causes & {"chosen_tests", "promoted"}
    old, new = match.baseline.variant, match.candidate.variant
    # An agent's name and version cannot stand for an import, or for one cell of a matrix.
    if needs_new_run and all(variant.spec and not variant.levels for variant in (old, new)):
        yield run_hint(agent=new.agent, baseline=old.agent)
    for bias in match.selection.biases:
        if bias.cause == "one_sided_review":
            less_reviewed = match.candidate if bias.side == "baseline" else match.baseline
            is_of_failures = bias.favours == bias.side and not bias.score
            yield hint("list_failures" if is_of_failures else "get_run", run_id=less_reviewed.label)


async def _add_diffs(tx: Tx, reply: Comparison, match: ComparedSides) -> None:
    """Add how the two agents' specs and source files differ. An imported run has neither."""
    old, new = match.baseline.variant, match.candidate.variant
    if old.spec is None or new.spec is None:
        return
    if old.hash == new.hash:
        reply.warnings.append("The baseline and the candidate have the same spec and declared sources.")
    fields = await to_thread.run_sync(lambda: [_field_diff(*item) for item in diffs.changed_fields(old.spec, new.spec)])
    reply.spec_diff = fill_dicts(fields, _DIFF_CHARS) or None
    files, hidden_files = await source_diffs(tx, old, new)
    reply.source_diff = {path: within(text, _DIFF_CHARS // len(files)) for path, text in files.items()} or None
    hidden_fields = len(fields) - len(reply.spec_diff or ())
    if hidden_fields or hidden_files:
        reply.warnings.append(
            f"The diff leaves out {count(hidden_fields, 'field')} and {count(hidden_files, 'file')} that changed."
        )


def _field_diff(path: str, before: Any, after: Any) -> dict[str, Any]:
    field = clip(path, _FIELD_PATH_CHARS)
    are_texts = isinstance(before, str) and isinstance(after, str)
    if not are_texts or max(len(before), len(after)) <= _SHORT_TEXT_CHARS:
        return {"field": field, "baseline": before, "candidate": after}
    if "\n" not in before + after:
        # A diff goes by lines, so a text of one line is broken into sentences.
        before = before.replace(". ", ".\n")
        after = after.replace(". ", ".\n")
    return {"field": field, "diff": diffs.text_diff(before, after)}
