"""The `evalwright` command: builds the parser, calls the chosen command, and turns errors into exit codes.

A command's module is imported only when it is chosen, so that `serve` starts quickly.
"""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from evalwright import __version__
from evalwright.cli import command_flags, command_list, flags, worker
from evalwright.cli.exit_codes import BAD_INPUT, FINE, GATE_CODES, NO_EVIDENCE
from evalwright.core.errors import GateRefusal, Refusal, innermost
from evalwright.host.project import Project
from evalwright.host.start_up import importing_much
from evalwright.server import catalogue

if TYPE_CHECKING:
    from evalwright.tools.operation import Operation

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_EPILOG = """`evalwright COMMAND --help` shows a command's options.

Exit codes:
  0  Fine. That includes failing tests, and a gate that only warns.
  1  A gate failed.
  2  The usage or the input was wrong.
  3  The run failed, was stopped, or gave too little evidence."""


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """The parser for these words of a command line."""
    shared = command_flags.shared_flags()
    parser = argparse.ArgumentParser(
        "evalwright",
        usage="evalwright [options] COMMAND ...",
        epilog=_EPILOG,
        parents=[shared],
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"evalwright {__version__}")
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, prog="evalwright", help=argparse.SUPPRESS
    )
    _add_commands(commands, shared, words)
    _add_operations(commands, shared, words)
    parser.description = f"Evaluate LLM apps and agents.\n\n{command_list.grouped_help(commands.choices)}"
    return parser


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """Each command's parser by its name, with all of its flags."""
    parser = _parser(list(command_list.SUMMARIES))
    [commands] = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return commands.choices


