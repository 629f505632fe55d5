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


def texts(store: Path, run_id: int, numbers: Sequence[int]) -> dict[int, list[str]]:
    """The searched texts of each of these trials, by its number."""
    return {
        number: [test, reason, *_test_parts(spec, transcript), *transcript_parts(transcript)]
        for number, test, reason, spec, transcript in trial_texts.by_numbers(store, run_id, numbers)
    }


def scan(store: str, run_id: int, text: str, first: int, last: int) -> list[int]:
    """The numbers, from `first` to `last`, of the trials that have this text in one of their `texts`."""
    finder = TextFinder(text)
    return [
        number
        for number, test, reason, spec, transcript in trial_texts.between(Path(store), run_id, first, last)
        if finder.in_transcript(transcript)
        or finder.in_text(test)
        or finder.in_text(reason)
        or finder.in_test(spec, transcript)
    ]


class TextFinder:
    """Looks for one text in the parts of trials. It parses JSON only where the patterns leave a doubt."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.in_text = search_patterns.matcher(search_patterns.in_plain_text(text))
        # One word is found faster than several, so the longest rules most trials out first.
        longest_word = max(text.split(), key=len, default=text)
        self._has_longest_word = search_patterns.matcher(search_patterns.anywhere(longest_word))
        self._has_all_words = search_patterns.matcher(search_patterns.anywhere(text))
        self._is_one_word = longest_word == text
        self._last_prompts: bytes | None = None
        self._was_found = True

    @functools.cached_property
    def _is_possible(self) -> search_patterns.Matcher:
        return search_patterns.matcher(search_patterns.possible(self._text))

    @functools.cached_property
    def _is_certain(self) -> search_patterns.Matcher:
        return search_patterns.matcher(search_patterns.certain(self._text))

    def in_test(self, spec_json: bytes, transcript: bytes) -> bool:
        if not self._is_anywhere(spec_json):
            return False
        # The transcript takes longest to parse, so that is left until the test is known to have the text.
        spec = from_json(spec_json)
        if self.in_text(_as_text(spec.get("vars"))):
            return True
        return any(map(self.in_text, _prompt_parts(spec))) and not _has_own_prompt(transcript)

    def in_transcript(self, transcript: bytes) -> bool:
        transcript = self._without_prompts(transcript)
        if not self._is_anywhere(transcript):
            return False
        # The pattern that decided the last transcript goes first, since it is likely to decide this one.
        if self._was_found:
            is_found = self._is_certain(transcript) or (self._is_possible(transcript) and self._in_parsed(transcript))
        else:
            is_found = self._is_possible(transcript) and (self._is_certain(transcript) or self._in_parsed(transcript))
        self._was_found = is_found
        return is_found

    def _is_anywhere(self, stored: bytes) -> bool:
        return self._has_longest_word(stored) and (self._is_one_word or self._has_all_words(stored))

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


def _test_parts(spec_json: bytes, transcript_json: bytes) -> Iterator[str]:
    """The searched texts of a trial's test."""
    spec = from_json(spec_json)
    yield _as_text(spec.get("vars"))
    if not _has_own_prompt(transcript_json):
        yield from _prompt_parts(spec)


def _has_own_prompt(transcript_json: bytes) -> bool:
    """Whether a transcript says what its agent was asked. That of an imported repetition can differ from its test's."""
    return bool(from_json(transcript_json).get("prompt_length"))


def _prompt_parts(spec: dict[str, Any]) -> Iterator[str]:
    yield _as_text(spec.get("input"))
    yield from _conversation_parts(spec)


def transcript_parts(transcript_json: bytes) -> Iterator[str]:
    """The searched texts of a stored transcript."""
    transcript = from_json(transcript_json)
    yield from _conversation_parts(transcript)
    yield transcript.get("output", "")
    for passage in transcript.get("context") or ():
        yield from passage.values()


def _conversation_parts(test_or_transcript: dict[str, Any]) -> Iterator[str]:
    for message in test_or_transcript.get("messages") or ():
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
    """A value as text. JSON has white space between its parts, as on a page."""
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value, indent=0).decode()


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(scan(*json.loads(line))), flush=True)
