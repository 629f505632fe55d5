"""`evalwright backup` and `evalwright restore`: copy the store to one file, and put such a file back.

They are commands and no tools, since a backup holds held-out tests and a restore replaces results.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalwright.cli.exit_codes import FINE, NO_EVIDENCE
from evalwright.cli.operations import in_lab, show
from evalwright.core.errors import Refusal
from evalwright.engine.lab import Lab
from evalwright.host.project import Project, is_url
from evalwright.storage.copies import backups
from evalwright.storage.database import StoreDamaged


async def run_backup(project: Project, parsed: argparse.Namespace) -> int:
    """Write the backup, and print what it holds. Returns the exit status."""
    path = _local_path(parsed.file)
    if not project.db.exists():
        raise Refusal(f"there is no store at {project.db}. Give --root or --db.")
    _check_apart(project, path)
    if path.is_dir():
        raise Refusal(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not parsed.force:
        raise Refusal(f"{path} exists. Give another name, or --force to replace it.")
    return _finish(await in_lab(project, lambda call: _back_up(call.lab, path)), parsed)


async def run_restore(project: Project, parsed: argparse.Namespace) -> int:
    """Replace the store with the backup, and print what it now holds. Returns the exit status."""
    path = _local_path(parsed.file)
    if not path.is_file():
        raise Refusal(f"there is no file {path}")
    _check_apart(project, path)
    return _finish(await in_lab(project, lambda call: _restore(call.lab, path)), parsed)


def _local_path(name: str) -> Path:
    if is_url(name):
        raise Refusal(f"{name} is a URL. A backup is a local file: copy it to or from there yourself.")
    return Path(name).resolve()


def _check_apart(project: Project, path: Path) -> None:
    if path in project.store_files:
        raise Refusal(f"{path} is a file of the store itself")


async def _back_up(lab: Lab, path: Path) -> dict[str, Any]:
    contents = await backups.back_up(lab.db, path)
    return {"backup": str(path), **contents._asdict(), "bytes": path.stat().st_size}


async def _restore(lab: Lab, path: Path) -> dict[str, Any]:
    if lab.db.path.exists():
        with suppress(StoreDamaged):
            await lab.mark_dead_runs(for_write=True)
    contents, former = await backups.restore(lab.db, path)
    reply = {"restored": str(path), **contents._asdict()}
    if former:
        reply["former_store"] = str(former)
    return reply


def _finish(reply: dict[str, Any] | None, parsed: argparse.Namespace) -> int:
    if reply is None:
        return NO_EVIDENCE
    show(reply, as_json="json" in parsed, as_yaml="yaml" in parsed)
    return FINE
