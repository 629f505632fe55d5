"""The running totals of each of a run's variants, which let a poll answer without reading trials."""

from collections.abc import Sequence

from evalwright.core.runs import Totals
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_PAST_RUNS = 10


async def get(tx: Tx, run: Run) -> list[Totals]:
    """The totals of each variant, in the order of `runs.variants`."""
    bodies = await tx.column("SELECT body FROM totals WHERE run_id = ? ORDER BY variant", run.id)
    return [Totals.model_validate_json(body) for body in bodies]


async def put(tx: Tx, run: Run, by_variant: Sequence[Totals]) -> None:
    rows = []
    for number, variant_totals in enumerate(by_variant):
        # This column serves `RunFilter.has_failures`, which asks about the candidates only.
        failures = 0 if run.settings.is_baseline(number) else variant_totals.count("failed", "errored")
        rows.append({"run_id": run.id, "variant": number, "failures": failures, "body": variant_totals.to_json()})
    await tx.many(
        """
        INSERT OR REPLACE INTO totals (run_id, variant, failures, body)
        VALUES (:run_id, :variant, :failures, :body)
        """,
        rows,
    )


async def past(tx: Tx, variant: Variant) -> list[Totals]:
    """How the same configuration fared in its latest runs, newest first."""
    bodies = await tx.column(
        f"""
        SELECT totals.body
        FROM variants var
        JOIN totals ON totals.run_id = var.run_id AND totals.variant = var.number
        JOIN runs run ON run.id = var.run_id
        WHERE var.hash = :hash AND run.type != 'rescore'
        ORDER BY run.id DESC
        LIMIT {_PAST_RUNS}
        """,
        hash=variant.hash,
    )
    return [Totals.model_validate_json(body) for body in bodies]
