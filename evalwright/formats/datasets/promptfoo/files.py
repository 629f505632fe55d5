"""The files that promptfoo's tests refer to. None outside the project is read, and none is run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.notices import Notice, collect_warnings, pass_on
from evalwright.core.text import quote
from evalwright.formats.readers.folders import matching_files
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.records import YAML_SUFFIXES, read_records, yaml_documents
from evalwright.formats.readers.text import open_text
from evalwright.host.project import Project

PREFIX = "file://"
MAX_VALUE_BYTES = 8 * 2**20
_MAX_WARNINGS = 20
_CODE = re.compile(r"\.(?:py|rb|[cm]?[jt]s)(?::[\w.:]+)?$")
_MEDIA = re.compile(r"\.(?:pdf|png|jpe?g|gif|webp|bmp|svg|mp[34]|wav|ogg|webm|mov)$", re.IGNORECASE)


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(PREFIX)


def is_code(reference: str) -> bool:
    return bool(_CODE.search(reference))


def _check_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise Refusal(f"is over {MAX_VALUE_BYTES // 2**20} MB")


def _prefixed(file_name: str, warnings: list[Notice]) -> list[Notice]:
    return [Notice(warning.code, f"{file_name}: {warning}") for warning in warnings]


class ReferencedFiles:
    """Reads the files behind `file://` references. Paths start at the folder of the file that is being imported."""

    encoding: str | None
    warnings: list[Notice]
    """The warnings given so far about these files."""

    def __init__(self, project: Project, folder: Path, encoding: str | None) -> None:
        self._project = project
        self._folder = folder.relative_to(project.root)
        self.encoding = encoding
        self.warnings = []

    def matches(self, reference: str) -> list[str]:
        """The references that a pattern stands for, or else the reference itself."""
        pattern = reference.removeprefix(PREFIX)
        if not re.search(r"[*?]", pattern):
            return [reference]
        names = matching_files(self._project, self._folder, pattern)
        if not names:
            raise Refusal(f"no file matches {quote(reference, 200)}")
        return [f"{PREFIX}{name}" for name in names]

    def path(self, reference: str) -> Path:
        path = self._project.inside(str(self._folder / reference.removeprefix(PREFIX)))
        if not os.path.isfile(path):
            raise Refusal(f"there is no file {quote(str(path.relative_to(self._project.root)), 200)}")
        return path

    def records(self, name: str, sheet: str | None) -> Iterator[SourceRecord]:
        """The records of a file of tests. The reader's warnings follow the last one, under the file's name."""
        records = read_records(self.path(name), self.encoding, sheet=sheet)
        warnings: list[Notice] = []
        while True:
            # A collector cannot stay open across a yield, so each record gets its own.
            with collect_warnings() as new_warnings:
                record = next(records, None)
            warnings += new_warnings
            if record is None:
                break
            yield record
        if len(self.warnings) < _MAX_WARNINGS:
            self._warn(_prefixed(name, warnings))

    def _warn(self, warnings: list[Notice]) -> None:
        self.warnings += warnings
        pass_on(warnings)

    def value(self, reference: str, *, parse: bool = True) -> Any:
        """A file's text without the space around it. JSON and YAML give their value, or without `parse`, JSON text."""
        if is_code(reference):
            raise Refusal(f"{quote(reference)} is code, which is not run")
        if _MEDIA.search(reference):
            raise Refusal(f"{quote(reference)} is not text")
        path = self.path(reference)
        suffix = path.suffix.lower()
        with located(path.name), self._open(path) as file:
            if suffix in YAML_SUFFIXES:
                documents = yaml_documents(file)
                value = documents[0] if len(documents) == 1 else documents
                return value if parse else jsontext.dumps(value)
            text = file.read(MAX_VALUE_BYTES + 1)
            _check_size(len(text))
            text = text.strip()
            return jsontext.loads(text) if parse and suffix == ".json" else text

    def _open(self, path: Path) -> TextIO:
        _check_size(path.stat().st_size)
        with collect_warnings() as warnings:
            file = open_text(path, self.encoding)
        # Many tests may refer to one file.
        self._warn([warning for warning in _prefixed(path.name, warnings) if warning not in self.warnings])
        return file
