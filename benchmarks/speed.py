"""Times whole processes against one loopback model: `make bench`, or speed.py with the names of some parts."""

import argparse
import functools
import json
import os
import shutil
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
PYTHON_CONCURRENCY = 32
# One case in this many fails, so that each runner can be seen to have graded.
FAIL_EVERY = 10
MAX_WAIT_S = 1800
POLL_INTERVAL_S = 0.2
# ru_maxrss is in bytes on macOS, and in kilobytes elsewhere.
RSS_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


class Cost(NamedTuple):
    """A process's time from start to exit, and its peak memory."""

    seconds: float
    megabytes: float
    run_seconds: float = 0
    """From start_run to the run's end."""


class Session:
    """An MCP client with no library behind it, so that only the server is measured."""

    def __init__(self, command: list[str], folder: Path, env: dict[str, str] | None = None) -> None:
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command, cwd=folder, env=os.environ | (env or {}), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.request("initialize", hello)
        self.send({"method": "notifications/initialized"})

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self.send({"id": 1, "method": method, "params": params})
        assert self.process.stdout
        messages = map(json.loads, self.process.stdout)
        # Notifications have no id.
        reply = next(message for message in messages if "id" in message)
        return reply["result"]

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["structuredContent"]

    def close(self) -> Cost:
        assert self.process.stdin
        self.process.stdin.close()
        return finish(self.process, self.started)


def finish(process: "subprocess.Popen[str]", started: float) -> Cost:
    """Waits for a process to exit, and measures it."""
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert not process.returncode
    return Cost(seconds=time.perf_counter() - started, megabytes=usage.ru_maxrss / RSS_UNITS_PER_MB)


@contextmanager
def model(latency_ms: int) -> Iterator[str]:
    """Runs the model server, and yields its base URL."""
    command = [sys.executable, str(HERE / "model_server.py"), str(latency_ms)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}/v1"
        finally:
            process.kill()


