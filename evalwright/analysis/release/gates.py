"""The checks of a release gate. Errors count against the candidate, and missing evidence never passes."""

import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from evalwright.analysis.inference import sequential
from evalwright.analysis.inference.rates import AtK, at_k, counted_trials
from evalwright.analysis.measures import Measure
from evalwright.analysis.release import macro_f1
from evalwright.analysis.release.comparison import Difference, counterpart, counts_of, fisher_p, units_in_drawn_order
from evalwright.analysis.release.fairness import describe_tests
from evalwright.analysis.release.regressions.flips import errors_failing, errors_passing
from evalwright.analysis.variant_results import TestResults, TrialOutcome, VariantResults
from evalwright.core.errors import some
from evalwright.core.figures import figure
from evalwright.core.runs import OutcomeCounts
from evalwright.core.scores import Outcome
from evalwright.core.text import clip, count

Verdict = Literal["pass", "warn", "fail", "insufficient_evidence"]
Value = bool | int | float | str | None
UNKNOWN: Verdict = "insufficient_evidence"
WORST_FIRST: tuple[Verdict, ...] = ("fail", UNKNOWN, "warn", "pass")

_SLACK = 1e-12
"""Lets a sum of floats meet a threshold that it should equal."""
_MODEL_NAMES_CHARS = 300
_STOPPED_NOTE = "the run stopped early, so the verdict is based on the confidence interval and not on the value alone"


@dataclass(frozen=True)
class Check:
    """The result of one of a policy's checks."""

    name: str
    """The policy's field, and after a colon the k, the grader or the score. A tag's check starts with tags:TAG:."""
    verdict: Verdict
    value: Value
    threshold: Value
    note: str = ""
    interval: tuple[float, float] | None = None


def overall(checks: Iterable[Check]) -> Verdict:
    """The gate's verdict, which is that of its worst check."""
    return min((check.verdict for check in checks), key=WORST_FIRST.index)


def softened(check: Check, advisory: Collection[str], if_insufficient: Collection[str] = ()) -> Check:
    """The check, turned into a warning if it did not pass and its field is one of the `advisory` ones.

    A field in `if_insufficient` is advisory only while its check lacks evidence.
    """
    policy_field = check.name.partition(":")[0]
    is_advisory = policy_field in advisory or (check.verdict == UNKNOWN and policy_field in if_insufficient)
    if check.verdict != "pass" and is_advisory:
        return replace(check, verdict="warn")
    return check


def errors_as(results: VariantResults, outcome: Outcome) -> VariantResults:
    """A copy of the results in which every errored trial has this outcome instead."""

    def recounted(trial: TrialOutcome) -> TrialOutcome:
        return trial._replace(outcome=outcome) if trial.outcome == "errored" else trial

    copy = dict(results)
    for test_id, row in results.items():
        if counts_of(row).errored:
            copy[test_id] = replace(row, trials=[recounted(trial) for trial in row.trials])
    return copy


class _RateBounds(NamedTuple):
    """pass^k with errors as failures, under each way of counting the trials that have no verdict."""

    seen: AtK | None
    """With those trials left out."""
    worst: AtK | None
    """If they all failed."""
    best: AtK | None
    """If they all passed."""


def _rate_bounds(rows: Iterable[TestResults], k: int) -> _RateBounds:
    seen = Counter[OutcomeCounts]()
    worst = Counter[OutcomeCounts]()
    best = Counter[OutcomeCounts]()
    for (counts, trials), tests in Counter((counts_of(row), len(row.trials)) for row in rows).items():
        failed = counts.failed + counts.errored
        seen[OutcomeCounts(passed=counts.passed, failed=failed)] += tests
        worst[OutcomeCounts(passed=counts.passed, failed=trials - counts.passed)] += tests
        best[OutcomeCounts(passed=trials - failed, failed=failed)] += tests
    return _RateBounds(
        seen=at_k(list(seen.items()), k), worst=at_k(list(worst.items()), k), best=at_k(list(best.items()), k)
    )


