"""What compare_runs says of the tests that may have broken."""

from pydantic import Field

from evalwright.analysis.release.comparison import kind_of_change
from evalwright.analysis.release.regressions.check import Regressions
from evalwright.analysis.release.regressions.results import FlipResult, Status, count_statuses
from evalwright.analysis.release.regressions.rounds import cap_of
from evalwright.core.runs import MAX_TRIALS, OutcomeCounts
from evalwright.core.text import count
from evalwright.engine.release.compare import ComparedSides
from evalwright.engine.release.regressions import missing_evidence
from evalwright.tools.release.comparison_words import regressions_reason
from evalwright.tools.replies import Reply, fill_page, hint

_TESTS_CHARS = 3_000


class FlippedTest(Reply):
    test: str
    status: Status
    planned: str = Field(description='Passed of scored, the baseline first: "1/1 to 0/1".')
    reruns: str | None = None

    @classmethod
    def of(cls, result: FlipResult) -> "FlippedTest":
        return cls(
            test=result.flip.row.name,
            status=result.status,
            planned=_both_sides(result.flip.before, result.flip.after),
            reruns=_both_sides(*result.rerun) if result.times_rerun else None,
        )


def _both_sides(before: OutcomeCounts, after: OutcomeCounts) -> str:
    """The passes of each side that has any trials."""
    return " to ".join(f"{side.passed}/{side.passed + side.failed}" for side in (before, after) if any(side))


def _real_flips(regressions: Regressions) -> str:
    """A sentence to append if some flips are listed as real, and yet their tests are not shown to be broken."""
    flips = [result.flip for result in regressions.results if result.by_reruns == "unsettled"]
    real = sum(not flip.is_proven and kind_of_change(flip.before, flip.after) == "real" for flip in flips)
    if not real:
        return ""
    return (
        f' The kind "real", given to {count(real, "flip")} here, takes each test alone. '
        "A break needs more evidence, because chance flips some tests in any suite."
    )


class RegressionFindings(Reply):
    """Whether the change broke any test, and what became of those that passed less often."""

    reason: str
    broken: int = 0
    cleared: int = 0
    unsettled: int = 0
    tests: list[FlippedTest] | None = Field(None, description="The broken, then those that reruns left unsettled.")

    @classmethod
    def of(cls, regressions: Regressions, sides: ComparedSides) -> "RegressionFindings":
        """Held-out tests are counted, but never listed."""
        results = regressions.with_status("broken")
        if regressions.is_confirmed:
            results += regressions.with_status("unsettled")
        tests = [FlippedTest.of(result) for result in results if not result.flip.row.holdout]
        return cls(
            reason=regressions_reason(regressions, is_complete=not missing_evidence(sides)) + _real_flips(regressions),
            tests=fill_page(tests, _TESTS_CHARS) or None,
            **count_statuses(regressions.results).model_dump(),
        )


def calls_to_settle(regressions: Regressions, sides: ComparedSides) -> list[str]:
    """The call that would go on with a completed run's reruns, if one would help."""
    run = sides.candidate.run
    if not regressions.is_confirmed or run.status != "completed" or not run.reruns(sides.candidate.number):
        return []
    obstacles = {result.obstacle for result in regressions.with_status("unsettled")}
    if "errors" in obstacles:
        return [hint("resume_run", run_id=run.ref, retry_errors=True)]
    if None in obstacles:
        cap = cap_of(run.settings, planned_trials=sides.baseline.totals.total + sides.candidate.totals.total)
        return [hint("resume_run", run_id=run.ref, max_reruns=min(2 * cap, MAX_TRIALS))]
    return []
