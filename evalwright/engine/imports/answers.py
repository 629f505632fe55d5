"""Reading the recorded answer of each imported row: its transcript, its verdict and its repetition."""

from typing import Any, NamedTuple

from evalwright.core.errors import Refusal, located
from evalwright.core.transcript import Transcript
from evalwright.engine.imports.rows import ImportRow
from evalwright.formats.logs.messages import read_chat
from evalwright.formats.logs.recorded import RecordedAnswer, recorded

MAX_IMPORTED_REPETITIONS = 1_000
_STATED = ("cost_usd", "prompt_tokens", "completion_tokens", "latency_ms", "model", "context", "passed", "repetition")


class ImportedAnswer(NamedTuple):
    """A recorded answer, with its place in the run."""

    position: int
    repetition: int
    transcript: Transcript
    passed: bool | None


def read_answers(rows: list[ImportRow]) -> list[ImportedAnswer]:
    return [_read_answer(row) for row in rows]


def _read_answer(row: ImportRow) -> ImportedAnswer:
    with located(row.where):
        if row.transcript:
            answer = _with_measures(row.transcript, row.fields)
        else:
            answer = recorded(row.fields, row.test.case().messages, read_chat)
        repetition = _claim_repetition(row, answer.repetition)
    return ImportedAnswer(row.seen.position, repetition, transcript=answer.transcript, passed=answer.passed)


def _with_measures(transcript: Transcript, fields: dict[str, Any]) -> RecordedAnswer:
    """Put a record's stated measures into its transcript. They outrank what the log's reader worked out."""
    answer = recorded({key: fields.get(key) for key in _STATED} | {"output": ""}, [])
    stated = answer.transcript
    if stated.usage.cost_usd is not None:
        transcript.usage.known_cost_usd = stated.usage.cost_usd
        transcript.usage.unpriced_calls = 0
    if stated.usage.prompt_tokens is not None:
        transcript.usage.prompt_tokens = stated.usage.prompt_tokens
    if stated.usage.completion_tokens is not None:
        transcript.usage.completion_tokens = stated.usage.completion_tokens
    if stated.latency_ms is not None:
        transcript.latency_ms = stated.latency_ms
    if stated.model is not None:
        transcript.model = stated.model
    if stated.context is not None:
        transcript.context = stated.context
    return RecordedAnswer(transcript, answer.passed, answer.repetition)


def _claim_repetition(row: ImportRow, stated: int | None) -> int:
    """Give the row the repetition that its record states, or else its test's next one."""
    taken = row.seen.repetitions.setdefault(row.variant, [])
    repetition = max(taken, default=-1) + 1 if stated is None else stated
    if repetition in taken:
        raise Refusal(f"the test {row.test.name!r} already has a repetition {repetition}")
    if len(taken) >= MAX_IMPORTED_REPETITIONS:
        raise Refusal(
            f"the test {row.test.name!r} has over {MAX_IMPORTED_REPETITIONS:,} records. Map name to a record id."
        )
    taken.append(repetition)
    return repetition
