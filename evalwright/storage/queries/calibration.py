"""What calibrating a grader reads: its own scores across a run, and where the labels for them are.

A label is a correction that gives a verdict, as opposed to a mark on a list's item. The random samples that are drawn
for labelling are recorded here too.
"""

from collections.abc import Collection, Iterable

from evalwright.analysis.review.labels import JudgedTrial
from evalwright.storage.review.corrections import VERSION_KEY, CorrectionKeys
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    ACTIVE_STATUSES,
    IS_PLANNED,
    JOIN_ANY_TEST,
    JOIN_RUN_TEST,
    JOIN_SCORES,
    JOIN_VERSION_OF_ANY_TEST,
    is_from_grader,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Row, Tx

_GRADER_HASH = "coalesce(json_extract(s.body, '$.grader_hash'), '')"
# The scores `other` that the other graders gave to the same attempt as `s`. A query adds its own conditions.
_OTHER_GRADERS_SCORES = f"""
    SELECT 1
    FROM scores other
    WHERE (other.run_id, other.trial, other.attempt) = (s.run_id, s.trial, s.attempt)
      AND other.grader != s.grader
      AND {is_from_grader("other")}
"""
_PASSED_BY_VERDICT = {"passed": True, "failed": False, "errored": None}


async def any_labels(tx: Tx) -> bool:
    return bool(await tx.one("SELECT 1 FROM corrections WHERE scope != 'item' LIMIT 1"))


async def judged(tx: Tx, run: Run, grader: str) -> list[JudgedTrial]:
    """The trials that a grader scored, held-out ones included, with its own verdicts and never the corrected ones."""
    # A stored score leaves out `required` when it is true, hence IS NOT 0.
    rows = await tx.all(
        f"""
        SELECT t.number, t.variant, t.repetition, t.position, t.transcript_id,
               d.name AS test, v.id AS version_id, d.holdout, json_extract(v.spec, '$.cluster') AS cluster,
               {_GRADER_HASH} AS grader_hash,
               json_extract(s.body, '$.outcome') AS verdict,
               json_extract(s.body, '$.rating') AS rating,
               json_extract(s.body, '$.required') IS NOT 0 AND NOT EXISTS (
                   {_OTHER_GRADERS_SCORES} AND json_extract(other.body, '$.required') IS NOT 0
               ) AS decides_alone,
               EXISTS (SELECT 1 FROM draws WHERE transcript_id = t.transcript_id) AS offered
        FROM trials t
        {JOIN_SCORES}
        {JOIN_RUN_TEST}
        {JOIN_ANY_TEST}
        WHERE t.run_id = :run_id AND {IS_PLANNED} AND s.grader = :grader
        """,
        run_id=run.id,
        grader=grader,
    )
    return [_judged_trial(row) for row in rows]


def _judged_trial(row: Row) -> JudgedTrial:
    fields = dict(row)
    verdict = fields.pop("verdict")
    return JudgedTrial(passed=_PASSED_BY_VERDICT[verdict], **fields)


async def labelled_tests(tx: Tx, run: Run) -> dict[int, CorrectionKeys]:
    """The run's tests that a label may concern, by position: through the test's key, or a transcript of the run."""
    rows = await tx.all(
        f"""
        WITH labels AS (SELECT test_key, transcript_id FROM corrections WHERE scope != 'item')
        SELECT r.position, v.definition_id, v.hash, v.input_hash
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :run_id AND (
            {VERSION_KEY} IN (
                SELECT test_key FROM labels
                UNION
                SELECT test_key FROM heirs WHERE ancestor IN (SELECT test_key FROM labels)
            )
            OR r.position IN (
                SELECT t.position
                FROM labels
                CROSS JOIN trials t INDEXED BY trials_by_transcript ON t.transcript_id = labels.transcript_id
                WHERE t.run_id = :run_id
            )
        )
        """,
        run_id=run.id,
    )
    return {row["position"]: CorrectionKeys.from_row(row) for row in rows}


async def labelled_runs(tx: Tx, run: Run, hashes: Collection[str], limit: int) -> list[tuple[str, str]]:
    """Other ended runs in which one of these versions of a grader scored labelled transcripts, the most first.

    Each is given as its ref, and the name that the grader has there.
    """
    rows = await tx.all(
        f"""
        SELECT run.ref, s.grader
        FROM (SELECT DISTINCT transcript_id FROM corrections WHERE scope != 'item') labelled
        CROSS JOIN trials t ON t.transcript_id = labelled.transcript_id
        {JOIN_SCORES}
        CROSS JOIN runs run ON run.id = t.run_id
        WHERE run.id != :run_id AND run.status NOT IN {ACTIVE_STATUSES} AND {_GRADER_HASH} IN {listed("hashes")}
        GROUP BY run.id, s.grader
        ORDER BY count(*) DESC, run.id DESC
        LIMIT :limit
        """,
        run_id=run.id,
        hashes=json_list(hashes),
        limit=limit,
    )
    return [(row["ref"], row["grader"]) for row in rows]


async def versions_when_labelled(tx: Tx, correction_ids: Iterable[int], grader: str) -> list[str]:
    """The grader's hashes in the trials on which these corrections were made."""
    return await tx.column(
        f"""
        SELECT DISTINCT {_GRADER_HASH}
        FROM corrections c
        CROSS JOIN scores s ON s.run_id = c.run_id AND s.trial = c.trial
        WHERE c.id IN {listed("correction_ids")} AND s.grader = :grader
        """,
        correction_ids=json_list(correction_ids),
        grader=grader,
    )


async def contested(tx: Tx, run: Run, grader: str) -> set[int]:
    """The numbers of the trials on which the grader's votes were split, or another grader said the opposite."""
    numbers = await tx.column(
        f"""
        SELECT t.number
        FROM trials t
        {JOIN_SCORES}
        WHERE t.run_id = :run_id AND {IS_PLANNED} AND s.grader = :grader AND (
            (SELECT count(DISTINCT json_extract(value, '$.verdict')) FROM json_each(s.body, '$.votes')) > 1
            OR EXISTS (
                {_OTHER_GRADERS_SCORES}
                AND json_extract(other.body, '$.outcome') NOT IN ('errored', json_extract(s.body, '$.outcome'))
            )
        )
        """,
        run_id=run.id,
        grader=grader,
    )
    return set(numbers)


async def reason(tx: Tx, run: Run, grader: str, number: int) -> str:
    """The reason that the grader gave for its score of this trial."""
    text = await tx.value(
        f"""
        SELECT json_extract(s.body, '$.reason')
        FROM trials t
        {JOIN_SCORES}
        WHERE t.run_id = :run_id AND t.number = :number AND s.grader = :grader
        """,
        run_id=run.id,
        number=number,
        grader=grader,
    )
    return text or ""


async def add_draws(tx: Tx, grader: str, transcript_ids: Iterable[int]) -> None:
    """Record that these transcripts were offered for labelling in a random sample."""
    rows = ((transcript_id, grader) for transcript_id in transcript_ids)
    await tx.many("INSERT OR IGNORE INTO draws (transcript_id, grader) VALUES (?, ?)", rows)
