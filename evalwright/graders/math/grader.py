"""The math grader, and the worker processes that it compares in."""

import importlib.util
import sys
from pathlib import Path
from typing import Any, ClassVar

import anyio
from anyio import to_thread
from pydantic import Field

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.text import quote, tail
from evalwright.core.transcript import Transcript
from evalwright.graders import final_answer
from evalwright.graders.base import CannotGrade, Context, Finding, ValueGrader
from evalwright.graders.math.answers import expression_of, reference_of, without_units
from evalwright.graders.text import empty_subject
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.host.workers import WorkerPool

MAX_WORKERS = 2
_TARGET = f"{Path(__file__).with_name('compare_main.py')}:compare"


class Math(ValueGrader):
    """The output's final answer is mathematically the value, which is LaTeX or plain text. It needs the math
    extra. Running out of time is an error, not a failure."""

    example: ClassVar[dict[str, Any]] = {"type": "math", "value": r"\frac{\sqrt{3}}{2}"}
    libraries: ClassVar[tuple[str, ...]] = ("math-verify",)

    timeout_s: float = Field(10, gt=0, le=120, description="How long the comparison may take.")

    def time_limit_s(self) -> float:
        return self.timeout_s

    def _reference(self, test: TestSpec) -> str:
        wanted = self.wanted(test)
        if not (isinstance(wanted, str) or jsontext.is_number(wanted)):
            raise Refusal(f"the value should be one expression, as text, got {quote(wanted)}")
        reference = reference_of(jsontext.as_text(wanted))
        if not 0 < len(reference) <= final_answer.MAX_ANSWER_CHARS:
            raise Refusal(f"the value should be an expression of 1 to {final_answer.MAX_ANSWER_CHARS:,} characters")
        return reference

    def check_test(self, test: TestSpec) -> None:
        self._reference(test)

    def check_ready(self, checkout: Checkout) -> None:
        if importlib.util.find_spec("math_verify") is None:
            raise Refusal("the math grader needs the math extra: run pip install '.[math]' in Evalwright's checkout")

    def can_grade_fragment(self, output: str) -> bool:
        """The last formula of unfinished working is not its result, so only a box counts."""
        return bool(final_answer.boxed(output))

    def perfect_reply(self, test: TestSpec) -> Transcript:
        return Transcript(output=f"\\boxed{{{self._reference(test)}}}")

    async def grade(self, context: Context) -> Finding:
        reference = self._reference(context.test)
        answer = await to_thread.run_sync(expression_of, context.output)
        pool, slots = await context.resources.once("math workers", lambda: _workers(context.resources))
        sides = without_units(reference, answer or "")
        async with slots:
            returned = await pool.call(list(sides), self.timeout_s)
        if returned.fault:
            raise CannotGrade(
                f"{quote(answer)} could not be compared with {quote(reference)}: {returned.fault.message}"
            )
        if returned.value == "unreadable_reference":
            raise CannotGrade(f"the value {quote(reference)} cannot be read as mathematics")
        if returned.value == "unreadable_answer":
            got = f"no expression in {quote(answer or tail(context.output.strip(), 40))}"
            subject = empty_subject(context.output) or "no expression"
            return Finding(False, quote(reference), got, failure="malformed_output", subject=subject)
        return Finding(returned.value == "equal", quote(reference), quote(answer))


async def _workers(resources: Resources) -> tuple[WorkerPool, anyio.Semaphore]:
    """A run's workers, and the limit on their number. They run in an empty folder, so no project module is imported."""
    checkout = Checkout(Project.at(await resources.scratch_folder("math-")), Sources(), resources.run_key)
    pool = WorkerPool(sys.executable, _TARGET, checkout, checkout.environment({}))
    resources.on_close(pool.aclose)
    return pool, anyio.Semaphore(MAX_WORKERS)
