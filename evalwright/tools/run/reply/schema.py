"""The types of get_run's arguments and of its reply."""

from typing import Any, Self

from pydantic import Field, model_validator

from evalwright.analysis.review.failures import FailureClass
from evalwright.core.errors import Refusal
from evalwright.core.release.reruns import RegressionCounts
from evalwright.core.runs import Status
from evalwright.core.scores import Outcome, Score, Verdict
from evalwright.core.spec import Spec
from evalwright.engine import background
from evalwright.host.project import Project
from evalwright.storage.runs import Run
from evalwright.tools import rounding
from evalwright.tools.replies import Advice, Paged, Reply, Viewable, clip, within
from evalwright.tools.run.breakdown import HeldOut, PartSummary
from evalwright.tools.run.summary import Summary

MAX_WAIT_S = 1800
_MIN_VOTE_CHARS = 150


class WaitOption(Spec):
    wait_s: float = Field(0, ge=0, le=MAX_WAIT_S, description="Seconds to wait for the run to end.")


# What a reply shows of a run's trials. These options never change the run itself.
class RowOptions(Spec):
    limit: int = Field(25, ge=0, le=100, description="The most rows to list. With 0, the reply has only the summary.")
    only_failed: bool = Field(False, description="List only failed and errored trials.")
    by_cause: bool = Field(
        False,
        description="Group the failures by cause. The groups take the place of the rows, and each has a few examples. "
        "They are the clusters of list_failures.",
    )

    def row_options(self) -> dict[str, Any]:
        """Those of these options that differ from their defaults."""
        return self.model_dump(include=set(RowOptions.model_fields), exclude_defaults=True)


class GetRun(RowOptions, Paged, WaitOption):
    run_id: str
    compact: bool = Field(True, description="If false, rows have the output, the test and each grader's reasoning.")
    breakdown: bool = Field(False, description="Add the summary by grader and by tag.")
    variant: str | None = Field(None, description="Show only this variant, which is one agent or model of the run.")
    after_event: int | None = Field(
        None,
        ge=0,
        le=10**12,
        description="List events after this number, not rows. Start with 0, and then pass the reply's last_event.",
    )

    @model_validator(mode="after")
    def _causes_replace_rows(self) -> Self:
        asks_for_rows = self.cursor or self.offset or self.after_event is not None or not self.compact
        if self.by_cause and asks_for_rows:
            raise Refusal(
                "by_cause gives groups in place of rows, so leave out cursor, offset, after_event and compact. "
                "To page through one group, call list_failures with its cluster."
            )
        return self


class ScoreView(Reply):
    """What one grader made of a trial."""

    grader: str
    outcome: Verdict
    score: float | None = None
    reason: str = ""
    weight: float = 1.0
    required: bool = True
    metrics: dict[str, float] = Field(default_factory=dict)
    rating: float | None = None
    corrected: Verdict | None = None
    correction: str = ""
    votes: list[dict[str, Any]] | None = None

    @classmethod
    def of(cls, score: Score, chars: int) -> "ScoreView":
        """A score with its reason clipped to `chars`, and its votes to about as much between them."""
        votes = [vote.model_dump(exclude_defaults=True, exclude={"key"}) for vote in score.votes]
        shortened = {
            "reason": clip(score.reason, chars),
            "score": rounding.rate(score.score),
            "metrics": {name: rounding.rate(value) for name, value in score.metrics.items()},
            "votes": [within(vote, max(_MIN_VOTE_CHARS, chars // len(votes))) for vote in votes] or None,
        }
        return cls.model_validate(score.model_dump() | shortened)


class ResultRow(Reply):
    """One trial. The fields from output on are given only with compact=false."""

    trial_id: str
    test: str
    variant: str | None = None
    repetition: int | None = None
    outcome: Outcome
    reason: str = ""
    reused: bool = False
    output: str | None = None
    test_spec: dict[str, Any] | None = None
    score: float | None = None
    scores: list[ScoreView] | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None


class CauseExample(Reply):
    """One of the trials that have a cause."""

    trial_id: str
    test: str
    variant: str | None = None
    reason: str


class Cause(Reply):
    """Failed or errored trials that went wrong in the same way."""

    cluster: str = Field(description="The group's id, which list_failures and promote take.")
    failure_class: FailureClass
    signature: str = Field(description="What the failures have in common.")
    tests: int
    trials: int
    examples: list[CauseExample]


class EventRow(Reply):
    """Something that happened during a run."""

    number: int
    type: str
    trial_id: str | None = None
    test: str | None = None
    variant: str | None = None
    rerun: bool = False
    reason: str = ""


class RegressionsView(Reply):
    """What became of the tests that did worse than in the baseline."""

    broken: int
    cleared: int
    unsettled: int

    @classmethod
    def of(cls, counts: RegressionCounts) -> "RegressionsView":
        return cls(**counts.model_dump())


class VariantView(Reply):
    """The results of one agent or model in a run."""

    name: str
    agent: str
    summary: Summary
    versus_baseline: dict[str, Any] | None = None
    regressions: RegressionsView | None = None


class BaselineView(VariantView):
    """The results that the run is compared with."""

    source: str
    settled: bool = Field(False, description="The run's stopping rule ended it.")


class GitView(Reply):
    commit: str | None = None
    branch: str | None = None
    dirty: bool

    @classmethod
    def of(cls, run: Run) -> "GitView | None":
        git = run.settings.git
        return None if git is None else cls(**git.model_dump())


class DetachedView(Reply):
    pid: int | None = None
    log: str

    @classmethod
    def of(cls, project: Project, run: Run) -> "DetachedView | None":
        """A detached run's log, with its background process while that lasts."""
        pid = background.pid_of(project, run)
        log = background.log_path(project, run.ref)
        if pid is None and (run.active or not log.exists()):
            return None
        return cls(pid=pid, log=str(log.relative_to(project.root) if log.is_relative_to(project.root) else log))


class RunReply(Advice, Viewable):
    run_id: str
    status: Status
    stop_reason: str | None = None
    name: str | None = None
    agent: str | None = None
    rescore_of: str | None = None
    backend: str | None = None
    git: GitView | None = None
    detached: DetachedView | None = None
    versus_baseline: dict[str, Any] | None = Field(
        None, description="verdict, delta, interval, p_value, paired_tests; and any metric, scores and tags."
    )
    regressions: RegressionsView | None = None
    summary: Summary
    by_grader: list[PartSummary] | None = None
    by_tag: list[PartSummary] | None = None
    held_out: HeldOut | None = None
    baseline: BaselineView | None = None
    variants: list[VariantView] | None = None
    results: list[ResultRow] | None = None
    causes: list[Cause] | None = None
    more_causes: int = 0
    total: int | None = Field(None, description="How many rows match the filters.")
    next_cursor: str | None = None
    events: list[EventRow] | None = None
    last_event: int | None = Field(None, description="Pass it as after_event to go on from here.")

    def summary_of(self, variant: str) -> Summary:
        """The summary of one variant, which may be the baseline."""
        views = [view for view in [*(self.variants or ()), self.baseline] if view and view.name == variant]
        return views[0].summary if views else self.summary
