"""The short form of an operation that `tools/list` gives. A client keeps that list in its model's context.

It has the first paragraph of a description, the first sentence about each argument, and the top level of a reply.
The full text is in `describe`, docs/reference/tools.md, the command's help and the Python API.
"""

import re
from collections.abc import Mapping
from typing import Any

from evalwright.tools.operation import Operation
from evalwright.tools.schemas import shallow_schema_of

# A tool that has the options of another, which are then described only there.
_SHARES_WITH = {"start_batch": "start_run"}
# Limits on length, and very large numbers, only guard against mistakes. The refusal of a call names them.
_LENGTH_LIMITS = ("minItems", "maxItems", "maxLength")
_NUMBER_LIMITS = ("minimum", "maximum", "exclusiveMaximum")
_LARGEST_LISTED_NUMBER = 2_000
_SENTENCE_BREAK = re.compile(r"(?<=[^.]\.) ")


def listed_description(operation: Operation) -> str:
    if owner := _SHARES_WITH.get(operation.name):
        return f"{operation.summary} Its other options are those of {owner}."
    return operation.summary


def listed_input_schema(operation: Operation, operations: Mapping[str, Operation]) -> dict[str, Any]:
    """The schema of the arguments. It accepts all that the full one does."""
    schema = operation.input_schema()
    if owner := _SHARES_WITH.get(operation.name):
        owned = operations[owner].input_schema()["properties"]
        for name, argument in schema["properties"].items():
            states_default = "Default" in argument.get("description", "")
            if argument == owned.get(name) and not states_default:
                argument.pop("description", None)
    return _shortened(schema)


def listed_output_schema(operation: Operation) -> dict[str, Any]:
    """The schema of the reply's own fields. Each nested type names the topic of `describe` that has it."""
    return shallow_schema_of(operation.reply)


def _shortened(node: dict[str, Any]) -> dict[str, Any]:
    short = {key: value for key, value in node.items() if not _is_unlisted_limit(key, value)}
    if "description" in short:
        short["description"] = _first_sentence_and_default(short["description"])
    if "properties" in short:
        short["properties"] = {name: _shortened(child) for name, child in short["properties"].items()}
    if "anyOf" in short:
        short["anyOf"] = [_shortened(choice) for choice in short["anyOf"]]
    for key in ("items", "additionalProperties"):
        if isinstance(short.get(key), dict):
            short[key] = _shortened(short[key])
    return short


def _is_unlisted_limit(key: str, value: Any) -> bool:
    return key in _LENGTH_LIMITS or (key in _NUMBER_LIMITS and abs(value) > _LARGEST_LISTED_NUMBER)


def _first_sentence_and_default(description: str) -> str:
    first, *later = _SENTENCE_BREAK.split(description)
    defaults = [sentence for sentence in later if sentence.startswith("Default")]
    return " ".join([first, *defaults])
