"""pydantic-evals' data sets, in YAML or JSON."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.core.text import clip, quote
from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat
from evalwright.formats.datasets.unconverted import Entry, judge, number, stand_in
from evalwright.formats.fields import Json
from evalwright.formats.readers.columns import INPUT_NAMES
from evalwright.formats.readers.json_file import SourceRecord

_FIRST_ARGUMENTS = {"Equals": "value", "Contains": "value", "MaxDuration": "seconds", "LLMJudge": "rubric"}
_FALSE = (False, "False")
_TRUE = (True, "True")


class PydanticEvals(TestFormat):
    """Cases with evaluators of their own, and evaluators for all of them."""

    name = "pydantic-evals"

    def evidence(self, record: SourceRecord) -> Evidence:
        is_case = "cases" in (record.outer or {}) and "inputs" in record.fields
        return Evidence.OWN_FIELDS if is_case and not SourceFields(record).has_plain_input else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        dataset = fields.record.outer or {}
        if dataset.get("report_evaluators"):
            self.file.leave_out("report_evaluators")
        expected = fields.take("expected_output")
        graders = []
        for evaluator in _evaluators(fields.take("evaluators")) + _evaluators(dataset.get("evaluators")):
            kind, arguments = _kind_and_arguments(evaluator)
            # pydantic-evals skips this one where there is nothing to compare with.
            if kind == "EqualsExpected" and expected is None:
                continue
            try:
                graders.append(self._grader(kind, arguments) | {"name": arguments.get("evaluation_name")})
            except Refusal as refusal:
                graders.append(stand_in(f"{clip(kind, 60)}: {refusal}", evaluator))
        return _input(fields.take("inputs")) | {"expected": expected, "graders": graders}

    def _grader(self, kind: str, arguments: Json) -> Entry:
        match kind:
            case "EqualsExpected":
                return {"type": "equals", "whitespace": "exact"}
            case "Equals" if arguments.get("value") is not None:
                return {"type": "equals", "value": arguments["value"], "whitespace": "exact"}
            case "Contains":
                return _contains(arguments)
            case "MaxDuration":
                return {"type": "limits", "max_latency_ms": _seconds(arguments.get("seconds")) * 1000}
            case "LLMJudge":
                return self._judge(arguments)
        raise Refusal("no grader has this meaning")

    def _judge(self, arguments: Json) -> Entry:
        rubric = arguments.get("rubric")
        if not isinstance(rubric, str) or not rubric.strip():
            raise Refusal(f"its rubric should be text, got {quote(rubric)}")
        if arguments.get("model"):
            self.file.leave_out("a judge's model")
        return judge(rubric) | {
            "reference": arguments.get("include_expected_output") in _TRUE,
            "required": arguments.get("assertion") not in _FALSE,
        }


def _evaluators(value: Any) -> list[Any]:
    if not isinstance(value, list | None):
        raise Refusal(f"evaluators should be a list, got {quote(value)}")
    return value or []


def _kind_and_arguments(evaluator: Any) -> tuple[str, Json]:
    """An evaluator is written as its name, as {name: first argument}, or as {name: {argument: value}}."""
    if not isinstance(evaluator, dict) or len(evaluator) != 1:
        return as_text(evaluator), {}
    [(kind, value)] = evaluator.items()
    return kind, value if isinstance(value, dict) else {_FIRST_ARGUMENTS.get(kind, "value"): value}


def _seconds(value: Any) -> float:
    """A number of seconds, or a timedelta as pydantic writes one, such as PT30S."""
    if isinstance(value, str) and value.startswith("P"):
        with suppress(ValidationError):
            return TypeAdapter(timedelta).validate_python(value).total_seconds()
    return number(value, "seconds")


def _contains(arguments: Json) -> Entry:
    value = arguments.get("value")
    if not isinstance(value, str) or not value:
        raise Refusal("only a search for text can be converted")
    return {"type": "contains", "value": value, "case_sensitive": arguments.get("case_sensitive") not in _FALSE}


def _input(inputs: Any) -> Json:
    """The task's inputs. An object becomes the variables, and its question, if it has one, is the input too."""
    if not isinstance(inputs, dict):
        return {"input": None if inputs is None else as_text(inputs)}
    questions = [inputs[name] for name in INPUT_NAMES if isinstance(inputs.get(name), str)]
    has_one_question = len(questions) == 1 and "input" not in inputs
    return {"vars": inputs, "input": questions[0] if has_one_question else None}
