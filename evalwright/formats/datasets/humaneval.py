"""HumanEval's problems."""

from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat
from evalwright.formats.datasets.unconverted import stand_in
from evalwright.formats.fields import Json
from evalwright.formats.readers.json_file import SourceRecord


class HumanEval(TestFormat):
    """The start of a function, with a solution and unit tests. Running a model's code is left to the user's grader."""

    name = "humaneval"

    def evidence(self, record: SourceRecord) -> Evidence:
        has_fields = record.fields.keys() >= {"task_id", "prompt", "entry_point", "test"}
        return Evidence.OWN_FIELDS if has_fields else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        test: Json = {}
        if "expected" not in self.file.mapping:
            test["expected"] = fields.take("canonical_solution")
        if not self.has_graders(fields):
            reason = 'its test is code, which is not run. Give graders, with mapping {"expected": "test"}'
            test["graders"] = [stand_in(reason, fields.take("test"))]
        if self.may_add("task_id as the name and entry_point as a variable"):
            test |= {"name": fields.take("task_id"), "vars": {"entry_point": fields.take("entry_point")}}
        return test
