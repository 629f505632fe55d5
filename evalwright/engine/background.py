"""Handing detached runs to a background process, which `background_main` is.

The caller plans and claims the runs as it does any other. The background process inherits the open lock files of
their leases, so there is no moment at which a run has no owner. It inherits the environment too, and reads all else
from a pipe, so no secret is written to disk or shown in a command line.
"""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from anyio import to_thread

from evalwright.engine.execute import leases
from evalwright.engine.execute.leases import Lease
from evalwright.engine.temporal.options import TemporalOptions
from evalwright.host import cleanup, trust
from evalwright.host.project import Project
from evalwright.storage.runs import Run

_MAIN_MODULE = "evalwright.engine.background_main"
# The launcher starts its arguments in a new session, with their output on its stderr, prints their pid and exits.
# They are then in neither the caller's process group nor its tree, and clients kill both.
_LAUNCHER = """
import os, sys
output_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
print(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=output_to_stderr, setsid=True))
"""


class Claim(NamedTuple):
    """A run's id, and the lease that is handed over with it."""

    ref: str
    owner: str
    descriptor: int


@dataclass(frozen=True)
class Handover:
    """What a background process reads from its stdin."""

    project: Project
    claims: list[Claim]
    temporal: TemporalOptions | None
    allowed_variables: frozenset[str] | None
    """Those that specs may read, if the caller is restricted."""


def log_path(project: Project, ref: str) -> Path:
    return project.logs / f"{ref}.log"


def pid_of(project: Project, run: Run) -> int | None:
    """The id of the background process that is driving a run, or None if there is none."""
    return leases.background_pid(project, run) if run.active else None


async def hand_over(project: Project, claimed: Sequence[tuple[Run, Lease]], temporal: TemporalOptions | None) -> None:
    """Start one background process for these runs, and give it their leases. It raises `OSError` if it cannot."""
    claims = [Claim(run.ref, lease.owner, lease.descriptor) for run, lease in claimed]
    handover = Handover(project, claims, temporal, trust.allowed_variables())
    project.logs.mkdir(exist_ok=True)
    for claim in claims:
        log_path(project, claim.ref).touch()
    launcher = _start_launcher(claims, log_path(project, claims[0].ref))
    output, _ = await to_thread.run_sync(launcher.communicate, pickle.dumps(handover))
    if launcher.returncode:
        raise ChildProcessError(f"its launcher exited with {launcher.returncode}")
    for _, lease in claimed:
        lease.hand_over(int(output))


def _start_launcher(claims: Sequence[Claim], log: Path) -> "subprocess.Popen[bytes]":
    # Either flag keeps the project's own modules off the path.
    path_flag = "-I" if sys.flags.isolated else "-P"
    main = [sys.executable, path_flag, "-m", _MAIN_MODULE, *(claim.ref for claim in claims)]
    # Another run may be starting a child just now, and whatever inherits that child's mark is killed with it.
    with log.open("ab") as stderr, cleanup.marking(None) as set_mark:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, *main],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            pass_fds=[claim.descriptor for claim in claims],
            start_new_session=True,
            preexec_fn=set_mark,
        )
