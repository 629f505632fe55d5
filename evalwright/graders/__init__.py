"""The checks that decide whether a trial passed, with one module for each family. `base.Grader` shows how to add one.

| Modules                          | What is graded                                    |
|----------------------------------|---------------------------------------------------|
| text, numeric, structured        | The output, against a value                       |
| choice, label, math/             | The answer that the output gives, against a value |
| fields                           | Each field of a JSON output                       |
| retrieval                        | The passages that were retrieved                  |
| tool_calls, call_rules           | The tool calls                                    |
| end_state, wanted_changes        | The changes to the workspace                      |
| limits                           | Latency, cost, tokens and turns                   |
| judges/                          | Whatever a model is asked about                   |
| custom                           | Whatever the user's own code checks               |
| unconverted                      | Nothing: it stands for a check that was not read  |
| plugins                          | Whatever another package's grader checks          |

`pairing` matches wanted calls or changes with actual ones. `incomplete` has the rules for a cut, filtered or refused
reply. `numbers` and `final_answer` find the numbers in a text, and the answer that it marks.
"""

import dataclasses
import logging
from typing import Any

from pydantic import Field

from evalwright.core.calls.model_calls import Incomplete
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, suggest
from evalwright.core.runs import FrozenGrader
from evalwright.core.scores import Score
from evalwright.core.spec import Name, Spec, decoded
from evalwright.core.text import clip
from evalwright.core.transcript import Transcript, Usage
from evalwright.graders.base import CannotGrade, Context, Finding, Grader
from evalwright.graders.choice import Choice
from evalwright.graders.custom import CommandGrader, PythonGrader
from evalwright.graders.end_state import EndStateGrader, Verify
from evalwright.graders.fields import Fields
from evalwright.graders.incomplete import finding_without_grading
from evalwright.graders.judges.judge import Judge
from evalwright.graders.judges.pairwise import Pairwise
from evalwright.graders.label import Label
from evalwright.graders.limits import Limits
from evalwright.graders.math.grader import Math
from evalwright.graders.numeric import Numeric
from evalwright.graders.plugins import AbsentGrader, GraderGuard, check_class
from evalwright.graders.retrieval import Retrieval
from evalwright.graders.structured import JsonPath, JsonSchema
from evalwright.graders.text import Contains, Equals, Regex, Similarity
from evalwright.graders.tool_calls import ToolCalls
from evalwright.graders.unconverted import Unconverted
from evalwright.host import pauses
from evalwright.host.checkout import SourcesChanged
from evalwright.host.plugins.registry import Registry

MAX_REASON_CHARS = 4_000

GRADERS: dict[str, type[Grader]] = {
    "equals": Equals,
    "contains": Contains,
    "regex": Regex,
    "numeric": Numeric,
    "similarity": Similarity,
    "json_schema": JsonSchema,
    "json_path": JsonPath,
    "choice": Choice,
    "math": Math,
    "label": Label,
    "fields": Fields,
    "retrieval": Retrieval,
    "tool_calls": ToolCalls,
    "end_state": EndStateGrader,
    "verify": Verify,
    "limits": Limits,
    "judge": Judge,
    "pairwise": Pairwise,
    "python": PythonGrader,
    "command": CommandGrader,
    "unconverted": Unconverted,
}
"""The built-in types."""

GRADER_TYPES = Registry(
    tag="type",
    group="evalwright.graders",
    built_in=GRADERS,
    reserved=("use", "test"),
    base=Grader,
    check_class=check_class,
    guard=GraderGuard,
    absent=AbsentGrader,
)
"""All types: the built-in ones, and those of plugins."""


class GraderReference(Spec):
    """A saved grader. The other fields override its own."""

    use: str = Field(description="The saved grader's name.")
    name: Name | None = Field(None, description="The name to show in reasons.")
    value: Any = Field(None, description="The value to compare the output with.")
    vars: dict[str, Any] | None = Field(None, description="Values for the template in a judge's criterion.")
    negate: bool | None = Field(None, description="If true, a pass counts as a failure and a failure as a pass.")
    weight: float | None = Field(None, ge=0, description="How much this grader counts in the trial's score.")
    required: bool | None = Field(None, description="If false, this grader does not decide whether the trial passes.")
    step: str | None = Field(None, description="The step of a flow to grade, in place of the whole flow.")
    accept_empty: list[Incomplete] | None = Field(
        None, description="The causes for which an empty reply can still pass."
    )


def parse_grader(data: Any) -> Grader:
    """Parse a stored grader. `GRADER_TYPES.parse` is for one that a caller wrote."""
    return GRADER_TYPES.parse_stored(data)


