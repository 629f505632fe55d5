"""Gathering the evidence on a grader: its verdicts in a run, their labels, and other runs of the same version."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from evalwright.analysis.review import labels, verdicts
from evalwright.analysis.review.agreement import RatingPair
from evalwright.analysis.review.corrected_rates import (
    MIN_TESTS,
    CannotEstimate,
    CorrectedEstimate,
    from_labels_alone,
    from_other_sample,
    from_own_sample,
)
from evalwright.analysis.review.labels import JudgedTrial
from evalwright.core.corrections import Correction, LabelSource, fingerprint
from evalwright.core.errors import Refusal, suggest
from evalwright.core.scores import IMPORTED
from evalwright.core.text import quote
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Grader
from evalwright.storage import blobs, plans, runs, transcripts
from evalwright.storage import trials as stored_trials
from evalwright.storage.queries import calibration
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

MAX_OTHER_RUNS = 5
_MAX_SEEN_SHARE = 0.05
"""How many outputs a sample may pass over because their verdicts were seen, as a share of its size."""
_SKEWED = "too many outputs were labelled after their verdict was seen, so the rest are not a random sample"

Versions = Mapping[str, Grader]
"""The graders that go by one name in a run, by hash. `imported` has none."""


@dataclass
class CalibrationEvidence:
    """One grader's verdicts in one run, with the labels that corrections give them."""

    run: Run
    grader: str
    versions: Versions
    trials: list[JudgedTrial] = field(default_factory=list)
    revised: bool = False
    """Whether some labels were made under another version, so this one may have been tuned to them."""

    @functools.cached_property
    def outputs(self) -> list[JudgedTrial]:
        """One trial for each distinct output."""
        return labels.distinct(self.trials)

    @functools.cached_property
    def pairs(self) -> list[RatingPair]:
        """The grader's verdict beside the label, for each labelled output."""
        return labels.pairs(self.outputs)

    @functools.cached_property
    def order(self) -> list[JudgedTrial]:
        """The trials in the random order in which they are offered for labelling."""
        return labels.random_order(self.trials)

    @functools.cached_property
    def sample(self) -> list[JudgedTrial]:
        """The labelled trials that make a random sample."""
        return labels.random_sample(self.order) if self.pairs else []

    @functools.cached_property
    def after_verdict(self) -> int:
        """How many outputs were labelled only by people who had seen the verdict."""
        return len({(trial.position, trial.output) for trial in self.trials if trial.after_verdict})

    @property
    def is_skewed(self) -> bool:
        """Whether its sample may hold too few of the grader's fails or passes, since people read the failures first.

        Only an estimate that weights the two verdicts apart can then use it.
        """
        return self.has_skewed_passes or self.after_verdict > _MAX_SEEN_SHARE * len(self.sample)

    @property
    def has_skewed_passes(self) -> bool:
        """Whether its sample may lack some kind of the grader's passes, such as those that another grader failed.

        No estimate can then use it, since those are the passes most likely to be wrong.
        """
        lost = {(trial.position, trial.output) for trial in self.trials if trial.after_verdict and trial.passed}
        return len(lost) > _MAX_SEEN_SHARE * sum(bool(trial.passed) for trial in self.sample)

    @property
    def lends(self) -> bool:
        """Whether its sample speaks for other runs. With labels from elsewhere, it may be a run of picked tests."""
        settings = self.run.settings
        if settings.reuse:
            return False
        transcript_ids = {trial.transcript_id for trial in self.trials if not settings.is_baseline(trial.variant)}
        return all(correction.transcript_id in transcript_ids for correction in _corrections_behind(self.sample))


@dataclass(frozen=True)
class PassRateEstimate:
    """One variant's pass rate under one grader: as judged, and corrected for the grader's errors."""

    judged: float | None
    corrected: CorrectedEstimate | None = None
    why_not: str = ""
    """Why there is no corrected rate, if there is none."""
    basis: CalibrationEvidence | None = None
    own_sample: bool = False
    """Whether the labels are a sample of this very variant's trials."""
    labels_alone: bool = False
    """Whether the judge's verdicts have no part in the estimate. `why_not` then says why."""


