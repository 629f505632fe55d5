"""Who owns a run.

The owner holds a file lock, which the system drops the moment it dies, and renews a deadline in the
store, which catches an owner that is alive but frozen. A deadline alone would have to choose between
noticing a death late and calling a busy owner dead.

The owner also sets its lock file's modification time to the deadline, since another process may keep it from writing
to the store.
"""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import anyio

from evalwright.core.notices import Notice
from evalwright.engine.execute import stop_reasons
from evalwright.host.project import Project
from evalwright.storage import run_owners, runs
from evalwright.storage.database import Database, StoreError
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

LEASE_S = 90.0
"""How long an owner may go without renewing before it counts as frozen."""
RENEW_S = 10.0
_NONCE = secrets.token_hex(4)
_DETACHED = "detached-"
"""The prefix of the owner ids that are handed to a background process."""


def _this_process() -> str:
    """The prefix of this process's owner ids. The pid alone would not do: a container's is the same at every start."""
    return f"{os.getpid()}-{_NONCE}-"


def _lock_path(project: Project, owner: str | None) -> Path:
    return project.scratch / f"{owner}.lock"


def lock(file: BinaryIO, *, blocking: bool) -> bool:
    """Lock an open file until it is closed. False means that someone else holds the lock.

    `FileLock` would not do: it creates the file that it checks, and its soft fallback outlives a killed owner.
    """
    # The import takes some 50 ms, which only a command that meets an active run should pay.
    from filelock import lock_descriptor

    return lock_descriptor(file.fileno(), blocking=blocking)


class Lease:
    """This process's claim on one run, held from its creation until `release`."""

    def __init__(self, project: Project, *, detached: bool = False) -> None:
        self.owner = (_DETACHED if detached else _this_process()) + secrets.token_hex(8)
        self._path = _lock_path(project, self.owner)
        try:
            project.scratch.mkdir(exist_ok=True)
            self._file = self._path.open("wb")
            lock(self._file, blocking=True)
        except OSError as error:
            raise StoreError(f"cannot lock {self._path}: {error.strerror}") from None

    @classmethod
    def inherited(cls, project: Project, owner: str, descriptor: int) -> Self:
        """The lease whose lock file this process was started with."""
        lease = cls.__new__(cls)
        lease.owner = owner
        lease._path = _lock_path(project, owner)
        os.set_inheritable(descriptor, False)
        lease._file = os.fdopen(descriptor, "wb")
        return lease

    @property
    def descriptor(self) -> int:
        """That of the lock file. The lock lasts while any process has it open."""
        return self._file.fileno()

    @property
    def deadline(self) -> float:
        """When the lease would lapse, if it were renewed now."""
        return time.time() + LEASE_S

    async def keep_alive(self) -> None:
        """Renew the lock file's deadline at intervals, until this is cancelled or the lease is released."""
        while True:
            await anyio.sleep(RENEW_S)
            if self._file.closed:
                return
            # If this fails, the deadline in the store still counts.
            with suppress(OSError):
                os.utime(self._file.fileno(), (time.time(), self.deadline))

    def hand_over(self, pid: int) -> None:
        """Leave the lease to the process that has inherited it. `release` does nothing after this."""
        self._file.write(str(pid).encode())
        self._file.close()

    def release(self) -> None:
        if not self._file.closed:
            self._path.unlink(missing_ok=True)
            self._file.close()


class Claims:
    """The runs that one transaction has claimed, each with its lease."""

    def __init__(self, project: Project, *, detached: bool) -> None:
        self._project = project
        self._detached = detached
        self.held: list[tuple[Run, Lease]] = []

    async def add(self, tx: Tx, run: Run) -> None:
        current = await runs.get(tx, run.ref)
        lease = Lease(self._project, detached=self._detached)
        self.held.append((current, lease))
        await run_owners.claim(tx, current, lease.owner, lease.deadline)

    async def read_again(self, db: Database) -> None:
        """Take the runs as they are stored, since a long write may have given them other ids."""
        with anyio.CancelScope(shield=True):
            async with db.read() as tx:
                self.held = [(await runs.get(tx, run.ref), lease) for run, lease in self.held]

    def release(self) -> None:
        for _, lease in self.held:
            lease.release()
        self.held = []


def is_detached(run: Run) -> bool:
    """Whether a background process owns the run."""
    return (run.owner or "").startswith(_DETACHED)


def background_pid(project: Project, run: Run) -> int | None:
    """The id of the process that the run's lease was handed to, if it was."""
    with suppress(OSError, ValueError):
        return int(_lock_path(project, run.owner).read_text())
    return None


def abandoned(project: Project, run: Run) -> Notice | None:
    """Why an active run has no live owner, or None if it has one. A dead owner's lock file is removed."""
    path = _lock_path(project, run.owner)
    if is_locked(path):
        lapsed = max(run.lease_until or 0, _file_deadline(path)) < time.time()
        return stop_reasons.OWNER_FROZEN if lapsed else None
    if (run.owner or "").startswith(_this_process()):
        # This process is alive, so it let go of the run without being able to record its end.
        return stop_reasons.STORE_UNWRITABLE
    return stop_reasons.OWNER_DIED


def _file_deadline(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


def is_locked(path: Path) -> bool:
    """Whether a process holds this lock file. One that nobody holds is removed."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if not lock(file, blocking=False):
            return True
        path.unlink()
    return False
