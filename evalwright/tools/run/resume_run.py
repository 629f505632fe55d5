"""The resume_run operation: runs the trials that a stopped run left pending."""

from pydantic import Field

from evalwright.core.errors import Refusal
from evalwright.core.settings import RunKeyOptions
from evalwright.engine.backends import lifecycle
from evalwright.engine.execute import leases
from evalwright.engine.plan.resumes import plan_resume
from evalwright.storage import runs
from evalwright.tools.operation import Call, operation
from evalwright.tools.run.get_run import after_waiting
from evalwright.tools.run.options import Concurrency, DetachOption, Dollars, Reruns
from evalwright.tools.run.reply.schema import RowOptions, RunReply


class ResumeRun(RowOptions, DetachOption):
    run_id: str
    retry_errors: bool = Field(False, description="Also try errored trials again. Failed trials are never retried.")
    max_cost_usd: Dollars | None = Field(None, description="A new budget, which includes what is already spent.")
    concurrency: Concurrency | None = None
    run_key: RunKeyOptions | None = None
    max_reruns: Reruns | None = Field(None, description="A new limit for confirm, which includes earlier reruns.")


@operation("spend", "run_id", idempotent=False)
async def resume_run(call: Call, args: ResumeRun) -> RunReply:
    """Continue a run that was interrupted, cancelled, or stopped by its budget or by errors. Only the unfinished
    trials run.

    They use the agent, tests and graders as they were when the run started.
    """
    if args.concurrency:
        call.lab.check_concurrency(args.concurrency)
    async with call.lab.db.read() as tx:
        run = await runs.get(tx, args.run_id)
    backend = lifecycle.backend_of(run)
    if backend and not run.active:
        lifecycle.check_options(backend, args.model_dump(exclude_defaults=True))
        await lifecycle.check_ready(backend, call.lab.project)
    project = lifecycle.planning_project(backend, call.lab.project)
    async with call.lab.launching(detach=args.detach) as (tx, launch):
        run = await runs.get(tx, run.ref)
        changes = args.model_dump(include={"max_cost_usd", "concurrency", "max_reruns"}, exclude_none=True)
        if args.run_key:
            if not run.makes_key:
                raise Refusal(f"run_key: {run.ref} was started without one")
            changes["run_key"] = args.run_key
        would_detach = args.detach and not leases.is_detached(run)
        if run.active and (changes or args.retry_errors or would_detach):
            raise Refusal(f"{run.ref} is still {run.status}. Wait for it or cancel it, then resume.")
        settings = run.settings.model_copy(update=changes)
        if not run.active and await plan_resume(tx, project, run, settings, retry_errors=args.retry_errors):
            await launch(run)
    return await after_waiting(call, run.ref, args.wait_s, detached=args.detach, shown=args)
