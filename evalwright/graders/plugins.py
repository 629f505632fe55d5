"""Graders that other packages add: what is checked of their classes, and of each of their findings."""

import dataclasses
import typing
from typing import Any, cast

import anyio

from evalwright.core.errors import Refusal
from evalwright.core.scores import Failure
from evalwright.core.text import quote
from evalwright.graders.base import CannotGrade, Context, Finding, Grader
from evalwright.graders.custom import read_metrics
from evalwright.host.plugins.parts import AbsentPart, PluginPart
from evalwright.host.plugins.registry import check_implements

DEFAULT_TIME_LIMIT_S = 60
# A run's figures are worked out from these whenever it is read, so they would change with the installed release.
_BUILT_IN_ONLY = ("calls_models", "needs_baseline", "gives_labels", "metric_names", "rating_scale")


def check_class(own: type[Grader]) -> None:
    """Refuse a class that a plugin cannot offer as a grader."""
    check_implements(own, Grader, "grade")
    for name in _BUILT_IN_ONLY:
        if getattr(own, name) is not getattr(Grader, name):
            raise Refusal(f"only built-in graders can set {name}")


# Laid over a plugin's grader. A mistake in the plugin gives an errored score, and never a wrong one.
class GraderGuard(PluginPart):
    async def grade(self, context: Context) -> Finding:
        own = cast(Grader, super())
        limit_s = own.time_limit_s() or DEFAULT_TIME_LIMIT_S
        with anyio.move_on_after(limit_s):
            try:
                return _checked(await own.grade(context))
            except SystemExit:
                raise CannotGrade("the plugin tried to exit the process") from None
        raise CannotGrade(f"the plugin gave no verdict within {limit_s:g} s")


def _checked(finding: Any) -> Finding:
    """A plugin's finding, with only such values as a summary can add up."""
    if not isinstance(finding, Finding):
        raise CannotGrade(f"the plugin should return a Finding, got {quote(repr(finding))}")
    # These comparisons also take NumPy's booleans and numbers, and NaN fails them.
    if finding.passed not in (True, False):
        raise CannotGrade(f"a finding's passed should be True or False, got {quote(repr(finding.passed))}")
    if finding.score is not None and not 0 <= finding.score <= 1:
        raise CannotGrade(f"a finding's score should be from 0 to 1, got {finding.score}")
    if finding.failure not in typing.get_args(Failure):
        raise CannotGrade(f"a finding's failure should be one of {', '.join(typing.get_args(Failure))}")
    metrics = read_metrics({str(name): float(value) for name, value in finding.metrics.items() if value is not None})
    return dataclasses.replace(
        finding,
        passed=bool(finding.passed),
        got=str(finding.got),
        score=None if finding.score is None else float(finding.score),
        metrics=metrics,
        lower_is_better=[name for name in finding.lower_is_better if name in metrics],
        subject=str(finding.subject),
        rating=None,
        label=None,
    )


class AbsentGrader(AbsentPart, Grader):
    """Stands for a stored grader whose release of its plugin is not installed."""

    async def grade(self, context: Context) -> Finding:
        raise CannotGrade(self._why)
