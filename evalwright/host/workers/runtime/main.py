"""A worker process: it calls one of the project's functions, once for each request from `workers.WorkerPool`.

It runs in the project's own interpreter, which may be Python 3.8, so it imports only the standard library.
Requests and replies are lines of JSON:

    the first request   {"target": ..., "root": ..., "hidden": [...], "is_shared": bool, "watches_files": bool}
    each later request  {"args": [...], "kwargs": {...}, "as_tool": bool} or, for a framework's agent, {"turn": {...}},
                        with "workspace", "session_id" and "session", the number of the `WorkerSession`
    each reply          {"value": ...} or {"error": ..., "kind": ..., "provider_error": ...}, with "seconds",
                        and with "files" if it has opened project files that no reply has named yet

A shared worker goes on in `shared_loop` after its first reply.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import sys
import threading
import time
import traceback
from typing import Any, BinaryIO, Iterator

WORKSPACE_VARIABLE = "EVALWRIGHT_WORKSPACE"
_STDIN = 0
_STDOUT = 1
_STDERR = 2


class SetupError(BaseException):
    """A failure that is not the function's fault. It is no Exception, so the function's own handlers let it pass."""


def _import_sibling(file: str) -> Any:
    """Import a module from beside this script by its path, since Evalwright is not installed in this interpreter."""
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), file)
    name = "_evalwright_" + file.partition("/")[0].partition(".")[0]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


_errors = _import_sibling("provider_errors.py")
_frameworks = _import_sibling("frameworks/__init__.py")
_json = _import_sibling("results.py")
_opened = _import_sibling("opened_files.py")
_redirect = _import_sibling("redirect.py")
to_jsonable = _json.to_jsonable


def use_snapshot(root: str, hidden: list[str]) -> None:
    """Send imports to the snapshot, and refuse to open today's copy of a versioned file."""
    snapshot = os.getcwd()
    for index, entry in enumerate(sys.path):
        in_project = (entry + os.sep).startswith(root + os.sep)
        if in_project and not entry.startswith((snapshot, sys.prefix)):
            sys.path[index] = snapshot + entry[len(root) :]
    forbidden = {os.path.join(root, path) for path in hidden}

    def guard(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path = arguments[0]
        elif event == "exec":
            path = getattr(arguments[0], "co_filename", None)
        else:
            return
        if isinstance(path, (str, os.PathLike)) and os.path.realpath(path) in forbidden:
            raise SetupError(f"this older version runs from a snapshot, but tried to open today's {path}")

    sys.addaudithook(guard)


def load(target: str) -> Any:
    """Import the function or agent that `module:name` or `path/file.py:name` names."""
    module_name, _, attribute = target.partition(":")
    if module_name.endswith(".py"):
        folder, file = os.path.split(os.path.abspath(module_name))
        sys.path.insert(0, folder)
        module_name = file[: -len(".py")]
    try:
        loaded: Any = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        advice = "set `python` in the spec to use another"
        raise SetupError(f"{error} (the interpreter is {sys.executable}; {advice})") from None
    for part in attribute.split("."):
        if not hasattr(loaded, part):
            raise SetupError(f"{getattr(loaded, '__file__', module_name)} has no {attribute!r}")
        loaded = getattr(loaded, part)
    if not callable(loaded) and _frameworks.session_class(loaded) is None:
        raise SetupError(f"{target} is not a function, a pydantic-ai or Agents SDK agent, or a compiled graph")
    return loaded


def tool_arguments(function: Any, requested: dict[str, Any], workspace: str | None) -> dict[str, Any]:
    """The keyword arguments for a tool. A model chooses them, but never the folder that the tool works in."""
    arguments = {name: value for name, value in requested.items() if name != "workspace"}
    try:
        parameter = inspect.signature(function).parameters.get("workspace")
    except (TypeError, ValueError):
        return arguments
    if parameter is not None and workspace is not None:
        arguments["workspace"] = workspace
    elif parameter is not None and parameter.default is parameter.empty:
        raise SetupError("the tool takes a workspace, and the test has none")
    return arguments


@contextlib.contextmanager
def trial_scope(workspace: str | None) -> Iterator[None]:
    """Set the workspace's variable for one call. Afterwards it is unset, and the working directory is restored."""
    original_cwd = os.getcwd()
    os.environ.pop(WORKSPACE_VARIABLE, None)
    if workspace is not None:
        os.environ[WORKSPACE_VARIABLE] = workspace
    try:
        yield
    finally:
        os.environ.pop(WORKSPACE_VARIABLE, None)
        os.chdir(original_cwd)


class FunctionCaller:
    """Holds the loaded function between requests."""

    def __init__(self) -> None:
        self.opened_files = _opened.OpenedFiles()
        self.function: Any = None
        self.loop: Any = None
        self.shared_loop: Any = None
        """In a shared worker, the module of that name."""
        self._conversations: dict[int, Any] = {}
        """For a framework's agent, those in progress, by their session's number."""

    def answer(self, request: dict[str, Any]) -> Any:
        """The value to reply with. The first request only loads the function."""
        if self.function is None:
            self._set_up(request)
            return {"runs_framework": _frameworks.session_class(self.function) is not None}
        _redirect.begin_trial(request["session_id"])
        workspace = request["workspace"]
        if "turn" in request:
            if request["turn"]["is_first"]:
                self._conversations.clear()
            with trial_scope(workspace):
                return self._awaited(self._take_turn(request))
        kwargs = request["kwargs"]
        if request["as_tool"]:
            kwargs = tool_arguments(self.function, kwargs, workspace)
        with trial_scope(workspace):
            return self.call(request["args"], kwargs)

    async def reply_among_others(self, request: dict[str, Any]) -> dict[str, Any]:
        """The reply to a request in a shared worker."""
        _redirect.begin_trial(request["session_id"])
        try:
            if "turn" in request:
                return {"value": await self._take_turn(request)}
            value = self.function(*request["args"], **request["kwargs"])
            if inspect.isawaitable(value):
                value = await value
            if inspect.isasyncgen(value):
                return {"value": _joined(await _collect(value))}
            return {"value": _joined(list(value)) if inspect.isgenerator(value) else value}
        except BaseException as error:
            return _error_reply(error)

    def forget(self, session: int) -> None:
        self._conversations.pop(session, None)

    def _set_up(self, request: dict[str, Any]) -> None:
        if request.get("is_shared"):
            self.shared_loop = _import_sibling("shared_loop.py")
            self.shared_loop.split_output()
        # The first entry is this script's folder, whose modules (such as `main`) would shadow others.
        sys.path[:1] = [os.getcwd(), os.path.join(os.getcwd(), "src")]
        if request["hidden"]:
            use_snapshot(request["root"], request["hidden"])
        _redirect.install()
        if request.get("watches_files"):
            self.opened_files.watch()
        function = load(request["target"])
        if self.shared_loop and not _is_async(function):
            raise SetupError(f"trials_per_worker needs an async function, and {request['target']} is not one")
        self.function = function

    def call(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call the function, and await its result if it is async. The pieces that a generator yields are joined.

        No event loop runs during the call itself, so a synchronous function can run one of its own.
        """
        value = self._awaited(self.function(*args, **kwargs))
        if inspect.isasyncgen(value):
            return _joined(self._awaited(_collect(value)))
        return _joined(list(value)) if inspect.isgenerator(value) else value

    async def _take_turn(self, request: dict[str, Any]) -> Any:
        turn = request["turn"]
        if turn.pop("is_first"):
            self._conversations[request["session"]] = _frameworks.session_class(self.function)(self.function)
        try:
            reply = await self._conversations[request["session"]].take_turn(_frameworks.Turn(**turn))
        except _frameworks.CannotRun as error:
            raise SetupError(str(error)) from None
        # The app never meant its state or its tools' results to be JSON, so only the answer has to be.
        for key in reply.keys() - {"response"}:
            reply[key] = _json.loosely(reply[key])
        return reply

    def _awaited(self, value: Any) -> Any:
        if inspect.isawaitable(value):
            # Imported late, since it is slow to import and most functions are not async.
            import asyncio

            # One loop for the worker's life, since clients made at import bind to the first one.
            self.loop = self.loop or asyncio.new_event_loop()
            value = self.loop.run_until_complete(value)
        return value


def _is_async(target: Any) -> bool:
    if _frameworks.session_class(target) is not None:
        return True
    functions = (target, type(target).__call__)
    return any(inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function) for function in functions)


async def _collect(pieces: Any) -> list[Any]:
    return [piece async for piece in pieces]


def _joined(pieces: list[Any]) -> Any:
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def _take_over_stdio() -> tuple[BinaryIO, BinaryIO]:
    """Move requests and replies to private descriptors, since the function may read stdin or print."""
    requests = os.fdopen(os.dup(_STDIN), "rb")
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    return requests, replies


def _exit_status(error: BaseException) -> int:
    """The status that Python would exit with if nothing caught this error."""
    if not isinstance(error, SystemExit):
        return 1
    code = error.code or 0
    return code if isinstance(code, int) else 1


def _error_reply(error: BaseException) -> dict[str, Any]:
    """The reply for the error that is being handled, whose traceback goes to stderr."""
    _print_traceback(error)
    if isinstance(error, SetupError):
        return {"error": str(error), "kind": "setup"}
    if isinstance(error, _json.BadResult):
        return {"error": str(error), "kind": "malformed"}
    message = f"{type(error).__name__}: {error}"
    return {"error": message, "kind": "crash", "provider_error": _errors.provider_error(error)}


def _print_traceback(error: BaseException) -> None:
    """Print an error's traceback from the first frame of the project's, since those above it are the worker's own."""
    if isinstance(error, SetupError):
        error = error.__context__ or error
    own_places = (os.path.dirname(__file__), os.path.dirname(importlib.__file__), "<frozen importlib")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(own_places):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


class _Replies:
    """The pipe that replies are written to, from any thread."""

    def __init__(self, pipe: BinaryIO, opened_files: Any) -> None:
        self._pipe = pipe
        self._opened_files = opened_files
        self._worker_pid = os.getpid()
        self._lock = threading.Lock()

    def send(self, reply: dict[str, Any], exit_status: int = 0) -> None:
        if files := self._opened_files.take_new():
            reply["files"] = files
        try:
            text = _json.dumps(reply)
        except BaseException as error:
            del reply["value"]
            text = json.dumps({**reply, **_error_reply(error)})
        sys.stdout.flush()
        sys.stderr.flush()
        if os.getpid() != self._worker_pid:
            # The function forked, and this is its child. A second reply would be taken for the answer to the next call.
            os._exit(exit_status)
        with self._lock:
            # Half a surrogate pair has no UTF-8 form, and Python's escape for it is JSON's too.
            self._pipe.write(text.encode(errors="backslashreplace") + b"\n")
            self._pipe.flush()


def main() -> None:
    requests, pipe = _take_over_stdio()
    caller = FunctionCaller()
    replies = _Replies(pipe, caller.opened_files)
    for line in requests:
        status = 0
        started = time.perf_counter()
        try:
            reply = {"value": caller.answer(json.loads(line))}
        except BaseException as error:
            status = _exit_status(error)
            reply = _error_reply(error)
        replies.send({**reply, "seconds": time.perf_counter() - started}, status)
        if caller.shared_loop and caller.function is not None:
            caller.shared_loop.SharedLoop(caller.reply_among_others, caller.forget, replies.send).serve(requests)


if __name__ == "__main__":
    main()
