"""The signature and the docstring of an operation's method, from its declaration."""

import textwrap
from inspect import Parameter, Signature

from pydantic.fields import FieldInfo

from evalwright.tools.operation import Operation

_DOCSTRING_WIDTH = 108


def fields_of(operation: Operation) -> dict[str, FieldInfo]:
    """An operation's arguments by the names that callers write, with those that can be given by position first."""
    fields = {field.alias or name: field for name, field in operation.arguments.model_fields.items()}
    return {name: fields[name] for name in operation.positional} | fields


def signature_of(operation: Operation) -> Signature:
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    for name, field in fields_of(operation).items():
        kind = Parameter.POSITIONAL_OR_KEYWORD if name in operation.positional else Parameter.KEYWORD_ONLY
        default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
        follows_optional = name in operation.positional and parameters[-1].default is not Parameter.empty
        if follows_optional and field.is_required():
            # Python has no way to write this. The operation itself refuses a call without it.
            default = ...
        parameters.append(Parameter(name, kind, default=default))
    return Signature(parameters, return_annotation=operation.reply)


def docstring_of(operation: Operation) -> str:
    lines = textwrap.wrap(operation.description, _DOCSTRING_WIDTH)
    described = {name: field.description for name, field in fields_of(operation).items() if field.description}
    if described:
        lines += ["", "Args:"]
    for name, description in described.items():
        text = f"{name}: {description}"
        lines += textwrap.wrap(text, _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join(lines)
