"""Runs on Temporal's development server. It needs `temporal` on PATH.

python benchmarks/scale_out.py speed-up [--trials 120] [--latency-ms 2000] [--slots 4] [--rounds 3]
    A latency-bound run on one worker and on three.
python benchmarks/scale_out.py throughput [--trials 10000] [--slots 2] [--concurrency 1000]
    Quick trials on two workers, one of which is killed a third of the way through.
"""

import argparse
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters

LEAST_SPEED_UP = 2.5
LEAST_TRIALS_PER_S = 100
EVALWRIGHT = [sys.executable, "-m", "evalwright"]
ECHO_AGENT = """
def answer(case):
    with open("calls.txt", "a") as calls:
        calls.write(case["input"] + "\\n")
    return case["input"]
"""
_TESTS_PER_SAVE = 5_000

CallTool = Callable[..., Awaitable[Any]]
Process = subprocess.Popen[str]


@contextmanager
def running(command: list[str], ready: str = "") -> Iterator[tuple[Process, str]]:
    """Runs a process for as long as the block. Yields it, and the first line of its output that holds `ready`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout
            yield process, next(line for line in process.stdout if ready in line)
        finally:
            process.terminate()


@contextmanager
def temporal_server() -> Iterator[list[str]]:
    """Runs the development server. Yields the flags that reach it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    with running([*command, "--log-level", "never"], ready=port):
        yield ["--temporal-address", f"127.0.0.1:{port}"]


def new_checkout(stack: ExitStack) -> Path:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "echo.py").write_text(ECHO_AGENT)
    return folder


def start_worker(stack: ExitStack, checkout: Path, slots: int, flags: list[str]) -> Process:
    command = [*EVALWRIGHT, "worker", "--root", str(checkout), "--slots", str(slots), *flags]
    process, _ = stack.enter_context(running(command, ready="working on"))
    return process


@asynccontextmanager
async def serving(root: Path, flags: list[str], spec: dict[str, Any], trials: int) -> AsyncIterator[CallTool]:
    """Runs a server that has the agent `bot` and the suite `all`. Yields a function that calls its tools."""
    server_args = [*EVALWRIGHT[1:], "serve", "--executor", "temporal", *flags]
    async with Client(StdioServerParameters(command=sys.executable, args=server_args, cwd=root)) as client:

        async def call(tool: str, **arguments: Any) -> Any:
            reply = await client.call_tool(tool, arguments)
            assert not reply.is_error, reply.content
            return reply.structured_content

        await call("save_agent", name="bot", spec=spec)
        tests = [
            {"name": f"t{n}", "input": f"q{n}", "expected": f"q{n}", "graders": [{"type": "equals"}]}
            for n in range(trials)
        ]
        for start in range(0, trials, _TESTS_PER_SAVE):
            await call("save_tests", tests=tests[start : start + _TESTS_PER_SAVE], suite="all")
        yield call


async def time_workers(workers: int, flags: list[str], *, model_port: int, trials: int, slots: int) -> float:
    """Starts this many workers, each in a folder of its own, and times a run on them."""
    spec = {
        "kind": "model",
        "model": "openai/echo",
        "base_url": f"http://127.0.0.1:{model_port}/v1",
        "price": {"input": 1, "output": 1},
    }
    with ExitStack() as stack:
        for _ in range(workers):
            start_worker(stack, new_checkout(stack), slots, flags)
        async with serving(new_checkout(stack), flags, spec, trials) as call:
            started = time.perf_counter()
            # The same in both: more than three workers have slots for, so that none waits for its next trial.
            run = await call("start_run", agent="bot", suites=["all"], concurrency=4 * slots, wait_s=1800)
            assert run["summary"]["passed"] == trials, run
            return time.perf_counter() - started