def least_rate(name: str, results: VariantResults, least: float, *, k: int = 1, stopped: bool = False) -> Check:
    """Check that pass^k, which for k = 1 is the pass rate, is at least `least`.

    The verdict must hold however the trials without a verdict would go. But if a stopping rule chose how many of the
    tests ran (`stopped`), an anytime-valid interval may decide.
    """
    seen, worst, best = _rate_bounds(results.values(), k)
    if seen is None or worst is None or best is None:
        return Check(name, UNKNOWN, value=None, threshold=least, note=f"no test has {count(k, 'trial')} with a verdict")
    check = Check(name, UNKNOWN, value=seen.every, threshold=least)
    if short_tests := len(results) - best.tests:
        return replace(check, note=f"{count(short_tests, 'test')} had fewer than {k} trials")

    errors = sum(counts_of(row).errored for row in results.values())
    errors_note = f"{count(errors, 'errored trial')} counted as failed" if errors else ""
    if worst.every >= least - _SLACK:
        return replace(check, verdict="pass", note=errors_note)
    if best.every < least - _SLACK:
        return replace(check, verdict="fail", note=errors_note)

    def worst_total(rows: Sequence[TestResults]) -> float | None:
        rate = _rate_bounds(rows, k).worst
        return None if rate is None else rate.every * rate.tests

    interval = _anytime_interval(results, worst_total) if stopped else None
    if interval is None:
        return replace(check, note="some trials have no verdict, and the check could pass or fail depending on them")
    return replace(check, verdict=_verdict_of_interval(interval, least), note=_STOPPED_NOTE, interval=interval)


def mean_within(
    name: str, results: VariantResults, measure: Measure, limit: float, *, is_maximum: bool, stopped: bool
) -> Check:
    """Check that a measure's mean is at least `limit`, or at most. Errors count as the least favourable value.

    As for a rate, an anytime-valid interval decides if a stopping rule chose how many of the tests ran (`stopped`).
    """
    measure = replace(measure, lower_is_better=is_maximum)
    tallies = [measure.tally(row) for row in results.values()]
    means = [tally.mean_if(measure.worst) for tally in tallies if tally.trials]
    if not any(tally.known for tally in tallies):
        return Check(name, UNKNOWN, value=None, threshold=limit, note=f"no trial has a value of {measure.name}")
    if measure.kind == "macro_f1":
        return _macro_f1_within(name, results, measure, limit)
    mean = measure.without_noise(statistics.fmean(means))
    check = Check(name, UNKNOWN, value=mean, threshold=limit)
    missing = sum(tally.missing for tally in tallies)
    if missing and not measure.is_bounded:
        return replace(check, note=_missing_without_scale(missing))

    if any(row.count("pending") for row in results.values()):
        interval = _anytime_interval_of_mean(results, measure) if stopped and measure.is_bounded else None
        if interval is None:
            return replace(check, note="some trials did not run, and the check could pass or fail depending on them")
        low, high = sorted(map(measure.gain, interval))
        verdict = _verdict_of_interval((low, high), measure.gain(limit))
        return replace(check, verdict=verdict, note=_STOPPED_NOTE, interval=interval)

    is_met = measure.gain(mean - limit) >= -_SLACK * measure.span
    note = f"{count(missing, 'errored trial')} counted as {figure(measure.worst)}" if missing else ""
    return replace(check, verdict="pass" if is_met else "fail", note=note)


def _macro_f1_within(name: str, results: VariantResults, measure: Measure, limit: float) -> Check:
    rows = list(results.values())
    value = macro_f1.with_errors_wrong(rows, measure)
    check = Check(name, UNKNOWN, value=value, threshold=limit)
    missing = sum(measure.tally(row).missing for row in rows)
    if any(row.count("pending") for row in rows) or (missing and measure.lower_is_better):
        return replace(check, note="some trials have no verdict, and the check could pass or fail depending on them")
    is_met = measure.gain(value - limit) >= -_SLACK
    note = f"{count(missing, 'errored trial')} counted as wrong" if missing else ""
    return replace(check, verdict="pass" if is_met else "fail", note=note)


