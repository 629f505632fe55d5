"""Agents, one module per kind."""

from typing import Any, ClassVar

from evalwright.agents.base import Agent
from evalwright.agents.claude_code import ClaudeCodeAgent
from evalwright.agents.command import CommandAgent
from evalwright.agents.flow import FlowAgent
from evalwright.agents.http import HttpAgent
from evalwright.agents.model import ModelAgent
from evalwright.agents.python import PythonAgent
from evalwright.core.errors import Refusal
from evalwright.core.spec import parse_tagged
from evalwright.host.checkout import Checkout

AGENTS: dict[str, type[Agent]] = {
    "model": ModelAgent,
    "http": HttpAgent,
    "command": CommandAgent,
    "python": PythonAgent,
    "claude_code": ClaudeCodeAgent,
    "flow": FlowAgent,
}


class ImportedAgent(Agent):
    """Stands for a system that is known only by its imported runs."""

    example: ClassVar[dict[str, Any]] = {"kind": "imported"}

    def check_ready(self, checkout: Checkout) -> None:
        raise Refusal("it is known only by imported runs. Give it a spec with save_agent to run it.")


def parse_agent(data: Any) -> Agent:
    if data == ImportedAgent.example:
        return ImportedAgent.parse(data)
    return parse_tagged(data, "kind", AGENTS)
