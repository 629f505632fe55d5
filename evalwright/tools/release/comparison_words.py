"""A comparison's findings in plain sentences."""

from collections.abc import Iterator

from evalwright.analysis.measures import Measure
from evalwright.analysis.release.comparison import Difference
from evalwright.analysis.release.findings import Finding, Findings
from evalwright.analysis.release.regressions.check import Regressions
from evalwright.core.errors import some
from evalwright.core.figures import signed_figure
from evalwright.core.text import clip, count

_NAME_CHARS = 80
_WORST_FIRST = ("worse", "better")


def reason(findings: Findings, regressions: Regressions, *, is_complete: bool) -> str:
    """The verdict, and then the scores that disagree with it and the tags that changed.

    It adds `regressions_reason` if a test broke, or if the flips were rerun.
    """
    difference = findings.deciding
    has_breaks = bool(regressions.with_status("broken"))
    sentences = [_verdict(difference, has_breaks=has_breaks), *_disagreements(findings), *_tags(findings)]
    of_regressions = regressions_reason(regressions, is_complete=is_complete)
    if has_breaks and difference.verdict == "undecided":
        sentences.insert(0, of_regressions)
    elif has_breaks or regressions.is_confirmed:
        sentences.append(of_regressions)
    return " ".join(sentences)


def regressions_reason(regressions: Regressions, *, is_complete: bool) -> str:
    """Whether the change broke any test. `is_complete` says that nothing could hide one that did."""
    unsettled = len(regressions.with_status("unsettled"))
    if broken := len(regressions.with_status("broken")):
        others = f", and may have broken {unsettled:,} more" if unsettled else ""
        return f"The change broke {count(broken, 'test')}, beyond run-to-run noise{others}."
    if unsettled:
        return f"The change may have broken {count(unsettled, 'test')}: {regressions.why_unsettled()}."
    if not is_complete:
        return "Whether any test broke is unknown, since some are missing, unfinished or graded differently."
    if cleared := len(regressions.results):
        return f"No test broke: the fall in {count(cleared, 'test')} is within run-to-run noise."
    return "No test passed less often than in the baseline."


def _disagreements(findings: Findings) -> Iterator[str]:
    deciding = findings.deciding
    for verdict in _WORST_FIRST:
        scores = [score for score in findings.dissenting if score.verdict == verdict]
        if names := [_with_delta(_title(score.difference.measure), score) for score in scores]:
            yield f"But it is {verdict} on {some(names)}, which disagrees with {_title(deciding.measure)}."
    for score in findings.scores:
        if score.difference is findings.pass_rate and score.verdict == "undecided" and deciding.verdict != "undecided":
            yield f"{_with_delta('The pass rate', score)} disagrees: it is undecided."


def _tags(findings: Findings) -> Iterator[str]:
    for verdict in _WORST_FIRST:
        if tags := [_with_delta(clip(tag.name, _NAME_CHARS), tag) for tag in findings.tags if tag.verdict == verdict]:
            yield f"It is {verdict} on the tests tagged {some(tags)}."


def _verdict(difference: Difference, *, has_breaks: bool = False) -> str:
    """The verdict in words. If it is undecided, they say what these tests can detect and what would settle it."""
    measure = difference.measure
    if difference.delta is None or difference.interval is None:
        if difference.samples:
            return f"One side has no value of {_title(measure)}."
        if measure.kind == "pass_rate":
            return "No test has a passed or failed trial on both sides."
        return f"No test has a value of {_title(measure)} on both sides."
    low, high = (_number(end, measure) for end in difference.interval)
    subject = "" if measure.kind == "pass_rate" else f" in {_title(measure)}"
    tests = count(difference.paired_tests, "test")
    if difference.samples:
        baseline, candidate = difference.samples
        tests = f"{count(candidate.tests, 'test')} against {baseline.tests:,} others"
    evidence = f"{_amount(difference.delta, measure)}{subject} on {tests} (95% interval {low} to {high})."
    if difference.verdict != "undecided":
        return f"The candidate is {difference.verdict}: {evidence}"
    if difference.baseline_crashes:
        return f"The baseline's crashes could explain {evidence}"
    if difference.withheld_for == "tries":
        return f"The number of candidates tried could explain {evidence}"
    if difference.withheld_for:
        return f"No verdict: the way the results were chosen could explain {evidence}"
    if has_breaks:
        return " ".join([f"Whether it is better or worse in general is undecided: {evidence}", *_power(difference)])
    cause = "Chance or errors" if difference.extremes else "Chance"
    return " ".join([f"{cause} could explain {evidence}", *_power(difference)])


def _power(difference: Difference) -> list[str]:
    if difference.measure.kind == "macro_f1":
        return ["More tests of the rarest classes would narrow it most."]
    if difference.detectable is None:
        parts = ["There are too few tests to detect any change reliably."]
    else:
        subject = "With these errors, they" if difference.extremes else "They"
        size = _amount(difference.detectable, difference.measure).removeprefix("+")
        parts = [f"{subject} can detect a change of about {size}."]
    if difference.tests_to_settle:
        parts.append(f"About {difference.tests_to_settle:,} tests in all would settle one of the size seen.")
    elif difference.extremes and difference.delta and difference.extremes[0] <= 0 <= difference.extremes[1]:
        parts.append("The errors alone could account for it, so retry them before you add tests.")
    return parts


def _title(measure: Measure) -> str:
    if measure.kind == "pass_rate":
        return "the pass rate"
    return f"the win rate under {measure.name}" if measure.kind == "win_rate" else measure.name


def _with_delta(name: str, finding: Finding) -> str:
    return f"{name} ({_amount(finding.difference.delta or 0, finding.difference.measure)})"


def _amount(value: float, measure: Measure) -> str:
    return _number(value, measure) + (" points" if measure.is_rate else "")


def _number(value: float, measure: Measure) -> str:
    """A signed difference: in percentage points for a rate, and otherwise on the measure's own scale."""
    if measure.is_rate:
        return f"{100 * value:+.1f}"
    if abs(value) >= 100:
        return f"{value:+,.0f}"
    # An interval that only just excludes 0 ends at a tiny number, which is best read as 0.
    return signed_figure(value, 3) if abs(value) > 1e-8 * measure.span else f"{value:+.0f}"
