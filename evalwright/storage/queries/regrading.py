"""Finished trials, with all that it takes to grade them again. Held-out tests are among them, without their names."""

from collections.abc import Sequence
from typing import NamedTuple

from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import JOIN_RUN_TEST, JOIN_VERSION_OF_ANY_TEST, json_list, listed
from evalwright.storage.sqlite.transactions import Tx


class GradedTrial(NamedTuple):
    """A trial's test, graders, transcript and scores, each as JSON."""

    test: str
    grading: bytes
    transcript: str
    scores: str


async def graded_trials(tx: Tx, run: Run, numbers: Sequence[int]) -> list[GradedTrial]:
    """The run's trials with these numbers, less those that a correction decided."""
    rows = await tx.all(
        f"""
        SELECT json_set(v.spec, '$.name', '') AS test,
               (SELECT content FROM blobs WHERE hash = r.grading) AS grading,
               stored.body AS transcript,
               (
                   SELECT json_group_array(json(body))
                   FROM scores
                   WHERE (run_id, trial, attempt) = (t.run_id, t.number, t.attempt)
               ) AS scores
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VERSION_OF_ANY_TEST}
        CROSS JOIN transcripts stored ON stored.id = t.transcript_id
        WHERE t.run_id = :run_id AND t.number IN {listed("numbers")} AND t.corrected_by IS NULL
        """,
        run_id=run.id,
        numbers=json_list(numbers),
    )
    return [GradedTrial(**row) for row in rows]
