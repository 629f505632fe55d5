"""Streams of Anthropic's Messages API."""

from collections.abc import Iterator

from evalwright.core import jsontext
from evalwright.formats.fields import Json, object_of, objects_of, parsed
from evalwright.gateway.streams.events import Assembler, append_text, index_of, named_event, without_nulls

_PARTIAL_JSON = "partial_json"
_ENDING_KEYS = ("stop_reason", "stop_sequence", "stop_details")


class MessagesAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"type": "message", "role": "assistant"}
        self._blocks: dict[int, Json] = {}

    def _add(self, data: Json) -> None:
        kind = data.get("type")
        if "openrouter_metadata" in data:
            self._message["openrouter_metadata"] = data["openrouter_metadata"]
        if kind == "message_start":
            self._message |= object_of(data.get("message"))
            self._blocks = dict(enumerate(objects_of(self._message.get("content"))))
        elif kind == "content_block_start":
            self._blocks[index_of(data)] = object_of(data.get("content_block"))
            self.has_output = True
        elif kind == "content_block_delta":
            _add_delta(self._blocks.setdefault(index_of(data), {"type": "text"}), object_of(data.get("delta")))
        elif kind == "message_delta":
            # The counts are totals so far, and one that has not changed may be null.
            usage = object_of(self._message.get("usage")) | without_nulls(object_of(data.get("usage")))
            self._message |= object_of(data.get("delta")) | {"usage": usage}
            self.is_finished = bool(self._message.get("stop_reason"))
        elif kind == "message_stop":
            self.is_finished = True
            self.is_over = True

    def _body(self) -> Json:
        return self._message | {"content": [_whole_block(self._blocks[index]) for index in sorted(self._blocks)]}


def _add_delta(block: Json, delta: Json) -> None:
    if delta.get("type") == "citations_delta":
        block["citations"] = [*objects_of(block.get("citations")), delta.get("citation")]
        return
    for key, piece in delta.items():
        if key != "type":
            append_text(block, key, piece)


def _whole_block(block: Json) -> Json:
    """A block with its input parsed. Input that a token limit cut short stays as text."""
    whole = {key: value for key, value in block.items() if key != _PARTIAL_JSON}
    if block.get(_PARTIAL_JSON):
        whole["input"] = parsed(block[_PARTIAL_JSON])
    return whole


def write(body: Json) -> list[bytes]:
    ending = {key: body[key] for key in _ENDING_KEYS if key in body}
    events = [{"type": "message_start", "message": body | dict.fromkeys(ending) | {"content": []}}]
    for index, block in enumerate(objects_of(body.get("content"))):
        events += _block_events(block, index)
    events.append({"type": "message_delta", "delta": ending, "usage": body.get("usage") or {"output_tokens": 0}})
    events.append({"type": "message_stop"})
    return [named_event(event) for event in events]


def _block_events(block: Json, index: int) -> Iterator[Json]:
    started = dict(block)
    deltas = []
    for key in ("text", "thinking", "signature"):
        if isinstance(block.get(key), str):
            started[key] = ""
            deltas.append({"type": f"{key}_delta", key: block[key]})
    if "input" in block:
        started["input"] = {}
        deltas.append({"type": "input_json_delta", _PARTIAL_JSON: jsontext.as_text(block["input"])})
    yield {"type": "content_block_start", "index": index, "content_block": started}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
