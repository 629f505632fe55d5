"""The user's own graders: a Python function or a command."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, ClassVar, Literal, get_args

from pydantic import Field

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.figures import figures_apart
from evalwright.core.scores import Failure
from evalwright.core.text import clip, quote
from evalwright.graders.base import CannotGrade, Context, Finding, Grader
from evalwright.host import attachments, processes, secrets
from evalwright.host.checkout import Checkout
from evalwright.host.programs import CommandProgram, Program, PythonProgram

_MAX_SUBJECT_CHARS = 100
_MAX_METRICS = 50
_MAX_METRIC_NAME_CHARS = 80
# The sum of the squares of a million such values is still finite.
_MAX_METRIC = 1e100
_FORMS = "true or false, a score from 0 to 1, or {passed, score, reason}"


# What the python and command graders share: what the user's code is given, and how its verdict is read.
class CustomGrader(Grader, Program):
    can_be_probed: ClassVar[bool] = True

    value: Any = Field(None, description="A value that your code is given. Default: the test's expected.")
    threshold: float = Field(
        0.5, gt=0, le=1, description="The lowest score that passes, if your code gives a score but no verdict."
    )
    lower_is_better: list[str] = Field(
        [], max_length=_MAX_METRICS, description="The names of the metrics in which lower is better."
    )
    timeout_s: float = Field(60, gt=0, le=3600, description="How long your code may take for one trial.")

    def own_value(self) -> Any:
        return self.value

    def compares_with_expected(self) -> bool:
        # Its code is given expected even when it has a value of its own.
        return True

    def time_limit_s(self) -> float:
        return self.timeout_s

    def variable_names(self) -> list[str]:
        return [*super().variable_names(), *secrets.references(*self.env.values())]

    def check_ready(self, checkout: Checkout) -> None:
        if secrets.uses_workspace(self.env):
            raise Refusal("a grader runs after the workspace is gone, so its env cannot name it; use end_state")
        super().check_ready(checkout)

    @asynccontextmanager
    async def given(self, context: Context) -> AsyncIterator[dict[str, Any]]:
        """The payload, with the paths of any attachments. Their files last for the block."""
        if not context.test.attachments:
            yield self.payload(context)
            return
        async with attachments.copies(await context.attachments()) as files:
            yield self.payload(context) | {"attachments": [str(file) for file in files]}

    def payload(self, context: Context) -> dict[str, Any]:
        """The object that the user's code is given."""
        test = context.test
        transcript = context.transcript
        case = test.case()
        calls = transcript.tool_calls
        return {
            "output": transcript.output,
            "expected": test.expected,
            "value": test.expected if self.value is None else self.value,
            "input": case.input,
            "messages": case.messages_without_attachments,
            "vars": case.vars,
            "tool_calls": None if calls is None else [call.model_dump() for call in calls],
            "context": None if transcript.context is None else [item.model_dump() for item in transcript.context],
            "metadata": transcript.metadata,
            "transcript": _without_reasoning(transcript.without_recorded_calls().model_dump(mode="json")),
        }

    def read_verdict(self, reply: Any, output: str) -> Finding:
        """Turn what the user's code returned for this output into a finding."""
        fields = _verdict_fields(reply)
        passed = fields.get("passed", fields.get("pass"))
        score = fields.get("score")
        if not _is_verdict(passed, score):
            raise CannotGrade(f"the grader should give {_FORMS}, but gave {quote(reply, 200)}")
        if passed is None:
            passed = bool(fields["score"] >= self.threshold)
            least, given = figures_apart(self.threshold, fields["score"])
            wanted = f"a score >= {least}"
            got = f"{given} for {quote(output)}"
        else:
            wanted = "true"
            got = f"{jsontext.dumps(passed)} for {quote(output)}"
        if reason := fields.get("reason"):
            wanted = ""
            got = jsontext.as_text(reason)
        failure, subject = _failure_and_subject(fields)
        metrics = read_metrics(fields.get("metrics"))
        return Finding(
            passed,
            wanted,
            got,
            score=score,
            metrics=metrics,
            failure=failure,
            subject=subject,
            lower_is_better=[name for name in self.lower_is_better if name in metrics],
        )


def _without_reasoning(transcript: dict[str, Any]) -> dict[str, Any]:
    """Take the reasoning, which is never graded, out of a dumped transcript and its steps."""
    for message in transcript["messages"]:
        del message["reasoning"]
    for step in transcript["steps"].values():
        _without_reasoning(step)
    return transcript


