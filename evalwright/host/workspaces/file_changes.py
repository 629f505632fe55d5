"""Finding the files that changed in a workspace. Symlinks are recorded and never followed."""

import difflib
import hashlib
import os
import posixpath
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalwright.core.files.end_state import FileChange, FileKind
from evalwright.core.files.paths import covered
from evalwright.core.text import clip

MAX_ENTRIES = 100_000
MAX_READ_BYTES = 2 * 2**30
MAX_CHANGES = 10_000
MAX_TEXT_BYTES = 2**20
"""A larger file is only hashed."""
MAX_KEPT_BYTES = 8 * 2**20
"""How much text one scan keeps, over all files."""
PLACEHOLDER = "$EVALWRIGHT_WORKSPACE"
"""Stands for the workspace's path, which differs in every trial, so that equal results are stored as equal."""
_MAX_PROBLEMS = 10
_CACHES = ("__pycache__", ".pytest_cache")
_DIFF_LINES = 2_000
_DIFF_CHARS = 2_000
_DIFF_HEADER_LINES = 2


@dataclass(frozen=True, slots=True)
class FileSnapshot:
    """A file, folder or symlink as a scan saw it. Two are equal whether or not their text was kept."""

    kind: FileKind
    size: int | None = None
    sha256: str | None = None
    executable: bool = False
    binary: bool = False
    text: str | None = field(default=None, compare=False)


@dataclass
class Scan:
    """All that was in a workspace at one moment, by path."""

    entries: dict[str, FileSnapshot] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """The paths that could not be read, each with the reason. The empty path is the whole workspace."""

    @property
    def problems(self) -> list[str]:
        unread = sorted(self.unread.items())[:_MAX_PROBLEMS]
        return [f"{_printable(path) or 'the workspace'} {reason}" for path, reason in unread]

    def knows(self, path: str) -> bool:
        """Whether the scan can speak for a path: neither it nor a folder above it went unread."""
        while path and path not in self.unread:
            path = posixpath.dirname(path)
        return path not in self.unread


class Scanner:
    """Scans one workspace, leaving out what the ignore `patterns` cover and the exact paths in `skipped`."""

    def __init__(self, root: Path, patterns: Sequence[str], skipped: Collection[str]) -> None:
        self._root = root
        self._patterns = patterns
        self._skipped = skipped
        self._left_to_read = 0
        self._left_to_keep = 0

    def scan(self, before: Scan | None = None) -> Scan:
        """Read the workspace as it is. With `before`, only the files that differ from it add to the text kept."""
        self._left_to_read = MAX_READ_BYTES
        self._left_to_keep = MAX_KEPT_BYTES
        scan = Scan()
        pending = [""] if self._root.is_dir() and not self._root.is_symlink() else []
        while pending:
            path = pending.pop()
            if len(scan.entries) >= MAX_ENTRIES:
                scan.unread[""] = f"has more than the limit of {MAX_ENTRIES:,} files and folders"
                break
            try:
                entry = self._read(self._root / path)
                # Git rewrites its own files even on `git status`, so only the folder's presence counts.
                if entry.kind == "folder" and posixpath.basename(path) != ".git":
                    pending += self._children(path)
            except OSError as error:
                scan.unread[path] = f"cannot be read: {error.strerror}"
                continue
            if entry.kind == "file" and entry.sha256 is None:
                scan.unread[path] = f"passes the limit of {MAX_READ_BYTES // 2**30} GiB of files"
            if path:
                old = before.entries.get(path) if before else None
                scan.entries[path] = self._within_text_limit(entry, old)
        return scan

    def _children(self, folder: str) -> list[str]:
        """The paths to scan in a folder. They are in reverse order, since they are taken off a stack."""
        names = (child.name for child in (self._root / folder).iterdir())
        paths = (posixpath.join(folder, name) for name in names if name not in _CACHES)
        return sorted((path for path in paths if not self._is_ignored(path)), reverse=True)

    def _is_ignored(self, path: str) -> bool:
        return path in self._skipped or covered(path, self._patterns)

    def _read(self, path: Path) -> FileSnapshot:
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            return FileSnapshot("folder")
        if stat.S_ISLNK(status.st_mode):
            target = _printable(str(path.readlink()).replace(str(self._root), PLACEHOLDER))
            return FileSnapshot("symlink", sha256=hashlib.sha256(target.encode()).hexdigest(), text=target)
        if not stat.S_ISREG(status.st_mode):
            return FileSnapshot("special")
        return self._read_file(path, size=status.st_size, executable=bool(status.st_mode & stat.S_IXUSR))

    def _read_file(self, path: Path, *, size: int, executable: bool) -> FileSnapshot:
        """A regular file. It has no hash if the scan has read too much already, and no text if it is large."""
        if size > self._left_to_read:
            return FileSnapshot("file", size=size, executable=executable)
        self._left_to_read -= size
        # The flags guard against its having been swapped for a symlink or a pipe since it was listed.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if size > MAX_TEXT_BYTES:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
                return FileSnapshot("file", size=size, sha256=sha256, executable=executable)
            content = file.read(size)
        text = _as_text(content)
        if text is not None:
            text = text.replace(str(self._root), PLACEHOLDER)
            content = text.encode()
        return FileSnapshot(
            "file",
            size=len(content),
            sha256=hashlib.sha256(content).hexdigest(),
            executable=executable,
            binary=text is None,
            text=text,
        )

    def _within_text_limit(self, entry: FileSnapshot, old: FileSnapshot | None) -> FileSnapshot:
        """The snapshot to keep: the old one if nothing changed, and one without text if there is no room for it."""
        if old is not None and entry == old:
            return old
        if entry.text and len(entry.text) > self._left_to_keep:
            return FileSnapshot(entry.kind, size=entry.size, sha256=entry.sha256, executable=entry.executable)
        self._left_to_keep -= len(entry.text or "")
        return entry


