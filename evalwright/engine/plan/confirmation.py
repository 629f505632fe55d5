"""Planning a run with `confirm`: whether it can confirm at all, and whether its baseline can be run again."""

import dataclasses

from evalwright.agents import parse_agent
from evalwright.core.errors import Refusal
from evalwright.core.notices import warn
from evalwright.core.settings import DerivedSettings
from evalwright.engine.library import versions
from evalwright.engine.plan.baselines import Baseline
from evalwright.engine.plan.reuse import without_fingerprint
from evalwright.host.project import Project
from evalwright.storage.runs import NewRun, Variant

_ENOUGH_REPETITIONS = 3
"""With fewer in a baseline that cannot be run again, its passes are hard to tell from luck."""


async def prepare(project: Project, new_run: NewRun, baseline: Baseline | None, candidates: list[Variant]) -> NewRun:
    """The run, with its settings saying whether reruns are made on both sides. It refuses one that cannot confirm."""
    settings = new_run.settings
    if baseline is None:
        raise Refusal("confirm reruns the tests that did worse than a baseline, so give baseline")
    if settings.stopping:
        raise Refusal("confirm, which no_regressions needs, cannot go with until_decided, which leaves tests unrun")
    if settings.standings_every:
        raise Refusal("confirm cannot go with standings_every: a rerun would lack its peers")
    obstacle = None if baseline.alongside else await _why_not_rerun(project, baseline.variant, candidates)
    if obstacle is None and baseline.source and baseline.source[0].settings.runs_on != settings.runs_on:
        obstacle = "the baseline ran in another place"
    if obstacle and _repetitions(baseline) < _ENOUGH_REPETITIONS:
        warn(
            "baseline_too_thin",
            f"Only the candidate is rerun, since {obstacle}. That can clear a flaky test, but it takes a baseline "
            f"with {_ENOUGH_REPETITIONS} or more repetitions to prove that one broke.",
        )
    derived = DerivedSettings(reruns_baseline=obstacle is None)
    return dataclasses.replace(new_run, settings=settings.with_derived(derived))


def _repetitions(baseline: Baseline) -> int:
    if baseline.other:
        return baseline.other.repetitions
    return baseline.source[0].settings.repetitions if baseline.source else 1


async def _why_not_rerun(project: Project, stored: Variant, candidates: list[Variant]) -> str | None:
    """Why a stored baseline's agent cannot be run as it was then, or None if it can."""
    if stored.spec is None:
        return "the baseline has only its stored answers"
    if all(candidate.hash == stored.hash for candidate in candidates):
        return "the baseline is the same version, and would answer as the candidate does today"
    agent = parse_agent(stored.spec)
    try:
        await versions.check_ready(project, agent, stored.sources)
    except Refusal as refusal:
        return f"the baseline cannot run now ({refusal})"
    if reason := without_fingerprint(agent):
        return f"the baseline might not run as it did ({reason})"
    return None
