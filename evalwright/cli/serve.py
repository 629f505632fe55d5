"""`evalwright serve`: speaks MCP, on stdio or HTTP."""

import argparse

import anyio

from evalwright.cli import worker
from evalwright.cli.exit_codes import FINE
from evalwright.core.errors import Refusal
from evalwright.host.project import Project
from evalwright.server.catalogue import OfferedTools
from evalwright.server.mcp_server import serve_stdio

_HTTP_ONLY = (
    "host",
    "port",
    "allowed_host",
    "allowed_origin",
    "allow_processes",
    "allow_env",
    "allow_s3",
    "max_request_mb",
)
_DEFAULT_HOST = "127.0.0.1"
_DEFAULT_PORT = 8765
_DEFAULT_MAX_REQUEST_MB = 16


def run_serve(project: Project, parsed: argparse.Namespace) -> int:
    offered = OfferedTools(parsed.read_only, parsed.toolsets)
    # This refuses an unknown toolset before any client connects.
    offered.tools()
    if parsed.http:
        _serve_http(project, offered, parsed)
    else:
        _serve_stdio(project, offered, parsed)
    return FINE


def _serve_stdio(project: Project, offered: OfferedTools, parsed: argparse.Namespace) -> None:
    open_lab = worker.lab_opener(parsed)
    for name in _HTTP_ONLY:
        if getattr(parsed, name):
            raise Refusal(f"--{name.replace('_', '-')} goes with --http")
    anyio.run(lambda: serve_stdio(project, offered, open_lab, at_once=parsed.executor != "local"))


def _serve_http(project: Project, offered: OfferedTools, parsed: argparse.Namespace) -> None:
    from evalwright.server.http_server import HttpOptions, serve_http

    open_lab = worker.lab_opener(parsed)
    options = HttpOptions(
        host=_DEFAULT_HOST if parsed.host is None else parsed.host,
        port=_DEFAULT_PORT if parsed.port is None else parsed.port,
        allowed_hosts=parsed.allowed_host,
        allowed_origins=parsed.allowed_origin,
        allow_processes=parsed.allow_processes,
        allow_env=parsed.allow_env,
        allow_s3=parsed.allow_s3,
        max_request_mb=_DEFAULT_MAX_REQUEST_MB if parsed.max_request_mb is None else parsed.max_request_mb,
    )
    anyio.run(serve_http, project, offered, options, open_lab)
