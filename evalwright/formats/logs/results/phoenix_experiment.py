"""An experiment that was downloaded from Phoenix, as JSON or CSV: a run of each example, with its annotations."""

import functools
import re
from collections.abc import Iterator

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.core.messages import Message
from evalwright.core.text import clip
from evalwright.core.transcript import Fault
from evalwright.formats.fields import Json, object_of, objects_of, parsed, text, tokens
from evalwright.formats.logs.app_messages import answer_in, question_in, whole_message
from evalwright.formats.logs.exchanges import Exchange, LogEntry, exchange, set_grading
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.messages import to_chat
from evalwright.formats.logs.numbers import read_scores
from evalwright.formats.logs.records import record_entry

_KEYS = frozenset(("example_id", "repetition_number", "input", "reference_output"))
_SCORE_COLUMN = re.compile(r"annotation_(.+)_score")
_ERROR_CHARS = 500


def _read(log: LogFile) -> Iterator[LogEntry]:
    for record in log.records:
        yield record_entry(record, functools.partial(_exchange, log, record.fields))


def _exchange(log: LogFile, run: Json) -> Exchange:
    if not run.keys() >= _KEYS:
        raise Refusal(f"is not a run of a Phoenix experiment, which has {', '.join(sorted(_KEYS))}")
    given = parsed(run["input"])
    # An example's other inputs tell it from examples with the same question.
    question = question_in(given) if len(object_of(given)) <= 1 else None
    output = run.get("output")
    answer = [] if output is None else [Message(role="assistant", content=_only_text(output))]
    result = exchange(to_chat(question or whole_message("user", given)), answer, [])
    assert result.transcript is not None
    result.transcript.reports_tools = False
    result.transcript.usage.add_call(None)
    if error := text(run, "error"):
        result.transcript.fault = Fault(kind="crash", message=clip(error, _ERROR_CHARS))
    scores = {match[1]: value for key, value in run.items() if (match := _SCORE_COLUMN.fullmatch(key))}
    scores |= {
        str(annotation.get("name")): annotation.get("score") for annotation in objects_of(run.get("annotations"))
    }
    set_grading(result, read_scores(scores) if scores else None)
    reference = parsed(run["reference_output"])
    values = list(object_of(reference).values())
    result.fields |= {
        "name": run["example_id"],
        "expected": values[0] if len(values) == 1 else reference or None,
        "repetition": (tokens(run, "repetition_number") or 1) - 1,
        "latency_ms": run.get("latency_ms"),
        "prompt_tokens": run.get("prompt_token_count"),
        "completion_tokens": run.get("completion_token_count"),
    }
    result.fields |= log.picked(run)
    return result


def _only_text(output: object) -> str:
    """A task's output as text. An object stays whole, unless it only wraps the answer."""
    is_wrapper = len(object_of(parsed(output))) == 1
    return (answer_in(output) if is_wrapper else None) or as_text(output)


FORMAT = LogFormat("phoenix-experiment", "a Phoenix experiment", lambda log: log.first.keys() >= _KEYS, _read)
