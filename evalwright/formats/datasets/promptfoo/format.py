"""promptfoo as one of the formats of test files."""

import functools
from collections.abc import Iterator

from evalwright.core.notices import Notice
from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFormat
from evalwright.formats.datasets.promptfoo.config import PromptfooReader, is_bare, is_marked
from evalwright.formats.datasets.promptfoo.files import ReferencedFiles
from evalwright.formats.fields import Json
from evalwright.formats.readers.columns import folded
from evalwright.formats.readers.json_file import SourceRecord


class Promptfoo(TestFormat):
    """A config, a list of cases, or a table with promptfoo's special columns."""

    name = "promptfoo"
    checks_key = "assert"

    def file_evidence(self) -> Evidence:
        if any(map(is_marked, self.head)):
            return Evidence.OWN_CHECKS
        has_only_variables = not self.file.mapping and all(map(is_bare, self.head))
        return Evidence.LAYOUT if has_only_variables else Evidence.NONE

    @functools.cached_property
    def _reader(self) -> PromptfooReader:
        files = ReferencedFiles(self.file.project, self.file.path.parent, self.file.encoding)
        return PromptfooReader(files, self.file.path, self.file.unconverted)

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        for test in self._reader.tests(record):
            # A mapping may name a variable with or without "vars.".
            variables = test.fields["vars"]
            original = record.fields | variables | {"vars": variables}
            self._remove_mapped_variables(test.fields)
            yield ConvertedTest(test, original)

    def _remove_mapped_variables(self, fields: Json) -> None:
        """Leave to the judges a variable that is mapped to expected: it is the answer, which an agent must not see."""
        answer = folded(self.file.mapping.get("expected", "").removeprefix("vars."))
        moved = {}
        for name, value in fields["vars"].items():
            is_mapped_input = name == "input" and "input" in self.file.mapping
            if folded(name) == answer or is_mapped_input:
                moved[name] = value
        fields["vars"] = {name: value for name, value in fields["vars"].items() if name not in moved}
        for grader in fields["graders"]:
            if moved and grader.get("type") == "judge":
                grader["vars"] = moved | grader.get("vars", {})

    def warnings(self) -> list[Notice]:
        return self._reader.warnings()
