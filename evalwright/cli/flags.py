"""Command-line flags, derived from an operation's input schema."""

import argparse
import functools
import re
import sys
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal

if TYPE_CHECKING:
    from evalwright.tools.operation import Operation

_SCALARS = {"string": str, "integer": int, "number": float}
# How a list of strings or of objects starts, when it is written out as one word.
_LIST_OPENINGS = ('["', "['", "[{")


def add_arguments(
    parser: argparse._ActionsContainer,
    operation: "Operation",
    *,
    leave_out: Container[str] = (),
    defaults_from: str | None = None,
) -> None:
    """Adds a flag for each of an operation's arguments. Those that go by position can be given either way.

    `defaults_from` is for the help, and names what outranks the operation's own defaults.
    """
    for name, schema in operation.input_schema()["properties"].items():
        if name in leave_out:
            continue
        options = {"help": _help_text(schema, defaults_from), **_parsing_options(schema)}
        if name in operation.positional:
            nargs = "*" if options.get("nargs") == "+" else "?"
            shared = {key: options[key] for key in ("type", "help") if key in options}
            parser.add_argument(_positional_dest(name), metavar=name.upper(), nargs=nargs, **shared)
            options["help"] = argparse.SUPPRESS
        parser.add_argument(f"--{name.replace('_', '-')}", dest=_flag_dest(name), default=None, **options)


def _flag_dest(name: str) -> str:
    """Where argparse keeps a flag's value. The prefix keeps it apart from the flags that all commands share."""
    return f"arg_{name}"


def _positional_dest(name: str) -> str:
    return f"_{name}"


def _help_text(schema: dict[str, Any], defaults_from: str | None) -> str:
    text: str = schema.get("description", "")
    if schema.get("default"):
        text += f" Default: {schema['default']}."
    if defaults_from:
        text = re.sub("Default:? ", f"Default: {defaults_from}, else ", text)
    # argparse takes the text for a format string.
    return text.replace("%", "%%")


def _parsing_options(schema: dict[str, Any]) -> dict[str, Any]:
    """The keywords for `add_argument` that read a value of this schema."""
    kind = schema.get("type")
    if kind == "boolean":
        return {"action": argparse.BooleanOptionalAction}
    if "enum" in schema:
        return {"metavar": "{" + ",".join(schema["enum"]) + "}"}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind], "metavar": "TEXT" if kind == "string" else "N"}
    item_schema = schema.get("items", {})
    if kind == "array" and item_schema.get("type") in _SCALARS:
        return {"nargs": "+", "action": "extend", "metavar": "ITEM"}
    if _may_be_a_name(item_schema):
        return {"nargs": "+", "action": "extend", "type": _name_or_json, "metavar": "NAME|JSON"}
    if _may_be_a_name(schema):
        return {"type": _name_or_json, "metavar": "NAME|JSON|@FILE"}
    return {"type": functools.partial(_json_value, as_list=kind == "array"), "metavar": "JSON|@FILE"}


def _may_be_a_name(schema: dict[str, Any]) -> bool:
    return {"type": "string"} in schema.get("anyOf", ())


def _name_or_json(text: str) -> Any:
    return _json_value(text, as_list=False) if text.lstrip().startswith(("{", "[", "@")) else text


def _json_value(text: str, *, as_list: bool) -> Any:
    """Reads JSON, from a file for `@FILE` or from stdin for `@-`. With `as_list`, a lone object is put in a list."""
    try:
        if text.startswith("@"):
            content = sys.stdin.buffer.read() if text == "@-" else Path(text[1:]).read_bytes()
            text = content.decode("utf-8-sig")
        value = jsontext.loads(text)
    except (OSError, UnicodeError, Refusal) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return [value] if as_list and isinstance(value, dict) else value


def read_arguments(parsed: argparse.Namespace, operation: "Operation") -> dict[str, Any]:
    """The operation's arguments that the command line gave, by name."""
    arguments = {}
    for name, schema in operation.input_schema()["properties"].items():
        flag_value = getattr(parsed, _flag_dest(name), None)
        positional_value = getattr(parsed, _positional_dest(name), None)
        values = [value for value in (flag_value, positional_value) if value not in (None, [])]
        if len(values) > 1:
            raise Refusal(f"{name} is given twice")
        if values:
            [value] = values
            arguments[name] = _unwrap_list(value) if schema.get("type") == "array" else value
    return arguments


def _unwrap_list(items: Any) -> Any:
    """Takes a whole list that was given as one word out of the list that argparse put around it."""
    if len(items) == 1 and str(items[0]).startswith(_LIST_OPENINGS):
        return items[0]
    return items
