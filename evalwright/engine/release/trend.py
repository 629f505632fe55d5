"""Choosing the runs of an agent that can be read as one series over time."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from evalwright.core.runs import Totals
from evalwright.core.settings import TestChoice
from evalwright.storage import run_totals, runs
from evalwright.storage.monitor import window_trials
from evalwright.storage.queries import run_lists
from evalwright.storage.queries.run_lists import RunFilter
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx

LeftOut = Literal["rescores", "imports", "unfinished", "variants", "probes", "other_tests"]

_NOT_CALLED: dict[str, LeftOut] = {"rescore": "rescores", "import": "imports"}
_EVERY_RUN = -1


@dataclass(frozen=True)
class Point:
    """One variant of one run."""

    run: Run
    number: int
    variant: Variant
    totals: Totals

    @property
    def tests(self) -> int:
        return self.totals.total // self.run.settings.repetitions

    @property
    def is_finished(self) -> bool:
        return not self.run.active and not self.run.is_partial_window and not self.totals.count("pending")

    @property
    def is_as_saved(self) -> bool:
        """Whether it is a version of the agent, with no model, factor or override of the run's in place of its own."""
        return self.variant.levels.keys() <= {"agent"}


@dataclass
class Trend:
    """An agent's comparable runs, newest first, and how many others were left out for each reason."""

    points: list[Point] = field(default_factory=list)
    left_out: Counter[LeftOut] = field(default_factory=Counter)
    lacks_windows: bool = False
    """Whether any of the unfinished runs is a window of live traffic that has closed."""
    new_graders_in: list[str] = field(default_factory=list)
    """The windows of live traffic that have other graders than their rule's window before them."""

    def keep(self, is_kept: Callable[[Point], bool], otherwise: LeftOut) -> None:
        before = {point.run.id for point in self.points}
        self.points = [point for point in self.points if is_kept(point)]
        self.left_out[otherwise] += len(before - {point.run.id for point in self.points})


async def find(tx: Tx, wanted: RunFilter) -> Trend:
    """The trend of the agent that the filter names."""
    trend = Trend(await _points(tx, wanted))
    wanted_type = wanted.type or ("import" if _is_all_live(trend.points) else None)
    for run_type, reason in _NOT_CALLED.items():
        if wanted_type != run_type:
            trend.keep(lambda point: point.run.type != run_type, reason)  # noqa: B023
    # The trials that finish first are no sample, and a stopping rule ends a run when it looks best or worst.
    unfinished = [point.run for point in trend.points if not point.is_finished]
    trend.lacks_windows = any(run.settings.monitor and not run.is_partial_window for run in unfinished)
    trend.keep(lambda point: point.is_finished, "unfinished")
    if any(point.is_as_saved for point in trend.points):
        trend.keep(lambda point: point.is_as_saved, "variants")
    _keep_whole_runs(trend, preferred="links" if wanted.suite_id is None else "suites")
    trend.new_graders_in = await _windows_with_new_graders(tx, trend.points)
    return trend


async def _windows_with_new_graders(tx: Tx, points: list[Point]) -> list[str]:
    # For each rule, the grading of each of its windows, by the run's ref and newest first.
    by_rule: dict[str, dict[str, str | None]] = {}
    for run in {point.run.id: point.run for point in points}.values():
        if rule := run.settings.monitor:
            by_rule.setdefault(rule, {})[run.ref] = await window_trials.grading(tx, run)
    return [
        newer
        for gradings in by_rule.values()
        for newer, older in pairwise(gradings)
        if gradings[newer] != gradings[older]
    ]


def _is_all_live(points: list[Point]) -> bool:
    """Whether they are all windows of live traffic, apart from rescores. Other imports are no series."""
    originals = [point.run for point in points if point.run.type != "rescore"]
    return bool(originals) and all(run.settings.monitor for run in originals)


async def _points(tx: Tx, wanted: RunFilter) -> list[Point]:
    """The agent's variants in all the runs that match. A baseline is only a reference, and is not among them."""
    points = []
    matching, _ = await run_lists.page(tx, wanted, limit=_EVERY_RUN, offset=0, before_id=None)
    for run in matching:
        variants = await runs.variants(tx, run)
        totals = await run_totals.get(tx, run)
        for number in reversed(run.settings.candidate_numbers(len(variants))):
            variant = variants[number]
            if variant.agent_id == wanted.agent_id and wanted.agent_version in (None, variant.agent_version):
                points.append(Point(run, number, variant, totals[number]))
    return points


def _keep_whole_runs(trend: Trend, preferred: TestChoice) -> None:
    """Leave out probes, which are runs of picked tests. Then keep to the linked tests, or else to suites.

    A run that does not say how its tests were chosen is a probe if it has under half as many as the largest.
    If all runs had picked tests, the same holds for them.
    """
    largest = max((point.tests for point in trend.points), default=0)
    all_picked = all(point.run.settings.test_choice == "picked" for point in trend.points)

    def is_whole(point: Point) -> bool:
        choice = point.run.settings.test_choice
        # A window is as large as its traffic.
        if point.run.settings.monitor:
            return True
        if choice is None or all_picked:
            return point.tests * 2 >= largest
        return choice != "picked"

    trend.keep(is_whole, "probes")
    # A run of a suite and one of the links can have the same tests.
    sizes = {point.tests for point in trend.points if point.run.settings.test_choice == preferred}
    if sizes:
        is_of_suite = preferred == "suites"
        trend.keep(
            lambda point: point.run.settings.test_choice in (preferred, None) or (is_of_suite and point.tests in sizes),
            "other_tests",
        )
