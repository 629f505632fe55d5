"""How other processes find a running viewer, so that their replies can give the address of a run.

A viewer keeps its address in a locked file in the scratch folder. The system drops the lock when the viewer dies.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlencode

from evalwright.engine.execute import leases
from evalwright.host import trust
from evalwright.host.project import Project

_SUFFIX = ".viewer"
_OWNER_ONLY = 0o600


@contextmanager
def announced(project: Project, address: str) -> Iterator[None]:
    """Let other processes find the viewer at this address, which ends in its token, until the block ends."""
    path = project.scratch / f"{secrets.token_hex(8)}{_SUFFIX}"
    # It gets its name once it is locked, since a reader removes a file that is not.
    new_path = path.with_suffix(".new")
    with ExitStack() as stack:
        # A viewer that cannot be found still serves.
        with suppress(OSError):
            project.scratch.mkdir(exist_ok=True)
            file = stack.enter_context(open(new_path, "xb", buffering=0, opener=_open_privately))
            leases.lock(file, blocking=True)
            file.write(address.encode())
            new_path.rename(path)
            stack.callback(path.unlink, missing_ok=True)
        yield


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, _OWNER_ONLY)


def address_of(project: Project, route: Mapping[str, str | None]) -> str | None:
    """The address of a page of the project's viewer, or None if none is running.

    A caller over HTTP never gets one. It holds the token, which opens every transcript and signs labels as a person.
    """
    values = {name: value for name, value in route.items() if value}
    if not values or trust.restricted():
        return None
    with suppress(OSError):
        for path in project.scratch.iterdir():
            if path.suffix == _SUFFIX and leases.is_locked(path):
                return f"{path.read_text()}&{urlencode(values)}"
    return None
