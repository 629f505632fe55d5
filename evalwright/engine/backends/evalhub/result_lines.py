"""How a job's results travel: as numbered lines of text, which are in its log and, if they fit, in its last event.

EvalHub keeps the contents of a job's last event only, up to its limit on a body, and a cancelled job has no such event.
So the adapter also prints results as they finish. A batch of them is compressed, and takes one or more lines:

    evalwright-results ADAPTER NUMBER FIRST LAST CHECKSUM TEXT

ADAPTER tells apart the processes of a job that was restarted. FIRST and LAST are the numbers of the batch's lines.
"""

import base64
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from pydantic import Field

from evalwright.core.messages import Record
from evalwright.core.notices import code_of
from evalwright.core.runs import Status
from evalwright.engine.execute.remote_results import NumberedResult
from evalwright.engine.execute.stop_reasons import Ending
from evalwright.host.secrets import Masker

PREFIX = "evalwright-results"
ARTIFACT = "evalwright_results"
"""The name under which the last event has the lines."""
JOB_FULL = "job_full"
"""The code of a job that stopped before its results could outgrow its last event. Another job runs the rest."""
_LINE_CHARS = 60_000
"""Many readers of logs stop at a line of 64 KiB."""
_LINE = re.compile(rf"{PREFIX} (\w+) (\d+) (\d+) (\d+) (\d+) ([A-Za-z0-9+/=]+)")


class JobEnding(Record):
    """How the run ended in the job."""

    status: Status
    code: str | None = None
    reason: str | None = None

    @classmethod
    def of(cls, ending: Ending) -> Self:
        if ending.reason is None:
            return cls(status=ending.status)
        return cls(status=ending.status, code=code_of(ending.reason), reason=Masker().text(ending.reason))


class Batch(Record):
    """The results since the batch before. An empty one shows that the adapter is alive, and the last has the ending."""

    results: list[NumberedResult] = Field(default_factory=list)
    ending: JobEnding | None = None


class Line(NamedTuple):
    adapter: str
    number: int
    first: int
    last: int
    text: str


class LineWriter:
    """Turns an adapter's batches into lines."""

    def __init__(self) -> None:
        self._adapter = secrets.token_hex(4)
        self._written = 0

    def lines_of(self, batch: Batch) -> list[str]:
        encoded = base64.b64encode(zlib.compress(batch.to_json().encode())).decode()
        texts = [encoded[start : start + _LINE_CHARS] for start in range(0, len(encoded), _LINE_CHARS)]
        first = self._written
        self._written += len(texts)
        last = self._written - 1
        return [
            f"{PREFIX} {self._adapter} {number} {first} {last} {zlib.crc32(text.encode())} {text}"
            for number, text in enumerate(texts, start=first)
        ]


def parse(log: str) -> list[Line]:
    """The lines of results in a log. Any other text is passed over, and so is a line that is only half written."""
    lines = []
    for match in _LINE.finditer(log):
        adapter, number, first, last, checksum, text = match.groups()
        if zlib.crc32(text.encode()) == int(checksum):
            lines.append(Line(adapter, int(number), int(first), int(last), text))
    return lines


class LineReader:
    """Puts batches together from lines that may come in any order, more than once or never."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._waiting: dict[tuple[str, int], dict[int, str]] = {}
        """The texts of each batch that still lacks a line, by their numbers."""

    def lacks_lines_before(self, line: Line) -> bool:
        return any((line.adapter, number) not in self._seen for number in range(line.number))

    def add(self, lines: Iterable[Line]) -> Iterator[tuple[str, Batch]]:
        """The batches that these lines complete, each after its id. No batch is given twice."""
        for line in lines:
            if (line.adapter, line.number) in self._seen:
                continue
            self._seen.add((line.adapter, line.number))
            key = (line.adapter, line.first)
            texts = self._waiting.setdefault(key, {})
            texts[line.number] = line.text
            if len(texts) == line.last - line.first + 1:
                del self._waiting[key]
                encoded = "".join(texts[number] for number in sorted(texts))
                batch = Batch.model_validate_json(zlib.decompress(base64.b64decode(encoded)))
                yield f"{line.adapter}-{line.first}", batch
