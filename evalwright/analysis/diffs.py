"""What differs between two agents: their specs, field by field, and their source files."""

import difflib
from collections.abc import Iterator
from typing import Any

from evalwright.core.jsontext import digest
from evalwright.core.sources import Sources

_MAX_LINES = 5_000


def changed_fields(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """None stands for a field that is not set."""
    if digest(before) == digest(after):
        return
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if not (isinstance(before, dict) and isinstance(after, dict)):
        yield path, before, after
        return
    for key in before | after:
        # The files of a flow's parts are compared by content instead.
        if key != "sources" or not path.startswith("parts.") or not isinstance((before | after)[key], dict):
            yield from changed_fields(before.get(key), after.get(key), f"{path}.{key}" if path else str(key))


def files_of(spec: dict[str, Any], sources: Sources) -> dict[str, str]:
    """Hashes by path, those of a flow's parts included."""
    files = dict(sources.files)
    for part in spec.get("parts", {}).values():
        files |= files_of(part["spec"], Sources.model_validate(part.get("sources", {})))
    return files


def text_diff(before: str, after: str) -> str:
    """A unified diff without its header."""
    old, new = before.splitlines(), after.splitlines()
    if "\0" in before or "\0" in after:
        return "(not text)"
    if max(len(old), len(new)) > _MAX_LINES:
        return f"(too long to compare: {len(old):,} lines, then {len(new):,})"
    return "\n".join(list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]) or "(no line differs)"
