"""The rule for held-out tests, and the functions that count them.

A held-out test measures an agent on cases that its author has not tuned it to. So:

- Its name, its contents, its trials and their transcripts are never shown, except in an export that asks for them.
- It runs like any other test, and counts in every aggregate. A reply that lists rows may say how many it left out.
- The flag is on the definition, not on a version. Holding a test out hides its older versions and past trials too.
- The store counts the runs that include it, since each look at its results makes it less of a fresh test.

Readers that list tests or trials leave held-out ones out. One that needs them asks by name:

| To read               | Visible tests only            | Held-out tests too                     |
|-----------------------|-------------------------------|----------------------------------------|
| In SQL                | `fragments.JOIN_VISIBLE_TEST` | `fragments.JOIN_ANY_TEST`              |
| Saved tests           | `DefinitionFilter("test")`    | `DefinitionFilter.all_tests()`         |
| A run's trials        | `trials.page`, `trials.get`   | `trials.in_order(..., holdout=True)`   |
| Test names in results | `variant_results.load`        | `variant_results.load(holdout=True)`   |

Look-ups by name, id or number (`definitions.get`, `trials.numbered`) and the input of calibration
(`queries.calibration.judged`) do return held-out tests. Each row has `holdout`, which the caller must check before it
shows anything. `Version.shown_name` does that for a name.
"""

from collections.abc import Sequence

from evalwright.core.jsontext import digest
from evalwright.core.scores import OUTCOMES, Outcome
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    ERRORED,
    JOIN_HELD_OUT_TEST,
    JOIN_RUN_TEST,
    JOIN_TRIALS,
    JOIN_VERSION_OF_ANY_TEST,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx


async def any_held_out(tx: Tx) -> bool:
    """Whether the store has a held-out test at all. An index answers it, which spares most stores a pass over a run."""
    return bool(await tx.one("SELECT 1 FROM definitions WHERE holdout LIMIT 1"))


async def fingerprint(tx: Tx) -> str:
    """A value that changes when a test is held out or let back in, for whoever keeps what they have read."""
    ids = await tx.value("SELECT group_concat(id) FROM definitions INDEXED BY definitions_held_out WHERE holdout")
    return digest(ids)


async def held_out_inputs(tx: Tx) -> dict[str, str]:
    """The input hash of each held-out test, by its name."""
    rows = await tx.all(
        """
        SELECT d.name, v.input_hash
        FROM definitions d
        CROSS JOIN versions v ON v.definition_id = d.id AND v.version = d.version
        WHERE d.holdout
        """
    )
    return {row["name"]: row["input_hash"] for row in rows}


async def count_held_out_tests(tx: Tx, run: Run) -> tuple[int, int]:
    """How many of the run's tests are held out, and the most runs that any of them has been in."""
    if not await any_held_out(tx):
        return 0, 0
    [row] = await tx.all(
        f"""
        SELECT count(*) AS tests, max(d.holdout_runs) AS most_runs
        FROM run_tests r
        {JOIN_HELD_OUT_TEST}
        WHERE r.run_id = :run_id
        """,
        run_id=run.id,
    )
    return row["tests"], row["most_runs"] or 0


async def count_held_out_trials(tx: Tx, run: Run, variant: int | None, up_to: Outcome) -> int:
    """How many trials `trials.page` leaves out, given the same `variant` and `up_to`."""
    if not await any_held_out(tx):
        return 0
    trials: int = await tx.value(
        f"""
        SELECT count(*)
        FROM run_tests r
        {JOIN_HELD_OUT_TEST}
        {JOIN_TRIALS}
        WHERE r.run_id = :run_id
          AND t.outcome <= :up_to
          AND iif(:variant IS NULL, t.variant >= :first_candidate, t.variant = :variant)
        """,
        run_id=run.id,
        up_to=OUTCOMES.index(up_to),
        variant=variant,
        first_candidate=run.settings.first_candidate,
    )
    return trials


async def count_held_out_failures(tx: Tx, run: Run, variants: Sequence[int]) -> int:
    """How many trials of held-out tests failed or errored."""
    trials: int = await tx.value(
        f"""
        SELECT count(*)
        FROM trials t INDEXED BY trials_by_outcome
        {JOIN_RUN_TEST}
        {JOIN_HELD_OUT_TEST}
        WHERE t.run_id = :run_id AND t.outcome <= {ERRORED} AND t.variant IN {listed("variants")}
        """,
        run_id=run.id,
        variants=json_list(variants),
    )
    return trials


async def count_look_at_held_out(tx: Tx, run: Run) -> None:
    """Record that each held-out test of the run has been in one more run."""
    if not await any_held_out(tx):
        return
    await tx.run(
        f"""
        UPDATE definitions
        SET holdout_runs = holdout_runs + 1
        WHERE holdout AND id IN (
            SELECT v.definition_id
            FROM run_tests r
            {JOIN_VERSION_OF_ANY_TEST}
            WHERE r.run_id = :run_id
        )
        """,
        run_id=run.id,
    )
