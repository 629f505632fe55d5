"""What the tests share. The most used names are importable from here, and the rest from their modules."""

from support.client import ECHO, User, calls_of, counts, echo_tests, forked, spawned
from support.paths import PUBLIC_DATA, REPO, public_data
from support.processes.command_line import cli, cli_process
from support.servers.scripted_server import HANG_UP, Raw, Request, Scripted, calling, chat, planned
from support.waiting import alive, eventually

__all__ = [
    "ECHO",
    "HANG_UP",
    "PUBLIC_DATA",
    "REPO",
    "Raw",
    "Request",
    "Scripted",
    "User",
    "alive",
    "calling",
    "calls_of",
    "chat",
    "cli",
    "cli_process",
    "counts",
    "echo_tests",
    "eventually",
    "forked",
    "planned",
    "public_data",
    "spawned",
]
