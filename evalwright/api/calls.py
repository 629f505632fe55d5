"""Calling an operation with Python's arguments."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from evalwright.core.errors import Refusal, located
from evalwright.core.jsontext import MAX_DEPTH
from evalwright.tools.operation import Call, Operation
from evalwright.tools.replies import Reply, whole_replies

_MAX_DEPTH = 2 * MAX_DEPTH
"""An argument wraps the values that `MAX_DEPTH` applies to."""
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")


def read_arguments(operation: Operation, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """All of a call's arguments by name, as JSON values, whether they were given by position or by name."""
    if len(positional) > len(operation.positional):
        allowed = ", ".join(operation.positional) or "no argument"
        raise TypeError(f"{operation.name}() takes {allowed} by position; name the others")
    arguments = dict(zip(operation.positional, positional, strict=False))
    if repeated := arguments.keys() & named.keys():
        raise TypeError(f"{operation.name}() got {min(repeated)} both by position and by name")
    converted = {}
    for name, value in (arguments | named).items():
        with located(name):
            converted[name] = _as_json(value)
    return converted


def _as_json(value: Any, depth: int = 0) -> Any:
    """A value as a client would have sent it. Paths, tuples, generators and NumPy's and pandas' values are taken."""
    if isinstance(value, str) and _HALF_CHARACTER.search(value):
        raise Refusal("a text holds half of a character (a lone surrogate), as when a file is read in a wrong encoding")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > _MAX_DEPTH:
        raise Refusal("a value holds itself, or is nested too deeply")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "columns"):
        raise Refusal('give a data frame as its rows, with to_dict("records")')
    if hasattr(value, "tolist"):
        return _as_json(value.tolist(), depth + 1)
    if isinstance(value, str | int | float):
        # It is a member of an enum, or of another subclass.
        return _as_json(value.value) if hasattr(value, "value") else value
    if isinstance(value, Mapping):
        return {_as_key(key): _as_json(item, depth + 1) for key, item in value.items()}
    # A set has another order in each process, so a test that had one would be a new version each time.
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return [_as_json(item, depth + 1) for item in value]
    raise Refusal(f"a {type(value).__name__} is not a JSON value; give text, a number, a list or a dict")


def _as_key(key: Any) -> str:
    key = _as_json(key)
    if type(key) is not int and not isinstance(key, str):
        raise Refusal(f"the keys of a dict should be text or whole numbers, got {key!r}")
    return str(key)


async def answer(operation: Operation, arguments: dict[str, Any], call: Call) -> Reply:
    """An operation's whole reply."""
    with whole_replies():
        return await operation.answer(call, arguments)
