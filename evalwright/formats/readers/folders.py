"""The files that a path stands for: itself, those in a folder, or those that match a wildcard."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from evalwright.core.errors import Refusal, located, some
from evalwright.core.notices import Notice, collect_warnings, warn
from evalwright.core.text import quote
from evalwright.formats.readers.compressed import unpacked_name
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.host.project import Project

MAX_FILES = 10_000
RECORD_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".parquet")
"""The files of a folder that are read. A wildcard takes every file that it matches."""
_WILDCARD = re.compile(r"[*?]")


class SourceFile(NamedTuple):
    """One of the files that an import reads."""

    path: Path
    label: str
    """Its path from the project root, for messages. Empty if the caller named this very file."""

    def place(self, where: str) -> str:
        """A place in the file, for messages."""
        return f"{self.label} {where}".strip()

    def located(self) -> AbstractContextManager[None]:
        """A context in which refusals name the file."""
        return located(self.label) if self.label else nullcontext()


class FileWarnings:
    """The warnings that the readers give about several files. Each is given once, with the names of its files."""

    def __init__(self) -> None:
        self._labels: dict[Notice, dict[str, None]] = {}

    def collect(self, file: SourceFile, records: Iterator[SourceRecord]) -> Iterator[SourceRecord]:
        """A file's records. The warnings that reading them gives are kept for `finish`."""
        if not file.label:
            yield from records
            return
        while True:
            with collect_warnings() as warnings:
                record = next(records, None)
            for warning in warnings:
                self._labels.setdefault(warning, {})[file.label] = None
            if record is None:
                return
            yield record

    def finish(self) -> None:
        for warning, labels in self._labels.items():
            warn(warning.code, f"{some(labels)}: {warning}")


def find_source(project: Project, path: str) -> Path:
    """The real location of a file, a folder or a wildcard in the project."""
    real = project.inside(path)
    return real if os.path.isdir(real) or _WILDCARD.search(path) else project.file(path)


def default_suite(path: str, source: Path) -> str:
    """A file's stem, a folder's name, or the name of the folder that a wildcard starts in."""
    if os.path.isdir(source) or (_WILDCARD.search(path) and not os.path.isfile(source)):
        return next(folder for folder in (source, *source.parents) if os.path.isdir(folder)).name.strip()
    return unpacked_name(Path(path)).stem.strip()


def source_files(project: Project, source: Path, suffixes: tuple[str, ...] = RECORD_SUFFIXES) -> list[SourceFile]:
    """The files of what `find_source` gave, in order of their names. Among several, empty ones are left out."""
    if os.path.isfile(source):
        return [SourceFile(source, "")]
    relative = source.relative_to(project.root)
    if os.path.isdir(source):
        found = matching_files(project, source, "**")
        names = [str(relative / name) for name in found if unpacked_name(Path(name)).suffix.lower() in suffixes]
        if not names:
            raise Refusal(f"is a folder with no file that ends in {some(suffixes, len(suffixes))}")
    else:
        names = matching_files(project, project.root, str(relative))
        if not names:
            raise Refusal("no file matches this wildcard")
    return named_files(project, names)


def named_files(project: Project, names: list[str]) -> list[SourceFile]:
    """The files at these paths from the project root, without the empty ones."""
    if len(names) > MAX_FILES:
        raise Refusal(f"has more than {MAX_FILES:,} files. Import them in parts, with a wildcard.")
    # A file that is reached by two links is read once.
    labels = {project.file(name): name for name in names}
    files = [SourceFile(path, label) for path, label in labels.items() if path.stat().st_size]
    if not files:
        raise Refusal("has no records")
    return files


def matching_files(project: Project, folder: Path, pattern: str) -> list[str]:
    """The paths from a folder of the files that match a pattern, in order. Hidden files match no wildcard."""
    wildcard = _WILDCARD.search(pattern)
    end_of_fixed_part = pattern.rfind("/", 0, wildcard.start() if wildcard else None) + 1
    fixed_part = pattern[:end_of_fixed_part]
    wild_part = pattern[end_of_fixed_part:]
    start = project.inside(str(folder / fixed_part))
    if ".." in wild_part.split("/"):
        raise Refusal(f"{quote(pattern)} cannot have .. after a wildcard")
    names = sorted(glob.glob(wild_part, root_dir=start, recursive=True))
    return [f"{fixed_part}{name}" for name in names if not os.path.isdir(start / name)]
