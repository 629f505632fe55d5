"""A run's failures, and the passing trials that they are compared with. Held-out tests are left out."""

from collections.abc import Sequence
from typing import NamedTuple

from evalwright.analysis.review.failures import Evidence
from evalwright.core.calls.model_calls import Incomplete
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    ERRORED,
    FAILED,
    JOIN_ANY_TEST,
    JOIN_RUN_TEST,
    JOIN_TRIALS,
    JOIN_VERSION_OF_ANY_TEST,
    JOIN_VISIBLE_TEST,
    PASSED,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx

# Columns of a trial `t`. SQLite picks these out of the stored JSON, so that Python need not parse whole transcripts.
_SCORES_AS_JSON = """(
    SELECT '[' || coalesce(group_concat(body), '') || ']'
    FROM (
        SELECT json_remove(body, '$.votes', '$.usage', '$.metrics') AS body
        FROM scores
        WHERE (run_id, trial, attempt) = (t.run_id, t.number, t.attempt)
        ORDER BY position
    )
)"""
_FAULT = "(SELECT json_extract(body, '$.fault') FROM transcripts WHERE t.faulted AND id = t.transcript_id)"
# The transcripts of release 0.1.0 have only a finish reason.
_INCOMPLETE = """(
    SELECT coalesce(
        json_extract(body, '$.incomplete'),
        CASE json_extract(body, '$.finish_reason') WHEN 'length' THEN 'cut' WHEN 'content_filter' THEN 'filtered' END
    )
    FROM transcripts
    WHERE id = t.transcript_id
)"""
# It is empty if the agent called no tool, and NULL if the transcript does not say.
_LAST_TOOL = """(
    SELECT coalesce((
        SELECT json_extract(message.value, '$.tool_calls[#-1].tool')
        FROM json_each(stored.body, '$.messages') message
        WHERE message.key >= coalesce(json_extract(stored.body, '$.prompt_length'), 0)
          AND json_array_length(message.value, '$.tool_calls')
        ORDER BY message.key DESC
        LIMIT 1
    ), '')
    FROM transcripts stored
    WHERE stored.id = t.transcript_id AND json_extract(stored.body, '$.reports_tools')
)"""


class FailureRecord(NamedTuple):
    """A failed or errored trial, with what it takes to classify it."""

    outcome: int
    """An index into `OUTCOMES`."""
    number: int
    variant: int
    position: int
    reason: str
    transcript_id: int
    test_id: int
    test: str
    reused: bool
    scores: str
    """As a JSON array."""
    fault: str | None
    """As a JSON object."""
    last_tool: str | None
    """Only read for an imported failure, which may have nothing else to tell it by."""
    incomplete: Incomplete | None = None


async def batch(tx: Tx, run: Run, variants: Sequence[int], after: tuple[int, int], limit: int) -> list[FailureRecord]:
    """The next failures of these variants, failed trials before errored ones. `after` is an outcome and a number."""
    after_outcome, after_number = after
    rows = await tx.all(
        f"""
        SELECT t.outcome, t.number, t.variant, t.position, t.reason, t.transcript_id,
               d.id AS test_id, d.name AS test, t.reused,
               {_SCORES_AS_JSON} AS scores,
               {_FAULT} AS fault,
               iif(t.imported_pass = 0, {_LAST_TOOL}, NULL) AS last_tool,
               {_INCOMPLETE} AS incomplete
        FROM trials t INDEXED BY trials_by_outcome
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        WHERE t.run_id = :run_id
          AND (t.outcome, t.number) > (:after_outcome, :after_number)
          AND t.outcome <= {ERRORED}
          AND t.variant IN {listed("variants")}
        ORDER BY t.outcome, t.number
        LIMIT :limit
        """,
        run_id=run.id,
        after_outcome=after_outcome,
        after_number=after_number,
        variants=json_list(variants),
        limit=limit,
    )
    return [FailureRecord(**row) for row in rows]


class PassRecord(NamedTuple):
    """A trial that passed, with what it takes to find its signatures. The fields are those of a `FailureRecord`."""

    test_id: int
    scores: str
    last_tool: str | None
    incomplete: Incomplete | None


async def passed_numbers(tx: Tx, run: Run, variants: Sequence[int]) -> list[int]:
    """The numbers of the trials of these variants that passed."""
    return await tx.column(
        f"""
        SELECT number
        FROM trials INDEXED BY trials_by_outcome
        WHERE run_id = :run_id AND outcome = {PASSED} AND variant IN {listed("variants")}
        ORDER BY number
        """,
        run_id=run.id,
        variants=json_list(variants),
    )


async def passes(tx: Tx, run: Run, numbers: Sequence[int]) -> list[PassRecord]:
    """The passed trials that have these numbers."""
    rows = await tx.all(
        f"""
        SELECT d.id AS test_id,
               {_SCORES_AS_JSON} AS scores,
               iif(t.imported_pass NOT NULL, {_LAST_TOOL}, NULL) AS last_tool,
               {_INCOMPLETE} AS incomplete
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        WHERE t.run_id = :run_id AND t.number IN {listed("numbers")}
        """,
        run_id=run.id,
        numbers=json_list(numbers),
    )
    return [PassRecord(**row) for row in rows]


