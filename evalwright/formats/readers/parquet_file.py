"""Records from Parquet files, which need the `parquet` extra."""

import datetime
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.notices import warn
from evalwright.formats.readers.compressed import check_unpacked_size
from evalwright.formats.readers.json_file import SourceRecord

_BATCH_ROWS = 64


def read_parquet(path: Path) -> Iterator[SourceRecord]:
    """A record for each row. Values keep their types, as in JSON."""
    converter = _JsonValues()
    total_size = 0
    for number, row in enumerate(_rows(path), 1):
        fields = converter.value(row)
        size = len(jsontext.dumps(fields))
        # A value that many rows repeat is stored once, so the sizes in the file's own metadata are not enough.
        total_size += size
        check_unpacked_size(total_size)
        yield SourceRecord(f"row {number}", fields, size=size)
    if converter.left_out_bytes:
        warn("binary_values", "Binary values that are not text, such as images, were read as empty.")


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise Refusal(
            "this is a Parquet file, which needs the `parquet` extra. In Evalwright's environment, "
            "run `pip install '.[parquet]'` from its source folder, or `pip install pyarrow`."
        ) from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_unpacked_size(sum(group.total_byte_size for group in groups))
            for batch in file.iter_batches(_BATCH_ROWS):
                yield from batch.to_pylist(maps_as_pydicts="strict")
    except Refusal:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise Refusal(f"this is not a readable Parquet file ({error})") from None


class _JsonValues:
    """Turns Arrow's values into JSON's, and remembers whether any was left out."""

    left_out_bytes = False

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, float):
            # pandas writes a missing number as NaN.
            return value if math.isfinite(value) else None
        if isinstance(value, bytes):
            return self._text(value)
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        return value if isinstance(value, str | int | None) else str(value)

    def _text(self, value: bytes) -> str | None:
        try:
            return value.decode()
        except UnicodeDecodeError:
            self.left_out_bytes = True
            return None
