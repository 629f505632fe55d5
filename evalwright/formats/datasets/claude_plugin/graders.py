"""The graders of `claude plugin eval` as ours. One whose meaning no grader has becomes a stand-in that errors."""

import re
from typing import Any

from evalwright.core import patterns
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.core.text import clip, quote
from evalwright.formats.datasets.unconverted import Entry, judge, number, stand_in
from evalwright.formats.fields import Json, object_of, text

_VOTES = 3
_JUDGE_TARGETS = {"last_message": "reply", "trace": "conversation"}
_ONE_ARGUMENT = re.compile(r'"(?P<name>\w+)"(?:\\s\*)?:(?:\\s\*)?"(?P<value>(?:[\w :?*+()\[\]-]|\\[wd.-])+)"')
"""A pattern for the JSON of one text argument, such as `"skill"\\s*:\\s*"notes"`, that cannot match past its quotes."""


def convert_graders(specs: list[Json]) -> list[Entry]:
    """A case's graders. Those that only show that the plugin was used do not decide, unless there are no others."""
    has_scored_graders = not all(map(_is_indicator, specs))
    graders = []
    for spec in specs:
        kind = as_text(spec.get("type"))
        try:
            grader = _grader(kind, spec) | {"weight": number(spec.get("weight", 1), "weight")}
        except Refusal as refusal:
            grader = stand_in(f"{clip(kind, 60)}: {refusal}", spec)
        if has_scored_graders and _is_indicator(spec):
            grader |= {"required": False, "weight": 0}
        graders.append(grader | {"name": spec.get("name")})
    return graders


def _is_indicator(spec: Json) -> bool:
    is_skill_call = spec.get("type") == "tool_used" and spec.get("tool") == "Skill"
    return spec.get("arm") == "with-only" or (is_skill_call and spec.get("arm") != "both")


def _grader(kind: str, spec: Json) -> Entry:
    match kind:
        case "regex":
            return _regex(spec)
        case "tool_used":
            return _tool_used(spec)
        case "tool_order":
            first = _call(spec.get("before"))
            then = _call(spec.get("after"))
            return {"type": "tool_calls", "calls": [then], "order": [{"first": first, "then": then}]}
        case "file_exists":
            file = {"path": _plain_path(spec.get("path")), "change": "added"}
            return _end_state(file) | {"negate": spec.get("exists") in (False, "False")}
        case "llm":
            return _judge(spec)
    raise Refusal("no grader has this meaning")


def _regex(spec: Json) -> Entry:
    if spec.get("pattern") in (None, ""):
        raise Refusal("it has no pattern")
    flags = "".join(flag for flag in "ims" if flag in str(spec.get("flags") or ""))
    pattern = (f"(?{flags})" if flags else "") + as_text(spec["pattern"])
    patterns.compiled(pattern)  # Refuses a pattern that is not valid.
    match = spec.get("match", "contains")
    target = spec.get("target", "last_message")
    if target == "last_message" and match in ("contains", "not_contains"):
        return {"type": "regex", "value": pattern, "negate": match == "not_contains"}
    if object_of(target).get("source") == "file" and match == "contains":
        return _end_state({"path": _plain_path(target.get("path")), "text": {"$regex": pattern}})
    raise Refusal(f"match {quote(match)} on the target {quote(target)} cannot be converted")


def _tool_used(spec: Json) -> Entry:
    call = _call(spec)
    least = int(number(spec.get("min", 1), "min"))
    most = None if spec.get("max") is None else int(number(spec["max"], "max"))
    if most == 0:
        return {"type": "tool_calls", "calls": [], "forbidden": [call]}
    if least == 0 and most is None:
        raise Refusal("any number of calls would pass")
    if "arguments" not in call:
        return {"type": "tool_calls", "calls": [], "counts": {call["tool"]: {"min": least, "max": most}}}
    if most is not None or least > 1:
        raise Refusal("calls that fit an input_match cannot be counted")
    return {"type": "tool_calls", "calls": [call]}


def _call(spec: Any) -> Json:
    """A call from a tool's name, or from {tool, input_match}."""
    tool = spec if isinstance(spec, str) else text(object_of(spec), "tool")
    if not tool:
        raise Refusal("it names no tool")
    pattern = object_of(spec).get("input_match")
    if pattern is None:
        return {"tool": tool}
    argument = _ONE_ARGUMENT.fullmatch(as_text(pattern))
    if argument is None:
        raise Refusal("its input_match is a pattern over all the arguments, and ours match one argument each")
    return {"tool": tool, "arguments": {argument["name"]: {"$regex": rf"^{argument['value']}\Z"}}, "subset": True}


def _plain_path(path: Any) -> str:
    if not isinstance(path, str) or not path or re.search(r"[*?\[{]", path):
        raise Refusal(f"its path should name one file, got {quote(path)}")
    return path


def _end_state(file: Json) -> Entry:
    return {"type": "end_state", "files": [file], "allow_extra": True}


def _judge(spec: Json) -> Entry:
    criteria = text(spec, "criteria")
    target = _JUDGE_TARGETS.get(as_text(spec.get("focus", "last_message")))
    if criteria is None:
        raise Refusal("it has no criteria")
    if target is None:
        raise Refusal(f"our judges cannot be shown its focus {quote(spec['focus'])}")
    return judge(criteria) | {"target": target, "samples": _VOTES, "reference": False}
