"""CSV and TSV, with whichever separator gives the best header."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TextIO

from evalwright.core.errors import Refusal
from evalwright.core.notices import warn
from evalwright.formats.readers.json_file import MAX_DOCUMENT_CHARS, SourceRecord
from evalwright.formats.readers.tables import HEAD_ROWS, Cells, filled, find_header, read_table
from evalwright.formats.readers.text import DOS_END_OF_FILE

_SAMPLE_CHARS = 2**20
_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


class _Fit(NamedTuple):
    """How well a separator suits a file. More is better, and the earlier fields count first."""

    known_names: int = 0
    share_as_wide_as_header: float = 0
    columns: int = 0


class _Candidate(NamedTuple):
    fit: _Fit
    dialect: dict[str, Any]
    """Options for `csv.reader`."""


def read_delimited(file: TextIO, wanted: Collection[str], *, tabs: bool, header: bool = True) -> Iterator[SourceRecord]:
    """The records of a CSV or TSV file. With `tabs`, a tab wins over a separator that fits equally well."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    sample = file.read(_SAMPLE_CHARS)
    separators = "\t,;|" if tabs else ",;\t|"
    if declaration := _EXCEL_SEPARATOR_LINE.match(sample):
        separators = declaration[1]
    candidates = [_try_separator(sample, separator, wanted, has_header=header) for separator in separators]
    dialect = max(candidates, key=lambda candidate: candidate.fit).dialect
    if dialect["delimiter"] == "\t" and _has_bare_quotes(file):
        dialect["quoting"] = csv.QUOTE_NONE
        warn("bare_quotes", "The file's quote marks do not enclose cells, so they were kept as text.")
    file.seek(0)
    rows = _rows(file, dialect)
    if declaration:
        next(rows, None)
    yield from read_table(rows, wanted, delimited=True, has_header=header)


def _try_separator(sample: str, separator: str, wanted: Collection[str], *, has_header: bool) -> _Candidate:
    rows = csv.reader(io.StringIO(sample), delimiter=separator)
    head = list(itertools.islice(filter(filled, rows), HEAD_ROWS))
    if not head:
        return _Candidate(_Fit(), {"delimiter": separator})
    start, known_names = find_header(head, wanted) if has_header else (0, 0)
    header = head[start]
    if len(header) == 1:
        return _Candidate(_Fit(known_names, columns=1), {"delimiter": separator})
    table = head[start:]
    share = sum(1 for row in table if len(row) == len(header)) / len(table)
    # Typed by hand as `a, b`. Otherwise a cell's leading space is part of its value.
    is_spaced = all(cell.startswith(" ") for cell in header[1:] if cell)
    return _Candidate(_Fit(known_names, share, len(header)), {"delimiter": separator, "skipinitialspace": is_spaced})


def _has_bare_quotes(file: TextIO) -> bool:
    """Whether a TSV file was written with no quoting: its quotes cannot be read, and every line is a whole row."""
    file.seek(0)
    with suppress(csv.Error):
        for _ in csv.reader(file, delimiter="\t", strict=True):
            pass
        return False
    file.seek(0)
    return len({line.count("\t") for line in file if line.strip()}) == 1


class _Lines:
    """A file's lines for `csv.reader`, with what it takes to tell the reader's errors apart, which have no code."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._ended = False
        self.row_chars = 0

    def __iter__(self) -> Iterator[str]:
        for line in self._file:
            self.row_chars += len(line)
            yield line.removesuffix(DOS_END_OF_FILE)
        self._ended = True

    @property
    def is_row_endless(self) -> bool:
        """Whether the present row ran into the end of the file, or past the longest that a cell can be."""
        return self._ended or self.row_chars > MAX_DOCUMENT_CHARS


def _rows(file: TextIO, dialect: dict[str, Any]) -> Iterator[Cells]:
    lines = _Lines(file)
    reader = csv.reader(lines, strict=True, **dialect)
    first_line = 1
    try:
        for cells in reader:
            yield f"line {first_line}", cells
            first_line = reader.line_num + 1
            lines.row_chars = 0
    except csv.Error:
        if lines.is_row_endless:
            raise Refusal(f"line {first_line}: a quote opens a cell and is never closed") from None
        raise Refusal(
            f"line {first_line}: a quoted cell has text after its closing quote, on line {reader.line_num}. "
            'Inside quotes, write a quote mark as "".'
        ) from None
