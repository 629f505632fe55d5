"""A method for each operation. Editors and type checkers read methods.pyi, which `make generate` writes."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from evalwright.api.calls import answer, read_arguments
from evalwright.api.lab_thread import LabThread
from evalwright.api.signatures import docstring_of, signature_of
from evalwright.tools import OPERATIONS
from evalwright.tools.operation import Operation
from evalwright.tools.replies import Reply


class AsyncMethods:
    """The operations, as coroutines."""

    _thread: LabThread


class SyncMethods:
    """The operations, as methods that block."""

    _thread: LabThread


def _async_method(operation: Operation) -> Callable[..., Any]:
    async def method(self: AsyncMethods, /, *positional: Any, **named: Any) -> Reply:
        arguments = read_arguments(operation, positional, named)
        return await self._thread.run_async(partial(answer, operation, arguments))

    return method


def _sync_method(operation: Operation) -> Callable[..., Any]:
    def method(self: SyncMethods, /, *positional: Any, **named: Any) -> Reply:
        arguments = read_arguments(operation, positional, named)
        return self._thread.run(partial(answer, operation, arguments))

    return method


def _add_methods(owner: type, make_method: Callable[[Operation], Callable[..., Any]]) -> None:
    for operation in OPERATIONS.values():
        method = make_method(operation)
        method.__name__ = operation.name
        method.__qualname__ = f"{owner.__name__}.{operation.name}"
        method.__doc__ = inspect.cleandoc(docstring_of(operation))
        # This is what help() and a notebook show.
        vars(method)["__signature__"] = signature_of(operation)
        setattr(owner, operation.name, method)


_add_methods(AsyncMethods, _async_method)
_add_methods(SyncMethods, _sync_method)
