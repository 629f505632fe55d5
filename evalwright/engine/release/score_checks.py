"""The checks of a policy that are about scores and win rates. Nothing here reads the store."""

from collections.abc import Iterator

from evalwright.analysis.release import gates
from evalwright.analysis.release.gates import UNKNOWN, Check
from evalwright.core.errors import Refusal
from evalwright.core.release.policies import Checks
from evalwright.engine.library.measures import Measured
from evalwright.engine.release.compare import Side


def score_checks(policy: Checks, side: Side, measured: Measured | None) -> Iterator[Check]:
    """Hold a variant's mean scores to their limits. `measured` has its results, if the policy has any such limit."""
    if measured is None:
        return
    [results] = measured.results

    def check(name: str, score: str, limit: float, *, is_maximum: bool = False) -> Check:
        try:
            measure = measured.find(score)
        except Refusal as refusal:
            return Check(name, UNKNOWN, value=None, threshold=limit, note=str(refusal))
        return gates.mean_within(name, results, measure, limit, is_maximum=is_maximum, stopped=side.settled)

    for score, least in policy.min_scores.items():
        yield check(f"min_scores:{score}", score, least)
    for score, most in policy.max_scores.items():
        yield check(f"max_scores:{score}", score, most, is_maximum=True)

    if policy.min_win_rate is None:
        return
    win_rates = [score for score in measured.scores.values() if score.kind == "win_rate"]
    # A tag's tests may have only some of the run's judges.
    judges = [judge.name for judge in win_rates if any(judge.tally(row).trials for row in results.values())]
    if not judges:
        yield Check("min_win_rate", UNKNOWN, value=None, threshold=policy.min_win_rate, note="no pairwise judge ran")
    for judge in judges:
        yield check("min_win_rate" if len(judges) == 1 else f"min_win_rate:{judge}", judge, policy.min_win_rate)
