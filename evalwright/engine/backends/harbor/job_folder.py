"""Following a job's folder, in which Harbor leaves each trial's result as it ends."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.messages import Record, read_messages
from evalwright.core.runs import PendingTrial
from evalwright.core.transcript import Fault, Transcript, Usage
from evalwright.engine.backends.harbor.program import task_key
from evalwright.formats.harbor.results import GradedTrial, read_graded_trial
from evalwright.formats.harbor.trajectory import read_json

_WRITING_S = 5
"""Harbor writes its files in place, so one that is newer than this may be unreadable only for the moment."""


class _Task(Record):
    path: str
    source: str


class _TrialConfig(Record):
    task: _Task


class JobFolder:
    """Gives the result of each of these trials once."""

    def __init__(self, path: Path, trials: Iterable[PendingTrial]) -> None:
        self.path = path
        self._unread = {task_key(trial): trial for trial in trials}
        self._done: set[Path] = set()

    def ended(self) -> list[Path]:
        """The folders of the trials that have ended, and have not been read."""
        try:
            folders = sorted(set(self.path.iterdir()) - self._done)
        except OSError:
            return []
        return [folder for folder in folders if (folder / "result.json").is_file()]

    def read(self, folder: Path, *, is_running: bool) -> tuple[PendingTrial, GradedTrial] | None:
        """A trial and its result. None if it is not one of these trials, or if Harbor may still be writing it."""
        key = None
        try:
            task = read_json(_TrialConfig, folder / "config.json", folder).task
            key = (Path(task.path).name, task.source)
            if key not in self._unread:
                self._done.add(folder)
                return None
            result = read_graded_trial(folder, read_messages(self._unread[key].test.case().messages))
        except Refusal as refusal:
            if is_running and _was_just_written(folder / "result.json"):
                return None
            fault = Fault(kind="setup", message=f"Harbor's result cannot be read: {refusal}")
            result = GradedTrial(Transcript(fault=fault, usage=Usage(unpriced_calls=1)), [])
        self._done.add(folder)
        return None if key is None else (self._unread.pop(key), result)


def _was_just_written(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return time.time() - path.stat().st_mtime < _WRITING_S
    return False
