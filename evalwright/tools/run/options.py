"""The arguments that the operations which make a run have in common."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evalwright.core.corrections import GroupWeights
from evalwright.core.errors import Refusal
from evalwright.core.runs import MAX_CONCURRENCY, MAX_REPETITIONS, MAX_STEPS, MAX_TRIALS
from evalwright.core.settings import RequestedSettings, RunKeyOptions, Settings
from evalwright.core.spec import Name
from evalwright.tools.run.reply.schema import WaitOption

Names = Annotated[list[str], Field(min_length=1)]
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]
Dollars = Annotated[float, Field(gt=0)]
Reruns = Annotated[int, Field(ge=2, le=MAX_TRIALS)]


class DetachOption(WaitOption):
    detach: bool = Field(False, description="Keep running after this server exits.")


class NameAndNote(WaitOption):
    name: Name | None = Field(None, description="A label for list_runs.")
    note: str | None = Field(None, max_length=2_000, description="Why this run was made.")


# The options that a rescore has too.
class GradingOptions(NameAndNote, DetachOption):
    max_cost_usd: Dollars | None = Field(
        None, description="Stop the run once it has spent this. resume_run can continue it."
    )
    judge_model: Name | None = Field(None, description="Use this model for every judge.")
    skip_judges: bool = Field(False, description="Leave out judges, the graders that call a model.")
    corrections: Literal["all", "human", "none"] | None = Field(
        None, description="Whose corrections to apply. Default all."
    )
    group_weights: GroupWeights | None = Field(
        None,
        description="How to weigh groups of reviewers. as-recorded, which is the default, gives a correction the "
        "weight that its group had when it was made. experts-only counts only the expert-only groups.",
    )
    k: int | None = Field(
        None, ge=1, le=100, description="The k of precision@k. Default 10. It applies to outputs that are lists."
    )

    def requested(self) -> dict[str, Any]:
        """The options that become the run's settings, apart from those that are None."""
        return self.model_dump(include=set(RequestedSettings.model_fields), exclude_none=True)


# The options of a run that calls agents.
class RunOptions(GradingOptions):
    repetitions: int | None = Field(
        None, ge=1, le=MAX_REPETITIONS, description="How many times to run each test. Default 1."
    )
    seeds: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]] | None = Field(
        None,
        min_length=1,
        max_length=MAX_REPETITIONS,
        description="Run each test once with each seed. The seed is sent to the agent.",
    )
    concurrency: Concurrency = Field(8, description="How many trials run at once.")
    timeout_s: float = Field(120, gt=0, le=86_400, description="The time limit of each trial.")
    retries: int = Field(3, ge=0, le=10, description="How often to retry an outage. A wrong answer is never retried.")
    max_steps: int | None = Field(None, ge=1, le=MAX_STEPS, description="Replaces the agent's own limit.")
    reads: Literal["recorded", "live"] = Field(
        "recorded", description="Whether read-only tools really run in a replay. Tools that write never do."
    )
    reuse: bool = Field(False, description="Reuse earlier outputs where the agent and input are unchanged.")
    reuse_calls: bool = Field(
        False, description="Reuse captured model calls up to the first that differs. The agent needs capture."
    )
    allow_live_tools: bool = Field(
        False, description="Allow a replay in which tools really run, even those that write."
    )
    run_key: RunKeyOptions | None = Field(
        None, description="Create an OpenRouter key with a spending limit for this run."
    )

    @model_validator(mode="after")
    def _seeds_are_repetitions(self) -> Self:
        if self.seeds and self.repetitions not in (None, len(self.seeds)):
            raise Refusal("give repetitions or seeds: each seed is one repetition")
        if self.seeds and len(set(self.seeds)) < len(self.seeds):
            raise Refusal("seeds must differ, or the repetitions would not be independent")
        return self

    def settings(self) -> Settings:
        repetitions = len(self.seeds) if self.seeds else self.repetitions or 1
        return Settings(**self.requested() | {"repetitions": repetitions})
