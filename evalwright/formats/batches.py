"""Taking records in batches that are limited both in number and in size."""

from collections.abc import Iterator
from typing import Protocol, TypeVar


class _HasSize(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=_HasSize)


def take_batch(records: Iterator[T], *, max_records: int, full_at_chars: int) -> list[T]:
    """The next records, up to and including the one that reaches either limit."""
    batch = []
    chars = 0
    for record in records:
        batch.append(record)
        chars += record.size
        if len(batch) == max_records or chars >= full_at_chars:
            break
    return batch
