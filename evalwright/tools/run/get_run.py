"""The get_run operation, which puts together a run's overview, breakdown, rows and next calls."""

from evalwright.core.errors import Refusal
from evalwright.core.notices import collect_warnings
from evalwright.host.project import Project
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call, operation, with_variant
from evalwright.tools.replies import PAGE_CHARS, size
from evalwright.tools.run.breakdown import by_grader_and_tag, held_out
from evalwright.tools.run.reply.causes import add_causes
from evalwright.tools.run.reply.next_calls import next_calls
from evalwright.tools.run.reply.overview import overview
from evalwright.tools.run.reply.rows import add_events, add_rows
from evalwright.tools.run.reply.schema import DetachedView, GetRun, RowOptions, RunReply
from evalwright.tools.run.reply.snapshot import RunSnapshot

# The overview and the rows together. The rest of a reply's limit is for hints and cursors.
_REPLY_CHARS = PAGE_CHARS + 5_000


@operation("read", "run_id")
async def get_run(call: Call, args: GetRun) -> RunReply:
    """Get a run's status, its pass rate with a 95% interval, and its trials, worst first. A trial is one attempt at
    one test. An errored trial means that a provider or grader broke, and is left out of the pass rate. Use wait_s
    rather than polling.

    It works while the run is going, and calls no model. Use only_failed or by_cause to see what broke, and limit=0
    for the counts alone.
    """
    ref, variant = with_variant(args.run_id, args.variant)
    args = args.model_copy(update={"run_id": ref, "variant": variant})
    if args.wait_s:
        # A mistake in the arguments should not come to light only after the wait.
        first = await read_run(call, args.model_copy(update={"limit": 0, "by_cause": False}))
        # By the end of the wait, "latest" may be another run.
        args = args.model_copy(update={"run_id": first.run_id})
        await call.lab.wait([first.run_id], args.wait_s, call.progress)
    return await read_run(call, args)


async def after_waiting(
    call: Call, ref: str, wait_s: float, *, detached: bool = False, shown: RowOptions | None = None
) -> RunReply:
    """The reply of a tool that started a run. It has rows if the caller waited, or said which rows to show."""
    options = shown.row_options() if shown else {}
    wait_s = call.time_to_wait(wait_s, detached=detached)
    await call.wait([ref], wait_s)
    return await read_run(call, GetRun(run_id=ref, **options), rows=wait_s > 0 or bool(options))


async def read_run(call: Call, args: GetRun, *, rows: bool = True) -> RunReply:
    """get_run's reply as the run stands, with no wait. `args.run_id` must not name a variant."""
    # Grouping reads every failure, which takes long in a large run.
    transaction = call.lab.db.long_read() if args.by_cause else call.lab.db.read()
    async with transaction as tx:
        return await run_reply(tx, call.lab.project, args, rows=rows)


async def run_reply(tx: Tx, project: Project, args: GetRun, *, rows: bool) -> RunReply:
    """`read_run`, in a transaction that is already open."""
    snapshot = await RunSnapshot.read(tx, args.run_id, args.variant)
    run = snapshot.run
    reply = await overview(tx, snapshot, lean=args.only_failed or args.by_cause)
    reply.detached = DetachedView.of(project, run)
    reply.held_out = await held_out(tx, run, None if run.active else snapshot.single_variant)
    if args.breakdown:
        await _add_breakdown(tx, reply, snapshot)
    room = _REPLY_CHARS - size(reply.dump())
    if args.after_event is not None:
        await add_events(tx, reply, snapshot, args, room=room)
    elif args.by_cause:
        await add_causes(tx, reply, snapshot, limit=args.limit, room=room)
    elif rows:
        await add_rows(tx, reply, snapshot, args, room=room)
    reply.next = next_calls(run, reply, args)
    return reply


async def _add_breakdown(tx: Tx, reply: RunReply, snapshot: RunSnapshot) -> None:
    variant = snapshot.single_variant
    if variant is None:
        raise Refusal("breakdown is for one variant: give variant")
    with collect_warnings() as warnings:
        by_grader, by_tag = await by_grader_and_tag(tx, snapshot.run, variant)
    reply.by_grader = by_grader or None
    reply.by_tag = by_tag or None
    reply.warnings += warnings
