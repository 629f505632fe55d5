"""Paths inside a workspace, and patterns over them."""

import fnmatch
import posixpath
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator

from evalwright.core.errors import Refusal
from evalwright.core.text import quote


def _check_place(path: str) -> str:
    parts = path.split("/")
    if not path.strip() or "\0" in path or path.startswith("/") or ".." in parts:
        raise Refusal(f"{quote(path)} should be a relative path without '..'")
    if len(path) > 1000 or any(len(part.encode()) > 255 for part in parts):
        raise Refusal(f"{quote(path)} is too long for a path")
    return posixpath.normpath(path)


def _check_path(path: str) -> str:
    if (normal := _check_place(path)) == ".":
        raise Refusal(f"{quote(path)} should name something inside the folder")
    return normal


def _check_pattern(pattern: str) -> str:
    normal = _check_path(pattern)
    return f"./{normal}" if pattern.startswith("./") else normal


Place = Annotated[str, AfterValidator(_check_place)]
"""A relative path, which may be the folder itself."""
InnerPath = Annotated[str, AfterValidator(_check_path)]
PathPattern = Annotated[str, AfterValidator(_check_pattern)]


def within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def covered(path: str, patterns: Iterable[str]) -> bool:
    """As in .gitignore: a pattern without a slash matches at any depth, and a folder covers all that is in it."""
    parts = path.split("/")
    return any(
        _starts(parts, pattern.removeprefix("./").split("/") if "/" in pattern else ["**", pattern])
        for pattern in patterns
    )


def _starts(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    reached = {0}
    for piece in pattern:
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatch.fnmatchcase(parts[at], piece)}
        if not reached:
            return False
    return True
