"""A run's trials: those that are still to run, and those that are read back. `trial_results` records their results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic_core import from_json

from evalwright.core.cases import TestSpec
from evalwright.core.corrections import Correction
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import NO_FILES, Sources
from evalwright.core.runs import PendingTrial, split_trial_id
from evalwright.core.scores import OUTCOMES, Outcome, Score, Vote
from evalwright.core.settings import BASELINE
from evalwright.core.text import quote
from evalwright.core.transcript import Transcript
from evalwright.storage import runs, transcripts
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    ERRORED,
    IS_RERUN,
    JOIN_ANY_TEST,
    JOIN_RUN_TEST,
    JOIN_VERSION_OF_ANY_TEST,
    JOIN_VISIBLE_TEST,
    PENDING,
    VARIANT,
    json_list,
    listed,
    stored_variant,
)
from evalwright.storage.sqlite.transactions import Row, Tx

HELD_OUT = "held out, so only aggregates are shown"

_TRANSCRIPTS_SAMPLED_FOR_MODELS = 200
_TRIAL_ROW_COLUMNS = f"""
    t.number, {VARIANT} AS variant, t.position, t.repetition, t.attempt, t.outcome, t.reason, t.transcript_id,
    t.reused, r.version_id, d.name AS test, d.holdout, {IS_RERUN} AS rerun
"""


@dataclass(frozen=True)
class TrialRow:
    """A stored trial with the name of its test, but without its transcript and scores."""

    number: int
    variant: int
    position: int
    """Its test's place in the run."""
    repetition: int
    attempt: int
    outcome: Outcome
    reason: str
    transcript_id: int | None
    version_id: int
    reused: bool
    test: str
    holdout: bool
    rerun: bool = False

    @property
    def key(self) -> tuple[int, int]:
        """Its place when trials are listed worst first, which `page` takes as `after`."""
        return OUTCOMES.index(self.outcome), self.number


def _trial_row(row: Row) -> TrialRow:
    fields = dict(row)
    fields["outcome"] = OUTCOMES[row["outcome"]]
    return TrialRow(**fields)


async def pending(tx: Tx, run: Run, after: int, limit: int) -> list[PendingTrial]:
    """The pending trials whose numbers follow `after`, each with all that it takes to run and grade it."""
    rows = await tx.all(
        f"""
        SELECT t.number, {VARIANT} AS variant, t.position, t.repetition, t.attempt, t.transcript_id, t.imported_pass,
               {IS_RERUN} AS rerun, v.spec, v.sources, stored.body AS transcript,
               (SELECT content FROM blobs WHERE hash = r.grading) AS grading,
               v.definition_id, v.hash, v.input_hash
        FROM trials t INDEXED BY trials_by_outcome
        {JOIN_RUN_TEST}
        {JOIN_VERSION_OF_ANY_TEST}
        LEFT JOIN transcripts stored ON stored.id = t.transcript_id
        WHERE t.run_id = :run_id AND t.outcome = {PENDING} AND t.number > :after
        ORDER BY t.number
        LIMIT :limit
        """,
        run_id=run.id,
        after=after,
        limit=limit,
    )
    votes = await _stored_votes(tx, run, rows)
    corrections_by_row = await _corrections_to_apply(tx, run, rows)
    return [
        _pending_trial(row, votes.get(row["transcript_id"], {}), trial_corrections)
        for row, trial_corrections in zip(rows, corrections_by_row, strict=True)
    ]


def _pending_trial(row: Row, votes: dict[str, Vote], trial_corrections: list[Correction]) -> PendingTrial:
    return PendingTrial(
        number=row["number"],
        variant=row["variant"],
        position=row["position"],
        repetition=row["repetition"],
        attempt=row["attempt"],
        test=TestSpec.from_stored(from_json(row["spec"])),
        files=NO_FILES if row["sources"] == "{}" else Sources.model_validate_json(row["sources"]),
        grading=row["grading"],
        transcript_id=row["transcript_id"],
        transcript=None if row["transcript"] is None else Transcript.model_validate_json(row["transcript"]),
        imported_pass=None if row["imported_pass"] is None else bool(row["imported_pass"]),
        votes=votes,
        corrections=trial_corrections,
        rerun=bool(row["rerun"]),
    )


async def _stored_votes(tx: Tx, run: Run, trial_rows: list[Row]) -> dict[int, dict[str, Vote]]:
    """The votes that judges have already cast on these trials' transcripts, by the transcript's id and the key."""
    if not (run.settings.judges or run.settings.pairwise):
        return {}
    rows = await tx.all(
        f"SELECT transcript_id, key, body FROM votes WHERE transcript_id IN {listed('transcript_ids')}",
        transcript_ids=json_list(row["transcript_id"] for row in trial_rows),
    )
    votes: dict[int, dict[str, Vote]] = {}
    for row in rows:
        votes.setdefault(row["transcript_id"], {})[row["key"]] = Vote.model_validate_json(row["body"])
    return votes


