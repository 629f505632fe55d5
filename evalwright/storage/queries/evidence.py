"""What comparisons and gates need to know of a run, beyond its outcomes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    IS_REGRESSION_SUITE,
    JOIN_RUN_TEST,
    JOIN_VERSION_OF_ANY_TEST,
    PENDING,
    VARIANT,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx

_ROUNDING_USD = 1e-10


@dataclass(frozen=True)
class RegressionTest:
    """A test of a regression suite, as it is today."""

    id: int
    input_hash: str
    grading_hash: str
    tags: Sequence[str] = ()


async def regression_tests(tx: Tx, runs: list[Run], agent_id: int) -> list[RegressionTest]:
    """The tests of the regression suites that are linked to the agent, or that have a test in one of the runs."""
    rows = await tx.all(
        f"""
        WITH suites AS (
            SELECT suite.id
            FROM definitions suite
            JOIN versions v ON v.definition_id = suite.id AND v.version = suite.version
            WHERE {IS_REGRESSION_SUITE} AND (
                suite.id IN (SELECT member_id FROM links WHERE owner_id = :agent_id)
                OR EXISTS (
                    SELECT 1
                    FROM run_tests r
                    CROSS JOIN versions test ON test.id = r.version_id
                    CROSS JOIN links l ON l.owner_id = suite.id AND l.member_id = test.definition_id
                    WHERE r.run_id IN {listed("run_ids")}
                )
            )
        )
        SELECT d.id, v.input_hash, v.grading_hash, coalesce(json_extract(v.spec, '$.tags'), '[]') AS tags
        FROM definitions d
        JOIN versions v ON v.definition_id = d.id AND v.version = d.version
        WHERE NOT d.archived AND d.id IN (SELECT member_id FROM links WHERE owner_id IN suites)
        ORDER BY d.id
        """,
        agent_id=agent_id,
        run_ids=json_list(run.id for run in runs),
    )
    return [RegressionTest(row["id"], row["input_hash"], row["grading_hash"], json.loads(row["tags"])) for row in rows]


async def reported_models(tx: Tx, run: Run, variant: int) -> dict[str | None, int]:
    """How many of a variant's finished trials name each model. One that broke before any reply is left out."""
    rows = await tx.all(
        f"""
        SELECT json_extract(stored.body, '$.model') AS model, count(*) AS trials
        FROM trials t
        CROSS JOIN transcripts stored ON stored.id = t.transcript_id
        WHERE t.run_id = :run_id
          AND t.variant = :variant
          AND t.outcome != {PENDING}
          AND (model NOT NULL OR NOT t.faulted)
        GROUP BY model
        """,
        run_id=run.id,
        variant=variant,
    )
    return {row["model"]: row["trials"] for row in rows}


async def trials_not_billed(tx: Tx, run: Run, variant: int) -> int:
    """How many of a variant's finished trials have a cost that is not wholly made of providers' own figures."""
    trials: int = await tx.value(
        f"""
        SELECT count(*)
        FROM trials t
        CROSS JOIN transcripts stored ON stored.id = t.transcript_id
        WHERE t.run_id = :run_id
          AND t.variant = :variant
          AND t.outcome != {PENDING}
          AND (
              t.cost_usd IS NULL
              OR (
                  SELECT total(source IN ('spec', 'price_table')) > 0
                      OR abs(total(iif(source = 'billed', cost_usd, 0)) - t.cost_usd) > {_ROUNDING_USD}
                      OR (count(*) = 0 AND NOT t.faulted)
                  FROM (
                      SELECT json_extract(value, '$.cost_source') AS source,
                             json_extract(value, '$.cost_usd') AS cost_usd
                      FROM json_each(stored.body, '$.model_calls')
                  )
              )
          )
        """,
        run_id=run.id,
        variant=variant,
    )
    return trials


async def corrected(tx: Tx, run: Run, variant: int) -> list[tuple[CorrectionKeys, int | None]]:
    """The test and the transcript's id of each trial that a correction was applied to, reruns included."""
    rows = await tx.all(
        f"""
        SELECT v.definition_id, v.hash, v.input_hash, t.transcript_id
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE t.run_id = :run_id AND {VARIANT} = :variant AND t.corrected_by NOT NULL
        """,
        run_id=run.id,
        variant=variant,
    )
    return [(CorrectionKeys.from_row(row), row["transcript_id"]) for row in rows]


async def corrected_since(tx: Tx, run: Run, variant: int) -> int:
    """How many trials were corrected after the run was planned. Only a rescore applies those corrections."""
    trials: int = await tx.value(
        f"""
        SELECT count(DISTINCT t.number)
        FROM corrections c
        CROSS JOIN trials t INDEXED BY trials_by_transcript ON t.transcript_id = c.transcript_id
        WHERE c.id > :last_applied AND c.scope != 'item' AND t.run_id = :run_id AND {VARIANT} = :variant
        """,
        last_applied=run.settings.corrections_up_to,
        run_id=run.id,
        variant=variant,
    )
    return trials
