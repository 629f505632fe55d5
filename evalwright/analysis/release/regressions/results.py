"""Which tests of a suite broke, which were cleared, and which are still unsettled."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from evalwright.analysis.release.regressions.flips import Flip, find_flips
from evalwright.analysis.release.regressions.sequential_tests import (
    BREAK,
    BothSidesTest,
    CandidateOnlyTest,
    Rerun,
    RerunTest,
    fall_to_look_for,
)
from evalwright.analysis.variant_results import TrialOutcome, VariantResults
from evalwright.core.release.reruns import RegressionCounts
from evalwright.core.runs import OutcomeCounts

Status = Literal["broken", "cleared", "unsettled"]
Obstacle = Literal["no_baseline", "few_baseline_trials", "fails_on_both_sides", "errors", "test_cap"]
"""Why more reruns would not settle a test."""

MAX_RERUNS_OF_A_TEST = 50
# A test that has not passed in this many reruns, of both sides together, is not waited for.
_RERUNS_WITHOUT_A_PASS = 20
# Nor is one that has this many errors on a side, if they are at least half of that side's reruns.
_ERRORS_TO_GIVE_UP = 3


@dataclass(frozen=True)
class Reruns:
    """A run's reruns of one candidate and of its baseline."""

    candidate: VariantResults = field(default_factory=dict)
    baseline: VariantResults | None = None
    """None if the baseline cannot be run again."""
    baseline_is_stored: bool = False
    """Whether the baseline's planned trials were made in an earlier run."""


@dataclass(frozen=True)
class FlipResult:
    """What is known of one test that flipped."""

    flip: Flip
    test: RerunTest
    rerun: Rerun
    """A rerun without a verdict, such as a pending one, is counted as errored."""
    by_reruns: Status
    obstacle: Obstacle | None = None
    is_cleared_as_planned: bool = False
    """Whether the planned trials rule out a break. They are asked only where no reruns are made."""

    @property
    def times_rerun(self) -> int:
        return sum(self.rerun.after)

    @property
    def status(self) -> Status:
        """The reruns decide. Where there are none, or too few, the planned trials may still prove a break."""
        if self.by_reruns != "unsettled":
            return self.by_reruns
        if self.flip.is_proven:
            return "broken"
        return "cleared" if self.is_cleared_as_planned else "unsettled"


def find_regressions(
    baseline: VariantResults, candidate: VariantResults, reruns: Reruns | None = None
) -> list[FlipResult]:
    """A result for each test that flipped, in the run's order. `reruns` is None if the run does not confirm."""
    if reruns is None:
        return [_without_reruns(flip, suite_size=len(candidate)) for flip in find_flips(baseline, candidate)]
    return settle(find_flips(baseline, candidate, reruns.candidate), reruns, suite_size=len(candidate))


def _without_reruns(flip: Flip, *, suite_size: int) -> FlipResult:
    test = CandidateOnlyTest(BREAK, family=suite_size, stored=flip.before)
    is_cleared = test.rules_out_break(Rerun(after=flip.after))
    return FlipResult(flip, test, Rerun(), "unsettled", is_cleared_as_planned=is_cleared)


def count_statuses(results: Sequence[FlipResult]) -> RegressionCounts:
    statuses = Counter(result.status for result in results)
    return RegressionCounts(broken=statuses["broken"], cleared=statuses["cleared"], unsettled=statuses["unsettled"])


def settle(flips: Sequence[Flip], reruns: Reruns, *, suite_size: int) -> list[FlipResult]:
    """Hold each flip against its reruns."""
    results = []
    for flip in flips:
        fall = fall_to_look_for(flip)
        test: RerunTest
        if reruns.baseline is None:
            test = CandidateOnlyTest(fall, family=suite_size, stored=flip.before)
        else:
            test = BothSidesTest(fall, family=len(flips))
        result = _result(flip, test, reruns)
        # A retry or a rescore can undo a flip, but not a break that the reruns have shown.
        if flip.may_have_fallen or result.status == "broken":
            results.append(result)
    return results


def _result(flip: Flip, test: RerunTest, reruns: Reruns) -> FlipResult:
    rerun = _rerun_of(flip.row.id, reruns)
    has_passed = bool(rerun.before.passed or rerun.after.passed)
    # If the stored baseline passed and now fails too, the cause may be a file that its version does not cover.
    awaits_a_pass = reruns.baseline_is_stored and test.sides == 2 and flip.before.passed > 0 and not has_passed
    if test.shows_break(rerun):
        return FlipResult(flip, test, rerun, "broken")
    if any(rerun.after) and test.rules_out_break(rerun) and not awaits_a_pass:
        return FlipResult(flip, test, rerun, "cleared")
    return FlipResult(flip, test, rerun, "unsettled", _obstacle(flip, test, rerun, awaits_a_pass=awaits_a_pass))


def _rerun_of(test_id: int, reruns: Reruns) -> Rerun:
    """A test's reruns. Candidates share the baseline's, so each takes as many of the first as it has itself."""
    if test_id not in reruns.candidate:
        return Rerun()
    after = reruns.candidate[test_id].trials
    if reruns.baseline is None:
        return Rerun(after=_counts(after, len(after)))
    before = reruns.baseline[test_id].trials if test_id in reruns.baseline else []
    return Rerun(before=_counts(before, len(after)), after=_counts(after, len(after)))


def _counts(trials: Sequence[TrialOutcome], size: int) -> OutcomeCounts:
    outcomes = Counter(trial.outcome for trial in trials[:size])
    return OutcomeCounts(outcomes["passed"], outcomes["failed"], size - outcomes["passed"] - outcomes["failed"])


def _obstacle(flip: Flip, test: RerunTest, rerun: Rerun, *, awaits_a_pass: bool) -> Obstacle | None:
    if any(side.errored >= max(_ERRORS_TO_GIVE_UP, sum(side) / 2) for side in rerun):
        return "errors"
    has_long_failed = rerun.before.failed + rerun.after.failed >= _RERUNS_WITHOUT_A_PASS and not rerun.after.passed
    if has_long_failed and awaits_a_pass:
        return "fails_on_both_sides"
    is_at_cap = sum(rerun.after) >= MAX_RERUNS_OF_A_TEST
    if test.sides == 1 and (has_long_failed or is_at_cap) and reruns_to_confirm(test, rerun) is None:
        return "few_baseline_trials" if flip.before.passed else "no_baseline"
    return "test_cap" if is_at_cap else None


@functools.lru_cache(maxsize=4096)
def reruns_to_confirm(test: RerunTest, rerun: Rerun) -> int | None:
    """How many more reruns would show a break if the baseline passed and the candidate failed them all.

    None means that the cap on a test's reruns comes first.
    """
    for more in range(1, MAX_RERUNS_OF_A_TEST - sum(rerun.after) + 1):
        if test.shows_break(Rerun(rerun.before.plus("passed", more), rerun.after.plus("failed", more))):
            return more
    return None


@functools.lru_cache(maxsize=4096)
def reruns_to_clear(test: RerunTest, rerun: Rerun) -> int:
    """How many more reruns would clear a test if both sides passed them all, or else all that the cap leaves."""
    room = MAX_RERUNS_OF_A_TEST - sum(rerun.after)
    for more in range(1, room):
        if test.rules_out_break(Rerun(rerun.before.plus("passed", more), rerun.after.plus("passed", more))):
            return more
    return room
