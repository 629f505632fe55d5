"""Servers that are paused for longer than their trials' time limit, or that may open few files."""

import random
import signal
import subprocess
import sys
import time

import pytest
from support import chat, counts, echo_tests
from support.agents import CENT
from support.processes.server_process import ServerProcess
from support.store import check_store, query

pytestmark = pytest.mark.slow

TIMEOUT_S = 8
TESTS = 2
PROGRAM = """
import json, os, sys, time
def wait(name):
    open(f"{os.path.dirname(os.path.abspath(__file__))}/{name}.{os.getpid()}.began", "w").close()
    while not os.path.exists(f"{os.path.dirname(os.path.abspath(__file__))}/go"):
        time.sleep(0.02)
def answer(case):
    wait("agent")
    return case["input"]
def echo(case):
    return case["input"]
def grade(given):
    wait("grader")
    return True
if __name__ == "__main__":
    wait("verify") if sys.argv[1:] else print(answer(json.load(sys.stdin)))
"""
LONG_CALL = """
from evalwright.host.pauses import PauseMonitor
monitor = PauseMonitor()
print("ready", flush=True)
sum(range(40_000_000))
print(monitor.paused_s)
"""


def test_a_pause_is_no_failure_of_any_agent_or_grader(root, server):
    def answer_after_go(request):
        while not (root / "go").exists():
            time.sleep(0.02)
        return chat(request.text)

    def under_way():
        return len(server.requests) + len(list(root.glob("*.began")))

    (root / "bot.py").write_text(PROGRAM)
    server.script = answer_after_go
    echo = {"kind": "python", "target": "bot:echo"}
    verify = {"command": [sys.executable, "-S", str(root / "bot.py"), "verify"], "timeout_s": TIMEOUT_S}
    setups = {
        "model": (server.model(price=CENT), {}),
        "python": ({"kind": "python", "target": "bot:answer"}, {}),
        "command": ({"kind": "command", "command": [sys.executable, "-S", "bot.py"]}, {}),
        "graded": (echo, {"graders": [{"type": "python", "target": "bot:grade", "timeout_s": TIMEOUT_S}]}),
        "verified": (echo, {"workspace": {"verify": verify}}),
    }
    with ServerProcess(root) as wire:
        for name, (spec, fields) in setups.items():
            wire.save_agent(name=name, spec=spec)
            tests = [test | fields | {"name": f"{name}-{test['name']}"} for test in echo_tests(TESTS, wrong=[0])]
            wire.save_tests(tests=tests, suite=name)
        runs = {name: wire.start_run(agent=name, suites=[name], timeout_s=TIMEOUT_S, retries=0) for name in setups}
        deadline = time.monotonic() + 60
        while under_way() < len(setups) * TESTS and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(random.Random(16).uniform(0, 0.1))
        wire.process.send_signal(signal.SIGSTOP)
        time.sleep(TIMEOUT_S + 0.5)
        wire.process.send_signal(signal.SIGCONT)
        # The time limits run out before any answer comes.
        wire.list_runs()
        (root / "go").touch()
        runs = {name: wire.get_run(run_id=run["run_id"], wait_s=60) for name, run in runs.items()}
        events = [event for run in runs.values() for event in wire.events(run["run_id"]) if "trial_id" in event]

    wanted = {name: {"passed": TESTS - 1, "failed": 1} for name in setups} | {"graded": {"passed": TESTS}}
    assert {name: counts(run) for name, run in runs.items()} == wanted
    assert len({event["trial_id"] for event in events}) == len(events) == len(setups) * TESTS
    [(slowest_ms,)] = query(root, "SELECT max(latency_ms) FROM trials")
    assert slowest_ms < TIMEOUT_S * 1000
    assert runs["model"]["summary"]["cost_usd"] == pytest.approx(0.01 * TESTS)
    assert f"{TESTS} trials of the run started again" in runs["python"]["warnings"][0]
    assert "warnings" not in runs["graded"]
    check_store(root)


def test_a_short_early_pause_gives_a_hanging_agent_no_second_chance(root):
    with ServerProcess(root) as wire:
        wire.save_agent(name="bot", spec={"kind": "command", "command": ["sh", "-c", "echo >> calls; sleep 99"]})
        wire.save_tests(tests=echo_tests(1), suite="main")
        run = wire.start_run(agent="bot", suites=["main"], timeout_s=18)
        while not (root / "calls").exists():
            time.sleep(0.01)
        wire.process.send_signal(signal.SIGSTOP)
        time.sleep(1.25)
        wire.process.send_signal(signal.SIGCONT)
        run = wire.get_run(run_id=run["run_id"], wait_s=60)
    assert (counts(run), (root / "calls").read_text()) == ({"failed": 1}, "\n")


def test_a_long_call_on_a_busy_machine_is_no_pause():
    with subprocess.Popen([sys.executable, "-c", LONG_CALL], stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        # It gets a fifth of a processor.
        while process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.04)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        assert float(process.stdout.read()) == 0


def test_a_low_limit_on_open_files_is_raised(root):
    trials = 24
    script = f"touch here.$$; until [ $(ls here.* | wc -l) -ge {trials} ]; do sleep 0.2; done"
    with ServerProcess(root, prefix=("sh", "-c", 'ulimit -S -n 48 && exec "$@"', "sh")) as wire:
        wire.save_agent(name="bot", spec={"kind": "command", "command": ["sh", "-c", script]})
        wire.save_tests(tests=[{"name": "t", "input": "q"}], suite="main")
        run = wire.start_run(agent="bot", suites=["main"], repetitions=trials, concurrency=trials, wait_s=60)
    assert counts(run) == {"ungraded": trials}
