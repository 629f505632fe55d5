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
    min_pass_rate: Share | None = Field(None, description="The least pass rate, from 0 to 1.")
    min_pass_hat_k: dict[str, Share] = Field({}, description='The least pass^k by k, such as {"3": 0.8}.')
    graders: dict[Name, Share] = Field({}, max_length=_MAX_NAMES, description="The least pass rate by grader.")
    min_scores: dict[str, float] = Field(
        {}, max_length=_MAX_NAMES, description="The least mean by name in summary.scores, on that score's own scale."
    )
    max_scores: dict[str, float] = Field({}, max_length=_MAX_NAMES, description="The same, where lower is better.")
    min_win_rate: Share | None = Field(None, description="Under each pairwise judge. A tie is half a win.")
    max_drop: Share | None = Field(
        None, description="Against the baseline; 0.05 is 5 points. The paired interval must rule out a larger drop."
    )
    max_score_drop: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {}, max_length=_MAX_NAMES, description="As max_drop, by score. For cost_usd or latency_ms it limits the rise."
    )
    no_regressions: bool = Field(
        False, description="No test broke, beyond run-to-run noise. Start the run with baseline and confirm."
    )
    no_new_failures: bool = Field(False, description="In regression suites, all of whose tests must have run.")
    max_cost_per_trial_usd: float | None = Field(None, ge=0, description="The mean.")
    max_mean_latency_ms: float | None = Field(None, ge=0, description="The mean over trials.")
    max_p95_latency_ms: float | None = Field(None, ge=0, description="The 95th percentile over trials.")
    max_errors: StrictInt | None = Field(None, ge=0, description="Errored trials.")
    min_tests: StrictInt | None = Field(None, ge=1, description="Tests with a passed or failed trial.")
    warn: list[str] = Field([], description="The names of checks that only warn when they do not pass.")
    warn_if_insufficient: list[str] = Field([], description="Checks that warn if evidence is lacking, but can fail.")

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

    tags: dict[Name, Checks] = Field({}, max_length=_MAX_NAMES, description="Checks of only the tests with a tag.")
    max_cost_usd: float | None = Field(None, ge=0, description="The agent's, for the whole run.")
    max_diverged: StrictInt | None = Field(None, ge=0, description="Replays that left their recording.")
    max_refused_writes: StrictInt | None = Field(None, ge=0, description="Writes that a replay refused.")
    expert_corrections_only: bool = Field(False, description="No result rests on a model's or non-expert's correction.")
    require_known_cost: bool = Field(False, description="Every call of the agent has a price.")
    require_billed_cost: bool = Field(False, description="Every cost of the agent is the provider's own figure.")
    allow_estimates: bool | None = Field(
        None, description="Whether estimated costs can decide a check. Default: yes, unless require_billed_cost."
    )
    require_clean_routing: bool = Field(False, description="Pinned providers served the agent's OpenRouter calls.")
    require_calibrated_judges: bool = Field(False, description="Every judge is shown to agree with people.")
    min_judge_kappa: Share | None = Field(None, description="Each judge's, against at least 20 labels from people.")
    min_corrected_pass_rate: Share | None = Field(None, description="Each judge's, corrected for its errors by labels.")
    pinned_model: StrictBool | Name = Field(
        False, description="The model that the provider must report for every trial. true: the one in the agent's spec."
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
