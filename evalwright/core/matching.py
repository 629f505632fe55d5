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
_ABSENT: Any = object()

Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Mismatch:
    """One place where a value is not as wanted."""

    path: Path
    wanted: Any
    got: Any
    literal: bool = False

    @property
    def key(self) -> str:
        """Such as flights[1].date. Empty for the value as a whole."""
        parts = (f"[{part}]" if isinstance(part, int) else f".{clip(part, 40)}" for part in self.path)
        return "".join(parts).removeprefix(".")

    @property
    def general_key(self) -> str:
        """The key without list positions, which differ from test to test."""
        return ".".join(clip(part, 40) for part in self.path if isinstance(part, str))

    def sides(self) -> tuple[str, str]:
        """What was wanted and what came, short enough for a reason."""
        if isinstance(self.wanted, str) and isinstance(self.got, str):
            pairs = enumerate(zip(self.wanted, self.got, strict=False))
            shared = next((n for n, (a, b) in pairs if a != b), min(len(self.wanted), len(self.got)))
            if shared > SHORTEST_QUOTE_CHARS - 4:
                # Start near the first difference, which a clip would otherwise hide.
                return quote("…" + self.wanted[shared - 10 :]), quote("…" + self.got[shared - 10 :])
        wanted = _describe(self.wanted, self.literal)
        got = "no such key" if self.got is _ABSENT else quote(self.got)
        if isinstance(self.wanted, list) and isinstance(self.got, list):
            return f"{wanted} (length {len(self.wanted)})", f"{got} (length {len(self.got)})"
        return wanted, got


def check(wanted: Any) -> None:
    """Refuse a malformed matcher, wherever it is in the value."""
    jsontext.check_value(wanted)
    _check(wanted, under_key=False)


def matches(wanted: Any, got: Any, *, subset: bool) -> bool:
    """With subset, objects at any depth may have further keys. Lists always match item by item.

    A pattern can take up to its time limit and then raises a Refusal, so call this from a thread.
    """
    return next(mismatches(wanted, got, subset=subset), None) is None


def mismatches(wanted: Any, got: Any, *, subset: bool) -> Iterator[Mismatch]:
    return _compare(wanted, got, (), subset, literal=False)


def _is_matcher(value: Any) -> bool:
    return isinstance(value, dict) and any(key.startswith("$") for key in value)


def _check(wanted: Any, *, under_key: bool) -> None:
    if _is_matcher(wanted):
        _check_matcher(wanted, under_key=under_key)
    elif isinstance(wanted, dict):
        for key, item in wanted.items():
            with located(clip(key, 40)):
                _check(item, under_key=True)
    elif isinstance(wanted, list):
        for index, item in enumerate(wanted):
            with located(f"item {index}"):
                _check(item, under_key=False)


def _check_matcher(matcher: dict[str, Any], *, under_key: bool) -> None:
    for key, value in matcher.items():
        if not key.startswith("$"):
            raise Refusal(f"a matcher cannot have the plain key {quote(key)} beside it. {_AS_DATA}")
        if key not in MATCHERS:
            raise Refusal(f"unknown matcher {quote(key)}. {suggest(key, MATCHERS)} {_AS_DATA}")
        if key in _FLAGS and value is not True:
            raise Refusal(f"{key} takes only true, got {quote(value)}")
        if key in ("$optional", "$absent") and not under_key:
            raise Refusal(f"{key} fits only the value of an object's key")
    if len(matcher.keys() - {"$optional"}) > 1 or {"$optional", "$absent"} <= matcher.keys():
        raise Refusal(f"{' and '.join(matcher)} cannot be combined; for alternatives use $one_of")
    if "$regex" in matcher:
        patterns.compiled(matcher["$regex"])
    if not isinstance(matcher.get("$loose", ""), str):
        raise Refusal(f"$loose takes text, got {quote(matcher['$loose'])}")
    if "$one_of" in matcher:
        if not isinstance(choices := matcher["$one_of"], list) or not choices:
            raise Refusal(f"$one_of takes a list of at least one choice, got {quote(choices)}")
        for index, choice in enumerate(choices):
            with located(f"choice {index}"):
                _check(choice, under_key=under_key)


def _compare(wanted: Any, got: Any, path: Path, subset: bool, *, literal: bool) -> Iterator[Mismatch]:
    if not literal and _is_matcher(wanted):
        yield from _apply(wanted, got, path, subset)
    elif isinstance(wanted, dict) and isinstance(got, dict):
        for key, item in wanted.items():
            yield from _compare(item, got.get(key, _ABSENT), (*path, key), subset, literal=literal)
        if not subset:
            yield from (Mismatch((*path, key), _ABSENT, item) for key, item in got.items() if key not in wanted)
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        for index, item in enumerate(wanted):
            yield from _compare(item, got[index], (*path, index), subset, literal=literal)
    elif not jsontext.same(wanted, got):
        yield Mismatch(path, wanted, got, literal)


def _apply(matcher: dict[str, Any], got: Any, path: Path, subset: bool) -> Iterator[Mismatch]:
    if got is _ABSENT and matcher.keys() & {"$optional", "$absent"}:
        return
    if "$literal" in matcher:
        yield from _compare(matcher["$literal"], got, path, False, literal=True)
    elif len(matcher.get("$one_of", ())) == 1:
        yield from _compare(matcher["$one_of"][0], got, path, subset, literal=False)
    elif not _accepts(matcher, got, subset):
        yield Mismatch(path, matcher, got)


def _accepts(matcher: dict[str, Any], got: Any, subset: bool) -> bool:
    if "$one_of" in matcher:
        return any(matches(choice, got, subset=subset) for choice in matcher["$one_of"])
    if "$regex" in matcher:
        return isinstance(got, str) and patterns.find(patterns.compiled(matcher["$regex"]), got) is not None
    if "$loose" in matcher:
        return isinstance(got, str) and _loosened(got) == _loosened(matcher["$loose"])
    return got is not _ABSENT and "$absent" not in matcher


def _loosened(text: str) -> str:
    return _IGNORED_WHEN_LOOSE.sub("", text).lower().replace("'", '"')


def _describe(wanted: Any, literal: bool = False) -> str:
    if wanted is _ABSENT:
        return "absent"
    if literal or not _is_matcher(wanted):
        return quote(wanted)
    if "$one_of" in wanted:
        text = f"one of {some(map(_describe, wanted['$one_of']), 4)}"
    elif "$regex" in wanted:
        text = f"matching /{clip(wanted['$regex'], 60)}/"
    elif "$loose" in wanted:
        text = f"like {quote(wanted['$loose'])}"
    elif "$literal" in wanted:
        text = quote(wanted["$literal"])
    else:
        text = "absent" if "$absent" in wanted else "present"
    return f"{text} or absent" if "$optional" in wanted else text
