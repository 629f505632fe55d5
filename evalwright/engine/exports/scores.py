"""A run's scores as exports give them: each variant's means, and the trials' values that those are the means of."""

from anyio import to_thread

from evalwright.analysis.variant_results import visible
from evalwright.core.runs import ScoreStats
from evalwright.engine.execute import final_stats
from evalwright.engine.exports.reader import ExportScope
from evalwright.engine.library import measures
from evalwright.engine.library.measures import Measured, RunVariant
from evalwright.storage import run_totals
from evalwright.storage.queries import variant_results
from evalwright.storage.sqlite.transactions import Tx

TrialScores = dict[int, dict[str, float]]
"""The value of each score, by the trial's number and then by the score's name."""


async def mean_scores(tx: Tx, scope: ExportScope, number: int) -> dict[str, ScoreStats]:
    """The means of one of the run's variants, as in its summary."""
    totals = await run_totals.get(tx, scope.run)
    return await final_stats.scores_of(tx, scope.run, number, totals[number])


async def trial_scores(tx: Tx, scope: ExportScope) -> TrialScores:
    """The values of the scope's trials, after corrections. A trial that has none is left out."""
    by_trial: TrialScores = {}
    for number in scope.numbers:
        if await measures.has_scores(tx, scope.run, number):
            results = await variant_results.load(tx, scope.run, number)
            measured = await measures.measure(tx, [RunVariant(scope.run, number, results)])
            by_trial |= await to_thread.run_sync(_values, measured, scope.holdout)
    return by_trial


def _values(measured: Measured, with_held_out: bool) -> TrialScores:
    [results] = measured.results
    rows = results.values() if with_held_out else visible(results.values())
    by_trial: TrialScores = {}
    for trial in (trial for row in rows for trial in row.trials):
        for score in measured.scores.values():
            if score.applies_to(trial) and (value := score.value(trial)) is not None:
                by_trial.setdefault(trial.number, {})[score.name] = value
    return by_trial
