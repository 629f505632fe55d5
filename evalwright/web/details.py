"""The parts of a page that take a reading of every trial, such as the heat map and the clusters.

Those of a large run are worked out by this module as a program, at a low priority, so that searches do not wait.
"""

import gc
import json
import sys
from collections.abc import Hashable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from evalwright.core.errors import Refusal
from evalwright.engine.exports.reader import ExportScope
from evalwright.engine.lab import open_lab
from evalwright.engine.plan.selection import pick_variants
from evalwright.engine.review.failures import EARLIER_RUNS
from evalwright.host.project import Project
from evalwright.storage import run_totals
from evalwright.storage.queries import past_results
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.pages.results import Results
from evalwright.tools.operation import Call
from evalwright.web.child_process import ChildProcess

MAX_TRIALS_IN_PROCESS = 10_000


class Details(NamedTuple):
    view: dict[str, Any]
    """What the page gets."""
    cluster_of: Mapping[str, str]
    """The id of each failure's cluster, by the id of its trial."""


async def version_of(tx: Tx, results: Results) -> Hashable | None:
    """A value that changes when the details would, apart from held-out tests. None while a run is going."""
    if any(column.run.active or column.run.is_open_window for column in results.columns):
        return None
    scope = results.scope
    agent_ids = {variant.agent_id for variant in scope.variants}
    return (
        tuple((column.selector, column.run.ended_at) for column in results.columns),
        # These two decide a cluster's severity, and whether it is new.
        frozenset(await past_results.in_regression_suites(tx)),
        tuple(await past_results.recent_runs(tx, agent_ids, EARLIER_RUNS, before=scope.run)),
    )


async def read_details(call: Call, results: Results, *, run: str, baseline: str | None) -> Details:
    """The details of these results, which were read for the selectors `run` and `baseline`."""
    trials = 0
    async with call.lab.db.read() as tx:
        for column in results.columns:
            totals = await run_totals.get(tx, column.run)
            trials += totals[column.number].total
    if trials <= MAX_TRIALS_IN_PROCESS:
        return await _details_of(call, results)
    project = call.lab.project
    try:
        with closing(ChildProcess(__name__)) as child:
            child.lower_priority()
            return Details(*await child.call(str(project.root), str(project.db), run, baseline))
    except OSError as error:
        raise Refusal(f"the heat map and the clusters cannot be worked out: {error}") from None


async def _details_of(call: Call, results: Results) -> Details:
    index = await results.index(call)
    return Details(await results.details(call), index.cluster_of)


async def _main(root: str, db: str, run: str, baseline: str | None) -> None:
    async with open_lab(Project(Path(root), Path(db))) as lab:
        call = Call(lab, channel="view")
        async with lab.db.read() as tx:
            scope = ExportScope(*await pick_variants(tx, run))
        details = await _details_of(call, await Results.read(call, scope, baseline))
    print(json.dumps(details), flush=True)


if __name__ == "__main__":
    # The process is short, and makes a great many objects that the collector would search again and again.
    gc.disable()
    anyio.run(_main, *json.loads(sys.stdin.readline()))
