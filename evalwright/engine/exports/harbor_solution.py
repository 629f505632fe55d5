"""What Harbor's oracle agent runs inside a task: the test's reference solution.

A package carries this module with the layers from `graders` down, so it imports nothing above them.
"""

import sys
from pathlib import Path
from typing import Any

import anyio

from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import as_text, dumps
from evalwright.core.messages import read_calls
from evalwright.formats.harbor.tasks import ANSWER, RECORD, SolutionPlan
from evalwright.host.project import Project
from evalwright.host.workspaces.workspace import Workspace


async def solve(package: Path, home: Path, logs: Path) -> None:
    """Apply the solution, and leave its answer and its calls where the verifier looks for an agent's."""
    plan = SolutionPlan.model_validate_json((package / RECORD).read_bytes())
    solution = SolutionSpec.parse(plan.solution)
    contents = {key: (package / "contents" / key).read_bytes() for key in plan.files.files.values()}
    workspace = Workspace(WorkspaceSpec.parse(plan.workspace), Sources(), {}, Project.at(package), home)
    printed = await workspace.apply(solution, plan.files, contents)
    answer = printed if solution.output is None else as_text(solution.output)
    _write(logs / ANSWER, f"{answer}\n")
    _write(logs / "agent" / "trajectory.json", dumps(_trajectory(solution, answer)))


def _trajectory(solution: SolutionSpec, answer: str) -> dict[str, Any]:
    """The solution's calls and its answer as one step, in Harbor's trajectory format."""
    calls = [
        {"tool_call_id": f"call_{number}", "function_name": call.tool, "arguments": call.arguments}
        for number, call in enumerate(read_calls(solution.tool_calls), start=1)
    ]
    return {
        "schema_version": "ATIF-v1.4",
        "session_id": "solution",
        "agent": {"name": "oracle", "version": "1"},
        "steps": [{"step_id": 1, "source": "agent", "message": answer, "tool_calls": calls}],
        "final_metrics": {"total_prompt_tokens": 0, "total_completion_tokens": 0, "total_cost_usd": 0},
    }


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def main() -> None:
    """Run as `solve PACKAGE HOME LOGS`."""
    package, home, logs = (Path(argument).resolve() for argument in sys.argv[2:])
    try:
        anyio.run(solve, package, home, logs)
    except Refusal as refusal:
        sys.exit(str(refusal))
