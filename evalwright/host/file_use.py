"""Warning of an app that reads project files which are not its sources, or writes to files that all trials share."""

import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from evalwright.core.errors import some
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import digest
from evalwright.core.notices import Notice
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.source_files import NOT_SOURCE

WRITES_TO_PROJECT = "writes_to_project"
_MAX_PATHS = 50
_PATHS_SHOWN = 5
_MAX_FILES_SCANNED = 20_000
_PACKAGE_METADATA = (".egg-info", ".dist-info")
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_CACHE_SUFFIXES = (*_DATABASE_SUFFIXES, ".json", ".jsonl", ".pkl")
_LOG_FOLDERS = frozenset(("log", "logs"))

OnChange = Callable[["FileUse", list[str]], Awaitable[None]]
"""Is called when the warnings change, with the codes of earlier ones that no longer hold."""


def undeclared_code(sources: Sources) -> str:
    """The code of the warning that a version reads more than these sources. A run may have several versions."""
    return f"undeclared_sources:{digest(sources.files)}"


class FileUse:
    """The project's files that the apps of one run, or of one probe, have been seen to use."""

    def __init__(self, on_change: OnChange | None = None) -> None:
        self._on_change = on_change
        self._undeclared: dict[str, set[str]] = defaultdict(set)
        """By `undeclared_code`."""
        self._written: set[str] = set()
        self._logs: set[str] = set()

    def warnings(self, versions: Mapping[str, Iterable[str]] | None = None) -> list[Notice]:
        """The warnings as they now stand. `versions` has the names to use in place of "the app", by code."""
        warnings = []
        for code, paths in self._undeclared.items():
            # A file that the app writes cannot be a source, since each trial would edit it.
            if undeclared := sorted(paths - self._written - self._logs):
                names = sorted((versions or {}).get(code, ()))
                app = f"The app, as {some(names)}," if names else "The app"
                text = (
                    f"{app} reads files that are not among its sources: {some(undeclared, _PATHS_SHOWN)}. "
                    "Editing them makes no new version, and an older version runs with today's copies. "
                    "List them in the agent's sources, except for any that the app also writes, such as a cache."
                )
                warnings.append(Notice(code, text))
        if self._written:
            text = (
                f"The app writes to files in the project: {some(sorted(self._written), _PATHS_SHOWN)}. "
                "All trials share those files, so one trial can affect another. To keep trials apart, give the "
                "tests a workspace, and have the app write in the folder that EVALWRIGHT_WORKSPACE names."
            )
            warnings.append(Notice(WRITES_TO_PROJECT, text))
        return warnings

    async def add(self, sources: Sources, *, undeclared: Iterable[str] = (), written: Iterable[str] = ()) -> None:
        """Note what the version that has these sources did."""
        before = self.warnings()
        written = set(written)
        # A log is written for people, and does not affect later trials.
        self._logs.update(filter(_is_log, written))
        _add_some(self._written, written - self._logs)
        _add_some(self._undeclared[undeclared_code(sources)], set(undeclared))
        after = self.warnings()
        if self._on_change and after != before:
            withdrawn = {warning.code for warning in before} - {warning.code for warning in after}
            await self._on_change(self, sorted(withdrawn))


def _add_some(known: set[str], paths: set[str]) -> None:
    known.update(sorted(paths - known)[: _MAX_PATHS - len(known)])


def _is_log(path: str) -> bool:
    """Whether a path is like app.log, a rotated app.log.1, or logs/app.jsonl."""
    file = Path(path)
    return ".log" in file.suffixes or not _LOG_FOLDERS.isdisjoint(file.parent.parts)


_current: ContextVar[FileUse | None] = ContextVar("file_use", default=None)


@contextmanager
def watching(on_change: OnChange | None = None) -> Iterator[FileUse]:
    """Gather what is reported inside the block, and by the tasks that it starts."""
    use = FileUse(on_change)
    token = _current.set(use)
    try:
        yield use
    finally:
        _current.reset(token)


async def report(checkout: Checkout, opened: Iterable[tuple[str, bool]], workspace: Path | None) -> None:
    """Tell the innermost `watching` of the files that a worker opened: each one's path, and whether it was written."""
    use = _current.get()
    if use is None:
        return
    undeclared = []
    written = []
    for path, is_written in opened:
        file = checkout.folder / path
        is_isolated = workspace is not None and file.is_relative_to(workspace)
        # Frameworks cache a model's replies in hidden databases, such as .langchain.db.
        may_be_hidden = is_written and path.endswith(_DATABASE_SUFFIXES)
        is_own = _is_apps_own(checkout.project, path, may_be_hidden=may_be_hidden)
        if is_isolated or not is_own or not os.path.isfile(file):
            continue
        if is_written:
            written.append(path)
        elif not _is_source(checkout, path) and not _is_cache(path):
            undeclared.append(path)
    await use.add(checkout.sources, undeclared=undeclared, written=written)


def _is_source(checkout: Checkout, path: str) -> bool:
    """Whether a file is a source, or is empty, as most __init__.py files are."""
    try:
        return path in checkout.sources.files or (checkout.folder / path).stat().st_size == 0
    except OSError:
        return True


def _is_cache(path: str) -> bool:
    """Whether a path is like data/cache.sqlite. A cache that has every answer is only read, but is not a source."""
    return "cache" in path.lower() and path.endswith(_CACHE_SUFFIXES)


def _is_apps_own(project: Project, path: str, *, may_be_hidden: bool = False) -> bool:
    """Whether a path is neither hidden, as .env is, nor a library's, nor a part of the store."""
    parts = Path(path).parts
    if not may_be_hidden and any(part.startswith(".") for part in parts):
        return False
    if any(part in NOT_SOURCE or part.endswith(_PACKAGE_METADATA) for part in parts):
        return False
    full = project.root / path
    return not any(project.is_store_entry(entry) for entry in (full, *full.parents))


def modification_times(project: Project) -> dict[str, int] | None:
    """When each of the project's own files was last written, by path. None if there are too many to look at."""
    times = dict(islice(_own_files(project), _MAX_FILES_SCANNED + 1))
    return times if len(times) <= _MAX_FILES_SCANNED else None


def _own_files(project: Project) -> Iterator[tuple[str, int]]:
    for folder, subfolders, files in os.walk(project.root):
        if "pyvenv.cfg" in files:
            subfolders.clear()
            continue
        relative = Path(folder).relative_to(project.root)
        subfolders[:] = [name for name in subfolders if _is_apps_own(project, str(relative / name))]
        for name in files:
            file = Path(folder, name)
            if name.startswith(".") or project.is_store_entry(file):
                continue
            try:
                status = file.lstat()
            except OSError:
                continue
            if not _is_made_by_reading(name, status.st_size):
                yield str(relative / name), status.st_mtime_ns


def _is_made_by_reading(name: str, size: int) -> bool:
    """Whether a file is one that SQLite makes beside a database even when it only reads."""
    return name.endswith("-shm") or (name.endswith("-wal") and size == 0)
