"""Helpers for the converters of other tools' tests: stand-ins for what they cannot convert, and a list of those."""

import re
from collections import Counter
from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, some
from evalwright.core.notices import Notice
from evalwright.core.scores import RESERVED_NAMES
from evalwright.core.spec import check_name
from evalwright.core.text import clip, count, quote

UNCONVERTED = "unconverted"
"""The type of the stand-in grader, and the tag of the tests that have one."""
_MAX_REASONS = 30
_MAX_PLACES = 200
_MAX_NAME_CHARS = 200

Entry = dict[str, Any]
"""One of a test's graders."""


def stand_in(reason: str, original: Any = None) -> Entry:
    """A grader that always errors, in place of a check that cannot be converted."""
    return {"type": UNCONVERTED, "reason": clip(reason, 240), "original": original}


def simulated_user_stand_in(original: Any) -> Entry:
    return stand_in("a simulated user needs a model: give the test user: {model, goal}", original)


def with_stand_ins(graders: list[Entry], stand_ins: list[Entry]) -> list[Entry]:
    """A test's graders, followed by the stand-ins for what concerns the whole test."""
    if not stand_ins:
        return graders
    # This is no longer the test that the other tool would run, so it must not fail either.
    return [grader | {"required": False} for grader in graders] + stand_ins


def expected_call(tool: Any, arguments: Any) -> dict[str, Any]:
    """A call for the tool_calls grader, with exactly these arguments."""
    return {"tool": tool, "arguments": literal(arguments or {})}


def literal(value: Any) -> Any:
    """A matcher for exactly this value, even if it has keys that look like matchers."""
    return {"$literal": value} if '"$' in jsontext.dumps(value) and isinstance(value, dict | list) else value


def number(value: Any, what: str) -> float:
    """A number, 0 or more. It may be given as text, as YAML's 0.70 and a table's cells are."""
    if jsontext.is_number(value) and 0 <= value < 1e15:
        return float(value)
    if isinstance(value, str) and re.fullmatch(r"([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE]-?[0-9])?", value):
        return float(value)
    raise Refusal(f"{what} should be a number, 0 or more, got {quote(value)}")


def judge(criterion: str) -> Entry:
    """A judge whose criterion is exactly this text, even if it looks like a template."""
    if "{{" in criterion or "{%" in criterion:
        return {"type": "judge", "criterion": "{{ criterion }}", "vars": {"criterion": criterion}}
    return {"type": "judge", "criterion": criterion}


def is_name(text: str) -> bool:
    """Whether the text can be the name of a grader, a tag or a cluster."""
    try:
        check_name(text)
    except Refusal:
        return False
    return True


def name_apart(graders: list[Entry]) -> None:
    """Number the graders that share a name, which other tools allow, and drop names that are not valid."""
    uses: Counter[str] = Counter(RESERVED_NAMES)
    for grader in graders:
        name = str(grader.pop("name", None) or "").strip()[:_MAX_NAME_CHARS]
        if is_name(name):
            uses[name] += 1
            grader["name"] = name if uses[name] == 1 else f"{name}#{uses[name]}"


class UnconvertedParts:
    """What could not be converted, and where."""

    def __init__(self) -> None:
        self.file = ""
        """The file that is being read, if there are several."""
        self._places: dict[str, dict[str, None]] = {}
        """For each reason, its places as an ordered set."""
        self._unlisted = 0
        self._listed = 0
        self._tests = 0
        self._skipped = 0

    def skip(self, where: str, reason: str) -> None:
        """Record a part of the file that gave no test at all."""
        self._skipped += 1
        self._add(where, f"not imported: {reason}")

    def note(self, where: str, test: dict[str, Any]) -> bool:
        """Record the test's stand-ins, and say whether it has any."""
        reasons = [grader["reason"] for grader in test["graders"] if grader.get("type") == UNCONVERTED]
        for reason in reasons:
            self._add(where, reason)
        if reasons:
            self._tests += 1
        return bool(reasons)

    def _add(self, where: str, reason: str) -> None:
        where = clip(f"{self.file} {where}".strip(), 80)
        reason = clip(reason, 260)
        if where in self._places.get(reason, ()):
            return
        if self._has_room_for(reason):
            self._places.setdefault(reason, {})[where] = None
            self._listed += 1
        else:
            self._unlisted += 1

    def _has_room_for(self, reason: str) -> bool:
        if reason in self._places:
            return self._listed < _MAX_PLACES
        return len(self._places) < _MAX_REASONS

    def listed(self) -> list[str]:
        """A line for each reason, with its places."""
        lines = [f"{', '.join(places)}: {reason}" for reason, places in self._places.items()]
        return [*lines, f"and {self._unlisted:,} more"] if self._unlisted else lines

    def warnings(self) -> list[Notice]:
        if not self._places:
            return []
        examples = [f"{next(iter(places))}: {clip(reason, 60)}" for reason, places in self._places.items()]
        text = f"Not everything was converted ({some(examples, 2)}); the reply's unconverted has the list."
        if self._skipped:
            text += f" {count(self._skipped, 'item')} gave no test."
        if self._tests:
            text += (
                f" In {count(self._tests, 'test')}, tagged {UNCONVERTED}, a check became a grader that always errors."
                " Call save_tests to replace it."
            )
        return [Notice("unconverted", text)]
