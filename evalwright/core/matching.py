"""Matching JSON against a wanted value, in which objects with $-keys are matchers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evalwright.core import jsontext, patterns
from evalwright.core.errors import Refusal, located, some, suggest
from evalwright.core.text import SHORTEST_QUOTE_CHARS, clip, quote

MATCHERS = ("$any", "$one_of", "$optional", "$absent", "$regex", "$loose", "$literal")
_FLAGS = ("$any", "$optional", "$absent")
_AS_DATA = 'If it is data, wrap the object in {"$literal": ...}.'
_IGNORED_WHEN_LOOSE = re.compile(r"[ ,./_*^-]")
ABSENT: Any = object()
"""Stands for the value of a key that an object does not have."""

_KEY_CHARS = 40
_PATTERN_CHARS = 60
_SHOWN_CHOICES = 4
_CONTEXT_CHARS = 10
_MAX_SHARED_CHARS = SHORTEST_QUOTE_CHARS - 4
"""If two texts start alike for longer than this, the shortest quote of them might not show a difference."""

Path = tuple[str | int, ...]
"""The keys and list positions that lead to a place in a value."""


@dataclass(frozen=True, slots=True)
class Mismatch:
    """One place where a value is not as wanted."""

    path: Path
    wanted: Any
    got: Any
    literal: bool = False
    """Whether `wanted` lies inside $literal, and so is data even if it looks like a matcher."""

    @property
    def key(self) -> str:
        """The path as text, such as flights[1].date. It is empty for the value as a whole."""
        parts = (f"[{part}]" if isinstance(part, int) else f".{clip(part, _KEY_CHARS)}" for part in self.path)
        return "".join(parts).removeprefix(".")

    @property
    def general_key(self) -> str:
        """The key without list positions, which differ from test to test."""
        return ".".join(clip(part, _KEY_CHARS) for part in self.path if isinstance(part, str))

    def sides(self) -> tuple[str, str]:
        """What was wanted and what came, short enough for a reason."""
        if isinstance(self.wanted, str) and isinstance(self.got, str):
            shared = _shared_length(self.wanted, self.got)
            if shared > _MAX_SHARED_CHARS:
                # Start near the first difference, which a clip would otherwise hide.
                start = shared - _CONTEXT_CHARS
                return quote("…" + self.wanted[start:]), quote("…" + self.got[start:])
        wanted = _describe(self.wanted, self.literal)
        got = "no such key" if self.got is ABSENT else quote(self.got)
        if isinstance(self.wanted, list) and isinstance(self.got, list):
            return f"{wanted} (length {len(self.wanted)})", f"{got} (length {len(self.got)})"
        return wanted, got


def _shared_length(left: str, right: str) -> int:
    """How many characters two texts have in common at their start."""
    for index, (left_char, right_char) in enumerate(zip(left, right, strict=False)):
        if left_char != right_char:
            return index
    return min(len(left), len(right))


def check(wanted: Any) -> None:
    """Refuse a malformed matcher, wherever it is in the value."""
    jsontext.check_value(wanted)
    _check(wanted, under_key=False)


def matches(wanted: Any, got: Any, *, subset: bool) -> bool:
    """Whether a value is as wanted.

    With `subset`, objects at any depth may have further keys. Lists always match item by item.
    A pattern can take up to its time limit and then raises a Refusal, so call this from a thread.
    """
    return next(mismatches(wanted, got, subset=subset), None) is None


def mismatches(wanted: Any, got: Any, *, subset: bool) -> Iterator[Mismatch]:
    """Every place where a value is not as wanted. See `matches`."""
    return _compare(wanted, got, path=(), subset=subset, literal=False)


def is_matcher(value: Any) -> bool:
    """Whether a wanted value is a matcher, as opposed to data."""
    return isinstance(value, dict) and any(key.startswith("$") for key in value)


def _check(wanted: Any, *, under_key: bool) -> None:
    """Check the matchers in a value. `under_key` says that it is the value of an object's key, and so may be absent."""
    if is_matcher(wanted):
        _check_matcher(wanted, under_key=under_key)
    elif isinstance(wanted, dict):
        for key, item in wanted.items():
            with located(clip(key, _KEY_CHARS)):
                _check(item, under_key=True)
    elif isinstance(wanted, list):
        for index, item in enumerate(wanted):
            with located(f"item {index}"):
                _check(item, under_key=False)


