"""How far a person is with labelling a run, and how far that is toward what calibration needs."""

from collections.abc import Sequence
from typing import Any

from evalwright.analysis.review import labels, verdicts
from evalwright.analysis.review.corrected_rates import MIN_TESTS
from evalwright.core.corrections import Correction
from evalwright.engine.review.calibration import calibrate, find_grader
from evalwright.storage import definitions, runs, transcripts, trials
from evalwright.storage.queries import calibration
from evalwright.storage.review import corrections
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.storage.trials import TrialRow
from evalwright.tools.run.judge_summary import CALIBRATED_KAPPA, judge_view
from evalwright.web.labelled_trials import own_label


async def variants_to_label(tx: Tx, run: Run, grader: str | None) -> list[int]:
    """The variants whose trials can be labelled. A pairwise judge has no verdict on the baseline."""
    count = len(await runs.variants(tx, run))
    return run.settings.candidate_numbers(count) if grader in run.settings.pairwise else list(range(count))


async def own_labels(
    tx: Tx, run: Run, rows: Sequence[TrialRow], *, by: str, grader: str | None
) -> dict[int, Correction]:
    """A person's labels of these trials, or of identical outputs, by trial number."""
    tests = await definitions.by_version_ids(tx, [trial.version_id for trial in rows])
    keys = [(CorrectionKeys.of(test), trial.transcript_id) for trial, test in zip(rows, tests, strict=True)]
    by_number = {}
    for trial, of_test in zip(rows, await corrections.for_trials(tx, keys), strict=True):
        by_person = [item for item in of_test if item.by == by]
        if not by_person or trial.transcript_id is None:
            continue
        transcript = await transcripts.get(tx, trial.transcript_id)
        of_output = verdicts.concerning(by_person, transcript, trial.transcript_id)
        if grader in run.settings.pairwise:
            _, baseline = await trials.baseline_of(tx, run, trial.position, trial.repetition)
            of_output = verdicts.against(of_output, baseline)
        if label := own_label(of_output, by, grader):
            by_number[trial.number] = label
    return by_number


async def labels_in_run(tx: Tx, run: Run, *, by: str, grader: str | None) -> dict[int, Correction]:
    """`own_labels` of all of a run's trials."""
    positions = await calibration.labelled_tests(tx, run) if await calibration.any_labels(tx) else {}
    numbers = await trials.numbers_of_tests(tx, run, positions, await variants_to_label(tx, run, grader))
    return await own_labels(tx, run, await trials.by_numbers(tx, run, numbers), by=by, grader=grader)


async def where_to_go_on(tx: Tx, run: Run, labelled: dict[int, Correction], grader: str | None) -> int | None:
    """The number of the first trial without a label after the one labelled last, or else of the first of all."""
    variants = await variants_to_label(tx, run, grader)
    labelled_last = max(labelled, key=lambda number: (labelled[number].id, -number), default=0)
    for after in (labelled_last, 0):
        # One more than there are labels must include a trial without one.
        rows = await trials.in_order(tx, run, variants, after=after, limit=len(labelled) + 1, holdout=False)
        if unlabelled := [trial.number for trial in rows if trial.number not in labelled]:
            return unlabelled[0]
    return labelled_last or None


async def calibration_progress(tx: Tx, run: Run, grader: str) -> dict[str, Any]:
    """How many blind labels a judge has in this run, from anyone, and how many it needs.

    How well it agrees is held back until there are enough, since a few figures would give single verdicts away.
    """
    name, versions = await find_grader(tx, run, grader)
    found = await calibrate(tx, run, name, versions, "human")
    own = found.own
    sample = labels.pairs(own.sample)
    progress: dict[str, Any] = {
        "needed": MIN_TESTS,
        "labels": len(own.pairs),
        "sampled_tests": len({pair.test for pair in sample}),
        "after_verdict": own.after_verdict,
    }
    if len(own.pairs) >= MIN_TESTS:
        view = await judge_view(tx, found, run.settings.first_candidate)
        progress["judge"] = view.model_dump(include={"status", "agreement", "kappa"})
        progress["kappa_needed"] = CALIBRATED_KAPPA
    return progress
