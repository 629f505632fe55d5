"""Confining a command with bubblewrap."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.files.workspaces import SandboxSpec
from evalwright.host.folders import shared_parent
from evalwright.host.processes import describe_exit
from evalwright.host.project import STORE_FOLDER, Project
from evalwright.host.workspaces.tunnels import Tunnels

_BASE_OPTIONS = (
    "--unshare-all",
    "--die-with-parent",
    # Root would otherwise keep its capabilities in the sandbox, and could undo the mounts.
    "--cap-drop", "ALL",
    "--ro-bind", "/", "/",
    "--dev", "/dev",
    "--proc", "/proc",
)  # fmt: skip
# A read-only mount does not stop a connection to a socket, and these are where services keep theirs.
_EMPTIED = ("/tmp", "/var/tmp", "/run")
_HOST_PACKAGE = Path(__file__).parents[1]
"""It has the scripts that worker processes and tunnels run."""


def find_bubblewrap() -> str:
    """The path of bubblewrap. It is refused if it is missing, or does not work on this machine."""
    program = shutil.which("bwrap")
    if not program:
        raise Refusal(
            "sandbox needs bubblewrap, and there is no bwrap on PATH. It runs on Linux only. "
            "Install it (apt install bubblewrap), or take sandbox out of the workspace."
        )
    _check_works(program)
    return program


@functools.cache
def _check_works(program: str) -> None:
    """Run an empty command in a sandbox. Only a success is cached."""
    try:
        result = subprocess.run(
            [program, *_BASE_OPTIONS, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    else:
        if result.returncode == 0:
            return
        problem = describe_exit(result.returncode, result.stderr.decode(errors="replace"))
    raise Refusal(
        f"sandbox needs bubblewrap, which does not work here ({problem}). "
        "Allow unprivileged user namespaces, or take sandbox out of the workspace."
    )


class Sandbox:
    """Wraps commands so that they can write only to chosen folders, and cannot read the store or hidden files."""

    def __init__(self, spec: SandboxSpec, project: Project, hidden: Sequence[str]) -> None:
        self._program = find_bubblewrap()
        self._spec = spec
        self._project = project
        self._hidden = [*hidden, *spec.hide]

    def confine(
        self, command: Sequence[str], *, code: Path, cwd: Path, writable: Iterable[Path], tunnels: Tunnels | None = None
    ) -> list[str]:
        """The bubblewrap command line that runs a command. `code` is the project's root, or a snapshot of it."""
        words = [self._program, *_BASE_OPTIONS]
        if self._spec.network:
            words.append("--share-net")
        # The order matters, since later mounts lie over earlier ones.
        words += self._emptying_mounts(command[0])
        words += self._hiding_mounts(code)
        for folder in writable:
            words += ["--bind", str(folder), str(folder)]
        if tunnels:
            words += tunnels.mounts()
        words += ["--chdir", str(cwd), "--"]
        if tunnels:
            words += tunnels.launcher()
        if self._spec.memory_mb:
            # This limits the data segment. A limit on address space would stop node, which reserves far more.
            words += ["/bin/sh", "-c", f'ulimit -d {self._spec.memory_mb * 1024} && exec "$@"', "sandbox"]
        return [*words, *command]

    def _emptying_mounts(self, program: str) -> list[str]:
        """The options that empty the temporary folders, and then put back what the program needs from them."""
        emptied = _emptied_folders()
        words: list[str] = []
        for folder in emptied:
            words += ["--tmpfs", str(folder)]
        for path in self._needed_paths(program):
            # Putting back a whole emptied folder would undo the emptying, so only the project is worth that.
            if path in emptied and path != self._project.root:
                continue
            if _is_under_any(path, emptied):
                words += ["--ro-bind-try", str(path), str(path)]
        return words

    def _hiding_mounts(self, code: Path) -> list[str]:
        """The options that hide other trials' folders, the store and the hidden files."""
        project = self._project
        store_paths = [project.scratch, project.logs, project.root / STORE_FOLDER, *project.store_files]
        words = _mounts_over([shared_parent(), *store_paths, *self._hidden_paths(project.root)])
        if code != project.root:
            # A snapshot is in the scratch folder, which has just been hidden.
            words += ["--ro-bind", str(code), str(code)]
            words += _mounts_over(self._hidden_paths(code))
        return words

    def _needed_paths(self, program: str) -> list[Path]:
        """What must stay readable, should it happen to be in a folder that is emptied."""
        paths = {self._project.root, _HOST_PACKAGE, Path(sys.prefix), Path(sys.base_prefix)}
        paths.update(folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute())
        location = shutil.which(program)
        if location and Path(location).is_absolute():
            paths.add(_installation(Path(location)))
            paths.add(_installation(Path(location).resolve()))
        if self._spec.network:
            # It is often a symlink into /run.
            paths.add(Path("/etc/resolv.conf").resolve())
        return sorted(paths)

    def _hidden_paths(self, root: Path) -> list[Path]:
        """The hidden files under a root, and the places that may hold a copy of them: .pyc files and git's history."""
        if not self._hidden:
            return []
        paths = [folder / ".git" for folder in (root, *root.parents)]
        for hidden in self._hidden:
            paths.append(root / hidden)
            paths += _compiled_copies(root / hidden)
        return paths


def _emptied_folders() -> list[Path]:
    """The folders that start empty in a sandbox: the usual temporary ones, and the one that TMPDIR names."""
    folders = sorted({Path(path).resolve() for path in _EMPTIED if os.path.isdir(path)})
    temporary = shared_parent().parent
    if not _is_under_any(temporary, folders):
        folders.append(temporary)
    return folders


def _installation(program: Path) -> Path:
    """The folder that a program is installed in, with the libraries beside its `bin`."""
    folder = program.parent
    return folder.parent if folder.name == "bin" else folder


def _compiled_copies(source: Path) -> list[Path]:
    return [file for file in source.parent.glob("__pycache__/*") if file.name.startswith(f"{source.stem}.")]


def _mounts_over(paths: Iterable[Path]) -> list[str]:
    """The options that cover each folder with an empty one, and each file with /dev/null."""
    words: list[str] = []
    covered: list[Path] = []
    for path in sorted({Path(os.path.realpath(path)) for path in paths}):
        if path.exists() and not _is_under_any(path, covered):
            covered.append(path)
            words += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
    return words


def _is_under_any(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
