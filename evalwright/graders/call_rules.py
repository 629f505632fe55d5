"""Descriptions of tool calls, and the rules on them: forbidden calls, counts and order."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from evalwright.core import jsontext, matching
from evalwright.core.errors import Refusal
from evalwright.core.messages import ToolCall
from evalwright.core.scores import Failure
from evalwright.core.spec import Spec
from evalwright.core.text import clip, count, quote
from evalwright.graders.base import CannotGrade, Finding

MAX_MATCHING_S = 30


class CallPattern(Spec):
    """A call to look for. A tool's name alone stands for {tool: NAME}."""

    tool: str = Field(min_length=1, description="The tool's name.")
    arguments: dict[str, Any] | None = Field(
        None,
        description=(
            "The arguments that the call must have. Default: any. A value at any depth can be a matcher: {$any: "
            "true}, {$one_of: [...]}, {$optional: true}, {$absent: true}, {$regex: ...}, {$loose: text} or {$literal: "
            "...}."
        ),
    )
    subset: bool | None = Field(
        None,
        description=(
            "Whether the call may have more arguments than these. Default: the grader's subset for calls, and true "
            "for forbidden and order."
        ),
    )

    @field_validator("arguments")
    @classmethod
    def _well_formed(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        matching.check(arguments)
        return arguments

    def allows_more(self, default: bool) -> bool:
        """Whether a call may have arguments besides these."""
        return default if self.subset is None else self.subset

    def __str__(self) -> str:
        return show(self.tool, self.arguments)


def _from_name(value: Any) -> Any:
    if isinstance(value, str):
        return jsontext.loads(value) if value.lstrip().startswith("{") else {"tool": value}
    return value


CallOrName = Annotated[CallPattern, BeforeValidator(_from_name, json_schema_input_type=CallPattern | str)]


def show(tool: str, arguments: Any) -> str:
    """A call, as a reason writes it."""
    return clip(tool, 80) + ("" if arguments is None else f"({quote(arguments)})")


class CallsMade:
    """The calls that an agent made, whether or not they were allowed to run."""

    def __init__(self, calls: list[ToolCall]) -> None:
        self.calls = calls
        self._by_tool: defaultdict[str, list[int]] = defaultdict(list)
        for index, call in enumerate(calls):
            self._by_tool[call.tool].append(index)
        self._deadline = time.monotonic() + MAX_MATCHING_S

    def of(self, tool: str) -> list[int]:
        """The indexes of the calls of one tool."""
        return self._by_tool.get(tool, [])

    def mismatches(self, wanted: CallPattern, index: int, *, subset: bool) -> Iterator[matching.Mismatch]:
        """How the arguments of one call differ from the wanted ones."""
        if time.monotonic() > self._deadline:
            raise CannotGrade(f"matching the calls ran past its limit of {MAX_MATCHING_S} s; simplify the patterns")
        if wanted.arguments is None:
            return iter(())
        got = self.calls[index].arguments
        return matching.mismatches(wanted.arguments, {} if got is None else got, subset=wanted.allows_more(subset))

    def fitting(self, wanted: CallPattern, *, subset: bool) -> Iterator[int]:
        """The indexes of the calls that fit a pattern, in order."""
        if wanted.arguments is None:
            return iter(self.of(wanted.tool))
        return (index for index in self.of(wanted.tool) if self._fits(wanted, index, subset=subset))

    def _fits(self, wanted: CallPattern, index: int, *, subset: bool) -> bool:
        return next(self.mismatches(wanted, index, subset=subset), None) is None

    def first(self, wanted: CallPattern) -> int | None:
        """The index of the first call that fits a rule's pattern. One more argument must not hide a call from it."""
        return next(self.fitting(wanted, subset=True), None)

    def show(self, index: int) -> str:
        """One call, as a reason writes it, with its place among them all."""
        call = self.calls[index]
        stopped = f" ({call.source})" if call.source in ("refused", "denied") else ""
        return f"{show(call.tool, call.arguments)} as call {index + 1}{stopped}"


def forbidden_call(call: CallPattern, made: CallsMade) -> Finding | None:
    """The failure if such a call was attempted, or None."""
    index = made.first(call)
    if index is None:
        return None
    return Finding(False, f"no call of {call}", made.show(index), failure="forbidden_action", subject=call.tool)


class Count(Spec):
    """How often a tool may be called. A number alone means exactly that often."""

    min: int = Field(0, ge=0, strict=True, description="The fewest calls that pass.")
    max: int | None = Field(None, ge=0, strict=True, description="The most calls that pass. Default: no limit.")

    @model_validator(mode="after")
    def _decides(self) -> Self:
        if self.max is None and not self.min:
            raise Refusal("could never fail; give a max, or a min above 0")
        if self.max is not None and self.min > self.max:
            raise Refusal(f"could never pass: min {self.min} is above max {self.max}")
        return self

    def wanted(self, tool: str) -> str:
        """The rule, as a reason writes it."""
        if self.max is None:
            return f"at least {count(self.min, 'call')} of {tool}"
        calls = f"{count(self.max, 'call')} of {tool}"
        if self.min == self.max:
            return calls
        return f"{self.min} to {calls}" if self.min else f"at most {calls}"

    def breach(self, tool: str, made: CallsMade) -> Finding | None:
        """The failure if the tool was called too often or too seldom, or None."""
        number = len(made.of(tool))
        if number >= self.min and (self.max is None or number <= self.max):
            return None
        failure: Failure = "forbidden_action" if self.max == 0 else "wrong_tool"
        return Finding(False, self.wanted(tool), str(number), failure=failure, subject=tool)


def _from_number(value: Any) -> Any:
    return {"min": value, "max": value} if jsontext.is_number(value) else value


CountOrNumber = Annotated[Count, BeforeValidator(_from_number, json_schema_input_type=Count | int)]


class Order(Spec):
    """A rule that no call of `then` comes before the first call of `first`. It passes if `then` is never called."""

    first: CallOrName = Field(description="The call that must come earlier.")
    then: CallOrName = Field(description="The call that must come later.")

    def __str__(self) -> str:
        return f"{self.first} before {self.then}"

    def breach(self, made: CallsMade) -> Finding | None:
        """The failure if the calls came in the wrong order, or None."""
        first = made.first(self.first)
        then = made.first(self.then)
        if then is None or (first is not None and first < then):
            return None
        other = f"no {self.first}" if first is None else f"{self.first.tool} only as call {first + 1}"
        subject = f"{self.first.tool} before {self.then.tool}"
        return Finding(False, str(self), f"{made.show(then)}, and {other}", failure="wrong_tool", subject=subject)
