"""Keeping versions of agents, graders and tools true to their source files."""

from typing import Any, Literal

from anyio import to_thread

from evalwright.agents import AGENT_KINDS, parse_agent
from evalwright.agents.base import Agent
from evalwright.agents.tool_use.tool_specs import parse_tool
from evalwright.core.errors import located
from evalwright.core.files.sources import Sources
from evalwright.core.selectors import VersionSelector
from evalwright.graders import GRADER_TYPES
from evalwright.host.checkout import Checkout
from evalwright.host.plugins.parts import RELEASE_KEY
from evalwright.host.programs import Runnable
from evalwright.host.project import Project
from evalwright.host.source_files import read_sources
from evalwright.storage import blobs, definitions
from evalwright.storage.definitions import Draft, Saved, Version
from evalwright.storage.sqlite.transactions import Tx

RunnableKind = Literal["agent", "grader", "tool"]


class RemoteProject(Project):
    """A project whose trials run on other machines, which check for the keys and programs themselves."""


async def store_sources(tx: Tx, project: Project, spec: Runnable) -> Sources:
    """Read a spec's source files as they are today, store their contents, and return their hashes."""
    patterns = spec.source_patterns(project)
    if not patterns:
        return Sources()
    sources, contents = await to_thread.run_sync(read_sources, project, patterns)
    await blobs.put(tx, contents)
    return sources


async def save(tx: Tx, project: Project, kind: RunnableKind, name: str, spec: Runnable) -> Saved:
    """Save a spec with its source files. It becomes a new version if either has changed."""
    spec.check_allowed()
    draft = Draft(name, spec.stored(), await store_sources(tx, project, spec))
    [saved] = await definitions.save(tx, kind, [draft])
    return saved


async def resolve(tx: Tx, project: Project, kind: RunnableKind, selector: str) -> Version:
    """The version to run. Unless the selector names one, edited sources or an upgraded plugin make a new one first."""
    if kind == "agent":
        selector = await definitions.unpinned(tx, selector)
    version = await definitions.get(tx, kind, selector)
    if VersionSelector.parse(selector).version is not None:
        return version
    with located(f"{kind} {version.name!r}"):
        spec = _parse_for_today(kind, version.spec)
        await save(tx, project, kind=kind, name=version.name, spec=spec)
    return await definitions.get(tx, kind, version.name)


def _parse_for_today(kind: RunnableKind, spec: dict[str, Any]) -> Runnable:
    """Parse a stored spec. A plugin's is read by the installed release, whichever one it was saved with."""
    if kind == "tool":
        return parse_tool(spec)
    if kind == "grader":
        return GRADER_TYPES.parse(spec)
    return AGENT_KINDS.parse(spec) if RELEASE_KEY in spec else parse_agent(spec)


async def check_ready(project: Project, spec: Runnable, sources: Sources) -> None:
    """Refuse a spec that is not allowed, or that lacks a key or a program on this machine."""
    spec.check_allowed()
    runs_nowhere = isinstance(spec, Agent) and spec.is_placeholder
    if isinstance(project, RemoteProject) and not runs_nowhere:
        return
    await to_thread.run_sync(lambda: spec.check_ready(Checkout(project, sources)))
