"""Planning the reruns of a run with `confirm`, a round at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from anyio import to_thread

from evalwright.analysis.release.regressions.flips import Flip, find_flips
from evalwright.analysis.release.regressions.results import Reruns, settle
from evalwright.analysis.release.regressions.rounds import Request, cap_of, next_round
from evalwright.core.runs import MAX_TRIALS, Totals
from evalwright.core.settings import BASELINE
from evalwright.engine.execute.leases import Lease
from evalwright.engine.execute.stop_reasons import LeaseLost
from evalwright.storage import plans, run_owners, run_totals
from evalwright.storage.database import Database
from evalwright.storage.plans import PlannedRerun
from evalwright.storage.queries import reruns, variant_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


class _Suite(NamedTuple):
    """How one candidate's planned trials went."""

    flips: list[Flip]
    size: int


class Confirmer:
    """Adds reruns to a run until its flips are settled or its cap is reached.

    Each round follows from the stored trials alone, so a resumed run goes on exactly where it stopped.
    """

    def __init__(self, db: Database, run: Run, lease: Lease) -> None:
        self.is_done = False
        """Whether it has found that no more reruns are called for."""
        self._db = db
        self._run = run
        self._lease = lease
        self._suites: dict[int, _Suite] = {}

    async def add_round(self) -> int:
        """Add the next reruns as pending, and return how many. There are none while any trial is still pending."""
        async with self._db.read() as tx:
            totals = await run_totals.get(tx, self._run)
            if any(item.unfinished for item in totals):
                return 0
            wanted: set[PlannedRerun] = set()
            room_in_run = MAX_TRIALS - await plans.last_number(tx, self._run)
            for candidate in self._run.settings.candidate_numbers(len(totals)):
                room = min(self._room(totals, candidate), room_in_run - len(wanted))
                wanted.update(await self._wanted_for(tx, candidate, room))
        if wanted:
            await self._add(sorted(wanted))
        self.is_done = not wanted
        return len(wanted)

    def _room(self, totals: list[Totals], candidate: int) -> int:
        """How many more trials a candidate's cap allows. The baseline's count too, also where candidates share them."""
        settings = self._run.settings
        cap = cap_of(settings, planned_trials=totals[BASELINE].total + totals[candidate].total)
        sides = 2 if settings.reruns_baseline else 1
        return cap - sides * totals[candidate].reruns.total

    async def _wanted_for(self, tx: Tx, candidate: int, room: int) -> list[PlannedRerun]:
        made = await reruns.load(tx, self._run, candidate)
        assert made is not None
        if candidate not in self._suites:
            self._suites[candidate] = await self._read_suite(tx, candidate, made)
        suite = self._suites[candidate]
        requests = await to_thread.run_sync(lambda: next_round(settle(suite.flips, made, suite_size=suite.size), room))
        return [rerun for request in requests for rerun in _reruns_for(request, candidate, made)]

    async def _read_suite(self, tx: Tx, candidate: int, made: Reruns) -> _Suite:
        baseline_results = await variant_results.load(tx, self._run, BASELINE)
        results = await variant_results.load(tx, self._run, candidate)
        flips = await to_thread.run_sync(find_flips, baseline_results, results, made.candidate)
        return _Suite(flips, size=len(results))

    async def _add(self, planned: list[PlannedRerun]) -> None:
        async with self._db.write(wait_s=math.inf) as tx:
            if not await run_owners.renew(tx, self._run, self._lease.owner, self._lease.deadline):
                raise LeaseLost
            await plans.add_reruns(tx, self._run, planned)
            totals = await run_totals.get(tx, self._run)
            for rerun in planned:
                totals[rerun.variant].reruns.add("pending", 1)
            await run_totals.put(tx, self._run, totals)


def _reruns_for(request: Request, candidate: int, made: Reruns) -> Iterator[PlannedRerun]:
    """The trials that meet a request. The baseline may already have its own, from another candidate's flip."""
    flip = request.result.flip
    done = request.result.times_rerun
    of_baseline = made.baseline.get(flip.row.id) if made.baseline else None
    done_by_baseline = len(of_baseline.trials) if of_baseline else 0
    for index in range(done, done + request.times):
        repetition = flip.next_repetition + index
        yield PlannedRerun(flip.row.position, repetition, candidate)
        if made.baseline is not None and index >= done_by_baseline:
            yield PlannedRerun(flip.row.position, repetition, BASELINE)
