"""A grader's own verdicts beside their labels: what is a label, which are a random sample, and what to label next."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evalwright.analysis.review.agreement import Proportion, RatingPair
from evalwright.analysis.review.verdicts import majority
from evalwright.analysis.scorecards import rate_of
from evalwright.analysis.variant_results import TestResults, TrialOutcome, visible
from evalwright.core.corrections import Correction, LabelSource, in_force
from evalwright.core.scores import Aspect

KEPT_ASIDE = 0.3
"""The fraction of tests that is kept aside from the tuning of a judge."""
_HASH_BYTES = 6


@dataclass(frozen=True)
class Label:
    """The verdict that corrections give an output, against which a grader is measured."""

    marks: list[Correction]
    """One correction for each author."""

    @property
    def passed(self) -> bool | None:
        """The weighted majority, or None if the authors cancel out."""
        return majority(self.marks)

    @property
    def rating(self) -> float | None:
        """The weighted mean of the authors' ratings, if any gave one."""
        ratings = [correction.rating for correction in self.marks if correction.rating is not None]
        weights = [correction.weight for correction in self.marks if correction.rating is not None]
        return fmean(ratings, weights) if ratings else None


@dataclass(slots=True)
class JudgedTrial:
    """One trial, as one grader saw it before any correction."""

    number: int
    variant: int
    repetition: int
    position: int
    test: str
    holdout: bool
    version_id: int
    transcript_id: int
    grader_hash: str
    passed: bool | None
    """The grader's verdict, or None if it errored."""
    rating: float | None
    decides_alone: bool
    """Whether this grader alone decides the trial, so that a verdict on the trial is one on the grader too."""
    offered: bool
    """Whether it was suggested for labelling, as part of a random sample."""
    output: str | int = 0
    """A key that is equal for identical outputs of a test. It is only set where there is a label."""
    label: Label | None = None
    cluster: str | None = None
    after_verdict: bool = False
    """Whether it has no label only because those who labelled it had seen the verdict."""

    @property
    def kept_aside(self) -> bool:
        """Whether its test is kept aside from the tuning of a judge, as held-out tests and a fixed share of others are.

        That goes by the last part of the test's name, which a promoted copy keeps.
        """
        return self.holdout or _stable_random("aside", self.test.rpartition("/")[2]) < KEPT_ASIDE

    @property
    def truth(self) -> bool | None:
        """The label's verdict, if there is one."""
        return self.label.passed if self.label else None


def _stable_random(*key: object) -> float:
    """A number from 0 to 1 that looks random, but is always the same for this key."""
    hashed = hashlib.sha256(repr(key).encode()).digest()[:_HASH_BYTES]
    return int.from_bytes(hashed) / (1 << 8 * _HASH_BYTES)


def label_of(
    corrections: Iterable[Correction], aspect: Aspect | None, source: LabelSource, *, decides_alone: bool
) -> Label | None:
    """The label of one grader's verdict, from each author's most specific correction of what it judged.

    The caller must have left out the corrections of other graders.
    """
    eligible = [item for item in in_force(list(corrections)) if item.source == source and item.weight]
    # The more specific scopes come later, and so replace the others.
    scopes = ("trial", aspect, "grader") if decides_alone else ("grader",)
    by_author: dict[str, Correction] = {}
    for scope in scopes:
        for correction in eligible:
            if correction.scope == scope and not _only_broke_no_rule(correction):
                by_author[correction.by] = correction
    return Label(list(by_author.values())) if by_author else None


def as_given_blind(corrections: Iterable[Correction]) -> list[Correction]:
    """The corrections in force, without what their authors said after seeing the verdict.

    One that was changed after that gives way to its author's last blind answer. People change the labels that
    disagree with the judge, so leaving those out would flatter it as much as counting the change.
    """
    oldest_first = sorted(corrections, key=lambda item: item.id)
    last_blind = {
        _author_and_subject(item): item
        for item in oldest_first
        if not item.after_verdict and item.verdict != "withdrawn"
    }
    standing = in_force(oldest_first)
    blind = (last_blind.get(_author_and_subject(item)) if item.after_verdict else item for item in standing)
    return [item for item in blind if item]


def _author_and_subject(correction: Correction) -> tuple[str, str, str, str | None]:
    return correction.by, correction.source, correction.scope, correction.grader


def _only_broke_no_rule(correction: Correction) -> bool:
    """Whether a pass only means that the calls broke no stated rule, which does not show that they were right."""
    return correction.scope == "tools" and correction.inferred and correction.verdict == "pass"


