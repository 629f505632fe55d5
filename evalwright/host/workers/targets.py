"""The names by which specs give a Python function."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.host.project import Project


def _check_target(target: str) -> str:
    if not re.fullmatch(r"([\w.]+|[^:\0]+\.py):[\w.]+", target):
        raise Refusal(f'should be "module:function" or "path/file.py:function", got {quote(target)}')
    return target


Target = Annotated[str, AfterValidator(_check_target)]
"""The name of a Python function: `module:function` or `path/file.py:function`."""


def target_file(project: Project, target: str) -> list[str]:
    """The project file that defines a target, if there is one. It always counts as a source."""
    module = target.partition(":")[0]
    if module.endswith(".py"):
        return [str(project.file(module).relative_to(project.root))]
    stem = module.replace(".", "/")
    for path in (f"{stem}/__init__.py", f"{stem}.py", f"src/{stem}/__init__.py", f"src/{stem}.py"):
        if os.path.isfile(project.root / path):
            return [path]
    return []
