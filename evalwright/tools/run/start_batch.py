"""The start_batch operation: one run for each of several agents."""

from pydantic import Field

from evalwright.core.errors import Refusal
from evalwright.core.runs import Status
from evalwright.core.selectors import VersionSelector
from evalwright.core.settings import DerivedSettings
from evalwright.engine.lab import Launch
from evalwright.engine.plan import git_state
from evalwright.engine.plan.runs import plan_run
from evalwright.engine.plan.selection import TestSelection
from evalwright.engine.plan.variants import VariantRequest
from evalwright.storage import definitions
from evalwright.storage.database import StoreError
from evalwright.storage.runs import NewRun
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import HINTED_WAIT_S, Advice, Reply, hint
from evalwright.tools.run.get_run import read_run
from evalwright.tools.run.options import Names, RunOptions
from evalwright.tools.run.reply.schema import DetachedView, GetRun
from evalwright.tools.run.summary import Summary

MAX_BATCH_AGENTS = 50


class StartBatch(RunOptions):
    agents: Names | None = Field(None, description="Default: every agent.")


class Started(Reply):
    agent: str
    run_id: str
    status: Status
    stop_reason: str | None = None
    detached: DetachedView | None = None
    summary: Summary | None = None
    warnings: list[str] = Field(default_factory=list)


class Skipped(Reply):
    agent: str
    reason: str


class BatchReply(Advice):
    runs: list[Started]
    skipped: list[Skipped]


@operation("spend", "agents", idempotent=False)
async def start_batch(call: Call, args: StartBatch) -> BatchReply:
    """Start one run for each agent, on its own linked tests. Each option, including max_cost_usd, applies to each
    run separately.

    Agents that cannot run are listed in skipped, with the reason.
    """
    call.lab.check_concurrency(args.concurrency)
    call.lab.check_run_key(args.run_key)
    settings = args.settings().with_derived(DerivedSettings(git=await git_state.read(call.lab.project)))

    async def start(tx: Tx, launch: Launch) -> tuple[dict[str, str], list[Skipped]]:
        run_ids = {}
        skipped = []
        for selector in await _batch_agents(tx, args.agents):
            header = NewRun("test", settings, name=args.name, note=args.note)
            try:
                async with tx.savepoint():
                    plan = await plan_run(tx, call.lab.project, header, VariantRequest([selector]), TestSelection())
            except StoreError:
                # It is a refusal too, but it is no fault of this agent.
                raise
            except Refusal as refusal:
                skipped.append(Skipped(agent=selector, reason=str(refusal)))
            else:
                await launch(plan.run)
                run_ids[selector] = plan.run.ref
        return run_ids, skipped

    run_ids, skipped = await call.lab.plan_and_launch(start, detach=args.detach)
    wait_s = call.time_to_wait(args.wait_s, detached=args.detach)
    await call.wait(list(run_ids.values()), wait_s)
    rows = [await _row(call, agent, ref, with_summary=wait_s > 0) for agent, ref in run_ids.items()]
    next_calls = [hint("get_run", run_id=row.run_id, only_failed=True, wait_s=HINTED_WAIT_S) for row in rows]
    return BatchReply(runs=rows, skipped=skipped, next=next_calls)


async def _row(call: Call, agent: str, ref: str, *, with_summary: bool) -> Started:
    run = await read_run(call, GetRun(run_id=ref), rows=False)
    row = Started(agent=agent, run_id=ref, status=run.status, stop_reason=run.stop_reason, warnings=run.warnings)
    row.detached = run.detached
    if with_summary:
        # These grow with the repetitions, and a large batch has no room for them.
        row.summary = run.summary.model_copy(update={"pass_hat_k": None, "pass_at_k": None, "tests_at_k": None})
    return row


async def _batch_agents(tx: Tx, requested: list[str] | None) -> list[str]:
    """The agents to run, each once and by its name. With none requested, it is every agent."""
    selectors = []
    for selector in requested or reversed(await definitions.names(tx, "agent")):
        agent = await definitions.get(tx, "agent", selector, archived_too=True)
        selectors.append(agent.name if VersionSelector.parse(selector).is_latest else agent.label)
    if len(selectors) > MAX_BATCH_AGENTS:
        raise Refusal(f"a batch can have at most {MAX_BATCH_AGENTS} agents; name some in agents")
    return list(dict.fromkeys(selectors))
