"""Writes the typed form of the API from the operations' declarations: methods.pyi and replies.py."""

import itertools
import json
import textwrap
import types
import typing
from collections.abc import Iterator
from inspect import Parameter
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from evalwright.api.signatures import docstring_of, fields_of, signature_of
from evalwright.tools import OPERATIONS
from evalwright.tools.operation import Operation
from evalwright.tools.run.reply.schema import RunReply
from evalwright.tools.run.start import StartReply

_NOTICE = "Written by `make generate` from the operations' declarations."
_INDENT = " " * 4
_METHODS_HEAD = f'''"""A method for each operation. {_NOTICE}"""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Literal, overload

from evalwright.api import replies
from evalwright.api.lab_thread import LabThread
'''


def replies_module() -> str:
    """The text of replies.py, which gives each operation's reply type a public path."""
    classes = {operation.reply for operation in OPERATIONS.values()}
    names = sorted(reply.__name__ for reply in classes)
    assert len(set(names)) == len(names), "two replies share a name"
    lines = [f'"""The types of the replies. {_NOTICE}"""', ""]
    ordered = sorted(classes, key=lambda reply: (reply.__module__, reply.__name__))
    for module, replies in itertools.groupby(ordered, key=lambda reply: reply.__module__):
        lines.append(f"from {module} import {', '.join(reply.__name__ for reply in replies)}")
    lines += ["", "__all__ = [", *(f'{_INDENT}"{name}",' for name in names), "]"]
    return "\n".join(lines) + "\n"


def methods_stub() -> str:
    """The text of methods.pyi."""
    parts = [_METHODS_HEAD]
    for owner, keyword in (("AsyncMethods", "async def"), ("SyncMethods", "def")):
        parts.append(f"class {owner}:\n{_INDENT}_thread: LabThread\n")
        for operation in OPERATIONS.values():
            parts += [textwrap.indent(method, _INDENT) for method in _methods(operation, keyword)]
    return "\n".join(parts)


def _methods(operation: Operation, keyword: str) -> Iterator[str]:
    parameters = dict(_parameters(operation))
    if operation.reply is not StartReply:
        yield _method(operation, keyword, parameters, operation.reply)
        return
    # Only a dry run lacks an id and a summary, so other callers need not check for None.
    for_real = parameters | {"dry_run": "dry_run: Literal[False] = ..."}
    yield "@overload\n" + _method(operation, keyword, for_real, RunReply)
    yield "@overload\n" + _method(operation, keyword, parameters | {"dry_run": "dry_run: Literal[True]"}, StartReply)


def _method(operation: Operation, keyword: str, parameters: dict[str, str], reply: type) -> str:
    docstring = docstring_of(operation).replace("\\", "\\\\")
    lines = [
        f"{keyword} {operation.name}(",
        *(f"{_INDENT}{parameter}," for parameter in parameters.values()),
        f") -> replies.{reply.__name__}:",
        textwrap.indent(f'"""{docstring}\n"""', _INDENT),
    ]
    return "\n".join(lines) + "\n"


def _parameters(operation: Operation) -> Iterator[tuple[str, str]]:
    """Each parameter's name, and its text in the stub."""
    fields = fields_of(operation)
    for name, parameter in signature_of(operation).parameters.items():
        if name == "self":
            yield name, name
            continue
        if parameter.kind is Parameter.KEYWORD_ONLY:
            # Only the first one counts, since they share a key.
            yield "*", "*"
        annotation = _annotation(fields[name].annotation)
        if name == "path":
            annotation = annotation.replace("str", "str | PathLike[str]", 1)
        default = "" if parameter.default is Parameter.empty else " = ..."
        yield name, f"{name}: {annotation}{default}"


def _annotation(hint: Any) -> str:
    """The type that a caller may give for a field. A spec is given as a dict."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is Annotated:
        return _annotation(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(_annotation, arguments)))
    if origin is Literal:
        return f"Literal[{', '.join(map(_literal, arguments))}]"
    if origin is list:
        item = _annotation(arguments[0])
        # A text is an iterable of texts, so one name in place of a list would go unnoticed.
        return "list[str] | tuple[str, ...]" if item == "str" else f"Iterable[{item}]"
    if origin is dict:
        return f"Mapping[{_annotation(arguments[0])}, {_annotation(arguments[1])}]"
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return "Mapping[str, Any]"
    return {type(None): "None", Any: "Any", str: "str", int: "int", float: "float", bool: "bool"}[hint]


def _literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)