async def speed_up(options: argparse.Namespace, temporal_flags: list[str]) -> bool:
    """Prints how much faster three workers are than one, and returns whether that is enough."""
    model = [sys.executable, str(Path(__file__).with_name("model_server.py")), str(options.latency_ms)]
    seconds: dict[int, list[float]] = {1: [], 3: []}
    with running(model) as (_, model_port):
        for number, workers in enumerate([1, 3] * options.rounds):
            flags = [*temporal_flags, "--temporal-task-queue", f"round-{number}"]
            elapsed = await time_workers(
                workers, flags, model_port=int(model_port), trials=options.trials, slots=options.slots
            )
            seconds[workers].append(elapsed)
            print(f"{workers} worker(s): {elapsed:.1f} s", flush=True)
    ratio = statistics.median(seconds[1]) / statistics.median(seconds[3])
    print(f"Three workers are {ratio:.2f} times as fast as one; at least {LEAST_SPEED_UP} is wanted.")
    return ratio >= LEAST_SPEED_UP


async def throughput(options: argparse.Namespace, flags: list[str]) -> bool:
    """Prints the pace of quick trials while a worker is killed, and returns whether it is enough."""
    trials = options.trials
    with ExitStack() as stack:
        checkouts = [new_checkout(stack) for _ in range(2)]
        workers = [start_worker(stack, checkout, options.slots, flags) for checkout in checkouts]
        async with serving(new_checkout(stack), flags, {"kind": "python", "target": "echo:answer"}, trials) as call:
            started = time.perf_counter()
            run = await call("start_run", agent="bot", suites=["all"], concurrency=options.concurrency)
            while run["status"] in ("queued", "running") and run["summary"]["passed"] < trials / 3:
                await anyio.sleep(0.2)
                run = await call("get_run", run_id=run["run_id"], limit=0)
            workers[0].kill()
            print(
                f"Killed a worker after {run['summary']['passed']:,} trials, at {time.perf_counter() - started:.1f} s."
            )
            run = await call("get_run", run_id=run["run_id"], limit=0, wait_s=1800)
            elapsed = time.perf_counter() - started
            counted = await passed_tests(call, run["run_id"])
        calls = [line for checkout in checkouts for line in (checkout / "calls.txt").read_text().split()]
    assert run["summary"]["total"] == run["summary"]["passed"] == trials, run
    assert sorted(counted) == sorted(f"t{n}" for n in range(trials))
    assert len(set(calls)) == trials
    print(
        f"Each of {trials:,} trials counts once. {len(calls) - trials} calls were lost with the worker and made again."
    )
    print(f"They took {elapsed:.1f} s, or {trials / elapsed:.0f} a second; at least {LEAST_TRIALS_PER_S} are wanted.")
    return bool(trials / elapsed >= LEAST_TRIALS_PER_S)


async def passed_tests(call: CallTool, run_id: str) -> list[str]:
    """The test of each trial that passed."""
    tests = []
    cursor = None
    while True:
        page = await call("get_run", run_id=run_id, limit=100, cursor=cursor)
        tests += [row["test"] for row in page["results"] if row["outcome"] == "passed"]
        cursor = page.get("next_cursor")
        if not cursor:
            return tests


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    benchmarks = parser.add_subparsers(required=True)
    slow = benchmarks.add_parser("speed-up")
    slow.set_defaults(measure=speed_up)
    slow.add_argument("--trials", type=int, default=120)
    slow.add_argument("--latency-ms", type=int, default=2000)
    slow.add_argument("--slots", type=int, default=4)
    slow.add_argument("--rounds", type=int, default=3)
    quick = benchmarks.add_parser("throughput")
    quick.set_defaults(measure=throughput)
    quick.add_argument("--trials", type=int, default=10_000)
    quick.add_argument("--slots", type=int, default=2)
    quick.add_argument("--concurrency", type=int, default=1_000)
    options = parser.parse_args()
    with temporal_server() as flags:
        return 0 if anyio.run(options.measure, options, flags) else 1


if __name__ == "__main__":
    sys.exit(main())
