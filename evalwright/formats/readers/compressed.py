"""Reading a file's bytes, which are unpacked on the way if they are gzip-compressed."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from evalwright.core.errors import Refusal

MAX_UNPACKED_BYTES = 2 * 2**30
_GZIP_SIGNATURE = b"\x1f\x8b"
_GZIP_SUFFIX = ".gz"
_BLOCK_BYTES = 2**20


def unpacked_name(path: Path) -> Path:
    """A path without its `.gz`, so that its suffix tells the format."""
    return path.with_suffix("") if path.suffix.lower() == _GZIP_SUFFIX else path


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE


def open_bytes(path: Path) -> gzip.GzipFile | BinaryIO:
    """Open a file's content. `check_unpacks` says whether all of it can be read."""
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def content_size(path: Path, limit: int) -> int:
    """How many bytes a file's content has, counted no further than `limit`."""
    if not is_gzip(path):
        return min(path.stat().st_size, limit)
    with refusing_damage(), gzip.open(path) as file:
        return len(file.read(limit))


def check_unpacks(path: Path) -> None:
    """Refuse a gzip file that is damaged, or too large once it is unpacked."""
    if not is_gzip(path):
        return
    with refusing_damage(), gzip.open(path) as file:
        while file.read(_BLOCK_BYTES):
            check_unpacked_size(file.tell())


def check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise Refusal(f"unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GB. Split it into several files.")


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turn the errors of unpacking into a refusal."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Refusal(f"this gzip file is damaged or cut short ({error})") from None
