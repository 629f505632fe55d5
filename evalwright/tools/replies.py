"""The reply policy: nothing empty, long text clipped, and no reply over 40,000 characters."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import dumps
from evalwright.core.spec import MAX_NAME_CHARS, Spec
from evalwright.core.text import clip, quote

MAX_REPLY_CHARS = 40_000
PAGE_CHARS = 30_000


class Reply(BaseModel):
    """A field with a default is left out while it has that value. One without is always sent, even as null."""

    model_config = ConfigDict(defer_build=True, serialize_by_alias=True, protected_namespaces=())

    def dump(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Advice(Reply):
    warnings: list[str] = Field(default_factory=list)
    next: list[str] = Field(default_factory=list)

    def dump(self) -> dict[str, Any]:
        fields = super().dump()
        advice = {key: fields.pop(key)[:most] for key, most in (("warnings", 20), ("next", 3)) if key in fields}
        return fields | advice


class Paged(Spec):
    limit: int = Field(25, ge=0, le=100)
    cursor: str | None = Field(None, description="next_cursor of the page before.")
    offset: int = Field(0, ge=0, le=10**9)

    def cursor_numbers(self, prefix: str, length: int) -> tuple[int, ...] | None:
        if not self.cursor:
            return None
        if self.offset:
            raise Refusal("give cursor or offset, not both")
        parts = self.cursor.removeprefix(prefix).split("-")
        readable = len(parts) == length and all(part.isdecimal() and len(part) < 15 for part in parts)
        if not self.cursor.startswith(prefix) or not readable:
            raise Refusal(f"cursor: {quote(self.cursor)} is not a next_cursor of this list")
        return tuple(map(int, parts))


R = TypeVar("R", bound=Reply)


def size(value: Any) -> int:
    """In the roomiest way that a client might write it."""
    return len(json.dumps(value))


def fill_page(rows: Sequence[R], room: int = PAGE_CHARS) -> list[R]:
    """As many rows as fit, and always one."""
    for index, row in enumerate(rows):
        room -= size(row.dump()) + 2
        if room < 0 and index:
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
    length = PAGE_CHARS
    while size(part := text[offset : offset + length]) > PAGE_CHARS:
        length = length * 2 // 3
    return part, offset + length if offset + length < len(text) else None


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
    chars, items = room, room
    shortened = value
    while size(shortened) > room:
        if chars < 20:
            text = clip(dumps(value), room // 8)
            return {"clipped": text} if isinstance(value, dict) else text
        chars, items = chars * 2 // 3, max(3, items // 3)
        shortened = shorten(value, chars, items)
    return shortened


def fit(reply: dict[str, Any]) -> dict[str, Any]:
    """The last guard. It only clips text, so that the reply keeps its shape."""
    chars, fitted = 16_000, reply
    while size(fitted) > MAX_REPLY_CHARS and chars > (MAX_NAME_CHARS if len(dumps(fitted)) <= MAX_REPLY_CHARS else 20):
        fitted, chars = shorten(reply, chars, 10**9), chars // 2
    return fitted


def hint(tool: str, **arguments: Any) -> str:
    """A call worth making, for `next`."""
    shown = (
        f"{name}={value!r}" if isinstance(value, str) else f"{name}={dumps(value)}" for name, value in arguments.items()
    )
    return f"{tool}({', '.join(shown)})"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
