"""The grader for what a trial used up."""

from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.figures import figure
from evalwright.core.transcript import Transcript
from evalwright.graders.base import CannotGrade, Context, Evidence, Finding, Grader


class _Check(NamedTuple):
    """One limit, and what the trial used of it, if that is known."""

    name: str
    limit: float
    used: float | None

    @property
    def exceeded(self) -> bool:
        # A sum of costs can pass its limit by a rounding error alone.
        return self.used is not None and round(self.used, 12) > self.limit


class Limits(Grader):
    """The trial stayed within limits. A figure that was not recorded is an error, never a pass."""

    example: ClassVar[dict[str, Any]] = {"type": "limits", "max_latency_ms": 2000, "max_cost_usd": 0.01}
    evidence: ClassVar[Evidence] = "usage"
    can_be_probed: ClassVar[bool] = True

    max_latency_ms: float | None = Field(
        None, ge=0, description="The most time that the agent may take for the whole trial."
    )
    max_first_token_ms: float | None = Field(
        None,
        ge=0,
        description="The most time until the first token arrives. Only an http agent that streams records this.",
    )
    max_cost_usd: float | None = Field(None, ge=0, description="The most that the agent may cost in the whole trial.")
    max_tokens: int | None = Field(
        None, ge=0, description="The most tokens allowed, counting prompts and completions together."
    )
    max_turns: int | None = Field(None, ge=0, description="The most assistant messages allowed after the prompt.")

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if {self.max_latency_ms, self.max_first_token_ms, self.max_cost_usd, self.max_tokens, self.max_turns} == {None}:
            raise Refusal(
                "give at least one of max_latency_ms, max_first_token_ms, max_cost_usd, max_tokens and max_turns"
            )
        return self

    def needs_trajectory(self) -> bool:
        return self.max_turns is not None

    def needs_latency(self) -> bool:
        return self.max_latency_ms is not None or self.max_first_token_ms is not None

    async def grade(self, context: Context) -> Finding:
        checks = self._checks(context.transcript)
        exceeded = [check for check in checks if check.exceeded]
        unknown = [check.name for check in checks if check.used is None]
        if unknown and not exceeded:
            cause = "; one that reused model calls is not timed" if context.transcript.reused_calls else ""
            raise CannotGrade(f"the trial has no known {' or '.join(unknown)}{cause}")
        shown = exceeded or checks
        wanted = ", ".join(f"{check.name} <= {figure(check.limit, 10)}" for check in shown)
        got = ", ".join(figure(check.used, 10) for check in shown if check.used is not None)
        subject = f"over max_{exceeded[0].name}" if exceeded else ""
        return Finding(not exceeded, wanted, got, failure="timeout_or_budget", subject=subject)

    def _checks(self, transcript: Transcript) -> list[_Check]:
        figures = [
            ("latency_ms", self.max_latency_ms, transcript.latency_ms),
            ("first_token_ms", self.max_first_token_ms, transcript.first_token_ms),
            ("cost_usd", self.max_cost_usd, transcript.usage.cost_usd),
            ("tokens", self.max_tokens, transcript.usage.total_tokens),
            ("turns", self.max_turns, None if transcript.verdict_only else transcript.turns),
        ]
        return [_Check(name, limit, used) for name, limit, used in figures if limit is not None]
