"""Temporal on the command line: `evalwright worker`, and `--executor temporal` on the commands that run trials."""

import argparse
import math
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import anyio

from evalwright.core.errors import Refusal
from evalwright.engine.temporal.options import API_KEY, Cluster, TemporalOptions, Timeouts, read_cluster
from evalwright.host import trust
from evalwright.host.project import Project

if TYPE_CHECKING:
    from evalwright.engine.lab import Lab, OpenLab
    from evalwright.engine.temporal.messages import Permissions

MAX_SLOTS = 1_024
_MAX_SECONDS = 86_400


def _seconds(*, minimum: float) -> Callable[[str], float]:
    """An argparse type for a length of time."""

    def seconds(text: str) -> float:
        value = float(text)
        if not (math.isfinite(value) and minimum <= value <= _MAX_SECONDS):
            raise argparse.ArgumentTypeError(f"should be from {minimum:g} to {_MAX_SECONDS} seconds")
        return value

    return seconds


def _add_cluster_flags(parser: argparse.ArgumentParser, title: str) -> argparse._ArgumentGroup:
    """Add the flags that say how to reach Temporal, as a group with this title."""
    group = parser.add_argument_group(title, f"An API key is read from {API_KEY}, and turns TLS on.")
    group.add_argument(
        "--temporal-address", metavar="HOST:PORT", help=f"Temporal's address. Default: {Cluster.address}."
    )
    group.add_argument(
        "--temporal-namespace", metavar="NAME", help=f"Temporal's namespace. Default: {Cluster.namespace}."
    )
    group.add_argument(
        "--temporal-task-queue",
        metavar="NAME",
        help=f"The task queue. Use one for each project. Default: {Cluster.task_queue}.",
    )
    group.add_argument(
        "--temporal-tls", action="store_true", default=None, help="Connect with TLS. The next three imply it."
    )
    group.add_argument(
        "--temporal-tls-ca", metavar="FILE", help="The authority that signed Temporal's certificate, as PEM."
    )
    group.add_argument("--temporal-tls-cert", metavar="FILE", help="A client certificate, as PEM.")
    group.add_argument("--temporal-tls-key", metavar="FILE", help="The client certificate's private key.")
    return group


def add_executor_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--executor", choices=("local", "temporal"), default="local", help="Where trials run.")
    group = _add_cluster_flags(command, "with --executor temporal")
    group.add_argument(
        "--temporal-wait-s",
        type=_seconds(minimum=1),
        metavar="N",
        help=f"Stop a run that has had no worker for this long. Default: {Timeouts.wait_s}.",
    )
    group.add_argument(
        "--temporal-silence-s",
        type=_seconds(minimum=3),
        metavar="N",
        help=f"Treat a worker or this process as dead after a silence this long. Default: {Timeouts.silence_s}.",
    )


def add_worker_flags(worker: argparse.ArgumentParser) -> None:
    worker.add_argument("--slots", type=int, default=8, metavar="N", help="How many trials run at once. Default: 8.")
    worker.add_argument(
        "--grace-s",
        type=_seconds(minimum=0),
        default=20,
        metavar="N",
        help="How long trials get to finish after SIGTERM. Default: 20.",
    )
    _add_cluster_flags(worker, "Temporal")
    group = worker.add_argument_group("for a server with --http", "Allow no more than that server does.")
    group.add_argument(
        "--restricted",
        action="store_true",
        help="Start no process and read no variable, except as the next two flags allow.",
    )
    group.add_argument("--allow-processes", action="store_true", help="Let runs start commands on this machine.")
    group.add_argument("--allow-env", action="append", default=[], metavar="NAME", help="A variable that runs may use.")


def _read_cluster(parsed: argparse.Namespace) -> Cluster:
    """How to reach Temporal, from the flags and the environment."""
    return read_cluster(
        parsed.temporal_address,
        namespace=parsed.temporal_namespace,
        task_queue=parsed.temporal_task_queue,
        tls=bool(parsed.temporal_tls),
        tls_ca=parsed.temporal_tls_ca,
        tls_cert=parsed.temporal_tls_cert,
        tls_key=parsed.temporal_tls_key,
    )


def _read_permissions(parsed: argparse.Namespace) -> "Permissions":
    from evalwright.engine.temporal.messages import Permissions

    # --allow-env may be repeated, and each may hold several names, with commas or spaces between them.
    variables = " ".join(parsed.allow_env).replace(",", " ").split()
    return Permissions(processes=parsed.allow_processes, variables=variables)


def read_temporal_options(parsed: argparse.Namespace) -> TemporalOptions | None:
    """Where a command's trials run, as `--executor` says. None means here."""
    if getattr(parsed, "executor", "local") == "local":
        for name, value in vars(parsed).items():
            if name.startswith("temporal_") and value is not None:
                raise Refusal(f"--{name.replace('_', '-')} goes with --executor temporal")
        return None
    timeouts = Timeouts(
        wait_s=parsed.temporal_wait_s or Timeouts.wait_s,
        silence_s=parsed.temporal_silence_s or Timeouts.silence_s,
    )
    return TemporalOptions(_read_cluster(parsed), timeouts)


def lab_opener(parsed: argparse.Namespace) -> "OpenLab":
    """The function with which `serve` opens its lab. It imports the engine only when it is called."""
    temporal = read_temporal_options(parsed)

    def open_served_lab(project: Project) -> AbstractAsyncContextManager["Lab"]:
        from evalwright.engine.lab import open_lab

        return open_lab(project, temporal=temporal)

    return open_served_lab


def run_worker(project: Project, parsed: argparse.Namespace) -> int:
    """`evalwright worker`: take trials from the task queue until a signal says to stop."""
    if not 1 <= parsed.slots <= MAX_SLOTS:
        raise Refusal(f"--slots should be from 1 to {MAX_SLOTS:,}")
    if (parsed.allow_processes or parsed.allow_env) and not parsed.restricted:
        raise Refusal("--allow-processes and --allow-env go with --restricted; without it, everything is allowed")
    cluster = _read_cluster(parsed)
    # This import comes after the check that the extra is installed.
    from evalwright.engine.temporal.worker import work

    permissions = _read_permissions(parsed) if parsed.restricted else None
    if permissions:
        trust.restrict(processes=permissions.processes, variables=permissions.variables)

    async def wait_for_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            print(f"evalwright: working on {cluster.task_queue} at {cluster.address}", file=sys.stderr, flush=True)
            await anext(signals)

    async def work_until_signal() -> None:
        await work(
            project, cluster, slots=parsed.slots, grace_s=parsed.grace_s, permissions=permissions, until=wait_for_signal
        )

    anyio.run(work_until_signal)
    return 0
