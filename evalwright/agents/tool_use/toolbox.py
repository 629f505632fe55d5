"""Answering a model's tool calls: from a recording, from canned results, or by running the tool."""

import re
import time
from collections.abc import Sequence
from typing import Any

from evalwright.agents.base import Attempt, ToolServer
from evalwright.agents.tool_use.tool_results import NO_RESULT
from evalwright.agents.tool_use.tool_specs import FunctionTool, McpServer, ToolDeclaration, ToolSpec, check_distinct
from evalwright.core.errors import suggest
from evalwright.core.messages import ToolCall
from evalwright.core.text import quote
from evalwright.models.calls import AgentFault

_WIRE_NAME_CHARS = 64
_SUFFIX_CHARS = 4


class Toolbox:
    """The tools that an agent has in one trial, and the means to answer their calls."""

    def __init__(self, declared: Sequence[ToolDeclaration], servers: dict[str, ToolServer]) -> None:
        self.tools = {tool.name: tool for tool in declared}
        self._servers = servers
        self._by_wire_name = _wire_names(list(self.tools))

    @classmethod
    async def open(cls, specs: Sequence[ToolSpec], trial: Attempt, others: Sequence[ToolDeclaration] = ()) -> "Toolbox":
        """Gather an agent's tools, starting its MCP servers.

        `others` are the test's tools. Each gives way to the agent's own tool of that name.
        """
        declared: list[ToolDeclaration] = []
        servers = {}
        for spec in specs:
            if isinstance(spec, McpServer):
                server = await _connect(spec, trial)
                declared += server.tools
                servers.update({tool.name: server for tool in server.tools})
            else:
                declared.append(spec)
        names = [tool.name for tool in declared]
        check_distinct(names)
        declared += [tool for tool in others if tool.name not in names]
        return cls(declared, servers)

    def offered(self) -> list[dict[str, Any]]:
        """The tools as they are sent to a model."""
        return [offer(self.tools[name], wire_name) for wire_name, name in self._by_wire_name.items()]

    def real_name(self, wire_name: str) -> str:
        """The name of the tool that a model knows by this one."""
        return self._by_wire_name.get(wire_name, wire_name)

    def _runnable(self, name: str) -> bool:
        tool = self.tools.get(name)
        return name in self._servers or (isinstance(tool, FunctionTool) and tool.runs_code)

    def can_answer(self, call: ToolCall, trial: Attempt) -> bool:
        """Whether a call can get a result. One that cannot is a proposal, which ends the agent's turn."""
        results = trial.state.given_results
        if call.tool in self.tools:
            return self._runnable(call.tool) or results.covers(call.tool)
        # A made-up tool is answered with an error, unless the real tools' calls are all proposals too.
        return bool(self.tools) and (results.any or any(map(self._runnable, self.tools)))

    async def answer(self, call: ToolCall, trial: Attempt) -> None:
        """Write a result into the call, or raise the agent's fault if the time runs out first."""
        tool = self.tools.get(call.tool)
        results = trial.state.given_results
        if tool is None:
            call.answer(f"There is no tool {call.tool!r}. {suggest(call.tool, self._by_wire_name)}", None, error=True)
        elif not isinstance(call.arguments, dict):
            call.answer(f"The arguments should be a JSON object, got {quote(call.arguments)}.", None, error=True)
        else:
            await results.answer(call, read_only=tool.read_only, runnable=self._runnable(call.tool))
            if not call.answered:
                await self._run(tool, call, trial)
        if not call.answered:
            raise AgentFault("timeout", f"{trial.out_of_time()}; it was waiting for {call.tool}")

    async def _run(self, tool: ToolDeclaration, call: ToolCall, trial: Attempt) -> None:
        """Answer from the tool itself."""
        if call.tool in self._servers:
            await self._servers[call.tool].call(call, trial.left_s)
        elif isinstance(tool, FunctionTool) and tool.target:
            await _call_function(tool, tool.target, call, trial)
        else:
            call.answer(NO_RESULT, None, error=True)


async def _connect(spec: McpServer, trial: Attempt) -> ToolServer:
    """The trial's connection to a server. Steps of a flow that use one server share it, and so meet the same state."""
    # The MCP client is slow to import, and most agents do without it.
    from evalwright.agents.tool_use.mcp_tools import McpConnection

    key = (spec.model_dump_json(), trial.checkout)
    if key not in trial.state.servers:
        connection = McpConnection(spec, trial)
        await connection.open()
        trial.state.servers[key] = connection
    return trial.state.servers[key]


async def _call_function(tool: FunctionTool, target: str, call: ToolCall, trial: Attempt) -> None:
    """Run a Python tool in a worker. The call stays unanswered if the time runs out."""
    started = time.perf_counter()
    left_s = trial.left_s
    pool = await trial.resources.pool(trial.checkout, target, tool.python, tool.env)
    returned = await pool.call([], left_s, call.arguments, workspace=trial.workspace, as_tool=True)
    # Starting a worker, or waiting for one, is not the agent's time.
    trial.excused_s += time.perf_counter() - started - returned.seconds
    trial.transcript.stderr = returned.stderr or trial.transcript.stderr
    if returned.fault is None:
        call.answer(returned.value, "live")
    elif returned.fault.kind == "setup":
        raise AgentFault("setup", f"the tool {tool.name}: {returned.fault.message}")
    elif returned.fault.kind != "timeout":
        call.answer(returned.fault.message, "live", error=True)


def offer(tool: ToolDeclaration, name: str) -> dict[str, Any]:
    """A tool in OpenAI's form, under the given name."""
    fields = {"name": name, "description": tool.description, "parameters": tool.parameters, "strict": tool.strict}
    return {"type": "function", "function": {key: value for key, value in fields.items() if value not in (None, "")}}


def _wire_names(names: list[str]) -> dict[str, str]:
    """Each tool's name, by the name that a model is given for it.

    Providers refuse a name such as math.sqrt, so it travels as math_sqrt and is recorded as itself.
    """
    by_wire_name: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_WIRE_NAME_CHARS]
        wire_name = stem
        number = 1
        while wire_name in by_wire_name or (wire_name != name and wire_name in names):
            number += 1
            wire_name = f"{stem[: _WIRE_NAME_CHARS - _SUFFIX_CHARS]}_{number}"
        by_wire_name[wire_name] = name
    return by_wire_name