def _check_matcher(matcher: dict[str, Any], *, under_key: bool) -> None:
    for key, value in matcher.items():
        _check_matcher_key(key, value, under_key=under_key)
    # Only $optional goes with another matcher, and with $absent it would say nothing.
    if len(matcher.keys() - {"$optional"}) > 1 or {"$optional", "$absent"} <= matcher.keys():
        raise Refusal(f"{' and '.join(matcher)} cannot be combined; for alternatives use $one_of")
    if "$regex" in matcher:
        patterns.compiled(matcher["$regex"])
    if "$loose" in matcher and not isinstance(matcher["$loose"], str):
        raise Refusal(f"$loose takes text, got {quote(matcher['$loose'])}")
    if "$one_of" in matcher:
        choices = matcher["$one_of"]
        if not isinstance(choices, list) or not choices:
            raise Refusal(f"$one_of takes a list of at least one choice, got {quote(choices)}")
        for index, choice in enumerate(choices):
            with located(f"choice {index}"):
                _check(choice, under_key=under_key)


def _check_matcher_key(key: str, value: Any, *, under_key: bool) -> None:
    if not key.startswith("$"):
        raise Refusal(f"a matcher cannot have the plain key {quote(key)} beside it. {_AS_DATA}")
    if key not in MATCHERS:
        raise Refusal(f"unknown matcher {quote(key)}. {suggest(key, MATCHERS)} {_AS_DATA}")
    if key in _FLAGS and value is not True:
        raise Refusal(f"{key} takes only true, got {quote(value)}")
    if key in ("$optional", "$absent") and not under_key:
        raise Refusal(f"{key} fits only the value of an object's key")


def _compare(wanted: Any, got: Any, path: Path, *, subset: bool, literal: bool) -> Iterator[Mismatch]:
    if not literal and is_matcher(wanted):
        yield from _apply_matcher(wanted, got, path, subset=subset)
    elif isinstance(wanted, dict) and isinstance(got, dict):
        for key, item in wanted.items():
            yield from _compare(item, got.get(key, ABSENT), (*path, key), subset=subset, literal=literal)
        if not subset:
            for key, item in got.items():
                if key not in wanted:
                    yield Mismatch((*path, key), wanted=ABSENT, got=item)
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        for index, item in enumerate(wanted):
            yield from _compare(item, got[index], (*path, index), subset=subset, literal=literal)
    elif not jsontext.same(wanted, got):
        yield Mismatch(path, wanted, got, literal=literal)


def _apply_matcher(matcher: dict[str, Any], got: Any, path: Path, *, subset: bool) -> Iterator[Mismatch]:
    if got is ABSENT and matcher.keys() & {"$optional", "$absent"}:
        return
    if "$literal" in matcher:
        yield from _compare(matcher["$literal"], got, path, subset=False, literal=True)
    elif len(matcher.get("$one_of", ())) == 1:
        # With one choice, a mismatch can point to the very place inside it.
        yield from _compare(matcher["$one_of"][0], got, path, subset=subset, literal=False)
    elif not _accepts(matcher, got, subset=subset):
        yield Mismatch(path, matcher, got)


def _accepts(matcher: dict[str, Any], got: Any, *, subset: bool) -> bool:
    if "$one_of" in matcher:
        return any(matches(choice, got, subset=subset) for choice in matcher["$one_of"])
    if "$regex" in matcher:
        return isinstance(got, str) and patterns.find(patterns.compiled(matcher["$regex"]), got) is not None
    if "$loose" in matcher:
        return isinstance(got, str) and _loosened(got) == _loosened(matcher["$loose"])
    # What is left is $any, $absent, or $optional alone.
    return got is not ABSENT and "$absent" not in matcher


def _loosened(text: str) -> str:
    """Text as $loose compares it: without case, spaces or common punctuation, and with one kind of quote."""
    return _IGNORED_WHEN_LOOSE.sub("", text).lower().replace("'", '"')


def _describe(wanted: Any, literal: bool = False) -> str:
    """A wanted value or a matcher, in words for a reason."""
    if wanted is ABSENT:
        return "absent"
    if literal or not is_matcher(wanted):
        return quote(wanted)
    if "$one_of" in wanted:
        text = f"one of {some(map(_describe, wanted['$one_of']), _SHOWN_CHOICES)}"
    elif "$regex" in wanted:
        text = f"matching /{clip(wanted['$regex'], _PATTERN_CHARS)}/"
    elif "$loose" in wanted:
        text = f"like {quote(wanted['$loose'])}"
    elif "$literal" in wanted:
        text = quote(wanted["$literal"])
    else:
        text = "absent" if "$absent" in wanted else "present"
    return f"{text} or absent" if "$optional" in wanted else text
