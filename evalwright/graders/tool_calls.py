"""The grader for what an agent did with its tools."""

import dataclasses
from collections.abc import Iterable
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple

from anyio import to_thread
from pydantic import Field

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located, some
from evalwright.core.matching import Mismatch
from evalwright.core.messages import ToolCall
from evalwright.core.scores import Aspect
from evalwright.core.spec import decoded
from evalwright.core.text import clip, quote
from evalwright.graders import pairing
from evalwright.graders.base import CannotGrade, Context, Evidence, Finding, Grader, NeedsValue, ToolRules, ValueRole
from evalwright.graders.call_rules import CallOrName, CallPattern, CallsMade, CountOrNumber, Order, forbidden_call

MAX_CALLS = 1_000
_NEAR_MISSES = 100
"""How many near misses, and how many of their differences, a reason looks at."""

Match = Literal["exact", "unordered", "in_order", "includes", "only"]
_ORDERED = ("exact", "in_order")
_OTHERS_ALLOWED = ("in_order", "includes")
_RULES_ALONE = "Give the grader its own calls; with calls: [] it checks only forbidden, counts and order."


class ToolCalls(Grader):
    """Passes if the agent made the right tool calls. Each call that it made can match only one wanted call. A call that
    was refused still counts as made."""

    example: ClassVar[dict[str, Any]] = {
        "type": "tool_calls",
        "calls": [{"tool": "refund", "arguments": {"order": 9, "note": {"$optional": True}}}],
        "forbidden": ["delete_order"],
        "counts": {"refund": {"max": 1}},
        "order": [{"first": "get_order", "then": "refund"}],
    }
    evidence: ClassVar[Evidence] = "tool_calls"
    can_be_probed: ClassVar[bool] = True
    value_role: ClassVar[ValueRole] = "other"

    calls: list[CallOrName] | None = Field(
        None, max_length=MAX_CALLS, description="The calls that the agent should make. Default: the test's expected."
    )
    match: Match = Field(
        "includes",
        description=(
            "How closely the agent must follow the calls. exact wants just these calls, in this order, and unordered "
            "wants them in any order. in_order and includes are like those two, but allow other calls as well. only "
            "allows no other calls, and each of these at most once."
        ),
    )
    subset: bool = Field(
        False, description="Whether a call's arguments may have more keys than the wanted ones, at any depth."
    )
    forbidden: list[CallOrName] = Field([], max_length=MAX_CALLS, description="Calls that must not be attempted.")
    counts: dict[str, CountOrNumber] = Field(
        {}, max_length=MAX_CALLS, description="How often each tool may be called, as a number or as {min, max}."
    )
    order: list[Order] = Field(
        [],
        max_length=MAX_CALLS,
        description="Pairs of calls, as [{first, then}], in which the first must come before the other.",
    )

    def aspect(self) -> Aspect | None:
        return "tools" if self.step is None else None

    @property
    def _has_rules(self) -> bool:
        return bool(self.forbidden or self.counts or self.order)

    def wanted_calls(self, test: TestSpec) -> list[CallPattern]:
        """The calls to look for in this test: the grader's own, or else the test's expected."""
        calls = self._from_expected(test.expected) if self.calls is None else self.calls
        if not calls and self.match in _OTHERS_ALLOWED and not self._has_rules:
            raise Refusal(f'with no calls, match "{self.match}" could never fail. To want no call, use match "exact".')
        return calls

    def _from_expected(self, expected: Any) -> list[CallPattern]:
        with located("calls defaults to the test's expected"):
            try:
                expected = decoded(expected)
            except Refusal as refusal:
                raise Refusal(f"{refusal}. {_RULES_ALONE}") from None
            if isinstance(expected, dict) and "tool" in expected:
                expected = [expected]
            # An expected that is no list is there for another grader.
            if not isinstance(expected, list) and self._has_rules and self.match == "includes":
                return []
            if expected is None:
                raise NeedsValue("the test has none. Give calls, or forbidden, counts or order with the default match.")
            if not isinstance(expected, list) or not all(isinstance(item, dict) for item in expected):
                raise Refusal(f"should be a list of {{tool, arguments}}, got {quote(expected)}. {_RULES_ALONE}")
            if len(expected) > MAX_CALLS:
                raise Refusal(f"can have at most {MAX_CALLS:,} calls")
            return [CallPattern.parse(item) for item in expected]

    def check_test(self, test: TestSpec) -> None:
        self.wanted_calls(test)

    def may_read_expected(self, test: TestSpec) -> bool:
        is_prose = isinstance(test.expected, str) and not test.expected.lstrip().startswith(("[", "{"))
        return self.calls is None and not is_prose

    def tool_rules(self, test: TestSpec) -> ToolRules | None:
        listed = {call.tool for call in self.wanted_calls(test)}
        if self.negate:
            return ToolRules(restricted=listed)
        at_least_once = {tool for tool, limits in self.counts.items() if limits.min}
        never = {tool for tool, limits in self.counts.items() if limits.max == 0}
        whatever_the_arguments = {call.tool for call in self.forbidden if call.arguments is None}
        return ToolRules(
            required=at_least_once if self.match == "only" else at_least_once | listed,
            restricted=never | {call.tool for call in self.forbidden},
            # What is forbidden in one step of a flow may be done in another.
            banned=set() if self.step else never | whatever_the_arguments,
            allowed=None if self.match in _OTHERS_ALLOWED else listed,
        )

    async def grade(self, context: Context) -> Finding:
        calls = context.transcript.tool_calls
        if calls is None:
            raise CannotGrade(context.transcript.why_no_tool_calls)
        return await to_thread.run_sync(self._grade, context.test, calls)

    def _grade(self, test: TestSpec, calls: list[ToolCall]) -> Finding:
        wanted = self.wanted_calls(test)
        made = CallsMade(calls)
        forbidden = _present(forbidden_call(call, made) for call in self.forbidden)
        breaches = _present(limits.breach(tool, made) for tool, limits in self.counts.items())
        breaches += _present(rule.breach(made) for rule in self.order)
        if wanted or self.match not in _OTHERS_ALLOWED:
            result = _Comparison(wanted, made, match=self.match, subset=self.subset, negated=self.negate).result()
        else:
            result = _Result(problem=None, score=1.0, metrics={})
        problems = forbidden + _present([result.problem]) + breaches
        if not problems:
            got = _names(call.tool for call in calls) + self._why_metrics_are_low(result)
            return Finding(True, self._summary(wanted), got, score=result.score, metrics=result.metrics)
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        # A broken rule earns no partial credit.
        score = 0.0 if forbidden or breaches else result.score
        return dataclasses.replace(problems[0], got=problems[0].got + more, score=score, metrics=result.metrics)

    def _why_metrics_are_low(self, result: "_Result") -> str:
        """For the reason of a pass: what the match mode allowed, although a metric counts against it."""
        if self.negate:
            return ""
        if result.metrics.get("precision", 1) < 1:
            return " (the extra calls are allowed, and only lower the precision)"
        if result.metrics.get("recall", 1) < 1:
            return " (the missing calls are allowed, and only lower the recall)"
        return ""

    def _summary(self, wanted: list[CallPattern]) -> str:
        """All that was asked for, for the reason of a pass."""
        parts = [f"no call of {call}" for call in self.forbidden]
        parts += [limits.wanted(tool) for tool, limits in self.counts.items()]
        parts += map(str, self.order)
        if wanted:
            parts.insert(0, f"{some(map(str, wanted))} ({self.match})")
        elif self.match not in _OTHERS_ALLOWED:
            parts.insert(0, "no calls")
        return some(parts, 4)


