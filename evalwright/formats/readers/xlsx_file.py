"""Excel workbooks. Every cell is read as text, as it would be from a CSV file."""

import datetime
import functools
import itertools
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from evalwright.core.errors import Refusal, some, suggest
from evalwright.core.notices import Notice, pass_on, warn
from evalwright.core.text import quote
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.tables import HEAD_ROWS, Cells, filled, find_header, read_table

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_CELLS = 20_000_000
_CELL = re.compile(rb"<(?:\w+:)?c\s(?P<attributes>[^<>]*)(?<!/)>(?P<body>.*?)</(?:\w+:)?c>", re.DOTALL)
_ATTRIBUTE = re.compile(rb"""(\w+)=["']([^"']*)""")
_ADDRESS = re.compile(r"(?P<column>[A-Z]{1,7})(?P<row>[0-9]{1,12})")
_FORMULA = re.compile(rb"<(\w+:)?f\b")
_STORED_VALUE = re.compile(rb"v>[^<]")
_PLAIN_FORMATS = ("0", "1", "49")
"""Excel's ids for the number formats General, whole number and text."""
_FIRST_WITH_EXPONENT = 1e21
_CELL_WARNINGS = {
    "cell_errors": "Cells with an error, or a formula that was never calculated, were read as empty",
    "formatted_cells": "Formatted numbers and dates were read by value (0.5 for 50%, dates as 2024-01-31)",
}


class _MergedCell(NamedTuple):
    last_row: int
    text: str


def read_workbook(
    path: Path, sheet: str | None, wanted: Collection[str], *, header: bool = True
) -> Iterator[SourceRecord]:
    """The records of the named sheet, or else of the one visible sheet that has known columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        sheet_warnings = _inspect_sheets(path, sheet)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: book.get_sheet_by_name(name) for name in sheet_warnings}
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError, RuntimeError) as error:
        raise Refusal(f"this is not a readable .xlsx workbook ({error}). Save it as .xlsx or CSV.") from None
    name = _choose_sheet(sheets, wanted)
    if name is not None:
        pass_on(sheet_warnings[name])
        yield from read_table(_rows(sheets[name]), wanted, delimited=False, has_header=header)


def _choose_sheet(sheets: dict[str, Any], wanted: Collection[str]) -> str | None:
    """The name of the sheet that has the records. None if all are empty."""
    not_empty = []
    with_known_columns = []
    for name, sheet in sheets.items():
        rows = (cells for _, cells in _rows(sheet) if filled(cells))
        if head := list(itertools.islice(rows, HEAD_ROWS)):
            not_empty.append(name)
            _, known_names = find_header(head, wanted)
            if known_names:
                with_known_columns.append(name)
    candidates = with_known_columns or not_empty
    if not candidates:
        return None
    if len(candidates) > 1:
        raise Refusal(f"several sheets have records: {some(map(quote, candidates), 20)}. Choose one with sheet.")
    [chosen] = candidates
    if others := [quote(name) for name in not_empty if name != chosen]:
        warn("other_sheets", f"Read the sheet {quote(chosen)}, and not {some(others)}.")
    return chosen


def _rows(sheet: Any) -> Iterator[Cells]:
    """A sheet's rows as text. Only the top cell of a merged range holds its value, but it counts for every row."""
    if sheet.start is None:
        return
    _, first_column = sheet.start
    ranges = sheet.merged_cell_ranges or ()
    last_rows = {(top, column): bottom for (top, column), (bottom, _) in ranges if bottom > top}
    merged: dict[int, _MergedCell] = {}
    for row, values in enumerate(sheet.iter_rows()):
        cells = [_text(value) for value in values]
        if last_rows and filled(cells):
            for index, cell in enumerate(cells):
                if last_row := last_rows.get((row, first_column + index)):
                    merged[index] = _MergedCell(last_row, cell)
                elif index in merged and row <= merged[index].last_row:
                    cells[index] = merged[index].text
        yield f"row {row + 1}", cells


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        if value.is_integer() and abs(value) < _FIRST_WITH_EXPONENT:
            return str(int(value))
        # Excel shows 15 digits, which hides the error of binary fractions.
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ")
    return str(value).replace("\r\n", "\n")


