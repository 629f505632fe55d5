"""Whether check_setup's one call of an agent showed its tool calls and its context, as its tests need."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalwright.agents import trial_runner
from evalwright.agents.base import Agent
from evalwright.core.notices import Notice
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.engine.audit.findings import AuditedTest
from evalwright.engine.execute.capture_guard import why_no_evidence


@dataclass
class Visibility:
    """What was found."""

    problems: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def check(agent: Agent, probe: Transcript, tests: Sequence[AuditedTest]) -> Visibility:
    """Hold the agent's reply against its tests. A reply that never came is a problem already."""
    found = Visibility()
    if probe.fault:
        return found
    graded = [transcript for test in tests if (transcript := _lacking_tool_calls(test, probe))]
    if graded:
        found.problems.append(f"{count(len(graded), 'test')} cannot be graded, since {graded[0].why_no_tool_calls}")
    if lacking := sum(_lacks_context(test, probe) for test in tests):
        found.problems.append(f"{count(lacking, 'test')} cannot be graded, since the agent's reply has no context")
    why = why_no_evidence(agent, probe) if trial_runner.relies_on_capture(agent) else None
    mocked = sum(item.test.case().fixtures.gives_results for item in tests)
    if why and mocked:
        found.problems.append(f"{count(mocked, 'test')} cannot mock or replay its tools, since {why}")
    elif probe.uncaptured and not graded:
        state = "unknown" if probe.tool_calls is None else "only what it reports itself"
        found.warnings.append(Notice("uncaptured", f"Its cost and tool calls are {state}: {probe.uncaptured}."))
    return found


def _lacking_tool_calls(test: AuditedTest, probe: Transcript) -> Transcript | None:
    """The probe, or the step of it, in which one of a test's graders would look for tool calls in vain."""
    for _, grader in test.grading.graders:
        transcript = probe.steps.get(grader.step) if grader.step else probe
        if grader.evidence == "tool_calls" and transcript and transcript.tool_calls is None:
            return transcript
    return None


def _lacks_context(test: AuditedTest, probe: Transcript) -> bool:
    """Whether one of a test's graders would look in vain for what the agent retrieved."""
    for _, grader in test.grading.graders:
        transcript = probe.steps.get(grader.step) if grader.step else probe
        if grader.evidence == "context" and transcript and transcript.context is None:
            return True
    return False
