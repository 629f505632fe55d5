"""What of a test a Harbor task can hold, and how the task then differs from the test."""

from collections.abc import Iterator

from evalwright.core.cases import TestSpec
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.core.jsontext import as_text
from evalwright.core.runs import FrozenGrader
from evalwright.engine.exports.harbor_packages import HarborTask
from evalwright.graders.base import Grader
from evalwright.host.plugins.parts import PluginPart


def without_interpreter(grader: FrozenGrader) -> FrozenGrader:
    """The grader without its choice of Python. The project's interpreter does not travel, so it gets the image's."""
    spec = {key: value for key, value in grader.spec.items() if key != "python"}
    return grader.model_copy(update={"spec": spec})


def obstacle_of(test: TestSpec) -> str | None:
    """Why a test cannot be a Harbor task, or None if it can."""
    case = test.case()
    if case.converses:
        return "a task has one instruction, and no later turns or simulated user"
    if test.tools or test.tool_results or case.fixtures.replayed is not None:
        return "Harbor's agents run their own tools, not a test's tools, tool_results or recording"
    for message in case.messages:
        parts = message.get("content")
        if isinstance(parts, list) and any(isinstance(part, dict) and "text" not in part for part in parts):
            return "an instruction can hold only text"
    return None


def grader_obstacle(grader: Grader) -> str | None:
    """Why a grader cannot run in Harbor's verifier, or None if it can."""
    if isinstance(grader, PluginPart):
        return "a plugin's grader is not installed in the task's image"
    if grader.needs_baseline:
        return "a pairwise judge needs a baseline"
    if grader.step is not None:
        return "a grader reads a step of a flow"
    if grader.evidence == "context":
        return "Harbor's agents do not report what they retrieved"
    if grader.needs_latency():
        return "a verifier cannot see latency"
    return None


def differences(task: HarborTask) -> Iterator[str]:
    """The ways in which a task will not behave as its test does."""
    test = task.test
    workspace = WorkspaceSpec.parse(test.workspace or {})
    if test.messages and [message["role"] for message in test.messages] != ["user"]:
        yield "The chat history is written out as text in the instruction"
    expected_values = [test.expected] + [grader.own_value() for _, grader in task.graders]
    expected_texts = {as_text(value) for value in expected_values if value is not None}
    if any(as_text(value) in expected_texts for value in test.vars.values()):
        yield "The instruction shows all vars, and one of them equals the expected value"
    if workspace.setup or workspace.verify or any(grader.runs_code for _, grader in task.graders):
        yield "The image has only Python. Add to environment/Dockerfile what setup, verify or your own graders need"
    if workspace.sandbox:
        yield "The container takes the sandbox's place, without its network and memory limits"
    if workspace.teardown:
        yield "teardown does not run"
