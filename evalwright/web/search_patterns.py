r"""Regular expressions that look for a text in a trial's stored JSON, without parsing it.

`in_plain_text` defines what a search matches. Parsing 100,000 transcripts to apply it takes seconds, so three more
patterns decide nearly all of them from their stored bytes.

| Pattern    | A transcript that matches it                                                     |
|------------|----------------------------------------------------------------------------------|
| `anywhere` | May have the text, perhaps as a field's name or in a field that is not searched. |
| `possible` | May have it in a searched field. One that does not match cannot.                 |
| `certain`  | Has it in a searched field. One that does not match still may.                   |

They are written for the engine of pydantic-core, which takes linear time, and ignores case faster than `re`. They
expect JSON as the store writes it: with no spaces, and with only `"`, `\` and control characters escaped.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pydantic_core import SchemaValidator, core_schema

Matcher = Callable[[str | bytes], bool]

# A pattern cannot count brackets without a limit. What follows a deeper value is never `certain`.
_MAX_DEPTH = 8
_CHARACTERS = r'(?:[^"\\]|\\.)*'
# As `_CHARACTERS`, but it cannot end within an escape such as \u001b.
_WHOLE_CHARACTERS = r'(?:[^"\\]|\\[^u]|\\u[0-9a-f]{4})*'
_OPEN = r"[{\[]"
_CLOSE = r"[}\]]"
_NOT_A_PROMPT = r'\{"role":"(?:user|assistant|tool)",'
# A text that lies within one string or key, and may go on over its quotes and the colon.
_ONE_STRING = re.compile(r'(?P<opening>"(?=\w))?(?P<inside>[^"\\\x00-\x1f]+)(?P<closing>(?<=\w)"(?:: ?)?)?')
_DIGITS = re.compile(r"[0-9]+")
# One character of white space, or JSON's escape for one. A stored string has that escape's backslash doubled.
_SPACE = r"(?:\s|\\[nrt])"
_STORED_SPACE = r"(?:\s|\\{1,2}[nrt]|\\f|\\u000b)"
# Markdown's marks for bold text and for code, which a page does not show.
_EMPHASIS = r"(?:\*\*|`)?"
_JSON_MARKS = frozenset("{}[],:")
_LOOKS_LIKE_JSON = re.compile(r'["{}\[\]]')
_APOSTROPHES = {"'", "\N{RIGHT SINGLE QUOTATION MARK}"}


class _Gap(NamedTuple):
    """What lies between two of a text's characters that are not white space."""

    has_space: bool
    is_beside_mark: bool
    """Whether either character is one of JSON's brackets, a comma or a colon."""
    is_at_edge: bool
    """Whether it is before the first character or after the last."""


def matcher(pattern: str) -> Matcher:
    """A function that says whether the pattern occurs in a text, or in UTF-8."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


def in_plain_text(text: str) -> str:
    """The text as a person means it: in any case, with any white space between its words, and in any of `_spellings`.

    Python's `re` reads this pattern too. `searchPattern` in static/transcript/search.js is the same for the report.
    """
    # A page lays JSON out in its own way, so the spaces beside JSON's marks do not count.
    is_json = bool(_LOOKS_LIKE_JSON.search(text))
    pattern = ""
    for gap, character in _gaps_and_characters(text):
        is_optional = gap.is_beside_mark and is_json
        if not gap.is_at_edge:
            pattern += _between_words(gap, _SPACE, is_optional=is_optional)
        elif gap.has_space and not is_optional:
            pattern += _SPACE
        pattern += _any_of(_spellings(character))
    return f"(?i:{pattern})"


def anywhere(text: str) -> str:
    """The text in any form that it can have in stored JSON: inside a string, or as JSON itself."""
    pattern = ""
    for gap, character in _gaps_and_characters(text):
        # Stored JSON has no spaces of its own, so one beside a mark or at either end may be absent.
        if not gap.is_at_edge:
            pattern += _between_words(gap, _STORED_SPACE, is_optional=gap.is_beside_mark)
        spellings = _spellings(character)
        pattern += _any_of(spellings | set(map(_escaped, spellings)))
    return f"(?i:{pattern})"


def possible(text: str) -> str:
    """A transcript from its start up to any form of the text that begins in a searched field."""
    members = _members(_MAX_DEPTH, deeper=f"{_OPEN}.*{_CLOSE}")
    in_value = rf'(?:{_OPEN}{members})*(?:"{_CHARACTERS}\\?|[0-9a-zA-Z.+-]*){anywhere(text)}'
    in_calls = _in_item(members, _in_field(members, {"tool|arguments|output": in_value}))
    in_messages = _in_item(members, _in_field(members, {"content|reasoning": in_value, "tool_calls": in_calls}))
    return "^" + _in_field(members, {"messages": in_messages, "output|context": in_value})


def certain(text: str) -> str:
    """A transcript from its start up to the text, in a message, a tool call, the output or the context."""
    members = _members(_MAX_DEPTH)
    in_string = f'"{_WHOLE_CHARACTERS}{_in_any_case(_escaped(text))}'
    in_value = "|".join([in_string, *_in_container(members, text)])
    in_calls = _in_item(members, _in_field(members, {"tool|arguments|output": in_value}))
    in_parts = _in_item(members, _in_field(members, {"text": in_string}))
    message_fields = {"content|reasoning": in_string, "content": in_parts, "tool_calls": in_calls}
    in_messages = _in_item(members, _in_field(members, message_fields, start=_NOT_A_PROMPT))
    in_context = _in_item(members, _in_field(members, {"id|text": in_string}))
    return "^" + _in_field(members, {"messages": in_messages, "output": in_string, "context": in_context})


def _in_field(members: str, values: dict[str, str], start: str = r"\{") -> str:
    """An object up to a key that matches one of these, and then the pattern for that key's value."""
    fields = "|".join(f'"(?:{key})":(?:{value})' for key, value in values.items())
    return f"{start}(?:{members},)?(?:{fields})"