@contextmanager
def project(cases: int) -> Iterator[Path]:
    """A temporary project with a cases.jsonl."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "cases.jsonl").open("w") as file:
            for n in range(cases):
                expected = "code x" if n % FAIL_EVERY == 0 else f"code {n}"
                case = {"name": f"c{n}", "input": f"Repeat the code {n} to me.", "expected": expected}
                print(json.dumps(case), file=file)
        yield Path(folder)


def evalwright(url: str, cases: int, polls: list[float] | None = None) -> Cost:
    """Measures a new process with an empty store: the import, the run with every result stored, and the exit.

    With `polls`, it polls the run in place of waiting for it, and appends the seconds that each poll took.
    """
    with project(cases) as folder:
        session = Session(SERVE, folder)
        session.call("save_agent", name="bot", spec={"kind": "model", "model": "openai/echo", "base_url": url})
        session.call("import_tests", path="cases.jsonl", graders=[{"type": "contains"}])
        wait_s = MAX_WAIT_S if polls is None else 0
        started = time.perf_counter()
        run = session.call("start_run", agent="bot", suites=["cases"], concurrency=CONCURRENCY, wait_s=wait_s)
        while polls is not None and run["status"] in ("queued", "running"):
            time.sleep(POLL_INTERVAL_S)
            poll_started = time.perf_counter()
            run = session.call("get_run", run_id=run["run_id"])
            polls.append(time.perf_counter() - poll_started)
        check_counts(run, cases)
        seconds = time.perf_counter() - started
        return session.close()._replace(run_seconds=seconds)


def check_counts(run: Any, cases: int) -> None:
    failures = cases // FAIL_EVERY
    assert run["summary"]["failed"] == failures, run
    assert run["summary"]["passed"] == cases - failures, run


def peer(name: str, url: str, cases: int) -> Cost:
    """Measures one of the runners in peers.py."""
    with project(cases) as folder:
        command = [sys.executable, str(HERE / "peers.py"), name, url, str(folder / "cases.jsonl"), str(CONCURRENCY)]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            passed = int(process.stdout.read())
            assert passed == cases - cases // FAIL_EVERY
            return finish(process, started)


def alternate(rounds: int, runners: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """Prints and returns each runner's median cost. They take turns, so that a slow spell affects them all."""
    costs: dict[str, list[Cost]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, runner in runners.items():
            costs[name].append(runner())
    medians = {name: median_cost(costs[name]) for name in runners}
    for name, median in medians.items():
        times = ", ".join(f"{cost.seconds:.2f}" for cost in costs[name])
        memory = f"{median.megabytes:5.0f} MB" if median.megabytes else ""
        print(f"  {name:<16} {median.seconds:6.2f} s {memory:8}   ({times})", flush=True)
    return medians


def median_cost(costs: list[Cost]) -> Cost:
    return Cost(
        seconds=statistics.median(cost.seconds for cost in costs),
        megabytes=statistics.median(cost.megabytes for cost in costs),
        run_seconds=statistics.median(cost.run_seconds for cost in costs),
    )


def race(rounds: int) -> None:
    """Evalwright against its peers, with an instant model and with a slower one."""
    race_once(rounds, cases=10_000, latency_ms=0)
    race_once(rounds, cases=1_000, latency_ms=50)


def race_once(rounds: int, *, cases: int, latency_ms: int) -> None:
    print(f"{cases:,} cases, {latency_ms} ms of latency")
    with model(latency_ms) as url:
        runners = {
            "evalwright": lambda: evalwright(url, cases),
            "pydantic_evals": lambda: peer("pydantic_evals", url, cases),
            "floor": lambda: peer("floor", url, cases),
        }
        medians = alternate(rounds, runners)
    print(f"  {medians['pydantic_evals'].seconds / medians['evalwright'].seconds:.2f} times as fast as pydantic-evals")


def litellm(rounds: int, cases: int = 1_000) -> None:
    """A run through litellm in a server that has already made one, against pydantic-evals' whole process."""
    latency_ms = 50
    print(f"{cases:,} cases, {latency_ms} ms of latency, through litellm in a server that has made a run")
    with model(latency_ms) as url, project(cases) as folder:
        # With no base_url in the spec, this is the ordinary route. litellm takes the address from the environment.
        session = Session(SERVE, folder, env={"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "none"})
        session.call("save_agent", name="bot", spec={"kind": "model", "model": "openai/echo"})
        session.call("import_tests", path="cases.jsonl", graders=[{"type": "contains"}])
        runs: list[Any] = []

        def run_again() -> Cost:
            started = time.perf_counter()
            run = session.call("start_run", agent="bot", suites=["cases"], concurrency=CONCURRENCY, wait_s=MAX_WAIT_S)
            seconds = time.perf_counter() - started
            check_counts(run, cases)
            runs.append(session.call("get_run", run_id=run["run_id"], limit=0))
            return Cost(seconds, megabytes=0)

        print(f"  the first run, which loads litellm: {run_again().seconds:.2f} s")
        runs.clear()
        runners = {"evalwright": run_again, "pydantic_evals": lambda: peer("pydantic_evals", url, cases)}
        medians = alternate(rounds, runners)
        print(f"  the server's peak memory: {session.close().megabytes:.0f} MB")
    print(f"  {medians['pydantic_evals'].seconds / medians['evalwright'].seconds:.2f} times as fast as pydantic-evals")
    for run in runs:
        median_ms = run["summary"]["latency_ms"]["p50"]
        warnings = " ".join(run.get("warnings", ["No warning."]))
        print(f"  reported median latency {median_ms:.0f} ms ({median_ms / latency_ms - 1:+.0%}). {warnings}")


def start(rounds: int) -> None:
    """The time until a client has the list of tools, against a minimal server's."""

    def list_tools(command: list[str]) -> Cost:
        with project(cases=0) as folder:
            session = Session(command, folder)
            assert session.request("tools/list", {})["tools"]
            seconds = time.perf_counter() - session.started
            return Cost(seconds, session.close().megabytes)

    print("From spawn to tools/list")
    minimal = [sys.executable, str(HERE / "peers.py"), "minimal_server"]
    medians = alternate(rounds * 3, {"evalwright": lambda: list_tools(SERVE), "minimal": lambda: list_tools(minimal)})
    print(f"  {medians['evalwright'].seconds / medians['minimal'].seconds:.2f} times a minimal server's")


def growth(rounds: int, trials: int = 10_000) -> None:
    """How time, memory and the latency of polls grow with the size of a run."""
    size_ratio = 10
    more = trials * size_ratio
    print(f"{trials:,} against {more:,} trials, polled five times a second")
    polls: list[float] = []
    with model(latency_ms=0) as url:
        runners = {
            f"{trials:,}": lambda: evalwright(url, cases=trials, polls=[]),
            f"{more:,}": lambda: evalwright(url, cases=more, polls=polls),
        }
        small, large = alternate(rounds, runners).values()
    print(f"  time per trial {large.seconds / small.seconds / size_ratio:.2f} times")
    print(f"  the same, from start_run on {large.run_seconds / small.run_seconds / size_ratio:.2f} times")
    print(f"  peak memory {large.megabytes / small.megabytes:.2f} times")
    median_ms = 1000 * statistics.median(polls)
    p95_ms = 1000 * statistics.quantiles(polls, n=20)[-1]
    print(f"  get_run at {more:,}: median {median_ms:.0f} ms, 95th percentile {p95_ms:.0f} ms, of {len(polls)} calls")


def gateway(rounds: int, cases: int = 100) -> None:
    """What `capture` adds to a call of 2 KB, as the app sees it."""
    print(f"A small call to an instant model, through the gateway and past it, in {cases} trials a round")
    with model(latency_ms=0) as url, project(cases) as folder:
        shutil.copy(HERE / "timed_app.py", folder)
        env = {"OPENAI_BASE_URL": url, "DIRECT_URL": url}
        spec = {"kind": "python", "target": "timed_app:answer", "python": sys.executable, "env": env, "capture": True}
        session = Session(SERVE, folder)
        session.call("save_agent", name="bot", spec=spec)
        session.call("import_tests", path="cases.jsonl", graders=[{"type": "contains"}])
        for _ in range(rounds):
            run = session.call("start_run", agent="bot", suites=["cases"], concurrency=1, wait_s=MAX_WAIT_S)
            check_counts(run, cases)
            # An app whose calls were not captured has no known cost.
            assert run["summary"]["cost_usd"], run
        session.close()
        trials = [json.loads(line) for line in (folder / "times.jsonl").read_text().splitlines()]
    medians = {}
    for route in ("direct", "gateway"):
        times_ms = [time_ms for trial in trials for time_ms in trial[route]]
        medians[route] = statistics.median(times_ms)
        p95_ms = statistics.quantiles(times_ms, n=20)[-1]
        print(f"  {route:<8} median {medians[route]:.2f} ms, 95th percentile {p95_ms:.2f} ms, of {len(times_ms):,}")
    print(f"  the gateway adds {medians['gateway'] - medians['direct']:.2f} ms")


def python(rounds: int) -> None:
    """What a Python agent costs in time and memory, with a worker for each trial in flight and with one for all."""
    print(f"10,000 cases, functions that answer at once, concurrency {PYTHON_CONCURRENCY}")
    python_once(rounds, "echo", cases=10_000, env={})
    print(f"1,000 cases, functions that use the openai client, 50 ms of latency, concurrency {PYTHON_CONCURRENCY}")
    with model(latency_ms=50) as url:
        python_once(rounds, "ask", cases=1_000, env={"MODEL_URL": url})


def python_once(rounds: int, function: str, *, cases: int, env: dict[str, str]) -> None:
    spec = {"kind": "python", "target": f"python_apps:{function}", "python": sys.executable, "env": env}
    async_spec = spec | {"target": f"python_apps:{function}_async"}
    runners = {
        "sync": lambda: python_agent(spec, cases),
        "async": lambda: python_agent(async_spec, cases),
        "async, shared": lambda: python_agent(async_spec | {"trials_per_worker": PYTHON_CONCURRENCY}, cases),
    }
    for name, median in alternate(rounds, runners).items():
        print(f"  {name}: {1000 * median.run_seconds / cases:.2f} ms for each trial, from start_run on")


def python_agent(spec: dict[str, Any], cases: int) -> Cost:
    """As `evalwright`, for a Python agent. The memory is that of the server and its workers together."""
    with project(cases) as folder:
        shutil.copy(HERE / "python_apps.py", folder)
        session = Session(SERVE, folder)
        session.call("save_agent", name="bot", spec=spec)
        session.call("import_tests", path="cases.jsonl", graders=[{"type": "contains"}])
        started = time.perf_counter()
        run = session.call("start_run", agent="bot", suites=["cases"], concurrency=PYTHON_CONCURRENCY)
        megabytes = 0.0
        while run["status"] in ("queued", "running"):
            megabytes = max(megabytes, family_megabytes(session.process.pid))
            run = session.call("get_run", run_id=run["run_id"], limit=0, wait_s=1)
        seconds = time.perf_counter() - started
        check_counts(run, cases)
        return session.close()._replace(megabytes=megabytes, run_seconds=seconds)


def family_megabytes(pid: int) -> float:
    """The resident memory of a process and its children. Pages that they share count once for each."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,rss="], capture_output=True, text=True, check=True)
    rows = (map(int, line.split()) for line in listing.stdout.splitlines())
    return sum(kilobytes for own, parent, kilobytes in rows if pid in (own, parent)) / 2**10


def main() -> None:
    parts: dict[str, Callable[[int], None]] = {
        "race": race,
        "litellm": litellm,
        "start": start,
        "growth": growth,
        "gateway": gateway,
        "python": python,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Of {', '.join(parts)}. Default: all.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=10_000, help="The smaller of growth's two runs.")
    options = parser.parse_args()
    parts["growth"] = functools.partial(growth, trials=options.trials)
    for part in options.parts or parts:
        parts[part](options.rounds)


if __name__ == "__main__":
    main()
