"""Writing a run's frozen plan: its tests and its trial rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.core.scores import OUTCOMES
from evalwright.storage.database import Tx
from evalwright.storage.runs import Run

PENDING = OUTCOMES.index("pending")


class PlannedTest(NamedTuple):
    position: int
    version_id: int
    grading: str


class RecordedTrial(NamedTuple):
    number: int
    position: int
    repetition: int
    transcript_id: int
    imported_pass: bool | None


@dataclass(frozen=True)
class Successor:
    """The newest version of a run's test that still asks what the run asked."""

    position: int
    version_id: int
    outdated: bool


async def add_tests(tx: Tx, run: Run, tests: Iterable[PlannedTest]) -> None:
    await tx.many("INSERT INTO run_tests VALUES (?, ?, ?, ?)", ((run.id, *test) for test in tests))


async def cross(tx: Tx, run: Run, *, tests: int, variants: int, repetitions: int) -> None:
    """Variants take turns and repetitions come in rounds, so a run that stops early is still balanced."""
    await tx.run(
        f"""WITH RECURSIVE counter(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter WHERE n + 1 < ?2 * ?3 * ?4)
            INSERT INTO trials (run_id, number, variant, position, repetition, outcome)
            SELECT ?1, n + 1, n % ?3, n / ?3 % ?2, n / ?3 / ?2, {PENDING} FROM counter""",
        *(run.id, tests, variants, repetitions),
    )


async def add_recorded(tx: Tx, run: Run, trials: Iterable[RecordedTrial]) -> None:
    await tx.many(
        f"""INSERT INTO trials (run_id, number, position, repetition, transcript_id, imported_pass, variant, outcome)
            VALUES (?, ?, ?, ?, ?, ?, 0, {PENDING})""",
        ((run.id, *trial) for trial in trials),
    )


async def copy_trials(tx: Tx, source: Run, run: Run, *, keep_imported: bool) -> None:
    await tx.run(
        f"""INSERT INTO trials (run_id, number, variant, position, repetition, outcome, transcript_id, imported_pass)
            SELECT ?, number, variant, position, repetition, {PENDING}, transcript_id, iif(?, imported_pass, NULL)
            FROM trials WHERE run_id = ?""",
        *(run.id, keep_imported, source.id),
    )


async def successors(tx: Tx, run: Run) -> list[Successor]:
    rows = await tx.all(
        """SELECT t.position, new.id AS version_id, max(new.version) < d.version AS outdated
           FROM run_tests t JOIN versions old ON old.id = t.version_id
           JOIN definitions d ON d.id = old.definition_id
           JOIN versions new ON new.definition_id = d.id AND new.input_hash = old.input_hash
           WHERE t.run_id = ? GROUP BY t.position ORDER BY t.position""",
        run.id,
    )
    return [Successor(**row) for row in rows]


async def gradings(tx: Tx, run: Run) -> list[str]:
    return await tx.column("SELECT DISTINCT grading FROM run_tests WHERE run_id = ?", run.id)


async def has_imported_verdicts(tx: Tx, run: Run) -> bool:
    return bool(await tx.one("SELECT 1 FROM trials WHERE run_id = ? AND imported_pass NOT NULL LIMIT 1", run.id))
