"""JSON Schemas in the plain form that every client can read: no $ref, no titles, no optional nulls."""

import json
from typing import Any

from pydantic import BaseModel

_LARGE_CHARS = 1_000


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    full = model.model_json_schema()
    schema = _plain(full, full.get("$defs", {}))
    schema.pop("description", None)
    return schema


def without_repeats(schema: dict[str, Any]) -> dict[str, Any]:
    """A reply's schema, with each large part spelled out only where it comes first. Clients check every reply by it."""
    first: dict[str, str] = {}

    def visit(node: dict[str, Any], path: str) -> dict[str, Any]:
        if "properties" in node:
            if len(text := json.dumps(node["properties"])) > _LARGE_CHARS and first.setdefault(text, path) != path:
                return {"type": "object", "description": f"As {first[text]}."}
            fields = {name: visit(child, f"{path}.{name}".lstrip(".")) for name, child in node["properties"].items()}
            return node | {"properties": fields}
        return node | {"items": visit(node["items"], path)} if "items" in node else node

    return visit(schema, "")


def _plain(node: dict[str, Any], definitions: dict[str, Any], *, optional: bool = False) -> dict[str, Any]:
    node = {key: value for key, value in node.items() if key not in ("title", "$defs")}
    if node.get("default", 0) in (None, [], {}, ""):
        del node["default"]
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _plain({key: value for key, value in target.items() if key != "description"} | node, definitions)
    if "anyOf" in node:
        choices = [item for item in node.pop("anyOf") if not (optional and item == {"type": "null"})]
        plain = [_plain(item, definitions) for item in choices]
        return (plain[0] if len(plain) == 1 else {"anyOf": plain}) | node
    if "type" not in node:
        # Some clients reject a schema that says nothing, so "any value" is spelled out.
        kinds = ("string", "number", "boolean", "object", "array", "null")
        return {"anyOf": [{"type": kind} for kind in kinds]} | node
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
    return node
