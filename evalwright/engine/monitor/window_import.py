"""Bringing a window's run up to date with a batch of its traces."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message
from evalwright.core.monitors import MonitorRule, seen_key
from evalwright.core.notices import Notice
from evalwright.core.runs import MAX_VARIANTS, Totals
from evalwright.core.settings import DerivedSettings, Settings
from evalwright.core.transcript import Transcript
from evalwright.engine.imports.answers import read_answers
from evalwright.engine.imports.costs import add_usage
from evalwright.engine.imports.rows import RowBuilder
from evalwright.engine.imports.runs import imported_variant
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.engine.library.tests import TestSaver, ensure_suite
from evalwright.engine.monitor import remarks
from evalwright.engine.monitor.late_outcomes import count_late_outcomes, forget_means
from evalwright.engine.monitor.live_traces import LiveTrace
from evalwright.engine.plan.finalize import finalize_plan
from evalwright.formats.logs import exchanges
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage import definitions, links, plans, run_totals, runs, seen_records, transcripts, trial_results
from evalwright.storage.database import StoreError
from evalwright.storage.monitor import window_trials
from evalwright.storage.monitor.window_trials import WindowTrial
from evalwright.storage.monitor.windows import Window
from evalwright.storage.runs import NewRun, Run, Variant
from evalwright.storage.sqlite.transactions import Tx


class TraceRecord(NamedTuple):
    """A trace in the form in which it is stored."""

    test: TestSpec
    transcript: Transcript
    arm: str | None


def records_of(rule: MonitorRule, traces: Sequence[LiveTrace]) -> dict[str, TraceRecord]:
    """The records of the traces that are not left out, by their keys."""
    source = ImportSource("", rule.suite, mapping={}, graders=rule.graders, encoding=None)
    builder = RowBuilder(source, rule.suite, saved_twins=set(), for_run=True)
    masker = Masker()
    records = {}
    for trace in traces:
        if (exchange := trace.exchange) is None:
            continue
        try:
            add_usage(exchange)
            row = replace(builder.build(trace.id, exchange.fields), transcript=exchange.transcript)
            [answer] = read_answers([row])
        except Refusal as refusal:
            trace.leave_out_as_unreadable(refusal)
            continue
        transcript = masker.record(answer.transcript.with_reasoning_apart())
        records[trace.key] = TraceRecord(row.test, transcript, exchange.variant)
    return records


def new_run(rule: MonitorRule, window: Window, max_cost_usd: float | None) -> NewRun:
    share = "all" if rule.sample == 1 else f"a sample of {rule.sample * 100:g}%"
    return NewRun(
        "import",
        Settings(max_cost_usd=max_cost_usd, concurrency=rule.concurrency, monitor=rule.name),
        name=f"{rule.name} {remarks.iso_time(window.starts_at)}",
        note=f"Live traffic up to {remarks.iso_time(window.ends_at)}: {share} of the traces.",
        idempotency_key=window.key,
    )


async def try_import(tx: Tx, project: Project, rule: MonitorRule) -> list[Notice]:
    """Import a made-up trace, which refuses a rule that cannot work. Roll the transaction back afterwards."""
    importer = WindowImporter(tx, project, rule, run=None)
    example = _example()
    header = NewRun("import", Settings(max_cost_usd=rule.daily_budget_usd))
    run = await importer.store([example], records_of(rule, [example]), header)
    assert run is not None
    return run.warnings


class WindowImporter:
    """Stores one batch of a window's traces, in one transaction. Storing the same batch again changes nothing.

    Each trace is a test of its own, so a rate is over requests, however often the same question is asked.
    """

    def __init__(self, tx: Tx, project: Project, rule: MonitorRule, run: Run | None) -> None:
        """`run` is None until the window has had a trace to score."""
        self._tx = tx
        self._project = project
        self._rule = rule
        self._run = run
        self._freezer = GraderFreezer(tx, project, for_run=False)
        self._variants: list[Variant] = []
        self._totals: list[Totals] = []
        self._last_number = 0
        """No number is used twice, so the id of a trial that was removed never names another trace."""
        self._plan_warnings: list[Notice] = []
        self._needs_recount = False
        self._has_new_outcomes = False

    async def store(self, traces: Sequence[LiveTrace], records: dict[str, TraceRecord], header: NewRun) -> Run | None:
        """Add the new traces, and revise those that have changed. It may add remarks to them."""
        tx = self._tx
        # A fault in the rule must stop the import, and not be put down to each trace in turn.
        for example in records_of(self._rule, [_example()]).values():
            await self._check(example.test)
        agent = await imported_variant(tx, self._rule.agent, {})
        if self._run:
            self._variants = await runs.variants(tx, self._run)
            self._totals = await run_totals.get(tx, self._run)
            self._last_number = max(self._run.settings.window_last_trial, await plans.last_number(tx, self._run))
        known_variants = len(self._variants)

        new_traces, with_trials = await self._new_and_known(traces, agent)
        for trace, trial in with_trials:
            if record := await self._accepted(trace, records, agent):
                await self._revise(trial, record, agent)
            else:
                await self._remove(trial, trace, agent)
        added = {trace.key: record for trace in new_traces if (record := await self._accepted(trace, records, agent))}
        if self._run is None and not added:
            return None

        run = self._run or await runs.create(tx, header, [])
        await runs.add_variants(tx, run, self._variants[known_variants:], first_number=known_variants)
        await self._add(run, list(added.values()), agent)
        await seen_records.remember(tx, agent.agent_id, [seen_key(self._rule.name, key) for key in added])
        await run_totals.put(tx, run, self._totals)
        if self._run is None:
            await finalize_plan(tx, run, header.settings, warnings=self._plan_warnings, skipped=set())
        elif self._needs_recount:
            await trial_results.recount(tx, run)
        elif self._has_new_outcomes:
            await forget_means(tx, run)
        await self._count_batch(await runs.get(tx, run.ref), new_trials=len(added))
        return await runs.get(tx, run.ref)

    async def _count_batch(self, run: Run, new_trials: int) -> None:
        counts = DerivedSettings(
            window_batches=run.settings.window_batches + 1, window_last_trial=self._last_number + new_trials
        )
        await runs.set_settings(self._tx, run, run.settings.with_derived(counts))

    async def _new_and_known(
        self, traces: Sequence[LiveTrace], agent: Variant
    ) -> tuple[list[LiveTrace], list[tuple[LiveTrace, WindowTrial]]]:
        """The traces that are new, and those that have a trial in this run. The rest belong to earlier windows."""
        rule = self._rule
        by_seen_key = {seen_key(rule.name, trace.key): trace for trace in traces}
        seen = await seen_records.known(self._tx, agent.agent_id, list(by_seen_key))
        new_traces = [trace for key, trace in by_seen_key.items() if key not in seen]
        by_name = {f"{rule.suite}/{trace.id}": trace for key, trace in by_seen_key.items() if key in seen}
        tests = await definitions.by_names(self._tx, "test", by_name)
        by_test_id = {test.id: by_name[name] for name, test in tests.items()}
        trials = await window_trials.in_run(self._tx, self._run, list(by_test_id)) if self._run else {}
        late = {test_id: trace for test_id, trace in by_test_id.items() if test_id not in trials}
        keys_with_trials = {by_test_id[test_id].key for test_id in trials}
        for trace in by_name.values():
            if trace.key not in keys_with_trials:
                trace.leave_out("late_spans")
        await count_late_outcomes(self._tx, rule, late)
        return new_traces, [(by_test_id[test_id], trial) for test_id, trial in trials.items()]

    async def _accepted(self, trace: LiveTrace, records: dict[str, TraceRecord], agent: Variant) -> TraceRecord | None:
        """The trace's record, if the run can take it. An arm that is new gets its variant here."""
        record = records.get(trace.key)
        if record is None:
            return None
        try:
            await self._check(record.test)
        except StoreError:
            raise
        except Refusal as refusal:
            trace.leave_out_as_unreadable(refusal)
            return None
        arm = record.arm or agent.name
        if all(variant.name != arm for variant in self._variants):
            if len(self._variants) >= MAX_VARIANTS:
                trace.leave_out("too_many_arms")
                return None
            self._variants.append(replace(agent, name=arm))
            self._totals.append(Totals())
        return record

    def _variant_of(self, record: TraceRecord, agent: Variant) -> int:
        return [variant.name for variant in self._variants].index(record.arm or agent.name)

    async def _check(self, test: TestSpec) -> None:
        """Refuse what saving the test would refuse."""
        await self._freezer.fixture_store.normalise(test)
        await self._freezer.freeze(test)

    async def _save(self, tests: Sequence[TestSpec], freezer: GraderFreezer) -> list[tuple[definitions.Saved, str]]:
        saver = TestSaver(self._tx, freezer, await ensure_suite(self._tx, self._rule.suite))
        saved = await saver.save([(test.name, test) for test in tests])
        self._plan_warnings = saver.warnings()
        return saved

    async def _add(self, run: Run, records: Sequence[TraceRecord], agent: Variant) -> None:
        if not records:
            return
        tx = self._tx
        # The first batch freezes the graders for the whole window.
        frozen = await window_trials.grading(tx, run)
        freezer = self._freezer if frozen else GraderFreezer(tx, self._project, for_run=True)
        saved = await self._save([record.test for record in records], freezer)
        first_position = await window_trials.next_position(tx, run)
        first_number = self._last_number + 1
        transcript_ids = await transcripts.add(tx, [record.transcript for record in records])
        tests = []
        trials = []
        for index, (record, (test, grading)) in enumerate(zip(records, saved, strict=True)):
            position = first_position + index
            variant = self._variant_of(record, agent)
            tests.append(plans.PlannedTest(position, test.version_id, frozen or grading))
            trials.append(plans.RecordedTrial(first_number + index, position, 0, transcript_ids[index], None, variant))
            totals = self._totals[variant]
            totals.outcomes["pending"] = totals.count("pending") + 1
        await plans.add_tests(tx, run, tests)
        await plans.add_recorded(tx, run, trials)

    async def _revise(self, trial: WindowTrial, record: TraceRecord, agent: Variant) -> None:
        tx = self._tx
        variant = self._variant_of(record, agent)
        [version] = await definitions.by_version_ids(tx, [trial.version_id])
        version_id = trial.version_id
        if _without_graders(version.spec) != _without_graders(record.test.stored()):
            [(saved, _)] = await self._save([record.test], self._freezer)
            version_id = saved.version_id
        old = await transcripts.get(tx, trial.transcript_id)
        new = record.transcript
        is_same_trial = (variant, version_id) == (trial.variant, trial.version_id)
        if is_same_trial and _without_outcomes(old) == _without_outcomes(new):
            if old.imported != new.imported:
                await window_trials.set_outcomes(tx, trial, new)
                self._has_new_outcomes = True
            return
        await window_trials.revise(tx, trial, variant=variant, version_id=version_id, transcript=new)
        if trial.is_measured:
            self._totals[trial.variant].unmeasure(old)
        # The driver measures only a trial's first attempt.
        self._totals[variant].measure(new)
        self._needs_recount = True

    async def _remove(self, trial: WindowTrial, trace: LiveTrace, agent: Variant) -> None:
        """Remove the trial of a trace that has turned out to be one that is left out."""
        tx = self._tx
        assert self._run is not None
        if trial.is_measured:
            self._totals[trial.variant].unmeasure(await transcripts.get(tx, trial.transcript_id))
        await window_trials.remove(tx, self._run, trial)
        await links.remove(tx, (await ensure_suite(tx, self._rule.suite)).id, [trial.test_id])
        await seen_records.forget(tx, agent.agent_id, [seen_key(self._rule.name, trace.key)])
        self._needs_recount = True


def _without_graders(test: dict[str, object]) -> dict[str, object]:
    return test | {"graders": None}


def _without_outcomes(transcript: Transcript) -> str:
    return transcript.model_copy(update={"imported": None}).to_json()


def _example() -> LiveTrace:
    exchange = exchanges.exchange([{"role": "user", "content": "Hi"}], [Message(role="assistant", content="Hello")], [])
    exchange.fields["name"] = "any trace"
    return LiveTrace("example", "example", exchange)
