"""Records from JSON and JSON Lines. The content decides which, since many .json files are JSON Lines."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TextIO

from evalwright.core.archived import load_record
from evalwright.core.errors import Refusal, located, some
from evalwright.core.text import quote
from evalwright.formats.readers.columns import INPUT_NAMES, TableRow
from evalwright.formats.readers.dotted_paths import Missing, follow
from evalwright.formats.readers.text import DOS_END_OF_FILE
from evalwright.formats.readers.yaml_file import Lined

MAX_DOCUMENT_CHARS = 128 * 2**20
LINE_PADDING = f"\ufeff{DOS_END_OF_FILE} \t\n"
"""What may surround a line of JSON. Files that were joined end to end carry a byte-order mark at each seam."""
_LIST_KEYS = ("tests", "data", "records", "rows", "items", "examples", "cases", "results")
_RECORD_KEYS = ("input", "messages", "vars", "transcript", "output")
"""An object with one of these is itself a record, whatever lists it holds."""
_ROW_LABEL = re.compile(r"[0-9]+|[0-9a-f]{16}")
"""A row's number, or the id of a span, by which Phoenix indexes its tables."""
_GRADING_KEYS = ("graders", "assert", "defaultTest", "holdout", "expected")
_PROMPTFOO_SECTIONS = ("prompts", "providers", "defaultTest", "scenarios")


@dataclass(frozen=True, slots=True)
class SourceRecord:
    """One record as its file has it, such as a row of a table or a line of JSON."""

    where: str
    """Its place, for messages: "line 3"."""
    fields: dict[str, Any]
    size: int = 0
    """Its characters in the file, where the file is streamed."""
    outer: dict[str, Any] | None = None
    """The object whose list it came from."""

    @property
    def tabular(self) -> bool:
        return isinstance(self.fields, TableRow)


def read_json(file: TextIO, *, lines: bool, list_path: str | None = None) -> Iterator[SourceRecord]:
    """The records of a JSON or JSON Lines file. `lines` says that the file's name suggests JSON Lines.

    `list_path` leads to the list of records in the document, or in each line.
    """
    numbered_lines = _numbered_lines(file)
    head = list(itertools.islice(numbered_lines, 2))
    if not head:
        return
    first_number, first_line = head[0]
    first_line = first_line.strip()
    if not first_line.startswith(("{", "[")):
        raise Refusal(f"line {first_number}: this is not JSON or JSON Lines; it starts with {quote(first_line)}")
    if len(head) > 1 and _is_line_record(first_line, expected=lines):
        for number, line in itertools.chain(head, numbered_lines):
            record = _line_record(f"line {number}", line)
            yield from [record] if list_path is None else _records_in_line(record, list_path)
        return
    file.seek(0)
    text = file.read(MAX_DOCUMENT_CHARS + 1)
    if len(text) > MAX_DOCUMENT_CHARS:
        raise Refusal(f"one JSON document can have at most {MAX_DOCUMENT_CHARS:,} characters. Use JSON Lines.")
    yield from unwrap(load_record(text), list_path)


def _numbered_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT_CHARS + 1), ""), 1):
        if len(line) > MAX_DOCUMENT_CHARS:
            raise Refusal(f"line {number} has more than {MAX_DOCUMENT_CHARS:,} characters")
        if line := line.strip(LINE_PADDING):
            yield number, line


def _is_line_record(line: str, *, expected: bool) -> bool:
    """Whether a first line is a record of JSON Lines. Where one is `expected`, a broken one counts too."""
    if not line.startswith("{"):
        return False
    return line.endswith("}") or (expected and line != "{")


def _line_record(where: str, line: str) -> SourceRecord:
    with located(where):
        try:
            value = load_record(line)
        except Refusal as refusal:
            # The parser saw only this line, so its own line number would mislead.
            raise Refusal(str(refusal).replace("at line 1 column", "at column")) from None
    return SourceRecord(where, _checked_object(where, value), size=len(line))


