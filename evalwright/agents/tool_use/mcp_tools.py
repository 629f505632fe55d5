"""A trial's connection to an MCP server whose tools the agent uses."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskStatus
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from evalwright.agents.base import Attempt
from evalwright.agents.headers import expand_headers
from evalwright.agents.tool_use.tool_specs import MAX_TOOLS, McpServer, ToolDeclaration
from evalwright.core import jsontext
from evalwright.core.errors import Refusal, innermost, suggest
from evalwright.core.messages import ToolCall
from evalwright.core.text import clip
from evalwright.host import secrets
from evalwright.host.processes import Child, OutputTooLarge, describe_exit
from evalwright.models.calls import AgentFault

START_TIMEOUT_S = 120
_EXIT_GRACE_S = 2
_HTTP_TIMEOUT_S = 30


class McpConnection:
    """An MCP client that lasts as long as one trial, with the server's process if the spec gives a command."""

    def __init__(self, server: McpServer, trial: Attempt) -> None:
        self.tools: list[ToolDeclaration] = []
        self._server = server
        self._trial = trial
        self._client: Client | None = None
        self._child: Child | None = None
        self._error = ""

    async def open(self) -> None:
        """Connect, and fill in `tools`. The time that this takes is not the agent's."""
        started = time.perf_counter()
        stack = self._trial.state.stack
        # The client lives in a task of its own, so that its cancel scopes stay apart from the trial's.
        group = await stack.enter_async_context(anyio.create_task_group())
        trial_ended = anyio.Event()
        stack.callback(trial_ended.set)
        listed: list[types.Tool] = []
        with anyio.move_on_after(START_TIMEOUT_S):
            listed = await group.start(self._stay_connected, trial_ended)
        self._trial.excused_s += time.perf_counter() - started
        if self._client is None:
            raise self._fault("did not start", f"no answer within {START_TIMEOUT_S} s")
        self.tools += _offered_tools(self._server, listed)

    async def _stay_connected(self, until: anyio.Event, *, task_status: TaskStatus[list[types.Tool]]) -> None:
        """Connect, report the server's tools as the task's start value, and wait."""
        try:
            async with Client(self._transport()) as client:
                listed = await _list_tools(client)
                self._client = client
                task_status.started(listed)
                await until.wait()
        except Exception as error:
            cause = innermost(error)
            self._error = self._error or str(cause) or type(cause).__name__
            if self._client is None:
                task_status.started([])

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        if isinstance(self._server.mcp, list):
            async with self._over_pipes(self._server.mcp) as streams:
                yield streams
            return
        import httpx2

        headers = expand_headers(self._server.headers)
        # The trial's own time limit bounds the wait for a result.
        timeout = httpx2.Timeout(_HTTP_TIMEOUT_S, read=None)
        async with (
            httpx2.AsyncClient(headers=headers, timeout=timeout) as client,
            streamable_http_client(secrets.expand_url(self._server.mcp), http_client=client) as streams,
        ):
            yield streams

    async def _start_process(self, command: list[str]) -> Child:
        checkout = self._trial.checkout
        env = checkout.environment(self._server.env)
        if workspace := self._trial.workspace:
            command = [word.replace(secrets.WORKSPACE_REFERENCE, str(workspace.path)) for word in command]
            command = workspace.confine(command, checkout, cwd=checkout.folder)
            env = workspace.fill_in(env)
        return await Child.start(command, checkout.folder, env)

    @asynccontextmanager
    async def _over_pipes(self, command: list[str]) -> AsyncIterator[Any]:
        """A stdio transport. The library's own would start the server outside our clean-up and the sandbox."""
        child = await self._start_process(command)
        self._child = child
        from_server, client_reads = anyio.create_memory_object_stream[SessionMessage | Exception]()
        client_writes, to_server = anyio.create_memory_object_stream[SessionMessage]()

        async def read() -> None:
            with from_server:
                try:
                    while (line := await child.read_line()) is not None:
                        if (message := _parse_message(line)) is not None:
                            await from_server.send(message)
                except (OutputTooLarge, anyio.BrokenResourceError) as error:
                    self._error = str(error)

        async def write() -> None:
            async for item in to_server:
                child.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

        try:
            with from_server, client_reads, client_writes, to_server:
                async with anyio.create_task_group() as group:
                    group.start_soon(read)
                    group.start_soon(write)
                    yield client_reads, client_writes
                    group.cancel_scope.cancel()
            # A server may save its state only as it exits.
            child.send(b"", last=True)
            with anyio.move_on_after(_EXIT_GRACE_S):
                await child.read_all()
        finally:
            await child.close()

    async def call(self, call: ToolCall, timeout_s: float) -> None:
        """Run a call and write its result into it. It stays unanswered if the time runs out."""
        assert self._client is not None
        try:
            with anyio.move_on_after(timeout_s):
                result = await self._client.call_tool(call.tool, call.arguments)
                call.answer(_output(result), "live", error=result.is_error)
        except MCPError as error:
            if error.code == types.CONNECTION_CLOSED:
                raise self._fault(f"went away during {call.tool}", str(error)) from None
            call.answer(error.message, "live", error=True)
        except Exception as error:
            raise self._fault(f"broke during {call.tool}", str(innermost(error))) from None

    def _fault(self, event: str, default_reason: str) -> AgentFault:
        """The fault for a broken server, with the best reason there is: how it exited, or the client's error."""
        reason = self._error or default_reason
        if self._child:
            stderr = self._child.take_stderr()
            if stderr:
                self._trial.transcript.stderr = stderr
            if (self._child.exit_code or 0) > 0:
                reason = describe_exit(self._child.exit_code, stderr)
        return AgentFault("setup", f"the MCP server {clip(self._server.label, 100)} {event}: {clip(reason, 300)}")


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    # The bound stops a server that pages for ever.
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
        if not cursor:
            break
    return tools


def _offered_tools(server: McpServer, listed: list[types.Tool]) -> list[ToolDeclaration]:
    """Those of a server's tools that its spec offers to the agent."""
    names = [tool.name for tool in listed]
    for name in server.read_only + (server.only or []):
        if name not in names:
            raise Refusal(f"the MCP server {server.label} has no tool {name!r}. {suggest(name, names)}")
    return [_declaration(server, tool) for tool in listed if server.only is None or tool.name in server.only]


def _declaration(server: McpServer, tool: types.Tool) -> ToolDeclaration:
    has_hint = bool(tool.annotations and tool.annotations.read_only_hint)
    return ToolDeclaration.model_construct(
        name=tool.name,
        description=tool.description or "",
        parameters=tool.input_schema,
        read_only=tool.name in server.read_only or (server.trust_hints and has_hint),
    )


def _parse_message(line: bytes) -> SessionMessage | None:
    """The message on a line, or None. Servers that log to stdout are common, and clients skip such lines."""
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(jsontext.loads(line), by_name=False))
    except ValueError:
        return None


def _output(result: types.CallToolResult) -> Any:
    """A tool's result as text, or its structured content if it has nothing else."""
    if not result.content and result.structured_content is not None:
        return result.structured_content
    return "\n".join(map(_as_text, result.content))


def _as_text(part: types.ContentBlock) -> str:
    content = getattr(part, "resource", part)
    placeholder = f"[{getattr(content, 'type', 'binary')} content]"
    return getattr(content, "text", placeholder)
