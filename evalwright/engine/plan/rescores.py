"""Planning a rescore: a run that grades another's transcripts again, and calls no agent."""

from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.monitors import GAPS_IN_A_WINDOW, no_longer_open
from evalwright.core.notices import collect_warnings, pass_on, warn
from evalwright.core.settings import Settings
from evalwright.core.text import count
from evalwright.engine.library.frozen_graders import ungraded_warning
from evalwright.engine.plan import baselines
from evalwright.engine.plan.finalize import finalize_plan
from evalwright.engine.plan.run_plan import RunPlan, create_plan
from evalwright.engine.plan.run_tests import freeze_tests
from evalwright.host.project import Project
from evalwright.storage import plans, runs
from evalwright.storage.runs import NewRun, Run, Variant
from evalwright.storage.sqlite.transactions import Tx


async def plan_rescore(
    tx: Tx, project: Project, new_run: NewRun, source: Run, graders: list[dict[str, Any]] | None, against: str | None
) -> Run:
    """Write a run that grades the source's transcripts again.

    `graders` take the place of the tests' own, and `against` names a baseline to take the place of the source's.
    """
    if source.active:
        raise Refusal(f"{source.ref} is still {source.status}. Wait for it with get_run(wait_s=...), or cancel it.")
    with collect_warnings() as warnings:
        successors = await plans.successors(tx, source)
        version_ids = [successor.version_id for successor in successors]
        variants, baseline = await _choose_variants(tx, project, source, against, version_ids)
        plan = await create_plan(tx, project, new_run, variants=variants, baseline=baseline, version_ids=version_ids)
        await _copy_trials(tx, plan, source, baseline=baseline, graders=graders)
        _warn_of_changed_inputs(source, tests=sum(successor.outdated for successor in successors))
        _warn_of_source_options(source, new_run.settings, uses_test_graders=graders is None)
        pass_on(no_longer_open(warning for warning in source.warnings if warning.code in GAPS_IN_A_WINDOW))
    await finalize_plan(tx, plan.run, plan.run.settings, warnings=warnings, skipped=plan.freezer.skipped)
    return plan.run


async def _choose_variants(
    tx: Tx, project: Project, source: Run, against: str | None, version_ids: list[int]
) -> tuple[list[Variant], baselines.Baseline | None]:
    """The source's variants to copy, and the new baseline if there is one."""
    variants = await runs.variants(tx, source)
    if not against:
        return variants, None
    candidates = source.settings.candidates(variants)
    baseline = await baselines.choose(tx, project, against, candidates, segment=None, version_ids=version_ids)
    if baseline.alongside:
        raise Refusal('baseline: a rescore calls no agent, so give a run or "recorded"')
    return candidates, baseline


async def _copy_trials(
    tx: Tx, plan: RunPlan, source: Run, baseline: baselines.Baseline | None, graders: list[dict[str, Any]] | None
) -> None:
    ungraded = await freeze_tests(tx, plan, agents={}, graders=graders)
    # Given graders replace an import's own verdicts too.
    keep_imported = graders is None
    await plans.copy_trials(tx, source, plan.run, keep_imported=keep_imported, new_baseline=baseline is not None)
    if baseline:
        # Both sides must be graded alike, so the baseline keeps imported verdicts only if the candidates have any.
        keep_imported = keep_imported and await plans.has_imported_verdicts(tx, plan.run)
        await baselines.copy_trials(tx, baseline, plan.run, plan.version_ids, keep_imported=keep_imported)
    if ungraded and not await plans.has_imported_verdicts(tx, plan.run):
        pass_on([ungraded_warning(ungraded)])


def _warn_of_changed_inputs(source: Run, tests: int) -> None:
    if tests:
        warn(
            "input_changed",
            f"The input of {count(tests, 'test')} changed after {source.ref}. The stored answers are to the old "
            "input, so they are graded by the last version that had it. Start a new run for the new input.",
        )


def _warn_of_source_options(source: Run, settings: Settings, *, uses_test_graders: bool) -> None:
    """Say which of the source's grading options carry over, and which do not."""
    model = settings.judge_model
    if model and model == source.settings.judge_model:
        warn(
            "judge_model_kept",
            f'As in {source.ref}, {model} stands in for the judges\' models. Pass judge_model="own" to give each '
            "judge its own model again.",
        )
    if source.settings.graders_replaced and uses_test_graders:
        warn("graders_restored", f"{source.ref} was given its own graders; this run uses the tests' own.")
