"""What an audit is given, and what it finds."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from evalwright.core.cases import TestSpec
from evalwright.core.notices import Notice
from evalwright.core.text import clip
from evalwright.engine.audit.grader_probes import Flaw
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.review import graduation
from evalwright.storage.definitions import Version

ControlFlaw = Literal["solution_fails", "idle_passes", "control_errored", "verify_passes_idle"]
IssueKind = Literal[
    ControlFlaw,
    Flaw,
    "duplicate",
    "conflicting",
    "holdout_exposed",
    "never_passed",
    "never_forbidden",
    "ready_to_graduate",
]
MESSAGES: dict[IssueKind, str] = {
    "solution_fails": "The reference solution fails the test. Mend the solution, the workspace or the grader.",
    "idle_passes": "An agent that does nothing passes. Make the graders or the verify command ask for the work.",
    "control_errored": (
        "A control trial reached no verdict, so a real trial may not reach one either. Fix the error that it reports."
    ),
    "reference_fails": "The reference answer fails the test's own graders. Mend expected or the grader.",
    "passes_empty": "An empty answer passes. Tighten the graders, or add one that checks the answer.",
    "passes_wrong": "A nonsense answer passes. Tighten the graders, or add one that checks the answer.",
    "reference_may_fail": "expected fails the test's own graders. That is fine only if it is not meant as an answer.",
    "letter_as_text": 'A letter is compared as text, so "Answer: C" contains A, and "**B**" does not equal B. '
    "If it names an option, use the choice grader.",
    "only_prohibits": "An agent that does nothing passes, since the graders only forbid or limit. Add what it must do.",
    "verify_passes_idle": "The verify command passes on the untouched workspace, so it does not check the work.",
    "holdout_exposed": "A held-out test has the same input as a visible one, so it is not really held out.",
    "duplicate": "The test has the same input and grading as another, so it counts twice. Archive one of them.",
    "conflicting": "The test has the same input as another, but a different expected. Check that both can be right.",
    "never_passed": "No variant has ever passed. Read a transcript: the test may be broken, not hard.",
    "never_forbidden": "These tools are required and never forbidden, so an agent that always calls them passes. "
    "Add a test where the call is wrong.",
    "ready_to_graduate": f"These {graduation.RULE}. Promote them to a regression suite.",
}
_BLOCKING: tuple[IssueKind, ...] = (
    "solution_fails",
    "idle_passes",
    "control_errored",
    "reference_fails",
    "passes_empty",
    "passes_wrong",
)
_EXAMPLES = 5
# Control trials are slow to repeat, so more of their tests are named at once.
_CONTROL_EXAMPLES = 20
_DETAIL_CHARS = 160


class AuditedTest(NamedTuple):
    """A test that can run, as stored and as parsed, with its graders."""

    version: Version
    test: TestSpec
    grading: Grading


@dataclass
class AuditIssue:
    """One kind of issue, and the tests that have it."""

    kind: IssueKind
    tests: int = 0
    held_out: int = 0
    """How many of the tests are held out. They are never among the examples."""
    examples: list[str] = field(default_factory=list)

    @property
    def advisory(self) -> bool:
        """Whether it is only advice. The other issues make a test's result meaningless."""
        return self.kind not in _BLOCKING


@dataclass
class ControlResults:
    """How many tests each control was tried on, and what came of it."""

    idle_tried: int = 0
    solutions_tried: int = 0
    solutions_failed: int = 0
    cost_usd: float = 0.0
    """What judges are known to have cost."""
    passed_by_idle: set[int] = field(default_factory=set)
    """The ids of the tests that the idle agent passed."""


@dataclass
class Audit:
    """The issues that an audit found."""

    by_kind: dict[IssueKind, AuditIssue] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    controls: ControlResults | None = None
    _noted: set[tuple[IssueKind, int]] = field(default_factory=set)

    @property
    def findings(self) -> list[AuditIssue]:
        """The issues in the order of `MESSAGES`, which is worst first."""
        return [self.by_kind[kind] for kind in MESSAGES if kind in self.by_kind]

    def note(self, kind: IssueKind, test: Version, detail: str = "") -> None:
        """Record that a test has an issue. It counts once, with the first detail that is given."""
        if (kind, test.id) in self._noted:
            return
        self._noted.add((kind, test.id))
        most_examples = _CONTROL_EXAMPLES if kind in get_args(ControlFlaw) else _EXAMPLES
        issue = self.by_kind.setdefault(kind, AuditIssue(kind))
        issue.tests += 1
        if test.holdout:
            issue.held_out += 1
        elif len(issue.examples) < most_examples:
            issue.examples.append(f"{test.name} ({clip(detail, _DETAIL_CHARS)})" if detail else test.name)
