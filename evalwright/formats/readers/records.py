"""The records of a file in any format that we read."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.formats.readers import json_file, yaml_file
from evalwright.formats.readers.columns import folded
from evalwright.formats.readers.compressed import is_gzip, unpacked_name
from evalwright.formats.readers.csv_file import read_delimited
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.parquet_file import read_parquet
from evalwright.formats.readers.text import DOS_END_OF_FILE, PARQUET_SIGNATURE, ZIP_SIGNATURE, open_text, start_of
from evalwright.formats.readers.xlsx_file import read_workbook

MAX_YAML_CHARS = 32 * 2**20
YAML_SUFFIXES = (".yaml", ".yml")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_PEEK_CHARS = 4096
_FENCE = re.compile(r"```+[\w ]*$", re.MULTILINE)


def read_records(
    path: Path,
    encoding: str | None,
    *,
    columns: Collection[str] = (),
    sheet: str | None = None,
    header: bool = True,
    list_path: str | None = None,
) -> Iterator[SourceRecord]:
    """The records of a file, of which there must be at least one.

    `columns` are names or dotted paths that the caller will ask for. They help to find a table's header. Without a
    `header`, a table's columns are "0", "1" and so on. `list_path` leads to the records in a document.
    """
    wanted = {folded(column) for column in columns} | {folded(column.split(".")[0]) for column in columns}
    is_empty = True
    for record in _records(path, encoding, wanted, sheet=sheet, header=header, list_path=list_path):
        is_empty = False
        yield record
    if is_empty:
        raise Refusal("has no records")


def _records(
    path: Path, encoding: str | None, wanted: set[str], *, sheet: str | None, header: bool, list_path: str | None
) -> Iterator[SourceRecord]:
    start = start_of(path)
    if start.startswith((ZIP_SIGNATURE, PARQUET_SIGNATURE)) and is_gzip(path):
        raise Refusal("this is a workbook, an archive or a Parquet file inside gzip. Unpack it first.")
    if start.startswith(ZIP_SIGNATURE):
        _refuse_list_path(list_path)
        yield from read_workbook(path, sheet, wanted, header=header)
        return
    if sheet is not None:
        raise Refusal("sheet applies only to .xlsx workbooks, and this file is not one")
    if start.startswith(PARQUET_SIGNATURE):
        _refuse_list_path(list_path)
        _require_header(header)
        yield from read_parquet(path)
        return
    suffix = unpacked_name(path).suffix.lower()
    with open_text(path, encoding) as file:
        _refuse_fence(file)
        if suffix in YAML_SUFFIXES:
            _require_header(header)
            for document in yaml_documents(file):
                yield from json_file.unwrap(document, list_path)
        elif _is_json(file, suffix):
            _require_header(header)
            yield from json_file.read_json(file, lines=suffix in _JSON_LINES_SUFFIXES, list_path=list_path)
        else:
            _refuse_list_path(list_path)
            yield from read_delimited(file, wanted, tabs=suffix == ".tsv", header=header)


def _refuse_list_path(list_path: str | None) -> None:
    if list_path is not None:
        raise Refusal("records applies only to JSON and YAML, and this file is a table")


def _require_header(header: bool) -> None:
    if not header:
        raise Refusal("header: false applies only to CSV, TSV and .xlsx, and this file is none of them")


def _refuse_fence(file: TextIO) -> None:
    """Refuse a file that was copied from a chat together with the Markdown around it."""
    if fence := _FENCE.match(_peek(file)):
        raise Refusal(f"starts with the Markdown code fence {quote(fence[0])}. Remove that line and the closing one.")


def _peek(file: TextIO) -> str:
    """The start of a file, after any space."""
    start = file.read(_PEEK_CHARS).lstrip()
    file.seek(0)
    return start


def _is_json(file: TextIO, suffix: str) -> bool:
    """Whether a file is JSON or JSON Lines: by its suffix if we know that, or else by how it starts."""
    if suffix == ".json" or suffix in _JSON_LINES_SUFFIXES:
        return True
    if suffix in (".csv", ".tsv"):
        return False
    return _peek(file).startswith(("{", "["))


def read_document(path: Path, encoding: str | None) -> dict[str, Any]:
    """The one object in a JSON or YAML file of settings. An empty file gives an empty one."""
    with open_text(path, encoding) as file:
        documents = yaml_documents(file) or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise Refusal(f"should hold one object, got {quote(documents)}")
    return dict(documents[0])


def yaml_documents(file: TextIO) -> list[Any]:
    text = file.read(MAX_YAML_CHARS + 1)
    if len(text) > MAX_YAML_CHARS:
        raise Refusal(f"a YAML file can have at most {MAX_YAML_CHARS:,} characters. Use JSON Lines.")
    return yaml_file.load_all(text.removesuffix(DOS_END_OF_FILE))
