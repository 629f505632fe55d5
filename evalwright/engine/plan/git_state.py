"""Reading the state of the project's git repository, for a run to record."""

import subprocess

import anyio

from evalwright.core.settings import GitState
from evalwright.host import trust
from evalwright.host.project import Project

_TIMEOUT_S = 5
# It takes no lock that the user's own git could meet, and starts no daemon.
_STATUS = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain=v2", "--branch")
_NO_VALUE = ("(initial)", "(detached)")


async def read(project: Project) -> GitState | None:
    """None if the project is in no repository, or if git is missing, is not allowed, fails or takes too long."""
    in_repository = any((folder / ".git").exists() for folder in (project.root, *project.root.parents))
    if not in_repository or not trust.allows_processes():
        return None
    command = [*_STATUS, "--no-ahead-behind", "--untracked-files=normal", "--", ":/", *_excluding_store(project)]
    with anyio.move_on_after(_TIMEOUT_S):
        try:
            done = await anyio.run_process(command, cwd=project.root, stdin=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            return None
        return _parse(done.stdout.decode(errors="replace"))
    return None


def _excluding_store(project: Project) -> list[str]:
    """The pathspecs that keep a store outside .evalwright from making the tree dirty."""
    paths = [*project.store_files, project.scratch, project.logs]
    inside = [path.relative_to(project.root) for path in paths if path.is_relative_to(project.root)]
    return [f":(exclude,literal){path}" for path in inside]


def _parse(status: str) -> GitState:
    """Read the headers, such as `# branch.head main`. Every other line is a changed or untracked path."""
    state = GitState()
    for line in status.splitlines():
        name, _, value = line.removeprefix("# ").partition(" ")
        if not line.startswith("# "):
            state.dirty = True
        elif name == "branch.oid" and value not in _NO_VALUE:
            state.commit = value
        elif name == "branch.head" and value not in _NO_VALUE:
            state.branch = value
    return state
