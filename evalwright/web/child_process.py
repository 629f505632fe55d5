"""Doing heavy work in a child process, so that the viewer's own stays free to answer."""

import json
import sys
from typing import Any

import anyio


async def output_of(module: str, *arguments: Any) -> bytes:
    """What a module writes when it is run with these arguments as JSON on its stdin. A failure is an OSError."""
    # Either flag keeps the project's own modules off the path.
    command = [sys.executable, "-I" if sys.flags.isolated else "-P", "-m", module]
    # In a session of its own, Ctrl-C reaches only the viewer, which then ends it.
    child = await anyio.run_process(command, input=json.dumps(arguments).encode(), check=False, start_new_session=True)
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(last_line or f"its process ended with status {child.returncode}")
    return child.stdout
