"""Storing the recorded trials of a file as a run."""

from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any

from anyio import to_thread

from evalwright.agents import ImportedAgent
from evalwright.core.errors import Refusal, located, some
from evalwright.core.runs import MAX_TRIALS
from evalwright.core.settings import DerivedSettings
from evalwright.core.spec import check_name
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.engine.imports.answers import ImportedAnswer, read_answers
from evalwright.engine.imports.costs import add_usage
from evalwright.engine.imports.log_tests import LogTests
from evalwright.engine.imports.record_selection import RecordSelection, take_keyed
from evalwright.engine.imports.rows import ImportRow, RowBuilder
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.imports.tests import Importer
from evalwright.engine.library.fixtures import as_recording
from evalwright.engine.plan.finalize import finalize_plan
from evalwright.formats.logs.detect import RunLog
from evalwright.formats.logs.exchanges import Exchange, LogEntry
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.models.costs import price_call
from evalwright.storage import definitions, plans, runs, seen_records, transcripts
from evalwright.storage.definitions import Draft
from evalwright.storage.runs import NewRun, Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_CONFLICTS_SHOWN = 2


async def imported_variant(tx: Tx, selector: str, levels: dict[str, Any]) -> Variant:
    """The variant that an import's trials belong to. An agent that is not saved yet gets a placeholder.

    Nothing says which version wrote the file, so none is claimed unless the selector names one.
    """
    selector = await definitions.unpinned(tx, selector)
    name, version = definitions.split_selector(selector)
    if version is None and await definitions.find(tx, "agent", name) is None:
        await definitions.save(tx, "agent", [Draft(check_name(name), ImportedAgent.example)])
    agent = await definitions.get(tx, "agent", selector)
    return Variant(agent.name, agent_id=agent.id, agent_name=agent.name, agent_version=version, levels=levels)


