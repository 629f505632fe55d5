"""Files with a trial in each record: by our field names or a mapping, or as a model's API wrote it."""

import functools
from collections.abc import Callable, Iterable, Iterator

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located, some
from evalwright.core.jsontext import digest
from evalwright.formats.fields import Json, objects_of, parsed
from evalwright.formats.guesses import probable_path
from evalwright.formats.langfuse_values import unquoted
from evalwright.formats.logs.api import READ_KEYS, ApiLog, notes_on_skipped
from evalwright.formats.logs.exchanges import Exchange, LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.messages import is_unknown_item, sendable, to_chat, unknown_types
from evalwright.formats.logs.numbers import read_number
from evalwright.formats.logs.recorded import read_logged_context
from evalwright.formats.readers.columns import folded
from evalwright.formats.readers.json_file import SourceRecord

_FIELDS_SHOWN = 20


def api_entries(log: LogFile, records: Iterable[SourceRecord]) -> Iterator[LogEntry]:
    """An entry for each record. Those that are not from an API are read as plain records."""
    api = ApiLog()
    for record in records:
        with located(record.where):
            read_api_record = api.recognise(record.fields)
        if read_api_record:
            yield record_entry(record, functools.partial(_api_exchange, log, record.fields, read_api_record))
        else:
            yield record_entry(record, functools.partial(plain_exchange, log, record.fields))


def _plain_entries(log: LogFile) -> Iterator[LogEntry]:
    for record in log.records:
        yield record_entry(record, functools.partial(plain_exchange, log, record.fields))


def record_entry(record: SourceRecord, read: Callable[[], Exchange]) -> LogEntry:
    """The entry of a record that is a whole trial, and is known by its content."""
    return LogEntry(record.where, digest(record.fields), read, size=record.size)


def plain_exchange(log: LogFile, record: Json) -> Exchange:
    """The exchange of a record that has our field names, or those of the mapping."""
    result = Exchange(log.mapper.pick(_with_cost(log, unquoted(record))))
    fields = result.fields
    if "output" not in fields and all(fields.get(name) is None for name in ("transcript", "tool_calls", "passed")):
        raise _no_output(log, record)
    for name in ("transcript", "messages"):
        messages = parsed(fields.get(name))
        if any(map(_needs_conversion, objects_of(messages))):
            with located(name):
                chat = to_chat(messages, skip_unknown=True)
            fields[name] = sendable(chat) if name == "messages" else chat
            result.notes += notes_on_skipped(unknown_types(messages))
    drop_unread_context(log, result)
    return result


def _with_cost(log: LogFile, record: Json) -> Json:
    """A record with its `cost` as `cost_usd`, if that is a number and nothing else gives the cost."""
    key = next((key for key in record if folded(key) == "cost"), None)
    if key is None or "cost_usd" in log.mapping or "cost_usd" in map(folded, record):
        return record
    is_number = record[key] in (None, "") or read_number(record[key], "cost") is not None
    if not is_number or "cost" in map(folded, log.mapping.values()):
        return record
    return type(record)({"cost_usd" if name == key else name: value for name, value in record.items()})


def drop_unread_context(log: LogFile, result: Exchange) -> None:
    """Drop a `context` that is no retrieved passages, unless it was mapped. Logs use the word for much else."""
    if "context" in log.mapping:
        return
    try:
        read_logged_context(result.fields.get("context"))
    except Refusal:
        del result.fields["context"]
        result.notes.append("context is not a list of passages that can be read, and was left out")


def _no_output(log: LogFile, record: Json) -> Refusal:
    taken = log.mapper.found.values()
    guess = probable_path({key: value for key, value in record.items() if key not in taken}, "output") or "completion"
    return Refusal(
        f"has no output. Its fields are {some(record, _FIELDS_SHOWN)}; "
        f"map the output or a transcript, probably with {jsontext.dumps({**log.mapping, 'output': guess})}."
    )


def _api_exchange(log: LogFile, record: Json, read: Callable[[], Exchange]) -> Exchange:
    """The exchange of a provider's record, with the fields that stand beside it, such as `expected`."""
    result = read()
    unread = {key: value for key, value in record.items() if key not in READ_KEYS}
    result.fields |= log.picked(record, unread)
    drop_unread_context(log, result)
    return result


def _needs_conversion(message: Json) -> bool:
    """Whether our own reader of messages would miss its tool calls, or refuse it."""
    is_responses_call = "role" not in message and str(message.get("type")).endswith("_call")
    block_types = [str(block.get("type")) for block in objects_of(message.get("content"))]
    has_tool_blocks = any(kind.endswith(("tool_use", "tool_result")) for kind in block_types)
    return is_responses_call or has_tool_blocks or "parts" in message or is_unknown_item(message)


# These two are for the files that no other format recognises.
PLAIN = LogFormat("plain", "plain records", lambda log: False, _plain_entries)
API = LogFormat("api", "a model's API", lambda log: False, lambda log: api_entries(log, log.records))
