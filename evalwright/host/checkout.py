"""Where a version's code runs: in the project if its sources are today's, otherwise in a snapshot."""

import os
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from evalwright.core.errors import Refusal, some
from evalwright.core.sources import Sources
from evalwright.host import secrets
from evalwright.host.project import STORE_FOLDER, Project
from evalwright.host.source_files import read_sources

MAX_SNAPSHOT_FILES = 50_000


class SourcesChanged(Exception):
    """A versioned file was edited under a running trial, whose result therefore has no honest label."""


class Checkout:
    def __init__(self, project: Project, sources: Sources) -> None:
        self.project = project
        self.sources = sources
        self.folder = project.root
        # A file that newly matches a glob shows in the time of its folder.
        globbed = not sources.files.keys() >= set(sources.patterns)
        folders = {str(folder) for path in sources.files for folder in Path(path).parents} if globbed else set()
        self._watched = [*sources.files, *folders]
        self._stamps = self._stamp()
        self._today, _ = read_sources(project, sources.patterns, must_match=False)
        self.outdated = sources.differences(self._today)

    @property
    def hidden(self) -> list[str]:
        """Today's files that this version must not use."""
        return list(self._today.files) if self.outdated else []

    def environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        env = {**os.environ, **{name: secrets.expand(value) for name, value in extra.items()}}
        # Python trusts a .pyc by the source's size and whole seconds, so one written now could outlive an edit.
        if any(stamp and time.time_ns() - stamp[0] < 2e9 for stamp in self._stamps[: len(self.sources.files)]):
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        return env

    def _stamp(self) -> list[tuple[int, int] | None]:
        stamps: list[tuple[int, int] | None] = []
        for path in self._watched:
            try:
                status = (self.project.root / path).stat()
                stamps.append((status.st_mtime_ns, status.st_size))
            except OSError:
                stamps.append(None)
        return stamps

    def check_unchanged(self) -> None:
        if self.outdated or (stamps := self._stamp()) == self._stamps:
            return
        today, _ = read_sources(self.project, self.sources.patterns, must_match=False)
        if changed := self.sources.differences(today):
            raise SourcesChanged(some(changed))
        self._stamps = stamps

    def check_command(self, words: Iterable[str]) -> None:
        """Refuse an outdated command that would reach today's files even from a snapshot."""
        if not self.outdated:
            return
        root = str(self.project.root)
        problem = f"{some(self.outdated)} changed since this version, and it cannot run from a snapshot"
        for word in words:
            if word == root or any(f"{root}/{path.split('/')[0]}" in word for path in self.hidden):
                raise Refusal(f"{problem}: {word} is an absolute path to today's files")
        for link in self.project.root.glob("*venv/lib/python*/site-packages/*.pth"):
            if link.name.startswith("__editable__") or root in link.read_text(errors="replace"):
                raise Refusal(f"{problem}: {link.name} makes the virtual environment import today's files")

    def build_snapshot(self, folder: Path, contents: Mapping[str, bytes]) -> None:
        """Lay out today's project with this version's sources in place of today's.

        Other files are hard links, not symlinks: runtimes resolve a symlink and would then import
        today's sources from beside it.
        """
        for path, content_hash in self.sources.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(contents[content_hash])
            (folder / path).chmod(0o755)
        skipped = {self.project.root / path for path in (*self.hidden, *self.sources.files)}
        linked = 0
        waiting = [self.project.root]
        while waiting:
            for entry in waiting.pop().iterdir():
                copy = folder / entry.relative_to(self.project.root)
                if entry in skipped or entry.name in ("__pycache__", STORE_FOLDER) or self._is_store(entry):
                    continue
                if (linked := linked + 1) > MAX_SNAPSHOT_FILES:
                    raise Refusal(f"the project has over {MAX_SNAPSHOT_FILES:,} files, too many to snapshot")
                if copy.is_dir() or (entry.is_dir() and not entry.is_symlink() and not _is_vendored(entry)):
                    copy.mkdir(exist_ok=True)
                    waiting.append(entry)
                else:
                    _link(entry, copy)
        self.folder = folder

    def _is_store(self, entry: Path) -> bool:
        return entry.parent == self.project.db.parent and entry.name.startswith(self.project.db.name)


def _is_vendored(folder: Path) -> bool:
    return folder.name in (".git", "node_modules") or (folder / "pyvenv.cfg").exists()


def _link(entry: Path, copy: Path) -> None:
    if entry.is_symlink():
        copy.symlink_to(entry.readlink())
    elif entry.is_file():
        try:
            copy.hardlink_to(entry)
        except OSError:
            shutil.copy2(entry, copy)
    else:
        copy.symlink_to(entry)
