"""Reading a run's trials, a page at a time, and a suite's tests, for the formats that they are exported to."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from evalwright.analysis.review import verdicts
from evalwright.core.corrections import Correction
from evalwright.core.notices import warn
from evalwright.core.runs import trial_id
from evalwright.core.scores import Score
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.storage import definitions, transcripts, trials
from evalwright.storage.definitions import Version
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.review import corrections
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_PAGE = 200
_NO_LIMIT = 10**9


@dataclass(frozen=True)
class ExportScope:
    """What an export is of. Held-out tests count in its aggregates; their contents go only with `holdout`."""

    run: Run
    variants: list[Variant]
    """All of the run's."""
    numbers: Sequence[int]
    """The ones to export."""
    holdout: bool = False
    reruns: bool = False
    """Whether to add the trials that confirmed flips, which are no part of any rate."""


@dataclass(frozen=True)
class ExportedTrial:
    """A trial with everything that belongs to it."""

    id: str
    trial: trials.TrialRow
    variant: Variant
    test: Version
    transcript: Transcript | None
    scores: list[Score]
    corrections: list[Correction]
    """All that concern its output or its question's list items, superseded ones included."""


async def pages(tx: Tx, scope: ExportScope) -> AsyncIterator[list[ExportedTrial]]:
    """The scope's trials, a page at a time, in the run's own order."""
    last_number = 0
    included = {"holdout": scope.holdout, "reruns": scope.reruns}
    while page := await trials.in_order(tx, scope.run, scope.numbers, last_number, _PAGE, **included):
        last_number = page[-1].number
        yield await read_page(tx, scope, page)


async def read_page(tx: Tx, scope: ExportScope, page: list[trials.TrialRow]) -> list[ExportedTrial]:
    """These trials of the scope's run, each with everything that belongs to it."""
    tests = await definitions.by_version_ids(tx, [trial.version_id for trial in page])
    by_id = await transcripts.get_many(tx, [trial.transcript_id for trial in page if trial.transcript_id])
    scores = await trials.scores_of(tx, scope.run, page)
    keys = [(CorrectionKeys.of(test), trial.transcript_id) for trial, test in zip(page, tests, strict=True)]
    corrections_by_test = await corrections.for_trials(tx, keys)
    exported = []
    for trial, test, of_test in zip(page, tests, corrections_by_test, strict=True):
        transcript = by_id.get(trial.transcript_id) if trial.transcript_id else None
        on_output = verdicts.concerning(of_test, transcript, trial.transcript_id) if transcript else []
        on_items = [item for item in of_test if item.scope == "item" and item.transcript_id == trial.transcript_id]
        exported.append(
            ExportedTrial(
                id=trial_id(scope.run.ref, trial.number),
                trial=trial,
                variant=scope.variants[trial.variant],
                test=test,
                transcript=transcript,
                scores=scores.get(trial.number, []),
                corrections=on_output + on_items,
            )
        )
    return exported


async def read_tests(tx: Tx, suite: Version | None, *, holdout: bool = False) -> list[Version]:
    """The tests of a suite, or of the whole store. Held-out ones are left out with a warning, unless asked for."""
    suite_id = suite.id if suite else None
    if holdout:
        return await definition_lists.page(tx, DefinitionFilter.all_tests(suite_id=suite_id), limit=_NO_LIMIT, offset=0)
    if hidden := await definition_lists.count(tx, DefinitionFilter.held_out_tests(suite_id=suite_id)):
        warn("held_out_left_out", f"Left out {count(hidden, 'held-out test')}.")
    return await definition_lists.page(tx, DefinitionFilter("test", suite_id=suite_id), limit=_NO_LIMIT, offset=0)