def _missing_without_scale(trials: int) -> str:
    return (
        f"the value is missing for {count(trials, 'trial')}, and this score has no worst value that could be "
        "counted in its place"
    )


def _anytime_interval_of_mean(results: VariantResults, measure: Measure) -> tuple[float, float] | None:
    """An anytime-valid interval for the mean of a measure that has a scale. Every test must have the measure."""

    def total(rows: Sequence[TestResults]) -> float | None:
        tallies = [measure.tally(row) for row in rows]
        if not all(tally.trials for tally in tallies):
            return None
        return sum((tally.mean_if(measure.worst) - measure.lowest) / measure.span for tally in tallies)

    interval = _anytime_interval(results, total)
    if interval is None:
        return None
    low, high = (measure.lowest + end * measure.span for end in interval)
    return low, high


def _verdict_of_interval(interval: tuple[float, float], least: float) -> Verdict:
    low, high = interval
    if low >= least:
        return "pass"
    return "fail" if high < least else UNKNOWN


def _anytime_interval(
    results: VariantResults, total_of: Callable[[Sequence[TestResults]], float | None]
) -> tuple[float, float] | None:
    """An anytime-valid interval for a mean of values from 0 to 1, from the units in the order drawn.

    `total_of` gives the sum of a unit's values. If that is None for any unit, there is no interval.
    Each unit is scaled by the largest cluster, so that it is about the mean over tests however uneven the clusters are.
    """
    unit_sizes = Counter(row.unit for row in results.values()).values()
    largest = max(unit_sizes)
    draws = Counter[float]()
    for rows in units_in_drawn_order(results, baseline={}):
        total = total_of(rows)
        if total is None:
            return None
        draws[total / largest] += 1
    if not draws:
        return None
    low, high = sequential.rate_interval(draws)
    scale = largest / statistics.fmean(unit_sizes)
    return min(1.0, low * scale), min(1.0, high * scale)


def reaches(value: float, least: float) -> bool:
    """Whether a figure is at least a threshold, allowing for the noise of floating point."""
    return value >= least - _SLACK


def at_most(name: str, value: float | None, most: float, missing: str = "") -> Check:
    """Check that a count or a sum is at most `most`.

    `missing` describes any evidence that is lacking. That could only add to the value, so the check can still fail.
    """
    if value is not None and value > most + _SLACK:
        return Check(name, "fail", value=value, threshold=most)
    verdict: Verdict = UNKNOWN if missing or value is None else "pass"
    return Check(name, verdict, value=value, threshold=most, note=missing)


def largest_drop(difference: Difference, most: float, unfair: str, *, name: str = "max_drop") -> Check:
    """Check that the interval rules out a drop of more than `most` from the baseline: a non-inferiority test.

    `unfair` says why the two sides cannot be compared, if they cannot. The check's value and interval are those of the
    drop, which is how much worse the candidate is. Where lower is better, that is a rise.
    """
    measure = difference.measure
    if difference.delta is None or difference.interval is None:
        return Check(name, UNKNOWN, value=None, threshold=most, note="no test has a result on both sides")
    # Subtracting from 0 never gives -0.0, as negating does.
    least_drop, most_drop = sorted(0 - measure.gain(end) for end in difference.interval)
    check = Check(
        name, UNKNOWN, value=0 - measure.gain(difference.delta), threshold=most, interval=(least_drop, most_drop)
    )
    if unfair:
        return replace(check, note=unfair)
    basis = f"{count(difference.paired_tests, 'paired test')}, {difference.method}"
    if least_drop > most:
        return replace(
            check,
            verdict="fail",
            note=f"the confidence interval shows that the drop is larger than the limit ({basis})",
        )

    tallies = [(measure.tally(pair.baseline), measure.tally(pair.candidate)) for pair in difference.pairs]
    missing = sum(before.missing + after.missing for before, after in tallies)
    if missing and not measure.is_bounded:
        return replace(check, note=_missing_without_scale(missing))
    # An anytime-valid interval weighs clusters alike, and so could miss the collapse of a large one.
    drop_over_tests = statistics.fmean(
        measure.gain(before.mean_if(measure.best) - after.mean_if(measure.worst)) for before, after in tallies
    )
    possible_drop = most_drop if measure.kind == "macro_f1" else max(most_drop, drop_over_tests)
    if possible_drop < most:
        return replace(check, verdict="pass", note=basis)
    return replace(
        check,
        note=(
            f"the results do not rule out a drop of {figure(possible_drop, 3)} ({basis}); more tests would narrow the "
            "interval"
        ),
    )


