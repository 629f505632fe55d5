"""Where a version's code runs: in the project if its sources are today's, otherwise in a snapshot."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio import to_thread

from evalwright.core.errors import Refusal, some
from evalwright.core.files.sources import Sources
from evalwright.host import secrets
from evalwright.host.project import STORE_FOLDER, Project
from evalwright.host.routers import Account, with_run_key
from evalwright.host.source_files import read_sources

MAX_SNAPSHOT_FILES = 50_000
_RECENT_EDIT_NS = 2 * 10**9
_WATCH_EVERY_S = 0.25
_MAX_PATHS_ON_LOOP = 32
"""Checking this many takes about as long as handing the check to a thread."""


class SourcesChanged(Exception):
    """A source file was edited while a trial ran, so the trial's result belongs to neither version."""


class _Stamp(NamedTuple):
    """What shows that a file may have changed, without reading it."""

    modified_ns: int
    size: int


class Checkout:
    """The folder in which one version's code runs.

    `outdated` lists the source files that differ between the version and the project today. If there are none,
    `folder` is the project's root. Otherwise `build_snapshot` must make a folder with the version's own files.
    """

    def __init__(self, project: Project, sources: Sources, run_key: Account | None = None) -> None:
        self.project = project
        self.sources = sources
        self.folder = project.root
        self._run_key = run_key
        self._watched = [*sources.files, *_folders_above(sources)]
        self._watched_paths = [str(project.root / path) for path in self._watched]
        self._edited: list[str] = []
        self._checking = anyio.Lock()
        self._checks_started = 0
        self._checks_finished = 0
        # The stamps come first, so that an edit made while the files are being read is still noticed.
        self._stamps = self._read_stamps()
        self._today = self._read_today()
        self.outdated = sources.differences(self._today)

    @property
    def hidden(self) -> list[str]:
        """Today's files that this version must not use."""
        return list(self._today.files) if self.outdated else []

    def environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        """The environment for the version's processes: this process's own, and `extra` with its ${NAME}s expanded.

        ${EVALWRIGHT_WORKSPACE} stays as it is, for `Workspace.fill_in`. A run's own key replaces OpenRouter's others.
        """
        expanded = {name: secrets.expand_all_but_workspace(value) for name, value in extra.items()}
        env = with_run_key({**os.environ, **expanded}, self._run_key)
        # Python trusts a .pyc by the source's size and whole seconds, so one written now could outlive an edit.
        if self._just_edited():
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        return env

    def check_unchanged(self) -> None:
        """Raise SourcesChanged if a source has been edited since. A snapshot is not affected by edits."""
        if self.outdated or not (self._watched or self.sources.patterns):
            return
        # An edit counts even if it is undone, since a worker may have loaded it.
        self._edited = self._edited or self._find_edits()
        if self._edited:
            raise SourcesChanged(some(self._edited))

    async def confirm_unchanged(self) -> None:
        """As `check_unchanged`, without holding up other trials. Those that ask at the same time share one check."""
        if self.outdated or len(self._watched) <= _MAX_PATHS_ON_LOOP:
            self.check_unchanged()
            return
        # A check that is under way may have passed a file before its edit, so only a later one will do.
        needed = self._checks_started + 1
        async with self._checking:
            if self._checks_finished < needed:
                self._checks_started += 1
                await to_thread.run_sync(self.check_unchanged)
                self._checks_finished = self._checks_started

    async def watch(self) -> None:
        """Check at intervals until an edit is found, so that one which is undone within a trial is found too."""
        # The next trial to end makes the same check, and reports it.
        with contextlib.suppress(SourcesChanged, Refusal):
            while True:
                await anyio.sleep(_WATCH_EVERY_S)
                await self.confirm_unchanged()

    def _find_edits(self) -> list[str]:
        """The sources that have been edited or replaced since the last check."""
        stamps = self._read_stamps()
        if stamps == self._stamps:
            return []
        touched = {path for path, old, new in zip(self._watched, self._stamps, stamps, strict=True) if old != new}
        touched_files = sorted(touched & self.sources.files.keys())
        # A file that was replaced, as git does it, also changes its folder. What it held in between is unknown.
        edited = [path for path in touched_files if str(Path(path).parent) in touched]
        if touched_files or _has_open_patterns(self.sources):
            edited = self.sources.differences(self._read_today()) or edited
        self._stamps = stamps
        return edited

    def check_command(self, words: Iterable[str]) -> None:
        """Refuse an outdated command that would reach today's files even from a snapshot."""
        if not self.outdated:
            return
        root = str(self.project.root)
        problem = f"{some(self.outdated)} changed since this version, and it cannot run from a snapshot"
        top_level_names = {path.split("/")[0] for path in self.hidden}
        for word in words:
            if word == root or any(f"{root}/{name}" in word for name in top_level_names):
                raise Refusal(f"{problem}: {word} is an absolute path to today's files")
        for path_file in self.project.root.glob("*venv/lib/python*/site-packages/*.pth"):
            if path_file.name.startswith("__editable__") or root in path_file.read_text(errors="replace"):
                raise Refusal(f"{problem}: {path_file.name} makes the virtual environment import today's files")

    def build_snapshot(self, folder: Path, contents: Mapping[str, bytes]) -> None:
        """Lay out today's project in a folder, with this version's sources in place of today's."""
        for path, content_hash in self.sources.files.items():
            file = folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(contents[content_hash])
            # Modes are not stored, and any source might be a script.
            file.chmod(0o755)
        self._link_other_files(folder)
        self.folder = folder

    def _link_other_files(self, snapshot: Path) -> None:
        """Fill a snapshot with the project's files that are not sources."""
        source_paths = {self.project.root / path for path in (*self.hidden, *self.sources.files)}
        entry_count = 0
        pending_folders = [self.project.root]
        while pending_folders:
            for entry in pending_folders.pop().iterdir():
                is_generated = entry.name in ("__pycache__", STORE_FOLDER) or self.project.is_store_entry(entry)
                if is_generated or entry in source_paths:
                    continue
                entry_count += 1
                if entry_count > MAX_SNAPSHOT_FILES:
                    raise Refusal(f"the project has over {MAX_SNAPSHOT_FILES:,} files, too many to snapshot")
                copy = snapshot / entry.relative_to(self.project.root)
                holds_sources = copy.is_dir()
                if holds_sources or _is_project_folder(entry):
                    copy.mkdir(exist_ok=True)
                    pending_folders.append(entry)
                else:
                    _link(entry, copy)

    def _read_today(self) -> Sources:
        today, _ = read_sources(self.project, self.sources.patterns, must_match=False)
        return today

    def _read_stamps(self) -> list[_Stamp | None]:
        return [_stamp(path) for path in self._watched_paths]

    def _just_edited(self) -> bool:
        file_stamps = self._stamps[: len(self.sources.files)]
        return any(time.time_ns() - stamp.modified_ns < _RECENT_EDIT_NS for stamp in file_stamps if stamp)


