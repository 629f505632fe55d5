"""The types that the tools' replies hold, which `describe` gives in place of each tool's output schema."""

import functools

from pydantic import BaseModel

from evalwright.tools.operation import DECLARED
from evalwright.tools.schemas import nested_models


@functools.cache
def reply_types() -> dict[str, type[BaseModel]]:
    """The types that are nested in replies, by name."""
    types: dict[str, type[BaseModel]] = {}
    for operation in DECLARED.values():
        types |= {model.__name__: model for model in nested_models(operation.reply)}
    return dict(sorted(types.items()))
