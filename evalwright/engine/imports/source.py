"""What an import is to read, and how."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from evalwright.core.errors import Refusal
from evalwright.core.transcript import Transcript
from evalwright.formats.datasets.detect import Dialect
from evalwright.formats.logs.log_format import FormatName
from evalwright.formats.readers.compressed import content_size
from evalwright.formats.readers.folders import find_source, source_files
from evalwright.host.project import Project

_LARGE_BYTES = 500_000


@dataclass(frozen=True)
class ImportSource:
    """A file, a folder or a wildcard to import, with the caller's options for reading it."""

    path: str
    suite: str | None
    """The suite that takes the tests. By default it is named after the file."""
    mapping: Mapping[str, str]
    """For each of our fields, the file's column or key."""
    graders: list[dict[str, Any]] | None
    """Graders to add to every test."""
    encoding: str | None
    holdout: float = 0.0
    """The share of the tests to hold out. Which they are follows from their names alone."""
    given: tuple[dict[str, Any], Transcript] | None = None
    """A test's fields and its transcript, in place of a file. `path` is then only a label."""
    sheet: str | None = None
    dialect: Dialect | None = None
    log_format: FormatName | None = None
    replay: bool = False
    """Whether each test of a log gets its first record as its recording."""
    header: bool = True
    """Whether a table has a header. Without one, its columns are "0", "1" and so on."""
    records: str | None = None
    """The dotted path of the list of records in a document."""

    async def is_large(self, project: Project) -> bool:
        """Whether the unpacked size of its files alone shows that importing them takes long."""
        return await to_thread.run_sync(self._is_large, project)

    def _is_large(self, project: Project) -> bool:
        size = 0
        # The import itself says what is wrong with a path or a file.
        with suppress(Refusal, OSError):
            for file in source_files(project, find_source(project, self.path)):
                size += content_size(file.path, _LARGE_BYTES)
                if size >= _LARGE_BYTES:
                    return True
        return False
