"""The rescore operation: grades stored transcripts again, as a new run."""

from typing import Any

from pydantic import Field

from evalwright.core.settings import DerivedSettings, Settings
from evalwright.engine.lab import Launch
from evalwright.engine.library.frozen_graders import normalised
from evalwright.engine.plan.rescores import plan_rescore
from evalwright.storage import runs
from evalwright.storage.runs import NewRun
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call, operation
from evalwright.tools.run.get_run import after_waiting
from evalwright.tools.run.options import GradingOptions
from evalwright.tools.run.reply.schema import RowOptions, RunReply


class Rescore(RowOptions, GradingOptions):
    run_id: str
    baseline: str | None = Field(None, description="What to compare with: a run, recorded or store:PATH#RUN.")
    graders: list[dict[str, Any]] | None = Field(
        None, min_length=1, description="Use these graders instead of the tests' own. The saved tests do not change."
    )


@operation("spend", "run_id", idempotent=False)
async def rescore(call: Call, args: Rescore) -> RunReply:
    """Grade a run's stored outputs again with the current graders, expected values and corrections. It makes a new
    run and calls no agent.

    It reuses a judge's verdict where nothing has changed, and leaves the first run as it was.
    """
    graders = None if args.graders is None else normalised(args.graders)

    async def plan(tx: Tx, launch: Launch) -> runs.Run:
        source = await runs.get(tx, args.run_id)
        settings = _rescore_settings(source, args)
        header = NewRun("rescore", settings, name=args.name, note=args.note, rescore_of=source.ref)
        run = await plan_rescore(tx, call.lab.project, header, source, graders, args.baseline)
        await launch(run)
        return run

    run = await call.lab.plan_and_launch(plan, detach=args.detach)
    return await after_waiting(call, run.ref, args.wait_s, detached=args.detach, shown=args)


def _rescore_settings(source: runs.Run, args: Rescore) -> Settings:
    """The settings of the run that is rescored, without its budget and its choice of corrections."""
    graders_replaced = args.graders is not None
    requested: dict[str, Any] = {"max_cost_usd": None, "corrections": "all"}
    if graders_replaced:
        requested["judge_model"] = None
    requested |= args.requested()
    if args.judge_model == "own":
        requested["judge_model"] = None
    if args.baseline:
        requested |= {"confirm": False, "max_reruns": None}
    derived = DerivedSettings(graders_replaced=graders_replaced, rescores_settled=source.settled)
    return source.settings.model_copy(update=requested).with_derived(derived)
