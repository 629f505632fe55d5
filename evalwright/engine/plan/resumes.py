"""Planning a resume: checking that an ended run can go on, and reopening it."""

from evalwright.agents import parse_agent
from evalwright.core.errors import Refusal, located
from evalwright.core.figures import figure
from evalwright.core.runs import exhausted
from evalwright.core.settings import Settings
from evalwright.engine.library import versions
from evalwright.engine.library.frozen_graders import Grading, check_graders_ready
from evalwright.engine.library.tests import batches
from evalwright.host.project import Project
from evalwright.storage import blobs, events, plans, runs, trial_results, trials
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


async def plan_resume(tx: Tx, project: Project, run: Run, settings: Settings, *, retry_errors: bool) -> bool:
    """Get an ended run ready to go on under these settings. False means that it has nothing left to do."""
    reopened = retry_errors and await trials.reopen_errored(tx, run)
    may_rerun_more = settings.max_reruns != run.settings.max_reruns
    if may_rerun_more and not run.reruns(settings.first_candidate):
        raise Refusal(f"max_reruns is for a run that was started with confirm, and {run.ref} makes no reruns")
    if run.status == "completed" and not reopened and not may_rerun_more:
        return False
    totals = await trial_results.recount(tx, run)
    may_spend = await trials.variants_to_call(tx, run) or settings.judges or settings.pairwise
    spent_usd = sum(item.paid_usd for item in totals)
    if may_spend and exhausted(settings.max_cost_usd, spent_usd):
        raise Refusal(
            f"{run.ref} has spent ${figure(spent_usd)} of its budget of ${figure(settings.max_cost_usd or 0)}. "
            "Resume with a higher max_cost_usd, which counts what is already spent."
        )
    if run.makes_key and settings.run_key:
        from evalwright.engine.openrouter import run_keys

        run_keys.check_resume(run, settings.run_key, spent_usd)
    await check_run_ready(tx, project, run)
    await runs.set_settings(tx, run, settings)
    await events.add(tx, run.id, [events.NewEvent("run_resumed")])
    return True


async def check_run_ready(tx: Tx, project: Project, run: Run) -> None:
    """Refuse unless the agents that a run has yet to call, and its graders, can run here."""
    variants = await runs.variants(tx, run)
    for number in await trials.variants_to_call(tx, run):
        variant = variants[number]
        with located(f"agent {variant.agent}"):
            await versions.check_ready(project, parse_agent(variant.spec), variant.sources)
    for grading_keys in batches(await plans.gradings(tx, run)):
        gradings = await blobs.get(tx, grading_keys)
        for content in gradings.values():
            await check_graders_ready(project, Grading.load(content))
