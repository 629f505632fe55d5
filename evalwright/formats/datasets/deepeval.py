"""DeepEval's goldens, of single turns and of conversations."""

from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat, scripted
from evalwright.formats.datasets.unconverted import Entry, simulated_user_stand_in, stand_in, with_stand_ins
from evalwright.formats.fields import Json, objects_of, parsed
from evalwright.formats.readers.json_file import SourceRecord

_OWN_KEYS = ("actual_output", "retrieval_context", "expected_tools", "tools_called", "additional_metadata")
_CONVERSATION_KEYS = ("expected_outcome", "user_description")
_MEDIA_PLACEHOLDER = "[DEEPEVAL:"
_REACHES_OUTCOME = {
    "type": "judge",
    "criterion": "The conversation reaches this outcome: {{ expected }}",
    "target": "conversation",
    "reference": False,
}


class DeepEval(TestFormat):
    """Goldens. DeepEval's metrics are in code, so the file has only what they would compare with."""

    name = "deepeval"

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = SourceFields(record)
        is_golden = fields.has("input") and fields.has(*_OWN_KEYS)
        return Evidence.OWN_FIELDS if is_golden or _is_conversation(fields) else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        is_conversation = fields.has("scenario") and not fields.has("input")
        return self._conversation(fields) if is_conversation else self._golden(fields)

    def _golden(self, fields: SourceFields) -> Json:
        # The mapper reads expected_output itself, but not the spelling of DeepEval's cloud.
        test = {"expected": fields.take("expected_output")} if "expectedOutput" in fields.record.fields else {}
        graders: list[Entry] = []
        lists_tools = self.file.is_named or objects_of(parsed(fields.get("expected_tools")))
        if lists_tools and self.converts_check(fields, "expected_tools"):
            tools = fields.take_objects("expected_tools")
            # As in DeepEval's default, only the names count.
            graders.append({"type": "tool_calls", "calls": [{"tool": tool.get("name")} for tool in tools]})
            if any(tool.get("input_parameters") or tool.get("inputParameters") for tool in tools):
                self.file.leave_out("the arguments of expected_tools")
        if test.get("expected", fields.get("expected_output")) not in (None, ""):
            graders += self.optional_judge(fields)
        if _MEDIA_PLACEHOLDER in str(fields.get("input")):
            graders = with_stand_ins(graders, [stand_in("its input has a placeholder for a file: give attachments")])
        if fields.get("comments") and self.may_add("comments as descriptions"):
            test["description"] = fields.take("comments")
        return test | {"graders": graders}

    def _conversation(self, fields: SourceFields) -> Json:
        scenario = fields.take("scenario")
        outcome = fields.take("expected_outcome") or None
        graders = [dict(_REACHES_OUTCOME)] if outcome else []
        messages = [{"role": turn.get("role"), "content": turn.get("content")} for turn in fields.take_objects("turns")]
        if any(message["role"] == "user" for message in messages):
            test = scripted(messages, self.file)
        else:
            test = {"vars": {"scenario": scenario}}
            user = {"goal": scenario, "persona": fields.take("user_description")}
            graders = with_stand_ins(graders, [simulated_user_stand_in(user)])
        return test | {"expected": outcome, "description": scenario, "graders": graders}


def _is_conversation(fields: SourceFields) -> bool:
    return fields.has("scenario") and fields.has(*_CONVERSATION_KEYS) and not fields.has_plain_input
