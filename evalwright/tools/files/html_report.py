"""The HTML report of a run: one file with the results page and all of its data."""

import time
from pathlib import Path
from typing import Any

from anyio import to_thread

from evalwright import __version__
from evalwright.engine.exports import reader
from evalwright.host import outputs
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files import html_page
from evalwright.tools.files.heading import NO_HEADING, Heading
from evalwright.tools.files.page_attachments import PageAttachments
from evalwright.tools.files.pages import rows
from evalwright.tools.files.pages.results import Results
from evalwright.tools.files.pages.trial_index import TrialIndex
from evalwright.tools.files.report_trials import Related, TrialBuffer
from evalwright.tools.operation import Call
from evalwright.tools.replies import timestamp


async def write_html(
    call: Call, scope: reader.ExportScope, baseline: str | None, path: Path, heading: Heading = NO_HEADING
) -> None:
    results = await Results.read(call, scope, baseline)
    overview = await results.overview(call)
    details = await results.details(call)
    index = await results.index(call)
    async with call.lab.db.long_read() as tx:
        trials, files = await _read_trials(tx, results, index)
    details["omissions"] += [*trials.omissions(), *files.omissions()]
    own_fields = {
        "heading": heading._asdict(),
        "made": {"at": timestamp(time.time()), "version": __version__},
        "files": files.urls,
    }
    title = heading.title or f"{scope.run.name or scope.run.ref} · Evalwright"
    await to_thread.run_sync(_write, path, title, {"report": overview | details | own_fields} | trials.blocks())


def _write(path: Path, title: str, blocks: dict[str, Any]) -> None:
    with outputs.text_file(path) as file:
        file.write(html_page.page(title, "report", data=blocks))


async def _read_trials(tx: Tx, results: Results, index: TrialIndex) -> tuple[TrialBuffer, PageAttachments]:
    """The trials of every column, read a run at a time, and their tests' attachments."""
    buffer = TrialBuffer()
    files = PageAttachments()
    columns = results.columns
    one_column_per_run = {column.run.id: column for column in columns}
    for run_id, example in one_column_per_run.items():
        column_of = {column.number: number for number, column in enumerate(columns) if column.run.id == run_id}
        scope = reader.ExportScope(example.run, example.variants, list(column_of), holdout=results.scope.holdout)
        async for page in reader.pages(tx, scope):
            related = await _related(tx, example.run, page, index, column_of)
            await to_thread.run_sync(buffer.add, page, column_of, index.cluster_of, related)
            await files.add(tx, [exported.test for exported in page])
    return buffer, files


async def _related(
    tx: Tx, run: Run, page: list[reader.ExportedTrial], index: TrialIndex, column_of: dict[int, int]
) -> dict[str, Related]:
    counterparts = await index.counterparts(tx, [exported.id for exported in page])
    return {
        exported.id: Related(
            change=index.change_of(column_of[exported.trial.variant], exported.trial.test),
            counterpart=counterparts.get(exported.id),
            graders=await rows.state_graders(tx, run, exported),
        )
        for exported in page
    }
