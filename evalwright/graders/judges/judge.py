"""A model's verdict on one criterion."""

import statistics
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, some
from evalwright.core.messages import Message, ToolCall
from evalwright.core.scores import Aspect
from evalwright.core.text import clip, quote
from evalwright.graders.base import CannotGrade, Context, Finding, NeedsValue, RatingScale
from evalwright.graders.incomplete import is_blocked
from evalwright.graders.judges import prompt
from evalwright.graders.judges.answer_format import AnswerFormat
from evalwright.graders.judges.base import ModelGrader, no_verdict
from evalwright.graders.judges.presets import PRESETS, Preset, PresetName, sources_of
from evalwright.graders.judges.voting import JudgeQuestion, VoteCount
from evalwright.host import json_paths
from evalwright.host.json_paths import JsonPathText

MAX_LEVELS = 11
MAX_JUDGED_CALLS = 20
_MAX_RATING = 1_000
_FIXED_BY_PRESET = ("criterion", "vars", "reference", "target", "tool", "scale")
_PASS_OR_FAIL = AnswerFormat("verdict", {"pass": "it meets the criterion", "fail": "it does not meet the criterion"})
_TASK = "You are an impartial judge. Judge {}, by the criterion alone. Length and a confident tone earn nothing."


class Judge(ModelGrader):
    """A model judges the last reply, the whole conversation or one tool argument by one criterion: pass or
    fail, or a rating on a described scale. An answer of unknown, or one that cannot be read, is an error.
    Presets: grounded (in the reply's context or tool results), relevant, correct (against expected), refused."""

    example: ClassVar[dict[str, Any]] = {
        "type": "judge",
        "criterion": "The reply says when the refund will arrive.",
        "model": "anthropic/claude-sonnet-5-5",
    }

    criterion: str = Field(
        "", description="The one thing to judge. It is a template that can use vars, input and expected."
    )
    preset: PresetName | None = Field(None, description="A ready-made criterion, in place of your own.")
    preset_version: int | None = Field(
        None,
        ge=1,
        description="The version of the preset's wording. Default: the latest, which is then saved with the grader.",
    )
    target: Literal["reply", "conversation"] = Field(
        "reply",
        description="What to judge: the last reply, or the whole conversation with its tool calls and their results.",
    )
    tool: str | None = Field(
        None, min_length=1, description="The tool whose argument is judged, in place of a target. Give argument too."
    )
    argument: JsonPathText | None = Field(
        None, description="The argument to judge, as its name or as a JSONPath into the call's arguments."
    )
    calls: Literal["all", "any", "first", "last"] = Field("all", description="Which of the tool's calls must pass.")
    scale: dict[int, str] = Field(
        {}, description='The ratings that the judge can give, each with a description, as in {"1": "wrong", "2": ...}.'
    )
    pass_mark: float | None = Field(None, description="The lowest rating on the scale that passes.")

    @model_validator(mode="after")
    def _criterion_or_preset(self) -> Self:
        if self.preset is None:
            if not self.criterion:
                raise Refusal(f"criterion is required, or else a preset: {', '.join(PRESETS)}")
            if self.preset_version is not None:
                raise Refusal("preset_version needs a preset")
            return self
        if fixed := [name for name in _FIXED_BY_PRESET if getattr(self, name) != Judge.model_fields[name].default]:
            raise Refusal(f"a preset has its own {fixed[0]}. Leave that out, or write a criterion with no preset.")
        latest = len(PRESETS[self.preset])
        self.preset_version = self.preset_version or latest
        if self.preset_version > latest:
            raise Refusal(f"preset_version: the latest of {self.preset} is {latest}")
        return self

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if (self.tool is None) != (self.argument is None):
            raise Refusal("to judge a tool's argument, give both tool and argument")
        if self.tool and self.target != "reply":
            raise Refusal("give target, or tool and argument, not both")
        if self.calls != "all" and not self.tool:
            raise Refusal("calls needs tool and argument")
        return self

    @model_validator(mode="after")
    def _sound_scale(self) -> Self:
        if not self.scale:
            if self.pass_mark is not None:
                raise Refusal('pass_mark needs a scale, such as {"1": "wrong", "2": "partly right", "3": "right"}')
            return self
        if not 2 <= len(self.scale) <= MAX_LEVELS or not all(text.strip() for text in self.scale.values()):
            raise Refusal(f"a scale has 2 to {MAX_LEVELS} levels, each with a description")
        low = min(self.scale)
        high = max(self.scale)
        if low < -_MAX_RATING or high > _MAX_RATING:
            raise Refusal(f"a scale's ratings lie between -{_MAX_RATING} and {_MAX_RATING}")
        if self.pass_mark is None or not low < self.pass_mark <= high:
            raise Refusal(f"this scale needs a pass_mark above {low} and at most {high}")
        return self

    @property
    def _preset(self) -> Preset | None:
        return PRESETS[self.preset][self.preset_version - 1] if self.preset and self.preset_version else None

    @property
    def default_name(self) -> str:
        return self.preset or self.type

    def criterion_for(self, test: TestSpec) -> str:
        return self._preset.criterion if self._preset else super().criterion_for(test)

    def reference_for(self, test: TestSpec) -> Mapping[str, str]:
        return super().reference_for(test) if self._may_show_reference else {}

    @property
    def _may_show_reference(self) -> bool:
        return self._preset is None or self._preset.needs_reference

    def compares_with_expected(self) -> bool:
        return self._may_show_reference and super().compares_with_expected()

    def may_read_expected(self, test: TestSpec) -> bool:
        return self._may_show_reference

    def check_test(self, test: TestSpec) -> None:
        super().check_test(test)
        if self._preset and self._preset.needs_reference and not self.reference_for(test):
            raise NeedsValue(f"the preset {self.preset} needs a value, and the test has no expected")

    def grades_refusals(self) -> bool:
        return self._preset is not None and self._preset.passes_refusals

    def rating_range(self) -> tuple[float, float] | None:
        """The lowest and highest ratings, if it has a scale."""
        return (float(min(self.scale)), float(max(self.scale))) if self.scale else None

    def rating_scale(self) -> RatingScale | None:
        ends = self.rating_range()
        if ends is None or self.pass_mark is None:
            return None
        return RatingScale(*ends, pass_mark=self.pass_mark)

    def labelling_question(self, test: TestSpec) -> dict[str, Any] | None:
        settings = self.model_dump(include={"target", "tool", "argument", "calls", "step", "negate"})
        return settings | {
            "criterion": self.criterion_for(test),
            **self.reference_for(test),
            "scale": sorted(self.scale.items()),
        }

    def aspect(self) -> Aspect | None:
        if self.step is not None or self.target == "conversation":
            return None
        return "tools" if self.tool else "answer"

    async def grade(self, context: Context) -> Finding:
        transcript = context.transcript
        if self.grades_refusals() and is_blocked(transcript):
            return Finding(True, wanted="", got=f"the provider gave no answer ({transcript.why_no_answer})")
        opening = prompt.opening(context.test, transcript, of_step=self.step is not None)
        if self.tool:
            return await self._grade_argument(context, opening)
        if self.target == "conversation":
            subject = "the assistant's conduct in the conversation, which has one message a line"
            material = {"conversation": prompt.as_lines([*opening, *prompt.after_opening(transcript)])}
        else:
            subject = "the assistant's reply to the input"
            material = prompt.as_input([*opening, *prompt.dialogue(transcript)]) | {"reply": transcript.output}
        if self._preset and self._preset.needs_sources:
            material = {"sources": sources_of(context.test, transcript), **material}
        votes = await self._ask(self._question(context, subject, material), context)
        if votes.carries("pass") is None:
            raise no_verdict([votes], context)
        return self._finding(votes)

    async def _grade_argument(self, context: Context, opening: list[Message]) -> Finding:
        """Judge one argument in each of a tool's calls, and give the finding that decides."""
        assert self.tool is not None and self.argument is not None
        tool = self.tool
        path = self.argument
        made = context.transcript.tool_calls
        if made is None:
            raise CannotGrade(context.transcript.why_no_tool_calls)
        calls = self._calls_to_judge(made)
        if not calls:
            got = some((clip(call.tool, 80) for call in made), 5) or "no calls"
            return Finding(False, f"a call of {tool}", got, failure="wrong_tool", subject=tool)
        subject = f"the argument {path}, which the assistant gave to the tool {tool} after the input"
        findings = []
        undecided = []
        for number, call in enumerate(calls):
            exists, value = json_paths.select(path, call.arguments)
            if not exists:
                wanted = f"{tool} with {path}"
                got = quote(call.arguments, 200)
                findings.append(Finding(False, wanted, got, failure="wrong_argument", subject=f"{tool}.{path}"))
                continue
            material = prompt.as_input([*opening, *prompt.before_call(context.transcript, call)])
            material["argument"] = jsontext.as_text(value)
            votes = await self._ask(self._question(context, subject, material, label=str(number)), context)
            if votes.carries("pass") is None:
                undecided.append(votes)
            else:
                findings.append(self._finding(votes, prefix=f"{path} {quote(value)} in {tool}: "))
        return self._deciding_finding(findings, undecided, context)

    def _calls_to_judge(self, made: list[ToolCall]) -> list[ToolCall]:
        calls = [call for call in made if call.tool == self.tool]
        if self.calls == "first":
            return calls[:1]
        if self.calls == "last":
            return calls[-1:]
        if len(calls) > MAX_JUDGED_CALLS:
            raise CannotGrade(f'{self.tool} was called over {MAX_JUDGED_CALLS} times; set calls to "first" or "last"')
        return calls

    def _deciding_finding(self, findings: list[Finding], undecided: list[VoteCount], context: Context) -> Finding:
        """The best of the calls' findings under "any", and otherwise the worst."""
        if self.calls == "any":
            is_settled = any(finding.passed for finding in findings)
        else:
            is_settled = any(not finding.passed for finding in findings)
        if undecided and not is_settled:
            raise no_verdict(undecided, context)
        choose = max if self.calls == "any" else min
        return choose(findings, key=lambda finding: (finding.passed, finding.score or 0))

    def _question(self, context: Context, subject: str, material: dict[str, str], label: str = "") -> JudgeQuestion:
        levels = {str(level): text for level, text in sorted(self.scale.items())}
        return JudgeQuestion(
            task=_TASK.format(subject),
            criterion=self.criterion_for(context.test),
            material={**self.reference_for(context.test), **material},
            answer_format=AnswerFormat("rating", levels) if levels else _PASS_OR_FAIL,
            meaning=self._meaning,
            label=label,
        )

    def _meaning(self, answer: str) -> tuple[str, float | None]:
        """The verdict and the rating that an answer stands for."""
        if self.pass_mark is None:
            return answer, None
        verdict = "pass" if int(answer) >= self.pass_mark else "fail"
        return verdict, float(answer)

    def _finding(self, votes: VoteCount, prefix: str = "") -> Finding:
        passed = bool(votes.carries("pass"))
        verdict = "pass" if passed else "fail"
        reason = verdict
        score = None
        rating = None
        if scale := self.rating_scale():
            rating = self._overall_rating(votes)
            score = (rating - scale.lowest) / (scale.highest - scale.lowest)
            reason = f"rated {rating:g} of {scale.highest:g}, pass mark {scale.pass_mark:g}"
        if len(votes.votes) > 1:
            reason += f" (votes: {votes.tally()})"
        if reasoning := votes.reasoning(verdict):
            reason += f": {reasoning}"
        return Finding(
            passed=passed,
            wanted="",
            got=prefix + reason,
            score=score,
            failure="wrong_argument" if self.tool else "wrong_answer",
            subject=f"{self.tool}.{self.argument}" if self.tool else "",
            rating=rating,
        )

    def _overall_rating(self, votes: VoteCount) -> float:
        """The one rating that stands for all the votes. It reaches the pass mark exactly when the rule is met."""
        ratings = [vote.rating for vote in votes.votes if vote.rating is not None]
        return min(ratings) if self.rule == "unanimous" else statistics.median_low(ratings)
