"""Reading the project files of a workspace, and laying them out again from what was stored."""

import json
import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.files.paths import within
from evalwright.core.files.sources import SHAPE_PATH, Sources
from evalwright.core.files.workspaces import Layout, WorkspaceSpec
from evalwright.core.jsontext import digest_bytes
from evalwright.host.cleanup_main import remove
from evalwright.host.project import STORE_FOLDER, Project
from evalwright.host.secrets import is_dotenv
from evalwright.host.source_files import MAX_BYTES, MAX_FILES

_NOT_COPIED = frozenset((".git", "__pycache__", ".pytest_cache", "node_modules", STORE_FOLDER))


@dataclass
class _Shape:
    """What is stored of the copied files besides their contents. All are paths from the project's root."""

    folders: set[str] = field(default_factory=set)
    executable: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    """Each symlink's target, relative to the link."""

    @classmethod
    def load(cls, files: Sources, contents: Mapping[str, bytes]) -> "_Shape":
        stored = json.loads(contents[files.files[SHAPE_PATH]]) if SHAPE_PATH in files.files else {}
        return cls(
            folders=set(stored.get("folders", ())),
            executable=set(stored.get("executable", ())),
            links=stored.get("links", {}),
        )

    def dump(self) -> bytes:
        stored = {"folders": sorted(self.folders), "executable": sorted(self.executable), "links": self.links}
        return json.dumps(stored, sort_keys=True).encode()


def read_files(project: Project, spec: WorkspaceSpec) -> tuple[Sources, dict[str, bytes]]:
    """The project files that a workspace uses, and their contents by hash."""
    reader = _Reader(project)
    for layout in filter(None, (spec, spec.verify)):
        reader.add_layout(layout)
    for path in spec.copies.values():
        if any(within(path, hidden) for hidden in hidden_paths(spec)):
            raise Refusal(f"{path} is to be copied in, but verify's files are hidden from the agent")
    if spec.database and spec.database.seed:
        project.file(spec.database.seed)
        reader.add(spec.database.seed)
    return reader.finish()


def read_layout(project: Project, layout: Layout) -> tuple[Sources, dict[str, bytes]]:
    """The project files that one layout copies in, and their contents by hash."""
    reader = _Reader(project)
    reader.add_layout(layout)
    return reader.finish()


def hidden_paths(spec: WorkspaceSpec) -> list[str]:
    """The project paths that only the verify command gets, and that the agent must not see."""
    return list(spec.verify.copies.values()) if spec.verify else []


