"""The gate's check `no_regressions`, and the words for why a test is unsettled."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from evalwright.analysis.release.fairness import describe_tests
from evalwright.analysis.release.gates import UNKNOWN, Check
from evalwright.analysis.release.regressions.results import MAX_RERUNS_OF_A_TEST, FlipResult, Obstacle, Status
from evalwright.core.text import count

_RULED_OUT = "the trials rule out a fall from steady passing to steady failing"
_NOT_CONFIRMED = (
    "there are too few trials to tell a real break from chance; to rerun these tests, call start_run with "
    "baseline and confirm"
)
_WHY_UNSETTLED: dict[Obstacle | None, str] = {
    None: "the reruns stopped too soon; call resume_run to continue them, with a higher max_reruns if needed",
    "errors": "the reruns errored; call resume_run with retry_errors to try them again",
    "no_baseline": "the baseline has no verdict for the test's current input; fix the failure, or make a new baseline",
    "few_baseline_trials": "the baseline has too few trials to prove a break; make one with more repetitions",
    "fails_on_both_sides": (
        "the baseline passed before and fails when it is rerun, so something outside the agent's version changed"
    ),
    "test_cap": f"{MAX_RERUNS_OF_A_TEST} reruns were not enough to tell a real break from chance",
}


@dataclass(frozen=True)
class Regressions:
    """The answer to whether a change broke any test of a suite."""

    results: Sequence[FlipResult]
    is_confirmed: bool
    """Whether the flips were rerun."""

    def with_status(self, status: Status) -> list[FlipResult]:
        return [result for result in self.results if result.status == status]

    def only(self, test_ids: Container[int]) -> "Regressions":
        """The results of some tests. They stay as they were decided among all, so that slices add no false alarms."""
        return replace(self, results=[result for result in self.results if result.flip.row.id in test_ids])

    def why_unsettled(self) -> str:
        """What keeps the unsettled tests from being settled, and what would help."""
        if not self.is_confirmed:
            return _NOT_CONFIRMED
        obstacles = {result.obstacle for result in self.with_status("unsettled")}
        return "; ".join(words for obstacle, words in _WHY_UNSETTLED.items() if obstacle in obstacles)


def no_regressions(regressions: Regressions, missing: str = "") -> Check:
    """Check that no test broke. `missing` describes any evidence that is lacking, which could hide a break."""
    broken = regressions.with_status("broken")
    unsettled = regressions.with_status("unsettled")
    check = Check("no_regressions", UNKNOWN, value=len(broken), threshold=0)
    if broken:
        others = f"; {len(unsettled):,} more unsettled" if unsettled else ""
        return replace(check, verdict="fail", note=f"broken: {_describe(broken)}{others}")
    if missing:
        return replace(check, note=missing)
    if unsettled:
        return replace(check, note=f"{regressions.why_unsettled()}. Unsettled: {_describe(unsettled)}")
    cleared = len(regressions.results)
    return replace(
        check,
        verdict="pass",
        note=f"{count(cleared, 'test')} did worse, but {_RULED_OUT}" if cleared else "",
    )


def _describe(results: Sequence[FlipResult]) -> str:
    return describe_tests([result.flip.row for result in results])
