"""The cancel_run operation."""

from evalwright.storage import runs
from evalwright.tools.operation import Call, operation
from evalwright.tools.run.get_run import read_run
from evalwright.tools.run.reply.schema import GetRun, RowOptions, RunReply


class CancelRun(RowOptions):
    run_id: str


@operation("write", "run_id")
async def cancel_run(call: Call, args: CancelRun) -> RunReply:
    """Stop a run now. Finished results are kept, and resume_run can continue it.

    Calls that are in progress are ended and their processes are killed. Unfinished trials stay pending. A run that
    has already ended is left as it is.
    """
    async with call.lab.db.read() as tx:
        run = await runs.get(tx, args.run_id)
    await call.lab.cancel(run.ref)
    return await read_run(call, GetRun(run_id=run.ref, **args.row_options()))
