"""The `evalwright` command: serve, demo, trace, and every operation."""

import argparse
import functools
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence

import anyio

from evalwright import __version__
from evalwright.core.errors import Refusal, innermost
from evalwright.host.project import Project
from evalwright.server import flags
from evalwright.tools import OPERATIONS
from evalwright.tools.gates import GateRefusal

_EPILOG = """Exit codes: 0 fine (failing tests and a gate's warnings included), 1 the gate failed,
2 bad usage or input, 3 the run failed, was stopped, or gave too little evidence."""


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("--root", metavar="DIR", help="The project root. Default: the working directory.")
    shared.add_argument("--db", metavar="FILE", help="The store. Default: .evalwright/evalwright.db under the root.")
    shared.add_argument("--json", action="store_true", help="Print the reply as JSON.")
    parser = argparse.ArgumentParser(
        "evalwright", description="Evaluate LLM apps and agents.", epilog=_EPILOG, parents=[shared], allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"evalwright {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands.add_parser("serve", help="Speak MCP on stdio.", parents=[shared])
    commands.add_parser("demo", help="Find and fix a bug in a bundled agent. It needs no key.")
    trace = commands.add_parser(
        "trace",
        help="Stand in for `claude --print`, and store the transcript as a run.",
        description="Run `claude --print ARGS`, passing input, output and exit status through, and store a run.",
        usage="evalwright trace [options] -- ARGS",
        parents=[shared],
        allow_abbrev=False,
    )
    trace.add_argument("--agent", default="claude-code", help="Whose run it is. Default: claude-code.")
    trace.add_argument("--suite", default="traces", help="Where its test goes. Default: traces.")
    trace.add_argument("--test", metavar="NAME", help="The test's name. Default: made from the prompt.")
    trace.add_argument("--program", default="claude", help="Claude Code. Default: claude on PATH.")
    trace.add_argument("--report", action="store_true", help="Print the run's id, or why there is none, on stderr.")
    trace.add_argument("words", nargs="*", metavar="ARGS", help="Claude Code's arguments, after --.")
    for operation in OPERATIONS.values():
        name = operation.name.replace("_", "-")
        description = operation.description.replace("%", "%%")
        command = commands.add_parser(
            name,
            help=description.split(". ")[0].split(": ")[0].rstrip(".") + ".",
            description=operation.description,
            parents=[shared],
            allow_abbrev=False,
        )
        # Building a schema takes time, so only the command in use gets its flags.
        if name in words:
            flags.add_arguments(command, operation)
            _take_policy_names(command)
    return parser


def _take_policy_names(command: argparse.ArgumentParser) -> None:
    """A policy is an object or a saved name, so a bare word is not read as JSON."""
    for action in command._actions:
        if action.dest in ("_policy", "arg_policy") and callable(as_json := action.type):
            action.type = functools.partial(_name_or, as_json)


def _name_or(as_json: Callable[[str], object], text: str) -> object:
    return as_json(text) if text.lstrip().startswith(("{", "@")) else text


def _parse(words: list[str]) -> argparse.Namespace:
    parsed = _parser(words).parse_args(words)
    if parsed.command == "trace" and "--" in words:
        # argparse would drop a second "--", which is Claude Code's to read.
        parsed.words = words[words.index("--") + 1 :]
    return parsed


def _dispatch(parsed: argparse.Namespace) -> int:
    if parsed.command == "demo":
        from evalwright.server.demo import run_demo

        return anyio.run(run_demo)
    if parsed.command == "trace":
        from evalwright.server.trace import run_trace

        return run_trace(parsed, parsed.words)
    project = Project.at(getattr(parsed, "root", None), getattr(parsed, "db", None))
    if parsed.command == "serve":
        from evalwright.server.mcp_server import serve_stdio

        anyio.run(serve_stdio, project)
        return 0
    from evalwright.server.commands import run_command

    operation = OPERATIONS[parsed.command.replace("-", "_")]
    arguments = flags.read_arguments(parsed, operation)
    return anyio.run(lambda: run_command(project, operation, arguments, as_json="json" in parsed))


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="evalwright: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:]
    parsed = _parse(words)
    code = 0
    try:
        code = _dispatch(parsed)
        sys.stdout.flush()
    except Exception as caught:
        error = innermost(caught)
        if isinstance(error, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(code)
        if not isinstance(error, Refusal):
            # Python's own exit code for a crash is 1, which callers would read as a verdict.
            logging.exception("internal error")
            sys.exit(3)
        if "json" in parsed:
            print(json.dumps({"error": str(error)}))
        print(f"evalwright: {error}", file=sys.stderr)
        code = {"fail": 1, "insufficient_evidence": 3}[error.verdict] if isinstance(error, GateRefusal) else 2
    sys.exit(code)
