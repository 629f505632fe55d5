"""The warnings about selection. Each says what was chosen, and what would give a verdict."""

from collections.abc import Iterator, Sequence

from evalwright.analysis.release.comparison import Difference
from evalwright.analysis.release.selection import Bias, Selection
from evalwright.core.notices import Notice
from evalwright.core.text import count

_RUN_BOTH = "To run both sides afresh, call start_run with the old version as baseline, and without reuse."


def bias_warnings(
    biases: Sequence[Bias], *, baseline: str = "the baseline", candidate: str = "the candidate"
) -> Iterator[Notice]:
    """A warning for each bias, in which the sides have these names."""
    notices = []
    for bias in biases:
        side, other = (baseline, candidate) if bias.side == "baseline" else (candidate, baseline)
        cause, remedy = _describe(bias, side=side, other=other)
        notices.append(Notice(f"selection_{bias.cause}", f"{cause} The interval allows for that. {remedy}"))
    # One choice can tilt several scores.
    yield from dict.fromkeys(notices)


def tries_warnings(selection: Selection, difference: Difference) -> Iterator[Notice]:
    """A warning if the number of tries cost the verdict."""
    if difference.withheld_for == "tries":
        cause = (
            f"{selection.tries:,} candidates were tried on this baseline, and the best of them could gain this much by "
            "luck alone."
        )
        yield Notice("selection_tries", f"{cause} {_RUN_BOTH}")


def _describe(bias: Bias, *, side: str, other: str) -> tuple[str, str]:
    """A sentence on the bias, and one on its remedy."""
    favours_side = bias.favours == bias.side
    if bias.cause == "chosen_tests":
        how, luck = ("well", "worse") if favours_side else ("badly", "better")
        did = "scored" if bias.score else "did"
        cause = f"These are tests on which {side} {did} unusually {how}, so even an unchanged agent may do {luck}."
        return cause, _RUN_BOTH
    if bias.cause == "promoted":
        recordings = count(round(bias.results), "recording")
        return f"{recordings} failed and were promoted for it, so even an unchanged agent may do better.", _RUN_BOTH
    if bias.cause == "unfinished":
        tests = count(round(bias.results), "test")
        cause = f"The run of {side} did not get to {tests}, and those that it took are not a random sample."
        return cause, "resume_run finishes it."
    outcomes = "failures" if favours_side else "passes"
    subject = "scores" if bias.score else outcomes
    cause = f"The {subject} of {side} were reviewed and overruled, and those of {other} were reviewed less."
    return cause, "Review those too, give a verdict with correct even where you agree, and rescore."
