"""Storing the tests and recorded trials of a file."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anyio import to_thread

from evalwright.agents import ImportedAgent
from evalwright.core.cases import SCENE_FIELDS, TestSpec, grading_hash, input_hash
from evalwright.core.errors import Refusal, located, some
from evalwright.core.jsontext import digest
from evalwright.core.runs import MAX_TRIALS
from evalwright.core.spec import check_name
from evalwright.core.text import count, quote
from evalwright.core.transcript import Transcript
from evalwright.engine.catalog import BATCH, TestSaver, ensure_suite
from evalwright.engine.grading import GraderFreezer, normalised
from evalwright.engine.sealing import seal
from evalwright.formats import mapping as formats
from evalwright.formats.json_records import read_records
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage import definitions, links, plans, runs, transcripts
from evalwright.storage.database import Tx
from evalwright.storage.definitions import Draft
from evalwright.storage.runs import Header, Run, Variant

MAX_IMPORTED_REPETITIONS = 1_000
_TWIN = "~"
"""Sets apart tests that would otherwise share a name."""


@dataclass(frozen=True)
class Source:
    path: str
    suite: str | None
    mapping: Mapping[str, str]
    graders: list[dict[str, Any]] | None
    encoding: str | None
    given: tuple[dict[str, Any], Transcript] | None = None
    """A test's fields and its transcript, in place of a file. `path` is then only a label."""


@dataclass(slots=True)
class _Seen:
    """The first record under a name."""

    position: int
    where: str
    fingerprint: str
    repetitions: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Row:
    where: str
    test: TestSpec
    fields: dict[str, Any]
    seen: _Seen
    first: bool
    transcript: Transcript | None = None


