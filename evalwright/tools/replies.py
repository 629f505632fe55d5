"""The base classes of replies, and the helpers that keep a reply small.

A reply has no empty fields, its long texts are clipped, and it never passes `MAX_REPLY_CHARS`. Only the Python API,
whose caller does not pay by the token, asks for `whole_replies`.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from evalwright.core import text as texts
from evalwright.core.errors import Refusal
from evalwright.core.figures import json_in_full
from evalwright.core.jsontext import dumps
from evalwright.core.spec import MAX_NAME_CHARS, Spec
from evalwright.core.text import quote
from evalwright.tools import base64_data

MAX_REPLY_CHARS = 40_000
PAGE_CHARS = 30_000
# The fields that come last in a reply, with the most items that each may have.
_ADVICE_LIMITS = {"warnings": 20, "next": 3}
# A longer number would not fit SQLite's integers.
_MAX_CURSOR_DIGITS = 14
# A text that is clipped to less says nothing.
_MIN_TEXT_CHARS = 20
_MIN_ITEMS = 3
_FIRST_FIT_CHARS = 16_000
HINTED_WAIT_S = 50
"""The wait of a call in `next`. Many clients drop a call after a minute."""

_is_whole = ContextVar("is_whole", default=False)


class Reply(BaseModel):
    """A field with a default is left out while it has that value. One without is always sent, even as null."""

    model_config = ConfigDict(defer_build=True, serialize_by_alias=True, protected_namespaces=())

    def dump(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


# A reply that can carry warnings, and calls that are worth making next.
class Advice(Reply):
    warnings: list[str] = Field(default_factory=list)
    next: list[str] = Field(default_factory=list)

    def dump(self) -> dict[str, Any]:
        fields = super().dump()
        for key, limit in _ADVICE_LIMITS.items():
            if key in fields:
                # Taking a key out and putting it back moves it to the end.
                fields[key] = fields.pop(key)[:limit]
        return fields


# A reply about something that the viewer has a page for.
class Viewable(Reply):
    view_url: str | None = None

    def view_route(self) -> dict[str, str | None]:
        """What follows the "#" in that page's address. A reply with nothing to show has no values in it."""
        return {"run": getattr(self, "run_id", None)}


# The arguments of an operation that lists things a page at a time.
class Paged(Spec):
    limit: int = Field(25, ge=0, le=100)
    cursor: str | None = Field(None, description="The previous page's next_cursor.")
    offset: int = Field(0, ge=0, le=10**9)

    def cursor_numbers(self, prefix: str, length: int) -> tuple[int, ...] | None:
        """The `length` numbers in the cursor, as (2, 17) in "k2-17", or None if there is no cursor."""
        if not self.cursor:
            return None
        if self.offset:
            raise Refusal("give cursor or offset, not both")
        parts = self.cursor.removeprefix(prefix).split("-")
        readable = len(parts) == length and all(part.isdecimal() and len(part) <= _MAX_CURSOR_DIGITS for part in parts)
        if not self.cursor.startswith(prefix) or not readable:
            raise Refusal(f"cursor: {quote(self.cursor)} is not a next_cursor of this list")
        return tuple(map(int, parts))


R = TypeVar("R", bound=Reply)


@contextmanager
def whole_replies(*, enabled: bool = True) -> Iterator[None]:
    """Let the replies that are made in the block be of any size. A page still has at most `limit` rows.

    `enabled=False` restores the usual limits inside such a block.
    """
    token = _is_whole.set(enabled)
    try:
        yield
    finally:
        _is_whole.reset(token)


def size(value: Any) -> int:
    """The room that a value takes in a reply: its length as JSON, in the roomiest way that a client might write it.

    In a whole reply it takes none, so everything fits.
    """
    return 0 if _is_whole.get() else len(json_in_full(json.dumps(value)))


def clip(text: str, chars: int) -> str:
    """The start of a long text in a reply, and how much was left out."""
    return text if _is_whole.get() else texts.clip(text, chars)


def tail(text: str, chars: int) -> str:
    """The end of a long text in a reply."""
    return text if _is_whole.get() else texts.tail(text, chars)


def at_most(items: int) -> int:
    """How many items of a list a reply has room for. A whole reply has room for all."""
    return sys.maxsize if _is_whole.get() else items


