"""What imports of tests and of runs share in recognising a file's format."""

from collections.abc import Iterator

from evalwright.core.errors import Refusal
from evalwright.formats.batches import take_batch
from evalwright.formats.readers.json_file import SourceRecord

_HEAD_RECORDS = 200
_HEAD_CHARS = 2_000_000


def only_format(names: list[str]) -> str:
    """The one format that claims a file. If several do, the caller must choose."""
    if len(names) > 1:
        raise Refusal(f'could be in the format {" or ".join(names)}. Choose with format, or give "plain" for neither.')
    return names[0]


def take_head(records: Iterator[SourceRecord]) -> list[SourceRecord]:
    """Take the first records, by which the file's format is recognised."""
    return take_batch(records, max_records=_HEAD_RECORDS, full_at_chars=_HEAD_CHARS + 1)
