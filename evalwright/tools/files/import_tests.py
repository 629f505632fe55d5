"""The import_tests operation, which reads a file's records as tests."""

import dataclasses
from typing import Any

from pydantic import Field

from evalwright.core.spec import Name, Spec
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.imports.tests import Importer
from evalwright.engine.library.frozen_graders import normalised
from evalwright.engine.library.tests import TestSaver
from evalwright.formats.datasets.detect import Dialect
from evalwright.s3.downloads import downloaded
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.library.tests import SavedTests
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import at_most, clip, hint, within

_MAPPINGS_SHOWN = 40
_MAPPING_CHARS = 100
_SAMPLE_CHARS = 1_500


# The arguments that import_tests and import_run share.
class FromFile(Spec):
    path: str = Field(
        description="A CSV, TSV, xlsx, JSON(L), YAML or Parquet file, a folder, a wildcard or an s3:// address. A "
        "file may be compressed as .gz."
    )
    suite: Name | None = Field(
        None,
        description="The suite to fill. Default: the file's name. The extension is left off, and tests are named "
        "SUITE/NAME.",
    )
    mapping: dict[str, str] = Field({}, description='Each field\'s column or dotted path, as in {"input": "question"}.')
    graders: list[dict[str, Any]] | None = Field(
        None, description="Graders to add to every record. A record keeps its own too."
    )
    encoding: str | None = Field(
        None,
        description="The text encoding, if it is not detected. It is taken from the byte-order mark, or else is "
        "UTF-8, or else cp1252.",
    )
    sheet: str | None = None
    header: bool = Field(True, description='If false, columns are named "0", "1" and so on.')
    records: str | None = Field(None, description="The dotted path of the list in a document.")

    def source(self) -> ImportSource:
        return ImportSource(
            path=self.path,
            suite=self.suite,
            mapping=self.mapping,
            graders=normalised(self.graders or []),
            encoding=self.encoding,
            sheet=self.sheet,
            header=self.header,
            records=self.records,
        )


class ImportTests(FromFile):
    format: Dialect | None = Field(None, description="It is detected if left out.")
    holdout: float = Field(
        0, ge=0, le=1, description="The share of tests to hold out. The same ones are chosen each time."
    )
    dry_run: bool = Field(False, description="Show the mapping and the first tests, and store nothing.")


class ImportedTests(SavedTests):
    format: str | None = None
    mapping: dict[str, str] | None = None
    unconverted: list[str] | None = None
    dry_run: bool = False
    sample: list[dict[str, Any]] | None = None


@operation("write", "path", reads_runs=False)
async def import_tests(call: Call, args: ImportTests) -> ImportedTests:
    """Read a file's records into a suite, as tests. It recognises common column names and other eval tools' files.
    Otherwise, use mapping to set name, input, messages, expected, choices, tags, vars or vars.NAME.

    If any record is wrong, nothing is saved. A test cannot pass if it has another tool's check that could not be
    converted. A record without a name gets one from its input, so importing again changes only what differs.
    """
    async with downloaded(call.lab.project, args.path, keep=not args.dry_run) as path:
        return await _import_tests(call, args.model_copy(update={"path": path}))


async def _import_tests(call: Call, args: ImportTests) -> ImportedTests:
    project = call.lab.project
    source = dataclasses.replace(args.source(), holdout=args.holdout, dialect=args.format)

    async def store(tx: Tx) -> tuple[Importer, TestSaver]:
        importer = Importer(tx, project, source)
        return importer, await importer.import_tests()

    importer, saver = await long_write(
        call.lab.db, store, keep=not args.dry_run, is_large=await source.is_large(project)
    )
    reply = ImportedTests.of(saver, importer.warnings)
    reply.format = importer.dialect
    reply.unconverted = importer.unconverted.listed() or None
    guessed = any(field != key and field not in args.mapping for field, key in importer.mapping.items())
    if args.dry_run or guessed:
        shown = list(importer.mapping.items())[: at_most(_MAPPINGS_SHOWN)]
        reply.mapping = {clip(field, _MAPPING_CHARS): clip(key, _MAPPING_CHARS) for field, key in shown}
    if args.dry_run:
        reply.dry_run = True
        reply.sample = [within(test.stored(), _SAMPLE_CHARS) for test in importer.sample]
    else:
        reply.next = [hint("link_tests", agent="NAME", suite=importer.suite)]
    return reply
