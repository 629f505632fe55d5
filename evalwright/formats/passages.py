"""The passages that an agent retrieved, as its reply or a log gives them."""

from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.text import quote
from evalwright.core.transcript import Passage
from evalwright.formats.fields import object_of


def read_context(raw: Any) -> list[Passage]:
    if not isinstance(raw, list):
        raise Refusal(f"should be a list of texts or of {{id, text}}, got {quote(raw)}")
    return [_read_passage(item) for item in raw]


def _read_passage(raw: Any) -> Passage:
    if isinstance(raw, str):
        return Passage(text=raw)
    fields = object_of(raw)
    passage_id = fields.get("id")
    # LangChain's documents have their text in `page_content`.
    text = fields.get("text", fields.get("page_content"))
    is_empty = passage_id is None and text is None
    if is_empty or type(passage_id) not in (str, int, type(None)) or not isinstance(text, str | None):
        raise Refusal(f"each item should be a text or {{id, text}}, got {quote(raw)}")
    return Passage(id=None if passage_id is None else str(passage_id), text=text)
