"""Counting the regressions that are only a matter of format, by grading repaired answers. Nothing is stored.

Only built-in graders of the output are asked again. A judge would cost money, and so might the user's own code.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from fractions import Fraction

import anyio
from anyio import lowlevel

from evalwright import graders
from evalwright.analysis.explanations.repairs import Repair, repaired_forms
from evalwright.analysis.variant_results import TestResults
from evalwright.core.cases import TestSpec
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import as_text
from evalwright.core.messages import split_reasoning
from evalwright.core.runs import FrozenGrader
from evalwright.core.scores import Score
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Context, Grader
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.storage.queries import regrading
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

MAX_TESTS = 1_000
MAX_SECONDS = 20

Pair = tuple[TestResults, TestResults]
"""One test's results in the baseline, and in the candidate."""


class _CannotTell(Exception):
    """What failed the trial cannot be asked again."""


@dataclass
class FormatRegressions:
    """What came of repairing the failed answers of the tests that regressed."""

    regressions: int
    checked: int = 0
    only_format: int = 0
    by_repair: Counter[Repair] = field(default_factory=Counter)
    """For each repair, how many of those tests needed it."""

    def sentence(self) -> str:
        """The result in words."""
        among = count(self.checked, "regression")
        if self.checked < self.regressions:
            among = f"the {among} checked ({self.regressions:,} in all)"
        if not self.only_format:
            return f"Format alone explains 0 of {among}."
        repairs = ", ".join(f"{repair} in {tests:,}" for repair, tests in self.by_repair.most_common())
        return f"Format alone explains {self.only_format:,} of {among}: {repairs}."


async def count_format_regressions(tx: Tx, project: Project, run: Run, pairs: Sequence[Pair]) -> FormatRegressions:
    """Check the regressions among these tests of the candidate's run, in their order, as far as the limits allow."""
    regressed = [(row, needed) for before, row in pairs if (needed := _passes_lost(before, row))]
    result = FormatRegressions(regressions=len(regressed))
    deadline = anyio.current_time() + MAX_SECONDS
    async with aclosing(Resources(project, _no_contents)) as resources:
        regrader = _Regrader(run, resources)
        for row, needed in regressed[:MAX_TESTS]:
            failed = [trial.number for trial in row.trials if trial.outcome == "failed"]
            records = await regrading.graded_trials(tx, run, failed)
            with anyio.CancelScope(deadline=deadline) as scope:
                mended, unknown = await regrader.mend_all(records)
                await lowlevel.checkpoint()
            if scope.cancelled_caught:
                break
            unknown += len(failed) - len(records)
            if len(mended) >= needed:
                result.checked += 1
                result.only_format += 1
                result.by_repair.update(sorted(frozenset().union(*mended)))
            elif len(mended) + unknown < needed:
                result.checked += 1
    return result


def _passes_lost(before: TestResults, after: TestResults) -> int:
    """How many more of the candidate's trials would have to pass for the test to do as well as it did."""
    old, new = before.counts, after.counts
    if not old.passed or not new.failed:
        return 0
    old_rate = Fraction(old.passed, old.passed + old.failed)
    return max(0, math.ceil(old_rate * (new.passed + new.failed)) - new.passed)


async def _no_contents(hashes: Iterable[str]) -> dict[str, bytes]:
    """The graders that are asked again have no source files."""
    return {}


class _Regrader:
    """Grades the repaired answers of one run's failed trials."""

    def __init__(self, run: Run, resources: Resources) -> None:
        self._settings = run.settings
        self._resources = resources

    async def mend_all(self, records: list[regrading.GradedTrial]) -> tuple[list[frozenset[Repair]], int]:
        """The repairs of each trial that passes once repaired, and the number of trials that cannot be checked."""
        mended = []
        unknown = 0
        for record in records:
            await lowlevel.checkpoint()
            try:
                if repairs := await self._repairs_that_pass(record):
                    mended.append(repairs)
            except _CannotTell:
                unknown += 1
        return mended, unknown

    async def _repairs_that_pass(self, record: regrading.GradedTrial) -> frozenset[Repair] | None:
        transcript = Transcript.model_validate_json(record.transcript)
        answer, _ = split_reasoning(transcript.output)
        if transcript.verdict_only:
            raise _CannotTell
        if transcript.fault or transcript.why_incomplete or not answer.strip():
            return None
        checks = _graders_to_ask(record)
        if checks is None:
            return None
        test = TestSpec.from_stored(json.loads(record.test))
        question = as_text([test.case().messages, test.vars])
        values = [test.expected, *(grader.own_value() for _, grader in checks if not grader.negate)]
        wanted = [value for value in values if isinstance(value, str)]
        for text, repairs in repaired_forms(answer, question=question, wanted=wanted):
            if await self._passes(test, transcript.model_copy(update={"output": text}), checks):
                return repairs
        return None

    async def _passes(self, test: TestSpec, transcript: Transcript, checks: list[tuple[FrozenGrader, Grader]]) -> bool:
        context = Context(
            test=test, transcript=transcript, resources=self._resources, sources=Sources(), settings=self._settings
        )
        for frozen, grader in checks:
            score = await graders.score(grader, frozen, context)
            if score.outcome != "passed":
                return False
        return True


def _graders_to_ask(record: regrading.GradedTrial) -> list[tuple[FrozenGrader, Grader]] | None:
    """The required graders that a repair could sway, or None if the trial also failed for some other cause."""
    required = [(frozen, grader) for frozen, grader in Grading.load(record.grading).graders if grader.required]
    by_name = {frozen.name: grader for frozen, grader in required}
    scores = [Score.model_validate(item) for item in json.loads(record.scores)]
    # An imported verdict has no grader.
    unmet = [by_name.get(score.grader) for score in scores if score.required and score.outcome != "passed"]
    # Whatever was forbidden has been said, and a repair must not hide that.
    if any(grader and (grader.evidence != "output" or grader.negate) for grader in unmet):
        return None
    if not all(grader and _can_be_asked_again(grader) for grader in unmet):
        raise _CannotTell
    return [(frozen, grader) for frozen, grader in required if _can_be_asked_again(grader)]


def _can_be_asked_again(grader: Grader) -> bool:
    is_free = not grader.calls_models and not grader.runs_code
    return is_free and grader.can_be_probed and grader.evidence == "output" and not grader.step
