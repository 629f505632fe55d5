"""The kinds of backend, by name."""

from typing import Any

from evalwright.core.errors import located
from evalwright.core.spec import parse_tagged
from evalwright.engine.backends.base import Backend
from evalwright.engine.backends.evalhub.backend import EvalHubBackend
from evalwright.engine.backends.harbor.backend import HarborBackend

BACKENDS: dict[str, type[Backend]] = {
    "harbor": HarborBackend,
    "evalhub": EvalHubBackend,
}


def parse_backend(data: Any) -> Backend:
    with located("backend"):
        return parse_tagged(data, "kind", BACKENDS)
