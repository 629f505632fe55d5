"""The routes that show results: the list of runs, an agent's trend, a run or a comparison, and a trial.

Each figure comes from an operation, or from the code that builds the report.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio
from pydantic import Field

from evalwright.core.runs import split_trial_id
from evalwright.core.spec import Spec
from evalwright.engine.exports.reader import ExportScope
from evalwright.engine.plan.selection import pick_variants
from evalwright.storage import definitions, held_out, trials
from evalwright.storage.runs import Run
from evalwright.tools.files.pages import rows
from evalwright.tools.files.pages.results import Results
from evalwright.tools.operation import Call
from evalwright.tools.run.get_run import read_run
from evalwright.tools.run.list_runs import list_runs
from evalwright.tools.run.reply.schema import GetRun
from evalwright.web import counterparts, shown_trials
from evalwright.web.details import Details, read_details, version_of
from evalwright.web.labelled_trials import judges_of, read_trial
from evalwright.web.search import RunSearch, Scanner
from evalwright.web.seen_verdicts import SeenVerdicts
from evalwright.web.trial_table import TableFilter, TrialTable

MAX_ROWS = 200
_TREND_POINTS = 100
# How many runs or comparisons are kept ready, for the tabs that a person has open.
_KEPT = 4
_Kept = TypeVar("_Kept")


class OfAgent(Spec):
    agent: str | None = None
    cursor: str | None = None


class OneTrial(Spec):
    trial_id: str


class OfResults(Spec):
    run: str = Field(description="RUN_ID or RUN_ID/VARIANT.")
    baseline: str | None = Field(None, description="Default: the run's own.")


class OfTable(OfResults):
    filter: TableFilter = Field(default_factory=lambda: TableFilter.parse({}))
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(20, ge=0, le=MAX_ROWS)


class OfCounterpart(OfResults):
    trial_id: str


@dataclass
class _DetailsSlot:
    """Holds the details of some results, which are worked out once however many requests wait for them."""

    value: Details | None = None
    lock: anyio.Lock = field(default_factory=anyio.Lock)


@dataclass
class _OpenResults:
    """The results that a page was last given. Its lists and filters go by the same ones."""

    results: Results | None = None
    held_out: str = ""
    """Which tests were held out when they were read."""
    slot: _DetailsSlot = field(default_factory=_DetailsSlot)
    read_lock: anyio.Lock = field(default_factory=anyio.Lock)


class ResultsReader:
    """One person's reading of results. Each public method answers one call of the page."""

    def __init__(self, call: Call, seen: SeenVerdicts) -> None:
        self._call = call
        self._db = call.lab.db
        self._seen = seen
        self._open: dict[Hashable, _OpenResults] = {}
        self._slots: dict[Hashable, _DetailsSlot] = {}
        self._searches: dict[Hashable, RunSearch] = {}
        self._scanner = Scanner()

    async def home(self, args: OfAgent) -> dict[str, Any]:
        """A page of list_runs, with the agents to choose from, and for each run what a comparison needs."""
        listed = await list_runs.invoke(self._call, args.stored())
        async with self._db.read() as tx:
            for item in listed["items"]:
                run, variants, numbers = await pick_variants(tx, item["run_id"])
                item["sequence"] = run.id
                item["agent"] = variants[numbers[0]].agent_name
                item["selectors"] = [run.selector(variants, number) for number in numbers]
            return listed | {"agents": await definitions.names(tx, "agent")}

    async def trend(self, args: OfAgent) -> dict[str, Any]:
        """list_runs' trend of an agent. One that has only imported runs gets the trend of those."""
        arguments = args.stored() | {"trend": True, "limit": _TREND_POINTS}
        trend = await list_runs.invoke(self._call, arguments)
        if not trend["items"] and trend.get("left_out", {}).get("imports"):
            return await list_runs.invoke(self._call, arguments | {"type": "import"})
        return trend

    async def status(self, args: OfResults) -> dict[str, Any]:
        """get_run's reply without rows, which takes the same time for a run of any size."""
        await self._call.lab.mark_dead_runs()
        async with self._db.read() as tx:
            run, _, _ = await pick_variants(tx, args.run)
        reply = await read_run(self._call, GetRun(run_id=run.ref), rows=False)
        return reply.dump()

    async def locate(self, args: OneTrial) -> dict[str, Any]:
        """The run that a trial is of."""
        async with self._db.read() as tx:
            run, _ = await trials.get(tx, args.trial_id)
        return {"run_id": run.ref}

    async def overview(self, args: OfResults) -> dict[str, Any]:
        await self._call.lab.mark_dead_runs()
        self._open.pop((args.run, args.baseline), None)
        results, _ = await self._results(args)
        has_judges = any(map(judges_of, _runs_of(results)))
        return await results.overview(self._call) | {"has_judges": has_judges}

    async def details(self, args: OfResults) -> dict[str, Any]:
        results, opened = await self._results(args)
        return (await self._details(args, results, opened.slot)).view

    async def table(self, args: OfTable) -> dict[str, Any]:
        """A page of the trials that match."""
        results, opened = await self._results(args)
        wanted = args.filter
        known = await self._details(args, results, opened.slot) if wanted.cluster else opened.slot.value
        clusters = known.cluster_of if known else {}
        table = TrialTable(results, wanted, cluster_of=clusters.get)
        if wanted.cluster:
            table.in_cluster = [trial for trial, cluster in clusters.items() if cluster == wanted.cluster]
        if wanted.search:
            for run in _runs_of(results):
                table.found[run.id] = await self._search(run).find(wanted.search)
        async with self._db.read() as tx:
            page, total = await table.page(tx, args.offset, args.limit)
        if wanted.search:
            await self._add_matches(results, page, wanted.search)
        else:
            self._scanner.start_processes(total)
        return {"rows": page, "total": total}

    async def card(self, args: OneTrial) -> dict[str, Any]:
        """A trial with its verdict. The person's later labels of it are therefore not blind."""
        async with self._db.read() as tx:
            card = await rows.read_card(tx, args.trial_id)
            _, exported = await read_trial(tx, args.trial_id)
        await self._seen.note(exported)
        return card

    async def shown(self, args: shown_trials.Shown) -> dict[str, Any]:
        """Record that the outcomes of these trials or tests have been on the screen, which gives verdicts away too."""
        async with self._db.read() as tx:
            async for exported in shown_trials.read(tx, args):
                await self._seen.add(tx, exported)
        await self._seen.save()
        return {}

    async def counterpart(self, args: OfCounterpart) -> dict[str, Any]:
        results, _ = await self._results(args)
        async with self._db.read() as tx:
            return {"counterpart": await counterparts.find(tx, results, args.trial_id)}

    async def _results(self, args: OfResults) -> tuple[Results, _OpenResults]:
        key = (args.run, args.baseline)
        async with self._db.read() as tx:
            held_out_now = await held_out.fingerprint(tx)
            run, variants, numbers = await pick_variants(tx, args.run)
        if key in self._open and self._open[key].held_out != held_out_now:
            del self._open[key]
        opened = _most_recent(self._open, key, lambda: _OpenResults(held_out=held_out_now))
        async with opened.read_lock:
            if opened.results is None:
                opened.results = await Results.read(self._call, ExportScope(run, variants, numbers), args.baseline)
                async with self._db.read() as tx:
                    version = await version_of(tx, opened.results)
                if version is not None:
                    opened.slot = _most_recent(self._slots, (key, held_out_now, version), _DetailsSlot)
        return opened.results, opened

    async def _details(self, args: OfResults, results: Results, slot: _DetailsSlot) -> Details:
        async with slot.lock:
            if slot.value is None:
                slot.value = await read_details(self._call, results, run=args.run, baseline=args.baseline)
        return slot.value

    def _search(self, run: Run) -> RunSearch:
        return _most_recent(self._searches, run.ref, lambda: RunSearch(self._db, run, self._scanner))

    async def _add_matches(self, results: Results, page: list[dict[str, Any]], text: str) -> None:
        for run in _runs_of(results):
            of_run = [row for row in page if results.columns[row["column"]].run.id == run.id]
            by_number = {parts[1]: row for row in of_run if (parts := split_trial_id(row["id"]))}
            for number, excerpt in (await self._search(run).excerpts(text, list(by_number))).items():
                by_number[number]["match"] = excerpt


def _runs_of(results: Results) -> list[Run]:
    return list({column.run.id: column.run for column in results.columns}.values())


def _most_recent(kept: dict[Hashable, _Kept], key: Hashable, make: Callable[[], _Kept]) -> _Kept:
    """The item under this key, which is made if it is missing. Those that were used longest ago make room for it."""
    kept[key] = kept.pop(key) if key in kept else make()
    for old_key in list(kept)[:-_KEPT]:
        del kept[old_key]
    return kept[key]
