"""A run's frozen plan: writing its tests and its pending trials, and reading what they are graded by."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.core.jsontext import dumps
from evalwright.core.settings import BASELINE
from evalwright.graders import judge_types
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    ERRORED,
    JOIN_RUN_TEST,
    JOIN_VERSION_OF_ANY_TEST,
    PENDING,
    json_list,
    listed,
    stored_variant,
)
from evalwright.storage.sqlite.transactions import Tx

# Pairs each test `here` of the run :run_id with the same test `there` in the run :source_id, if its input is the same.
# The plain JOIN in `here` leaves its order to SQLite, which merges that subquery into the statement around it.
_TESTS_WITH_SAME_INPUT = f"""
    (
        SELECT r.position, v.definition_id, v.input_hash
        FROM run_tests r
        JOIN versions v ON v.id = r.version_id
        WHERE r.run_id = :run_id
    ) here
    CROSS JOIN (
        SELECT r.position, v.definition_id, v.input_hash
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :source_id
        LIMIT -1
    ) there USING (definition_id, input_hash)
"""


class PlannedTest(NamedTuple):
    """A test's place in a run."""

    position: int
    version_id: int
    grading: str
    """The hash of the blob with its frozen graders."""


class TestLabel(NamedTuple):
    name: str
    version: int


class RecordedTrial(NamedTuple):
    """A trial that starts with a transcript, and so only needs grading."""

    number: int
    position: int
    repetition: int
    transcript_id: int
    imported_pass: bool | None
    variant: int = 0


class PlannedRerun(NamedTuple):
    """A further trial of a test that flipped."""

    position: int
    repetition: int
    variant: int


@dataclass(frozen=True)
class Successor:
    """The newest version of a run's test that still asks what the run asked."""

    position: int
    version_id: int
    outdated: bool
    """Whether the test has a newer version still, with another input."""


async def add_tests(tx: Tx, run: Run, tests: Iterable[PlannedTest]) -> None:
    await tx.with_rows(
        "INSERT INTO run_tests (run_id, position, version_id, grading) VALUES {rows}",
        ((run.id, test.position, test.version_id, test.grading) for test in tests),
    )


async def last_number(tx: Tx, run: Run) -> int:
    """The highest number of a trial in the run, or 0."""
    return await tx.value("SELECT max(number) FROM trials WHERE run_id = ?", run.id) or 0


async def add_trials(tx: Tx, run: Run, *, tests: int, variants: range, repetitions: int) -> None:
    """Add a pending trial for every variant, test and repetition.

    Variants take turns and repetitions come in rounds, so a run that stops early is still balanced.
    """
    await tx.run(
        f"""
        WITH RECURSIVE counter (n) AS (
            SELECT 0
            UNION ALL
            SELECT n + 1 FROM counter WHERE n + 1 < :tests * :variants * :repetitions
        )
        INSERT INTO trials (run_id, number, variant, position, repetition, outcome)
        SELECT :run_id,
               :last_number + n + 1 AS number,
               :first_variant + n % :variants AS variant,
               n / :variants % :tests AS position,
               n / :variants / :tests AS repetition,
               {PENDING} AS outcome
        FROM counter
        """,
        run_id=run.id,
        tests=tests,
        variants=len(variants),
        repetitions=repetitions,
        last_number=await last_number(tx, run),
        first_variant=variants.start,
    )


async def add_recorded(tx: Tx, run: Run, trials: Iterable[RecordedTrial]) -> None:
    """Add pending trials that have their transcripts."""
    await tx.many(
        f"""
        INSERT INTO trials (run_id, number, position, repetition, transcript_id, imported_pass, variant, outcome)
        VALUES (:run_id, :number, :position, :repetition, :transcript_id, :imported_pass, :variant, {PENDING})
        """,
        ({"run_id": run.id, **trial._asdict()} for trial in trials),
    )


async def add_reruns(tx: Tx, run: Run, reruns: Iterable[PlannedRerun]) -> None:
    """Add pending reruns, numbered after all that the run has."""
    first_number = await last_number(tx, run) + 1
    await tx.many(
        f"""
        INSERT INTO trials (run_id, number, variant, position, repetition, outcome)
        VALUES (:run_id, :number, :variant, :position, :repetition, {PENDING})
        """,
        (
            {
                "run_id": run.id,
                "number": number,
                "variant": stored_variant(rerun.variant, rerun=True),
                "position": rerun.position,
                "repetition": rerun.repetition,
            }
            for number, rerun in enumerate(reruns, first_number)
        ),
    )


