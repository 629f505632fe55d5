"""Trials: handing out the pending ones, recording results, and reading them back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import dumps
from evalwright.core.runs import Cell, Result, Totals, Work, split_trial_id
from evalwright.core.scores import OUTCOMES, Outcome, Score
from evalwright.core.sources import Sources
from evalwright.core.text import quote
from evalwright.core.transcript import Transcript
from evalwright.storage import events, runs, transcripts
from evalwright.storage.database import Row, Tx
from evalwright.storage.plans import PENDING
from evalwright.storage.runs import Run

_ERRORED = OUTCOMES.index("errored")
_WITH_TEST = """
    CROSS JOIN run_tests r ON r.run_id = t.run_id AND r.position = t.position
    CROSS JOIN versions v ON v.id = r.version_id
"""
_COLUMNS = """t.number, t.variant, t.repetition, t.attempt, t.outcome, t.reason, t.transcript_id, r.version_id,
              (SELECT name FROM definitions WHERE id = v.definition_id) AS test"""


@dataclass(frozen=True)
class Trial:
    number: int
    variant: int
    repetition: int
    attempt: int
    outcome: Outcome
    reason: str
    transcript_id: int | None
    version_id: int
    test: str

    @property
    def key(self) -> tuple[int, int]:
        """Its place in the order worst first."""
        return OUTCOMES.index(self.outcome), self.number


def _trial(row: Row) -> Trial:
    return Trial(**dict(row) | {"outcome": OUTCOMES[row["outcome"]]})


async def pending(tx: Tx, run: Run, after: int, limit: int) -> list[Work]:
    rows = await tx.all(
        f"""SELECT t.*, (SELECT content FROM blobs WHERE hash = r.grading) AS grading, v.spec, v.sources, s.body
            FROM trials t INDEXED BY trials_by_outcome {_WITH_TEST}
            LEFT JOIN transcripts s ON s.id = t.transcript_id
            WHERE t.run_id = ? AND t.outcome = {PENDING} AND t.number > ? ORDER BY t.number LIMIT ?""",
        *(run.id, after, limit),
    )
    return [
        Work(
            number=row["number"],
            variant=row["variant"],
            position=row["position"],
            repetition=row["repetition"],
            attempt=row["attempt"],
            test=TestSpec.model_construct(**json.loads(row["spec"])),
            files=Sources.model_validate_json(row["sources"]),
            grading=row["grading"],
            transcript_id=row["transcript_id"],
            transcript=row["body"] and Transcript.model_validate_json(row["body"]),
            imported_pass=None if row["imported_pass"] is None else bool(row["imported_pass"]),
        )
        for row in rows
    ]


async def record(tx: Tx, run: Run, results: Sequence[Result]) -> None:
    """Store finished trials together with their scores, events and the totals that they change."""
    totals = await runs.totals(tx, run)
    repeated = run.settings.repetitions > 1
    cells = await _cells(tx, run, [result.work.position for result in results]) if repeated else {}
    new_ids = iter(await transcripts.add(tx, [r.transcript for r in results if r.work.transcript_id is None]))
    updates, entries = [], []
    for result in results:
        work, decision = result.work, result.decision
        transcript_id = work.transcript_id or next(new_ids)
        key = (work.variant, work.position)
        cells[key] = totals[work.variant].settle(decision.outcome, cells.get(key, Cell()))
        if work.transcript_id is None or work.attempt == 0:
            totals[work.variant].measure(result.transcript)
        # A trial that stays pending has had an attempt, so its usage is not measured a second time.
        attempt = work.attempt + (decision.outcome == "pending")
        updates.append((OUTCOMES.index(decision.outcome), decision.reason, transcript_id, attempt, run.id, work.number))
        if decision.outcome != "pending":
            entries.append(events.Entry(decision.outcome, decision.reason, work.number, transcript_id))
    changed = await tx.many(
        f"""UPDATE trials SET outcome = ?, reason = ?, transcript_id = ?, attempt = ?
            WHERE run_id = ? AND number = ? AND outcome = {PENDING}""",
        updates,
    )
    if changed != len(results):
        raise RuntimeError(f"a trial of {run.ref} was about to be counted twice")
    await tx.many(
        "INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?)",
        (
            (run.id, result.work.number, result.work.attempt, position, score.grader, score.to_json())
            for result in results
            for position, score in enumerate(result.scores)
        ),
    )
    await events.add(tx, run.id, entries)
    await runs.put_totals(tx, run, totals)


async def _cells(tx: Tx, run: Run, positions: list[int]) -> dict[tuple[int, int], Cell]:
    rows = await tx.all(
        """SELECT variant, position, outcome, count(*) FROM trials INDEXED BY trials_by_test
           WHERE run_id = ? AND position IN (SELECT value FROM json_each(?)) GROUP BY 2, 1, 3""",
        *(run.id, dumps(positions)),
    )
    cells: dict[tuple[int, int], Cell] = {}
    for variant, position, outcome, trials in rows:
        cells[variant, position] = cells.get((variant, position), Cell()).plus(OUTCOMES[outcome], trials)
    return cells


async def recount(tx: Tx, run: Run) -> list[Totals]:
    """Derive the counts from the trial rows. Usage stays, since a retried attempt was still paid for."""
    totals = await runs.totals(tx, run) or [Totals() for _ in await runs.variants(tx, run)]
    for item in totals:
        item.outcomes, item.cells = {}, {}
    sql = "SELECT variant, outcome, count(*) FROM trials WHERE run_id = ? GROUP BY 1, 2"
    for variant, outcome, trials in await tx.all(sql, run.id):
        totals[variant].outcomes[OUTCOMES[outcome]] = trials
    sums = ", ".join(f"sum(outcome = {OUTCOMES.index(name)}) AS {name}" for name in ("passed", "failed", "errored"))
    for variant, *cell, tests in await tx.all(
        f"""SELECT *, count(*) FROM (SELECT variant, {sums} FROM trials
                                     WHERE run_id = ? AND outcome < {PENDING} GROUP BY position, variant)
            GROUP BY 1, 2, 3, 4""",
        run.id,
    ):
        totals[variant].add_cell(Cell(*cell), tests)
    await runs.put_totals(tx, run, totals)
    return totals


async def reopen_errored(tx: Tx, run: Run, *, call_agents: bool) -> int:
    """Make errored trials pending. Where only a grader broke, the transcript stays and is graded again."""
    agent_errored = "(SELECT json_extract(body, '$.fault') FROM transcripts WHERE id = transcript_id) NOT NULL"
    return await tx.run(
        f"""UPDATE trials SET outcome = {PENDING}, reason = '', attempt = attempt + 1,
                              transcript_id = iif({agent_errored}, NULL, transcript_id)
            WHERE run_id = ? AND outcome = {_ERRORED} AND (? OR NOT {agent_errored})""",
        *(run.id, call_agents),
    )


async def variants_to_call(tx: Tx, run: Run) -> list[int]:
    sql = f"SELECT DISTINCT variant FROM trials WHERE run_id = ? AND outcome = {PENDING} AND transcript_id IS NULL"
    return await tx.column(sql, run.id)


async def page(
    tx: Tx, run: Run, *, up_to: Outcome, variant: int | None, after: tuple[int, int], offset: int, limit: int
) -> list[Trial]:
    rows = await tx.all(
        f"""SELECT {_COLUMNS} FROM trials t INDEXED BY trials_by_outcome {_WITH_TEST}
            WHERE t.run_id = ?1 AND (t.outcome, t.number) > (?2, ?3) AND t.outcome <= ?4
              AND (?5 IS NULL OR t.variant = ?5)
            ORDER BY t.outcome, t.number LIMIT ?6 OFFSET ?7""",
        *(run.id, *after, OUTCOMES.index(up_to), variant, limit, offset),
    )
    return [_trial(row) for row in rows]


async def get(tx: Tx, trial_id: str) -> tuple[Run, Trial]:
    if not (parts := split_trial_id(trial_id)):
        raise Refusal(f"{quote(trial_id)} is not a trial id. get_run lists them; they look like t_7k2m9x_12.")
    run = await runs.get(tx, parts[0])
    sql = f"SELECT {_COLUMNS} FROM trials t {_WITH_TEST} WHERE t.run_id = ? AND t.number = ?"
    if not (row := await tx.one(sql, run.id, parts[1])):
        raise Refusal(f"{run.ref} has no trial {trial_id}. get_run lists its trials.")
    return run, _trial(row)


async def finished_peers(tx: Tx, run: Run) -> list[tuple[int, int, int, int]]:
    """The position, repetition, variant and steps of trials that have run while a peer has yet to."""
    rows = await tx.all(
        """SELECT t.position, t.repetition, t.variant, s.body FROM trials t JOIN transcripts s ON s.id = t.transcript_id
           WHERE t.run_id = ?1 AND (t.position, t.repetition) IN (
               SELECT position, repetition FROM trials WHERE run_id = ?1 AND transcript_id IS NULL)""",
        run.id,
    )
    return [(row[0], row[1], row[2], Transcript.model_validate_json(row["body"]).turns) for row in rows]


async def scores(tx: Tx, run: Run, trial: Trial) -> list[Score]:
    bodies = await tx.column(
        "SELECT body FROM scores WHERE run_id = ? AND trial = ? AND attempt = ? ORDER BY position",
        *(run.id, trial.number, trial.attempt),
    )
    return [Score.model_validate_json(body) for body in bodies]
