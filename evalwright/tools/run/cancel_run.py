"""The cancel_run operation."""

from evalwright.storage import runs
from evalwright.tools.operation import Call, operation
from evalwright.tools.run.get_run import read_run
from evalwright.tools.run.reply.schema import GetRun, RowOptions, RunReply


class CancelRun(RowOptions):
    run_id: str


@operation("write", "run_id")
async def cancel_run(call: Call, args: CancelRun) -> RunReply:
    """Stop a run now: calls in flight are ended and their processes killed. Finished results stay, the
    rest stay pending, and resume_run can go on later. A run that has already ended is left as it is."""
    async with call.lab.db.read() as tx:
        run = await runs.get(tx, args.run_id)
    await call.lab.cancel(run.ref)
    return await read_run(call, GetRun(run_id=run.ref, **args.row_options()))
