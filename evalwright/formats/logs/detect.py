"""The trials of what is given to import_run, and which format each of its files is in."""

import functools
import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from evalwright.core.archived import FAMILY, is_archived
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.notices import Notice, collect_warnings
from evalwright.formats.fields import Json
from evalwright.formats.harbor import results
from evalwright.formats.logs import bare_lists, records
from evalwright.formats.logs.claude import saved_sessions, sessions
from evalwright.formats.logs.claude.usage import PriceCall
from evalwright.formats.logs.exchanges import Exchange, LogEntry
from evalwright.formats.logs.live_files import snapshot
from evalwright.formats.logs.log_format import CONTENT_FIELDS, FormatName, LogFile, LogFormat
from evalwright.formats.logs.results import inspect_files, inspect_log, phoenix_experiment, promptfoo, ragas
from evalwright.formats.logs.traces import dumps, jaeger, langfuse, otlp, phoenix, tempo
from evalwright.formats.mapping import RUN_FIELDS, Mapper
from evalwright.formats.readers.columns import folded
from evalwright.formats.readers.folders import RECORD_SUFFIXES, FileWarnings, SourceFile, source_files
from evalwright.formats.readers.json_file import MAX_DOCUMENT_CHARS, SourceRecord
from evalwright.formats.readers.records import read_records
from evalwright.formats.readers.text import open_text
from evalwright.formats.recognition import only_format, take_head
from evalwright.host.project import Project

FORMATS: dict[str, LogFormat] = {
    log_format.name: log_format
    for log_format in (
        records.PLAIN,
        records.API,
        bare_lists.FORMAT,
        inspect_log.FORMAT,
        promptfoo.FORMAT,
        ragas.FORMAT,
        phoenix_experiment.FORMAT,
        sessions.FORMAT,
        saved_sessions.FORMAT,
        otlp.FORMAT,
        tempo.FORMAT,
        jaeger.FORMAT,
        dumps.FORMAT,
        phoenix.FORMAT,
        langfuse.FORMAT,
    )
}
"""The formats of files, in no order. Harbor's jobs are folders, and are read apart."""

_BLOCK_BYTES = 2**20


def is_export(path: Path, encoding: str | None) -> bool:
    """Whether it is Evalwright's own jsonl. A file that cannot be read is left for its reader to refuse."""
    # The reader that follows gives the same warnings.
    with suppress(Refusal), collect_warnings():
        if not path.is_file():
            return False
        with open_text(path, encoding) as file:
            start = file.readline(MAX_DOCUMENT_CHARS) + file.read(_BLOCK_BYTES)
        return FAMILY in start and is_archived(next(read_records(path, encoding)).fields)
    return False


def _is_graded_record(record: Json) -> bool:
    """Whether someone has added our fields for grading to a row, which the other tool's format would drop."""
    keys = set(map(folded, record))
    return keys >= {"input", "output"} and not keys.isdisjoint(("passed", "expected", "graders"))


