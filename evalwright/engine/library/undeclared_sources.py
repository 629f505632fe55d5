"""Which of a run's variants each warning of undeclared sources is about."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from evalwright.agents import agent_class, parse_agent
from evalwright.agents.base import Agent
from evalwright.core.files.sources import Sources
from evalwright.core.notices import Notice
from evalwright.host.file_use import undeclared_code
from evalwright.storage.runs import Run, Variant


def _programs(variant: Variant) -> Iterator[tuple[str, Sources]]:
    """The versions whose code a variant runs, each with its sources. Those of a flow are its steps."""
    yield variant.agent, variant.sources
    if variant.spec and agent_class(variant.spec).has_steps:
        yield from _steps(parse_agent(variant.spec))


def _steps(agent: Agent) -> Iterator[tuple[str, Sources]]:
    for step in agent.step_agents():
        yield step.selector, step.sources
        yield from _steps(step.agent)


def versions_by_code(variants: Iterable[Variant]) -> dict[str, set[str]]:
    """The versions that a warning with each code would be about."""
    versions = defaultdict(set)
    for variant in variants:
        for label, sources in _programs(variant):
            versions[undeclared_code(sources)].add(label)
    return versions


def warnings_about(variant: Variant, run: Run) -> list[Notice]:
    """A run's warnings that this variant reads more than its sources."""
    if not run.warnings:
        return []
    codes = versions_by_code([variant])
    return [warning for warning in run.warnings if warning.code in codes]
