"""Cases of the Berkeley Function Calling Leaderboard as tests.

An answer lists, for each argument, the values that it may have. "" among them marks it as optional.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.messages import read_messages
from evalwright.core.text import quote
from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFormat
from evalwright.formats.datasets.unconverted import stand_in
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.records import read_records

_JSON_TYPES = ("object", "number", "array", "string", "integer", "boolean", "null")
_TYPES = {"dict": "object", "float": "number", "tuple": "array"} | {name: name for name in _JSON_TYPES}
_OPTIONAL = ""


class Bfcl(TestFormat):
    """A file of questions, whose answers are in a file of the same name under possible_answer."""

    name = "bfcl"

    def evidence(self, record: SourceRecord) -> Evidence:
        return Evidence.OWN_FIELDS if is_question(record.fields) or is_answer(record.fields) else Evidence.NONE

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        if is_answer(record.fields):
            raise Refusal("has only BFCL's answers. Import the file of the same name in the parent folder instead.")
        if not is_question(record.fields):
            yield ConvertedTest(record, None)
        elif test := self._test(record):
            yield ConvertedTest(replace(record, fields=test), record.fields)

    def _test(self, record: SourceRecord) -> dict[str, Any] | None:
        """The test of a question, or None if the question cannot be read."""
        name = record.fields["id"]
        try:
            # With no calls to make, this is the whole test of BFCL's irrelevance cases.
            test = convert(record.fields, {"id": name, "ground_truth": []})
        except Refusal as refusal:
            self.file.unconverted.skip(record.where, str(refusal))
            return None
        if name in self._answers:
            answer = self._answers[name]
            try:
                test = convert(record.fields, answer)
            except Refusal as refusal:
                test["graders"] = [stand_in(str(refusal), answer)]
        elif "irrelevance" not in name:
            test["graders"] = [stand_in(f"its answer is not in {quote(self._answer_file, 120)}")]
        return test

    @property
    def _answer_file(self) -> str:
        return f"possible_answer/{self.file.path.name}"

    @functools.cached_property
    def _answers(self) -> dict[str, dict[str, Any]]:
        path = self.file.project.inside(str(self.file.path.parent / self._answer_file))
        if not path.is_file():
            return {}
        with located(self._answer_file):
            return {str(record.fields.get("id")): record.fields for record in read_records(path, None)}


def is_question(record: dict[str, Any]) -> bool:
    turns = record.get("question")
    return "id" in record and isinstance(turns, list) and bool(turns) and isinstance(turns[0], list)


def is_answer(record: dict[str, Any]) -> bool:
    return record.keys() == {"id", "ground_truth"} and isinstance(record["ground_truth"], list)


def to_test(question: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """A test from a question record and the record of the same id under possible_answer."""
    with located(_field(question, "id", str)):
        return convert(question, answer)


def convert(question: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """The same as `to_test`, but a refusal does not name the case."""
    name = _field(question, "id", str)
    if answer.get("id") != name:
        raise Refusal(f"the answer is for {quote(answer.get('id'))}")
    turns = _field(question, "question", list)
    if len(turns) != 1:
        raise Refusal(f"has {len(turns)} turns; only single-turn cases can be read")
    [messages] = turns
    read_messages(messages)  # Refuses what is not a list of messages.
    tools = [_tool(function) for function in _field(question, "function", list)]
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    calls = [_expected_call(call, schemas) for call in _field(answer, "ground_truth", list)]
    grader = {"type": "tool_calls", "calls": calls, "match": "unordered"}
    return {"name": name, "messages": messages, "tools": tools, "graders": [grader]}


def _field(record: Any, key: str, kind: type) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), kind):
        raise Refusal(f"a BFCL record needs {key} ({kind.__name__}), got {quote(record)}")
    return record[key]


def _tool(function: Any) -> dict[str, Any]:
    name = _field(function, "name", str)
    parameters = _schema(_field(function, "parameters", dict))
    return {"name": name, "description": function.get("description", ""), "parameters": parameters}


def _schema(declared: Any) -> dict[str, Any]:
    """A parameter as JSON Schema. BFCL names types as Python does, and has a keyword `optional` of its own."""
    if not isinstance(declared, dict):
        raise Refusal(f"a parameter should be an object, got {quote(declared)}")
    schema = {key: value for key, value in declared.items() if key not in ("type", "optional")}
    kind = declared.get("type", "any")
    if kind != "any":
        if str(kind) not in _TYPES:
            raise Refusal(f"unknown parameter type {quote(kind)}; only Python cases can be read")
        schema = {"type": _TYPES[kind], **schema}
    if "properties" in schema:
        schema["properties"] = {key: _schema(item) for key, item in _field(schema, "properties", dict).items()}
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    return schema


def _expected_call(call: Any, schemas: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if not isinstance(call, dict) or len(call) != 1:
        raise Refusal(f"a call should be {{function: {{argument: [values]}}}}, got {quote(call)}")
    [tool] = call
    if tool not in schemas:
        raise Refusal(f"the answer calls {quote(tool)}, which is not offered. {suggest(tool, schemas)}")
    return {"tool": tool, "arguments": _object_matcher(_field(call, tool, dict), schemas[tool])}


def _object_matcher(accepted: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    matchers = {}
    for key in accepted:
        if key.startswith("$"):
            raise Refusal(f"the key {quote(key)} would be read as a matcher")
        declared = schema.get("properties", {}).get(key, {})
        values = _field(accepted, key, list)
        matchers[key] = _argument_matcher(values, declared, required=key in schema.get("required", ()))
    return matchers


def _argument_matcher(values: list[Any], schema: dict[str, Any], *, required: bool) -> Any:
    """A matcher for any of the values. As in BFCL's checker, a required argument stays so despite the mark."""
    choices = [_value_matcher(value, schema) for value in values if value != _OPTIONAL]
    if _OPTIONAL in values:
        # That checker also takes the mark as a value: empty text, or an empty list.
        empties: dict[str, list[Any]] = {"string": [""], "array": [[]]}
        choices += empties.get(schema.get("type", "string"), [])
        if not required:
            return {"$optional": True, "$one_of": choices} if choices else {"$absent": True}
    if not choices:
        raise Refusal("an argument has no accepted value")
    return choices[0] if len(choices) == 1 else {"$one_of": choices}


def _value_matcher(value: Any, schema: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return _object_matcher(value, schema)
    if isinstance(value, list):
        return [_value_matcher(item, schema.get("items", {})) for item in value]
    return {"$loose": value} if isinstance(value, str) else value
