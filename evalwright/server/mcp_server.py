"""The MCP server: its handlers for tools, resources and prompts, and serving them over stdio.

A client waits for the list of tools when it starts, so the engine is imported only at the first call that needs it.
"""

import logging
import os
import select
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from evalwright import __version__
from evalwright.core.errors import Refusal, suggest
from evalwright.core.figures import json_in_full
from evalwright.core.jsontext import dumps
from evalwright.core.text import clip
from evalwright.host.project import Project
from evalwright.host.start_up import importing_much
from evalwright.server import catalogue
from evalwright.server.catalogue import OfferedTools

if TYPE_CHECKING:
    from evalwright.engine.lab import Lab, OpenLab
    from evalwright.tools.operation import Call

INSTRUCTIONS = """\
Evalwright tests LLM apps and keeps every version and result. The app under test is called an agent. A test is an \
input with graders, which decide whether the answer passes. A run tries an agent on tests, and each try is a trial.

1. To pick up earlier work, call list_runs. "latest" stands for the newest run's id.
2. Set up with load_config, which reads evalwright.yaml, or with save_agent, save_tests or import_tests, and \
link_tests. check_setup finds missing keys and weak tests.
3. Call start_run with a name, a note, wait_s and only_failed, or with by_cause to group the failures. If the run \
is still going, wait with get_run. get_trial shows one failure in full.
4. If the agent is wrong, edit it and call start_run with the earlier run as baseline. compare_runs says whether \
the change helped. If the test is wrong, fix it and call rescore, which calls no agent.
5. check_gate says whether the agent is safe to ship.

The tool descriptions are short. describe(topic=TOOL) explains any tool in full, and describe has the schema of \
every spec. The prompts named eval-* walk through each job.

Runs can cost money, so use dry_run and max_cost_usd. Report a pass rate with its interval. To say that one run \
is better, use compare_runs rather than two rates. An errored trial is an outage or a broken grader, not a \
failure, so say how many there were. Give a correction source=human only if a person decided it. A run stops when \
this server does, so start long ones with detach. resume_run continues a stopped run."""

_PARTIAL_OFFER_NOTE = (
    "\n\nThis server offers only some of these tools. Skip the steps that need one which is not listed."
)
_MAX_ERROR_CHARS = 4_000
_STDOUT_POLL_S = 0.25
Context = ServerRequestContext[Any]
log = logging.getLogger(__name__)


def build_server(
    lab: "Lab | Callable[[], Awaitable[Lab]]", offer: OfferedTools | None = None, channel: str = "mcp"
) -> Server[Any]:
    """An MCP server for any transport.

    `lab` may be a function that opens one when it is first needed. `channel` is recorded with corrections, to say how
    they arrived.
    """
    offered = (offer or OfferedTools()).tools()
    instructions = INSTRUCTIONS
    if len(offered) < len(catalogue.tools()):
        instructions += _PARTIAL_OFFER_NOTE
    handlers = _Handlers(lab, offered, channel)
    return Server(
        "evalwright",
        version=__version__,
        instructions=instructions,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_resources=handlers.list_resources,
        on_list_resource_templates=handlers.list_templates,
        on_read_resource=handlers.read_resource,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
    )


