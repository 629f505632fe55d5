"""Reading a streamed reply as it arrives: server-sent events, JSON Lines or plain text."""

import codecs
import time
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from evalwright.agents import replies
from evalwright.agents.http.output import (
    Document,
    Location,
    NoAnswer,
    Output,
    ReplyBuilder,
    applies_to,
    find,
    path_of,
    reported_error,
)
from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.core.text import quote
from evalwright.formats.fields import object_of
from evalwright.gateway.streams.events import DONE, EventSplitter
from evalwright.models.calls import AgentFault

Format = Literal["sse", "jsonl", "text"]

_JSON_LINES_TYPES = ("application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines")
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_SNIFFED_BYTES = len(codecs.BOM_UTF8 + b"event:")
_KEPT_BYTES = 400


class Stream(Spec):
    """How to read a reply that is streamed."""

    delta: Location | None = Field(
        None,
        description=(
            "Where each event has the next piece of the answer. Give a JSONPath, {event, path}, or $ for plain text."
        ),
    )
    done: str | None = Field(
        None,
        min_length=1,
        description="The name of the last event, or [DONE]. If the stream ends without it, the trial fails.",
    )
    format: Format | None = Field(
        None, description="The stream's format. Default: it is detected from the content type and the first bytes."
    )


class StreamReader:
    """Builds one reply from the chunks of a response."""

    def __init__(self, stream: Stream, output: Output | None, content_type: str) -> None:
        self.is_done = False
        """Whether the last event has come. A server need not close the connection after it."""
        self.first_token_at: float | None = None
        """When the first piece of the answer came, by `time.perf_counter`."""
        self._stream = stream
        self._output = output
        self._format = stream.format or _format_of(content_type)
        self._builder = ReplyBuilder(output)
        self._events = EventSplitter()
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._unread = bytearray()
        """The start of the stream until its format is known, and then that of a JSON line."""
        self._start = b""
        self._pieces: list[str] = []
        self._whole_events: list[tuple[str, Any]] = []
        """With the delta `$`, each event's text and its JSON."""
        self._own_reply: dict[str, Any] | None = None
        """The last event that is a whole reply in Evalwright's own form."""

    def add(self, chunk: bytes) -> None:
        """Take in a chunk. An empty one is the end of the stream."""
        self._start += chunk[: _KEPT_BYTES - len(self._start)]
        if self._format is None:
            self._unread += chunk
            if chunk and len(self._unread.lstrip()) < _SNIFFED_BYTES:
                return
            start = bytes(self._unread)
            self._unread.clear()
            self._format = self._sniff(start)
            self._read(start)
            if chunk or not start:
                return
        self._read(chunk)

    def _sniff(self, start: bytes) -> Format:
        if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(_SSE_STARTS):
            return "sse"
        return "text" if self._stream.delta == "$" else "jsonl"

    def _read(self, chunk: bytes) -> None:
        if self._format == "text":
            self._add_piece(self._decoder.decode(chunk, final=not chunk))
            return
        for name, text in self._server_sent(chunk) if self._format == "sse" else self._lines(chunk):
            if not self.is_done:
                self._add_event(name, text)

    def _server_sent(self, chunk: bytes) -> Iterator[tuple[str | None, str]]:
        for event in self._events.add(chunk):
            name = event.field("event")
            text = event.field("data")
            if name is not None or text is not None:
                yield name, text or ""

    def _lines(self, chunk: bytes) -> Iterator[tuple[None, str]]:
        self._unread += chunk
        if chunk and b"\n" not in chunk:
            return
        lines = self._unread.split(b"\n")
        self._unread = lines.pop() if chunk else bytearray()
        for line in lines:
            if text := line.decode("utf-8-sig", "replace").strip():
                yield None, text

    def _add_event(self, name: str | None, text: str) -> None:
        if text.strip() == DONE:
            self.is_done = True
            return
        document = Document(self._value_of(text), name)
        self._builder.add(document)
        if error := self._error_in(document):
            raise reported_error(error)
        self.is_done = self._stream.done is not None and document.is_named(self._stream.done)
        if self._stream.delta is not None:
            self._add_delta(self._stream.delta, document, text)
        elif replies.is_reply(document.value):
            self._own_reply = document.value

    def _value_of(self, text: str) -> Any:
        try:
            return jsontext.loads(text)
        except Refusal:
            # An event may be plain text, but skipping a broken one would leave a gap in the answer.
            is_broken = text.startswith("{") and not (self._stream.delta and path_of(self._stream.delta) == "$")
            if self._format == "jsonl" or is_broken:
                raise AgentFault("malformed", f"wanted JSON in each event of the stream, got {quote(text)}") from None
            return text

    def _error_in(self, document: Document) -> Any:
        """The error that an event reports in one of the usual ways, unless the spec says where errors are."""
        if self._output and self._output.error is not None:
            return None
        if document.is_named("error"):
            return document.value or "no message"
        return object_of(document.value).get("error")

    def _add_delta(self, delta: Location, document: Document, text: str) -> None:
        if path_of(delta) == "$":
            # Named events are for other things, such as sources and pings, unless the spec names them.
            is_other = isinstance(delta, str) and document.name not in (None, "message")
            if applies_to(delta, document) and not is_other:
                self._whole_events.append((text, document.value))
                self._add_piece(text, is_empty=document.value == "")
            return
        _, value = find(delta, document)
        for piece in value if isinstance(value, list) else [value]:
            if isinstance(piece, str):
                self._add_piece(piece)
            elif jsontext.is_number(piece):
                self._add_piece(jsontext.as_text(piece))
            elif piece is not None:
                raise AgentFault("malformed", f"wanted text at {delta}, got {quote(piece)}")

    def _add_piece(self, piece: str, *, is_empty: bool = False) -> None:
        self._pieces.append(piece)
        if piece and not is_empty and self.first_token_at is None:
            self.first_token_at = time.perf_counter()

    @property
    def text(self) -> str | None:
        """The answer so far, or None if no event had a piece of it."""
        # Events that are all JSON strings are decoded. Otherwise a quotation mark is a part of the text.
        if self._whole_events and all(value != text and isinstance(value, str) for text, value in self._whole_events):
            return "".join(value for _, value in self._whole_events)
        return "".join(self._pieces) if self._pieces else None

    def reply(self) -> dict[str, Any]:
        """The reply, once the stream has ended."""
        got = self._start.decode(errors="replace")
        if self._stream.done is not None and not self.is_done:
            raise AgentFault("malformed", f"the stream ended without its {quote(self._stream.done)} event")
        if self._own_reply is not None and self._output is None:
            return self._own_reply
        try:
            return self._builder.reply(self.text, got=got)
        except NoAnswer:
            if self._stream.delta is None and self._output is not None:
                raise
            raise NoAnswer(self._stream.delta or '"response" (or set stream.delta)', got) from None


def _format_of(content_type: str) -> Format | None:
    media_type = content_type.partition(";")[0].strip().lower()
    return "jsonl" if media_type in _JSON_LINES_TYPES else None