def _records_in_line(line: SourceRecord, list_path: str) -> list[SourceRecord]:
    with located(line.where):
        records = list(unwrap(line.fields, list_path))
    return [replace(record, where=f"{line.where} {record.where}", size=line.size // len(records)) for record in records]


def unwrap(document: Any, list_path: str | None = None) -> Iterator[SourceRecord]:
    """The records of a JSON or YAML document: a list, an object that holds one, or a single record."""
    outer = None
    if list_path is not None:
        outer = document if isinstance(document, dict) else None
        values = _list_at(document, list_path)
    elif isinstance(document, list):
        values = document
    elif rows := _rows_of_columns(document):
        values = rows
    elif list_key := _key_of_records(document):
        outer = document
        values = document[list_key]
    else:
        values = [document]
    for number, value in enumerate(values, 1):
        where = place_of(value, f"record {number}")
        yield SourceRecord(where, _checked_object(where, value), outer=outer)


def _rows_of_columns(document: Any) -> list[dict[str, Any]]:
    """The rows of a table that is kept by column: as pandas' `to_json` writes it, or as a list for each column."""
    if not isinstance(document, dict) or not document:
        return []
    first = next(iter(document.values()))
    if isinstance(first, dict) and all(map(_ROW_LABEL.fullmatch, first)):
        has_rows = all(isinstance(column, dict) and column.keys() == first.keys() for column in document.values())
        return [{name: column[row] for name, column in document.items()} for row in first] if has_rows else []
    if not all(isinstance(column, list) and len(column) == len(first) for column in document.values()):
        return []
    questions = next((document[name] for name in ("input", *INPUT_NAMES) if name in document), [None])
    if not all(isinstance(question, str) for question in questions):
        return []
    return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]


def _list_at(document: Any, path: str) -> list[Any]:
    values = follow(document, path)
    if isinstance(values, list):
        return values
    problem = values.hint if isinstance(values, Missing) else f"It is {quote(values)}."
    if paths := list(lists_of_objects(document)):
        problem += f" Lists of objects: {some(map(quote, paths), 10)}."
    raise Refusal(f"records: there is no list at {quote(path)}. {problem}")


def lists_of_objects(document: Any) -> dict[str, list[Any]]:
    """The lists in a document that could hold its records, by their dotted paths."""
    lists = {}
    for key, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            lists[key] = value
        lists |= {f"{key}.{path}": inner for path, inner in lists_of_objects(value).items()}
    return lists


def _key_of_records(document: Any) -> str | None:
    """The key of the list that holds a document's records. None if the document is itself a record."""
    if not isinstance(document, dict) or is_promptfoo_config(document):
        return None
    list_keys = [key for key in _LIST_KEYS if isinstance(document.get(key), list)]
    if len(list_keys) > 1:
        raise Refusal(f"it is not clear which list holds the records: {' or '.join(list_keys)}. Name one in records.")
    if not list_keys or document.keys() & _RECORD_KEYS:
        return None
    if ignored := sorted(document.keys() & _GRADING_KEYS):
        raise Refusal(f"{ignored[0]} beside the list {list_keys[0]} would be ignored. Put it in each record.")
    return list_keys[0]


def place_of(value: Any, otherwise: str) -> str:
    """Where a value is, for messages: its line if it is a map from YAML."""
    return f"line {value.line}" if isinstance(value, Lined) else otherwise


def is_promptfoo_config(document: dict[str, Any]) -> bool:
    if not document.keys().isdisjoint(_RECORD_KEYS) or document.keys().isdisjoint(("tests", "scenarios")):
        return False
    tests = document.get("tests")
    entries = tests if isinstance(tests, list) else [tests]
    refers_to_files = any(isinstance(entry, str) and entry.startswith("file://") for entry in entries)
    return refers_to_files or not document.keys().isdisjoint(_PROMPTFOO_SECTIONS)


def _checked_object(where: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Refusal(f"{where}: a record should be an object, got {quote(value)}")
    return value
