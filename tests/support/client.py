"""A thin wrapper over a real MCP client, and readers of its replies."""

import contextlib
import json
import signal
import socket
import sys
import textwrap
import time

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import Client, StdioServerParameters
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from support.processes.forks import Forked
from support.waiting import eventually

ECHO = "def answer(case):\n    return case['input']\n"


class User:
    """Calls tools by attribute: `await user.list_runs(limit=1)`."""

    def __init__(self, client, root):
        self.client = client
        self.root = root

    def __getattr__(self, tool):
        async def call(**arguments):
            result = await self.client.call_tool(tool, arguments)
            assert not result.is_error, result.content[0].text
            assert len(json.dumps(result.structured_content)) <= 40_000
            return result.structured_content

        return call

    async def refused(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.structured_content
        assert "internal error" not in result.content[0].text, result.content[0].text
        return result.content[0].text

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    def write_lines(self, name, records):
        return self.write(name, "".join(json.dumps(record) + "\n" for record in records))

    async def python_agent(self, source=ECHO, name="bot", **spec):
        self.write(f"{name}.py", source)
        return await self.save_agent(name=name, spec={"kind": "python", "target": f"{name}:answer", **spec})

    async def linked(self, tests, agent="bot", suite="main"):
        await self.save_tests(tests=tests, suite=suite)
        await self.link_tests(agent=agent, suite=suite)

    async def run(self, **arguments):
        return await self.start_run(
            **{"wait_s": 90, **({} if "agents" in arguments else {"agent": "bot"}), **arguments}
        )

    async def only_trial(self, run):
        [row] = run["results"]
        return await self.get_trial(trial_id=row["trial_id"])

    async def try_once(self, spec, test=None, **options):
        """Run one test on a new agent, and return the trial."""
        await self.save_agent(name="bot", spec=spec)
        await self.save_tests(tests=[{"name": "only", **(test or {"input": "hi"})}])
        return await self.only_trial(await self.run(tests=["only"], **options))

    async def all_rows(self, run_id, **filters):
        rows, cursor = [], None
        while True:
            page = await self.get_run(run_id=run_id, limit=100, cursor=cursor, **filters)
            rows += page["results"]
            if not (cursor := page.get("next_cursor")):
                return rows

    async def until(self, run_id, condition):
        with anyio.fail_after(60):
            while not condition(run := await self.get_run(run_id=run_id, limit=0)):
                await anyio.sleep(0.02)
        return run


@contextlib.asynccontextmanager
async def spawned(root, env=None, arguments=()):
    """A user of a server in a process of its own. `user.pid` is that process."""
    pid_file = root / f"server-{time.monotonic_ns()}.pid"
    command = ["-c", 'echo $$ > "$0"; exec "$@"', str(pid_file), sys.executable, "-m", "evalwright", "serve"]
    async with Client(StdioServerParameters(command="sh", args=[*command, *arguments], cwd=root, env=env)) as client:
        user = User(client, root)
        user.pid = int(pid_file.read_text())
        yield user


@contextlib.asynccontextmanager
async def forked(root, arguments=()):
    """As `spawned`, but the server is a warm fork with the tests' environment, so it starts at once."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = Forked(["serve", *arguments], cwd=root, stdin=theirs, stdout=theirs, stderr=sys.__stderr__)
    try:
        async with Client(_json_lines_transport(ours)) as client:
            user = User(client, root)
            user.pid = process.pid
            yield user
        await eventually(lambda: process.poll() is not None)
    finally:
        process.send_signal(signal.SIGKILL)


@contextlib.asynccontextmanager
async def _json_lines_transport(connection):
    """MCP's stdio framing over a socket. The SDK's own stdio transport insists on starting the process."""
    to_client, incoming = anyio.create_memory_object_stream()
    outgoing, from_client = anyio.create_memory_object_stream()
    stream = await UNIXSocketStream.from_socket(connection)

    async def read():
        lines = BufferedByteReceiveStream(stream)
        with to_client, contextlib.suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
            while True:
                line = await lines.receive_until(b"\n", max_bytes=sys.maxsize)
                await to_client.send(SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False)))

    async def write():
        with from_client, contextlib.suppress(anyio.BrokenResourceError):
            async for sent in from_client:
                await stream.send(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async with stream, incoming, outgoing, anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        tasks.start_soon(write)
        yield incoming, outgoing
        tasks.cancel_scope.cancel()


def echo_tests(count, wrong=()):
    """Tests that an echoing agent passes, except for those whose numbers are in `wrong`."""
    return [
        {
            "name": f"t{n}",
            "input": f"q{n}",
            "expected": "other" if n in wrong else f"q{n}",
            "graders": [{"type": "equals"}],
        }
        for n in range(count)
    ]


def counts(run):
    return {
        key: run["summary"][key]
        for key in ("passed", "failed", "errored", "ungraded", "pending")
        if run["summary"][key]
    }


def calls_of(trial):
    return [call for message in trial["transcript"]["messages"] for call in message.get("tool_calls", ())]
