"""Files that are only lists: of a conversation's messages, or of Claude Code's events."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.notices import collect_warnings
from evalwright.formats.fields import Json, objects_of
from evalwright.formats.logs.claude.sessions import is_event
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.records import api_entries
from evalwright.formats.readers.json_file import LINE_PADDING, MAX_DOCUMENT_CHARS, SourceRecord
from evalwright.formats.readers.text import open_text

_LIST_OF_OBJECTS = re.compile(r'\s*\[\s*\{\s*"')
_PEEK_CHARS = 200


def has_lists_for_lines(path: Path, encoding: str | None) -> bool:
    """Whether each line is a bare list of messages, or of events as `--output-format json --verbose` prints."""
    with suppress(Refusal), collect_warnings(), open_text(path, encoding) as file:
        if _LIST_OF_OBJECTS.match(file.read(_PEEK_CHARS)):
            file.seek(0)
            first_line = next(line for line in _lines(file) if line.strip())
            first_item = jsontext.loads(first_line)[0]
            return _is_message(first_item) or is_event(first_item)
    return False


def records_of_lists(file: TextIO) -> Iterator[SourceRecord]:
    """The records of a file whose lines are lists. A list of messages is one record, and so is each event."""
    for number, padded_line in enumerate(_lines(file), 1):
        line = padded_line.strip(LINE_PADDING)
        if not line:
            continue
        where = f"line {number}"
        with located(where):
            value = jsontext.loads(line)
        items = objects_of(value)
        if items and is_event(items[0]):
            yield from (SourceRecord(where, event) for event in items)
        else:
            fields = value if isinstance(value, dict) else {"messages": value}
            yield SourceRecord(where, fields, size=len(line))


def _lines(file: TextIO) -> Iterator[str]:
    return iter(lambda: file.readline(MAX_DOCUMENT_CHARS), "")


def _is_message(record: Json) -> bool:
    return "role" in record and "content" in record and record.keys().isdisjoint(("input", "messages", "output"))


def _read(log: LogFile) -> Iterator[LogEntry]:
    conversation = SourceRecord("the conversation", {"messages": [record.fields for record in log.records]})
    return api_entries(log, [conversation])


FORMAT = LogFormat("messages", "one conversation's messages", lambda log: _is_message(log.first), _read)