def parse_entry(data: Any) -> Grader | GraderReference:
    """Parse one item of a test's `graders`: a grader, or a reference to a saved one."""
    data = decoded(data)
    if isinstance(data, dict) and "use" in data:
        return GraderReference.parse(data)
    return GRADER_TYPES.parse(data)


def entries_of(test: TestSpec) -> list[dict[str, Any]]:
    """A test's `graders`, with the one that its workspace's verify command implies."""
    has_command = "verify" in (test.workspace or ())
    if has_command and all(entry.get("type") != "verify" for entry in test.graders):
        return [*test.graders, {"type": "verify"}]
    return test.graders


def judge_types() -> list[str]:
    """The types of the graders that call models."""
    return [name for name, grader in GRADERS.items() if grader.calls_models]


def label_types() -> list[str]:
    """The types of the graders whose results make a confusion matrix."""
    return [name for name, grader in GRADERS.items() if grader.gives_labels]


async def score(grader: Grader, frozen: FrozenGrader, context: Context) -> Score:
    """Run one grader on one transcript. Whatever goes wrong in the grader gives an errored score."""
    result = Score(
        grader=frozen.name, outcome="errored", weight=grader.weight, required=grader.required, grader_hash=frozen.hash
    )
    try:
        _check_evidence(grader, context.transcript)
        context = _for_step(_with_reasoning_apart(context), grader.step)
        if settled := finding_without_grading(grader, context.transcript):
            _record_finding(result, settled, negate=False)
            result.unanswered = not settled.passed
            return result
        finding = await _grade_despite_pauses(grader, context)
    except (CannotGrade, Refusal) as error:
        result.reason = clip(str(error), MAX_REASON_CHARS)
        return result
    except SourcesChanged:
        raise
    except Exception as error:
        logging.getLogger(__name__).exception("The grader %s broke", frozen.name)
        result.reason = clip(f"the grader broke: {type(error).__name__}: {error}", MAX_REASON_CHARS)
        return result
    finally:
        # A judge's calls are paid for even when it reaches no verdict.
        if judge_calls := context.judge_calls:
            result.votes = judge_calls.votes
            result.outage = judge_calls.outage
            result.usage = None if judge_calls.usage == Usage() else judge_calls.usage
    _record_finding(result, finding, negate=grader.negate)
    return result


async def _grade_despite_pauses(grader: Grader, context: Context) -> Finding:
    """Grade, and do so again if that came to nothing while this process was paused. A judge retries by itself."""
    monitor = context.resources.pauses
    for _ in range(0 if grader.calls_models else pauses.MAX_ATTEMPTS - 1):
        paused_before_s = monitor.paused_s
        try:
            return await grader.grade(context)
        except CannotGrade:
            if monitor.paused_s == paused_before_s:
                raise
    return await grader.grade(context)


def _check_evidence(grader: Grader, transcript: Transcript) -> None:
    if transcript.verdict_only and grader.evidence not in ("usage", "context"):
        raise CannotGrade("the imported record has no output; map one to grade it")
    if transcript.replayed and grader.evidence == "end_state":
        raise CannotGrade(
            "a replay does not run tools that write, so its end state cannot be graded. Use a tool_calls grader."
        )


def _record_finding(result: Score, finding: Finding, *, negate: bool) -> None:
    value = float(finding.passed) if finding.score is None else finding.score
    passed = not finding.passed if negate else finding.passed
    result.outcome = "passed" if passed else "failed"
    result.score = 1 - value if negate else value
    result.reason = clip(finding.reason(negated=negate), MAX_REASON_CHARS)
    result.metrics = finding.metrics
    result.lower_is_better = list(finding.lower_is_better)
    result.rating = finding.rating
    result.label = finding.label
    # These say why the check itself failed, which is not why a negated one does.
    if not finding.passed and not negate:
        result.failure = finding.failure
        result.subject = finding.subject


def _with_reasoning_apart(context: Context) -> Context:
    """The context without `<think>` text, which recordings and the transcripts of release 0.1.0 may still have.

    Those stay as they are stored, because corrections know them by a fingerprint of their text.
    """
    transcript = context.transcript.with_reasoning_apart()
    baseline = context.baseline.with_reasoning_apart() if context.baseline else None
    if transcript is context.transcript and baseline is context.baseline:
        return context
    return dataclasses.replace(context, transcript=transcript, baseline=baseline)


def _for_step(context: Context, step: str | None) -> Context:
    """The context with its transcripts narrowed to one step of a flow."""
    if step is None:
        return context
    steps = context.transcript.steps
    if step not in steps:
        hint = suggest(step, steps) if steps else "It is not a flow's."
        raise CannotGrade(f"the transcript has no step {step!r}. {hint}")
    baseline = context.baseline.steps.get(step) if context.baseline else None
    return dataclasses.replace(context, transcript=steps[step], baseline=baseline)