class Importer:
    def __init__(self, tx: Tx, project: Project, source: Source) -> None:
        self._tx = tx
        self._project = project
        self._source = source
        self._path = Path(source.path) if source.given else project.file(source.path)
        self._seen: dict[str, _Seen] = {}
        self._twins: list[str] = []
        self._conflicts: list[str] = []
        self._reworded: list[str] = []
        self._replaced = 0
        self._saved_twins: set[str] = set()
        self.suite = source.suite or Path(source.path).stem.strip()
        self.warnings: list[str] = []
        self.sample: list[TestSpec] = []

    async def import_tests(self) -> TestSaver:
        saver = await self._saver(for_run=False)
        repeats = 0
        with located(self._source.path), closing(self._rows(formats.TEST_FIELDS)) as rows:
            while batch := await to_thread.run_sync(_take, rows):
                if self._conflicts:
                    raise Refusal(f"two different tests share a name: {self._conflicts[0]}")
                await saver.save([(row.where, row.test) for row in batch if row.first])
                repeats += sum(not row.first for row in batch)
                self.sample = self.sample or [row.test for row in batch[:3]]
        if repeats:
            self.warnings.append(f"Skipped {count(repeats, 'repeat')} of an earlier record's input and grading.")
        self.warnings += saver.warnings()
        return saver

    async def import_run(self, header: Header, agent: str, levels: dict[str, Any]) -> Run:
        tx, masker = self._tx, Masker()
        saver = await self._saver(for_run=True)
        run = await runs.create(tx, header, [await self._variant(agent, levels)])
        number, unlabelled = 0, False
        with located(self._source.path), closing(self._rows(formats.RUN_FIELDS)) as rows:
            while batch := await to_thread.run_sync(_take, rows):
                new = [row for row in batch if row.first]
                await plans.add_tests(tx, run, await self._save_beside_saved(saver, new))
                recorded = await to_thread.run_sync(lambda: list(map(_recorded, batch)))
                ids = await transcripts.add(tx, [masker.record(item.transcript) for item, _ in recorded])
                await plans.add_recorded(
                    tx,
                    run,
                    (
                        plans.RecordedTrial(number + index, row.seen.position, repetition, id_, item.passed)
                        for index, (row, (item, repetition), id_) in enumerate(
                            zip(batch, recorded, ids, strict=True), 1
                        )
                    ),
                )
                unlabelled |= any(item.passed is None for item, _ in recorded)
                if (number := number + len(batch)) > MAX_TRIALS:
                    raise Refusal(f"a run can have at most {MAX_TRIALS:,} trials")
        if self._conflicts:
            self.warnings.append(
                f"{count(len(self._conflicts), 'record')} differ from the first of their name, which defines "
                f"the test: {some(self._conflicts, 2)}."
            )
        if self._reworded:
            self.warnings.append(
                f"Saved tests of these names have another input, so the file's are kept apart: {some(self._reworded)}."
            )
        if self._replaced:
            self.warnings.append(
                f"For this run only, the given graders replace those of {count(self._replaced, 'saved test')}."
            )
        if updated := saver.counts["updated"]:
            self.warnings.append(f"The import gave {count(updated, 'saved test')} a new version.")
        most = max(len(seen.repetitions) for seen in self._seen.values())
        settings = header.settings.model_copy(update={"repetitions": most, "graders_replaced": bool(self._replaced)})
        await seal(tx, run, settings, self.warnings + saver.warnings(ungraded=unlabelled), set())
        return run

    async def _saver(self, *, for_run: bool) -> TestSaver:
        suite = await ensure_suite(self._tx, self.suite)
        self.suite = suite.name
        self._saved_twins = {
            name for name in (await links.members(self._tx, suite.id, "test")).values() if _TWIN in name
        }
        return TestSaver(self._tx, GraderFreezer(self._tx, self._project, for_run=for_run), suite)

    async def _variant(self, selector: str, levels: dict[str, Any]) -> Variant:
        """Nothing says which version wrote the file, so none is claimed unless the selector names one."""
        name, version = definitions.split_selector(selector := await definitions.unpinned(self._tx, selector))
        if version is None and await definitions.find(self._tx, "agent", name) is None:
            await definitions.save(self._tx, "agent", [Draft(check_name(name), ImportedAgent.example)])
        agent = await definitions.get(self._tx, "agent", selector)
        return Variant(agent.name, agent.id, agent.name, version, levels=levels)

    async def _save_beside_saved(self, saver: TestSaver, rows: list[_Row]) -> list[plans.PlannedTest]:
        """A log adds to the saved tests. It never erases a field, a grader or a question."""
        saved = await definitions.by_names(self._tx, "test", [row.test.name for row in rows])
        tests, own_graders = [], {}
        for row in rows:
            test, old = row.test, saved.get(row.test.name)
            if old and _question(old.spec) != _question(test.stored()):
                self._reworded.append(test.name)
                test.name = check_name(f"{test.name}{_TWIN}{input_hash(test.stored())[:6]}")
            elif old:
                given = {
                    key: value for key, value in test.stored().items() if key not in ("input", "graders", *SCENE_FIELDS)
                }
                graders = normalised(test.graders)
                test = TestSpec.parse({"graders": graders} | old.spec | given)
                if graders and graders != test.graders:
                    own_graders[test.name] = graders
            tests.append((row.where, test))
        self._replaced += len(own_graders)
        planned = []
        for row, (where, test), (item, key) in zip(rows, tests, await saver.save(tests), strict=True):
            if test.name in own_graders:
                with located(where):
                    key = (await saver.freezer.freeze(test, own_graders[test.name])).key
            planned.append(plans.PlannedTest(row.seen.position, item.version_id, key))
        return planned

    def _rows(self, known: tuple[str, ...]) -> Generator[_Row, None, None]:
        if given := self._source.given:
            yield replace(self._row("the prompt", given[0]), transcript=given[1])
            return
        mapper = formats.Mapper(self._source.mapping, known)
        for record in read_records(self._path, self._source.encoding, self.warnings):
            with located(record.where):
                row = self._row(record.where, mapper.pick(record.fields))
            yield row
        self.warnings += mapper.finish()
        if self._twins:
            self.warnings.append(
                f"Records with the same input but another expected became tests of their own: {some(self._twins)}."
            )

    def _row(self, where: str, fields: dict[str, Any]) -> _Row:
        given = formats.test_fields(fields)
        name = given.pop("name", "")
        test = TestSpec.parse(given | {"name": "unnamed"})
        test.graders = test.graders + (self._source.graders or [])
        stored = test.stored()
        fingerprint = digest([input_hash(stored), grading_hash(stored)])
        stem = name or formats.name_from_input(stored, test.case().input)
        test.name = check_name(stem if stem.startswith(f"{self.suite}/") else f"{self.suite}/{stem}")
        seen, twin = self._seen.get(test.name), f"{test.name}{_TWIN}{digest(stored.get('expected'))[:6]}"
        differs = seen is not None and seen.fingerprint != fingerprint
        if not name and (differs or twin in self._saved_twins):
            # A twin keeps its name in later imports, in whatever order the records come.
            test.name, seen = twin, self._seen.get(twin)
            differs = seen is not None and seen.fingerprint != fingerprint
            if seen is None:
                self._twins.append(where)
        if seen and differs:
            self._conflicts.append(f"{quote(test.name)} at {seen.where} and {where}")
        if seen:
            return _Row(where, test, fields, seen, first=False)
        seen = self._seen[test.name] = _Seen(len(self._seen), where, fingerprint)
        return _Row(where, test, fields, seen, first=True)


def _question(stored: dict[str, Any]) -> str:
    return digest([stored.get("input", "").strip(), stored.get("messages"), stored.get("vars")])


def _take(rows: Iterator[_Row]) -> list[_Row]:
    return list(itertools.islice(rows, BATCH))


def _recorded(row: _Row) -> tuple[formats.Recorded, int]:
    with located(row.where):
        if row.transcript:
            recorded = formats.Recorded(row.transcript, None, None)
        else:
            recorded = formats.recorded(row.fields, row.test.case().messages)
        taken = row.seen.repetitions
        repetition = max(taken, default=-1) + 1 if recorded.repetition is None else recorded.repetition
        if repetition in taken:
            raise Refusal(f"the test {row.test.name!r} already has a repetition {repetition}")
        if len(taken) >= MAX_IMPORTED_REPETITIONS:
            raise Refusal(
                f"the test {row.test.name!r} has over {MAX_IMPORTED_REPETITIONS:,} records. Map name to a record id."
            )
        taken.append(repetition)
    return recorded, repetition
