"""Checking and saving one named definition, for the tools and for evalwright.yaml alike."""

from typing import Any, Literal

from evalwright.agents import AGENT_KINDS
from evalwright.agents.tool_use.tool_specs import parse_tool
from evalwright.core.corrections import GroupSpec
from evalwright.core.errors import Refusal
from evalwright.core.release.policies import PolicySpec
from evalwright.engine.library import flows, versions
from evalwright.graders import GRADER_TYPES
from evalwright.host import secrets
from evalwright.host.project import Project
from evalwright.storage import definitions
from evalwright.storage.definitions import Draft, Saved
from evalwright.storage.sqlite.transactions import Tx

SimpleKind = Literal["agent", "grader", "tool", "group", "policy"]


async def save(tx: Tx, project: Project, kind: SimpleKind, name: str, spec: dict[str, Any]) -> Saved:
    """Check a spec and save it under a name. One that has not changed adds no version."""
    secrets.refuse_likely_literals(spec)
    if kind == "agent":
        return await _save_agent(tx, project, name, spec)
    if kind == "grader":
        grader = GRADER_TYPES.parse(spec)
        grader.check_alone()
        return await versions.save(tx, project, kind="grader", name=name, spec=grader)
    if kind == "tool":
        return await _save_tool(tx, project, name, spec)
    spec_class = GroupSpec if kind == "group" else PolicySpec
    [saved] = await definitions.save(tx, kind, [Draft(name, spec_class.parse(spec).stored())])
    return saved


async def _save_agent(tx: Tx, project: Project, name: str, spec: dict[str, Any]) -> Saved:
    # parse_agent would also take the placeholder for imported runs, which only an import may save.
    agent = AGENT_KINDS.parse(spec)
    await flows.lock(tx, project, agent)
    saved = await versions.save(tx, project, kind="agent", name=name, spec=agent)
    # This refuses a flow that is too large, or whose steps could not run their parts.
    await flows.FlowAssembler(tx, project).assemble(agent.stored())
    return saved


async def _save_tool(tx: Tx, project: Project, name: str, spec: dict[str, Any]) -> Saved:
    # A function is offered to models under the name that it is saved by, unless its spec gives another.
    tool = parse_tool(spec if "mcp" in spec else {"name": name} | spec)
    if not tool.runs_code:
        raise Refusal("a saved tool needs a target or mcp, since a flow has to run it")
    return await versions.save(tx, project, kind="tool", name=name, spec=tool)
