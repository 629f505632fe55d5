"""Strict JSON: parsing, canonical text, content hashes and equality."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import from_json

from evalwright.core.errors import Refusal

MAX_DEPTH = 64
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_CONTAINERS = (dict, list)
_ALWAYS_SOUND = frozenset((str, int, bool, type(None)))
# A table for bytes.translate, which turns each byte into the base32 digit of its low five bits.
_BASE32_DIGITS = b"abcdefghijklmnopqrstuvwxyz234567" * 8
_ESCAPE = re.compile(
    r"\\ud[89ab]..\\ud[c-f].."  # a surrogate pair
    r"|(?P<lone_surrogate>\\ud[89a-f]..)"
    r"|\\.",  # any other, so that an escaped backslash is not taken for the start of one
    re.IGNORECASE,
)


def _encoder(quote_text: Callable[[str], str], *, sort_keys: bool) -> Callable[[Any, int], Iterable[str]]:
    """The encoder behind `json.dumps`, for compact JSON. `json.dumps` makes it anew each time, at twice the cost."""
    encoder: Callable[[Any, int], Iterable[str]] = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
        markers=None,
        default=json.JSONEncoder().default,
        encoder=quote_text,
        indent=None,
        key_separator=":",
        item_separator=",",
        sort_keys=sort_keys,
        skipkeys=False,
        allow_nan=True,
    )
    return encoder


_compact = _encoder(json.encoder.encode_basestring, sort_keys=False)
_canonical = _encoder(json.encoder.encode_basestring_ascii, sort_keys=True)


class Unquoted(str):
    """Text that was typed in YAML without quotes, and may have been meant as a value: a version 1.10, or a price."""

    value: float | bool | None


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of a JSON value with each of its texts changed, apart from the keys."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def loads(text: str | bytes, *, own_levels: int = 0) -> Any:
    """Parse JSON from outside. NaN and deep nesting are refused.

    `own_levels` are allowed beyond the limit, for a format of ours that wraps values which may be at it.
    """
    if isinstance(text, bytes):
        text = text.decode("utf-8-sig", "replace")
    if "\\ud" in text or "\\uD" in text:
        # Half an emoji, left by a cut at a token limit, cannot be stored as UTF-8.
        text = _ESCAPE.sub(lambda match: "\\ufffd" if match["lone_surrogate"] else match[0], text)
    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise Refusal(_TOO_DEEP if "recursion" in str(error) else f"not valid JSON ({error})") from None
    check_value(value, depth=-own_levels)
    return value


def check_value(value: Any, depth: int = 0) -> None:
    """Refuse a value that could not be stored and read back: one nested too deeply, or with NaN or an infinity."""
    if isinstance(value, _CONTAINERS):
        if depth >= MAX_DEPTH:
            raise Refusal(_TOO_DEEP)
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            if type(item) not in _ALWAYS_SOUND:
                check_value(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise Refusal("holds a number that is not finite")


def dumps(value: Any) -> str:
    """Compact JSON, with characters outside ASCII left as they are."""
    return "".join(_compact(value, 0))


def as_text(value: Any) -> str:
    """Text as it stands, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def digest(value: Any) -> str:
    """A content hash that ignores the order of keys: 32 lower-case letters and digits."""
    return digest_bytes("".join(_canonical(value, 0)).encode())


def digest_bytes(content: bytes) -> str:
    """A content hash of raw bytes, in the same form as `digest`."""
    return hashlib.sha256(content).digest().translate(_BASE32_DIGITS).decode()


def same(left: Any, right: Any) -> bool:
    """JSON equality: 1 equals 1.0, but true equals neither."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def is_number(value: Any) -> bool:
    """Whether it is a JSON number. Python's booleans are ints, but JSON's are not numbers."""
    return isinstance(value, int | float) and not isinstance(value, bool)
