"""How much a large import in one server holds up a run and `save_tests` in another, on the same store.

python benchmarks/import_beside_run.py [--rows 100000] [--tool import_tests|import_run]
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters

MIN_PACE_SHARE = 0.5
MAX_ANSWER_S = 2
WARM_UP_S = 3
ALONE_S = 5
PAUSE_S = 0.1
AGENT = "import time\n\ndef answer(case):\n    time.sleep(0.02)\n    return case['input']\n"


def serve(folder: Path) -> Client:
    return Client(StdioServerParameters(command=sys.executable, args=["-m", "evalwright", "serve"], cwd=folder))


async def call(client: Client, tool: str, **arguments: Any) -> dict[str, Any]:
    result = await client.call_tool(tool, arguments)
    if result.is_error:
        raise RuntimeError(f"{tool}: {result.content}")
    reply: dict[str, Any] = result.structured_content
    return reply


def write_rows(path: Path, rows: int, *, with_outputs: bool) -> None:
    with path.open("w") as file:
        for number in range(rows):
            record = {"name": f"t{number}", "input": f"What is {number} doubled?", "expected": str(2 * number)}
            if with_outputs:
                record["output"] = record["expected"]
            file.write(json.dumps(record) + "\n")


async def start_long_run(client: Client, folder: Path) -> str:
    (folder / "app.py").write_text(AGENT)
    await call(client, "save_agent", name="bot", spec={"kind": "python", "target": "app.py:answer"})
    tests = [{"name": f"q{n}", "input": "a", "expected": "a", "graders": [{"type": "equals"}]} for n in range(1_000)]
    await call(client, "save_tests", tests=tests, suite="main")
    run = await call(client, "start_run", agent="bot", suites=["main"], repetitions=100, concurrency=4)
    return str(run["run_id"])


async def pace_during(client: Client, run_id: str, work: Awaitable[object]) -> tuple[float, float]:
    """The run's trials a second while the work goes on, and the seconds that the work took."""
    before = await call(client, "get_run", run_id=run_id, limit=0)
    started = time.monotonic()
    await work
    seconds = time.monotonic() - started
    after = await call(client, "get_run", run_id=run_id, limit=0)
    return (before["summary"]["pending"] - after["summary"]["pending"]) / seconds, seconds


async def keep_timing(request: Callable[[], Awaitable[object]], times: list[float], stop: anyio.Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        await request()
        times.append(time.monotonic() - started)
        await anyio.sleep(PAUSE_S)


async def measure(folder: Path, tool: str, rows: int) -> bool:
    write_rows(folder / "big.jsonl", rows, with_outputs=tool == "import_run")
    arguments: dict[str, Any] = {"path": "big.jsonl", "graders": [{"type": "equals"}]}
    if tool == "import_run":
        arguments["agent"] = "logged"
    saves: list[float] = []
    listings: list[float] = []
    stop = anyio.Event()
    async with serve(folder) as runner, serve(folder) as importer:
        run_id = await start_long_run(runner, folder)
        await call(importer, "list_runs")
        await anyio.sleep(WARM_UP_S)
        alone, _ = await pace_during(runner, run_id, anyio.sleep(ALONE_S))

        async def save() -> None:
            await call(runner, "save_tests", tests=[{"name": f"saved{len(saves)}", "input": "a"}])

        async with anyio.create_task_group() as group:
            group.start_soon(keep_timing, save, saves, stop)
            group.start_soon(keep_timing, lambda: call(importer, "list_runs"), listings, stop)
            beside, seconds = await pace_during(runner, run_id, call(importer, tool, **arguments))
            stop.set()
    print(f"{tool} of {rows:,} rows: {seconds:.1f} s")
    print(f"the other server's run: {alone:.0f} trials a second alone, {beside:.0f} beside it ({beside / alone:.0%})")
    print(f"the other server's save_tests: at most {max(saves):.2f} s in {len(saves)} calls")
    print(f"the importing server's list_runs: at most {max(listings):.2f} s in {len(listings)} calls")
    return beside / alone >= MIN_PACE_SHARE and max(saves) <= MAX_ANSWER_S


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--tool", choices=["import_tests", "import_run"], default="import_tests")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if anyio.run(measure, Path(folder), options.tool, options.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
