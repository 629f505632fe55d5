"""The agent kinds and grader types of installed plugins, as topics of `describe`."""

from collections.abc import Collection
from typing import Any

from evalwright.agents import AGENT_KINDS
from evalwright.graders import GRADER_TYPES
from evalwright.host.plugins.registry import Registry
from evalwright.storage.definitions import Kind

REGISTRIES: dict[Kind, Registry[Any]] = {"agent": AGENT_KINDS, "grader": GRADER_TYPES}


def plugin_kinds(topic: str, kinds: Collection[Kind]) -> list[Kind]:
    """Those of these kinds to which a plugin adds this name."""
    return [kind for kind, registry in REGISTRIES.items() if kind in kinds and registry.has_plugin(topic)]


def plugin_names(kinds: Collection[Kind]) -> list[str]:
    return [name for kind, registry in REGISTRIES.items() if kind in kinds for name in registry.plugin_names()]


def plugin_problems() -> list[str]:
    """A sentence for each installed plugin that cannot be used."""
    problems = [problem for registry in REGISTRIES.values() for problem in registry.problems()]
    return [f"{problem[0].upper()}{problem[1:].removesuffix('.')}." for problem in problems]