def new_failures(guarded: Mapping[int, str], baseline: VariantResults, candidate: VariantResults) -> Check:
    """Check that no regression test has begun to fail. `guarded` has the present input hash of each, by its id."""
    name = "no_new_failures"
    if not guarded:
        how = "to mark a suite as one, call save_definition(kind='suite', spec={type: 'regression'})"
        note = f"no regression suite is in the run or linked to its agent; {how}"
        return Check(name, UNKNOWN, value=None, threshold=0, note=note)

    newly_failing = []
    still_failing = []
    incomplete = 0
    for test_id, input_hash in guarded.items():
        row = candidate.get(test_id)
        if row is None or row.input_hash != input_hash:
            incomplete += 1
            continue
        counts = counts_of(row)
        if counts.failed or counts.errored:
            if _is_new_failure(row, baseline):
                newly_failing.append(row)
                continue
            still_failing.append(row)
        if sum(counts) < len(row.trials):
            incomplete += 1

    if newly_failing:
        note = f"newly failing: {describe_tests(newly_failing)}"
        return Check(name, "fail", value=len(newly_failing), threshold=0, note=note)
    if incomplete:
        note = f"the run has no complete result for the current version of {count(incomplete, 'regression test')}"
        return Check(name, UNKNOWN, value=0, threshold=0, note=note)
    note = (
        f"these tests still fail, as they did in the baseline: {describe_tests(still_failing)}" if still_failing else ""
    )
    return Check(name, "pass", value=0, threshold=0, note=note)


def _is_new_failure(row: TestResults, baseline: VariantResults) -> bool:
    """Whether a test's failure is new. It is old only if the baseline shows it, under the same grading."""
    baseline_row = counterpart(baseline, row)
    if baseline_row is None or baseline_row.grading != row.grading:
        return True
    before = counts_of(baseline_row)
    if not before.failed:
        return True
    # A flaky test is worse than it was if it has stopped passing altogether, or has fallen beyond chance.
    before = errors_passing(before)
    after = errors_failing(counts_of(row))
    has_fallen = before.passed * after.failed > after.passed * before.failed
    return has_fallen and (not after.passed or fisher_p(before, after) < sequential.ALPHA)


def pinned_model(wanted: str | None, reported: Mapping[str | None, int]) -> Check:
    """Check that every trial used the wanted model. `reported` counts the trials by the name that the provider gave."""
    models = [model for model in reported if model]
    check = Check("pinned_model", UNKNOWN, value=clip(some(models), _MODEL_NAMES_CHARS) or None, threshold=wanted)
    if wanted is None:
        return replace(check, note="the agent's spec names no model, so set pinned_model to the model's name")
    # Providers report a name without the prefix that routes to them.
    accepted = (wanted, wanted.partition("/")[2])
    if any(model not in accepted for model in models):
        return replace(
            check,
            verdict="fail",
            note="the provider reported another model name; an alias does not match the dated name that it stands for",
        )
    unreported = sum(trials for model, trials in reported.items() if not model)
    if unreported or not models:
        return replace(check, note=f"no model was reported for {count(unreported, 'trial')}")
    return replace(check, verdict="pass")


def scored_tests(rows: Sequence[TestResults]) -> int:
    """The number of tests that have a passed or a failed trial."""
    return sum(1 for row in rows if counted_trials(counts_of(row)))
