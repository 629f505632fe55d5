"""Whether a comparison is fair: whether both sides answer the same questions under the same rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evalwright.analysis.variant_results import TestResults, VariantResults, visible
from evalwright.core.errors import some
from evalwright.core.notices import Notice
from evalwright.core.runs import Totals
from evalwright.core.text import clip, count
from evalwright.core.transcript import RestartCause

_NAME_CHARS = 80
# One side has far more incomplete replies than another if its share is this much higher, and this many times as high.
_UNEVEN_GAP = 0.05
_UNEVEN_RATIO = 2
_RESTARTS: dict[RestartCause, str] = {
    "pause": "because Evalwright's process was paused. Any real writes were made again.",
    "shared_worker": (
        "because a shared worker died or was blocked. Any real writes were made again, and a crash that did not "
        "recur is not counted. Leave out trials_per_worker to count it."
    ),
    "lost_worker": (
        "because a worker on Temporal was lost. Any real writes may have been made again, and what the lost attempts "
        "spent is not counted."
    ),
}


@dataclass
class Discrepancies:
    """The ways in which a candidate's tests differ from its baseline's."""

    dropped: list[TestResults] = field(default_factory=list)
    """Tests that only the baseline has."""
    added: list[TestResults] = field(default_factory=list)
    """Tests that only the candidate has."""
    new_input: list[TestResults] = field(default_factory=list)
    new_grading: list[TestResults] = field(default_factory=list)
    """Tests with the same input, but other graders or another expected value."""
    shared_trials: int = 0
    """The candidate's trials whose transcript is also the baseline's."""
    unscored_in_baseline: int = 0
    """Tests that the candidate finished, and in which the baseline has a pending or ungraded trial."""

    @classmethod
    def of(cls, baseline: VariantResults, candidate: VariantResults) -> "Discrepancies":
        discrepancies = cls(dropped=[row for row in baseline.values() if row.id not in candidate])
        for row in candidate.values():
            baseline_row = baseline.get(row.id)
            if baseline_row is None:
                discrepancies.added.append(row)
            elif baseline_row.input_hash != row.input_hash:
                discrepancies.new_input.append(row)
            else:
                discrepancies._add_pair(baseline_row, row)
        return discrepancies

    def _add_pair(self, baseline: TestResults, candidate: TestResults) -> None:
        if baseline.grading != candidate.grading:
            self.new_grading.append(candidate)
        baseline_transcripts = {trial.transcript_id for trial in baseline.trials} - {None}
        self.shared_trials += sum(trial.transcript_id in baseline_transcripts for trial in candidate.trials)
        has_unscored = any(trial.outcome in ("pending", "ungraded") for trial in baseline.trials)
        if has_unscored and not candidate.count("pending"):
            self.unscored_in_baseline += 1


def second_chances(totals: Totals, role: str) -> list[Notice]:
    """A notice for each cause for which trials were started again. `role` names whose trials they are."""
    return [
        Notice(f"restarted_after_{cause}", f"{count(trials, 'trial')} of the {role} started again {_RESTARTS[cause]}")
        for cause, trials in sorted(totals.restarted.items())
    ]


def uneven_incomplete(by_name: Mapping[str, Totals]) -> list[Notice]:
    """A notice for each way of being incomplete that the replies of one side show far more often than another's."""
    answered = {name: totals.count("passed", "failed", "errored", "ungraded") for name, totals in by_name.items()}
    notices = []
    for why in sorted({why for totals in by_name.values() for why in totals.incomplete}):
        counts = {name: totals.incomplete.get(why, 0) for name, totals in by_name.items() if answered[name]}
        if len(counts) < 2:
            continue
        shares = {name: trials / answered[name] for name, trials in counts.items()}
        most = max(shares, key=shares.__getitem__)
        least = min(shares, key=shares.__getitem__)
        is_uneven = shares[most] >= max(shares[least] + _UNEVEN_GAP, shares[least] * _UNEVEN_RATIO)
        if is_uneven and counts[most] > 1:
            text = (
                f"Replies were {why} in {counts[most]:,} of {answered[most]:,} trials of {most}, and in "
                f"{counts[least]:,} of {answered[least]:,} of {least}, which may explain a difference."
            )
            if why == "cut":
                text += " Raise max_tokens to compare whole answers."
            notices.append(Notice("incomplete_uneven", text))
    return notices


def describe_tests(rows: list[TestResults]) -> str:
    """A phrase that counts all these tests and names the first few visible ones, such as "3 tests (a, b)"."""
    total = count(len(rows), "test")
    names = [clip(row.name, _NAME_CHARS) for row in visible(rows)]
    return f"{total} ({some(names)})" if names else total