def _verdict_fields(reply: Any) -> dict[str, Any]:
    """Any of the three forms of a verdict, as an object."""
    if isinstance(reply, dict):
        return reply
    return {"passed": reply} if isinstance(reply, bool) else {"score": reply}


def _is_verdict(passed: Any, score: Any) -> bool:
    if score is None:
        return isinstance(passed, bool)
    return isinstance(passed, bool | None) and jsontext.is_number(score) and 0 <= score <= 1


def read_metrics(metrics: Any) -> dict[str, float]:
    """The numbers among a verdict's metrics. One that does not apply to a trial may be null or NaN.

    Anything else that is no number is passed over, since it must not cost the trial its verdict.
    """
    if not isinstance(metrics, dict):
        return {}
    numbers = {
        clip(name, _MAX_METRIC_NAME_CHARS): float(value)
        for name, value in metrics.items()
        if name and isinstance(value, int | float) and abs(value) <= _MAX_METRIC
    }
    return dict(itertools.islice(numbers.items(), _MAX_METRICS))


def _failure_and_subject(fields: dict[str, Any]) -> tuple[Failure, str]:
    failure: Any = fields.get("failure")
    subject = fields.get("subject")
    if failure not in get_args(Failure):
        # A label of the user's own still groups the failures, and must not cost them their verdict.
        subject = subject or failure
        failure = "wrong_answer"
    return failure, clip(subject, _MAX_SUBJECT_CHARS) if isinstance(subject, str) else ""


class PythonGrader(CustomGrader, PythonProgram):
    """Your function gets {output, expected, value, input, messages, vars, tool_calls, context, metadata,
    transcript} and returns a bool, a score from 0 to 1, or {passed, score, reason, metrics, failure, subject}. metrics
    is {NAME: number}, of any range; the last two group it in list_failures. An exception is an error."""

    example: ClassVar[dict[str, Any]] = {"type": "python", "target": "checks:is_polite"}

    async def grade(self, context: Context) -> Finding:
        checkout = await context.resources.checkout(context.sources)
        pool = await context.resources.pool(checkout, self.target, self.python, self.env)
        async with self.given(context) as payload:
            returned = await pool.call([payload], self.timeout_s)
        await checkout.confirm_unchanged()
        if returned.fault:
            raise CannotGrade(f"the grader broke: {returned.fault.message}")
        return self.read_verdict(returned.value, context.output)


class CommandGrader(CustomGrader, CommandProgram):
    """Your command reads the object that a python grader gets on stdin, and prints the verdict as JSON."""

    example: ClassVar[dict[str, Any]] = {"type": "command", "command": ["node", "check.js"]}

    verdict: Literal["stdout", "exit_code"] = Field(
        "stdout",
        description=(
            "Where the verdict is read from. With exit_code, 0 passes, 1 fails, and any other code is an error."
        ),
    )

    async def grade(self, context: Context) -> Finding:
        checkout = await context.resources.checkout(context.sources)
        try:
            async with self.given(context) as payload:
                done = await processes.run(
                    self.command,
                    jsontext.dumps(payload) + "\n",
                    cwd=checkout.folder,
                    env=checkout.environment(self.env),
                    timeout_s=self.timeout_s,
                )
        except (OSError, processes.OutputTooLarge) as error:
            raise CannotGrade(f"the grader broke: {error}") from None
        finally:
            await checkout.confirm_unchanged()
        return self._read_result(done, context.output)

    def _read_result(self, done: processes.ProcessResult, output: str) -> Finding:
        if done.exit_code is None:
            raise CannotGrade(f"the grader gave no verdict within {self.timeout_s:g} s")
        if self.verdict == "exit_code" and done.exit_code in (0, 1):
            got = processes.describe_exit(done.exit_code, done.stdout.strip() or done.stderr)
            return Finding(done.exit_code == 0, "exit code 0", got)
        if done.exit_code:
            # A crash and a failed check both exit with 1, so only the user can say that 1 is a verdict.
            raise CannotGrade(f"the grader broke: {processes.describe_exit(done.exit_code, done.stderr)}")
        try:
            return self.read_verdict(jsontext.loads(done.stdout), output)
        except Refusal:
            raise CannotGrade(
                f"the grader should print {_FORMS} as JSON (or set verdict: exit_code), "
                f"but printed {quote(done.stdout, 200)}"
            ) from None
