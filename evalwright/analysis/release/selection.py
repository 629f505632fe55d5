"""Allowing for results that were chosen by their outcome, and so are no sample.

Each bias is a number of results that may have tilted a comparison toward one side. The interval is widened as if all of
them had, so a verdict stands only if the bias cannot explain it.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from evalwright.analysis.inference.sequential import ALPHA
from evalwright.analysis.measures import PASS_RATE, Measure, merge_by_name
from evalwright.analysis.release.comparison import Compare, Difference, counterpart
from evalwright.analysis.variant_results import TestResults, TrialOutcome, VariantResults
from evalwright.core.scores import Outcome

Cause = Literal["chosen_tests", "promoted", "unfinished", "one_sided_review"]
Role = Literal["baseline", "candidate"]

_OTHER: dict[Role, Role] = {"baseline": "candidate", "candidate": "baseline"}


class Origin(NamedTuple):
    """A variant of the run that made some of a side's transcripts, with all of its results."""

    run_id: int
    results: VariantResults
    is_in_random_order: bool
    scores: Sequence[Measure] = ()
    """The scores whose values the results have. They are needed only if some of its tests are not compared."""
    is_imported: bool = False

    def may_precede(self, other: "Origin") -> bool:
        """Whether its results may have been there before the other's. Files can be imported in any order."""
        if self.is_imported and other.is_imported:
            return self.run_id != other.run_id
        return self.run_id < other.run_id


@dataclass(frozen=True)
class SourcedResults:
    """One side's results, and where they came from."""

    results: VariantResults
    origins: Sequence[Origin] = ()
    """The oldest comes first."""
    uncorrected: Mapping[int, Outcome] = field(default_factory=dict)
    """What the graders made of each trial that has a correction, by the trial's number."""
    promoted: frozenset[int] = frozenset()
    """The numbers of the trials that are recordings which a reviewer picked."""
    corrected_scores: Mapping[Measure, Mapping[int, float]] = field(default_factory=dict)
    """How much corrections improved each score, as a share of its scale, by the trial's number."""


class Bias(NamedTuple):
    """Some tests or trials that may have tilted a comparison."""

    cause: Cause
    side: Role
    """The side whose results were chosen."""
    favours: Role | None
    """None if it could be either."""
    results: float
    among: int
    """How many tests or trials were compared."""
    score: Measure | None = None
    """The one score that it tilts. None if the choice was by verdicts, which can tilt any."""

    @property
    def share(self) -> float:
        """How far it can move a difference, as a share of the scale."""
        return self.results / self.among

    def tilts(self, measure: Measure) -> bool:
        if self.score:
            is_of_same_labels = measure.kind == "macro_f1" and self.score.grader == measure.grader
            return self.score.name == measure.name or is_of_same_labels
        # Verdicts and scores are what people choose by, and they say little of a cost or a latency.
        return measure.kind != "resource" or self.cause == "unfinished"

    def size(self, measure: Measure) -> float:
        """How far it can move a difference in this measure."""
        if measure.kind == "macro_f1":
            # A few tests can be a whole class.
            return 2 * measure.span
        if self.score and not measure.is_bounded:
            # The tests that were left out may have had more extreme values than those compared.
            return self.share * max(measure.span, self.score.span)
        return self.share * measure.span


@dataclass(frozen=True)
class Selection:
    """All the ways in which the two sides of a comparison were chosen."""

    biases: Sequence[Bias] = ()
    tries: int = 1
    """How many candidates were tried on this baseline, of which this one may be the luckiest."""

    def allowed_for(self, compare: Compare) -> Compare:
        """The comparison, made to give no verdict that the selection could explain."""

        def compare_with_allowance(baseline: VariantResults, candidate: VariantResults, measure: Measure) -> Difference:
            return self._allow_for_tries(self._allow_for_biases(compare(baseline, candidate, measure)))

        return compare_with_allowance

    def _allow_for_biases(self, difference: Difference) -> Difference:
        measure = difference.measure
        biases = [bias for bias in self.biases if bias.tilts(measure)]
        if not biases or difference.interval is None:
            return difference
        least_gain, most_gain = sorted(measure.gain(end) for end in difference.interval)
        least_gain -= sum(bias.size(measure) for bias in biases if bias.favours != "baseline")
        most_gain += sum(bias.size(measure) for bias in biases if bias.favours != "candidate")
        if measure.is_bounded:
            least_gain = max(least_gain, -measure.span)
            most_gain = min(most_gain, measure.span)
        widened = replace(difference, interval=_as_changes(least_gain, most_gain, measure))
        if difference.verdict == "undecided" or not least_gain <= 0 <= most_gain:
            return widened
        return replace(widened, verdict="undecided", p_value=1.0, settled_after=None, withheld_for="bias")

    def _allow_for_tries(self, difference: Difference) -> Difference:
        """Bonferroni's correction, for a gain only: nobody picks the worst of their tries."""
        if difference.verdict != "better" or difference.p_value is None or difference.interval is None:
            return difference
        p_value = min(1.0, difference.p_value * self.tries)
        if p_value < ALPHA:
            return difference
        most_gain = max(difference.measure.gain(end) for end in difference.interval)
        interval = _as_changes(0.0, most_gain, difference.measure)
        return replace(difference, verdict="undecided", interval=interval, p_value=p_value, withheld_for="tries")