async def copy_trials(tx: Tx, source: Run, run: Run, *, keep_imported: bool, new_baseline: bool) -> None:
    """Give a rescore the trials of its source, pending but with their transcripts.

    With `new_baseline`, the source's own baseline is left behind, and the baseline's number is kept free. So are the
    reruns left behind, since that baseline chose them.
    """
    first_copied = 0
    variant_shift = 0
    if new_baseline:
        first_copied = source.settings.first_candidate
        variant_shift = BASELINE + 1 - first_copied
    await tx.run(
        f"""
        INSERT INTO trials (
            run_id, number, variant, position, repetition, outcome,
            transcript_id, imported_pass, reused
        )
        SELECT :run_id, number, variant + :variant_shift, position, repetition, {PENDING},
               transcript_id, iif(:keep_imported, imported_pass, NULL), reused
        FROM trials
        WHERE run_id = :source_id AND (variant >= :first_copied OR NOT :new_baseline)
        """,
        run_id=run.id,
        variant_shift=variant_shift,
        keep_imported=keep_imported,
        source_id=source.id,
        first_copied=first_copied,
        new_baseline=new_baseline,
    )


async def copy_baseline(tx: Tx, source: Run, variant: int, run: Run, *, keep_imported: bool) -> int:
    """Add another run's answers to the same questions as the baseline, and return how many tests have one."""
    await tx.run(
        f"""
        INSERT INTO trials (run_id, number, variant, position, repetition, outcome, transcript_id, imported_pass)
        SELECT :run_id,
               :last_number + row_number() OVER (ORDER BY t.number),
               {BASELINE},
               here.position,
               t.repetition,
               {PENDING},
               t.transcript_id,
               iif(:keep_imported, t.imported_pass, NULL)
        FROM {_TESTS_WITH_SAME_INPUT}
        CROSS JOIN trials t INDEXED BY trials_by_test
            ON t.run_id = :source_id AND t.position = there.position AND t.variant = :source_variant
        WHERE t.transcript_id NOT NULL
        """,
        run_id=run.id,
        last_number=await last_number(tx, run),
        keep_imported=keep_imported,
        source_id=source.id,
        source_variant=variant,
    )
    sql = f"SELECT count(DISTINCT position) FROM trials WHERE run_id = ? AND variant = {BASELINE}"
    return int(await tx.value(sql, run.id))


async def successors(tx: Tx, run: Run) -> list[Successor]:
    """For each of the run's tests, in order, the version that a rescore can grade its transcripts by."""
    # Beside max(), SQLite takes `new.id` from the row that has the maximum.
    rows = await tx.all(
        """
        SELECT r.position, new.id AS version_id, max(new.version) < d.version AS outdated
        FROM run_tests r
        JOIN versions old ON old.id = r.version_id
        JOIN definitions d ON d.id = old.definition_id
        JOIN versions new ON new.definition_id = d.id AND new.input_hash = old.input_hash
        WHERE r.run_id = :run_id
        GROUP BY r.position
        ORDER BY r.position
        """,
        run_id=run.id,
    )
    return [Successor(**row) for row in rows]


async def test_labels(tx: Tx, run: Run) -> dict[int, TestLabel]:
    """The name and the version number of each of the run's tests, held out or not, by its position."""
    rows = await tx.all(
        """
        SELECT r.position, d.name, v.version
        FROM run_tests r
        JOIN versions v ON v.id = r.version_id
        JOIN definitions d ON d.id = v.definition_id
        WHERE r.run_id = :run_id
        """,
        run_id=run.id,
    )
    return {row["position"]: TestLabel(row["name"], row["version"]) for row in rows}


async def gradings(tx: Tx, run: Run) -> list[str]:
    """The hashes of the blobs with the run's frozen graders."""
    return await tx.column("SELECT DISTINCT grading FROM run_tests WHERE run_id = ?", run.id)