async def _corrections_to_apply(tx: Tx, run: Run, trial_rows: list[Row]) -> list[list[Correction]]:
    """For each of these trials, the corrections that had been made when the run was planned."""
    if not run.settings.corrections_up_to:
        return [[] for _ in trial_rows]
    keyed = [(corrections.CorrectionKeys.from_row(row), row["transcript_id"]) for row in trial_rows]
    return await corrections.for_trials(tx, keyed, up_to=run.settings.corrections_up_to)


async def baseline_of(tx: Tx, run: Run, position: int, repetition: int) -> tuple[bool, Transcript | None]:
    """Whether the baseline has a trial of this test, and that trial's transcript if it has run.

    A baseline with fewer repetitions than the run has them used in turn.
    """
    transcript_ids = await tx.column(
        f"""
        SELECT transcript_id
        FROM trials INDEXED BY trials_by_test
        WHERE run_id = :run_id AND position = :position AND variant = {BASELINE}
        ORDER BY repetition
        """,
        run_id=run.id,
        position=position,
    )
    if not transcript_ids:
        return False, None
    transcript_id = transcript_ids[repetition % len(transcript_ids)]
    if transcript_id is None:
        return True, None
    return True, await transcripts.get(tx, transcript_id)


async def reported_models(tx: Tx, run: Run) -> list[str]:
    """The models that are named in the first of the stored transcripts that a run starts with."""
    return await tx.column(
        f"""
        SELECT DISTINCT model
        FROM (
            SELECT json_extract(stored.body, '$.model') AS model
            FROM trials t
            JOIN transcripts stored ON stored.id = t.transcript_id
            WHERE t.run_id = :run_id
            LIMIT {_TRANSCRIPTS_SAMPLED_FOR_MODELS}
        )
        WHERE model NOT NULL
        """,
        run_id=run.id,
    )


async def reopen_errored(tx: Tx, run: Run) -> int:
    """Make errored trials pending again, and return how many.

    Where only a grader broke, the transcript stays and is graded again. Where the agent's call broke, the transcript
    is dropped, so that trial is reopened only if the run calls its variant's agent.
    """
    agent_errored = "(SELECT json_extract(body, '$.fault') FROM transcripts WHERE id = transcript_id) NOT NULL"
    return await tx.run(
        f"""
        UPDATE trials
        SET outcome = {PENDING},
            reason = '',
            attempt = attempt + 1,
            corrected_by = NULL,
            reused = reused AND NOT faulted,
            transcript_id = iif({agent_errored}, NULL, transcript_id)
        WHERE run_id = :run_id
          AND outcome = {ERRORED}
          AND (variant IN {listed("called")} OR NOT {agent_errored})
        """,
        run_id=run.id,
        called=json_list(await _called(tx, run)),
    )


async def _called(tx: Tx, run: Run) -> list[int]:
    """The values of trials.variant under which the run calls an agent."""
    variants = await tx.column("SELECT number FROM variants WHERE run_id = ?", run.id)
    planned = [variant for variant in variants if run.calls(variant)]
    return planned + [stored_variant(variant, rerun=True) for variant in variants if run.reruns(variant)]


async def any_reopened(tx: Tx, run: Run) -> bool:
    """Whether a pending trial has had an attempt before."""
    return bool(await tx.one(f"SELECT 1 FROM trials WHERE run_id = ? AND outcome = {PENDING} AND attempt", run.id))


async def variants_to_call(tx: Tx, run: Run) -> list[int]:
    """The variants whose agents the run still has to call, or may have to in order to confirm a flip."""
    sql = f"SELECT DISTINCT variant FROM trials WHERE run_id = ? AND outcome = {PENDING} AND transcript_id IS NULL"
    unanswered = await tx.column(sql, run.id)
    variants = await tx.column("SELECT number FROM variants WHERE run_id = ? ORDER BY number", run.id)
    return [variant for variant in variants if run.reruns(variant) or (variant in unanswered and run.calls(variant))]


async def finished_peers(tx: Tx, run: Run) -> list[tuple[int, int, int, int]]:
    """The position, repetition, variant and steps of each trial that has run while a peer has yet to.

    Peers are the trials of one test and repetition under different variants.
    """
    rows = await tx.all(
        """
        SELECT t.position, t.repetition, t.variant, stored.body
        FROM trials t
        JOIN transcripts stored ON stored.id = t.transcript_id
        WHERE t.run_id = :run_id AND (t.position, t.repetition) IN (
            SELECT position, repetition FROM trials WHERE run_id = :run_id AND transcript_id IS NULL
        )
        """,
        run_id=run.id,
    )
    return [
        (row["position"], row["repetition"], row["variant"], Transcript.model_validate_json(row["body"]).turns)
        for row in rows
    ]