class RunLog:
    """The recorded trials of a file, a folder or a wildcard, or of a Harbor job."""

    def __init__(
        self,
        project: Project,
        path: Path,
        mapping: Mapping[str, str],
        *,
        encoding: str | None,
        sheet: str | None,
        price: PriceCall | None = None,
        header: bool = True,
        list_path: str | None = None,
        format_name: FormatName | None = None,
    ) -> None:
        self._project = project
        self._price = price
        self._sheet = sheet
        self._header = header
        self._list_path = list_path
        self._path = path
        self._encoding = encoding
        self._mapping = mapping
        self._mapper = Mapper(mapping, RUN_FIELDS)
        self._format_name = format_name
        self._file_warnings = FileWarnings()

    def entries(self, *, live: bool, growing: bool) -> Generator[LogEntry, None, None]:
        """An entry for each trial.

        A `live` file may be written to meanwhile. What is unfinished in a `growing` one will be read later.
        """
        is_job = (self._path.is_dir() or self._path.name == "result.json") and results.is_job(self._path)
        if is_job and self._format_name in (None, "harbor"):
            yield from self._harbor_entries()
            return
        is_harbor_trial = all((self._path / name).is_file() for name in ("result.json", "config.json"))
        if self._format_name == "harbor" or (is_harbor_trial and self._format_name is None):
            raise Refusal("is not the folder of a Harbor job, which has a folder for each trial")
        joined: dict[LogFormat, list[SourceFile]] = {}
        for file in source_files(self._project, self._path, (*RECORD_SUFFIXES, inspect_files.SUFFIX)):
            with file.located(), closing(self._file_records(file, live=live)) as source:
                log = self._open(source, growing=growing)
                log_format = self._format_of(log)
                if not log_format.takes_mapping:
                    self._refuse_mapping(log_format.title)
                if log_format.joins_files and file.label:
                    joined.setdefault(log_format, []).append(file)
                    continue
                for entry in log_format.read(log):
                    yield replace(entry, where=file.place(entry.where))
        for log_format, files in joined.items():
            with closing(self._joined_records(files, live=live)) as source:
                yield from log_format.read(self._open(source, growing=growing))
        self._file_warnings.finish()

    def finish(self, *, partial: bool) -> list[Notice]:
        """Warnings about the whole file. A mapped path that no record has is refused, unless only some were read."""
        try:
            return self._mapper.finish()
        except Refusal as refusal:
            if not partial:
                raise
            return [Notice("path_missing", f"Of those taken, {refusal}")]

    def _open(self, source: Iterator[SourceRecord], *, growing: bool) -> LogFile:
        head = take_head(source)
        return LogFile(
            head=head,
            records=itertools.chain(head, source),
            mapper=self._mapper,
            mapping=self._mapping,
            growing=growing,
            price=self._price,
        )

    def _file_records(self, file: SourceFile, *, live: bool) -> Generator[SourceRecord, None, None]:
        with closing(self._current_records(file.path, live=live)) as source:
            yield from self._file_warnings.collect(file, source)

    def _current_records(self, file: Path, *, live: bool) -> Generator[SourceRecord, None, None]:
        with snapshot(file) if live else nullcontext(file) as path:
            yield from self._records(path)

    def _joined_records(self, files: list[SourceFile], *, live: bool) -> Generator[SourceRecord, None, None]:
        for file in files:
            with file.located(), closing(self._file_records(file, live=live)) as source:
                for record in source:
                    yield replace(record, where=file.place(record.where))

    def _format_of(self, log: LogFile) -> LogFormat:
        if mapped := [field for field in CONTENT_FIELDS if field in log.mapping]:
            if self._format_name not in (None, records.PLAIN.name):
                raise Refusal(f"the format {self._format_name} gives {mapped[0]} itself. Leave out one of the two.")
            return records.PLAIN
        if self._format_name:
            return FORMATS[self._format_name]
        if _is_graded_record(log.first):
            return records.API
        recognised = [name for name, log_format in FORMATS.items() if log_format.recognises(log)]
        return FORMATS[only_format(recognised)] if recognised else records.API

    def _records(self, path: Path) -> Generator[SourceRecord, None, None]:
        is_whole = self._list_path is None
        if is_whole and inspect_files.is_log(path, self._encoding):
            yield from inspect_files.read_samples(path, self._encoding)
        elif is_whole and bare_lists.has_lists_for_lines(path, self._encoding):
            with open_text(path, self._encoding) as file:
                yield from bare_lists.records_of_lists(file)
        else:
            yield from read_records(
                path,
                self._encoding,
                columns=self._mapping.values(),
                sheet=self._sheet,
                header=self._header,
                list_path=self._list_path,
            )

    def _refuse_mapping(self, what: str) -> None:
        if self._mapping:
            raise Refusal(f"mapping cannot be used with {what}, because each trial is made from several records")

    def _harbor_entries(self) -> Iterator[LogEntry]:
        self._refuse_mapping("a Harbor job")
        for where, fields, transcript in results.read_job(self._path, self._project):
            content_hash = digest([where, transcript.to_json()])
            yield LogEntry(where, content_hash, functools.partial(Exchange, fields, transcript))
