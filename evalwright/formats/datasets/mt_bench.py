"""MT-Bench's questions."""

from evalwright.core.errors import Refusal
from evalwright.core.spec import decoded
from evalwright.core.text import quote
from evalwright.formats.datasets.base import CORRECT, Evidence, SourceFields, TestFormat
from evalwright.formats.fields import Json, parsed
from evalwright.formats.readers.json_file import SourceRecord


class MtBench(TestFormat):
    """All of the user's messages in `turns`, the first included, and perhaps a reference answer for each."""

    name = "mt-bench"

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = SourceFields(record)
        has_other_input = fields.has_plain_input or fields.has("recording")
        if has_other_input or not _is_texts(parsed(fields.get("turns"))):
            return Evidence.NONE
        return Evidence.COMMON_FIELDS

    def convert(self, fields: SourceFields) -> Json:
        turns = decoded(fields.take("turns"))
        if not _is_texts(turns):
            raise Refusal(f"turns should be a list of the user's messages, got {quote(turns)}")
        expected = self._last_reference(parsed(fields.take("reference")), len(turns))
        category = fields.take("category")
        return {
            "name": fields.take("name") or fields.take("question_id"),
            "input": turns[0],
            "turns": turns[1:] or None,
            "expected": expected,
            "tags": [category] if category else None,
            "graders": self.default_graders(fields, CORRECT, "the judge preset correct") if expected else [],
        }

    def _last_reference(self, references: object, turns: int) -> object:
        """The reference answer of the last turn, which is the one that is graded."""
        if not isinstance(references, list):
            return references
        if any(references[: turns - 1]):
            self.file.leave_out("the reference of an earlier turn")
        return (references[turns - 1] or None) if len(references) >= turns else None


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
