"""The text in which a search looks for a trial.

Run as a program, it reads the arguments of `packed` as JSON and writes the result. A large run is prepared in that
way, so that the viewer's own process stays free to answer.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from evalwright.storage.queries import trial_texts
from evalwright.storage.queries.trial_texts import StoredText

SEPARATOR = b"\0"
"""It ends the text of each trial in a pack."""
# No UTF-8 has this byte.
_IN_PLACE_OF_SEPARATOR = b"\xff"
# Nearly every trial has the same one, so a word in it would match them all.
_PROMPT_ROLES = ("system", "developer")


def texts(store: Path, run_id: int, id_prefix: str, numbers: Sequence[int]) -> dict[int, str]:
    """The text of each of these trials, by its number. A trial's id is `id_prefix` and its number."""
    return {
        number: "\n".join(dict.fromkeys([f"{id_prefix}{number}", *_parts(stored)]))
        for number, stored in trial_texts.read(store, run_id, numbers)
    }


def packed(store: str, run_id: int, id_prefix: str, numbers: Sequence[int]) -> bytes:
    """The trials' texts in the order given, as a search compares them."""
    by_number = texts(Path(store), run_id, id_prefix, numbers)
    return b"".join(comparable(by_number.get(number, "")) + SEPARATOR for number in numbers)


def comparable(text: str) -> bytes:
    return text.lower().encode(errors="replace").replace(SEPARATOR, _IN_PLACE_OF_SEPARATOR)


def _parts(stored: StoredText) -> Iterator[str]:
    spec = from_json(stored.spec)
    transcript = from_json(stored.transcript) if stored.transcript else {}
    yield stored.test
    yield stored.reason
    for name in ("input", "vars"):
        yield _as_text(spec.get(name))
    for message in transcript.get("messages") or spec.get("messages") or ():
        if message.get("role") not in _PROMPT_ROLES:
            yield from _message_parts(message)
    yield transcript.get("output", "")
    for passage in transcript.get("context") or ():
        yield from passage.values()


def _message_parts(message: dict[str, Any]) -> Iterator[str]:
    content = message.get("content")
    if isinstance(content, list):
        yield from (_as_text(part.get("text") if isinstance(part, dict) else part) for part in content)
    else:
        yield _as_text(content)
    yield _as_text(message.get("reasoning"))
    for call in message.get("tool_calls") or ():
        # A test's own messages are in the OpenAI format.
        for name in ("tool", "arguments", "output", "function"):
            yield _as_text(call.get(name))


def _as_text(value: Any) -> str:
    """A value as text. JSON has a space after a key, as a page shows it."""
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value, indent=0).decode()


if __name__ == "__main__":
    sys.stdout.buffer.write(packed(*json.load(sys.stdin)))