def _as_changes(least_gain: float, most_gain: float, measure: Measure) -> tuple[float, float]:
    low, high = sorted((measure.gain(least_gain), measure.gain(most_gain)))
    return low, high


def find_biases(baseline: SourcedResults, candidate: SourcedResults) -> list[Bias]:
    """What may have tilted the comparison of two sides."""
    sides: dict[Role, SourcedResults] = {"baseline": baseline, "candidate": candidate}
    paired = {
        row.id
        for row in candidate.results.values()
        if _has_ended_trial(row) and _has_ended_trial(counterpart(baseline.results, row))
    }
    if not paired:
        return []
    biases: list[Bias] = []
    for role, side in sides.items():
        other = sides[_OTHER[role]]
        biases += _chosen_tests(role, side, other, paired)
        biases += _promoted(role, side, paired)
        biases += _one_sided_review(role, side, other, paired)
        biases += _one_sided_review_of_scores(role, side, other, paired)
    unfinished = {role: _not_run(side, sides[_OTHER[role]]) for role, side in sides.items()}
    if tests := unfinished["baseline"] | unfinished["candidate"]:
        role = "candidate" if unfinished["candidate"] else "baseline"
        biases.append(Bias("unfinished", role, None, len(tests), len(paired)))
    return biases


def _has_ended_trial(row: TestResults | None) -> bool:
    return row is not None and any(trial.outcome != "pending" for trial in row.trials)


def _chosen_tests(role: Role, side: SourcedResults, other: SourcedResults, paired: set[int]) -> Iterator[Bias]:
    """The bias from comparing only those tests of an earlier run in which it happened to do badly, or well.

    Nothing records why a caller named the tests, so it is read from their results in that run.
    """
    if not other.origins:
        return
    # The other side's tests can have been chosen only by results that were there before it ran.
    earlier = [origin for origin in side.origins if origin.may_precede(other.origins[0])]
    rows = [row for origin in earlier for row in origin.results.values()]
    compared = [row for row in rows if row.id in paired]
    left_out = [row for row in rows if row.id not in other.results]

    def bias_in(measure: Measure) -> Bias | None:
        choice = _choice_by(measure, compared, left_out)
        if choice is None:
            return None
        favoured = _OTHER[role] if choice.did_badly else role
        score = None if measure == PASS_RATE else measure
        return Bias("chosen_tests", role, favoured, choice.in_doubt, len(paired), score)

    if by_verdicts := bias_in(PASS_RATE):
        yield by_verdicts
        return
    scores = merge_by_name(score for origin in earlier for score in origin.scores)
    yield from filter(None, map(bias_in, scores.values()))


class _Choice(NamedTuple):
    """How the compared tests stood out from the others of their run."""

    did_badly: bool
    in_doubt: float
    """How much the others could lose if those did badly, or else gain, as a multiple of the measure's scale."""


def _choice_by(measure: Measure, compared: list[TestResults], left_out: list[TestResults]) -> _Choice | None:
    """None unless the two groups of tests differ in this measure beyond chance."""
    taken = _gains(measure, compared)
    left = _gains(measure, left_out)
    if not taken or not left:
        return None
    if measure == PASS_RATE:
        did_badly, p_value = _failures_differ(taken, left)
        worst, best = 0.0, 1.0
    else:
        did_badly, p_value = _ranks_differ(taken, left)
        worst, best = min(*taken, *left), max(*taken, *left)
    if not p_value < ALPHA:
        return None
    extreme = worst if did_badly else best
    in_doubt = math.fsum(abs(value - extreme) for value in left) / measure.span
    # That amount is itself a matter of chance, so it gets a margin of two standard deviations.
    return _Choice(did_badly, in_doubt + 2 * math.sqrt(in_doubt))


def _gains(measure: Measure, rows: list[TestResults]) -> list[float]:
    """The means of the tests that have one, signed so that higher is better."""
    means = (measure.tally(row).mean for row in rows)
    return [measure.gain(mean) for mean in means if mean is not None]


def _ranks_differ(compared: list[float], left_out: list[float]) -> tuple[bool, float]:
    """Whether the compared tests rank lower, and the p-value of Mann and Whitney's test of that."""
    from scipy.stats import mannwhitneyu

    result = mannwhitneyu(compared, left_out)
    return bool(result.statistic < len(compared) * len(left_out) / 2), float(result.pvalue)


