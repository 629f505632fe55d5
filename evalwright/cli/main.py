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
from evalwright.cli import command_flags, flags, worker
from evalwright.cli.exit_codes import BAD_INPUT, FINE, GATE_CODES, NO_EVIDENCE
from evalwright.core.errors import GateRefusal, Refusal, innermost
from evalwright.host.project import Project
from evalwright.server import catalogue

if TYPE_CHECKING:
    from evalwright.tools.operation import Operation

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_EPILOG = """Exit codes: 0 fine (failing tests and a gate's warnings included), 1 the gate failed,
2 bad usage or input, 3 the run failed, was stopped, or gave too little evidence."""


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """The parser for these words of a command line."""
    shared = command_flags.shared_flags()
    parser = argparse.ArgumentParser(
        "evalwright", description="Evaluate LLM apps and agents.", epilog=_EPILOG, parents=[shared], allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"evalwright {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    _add_commands(commands, shared)
    _add_operations(commands, shared, words)
    return parser


def _add_commands(commands: _Commands, shared: argparse.ArgumentParser) -> None:
    """Add the commands that are not operations."""

    def add(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        options.setdefault("description", summary)
        return commands.add_parser(name, help=summary, parents=[shared], allow_abbrev=False, **options)

    command_flags.add_serve(add("serve", "Speak MCP, on stdio or HTTP.", description=None))
    worker.add_worker_flags(add("worker", "Run trials that come through Temporal.", description=None))
    command_flags.add_evalhub_adapter(
        commands.add_parser("evalhub-adapter", help="Run a job of EvalHub, which starts this command itself.")
    )
    # The demo makes a project of its own, so it takes none of the shared flags.
    demo = commands.add_parser("demo", help="Find and fix a bug in a bundled agent. It needs no key.")
    command_flags.add_demo(demo)
    trace = add(
        "trace",
        "Stand in for `claude --print`, and store the transcript as a run.",
        description="Run `claude --print ARGS`, passing input, output and exit status through, and store a run.",
        usage="evalwright trace [options] -- ARGS",
    )
    command_flags.add_trace(trace)
    add("init", "Write a working evalwright.yaml to start from.")
    command_flags.add_config(add("config", "Print evalwright.yaml merged with the files that it extends."))
    command_flags.add_run(add("run", "Load evalwright.yaml, run it, and apply its gates."))
    command_flags.add_follow(add("follow", "Print a run's events and calls as they happen."))
    command_flags.add_monitor(add("monitor", "Receive OpenTelemetry traces, and score a sample of them."))
    command_flags.add_install(add("install", "Add the server and the skills to this project, for a coding agent."))
    command_flags.add_prune(
        add("prune", "Remove old runs and return the space, keeping those that something depends on.")
    )
    command_flags.add_backup(add("backup", "Copy the store to one file. Servers and runs can go on."))
    command_flags.add_restore(add("restore", "Replace the store with a backup, keeping the former store beside it."))
    command_flags.add_fill_costs(add("fill-costs", "Ask OpenRouter for the costs and providers that a run lacks."))
    add("revoke-keys", "Revoke the OpenRouter keys that runs have left over.")
    command_flags.add_view(add("view", "Serve a local page for reading and labelling runs."))


def _add_operations(commands: _Commands, shared: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Add a command for each operation."""
    for tool in catalogue.tools().values():
        name = tool["name"].replace("_", "-")
        command = commands.add_parser(
            name,
            help=_first_clause(tool["description"]),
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


def _first_clause(description: str) -> str:
    """A description up to its first full stop or colon, as argparse's help, in which % must be doubled."""
    sentence = description.partition(". ")[0]
    clause = sentence.partition(": ")[0].rstrip(".")
    return clause.replace("%", "%%") + "."


def _operation(command: str) -> "Operation":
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
        from evalwright.cli.trace import run_trace

        return run_trace(parsed, parsed.words)
    if parsed.command == "evalhub-adapter":
        from evalwright.cli.evalhub_adapter import run_evalhub_adapter

        return anyio.run(run_evalhub_adapter, parsed)
    project = Project.at(getattr(parsed, "root", None), getattr(parsed, "db", None))
    return _dispatch_in_project(project, parsed)


def _dispatch_in_project(project: Project, parsed: argparse.Namespace) -> int:
    match parsed.command:
        case "serve":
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
            from evalwright.cli.install import install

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
