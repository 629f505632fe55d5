"""Writes what the project's functions return as JSON. Like `main`, it runs in the project's interpreter."""

from __future__ import annotations

import enum
import json
from collections.abc import Collection, Mapping, Set
from typing import Any, Callable

_SCALARS = (str, int, float, type(None))
_WRITTEN_AS_TEXT = ("Decimal", "Fraction", "UUID", "PurePath", "timedelta")


class BadResult(Exception):
    """The function returned something that cannot be written as JSON."""


def to_jsonable(value: Any) -> Any:
    """Convert a value that `json` cannot write, such as a pydantic model, a dataclass, a date or a Decimal."""
    if hasattr(value, "model_dump"):
        return _dump_model(value)
    if hasattr(value, "__fields__") and hasattr(value, "json"):
        # A model of pydantic 1.
        return json.loads(value.json())
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if isinstance(value, enum.Enum):
        return value.value
    # As text, a Decimal keeps every digit. These are known by name, since importing them would slow each start.
    if any(base.__name__ in _WRITTEN_AS_TEXT for base in type(value).__mro__):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        # A set's order differs from one process to the next.
        return sorted(value, key=repr)
    if isinstance(value, Collection) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}, which is not JSON")


def _dump_model(model: Any) -> Any:
    """A pydantic model's fields. Pydantic itself writes one that has types of its own, such as URLs."""
    try:
        return json.loads(json.dumps(model.model_dump(), default=to_jsonable))
    except TypeError:
        return model.model_dump(mode="json")


def _to_jsonable_or_text(value: Any) -> Any:
    try:
        return to_jsonable(value)
    except (TypeError, ValueError):
        return repr(value)


def _with_text_keys(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A value in which keys such as dates are converted too. `json` offers only values to its `default`."""
    if isinstance(value, dict):
        return {_key(key, convert): _with_text_keys(item, convert) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_text_keys(item, convert) for item in value]
    return value if isinstance(value, _SCALARS) else _with_text_keys(convert(value), convert)


def _key(key: Any, convert: Callable[[Any], Any]) -> Any:
    converted = _with_text_keys(key, convert)
    return converted if isinstance(converted, _SCALARS) else json.dumps(converted)


def dumps(value: Any) -> str:
    """A value as JSON text, or `BadResult`. Escapes would double the size of text outside ASCII, so it has none."""
    try:
        try:
            return json.dumps(value, default=to_jsonable, allow_nan=False, ensure_ascii=False)
        except TypeError:
            return json.dumps(_with_text_keys(value, to_jsonable), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadResult(f"the result cannot be used: {error}") from None


def loosely(value: Any) -> Any:
    """A value as JSON can hold it, with text in place of anything that it cannot."""
    try:
        return json.loads(json.dumps(_with_text_keys(value, _to_jsonable_or_text)), parse_constant=str)
    except RecursionError:
        return repr(value)
