"""Finding the transcripts whose model calls a trial may reuse. The calls themselves are in the transcripts."""

from collections.abc import Iterable
from typing import NamedTuple

from evalwright.core.calls.recorded_calls import Differences, PlaceCount
from evalwright.core.jsontext import digest
from evalwright.core.runs import PendingTrial
from evalwright.core.settings import BASELINE
from evalwright.core.transcript import CallRecording, Transcript
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import (
    IS_VISIBLE,
    JOIN_ANY_TEST,
    JOIN_RUN_TEST,
    JOIN_VERSION_OF_ANY_TEST,
    json_list,
    listed,
)
from evalwright.storage.sqlite.transactions import Tx

MAX_RECORDINGS = 20
"""How many of the latest different recordings of a test and repetition a trial is given."""
_MAX_PLACES = 5
_HELD_OUT_PLACE = "(in held-out tests)"


class StoredTrial(NamedTuple):
    """A planned trial of a run, with its stored transcript."""

    position: int
    repetition: int
    transcript_id: int
    transcript: Transcript


async def add(tx: Tx, run: Run, trials: Iterable[StoredTrial]) -> None:
    """Note those of these trials that have recorded calls. A rerun must not be given, since an outcome chose it."""
    rows = [
        trial._asdict() | {"run_id": run.id, "calls_hash": calls_hash}
        for trial in trials
        if (calls_hash := _calls_hash(trial.transcript))
    ]
    if not rows:
        return
    await tx.many(
        f"""
        INSERT OR IGNORE INTO call_recordings (transcript_id, test_id, repetition, calls_hash)
        SELECT :transcript_id, v.definition_id, :repetition, :calls_hash
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        WHERE r.run_id = :run_id AND r.position = :position
        """,
        rows,
    )


def _calls_hash(transcript: Transcript) -> str | None:
    """What is the same for a trial and one that reused all of its calls. None if it recorded none."""
    recorded = [call.recorded for call in transcript.model_calls if call.recorded]
    if not recorded:
        return None
    calls = sorted((call.request.key, call.reply_hash) for call in recorded)
    return digest([calls, transcript.fault and transcript.fault.kind])


async def last_transcript_id(tx: Tx) -> int:
    return await tx.value("SELECT max(transcript_id) FROM call_recordings") or 0


async def for_trial(tx: Tx, run: Run, trial: PendingTrial) -> list[CallRecording]:
    """The recordings of a trial's test and repetition from before its run: a stored baseline's, then oldest first."""
    transcript_ids = await tx.column(
        f"""
        SELECT min(recording.transcript_id)
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        CROSS JOIN call_recordings recording ON recording.test_id = v.definition_id
        WHERE r.run_id = :run_id AND r.position = :position
          AND recording.repetition = :repetition
          AND recording.transcript_id <= :up_to
        GROUP BY recording.calls_hash
        ORDER BY max(recording.transcript_id) DESC
        LIMIT {MAX_RECORDINGS}
        """,
        run_id=run.id,
        position=trial.position,
        repetition=trial.repetition,
        up_to=run.settings.recordings_up_to,
    )
    in_order = list(dict.fromkeys([*await _of_stored_baseline(tx, run, trial), *sorted(transcript_ids)]))
    rows = await tx.all(
        f"""
        SELECT id, json_object('calls', json_extract(body, '$.model_calls'), 'fault', json_extract(body, '$.fault'))
        FROM transcripts
        WHERE id IN {listed("ids")}
        """,
        ids=json_list(in_order),
    )
    recordings = {transcript_id: CallRecording.model_validate_json(body) for transcript_id, body in rows}
    return [recordings[transcript_id] for transcript_id in in_order]


async def _of_stored_baseline(tx: Tx, run: Run, trial: PendingTrial) -> list[int]:
    """The id of a stored baseline's transcript of the same test and repetition, if it has recorded calls."""
    if not run.settings.has_baseline or run.settings.baseline_alongside:
        return []
    return await tx.column(
        f"""
        SELECT transcript_id
        FROM trials INDEXED BY trials_by_test
        WHERE run_id = :run_id AND position = :position AND variant = {BASELINE} AND repetition = :repetition
          AND EXISTS (SELECT 1 FROM call_recordings recording WHERE recording.transcript_id = trials.transcript_id)
        """,
        run_id=run.id,
        position=trial.position,
        repetition=trial.repetition,
    )


async def differences(tx: Tx, run: Run, variant: int) -> Differences:
    """Where a variant's trials left the recordings. Those of held-out tests are counted without their places."""
    rows = await tx.all(
        f"""
        SELECT json_extract(stored.body, '$.first_difference.kind') AS how,
               iif({IS_VISIBLE}, json_extract(stored.body, '$.first_difference.place'), :held_out) AS place,
               count(*) AS trials,
               min(iif({IS_VISIBLE}, t.number, NULL)) AS example
        FROM trials t
        {JOIN_RUN_TEST}
        {JOIN_ANY_TEST}
        CROSS JOIN transcripts stored ON stored.id = t.transcript_id
        WHERE t.run_id = :run_id AND t.variant = :variant AND NOT t.reused
        GROUP BY how, place
        ORDER BY count(*) DESC, place
        """,
        run_id=run.id,
        variant=variant,
        held_out=_HELD_OUT_PLACE,
    )

    def trials_of(kind: str) -> int:
        return sum(row["trials"] for row in rows if row["how"] == kind)

    changed = [row for row in rows if row["how"] == "changed"]
    return Differences(
        changed=trials_of("changed"),
        unrecorded=trials_of("unrecorded"),
        timed_out=trials_of("timed_out"),
        places=[
            PlaceCount(place=row["place"], trials=row["trials"], example=row["example"])
            for row in changed[:_MAX_PLACES]
        ],
    )