def _has_open_patterns(sources: Sources) -> bool:
    """Whether any pattern is a glob or a folder, which a new file could match."""
    return any(pattern not in sources.files for pattern in sources.patterns)


def _folders_above(sources: Sources) -> set[str]:
    """The folders above the sources. A file that is added or replaced shows in its folder's time."""
    return {str(folder) for path in sources.files for folder in Path(path).parents}


def _stamp(path: str) -> _Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return _Stamp(status.st_mtime_ns, status.st_size)


def _is_project_folder(entry: Path) -> bool:
    """Whether an entry is a folder of the project's own files. Others are large, and get one symlink."""
    return entry.is_dir() and not entry.is_symlink() and not _is_vendored(entry)


def _is_vendored(folder: Path) -> bool:
    return folder.name in (".git", "node_modules") or (folder / "pyvenv.cfg").exists()


def _link(entry: Path, copy: Path) -> None:
    """Make an entry of the project appear in a snapshot.

    Files get hard links, not symlinks: runtimes resolve a symlink, and would import today's sources from beside it.
    """
    if entry.is_symlink():
        copy.symlink_to(entry.readlink())
    elif entry.is_file():
        try:
            copy.hardlink_to(entry)
        except OSError:
            shutil.copy2(entry, copy)
    else:
        copy.symlink_to(entry)
