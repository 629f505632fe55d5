"""Storing the tests of a file."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from anyio import to_thread

from evalwright.core.cases import TestSpec, input_hash
from evalwright.core.errors import Refusal, located, some
from evalwright.core.notices import Notice, collect_warnings, pass_on, warn
from evalwright.core.text import count
from evalwright.engine.imports.rows import TWIN, ImportRow, RowBuilder, take
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.engine.library.tests import TestSaver, ensure_suite
from evalwright.formats.datasets.detect import TestReader, files_of_tests
from evalwright.formats.datasets.unconverted import UnconvertedParts
from evalwright.formats.mapping import TEST_FIELDS, Mapper
from evalwright.formats.readers.folders import FileWarnings, SourceFile, default_suite, find_source
from evalwright.formats.readers.records import read_records
from evalwright.host.project import Project
from evalwright.storage import links
from evalwright.storage.held_out import held_out_inputs
from evalwright.storage.sqlite.transactions import Tx

_SAMPLE_TESTS = 3
_T = TypeVar("_T")


class Importer:
    """Imports one file's tests into a suite. Afterwards its public attributes say what it found."""

    def __init__(self, tx: Tx, project: Project, source: ImportSource) -> None:
        self._tx = tx
        self._project = project
        self._source = source
        self._path = Path(source.path) if source.given else find_source(project, source.path)
        self.suite = source.suite or default_suite(source.path, self._path)
        self.warnings: list[Notice] = []
        self.sample: list[TestSpec] = []
        """The first few visible tests, for a dry run to show."""
        self.unconverted = UnconvertedParts()
        self.mapping: dict[str, str] = {}
        """For each of our fields, the column or key that it was read from."""
        self.dialect: str | None = None
        self._file_warnings = FileWarnings()

    async def import_tests(self) -> TestSaver:
        """Save the tests, and return the saver, which has the counts."""
        saver, builder = await self._open_suite(for_run=False)
        held_out = await held_out_inputs(self._tx)
        repeats = 0
        with located(self._source.path), closing(self._read_rows(builder)) as rows:
            while batch := await self._in_thread(take, rows):
                if builder.conflicts:
                    raise Refusal(f"two different tests share a name: {builder.conflicts[0]}")
                new_tests = [(row.where, row.test) for row in batch if row.first]
                await saver.save(new_tests)
                repeats += len(batch) - len(new_tests)
                if not self.sample:
                    self.sample = _sample([row.test for row in batch], held_out)
        if repeats:
            self._warn(
                "repeats_skipped",
                f"Skipped {count(repeats, 'repeat')} of an earlier record, with the same input and grading.",
            )
        self.warnings += self.unconverted.warnings()
        self.warnings += saver.warnings()
        return saver

    def _warn(self, code: str, text: str) -> None:
        self.warnings.append(Notice(code, text))

    async def _in_thread(self, read: Callable[..., _T], *args: Any) -> _T:
        """Read on in a worker thread, and keep the warnings that the readers give meanwhile."""
        with collect_warnings() as warnings:
            result = await to_thread.run_sync(read, *args)
        # The files of a folder may all give the same warning.
        self.warnings += [warning for warning in dict.fromkeys(warnings) if warning not in self.warnings]
        return result

    async def _open_suite(self, *, for_run: bool) -> tuple[TestSaver, RowBuilder]:
        """Create the suite if it is new, and return what saves tests in it and what names them."""
        suite = await ensure_suite(self._tx, self.suite)
        self.suite = suite.name
        saved_twins = set((await links.members(self._tx, suite.id, "test", containing=TWIN)).values())
        saver = TestSaver(self._tx, GraderFreezer(self._tx, self._project, for_run=for_run), suite)
        return saver, RowBuilder(self._source, suite.name, saved_twins, for_run=for_run)

    def _given_row(self, builder: RowBuilder) -> ImportRow:
        """The row of the record that the source gives in place of a file."""
        assert self._source.given is not None
        fields, transcript = self._source.given
        return replace(builder.build("the prompt", fields), transcript=transcript)

    def _read_rows(self, builder: RowBuilder) -> Generator[ImportRow, None, None]:
        source = self._source
        if source.given:
            yield self._given_row(builder)
            return
        mapper = Mapper(source.mapping, TEST_FIELDS)
        for file in files_of_tests(self._project, self._path, source.dialect):
            self.unconverted.file = file.label
            with file.located():
                yield from self._file_rows(file, mapper, builder)
        self._file_warnings.finish()
        self.mapping = mapper.found
        pass_on(mapper.finish())
        if builder.twins:
            warn(
                "twins",
                f"Records with the same input but other grading became tests of their own: {some(builder.twins)}.",
            )

    def _file_rows(self, file: SourceFile, mapper: Mapper, builder: RowBuilder) -> Iterator[ImportRow]:
        source = self._source
        records = read_records(
            file.path,
            source.encoding,
            columns=source.mapping.values(),
            sheet=source.sheet,
            header=source.header,
            list_path=source.records,
        )
        reader = TestReader(
            self._project,
            file.path,
            source.encoding,
            source.mapping,
            self.unconverted,
            graders=source.graders or (),
        )
        for record, original in reader.convert(self._file_warnings.collect(file, records), source.dialect):
            with located(record.where):
                if reader.is_exact:
                    fields = record.fields | {"keeps_name": True}
                else:
                    fields = mapper.pick(record.fields, beside=original)
                row = builder.build(file.place(record.where), fields)
            row.size = record.size
            yield row
        self.dialect = self.dialect or reader.recognised


def _sample(tests: list[TestSpec], held_out: dict[str, str]) -> list[TestSpec]:
    """The first few tests that may be shown: neither the file nor the store holds them out, under any name."""
    hidden_inputs = {*held_out.values(), *(input_hash(test.stored()) for test in tests if test.holdout)}
    visible = (test for test in tests if test.name not in held_out and input_hash(test.stored()) not in hidden_inputs)
    return list(itertools.islice(visible, _SAMPLE_TESTS))
