"""The systems under test, with one module for each kind. `base.Agent` shows how to add a kind.

| Modules                                            | Subject                                               |
|----------------------------------------------------|-------------------------------------------------------|
| model, http, command, python, claude_code, flow    | The kinds                                             |
| harbor                                             | The kind that only the Harbor backend runs            |
| control                                            | The idle agent and the reference solution of an audit |
| base, registry                                     | What every kind implements, and finding it by name    |
| plugins                                            | The kinds that other packages add                     |
| trial_runner, conversation, simulated_user         | Running one trial, turn by turn                       |
| tool_specs, toolbox, tool_results, mcp_tools       | Declaring tools, and answering their calls            |
| claude_session, headers, replies, standings        | Parts that one kind, or a few, are built from         |
"""

from evalwright.agents.claude_code import ClaudeCodeAgent
from evalwright.agents.command import CommandAgent
from evalwright.agents.flow import FlowAgent
from evalwright.agents.harbor import HarborAgent
from evalwright.agents.http import HttpAgent
from evalwright.agents.model import ModelAgent
from evalwright.agents.python import PythonAgent
from evalwright.agents.registry import AGENT_KINDS, AGENTS, ImportedAgent, agent_class, parse_agent

__all__ = ["AGENTS", "AGENT_KINDS", "ImportedAgent", "agent_class", "parse_agent"]

AGENTS.update(
    {
        "model": ModelAgent,
        "http": HttpAgent,
        "command": CommandAgent,
        "python": PythonAgent,
        "claude_code": ClaudeCodeAgent,
        "flow": FlowAgent,
        "harbor": HarborAgent,
    }
)