async def page(
    tx: Tx, run: Run, *, up_to: Outcome, variant: int | None, after: tuple[int, int], offset: int, limit: int
) -> list[TrialRow]:
    """Trials of visible tests, worst first, down to the outcome `up_to`. No variant means every candidate."""
    after_outcome, after_number = after
    rows = await tx.all(
        f"""
        SELECT {_TRIAL_ROW_COLUMNS}
        FROM trials t INDEXED BY trials_by_outcome
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        WHERE t.run_id = :run_id
          AND (t.outcome, t.number) > (:after_outcome, :after_number)
          AND t.outcome <= :up_to
          AND iif(:variant IS NULL, t.variant >= :first_candidate, t.variant = :variant)
        ORDER BY t.outcome, t.number
        LIMIT :limit OFFSET :offset
        """,
        run_id=run.id,
        after_outcome=after_outcome,
        after_number=after_number,
        up_to=OUTCOMES.index(up_to),
        variant=variant,
        first_candidate=run.settings.first_candidate,
        limit=limit,
        offset=offset,
    )
    return [_trial_row(row) for row in rows]


async def in_order(
    tx: Tx, run: Run, variants: Sequence[int], after: int, limit: int, *, holdout: bool, reruns: bool = False
) -> list[TrialRow]:
    """The trials of these variants whose numbers follow `after`. The flags add held-out tests, and reruns."""
    if reruns:
        variants = [*variants, *(stored_variant(variant, rerun=True) for variant in variants)]
    join_test = JOIN_ANY_TEST if holdout else JOIN_VISIBLE_TEST
    rows = await tx.all(
        f"""
        SELECT {_TRIAL_ROW_COLUMNS}
        FROM trials t
        {JOIN_RUN_TEST}
        {join_test}
        WHERE t.run_id = :run_id AND t.number > :after AND +t.variant IN {listed("variants")}
        ORDER BY t.number
        LIMIT :limit
        """,
        run_id=run.id,
        after=after,
        variants=json_list(variants),
        limit=limit,
    )
    return [_trial_row(row) for row in rows]


async def by_numbers(tx: Tx, run: Run, numbers: Sequence[int]) -> list[TrialRow]:
    """The trials that have these numbers, in the order given. Those of held-out tests are left out."""
    rows = await tx.all(
        f"""
        SELECT {_TRIAL_ROW_COLUMNS}
        FROM json_each(:numbers) wanted
        CROSS JOIN trials t ON t.run_id = :run_id AND t.number = wanted.value
        {JOIN_RUN_TEST}
        {JOIN_VISIBLE_TEST}
        ORDER BY wanted.key
        """,
        run_id=run.id,
        numbers=json_list(numbers),
    )
    return [_trial_row(row) for row in rows]


async def numbers_of_tests(tx: Tx, run: Run, positions: Iterable[int], variants: Iterable[int]) -> list[int]:
    """The numbers of these variants' trials of the tests at these positions."""
    return await tx.column(
        f"""
        SELECT number
        FROM trials INDEXED BY trials_by_test
        WHERE run_id = :run_id AND position IN {listed("positions")} AND variant IN {listed("variants")}
        ORDER BY number
        """,
        run_id=run.id,
        positions=json_list(positions),
        variants=json_list(variants),
    )


async def get(tx: Tx, trial_id: str) -> tuple[Run, TrialRow]:
    """The run and the trial that a trial id names. The trial of a held-out test is refused."""
    parts = split_trial_id(trial_id)
    if parts is None:
        raise Refusal(f"{quote(trial_id)} is not a trial id. get_run lists them; they look like t_7k2m9x_12.")
    run_ref, number = parts
    run = await runs.get(tx, run_ref)
    trial = await numbered(tx, run, number)
    if trial.holdout:
        raise Refusal(f"the test of {trial_id} is {HELD_OUT}")
    return run, trial


async def numbered(tx: Tx, run: Run, number: int) -> TrialRow:
    """The run's trial with this number, even if its test is held out."""
    row = await tx.one(
        f"""
        SELECT {_TRIAL_ROW_COLUMNS}
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_ANY_TEST}
        WHERE t.run_id = :run_id AND t.number = :number
        """,
        run_id=run.id,
        number=number,
    )
    if row is None:
        raise Refusal(f"{run.ref} has no trial {number}. get_run lists its trials.")
    return _trial_row(row)


async def scores(tx: Tx, run: Run, trial: TrialRow) -> list[Score]:
    """The scores of the trial's latest attempt."""
    bodies = await tx.column(
        "SELECT body FROM scores WHERE run_id = :run_id AND trial = :trial AND attempt = :attempt ORDER BY position",
        run_id=run.id,
        trial=trial.number,
        attempt=trial.attempt,
    )
    return [Score.model_validate_json(body) for body in bodies]


async def scores_of(tx: Tx, run: Run, page: Sequence[TrialRow]) -> dict[int, list[Score]]:
    """The scores of each trial's latest attempt, by trial number. A trial without scores has no entry."""
    latest_attempt = {trial.number: trial.attempt for trial in page}
    rows = await tx.all(
        f"""
        SELECT trial, attempt, body
        FROM scores
        WHERE run_id = :run_id AND trial IN {listed("numbers")}
        ORDER BY trial, attempt, position
        """,
        run_id=run.id,
        numbers=json_list(latest_attempt),
    )
    by_trial: dict[int, list[Score]] = {}
    for row in rows:
        if row["attempt"] == latest_attempt[row["trial"]]:
            by_trial.setdefault(row["trial"], []).append(Score.model_validate_json(row["body"]))
    return by_trial
