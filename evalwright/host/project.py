"""The project that is being evaluated: its root, its store, and its interpreter."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.host import trust

CONFIG_FILE = "evalwright.yaml"
STORE_FOLDER = ".evalwright"
_PLUGIN_FILES = (".claude-plugin", ".gitignore", ".gitkeep")


@dataclass(frozen=True)
class Project:
    root: Path
    db: Path

    @classmethod
    def at(cls, root: str | Path | None = None, db: str | Path | None = None) -> "Project":
        folder = Path(root or ".").resolve()
        if not folder.is_dir():
            raise Refusal(f"the project root {folder} is not a folder")
        return cls(folder, (folder / (db or f"{STORE_FOLDER}/evalwright.db")).resolve())

    @property
    def scratch(self) -> Path:
        """Lock files and snapshots. It sits beside the store, so every process that shares one agrees."""
        return self.db.with_name(self.db.name + "-run")

    def inside(self, path: str) -> Path:
        """The real location of a path, which must be in the project once symlinks are followed."""
        try:
            real = (self.root / path).resolve()
        except (OSError, ValueError, RuntimeError) as error:
            raise Refusal(f"{quote(path)} is not a usable path: {error}") from None
        if not real.is_relative_to(self.root):
            raise Refusal(f"{path} is outside the project root {self.root}. Copy it in, or start with another --root.")
        parts = real.relative_to(self.root).parts
        if trust.restricted() and parts[:2] != (STORE_FOLDER, "exports"):
            # That is where secrets, git's history and held-out tests are kept.
            hidden = any(part.startswith(".") and part not in _PLUGIN_FILES for part in parts)
            if hidden or (real.parent == self.db.parent and real.name.startswith(self.db.name)):
                raise Refusal(f"{path} is a hidden file or the store, which cannot be reached over HTTP")
        return real

    def file(self, path: str) -> Path:
        real = self.inside(path)
        if not os.path.isfile(real):
            raise Refusal(f"there is no file {quote(path, 300)} under the project root {self.root}")
        return real

    def program(self, name: str, path: str | None = None) -> str | None:
        """Where a program is: a path from the root, or a name on PATH."""
        return shutil.which(self.root / name if "/" in name else name, path=path)

    def interpreter(self, chosen: str | None) -> str:
        """The project's own Python, which is seldom the one that Evalwright was installed into."""
        if chosen:
            if found := self.program(chosen):
                return found
            raise Refusal(f"the interpreter {chosen!r} was not found")
        for home in (".venv", "venv", os.environ.get("VIRTUAL_ENV")):
            if home and (found := self.program(f"{home}/bin/python")):
                return found
        return shutil.which("python3") or sys.executable
