"""Warning of an app that reads project files which are not its sources, or writes to files that all trials share."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from evalwright.core.errors import some
from evalwright.core.notices import Notice
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.source_files import NOT_SOURCE

UNDECLARED_SOURCES = "undeclared_sources"
WRITES_TO_PROJECT = "writes_to_project"
_MAX_PATHS = 50
_PATHS_SHOWN = 5
_MAX_FILES_SCANNED = 20_000
_PACKAGE_METADATA = (".egg-info", ".dist-info")

OnChange = Callable[[list[Notice], list[str]], Awaitable[None]]
"""Is given the warnings as they now stand, and the codes of earlier ones that no longer hold."""


class FileUse:
    """The project's files that the apps of one run, or of one probe, have been seen to use."""

    def __init__(self, on_change: OnChange | None = None) -> None:
        self._on_change = on_change
        self._undeclared: set[str] = set()
        self._written: set[str] = set()

    def warnings(self) -> list[Notice]:
        warnings = []
        # A file that the app writes cannot be a source, since each trial would edit it.
        if undeclared := sorted(self._undeclared - self._written):
            text = (
                f"The app reads files that are not among its sources: {some(undeclared, _PATHS_SHOWN)}. "
                "Editing them makes no new version, so results from before an edit can be taken for today's. "
                "Add them to the agent's sources."
            )
            warnings.append(Notice(UNDECLARED_SOURCES, text))
        # A log is written for people, and does not affect later trials.
        if written := sorted(path for path in self._written if not path.endswith(".log")):
            text = (
                f"The app writes to files in the project: {some(written, _PATHS_SHOWN)}. "
                "All trials share those files, so one trial can affect another. To keep trials apart, give the "
                "tests a workspace, and have the app write in the folder that EVALWRIGHT_WORKSPACE names."
            )
            warnings.append(Notice(WRITES_TO_PROJECT, text))
        return warnings

    async def add(self, *, undeclared: Iterable[str] = (), written: Iterable[str] = ()) -> None:
        before = self.warnings()
        for known, paths in ((self._undeclared, undeclared), (self._written, written)):
            known.update(sorted(set(paths) - known)[: _MAX_PATHS - len(known)])
        after = self.warnings()
        if self._on_change and after != before:
            withdrawn = {warning.code for warning in before} - {warning.code for warning in after}
            await self._on_change(after, sorted(withdrawn))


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
        if is_isolated or not _is_apps_own(checkout.project, path) or not os.path.isfile(file):
            continue
        if is_written:
            written.append(path)
        elif not _is_source(checkout, path):
            undeclared.append(path)
    await use.add(undeclared=undeclared, written=written)


def _is_source(checkout: Checkout, path: str) -> bool:
    """Whether a file is a source, or is empty, as most __init__.py files are."""
    try:
        return path in checkout.sources.files or (checkout.folder / path).stat().st_size == 0
    except OSError:
        return True


def _is_apps_own(project: Project, path: str) -> bool:
    """Whether a path is neither hidden, as .env and caches are, nor a library's, nor a part of the store."""
    parts = Path(path).parts
    if any(part.startswith(".") or part in NOT_SOURCE or part.endswith(_PACKAGE_METADATA) for part in parts):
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
                yield str(relative / name), file.lstat().st_mtime_ns
            except OSError:
                continue
