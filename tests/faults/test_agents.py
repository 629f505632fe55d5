"""Providers and agents that misbehave."""

import contextlib
import json
import os
import random
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from collections import Counter

import pytest
from support import alive, chat, counts, echo_tests, eventually, spawned
from support.store import check_store, query

linux = pytest.mark.skipif(sys.platform != "linux", reason="run it on Linux; elsewhere only the process group is ended")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n"


def whole(body, headers=b""):
    return HEAD + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


class Unreliable(socketserver.StreamRequestHandler):
    """Does to each question what `server.faults` says, below the level of HTTP, and otherwise echoes."""

    def handle(self):
        headers = dict(line.lower().split(b":", 1) for line in iter(self.rfile.readline, b"\r\n") if b": " in line)
        text = json.loads(self.rfile.read(int(headers[b"content-length"])))["messages"][-1]["content"]
        right = whole(json.dumps(chat(text) | {"response": text}).encode())
        with contextlib.suppress(OSError):
            getattr(self, self.server.faults.get(text, "answer"))(right)

    def answer(self, right):
        self.wfile.write(right)

    def stall(self, right):
        self.rfile.read()

    def stall_in_body(self, right):
        self.wfile.write(right[:-20])
        self.rfile.read()

    def drip(self, right):
        self.wfile.write(HEAD + b"\r\n")
        while not self.server.over.wait(0.02):
            self.wfile.write(b" ")

    def reset(self, right):
        self.wfile.write(right[:-20])
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())

    def cut_short(self, right):
        self.wfile.write(right[:-20])

    def no_http(self, right):
        self.wfile.write(random.Random(1).randbytes(500))

    def bad_chunks(self, right):
        self.wfile.write(HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n{}\r\n")

    def bad_gzip(self, right):
        self.wfile.write(whole(b"{}" * 20, b"Content-Encoding: gzip\r\n"))

    def noise(self, right):
        self.wfile.write(whole(random.Random(2).randbytes(500)))

    def nested(self, right):
        self.wfile.write(whole(b"[" * 100_000))

    def wrong_shape(self, right):
        self.wfile.write(whole(b'{"choices": [{"message": 7}], "usage": "none"}'))

    def endless(self, right):
        self.wfile.write(HEAD + b"\r\n")
        for _ in range(200):
            self.wfile.write(b" " * 2**20)


FAULTS = [name for name, value in vars(Unreliable).items() if callable(value) and name not in ("handle", "answer")]


@pytest.fixture
def unreliable():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Unreliable, bind_and_activate=False) as server:
        server.daemon_threads, server.request_queue_size, server.over = True, 128, threading.Event()
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["model", "http"])
async def test_a_broken_reply_costs_only_its_own_trial(kind, root, unreliable):
    url = f"http://127.0.0.1:{unreliable.server_address[1]}"
    spec = {"kind": kind} | ({"url": url} if kind == "http" else {"model": "openai/echo", "base_url": url})
    unreliable.faults = dict(zip((f"q{n}" for n in random.Random(kind).sample(range(60), len(FAULTS))), FAULTS))  # noqa: B905
    async with spawned(root) as user:
        await user.save_agent(name="bot", spec=spec)
        await user.linked(echo_tests(60))
        run_id = (await user.run(timeout_s=3, retries=0))["run_id"]
        rows = {unreliable.faults.get("q" + row["test"][1:], row["test"]): row for row in await user.all_rows(run_id)}
        hit = {name: rows.pop(name) for name in FAULTS}
        assert Counter(row["outcome"] for row in rows.values()) == {"passed": 60 - len(FAULTS)}
        assert all(row["reason"] and "internal" not in row["reason"] for row in hit.values()), hit
        # An endpoint is the agent, so a slow or senseless answer is its own failure. A provider's never is.
        outcomes = Counter(row["outcome"] for row in hit.values())
        assert outcomes.keys() == ({"errored"} if kind == "model" else {"errored", "failed"}), hit

        unreliable.faults = {}
        run = await user.resume_run(run_id=run_id, retry_errors=True, wait_s=60)
        assert Counter(counts(run)) == +Counter(passed=60 - outcomes["failed"], failed=outcomes["failed"])
    check_store(root)


UNRULY = """
    import json, os, signal, sys, time

    def note(pid):
        with open("pids", "a") as file:
            file.write(f"{pid}\\n")

    def daemon():
        '''Sheds its parent, session, descriptors and environment.'''
        if pid := os.fork():
            return os.waitpid(pid, 0)
        os.setsid()
        if pid := os.fork():
            note(pid)
            os._exit(0)
        os.closerange(0, 256)
        os.execve("/bin/sleep", ["sleep", "120"], {})

    def answer(case):
        note(os.getpid())
        trick = case["input"]
        if trick.startswith("daemon"):
            daemon()
        if trick.endswith("hang"):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(120)
        while trick.startswith("flood"):
            os.write(1 if trick == "flood stdout" else 2, b"x" * 65536)
            time.sleep(0.001)
        if trick == "children":
            for _ in range(3):
                if not (pid := os.fork()):
                    time.sleep(120)
                    os._exit(0)
                note(pid)
        return trick

    if __name__ == "__main__":
        print(answer(json.load(sys.stdin)))
"""
SPECS = {
    "command": {"kind": "command", "command": [sys.executable, "-S", "bot.py"]},
    "python": {"kind": "python", "target": "bot:answer", "python": sys.executable},
}


