"""Shortening text for a reader who pays by the token."""

import json
import re
from typing import Any

from evalwright.core.jsontext import dumps

QUOTE_CHARS = 60
SHORTEST_QUOTE_CHARS = 24
_QUOTED = re.compile(r'(?<=\s)"(?:[^"\\\x00-\x1f]|\\["\\nrtbf])*"(?=,|\s|$)')


def clip(text: str, limit: int) -> str:
    """The start of the text, with the number of characters that were cut."""
    cut = len(text) - limit
    return text if cut <= 8 else f"{text[:limit]}…(+{cut})"


def tail(text: str, limit: int) -> str:
    """The end of the text, with the number of characters that were cut."""
    cut = len(text) - limit
    return text if cut <= 8 else f"(+{cut})…{text[cut:]}"


def quote(value: Any, limit: int = QUOTE_CHARS) -> str:
    """A value on one line, as JSON, short enough for a reason."""
    return dumps(clip(value, limit)) if isinstance(value, str) else clip(dumps(value), limit)


def tighten(reason: str, limit: int) -> str:
    """A reason with each of its quotes clipped further, so that what was wanted and what came both stay."""

    def shorter(match: re.Match[str]) -> str:
        text = json.loads(match[0])
        if end := re.fullmatch(r"\(\+(\d{1,12})\)…(.*)", text, re.DOTALL):
            cut = len(end[2]) - limit
            return dumps(f"(+{int(end[1]) + cut})…{end[2][cut:]}") if cut > 0 else match[0]
        if start := re.fullmatch(r"(.*)…\(\+(\d{1,12})\)", text, re.DOTALL):
            cut = len(start[1]) - limit
            return dumps(f"{start[1][:limit]}…(+{int(start[2]) + cut})") if cut > 0 else match[0]
        return dumps(clip(text, limit))

    return _QUOTED.sub(shorter, reason)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
