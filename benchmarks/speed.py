"""Times whole processes against one loopback model: `make bench`, or speed.py [race] [start] [growth]."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
SERVE = [sys.executable, "-m", "evalwright", "serve"]
CONCURRENCY = 64


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    run_seconds: float = 0
    """From start_run to the run's end."""


class Session:
    """An MCP client with no library behind it, so that only the server is measured."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.started = time.perf_counter()
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.request("initialize", hello)
        self.send({"method": "notifications/initialized"})

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self.send({"id": 1, "method": method, "params": params})
        assert self.process.stdout
        return next(reply for reply in map(json.loads, self.process.stdout) if "id" in reply)["result"]

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["structuredContent"]

    def close(self) -> Cost:
        assert self.process.stdin
        self.process.stdin.close()
        return finish(self.process, self.started)


def finish(process: "subprocess.Popen[str]", started: float) -> Cost:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert not process.returncode
    return Cost(time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


@contextmanager
def model(latency_ms: int) -> Iterator[str]:
    command = [sys.executable, str(HERE / "model_server.py"), str(latency_ms)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}/v1"
        finally:
            process.kill()


@contextmanager
def project(cases: int) -> Iterator[Path]:
    """Every tenth case fails, so that each runner can be seen to have graded."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "cases.jsonl").open("w") as file:
            for n in range(cases):
                case = {
                    "name": f"c{n}",
                    "input": f"Repeat the code {n} to me.",
                    "expected": f"code {n if n % 10 else 'x'}",
                }
                print(json.dumps(case), file=file)
        yield Path(folder)


def evalwright(url: str, cases: int, polls: list[float] | None = None, provider: str = "openai") -> Cost:
    """From a new process and an empty store: the import, the run with every result stored, and the exit."""
    with project(cases) as folder:
        session = Session(SERVE, folder)
        session.call("save_agent", name="bot", spec={"kind": "model", "model": f"{provider}/echo", "base_url": url})
        session.call("import_tests", path="cases.jsonl", graders=[{"type": "contains"}])
        wait_s = 1800 if polls is None else 0
        started = time.perf_counter()
        run = session.call("start_run", agent="bot", suites=["cases"], concurrency=CONCURRENCY, wait_s=wait_s)
        while polls is not None and run["status"] in ("queued", "running"):
            time.sleep(0.2)
            asked = time.perf_counter()
            run = session.call("get_run", run_id=run["run_id"])
            polls.append(time.perf_counter() - asked)
        assert (run["summary"]["passed"], run["summary"]["failed"]) == (cases * 9 // 10, cases // 10), run
        seconds = time.perf_counter() - started
        return session.close()._replace(run_seconds=seconds)


def peer(name: str, url: str, cases: int) -> Cost:
    with project(cases) as folder:
        command = [sys.executable, str(HERE / "peers.py"), name, url, str(folder / "cases.jsonl"), str(CONCURRENCY)]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout and int(process.stdout.read()) == cases * 9 // 10
            return finish(process, started)


def alternate(rounds: int, runners: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    costs = [{name: run() for name, run in runners.items()} for _ in range(rounds)]
    medians = {name: Cost(*map(statistics.median, zip(*(c[name] for c in costs), strict=True))) for name in runners}
    for name, cost in medians.items():
        each = ", ".join(f"{c[name].seconds:.2f}" for c in costs)
        print(f"  {name:<16} {cost.seconds:6.2f} s {cost.megabytes:5.0f} MB   ({each})", flush=True)
    return medians


def race(rounds: int) -> None:
    for cases, latency_ms in ((10_000, 0), (1_000, 50)):
        print(f"{cases:,} cases, {latency_ms} ms of latency")
        with model(latency_ms) as url:
            runners = {name: functools.partial(peer, name, url, cases) for name in ("pydantic_evals", "floor")}
            if latency_ms:
                runners["through litellm"] = functools.partial(evalwright, url, cases, provider="hosted_vllm")
            found = alternate(rounds, {"evalwright": functools.partial(evalwright, url, cases), **runners})
        print(f"  {found['pydantic_evals'].seconds / found['evalwright'].seconds:.2f} times as fast as pydantic-evals")


def start(rounds: int) -> None:
    def listing(command: list[str]) -> Cost:
        with project(0) as folder:
            session = Session(command, folder)
            assert session.request("tools/list", {})["tools"]
            seconds = time.perf_counter() - session.started
            return Cost(seconds, session.close().megabytes)

    print("From spawn to tools/list")
    minimal = [sys.executable, str(HERE / "peers.py"), "minimal_server"]
    found = alternate(rounds * 3, {"evalwright": lambda: listing(SERVE), "minimal": lambda: listing(minimal)})
    print(f"  {found['evalwright'].seconds / found['minimal'].seconds:.2f} times a minimal server's")


def growth(rounds: int) -> None:
    print("10,000 against 100,000 trials, polled five times a second")
    polls: list[float] = []
    with model(0) as url:
        runners = {"10,000": lambda: evalwright(url, 10_000, []), "100,000": lambda: evalwright(url, 100_000, polls)}
        small, large = alternate(rounds, runners).values()
    print(f"  time per trial {large.seconds / small.seconds / 10:.2f} times")
    print(f"  the same, from start_run on {large.run_seconds / small.run_seconds / 10:.2f} times")
    print(f"  peak memory {large.megabytes / small.megabytes:.2f} times")
    p50, p95 = (1000 * statistics.quantiles(polls, n=20)[index] for index in (9, 18))
    print(f"  get_run at 100,000: median {p50:.0f} ms, 95th percentile {p95:.0f} ms, of {len(polls)} calls")


if __name__ == "__main__":
    parts = {"race": race, "start": start, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Of {', '.join(parts)}. Default: all.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part](options.rounds)
