"""A run while it is being planned. New runs and rescores both start from it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from evalwright.agents.base import Agent
from evalwright.core.notices import Notice
from evalwright.core.settings import DerivedSettings
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.engine.plan import baselines
from evalwright.host.project import Project
from evalwright.models.client import ModelEndpoint
from evalwright.storage import runs
from evalwright.storage.runs import NewRun, Run, Variant
from evalwright.storage.sqlite.transactions import Tx


@dataclass
class RunPlan:
    """A run that has been written to the store, with what the later steps of planning need."""

    run: Run
    variants: list[Variant]
    version_ids: Sequence[int]
    """Of its tests, in the order of their positions."""
    freezer: GraderFreezer
    warnings: list[Notice] = field(default_factory=list)
    agents: list[Agent] = field(default_factory=list)
    """Those that it will call. Like the next two fields, this is known once its tests are frozen."""
    users: list[ModelEndpoint] = field(default_factory=list)
    """The models of its simulated users."""
    gives_tools: bool = False
    """Whether any test offers tools."""


async def create_plan(
    tx: Tx,
    project: Project,
    new_run: NewRun,
    *,
    variants: list[Variant],
    baseline: baselines.Baseline | None,
    version_ids: Sequence[int],
) -> RunPlan:
    """Write a run and its variants, with the baseline ahead of them. It has no tests or trials yet."""
    if baseline:
        derived = DerivedSettings(
            baseline=baseline.label,
            baseline_alongside=baseline.alongside,
            baseline_left_behind=len(baseline.other.left_behind) if baseline.other else 0,
            baseline_unmatched=len(baseline.other.unmatched) if baseline.other else 0,
        )
        new_run = dataclasses.replace(new_run, settings=new_run.settings.with_derived(derived))
        variants = baseline.ahead_of(variants)
    freezer = GraderFreezer(tx, project, for_run=True, settings=new_run.settings)
    run = await runs.create(tx, new_run, variants)
    return RunPlan(run=run, variants=variants, version_ids=version_ids, freezer=freezer)