async def unruly(user, kind, tricks):
    user.write("bot.py", UNRULY)
    await user.save_agent(name="bot", spec=SPECS[kind])
    await user.linked([{"name": t, "input": t, "expected": t, "graders": [{"type": "equals"}]} for t in tricks])


@pytest.fixture
def pids(root):
    def noted():
        return (root / "pids").read_text().split() if (root / "pids").exists() else []

    yield noted
    for pid in filter(alive, noted()):
        os.kill(int(pid), signal.SIGKILL)


@linux
@pytest.mark.slow
@pytest.mark.parametrize("kind", SPECS)
async def test_agents_that_flood_hang_or_fork_leave_nothing_behind(kind, root, pids):
    failing = ["flood stdout", "flood stderr", "hang", "daemon, then hang"]
    async with spawned(root) as user:
        await unruly(user, kind, [*failing, "children", "daemon", "plain"])
        run = await user.run(timeout_s=3)

        assert (run["status"], counts(run)) == ("completed", {"passed": 3, "failed": 4})
        assert {row["test"] for row in run["results"] if row["outcome"] == "failed"} == set(failing)
        for row in run["results"]:
            assert len(json.dumps(await user.get_trial(trial_id=row["trial_id"]))) < 20_000
        assert len(pids()) == 12
        await eventually(lambda: not any(map(alive, pids())))
    check_store(root)


@linux
@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, "hang up"])
async def test_a_daemon_ends_with_the_server(ending, root, pids):
    async with spawned(root) as user:
        await unruly(user, "command", ["daemon, then hang"])
        await user.start_run(agent="bot")
        await eventually(lambda: len(pids()) == 2)
        assert all(map(alive, pids()))
        if ending != "hang up":
            os.kill(user.pid, ending)
            await eventually(lambda: not alive(user.pid))
    await eventually(lambda: not any(map(alive, pids())))


@linux
async def test_a_daemon_ends_with_its_own_trial_and_no_other(user, pids):
    with subprocess.Popen(["sleep", "120"], start_new_session=True) as bystander:
        try:
            await unruly(user, "command", ["daemon, then hang", "daemon"])
            held = await user.start_run(agent="bot", tests=["daemon, then hang"])
            await eventually(lambda: len(pids()) == 2)

            assert counts(await user.run(tests=["daemon"])) == {"passed": 1}
            await eventually(lambda: not any(map(alive, pids()[2:])))
            assert [alive(pid) for pid in pids()] == [True, True, False, False]

            await user.cancel_run(run_id=held["run_id"])
            await eventually(lambda: not any(map(alive, pids())))
            assert bystander.poll() is None
        finally:
            bystander.kill()


@pytest.mark.parametrize("ending", ["return 'from the fork'", "sys.exit(0)", "raise ValueError"])
async def test_a_fork_of_a_worker_cannot_answer_for_it(ending, user):
    await user.python_agent(f"""
        import os, sys

        def answer(case):
            if not (pid := os.fork()):
                {ending}
            return case["input"] if os.waitpid(pid, 0)[1] == {256 * ("raise" in ending)} else "wrong status"
    """)
    await user.linked(echo_tests(4))

    assert counts(await user.run(concurrency=1, timeout_s=5)) == {"passed": 4}


@linux
async def test_a_daemon_from_setup_serves_the_trial_and_then_ends(user, pids):
    user.write("bot.py", UNRULY)
    start = [sys.executable, "-S", "-c", f"import os; os.chdir({str(user.root)!r}); import bot; bot.daemon()"]
    agent = {"kind": "command", "command": ["sh", "-c", "ps -o stat= -p $(cat pids)"]}
    test = {"input": "hi", "workspace": {"setup": [start]}, "graders": [{"type": "regex", "value": "^[SRD]"}]}

    assert (await user.try_once(agent, test))["outcome"] == "passed"
    await eventually(lambda: not any(map(alive, pids())))


@pytest.mark.slow
async def test_an_answer_of_three_million_cjk_characters_is_within_the_limit(user):
    await user.python_agent("def answer(case):\n    return '漢' * 3_000_000 + '\\ud83d'\n")
    await user.linked([{"name": "long", "input": "q", "expected": "漢\ufffd", "graders": [{"type": "contains"}]}])
    run = await user.run(agent="bot")
    assert run["summary"]["passed"] == 1
    assert query(user.root, "SELECT length(json_extract(body, '$.output')) FROM transcripts") == [(3_000_001,)]
