"""The interface of a format of test files, and what its converters share."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic.alias_generators import to_camel

from evalwright.core.errors import Refusal, located, some
from evalwright.core.notices import Notice
from evalwright.core.spec import decoded
from evalwright.core.text import clip, quote
from evalwright.formats.datasets.unconverted import Entry, UnconvertedParts, name_apart
from evalwright.formats.fields import Json
from evalwright.formats.readers.columns import INPUT_NAMES, TableRow, folded
from evalwright.formats.readers.json_file import SourceRecord, place_of
from evalwright.host.project import Project

CORRECT: Entry = {"type": "judge", "preset": "correct"}
_MAX_LEFT_OUT = 100


class Evidence(IntEnum):
    """How strongly a file's records point to a format. The format with the most reads the file."""

    NONE = 0
    LAYOUT = 1
    """They are laid out as the format's are, but so are other tools'."""
    COMMON_FIELDS = 2
    """They have the format's fields, whose names are ordinary words."""
    OWN_FIELDS = 3
    """They have fields that only this tool writes."""
    OWN_CHECKS = 4
    """They have the tool's own checks, beside fields that the user may have given any name."""


@dataclass(frozen=True)
class TestFile:
    """A file of tests, with what the caller said about it."""

    __test__ = False

    project: Project
    path: Path
    encoding: str | None
    mapping: Mapping[str, str]
    unconverted: UnconvertedParts
    graders: Sequence[Entry] = ()
    """Those that the caller gives for every test."""
    is_named: bool = False
    """Whether the caller named the file's format."""
    left_out: dict[str, None] = field(default_factory=dict)
    """The names of the parts that were not imported, as an ordered set."""

    @property
    def maps_input(self) -> bool:
        return "input" in self.mapping or "messages" in self.mapping

    def leave_out(self, *names: str) -> None:
        if len(self.left_out) < _MAX_LEFT_OUT:
            self.left_out.update(dict.fromkeys(clip(name, 40) for name in names))

    def project_path(self, folder: Path, name: Any) -> str:
        """The path from the project root of a file or folder that the tests name, which must exist."""
        if not isinstance(name, str):
            raise Refusal(f"a path should be text, got {quote(name)}")
        path = self.project.inside(str(folder / name))
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise Refusal(f"there is no file {quote(name, 120)}")
        return path.relative_to(self.project.root).as_posix()


class ConvertedTest(NamedTuple):
    record: SourceRecord
    """Its fields have our names. Keys that the format does not know stay, for the mapper to read or to name."""
    original: Json | None
    """The fields that a mapping's paths start from. None if the record was not changed."""


class TestFormat:
    """One tool's way of writing tests. An instance converts one file.

    For example:

        class Quiz(TestFormat):
            name = "quiz"

            def evidence(self, record: SourceRecord) -> Evidence:
                return Evidence.OWN_FIELDS if "quiz_question" in record.fields else Evidence.NONE

            def convert(self, fields: SourceFields) -> Json:
                return {"input": fields.take("quiz_question")}
    """

    __test__ = False

    name: ClassVar[str]
    """Its name in the `format` argument."""
    allows_mapped_input: ClassVar[bool] = False
    """Whether it is still recognised when the caller maps the input, which otherwise says what the records are."""
    is_exact: ClassVar[bool] = False
    """Whether its tests are already as we store them, so that no field is guessed and each keeps its name."""
    list_keys: ClassVar[tuple[str, ...]] = ()
    """The keys under which a document of this format lists its tests."""
    checks_key: ClassVar[str | None] = None
    """A key that holds this tool's checks. It marks one record, even if the file's first records lack it."""

    def __init__(self, file: TestFile, head: Sequence[SourceRecord]) -> None:
        self.file = file
        self.head = head
        """The file's first records."""
        self._default_grader: str | None = None
        self._withheld: dict[str, None] = {}

    @classmethod
    def files_in(cls, project: Project, folder: Path) -> list[str]:
        """The files that hold the tests, if a folder is laid out in this tool's way."""
        return []

    @classmethod
    def read(cls, file: TestFile) -> list[SourceRecord]:
        """The records of a file that only this format can read. Any other file has none."""
        return []

    def evidence(self, record: SourceRecord) -> Evidence:
        raise NotImplementedError

    def file_evidence(self) -> Evidence:
        if self.file.maps_input and not self.allows_mapped_input:
            return Evidence.NONE
        return max(map(self.evidence, self.head))

    def convert(self, fields: "SourceFields") -> Json:
        """A test under our names, from the fields that this takes out of a record."""
        raise NotImplementedError

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        """The tests of one record, which may be a whole document."""
        for case in self._cases(record):
            fields = SourceFields(case)
            with located(case.where):
                test = self.convert(fields)
                if fields.is_whole and not any(test.values()):
                    yield ConvertedTest(case, None)
                else:
                    yield ConvertedTest(replace(case, fields=fields.merged_with(test)), case.fields)

    def _cases(self, record: SourceRecord) -> Iterator[SourceRecord]:
        key = next((key for key in self.list_keys if key in record.fields), None)
        if key is None:
            yield record
            return
        for number, case in enumerate(objects(record.fields[key], key), 1):
            yield SourceRecord(place_of(case, f"record {number}"), case, outer=record.fields)

    def default_graders(self, fields: "SourceFields", grader: Entry, label: str) -> list[Entry]:
        """A grader that the file does not ask for. It is used only if neither the record nor the caller gives any."""
        if self.has_graders(fields):
            return []
        self._default_grader = label
        return [dict(grader)]

    def has_graders(self, fields: "SourceFields") -> bool:
        """Whether the caller or the record gives graders of ours."""
        return bool(self.file.graders or "graders" in self.file.mapping or fields.get("graders"))

    def may_add(self, part: str) -> bool:
        """Whether to add a part to a record that is a usable test without it. If not, a warning names the part.

        A plain file may have the same fields, and its tests must not change or cost money because of a guess.
        """
        if not self.file.is_named:
            self._withheld[part] = None
        return self.file.is_named

    def optional_judge(self, fields: "SourceFields") -> list[Entry]:
        """The judge preset `correct` as a default, for a record that a plain file may have too."""
        label = "the judge preset correct"
        is_wanted = not self.has_graders(fields) and self.may_add(label)
        return self.default_graders(fields, CORRECT, label) if is_wanted else []

    def converts_check(self, fields: "SourceFields", key: str) -> bool:
        """Whether a record has this check, and it is to be converted. Beside given graders, it changes verdicts."""
        if fields.get(key) in (None, [], {}, "[]"):
            return False
        return not self.has_graders(fields) or self.may_add(f"a check of {key}")

    def warnings(self) -> list[Notice]:
        warnings = []
        if self.file.left_out:
            text = f"These parts of the {self.name} file were not imported: {some(self.file.left_out, 10)}."
            warnings.append(Notice("parts_not_imported", text))
        if self._default_grader:
            text = (
                f"The file names no grader, so tests with an answer got {self._default_grader}. "
                "To grade them in another way, give graders."
            )
            warnings.append(Notice("default_grader", text))
        if self._withheld:
            text = f'Give format: "{self.name}" to also get {some(self._withheld, 10)}.'
            warnings.append(Notice("format_not_named", text))
        return warnings


