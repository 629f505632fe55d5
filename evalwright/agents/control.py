"""The agent that an audit runs in place of a real one: it does nothing, or applies a test's reference solution."""

from typing import Any, ClassVar

from pydantic import Field

from evalwright.agents import replies
from evalwright.agents.base import Agent, Attempt
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import SolutionSpec
from evalwright.host import trust
from evalwright.models.calls import AgentFault


class ControlAgent(Agent):
    """Applies a solution. With the default one it is idle: it changes nothing, calls nothing and says nothing."""

    example: ClassVar[dict[str, Any]] = {"kind": "control"}
    confinable: ClassVar[bool] = True

    solution: SolutionSpec = Field(default_factory=SolutionSpec)
    files: Sources = Field(default_factory=Sources)
    """The project files that the solution copies in."""

    def check_allowed(self) -> None:
        if self.solution.command:
            trust.check_process()

    async def act(self, trial: Attempt) -> None:
        solution = self.solution
        printed = ""
        if trial.workspace and solution.changes_workspace:
            contents = await trial.resources.load_contents(self.files.files.values()) if self.files.files else {}
            try:
                printed = await trial.workspace.apply(solution, self.files, contents)
            except Refusal as refusal:
                raise AgentFault("crash", str(refusal)) from None
        reply = {
            "response": printed if solution.output is None else solution.output,
            "tool_calls": solution.tool_calls,
            # It calls no model, and a grader of limits has no verdict on usage that is unknown.
            "metrics": {"cost": 0, "prompt_tokens": 0, "completion_tokens": 0},
        }
        replies.record_reply(trial.transcript, reply)
