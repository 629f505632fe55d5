"""Turning a file's records into named tests, and finding the records that repeat or contradict earlier ones."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evalwright.core.cases import TestSpec, input_hash
from evalwright.core.jsontext import digest
from evalwright.core.spec import check_name
from evalwright.core.text import quote
from evalwright.core.transcript import Transcript
from evalwright.engine.imports.seen_names import FINGERPRINT_CHARS, FirstRecord, PackedFirstRecords
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.library.tests import BATCH
from evalwright.formats import mapping
from evalwright.formats.batches import take_batch
from evalwright.host.secrets import Masker

TWIN = "~"
"""Sets apart tests that would otherwise share a name. Such a test, `name~hash`, is a twin."""
BATCH_CHARS = 4_000_000
_TWIN_HASH_CHARS = 6
_CRC_RANGE = 2**32


@dataclass(slots=True)
class ImportRow:
    """One record of a file, with the test that it stands for."""

    where: str
    test: TestSpec
    fields: dict[str, Any]
    seen: FirstRecord
    """The first record under this test's name, which may be this one."""
    first: bool
    transcript: Transcript | None = None
    size: int = 0
    variant: str | None = None
    """The name of the variant that answered, if its file compares several."""


class RowBuilder:
    """Builds the rows of one import. It remembers the names so far, so give it the records in order."""

    def __init__(self, source: ImportSource, suite: str, saved_twins: set[str], *, for_run: bool) -> None:
        self._source = source
        self._suite = suite
        self._saved_twins = saved_twins
        self._for_run = for_run
        self._masker = Masker()
        self._first_records: dict[str, FirstRecord] | PackedFirstRecords = {} if for_run else PackedFirstRecords()
        self.twins: list[str] = []
        """The places of the records that became twins."""
        self.namesakes: list[str] = []
        """The places of the records of a run that have an earlier one's name, but ask something else."""
        self.conflicts: list[str] = []
        """A description of each record that differs from the first of its name."""

    def build(self, where: str, fields: dict[str, Any]) -> ImportRow:
        # Logs and the data sets that are made from them may quote a key.
        fields = self._masker.value(fields)
        test_fields = mapping.test_fields(fields)
        given_name = test_fields.pop("name", "")
        test = TestSpec.parse(test_fields | {"name": "unnamed"})
        # Records of a run that differ only in their graders are repetitions of one test.
        twin_key = [test.expected, test.graders] if test.graders and not self._for_run else test.expected
        test.graders = test.graders + (self._source.graders or [])
        stored = test.stored()
        question = input_hash(stored)
        fingerprint = digest([question, stored.get("expected"), stored.get("graders")])[:FINGERPRINT_CHARS]

        stem = given_name or mapping.name_from_input(stored, test.case().input)
        is_full_name = fields.get("keeps_name") or stem.startswith(f"{self._suite}/")
        # A format may know what its tests belong to, where its files are only named by their time.
        prefix = self._suite if self._source.suite else fields.get("name_prefix") or self._suite
        test.name = check_name(stem if is_full_name else f"{prefix}/{stem}")
        if self._source.holdout and _is_drawn(test, self._source.holdout):
            test.holdout = True

        first = self._first_records.get(test.name)
        if not given_name:
            twin = twin_name(test.name, digest(twin_key))
            # A twin keeps its name in later imports, in whatever order the records come.
            if (first and first.fingerprint != fingerprint) or twin in self._saved_twins:
                test.name = twin
                first = self._first_records.get(twin)
                if first is None:
                    self.twins.append(where)
        elif self._may_be_label(fields):
            twin = twin_name(test.name, question)
            if (first and first.input_hash != question) or twin in self._saved_twins:
                test.name = twin
                first = self._first_records.get(twin)
                if first is None:
                    self.namesakes.append(where)

        if first is None:
            first = FirstRecord(len(self._first_records), where, fingerprint, input_hash=question)
            self._first_records[test.name] = first
            return ImportRow(where, test, fields, seen=first, first=True)
        if first.fingerprint != fingerprint:
            self.conflicts.append(f"{quote(test.name)} at {first.where} and {where}")
        return ImportRow(where, test, fields, seen=first, first=False)

    def _may_be_label(self, fields: dict[str, Any]) -> bool:
        """Whether a record's name may be that of its kind, as a trace's is, and not that of its test."""
        return self._for_run and "name" not in self._source.mapping and fields.get("repetition") is None


def twin_name(name: str, distinguishing_hash: str) -> str:
    return f"{name}{TWIN}{distinguishing_hash[:_TWIN_HASH_CHARS]}"


def _is_drawn(test: TestSpec, share: float) -> bool:
    """Whether the test falls in the share that is held out. The tests of a cluster fall together."""
    return zlib.crc32(digest(test.cluster or test.name).encode()) / _CRC_RANGE < share


def take(rows: Iterator[ImportRow]) -> list[ImportRow]:
    """The next batch of rows, which is limited both in number and in size."""
    return take_batch(rows, max_records=BATCH, full_at_chars=BATCH_CHARS)
