"""The operations as MCP tools."""

import functools
import logging
import os
import signal
import sys
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from evalwright import __version__
from evalwright.core.errors import Refusal, suggest
from evalwright.core.jsontext import dumps
from evalwright.core.text import clip
from evalwright.engine.lab import Lab, open_lab
from evalwright.host.project import Project
from evalwright.tools import OPERATIONS
from evalwright.tools.operation import Call

INSTRUCTIONS = """\
Evalwright evaluates LLM apps and agents, and keeps every version and result.

The loop: save_agent (the system under test), save_tests or import_tests, link_tests, start_run, then \
get_run with only_failed and wait_s. Read a failure with get_trial. If the agent is wrong, edit it and \
start_run again: edited sources become a new version. If the test is wrong, fix it and rescore, which \
calls no agent. describe has the schemas of agent kinds and graders; check_setup finds missing keys and \
unreachable agents.

Runs can cost money: use dry_run and max_cost_usd. Report pass_rate with its interval. errored trials are \
outages or broken graders, not failures; say how many there were. Runs stop when this server does; \
resume_run goes on."""

_MAX_ERROR_CHARS = 4_000
log = logging.getLogger(__name__)


@functools.cache
def catalogue() -> list[types.Tool]:
    return [
        types.Tool(
            name=operation.name,
            description=operation.description,
            input_schema=operation.input_schema(),
            output_schema=operation.output_schema(),
            annotations=types.ToolAnnotations(
                title=operation.name.replace("_", " ").capitalize(),
                read_only_hint=operation.effect == "read",
                destructive_hint=False,
                idempotent_hint=operation.idempotent,
                open_world_hint=operation.effect == "spend",
            ),
        )
        for operation in OPERATIONS.values()
    ]


def build_server(lab: Lab) -> Server[Any]:
    async def list_tools(context: ServerRequestContext[Any], params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=catalogue())

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            if params.name not in OPERATIONS:
                raise Refusal(f"there is no tool {params.name!r}. {suggest(params.name, OPERATIONS)}")
            call = Call(lab, context.session.report_progress)
            reply = await OPERATIONS[params.name].invoke(call, params.arguments or {})
        except Refusal as refusal:
            return _error(str(refusal))
        except Exception as error:
            log.exception("%s broke", params.name)
            return _error(f"internal error in {params.name}: {type(error).__name__}: {error}")
        return types.CallToolResult(content=[types.TextContent(text=dumps(reply))], structured_content=reply)

    return Server(
        "evalwright", version=__version__, instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


def _error(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=clip(message, _MAX_ERROR_CHARS))], is_error=True)


async def serve_stdio(project: Project) -> None:
    async with anyio.create_task_group() as group:
        async with open_lab(project) as lab:
            group.start_soon(_exit_on_signal, lab)
            server = build_server(lab)
            async with stdio_server() as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())
        group.cancel_scope.cancel()


async def _exit_on_signal(lab: Lab) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            await lab.shut_down()
            sys.stderr.flush()
            # The thread that reads stdin cannot be cancelled, so an ordinary exit would wait for input.
            os._exit(0)