class SourceFields:
    """A record's fields by their snake-case names, however the file spells them. An empty cell is None."""

    def __init__(self, record: SourceRecord) -> None:
        self.record = record
        self._fields = dict(record.fields)
        self._keys = {folded(key): key for key in record.fields}

    def _key(self, name: str) -> str:
        return self._keys.get(name) or self._keys.get(_folded_camel_case(name), name)

    def has(self, *names: str) -> bool:
        """Whether the record has any of these keys, even with no value."""
        return any(self._key(name) in self.record.fields for name in names)

    @property
    def has_plain_input(self) -> bool:
        """Whether the record has an input under a name that the mapper knows."""
        return self.has("input", "messages", "vars", *INPUT_NAMES)

    @property
    def is_whole(self) -> bool:
        """Whether no field has been taken."""
        return len(self._fields) == len(self.record.fields)

    def get(self, name: str) -> Any:
        value = self._fields.get(self._key(name))
        is_empty_cell = self.record.tabular and isinstance(value, str) and not value.strip()
        return None if is_empty_cell else value

    def take(self, name: str) -> Any:
        """Remove a field, and return its value or None."""
        value = self.get(name)
        self._fields.pop(self._key(name), None)
        return value

    def take_objects(self, name: str) -> list[Json]:
        return objects(self.take(name), name)

    def merged_with(self, test: Json) -> Json:
        """The converted test together with the fields that were not taken."""
        graders = test.get("graders", [])
        name_apart(graders)
        graders = self.take_objects("graders") + graders
        converted = {key: value for key, value in test.items() if value is not None}
        merged = self._fields | converted | {"graders": graders}
        return TableRow(merged) if self.record.tabular else merged


@functools.cache
def _folded_camel_case(name: str) -> str:
    return to_camel(name).casefold()


def objects(value: Any, key: str) -> list[Json]:
    """A list of objects, which a table's cell holds as JSON."""
    with located(key):
        items = decoded(value) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise Refusal(f"{key} should be a JSON list of objects, got {quote(items)}")
    return items


def scripted(messages: list[Json], file: TestFile) -> Json:
    """A recorded conversation as a test: its opening, and the user's later turns. The agent gives its own replies."""
    roles = [message["role"] for message in messages]
    if "user" not in roles:
        raise Refusal("its conversation has no turn of the user")
    length = roles.index("user") + 1
    later = messages[length:]
    if any(message["role"] != "user" for message in later):
        file.leave_out("the recorded replies")
    opening = {"input": messages[0]["content"]} if length == 1 else {"messages": messages[:length]}
    return opening | {"turns": [message["content"] for message in later if message["role"] == "user"] or None}
