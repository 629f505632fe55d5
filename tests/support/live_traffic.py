"""A monitor in a process of its own, and OTLP JSON to send to it."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import time

import httpx

from evalwright.core.scores import OUTCOMES
from support.processes.command_line import cli
from support.processes.forks import Forked
from support.servers.scripted_server import chat
from support.store import query
from support.waiting import eventually

TOKEN = "monitor-token-0123456789"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}
SAYS_OK = {"type": "contains", "value": "ok"}


class MonitorProcess:
    """`evalwright monitor` in a project, which can be killed and started again on the same port."""

    def __init__(self, root):
        self.root = root
        self.port = 0
        self.env = {"EVALWRIGHT_MONITOR_TOKENS": TOKEN}
        self.process = None
        self.client = httpx.Client(headers=AUTHORISED, trust_env=False, timeout=30)
        self._out = root / "monitor.out"
        self._err = root / "monitor.err"

    def configure(self, gates=(), **rule):
        """Write a config with one rule. Its window is so long that only `drain` closes it."""
        rule = {"name": "shop", "agent": "bot", "graders": [SAYS_OK], "window": "31d", "quiet": "0s", **rule}
        (self.root / "evalwright.yaml").write_text(json.dumps({"monitors": [rule], "gates": list(gates)}))

    async def start(self, *flags, prelude=None):
        """Start it. `prelude` is Python that its process runs first."""
        words = ["monitor", "--json", "--port", str(self.port), *flags]
        with open(os.devnull) as stdin, self._out.open("a") as out, self._err.open("w") as err:  # noqa: PTH123
            options = {"cwd": self.root, "stdin": stdin, "stdout": out, "stderr": err, "env": os.environ | self.env}
            if prelude:
                code = f"{prelude}\nfrom evalwright.__main__ import main\nmain()"
                self.process = subprocess.Popen([sys.executable, "-c", code, *words], **options)
            else:
                self.process = Forked(words, **options)
        await eventually(lambda: "receiving OTLP" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"OTLP at http://127.0.0.1:(\d+)", self.log)[1])

    def stop(self, number=signal.SIGKILL):
        if self.process:
            self.process.send_signal(number)
            return self.process.wait(30)
        return None

    def command(self, *flags):
        return cli(self.root, "monitor", "--port", "0", *flags, env=os.environ | self.env)

    def drain(self, code=0):
        """Kill it, score what it had acknowledged, and return the windows."""
        self.stop()
        done = self.command("--drain", "--json")
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._err.read_text()

    def windows(self):
        return [json.loads(line) for line in self._out.read_text().split("\n")[:-1]]

    def counts(self):
        """How many trials of all runs have each outcome now."""
        rows = query(self.root, "SELECT outcome, count(*) FROM trials GROUP BY outcome")
        return {OUTCOMES[outcome]: trials for outcome, trials in rows}

    async def reaches(self, **counts):
        await eventually(lambda: self.counts() == counts)

    def send(self, *spans, **resource):
        reply = self.client.post(f"{self.url}/v1/traces", json=export_of(*spans, **resource))
        assert (reply.status_code, reply.json()) == (200, {})

    def send_logs(self, *records):
        request = {"resourceLogs": [{"scopeLogs": [{"logRecords": list(records)}]}]}
        reply = self.client.post(f"{self.url}/v1/logs", json=request)
        assert (reply.status_code, reply.json()) == (200, {})


def judge(server):
    """A judge that passes everything, at $1 a call."""
    server.script = lambda request: chat(json.dumps({"reasoning": "Fine.", "verdict": "pass"}), usage=(10**6, 0))
    return {
        "type": "judge",
        "model": "openai/judge",
        "base_url": f"{server.url}/v1",
        "criterion": "Polite.",
        "price": {"input": 1, "output": 0},
    }


def trace_id(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:32]


def export_of(*spans, **resource):
    return {"resourceSpans": [{"resource": {"attributes": _pairs(resource)}, "scopeSpans": [{"spans": list(spans)}]}]}


def span(trace, number=1, parent=None, attributes=None, at_s=None, **fields):
    start_ns = int((at_s or time.time()) * 1e9)
    return {
        "traceId": trace_id(trace),
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start_ns),
        "endTimeUnixNano": str(start_ns + 10**6),
        "attributes": _pairs(attributes or {}),
        **fields,
    }


def chat_attributes(answer="ok", question="Where is my order?"):
    """Those of a model call. An answer that is not text is a part of a message, such as a tool call."""
    part = {"type": "text", "content": answer} if isinstance(answer, str) else answer
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": question}]}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [part]}]),
    }


def call(trace, answer="ok", attributes=None, **fields):
    return span(trace, attributes=chat_attributes(answer) | (attributes or {}), **fields)


def record(trace, number=1, event="", body=None, attributes=None, at_s=None):
    return {
        "traceId": trace_id(trace),
        "spanId": f"{number:016x}",
        "timeUnixNano": str(int((at_s or time.time()) * 1e9)),
        "eventName": event,
        "body": _value(body or ""),
        "attributes": _pairs(attributes or {}),
    }


def _pairs(values):
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": _pairs(value)}}
    kind = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}[type(value)]
    return {kind: str(value) if kind == "intValue" else value}
