"""promptfoo's assertions as graders. One whose meaning no grader has becomes a stand-in that errors."""

import re
from dataclasses import dataclass
from typing import Any

from evalwright.core import jsontext, patterns
from evalwright.core.errors import Refusal
from evalwright.core.text import clip, quote
from evalwright.formats.datasets.promptfoo.files import ReferencedFiles, is_reference
from evalwright.formats.datasets.promptfoo.rows import split_list
from evalwright.formats.datasets.unconverted import Entry, number, stand_in
from evalwright.formats.readers import yaml_file
from evalwright.formats.readers.dotted_paths import follow
from evalwright.host import templates

_FACTUALITY = ("factuality", "model-graded-factuality")
_JUDGED = ("llm-rubric", "g-eval", "model-graded-closedqa", *_FACTUALITY)
_CONTAINS = re.compile(r"(?P<ignore_case>i?)contains(?:-(?P<match>all|any))?")
_LIMITS = {"cost": "max_cost_usd", "latency": "max_latency_ms"}
_OTHER_TYPES = ("equals", "regex", "starts-with", "is-json", "contains-json", "is-refusal")
_KEYS = {"type", "value", "threshold", "weight", "metric", "provider", "config", "description", "assert"}
_SCALE = {"0": "not met at all"} | {str(n): f"about {n}0% met" for n in range(1, 10)} | {"10": "fully met"}
_FACTUALITY_CRITERION = (
    "The reply is factually consistent with the reference answer. It may say less or more than the reference, or "
    "differ in ways that do not matter to the facts, but it must not disagree with it."
)
_G_EVAL_THRESHOLD = 0.7
_ROUNDING_SLACK = 1e-9
_BARE_VARIABLE = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")


@dataclass(frozen=True)
class AssertConverter:
    """Converts the assertions of one test."""

    variables: dict[str, Any]
    options: dict[str, Any]
    files: ReferencedFiles

    def graders(self, assertion: Any) -> list[Entry]:
        """The graders of one assertion, which share its weight. Only an assert-set gives several."""
        if not isinstance(assertion, dict) or not isinstance(assertion.get("type"), str):
            return [stand_in(f"an assertion has no type: {quote(assertion)}", assertion) | {"weight": 1.0}]
        weight = 1.0
        try:
            weight = number(assertion.get("weight", 1), "weight")
            graders = self._set_graders(assertion) if assertion["type"] == "assert-set" else [self._grader(assertion)]
        except Refusal as refusal:
            graders = [stand_in(f"{clip(assertion['type'], 60)}: {refusal}", assertion)]
        total = sum(grader.get("weight", 1) for grader in graders) or 1
        for grader in graders:
            grader["weight"] = weight * grader.get("weight", 1) / total
            # promptfoo passes an assertion of weight 0 whatever it finds.
            grader["required"] = grader["weight"] > 0
            grader["name"] = grader.get("name") or assertion.get("metric")
        return graders

    def _set_graders(self, assertion: dict[str, Any]) -> list[Entry]:
        members = assertion.get("assert")
        if not isinstance(members, list) or assertion.keys() - _KEYS:
            raise Refusal("only a plain list under assert can be converted")
        graders = [grader for member in members for grader in self.graders(member)]
        check_threshold(assertion.get("threshold"), graders)
        return graders

    def _grader(self, assertion: dict[str, Any]) -> Entry:
        kind = assertion["type"].removeprefix("not-")
        negate = kind != assertion["type"]
        if not (kind in _JUDGED or kind in _LIMITS or kind in _OTHER_TYPES or _CONTAINS.fullmatch(kind)):
            raise Refusal("no grader has this meaning")
        if extra := [key for key in assertion if key not in _KEYS]:
            raise Refusal(f"its {clip(extra[0], 40)} cannot be converted")
        if kind in _LIMITS:
            return {"type": "limits", _LIMITS[kind]: number(assertion.get("threshold"), "threshold"), "negate": negate}
        if changed := [key for key in ("transform", "postprocess") if self.options.get(key)]:
            raise Refusal(f"it checks the output after options.{changed[0]}, which cannot be converted")
        if kind == "is-refusal":
            return {"type": "judge", "preset": "refused", "negate": negate}
        value = assertion.get("value")
        if isinstance(value, list):
            value = [self._loaded(item) for item in value]
        loaded = self._loaded(value)
        if kind in _JUDGED:
            return self._judge(kind, loaded, assertion.get("threshold")) | {"negate": negate}
        rendered = loaded if is_reference(value) else self._rendered(loaded)
        if kind.endswith("-json"):
            return _json_grader(kind, rendered) | {"negate": negate}
        return _text_grader(kind, rendered) | {"negate": negate}

    def _loaded(self, value: Any) -> Any:
        """The content of a file, if the value refers to one."""
        if isinstance(value, str) and value.startswith("package:"):
            raise Refusal(f"{quote(value)} is code, which is not run")
        return self.files.value(value) if is_reference(value) else value

    def _rendered(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._rendered(item) if isinstance(item, str) else item for item in value]
        if not isinstance(value, str):
            return value
        return templates.render(_BARE_VARIABLE.sub(self._joined_if_list, value), self.variables)

    def _joined_if_list(self, expression: re.Match[str]) -> str:
        """promptfoo writes a list as its items between commas, where our templates would write JSON."""
        is_list = isinstance(follow(self.variables, expression[1]), list)
        return f"{{{{ {expression[1]} | join(',') }}}}" if is_list else expression[0]

    def _judge(self, kind: str, value: Any, threshold: Any) -> Entry:
        if "rubricPrompt" in self.options:
            raise Refusal("options.rubricPrompt changes how it is judged")
        if kind in _FACTUALITY and "factuality" in self.options:
            raise Refusal("options.factuality changes how it is judged")
        if kind == "g-eval" and isinstance(value, list) and value:
            listed = "\n".join(f"- {jsontext.as_text(item)}" for item in value)
            value = f"Rate the reply on each of these, and give the average.\n{listed}"
        if not isinstance(value, str) or not self._rendered(value).strip():
            raise Refusal(f"its value should be text, got {quote(value)}")
        if kind in _FACTUALITY:
            return {"type": "judge", "criterion": _FACTUALITY_CRITERION, "value": self._rendered(value)}
        # The criterion stays a template, so that tests which share it share one judge.
        grader: Entry = {"type": "judge", "criterion": value}
        if mark := _judge_threshold(kind, threshold):
            grader |= {"scale": _SCALE, "pass_mark": round(mark * 10, 9) or 1}
        return grader