@dataclass(frozen=True)
class Calibration:
    """The evidence on a grader: from the run in question, and from other runs of the same version."""

    own: CalibrationEvidence
    others: list[CalibrationEvidence]

    def basis(self, enough: int) -> CalibrationEvidence:
        """The run's own labels if it has this many, or else the run with the most."""
        if len(self.own.pairs) >= enough:
            return self.own
        return max([self.own, *self.others], key=lambda evidence: len(evidence.pairs))

    def estimate(self, variant: int) -> PassRateEstimate:
        """Correct a variant's pass rate by its own sample if that will do, and otherwise by the widest one.

        If neither will, its own sample's labels give the rate without the judge.
        """
        judged = labels.judged_rate(trial for trial in self.own.trials if trial.variant == variant)
        if judged is None:
            return PassRateEstimate(None, why_not="the judge gave no verdict here")

        why_not = None
        own_sample = labels.pairs(trial for trial in self.own.sample if trial.variant == variant)
        if _count_tests(own_sample) >= MIN_TESTS and not self.own.has_skewed_passes:
            try:
                corrected = from_own_sample(judged, own_sample)
                return PassRateEstimate(judged.value, corrected, basis=self.own, own_sample=True)
            except CannotEstimate as reason:
                why_not = str(reason)

        widest = self._with_widest_sample()
        if widest is None:
            return PassRateEstimate(judged.value, why_not=_SKEWED)
        try:
            corrected = from_other_sample(judged, labels.pairs(widest.sample))
            return PassRateEstimate(judged.value, corrected, basis=widest)
        except CannotEstimate as reason:
            if why_not is None:
                return PassRateEstimate(judged.value, why_not=str(reason))
        if self.own.is_skewed:
            return PassRateEstimate(judged.value, why_not=_SKEWED)
        labelled = from_labels_alone(own_sample)
        return PassRateEstimate(judged.value, labelled, why_not, basis=self.own, own_sample=True, labels_alone=True)

    def _with_widest_sample(self) -> CalibrationEvidence | None:
        lent = [evidence for evidence in self.others if evidence.lends]
        usable = [evidence for evidence in [self.own, *lent] if not evidence.is_skewed]
        return max(usable, key=lambda evidence: _count_tests(labels.pairs(evidence.sample)), default=None)


def _count_tests(pairs: Iterable[RatingPair]) -> int:
    return len({pair.test for pair in pairs})


def _corrections_behind(trials: Iterable[JudgedTrial]) -> Iterator[Correction]:
    """The corrections that these trials' labels were made from."""
    for trial in trials:
        if trial.label:
            yield from trial.label.marks


async def graders_of(tx: Tx, run: Run) -> dict[str, dict[str, Grader]]:
    """A run's graders by name, and then by hash, since tests may give one name to different graders."""
    by_name: dict[str, dict[str, Grader]] = {}
    gradings = await blobs.get(tx, await plans.gradings(tx, run))
    for content in gradings.values():
        for frozen, grader in Grading.load(content).graders:
            by_name.setdefault(frozen.name, {})[frozen.hash] = grader
    return by_name


async def find_grader(tx: Tx, run: Run, selector: str) -> tuple[str, Versions]:
    """The exact name and the versions of a run's grader. The selector's case matters only if it is ambiguous."""
    known = await graders_of(tx, run)
    if await plans.has_imported_verdicts(tx, run):
        known[IMPORTED] = {}
    names = [selector] if selector in known else [name for name in known if name.casefold() == selector.casefold()]
    if len(names) != 1:
        raise Refusal(f"{run.ref} has no grader {quote(selector)}. {suggest(selector, known)}")
    return names[0], known[names[0]]


async def calibrate(tx: Tx, run: Run, grader: str, versions: Versions, source: LabelSource) -> Calibration:
    """Gather the evidence on a grader, from this run and from the latest others that have labels."""
    own = await _evidence(tx, run, grader=grader, versions=versions, source=source)
    others = []
    for ref, name in await calibration.labelled_runs(tx, run, versions, MAX_OTHER_RUNS):
        other = await _evidence(tx, await runs.get(tx, ref), grader=name, versions=versions, source=source)
        # Where tests have criteria of their own, labels on some of them say nothing of the rest.
        if other.pairs and {trial.grader_hash for trial in other.trials} == set(versions):
            others.append(other)
    return Calibration(own, others)


async def calibrate_judges(tx: Tx, run: Run, names: Iterable[str]) -> dict[str, Calibration]:
    """The calibration against people's labels of each of these judges that may have any, by its name."""
    graders = await graders_of(tx, run) if await calibration.any_labels(tx) else {}
    return {
        name: await calibrate(tx, run, name, graders[name], source="human")
        for name in names
        if name in graders and await may_have_labels(tx, run, graders[name])
    }


