"""How other processes find a running viewer, so that their replies can give the address of a run.

A viewer keeps its address in a locked file in the scratch folder. The system drops the lock when the viewer dies.
The token is no part of that address, since replies end up in logs and at model providers. The browser keeps it.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlencode

from evalwright.engine.execute import leases
from evalwright.host import trust
from evalwright.host.project import Project

_SUFFIX = ".viewer"


@contextmanager
def announced(project: Project, address: str) -> Iterator[None]:
    """Let other processes find the viewer at this address, until the block ends."""
    path = project.scratch / f"{secrets.token_hex(8)}{_SUFFIX}"
    # It gets its name once it is locked, since a reader removes a file that is not.
    new_path = path.with_suffix(".new")
    with ExitStack() as stack:
        # A viewer that cannot be found still serves.
        with suppress(OSError):
            project.scratch.mkdir(exist_ok=True)
            file = stack.enter_context(new_path.open("xb", buffering=0))
            leases.lock(file, blocking=True)
            file.write(address.encode())
            new_path.rename(path)
            stack.callback(path.unlink, missing_ok=True)
        yield


def address_of(project: Project, route: Mapping[str, str | None]) -> str | None:
    """The address of a page of the project's viewer, or None if none is running.

    A caller over HTTP never gets one, since it works only on this machine.
    """
    values = {name: value for name, value in route.items() if value}
    if not values or trust.restricted():
        return None
    with suppress(OSError):
        for path in project.scratch.iterdir():
            if path.suffix == _SUFFIX and leases.is_locked(path):
                return f"{path.read_text()}#{urlencode(values)}"
    return None