def _as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _printable(name: str) -> str:
    """A file name with any bytes that are not UTF-8 escaped, so that it can be stored as JSON."""
    return os.fsencode(name).decode(errors="backslashreplace")


def file_changes(before: Scan, after: Scan) -> tuple[list[FileChange], list[str]]:
    """The changes between two scans, and the reasons why some may be missing.

    A folder is listed only if it is empty. Otherwise the changes to what is in it stand for it.
    """
    parents = {posixpath.dirname(path) for path in (*before.entries, *after.entries)}
    changes: list[FileChange] = []
    for path in sorted(before.entries.keys() | after.entries.keys()):
        old = before.entries.get(path)
        new = after.entries.get(path)
        kinds = {entry.kind for entry in (old, new) if entry}
        if old == new or (kinds == {"folder"} and path in parents):
            continue
        if old and not after.knows(path) and _may_be_unchanged(old, new):
            continue
        if len(changes) == MAX_CHANGES:
            return changes, [*after.problems, f"more than the limit of {MAX_CHANGES:,} files changed"]
        changes.append(_change(_printable(path), old, new))
    return changes, after.problems


def _may_be_unchanged(old: FileSnapshot, new: FileSnapshot | None) -> bool:
    """Whether a path that could not be read in full shows no sign of a change."""
    return new is None or (new.sha256 is None and new.size == old.size)


def _change(path: str, old: FileSnapshot | None, new: FileSnapshot | None) -> FileChange:
    if new is None:
        assert old is not None
        return FileChange(path=path, change="deleted", kind=old.kind)
    return FileChange(
        path=path,
        change="modified" if old else "added",
        kind=new.kind,
        size=new.size,
        sha256=new.sha256,
        executable=new.executable,
        binary=new.binary,
        text=new.text,
        diff=_diff(old.text, new.text) if old else None,
    )


def _diff(old: str | None, new: str | None) -> str | None:
    """A unified diff to show a reader; no grader uses it. It can take quadratic time, so long files get none."""
    if old is None or new is None:
        return None
    old_lines = old.splitlines()
    new_lines = new.splitlines()
    if max(len(old_lines), len(new_lines)) > _DIFF_LINES:
        return None
    lines = list(difflib.unified_diff(old_lines, new_lines, n=1, lineterm=""))
    return clip("\n".join(lines[_DIFF_HEADER_LINES:]), _DIFF_CHARS) or None