class _Reader:
    """Collects files and folders of the project, within the limits on what a test may store."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._sources = Sources()
        self._contents: dict[str, bytes] = {}
        self._shape = _Shape()
        self._total_bytes = 0

    def add_layout(self, layout: Layout) -> None:
        if layout.folder and os.path.isfile(self._project.inside(layout.folder)):
            raise Refusal(f"folder: {layout.folder} is a file. Give it in project_files.")
        for path in layout.copies.values():
            self.add(path)

    def add(self, top: str) -> None:
        """Add a file, or a folder with all that is in it."""
        real = self._project.inside(top)
        if not os.path.isfile(real) and not os.path.isdir(real):
            raise Refusal(f"there is no file or folder {top} under the project root {self._project.root}")
        if self._is_store(real):
            raise Refusal(f"{top} is part of the store, which holds the expected answers")
        self._sources.patterns.append(top)
        try:
            for entry in self._walk(real):
                path = posixpath.normpath(f"{top}/{entry.relative_to(real)}")
                self._add_entry(path, entry, top=real)
        except OSError as error:
            raise Refusal(f"cannot read {error.filename}: {error.strerror}") from None

    def finish(self) -> tuple[Sources, dict[str, bytes]]:
        if self._shape != _Shape():
            self._add_content(SHAPE_PATH, self._shape.dump())
        self._sources.files = dict(sorted(self._sources.files.items()))
        return self._sources, self._contents

    def _is_store(self, path: Path) -> bool:
        project = self._project
        return path.is_relative_to(project.scratch) or path.is_relative_to(project.logs) or path in project.store_files

    def _is_skipped(self, entry: Path) -> bool:
        """Whether an entry of a copied folder is left out, as a cache, the store or a virtual environment is."""
        return entry.name in _NOT_COPIED or self._is_store(entry) or os.path.isfile(entry / "pyvenv.cfg")

    def _walk(self, top: Path) -> Iterator[Path]:
        """A path and all that is under it. No symlink is followed."""
        pending = [top]
        while pending:
            path = pending.pop()
            yield path
            if path.is_dir() and not path.is_symlink():
                pending += [entry for entry in path.iterdir() if not self._is_skipped(entry)]

    def _add_entry(self, path: str, entry: Path, *, top: Path) -> None:
        """Add one file, folder or symlink. `path` is the name that it is stored under, and `entry` is where it is."""
        if len(self._sources.files) + len(self._shape.folders) + len(self._shape.links) >= MAX_FILES:
            raise Refusal(f"more than the limit of {MAX_FILES:,} files and folders would be copied")
        if path != path.encode(errors="replace").decode():
            raise Refusal(f"the name {path!a} is not UTF-8")
        if entry.is_symlink():
            target = Path(os.path.realpath(entry))
            # A link that led out would be shared by all trials, and its target would be in no version.
            if not target.is_relative_to(top):
                raise Refusal(f"{path} is a symlink that leads out of the folder being copied")
            self._shape.links[path] = os.path.relpath(target, entry.parent)
        elif entry.is_dir():
            self._shape.folders.add(path)
        elif not entry.is_file():
            raise Refusal(f"{path} is not a regular file")
        elif is_dotenv(entry.name):
            raise Refusal(f"{path} may hold secrets, and copied files are stored. Give a harmless one in files.")
        elif path not in self._sources.files:
            self._add_file(path, entry)

    def _add_file(self, path: str, file: Path) -> None:
        status = file.stat()
        self._total_bytes += status.st_size
        if self._total_bytes > MAX_BYTES:
            raise Refusal(f"the files pass the limit of {MAX_BYTES // 2**20} MiB at {path}")
        sqlite_log = Path(f"{file}-wal")
        if os.path.isfile(sqlite_log) and sqlite_log.stat().st_size:
            raise Refusal(f"{path} has changes that are still in its -wal file. Close or checkpoint it first.")
        if status.st_mode & stat.S_IXUSR:
            self._shape.executable.add(path)
        self._add_content(path, file.read_bytes())

    def _add_content(self, path: str, content: bytes) -> None:
        content_hash = digest_bytes(content)
        self._sources.files[path] = content_hash
        self._contents[content_hash] = content


def lay_out(root: Path, layout: Layout, files: Sources, contents: Mapping[str, bytes], without: list[str]) -> None:
    """Write a layout over whatever is there, leaving out the project paths in `without`. No symlink is followed."""
    shape = _Shape.load(files, contents)
    stored_paths = [path for path in (*shape.folders, *shape.links, *files.files) if path != SHAPE_PATH]
    make_folders(root, ".")
    for destination, source in layout.copies.items():
        paths = sorted(path for path in stored_paths if within(path, source))
        if not paths:
            raise Refusal(f"{source} was not stored with this version of the test. Save the test again.")
        for path in paths:
            if any(within(path, hidden) for hidden in without):
                continue
            target = _copied_path(path, source=source, destination=destination)
            if path in shape.folders:
                make_folders(root, target)
            elif path in shape.links:
                _make_room(root, target).symlink_to(shape.links[path])
            else:
                write(root, target, contents[files.files[path]], executable=path in shape.executable)
    for path, text in layout.files.items():
        write(root, path, text.encode(), executable=text.startswith("#!"))


def _copied_path(path: str, *, source: str, destination: str) -> str:
    """Where a path at or under `source` ends up when `source` is copied to `destination`."""
    # The leading slashes keep relpath from asking for the working directory.
    relative = posixpath.relpath(f"/{path}", f"/{source}")
    return posixpath.normpath(f"{destination}/{relative}")


def write(root: Path, path: str, content: bytes, *, executable: bool = False) -> None:
    """Write a file under a root, in place of whatever is at its path."""
    target = _make_room(root, path)
    with target.open("xb") as file:
        file.write(content)
    target.chmod(0o755 if executable else 0o644)


def delete(root: Path, path: str) -> None:
    """Remove a file or a folder under a root. No symlink is followed."""
    if os.path.lexists(root / path):
        _make_room(root, path)


def _make_room(root: Path, path: str) -> Path:
    """Make a path's folders, remove whatever is at it, and return its full path."""
    make_folders(root, posixpath.dirname(path))
    remove(str(root / path))
    return root / path


def make_folders(root: Path, path: str) -> None:
    """Make the root and each step of a path under it a real, writable folder, whatever the agent left there."""
    parts = Path(path).parts
    for depth in range(len(parts) + 1):
        folder = root.joinpath(*parts[:depth])
        if folder.is_symlink() or not folder.is_dir():
            remove(str(folder))
            folder.mkdir()
        elif not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            folder.chmod(0o755)