def _add_commands(commands: _Commands, shared: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Add the commands that are not operations. `command_list` has their groups and summaries."""

    def add(name: str, **options: Any) -> argparse.ArgumentParser:
        options.setdefault("description", command_list.SUMMARIES[name])
        return commands.add_parser(name, parents=[shared], allow_abbrev=False, **options)

    command_flags.add_serve(add("serve", description=None))
    worker.add_worker_flags(add("worker", description=None))
    command_flags.add_evalhub_adapter(commands.add_parser("evalhub-adapter"))
    # The demo makes a project of its own, so it takes none of the shared flags.
    demo = commands.add_parser("demo")
    command_flags.add_demo(demo)
    trace = add(
        "trace",
        description="Run `claude --print ARGS`, passing input, output and exit status through, and store a run.",
        usage="evalwright trace [options] -- ARGS",
    )
    command_flags.add_trace(trace)
    add("init")
    command_flags.add_config(add("config"))
    run = add("run")
    command_flags.add_run(run)
    if "run" in words:
        command_flags.add_start_options(run, _operation("start-run"))
    command_flags.add_follow(add("follow"))
    command_flags.add_install(add("install"))
    command_flags.add_prune(add("prune"))
    command_flags.add_monitor(add("monitor"))
    command_flags.add_backup(add("backup"))
    command_flags.add_restore(add("restore"))
    command_flags.add_fill_costs(add("fill-costs"))
    add("revoke-keys")
    command_flags.add_view(add("view"))


def _add_operations(commands: _Commands, shared: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Add a command for each operation."""
    for tool in catalogue.tools().values():
        name = tool["name"].replace("_", "-")
        command = commands.add_parser(
            name,
            description=tool["description"],
            parents=[shared],
            allow_abbrev=False,
        )
        # Importing the operations takes time, so only the command in use gets its flags.
        if name in words:
            operation = _operation(name)
            # The catalogue has only the first paragraph.
            command.description = operation.description
            flags.add_arguments(command, operation)
            if operation.effect == "spend":
                worker.add_executor_flags(command)
        if "detach" in tool["inputSchema"]["properties"]:
            command_flags.add_follow_flag(command)
        if name == "export":
            command.add_argument("--include-holdout", action="store_true", help="Write held-out tests' contents too.")


def _operation(command: str) -> "Operation":
    with importing_much():
        from evalwright.tools import OPERATIONS

    return OPERATIONS[command.replace("-", "_")]


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _parser(words)
    parsed = parser.parse_args(words)
    if "yaml" in parsed and "json" in parsed:
        parser.error("give --json or --yaml, not both")
    if "yaml" in parsed and (parsed.command == "follow" or getattr(parsed, "follow", False)):
        parser.error("events are printed one to a line, as text or with --json; leave out --yaml")
    if parsed.command == "trace" and "--" in words:
        # argparse would drop a second "--", which is Claude Code's to read.
        parsed.words = words[words.index("--") + 1 :]
    return parsed


def _dispatch(parsed: argparse.Namespace) -> int:
    """Run the chosen command, and return its exit code."""
    if parsed.command == "demo":
        from evalwright.cli.demo import copy_demo, run_demo

        return anyio.run(run_demo) if parsed.copy is None else copy_demo(parsed.copy)
    if parsed.command == "trace":
        from evalwright.cli.tracing.trace import run_trace

        return run_trace(parsed, parsed.words)
    if parsed.command == "evalhub-adapter":
        from evalwright.cli.evalhub_adapter import run_evalhub_adapter

        return anyio.run(run_evalhub_adapter, parsed)
    project = Project.at(getattr(parsed, "root", None), getattr(parsed, "db", None))
    return _dispatch_in_project(project, parsed)


def _dispatch_in_project(project: Project, parsed: argparse.Namespace) -> int:
    match parsed.command:
        case "serve":
            with importing_much():
                from evalwright.cli.serve import run_serve

            return run_serve(project, parsed)
        case "worker":
            return worker.run_worker(project, parsed)
        case "view":
            from evalwright.web.app import serve_view

            return serve_view(project, parsed.port, by=parsed.by, open_browser=not parsed.no_browser)
        case "prune":
            from evalwright.cli.prune import run_prune

            return anyio.run(run_prune, project, parsed)
        case "backup" | "restore":
            from evalwright.cli.backup import run_backup, run_restore

            return anyio.run(run_backup if parsed.command == "backup" else run_restore, project, parsed)
        case "fill-costs" | "revoke-keys":
            from evalwright.cli.openrouter import run_fill_costs, run_revoke_keys

            return anyio.run(run_fill_costs if parsed.command == "fill-costs" else run_revoke_keys, project, parsed)
        case "install":
            from evalwright.cli.clients.install import install

            return install(project, parsed.clients, force=parsed.force)
        case "init":
            from evalwright.cli.init import init

            return init(project)
        case "config":
            from evalwright.cli.config import show_config

            return anyio.run(show_config, project, parsed)
        case "run":
            from evalwright.cli.run import run

            return anyio.run(run, project, parsed)
        case "follow":
            from evalwright.cli.operations import run_follow

            return anyio.run(run_follow, project, parsed.run_id, parsed.after_event, "json" in parsed)
        case "monitor":
            from evalwright.cli.monitor import run_monitor

            return anyio.run(run_monitor, project, parsed)
        case _:
            return _run_operation(project, parsed)


def _run_operation(project: Project, parsed: argparse.Namespace) -> int:
    from evalwright.cli.operations import run_command

    operation = _operation(parsed.command)
    arguments = flags.read_arguments(parsed, operation)
    holdout = getattr(parsed, "include_holdout", False)
    follow = getattr(parsed, "follow", False)
    temporal = worker.read_temporal_options(parsed)
    return anyio.run(
        lambda: run_command(
            project,
            operation,
            arguments,
            as_json="json" in parsed,
            as_yaml="yaml" in parsed,
            holdout=holdout,
            follow=follow,
            temporal=temporal,
        )
    )


def _report_refusal(refusal: Refusal, parsed: argparse.Namespace) -> int:
    """Print a refusal, and return its exit code."""
    if "json" in parsed:
        print(json.dumps({"error": str(refusal)}))
    elif "yaml" in parsed:
        from evalwright.formats.config_files import portable_yaml

        print(portable_yaml({"error": str(refusal)}), end="")
    print(f"evalwright: {refusal}", file=sys.stderr)
    return GATE_CODES[refusal.verdict] if isinstance(refusal, GateRefusal) else BAD_INPUT


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="evalwright: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parsed = _parse(sys.argv[1:])
    code = FINE
    try:
        code = _dispatch(parsed)
        sys.stdout.flush()
    except Exception as caught:
        error = innermost(caught)
        if isinstance(error, BrokenPipeError):
            # Python flushes stdout once more as it exits, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        elif isinstance(error, Refusal):
            code = _report_refusal(error, parsed)
        else:
            # Python's own exit code for a crash is 1, which callers would read as a verdict.
            logging.exception("internal error")
            code = NO_EVIDENCE
    sys.exit(code)
