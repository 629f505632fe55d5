"""The export operation, which writes a run, a suite or all definitions to a file."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, Self, TextIO

from anyio import to_thread
from pydantic import Field, model_validator

from evalwright.core.errors import Refusal, some
from evalwright.core.notices import collect_warnings
from evalwright.core.selectors import VariantSelector
from evalwright.core.spec import Name, Spec
from evalwright.core.text import count
from evalwright.engine.exports import archive, case_folders, config, csv_junit
from evalwright.engine.exports.reader import ExportScope, read_tests
from evalwright.engine.plan.selection import pick_variants
from evalwright.formats import config_files, spreadsheet_rows
from evalwright.host import outputs
from evalwright.s3.addresses import Address, is_address
from evalwright.s3.uploads import uploading
from evalwright.storage import definitions
from evalwright.storage.definitions import Version
from evalwright.storage.held_out import count_held_out_tests
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files import markdown_report
from evalwright.tools.files.heading import Heading
from evalwright.tools.files.own_reports import is_own_report
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, whole_replies

Format = Literal["html", "markdown", "junit", "csv", "jsonl", "mlflow", "harbor", "yaml", "cases"]
SUFFIXES: dict[Format, tuple[str, ...]] = {
    "html": (".html", ".htm"),
    "markdown": (".md", ".markdown"),
    "junit": (".xml",),
    "csv": (".csv",),
    "jsonl": (".jsonl", ".ndjson"),
    "yaml": (".yaml", ".yml"),
}
MAX_GATES = 10
WITH_HEADING = ("html", "markdown", "mlflow")
"""The formats that show a title and an overview."""
_OF_A_RUN = ("html", "markdown", "junit", "csv", "jsonl", "mlflow")
_OF_A_SUITE = ("csv", "jsonl", "mlflow", "harbor", "yaml", "cases")
_REPLACED_UNASKED = ("html", "junit")
"""The formats in which a report of ours is replaced without `overwrite`."""
_TRIAL_WRITERS = {"csv": csv_junit.write_csv, "junit": csv_junit.write_junit, "jsonl": archive.write_jsonl}
_MAX_STEM_CHARS = 100
_MAX_OVERVIEW_CHARS = 10_000


class Export(Spec):
    run_id: str | None = None
    format: Format = "html"
    suite: str | None = None
    baseline: str | None = Field(None, description="A run to compare with, in html or markdown.")
    gates: list[str] = Field([], max_length=MAX_GATES, description="Saved policies to show in markdown.")
    title: Name | None = Field(None, description="The report's title.")
    overview: str | None = Field(None, max_length=_MAX_OVERVIEW_CHARS, description="Text under the title.")
    path: str | None = Field(None, description="A path in the project, or s3://. Default: under .evalwright/exports.")
    overwrite: bool = Field(
        False,
        description="Allow replacing an existing file. An html or junit report that Evalwright wrote is replaced "
        "without it.",
    )

    @model_validator(mode="after")
    def _fits_its_format(self) -> Self:
        if self.run_id and self.suite:
            raise Refusal("give run_id or suite, not both")
        if self.format not in self._possible_formats():
            formats_by_argument = {"run_id": _OF_A_RUN, "suite": _OF_A_SUITE}
            takes = [name for name, formats in formats_by_argument.items() if self.format in formats]
            raise Refusal(f"the format {self.format} takes {' or '.join(takes)}")
        if self.baseline and self.format not in ("html", "markdown", "mlflow"):
            raise Refusal(f"baseline has no meaning for {self.format}")
        if any(self.heading) and not (self.run_id and self.format in WITH_HEADING):
            raise Refusal("title and overview are for a run's report: html, markdown or mlflow")
        if self.gates and self.format != "markdown":
            raise Refusal("gates are shown in markdown only")
        return self

    @property
    def heading(self) -> Heading:
        return Heading(self.title, self.overview)

    def _possible_formats(self) -> tuple[str, ...]:
        if self.run_id:
            return _OF_A_RUN
        return _OF_A_SUITE if self.suite else ("yaml",)


class ExportReply(Advice):
    path: str
    count: int | None = Field(None, description="Of trials or tests.")
    ids: dict[str, str] | None = None


@operation("write", "run_id", "format")
async def export(call: Call, args: Export) -> ExportReply:
    """Write a run or a suite to a file. A run can be html, markdown, junit, csv, jsonl or mlflow. A suite can be
    csv, jsonl, mlflow, harbor, cases or yaml. With neither, yaml writes all definitions. Held-out tests are left
    out.

    html is one report that works offline, and markdown suits a pull request. import_run reads jsonl back. cases
    writes a folder for each test, and yaml has the form of evalwright.yaml. The reply gives the file's path.
    """
    if args.path is None or not is_address(args.path) or args.format == "mlflow":
        return await _export_to_project(call, args)
    address = Address.parse(args.path)
    is_folder = args.format not in SUFFIXES
    async with uploading(call.lab.project, address, is_folder=is_folder, overwrite=args.overwrite) as path:
        reply = await _export_to_project(call, args.model_copy(update={"path": path}))
    reply.path = str(address)
    return reply


async def _export_to_project(call: Call, args: Export) -> ExportReply:
    # A report is made of replies, and must keep to its own size whoever asks for it.
    with whole_replies(enabled=False):
        if args.run_id:
            return await _export_run(call, args, args.run_id)
        return await _export_definitions(call, args)


async def _export_run(call: Call, args: Export, selector: str) -> ExportReply:
    async with call.lab.db.read() as tx:
        run, variants, numbers = await pick_variants(tx, selector)
        held_out, _ = await count_held_out_tests(tx, run)
    if args.baseline and len(numbers) > 1 and args.format == "markdown":
        example = VariantSelector(run.ref, variants[-1].name)
        raise Refusal(f"{run.ref} has several variants; name the one to compare, as {example}")
    if args.format in ("csv", "jsonl") and not VariantSelector.parse(selector).variant:
        # These hold a run's data rather than a verdict on it, so they take its baseline too.
        numbers = list(range(len(variants)))
    scope = ExportScope(run, variants, numbers, holdout=call.holdout)
    reply = await _write_run(call, args, scope, stem=str(VariantSelector.parse(selector)._replace(run=run.ref)))
    if held_out and not call.holdout:
        reply.warnings.append(f"It has no rows for {count(held_out, 'held-out test')}.")
    if run.active:
        reply.warnings.append(f"{run.ref} is still {run.status}, so this is a snapshot.")
    return reply


async def _write_run(call: Call, args: Export, scope: ExportScope, *, stem: str) -> ExportReply:
    from evalwright.tools.files import html_report, mlflow

    if args.format == "mlflow":
        # `path` names MLflow's store. The HTML report is written first, to go into that store.
        report = _default_path(call, stem, "html")
        await html_report.write_html(call, scope, args.baseline, report, args.heading)
        exported = await mlflow.export_run(call, scope, args.path, report)
        return ExportReply(path=exported.location, ids=exported.ids, warnings=exported.warnings)
    path = _output_path(call, args, stem)
    reply = ExportReply(path=str(path))
    if args.format == "html":
        await html_report.write_html(call, scope, args.baseline, path, args.heading)
    elif args.format == "markdown":
        text = await markdown_report.render(call, scope, args.baseline, args.gates, args.heading)
        with _open(path, args.format) as file:
            file.write(text)
    else:
        async with call.lab.db.long_read() as tx:
            with _open(path, args.format) as file:
                reply.count = await _TRIAL_WRITERS[args.format](tx, scope, file)
    return reply


async def _export_definitions(call: Call, args: Export) -> ExportReply:
    async with call.lab.db.long_read() as tx:
        suite = await definitions.get_unversioned(tx, "suite", args.suite) if args.suite else None
        if suite is None or args.format == "yaml":
            return await _write_config(tx, call, args, suite)
        with collect_warnings() as left_out:
            tests = await read_tests(tx, suite, holdout=call.holdout)
    if not tests:
        raise Refusal(f"the suite {suite.name!r} has no tests{' but held-out ones' if left_out else ''}")
    reply = await _write_suite(call, args, suite, tests)
    reply.warnings = [*map(str, left_out), *reply.warnings]
    return reply


async def _write_config(tx: Tx, call: Call, args: Export, suite: Version | None) -> ExportReply:
    """Write one suite, or else all definitions, as evalwright.yaml."""
    path = _output_path(call, args, suite.name if suite else "evalwright")
    with collect_warnings() as warnings:
        document = await config.document(tx, suite, holdout=call.holdout)
    with outputs.text_file(path) as file:
        file.write(await to_thread.run_sync(config_files.dump, document))
    return ExportReply(path=str(path), warnings=list(warnings))


async def _write_suite(call: Call, args: Export, suite: Version, tests: list[Version]) -> ExportReply:
    from evalwright.tools.files import harbor, mlflow

    if args.format == "mlflow":
        exported = await mlflow.export_suite(call, suite, tests, args.path)
        return ExportReply(path=exported.location, count=len(tests), ids=exported.ids, warnings=exported.warnings)
    path = _output_path(call, args, suite.name)
    if args.format == "harbor":
        return ExportReply(path=str(path), warnings=await harbor.export_suite(call, suite, tests, path))
    reply = ExportReply(path=str(path), count=len(tests))
    if args.format == "cases":
        with collect_warnings() as warnings:
            await case_folders.write_cases(call.lab.db, call.lab.project, suite, tests, path)
        reply.warnings += warnings
        return reply
    as_csv = args.format == "csv"
    altered = [test.name for test in tests if not csv_junit.fits_csv(test)] if as_csv else []
    if altered:
        reply.warnings.append(f"CSV cannot hold {some(altered)} exactly. To import them again, export jsonl.")
    with _open(path, args.format) as file:
        await to_thread.run_sync(lambda: csv_junit.write_tests(tests, file, as_csv=as_csv))
    return reply


def _output_path(call: Call, args: Export, stem: str) -> Path:
    """Where to write: the caller's path, once it is checked, or else one that is made from `stem`."""
    if not args.path:
        return _default_path(call, stem, args.format)
    path = outputs.target(call.lab.project, args.path)
    suffixes = SUFFIXES.get(args.format)
    if suffixes and path.suffix.lower() not in suffixes:
        raise Refusal(f"path: a {args.format} export should end in {suffixes[0]}")
    may_replace = args.overwrite or (args.format in _REPLACED_UNASKED and is_own_report(path, args.format))
    if suffixes and path.exists() and not may_replace:
        raise Refusal(f"path: {args.path} exists, and may be your own data. Give overwrite, or another path.")
    return path


def _default_path(call: Call, stem: str, format_: Format) -> Path:
    safe_stem = re.sub(r"[^\w.=-]+", "_", stem)[:_MAX_STEM_CHARS].lstrip(".")
    ending = SUFFIXES[format_][0] if format_ in SUFFIXES else f"-{format_}"
    return outputs.target(call.lab.project, f"{outputs.EXPORTS}/{safe_stem}{ending}")


def _open(path: Path, format_: Format) -> AbstractContextManager[TextIO]:
    return outputs.text_file(path, spreadsheet_rows.ENCODING if format_ == "csv" else "utf-8")
