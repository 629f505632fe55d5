"""Making a run's variants: agents, crossed with the levels of any factors."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalwright.agents import parse_agent
from evalwright.core.errors import Refusal, located
from evalwright.core.files.sources import Sources
from evalwright.core.notices import pass_on, warn
from evalwright.core.runs import MAX_VARIANTS
from evalwright.core.spec import check_name
from evalwright.core.text import quote
from evalwright.engine.library import versions
from evalwright.engine.library.flows import FlowAssembler
from evalwright.engine.plan.factors import Levels, label_levels, with_values
from evalwright.host.project import Project
from evalwright.storage import definitions
from evalwright.storage.definitions import Version
from evalwright.storage.runs import Variant
from evalwright.storage.sqlite.transactions import Tx

_FIXED_FIELDS = ("kind", "parts", "steps", "description")


@dataclass(frozen=True)
class VariantRequest:
    """The agents that a caller asked to run, what to vary in them, and what to compare them with."""

    agents: Sequence[str]
    models: Sequence[str] | None = None
    overrides: Sequence[str] = ()
    segment: str | None = None
    baseline: str | None = None
    matrix: Mapping[str, Levels] = field(default_factory=dict)
    agent_labels: Sequence[str] = ()
    """One for each of the agents, to call it by in place of its name."""

    def factors(self) -> dict[str, dict[str, Any]]:
        """Each factor's values by label."""
        if self.models and "model" in self.matrix:
            raise Refusal("give models, or model in the matrix, not both")
        if self.overrides and "overrides" in self.matrix:
            raise Refusal("give overrides, or overrides in the matrix, not both")
        factors = {"model": label_levels("model", self.models)} if self.models else {}
        for factor, levels in self.matrix.items():
            with located(f"matrix.{factor}"):
                path = factor.split(".")
                if path[0] in _FIXED_FIELDS or "" in path:
                    raise Refusal("this cannot be a factor. Vary agent, or a flow's overrides.")
                factors[factor] = label_levels(factor, levels)
        return factors


async def choose_variants(tx: Tx, project: Project, request: VariantRequest) -> list[Variant]:
    """A variant for each agent with each combination of levels. It refuses any that could not run here."""
    factors = request.factors()
    if len(request.agents) * math.prod(map(len, factors.values())) > MAX_VARIANTS:
        raise Refusal(f"a run can have at most {MAX_VARIANTS} variants")
    selectors = [await definitions.unpinned(tx, selector, request.segment) for selector in request.agents]
    agents = [await versions.resolve(tx, project, "agent", selector) for selector in selectors]
    # It serves every variant whose overrides are not a factor of the matrix.
    shared_assembler = FlowAssembler(tx, project, request.overrides)

    variants: dict[str, Variant] = {}
    for combination in _combinations(agents, factors, request):
        if combination.name in variants:
            raise Refusal(f"{combination.name} is given twice. To run something more than once, use repetitions.")
        variant = await _make_variant(tx, project, combination, shared_assembler)
        if request.matrix or request.agent_labels:
            _warn_if_repeated(variant, variants.values())
        variants[variant.name] = variant
    shared_assembler.check_all_used()
    pass_on(shared_assembler.warnings)
    return list(variants.values())


@dataclass(frozen=True)
class _Combination:
    """An agent with one level of each factor."""

    agent: Version
    name: str
    where: str
    """What a refusal calls it."""
    labels: dict[str, str]
    """By factor. If there are several agents, the agent is a factor too."""
    values: dict[str, Any]


def _combinations(
    agents: list[Version], factors: dict[str, dict[str, Any]], request: VariantRequest
) -> Iterator[_Combination]:
    is_matrix = bool(request.matrix)
    for agent, agent_label in zip(agents, _agent_labels(agents, request.agent_labels), strict=True):
        for level_labels in itertools.product(*factors.values()):
            labels = dict(zip(factors, level_labels, strict=True))
            values = {factor: factors[factor][label] for factor, label in labels.items()}
            if len(agents) > 1:
                labels = {"agent": agent_label} | labels
            name = _variant_name(labels, is_matrix=is_matrix) or agent_label
            where = f"agent {agent.label} with {name}" if is_matrix else f"agent {agent.label}"
            yield _Combination(agent=agent, name=name, where=where, labels=labels, values=values)


def _agent_labels(agents: list[Version], given: Sequence[str]) -> list[str]:
    if given:
        with located("matrix.agent"):
            return [check_name(label) for label in given]
    names = [agent.name for agent in agents]
    # Two versions of one agent are told apart by their numbers.
    return [agent.label if names.count(agent.name) > 1 else agent.name for agent in agents]


def _variant_name(labels: dict[str, str], *, is_matrix: bool) -> str:
    if is_matrix:
        return ",".join(f"{factor}={label}" for factor, label in labels.items())
    return ":".join(labels.values())


async def _make_variant(
    tx: Tx, project: Project, combination: _Combination, shared_assembler: FlowAssembler
) -> Variant:
    agent = combination.agent
    values = dict(combination.values)
    assembler = shared_assembler
    if "overrides" in values:
        assembler = FlowAssembler(tx, project, _overrides_of_level(values.pop("overrides")))
    with located(combination.where):
        parsed = await assembler.assemble(with_values(agent.spec, values))
        sources = await _sources(tx, project, agent, parsed.stored())
        await versions.check_ready(project, parsed, sources)
    levels = dict(combination.labels)
    if assembler is not shared_assembler:
        assembler.check_all_used()
    elif assembler.applied:
        levels["overrides"] = "+".join(assembler.applied)
    spec = parsed.stored()
    return Variant(
        name=combination.name,
        agent_id=agent.id,
        agent_name=agent.name,
        agent_version=agent.version,
        hash=definitions.behaviour_hash(spec, sources),
        levels=levels,
        sources=sources,
        spec=spec,
    )


def _warn_if_repeated(variant: Variant, earlier: Iterable[Variant]) -> None:
    if same := [other.name for other in earlier if other.hash == variant.hash]:
        warn("same_agent", f"{variant.name} is the same agent as {same[0]}, so any difference is chance.")


def _overrides_of_level(level: Any) -> list[str]:
    if not level:
        return []
    overrides = level if isinstance(level, list) else [level]
    if not all(isinstance(item, str) for item in overrides):
        raise Refusal(f'matrix.overrides: a level is "part@version" or a list of those, got {quote(level)}')
    return overrides


async def _sources(tx: Tx, project: Project, agent: Version, spec: dict[str, Any]) -> Sources:
    """The source files of an agent with a varied spec. A factor such as target brings its own, which are today's."""
    if spec == agent.spec:
        return agent.sources
    varied = parse_agent(spec)
    if varied.source_patterns(project) == parse_agent(agent.spec).source_patterns(project):
        return agent.sources
    sources = await versions.store_sources(tx, project, varied)
    if any(agent.sources.files.get(path, today) != today for path, today in sources.files.items()):
        raise Refusal("a factor that changes its source files cannot be applied to an outdated version")
    return sources
