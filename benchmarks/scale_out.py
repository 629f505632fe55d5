"""A latency-bound run on one Temporal worker and on three. It needs `temporal` on PATH.

python benchmarks/scale_out.py [--trials 120] [--latency-ms 2000] [--slots 4] [--rounds 3]
"""

import argparse
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters

LEAST_SPEED_UP = 2.5
EVALWRIGHT = [sys.executable, "-m", "evalwright"]


@contextmanager
def running(command: list[str], ready: str = "") -> Iterator[str]:
    """A process, from the first line of its output that holds `ready`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield next(line for line in process.stdout or () if ready in line)
        finally:
            process.terminate()


async def timed_run(root: str, flags: list[str], model_port: int, trials: int, concurrency: int) -> float:
    words = [*EVALWRIGHT[1:], "serve", "--executor", "temporal", *flags]
    async with Client(StdioServerParameters(command=sys.executable, args=words, cwd=root)) as client:

        async def call(tool: str, **arguments: Any) -> Any:
            reply = await client.call_tool(tool, arguments)
            assert not reply.is_error, reply.content
            return reply.structured_content

        spec = {"kind": "model", "model": "openai/echo", "base_url": f"http://127.0.0.1:{model_port}/v1"}
        await call("save_agent", name="bot", spec=spec | {"price": {"input": 1, "output": 1}})
        tests = [
            {"name": f"t{n}", "input": f"q{n}", "graders": [{"type": "contains", "value": f"q{n}"}]}
            for n in range(trials)
        ]
        await call("save_tests", tests=tests, suite="all")
        started = time.perf_counter()
        run = await call("start_run", agent="bot", suites=["all"], concurrency=concurrency, wait_s=1800)
        assert run["summary"]["passed"] == trials, run
        return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("trials", 120), ("latency-ms", 2000), ("slots", 4), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    model = [sys.executable, str(Path(__file__).with_name("model_server.py")), str(options.latency_ms)]
    temporal = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    seconds: dict[int, list[float]] = {1: [], 3: []}
    with running(model) as model_port, running([*temporal, "--log-level", "never"], port):
        for number, workers in enumerate([1, 3] * options.rounds):
            flags = ["--temporal-address", f"127.0.0.1:{port}", "--temporal-task-queue", f"round-{number}"]
            with ExitStack() as stack:
                root, *checkouts = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(1 + workers))
                for checkout in checkouts:
                    worker = [*EVALWRIGHT, "worker", "--root", checkout, "--slots", str(options.slots), *flags]
                    stack.enter_context(running(worker, "working on"))
                # The same in both: more than three workers have slots for, so that none waits for its next trial.
                concurrency = min(256, 4 * options.slots)
                seconds[workers].append(anyio.run(timed_run, root, flags, int(model_port), options.trials, concurrency))
            print(f"{workers} worker(s): {seconds[workers][-1]:.1f} s", flush=True)
    speed_up = statistics.median(seconds[1]) / statistics.median(seconds[3])
    print(f"Three workers are {speed_up:.2f} times as fast as one; at least {LEAST_SPEED_UP} is wanted.")
    return int(speed_up < LEAST_SPEED_UP)


if __name__ == "__main__":
    sys.exit(main())
