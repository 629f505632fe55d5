"""A page of the trials of a run or a comparison, filtered and searched on the server."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import Field

from evalwright.core.runs import split_trial_id
from evalwright.core.scores import Outcome
from evalwright.core.spec import Spec
from evalwright.engine.exports import reader
from evalwright.storage import trials
from evalwright.storage.queries import calibration, trial_lists
from evalwright.storage.queries.trial_lists import TrialFilter
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.pages import rows
from evalwright.tools.files.pages.results import Results
from evalwright.tools.files.report_sections import Column

_TRIALS_PER_READ = 200


# What a trial must match. `TrialFilter` in web/static/results.d.ts says what each field means.
class TableFilter(Spec):
    search: str | None = Field(None, max_length=1_000)
    outcome: Outcome | None = None
    variant: int | None = Field(None, ge=0)
    test: str | None = None
    change: Literal["regressed", "improved"] | None = None
    tag: str | None = None
    grader: str | None = None
    cluster: str | None = None
    label: Literal["pass", "fail", "any", "none"] | None = None
    predicted: str | None = None


class _Place(NamedTuple):
    """A trial's place in the table. Places sort in the table's order."""

    outcome: int
    is_baseline: bool
    run_id: int
    number: int
    column: int


@dataclass
class TrialTable:
    """The trials of some results that match a filter, worst first."""

    results: Results
    wanted: TableFilter
    cluster_of: Callable[[str], str | None]
    """Gives the cluster of the trial with an id."""
    in_cluster: Collection[str] = ()
    """The ids of the trials in the filter's cluster."""
    found: dict[int, set[int]] = field(default_factory=dict)
    """The numbers of the trials that the filter's search found, by their run's id."""

    async def page(self, tx: Tx, offset: int, limit: int) -> tuple[list[dict[str, Any]], int]:
        """The rows of one page, and how many trials match in all."""
        places: list[_Place] = []
        total = 0
        for index, column in enumerate(self.results.columns):
            if self.wanted.variant in (None, index):
                of_column = await self._filter_for(tx, index, column)
                listed, count = await trial_lists.worst_first(tx, column.run, of_column, offset + limit)
                places += [_Place(outcome, column.baseline, column.run.id, number, index) for outcome, number in listed]
                total += count
        page = sorted(places)[offset : offset + limit]
        by_place: dict[_Place, dict[str, Any]] = {}
        for index in {place.column for place in page}:
            by_place |= await self._rows(tx, index, [place for place in page if place.column == index])
        return [by_place[place] for place in page], total

    async def _filter_for(self, tx: Tx, index: int, column: Column) -> TrialFilter:
        wanted = self.wanted
        required: list[set[int]] = []
        without = None
        if wanted.search:
            required.append(self.found[column.run.id])
        if wanted.cluster:
            required.append(_numbers_in(column.run, self.in_cluster))
        if wanted.label == "none":
            without = await _labelled(tx, column, "any")
        elif wanted.label:
            required.append(await _labelled(tx, column, wanted.label))
        return TrialFilter(
            [column.number],
            outcome=wanted.outcome,
            numbers=set.intersection(*required) if required else None,
            without=without,
            tests=self._test_names(index),
            tag=wanted.tag,
            grader=wanted.grader,
            predicted=wanted.predicted,
        )

    def _test_names(self, column: int) -> list[str] | None:
        """The tests that the filter allows in a column, or None for all."""
        wanted = self.wanted
        if not wanted.change:
            return [wanted.test] if wanted.test else None
        changed = [test for test, change in self._changes(column).items() if change == wanted.change]
        return [test for test in changed if wanted.test in (None, test)]

    def _changes(self, column: int) -> dict[str, str]:
        comparison = self.results.comparisons.get(column)
        return {test.test: test.change for test in comparison.changes or ()} if comparison else {}

    async def _rows(self, tx: Tx, index: int, places: list[_Place]) -> dict[_Place, dict[str, Any]]:
        changes = self._changes(index)
        read = await _read(tx, self.results.columns[index], [place.number for place in places])
        return {
            place: rows.row(trial, index, cluster=self.cluster_of(trial.id), change=changes.get(trial.trial.test))
            for place, trial in zip(places, read, strict=True)
        }


def _numbers_in(run: Run, trial_ids: Collection[str]) -> set[int]:
    parts = filter(None, map(split_trial_id, trial_ids))
    return {number for ref, number in parts if ref == run.ref}


async def _read(tx: Tx, column: Column, numbers: list[int]) -> list[reader.ExportedTrial]:
    scope = reader.ExportScope(column.run, column.variants, [column.number])
    return await reader.read_page(tx, scope, await trials.by_numbers(tx, column.run, numbers))


async def _labelled(tx: Tx, column: Column, verdict: str) -> set[int]:
    """The numbers of a column's trials that have a label with this verdict, or with "any"."""
    positions = await calibration.labelled_tests(tx, column.run) if await calibration.any_labels(tx) else {}
    candidates = await trials.numbers_of_tests(tx, column.run, positions, [column.number])
    numbers = set()
    for start in range(0, len(candidates), _TRIALS_PER_READ):
        for exported in await _read(tx, column, candidates[start : start + _TRIALS_PER_READ]):
            labels = rows.row(exported, column=0).get("labels", [])
            if labels and verdict in ("any", *labels):
                numbers.add(exported.trial.number)
    return numbers
