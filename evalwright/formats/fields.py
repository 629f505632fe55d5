"""Reading the fields of JSON that others wrote, where any field may be missing or of the wrong type."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

from evalwright.core import jsontext
from evalwright.core.errors import Refusal

Json = dict[str, Any]

_LITERAL_PART = re.compile(
    r"""
    (?P<numpy> array(?=\() | ,\s*dtype=[^()\s]{1,20}(?=\)) )
    | '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"?
    | [\w.+-]+ | \S
    """,
    re.VERBOSE,
)
_MAX_LITERAL_CHARS = 1_000_000
_MAX_NUMBER_CHARS = 24
_MAX_AMOUNT = 1e20
_MAX_TOKENS = 1e12


def object_of(value: Any) -> Json:
    """The value if it is an object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def objects_of(value: Any) -> list[Json]:
    """The objects in a list. Anything that is not a list has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def parsed(value: Any) -> Any:
    """The list or object in a JSON text, as logs often hold them. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(Refusal):
            return jsontext.loads(value)
    return value


def parsed_literal(value: Any) -> Any:
    """As `parsed`, but also for a list or an object as Python or NumPy prints it, which pandas puts in cells."""
    value = parsed(value)
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")) and len(value) <= _MAX_LITERAL_CHARS:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            literal = ast.literal_eval(_as_python(value))
            return value if isinstance(literal, tuple) else jsontext.loads(json.dumps(literal))
    return value


def _as_python(text: str) -> str:
    """A literal with NumPy's arrays as lists. NumPy leaves out the commas, and Python would join such texts."""
    parts: list[str] = []
    for match in _LITERAL_PART.finditer(text):
        if match["numpy"]:
            continue
        if parts and parts[-1] not in "([{,:" and match[0] not in ")]},:":
            parts.append(",")
        parts.append(match[0])
    return " ".join(parts)


def amount(fields: Json, *keys: str) -> float | None:
    """The first of these fields that is a number, 0 or more, or the digits of one."""
    for key in keys:
        value = fields.get(key)
        if value is None:
            continue
        if isinstance(value, str) and _is_decimal(value):
            value = float(value)
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _MAX_AMOUNT:
            return float(value)
    return None


def _is_decimal(value: str) -> bool:
    return value.isascii() and len(value) <= _MAX_NUMBER_CHARS and value.replace(".", "", 1).isdigit()


def tokens(fields: Json, *keys: str) -> int | None:
    """The first of these fields that is a number, as a count of tokens."""
    for key in keys:
        if key in fields:
            value = fields[key]
            number = value if type(value) is int and 0 <= value < _MAX_TOKENS else amount(fields, key)
            if number is not None:
                return int(number) if number < _MAX_TOKENS else None
    return None


def text(fields: Json, *keys: str) -> str | None:
    """The first of these fields that is text, and not empty."""
    for key in keys:
        value = fields.get(key)
        if value and isinstance(value, str):
            return value
    return None


def camel_keys(value: Any) -> Json:
    """An object with its own keys in camel case. Google's APIs take both spellings, and its SDK dumps snake case."""
    return {to_camel(key) if "_" in key else key: item for key, item in object_of(value).items()}
