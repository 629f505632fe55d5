"""Storing the traces of a closed window as an imported run."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import UTC, datetime

from anyio import to_thread

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message
from evalwright.core.monitors import MonitorRule, seen_key
from evalwright.core.notices import Notice
from evalwright.core.settings import Settings
from evalwright.core.text import count
from evalwright.engine.imports.runs import RunImporter, imported_variant
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.engine.monitor import intake
from evalwright.engine.monitor.live_traces import MAX_WINDOW_TRACES, LiveTraces
from evalwright.formats import mapping
from evalwright.formats.logs import exchanges
from evalwright.formats.logs.exchanges import Exchange
from evalwright.host.project import Project
from evalwright.storage import seen_records
from evalwright.storage.database import Database, StoreError
from evalwright.storage.monitor import spool
from evalwright.storage.monitor.spool import SpooledTrace, Window
from evalwright.storage.runs import NewRun, Run
from evalwright.storage.sqlite.transactions import Tx

log = logging.getLogger(__name__)


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class WindowImporter:
    """Imports one window of a rule, in one transaction. It holds only a page of traces at a time.

    Each trace is a test of its own, so a rate is over requests, however often the same question is asked.
    """

    def __init__(self, tx: Tx, project: Project, rule: MonitorRule) -> None:
        self._tx = tx
        self._rule = rule
        source = ImportSource("", rule.suite, mapping={}, graders=rule.graders, encoding=None, is_file=False)
        self._importer = RunImporter(tx, project, source)
        self._freezer = GraderFreezer(tx, project, for_run=False)
        self._traces = LiveTraces(rule)

    @property
    def warnings(self) -> list[Notice]:
        return self._importer.warnings

    async def rehearse(self) -> Run:
        """Import a made-up trace, which refuses a rule that cannot work. The transaction is to be rolled back."""

        async def batches() -> AsyncGenerator[list[Exchange], None]:
            yield [_example()]

        settings = Settings(max_cost_usd=self._rule.daily_budget_usd)
        run = await self._importer.import_exchanges(NewRun("import", settings), self._rule.agent, batches())
        assert run is not None
        return run

    async def store(self, spool_db: Database, window: Window, budget_usd: float | None) -> Run | None:
        """Store the window as a run. None means that it has no trace to score."""
        rule = self._rule
        # A fault in the rule must stop the import, and not be put down to each trace in turn.
        await self._check_test(_example())
        # The traces are in a random order, so those that a budget lets through are a sample too.
        settings = Settings(max_cost_usd=budget_usd, concurrency=rule.concurrency, shuffled=True, monitor=rule.name)
        share = "all" if rule.sample == 1 else f"a sample of {rule.sample * 100:g}%"
        header = NewRun(
            "import",
            settings,
            name=f"{rule.name} {iso_time(window.starts_at)}",
            note=f"Live traffic up to {iso_time(window.ends_at)}: {share} of the traces.",
            idempotency_key=window.key,
        )
        return await self._importer.import_exchanges(header, rule.agent, self._batches(spool_db, window))

    async def _batches(self, spool_db: Database, window: Window) -> AsyncGenerator[list[Exchange], None]:
        """The window's traces that are to be scored. The store remembers each, so that no later window takes it."""
        agent_id = (await imported_variant(self._tx, self._rule.agent, {})).agent_id
        room = MAX_WINDOW_TRACES
        async for whole_page in _pages(spool_db, window):
            page = whole_page[:room]
            self._traces.note("window_full", len(whole_page) - len(page))
            by_key = {seen_key(self._rule.name, trace.key): trace for trace in page}
            for key in await seen_records.known(self._tx, agent_id, list(by_key)):
                self._traces.note("late_spans")
                del by_key[key]
            read = await to_thread.run_sync(self._read, by_key)
            taken = {key: exchange for key, exchange in read.items() if await self._makes_a_test(exchange)}
            await seen_records.remember(self._tx, agent_id, list(taken))
            room -= len(taken)
            if taken:
                yield list(taken.values())
        self._importer.warnings += self._traces.warnings()
        if window.ends_at - window.starts_at < self._rule.window_s:
            text = "The spool was nearly full, so this window was closed early. The rest of it will be another run."
            self._importer.warnings.append(Notice("closed_early", text))
        if window.refused:
            requests = count(window.refused, "request")
            text = f"The monitor turned away {requests} in this window. What was not sent again is missing from it."
            self._importer.warnings.append(Notice("requests_refused", text))

    def _read(self, by_key: dict[str, SpooledTrace]) -> dict[str, Exchange]:
        read = {}
        for key, spooled in by_key.items():
            if not spooled.bodies:
                self._traces.note("oversized_traces")
                continue
            trace = intake.joined(spooled.bodies)
            try:
                if exchange := self._traces.read(trace):
                    read[key] = exchange
            except Exception as error:
                # One odd trace must not hold up its window, and with it all later ones.
                if not isinstance(error, Refusal):
                    log.exception("Could not read the trace %s", trace.id)
                self._traces.note_unreadable(trace.id, error)
        return read

    async def _makes_a_test(self, exchange: Exchange) -> bool:
        try:
            await self._check_test(exchange)
        except StoreError:
            raise
        except Refusal as refusal:
            self._traces.note_unreadable(exchange.fields["name"], refusal)
            return False
        return True

    async def _check_test(self, exchange: Exchange) -> None:
        """Refuse what saving the exchange's test would refuse."""
        test = TestSpec.parse(mapping.test_fields(exchange.fields) | {"graders": self._rule.graders})
        await self._freezer.fixture_store.normalise(test)
        await self._freezer.freeze(test)


async def _pages(spool_db: Database, window: Window) -> AsyncIterator[list[SpooledTrace]]:
    last_key = ""
    while True:
        async with spool_db.read() as tx:
            page = await spool.traces_after(tx, window, last_key)
        if not page:
            return
        yield page
        last_key = page[-1].key


def _example() -> Exchange:
    example = exchanges.exchange([{"role": "user", "content": "Hi"}], [Message(role="assistant", content="Hello")], [])
    example.fields["name"] = "any trace"
    return example
