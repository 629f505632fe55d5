"""A run's frozen settings: what its caller asked for, and what planning derived."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeVar

from pydantic import Field

from evalwright.core.corrections import GroupWeights
from evalwright.core.messages import Record
from evalwright.core.spec import Spec

BASELINE = 0
"""The number of the baseline among a run's variants, if the run has one. The candidates follow it."""

TestChoice = Literal["links", "suites", "picked"]
"""What a run took: all of its agents' linked tests and no others, whole suites, or tests picked by name or tag."""

T = TypeVar("T")


class GitState(Record):
    """The project's repository as a run started. One with no commit yet, or with a detached head, lacks that field."""

    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    """Whether any file was changed, or was untracked and not ignored."""


class StoppingRule(Record):
    """The anytime-valid test of an until_decided run, and the seed of the random order of its tests."""

    rule: str
    alpha: float
    order_seed: int


class RunKeyOptions(Spec):
    limit_usd: float = Field(gt=0, le=10**6)
    hours: float = Field(12, gt=0, le=720, description="How long the key lasts.")


class RequestedSettings(Record):
    """The options that the caller of start_run or rescore chose. Agents and graders need no others."""

    repetitions: int = 1
    seeds: list[int] | None = None
    concurrency: int = 8
    timeout_s: float = 120
    retries: int = 3
    max_cost_usd: float | None = None
    max_steps: int | None = None
    reads: Literal["recorded", "live"] = "recorded"
    allow_live_tools: bool = False
    standings_every: int | None = None
    judge_model: str | None = None
    skip_judges: bool = False
    segment: str | None = None
    corrections: Literal["all", "human", "none"] = "all"
    group_weights: GroupWeights = "as-recorded"
    k: int = 10
    reuse: bool = False
    reuse_calls: bool = False
    confirm: bool = False
    max_reruns: int | None = None
    backend: dict[str, Any] | None = None
    """The spec of the system that runs the trials, if this one does not."""
    run_key: RunKeyOptions | None = None

    def seed(self, repetition: int) -> int | None:
        """The seed of a repetition, if the run has seeds. Reruns come after those, and take unused ones from 0 up."""
        if not self.seeds:
            return None
        unused = (seed for seed in itertools.count() if seed not in self.seeds)
        return next(itertools.islice(itertools.chain(self.seeds, unused), repetition, None))


class DerivedSettings(Record):
    """What planning worked out from the request, the tests and the state of the store."""

    baseline: str | None = None
    """The run, agent or recording that the baseline stands for. None if the run has no baseline."""
    baseline_alongside: bool = False
    """Whether the baseline is an agent that this run calls, as opposed to stored transcripts."""
    baseline_left_behind: int = 0
    """For a baseline from another store, how many of its tests this run does not take."""
    baseline_unmatched: int = 0
    """And how many this run does take, but with another input."""
    reruns_baseline: bool = False
    """Whether a test that is run again to confirm a flip is run on the baseline too."""
    graders_replaced: bool = False
    """Whether graders given for this run took the place of the tests' own."""
    corrections_up_to: int = 0
    """The id of the last correction that had been made when the run was planned."""
    recordings_up_to: int = 0
    """With `reuse_calls`, the id of the last transcript that had recorded calls when the run was planned."""
    stopping: StoppingRule | None = None
    shuffled: bool = False
    """Whether the tests end in a random order because a budget may stop the run. On a backend they do not."""
    rescores_settled: bool = False
    """Whether this is a rescore of a run that its stopping rule ended."""
    clusters: int = 0
    """How many independent units the tests make, if any of them declares a cluster."""
    judges: list[str] = Field(default_factory=list)
    """The names of the graders that call a model, apart from pairwise ones."""
    pairwise: list[str] = Field(default_factory=list)
    """The names of the graders that compare with the baseline."""
    labels: list[str] = Field(default_factory=list)
    """The names of the graders of labels."""
    skipped: list[str] = Field(default_factory=list)
    """The names of the graders that skip_judges left out."""
    ranked: bool = False
    """Whether any test has marks on list items."""
    test_choice: TestChoice | None = None
    """None for an import, and for a run of release 0.1.0."""
    monitor: str | None = None
    """For a window of live traffic, the name of its rule."""
    window_batches: int = 0
    """How many batches of traces a window's run has taken. The monitor sees from it that a backup was restored."""
    window_last_trial: int = 0
    """The highest number that a window has given a trial, which may since have left the run."""
    git: GitState | None = None
    """A rescore has that of the run whose transcripts it grades."""
    runs_on: str | None = None
    """The label of the backend that the transcripts are from."""
    backend_state: dict[str, Any] | None = None
    """What the backend needs in order to go on after a resume. It alone changes while the run is active."""

    @property
    def has_baseline(self) -> bool:
        return self.baseline is not None

    @property
    def is_in_random_order(self) -> bool:
        """Whether any first part of the run is a random sample of its tests."""
        return self.shuffled or self.stopping is not None

    @property
    def first_candidate(self) -> int:
        """The number of the first variant that is not the baseline."""
        return BASELINE + 1 if self.has_baseline else 0

    def is_baseline(self, variant: int) -> bool:
        return self.has_baseline and variant == BASELINE

    def candidates(self, by_variant: Sequence[T]) -> list[T]:
        """Of a list with an item for each variant, the items of the candidates."""
        return list(by_variant[self.first_candidate :])

    def candidate_numbers(self, variants: int) -> list[int]:
        """The candidates' numbers in a run with this many variants."""
        return self.candidates(range(variants))

    def pairwise_graders_of(self, variant: int) -> set[str]:
        """The pairwise graders that judge this variant. None of them judges the baseline."""
        return set() if self.is_baseline(variant) else set(self.pairwise)


class Settings(DerivedSettings, RequestedSettings):
    """Both kinds of settings in one flat object, which is how a run stores and exports them."""

    def with_derived(self, derived: DerivedSettings) -> Self:
        """A copy that takes the fields that were given to `derived`, and keeps all others."""
        return self.model_copy(update={name: getattr(derived, name) for name in derived.model_fields_set})

    def to_json(self) -> str:
        """The JSON with its defaults written out, so that a later change of default leaves old runs alone."""
        return self.model_dump_json()