async def has_imported_verdicts(tx: Tx, run: Run) -> bool:
    return bool(await tx.one("SELECT 1 FROM trials WHERE run_id = ? AND imported_pass NOT NULL LIMIT 1", run.id))


async def gradings_with_models(tx: Tx, run: Run) -> list[bytes]:
    """The run's gradings that mention a judge's type."""
    return await gradings_with(tx, run, judge_types())


async def gradings_with(tx: Tx, run: Run, types: list[str]) -> list[bytes]:
    """The run's gradings that mention one of these types of grader. Searching the text saves parsing all the others."""
    mentions = [f'"type":{dumps(name)}' for name in types]
    return await tx.column(
        """
        SELECT content
        FROM blobs
        WHERE hash IN (SELECT grading FROM run_tests WHERE run_id = :run_id)
          AND EXISTS (SELECT 1 FROM json_each(:mentions) mention WHERE instr(CAST(content AS TEXT), mention.value))
        """,
        run_id=run.id,
        mentions=json_list(mentions),
    )


async def grading_of(tx: Tx, run: Run, trial: int) -> bytes:
    """The frozen graders of a trial's test, as JSON."""
    content: bytes = await tx.value(
        f"""
        SELECT b.content
        FROM trials t
        {JOIN_RUN_TEST}
        JOIN blobs b ON b.hash = r.grading
        WHERE t.run_id = :run_id AND t.number = :trial
        """,
        run_id=run.id,
        trial=trial,
    )
    return content


async def order_by_test(tx: Tx, run: Run) -> None:
    """Renumber the trials so that each test is finished, on both sides, before the next is begun."""
    # The new numbers are negative at first, so that none collides with an old one during the update.
    await tx.run(
        """
        UPDATE trials
        SET number = -ordered.new_number
        FROM (
            SELECT number, row_number() OVER (ORDER BY position, repetition, variant) AS new_number
            FROM trials
            WHERE run_id = :run_id
        ) ordered
        WHERE run_id = :run_id AND trials.number = ordered.number
        """,
        run_id=run.id,
    )
    await tx.run("UPDATE trials SET number = -number WHERE run_id = ?", run.id)


async def reuse(tx: Tx, source: Run, its_variant: int, run: Run, variant: int, repetitions: list[int]) -> bool:
    """Give a variant's trials the source's transcripts of the same input, except those that an outage cut short.

    It returns whether some trials of the variant still lack a transcript.
    """
    await tx.run(
        f"""
        UPDATE trials
        SET transcript_id = reusable.transcript_id, reused = 1
        FROM (
            SELECT target.number, t.transcript_id
            FROM {_TESTS_WITH_SAME_INPUT}
            CROSS JOIN trials t INDEXED BY trials_by_test
                ON t.run_id = :source_id AND t.position = there.position AND t.variant = :source_variant
            CROSS JOIN trials target INDEXED BY trials_by_test
                ON target.run_id = :run_id AND target.position = here.position AND target.variant = :variant
            WHERE target.repetition = t.repetition
              AND target.transcript_id IS NULL
              AND t.transcript_id NOT NULL
              AND t.repetition IN {listed("repetitions")}
              AND NOT (t.faulted AND t.outcome IN ({ERRORED}, {PENDING}))
        ) reusable
        WHERE run_id = :run_id AND trials.number = reusable.number
        """,
        run_id=run.id,
        variant=variant,
        source_id=source.id,
        source_variant=its_variant,
        repetitions=json_list(repetitions),
    )
    sql = "SELECT 1 FROM trials WHERE run_id = ? AND variant = ? AND transcript_id IS NULL LIMIT 1"
    return bool(await tx.one(sql, run.id, variant))


async def count_clusters(tx: Tx, run: Run) -> int:
    """The number of clusters in the run, where a test without one is its own. It is 0 if no test declares a cluster."""
    [row] = await tx.all(
        f"""
        SELECT count(DISTINCT cluster) AS clusters, total(cluster IS NULL) AS lone_tests
        FROM (
            SELECT json_extract(v.spec, '$.cluster') AS cluster
            FROM run_tests r
            {JOIN_VERSION_OF_ANY_TEST}
            WHERE r.run_id = :run_id
        )
        """,
        run_id=run.id,
    )
    if row["clusters"] == 0:
        return 0
    return int(row["clusters"] + row["lone_tests"])