def _failures_differ(compared: list[float], left_out: list[float]) -> tuple[bool, float]:
    """Whether more of the compared tests had a failure, and the p-value of Fisher's exact test of that."""
    from scipy.stats import fisher_exact

    table = [[sum(rate < 1 for rate in rates), sum(rate == 1 for rate in rates)] for rates in (compared, left_out)]
    has_more = table[0][0] / len(compared) > table[1][0] / len(left_out)
    return has_more, float(fisher_exact(table).pvalue)


def _promoted(role: Role, side: SourcedResults, paired: set[int]) -> Iterator[Bias]:
    """The bias from recordings that became tests because they had failed."""
    if not side.promoted:
        return
    trials = _trials_of(side, paired)
    if failures := sum(trial.outcome == "failed" and trial.number in side.promoted for trial in trials):
        yield Bias("promoted", role, _OTHER[role], failures, len(trials))


def _not_run(side: SourcedResults, other: SourcedResults) -> set[int]:
    """The other side's tests that this one did not get to, but for those that a random order left to the end."""
    pending = _pending(side.results)
    for origin in side.origins:
        pending |= _pending(origin.results) - side.results.keys()
    for origin in (*side.origins, *other.origins):
        if origin.is_in_random_order:
            pending -= _pending(origin.results)
    return pending & other.results.keys()


def _pending(results: VariantResults) -> set[int]:
    return {row.id for row in results.values() if not _has_ended_trial(row)}


class _Review(NamedTuple):
    """How far the trials to which the graders gave one outcome were reviewed."""

    trials: int
    reviewed: int
    overruled: int

    @classmethod
    def of(cls, side: SourcedResults, paired: set[int], outcome: Outcome) -> "_Review":
        uncorrected = side.uncorrected
        all_trials = _trials_of(side, paired)
        trials = [trial for trial in all_trials if uncorrected.get(trial.number, trial.outcome) == outcome]
        reviewed = [trial for trial in trials if trial.number in uncorrected]
        return cls(len(trials), len(reviewed), sum(trial.outcome != outcome for trial in reviewed))

    @property
    def coverage(self) -> float:
        return self.reviewed / self.trials if self.trials else 1.0


def _one_sided_review(role: Role, side: SourcedResults, other: SourcedResults, paired: set[int]) -> Iterator[Bias]:
    """The bias from overruling one side's failures, or its passes, while fewer of the other's were looked at."""
    if not side.uncorrected:
        return
    trials = len(_trials_of(side, paired))
    favoured_by_outcome: dict[Outcome, Role] = {"failed": role, "passed": _OTHER[role]}
    for outcome, favoured in favoured_by_outcome.items():
        review = _Review.of(side, paired, outcome)
        other_coverage = _Review.of(other, paired, outcome).coverage
        if review.overruled and other_coverage < review.coverage:
            unmatched = review.overruled * (1 - other_coverage / review.coverage)
            yield Bias("one_sided_review", role, favoured, unmatched, trials)


def _one_sided_review_of_scores(
    role: Role, side: SourcedResults, other: SourcedResults, paired: set[int]
) -> Iterator[Bias]:
    """The bias from corrections that moved a score but left the trial's outcome alone, as a new rating can."""
    if not side.corrected_scores:
        return
    coverage = _share_reviewed(side, paired)
    other_coverage = _share_reviewed(other, paired)
    if other_coverage >= coverage:
        return
    trials = _trials_of(side, paired)
    not_overruled = [trial.number for trial in trials if side.uncorrected.get(trial.number) == trial.outcome]
    for score, gains in side.corrected_scores.items():
        if gain := math.fsum(gains.get(number, 0.0) for number in not_overruled):
            unmatched = abs(gain) * (1 - other_coverage / coverage)
            yield Bias("one_sided_review", role, role if gain > 0 else _OTHER[role], unmatched, len(trials), score)


def _share_reviewed(side: SourcedResults, paired: set[int]) -> float:
    return statistics.fmean(trial.number in side.uncorrected for trial in _trials_of(side, paired))


def _trials_of(side: SourcedResults, paired: set[int]) -> list[TrialOutcome]:
    return [trial for test_id in paired for trial in side.results[test_id].trials]


def gains_from_corrections(score: Measure, uncorrected: VariantResults, corrected: VariantResults) -> dict[int, float]:
    """How much corrections improved a score, as a share of its scale, in each trial in which they changed it."""
    gains = {}
    for test_id, row in corrected.items():
        for old, new in zip(uncorrected[test_id].trials, row.trials, strict=True):
            before, after = (score.value(trial) if score.applies_to(trial) else None for trial in (old, new))
            if before is not None and after is not None and before != after:
                gains[new.number] = score.gain(after - before) / score.span
    return gains
