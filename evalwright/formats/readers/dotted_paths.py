"""Dotted paths into a record or a document, such as `answers.0.text`."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from evalwright.core.errors import Refusal, suggest
from evalwright.core.spec import decoded
from evalwright.core.text import count, quote
from evalwright.formats.readers.columns import folded


class Missing(NamedTuple):
    """The result of a path that leads nowhere."""

    hint: str


def follow(value: Any, path: str) -> Any:
    """The value at a dotted path, or a `Missing`. A key may itself hold dots."""
    parts = path.split(".")
    while parts:
        if isinstance(value, str):
            with suppress(Refusal):
                value = decoded(value)
        if isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", parts[0]):
            index = int(parts.pop(0))
            if not -len(value) <= index < len(value):
                return Missing(f"The list has {count(len(value), 'item')}.")
            value = value[index]
        elif isinstance(value, dict):
            match = _longest_key(value, parts)
            if match is None:
                return Missing(suggest(parts[0], value, label="Fields"))
            key, length = match
            value = value[key]
            parts = parts[length:]
        else:
            return Missing(f"{quote(value)} has no field {quote(parts[0])}.")
    return value


def _longest_key(value: dict[str, Any], parts: list[str]) -> tuple[str, int] | None:
    """The key that the path starts with, as spelled or else ignoring case and spaces, and how many parts it takes."""
    prefixes = [(".".join(parts[:length]), length) for length in range(len(parts), 0, -1)]
    for prefix, length in prefixes:
        if prefix in value:
            return prefix, length
    spellings = {folded(key): key for key in value}
    for prefix, length in prefixes:
        if folded(prefix) in spellings:
            return spellings[folded(prefix)], length
    return None
