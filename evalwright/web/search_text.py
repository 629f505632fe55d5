"""The texts in which a search looks for a trial, and the scan of a run's trials for one of them.

Run as a program, it answers each line of arguments for `scan` with the result. A large run is searched in that way,
by several processes at once.
"""

import functools
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from evalwright.storage.queries import trial_texts
from evalwright.web import search_patterns

# Nearly every trial has the same one, so a word in it would match them all.
_PROMPT_ROLES = ("system", "developer")
_MESSAGES_START = b'{"messages":['
_PROMPT_MESSAGE = rb'\{"role":"(?:system|developer)","content":"(?:[^"\\]++|\\.)*+"\},'
_LEADING_PROMPTS = re.compile(re.escape(_MESSAGES_START) + b"(?:%b)++" % _PROMPT_MESSAGE)


def texts(store: Path, run_id: int, id_prefix: str, numbers: Sequence[int]) -> dict[int, list[str]]:
    """The searched texts of each of these trials, by its number. A trial's id is `id_prefix` and its number."""
    return {
        number: [
            _heading(id_prefix, number, test, reason),
            *_test_parts(spec, transcript),
            *transcript_parts(transcript),
        ]
        for number, test, reason, spec, transcript in trial_texts.by_numbers(store, run_id, numbers)
    }


def scan(store: str, run_id: int, id_prefix: str, text: str, first: int, last: int) -> list[int]:
    """The numbers, from `first` to `last`, of the trials that have this text in one of their `texts`."""
    finder = TextFinder(text)
    return [
        number
        for number, test, reason, spec, transcript in trial_texts.between(Path(store), run_id, first, last)
        if finder.in_transcript(transcript)
        or finder.in_text(_heading(id_prefix, number, test, reason))
        or finder.in_test(spec, transcript)
    ]


class TextFinder:
    """Looks for one text in the parts of trials. It parses JSON only where the patterns leave a doubt."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.in_text = search_patterns.matcher(search_patterns.literal(text))
        self._is_anywhere = search_patterns.matcher(search_patterns.anywhere(text))
        self._last_prompts: bytes | None = None
        self._was_found = True

    @functools.cached_property
    def _is_possible(self) -> search_patterns.Matcher:
        return search_patterns.matcher(search_patterns.possible(self._text))

    @functools.cached_property
    def _is_certain(self) -> search_patterns.Matcher:
        return search_patterns.matcher(search_patterns.certain(self._text))

    def in_test(self, spec: bytes, transcript: bytes) -> bool:
        return self._is_anywhere(spec) and any(map(self.in_text, _test_parts(spec, transcript)))

    def in_transcript(self, transcript: bytes) -> bool:
        transcript = self._without_prompts(transcript)
        if not self._is_anywhere(transcript):
            return False
        # The pattern that settled the last transcript goes first, since it is likely to settle this one.
        if self._was_found:
            is_found = self._is_certain(transcript) or (self._is_possible(transcript) and self._in_parsed(transcript))
        else:
            is_found = self._is_possible(transcript) and (self._is_certain(transcript) or self._in_parsed(transcript))
        self._was_found = is_found
        return is_found

    def _in_parsed(self, transcript: bytes) -> bool:
        return any(map(self.in_text, transcript_parts(transcript)))

    def _without_prompts(self, transcript: bytes) -> bytes:
        """A transcript without the system prompts that it starts with. They are usually those of the one before."""
        if not (self._last_prompts and transcript.startswith(self._last_prompts)):
            prompts = _LEADING_PROMPTS.match(transcript)
            if prompts is None:
                return transcript
            self._last_prompts = prompts[0]
        return _MESSAGES_START + transcript[len(self._last_prompts) :]


def _heading(id_prefix: str, number: int, test: str, reason: str) -> str:
    return f"{id_prefix}{number}\n{test}\n{reason}"


def _test_parts(spec_json: bytes, transcript_json: bytes) -> Iterator[str]:
    spec = from_json(spec_json)
    yield _as_text(spec.get("input"))
    yield _as_text(spec.get("vars"))
    # A transcript's messages include the test's.
    if not transcript_json.startswith(_MESSAGES_START):
        yield from _conversation_parts(spec)


def transcript_parts(transcript_json: bytes) -> Iterator[str]:
    """The searched texts of a stored transcript."""
    transcript = from_json(transcript_json)
    yield from _conversation_parts(transcript)
    yield transcript.get("output", "")
    for passage in transcript.get("context") or ():
        yield from passage.values()


def _conversation_parts(holder: dict[str, Any]) -> Iterator[str]:
    for message in holder.get("messages") or ():
        if message.get("role") not in _PROMPT_ROLES:
            yield from _message_parts(message)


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
    for line in sys.stdin:
        print(json.dumps(scan(*json.loads(line))), flush=True)
