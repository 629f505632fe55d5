"""What a run keeps count of for its reruns: the further trials that `confirm` makes of the tests that flipped."""

from pydantic import Field

from evalwright.core.calls.model_calls import CostSource, add_costs, merged_costs, remove_costs
from evalwright.core.messages import Record
from evalwright.core.scores import Outcome
from evalwright.core.transcript import Transcript, Usage


class RegressionCounts(Record):
    """What became of the tests that did worse than in the baseline."""

    broken: int
    cleared: int
    unsettled: int


class RerunTotals(Record):
    """The running totals of a variant's reruns, which stay out of all its rates and means."""

    outcomes: dict[Outcome, int] = Field(default_factory=dict)
    usage: Usage = Field(default_factory=Usage)
    user_usage: Usage = Field(default_factory=Usage)
    """That of the simulated user."""
    cost_by_source: dict[CostSource, float] = Field(default_factory=dict)

    def count(self, outcome: Outcome) -> int:
        return self.outcomes.get(outcome, 0)

    @property
    def total(self) -> int:
        return sum(self.outcomes.values())

    def add(self, outcome: Outcome, trials: int) -> None:
        self.outcomes[outcome] = self.count(outcome) + trials

    def settle(self, outcome: Outcome) -> None:
        """Count one pending rerun as finished."""
        self.add("pending", -1)
        self.add(outcome, 1)

    def measure(self, transcript: Transcript) -> None:
        """Add a transcript's usage."""
        self.usage.add(transcript.usage)
        add_costs(self.cost_by_source, transcript.model_calls)
        if transcript.user_usage:
            self.user_usage.add(transcript.user_usage)

    def replace_costs(self, old: Transcript, new: Transcript) -> None:
        """Count the late costs of a transcript that was measured as `old`."""
        self.usage.replace_part(old.usage, new.usage)
        add_costs(self.cost_by_source, new.model_calls)
        remove_costs(self.cost_by_source, old.model_calls)

    def merge(self, other: "RerunTotals") -> None:
        for outcome, trials in other.outcomes.items():
            self.add(outcome, trials)
        self.usage.add(other.usage)
        self.user_usage.add(other.user_usage)
        self.cost_by_source = merged_costs(self.cost_by_source, other.cost_by_source)
