"""Clipping a trial's texts and lists, so that its card has a bounded size."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from evalwright.core.text import clip

Card = dict[str, Any]
# Longer JSON is indented.
_ONE_LINE_CHARS = 100


class Clipper:
    """Clips texts and lists, and remembers whether it had to."""

    def __init__(self, chars: int, items: int) -> None:
        self.chars = chars
        self.items = items
        self.clipped = False

    def text(self, value: Any) -> str:
        """A value as clipped text. Anything but a string is written as JSON."""
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) > _ONE_LINE_CHARS and not isinstance(value, str):
            text = json.dumps(value, ensure_ascii=False, indent=2)
        kept = clip(text, self.chars)
        if kept != text:
            self.clipped = True
        return kept

    def each(self, values: Sequence[Any], view: Callable[[Any, "Clipper"], Card]) -> list[Card]:
        """A view of each value. A long list keeps its start and its end, with a gap between them."""
        if len(values) <= self.items:
            return [view(value, self) for value in values]
        self.clipped = True
        half = self.items // 2
        gap = {"gap": len(values) - 2 * half}
        return [*self.each(values[:half], view), gap, *self.each(values[-half:], view)]
