r"""Regular expressions that look for a text in a trial's stored JSON, without parsing it.

Parsing 100,000 transcripts takes seconds, and these patterns settle nearly all of them in a fraction of that.

| Pattern    | A transcript that matches it                                                    |
|------------|---------------------------------------------------------------------------------|
| `anywhere` | Has the text, but perhaps as a field's name or in a field that is not searched. |
| `possible` | May have it in a searched field. One that does not match cannot.                |
| `certain`  | Has it in a searched field. One that does not match still may.                  |

They are written for the engine of pydantic-core, which takes linear time, and ignores case faster than `re`. They
expect JSON as the store writes it: with no spaces, and with only `"`, `\` and control characters escaped.
"""

import json
import re
from collections.abc import Callable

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


def matcher(pattern: str) -> Matcher:
    """A function that says whether the pattern occurs in a text, or in UTF-8."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


def literal(text: str) -> str:
    """The text itself, in any case."""
    return f"(?i:{''.join(map(_code_point, text))})"


def anywhere(text: str) -> str:
    """The text in any form that it can have in stored JSON: inside a string, or as JSON itself."""
    forms = []
    for index, character in enumerate(text):
        escaped = _escaped(character)
        form = _code_point(character)
        if escaped != character:
            form = f"(?:{form}|{literal(escaped)})"
        # JSON is searched with line breaks, and with a space after each colon. It is stored without them.
        may_follow_colon = index == 0 or text[index - 1] == ":"
        is_layout = character == "\n" or (character == " " and may_follow_colon)
        forms.append(f"{form}?" if is_layout else form)
    return f"(?i:{''.join(forms)})"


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
    in_string = f'"{_WHOLE_CHARACTERS}{literal(_escaped(text))}'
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
        ways.append(f'{unclosed}"{before}{literal(parts["inside"])}{after}')
    if _DIGITS.fullmatch(text):
        ways.append(unclosed + text)
    return ways


def _members(depth: int, deeper: str | None = None) -> str:
    """Any stretch of JSON that closes each string and bracket that it opens. `deeper` stands for what is too deep."""
    nested = f"{_OPEN}{_members(depth - 1, deeper)}{_CLOSE}" if depth else deeper
    choices = [r'[^"{}\[\]]', f'"{_CHARACTERS}"', nested]
    return f"(?:{'|'.join(filter(None, choices))})*"


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _code_point(character: str) -> str:
    return rf"\x{{{ord(character):x}}}"
