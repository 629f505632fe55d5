"""Trying a test's graders on made-up answers, to see whether they tell right from wrong. No model is called."""

from collections import Counter
from typing import Literal

from evalwright import graders
from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.messages import Message, read_messages
from evalwright.core.runs import FrozenGrader
from evalwright.core.scores import Score
from evalwright.core.settings import Settings
from evalwright.core.transcript import Passage, Transcript
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Context, Grader, ValueRole
from evalwright.graders.end_state import Verify
from evalwright.host.resources import Resources
from evalwright.host.secrets import Masker

Flaw = Literal[
    "passes_empty", "passes_wrong", "only_prohibits", "reference_fails", "reference_may_fail", "letter_as_text"
]
Pair = tuple[FrozenGrader, Grader]
"""A grader as a run freezes it, with its name and sources, and as it is parsed."""

MAX_CUSTOM_TESTS = 20
NEEDS_STEP = "they grade a step of a flow"
_USUAL_LETTERS = tuple("ABCDEFGHIJ")
# They share no word, so a test whose right answer happens to be in one still rejects the other.
_NONSENSE = ("Purple walruses juggle quietly beneath the moon.", "Twelve brass kettles dream of a distant zoo")


class GraderProber:
    """Finds the flaws in tests' graders: they pass an empty or a nonsense answer, or fail the reference answer."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._tests_by_grader = Counter[str]()
        self.left_out: dict[str, set[str]] = {}
        """The names of the graders that were not tried, by the reason."""

    async def examine(self, test: TestSpec, grading: Grading, *, held_out: bool) -> list[tuple[Flaw, str]]:
        """The flaws of one test, each with the graders or the reason that show it."""
        required = [(frozen, grader) for frozen, grader in grading.graders if grader.required]
        tried = []
        for frozen, grader in required:
            if reason := self._why_left_out(frozen, grader):
                # A grader's name could give away what a held-out test is about.
                self.left_out.setdefault(reason, set()).add(grader.type if held_out else frozen.name)
            else:
                tried.append((frozen, grader))
        flaws = []
        # A grader that was left out may be the very one that rejects a bad answer.
        if required and len(tried) == len(required):
            flaws += await self._try_bad_answers(test, required)
        all_graders = [grader for _, grader in grading.graders]
        flaws += await self._try_reference(test, all_graders, tried)
        flaws += await self._try_perfect_replies(test, tried)
        flaws += [("letter_as_text", frozen.name) for frozen, grader in required if _reads_letter_as_text(grader, test)]
        return flaws

    def _why_left_out(self, frozen: FrozenGrader, grader: Grader) -> str | None:
        if grader.step:
            return NEEDS_STEP
        if grader.calls_models:
            return "they call a model"
        if not grader.can_be_probed:
            return "they need a real trial"
        if grader.runs_code:
            self._tests_by_grader[frozen.hash] += 1
            if self._tests_by_grader[frozen.hash] > MAX_CUSTOM_TESTS:
                return f"your own code is tried on its first {MAX_CUSTOM_TESTS} tests only"
        return None

    async def _try_bad_answers(self, test: TestSpec, required: list[Pair]) -> list[tuple[Flaw, str]]:
        """The flaw of a test that passes an empty answer, or nonsense."""
        names = ", ".join(frozen.name for frozen, _ in required)
        # An answer that takes no effort is within any limit.
        checks = [(frozen, grader) for frozen, grader in required if grader.evidence != "usage"]
        demands = _output_demands([grader for _, grader in checks])
        if not _wants_silence(test, demands) and await self._passes(test, checks, ""):
            return [("passes_empty" if demands else "only_prohibits", names)]
        ending = _wrong_number(test, demands)
        for nonsense in _NONSENSE:
            in_their_forms = (grader.wrong_output(test, nonsense) for grader in demands)
            if not await self._passes(test, checks, next(filter(None, in_their_forms), nonsense + ending)):
                return []
        return [("passes_wrong" if demands else "only_prohibits", names)]

    async def _passes(self, test: TestSpec, checks: list[Pair], answer: str) -> bool:
        # The user's own code is slow, so it runs only if the built-in graders pass.
        for frozen, grader in sorted(checks, key=lambda pair: pair[1].runs_code):
            score = await self._score(test, frozen, grader, answer)
            if score.outcome != "passed":
                return False
        return True

    async def _try_reference(
        self, test: TestSpec, all_graders: list[Grader], tried: list[Pair]
    ) -> list[tuple[Flaw, str]]:
        """The flaw of a test whose own expected, given as the answer, fails."""
        role = _role_of_expected(test, all_graders)
        if role == "other":
            return []
        grades_calls = any(grader.evidence == "tool_calls" for grader in all_graders)
        uses_tools = bool(test.tools or test.workspace or test.recording or grades_calls)
        for frozen, grader in tried:
            if not _should_pass_expected(grader, role, uses_tools=uses_tools):
                continue
            score = await self._score(test, frozen, grader, jsontext.as_text(test.expected))
            if score.outcome == "failed":
                is_certain = role != "unclear" and not grader.runs_code
                return [("reference_fails" if is_certain else "reference_may_fail", f"{frozen.name}: {score.reason}")]
        return []

    async def _try_perfect_replies(self, test: TestSpec, tried: list[Pair]) -> list[tuple[Flaw, str]]:
        """The flaw of a test with a grader that not even its own best reply passes."""
        for frozen, grader in tried:
            if not grader.negate and (reply := grader.perfect_reply(test)):
                score = await self._grade(test, frozen, grader, reply)
                if score.outcome != "passed":
                    return [("reference_fails", f"{frozen.name}: {score.reason}")]
        return []

    async def _score(self, test: TestSpec, frozen: FrozenGrader, grader: Grader, answer: str) -> Score:
        transcript = Transcript(output=answer, reports_tools=True)
        if grader.evidence == "context":
            transcript.context = [Passage(id=answer)] if answer else []
        if grader.runs_code:
            # The user's code is given the whole transcript, and may look for the answer among its messages.
            transcript.begin(read_messages(test.case().messages))
            transcript.messages.append(Message(role="assistant", content=answer))
        return await self._grade(test, frozen, grader, transcript)

    async def _grade(self, test: TestSpec, frozen: FrozenGrader, grader: Grader, transcript: Transcript) -> Score:
        context = Context(
            test=test, transcript=transcript, resources=self._resources, sources=frozen.sources, settings=Settings()
        )
        score = await graders.score(grader, frozen, context)
        if secret_names := grader.secret_names():
            return Masker(secret_names).record(score)
        return score


def asks_for_something(test: TestSpec, required: list[Grader]) -> bool:
    """Whether the graders are meant to ask for work, so that passing an idle agent is a flaw in them.

    Other tests only forbid, and doing nothing may be the very thing that they want.
    """
    if any(isinstance(grader, Verify) for grader in required):
        return True
    demands = _output_demands(required)
    return bool(demands) and not _wants_silence(test, demands)


def _output_demands(required: list[Grader]) -> list[Grader]:
    """The graders that ask for something in the reply, where the others only prohibit."""
    return [grader for grader in required if grader.evidence in ("output", "context") and not grader.negate]


def _reads_letter_as_text(grader: Grader, test: TestSpec) -> bool:
    """Whether a grader compares the output, as text, with what looks like the letter of an option."""
    if grader.value_role not in ("answer", "part") or grader.negate:
        return False
    value = test.expected if grader.compares_with_expected() else grader.own_value()
    return isinstance(value, str) and value.strip(" ().") in (test.options or _USUAL_LETTERS)


def _wants_silence(test: TestSpec, demands: list[Grader]) -> bool:
    values = [test.expected, *(grader.own_value() for grader in demands)]
    return any(isinstance(value, str) and not value.strip() for value in values)


def _wrong_number(test: TestSpec, demands: list[Grader]) -> str:
    """A number to end nonsense with. Without one, a numeric grader would reject it however wide its tolerance."""
    for grader in demands:
        number = grader.wrong_number(test)
        if number is not None:
            return f" {number}"
    return ""


def _role_of_expected(test: TestSpec, all_graders: list[Grader]) -> ValueRole:
    """Whether the test's expected is a whole answer, which goes by the graders that read it."""
    if test.expected is None:
        return "other"
    readers = [grader for grader in all_graders if grader.may_read_expected(test)]
    demanded_as = {grader.value_role for grader in readers if not grader.negate and not grader.step}
    if "answer" in demanded_as:
        return "answer"
    if isinstance(test.expected, list | dict):
        wants_json = any(grader.wants_json for grader in all_graders)
        return "answer" if wants_json and not readers else "other"
    if "part" in demanded_as:
        return "part"
    if not readers:
        return "answer"
    return "unclear" if all(grader.value_role == "unclear" for grader in readers) else "other"


def _should_pass_expected(grader: Grader, role: ValueRole, *, uses_tools: bool) -> bool:
    """Whether it is a flaw for this grader to fail an answer that is just the test's expected."""
    if role == "part":
        # Every answer that holds the part also holds whatever is forbidden in it.
        return grader.value_role == "part" and grader.negate
    if grader.runs_code:
        # The user's code may look at tool calls or the workspace, which a made-up answer lacks.
        return not uses_tools
    return grader.evidence == "output"
