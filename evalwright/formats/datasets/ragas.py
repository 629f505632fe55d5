"""Ragas's samples, of single turns and of conversations."""

from evalwright.core.jsontext import as_text
from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat, objects, scripted
from evalwright.formats.datasets.unconverted import Entry, expected_call, stand_in
from evalwright.formats.fields import Json, objects_of, parsed_literal
from evalwright.formats.readers.json_file import SourceRecord

_CHECKS = ("reference_context_ids", "reference_tool_calls", "reference_topics", "rubrics")
_OWN_KEYS = ("retrieved_contexts", "reference_contexts", "synthesizer_name", *_CHECKS)
_ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}


class Ragas(TestFormat):
    """Samples, under today's names or those of Ragas 0.1. Its metrics are in code, so the file does not name them."""

    name = "ragas"

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = SourceFields(record)
        is_current = fields.has("user_input") and (fields.has(*_OWN_KEYS) or bool(_turns(fields.get("user_input"))))
        is_old = fields.has("question") and fields.has("contexts") and fields.has("ground_truth", "ground_truths")
        return Evidence.OWN_FIELDS if is_current or is_old else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        # The mapper reads a single question and its reference itself.
        test: Json = {}
        if turns := _turns(fields.get("user_input")):
            fields.take("user_input")
            test = scripted(turns, self.file)
        # Ragas 0.1 has the app's own reply under this name, which the mapper would take for the reference.
        if fields.has("contexts") and fields.take("answer") is not None:
            self.file.leave_out("answer")
        if not fields.has("reference", "ground_truth"):
            test["expected"] = _old_reference(fields)
        graders = self._graders(fields)
        if test.get("expected") or fields.get("reference") or fields.get("ground_truth"):
            graders += self.optional_judge(fields)
        return test | {"graders": graders}

    def _graders(self, fields: SourceFields) -> list[Entry]:
        checks = {key: parsed_literal(fields.take(key)) for key in _CHECKS if self.converts_check(fields, key)}
        graders: list[Entry] = []
        if ids := checks.get("reference_context_ids"):
            graders.append({"type": "retrieval", "value": ids})
        if calls := objects(checks.get("reference_tool_calls"), "reference_tool_calls"):
            wanted = [expected_call(call.get("name"), call.get("args")) for call in calls]
            graders.append({"type": "tool_calls", "calls": wanted, "match": "exact"})
        if rubrics := checks.get("rubrics"):
            graders.append(stand_in("rubrics have no pass mark: give a judge their scale and a pass_mark", rubrics))
        if topics := checks.get("reference_topics"):
            graders.append(stand_in("reference_topics: no grader has this meaning", topics))
        return graders


def _turns(user_input: object) -> list[Json]:
    """The messages of a conversation. A single turn has none."""
    messages = objects_of(parsed_literal(user_input))
    if not all(str(message.get("type")) in _ROLES for message in messages):
        return []
    return [{"role": _ROLES[message["type"]], "content": message.get("content")} for message in messages]


def _old_reference(fields: SourceFields) -> str | None:
    references = parsed_literal(fields.take("ground_truths")) or []
    return "\n".join(map(as_text, references if isinstance(references, list) else [references])) or None
