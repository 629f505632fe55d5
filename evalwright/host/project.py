"""The project that is being evaluated: its root, its store, and its interpreter."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.host import trust

CONFIG_FILE = "evalwright.yaml"
STORE_FOLDER = ".evalwright"
DOWNLOADS = f"{STORE_FOLDER}/downloads"
"""The folder for copies of what was imported from S3."""
S3_SCHEME = "s3://"
VENV_FOLDERS = (".venv", "venv")
"""Where a project's virtual environment is looked for, in this order."""
_HARMLESS_DOT_NAMES = (".claude-plugin", ".gitignore", ".gitkeep")
_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]*://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


@dataclass(frozen=True)
class Project:
    """The paths of a project's root and of its store. Paths from callers go through `inside` or `file`."""

    root: Path
    db: Path

    @classmethod
    def at(cls, root: str | Path | None = None, db: str | Path | None = None) -> "Project":
        """The project at a root, by default the working directory. A relative `db` is taken from that root."""
        folder = Path(root or ".").resolve()
        if not folder.is_dir():
            raise Refusal(f"the project root {folder} is not a folder")
        return cls(folder, (folder / (db or f"{STORE_FOLDER}/evalwright.db")).resolve())

    @property
    def scratch(self) -> Path:
        """The folder for lock files and snapshots. It is beside the store, so processes that share one agree on it."""
        return self.db.with_name(self.db.name + "-run")

    @property
    def logs(self) -> Path:
        """The folder for the logs of detached runs."""
        return self.db.with_name(self.db.name + "-logs")

    @property
    def harbor_jobs(self) -> Path:
        """The folder for the jobs of runs on Harbor, unless a run names another."""
        return self.db.with_name(self.db.name + "-harbor")

    @property
    def run_keys(self) -> Path:
        """The folder that notes which keys were made for runs and are not yet revoked. It holds no key."""
        return self.db.with_name(self.db.name + "-keys")

    @property
    def spool(self) -> Path:
        """The database of live traffic that is still to be scored."""
        return self.db.with_name(self.db.name + "-spool")

    @property
    def store_files(self) -> list[Path]:
        """The store's database, and the two files that SQLite keeps beside it."""
        return [Path(f"{self.db}{suffix}") for suffix in ("", "-wal", "-shm")]

    def is_store_entry(self, path: Path) -> bool:
        """Whether a path is the store's database, or a file or folder beside it that is named after it."""
        return path.parent == self.db.parent and path.name.startswith(self.db.name)

    def inside(self, path: str) -> Path:
        """The real location of a path, which must be in the project once symlinks are followed."""
        if path.lower().startswith(S3_SCHEME):
            raise Refusal(f"{quote(path)} is a URL. Only export, import_tests and import_run take a path in S3.")
        if is_url(path):
            raise Refusal(f"{quote(path)} is a URL, and only paths in the project are read or written")
        try:
            real = (self.root / path).resolve()
        except (OSError, ValueError, RuntimeError) as error:
            raise Refusal(f"{quote(path)} is not a usable path: {error}") from None
        if not real.is_relative_to(self.root):
            raise Refusal(f"{path} is outside the project root {self.root}. Copy it in, or start with another --root.")
        if trust.restricted() and self._is_private(real):
            raise Refusal(f"{path} is a hidden file or the store, which cannot be reached over HTTP")
        return real

    def _is_private(self, real: Path) -> bool:
        """Whether a path is hidden or in the store. That is where secrets, git's history and held-out tests are."""
        parts = real.relative_to(self.root).parts
        if parts[:2] in ((STORE_FOLDER, "exports"), Path(DOWNLOADS).parts):
            return False
        hidden = any(part.startswith(".") and part not in _HARMLESS_DOT_NAMES for part in parts)
        return hidden or self.is_store_entry(real)

    def file(self, path: str) -> Path:
        """The real location of a file that must exist in the project."""
        real = self.inside(path)
        if not os.path.isfile(real):
            raise Refusal(f"there is no file {quote(path, 300)} under the project root {self.root}")
        return real

    def program(self, name: str, path: str | None = None) -> str | None:
        """Find a program by its path from the root, or by its name on `path`, which defaults to PATH."""
        return shutil.which(self.root / name if "/" in name else name, path=path)

    def interpreter(self, chosen: str | None) -> str:
        """The project's own Python, which is seldom the one that Evalwright was installed into."""
        if chosen:
            if python := self.program(chosen):
                return python
            raise Refusal(f"the interpreter {chosen!r} was not found")
        for venv in filter(None, [*VENV_FOLDERS, os.environ.get("VIRTUAL_ENV")]):
            if python := self.program(f"{venv}/bin/python"):
                return python
        return shutil.which("python3") or sys.executable
