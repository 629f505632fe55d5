"""Reading a log that another program is still writing."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.notices import warn
from evalwright.formats.readers.json_file import MAX_DOCUMENT_CHARS

_BLOCK_BYTES = 2**20


@contextmanager
def snapshot(path: Path) -> Iterator[Path]:
    """A copy of a file, without a last line that is half written."""
    with tempfile.TemporaryDirectory(prefix="evalwright-log-") as folder:
        try:
            copy = Path(shutil.copyfile(path, Path(folder, path.name)))
        except OSError as error:
            raise Refusal(f"could not be copied for reading: {error.strerror}") from None
        if _cut_unfinished_line(copy):
            warn("unfinished_line", "The last line is half written, and was left for a later import.")
        yield copy


def _cut_unfinished_line(path: Path) -> bool:
    """Remove the last line of a JSON Lines file if it is not whole, and say whether it was removed."""
    with path.open("r+b") as file:
        first = file.readline(MAX_DOCUMENT_CHARS).removeprefix(codecs.BOM_UTF8)
        is_json_lines = first.endswith(b"\n") and first.startswith((b"{", b"[")) and _is_json(first)
        if not is_json_lines:
            return False
        last = _after_last_line_end(file)
        if not last.strip(b" \t\r\x1a") or _is_json(last):
            return False
        file.truncate(file.seek(-len(last), os.SEEK_END))
        return True


def _after_last_line_end(file: BinaryIO) -> bytes:
    """What follows the last line end of a file that has one, read backwards in growing blocks."""
    position = file.seek(0, os.SEEK_END)
    tail = b""
    while b"\n" not in tail:
        size = min(_BLOCK_BYTES + len(tail), position)
        position = file.seek(position - size)
        tail = file.read(size) + tail
    return tail.rpartition(b"\n")[2]


def _is_json(line: bytes) -> bool:
    try:
        jsontext.loads(line)
    except Refusal:
        return False
    return True