async def may_have_labels(tx: Tx, run: Run, versions: Versions) -> bool:
    """A quick test of whether `calibrate` could find any labels. It does not read the run's scores."""
    return bool(await calibration.labelled_runs(tx, run, versions, 1) or await calibration.labelled_tests(tx, run))


async def _evidence(tx: Tx, run: Run, grader: str, versions: Versions, source: LabelSource) -> CalibrationEvidence:
    trials = await calibration.judged(tx, run, grader)
    if versions:
        trials = [trial for trial in trials if trial.grader_hash in versions]
    for trial, on_output in await _corrections_on_outputs(tx, run, trials):
        aspect = versions[trial.grader_hash].aspect() if versions else None
        relevant = [
            correction
            for correction in on_output.values()
            if correction.scope != "grader" or correction.is_about(grader, trial.grader_hash, [trial.grader_hash])
        ]
        if relevant and grader in run.settings.pairwise:
            _, baseline = await stored_trials.baseline_of(tx, run, trial.position, trial.repetition)
            relevant = verdicts.against(relevant, baseline)
        label_of = functools.partial(labels.label_of, aspect=aspect, source=source, decides_alone=trial.decides_alone)
        trial.label = label_of(labels.as_given_blind(relevant))
        trial.after_verdict = trial.label is None and label_of(relevant) is not None

    revised = False
    if versions:
        used_ids = {correction.id for correction in _corrections_behind(trials)}
        hashes_then = await calibration.versions_when_labelled(tx, used_ids, grader)
        revised = any(grader_hash not in versions for grader_hash in hashes_then)
    return CalibrationEvidence(run, grader, versions, trials=trials, revised=revised)


async def _corrections_on_outputs(
    tx: Tx, run: Run, trials: list[JudgedTrial]
) -> list[tuple[JudgedTrial, dict[int, Correction]]]:
    """The trials of tests that have corrections, each with those on its output, by id. It sets their `output`."""
    keys = await calibration.labelled_tests(tx, run)
    trials = [trial for trial in trials if trial.position in keys]
    by_test = await corrections.for_trials(tx, [(keys[trial.position], trial.transcript_id) for trial in trials])
    by_output: dict[tuple[int, str | int], dict[int, Correction]] = {}
    for trial, of_test in zip(trials, by_test, strict=True):
        trial.output = await _output(tx, trial)
        on_output = by_output.setdefault((trial.position, trial.output), {})
        for correction in of_test:
            if correction.transcript_id == trial.transcript_id or correction.fingerprint == trial.output:
                on_output[correction.id] = correction
    return [(trial, by_output[trial.position, trial.output]) for trial in trials]


async def _output(tx: Tx, trial: JudgedTrial) -> str | int:
    """What identifies a trial's output: its fingerprint, or else its transcript's id."""
    return fingerprint(await transcripts.get(tx, trial.transcript_id)) or trial.transcript_id


def scales(versions: Versions) -> set[tuple[float, float]]:
    """The lowest and the highest rating of each scale that these graders use."""
    rating_scales = (judge.rating_scale() for judge in versions.values() if judge)
    return {(scale.lowest, scale.highest) for scale in rating_scales if scale}


async def to_label(tx: Tx, evidence: CalibrationEvidence, count: int) -> tuple[list[JudgedTrial], list[JudgedTrial]]:
    """The next trials of the random sample, and up to half as many picked ones. No two have the same output."""
    if not count:
        return [], []
    seen: set[tuple[int, str | int]] = set()

    async def first_unseen(candidates: Iterable[JudgedTrial], most: int) -> list[JudgedTrial]:
        chosen: list[JudgedTrial] = []
        for trial in itertools.takewhile(lambda _: len(chosen) < most, candidates):
            key = (trial.position, await _output(tx, trial))
            if key not in seen:
                seen.add(key)
                chosen.append(trial)
        return chosen

    drawn = await first_unseen((trial for trial in evidence.order if not trial.label), count)
    doubtful = await calibration.contested(tx, evidence.run, evidence.grader)
    for trial in evidence.order:
        if _is_borderline(trial, evidence.versions.get(trial.grader_hash)):
            doubtful.add(trial.number)
    picked = await first_unseen(labels.informative(evidence.order, doubtful), count // 2)
    return drawn, labels.shuffled(picked)


def _is_borderline(trial: JudgedTrial, judge: Grader | None) -> bool:
    """Whether the rating is the pass mark, or the step below it."""
    scale = judge.rating_scale() if judge else None
    if trial.rating is None or scale is None:
        return False
    return -1 <= trial.rating - scale.pass_mark < 1
