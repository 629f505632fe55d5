"""Converting Calibrate's bulk tests, in JSON or CSV, into our tests."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located
from evalwright.core.spec import decoded
from evalwright.core.text import quote
from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFormat, objects
from evalwright.formats.datasets.unconverted import Entry, judge, literal, name_apart, stand_in
from evalwright.formats.readers.columns import TableRow, folded, is_known
from evalwright.formats.readers.json_file import SourceRecord

_TYPES = ("response", "conversation", "tool_call", "general")
_KEYS = ("conversation_history", "evaluators", "tool_calls", "inputs")
_NO = ("false", "no", "n", "0")
_YES = ("true", "yes", "y", "1")


class _JudgedArgument(NamedTuple):
    path: str
    criterion: str


class Calibrate(TestFormat):
    """Tests with a conversation history, evaluators and expected tool calls."""

    name = "calibrate"

    def evidence(self, record: SourceRecord) -> Evidence:
        return Evidence.OWN_FIELDS if recognises(record) else Evidence.NONE

    @functools.cached_property
    def _flag_columns(self) -> set[str]:
        return flag_columns(self.head)

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        with located(record.where):
            test = to_test(record, self._flag_columns)
        yield ConvertedTest(replace(record, fields=test), record.fields)


def recognises(record: SourceRecord) -> bool:
    """Whether the record has something that only Calibrate writes."""
    fields = {folded(key): value for key, value in record.fields.items()}
    calls = str(fields.get("tool_calls", ""))
    return (
        "conversation_history" in fields
        or _test_type(record) in _TYPES
        or "evaluator_uuid" in str(fields.get("evaluators", ""))
        or any(key.endswith("/criteria") for key in fields)
        or "match_type" in calls
        or "accept_any_arguments" in calls
    )


def _test_type(record: SourceRecord) -> Any:
    """The type that a bulk file gives to all of its tests."""
    return (record.outer or {}).get("type")


def flag_columns(head: Sequence[SourceRecord]) -> set[str]:
    """Columns of yes and no, each of which attaches the evaluator of its name."""
    rows = [record.fields for record in head if record.tabular]
    if not rows:
        return set()
    flags = set()
    for column in rows[0]:
        if is_known(folded(column)) or folded(column) == "holdout" or "/" in column:
            continue
        values = {row.get(column, "").strip().lower() for row in rows} - {""}
        if values and values.issubset(_YES + _NO):
            flags.add(column)
    return flags


def to_test(record: SourceRecord, flags: set[str]) -> dict[str, Any]:
    """The record under our names. Keys that are not Calibrate's stay as they are."""
    test = {}
    calibrate_fields = {}
    for key, value in record.fields.items():
        if folded(key) in _KEYS:
            with located(key):
                calibrate_fields[folded(key)] = decoded(value)
        else:
            test[key] = value
    evaluators = objects(calibrate_fields.get("evaluators"), "evaluators")
    if record.tabular:
        evaluators = evaluators + _pop_evaluator_columns(test, flags)
    graders = [_evaluator_grader(evaluator, _test_type(record)) for evaluator in evaluators]
    calls = objects(calibrate_fields.get("tool_calls"), "tool_calls")
    expects_no_call = calibrate_fields.get("tool_calls") == [] and not graders
    if calls or expects_no_call:
        graders += _tool_call_graders(calls)
    name_apart(graders)
    if history := calibrate_fields.get("conversation_history"):
        test["messages"] = history
    if inputs := calibrate_fields.get("inputs"):
        test["vars"] = inputs
    test["graders"] = objects(decoded(test.get("graders")), "graders") + graders
    return TableRow(test) if record.tabular else test


def _pop_evaluator_columns(row: dict[str, str], flags: set[str]) -> list[dict[str, Any]]:
    """Take the `Evaluator` and `Evaluator/variable` columns out of a row, as the evaluators that JSON would list."""
    variables: dict[str, dict[str, str]] = {key: {} for key in row if key in flags}
    for key in [key for key in row if "/" in key]:
        name, _, variable = key.rpartition("/")
        variables.setdefault(name.strip(), {})[folded(variable)] = row.pop(key)
    evaluators = []
    for name, values in variables.items():
        flag = row.pop(name, "").strip().lower()
        if flag and flag not in _YES + _NO:
            raise Refusal(f"{quote(name)} should be true or false, got {quote(flag)}")
        if flag not in _NO:
            evaluators.append({"name": name, "variable_values": values})
    return evaluators


def _evaluator_grader(evaluator: dict[str, Any], test_type: Any) -> Entry:
    """A judge, if the evaluator's one variable is its criteria. Otherwise a stand-in."""
    values = evaluator.get("variable_values")
    name = evaluator.get("name")
    if isinstance(values, dict) and list(values) == ["criteria"] and str(values["criteria"] or "").strip():
        target = "conversation" if test_type == "conversation" else "reply"
        return judge(jsontext.as_text(values["criteria"])) | {"name": name, "target": target}
    label = quote(name or evaluator.get("evaluator_uuid"))
    return stand_in(f"the evaluator {label} needs its prompt, which is not in the file", evaluator)


def _tool_call_graders(expected: list[dict[str, Any]]) -> list[Entry]:
    """One grader for all the expected calls, and a judge for each argument that asks for one."""
    calls: list[dict[str, Any]] = []
    judges = []
    for call in expected:
        tool = call.get("tool")
        arguments = call.get("arguments")
        if not isinstance(tool, str) or not isinstance(arguments, dict | None):
            raise Refusal(f"a tool call should be {{tool, arguments}}, got {quote(call)}")
        if call.get("accept_any_arguments") is True or not arguments:
            calls.append({"tool": tool})
            continue
        judged: list[_JudgedArgument] = []
        matchers = {key: _matcher(value, f"$[{jsontext.dumps(key)}]", judged) for key, value in arguments.items()}
        calls.append({"tool": tool, "arguments": matchers})
        for path, criterion in judged:
            if sum(other.get("tool") == tool for other in expected) > 1:
                judges.append(stand_in(f"llm_judge cannot tell the calls of {quote(tool)} apart", call))
            else:
                judges.append(judge(criterion) | {"tool": tool, "argument": path})
    return [{"type": "tool_calls", "calls": calls, "match": "unordered"}, *judges]


def _matcher(value: Any, path: str, judged: list[_JudgedArgument]) -> Any:
    """Our matcher for the argument at a JSON path. One that needs a judge matches anything, and joins `judged`."""
    if not isinstance(value, dict) or any(key.startswith("$") for key in value):
        return literal(value)
    match value.get("match_type"):
        case None:
            return {key: _matcher(item, f"{path}[{jsontext.dumps(key)}]", judged) for key, item in value.items()}
        case "exact" if "value" in value:
            return literal(value["value"])
        case "llm_judge" if isinstance(value.get("criteria"), str):
            judged.append(_JudgedArgument(path, value["criteria"]))
        case "any":
            pass
        case _:
            raise Refusal(f"match_type should be exact with value, llm_judge with criteria, or any: {quote(value)}")
    return {"$any": True}
