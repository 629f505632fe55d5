"""Reading a jsonl export back as an ended run. Nothing is called or graded again."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from anyio import to_thread

from evalwright.core.archived import ArchivedTrial, VariantFacts
from evalwright.core.errors import located
from evalwright.core.monitors import no_longer_open
from evalwright.core.notices import Notice, collect_warnings, stored_notice, stored_notices
from evalwright.core.runs import ACTIVE, MAX_TRIALS, Totals
from evalwright.core.settings import DerivedSettings, Settings
from evalwright.core.transcript import Transcript
from evalwright.engine.execute import final_stats, stop_reasons
from evalwright.engine.execute.stop_reasons import Ending
from evalwright.engine.imports.archive_corrections import ArchiveCorrections
from evalwright.engine.imports.archive_survey import ArchiveLine, Survey, read_lines, survey_lines
from evalwright.engine.imports.archive_tests import ArchiveTests
from evalwright.engine.imports.runs import imported_variant
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.library.frozen_graders import Grading
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage import (
    archives,
    blobs,
    definitions,
    events,
    plans,
    run_owners,
    run_totals,
    runs,
    transcripts,
    trial_results,
)
from evalwright.storage.archives import RestoredTrial
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.runs import NewRun, Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_PAGE = 200


class _Renumbering:
    """The new number of each trial, test and variant, by its exported one. A filtered export leaves gaps to close."""

    def __init__(self, survey: Survey) -> None:
        self.trials = _ranks(survey.trial_numbers, start=1)
        self.positions = _ranks(survey.test_names)
        self.variants = _ranks(survey.variants)

    def place(self, archived: ArchivedTrial, transcript_id: int | None) -> RestoredTrial:
        origin = archived.origin
        return RestoredTrial(
            archived,
            number=self.trials[origin.number],
            variant=self.variants[origin.variant.number],
            position=self.positions[origin.position],
            transcript_id=transcript_id,
        )


class ArchiveImporter:
    """Imports one jsonl export. It reads the file twice: to survey it, and then to store it a page at a time."""

    def __init__(self, tx: Tx, project: Project, source: ImportSource) -> None:
        self._tx = tx
        self._source = source
        self._path = project.file(source.path)
        self._masker = Masker()
        self._tests = ArchiveTests(tx, project, source.suite)
        self._corrections = ArchiveCorrections(tx, self._masker)
        # For each test stored so far, by its exported position.
        self._correction_keys: dict[int, CorrectionKeys] = {}
        # This store's id of each transcript, by its exported id.
        self._transcript_ids: dict[int, int] = {}
        self.warnings: list[Notice] = []
        self.read = 0
        """How many trials the file has."""

    async def restore(self, new_run: NewRun, agent: str, levels: dict[str, Any]) -> Run:
        """Store the export as a new run that has ended. Of `new_run`, only the name and the note are used."""
        with located(self._source.path):
            with collect_warnings() as file_warnings:
                survey = await to_thread.run_sync(survey_lines, self._lines())
            self.warnings += file_warnings
            self.read = len(survey.trial_numbers)
            facts = survey.first.origin.run
            settings = survey.settings()
            if await runs.find(self._tx, survey.first.run_id):
                # As a second window of its rule, the copy would count the same traces again.
                settings = settings.with_derived(DerivedSettings(monitor=None))
            variants = await self._variants(survey, settings, agent, levels)
            new_run = NewRun("import", settings, name=new_run.name or facts.name, note=new_run.note or facts.note)
            run = await runs.create(self._tx, new_run, variants)
            totals = await self._add_trials(run, survey)
        await self._corrections.save(run, exported_up_to=facts.settings.corrections_up_to)
        run = await self._finish_plan(run, survey, settings)
        await self._store_totals(run, totals)
        await self._end(run, survey.first)
        return await runs.get(self._tx, run.ref)

    def _lines(self) -> Generator[ArchiveLine, None, None]:
        return read_lines(self._path, self._source.encoding)

    async def _variants(self, survey: Survey, settings: Settings, agent: str, levels: dict[str, Any]) -> list[Variant]:
        """The new run's variants. `agent` stands for the candidates' agent, if they share one. Others keep theirs."""
        first_trials = [archived for _, archived in sorted(survey.variants.items())]
        candidate_agents = {archived.origin.variant.agent for archived in settings.candidates(first_trials)}
        variants = []
        for number, archived in enumerate(first_trials):
            facts = archived.origin.variant
            is_candidate = not settings.is_baseline(number)
            selector = agent if candidate_agents == {facts.agent} else facts.agent
            local = await imported_variant(self._tx, selector, levels={})
            version = local.agent_version if is_candidate else None
            if version is None:
                version = await self._equal_version(local.agent_id, facts)
            is_named_after_agent = len(first_trials) == 1 and archived.variant == facts.agent
            variants.append(
                Variant(
                    name=local.name if is_named_after_agent else archived.variant,
                    agent_id=local.agent_id,
                    agent_name=local.agent_name,
                    agent_version=version,
                    levels=archived.levels | (levels if is_candidate else {}),
                )
            )
        return variants

    async def _equal_version(self, agent_id: int, facts: VariantFacts) -> int | None:
        """This store's version of the agent that has the exported one's hash, and if possible its number too."""
        if not facts.version:
            return None
        history = await definitions.history(self._tx, agent_id, MAX_TRIALS)
        equal = [item.version for item in history if item.hash == facts.agent_hash]
        if facts.version in equal:
            return facts.version
        return equal[0] if equal else None

    async def _add_trials(self, run: Run, survey: Survey) -> list[Totals]:
        """Store the file's tests, transcripts and trials, and return what each variant spent."""
        renumbering = _Renumbering(survey)
        totals = [Totals() for _ in survey.variants]
        same_store = await runs.find(self._tx, survey.first.run_id) is not None
        await events.add(self._tx, run.id, [events.NewEvent("run_started")])
        with closing(self._lines()) as lines:
            while page := await to_thread.run_sync(_take_page, lines):
                for trial in await self._add_page(run, page, renumbering, same_store=same_store):
                    _add_spending(totals[trial.variant], trial.line)
                    await self._corrections.collect(trial, self._correction_keys[trial.line.origin.position])
        for number, archived in survey.variants.items():
            # The exported totals can hold spending that no line shows, so a complete variant takes those.
            facts = archived.origin.variant
            if survey.trials_per_variant[number] == facts.trials:
                totals[renumbering.variants[number]] = facts.spending
        return totals

    async def _add_page(
        self, run: Run, page: list[ArchiveLine], renumbering: _Renumbering, *, same_store: bool
    ) -> list[RestoredTrial]:
        await self._add_tests(run, page, renumbering.positions)
        trials = [line.archived for line in page]
        transcript_ids = await self._add_transcripts(trials, same_store=same_store)
        restored = [
            renumbering.place(archived, transcript_id)
            for archived, transcript_id in zip(trials, transcript_ids, strict=True)
        ]
        await archives.add_trials(self._tx, run, restored)
        endings = [_ending_event(trial) for trial in restored if trial.line.outcome != "pending"]
        await events.add(self._tx, run.id, endings)
        return restored

    async def _add_tests(self, run: Run, page: list[ArchiveLine], positions: dict[int, int]) -> None:
        """Add to the run those of the page's tests that no earlier page had."""
        by_position = {line.archived.origin.position: line for line in page}
        new_lines = [line for position, line in by_position.items() if position not in self._correction_keys]
        versions = await self._tests.versions(new_lines)
        planned = []
        gradings = {}
        for (where, archived), version in zip(new_lines, versions, strict=True):
            content = Grading.dump(archived.origin.graders)
            with located(f"{where}: origin.graders"):
                key = Grading.load(content).key
            gradings[key] = content
            planned.append(plans.PlannedTest(positions[archived.origin.position], version.version_id, key))
            self._correction_keys[archived.origin.position] = CorrectionKeys.of(version)
        await blobs.put(self._tx, gradings)
        await plans.add_tests(self._tx, run, planned)

    async def _add_transcripts(self, trials: list[ArchivedTrial], *, same_store: bool) -> list[int | None]:
        """Store the trials' transcripts, and return their ids.

        The store that made a transcript shares it, so that it does not count as a second answer.
        """
        new_ids = self._transcript_ids
        # A trial without a transcript id gets a negative one, which no other can have.
        old_ids = [archived.origin.transcript_id or -archived.origin.number for archived in trials]
        stored = await transcripts.get_many(self._tx, old_ids) if same_store else {}
        to_add: dict[int, Transcript] = {}
        for archived, old_id in zip(trials, old_ids, strict=True):
            if archived.transcript is None:
                continue
            if stored.get(old_id) == archived.transcript:
                new_ids[old_id] = old_id
            elif old_id not in new_ids:
                to_add[old_id] = self._masker.record(archived.transcript)
        added_ids = await transcripts.add(self._tx, list(to_add.values()))
        new_ids.update(zip(to_add, added_ids, strict=True))
        return [
            new_ids[old_id] if archived.transcript else None for archived, old_id in zip(trials, old_ids, strict=True)
        ]

    async def _finish_plan(self, run: Run, survey: Survey, settings: Settings) -> Run:
        """Store the run's settings and warnings, and return it as it is then."""
        derived = DerivedSettings(
            clusters=await plans.count_clusters(self._tx, run), corrections_up_to=self._corrections.applied_up_to
        )
        in_full = sum(archived.origin.variant.trials for archived in survey.variants.values())
        in_file = survey.trials_per_variant.total()
        if in_file < in_full:
            text = (
                f"The file has {in_file:,} of the {in_full:,} trials of {survey.first.run_id}, so the figures are "
                "of that part. An export leaves held-out tests out unless it is asked for them."
            )
            self.warnings.append(Notice("partial_export", text))
        facts = survey.first.origin.run
        warnings = self.warnings + self._tests.warnings() + stored_notices(facts.warnings, facts.warning_codes)
        await runs.finish_plan(self._tx, run, settings.with_derived(derived), no_longer_open(warnings))
        return await runs.get(self._tx, run.ref)

    async def _store_totals(self, run: Run, spending: list[Totals]) -> None:
        """Store what each variant spent, with the counts and the final figures that follow from its trials."""
        await run_totals.put(self._tx, run, spending)
        totals = await trial_results.recount(self._tx, run)
        stats = await final_stats.compute(self._tx, run, len(spending))
        for variant_totals, final in zip(totals, stats, strict=True):
            variant_totals.final = final
        await run_totals.put(self._tx, run, totals)

    async def _end(self, run: Run, archived: ArchivedTrial) -> None:
        """End the run as the exported one ended. One that was still going counts as cancelled."""
        facts = archived.origin.run
        if facts.status in ACTIVE:
            ending = Ending("cancelled", stop_reasons.exported_while_active(archived.run_id))
        elif facts.stop_reason is None:
            ending = Ending(facts.status)
        else:
            ending = Ending(facts.status, stored_notice(facts.stop_reason, facts.stop_code))
        await run_owners.end(self._tx, run, owner=None, status=ending.status, reason=ending.reason)


def _take_page(lines: Iterator[ArchiveLine]) -> list[ArchiveLine]:
    # This is the second reading of the file, and the first gave the same warnings.
    with collect_warnings():
        return list(itertools.islice(lines, _PAGE))


def _ranks(values: Iterable[int], start: int = 0) -> dict[int, int]:
    return {value: rank for rank, value in enumerate(sorted(values), start)}


def _ending_event(trial: RestoredTrial) -> events.NewEvent:
    archived = trial.line
    return events.NewEvent(archived.outcome, archived.reason, trial=trial.number, transcript_id=trial.transcript_id)


def _add_spending(totals: Totals, archived: ArchivedTrial) -> None:
    if archived.transcript is not None and archived.measured:
        measured = totals.reruns if archived.rerun else totals
        measured.measure(archived.transcript)
        if not archived.origin.reused:
            totals.paid_usd += archived.transcript.spent_usd
    for score in archived.scores:
        if score.usage:
            totals.judge_usage.add(score.usage)
            totals.paid_usd += score.usage.known_cost_usd