def _in_item(members: str, item: str) -> str:
    """A list up to any of its items, and then `item`."""
    return rf"\[(?:{members},)?{item}"


def _in_container(members: str, text: str) -> list[str]:
    """The ways in which an object or a list is sure to have the text, at any depth."""
    unclosed = f"(?:{_OPEN}{members})+"
    ways = []
    if parts := _ONE_STRING.fullmatch(text):
        before = "" if parts["opening"] else _CHARACTERS
        after = (parts["closing"] or "").rstrip()
        ways.append(f'{unclosed}"{before}{_in_any_case(parts["inside"])}{after}')
    if _DIGITS.fullmatch(text):
        ways.append(unclosed + text)
    return ways


def _members(depth: int, deeper: str | None = None) -> str:
    """Any stretch of JSON that closes each string and bracket that it opens. `deeper` stands for what is too deep."""
    nested = f"{_OPEN}{_members(depth - 1, deeper)}{_CLOSE}" if depth else deeper
    choices = [r'[^"{}\[\]]', f'"{_CHARACTERS}"', nested]
    return f"(?:{'|'.join(filter(None, choices))})*"


def _gaps_and_characters(text: str) -> Iterator[tuple[_Gap, str]]:
    """Each character that is not white space, with the gap before it. The last gap comes with an empty string."""
    previous = ""
    has_space = False
    for character in [*text, ""]:
        if character.isspace():
            has_space = True
            continue
        is_beside_mark = previous in _JSON_MARKS or character in _JSON_MARKS
        yield _Gap(has_space, is_beside_mark, is_at_edge=not (previous and character)), character
        previous = character
        has_space = False


def _between_words(gap: _Gap, space: str, *, is_optional: bool) -> str:
    """The pattern for a gap inside the text. `is_optional` says that white space may be there or not."""
    if is_optional:
        return f"{_EMPHASIS}{space}*{_EMPHASIS}"
    if gap.has_space:
        return f"{_EMPHASIS}{space}+{_EMPHASIS}"
    return _EMPHASIS if gap.is_beside_mark else ""


def _spellings(character: str) -> set[str]:
    """The texts that a reader takes for this character: JSON's escapes, a separate accent, the other apostrophe."""
    alike = _APOSTROPHES if character in _APOSTROPHES else {character, unicodedata.normalize("NFD", character)}
    # An escape is made of digits, so ignoring case does not find that of the other case.
    cases = {other for other in (character.lower(), character.upper()) if len(other) == 1 and not other.isascii()}
    return alike | {json.dumps(spelling)[1:-1] for spelling in alike | cases}


def _any_of(texts: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(_exactly, sorted(texts)))})"


def _in_any_case(text: str) -> str:
    return f"(?i:{_exactly(text)})"


def _exactly(text: str) -> str:
    return "".join(rf"\U{ord(character):08x}" for character in text)


def _escaped(text: str) -> str:
    """The text as it is stored within a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
