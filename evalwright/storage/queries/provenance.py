"""Where a variant's results came from: the runs that made them, who reviewed them, and what else was tried."""

from evalwright.core.scores import CORRECTION, Outcome
from evalwright.core.settings import BASELINE
from evalwright.storage import runs
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx


async def origins(tx: Tx, run: Run, variant: int) -> list[tuple[Run, int]]:
    """The runs that made a variant's transcripts, oldest first, each with the variant's number there."""
    rows = await tx.all(
        """
        SELECT DISTINCT run.id, run.ref, first.variant
        FROM trials t
        CROSS JOIN trials first ON (first.run_id, first.number) = (
            SELECT run_id, number FROM trials WHERE transcript_id = t.transcript_id ORDER BY run_id, number LIMIT 1
        )
        CROSS JOIN runs run ON run.id = first.run_id
        WHERE t.run_id = :run_id AND t.variant = :variant AND t.transcript_id NOT NULL
        ORDER BY run.id, first.variant
        """,
        run_id=run.id,
        variant=variant,
    )
    return [(await runs.get(tx, row["ref"]), row["variant"]) for row in rows]


async def uncorrected_outcomes(tx: Tx, run: Run, variant: int) -> dict[int, Outcome]:
    """What the graders made of each corrected trial, by its number. It follows `scores.decide`."""
    rows = await tx.all(
        """
        SELECT t.number, CASE
            WHEN t.faulted OR total(json_extract(s.body, '$.outcome') = 'failed') THEN 'failed'
            WHEN total(json_extract(s.body, '$.outcome') = 'errored') THEN 'errored'
            WHEN count(s.body) THEN 'passed'
            ELSE 'ungraded'
        END AS outcome
        FROM trials t
        LEFT JOIN scores s ON (s.run_id, s.trial, s.attempt) = (t.run_id, t.number, t.attempt)
            AND coalesce(json_extract(s.body, '$.required'), TRUE)
            AND s.grader != :correction AND s.grader NOT GLOB :correction || ':*'
        WHERE t.run_id = :run_id AND t.variant = :variant AND t.corrected_by NOT NULL
        GROUP BY t.number
        """,
        run_id=run.id,
        variant=variant,
        correction=CORRECTION,
    )
    return {row["number"]: row["outcome"] for row in rows}


async def promoted_trials(tx: Tx, run: Run, variant: int) -> list[int]:
    """The numbers of the trials whose transcripts were promoted to be tests' recordings."""
    return await tx.column(
        """
        SELECT number
        FROM trials
        WHERE run_id = :run_id AND variant = :variant AND transcript_id IN (SELECT transcript_id FROM recordings)
        """,
        run_id=run.id,
        variant=variant,
    )


async def count_tries(tx: Tx, source: Run, baseline: Variant, candidate: Variant, *, any_later_run: bool) -> int:
    """How many variants were run as candidates against the baseline that `source` made, on any of its tests.

    They are those of the runs that name it. With `any_later_run`, the candidate's agent's later runs count too if they
    name no baseline, since compare_runs leaves no record.
    """
    tries = await tx.value(
        f"""
        SELECT count(*)
        FROM (SELECT id, type, json_extract(settings, '$.baseline') AS baseline FROM runs WHERE id >= :source_id) run
        CROSS JOIN variants var ON var.run_id = run.id
        WHERE run.type NOT IN ('rescore', 'import')
          AND var.hash IS NOT :baseline_hash
          AND CASE
              WHEN run.baseline IS NULL THEN :any_later_run AND run.id > :source_id AND var.agent_id = :agent_id
              WHEN var.number = {BASELINE} THEN FALSE
              WHEN run.id = :source_id THEN NOT :any_later_run
              ELSE run.baseline = :source_ref OR run.baseline GLOB :source_ref || '/*'
          END
          AND EXISTS (
              SELECT 1
              FROM run_tests
              WHERE run_id = run.id AND version_id IN (SELECT version_id FROM run_tests WHERE run_id = :source_id)
          )
        """,
        source_id=source.id,
        source_ref=source.ref,
        baseline_hash=baseline.hash,
        agent_id=candidate.agent_id,
        any_later_run=any_later_run,
    )
    return int(tries)
