"""Corrections, and which tests and transcripts each applies to. They are only ever added.

A correction is filed under its transcript and under a key of its test. A test that was promoted from a trial inherits
the corrections of the test that it came from: the table `heirs` lists, for each key, the keys that it inherits from.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evalwright.core.corrections import Correction
from evalwright.storage.definitions import Version
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    JOIN_RUN_TEST,
    JOIN_VERSION_OF_ANY_TEST,
    JOIN_VISIBLE_TEST,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Row, Tx

# The two keys of a test's version `v` in SQL. They must match `CorrectionKeys.build`.
VERSION_KEY = "'v' || v.definition_id || ':' || v.hash"
_QUESTION_KEY = "'q' || v.definition_id || ':' || v.input_hash"


class CorrectionKeys(NamedTuple):
    """The two keys under which a test's corrections are filed."""

    version: str
    """For verdicts, which hold for one version of the test."""
    question: str
    """For marks on a list's items, which hold as long as the test's input stays the same."""

    @classmethod
    def of(cls, test: Version) -> "CorrectionKeys":
        return cls.build(test.id, test.hash, test.input_hash or "")

    @classmethod
    def from_row(cls, row: Row) -> "CorrectionKeys":
        """From a row with the columns `definition_id`, `hash` and `input_hash` of a test's version."""
        return cls.build(row["definition_id"], row["hash"], row["input_hash"] or "")

    @classmethod
    def build(cls, definition_id: int, behaviour_hash: str, input_hash: str) -> "CorrectionKeys":
        return cls(version=f"v{definition_id}:{behaviour_hash}", question=f"q{definition_id}:{input_hash}")

    def for_scope(self, correction: Correction) -> str:
        """The key to file this correction under."""
        return self.question if correction.scope == "item" else self.version


def read(row: Row) -> Correction:
    """The correction in a row with the columns `id` and `body`."""
    return Correction.model_validate_json(row["body"]).model_copy(update={"id": row["id"]})


async def add(tx: Tx, run: Run, trial: int, keys: CorrectionKeys, corrections: Iterable[Correction]) -> None:
    await tx.many(
        """
        INSERT INTO corrections (run_id, trial, transcript_id, test_key, scope, body)
        VALUES (:run_id, :trial, :transcript_id, :test_key, :scope, :body)
        """,
        (
            {
                "run_id": run.id,
                "trial": trial,
                "transcript_id": correction.transcript_id,
                "test_key": keys.for_scope(correction),
                "scope": correction.scope,
                "body": correction.to_json(),
            }
            for correction in corrections
        ),
    )


async def last_id(tx: Tx) -> int:
    """The id of the newest correction, or 0. A run keeps it, so that later corrections leave its results alone."""
    return await tx.value("SELECT max(id) FROM corrections") or 0


async def for_trials(
    tx: Tx, trials: Sequence[tuple[CorrectionKeys, int | None]], up_to: int | None = None
) -> list[list[Correction]]:
    """The corrections that may concern each trial, oldest first. A trial is given as its test and its transcript's id.

    They are those on that transcript, and those on any other of that test. `up_to` is the last id to include.
    """
    test_keys = {key for keys, _ in trials for key in keys}
    rows = await tx.all(
        f"""
        SELECT test_key AS owner, id, body
        FROM corrections
        WHERE test_key IN {listed("test_keys")}
        UNION ALL
        SELECT heir.test_key, c.id, c.body
        FROM heirs heir
        JOIN corrections c ON c.test_key = heir.ancestor
        WHERE heir.test_key IN {listed("test_keys")}
        UNION ALL
        SELECT transcript_id, id, body
        FROM corrections
        WHERE transcript_id IN {listed("transcript_ids")}
        """,
        test_keys=json_list(test_keys),
        transcript_ids=json_list(transcript_id for _, transcript_id in trials),
    )
    # An owner is a test's key or a transcript's id.
    by_owner: dict[str | int | None, dict[int, Correction]] = {}
    for row in rows:
        if up_to is None or row["id"] <= up_to:
            by_owner.setdefault(row["owner"], {})[row["id"]] = read(row)

    by_trial = []
    for keys, transcript_id in trials:
        by_id = by_owner.get(keys.version, {}) | by_owner.get(keys.question, {}) | by_owner.get(transcript_id, {})
        by_trial.append([by_id[correction_id] for correction_id in sorted(by_id)])
    return by_trial


async def corrected_trials(tx: Tx, run: Run) -> list[int]:
    """The numbers of the visible trials whose own transcripts have corrections, the most recently corrected last."""
    return await tx.column(
        f"""
        SELECT t.number
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        JOIN corrections c ON c.transcript_id = t.transcript_id
        WHERE t.run_id = :run_id
        GROUP BY t.number
        ORDER BY max(c.id)
        """,
        run_id=run.id,
    )


async def share_with_promoted(tx: Tx, ancestor: CorrectionKeys, heir: CorrectionKeys, transcript_id: int) -> None:
    """Let a promoted test see the corrections of the test and the transcript that it was made from."""
    for ancestor_key, heir_key in zip(ancestor, heir, strict=True):
        # A key's first letter is its kind, and it inherits only from keys of its own kind.
        await tx.run(
            """
            INSERT OR IGNORE INTO heirs (test_key, ancestor)
            SELECT :heir, :ancestor
            UNION
            SELECT :heir, ancestor FROM heirs WHERE test_key = :ancestor
            UNION
            SELECT :heir, test_key
            FROM corrections
            WHERE transcript_id = :transcript_id AND substr(test_key, 1, 1) = substr(:heir, 1, 1)
            """,
            heir=heir_key,
            ancestor=ancestor_key,
            transcript_id=transcript_id,
        )
    await tx.run(
        "INSERT OR REPLACE INTO recordings (test_key, transcript_id) VALUES (?, ?)", heir.question, transcript_id
    )


async def recorded_from(tx: Tx, test: Version) -> int | None:
    """The transcript that a promoted test's recording is a copy of. Its corrections outlast edits to the grading."""
    transcript_id: int | None = await tx.value(
        "SELECT transcript_id FROM recordings WHERE test_key = ?", CorrectionKeys.of(test).question
    )
    return transcript_id


async def any_items(tx: Tx, run: Run) -> bool:
    """Whether a test of the run has marks on list items, its own or inherited."""
    if not await tx.one("SELECT 1 FROM corrections WHERE scope = 'item' LIMIT 1"):
        return False
    row = await tx.one(
        f"""
        WITH marked (test_key) AS (SELECT test_key FROM corrections WHERE scope = 'item')
        SELECT 1
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :run_id AND {_QUESTION_KEY} IN (
            SELECT test_key FROM marked
            UNION
            SELECT test_key FROM heirs WHERE ancestor IN marked
        )
        LIMIT 1
        """,
        run_id=run.id,
    )
    return row is not None


async def was_drawn(tx: Tx, transcript_id: int, grader: str | None) -> bool:
    """Whether calibrate_judge offered this transcript as part of a random sample, for this grader or for any."""
    row = await tx.one(
        "SELECT 1 FROM draws WHERE transcript_id = :transcript_id AND (:grader IS NULL OR grader = :grader)",
        transcript_id=transcript_id,
        grader=grader,
    )
    return row is not None
