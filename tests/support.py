"""What the tests share: a thin wrapper over a real MCP client, and a scripted loopback server."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

REPO = Path(__file__).parent.parent
PUBLIC_DATA = Path(os.environ.get("EVALWRIGHT_PUBLIC_DATA", REPO.parent / "shared" / "data"))
ECHO = "def answer(case):\n    return case['input']\n"


def public_data(name):
    path = PUBLIC_DATA / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is absent; set EVALWRIGHT_PUBLIC_DATA to its folder")
    return path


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


def cli(root, *words, **options):
    command = [sys.executable, "-m", "evalwright", *words]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120, **options)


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


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


async def eventually(condition):
    with anyio.fail_after(30):
        while not (value := condition()):
            await anyio.sleep(0.02)
    return value


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[0]["text"]


@dataclass
class Raw:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


HANG_UP = object()


def chat(text, *, usage=(10, 5), model="served-model-001", finish="stop", **message):
    """A reply in the OpenAI format."""
    reply = {
        "id": "chat-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [
            {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
        ],
    }
    if usage:
        reply["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return reply


def calling(*calls, **options):
    """A reply that calls tools, each given as (name, arguments)."""
    listed = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(calls)
    ]
    return chat(None, finish="tool_calls", tool_calls=listed, **options)


def planned(*steps):
    """The script of a model that makes these calls, one a step, and then repeats their results."""

    def script(request):
        results = [message["content"] for message in request.body["messages"] if message["role"] == "tool"]
        return calling(steps[len(results)]) if len(results) < len(steps) else chat(" | ".join(results))

    return script


def calls_of(trial):
    return [call for message in trial["transcript"]["messages"] for call in message.get("tool_calls", ())]


class Scripted(ThreadingHTTPServer):
    """Answers each POST with `self.script(request)`: JSON, a Raw, or HANG_UP. By default, a model that echoes."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = lambda request: chat(request.text)
        self.release = threading.Event()

    def model(self, name="openai/echo", **spec):
        return {"kind": "model", "model": name, "base_url": f"{self.url}/v1", **spec}

    def replies(self, *replies):
        """Give these in turn, and the last one from then on."""
        self.script = lambda request: replies[min(len(self.requests), len(replies)) - 1]

    def hold_after(self, calls):
        """Answer this many calls, and keep later ones waiting until `release` is set."""
        answer, tickets = self.script, iter(range(10**9))

        def script(request):
            if next(tickets) >= calls:
                self.release.wait(90)
            return answer(request)

        self.script = script

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, json.loads(body))
        self.server.requests.append(request)
        reply = self.server.script(request)
        if reply is HANG_UP:
            self.close_connection = True
            return
        raw = reply if isinstance(reply, Raw) else Raw(body=reply)
        content = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
