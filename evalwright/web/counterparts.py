"""The trial to read beside another. Only that test's trials are read, so it is as quick in a run of any size."""

from evalwright.analysis.variant_results import TestResults, TrialOutcome, VariantResults
from evalwright.core.runs import trial_id
from evalwright.storage import definitions, trials
from evalwright.storage.definitions import Version
from evalwright.storage.queries import trial_lists
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.pages.results import Results
from evalwright.tools.files.pages.trial_index import Counterpart, TrialIndex
from evalwright.tools.files.report_sections import Column


async def find(tx: Tx, results: Results, of: str) -> Counterpart | None:
    """The counterpart of the trial with this id among these results. One of a held-out test is refused."""
    run, trial = await trials.get(tx, of)
    [test] = await definitions.by_version_ids(tx, [trial.version_id])
    selectors = [column.selector for column in results.columns]
    index = TrialIndex(
        results.columns,
        [await _results_of(tx, column, test) for column in results.columns],
        baselines={column: selectors.index(found.baseline.run) for column, found in results.comparisons.items()},
        changes={},
        cluster_of={},
    )
    exact_id = trial_id(run.ref, trial.number)
    return (await index.counterparts(tx, [exact_id])).get(exact_id)


async def _results_of(tx: Tx, column: Column, test: Version) -> VariantResults:
    """A column's results on one test, in whichever version it took."""
    positions = await trial_lists.positions_of(tx, column.run, test.id)
    numbers = await trials.numbers_of_tests(tx, column.run, positions, [column.number])
    rows = await trials.by_numbers(tx, column.run, numbers)
    if not rows:
        return {}
    [taken] = await definitions.by_version_ids(tx, [rows[0].version_id])
    outcomes = [TrialOutcome(row.number, row.repetition, row.outcome, transcript_id=row.transcript_id) for row in rows]
    return {test.id: TestResults(test.id, test.name, input_hash=taken.input_hash or "", trials=outcomes)}
