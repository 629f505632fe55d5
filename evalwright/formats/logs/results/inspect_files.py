"""The two files in which Inspect keeps a log: one JSON document, or a .eval archive with a member for each sample."""

import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.notices import collect_warnings
from evalwright.formats.fields import Json, object_of, objects_of
from evalwright.formats.readers.compressed import check_unpacked_size
from evalwright.formats.readers.json_file import MAX_DOCUMENT_CHARS, SourceRecord
from evalwright.formats.readers.text import open_text

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

SUFFIX = ".eval"
_JSON_START = re.compile(r'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')
_PEEK_CHARS = 200
_HEADERS = ("header.json", "_journal/start.json")
"""A log that was never finished has only the second."""
_SAMPLES = "samples/"
_DAMAGE = (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError)


def is_log(path: Path, encoding: str | None) -> bool:
    """Whether it is either of the two. Any other file is left for its own reader to refuse."""
    if path.suffix == SUFFIX:
        return True
    with suppress(Refusal), collect_warnings(), open_text(path, encoding) as file:
        return _JSON_START.match(file.read(_PEEK_CHARS)) is not None
    return False


def read_samples(path: Path, encoding: str | None) -> Iterator[SourceRecord]:
    """A record for each sample, with the rest of the log as its `outer`."""
    if path.suffix == SUFFIX:
        try:
            yield from _archived_samples(path)
        except _DAMAGE as error:
            raise Refusal(f"this .eval file is damaged, or is not a zip archive ({error})") from None
    else:
        with open_text(path, encoding) as file:
            yield from samples_of(_load(file.read(MAX_DOCUMENT_CHARS + 1)))


def samples_of(log: Json) -> list[SourceRecord]:
    """The samples of a whole log."""
    samples = objects_of(log.get("samples"))
    _require_samples(samples)
    return [SourceRecord(f"sample {number}", sample, outer=log) for number, sample in enumerate(samples, 1)]


def _archived_samples(path: Path) -> Iterator[SourceRecord]:
    with zipfile.ZipFile(path) as archive:
        # A sample that was run again is added under the same name, and the later one counts.
        members = {member.filename: member for member in archive.infolist()}
        header_name = next((name for name in _HEADERS if name in members), None)
        if header_name is None:
            raise Refusal(f"is not an Inspect log, because it has no {_HEADERS[0]}")
        names = [name for name in members if name.startswith(_SAMPLES) and name.endswith(".json")]
        _require_samples(names)
        # No member is read beyond the size that it declares.
        check_unpacked_size(sum(members[name].file_size for name in [header_name, *names]))
        header = _read_member(archive, members[header_name])
        for name in sorted(names, key=lambda name: (len(name), name)):
            yield SourceRecord(name, _read_member(archive, members[name]), size=members[name].file_size, outer=header)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Json:
    with located(member.filename), archive.open(member) as file:
        return _load(file.read(MAX_DOCUMENT_CHARS + 1).decode(errors="replace"))


def _load(text: str) -> Json:
    if len(text) > MAX_DOCUMENT_CHARS:
        raise Refusal(f"one JSON document can have at most {MAX_DOCUMENT_CHARS:,} characters")
    if "NaN" in text or "Infinity" in text:
        # Inspect writes a missing value as NaN, which is not JSON.
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return object_of(jsontext.loads(text))


def _require_samples(samples: list[Json] | list[str]) -> None:
    if not samples:
        raise Refusal("this Inspect log has no samples. It was cut short, or made with --no-log-samples.")
