"""What differs between two agents: their specs, field by field, and their source files."""

import difflib
from collections.abc import Iterator
from typing import Any

from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import digest

_MAX_LINES = 5_000
_HEADER_LINES = 2


def changed_fields(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The fields in which two specs differ, as (dotted path, before, after). None stands for a field that is not set.

    Lists of one length are compared item by item, and others as a whole.
    """
    if digest(before) == digest(after):
        return
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before = dict(enumerate(before))
        after = dict(enumerate(after))
    if not (isinstance(before, dict) and isinstance(after, dict)):
        yield path, before, after
        return
    for key, value in (before | after).items():
        # The files of a flow's parts are compared by content instead.
        if key == "sources" and path.startswith("parts.") and isinstance(value, dict):
            continue
        inner_path = f"{path}.{key}" if path else str(key)
        yield from changed_fields(before.get(key), after.get(key), inner_path)


def files_of(spec: dict[str, Any], sources: Sources) -> dict[str, str]:
    """The content hashes of an agent's source files by path, those of a flow's parts included."""
    files = dict(sources.files)
    for part in spec.get("parts", {}).values():
        files |= files_of(part["spec"], Sources.model_validate(part.get("sources", {})))
    return files


def text_diff(before: str, after: str) -> str:
    """A unified diff without its header, or a note in brackets that says why there is none."""
    if "\0" in before or "\0" in after:
        return "(not text)"
    old_lines = before.splitlines()
    new_lines = after.splitlines()
    if max(len(old_lines), len(new_lines)) > _MAX_LINES:
        return f"(too long to compare: {len(old_lines):,} lines, then {len(new_lines):,})"
    diff = list(difflib.unified_diff(old_lines, new_lines, n=1, lineterm=""))
    return "\n".join(diff[_HEADER_LINES:]) or "(no line differs)"