class RunImporter(Importer):
    """Imports a log, or a folder of logs, as a run whose trials are left pending for the graders."""

    # Both are set by `_open_log_suite`, when the first record is taken, so that an empty import creates no suite.
    _tests: LogTests
    _builder: RowBuilder

    def __init__(self, tx: Tx, project: Project, source: ImportSource) -> None:
        super().__init__(tx, project, source)
        self._masker = Masker()
        self._record_notes: Counter[str] = Counter()
        self._variants: dict[str | None, int] = {}

    async def import_run(self, new_run: NewRun, agent: str, levels: dict[str, Any]) -> Run:
        """Store the record that the source gives in place of a file."""
        variant = await imported_variant(self._tx, agent, levels)
        run = await self._store(new_run, variant, self._given_batch())
        assert run is not None
        return run

    async def import_log(
        self, new_run: NewRun, agent: str, levels: dict[str, Any], selection: RecordSelection
    ) -> Run | None:
        """Store the selected records of the source's file or folder. None means that no record was taken."""
        variant = await imported_variant(self._tx, agent, levels)
        async with aclosing(self._selected_batches(variant.agent_id, selection)) as batches:
            return await self._store(new_run, variant, batches)

    async def _open_log_suite(self) -> None:
        saver, self._builder = await self._open_suite(for_run=True)
        self._tests = LogTests(saver, replay=self._source.replay)

    async def _given_batch(self) -> AsyncGenerator[list[ImportRow], None]:
        await self._open_log_suite()
        yield [self._given_row(self._builder)]

    async def _selected_batches(
        self, agent_id: int, selection: RecordSelection
    ) -> AsyncGenerator[list[ImportRow], None]:
        source = self._source
        log = RunLog(
            self._project,
            self._path,
            source.mapping,
            encoding=source.encoding,
            sheet=source.sheet,
            header=source.header,
            list_path=source.records,
            format_name=source.log_format,
            price=price_call,
        )
        live = selection.only_new or selection.sample is not None
        occurrences: Counter[str] = Counter()
        is_suite_open = False
        with closing(log.entries(live=live, growing=selection.only_new)) as entries:
            while batch := await self._in_thread(take_keyed, entries, occurrences):
                seen_before = await seen_records.remember(self._tx, agent_id, list(batch))
                chosen = selection.choose(batch, seen_before)
                if not chosen:
                    continue
                if not is_suite_open:
                    await self._open_log_suite()
                    is_suite_open = True
                yield await to_thread.run_sync(self._convert, chosen)

        self.warnings += log.finish(partial=selection.taken < selection.read)
        for note, records in self._record_notes.items():
            self._warn("record_note", f"In {count(records, 'record')}, {note}.")
        if is_suite_open and self._builder.twins:
            twins = some(self._builder.twins)
            self._warn(
                "same_input", f"Records with the same input but another expected became tests of their own: {twins}."
            )
        if is_suite_open and self._builder.namesakes:
            namesakes = some(self._builder.namesakes)
            self._warn(
                "same_name", f"Records with the same name but another input became tests of their own: {namesakes}."
            )
        unseen = selection.read - selection.already_seen
        if 0 < selection.taken < unseen:
            self._warn("sampled", f"A sample: {selection.taken:,} of {unseen:,} records.")

    def _convert(self, entries: list[LogEntry]) -> list[ImportRow]:
        rows = []
        for entry in entries:
            with located(entry.where):
                rows.append(self._row(entry.where, entry.read()))
        return rows

    def _row(self, where: str, exchange: Exchange) -> ImportRow:
        if exchange.transcript:
            add_usage(exchange)
        row = self._builder.build(where, exchange.fields)
        self._record_notes.update(exchange.notes)
        return replace(row, transcript=exchange.transcript, variant=exchange.variant)

    async def _store(
        self, new_run: NewRun, variant: Variant, batches: AsyncGenerator[list[ImportRow], None]
    ) -> Run | None:
        """Write the rows as a run. Without any, no run is made."""
        run = None
        trials = 0
        repetitions = 0
        any_unlabelled = False
        with located(self._source.path):
            async for batch in batches:
                if run is None:
                    run = await runs.create(self._tx, new_run, [])
                variants = await self._variant_numbers(run, variant, batch)
                answers = await to_thread.run_sync(read_answers, batch)
                if self._source.replay:
                    await to_thread.run_sync(self._give_recordings, batch, answers)
                new_tests = await self._tests.save([row for row in batch if row.first])
                await plans.add_tests(self._tx, run, new_tests)
                self._tests.note_tool_calls(answer.position for answer in answers if answer.transcript.tool_calls)
                await self._add_trials(run, answers, variants, first_number=trials + 1)
                trials += len(batch)
                repetitions = max(repetitions, max(len(row.seen.repetitions[row.variant]) for row in batch))
                any_unlabelled |= any(answer.passed is None and not answer.transcript.fault for answer in answers)
                if trials > MAX_TRIALS:
                    raise Refusal(f"a run can have at most {MAX_TRIALS:,} trials. Take a share of them with sample.")
        if run is not None:
            await self._finalize(run, new_run, repetitions, any_unlabelled=any_unlabelled)
        return run

    async def _variant_numbers(self, run: Run, variant: Variant, rows: list[ImportRow]) -> list[int]:
        """The number of each row's variant. Those that are new are added to the run, as copies of `variant`."""
        for row in rows:
            if row.variant not in self._variants:
                number = len(self._variants)
                self._variants[row.variant] = number
                named = replace(variant, name=row.variant or variant.name)
                await runs.add_variants(self._tx, run, [named], first_number=number)
        return [self._variants[row.variant] for row in rows]

    def _give_recordings(self, rows: list[ImportRow], answers: list[ImportedAnswer]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            if row.first:
                row.test.recording = row.test.recording or as_recording(self._stored_form(answer.transcript))
                row.test.replay = True

    def _stored_form(self, transcript: Transcript) -> Transcript:
        return self._masker.record(transcript.with_reasoning_apart())

    async def _add_trials(
        self, run: Run, answers: list[ImportedAnswer], variants: list[int], first_number: int
    ) -> None:
        masked = [self._stored_form(answer.transcript) for answer in answers]
        transcript_ids = await transcripts.add(self._tx, masked)
        parts = zip(answers, transcript_ids, variants, strict=True)
        trials = (
            plans.RecordedTrial(
                number=number,
                position=answer.position,
                repetition=answer.repetition,
                transcript_id=transcript_id,
                imported_pass=answer.passed,
                variant=variant,
            )
            for number, (answer, transcript_id, variant) in enumerate(parts, first_number)
        )
        await plans.add_recorded(self._tx, run, trials)

    async def _finalize(self, run: Run, new_run: NewRun, repetitions: int, *, any_unlabelled: bool) -> None:
        if conflicts := self._builder.conflicts:
            self._warn(
                "records_conflict",
                f"{count(len(conflicts), 'record')} differ from the first of their name, which defines "
                f"the test: {some(conflicts, _CONFLICTS_SHOWN)}.",
            )
        self.warnings += self._tests.warnings()
        settings = new_run.settings.model_copy(update={"repetitions": repetitions})
        settings = settings.with_derived(DerivedSettings(graders_replaced=bool(self._tests.graders_replaced)))
        # A record's own verdict grades it, so tests without graders matter only if some record has none.
        warnings = self.warnings + self._tests.saver.warnings(ungraded=any_unlabelled)
        await finalize_plan(self._tx, run, settings, warnings=warnings, skipped=set())