async def evidence(tx: Tx, transcript_ids: Sequence[int]) -> dict[int, Evidence]:
    """How much each transcript shows of what the agent did, by its id."""
    rows = await tx.all(
        f"""
        SELECT id, CASE
            WHEN json_extract(body, '$.verdict_only')
                THEN 'verdict_only'
            WHEN json_extract(body, '$.reports_tools')
              OR json_type(body, '$.end_state') NOT NULL
              OR json_array_length(body, '$.messages') > coalesce(json_extract(body, '$.prompt_length'), 0) + 1
                THEN 'full_transcript'
            ELSE 'output_only'
        END AS evidence
        FROM transcripts
        WHERE id IN {listed("ids")}
        """,
        ids=json_list(transcript_ids),
    )
    return {row["id"]: row["evidence"] for row in rows}


async def positions(tx: Tx, run: Run) -> dict[int, int]:
    """The position of each of the run's tests, by the test's id."""
    rows = await tx.all(
        f"""
        SELECT v.definition_id, r.position
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :run_id
        """,
        run_id=run.id,
    )
    return {row["definition_id"]: row["position"] for row in rows}


async def copies(tx: Tx, run: Run, candidates: Sequence[tuple[int, int]], *, by_content: bool) -> set[int]:
    """The ids of those transcripts of other runs that this run has too.

    Each is given as its id and its test's position in this run. A file that is imported twice gives equal transcripts
    under different ids, which only `by_content` finds.
    """
    transcript_ids = await tx.column(
        """
        SELECT other.id
        FROM (
            SELECT json_extract(value, '$[0]') AS id, json_extract(value, '$[1]') AS position
            FROM json_each(:candidates)
        ) other
        WHERE EXISTS (
            SELECT 1
            FROM trials t INDEXED BY trials_by_test
            WHERE t.run_id = :run_id AND t.position = other.position AND t.variant >= :first_candidate AND (
                t.transcript_id = other.id
                OR (
                    :by_content
                    AND (SELECT body FROM transcripts WHERE id = other.id)
                      = (SELECT body FROM transcripts WHERE id = t.transcript_id)
                )
            )
        )
        """,
        run_id=run.id,
        candidates=json_list(candidates),
        first_candidate=run.settings.first_candidate,
        by_content=by_content,
    )
    return set(transcript_ids)


class PassingTrial(NamedTuple):
    """A trial that passed on the input on which another failed."""

    run: str
    number: int
    transcript_id: int
    graded_alike: bool
    """Whether the two had the same graders and expected value."""


async def passing(tx: Tx, run: Run, numbers: Sequence[int]) -> dict[int, PassingTrial]:
    """For each of these failed trials, by number, one that passed on the same input.

    It comes from the newest run up to this one that has any, and there from the same variant if it can. A transcript
    that this run failed is no example of a pass, nor is an imported verdict that came without a transcript.
    """
    rows = await tx.all(
        f"""
        WITH failure AS MATERIALIZED (
            -- Each failed trial, once for every version of its test that has the same input.
            SELECT t.number, t.position, var.name AS variant, var.agent_id, r.grading, v.grading_hash,
                   same_input.id AS version_id, same_input.grading_hash AS other_grading_hash
            FROM trials t
            {JOIN_RUN_TEST}
            {JOIN_ANY_TEST}
            CROSS JOIN variants var ON var.run_id = t.run_id AND var.number = t.variant
            CROSS JOIN versions same_input ON same_input.definition_id = d.id AND same_input.input_hash = v.input_hash
            WHERE t.run_id = :run_id AND t.number IN {listed("numbers")}
        ),
        planned AS MATERIALIZED (
            -- Where those versions were run.
            SELECT run_id, position, version_id, grading
            FROM run_tests
            WHERE run_id <= :run_id AND version_id IN (SELECT version_id FROM failure)
        ),
        ranked AS (
            -- The passes there, best example first.
            SELECT failure.number AS failed_number, t.run_id, t.number, t.transcript_id,
                   r.grading = failure.grading AND failure.grading_hash = failure.other_grading_hash AS graded_alike,
                   row_number() OVER (
                       PARTITION BY failure.number
                       ORDER BY t.run_id DESC,
                                var.name = failure.variant DESC,
                                var.agent_id = failure.agent_id DESC,
                                t.number
                   ) AS place
            FROM failure
            JOIN planned r USING (version_id)
            {JOIN_TRIALS}
            CROSS JOIN variants var ON var.run_id = t.run_id AND var.number = t.variant
            WHERE t.outcome = {PASSED}
              AND NOT EXISTS (
                  SELECT 1
                  FROM trials here INDEXED BY trials_by_transcript
                  WHERE here.transcript_id = t.transcript_id AND here.run_id = :run_id AND here.outcome = {FAILED}
              )
              AND (
                  t.imported_pass IS NULL
                  OR (SELECT json_extract(body, '$.verdict_only') FROM transcripts WHERE id = t.transcript_id) IS NULL
              )
        )
        SELECT failed_number, (SELECT ref FROM runs WHERE id = run_id) AS run, number, transcript_id, graded_alike
        FROM ranked
        WHERE place = 1
        """,
        run_id=run.id,
        numbers=json_list(numbers),
    )
    return {
        row["failed_number"]: PassingTrial(
            run=row["run"],
            number=row["number"],
            transcript_id=row["transcript_id"],
            graded_alike=bool(row["graded_alike"]),
        )
        for row in rows
    }


async def bodies(tx: Tx, transcript_ids: Sequence[int]) -> dict[int, str]:
    """Transcripts as JSON, by id. They are left unparsed so that the caller can parse them off the event loop."""
    rows = await tx.all(f"SELECT id, body FROM transcripts WHERE id IN {listed('ids')}", ids=json_list(transcript_ids))
    return {row["id"]: row["body"] for row in rows}
