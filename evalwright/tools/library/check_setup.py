"""The check_setup operation, which finds what would spoil a run before one is paid for."""

from typing import Self

from pydantic import Field, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.engine.audit import setup
from evalwright.engine.audit.controls import ControlOptions
from evalwright.engine.audit.findings import MESSAGES, ControlResults, IssueKind
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, Reply, at_most, clip, tail

_PROBLEMS_SHOWN = 25
_CHECKED_SHOWN = 100
_TOOLS_SHOWN = 20
_PROBLEM_CHARS = 600
_OUTPUT_CHARS = 300
_STDERR_CHARS = 1_000


class CheckSetup(Spec):
    agent: str | None = Field(None, description="Also call this agent once, on its first test.")
    suite: str | None = Field(None, description="Check this suite, not the agent's linked tests.")
    timeout_s: float = Field(30, gt=0, le=3600)
    controls: bool = Field(
        False, description="Check each workspace test with its solution, and with an agent that does nothing."
    )
    max_cost_usd: float | None = Field(None, gt=0, description="A budget that lets the controls call judges.")

    @model_validator(mode="after")
    def _controls_have_tests(self) -> Self:
        if self.controls and not (self.agent or self.suite):
            raise Refusal("controls needs tests to run on, so give suite or agent")
        if self.max_cost_usd is not None and not self.controls:
            raise Refusal("max_cost_usd is for the judges of control trials, so give controls=true with it")
        return self


class Problem(Reply):
    where: str
    message: str


class Probe(Reply):
    output: str
    latency_ms: float | None = None
    model: str | None = None
    cost_usd: float | None
    tools_called: list[str] | None = None
    stderr: str = ""


class AuditFinding(Reply):
    kind: IssueKind
    advisory: bool = Field(description="If true, it leaves ok as it is.")
    message: str
    tests: int
    held_out: int = 0
    examples: list[str] = Field(default_factory=list)


class Controls(Reply):
    """Counts of tests. A control that reached no verdict is in none of them."""

    idle_tried: int
    idle_passed: int
    solutions_tried: int
    solutions_failed: int
    cost_usd: float | None = None


class SetupReply(Advice):
    ok: bool
    problems: list[Problem]
    more_problems: int = 0
    audit: list[AuditFinding] = Field(default_factory=list)
    controls: Controls | None = None
    checked: list[str]
    root: str
    probe: Probe | None = None


@operation("spend", "agent", reads_runs=False)
async def check_setup(call: Call, args: CheckSetup) -> SetupReply:
    """Find problems before a run: missing keys, programs or files, a damaged store, and weak tests, such as those
    that pass a wrong answer. It saves no run.

    It finds graders and templates that do not fit their tests, graders that fail the reference answer, duplicate
    tests and more. With agent, it makes one real call to see that the agent can be reached and that its reply is
    well formed. It calls no judge unless you give max_cost_usd.
    """
    controls = ControlOptions(args.max_cost_usd) if args.controls else None
    findings = await setup.check(call.lab, args.agent, args.suite, args.timeout_s, controls)
    audit = [
        AuditFinding(advisory=item.advisory, message=MESSAGES[item.kind], **vars(item))
        for item in findings.audit.findings
    ]
    problems = [Problem(where=where, message=clip(text, _PROBLEM_CHARS)) for where, text in findings.problems]
    problems += [_audit_problem(finding) for finding in audit if not finding.advisory]
    return SetupReply(
        ok=not problems,
        problems=problems[: at_most(_PROBLEMS_SHOWN)],
        more_problems=max(0, len(problems) - at_most(_PROBLEMS_SHOWN)),
        audit=audit,
        controls=_controls(findings.audit.controls) if findings.audit.controls else None,
        checked=findings.checked[: at_most(_CHECKED_SHOWN)],
        root=str(call.lab.project.root),
        probe=_probe(findings.probe) if findings.probe else None,
        warnings=findings.warnings,
    )


def _audit_problem(finding: AuditFinding) -> Problem:
    message = f"{finding.kind} in {count(finding.tests, 'test')}: {finding.message}"
    return Problem(where="audit", message=clip(message, _PROBLEM_CHARS))


def _controls(results: ControlResults) -> Controls:
    return Controls(
        idle_tried=results.idle_tried,
        idle_passed=len(results.passed_by_idle),
        solutions_tried=results.solutions_tried,
        solutions_failed=results.solutions_failed,
        cost_usd=rounding.dollars(results.cost_usd) or None,
    )


def _probe(transcript: Transcript) -> Probe:
    return Probe(
        output=clip(transcript.output, _OUTPUT_CHARS),
        latency_ms=transcript.latency_ms,
        model=transcript.model,
        cost_usd=rounding.dollars(transcript.usage.cost_usd),
        tools_called=[call.tool for call in transcript.tool_calls or ()][:_TOOLS_SHOWN] or None,
        stderr=tail(transcript.stderr, _STDERR_CHARS) if transcript.fault else "",
    )
