"""Rows of cells as records: finding the header, and refusing rows that do not fit it."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from evalwright.core.errors import Refusal
from evalwright.core.notices import warn
from evalwright.core.text import count, quote
from evalwright.formats.readers.columns import ESSENTIAL, TableRow, folded, is_known, trimmed
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.text import DOS_END_OF_FILE

HEAD_ROWS = 50
"""How many rows are searched for the header."""
UNNAMED_COLUMN = "(column "
"""The start of the name that a column gets if its header cell is empty."""
NO_HEADER_ADVICE = 'If the table has no header, give header: false, and map its columns "0", "1" and so on.'
Cells = tuple[str, list[str]]
"""A row's place, and its cells."""

_MAX_NAME_CHARS = 200
_INVISIBLE = f"\ufeff{DOS_END_OF_FILE}"
_TOTAL = re.compile(r"((grand )?totals?|average|mean):?", re.IGNORECASE)
_AMOUNT = re.compile(r"[-+$]?[\d.,]+%?")
_ROW_WARNINGS = {
    "repeated_header": "Skipped rows that repeat the header",
    "long_rows": "Cells to the right of the header were not imported",
    "short_rows": "Short rows were read as ending in empty cells",
}


def filled(cells: Sequence[str]) -> int:
    """How many of the cells hold something."""
    return sum(1 for cell in cells if cell.strip(_INVISIBLE).strip())


def find_header(head: Sequence[list[str]], wanted: Collection[str]) -> tuple[int, int]:
    """Which of the first rows, none of them empty, is the header, and how many known names it has."""
    known = [_count_known_names(row, wanted) for row in head]
    widths = [filled(row) for row in head]
    usual_width = max(Counter(widths).items(), key=lambda item: (item[1], item[0]))[0]
    best = known.index(max(known))
    has_only_known_names = known[best] == widths[best] >= usual_width
    # One known word can as well be a value, such as the category "question", so then the shape decides.
    if known[best] < 2 and not has_only_known_names:
        best = next(index for index, width in enumerate(widths) if width >= usual_width)
    return best, known[best]


def _count_known_names(row: list[str], wanted: Collection[str]) -> int:
    names = {folded(cell[:_MAX_NAME_CHARS]) for cell in row}
    return sum(1 for name in names if is_known(name) or name in wanted)


def read_table(
    rows: Iterator[Cells], wanted: Collection[str], *, delimited: bool, has_header: bool = True
) -> Iterator[SourceRecord]:
    """A record for each row below the header.

    `wanted` has the folded names that a mapping asks for. In a `delimited` file, a row with too many cells is
    refused, since a stray separator may have shifted its values.
    """
    rows = ((where, cells) for where, cells in rows if filled(cells))
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        return
    if has_header:
        header, head = _split_at_header(head, wanted)
    else:
        header = _NumberedColumns(head[0], wanted)
    first_places: dict[str, str] = {}
    for where, cells in _without_totals(itertools.chain(head, rows)):
        if header.is_repeated_by(cells):
            first_places.setdefault("repeated_header", where)
            continue
        if filled(cells[len(header.names) :]):
            if delimited:
                raise header.too_long(where, cells)
            first_places.setdefault("long_rows", where)
        if len(cells) < len(header.names):
            if len(cells) < header.fewest_cells:
                raise header.too_short(where, cells)
            first_places.setdefault("short_rows", where)
        yield SourceRecord(where, header.fields(cells), size=sum(map(len, cells)))
    for code, where in first_places.items():
        warn(code, f"{_ROW_WARNINGS[code]}, first at {where}.")


