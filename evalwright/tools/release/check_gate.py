"""The check_gate operation, which says whether a run is safe to ship."""

from typing import Any

from pydantic import Field

from evalwright.analysis.release import gates
from evalwright.analysis.release.gates import Check, Value, Verdict
from evalwright.core.spec import Spec
from evalwright.engine.release import compare
from evalwright.engine.release import gates as gating
from evalwright.engine.release.compare import Side
from evalwright.engine.review.judge_checks import judge_checks
from evalwright.host.project import Project
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.release.cautions import cautions, linked_tests_left_out, unchecked_judges
from evalwright.tools.release.compare_runs import CompareRuns, compare_sides
from evalwright.tools.replies import HINTED_WAIT_S, Advice, Reply, Viewable, clip, hint
from evalwright.tools.run.get_run import run_reply
from evalwright.tools.run.reply.next_calls import call_to_resume
from evalwright.tools.run.reply.schema import GetRun

# Enough that a value which only just misses its threshold does not read as equal to it.
_VALUE_DIGITS = 9
_NOTE_CHARS = 400
_SCORECARD_FIELDS = ("status", "summary", "by_grader", "by_tag", "held_out")


class CheckGate(Spec):
    run_id: str = Field(description="RUN_ID or RUN_ID/VARIANT.")
    policy: str | dict[str, Any] = Field(
        description="A saved policy's name, or checks such as {no_regressions: true, min_pass_rate: 0.9}, which "
        "describe(topic='policy') lists. Others are max_drop: 0.05, max_errors: 0, min_scores: {tone: 4} "
        "and tags: {safety: {min_pass_rate: 1}}."
    )
    baseline: str | None = Field(None, description="A run. Default: the run's own baseline.")
    full: bool = Field(False, description="Add the run's summary and its comparison.")


class CheckView(Reply):
    name: str
    verdict: Verdict
    value: Value
    threshold: Value
    interval: list[float] | None = None
    note: str = ""

    @classmethod
    def of(cls, check: Check) -> "CheckView":
        return cls(
            name=check.name,
            verdict=check.verdict,
            value=rounding.to_digits(check.value, _VALUE_DIGITS) if isinstance(check.value, float) else check.value,
            threshold=check.threshold,
            interval=rounding.difference_interval(check.interval),
            note=clip(check.note, _NOTE_CHARS),
        )

    def as_text(self) -> str:
        value = "unknown" if self.value is None else rounding.check_for_people(self.dump())
        note = f" ({self.note})" if self.note else ""
        return f"{self.name} is {rounding.as_written(value)} against {rounding.as_written(self.threshold)}{note}"


class Gate(Advice, Viewable):
    verdict: Verdict
    run_id: str
    agent: str
    baseline: str | None = None
    policy: str | None = None
    checks: list[CheckView] = Field(description="Worst first.")
    scorecard: dict[str, Any] | None = Field(None, description="get_run's summary and breakdown.")
    comparison: dict[str, Any] | None = Field(None, description="The reply of compare_runs.")

    def view_route(self) -> dict[str, str | None]:
        return {"run": self.run_id, "baseline": self.baseline}


@operation("read", "run_id", "policy")
async def check_gate(call: Call, args: CheckGate) -> Gate:
    """Check a run against a release policy. The verdict is pass, warn, fail or insufficient_evidence. Errors count
    against the run, and missing evidence never passes.

    The reply has the value and the threshold of each check.
    """
    async with call.lab.db.long_read() as tx:
        side = await compare.load_side(tx, args.run_id)
        gate = await evaluate(tx, side, args)
        if args.full:
            await _add_scorecard(tx, call.lab.project, gate, side)
            await _add_comparison(tx, call.lab.project, gate, side, args.baseline)
    return gate


async def _add_scorecard(tx: Tx, project: Project, gate: Gate, side: Side) -> None:
    name = side.variant.name
    run = await run_reply(tx, project, GetRun(run_id=side.run.ref, variant=name, breakdown=True), rows=False)
    run.summary = run.summary_of(name)
    gate.scorecard = {field: value for field, value in run.dump().items() if field in _SCORECARD_FIELDS}
    gate.warnings = list(dict.fromkeys([*gate.warnings, *run.warnings]))


async def _add_comparison(tx: Tx, project: Project, gate: Gate, side: Side, baseline: str | None) -> None:
    match = await compare.find_sides(tx, side, baseline)
    if match is None or not match.shared_tests:
        why = "the baseline has none of its tests" if match else "the run has no baseline"
        gate.warnings.append(f"There is no comparison, since {why}.")
        return
    comparison = await compare_sides(tx, project, match, CompareRuns(candidate=side.label))
    gate.warnings = list(dict.fromkeys([*gate.warnings, *comparison.warnings]))
    gate.next = gate.next or comparison.next
    gate.comparison = comparison.model_copy(update={"warnings": [], "next": []}).dump()


async def evaluate(tx: Tx, side: Side, args: CheckGate) -> Gate:
    """check_gate's reply for a candidate that is already loaded."""
    policy, label = await gating.find_policy(tx, args.policy)
    match = await compare.find_sides(tx, side, args.baseline)
    judges = await unchecked_judges(tx, side)
    of_judges = await judge_checks(tx, policy, side.run, side.number)
    checks = await gating.check(tx, policy, side, match, judges, of_judges)
    verdict = gates.overall(checks)
    return Gate(
        verdict=verdict,
        run_id=side.run.ref,
        agent=side.variant.agent,
        baseline=match.baseline.label if match else None,
        policy=label,
        checks=[CheckView.of(check) for check in checks],
        warnings=await linked_tests_left_out(tx, side) + await cautions(tx, side, match, judges),
        next=[] if verdict == "pass" else _next_calls(side, match),
    )


def _next_calls(side: Side, match: compare.ComparedSides | None) -> list[str]:
    calls = []
    has_errors = side.totals.count("errored") > 0
    if side.run.active:
        calls.append(hint("get_run", run_id=side.run.ref, limit=0, wait_s=HINTED_WAIT_S))
    elif has_errors or side.run.status != "completed":
        calls.append(call_to_resume(side.run, retry_errors=has_errors))
    if match:
        calls.append(hint("compare_runs", baseline=match.baseline.label, candidate=side.label))
    if side.totals.count("failed"):
        calls.append(hint("list_failures", run_id=side.run.ref))
    return calls
