"""A server process that a test can kill in mid-call."""

import itertools
import json
import os
import signal
import subprocess
import sys

from support.processes.forks import Forked

SERVE = (sys.executable, "-m", "evalwright", "serve")


def _fork_with_pipes(root, log):
    """A forked server whose `stdin` and `stdout` are pipes, as Popen's are."""
    its_stdin, stdin = os.pipe()
    stdout, its_stdout = os.pipe()
    with os.fdopen(its_stdin, "rb") as requests, os.fdopen(its_stdout, "wb") as replies:
        process = Forked(["serve"], cwd=root, stdin=requests, stdout=replies, stderr=log)
    process.stdin = os.fdopen(stdin, "wb", buffering=0)
    process.stdout = os.fdopen(stdout)
    return process


class ServerDied(Exception):
    pass


class Refused(Exception):
    pass


class ServerProcess:
    """A server process, spoken to in plain JSON-RPC. The SDK's client would hide how it ends."""

    def __init__(self, root, prefix=None):
        """With a prefix, even an empty one, it is started as a command."""
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        self._log = root / "server.log"
        with self._log.open("wb") as log:
            if prefix is None:
                self.process = _fork_with_pipes(root, log)
            else:
                self.process = subprocess.Popen([*prefix, *SERVE], cwd=root, stderr=log, bufsize=0, **pipes)
        self._replies = open(self.process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._ids = itertools.count(1)
        client = {"name": "faults", "version": "1"}
        self._ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self._send({"method": "notifications/initialized"})

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()

    def __getattr__(self, tool):
        def call(**arguments):
            result = self._ask("tools/call", {"name": tool, "arguments": arguments})
            if result.get("isError"):
                text = result["content"][0]["text"]
                assert "internal error" not in text, text
                raise Refused(text)
            return result["structuredContent"]

        return call

    def begin(self, tool, **arguments):
        """Call a tool, and do not wait for the reply. Returns the request's id."""
        request_id = next(self._ids)
        self._send({"id": request_id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
        return request_id

    def cancel_request(self, request_id):
        self._send({"method": "notifications/cancelled", "params": {"requestId": request_id}})

    def rows(self, run_id):
        page = self.get_run(run_id=run_id, limit=100)
        found = page["results"]
        while cursor := page.get("next_cursor"):
            page = self.get_run(run_id=run_id, limit=100, cursor=cursor)
            found += page["results"]
        return found

    def events(self, run_id):
        found = []
        while page := self.events_after(run_id, found):
            found += page
        return found

    def events_after(self, run_id, known):
        return self.get_run(run_id=run_id, limit=100, after_event=known[-1]["number"] if known else 0).get("events", [])

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    @property
    def stderr(self):
        return self._log.read_text()

    def _send(self, message):
        try:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        except BrokenPipeError:
            raise ServerDied(self.stderr) from None

    def _ask(self, method, params):
        self._send({"id": (id_ := next(self._ids)), "method": method, "params": params})
        while (line := self._replies.readline()).endswith(b"\n"):
            if (reply := json.loads(line)).get("id") == id_:
                return reply["result"]
        raise ServerDied(self.stderr)