class _Result(NamedTuple):
    """How the calls that were made compare with the wanted ones."""

    problem: Finding | None
    """The first, if there is any."""
    score: float
    metrics: dict[str, float]
    """Precision and recall, where their divisors are not zero."""


class _NearMiss(NamedTuple):
    """A wanted call, a call that was made of the same tool, and how their arguments differ."""

    wanted: CallPattern
    made_index: int
    differences: list[Mismatch]

    def distance(self) -> tuple[bool, int]:
        """A key to sort by. Arguments that are wrong as a whole are the farthest off."""
        return not self.differences[0].path, len(self.differences)


class _Comparison:
    """Wanted calls against made ones, under one match mode."""

    def __init__(
        self, wanted: list[CallPattern], made: CallsMade, *, match: Match, subset: bool, negated: bool
    ) -> None:
        self._wanted = wanted
        self._made = made
        self._match = match
        self._subset = subset
        # A malformed call is no wanted call, but it is still an attempt at one that is not wanted.
        self._fits = [
            [index for index in made.fitting(call, subset=subset) if negated or not made.calls[index].is_malformed]
            for call in wanted
        ]

    def result(self) -> _Result:
        unordered = pairing.in_any_order(self._fits)
        pairs = pairing.in_order(self._fits) if self._match in _ORDERED else unordered
        sizes = {"precision": len(self._made.calls), "recall": len(self._wanted)}
        metrics = {name: len(pairs) / size for name, size in sizes.items() if size}
        if self._match in _OTHERS_ALLOWED:
            score = metrics["recall"]
        elif self._match == "only":
            score = metrics.get("precision", 1.0)
        else:
            # F1, which is perfect when no call was wanted or made.
            score = 2 * len(pairs) / sum(sizes.values()) if metrics else 1.0
        if len(pairs) == len(unordered):
            # An ordered pairing that is as large as any tells best which of several like calls is at fault.
            problem = self._unpaired(pairs)
        else:
            problem = self._unpaired(unordered) or self._out_of_order()
        return _Result(problem, score, metrics)

    def _unpaired(self, pairs: dict[int, int]) -> Finding | None:
        """The first missing or extra call that the match mode does not allow."""
        taken = set(pairs.values())
        missing = [call for index, call in enumerate(self._wanted) if index not in pairs]
        extra = [index for index in range(len(self._made.calls)) if index not in taken]
        if missing and self._match != "only":
            return self._missing_call(missing[0], taken)
        if extra and self._match not in _OTHERS_ALLOWED:
            return self._extra_call(extra[0], missing)
        return None

    def _missing_call(self, call: CallPattern, taken: set[int]) -> Finding:
        same_tool = self._made.of(call.tool)
        if finding := self._wrong_argument((call, index) for index in same_tool if index not in taken):
            return finding
        if same_tool:
            wanted = f"{self._times_wanted(call.tool)} calls of {call.tool}"
            got = f"{len(same_tool)}, missing {call}"
        else:
            wanted = f"a call of {call}"
            got = _names(other.tool for other in self._made.calls)
        return Finding(False, wanted, got, failure="wrong_tool", subject=call.tool)

    def _extra_call(self, index: int, missing: list[CallPattern]) -> Finding:
        tool = self._made.calls[index].tool
        if finding := self._wrong_argument((call, index) for call in missing if call.tool == tool):
            return finding
        wanted = "no further call" if self._wanted else "no calls"
        return Finding(False, wanted, self._made.show(index), failure="wrong_tool", subject=clip(tool, 80))

    def _times_wanted(self, tool: str) -> int:
        return sum(1 for call in self._wanted if call.tool == tool)

    def _wrong_argument(self, candidates: Iterable[tuple[CallPattern, int]]) -> Finding | None:
        """The finding for whichever pair of a wanted call and a made one differs least in its arguments."""
        misses = []
        for call, index in islice(candidates, _NEAR_MISSES):
            if call.arguments is None:
                # Only a malformed call fails to fit a tool's name alone.
                wanted = f"{call.tool} with arguments that are valid JSON"
                return Finding(False, wanted, self._made.show(index), failure="wrong_argument", subject=call.tool)
            mismatches = self._made.mismatches(call, index, subset=self._subset)
            misses.append(_NearMiss(call, index, list(islice(mismatches, _NEAR_MISSES))))
        if not misses:
            return None
        call, index, differences = min(misses, key=_NearMiss.distance)
        first, *others = differences
        wanted, got = first.sides()
        also = f" (also wrong: {some(item.key for item in others)})" if others else ""
        # Among several wanted calls of one tool, only the arguments say which is meant.
        name = str(call) if self._times_wanted(call.tool) > 1 else call.tool
        return Finding(
            passed=False,
            wanted=f"{name} with {first.key or 'arguments'} {wanted}",
            got=f"{got} in call {index + 1}{also}",
            failure="wrong_argument",
            subject=f"{call.tool}.{first.general_key}" if first.general_key else call.tool,
        )

    def _out_of_order(self) -> Finding:
        """The finding for the first wanted call that was made, but has no place after those before it."""
        position = -1
        for index, fitting in enumerate(self._fits):
            later = next((actual for actual in fitting if actual > position), None)
            if later is not None:
                position = later
                continue
            call = self._wanted[index]
            previous = self._wanted[index - 1]
            if fitting[-1] == position:
                got = f"no such call after call {position + 1}"
            else:
                got = f"them as calls {position + 1} and {fitting[-1] + 1}"
            subject = f"{previous.tool} before {call.tool}"
            return Finding(False, f"{previous} before {call}", got, failure="wrong_tool", subject=subject)
        raise AssertionError("the calls are in order")


def _present(findings: Iterable[Finding | None]) -> list[Finding]:
    return [finding for finding in findings if finding is not None]


def _names(tools: Iterable[str]) -> str:
    return some((clip(tool, 80) for tool in tools), 5) or "no calls"
