"""JSON Schemas in the plain form that every client can read: no $ref, titles or optional nulls; arrays with items."""

import json
import typing
from typing import Any

from pydantic import BaseModel

_LARGE_CHARS = 1_000
# The key of a definition that says where its fields are described. It ends up in the description of each use.
_POINTER = "x-described-at"
_EMPTY_DEFAULTS: tuple[Any, ...] = (None, [], {}, "")
_JSON_TYPES = ("string", "number", "boolean", "object", "array", "null")


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """A model's schema in the plain form. Its docstring is left out, as callers give that beside it."""
    full = model.model_json_schema()
    schema = _plain(full, full.get("$defs", {}))
    schema.pop("description", None)
    return schema


def shallow_schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """A reply's schema in which each nested model is just an object, with the call of `describe` that explains it."""
    full = model.model_json_schema()
    definitions = {}
    for name, definition in full.get("$defs", {}).items():
        if "properties" in definition:
            definition = {"type": "object", _POINTER: f"See describe(topic='{definition['title']}')."}
        definitions[name] = definition
    schema = _plain(full, definitions)
    schema.pop("description", None)
    return schema


def nested_models(model: type[BaseModel]) -> set[type[BaseModel]]:
    """The models that a model's fields hold, at any depth."""
    found: set[type[BaseModel]] = set()
    annotations: list[Any] = [field.annotation for field in model.model_fields.values()]
    while annotations:
        annotation = annotations.pop()
        annotations += typing.get_args(annotation)
        if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in found:
            found.add(annotation)
            annotations += [field.annotation for field in annotation.model_fields.values()]
    return found


def without_repeats(schema: dict[str, Any]) -> dict[str, Any]:
    """A reply's schema, with each large part spelled out only where it comes first."""
    first_paths: dict[str, str] = {}

    def visit(node: dict[str, Any], path: str) -> dict[str, Any]:
        if "properties" in node:
            text = json.dumps(node["properties"])
            first_path = first_paths.setdefault(text, path)
            if len(text) > _LARGE_CHARS and first_path != path:
                return {"type": "object", "description": f"As {first_path}."}
            fields = {name: visit(child, f"{path}.{name}".lstrip(".")) for name, child in node["properties"].items()}
            return node | {"properties": fields}
        if "items" in node:
            return node | {"items": visit(node["items"], path)}
        return node

    return visit(schema, "")


def _plain(node: dict[str, Any], definitions: dict[str, Any], *, optional: bool = False) -> dict[str, Any]:
    """One node of pydantic's schema, made plain. An `optional` field can be left out, so it need not offer null."""
    node = {key: value for key, value in node.items() if key not in ("title", "$defs")}
    if "default" in node and node["default"] in _EMPTY_DEFAULTS:
        del node["default"]
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        inlined = {key: value for key, value in target.items() if key != "description"}
        if pointer := inlined.pop(_POINTER, None):
            node["description"] = f"{node.get('description', '')} {pointer}".lstrip()
        return _plain(inlined | node, definitions)
    if "anyOf" in node:
        choices = [item for item in node.pop("anyOf") if not (optional and item == {"type": "null"})]
        plain = [_plain(item, definitions) for item in choices]
        if len(plain) == 1:
            descriptions = [part["description"] for part in (node, plain[0]) if "description" in part]
            return plain[0] | node | ({"description": " ".join(descriptions)} if descriptions else {})
        return {"anyOf": plain} | node
    if "type" not in node:
        # Some clients reject a schema that says nothing, so "any value" is spelled out.
        return {"anyOf": [_with_items({"type": kind}) for kind in _JSON_TYPES]} | node
    if node.get("additionalProperties") is True:
        del node["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _plain(node[key], definitions)
    if "properties" in node:
        required = node.get("required", ())
        node["properties"] = {
            name: _plain(child, definitions, optional=name not in required)
            for name, child in node["properties"].items()
        }
    return _with_items(node)


def _with_items(node: dict[str, Any]) -> dict[str, Any]:
    """The node, with `items` if it is an array. VS Code rejects every tool of a server if one array has none."""
    if node["type"] == "array" and "items" not in node:
        return node | {"items": {}}
    return node
