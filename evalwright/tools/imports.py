"""Importing tests and recorded runs from files."""

from typing import Any

from pydantic import Field

from evalwright.core.runs import Settings
from evalwright.core.spec import Name, Spec
from evalwright.engine.grading import normalised
from evalwright.engine.importing import Importer, Source
from evalwright.storage.runs import Header
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import hint, within
from evalwright.tools.results import RunReply, after_waiting
from evalwright.tools.runs import Labelled
from evalwright.tools.tests import SavedTests


class FromFile(Spec):
    path: str = Field(description="A JSON or JSON Lines file inside the project.")
    suite: Name | None = Field(None, description="Default: the file's stem. Tests are named SUITE/NAME.")
    mapping: dict[str, str] = Field({}, description='Our field to its key or dotted path: {"input": "question"}.')
    graders: list[dict[str, Any]] | None = Field(None, description="For every record, beside its own.")
    encoding: str | None = Field(None, description="Default: by byte-order mark, else UTF-8, else cp1252.")

    def source(self) -> Source:
        return Source(self.path, self.suite, self.mapping, normalised(self.graders or []), self.encoding)


class ImportTests(FromFile):
    dry_run: bool = Field(False, description="Show the counts and the first tests; store nothing.")


class ImportedTests(SavedTests):
    dry_run: bool = False
    sample: list[dict[str, Any]] | None = None


@operation("write", "path")
async def import_tests(call: Call, args: ImportTests) -> ImportedTests:
    """Read a file's records as tests, into a suite, all or nothing. mapping can set name, input, messages,
    expected, tags, vars and vars.NAME; records that use those names need none. A record without a name
    gets one from its input, so importing again changes only what differs."""
    async with call.lab.db.write(keep=not args.dry_run) as tx:
        importer = Importer(tx, call.lab.project, args.source())
        saver = await importer.import_tests()
    reply = ImportedTests.of(saver, importer.warnings)
    if args.dry_run:
        reply.dry_run, reply.sample = True, [within(test.stored(), 1_500) for test in importer.sample]
    else:
        reply.next = [hint("link_tests", agent="NAME", suite=importer.suite)]
    return reply


class ImportRun(FromFile, Labelled):
    agent: str = Field(description="Whose outputs these are. It need not be a saved agent.")
    levels: dict[str, str | int | float | bool] = Field({}, description='Labels to keep, such as {"size": "6b"}.')


@operation("spend", "path", "agent", idempotent=False)
async def import_run(call: Call, args: ImportRun) -> RunReply:
    """Store outputs made elsewhere as a run, and grade them. No agent is called. Besides a test's fields,
    mapping can set output or transcript (OpenAI-style messages), passed, repetition, cost_usd and
    latency_ms. A mapped passed becomes the grader "imported". Records that share a name are repetitions."""
    async with call.lab.launching() as (tx, launch):
        header = Header("import", Settings(), args.name, args.note)
        run = await Importer(tx, call.lab.project, args.source()).import_run(header, args.agent, args.levels)
        await launch(run)
    return await after_waiting(call, run.ref, args.wait_s)
