"""The stand-in for a check that an import could not convert."""

from typing import Any, ClassVar

from pydantic import Field

from evalwright.core.cases import TestSpec
from evalwright.graders.base import CannotGrade, Context, Finding, Grader


class Unconverted(Grader):
    """Left by import_tests in place of a check that it could not convert. It always errors, so that the test
    cannot pass unchecked. Replace it with a grader that does the check, or remove it."""

    example: ClassVar[dict[str, Any]] = {"type": "unconverted", "reason": "javascript has no equivalent"}

    reason: str = Field(min_length=1, description="Why the check could not be converted.")
    original: Any = Field(None, description="The check as it was written in the imported file.")

    def may_read_expected(self, test: TestSpec) -> bool:
        return False

    async def grade(self, context: Context) -> Finding:
        raise CannotGrade(f"not checked: {self.reason}")
