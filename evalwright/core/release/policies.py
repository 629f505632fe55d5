"""The policy of a release gate: what a run must show before it is released."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from evalwright.core.errors import Refusal, suggest
from evalwright.core.runs import MAX_REPETITIONS
from evalwright.core.spec import Name, Spec
from evalwright.core.text import quote

Share = Annotated[float, Field(ge=0, le=1)]
_NOT_CHECKS = ("description", "warn", "warn_if_insufficient", "allow_estimates")
_MAX_NAMES = 50
"""The most graders, scores or tags that one field can name."""


class Checks(Spec):
    """The checks that can be made of any set of tests, such as those with one tag."""

    description: str = Field("", description="A note for people.")
    min_pass_rate: Share | None = Field(None, description="The lowest pass rate allowed, from 0 to 1.")
    min_pass_hat_k: dict[str, Share] = Field(
        {},
        description=(
            'The lowest pass^k allowed for each k, such as {"3": 0.8}. That is the chance that k trials of a test all '
            "pass."
        ),
    )
    graders: dict[Name, Share] = Field(
        {}, max_length=_MAX_NAMES, description="The lowest pass rate allowed for each grader, by its name."
    )
    min_scores: dict[str, float] = Field(
        {},
        max_length=_MAX_NAMES,
        description="The lowest mean allowed for each score, by its name in summary.scores and on its own scale.",
    )
    max_scores: dict[str, float] = Field(
        {},
        max_length=_MAX_NAMES,
        description="The highest mean allowed for each score, for scores in which lower is better.",
    )
    min_win_rate: Share | None = Field(
        None, description="The lowest win rate allowed under each pairwise judge. A tie counts as half a win."
    )
    max_drop: Share | None = Field(
        None,
        description=(
            "The largest fall in pass rate allowed from the baseline, where 0.05 is 5 points. To pass, the confidence "
            "interval must rule out a larger fall."
        ),
    )
    max_score_drop: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {},
        max_length=_MAX_NAMES,
        description="Like max_drop, for each score by its name. For cost_usd or latency_ms, it limits the rise.",
    )
    no_regressions: bool = Field(
        False,
        description=(
            "Requires that no test broke, beyond what varies by chance between runs. Start the run with baseline and "
            "confirm."
        ),
    )
    no_new_failures: bool = Field(
        False,
        description=(
            "Requires that no test in a regression suite has started to fail. All of those tests must have run."
        ),
    )
    max_cost_per_trial_usd: float | None = Field(None, ge=0, description="The highest mean cost of a trial allowed.")
    max_mean_latency_ms: float | None = Field(None, ge=0, description="The highest mean latency of a trial allowed.")
    max_p95_latency_ms: float | None = Field(
        None, ge=0, description="The highest value allowed for the 95th percentile of the trials' latencies."
    )
    max_errors: StrictInt | None = Field(None, ge=0, description="The most errored trials allowed.")
    min_tests: StrictInt | None = Field(
        None, ge=1, description="How many tests must have a trial that passed or failed."
    )
    warn: list[str] = Field([], description="The names of checks that only warn when they do not pass.")
    warn_if_insufficient: list[str] = Field(
        [], description="The names of checks that only warn when there is too little evidence. They can still fail."
    )

    @field_validator("min_pass_hat_k", mode="before")
    @classmethod
    def _check_ks(cls, rates: Any) -> Any:
        """Accept each k as a number or as text, since YAML gives the one and JSON the other."""
        if not isinstance(rates, dict):
            raise Refusal('should map k to a rate, such as {"3": 0.8}')
        valid_ks = {str(k) for k in range(1, MAX_REPETITIONS + 1)}
        for k in rates:
            if str(k) not in valid_ks:
                raise Refusal(f"k should be a whole number from 1 to {MAX_REPETITIONS}, got {quote(k)}")
        return {str(k): least for k, least in rates.items()}

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        checks = [name for name in self.stored() if name not in _NOT_CHECKS]
        if not checks:
            fields = ", ".join(name for name in type(self).model_fields if name not in _NOT_CHECKS)
            raise Refusal(f"a policy needs at least one check: {fields}")
        for field, names in (("warn", self.warn), ("warn_if_insufficient", self.warn_if_insufficient)):
            for name in names:
                if name not in checks:
                    known = suggest(name, checks, label="It has")
                    raise Refusal(f"{field}: the policy has no check {quote(name)}. {known}")
        return self


class PolicySpec(Checks):
    """The checks of a release gate; give at least one. The candidate's errors count as failures and the baseline's as
    passes. A check that lacks its evidence never passes. Use it in check_gate, inline or saved with save_definition."""

    example: ClassVar[dict[str, Any]] = {
        "no_regressions": True,
        "min_pass_rate": 0.9,
        "max_drop": 0.05,
        "max_errors": 0,
        "max_p95_latency_ms": 4000,
        "tags": {"safety": {"min_pass_rate": 1}},
        "warn": ["max_p95_latency_ms"],
        "warn_if_insufficient": ["max_drop"],
    }

    tags: dict[Name, Checks] = Field(
        {},
        max_length=_MAX_NAMES,
        description="More checks for each tag, which are made on only the tests that have that tag.",
    )
    max_cost_usd: float | None = Field(None, ge=0, description="The most that the agent may cost in the whole run.")
    max_diverged: StrictInt | None = Field(
        None, ge=0, description="The most replayed trials that may differ from their recordings."
    )
    max_refused_writes: StrictInt | None = Field(None, ge=0, description="The most writes that replays may refuse.")
    expert_corrections_only: bool = Field(
        False,
        description="Requires that no result depends on a correction by a model, or by a person who is not an expert.",
    )
    require_known_cost: bool = Field(False, description="Requires that every call of the agent has a known price.")
    require_billed_cost: bool = Field(
        False, description="Requires that every cost of the agent is the provider's own figure, and not an estimate."
    )
    allow_estimates: bool | None = Field(
        None,
        description="Whether estimated costs can decide a check. Default: true, unless require_billed_cost is set.",
    )
    require_clean_routing: bool = Field(
        False, description="Requires that only the pinned providers served the agent's calls to OpenRouter."
    )
    require_calibrated_judges: bool = Field(
        False, description="Requires that every judge has been shown to agree with people's labels."
    )
    min_judge_kappa: Share | None = Field(
        None,
        description=(
            "The lowest kappa allowed for each judge. Kappa measures its agreement with people, and needs at least 20 "
            "labels."
        ),
    )
    min_corrected_pass_rate: Share | None = Field(
        None,
        description=(
            "The lowest pass rate allowed under each judge, after people's labels have been used to correct for its "
            "mistakes."
        ),
    )
    pinned_model: StrictBool | Name = Field(
        False,
        description=(
            "The model that the provider must report for every trial. Give true for the one in the agent's spec."
        ),
    )

    @property
    def needs_confirm(self) -> bool:
        """Whether it has no_regressions, for the whole run or for a tag."""
        return any(checks.no_regressions for checks in (self, *self.tags.values()))

    @property
    def takes_estimates(self) -> bool:
        return not self.require_billed_cost if self.allow_estimates is None else self.allow_estimates

    @field_validator("tags", mode="before")
    @classmethod
    def _refuse_checks_of_whole_runs(cls, tags: Any) -> Any:
        for tag, checks in tags.items() if isinstance(tags, dict) else ():
            for name in checks if isinstance(checks, dict) else ():
                if name in cls.model_fields and name not in Checks.model_fields:
                    raise Refusal(f"{name} is about a whole run, so move it out of the tag {quote(tag)}")
        return tags