def _judge_threshold(kind: str, threshold: Any) -> float:
    """The score from 0 to 1 at which a judged assertion passes. 0 means that the judge gives a verdict, not a score."""
    mark = 0.0
    if threshold is not None and kind != "model-graded-closedqa":
        mark = number(threshold, "threshold")
    if mark > 1:
        raise Refusal(f"its threshold should be at most 1, got {mark:g}")
    return _G_EVAL_THRESHOLD if kind == "g-eval" and not mark else mark


def _text_grader(kind: str, value: Any) -> Entry:
    if value is None:
        raise Refusal("it has no value")
    if kind == "equals":
        wanted = value if isinstance(value, dict | list) else jsontext.as_text(value)
        return {"type": "equals", "value": wanted, "whitespace": "exact"}
    contains = _CONTAINS.fullmatch(kind)
    if contains and contains["match"]:
        items = value if isinstance(value, list) else split_list(jsontext.as_text(value))
        wanted = [jsontext.as_text(item) for item in items if item not in ("", None)]
    elif isinstance(value, dict | list):
        raise Refusal(f"its value should be text, got {quote(value)}")
    else:
        wanted = jsontext.as_text(value)
    if not wanted:
        raise Refusal("its value is empty, which every output would match")
    if contains:
        return {
            "type": "contains",
            "value": wanted,
            "match": contains["match"] or "all",
            "case_sensitive": not contains["ignore_case"],
        }
    pattern = f"^{re.escape(str(wanted))}" if kind == "starts-with" else wanted
    patterns.compiled(pattern)  # Refuses a pattern that is not valid.
    return {"type": "regex", "value": pattern}


def _json_grader(kind: str, schema: Any) -> Entry:
    schema = yaml_file.load(schema) if isinstance(schema, str) else schema
    if not isinstance(schema, dict | None):
        raise Refusal(f"its value should be a JSON Schema, got {quote(schema)}")
    if kind == "is-json":
        return {"type": "json_schema", "schema": schema or {}}
    return {"type": "json_schema", "schema": schema or {}, "any_object": True}


def check_threshold(threshold: Any, graders: list[Entry]) -> None:
    """Refuse a threshold on the weighted score, unless it means what we do: that every check must pass."""
    if threshold is None or not graders:
        return
    mark = number(threshold, "threshold")
    if not _needs_every_pass(mark, graders):
        raise Refusal(f"threshold {mark:g} passes on a weighted score, and here every required grader must pass")


def _needs_every_pass(mark: float, graders: list[Entry]) -> bool:
    weights = [grader["weight"] for grader in graders if grader["weight"]]
    gives_partial_scores = any(grader["type"] == "judge" for grader in graders)
    if gives_partial_scores or not weights:
        return False
    best_score_with_a_failure = 1 - min(weights) / sum(weights)
    return bool(best_score_with_a_failure + _ROUNDING_SLACK < mark <= 1)
