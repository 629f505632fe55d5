"""Finding the file and the line that a part of a merged config came from.

The files are parsed again for this, which happens only once a mistake has been found.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from evalwright.core.errors import Keys
from evalwright.formats.readers import yaml_file

_Node = Any
"""A node of PyYAML's."""
_IDENTIFYING_KEYS = ("name", "path")


class _Found(NamedTuple):
    depth: int
    """How many of the keys the file has."""
    line: int


def place_of(keys: Keys, document: dict[str, Any], texts: Mapping[str, str]) -> str:
    """Where the keys lead, such as "base.yaml: line 12". `texts` has the files in the order of merging.

    It is the file that has most of the keys, and of those the last, since that one's value counts.
    """
    found = {label: _follow(keys, document, yaml_file.root_node(text)) for label, text in texts.items()}
    label = max(reversed(found), key=lambda label: found[label].depth)
    return f"{label}: line {found[label].line}" if found[label].depth else label


def _follow(keys: Keys, value: Any, node: _Node) -> _Found:
    """Follow the keys through the merged document and one file's nodes together, as far as the file goes."""
    found = _Found(depth=0, line=0)
    for key in keys:
        if isinstance(value, dict) and key in value:
            step = _field(node, key)
            value = value[key]
        elif isinstance(value, list) and (index := _index_of(key, value)) is not None:
            step = _item(node, value, index)
            value = value[index]
        else:
            # A field that is missing has no line, and pydantic names the members of a union among its keys.
            continue
        if step is None:
            break
        start, node = step
        found = _Found(found.depth + 1, start.line + 1)
    return found


def _index_of(key: str | int, items: list[Any]) -> int | None:
    """The position that a key stands for in a list: its number, or that of the last item with that name."""
    if isinstance(key, int):
        return key if key < len(items) else None
    named = [index for index, item in enumerate(items) if _identity(item) == key]
    return named[-1] if named else None


def _field(node: _Node, key: str | int) -> tuple[Any, _Node] | None:
    """The start of a map's field, and its value's node."""
    for key_node, child in node.value if node.id == "mapping" else ():
        if key_node.value == key:
            # A key that `<<` brought in has no position of its own.
            return key_node.start_mark or child.start_mark, child
    return None


def _item(node: _Node, merged_items: list[Any], index: int) -> tuple[Any, _Node] | None:
    """The start and the node of a list's item. Named items merge, so a file may have one at another position."""
    if node.id != "sequence":
        return None
    identity = _identity(merged_items[index])
    candidates = node.value
    if len(candidates) == len(merged_items) and (identity is None or _node_identity(candidates[index]) == identity):
        return candidates[index].start_mark, candidates[index]
    matches = [child for child in candidates if identity is not None and _node_identity(child) == identity]
    return (matches[-1].start_mark, matches[-1]) if matches else None


def _identity(item: Any) -> str | None:
    if isinstance(item, dict):
        item = next((item[key] for key in _IDENTIFYING_KEYS if key in item), None)
    return item if isinstance(item, str) else None


def _node_identity(node: _Node) -> str | None:
    if node.id == "scalar":
        return str(node.value)
    fields = (field for key in _IDENTIFYING_KEYS if (field := _field(node, key)))
    return next((child.value for _, child in fields if child.id == "scalar"), None)
