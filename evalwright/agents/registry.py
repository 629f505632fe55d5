"""Finding the class of an agent from its spec.

This is apart from the list of kinds in `__init__`, because a flow is one of those kinds and looks its parts up here.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from evalwright.agents.base import Agent
from evalwright.agents.control import ControlAgent
from evalwright.agents.plugins import AbsentAgent, AgentGuard, check_class
from evalwright.core.errors import Refusal
from evalwright.host.checkout import Checkout
from evalwright.host.plugins.registry import Registry

AGENTS: dict[str, type[Agent]] = {}
"""The built-in kinds that a user can save, by name. The package's `__init__` lists them."""

AGENT_KINDS = Registry(
    tag="kind",
    group="evalwright.agents",
    built_in=AGENTS,
    reserved=("imported", "control"),
    base=Agent,
    check_class=check_class,
    guard=AgentGuard,
    absent=AbsentAgent,
)
"""All kinds that a user can save: the built-in ones, and those of plugins."""


class ImportedAgent(Agent):
    """Stands for a system that is known only by its imported runs."""

    example: ClassVar[dict[str, Any]] = {"kind": "imported"}
    is_placeholder: ClassVar[bool] = True

    def check_ready(self, checkout: Checkout) -> None:
        raise Refusal("it is known only by imported runs. Give it a spec with save_agent to run it.")


def agent_class(spec: Mapping[str, Any]) -> type[Agent]:
    """The class of a stored spec, without parsing it. A plugin's kind gets `Agent`, with its cautious defaults."""
    if spec == ImportedAgent.example:
        return ImportedAgent
    return AGENTS.get(spec.get("kind", ""), Agent)


def parse_agent(data: Any) -> Agent:
    """Parse a stored agent. `AGENT_KINDS.parse` is for one that a caller wrote."""
    if data == ImportedAgent.example:
        return ImportedAgent.parse(data)
    # Only an audit makes one of these, so it is not among the kinds that can be saved.
    if isinstance(data, dict) and data.get("kind") == "control":
        return ControlAgent.parse(data)
    return AGENT_KINDS.parse_stored(data)
