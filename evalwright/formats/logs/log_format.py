"""The interface of a format of recorded trials, and the opened file that a format is given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from evalwright.formats.fields import Json
from evalwright.formats.logs.claude.usage import PriceCall
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.mapping import Mapper
from evalwright.formats.readers.json_file import SourceRecord

FormatName = Literal[
    "plain", "api", "messages", "inspect", "promptfoo", "ragas", "phoenix-experiment", "claude-stream",
    "claude-session", "otlp", "tempo", "jaeger", "spans", "phoenix", "langfuse", "harbor",
]  # fmt: skip
CONTENT_FIELDS = ("input", "messages", "output", "transcript", "tool_calls")
"""What a format gives. A mapping that sets one of these says that the records are plain."""


@dataclass(frozen=True)
class LogFile:
    """One file's records, with the caller's options for reading them."""

    head: list[SourceRecord]
    """The first few records, by which a format is recognised. There is at least one."""
    records: Iterator[SourceRecord]
    """All of the records, from the first."""
    mapper: Mapper
    mapping: Mapping[str, str]
    growing: bool
    """Whether what is unfinished in it will be read later, and so is left for now."""
    price: PriceCall | None

    @property
    def first(self) -> Json:
        return self.head[0].fields

    def picked(self, record: Json, unread: Json | None = None) -> Json:
        """The fields that stand beside those of a record's format: the mapped ones, and ours among the `unread`."""
        # The placeholder tells the mapper that there is an input.
        fields = self.mapper.pick({"input": "log"} | (unread or {}), beside=record)
        return {name: value for name, value in fields.items() if name not in CONTENT_FIELDS}


@dataclass(frozen=True)
class LogFormat:
    """A format that import_run reads. Each is a module's `FORMAT`, and has a line in `detect.FORMATS`.

        def _read(log: LogFile) -> Iterator[LogEntry]:
            for record in log.records:
                fields = {"input": record.fields["ticket"], "output": record.fields["reply"]}
                yield LogEntry(record.where, digest(record.fields), functools.partial(Exchange, fields))

        FORMAT = LogFormat("helpdesk", "a helpdesk's tickets", lambda log: "ticket" in log.first, _read)

    No two formats should recognise the same file. One that two of them claim is refused.
    """

    name: FormatName
    title: str
    """What its files hold, to follow "a record of"."""
    recognises: Callable[[LogFile], bool]
    read: Callable[[LogFile], Iterator[LogEntry]]
    """Gives an entry for each trial."""
    takes_mapping: bool = True
    """False where a trial is made of many records, so that a path leads to no one value."""
    joins_files: bool = False
    """Whether a trial's records may be in several files, so that a folder's are read as one."""
