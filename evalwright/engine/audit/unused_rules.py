"""Finding the rules of a `fields` grader that apply to no test, as happens when a path is misspelt."""

from collections import defaultdict
from collections.abc import Iterable

from evalwright.core.errors import suggest
from evalwright.core.notices import Notice
from evalwright.core.text import quote
from evalwright.engine.audit.findings import AuditedTest

_MAX_WARNINGS = 5


def warnings(tests: Iterable[AuditedTest]) -> list[Notice]:
    """A warning for each such rule. Tests may share a rule that only some of them have the field for."""
    named: dict[str, set[str]] = defaultdict(set)
    present: set[str] = set()
    visible: set[str] = set()
    for item in tests:
        for frozen, grader in item.grading.graders:
            if rules := grader.field_rules(item.test):
                present |= rules.present
                if not item.version.holdout:
                    named[frozen.name] |= rules.named
                    visible |= rules.present

    unused = [(grader, path) for grader, paths in named.items() for path in sorted(paths - present)]
    return [
        Notice(
            "unused_field_rule",
            f"The grader {grader} has a rule for {quote(path)}, but none of the tests checked has that field. "
            + suggest(path, sorted(visible), label="The fields are"),
        )
        for grader, path in unused[:_MAX_WARNINGS]
    ]