def distinct(trials: Iterable[JudgedTrial]) -> list[JudgedTrial]:
    """The labelled trials, one for each different output of a test: the first on which the grader gave a verdict."""
    labelled = [trial for trial in trials if trial.label]
    labelled.sort(key=lambda trial: (trial.passed is None, trial.number))
    first: dict[tuple[int, str | int], JudgedTrial] = {}
    for trial in labelled:
        first.setdefault((trial.position, trial.output), trial)
    return list(first.values())


def pairs(trials: Iterable[JudgedTrial]) -> list[RatingPair]:
    """The label's and the grader's verdict, for each trial that has both."""
    rating_pairs = []
    for trial in trials:
        truth = trial.truth
        if truth is not None and trial.passed is not None:
            rating_pairs.append(RatingPair(test=trial.position, label=truth, judge=trial.passed, cluster=trial.cluster))
    return rating_pairs


def judged_rate(trials: Iterable[JudgedTrial]) -> Proportion | None:
    """The pass rate by the grader's own verdicts, or None if it gave none."""
    rows: dict[int, TestResults] = {}
    for trial in trials:
        if trial.passed is not None:
            row = rows.setdefault(trial.position, TestResults(trial.position, trial.test, cluster=trial.cluster))
            row.trials.append(TrialOutcome(trial.number, trial.repetition, "passed" if trial.passed else "failed"))
    rate = rate_of(list(rows.values()))
    return Proportion(rate.value, rate.effective_size) if rate else None


def random_order(trials: Iterable[JudgedTrial]) -> list[JudgedTrial]:
    """The order in which trials are offered for a random sample: one of each visible test, then a second, and so on.

    It is blind to verdicts, and the same after a rescore. It passes over trials that were not labelled blind.
    """
    by_test: dict[str, list[JudgedTrial]] = {}
    for trial in visible(trials):
        if trial.passed is not None:
            by_test.setdefault(trial.test, []).append(trial)
    for test_trials in by_test.values():
        test_trials.sort(key=lambda trial: _stable_random("trial", trial.test, trial.variant, trial.repetition))
    tests = sorted(by_test, key=lambda test: _stable_random("test", test))
    rounds = itertools.zip_longest(*(by_test[test] for test in tests))
    return [trial for trial in itertools.chain.from_iterable(rounds) if trial is not None and not trial.after_verdict]


def random_sample(order: Sequence[JudgedTrial]) -> list[JudgedTrial]:
    """The labelled trials that nobody chose, from the trials in `random_order`.

    Of those offered, only the unbroken start of the order counts. People skip the hard ones, or label just
    the judge's mistakes, and what is left is then no random sample. A variant that is labelled throughout counts too,
    and so does a trial whose author says that it was drawn at random.
    """
    start = list(itertools.takewhile(lambda trial: trial.label, order))
    while start and not start[-1].offered:
        start.pop()
    drawn = {trial.number for trial in start}
    incomplete_variants = {trial.variant for trial in order if not trial.label}

    def is_random(trial: JudgedTrial) -> bool:
        return trial.number in drawn or trial.variant not in incomplete_variants or _declared_random(trial)

    return [trial for trial in order if is_random(trial)]


def _declared_random(trial: JudgedTrial) -> bool:
    if trial.label is None or trial.offered:
        return False
    return any(item.drawn == "random" and item.transcript_id == trial.transcript_id for item in trial.label.marks)


def informative(order: Sequence[JudgedTrial], doubtful: Collection[int]) -> list[JudgedTrial]:
    """Unlabelled trials, the most worth a label first.

    First come those whose numbers are in `doubtful`, and then those whose test got both verdicts from one variant.
    Among equals, passes and fails take turns, so the rarer is not missed.
    """
    verdicts = {(trial.position, trial.variant, trial.passed) for trial in order}
    # From the end of the order, which the random sample reaches last.
    unlabelled = [trial for trial in reversed(order) if not trial.label and not trial.kept_aside]
    turns: Counter[tuple[bool, bool, bool | None]] = Counter()
    sort_keys = {}
    for trial in unlabelled:
        is_doubtful = trial.number in doubtful
        is_flaky = (trial.position, trial.variant, not trial.passed) in verdicts
        group = (is_doubtful, is_flaky, trial.passed)
        turns[group] += 1
        sort_keys[trial.number] = (not is_doubtful, not is_flaky, turns[group])
    return sorted(unlabelled, key=lambda trial: sort_keys[trial.number])


def shuffled(trials: Iterable[JudgedTrial]) -> list[JudgedTrial]:
    """The trials in a fixed order that says nothing of their verdicts."""
    return sorted(trials, key=lambda trial: _stable_random("shown", trial.test, trial.number))
