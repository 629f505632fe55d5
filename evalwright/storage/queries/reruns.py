"""The reruns that a run made to confirm its flips."""

from evalwright.analysis.release.regressions.results import Reruns
from evalwright.analysis.variant_results import TestResults, TrialOutcome, VariantResults
from evalwright.core.scores import OUTCOMES
from evalwright.core.settings import BASELINE
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import JOIN_RUN_TEST, JOIN_VERSION_OF_ANY_TEST, stored_variant
from evalwright.storage.sqlite.transactions import Tx


async def load(tx: Tx, run: Run, candidate: int) -> Reruns | None:
    """The reruns of a candidate and of the run's baseline, or None if the run does not confirm."""
    settings = run.settings
    if not settings.confirm:
        return None
    return Reruns(
        candidate=await _of_variant(tx, run, candidate),
        baseline=await _of_variant(tx, run, BASELINE) if settings.reruns_baseline else None,
        baseline_is_stored=not settings.baseline_alongside,
    )


async def _of_variant(tx: Tx, run: Run, variant: int) -> VariantResults:
    """A variant's reruns by test, in the order planned. The tests have no names, as some may be held out."""
    rows = await tx.all(
        f"""
        SELECT v.definition_id AS test_id, t.number, t.repetition, t.outcome
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE t.run_id = :run_id AND t.variant = :variant
        ORDER BY t.number
        """,
        run_id=run.id,
        variant=stored_variant(variant, rerun=True),
    )
    results: VariantResults = {}
    for row in rows:
        test = results.setdefault(row["test_id"], TestResults(row["test_id"], name=""))
        test.trials.append(TrialOutcome(row["number"], row["repetition"], OUTCOMES[row["outcome"]]))
    return results
