"""YAML as JSON values. What was typed stays as it was typed: `no`, `1.10`, `007` and dates are text.

Inside a structure that is compared with JSON or sent as it, such as a tool's arguments, `True` and `1.50` are values.
Inside an expected object they could be either, and are `Unquoted`.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from types import MappingProxyType
from typing import Any

from evalwright.core.errors import Refusal, located, some
from evalwright.core.jsontext import MAX_DEPTH, Unquoted
from evalwright.core.text import quote

MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARS = 64_000_000
Tags = Mapping[str, Callable[[Any], Any]]
_Node = Any
"""A node of PyYAML's, which is only imported when it is needed."""

_JSON_WORDS = {"true": True, "false": False, "null": None, "": None}
_YAML_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "Null": None, "NULL": None, "~": None}
_JSON_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_MAYBE_JSON_FLOAT = re.compile(r"-?[0-9][0-9.e+-]{2,30}")
_YAML_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")
_JSON_KEYS = ("params", "body", "schema", "parameters", "input_schema", "arguments", "value", "where", "values")
_ANSWER_KEYS = ("expected", "expected_output")
_TEXT_KEYS = ("vars", "env", "headers", "stop")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD_TAG}str")
_TAG_TYPES = {"!": object, "!!str": str, "!!seq": list, "!!map": dict, "!!int": int, "!!float": float}


class Lined(dict[str, Any]):
    """A map that knows the line that it starts on."""

    line = 0


class _Context(Enum):
    """What the keys above a value say about it. Only in JSON are `True` and `1.50` values."""

    UNDECIDED = auto()
    ANSWER = auto()
    JSON = auto()
    TEXT = auto()


def load(text: str, *, tags: Tags = MappingProxyType({})) -> Any:
    """One document, or None if there is none. `tags` maps a tag such as "!replace" to a function of its value."""
    documents = _Converter(tags, with_lines=False).documents(text)
    if len(documents) > 1:
        second_line, _ = documents[1]
        raise Refusal(f"line {second_line}: a second YAML document starts here; only one is allowed")
    return documents[0][1] if documents else None


def load_all(text: str) -> list[Any]:
    """Every document, with each map a `Lined`."""
    return [value for _, value in _Converter({}, with_lines=True).documents(text)]


def root_node(text: str) -> _Node:
    """The nodes of a text that `load` has read, which know their lines."""
    from evalwright.formats.readers import yaml_nodes

    limits = yaml_nodes.Size(values=MAX_ALIASED_VALUES, chars=MAX_ALIASED_CHARS, depth=MAX_DEPTH)
    documents = yaml_nodes.compose(text, limits, check_tag=lambda node: None)
    roots: list[_Node] = [document.root for document in documents]
    return next(root for root in roots if root.id != "scalar")


def scalar(text: str) -> Any:
    """The value of unquoted text, if JSON would write that value in just this way. Otherwise the text."""
    if text in _JSON_WORDS:
        return _JSON_WORDS[text]
    if _JSON_INTEGER.fullmatch(text):
        return int(text)
    if _MAYBE_JSON_FLOAT.fullmatch(text):
        with suppress(ValueError):
            number = float(text)
            if math.isfinite(number) and repr(number) == text:
                return number
    return text


def _scalar_value(node: _Node, context: _Context) -> Any:
    text = node.value
    if node.style or node.tag in _TEXT_TAGS:
        return text
    if context is _Context.JSON:
        return _yaml_value(text)
    value = scalar(text)
    if context is _Context.ANSWER and value != (meant := _yaml_value(text)):
        value = Unquoted(text)
        value.value = meant
    return value


def _yaml_value(text: str) -> Any:
    if text in _YAML_WORDS:
        return _YAML_WORDS[text]
    if _YAML_NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    return scalar(text)


def _has_maps(node: _Node) -> bool:
    """Whether it is a map, or a list with one. A list of plain items may be texts or ids, such as 1.10."""
    return any(item.id == "mapping" for item in (node.value if node.id == "sequence" else [node]))


class _Converter:
    """Turns nodes into values. Each alias gives a copy, so changing one place never changes another."""

    def __init__(self, tags: Tags, *, with_lines: bool) -> None:
        self._tags = tags
        self._with_lines = with_lines

    def documents(self, text: str) -> list[tuple[int, Any]]:
        """The line and the value of each document that is not empty."""
        # Importing PyYAML would slow the start of every command.
        from evalwright.formats.readers import yaml_nodes

        limits = yaml_nodes.Size(values=MAX_ALIASED_VALUES, chars=MAX_ALIASED_CHARS, depth=MAX_DEPTH)
        documents = []
        for line, root in yaml_nodes.compose(text, limits, self._check_tag):
            value = self._value(root, _Context.UNDECIDED)
            if value is not None:
                documents.append((line, value))
        return documents

    def _check_tag(self, node: _Node) -> None:
        if node.tag in self._tags:
            return
        tag = node.tag.replace(_STANDARD_TAG, "!!")
        if node.id == "scalar":
            actual_type = type(_scalar_value(node, _Context.TEXT))
        else:
            actual_type = list if node.id == "sequence" else dict
        if not issubclass(actual_type, _TAG_TYPES.get(tag, ())):
            known = f" Known tags: {some(self._tags, 10)}." if self._tags else ""
            raise Refusal(
                f"line {_line(node)}: the tag {quote(tag)} cannot be used here. "
                f"If this is text, put it in quotes.{known}"
            )

    def _value(self, node: _Node, context: _Context) -> Any:
        if node.id == "scalar":
            value = _scalar_value(node, context)
        elif node.id == "sequence":
            value = [self._value(item, context) for item in node.value]
        else:
            value = self._map(node, context)
        if node.tag in self._tags:
            with located(f"line {_line(node)}"):
                return self._tags[node.tag](value)
        return value

    def _map(self, node: _Node, context: _Context) -> dict[str, Any]:
        children = {key.value: child for key, child in node.value}
        values = {key: self._value(child, self._context_of(key, children, context)) for key, child in children.items()}
        if not self._with_lines:
            return values
        lined = Lined(values)
        lined.line = _line(node)
        return lined

    def _context_of(self, key: str, children: dict[str, _Node], outer: _Context) -> _Context:
        """The context of one of a map's children. The outermost key that decides wins, but `stop` is always text."""
        if key == "stop":
            return _Context.TEXT
        if outer in (_Context.JSON, _Context.TEXT):
            return outer
        if key in _TEXT_KEYS:
            return _Context.TEXT
        if self._holds_json(key, children):
            return _Context.JSON
        return _Context.ANSWER if key in _ANSWER_KEYS and _has_maps(children[key]) else outer

    def _holds_json(self, key: str, children: dict[str, _Node]) -> bool:
        if key == "value" and "type" in children and children["type"].value == "json_path":
            return True
        child = children[key]
        # A tag such as !replace wraps its value in a map.
        is_map = child.id == "mapping" or child.tag in self._tags
        if key.startswith("params."):
            # A matrix lists a parameter's levels under its path.
            return is_map or child.id == "sequence"
        return (is_map and key in _JSON_KEYS) or (key == "value" and _has_maps(child))


def _line(node: _Node) -> int:
    return int(node.start_mark.line) + 1