def _inspect_sheets(path: Path, chosen: str | None) -> dict[str, list[Notice]]:
    """The sheets to consider, each with warnings about what calamine would lose without a word."""
    with zipfile.ZipFile(path) as archive:
        if sum(item.file_size for item in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Refusal(
                f"unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB. Save it as CSV, which can be larger."
            )
        if "xl/workbook.xml" not in archive.namelist():
            raise Refusal("this is a zip archive but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
        links = _elements(archive, "xl/_rels/workbook.xml.rels", "*")
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        formatted_styles = _formatted_styles(archive)
        warnings = {}
        for name, sheet in _candidate_sheets(archive, chosen).items():
            link_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            target = targets[link_id]
            member = target.removeprefix("/") if target.startswith("/") else f"xl/{target}"
            warnings[name] = _inspect_cells(name, archive.read(member), formatted_styles)
    return warnings


def _elements(archive: zipfile.ZipFile, member: str, xpath: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(archive.read(member)).findall(xpath)


def _formatted_styles(archive: zipfile.ZipFile) -> set[bytes]:
    """The ids of the cell styles that show a number otherwise than it is stored."""
    if "xl/styles.xml" not in archive.namelist():
        return set()
    styles = _elements(archive, "xl/styles.xml", "{*}cellXfs/*")
    return {b"%d" % index for index, style in enumerate(styles) if style.get("numFmtId", "0") not in _PLAIN_FORMATS}


def _candidate_sheets(archive: zipfile.ZipFile, chosen: str | None) -> dict[str, ElementTree.Element]:
    """The chosen sheet, or else the visible ones."""
    sheets = {sheet.get("name", ""): sheet for sheet in _elements(archive, "xl/workbook.xml", "{*}sheets/*")}
    if chosen is None:
        return {name: sheet for name, sheet in sheets.items() if sheet.get("state", "visible") == "visible"}
    if chosen not in sheets:
        raise Refusal(f"has no sheet {quote(chosen)}. {suggest(chosen, sheets, label='Sheets')}")
    return {chosen: sheets[chosen]}


def _inspect_cells(name: str, xml: bytes, formatted_styles: set[bytes]) -> list[Notice]:
    """Warnings about a sheet's cells. A sheet that is too large to read is refused."""
    height = width = 0
    first_places: dict[str, str] = {}
    for cell in _CELL.finditer(xml):
        attributes = dict(_ATTRIBUTE.findall(cell["attributes"]))
        place = attributes.get(b"r", b"").decode(errors="replace")
        if address := _ADDRESS.fullmatch(place.upper()):
            height = max(height, int(address["row"]))
            width = max(width, _column_number(address["column"]))
            # calamine makes the whole rectangle at once, and running out of memory would end the process.
            if height * width > MAX_CELLS:
                raise Refusal(
                    f"the sheet {quote(name)} spans over {MAX_CELLS:,} cells, out to {place}. Save it as CSV."
                )
        cell_type = attributes.get(b"t", b"n")
        if _has_no_value(cell_type, cell["body"]):
            first_places.setdefault("cell_errors", place)
        elif cell_type == b"n" and attributes.get(b"s") in formatted_styles:
            first_places.setdefault("formatted_cells", place)
    return [Notice(code, f"{_CELL_WARNINGS[code]}, first at {place}.") for code, place in first_places.items()]


def _has_no_value(cell_type: bytes, body: bytes) -> bool:
    """Whether a cell is an error, or a formula that was never calculated. A formula of type str may give empty text."""
    if cell_type == b"e":
        return True
    return cell_type != b"str" and bool(_FORMULA.match(body)) and not _STORED_VALUE.search(body)


@functools.lru_cache(maxsize=1024)
def _column_number(letters: str) -> int:
    """1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
