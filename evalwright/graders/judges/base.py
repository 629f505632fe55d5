"""What the graders that ask models share: who is asked, by what criterion, and at what cost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located
from evalwright.core.spec import decoded
from evalwright.graders.base import CannotGrade, Context, Grader, NeedsValue
from evalwright.graders.judges import voting
from evalwright.graders.judges.voting import JudgeQuestion, VoteCount
from evalwright.host import templates
from evalwright.host.checkout import Checkout
from evalwright.host.programs import Url
from evalwright.models.capabilities import with_other_model
from evalwright.models.client import ModelEndpoint
from evalwright.models.prices import ASSUMED_REPLY_TOKENS, CHARS_PER_TOKEN, Price

MAX_VOTES = 25
_INSTRUCTION_TOKENS = 250
_ASSUMED_VERDICT_TOKENS = 150
_ENDPOINT_FIELDS = ("model", "base_url", "api_key_env", "params", "price")


def _member(entry: Any) -> Any:
    """A member of a panel, for which a model's name alone will do."""
    entry = decoded(entry)
    return {"model": entry} if isinstance(entry, str) else entry


# The base of judges. A subclass builds a `JudgeQuestion` in `grade`, and has `_ask` collect the votes on it.
class ModelGrader(Grader):
    calls_models: ClassVar[bool] = True
    replies_shown: ClassVar[int] = 1
    """How many replies one question shows. Each is shown first once, so this is the number of questions too."""

    criterion: str = Field(
        description="The one thing to judge. It is a template that can use vars, input and expected."
    )
    vars: dict[str, Any] = Field(
        {}, description="Values for the criterion's template. They replace the test's vars of the same names."
    )
    value: Any = Field(None, description="The reference answer. Default: the test's expected, if it has one.")
    reference: bool = Field(True, description="If false, the judge is shown no reference answer.")
    attachments: bool = Field(True, description="If false, the judge is not sent the test's attachments.")
    model: str | None = Field(
        None, min_length=1, description="The judge's model, by its litellm name. Default: the run's judge_model."
    )
    base_url: Url | None = Field(
        None, description="The address of any OpenAI-compatible endpoint, for a model whose name starts with openai/."
    )
    api_key_env: str | None = Field(
        None, description="The name of the environment variable that holds the key. Do not give the key itself."
    )
    params: dict[str, Any] = Field(
        {}, description="Parameters to send with each request, such as max_tokens or reasoning_effort."
    )
    price: Price | None = Field(
        None, description="The model's price in US dollars per million tokens. It replaces the one in the price table."
    )
    panel: list[Annotated[ModelEndpoint, BeforeValidator(_member)]] = Field(
        [],
        description=(
            "Several judges to use in place of model. Each is a model's name, or {model, base_url?, api_key_env?, "
            "params?, price?}."
        ),
    )
    samples: int = Field(1, ge=1, description="How many times each model is asked for its vote.")
    rule: Literal["majority", "unanimous"] = Field(
        "majority", description="How many votes it takes to pass: more than half for majority, and all for unanimous."
    )
    structured: bool = Field(
        True,
        description=(
            "Whether to ask for output that fits a JSON Schema. If the endpoint rejects that, the judge is asked "
            "without it."
        ),
    )
    max_chars: int = Field(
        400_000,
        ge=1,
        description=(
            "The most characters to show the judge. Longer material is never cut, and makes the score an error."
        ),
    )

    @field_validator("criterion")
    @classmethod
    def _a_template(cls, criterion: str) -> str:
        if not criterion.strip():
            raise Refusal("cannot be empty")
        templates.check(criterion)
        return criterion

    @model_validator(mode="after")
    def _one_way_to_name_models(self) -> Self:
        endpoint_fields = [name for name in _ENDPOINT_FIELDS if getattr(self, name)]
        if self.panel and endpoint_fields:
            raise Refusal(f"with a panel, {endpoint_fields[0]} belongs in each of its members")
        # The endpoint's own checks apply even while the model is left to the run.
        for endpoint in self.panel or [self._endpoint_for(self.model or "any")]:
            if "response_format" in endpoint.params:
                raise Refusal("params cannot set response_format: the grader does. To send none, set structured false.")
        votes = self.samples * max(1, len(self.panel))
        if votes > MAX_VOTES:
            raise Refusal(f"models times samples can be at most {MAX_VOTES}, got {votes}")
        if self.value is not None and not self.reference:
            raise Refusal("value is the reference answer, which reference: false hides. Give one or the other.")
        return self

    def _endpoint_for(self, model: str) -> ModelEndpoint:
        """The endpoint of a judge that has no panel."""
        return ModelEndpoint.parse({name: getattr(self, name) for name in _ENDPOINT_FIELDS} | {"model": model})

    def endpoints(self) -> list[ModelEndpoint]:
        return [self._endpoint_for(self.model)] if self.model else list(self.panel)

    def with_model(self, model: str) -> Self:
        if self.panel or model == self.model:
            return self
        if self.model is None:
            return self.parse(self.stored() | {"model": model})
        return self.parse(with_other_model(self.stored(), model))

    def secret_names(self) -> list[str]:
        return [name for endpoint in self.endpoints() for name in endpoint.secret_names()]

    def check_ready(self, checkout: Checkout) -> None:
        if not self.endpoints():
            raise Refusal("it names no model. Give the grader a model, or the run a judge_model.")
        for endpoint in self.endpoints():
            endpoint.check_ready(checkout)

    def check_test(self, test: TestSpec) -> None:
        self.criterion_for(test)

    def own_value(self) -> Any:
        return self.value

    def compares_with_expected(self) -> bool:
        return self.value is None

    def estimate_usd(self, test: TestSpec) -> float | None:
        endpoints = self.endpoints()
        prompt_tokens = self._estimate_prompt_tokens(test)
        if not endpoints or (self.attachments and test.attachments):
            return None
        total = 0.0
        for endpoint in endpoints:
            price = endpoint.price_for(prompt_tokens)
            if price is None:
                return None
            cap = endpoint.params.get("max_completion_tokens", endpoint.params.get("max_tokens"))
            total += price.cost(prompt_tokens, cap if isinstance(cap, int) else _ASSUMED_VERDICT_TOKENS)
        return total * self.samples * self.replies_shown

    def _estimate_prompt_tokens(self, test: TestSpec) -> int:
        from_test = [self.criterion_for(test), test.case().messages or test.vars, self.reference_for(test)]
        test_tokens = len(jsontext.dumps(from_test)) // CHARS_PER_TOKEN
        return _INSTRUCTION_TOKENS + test_tokens + self.replies_shown * ASSUMED_REPLY_TOKENS

    def criterion_for(self, test: TestSpec) -> str:
        """The criterion with its template filled in."""
        built_in = {"input": test.case().input, "expected": test.expected}
        variables = {name: value for name, value in built_in.items() if value is not None}
        variables |= test.vars | self.vars
        with located("criterion"):
            try:
                criterion = templates.render(self.criterion, variables)
            except Refusal as refusal:
                raise NeedsValue(f"{refusal} The judged text needs no variable: it is always shown.") from None
            if not criterion.strip():
                raise NeedsValue("is empty for this test")
        return criterion

    def reference_for(self, test: TestSpec) -> Mapping[str, str]:
        """The reference answer as a part of the judge's material, or nothing if it is shown none."""
        value = test.expected if self.value is None else self.value
        return {"reference": jsontext.as_text(value)} if self.reference and value not in (None, "") else {}

    async def _ask(self, question: JudgeQuestion, context: Context) -> VoteCount:
        """Put a question to each model, `samples` times."""
        size = sum(len(text) for text in question.material.values())
        if size > self.max_chars:
            raise CannotGrade(
                f"the judge would be shown {size:,} characters, and nothing is cut. "
                f"Raise max_chars ({self.max_chars:,}) if its model can read that much."
            )
        voters = [endpoint for endpoint in self.endpoints() for _ in range(self.samples)]
        if not voters:
            raise CannotGrade("the judge has no model")
        if self.attachments and context.test.attachments:
            question = replace(question, attachments=await context.attachments())
        needed = len(voters) if self.rule == "unanimous" else len(voters) // 2 + 1
        return await voting.collect_votes(question, voters, needed, context, structured=self.structured)


def no_verdict(undecided: Sequence[VoteCount], context: Context) -> CannotGrade:
    """The error to raise when votes that errored leave questions undecided. It also notes any outage."""
    assert context.judge_calls is not None
    context.judge_calls.outage = any(votes.outage for votes in undecided)
    return CannotGrade(undecided[0].problem())
