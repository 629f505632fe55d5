"""What callers may make this process do. Over stdio, anything; over HTTP, what the operator allowed at start-up."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from evalwright.core.errors import Refusal

# Programs need these to start and to reach the network, so a restricted process keeps them, as it does LC_*.
_SYSTEM_VARIABLES = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "TZ",
    "TMPDIR",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
)


@dataclass
class _Permissions:
    restricted: bool = False
    processes: bool = True
    variables: frozenset[str] = frozenset()
    """The environment variables that specs may read, if restricted."""


_permissions = _Permissions()


def restrict(*, processes: bool, variables: Collection[str]) -> None:
    """Limit what callers may do, for the rest of this process's life.

    Other environment variables are removed, since libraries read keys by themselves.
    """
    _permissions.restricted = True
    _permissions.processes = processes
    _permissions.variables = frozenset(variables)
    for name in list(os.environ):
        if name not in variables and name not in _SYSTEM_VARIABLES and not name.startswith("LC_"):
            del os.environ[name]


def restricted() -> bool:
    return _permissions.restricted


def allowed_variables() -> frozenset[str] | None:
    """The environment variables that specs may read, or None if they may read any."""
    return _permissions.variables if _permissions.restricted else None


def allows_processes() -> bool:
    return _permissions.processes


def check_process() -> None:
    """Refuse unless starting a process is allowed."""
    if not _permissions.processes:
        raise Refusal(
            "this would start a process on the server, which its operator has not allowed (--allow-processes)"
        )


def check_variables(names: Iterable[str]) -> None:
    """Refuse unless reading each of these environment variables is allowed."""
    if not _permissions.restricted:
        return
    for name in names:
        if name not in _permissions.variables:
            raise Refusal(f"the server's operator has not allowed the environment variable {name} (--allow-env)")