def without_base64(value: Any) -> Any:
    """A value for a reply, with a note in place of each file that it holds as base64."""
    return value if _is_whole.get() else base64_data.without_base64(value)


def shown_indexes(length: int, at_each_end: int) -> list[int]:
    """The places of the items that a reply shows of a list. The middle of a long one is left out."""
    if _is_whole.get() or length <= 2 * at_each_end:
        return list(range(length))
    return [*range(at_each_end), *range(length - at_each_end, length)]


def is_whole() -> bool:
    return _is_whole.get()


def fill_page(rows: Sequence[R], room: int = PAGE_CHARS) -> list[R]:
    """The first rows that fit in `room` characters, and always at least one."""
    for index, row in enumerate(rows):
        room -= size(row.dump()) + len(", ")
        if room < 0 and index > 0:
            return list(rows[:index])
    return list(rows)


def fill_dicts(rows: Sequence[dict[str, Any]], room: int) -> list[dict[str, Any]]:
    """The first rows that fit, none of which takes more than a third of the room."""
    kept = []
    for row in rows:
        kept.append(within(row, room // 3))
        if size(kept) > room:
            return kept[:-1]
    return kept


def window(text: str, offset: int) -> tuple[str, int | None]:
    """A part of a long text that fits a reply, and where the next part starts."""
    if offset > len(text):
        raise Refusal(f"offset: the text has only {len(text):,} characters")
    length = len(text) if _is_whole.get() else PAGE_CHARS
    # Escapes make a text longer as JSON, by a share that depends on the text.
    while size(text[offset : offset + length]) > PAGE_CHARS:
        length = length * 2 // 3
    end = offset + length
    next_offset = end if end < len(text) else None
    return text[offset:end], next_offset


def shorten(value: Any, chars: int, items: int = 1_000) -> Any:
    """Clip every text, list and object inside a value, saying how much went."""
    if isinstance(value, list):
        more = [f"…(+{len(value) - items} items)"] if len(value) > items else []
        return [shorten(item, chars, items) for item in value[:items]] + more
    if isinstance(value, dict):
        kept = {clip(key, chars): shorten(value[key], chars, items) for key in list(value)[:items]}
        return kept | ({"…": f"+{len(value) - items} keys"} if len(value) > items else {})
    return clip(value, chars) if isinstance(value, str) else value


def within(value: Any, room: int) -> Any:
    """A user's value, of any shape, cut down until it takes at most this many characters."""
    chars = room
    items = room
    value = without_base64(value)
    shortened = value
    while size(shortened) > room:
        if chars < _MIN_TEXT_CHARS:
            text = clip(dumps(value), room // 8)
            return {"clipped": text} if isinstance(value, dict) else text
        chars = chars * 2 // 3
        items = max(_MIN_ITEMS, items // 3)
        shortened = shorten(value, chars, items)
    return shortened


def fit(reply: dict[str, Any]) -> dict[str, Any]:
    """A reply cut down to `MAX_REPLY_CHARS`, as a last guard. It only clips text, so that the reply keeps its shape."""
    chars = _FIRST_FIT_CHARS
    reply = without_base64(reply)
    fitted: dict[str, Any] = reply
    while size(fitted) > MAX_REPLY_CHARS:
        # Callers pass names back, so names stay whole if the reply at least fits as compact JSON.
        fits_compactly = len(dumps(fitted)) <= MAX_REPLY_CHARS
        min_chars = MAX_NAME_CHARS if fits_compactly else _MIN_TEXT_CHARS
        if chars <= min_chars:
            break
        fitted = shorten(reply, chars, items=sys.maxsize)
        chars //= 2
    return fitted


def hint(tool: str, **arguments: Any) -> str:
    """A call worth making, for `next`."""
    shown = (
        f"{name}={value!r}" if isinstance(value, str) else f"{name}={dumps(value)}" for name, value in arguments.items()
    )
    return f"{tool}({', '.join(shown)})"


def run_hint(**arguments: Any) -> str:
    """A call of start_run, for `next`. It waits for less than most clients' time limit, and lists no passed trials."""
    return hint("start_run", **arguments, only_failed=True, wait_s=HINTED_WAIT_S)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
