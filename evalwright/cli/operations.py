"""Runs an operation from the command line: the lab, signals, the progress bar and the printed reply."""

import json
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Literal, TypeVar

import anyio
from anyio.abc import TaskStatus
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from evalwright.cli import output
from evalwright.cli.exit_codes import NO_EVIDENCE, operation_exit_code
from evalwright.cli.follow import follow_run, following
from evalwright.core.figures import json_in_full
from evalwright.engine import lab as labs
from evalwright.engine.execute import stop_reasons
from evalwright.engine.lab import Lab, open_lab
from evalwright.engine.temporal.options import TemporalOptions
from evalwright.formats.config_files import portable_yaml
from evalwright.host.project import Project
from evalwright.tools.operation import Call, Operation

# The width of output that goes to a pipe or a file.
_PIPE_WIDTH = 200
T = TypeVar("T")
Style = Literal["text", "json"]


async def in_lab(
    project: Project,
    work: Callable[[Call], Awaitable[T]],
    *,
    holdout: bool = False,
    follow: Style | None = None,
    temporal: TemporalOptions | None = None,
) -> T | None:
    """Open the project's lab and do some work in it. It returns None if a signal cancelled the work.

    With `follow`, the events of the runs that it starts are printed in that style. With `temporal`, workers run them.
    """
    result = None
    async with open_lab(project, temporal=temporal) as lab, anyio.create_task_group() as group:
        await group.start(_stop_on_signal, lab, group.cancel_scope)
        with progress_bar(Console(stderr=True)) as progress:
            # A run lives in the process that started it, so a command stays until its runs have ended.
            call = Call(lab, progress, channel="cli", stays=True, holdout=holdout)
            async with following(call, as_json=follow == "json") if follow else nullcontext(call) as call:
                result = await work(call)
        group.cancel_scope.cancel()
    if result is None:
        print("evalwright: stopped", file=sys.stderr)
    return result


def show(reply: dict[str, Any], *, as_json: bool, as_yaml: bool = False, after_events: bool = False) -> None:
    """Print a reply, as JSON, YAML or tables. After events, the JSON is one more line of their stream."""
    # A reader that leaves early, such as head, must not turn a failed gate into a success.
    with suppress(BrokenPipeError):
        if as_json and after_events:
            print(json_in_full(json.dumps({"type": "reply", **reply})))
        elif as_json:
            print(json_in_full(json.dumps(reply, indent=2)))
        elif as_yaml:
            print(portable_yaml(reply), end="")
        else:
            console = output_console()
            with console.capture() as captured:
                output.show(console, output.rounded(reply))
            print(captured.get(), end="")


async def run_command(
    project: Project,
    operation: Operation,
    arguments: dict[str, Any],
    *,
    as_json: bool,
    holdout: bool,
    follow: bool = False,
    as_yaml: bool = False,
    temporal: TemporalOptions | None = None,
) -> int:
    """Run an operation, print its reply, and return the exit code."""
    style = follow_style(follow=follow, as_json=as_json)
    reply = await in_lab(
        project, lambda call: operation.invoke(call, arguments), holdout=holdout, follow=style, temporal=temporal
    )
    if reply is None:
        return NO_EVIDENCE
    show(reply, as_json=as_json, as_yaml=as_yaml, after_events=follow)
    return operation_exit_code(operation.name, reply)


async def run_follow(project: Project, run_id: str, after_event: int, as_json: bool) -> int:
    """`evalwright follow`: print a run's events, then its summary, and return the exit code."""
    reply = await in_lab(project, lambda call: follow_run(call, run_id, after_event=after_event, as_json=as_json))
    if reply is None:
        return NO_EVIDENCE
    show(reply, as_json=as_json, after_events=True)
    return operation_exit_code("get_run", reply)


def follow_style(*, follow: bool, as_json: bool) -> Style | None:
    if not follow:
        return None
    return "json" if as_json else "text"


def output_console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


async def _stop_on_signal(
    lab: Lab, scope: anyio.CancelScope, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """On a signal, stop the lab's runs so that their results are still shown. With none, cancel the work."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        task_status.started()
        async for number in signals:
            lab.stop_waiting()
            if not lab.stop_all("cancelled", stop_reasons.by_signal(number.name)):
                scope.cancel()


@contextmanager
def progress_bar(console: Console) -> Iterator[labs.Progress]:
    """A progress callback that draws a bar on a terminal. The bar appears at the first call."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("trials", total=None)

    async def update(done: int, total: int) -> None:
        bar.start()
        bar.update(task, completed=done, total=total)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
