"""Paths inside a workspace, and patterns over them."""

import fnmatch
import posixpath
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator

from evalwright.core.errors import Refusal
from evalwright.core.text import quote

_MAX_PATH_CHARS = 1000
_MAX_NAME_BYTES = 255


def _check_place(path: str) -> str:
    parts = path.split("/")
    if not path.strip() or "\0" in path or path.startswith("/") or ".." in parts:
        raise Refusal(f"{quote(path)} should be a relative path without '..'")
    if len(path) > _MAX_PATH_CHARS or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        raise Refusal(f"{quote(path)} is too long for a path")
    return posixpath.normpath(path)


def _check_path(path: str) -> str:
    normal = _check_place(path)
    if normal == ".":
        raise Refusal(f"{quote(path)} should name something inside the folder")
    return normal


def _check_pattern(pattern: str) -> str:
    normal = _check_path(pattern)
    # Normalising drops a leading "./", which anchors a pattern at the root.
    return f"./{normal}" if pattern.startswith("./") else normal


Place = Annotated[str, AfterValidator(_check_place)]
"""A relative path, which may be the folder itself."""
InnerPath = Annotated[str, AfterValidator(_check_path)]
"""A relative path to something inside the folder."""
PathPattern = Annotated[str, AfterValidator(_check_pattern)]
"""A pattern for `covered`."""


def within(path: str, folder: str) -> bool:
    """Whether a path is this folder, or lies inside it."""
    return folder in (".", path) or path.startswith(f"{folder}/")


def covered(path: str, patterns: Iterable[str]) -> bool:
    """Whether any of the patterns matches the path, or a folder that holds it.

    As in .gitignore, a pattern without a slash matches at any depth, and `**` matches any number of folders. Unlike
    there, `!`, `#`, spaces and backslashes are plain characters, `[^a]` is no negation, and `a/**` covers `a` itself.
    """
    # pathspec would give saved patterns another meaning. Its regular expressions also backtrack: `*a*a*a*a*b` takes
    # seconds on one long name, and agents choose the names. This takes at most one fnmatch for each part and segment.
    parts = path.split("/")
    return any(_matches_prefix(parts, _segments(pattern)) for pattern in patterns)


def _segments(pattern: str) -> list[str]:
    """A pattern's segments, counted from the root."""
    if "/" not in pattern:
        return ["**", pattern]
    return pattern.removeprefix("./").split("/")


def _matches_prefix(parts: Sequence[str], segments: Sequence[str]) -> bool:
    """Whether a pattern's segments match the first parts of a path, or all of them."""
    # Every number of parts that the segments so far can have matched.
    lengths = {0}
    for segment in segments:
        if segment == "**":
            lengths = set(range(min(lengths), len(parts) + 1))
        else:
            next_parts = lengths - {len(parts)}
            lengths = {index + 1 for index in next_parts if fnmatch.fnmatchcase(parts[index], segment)}
        if not lengths:
            return False
    return True
