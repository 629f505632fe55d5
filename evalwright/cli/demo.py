"""The demo: a real MCP client drives a real server, finds a bug in the bundled agent, and gates the fix."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

from evalwright.cli import output
from evalwright.cli.operations import output_console
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.tools.replies import hint

_PROJECT = Path(__file__).with_name("demo_project")
_AGENT = "refund_agent.py"
_BUGGY_SQL = "FROM orders JOIN parcels ON parcels.order_id = orders.id WHERE"
_FIXED_SQL = "FROM orders WHERE"
_POLICY = {"no_regressions": True, "min_pass_rate": 0.9, "max_errors": 0}
# The exit status if the bug did not show, or the fix did not cure it.
_WENT_WRONG = 3


class Demo:
    """Calls tools, and prints each call and what came of it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._console = output_console()

    def say(self, text: str, style: str = "bold cyan") -> None:
        self._console.print(output.plain(text, style), soft_wrap=True)

    async def call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        """Prints a tool call, makes it, and returns the reply."""
        self.say(f"> {hint(tool, **arguments)}", "dim")
        result = await self._client.call_tool(tool, arguments)
        if result.is_error:
            raise RuntimeError(f"{tool} was refused: {result.content}")
        reply: dict[str, Any] = result.structured_content
        return reply

    async def evaluate(self) -> dict[str, Any]:
        """Runs the agent's tests, prints the summary and the failures, and returns the run."""
        started = await self.call("start_run", agent="refunds")
        run = await self.call("get_run", run_id=started["run_id"], only_failed=True, wait_s=120)
        self.say(f"{run['agent']}: {output.summary_line(run['summary'])}", "bold")
        if run["results"]:
            output.show(self._console, {"results": run["results"]})
        return run

    async def inspect(self, trial_id: str) -> None:
        """Prints a trial's answer, its scores and its changes to the database."""
        trial = await self.call("get_trial", trial_id=trial_id)
        self.say(f"The agent said: {trial['transcript']['output']}", "bold")
        for score in trial["scores"]:
            self.say(f"  {score['grader']}: {score['outcome']}", "green" if score["outcome"] == "passed" else "red")
        self.say("What it did to the database:", "bold")
        for row in trial["end_state"]["rows"]:
            self.say(f"  {row['table']}: {row['change']} {as_text(row['values'])}", "none")

    async def compare(self, baseline: str, candidate: str) -> None:
        """Prints the verdict on two runs, and the tests that changed."""
        compared = await self.call("compare_runs", baseline=baseline, candidate=candidate)
        self.say(f"{compared['improved']} tests improved and {compared['regressed']} regressed.", "bold")
        shown = {key: compared[key] for key in ("verdict", "reason", "changes") if key in compared}
        output.show(self._console, output.rounded(shown))

    async def gate(self, run_id: str, **arguments: Any) -> str:
        """Holds a run to the release policy, prints the checks, and returns the verdict."""
        gate = await self.call("check_gate", run_id=run_id, policy="release", **arguments)
        output.show(self._console, output.rounded({"checks": gate["checks"]}))
        verdict: str = gate["verdict"]
        self.say(f"The gate's verdict on {gate['agent']}: {verdict}", "bold green" if verdict == "pass" else "bold red")
        return verdict


def copy_demo(name: str) -> int:
    """Writes the demo project to a new or empty folder. Returns the exit status."""
    folder = Path(name)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise Refusal(f"{folder} exists already, so nothing was written. Name a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        names = sorted(path.name for path in _PROJECT.iterdir() if path.is_file())
        for file in names:
            shutil.copyfile(_PROJECT / file, folder / file)
    except OSError as error:
        raise Refusal(f"cannot write {folder}: {error.strerror}") from None
    print(f"Wrote {', '.join(names)} to {folder}.")
    return 0


async def run_demo() -> int:
    """Runs the demo on a temporary copy of its project. Returns the exit status."""
    with tempfile.TemporaryDirectory(prefix="evalwright-demo-") as folder:
        root = Path(folder, "project")
        shutil.copytree(_PROJECT, root, ignore=shutil.ignore_patterns("__pycache__"))
        server = StdioServerParameters(command=sys.executable, args=["-m", "evalwright", "serve"], cwd=root)
        async with Client(server) as client:
            succeeded = await _find_and_fix_bug(Demo(client), root / _AGENT)
    return 0 if succeeded else _WENT_WRONG


async def _find_and_fix_bug(demo: Demo, agent_file: Path) -> bool:
    """The demo's steps. Returns whether the gate stopped the bug, and let the fix through."""
    demo.say("1. Save the agent and its tests. Each trial gets a fresh copy of the shop's database.")
    await demo.call("save_agent", name="refunds", spec={"kind": "python", "target": "refund_agent:answer"})
    await demo.call("import_tests", path="tests.jsonl", suite="policy")
    await demo.call("link_tests", agent="refunds", suite="policy")

    demo.say("\n2. Run it, and read the failures.")
    before = await demo.evaluate()

    demo.say("3. Its words and its tool calls are right. Only the end state shows the second refund.")
    if before["results"]:
        await demo.inspect(before["results"][0]["trial_id"])

    demo.say("\n4. A join makes it refund once for each parcel of an order. Fix it.")
    demo.say(f"- {_BUGGY_SQL}", "red")
    demo.say(f"+ {_FIXED_SQL}", "green")
    agent_file.write_text(agent_file.read_text().replace(_BUGGY_SQL, _FIXED_SQL))

    demo.say("\n5. Run it again. The edited file is a new version.")
    after = await demo.evaluate()

    demo.say("\n6. Compare the two runs, test by test. Eight tests are too few to rule out chance, and it says so.")
    await demo.compare(before["run_id"], after["run_id"])

    demo.say("7. Hold both versions to a release policy, as CI would.")
    await demo.call("save_definition", kind="policy", name="release", spec=_POLICY)
    verdict_before = await demo.gate(before["run_id"])
    verdict_after = await demo.gate(after["run_id"], baseline=before["run_id"])
    return (verdict_before, verdict_after) == ("fail", "pass")
