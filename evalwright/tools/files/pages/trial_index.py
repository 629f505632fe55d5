"""How a page's trials relate to each other: which changed, which fail alike, and which to read side by side."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from anyio import to_thread

from evalwright.analysis.release.comparison import counterpart
from evalwright.analysis.review.divergence import first_divergence
from evalwright.analysis.variant_results import TestResults, TrialOutcome, VariantResults
from evalwright.core.runs import trial_id
from evalwright.core.transcript import Transcript
from evalwright.storage import transcripts
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.report_sections import Column
from evalwright.tools.release.changed_tests import ChangedTest

Counterpart = dict[str, Any]
_SCORED = ("passed", "failed")


class _Entry(NamedTuple):
    id: str
    column: int
    test: TestResults
    trial: TrialOutcome


class TrialIndex:
    """The trials of some columns, without their transcripts. A column is named by its index."""

    def __init__(
        self,
        columns: Sequence[Column],
        results: Sequence[VariantResults],
        *,
        baselines: Mapping[int, int],
        changes: Mapping[int, Sequence[ChangedTest]],
        cluster_of: Mapping[str, str],
    ) -> None:
        """`baselines` and `changes` are by the candidate's column."""
        self.results = results
        self.cluster_of = cluster_of
        """The id of each failure's cluster, by the id of its trial."""
        self._columns = columns
        self._baselines = baselines
        self._changes = {(column, test.test): test.change for column, tests in changes.items() for test in tests}

    def change_of(self, column: int, test: str) -> str | None:
        """Whether a candidate regressed or improved on the test with this name."""
        return self._changes.get((column, test))

    def unlike(self, of: str, columns: Iterable[int]) -> str | None:
        """The id of a trial of the same test in these columns, with the opposite outcome if any has it."""
        other = self._least_alike(self._entries[of], columns)
        return other.id if other else None

    async def counterparts(self, tx: Tx, ids: Iterable[str]) -> dict[str, Counterpart]:
        """The counterpart of each of these trials that has one, and where the two part."""
        entries = [self._entries[of] for of in ids if of in self._entries]
        pairs = [(entry, other) for entry in entries if (other := self._counterpart(entry))]
        wanted = {entry.trial.transcript_id for pair in pairs for entry in pair}
        by_id = await transcripts.get_many(tx, [number for number in wanted if number is not None])
        return await to_thread.run_sync(_views, pairs, by_id)

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        entries = {}
        for column, results in enumerate(self.results):
            for test in results.values():
                entries.update({entry.id: entry for entry in self._trials_of(column, test)})
        return entries

    def _trials_of(self, column: int, test: TestResults) -> list[_Entry]:
        run = self._columns[column].run
        return [_Entry(trial_id(run.ref, trial.number), column, test, trial) for trial in test.trials]

    def _counterpart(self, entry: _Entry) -> _Entry | None:
        """The other side of a comparison. A failure that has no pass there gets a passing twin, if it has one."""
        if entry.trial.transcript_id is None:
            return None
        other_side = self._least_alike(entry, self._other_sides(entry.column))
        if entry.trial.outcome != "failed" or (other_side and other_side.trial.outcome == "passed"):
            return other_side
        for columns in ([entry.column], range(len(self._columns))):
            twin = self._least_alike(entry, columns)
            if twin and twin.trial.outcome == "passed":
                return twin
        return other_side

    def _other_sides(self, column: int) -> list[int]:
        if column in self._baselines:
            return [self._baselines[column]]
        return [candidate for candidate, baseline in self._baselines.items() if baseline == column]

    def _least_alike(self, entry: _Entry, columns: Iterable[int]) -> _Entry | None:
        others = []
        for column in columns:
            if test := counterpart(self.results[column], entry.test):
                others += self._trials_of(column, test)
        finished = [other for other in others if other.id != entry.id and other.trial.transcript_id is not None]
        return max(finished, key=lambda other: _preference(entry.trial, other.trial), default=None)


def _preference(trial: TrialOutcome, other: TrialOutcome) -> tuple[bool, bool, bool]:
    """A scored trial comes first, then one with another outcome, and then the same repetition."""
    return other.outcome in _SCORED, other.outcome != trial.outcome, other.repetition == trial.repetition


def _views(pairs: Sequence[tuple[_Entry, _Entry]], by_id: Mapping[Any, Transcript]) -> dict[str, Counterpart]:
    return {
        entry.id: {
            "id": other.id,
            "parting": _parting(by_id[entry.trial.transcript_id], by_id[other.trial.transcript_id]),
        }
        for entry, other in pairs
    }


def _parting(own: Transcript, other: Transcript) -> dict[str, Any] | None:
    if own.verdict_only or other.verdict_only:
        return None
    divergence = first_divergence(own, other)
    sides = (divergence.failed, divergence.passed)
    return {"kind": divergence.kind, "steps": [side.step for side in sides], "shown": [side.shown for side in sides]}
