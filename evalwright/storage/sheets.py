"""Reading a variant's results whole, for analysis."""

import json
from collections.abc import Iterator

from anyio import to_thread

from evalwright.analysis.sheets import Row, Sheet, Tried
from evalwright.core.scores import CORRECTION, OUTCOMES, RANKED_LIST
from evalwright.storage import database
from evalwright.storage.database import Tx
from evalwright.storage.plans import PENDING
from evalwright.storage.runs import Run

_FACTS = "t.position, t.number, t.repetition, t.outcome, t.latency_ms, t.cost_usd, t.tokens, t.transcript_id"


async def load(tx: Tx, run: Run, variant: int, grader: str | None = None) -> Sheet:
    """With a grader: the tests that have it, and its verdicts, as corrected, in place of the trials' outcomes.

    A trial that ended before it could be graded keeps its own outcome, so a crash counts against every grader.
    """
    tests = await tx.all(
        """SELECT r.position, d.id, d.name, v.input_hash, v.grading_hash || r.grading AS grading, d.holdout,
                  json_extract(v.spec, '$.tags') AS tags, json_extract(v.spec, '$.cluster') AS cluster
           FROM run_tests r JOIN versions v ON v.id = r.version_id JOIN definitions d ON d.id = v.definition_id
           WHERE r.run_id = ? ORDER BY r.position""",
        run.id,
    )
    if grader is None:
        sql = f"SELECT {_FACTS}, NULL FROM trials t WHERE t.run_id = ? AND t.variant = ? ORDER BY t.number"
        trials = await tx.all(sql, run.id, variant)
    else:
        trials = await tx.all(
            f"""SELECT {_FACTS}, coalesce(json_extract(s.body, '$.corrected'), json_extract(s.body, '$.outcome'))
                FROM trials t JOIN run_tests r ON r.run_id = t.run_id AND r.position = t.position
                LEFT JOIN scores s ON (s.run_id, s.trial, s.attempt, s.grader) = (t.run_id, t.number, t.attempt, ?3)
                WHERE t.run_id = ?1 AND t.variant = ?2 AND (s.grader NOT NULL OR (
                    (t.outcome = {PENDING} OR t.faulted) AND EXISTS (
                        SELECT 1 FROM blobs b, json_each(CAST(b.content AS TEXT)) g
                        WHERE b.hash = r.grading AND json_extract(g.value, '$.name') = ?3)))
                ORDER BY t.number""",
            *(run.id, variant, grader),
        )
    return await to_thread.run_sync(lambda: {row.id: row for row in _rows(tests, trials)})


def _rows(tests: list[database.Row], trials: list[database.Row]) -> Iterator[Row]:
    by_position: dict[int, list[Tried]] = {}
    for position, number, repetition, outcome, latency, cost, tokens, transcript_id, verdict in trials:
        tried = Tried(number, repetition, verdict or OUTCOMES[outcome], latency, cost, tokens, transcript_id)
        by_position.setdefault(position, []).append(tried)
    for position, id_, name, input_hash, grading, holdout, tags, cluster in tests:
        if tried_all := by_position.get(position):
            labels = tuple(json.loads(tags)) if tags else ()
            yield Row(id_, name, position, input_hash, grading, labels, cluster, bool(holdout), tried_all)


async def grader_names(tx: Tx, run: Run) -> list[str]:
    """Those that scored anything, the most used first."""
    return await tx.column(
        """SELECT grader FROM scores WHERE run_id = ? AND grader NOT IN ('', ?, ?)
           GROUP BY grader ORDER BY count(*) DESC, grader""",
        *(run.id, CORRECTION, RANKED_LIST),
    )