class _Handlers:
    """A method for each MCP request. Those that need the engine import it themselves."""

    def __init__(
        self, lab: "Lab | Callable[[], Awaitable[Lab]]", offered: dict[str, dict[str, Any]], channel: str
    ) -> None:
        self._lab = lab
        self._offered = offered
        self._channel = channel

    async def list_tools(self, context: Context, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in self._offered.values()])

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            self._check_offered(params.name)
            call = await self._new_call(context)
            from evalwright.tools import OPERATIONS

            reply = await OPERATIONS[params.name].invoke(call, params.arguments or {})
        except Refusal as refusal:
            return _tool_error(str(refusal))
        except Exception as error:
            log.exception("%s broke", params.name)
            return _tool_error(f"internal error in {params.name}: {type(error).__name__}: {error}")
        self._drop_unoffered_hints(reply)
        text = json_in_full(dumps(reply))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=reply)

    async def list_resources(self, context: Context, params: Any) -> types.ListResourcesResult:
        from evalwright.server import resources

        with _refusals_as_protocol_errors():
            call = await self._new_call(context)
            return types.ListResourcesResult(resources=await resources.recent(call))

    async def list_templates(self, context: Context, params: Any) -> types.ListResourceTemplatesResult:
        from evalwright.server import resources

        return types.ListResourceTemplatesResult(resource_templates=resources.templates())

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        from evalwright.server import resources

        with _refusals_as_protocol_errors():
            call = await self._new_call(context)
            return types.ReadResourceResult(contents=[await resources.read(call, str(params.uri))])

    async def list_prompts(self, context: Context, params: Any) -> types.ListPromptsResult:
        from evalwright.server import resources

        with _refusals_as_protocol_errors():
            return types.ListPromptsResult(prompts=resources.prompts())

    async def get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        from evalwright.server import resources

        arguments = params.arguments or {}
        with _refusals_as_protocol_errors():
            return resources.prompt(params.name, arguments.get("request", ""))

    async def _new_call(self, context: Context) -> "Call":
        lab = await self._lab() if callable(self._lab) else self._lab
        from evalwright.tools.operation import Call

        return Call(lab, context.session.report_progress, self._channel)

    def _check_offered(self, tool: str) -> None:
        if tool in self._offered:
            return
        if tool in catalogue.tools():
            raise Refusal(f"this server was started without {tool} (--read-only or --toolsets)")
        raise Refusal(f"there is no tool {tool!r}. {suggest(tool, self._offered)}")

    def _drop_unoffered_hints(self, reply: dict[str, Any]) -> None:
        """Of a reply's next calls, such as `get_run(run_id=...)`, keeps those that this server would take."""
        hints = [hint for hint in reply.pop("next", ()) if hint.partition("(")[0] in self._offered]
        if hints:
            reply["next"] = hints


@contextmanager
def _refusals_as_protocol_errors() -> Iterator[None]:
    """For resources and prompts, whose results have no way to say that they failed."""
    try:
        yield
    except Refusal as refusal:
        raise MCPError(types.INVALID_PARAMS, clip(str(refusal), _MAX_ERROR_CHARS)) from None


def _tool_error(message: str) -> types.CallToolResult:
    from evalwright.host.secrets import Masker

    text = clip(Masker().text(message), _MAX_ERROR_CHARS)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


class _LazyLab:
    """A lab that is opened when it is first asked for.

    A lab must be closed by the task that opened it, so a task of its own, `hold_open`, does both.
    """

    def __init__(self) -> None:
        self.lab: Lab | None = None
        self._wanted = anyio.Event()
        self._opened = anyio.Event()
        self._closing = anyio.Event()

    async def hold_open(self, project: Project, opener: "OpenLab") -> None:
        await self._wanted.wait()
        if self._closing.is_set():
            return
        with importing_much():
            import evalwright.tools  # noqa: F401
        async with opener(project) as lab:
            self.lab = lab
            self._opened.set()
            await self._closing.wait()

    async def get(self) -> "Lab":
        self._wanted.set()
        if self.lab is None:
            await self._opened.wait()
        assert self.lab is not None
        return self.lab

    def close(self) -> None:
        self._closing.set()
        # Wakes `hold_open` if the lab was never asked for.
        self._wanted.set()


async def serve_stdio(project: Project, offer: OfferedTools, opener: "OpenLab", *, at_once: bool) -> None:
    """Serves until stdin or stdout closes, or a signal arrives.

    `at_once` opens the lab before serving, for one whose opening can fail.
    """
    lazy_lab = _LazyLab()
    # Two groups, so that signals are still handled while the lab closes.
    async with anyio.create_task_group() as signal_group:
        signal_group.start_soon(_exit_on_signal, lazy_lab)
        # The SDK points descriptor 1 elsewhere while it serves.
        signal_group.start_soon(_exit_on_closed_stdout, lazy_lab, os.dup(1))
        async with anyio.create_task_group() as lab_group:
            lab_group.start_soon(lazy_lab.hold_open, project, opener)
            if at_once:
                await lazy_lab.get()
            server = build_server(lazy_lab.get, offer)
            async with stdio_server() as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())
            lazy_lab.close()
        signal_group.cancel_scope.cancel()


async def _exit_on_signal(lazy_lab: _LazyLab) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            await _exit(lazy_lab)


async def _exit_on_closed_stdout(lazy_lab: _LazyLab, stdout: int) -> None:
    """Exit once nobody can read a reply. A write would show that too, but a run can go on for hours without one."""
    poller = select.poll()
    poller.register(stdout, select.POLLOUT)
    while not any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
        await anyio.sleep(_STDOUT_POLL_S)
    await _exit(lazy_lab)


async def _exit(lazy_lab: _LazyLab) -> None:
    if lazy_lab.lab:
        await lazy_lab.lab.shut_down()
    sys.stderr.flush()
    # The thread that reads stdin cannot be cancelled, so an ordinary exit would wait for input.
    os._exit(0)
