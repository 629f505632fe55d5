"""What `describe` knows of the tools themselves: each one in full, and the types that their replies hold."""

import functools

from pydantic import BaseModel

from evalwright.tools.operation import Operation
from evalwright.tools.schemas import nested_models


def operations() -> dict[str, Operation]:
    # The list of operations includes describe, so it cannot be imported before describe is.
    from evalwright.tools import OPERATIONS

    return OPERATIONS


@functools.cache
def reply_types() -> dict[str, type[BaseModel]]:
    """The types that are nested in replies, by name."""
    types: dict[str, type[BaseModel]] = {}
    for operation in operations().values():
        types |= {model.__name__: model for model in nested_models(operation.reply)}
    return dict(sorted(types.items()))
