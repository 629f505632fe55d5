"""Records from JSON and JSON Lines. The content decides which, since many .json files are JSON Lines."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.text import quote
from evalwright.formats.decoding import open_text

MAX_DOCUMENT_CHARS = 128 * 2**20
_WRAPPERS = ("tests", "data", "records", "rows", "items", "examples", "cases", "results")
_OWN_FIELDS = ("input", "messages", "vars", "transcript", "output")


@dataclass(frozen=True, slots=True)
class SourceRecord:
    where: str
    fields: dict[str, Any]


def read_records(path: Path, encoding: str | None, warnings: list[str]) -> Iterator[SourceRecord]:
    empty = True
    with open_text(path, encoding, warnings) as file:
        for where, value in _values(file, lines=path.suffix.lower() in (".jsonl", ".ndjson")):
            if not isinstance(value, dict):
                raise Refusal(f"{where}: a record should be an object, got {quote(value)}")
            empty = False
            yield SourceRecord(where, value)
    if empty:
        raise Refusal("has no records")


def _values(file: TextIO, *, lines: bool) -> Iterator[tuple[str, Any]]:
    numbered = _lines(file)
    head = list(itertools.islice(numbered, 2))
    if not head:
        return
    first = head[0][1].strip()
    if not first.startswith(("{", "[")):
        raise Refusal(f"line {head[0][0]}: this is not JSON or JSON Lines; it starts with {quote(first)}")
    if len(head) == 2 and first.startswith("{") and (first.endswith("}") or (lines and first != "{")):
        for number, line in itertools.chain(head, numbered):
            with located(f"line {number}"):
                value = _parse_line(line)
            yield f"line {number}", value
        return
    file.seek(0)
    text = file.read(MAX_DOCUMENT_CHARS + 1)
    if len(text) > MAX_DOCUMENT_CHARS:
        raise Refusal(f"one JSON document can have at most {MAX_DOCUMENT_CHARS:,} characters. Use JSON Lines.")
    for number, value in enumerate(_unwrap(jsontext.loads(text)), 1):
        yield f"record {number}", value


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT_CHARS + 1), ""), 1):
        if len(line) > MAX_DOCUMENT_CHARS:
            raise Refusal(f"line {number} has more than {MAX_DOCUMENT_CHARS:,} characters")
        # Files that were joined end to end carry a byte-order mark at each seam.
        if line := line.strip("\ufeff\x1a \t\n"):
            yield number, line


def _parse_line(line: str) -> Any:
    try:
        return jsontext.loads(line)
    except Refusal as refusal:
        raise Refusal(str(refusal).replace("at line 1 column", "at column")) from None


def _unwrap(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    lists = [key for key in _WRAPPERS if isinstance(document.get(key), list)]
    if len(lists) > 1:
        raise Refusal(f"it is not clear which list holds the records: {' or '.join(lists)}")
    if lists and document.keys().isdisjoint(_OWN_FIELDS):
        return list(document[lists[0]])
    return [document]
