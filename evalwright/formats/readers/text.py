"""Opening a file as a stream of text, in the encoding that it was saved in."""

import codecs
import io
import math
from pathlib import Path
from typing import TextIO

from evalwright.core.errors import Refusal
from evalwright.core.notices import warn
from evalwright.formats.readers.compressed import check_unpacks, open_bytes, refusing_damage

ZIP_SIGNATURE = b"PK\x03\x04"
PARQUET_SIGNATURE = b"PAR1\x15"
DOS_END_OF_FILE = "\x1a"
"""Ctrl-Z, which some Windows programs put at the end of a file."""
_MARKED_ENCODINGS = ["utf_32", "utf_16"]
"""Recognised only by a byte-order mark."""
_ENCODINGS = [*_MARKED_ENCODINGS, "utf_8", "cp1252"]
"""In order of preference. Nearly any bytes are valid cp1252, so it comes last."""
_SIGNATURE_BYTES = 64
_BLOCK_BYTES = 2**16
_WIDEST_CHARACTER_BYTES = 4
_NOT_TEXT = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch the data with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, not the data. Fetch the data with `git annex get`",
    b"\x1f\x8b": "gzip-compressed twice. Unpack it first",
    ZIP_SIGNATURE: "a zip archive or a workbook, not text",
    PARQUET_SIGNATURE: "a Parquet file, not text",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password. Save it as .xlsx or CSV",
    b"%PDF-": "a PDF file, not text",
}


def start_of(path: Path) -> bytes:
    """The first bytes of a file's content, which tell its type."""
    try:
        with refusing_damage(), open_bytes(path) as file:
            return file.read(_SIGNATURE_BYTES)
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}") from None


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Open a file by its byte-order mark, else as `encoding`, else as detected. All of it must decode."""
    start = start_of(path)
    for signature, what in _NOT_TEXT.items():
        if start.removeprefix(codecs.BOM_UTF8).startswith(signature):
            raise Refusal(f"this is {what}.")
    check_unpacks(path)
    detected = _detect_encoding(_sample(path))
    if start.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    elif detected in _MARKED_ENCODINGS:
        encoding = detected
    elif not encoding:
        _refuse_nul(start)
        encoding = detected
        if detected == "cp1252":
            warn("not_utf8", "The file is not UTF-8, so it was read as cp1252. If that is wrong, give encoding.")
    _check_decodes(path, encoding)
    return io.TextIOWrapper(open_bytes(path), encoding)


def _detect_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # The library's scores for how much a text looks like prose are not used: they take short UTF-8 files with
    # symbols for cp1252, and reject short cp1252 files with many accents.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")


def _sample(path: Path) -> bytes:
    """The part of a file, of any size, that shows its encoding: where it first has bytes that are not ASCII."""
    with open_bytes(path) as file:
        sample = file.read(_BLOCK_BYTES)
        while sample and sample.isascii():
            sample = file.read(_BLOCK_BYTES)
        sample += file.read(_BLOCK_BYTES)
        is_rest_of_file = not file.read(1)
    # Half a character, at the end of the sample or of a log that is being written, would rule out the right encoding.
    whole = _whole_characters(sample)
    if is_rest_of_file and whole.isascii():
        # The file's only other bytes are its very last ones, so they have to decide.
        return sample
    return whole


def _whole_characters(sample: bytes) -> bytes:
    """The sample up to a place that is between characters in each of our encodings.

    A multiple of four bytes is such a place in UTF-32. Two ASCII bytes before it make it one in UTF-8 and UTF-16.
    """
    for end in reversed(range(0, len(sample) + 1, _WIDEST_CHARACTER_BYTES)):
        if sample[end - 2 : end].isascii():
            return sample[:end]
    return b""


def _refuse_nul(start: bytes) -> None:
    before, nul, _ = start.partition(b"\0")
    if nul:
        line = before.count(b"\n") + 1
        raise Refusal(
            f"line {line} has a NUL byte. If it is UTF-16 without a byte-order mark, give encoding: utf-16-le."
        )


def _check_decodes(path: Path, encoding: str) -> None:
    """Refuse a file that does not decode to its end, and name the line."""
    try:
        # This rules out codecs that are not for text, such as base64.
        "".encode(encoding)
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise Refusal(f"unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    line = 1
    with open_bytes(path) as file:
        try:
            while block := file.read(_BLOCK_BYTES):
                line += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            name = codecs.lookup(encoding).name
            raise Refusal(
                f"line {line} is not valid {name}. Give the right encoding, or save the file as UTF-8."
            ) from None