def _without_totals(rows: Iterator[Cells]) -> Iterator[Cells]:
    """The rows, without those at the end that sum up the others. Such a row has only a label and a few numbers."""
    totals: list[Cells] = []
    record_width = 0
    for where, cells in rows:
        values = [value for cell in cells if (value := cell.strip())]
        is_labelled = len(values) < record_width and _TOTAL.fullmatch(values[0])
        if is_labelled and len(values) > 1 and all(map(_AMOUNT.fullmatch, values[1:])):
            totals.append((where, cells))
            continue
        yield from totals
        yield where, cells
        totals = []
        record_width = max(record_width, len(values))
    if totals:
        warn("total_rows", f"Skipped {count(len(totals), 'row')} of totals at the end, from {totals[0][0]}.")


class _Header:
    """A table's header row, against which the other rows are read."""

    _LABEL = "the header"

    def __init__(self, row: Cells, wanted: Collection[str]) -> None:
        self.where, cells = row
        self.names = _column_names(self.where, cells)
        self._spellings = [trimmed(cell) for cell in cells[: len(self.names)]]
        # A lone cell is more likely the rest of a broken line than a record.
        self.fewest_cells = 2
        for number, name in enumerate(map(folded, self.names), 1):
            if name in ESSENTIAL or name in wanted:
                self.fewest_cells = max(self.fewest_cells, number)

    def is_repeated_by(self, cells: list[str]) -> bool:
        if len(self.names) == 1 or trimmed(cells[0]) != self._spellings[0]:
            return False
        return [trimmed(cell) for cell in cells[: len(self.names)]] == self._spellings

    def fields(self, cells: list[str]) -> TableRow:
        pairs = zip(self.names, itertools.chain(cells, itertools.repeat("")), strict=False)
        by_name = dict(pairs)
        return TableRow({name: cell for name, cell in by_name.items() if cell or not name.startswith(UNNAMED_COLUMN)})

    def too_long(self, where: str, cells: list[str]) -> Refusal:
        return Refusal(
            f"{where} has {len(cells)} cells, but {self._LABEL} at {self.where} has {len(self.names)}. "
            "Put quotes around a value that holds the separator."
        )

    def too_short(self, where: str, cells: list[str]) -> Refusal:
        return Refusal(
            f"{where} has {count(len(cells), 'cell')}, but {self._LABEL} at {self.where} has {len(self.names)}. "
            "Put quotes around a value that holds a line break, or remove a row that is not a record."
        )


class _NumberedColumns(_Header):
    """The columns of a table with no header, which are as many as its first row has cells."""

    _LABEL = "the first row"

    def __init__(self, row: Cells, wanted: Collection[str]) -> None:
        where, cells = row
        super().__init__((where, [str(number) for number in range(len(cells))]), wanted)

    def is_repeated_by(self, cells: list[str]) -> bool:
        return False


def _split_at_header(head: list[Cells], wanted: Collection[str]) -> tuple[_Header, list[Cells]]:
    """The header among a table's first rows, and those of them that are below it."""
    start, known_names = find_header([cells for _, cells in head], wanted)
    advice = "" if known_names else f" {NO_HEADER_ADVICE}"
    try:
        header = _Header(head[start], wanted)
    except Refusal as refusal:
        raise Refusal(f"{refusal}{advice}") from None
    if start:
        warn("rows_above_header", f"The header is at {header.where}. Skipped {count(start, 'row')} above it.")
    if start == len(head) - 1 and len(head) < HEAD_ROWS:
        raise Refusal(f"has no records below its header at {header.where}.{advice}")
    return header, head[start + 1 :]


def _column_names(where: str, cells: list[str]) -> list[str]:
    """A name of its own for each column, up to the last that has a header cell."""
    last = max(index for index, cell in enumerate(cells) if filled([cell]))
    names: dict[str, str] = {}
    for number, cell in enumerate(cells[: last + 1], 1):
        name = trimmed(cell) or f"{UNNAMED_COLUMN}{number})"
        if folded(name) in names:
            # promptfoo's tables may repeat their column of assertions, and Phoenix's repeat their index.
            if not folded(name).startswith(("__expected", "context.span_id")):
                raise Refusal(f"{where}: two columns are named {quote(name)}. Rename one.")
            name = f"{name}#{number}"
        names[folded(name)] = name
    return list(names.values())
