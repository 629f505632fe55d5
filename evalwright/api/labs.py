"""`connect` and `connect_sync`, and the labs that they open."""

import math
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio
from anyio import to_thread

from evalwright.api.lab_thread import LabThread
from evalwright.api.methods import AsyncMethods, SyncMethods
from evalwright.api.replies import RunReply
from evalwright.api.trials import Trial, TrialPages, as_row, data_frame
from evalwright.core.selectors import VariantSelector
from evalwright.engine.temporal.options import TemporalOptions
from evalwright.host.project import Project
from evalwright.storage import runs
from evalwright.tools.operation import Call

if TYPE_CHECKING:
    import pandas

_Path = str | PathLike[str]


@asynccontextmanager
async def connect(
    root: _Path = ".", *, db: _Path | None = None, temporal: TemporalOptions | None = None
) -> AsyncIterator["AsyncLab"]:
    """Open a project's lab for the length of an `async with` block.

    `db` is the store, by default .evalwright/evalwright.db under the root. With `temporal`, workers run the trials. A
    run that is still going at the end is interrupted and can be resumed, unless it is detached.
    """
    thread = await to_thread.run_sync(_open, root, db, temporal)
    try:
        yield AsyncLab(thread)
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(thread.close)


def connect_sync(root: _Path = ".", *, db: _Path | None = None, temporal: TemporalOptions | None = None) -> "SyncLab":
    """As `connect`, with methods that block. Without `with`, as in a notebook, it is open until `close` or the exit."""
    return SyncLab(_open(root, db, temporal))


def _open(root: _Path, db: _Path | None, temporal: TemporalOptions | None) -> LabThread:
    project = Project.at(Path(root).expanduser(), None if db is None else Path(db).expanduser())
    return LabThread(project, temporal)


class AsyncLab(AsyncMethods):
    """A project's lab, with a coroutine for each tool. A request that cannot be carried out raises `Refusal`."""

    def __init__(self, thread: LabThread) -> None:
        self._thread = thread

    async def wait(self, run_id: str) -> RunReply:
        """Wait for a run to end, however long that takes, and reply as `get_run` does."""
        return await self.get_run(await self._thread.run_async(partial(_wait, run_id)))

    async def trials(self, run_id: str, *, include_holdout: bool = False) -> AsyncIterator[Trial]:
        """The trials of a run, without its baseline's. RUN_ID/VARIANT gives those of one variant, or the baseline."""
        pages = TrialPages(run_id, include_holdout=include_holdout)
        _warn(await self._thread.run_async(pages.open))
        while page := await self._thread.run_async(pages.next_page):
            for trial in page:
                yield trial

    async def to_pandas(self, run_id: str, *, include_holdout: bool = False) -> "pandas.DataFrame":
        """`trials` as a data frame, with a column for each grader and each score. It needs pandas."""
        return data_frame([as_row(trial) async for trial in self.trials(run_id, include_holdout=include_holdout)])


class SyncLab(SyncMethods):
    """A project's lab, with a method for each tool. A request that cannot be carried out raises `Refusal`."""

    def __init__(self, thread: LabThread) -> None:
        self._thread = thread

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the lab. A run that is still going is interrupted and can be resumed, unless it is detached."""
        self._thread.close()

    def wait(self, run_id: str) -> RunReply:
        """Wait for a run to end, however long that takes, and reply as `get_run` does."""
        return self.get_run(self._thread.run(partial(_wait, run_id)))

    def trials(self, run_id: str, *, include_holdout: bool = False) -> Iterator[Trial]:
        """The trials of a run, without its baseline's. RUN_ID/VARIANT gives those of one variant, or the baseline."""
        pages = TrialPages(run_id, include_holdout=include_holdout)
        _warn(self._thread.run(pages.open))
        while page := self._thread.run(pages.next_page):
            yield from page

    def to_pandas(self, run_id: str, *, include_holdout: bool = False) -> "pandas.DataFrame":
        """`trials` as a data frame, with a column for each grader and each score. It needs pandas."""
        return data_frame([as_row(trial) for trial in self.trials(run_id, include_holdout=include_holdout)])


async def _wait(run_id: str, call: Call) -> str:
    """Wait for a run to end, and return its selector. By then "latest" may be another run, so it has the id."""
    selector = VariantSelector.parse(run_id)
    async with call.lab.db.read() as tx:
        run = await runs.get(tx, selector.run)
    await call.lab.wait([run.ref], math.inf)
    return str(selector._replace(run=run.ref))


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
