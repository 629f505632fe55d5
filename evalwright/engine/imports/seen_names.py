"""Remembering the first record under each test name, so that repeats and conflicts can be told apart."""

import hashlib
import struct
from collections import defaultdict
from dataclasses import dataclass, field

FINGERPRINT_CHARS = 12
_KEY_BYTES = 12


@dataclass(slots=True)
class FirstRecord:
    """The first record under a name, which defines the test."""

    position: int
    where: str
    fingerprint: str
    """A hash of its input and its grading."""
    input_hash: str = ""
    repetitions: dict[str | None, list[int]] = field(default_factory=dict)
    """In an import of a run, the repetitions that the test's records have taken so far, for each variant."""


class PackedFirstRecords:
    """A stand-in for `dict[str, FirstRecord]` that takes 40 bytes a name, since a file can have millions of tests.

    It keeps only `where` and `fingerprint`, which is all that an import of tests needs.
    """

    # The start of the name's hash, the fingerprint, and the offset of `where` in `_places`.
    _ENTRY = struct.Struct(f"{_KEY_BYTES}s{FINGERPRINT_CHARS}sQ")

    def __init__(self) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        # Each record's `where`, ended by a zero byte.
        self._places = bytearray()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __setitem__(self, name: str, record: FirstRecord) -> None:
        bucket, key = self._locate(name)
        bucket.extend(self._ENTRY.pack(key, record.fingerprint.encode(), len(self._places)))
        self._places += record.where.encode() + b"\0"
        self._length += 1

    def get(self, name: str) -> FirstRecord | None:
        bucket, key = self._locate(name)
        entry_start = bucket.find(key)
        if entry_start < 0:
            return None
        _, fingerprint, start = self._ENTRY.unpack_from(bucket, entry_start)
        end = self._places.index(b"\0", start)
        return FirstRecord(position=0, where=self._places[start:end].decode(), fingerprint=fingerprint.decode())

    def _locate(self, name: str) -> tuple[bytearray, bytes]:
        """The name's bucket, which the last two bytes of its hash choose, and its key within the bucket."""
        hashed = hashlib.sha256(name.encode()).digest()
        return self._buckets[hashed[-2:]], hashed[:_KEY_BYTES]
