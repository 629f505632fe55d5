"""Shortening text for a reader who pays by the token."""

import json
import re
from typing import Any

from evalwright.core.jsontext import dumps

QUOTE_CHARS = 60
SHORTEST_QUOTE_CHARS = 24
_MIN_PLACES = 3
_MAX_PLACES = 10
_MAX_OVERRUN = 8
"""Text that is only this much too long stays whole, since the mark of a cut would take as much room."""

# A JSON string that stands as a word of its own, as `quote` writes one.
_QUOTED = re.compile(r'(?<=\s)"(?:[^"\\\x00-\x1f]|\\["\\nrtbf])*"(?=,|\s|$)')
_FROM_CLIP = re.compile(r"(?P<kept>.*)…\(\+(?P<cut>\d{1,12})\)", re.DOTALL)
_FROM_TAIL = re.compile(r"\(\+(?P<cut>\d{1,12})\)…(?P<kept>.*)", re.DOTALL)


def clip(text: str, limit: int) -> str:
    """The start of the text, with the number of characters that were cut."""
    cut = len(text) - limit
    return text if cut <= _MAX_OVERRUN else f"{text[:limit]}…(+{cut})"


def tail(text: str, limit: int) -> str:
    """The end of the text, with the number of characters that were cut."""
    cut = len(text) - limit
    return text if cut <= _MAX_OVERRUN else after_cut(cut, text[cut:])


def after_cut(cut: int, rest: str) -> str:
    """The rest of a text, marked with how much was cut from its start."""
    return f"(+{cut})…{rest}"


def quote(value: Any, limit: int = QUOTE_CHARS) -> str:
    """A value on one line, as JSON, short enough for a reason."""
    return dumps(clip(value, limit)) if isinstance(value, str) else clip(dumps(value), limit)


def percent(share: float) -> str:
    """A share to a tenth of a percent. It reads as all or none only if it is, as in the viewer."""
    text = f"{share:.1%}"
    if 0 < share < 1:
        return {"100.0%": ">99.9%", "0.0%": "<0.1%"}.get(text, text)
    return text


def places_to_tell_apart(value: float, threshold: float) -> int:
    """How many decimal places a value needs so that it does not read as reaching a threshold which it misses."""
    for places in range(_MIN_PLACES, _MAX_PLACES):
        if round(value, places) < min(threshold, round(threshold, places)):
            return places
    return _MIN_PLACES


def tighten(reason: str, limit: int) -> str:
    """A reason with each of its quotes clipped further, so that what was wanted and what came both stay."""
    return _QUOTED.sub(lambda match: _tighten_quote(match[0], limit), reason)


def _tighten_quote(quoted: str, limit: int) -> str:
    """One JSON string, clipped. If it was cut before, it keeps the same end, and its mark counts both cuts."""
    text = json.loads(quoted)
    from_tail = _FROM_TAIL.fullmatch(text)
    earlier = from_tail or _FROM_CLIP.fullmatch(text)
    if earlier is None:
        return dumps(clip(text, limit))
    kept = earlier["kept"]
    cut = len(kept) - limit
    if cut <= 0:
        return quoted
    total_cut = int(earlier["cut"]) + cut
    return dumps(after_cut(total_cut, kept[cut:]) if from_tail else f"{kept[:limit]}…(+{total_cut})")


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 test" or "1,200 tests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
