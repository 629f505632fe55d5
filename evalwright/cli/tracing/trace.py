"""`evalwright trace`: stands in for `claude --print`, and stores what happened as a run."""

import argparse
import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import anyio

from evalwright.cli.tracing.claude_args import ClaudeArguments, printed
from evalwright.cli.tracing.trace_logs import RawLogs
from evalwright.core.errors import Refusal, innermost
from evalwright.core.messages import Message, text_of
from evalwright.core.settings import Settings
from evalwright.core.transcript import Fault, Transcript
from evalwright.engine.imports.runs import RunImporter
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.lab import open_lab
from evalwright.formats.logs.claude.stream import StreamReader, read_events
from evalwright.host.processes import describe_exit
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.models.costs import price_call
from evalwright.storage.runs import NewRun

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRADING_S = 600
_CHUNK_BYTES = 65_536
_STDIN = 0
_STDERR = 2
_STDERR_WAIT_S = 2
# The exit statuses that a shell gives. The last is added to the number of a signal.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127
_KILLED_BY_SIGNAL = 128


def run_trace(options: argparse.Namespace, words: Sequence[str]) -> int:
    """Run Claude Code with these arguments, store its transcript, and end as it ended."""
    arguments = ClaudeArguments.read(words)
    reader = StreamReader(Transcript(), resumed=arguments.resumes, price=price_call)
    stdin = bytearray()
    logs = RawLogs(words, stdin) if options.log_dir else None
    started = time.perf_counter()
    try:
        child = subprocess.Popen(
            [options.program, *arguments.command_line()],
            stdin=None if os.isatty(_STDIN) else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if logs else None,
        )
    except OSError as error:
        print(f"evalwright: cannot start {options.program}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
    with _signals_forwarded(child), _stderr_copied(child, logs):
        if child.stdin:
            threading.Thread(target=_copy_stdin, args=(child.stdin, stdin), daemon=True).start()
        assert child.stdout is not None
        _relay_output(child.stdout, arguments, reader, logs)
        code = child.wait()
        working_s = time.perf_counter() - started - reader.backed_off_s
    reader.transcript.latency_ms = round(working_s * 1000, 3)
    logging.disable()
    run_id = None
    if reader.init or reader.results:
        with _noting_failure(options, "the trace was not stored"):
            transcript = _transcript(_user_turns(arguments, bytes(stdin)), reader, code)
            run_id = anyio.run(_store, options, transcript)
            _report(options, f"stored as {run_id}")
    if logs:
        with _noting_failure(options, "the logs were not written"):
            folder = logs.write(Path(options.log_dir), exit_code=code, run_id=run_id)
            _report(options, f"logs are in {folder}")
    if run_id and options.mlflow:
        with _noting_failure(options, "the trace was not logged to MLflow"):
            _report(options, f"logged to {anyio.run(_export_to_mlflow, options, run_id)}")
    if code < 0:
        _die_by_signal(-code)
    return code


def _die_by_signal(number: int) -> None:
    # SIGKILL can have no handler, and needs none.
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


@contextlib.contextmanager
def _signals_forwarded(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    previous_handlers = [
        signal.signal(number, lambda received, _: child.send_signal(received)) for number in _FORWARDED
    ]
    try:
        yield
    finally:
        for number, handler in zip(_FORWARDED, previous_handlers, strict=True):
            signal.signal(number, handler)


def _copy_stdin(pipe: IO[bytes], copy: bytearray) -> None:
    """Pass our input on to Claude Code, keeping a copy, since it is part of the prompt."""
    with contextlib.suppress(OSError), pipe:
        while chunk := os.read(_STDIN, _CHUNK_BYTES):
            copy += chunk
            pipe.write(chunk)
            pipe.flush()


@contextlib.contextmanager
def _stderr_copied(child: "subprocess.Popen[bytes]", logs: RawLogs | None) -> Iterator[None]:
    """Pass Claude Code's stderr on while keeping a copy, if there are logs to write."""
    if logs is None or child.stderr is None:
        yield
        return
    thread = threading.Thread(target=_copy_stderr, args=(child.stderr, logs.stderr), daemon=True)
    thread.start()
    yield
    # A process that Claude Code left running may hold the pipe open.
    thread.join(_STDERR_WAIT_S)


def _copy_stderr(pipe: IO[bytes], copy: bytearray) -> None:
    while chunk := os.read(pipe.fileno(), _CHUNK_BYTES):
        copy += chunk
        with contextlib.suppress(OSError):
            while chunk:
                chunk = chunk[os.write(_STDERR, chunk) :]


def _relay_output(stdout: IO[bytes], arguments: ClaudeArguments, reader: StreamReader, logs: RawLogs | None) -> None:
    """Read Claude Code's events, and print what it would have printed in the format that the caller asked for."""
    last_result = b""
    for line in stdout:
        if logs:
            logs.stdout += line
        is_event = line.startswith(b'{"')
        if not (arguments.converted and is_event):
            _write(line)
        results_before = len(reader.results)
        reader.feed_line(line)
        if len(reader.results) > results_before:
            last_result = line
    if arguments.converted and reader.results:
        text = printed(arguments.output_format, reader.results, last_result.decode(errors="replace"))
        _write(text.encode())


def _write(data: bytes) -> None:
    """Write to stdout. If its reader has left, the rest is dropped, so that the trace is still stored."""
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def _noting_failure(options: argparse.Namespace, failure: str) -> Iterator[None]:
    """Let the block fail with only a note. The caller's streams and exit status are Claude Code's, whatever happens."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        note = f"{failure}: {innermost(error)}"
        _report(options, note)
        if not options.report:
            with contextlib.suppress(OSError), Path("/dev/tty").open("w") as terminal:
                print(f"evalwright: {note}", file=terminal)


def _report(options: argparse.Namespace, note: str) -> None:
    if options.report:
        print(f"evalwright: {note}", file=sys.stderr)


def _user_turns(arguments: ClaudeArguments, stdin: bytes) -> list[str]:
    """What the user said: one prompt, or each message of streamed input."""
    if not arguments.streams_input:
        prompt = os.fsencode(arguments.prompt or "")
        return [b"\n".join(filter(None, (prompt, stdin))).decode(errors="replace")]
    events = []
    for line in stdin.splitlines():
        with contextlib.suppress(Refusal):
            events += read_events(line)
    return [text_of(event["message"].get("content")) for event in events if event["type"] == "user"] or [""]


def _transcript(turns: list[str], reader: StreamReader, code: int) -> Transcript:
    transcript = reader.transcript
    transcript.fault = reader.finish()
    if transcript.fault is None and not reader.is_complete(code):
        # A signal from the caller is no fault of the agent's.
        stopped = -code in _FORWARDED or code - _KILLED_BY_SIGNAL in _FORWARDED
        message = f"Claude Code ended without finishing: {describe_exit(code, '')}"
        transcript.fault = Fault(kind="setup" if stopped else "crash", message=message)
    # Each later turn follows the answer to the one before it. The last goes in first, so positions hold.
    placed_turns = list(zip(turns, [0, *reader.turn_ends], strict=False))
    for text, position in reversed(placed_turns):
        transcript.messages.insert(position, Message(role="user", content=text))
    transcript.prompt_length = 1
    # The prompt becomes a test, so it is masked before it is stored anywhere.
    return Masker().record(transcript)


async def _store(options: argparse.Namespace, transcript: Transcript) -> str:
    """Import the transcript as a run, wait for its grading, and return the run's id."""
    project = _project(options)
    fields = {"input": transcript.messages[0].text, "name": options.test}
    source = ImportSource(
        path="trace", suite=options.suite, mapping={}, graders=None, encoding=None, given=(fields, transcript)
    )
    async with open_lab(project) as lab:
        async with lab.launching() as (tx, launch):
            run = await RunImporter(tx, project, source).import_run(NewRun("import", Settings()), options.agent, {})
            await launch(run)
        await lab.wait([run.ref], _GRADING_S)
    return run.ref


async def _export_to_mlflow(options: argparse.Namespace, run_id: str) -> str:
    """Export the run, and return the location of MLflow's store."""
    # Importing the operations takes time, which a plain trace should not pay.
    from evalwright.tools.files.export import export
    from evalwright.tools.operation import Call

    async with open_lab(_project(options)) as lab:
        reply = await export.invoke(Call(lab, channel="cli"), {"run_id": run_id, "format": "mlflow"})
    return str(reply["path"])


def _project(options: argparse.Namespace) -> Project:
    return Project.at(getattr(options, "root", None), getattr(options, "db", None))
