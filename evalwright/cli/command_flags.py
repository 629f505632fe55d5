"""The flags of the commands that are not operations. `flags` derives those of the operations.

They are apart from the commands' own modules, so that building the parser imports none of those.
"""

import argparse
from typing import TYPE_CHECKING, Any

from evalwright.cli import flags, worker
from evalwright.core.selectors import LATEST
from evalwright.host.project import CONFIG_FILE
from evalwright.server import catalogue

if TYPE_CHECKING:
    from evalwright.tools.operation import Operation

# `run` takes an agent or a matrix by NAME, waits for the end, and has a --dry-run of its own.
_NOT_OPTIONS_OF_RUN = ("agent", "preset", "wait_s", "dry_run")
_CONFIG_HELP = f"The config file. Default: {CONFIG_FILE}."


def shared_flags() -> argparse.ArgumentParser:
    """The flags that can come before or after a command. One that is not given is absent from the result."""
    shared = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("--root", metavar="DIR", help="The project root. Default: the working directory.")
    shared.add_argument("--db", metavar="FILE", help="The store. Default: .evalwright/evalwright.db under the root.")
    shared.add_argument("--json", action="store_true", help="Print the reply as JSON.")
    shared.add_argument("--yaml", action="store_true", help="Print the reply as YAML.")
    return shared


def add_serve(serve: argparse.ArgumentParser) -> None:
    repeatable: dict[str, Any] = {"type": _split_list, "action": "extend", "default": []}
    serve.add_argument("--read-only", action="store_true", help="Offer only the tools that change nothing.")
    serve.add_argument(
        "--toolsets",
        metavar="A,B",
        help=f"Offer only these, of {', '.join(catalogue.toolsets())}. Default: all.",
        **repeatable,
    )
    serve.add_argument("--http", action="store_true", help="Serve streamable HTTP at /mcp.")
    http = serve.add_argument_group("with --http", "Bearer tokens are read from EVALWRIGHT_TOKENS.")
    http.add_argument("--host", help="The address to listen on. Default: 127.0.0.1.")
    http.add_argument("--port", type=int, help="The port to listen on. Default: 8765. 0 takes any free one.")
    http.add_argument("--allowed-host", metavar="NAME", help="A name by which clients reach the server.", **repeatable)
    http.add_argument("--allowed-origin", metavar="URL", help="A web page that may call the server.", **repeatable)
    http.add_argument("--allow-processes", action="store_true", help="Let callers run commands on this machine.")
    http.add_argument("--allow-env", metavar="NAME", help="An environment variable that callers may use.", **repeatable)
    http.add_argument("--allow-s3", metavar="URL", help="A folder in S3 that callers may use.", **repeatable)
    http.add_argument(
        "--max-request-mb", type=int, metavar="N", help="The largest request that is accepted. Default: 16."
    )
    worker.add_executor_flags(serve)


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def add_evalhub_adapter(adapter: argparse.ArgumentParser) -> None:
    adapter.add_argument(
        "--test-data", metavar="DIR", default="/test_data", help="Where EvalHub puts test data. Default: /test_data."
    )


def add_demo(demo: argparse.ArgumentParser) -> None:
    demo.add_argument("--copy", metavar="DIR", help="Only copy the agent and its tests to a new folder.")


def add_trace(trace: argparse.ArgumentParser) -> None:
    trace.add_argument(
        "--agent", default="claude-code", help="The agent that the run is stored under. Default: claude-code."
    )
    trace.add_argument("--suite", default="traces", help="The suite that gets the test. Default: traces.")
    trace.add_argument("--test", metavar="NAME", help="The test's name. Default: made from the prompt.")
    trace.add_argument("--program", default="claude", help="The Claude Code program. Default: claude on PATH.")
    trace.add_argument("--report", action="store_true", help="Print the run's id, or why there is none, on stderr.")
    trace.add_argument("--log-dir", metavar="DIR", help="Also write the raw input and output to a new folder in here.")
    trace.add_argument("--mlflow", action="store_true", help="Also export the run to MLflow.")
    trace.add_argument("words", nargs="*", metavar="ARGS", help="Claude Code's arguments, after --.")


def add_config(config: argparse.ArgumentParser) -> None:
    config.add_argument("path", nargs="?", default=CONFIG_FILE, help=_CONFIG_HELP)
    config.add_argument("--schema", action="store_true", help="Print the file's JSON Schema instead.")


