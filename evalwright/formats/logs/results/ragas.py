"""The table of a Ragas evaluation: a sample's fields, and a column for each metric."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from evalwright.core.errors import Refusal, located, some
from evalwright.core.jsontext import as_text
from evalwright.core.messages import Message
from evalwright.formats.fields import Json, parsed_literal
from evalwright.formats.logs.app_messages import as_messages
from evalwright.formats.logs.exchanges import Exchange, LogEntry, exchange, set_grading
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.messages import read_chat, to_chat
from evalwright.formats.logs.numbers import read_scores
from evalwright.formats.logs.records import drop_unread_context, record_entry
from evalwright.formats.mapping import RUN_FIELDS
from evalwright.formats.readers.columns import folded
from evalwright.formats.readers.tables import UNNAMED_COLUMN

_OLD_NAMES = {
    "question": "user_input",
    "answer": "response",
    "contexts": "retrieved_contexts",
    "ground_truth": "reference",
}
"""The columns before Ragas 0.2."""
_SAMPLE_FIELDS = ("user_input", "response", "reference", "retrieved_contexts", "retrieved_context_ids")
_NOT_METRICS = (*RUN_FIELDS, "id", "index", "cost")


def _sample(record: Json) -> Json:
    """A record under today's names."""
    names = {key: _OLD_NAMES.get(folded(key), folded(key)) for key in record}
    return {names[key] if names[key] in _SAMPLE_FIELDS else key: value for key, value in record.items()}


def _recognises(log: LogFile) -> bool:
    keys = set(map(folded, log.first))
    if keys & {"input", "messages", "output", "transcript"}:
        return False
    is_conversation = as_messages(parsed_literal(log.first.get("user_input"))) is not None
    return {"user_input", "response"} <= keys or {"question", "answer", "contexts"} <= keys or is_conversation


def _read(log: LogFile) -> Iterator[LogEntry]:
    for record in log.records:
        yield record_entry(record, functools.partial(_exchange, log, record.fields))


def _exchange(log: LogFile, record: Json) -> Exchange:
    sample = _sample(record)
    result = _conversation(sample) or _single_turn(sample)
    others = {key: value for key, value in sample.items() if key not in _SAMPLE_FIELDS}
    metrics = {key: value for key, value in others.items() if _is_metric(log, key, value)}
    set_grading(result, read_scores(metrics) if metrics else None)
    if sample.get("reference") not in (None, ""):
        result.fields["expected"] = sample["reference"]
    result.fields["context"] = _context(sample)
    result.fields |= log.picked(record, {key: value for key, value in others.items() if key not in metrics})
    drop_unread_context(log, result)
    return result


def _is_metric(log: LogFile, key: str, value: Any) -> bool:
    """Whether a column holds a score. One that Ragas could not work out is empty."""
    is_id = key.startswith((UNNAMED_COLUMN, "Unnamed:")) or folded(key).endswith("_id")
    if is_id or folded(key) in _NOT_METRICS or key in log.mapping.values():
        return False
    return value in (None, "") or bool(read_scores({key: value}))


def _single_turn(sample: Json) -> Exchange:
    if sample.get("user_input") in (None, "") or "response" not in sample:
        raise Refusal(f"is not a Ragas result, which has user_input and response. Its fields are {some(sample, 20)}.")
    answer = Message(role="assistant", content=as_text(sample["response"] if sample["response"] is not None else ""))
    result = exchange([{"role": "user", "content": as_text(sample["user_input"])}], [answer], [])
    assert result.transcript is not None
    result.transcript.reports_tools = False
    result.transcript.usage.add_call(None)
    return result


def _conversation(sample: Json) -> Exchange | None:
    """The exchange of a sample with several turns. Its metrics are of all that follows the first question."""
    messages = as_messages(parsed_literal(sample.get("user_input")))
    if messages is None:
        return None
    with located("user_input"):
        chat = to_chat(messages)
        roles = [message["role"] for message in chat]
        prompt_length = roles.index("user") + 1 if "user" in roles else 0
        result = exchange(chat[:prompt_length], read_chat(chat[prompt_length:]), [])
    assert result.transcript is not None
    result.transcript.usage.add_call(None)
    return result


def _context(sample: Json) -> Any:
    texts = parsed_literal(sample.get("retrieved_contexts"))
    ids = parsed_literal(sample.get("retrieved_context_ids"))
    if not isinstance(ids, list):
        return None if texts == "" else texts
    pairs = itertools.zip_longest(ids, texts if isinstance(texts, list) else [])
    return [{"id": passage_id, "text": passage} for passage_id, passage in pairs]


FORMAT = LogFormat("ragas", "Ragas's results", _recognises, _read)
