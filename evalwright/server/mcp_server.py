"""The operations as MCP tools, beside the resources and prompts."""

import functools
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from evalwright import __version__
from evalwright.core.errors import Refusal, suggest
from evalwright.core.jsontext import dumps
from evalwright.core.text import clip
from evalwright.engine.lab import Lab, open_lab
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.server import resources
from evalwright.server.worker import OpenLab
from evalwright.tools import OPERATIONS, TOOLSETS
from evalwright.tools.operation import Call

INSTRUCTIONS = """\
Evalwright evaluates LLM apps and agents, and keeps every version and result. To pick up earlier work, call \
list_runs; give your own runs a name and a note.

The loop: load_config (evalwright.yaml), or save_agent, save_tests or import_tests, and link_tests; then \
start_run, and get_run with only_failed and wait_s. list_failures groups the failures and get_trial shows one. \
If the agent is wrong, edit it and start_run with baseline set to the earlier run: edited sources become a new \
version, and compare_runs says whether the change helped. If the test is wrong, fix it and rescore, which calls \
no agent. check_gate says whether it is safe to ship. describe has every schema; check_setup finds missing keys, \
unreachable agents and weak tests. The prompts named eval-* walk through each job.

Runs can cost money: use dry_run and max_cost_usd. Report pass_rate with its interval, and take verdicts from \
compare_runs rather than from two rates. errored trials are outages or broken graders, not failures; say how many \
there were. A correction is source=human only if a person decided it. Runs stop when this server does; \
resume_run goes on."""

_MAX_ERROR_CHARS = 4_000
Context = ServerRequestContext[Any]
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


@dataclass(frozen=True)
class Offer:
    """The part of the catalogue that a server offers."""

    read_only: bool = False
    toolsets: Sequence[str] = ()

    def names(self) -> list[str]:
        for name in self.toolsets:
            if name not in TOOLSETS:
                raise Refusal(f"there is no toolset {name!r}. {suggest(name, TOOLSETS)}")
        chosen = {tool for name in self.toolsets or TOOLSETS for tool in TOOLSETS[name]}
        return [
            name for name, op in OPERATIONS.items() if name in chosen and (op.effect == "read" or not self.read_only)
        ]


def build_server(lab: Lab, offer: Offer | None = None, channel: str = "mcp") -> Server[Any]:
    offered = (offer or Offer()).names()

    async def list_tools(context: Context, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool for tool in catalogue() if tool.name in offered])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if params.name in OPERATIONS and params.name not in offered:
                raise Refusal(f"this server was started without {params.name} (--read-only or --toolsets)")
            if params.name not in OPERATIONS:
                raise Refusal(f"there is no tool {params.name!r}. {suggest(params.name, offered)}")
            call = Call(lab, context.session.report_progress, channel)
            reply = await OPERATIONS[params.name].invoke(call, params.arguments or {})
        except Refusal as refusal:
            return _error(str(refusal))
        except Exception as error:
            log.exception("%s broke", params.name)
            return _error(f"internal error in {params.name}: {type(error).__name__}: {error}")
        if calls := [text for text in reply.pop("next", ()) if text.partition("(")[0] in offered]:
            reply["next"] = calls
        return types.CallToolResult(content=[types.TextContent(text=dumps(reply))], structured_content=reply)

    async def list_resources(context: Context, params: Any) -> types.ListResourcesResult:
        with _as_protocol_error():
            return types.ListResourcesResult(resources=await resources.recent(Call(lab)))

    async def list_templates(context: Context, params: Any) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=resources.templates())

    async def read_resource(context: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        with _as_protocol_error():
            return types.ReadResourceResult(contents=[await resources.read(Call(lab), str(params.uri))])

    async def list_prompts(context: Context, params: Any) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=resources.prompts())

    async def get_prompt(context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        with _as_protocol_error():
            return resources.prompt(params.name, (params.arguments or {}).get("request", ""))

    return Server(
        "evalwright",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
    )


@contextmanager
def _as_protocol_error() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise MCPError(types.INVALID_PARAMS, clip(str(refusal), _MAX_ERROR_CHARS)) from None


def _error(message: str) -> types.CallToolResult:
    text = clip(Masker().text(message), _MAX_ERROR_CHARS)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


async def serve_stdio(project: Project, offer: Offer, opener: OpenLab = open_lab) -> None:
    async with anyio.create_task_group() as group:
        async with opener(project) as lab:
            group.start_soon(_exit_on_signal, lab)
            server = build_server(lab, offer)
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