def add_run(run: argparse.ArgumentParser) -> None:
    run.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="The matrices or agents to run. Default: every matrix, or else every linked agent.",
    )
    run.add_argument("--config", default=CONFIG_FILE, metavar="FILE", help=_CONFIG_HELP)
    run.add_argument(
        "--gate",
        action="append",
        metavar="NAME",
        help="A gate to apply. Default: the matrix's gates, or else all gates.",
    )
    run.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="Also write a report: .html, .md, .xml, .csv or .jsonl.",
    )
    run.add_argument("--title", help="The title of the .html and .md reports.")
    run.add_argument("--overview", metavar="TEXT", help="What those reports say under the title.")
    run.add_argument("--dry-run", action="store_true", help="Load the file and show the plans; call nothing.")
    add_follow_flag(run)
    worker.add_executor_flags(run)


def add_start_options(run: argparse.ArgumentParser, start_run: "Operation") -> None:
    """Give `run` a flag for each argument of start_run."""
    group = run.add_argument_group(
        "options of start-run",
        "They apply to each run, and outrank a matrix's. With --detach, gates and reports need --follow.",
    )
    flags.add_arguments(group, start_run, leave_out=_NOT_OPTIONS_OF_RUN, defaults_from="the matrix's")


def add_follow_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--follow", action="store_true", help="Print events as they happen, until the run ends.")


def add_follow(follow: argparse.ArgumentParser) -> None:
    follow.add_argument(
        "run_id", nargs="?", default=LATEST, metavar="RUN", help=f"The run to follow. Default: {LATEST}."
    )
    follow.add_argument("--after-event", type=int, default=0, metavar="N", help="Skip the events up to this number.")


def add_monitor(monitor: argparse.ArgumentParser) -> None:
    monitor.epilog = "Bearer tokens are read from EVALWRIGHT_MONITOR_TOKENS."
    monitor.add_argument("--config", default=CONFIG_FILE, metavar="FILE", help=_CONFIG_HELP)
    monitor.add_argument("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
    monitor.add_argument(
        "--port", type=int, default=4318, help="The port to listen on. Default: 4318. 0 takes any free one."
    )
    monitor.add_argument(
        "--max-request-mb",
        type=int,
        default=32,
        metavar="N",
        help="The largest request that is accepted, once unpacked. Default: 32.",
    )
    monitor.add_argument(
        "--max-spool-mb",
        type=int,
        default=1024,
        metavar="N",
        help="The most space for traces that wait to be scored. Default: 1024.",
    )
    monitor.add_argument("--drain", action="store_true", help="Do not listen: score all that is waiting, and exit.")


def add_install(install: argparse.ArgumentParser) -> None:
    install.add_argument("clients", nargs="*", metavar="CLIENT", help="claude, cursor or codex. Default: those in use.")
    install.add_argument("--force", action="store_true", help="Replace skills that were edited.")


def add_prune(prune: argparse.ArgumentParser) -> None:
    prune.add_argument(
        "--older-than", type=float, metavar="DAYS", help="Remove only runs that ended longer ago than this."
    )
    prune.add_argument("--keep", type=int, metavar="N", help="Keep the newest N runs, whatever their age.")
    prune.add_argument("--dry-run", action="store_true", help="Say what would go; remove nothing.")


def add_fill_costs(fill: argparse.ArgumentParser) -> None:
    fill.add_argument("run_id", metavar="RUN_ID", help="The run whose costs are missing.")
    fill.add_argument(
        "--wait-s", type=float, metavar="S", help="Wait this long for late records. Default: until 20 s after the run."
    )


def add_backup(backup: argparse.ArgumentParser) -> None:
    backup.add_argument("file", metavar="FILE", help="The file to write.")
    backup.add_argument("--force", action="store_true", help="Replace the file if it exists.")


def add_restore(restore: argparse.ArgumentParser) -> None:
    restore.add_argument("file", metavar="FILE", help="A file that backup wrote.")


def add_view(view: argparse.ArgumentParser) -> None:
    view.add_argument("--port", type=int, default=0, help="The port to listen on. Default: any free one.")
    view.add_argument("--by", metavar="NAME", help="The author of the labels.")
    view.add_argument("--no-browser", action="store_true", help="Only print the address.")
