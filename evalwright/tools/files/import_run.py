"""The import_run operation, which stores outputs that were made elsewhere as a run."""

import dataclasses

from anyio import to_thread
from pydantic import Field

from evalwright.core.errors import Refusal
from evalwright.core.notices import Notice
from evalwright.core.runs import Status
from evalwright.core.settings import Settings
from evalwright.engine.imports.archive import ArchiveImporter
from evalwright.engine.imports.record_selection import RecordSelection
from evalwright.engine.imports.runs import RunImporter
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.lab import Launch
from evalwright.engine.plan.rescores import plan_rescore
from evalwright.formats.logs.detect import is_export
from evalwright.formats.logs.log_format import FormatName
from evalwright.s3.downloads import downloaded
from evalwright.storage.runs import NewRun, Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.import_tests import FromFile
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Reply
from evalwright.tools.run.get_run import after_waiting
from evalwright.tools.run.options import Dollars, NameAndNote
from evalwright.tools.run.reply.schema import RowOptions, RunReply
from evalwright.tools.run.summary import Summary


class ImportRun(RowOptions, FromFile, NameAndNote):
    agent: str = Field(description="A name for what made the outputs. It need not be a saved agent.")
    format: FormatName | None = Field(None, description="It is detected if left out.")
    levels: dict[str, str | int | float | bool] = Field(
        {}, description='Labels for analyze_run, such as {"size": "6b"}.'
    )
    sample: float | None = Field(None, gt=0, le=1, description="The share of records to take.")
    only_new: bool = Field(False, description="Skip records already read for this agent.")
    replay: bool = Field(
        False, description="Keep each test's recorded tool results, so that running it writes nothing."
    )
    max_cost_usd: Dollars | None = Field(None, description="The budget for judges.")


class Records(Reply):
    read: int
    already_seen: int = 0
    taken: int


class ImportRunReply(RunReply):
    """There is no run if no record was taken."""

    run_id: str | None = None  # type: ignore[assignment]
    status: Status | None = None  # type: ignore[assignment]
    summary: Summary | None = None  # type: ignore[assignment]
    records: Records | None = None
    note: str | None = None


@operation("spend", "path", "agent", idempotent=False)
async def import_run(call: Call, args: ImportRun) -> ImportRunReply:
    """Store outputs that were made elsewhere as a run, and grade them without calling an agent. It recognises other
    tools' results, logs and traces. Otherwise, use mapping to set a test's fields and output, transcript, context,
    passed, repetition, cost_usd or latency_ms.

    It also reads Evalwright's own jsonl exports. A transcript is a list of messages. passed becomes the verdict of
    a grader named "imported". Several records of one test are its repetitions.
    """
    async with downloaded(call.lab.project, args.path, keep=False) as path:
        return await _import_run(call, args.model_copy(update={"path": path}))


async def _import_run(call: Call, args: ImportRun) -> ImportRunReply:
    project = call.lab.project
    source = dataclasses.replace(args.source(), replay=args.replay, log_format=args.format)
    header = NewRun("import", Settings(max_cost_usd=args.max_cost_usd), name=args.name, note=args.note)
    if args.format is None and await to_thread.run_sync(is_export, project.inside(args.path), args.encoding):
        return await _restore(call, args, source, header)

    async def store(tx: Tx, launch: Launch) -> tuple[Run | None, RecordSelection, list[Notice]]:
        selection = RecordSelection(args.sample, args.only_new)
        importer = RunImporter(tx, project, source)
        if run := await importer.import_log(header, args.agent, args.levels, selection):
            await launch(run)
        return run, selection, importer.warnings

    run, selection, warnings = await call.lab.plan_and_launch(store, is_large=await source.is_large(project))
    records = Records(read=selection.read, already_seen=selection.already_seen, taken=selection.taken)
    if run is None:
        why = "The sample took none of the records" if selection.read > selection.already_seen else "Nothing is new"
        if not selection.read and not args.only_new:
            why = "No record is a trial"
        return ImportRunReply(records=records, note=f"{why}, so no run was made.", warnings=warnings)
    reply = await after_waiting(call, run.ref, args.wait_s, shown=args)
    may_skip_records = args.only_new or args.sample is not None
    return ImportRunReply(**dict(reply), records=records if may_skip_records else None)


async def _restore(call: Call, args: ImportRun, source: ImportSource, header: NewRun) -> ImportRunReply:
    """Import one of our own exports. The run comes back as it was, and is then rescored if there are graders."""
    if args.mapping or args.sample is not None or args.only_new:
        raise Refusal(f"{args.path} is an Evalwright export, which is read whole: leave out mapping, sample, only_new")
    if args.replay:
        raise Refusal(f"{args.path} is an Evalwright export, whose tests come back as they were: leave out replay")

    async def store(tx: Tx, launch: Launch) -> tuple[Run, list[Notice]]:
        run = await ArchiveImporter(tx, call.lab.project, source).restore(header, args.agent, args.levels)
        warnings = run.warnings
        if source.graders:
            rescore = _rescore_header(run, args.max_cost_usd)
            run = await plan_rescore(tx, call.lab.project, rescore, run, source.graders, None)
            await launch(run)
        return run, warnings

    run, warnings = await call.lab.plan_and_launch(store, is_large=await source.is_large(call.lab.project))
    reply = ImportRunReply(**dict(await after_waiting(call, run.ref, args.wait_s, shown=args)))
    reply.warnings = list(dict.fromkeys([*warnings, *reply.warnings]))
    return reply


def _rescore_header(restored: Run, max_cost_usd: float | None) -> NewRun:
    """A rescore of a restored run with new graders, which takes none of that run's options for grading."""
    grading = {
        "max_cost_usd": max_cost_usd,
        "graders_replaced": True,
        "corrections": "all",
        "judge_model": None,
        "skip_judges": False,
    }
    settings = restored.settings.model_copy(update=grading)
    return NewRun("rescore", settings, name=restored.name, note=restored.note, rescore_of=restored.ref)
