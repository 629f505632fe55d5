"""Writing an export: inside the project, and whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from evalwright.core.errors import Refusal, some
from evalwright.host import trust
from evalwright.host.project import STORE_FOLDER, Project

EXPORTS = f"{STORE_FOLDER}/exports"
MANIFEST = "evalwright-export.json"
"""The file in an exported folder that lists what else the export wrote there."""


def target(project: Project, path: str) -> Path:
    """The real location for an export. The root, git's folder and the store are refused."""
    real = project.inside(path)
    parts = real.relative_to(project.root).parts
    if not parts or ".git" in parts or project.is_store_entry(real):
        raise Refusal(f"path: an export cannot be written to {path}")
    if trust.restricted() and not real.is_relative_to(project.root / EXPORTS):
        raise Refusal(f"path: over HTTP, an export goes under {EXPORTS}")
    return real


def listed_entries(manifest: bytes) -> set[str]:
    """The entries of an exported folder that its manifest lists. A damaged one lists none."""
    try:
        document = json.loads(manifest)
        return {*document.get("tasks", ()), *document.get("cases", ())}
    except (ValueError, AttributeError, TypeError):
        return set()


def check_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier export, since an export replaces it whole."""
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise Refusal(f"path: {folder.name} is a file, and this format writes a folder")
    try:
        ours = {MANIFEST, ".DS_Store", *listed_entries((folder / MANIFEST).read_bytes())}
    except OSError:
        ours = set()
    if others := sorted(entry.name for entry in folder.iterdir() if entry.name not in ours):
        raise Refusal(f"path: {folder.name} holds {some(others)}, which no export wrote. Give a new or empty folder.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to make a file or a folder. It replaces `path` only if the block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            draft = Path(folder, "new")
            yield draft
            if draft.is_dir() and path.is_dir():
                # A rename cannot replace a folder that has files in it.
                shutil.move(path, Path(folder, "old"))
            draft.replace(path)
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def text_file(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a text file for writing. It replaces `path` only if the block succeeds."""
    with staged(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
        yield file
