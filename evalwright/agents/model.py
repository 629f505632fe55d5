"""An agent that is a model and a prompt."""

from typing import Any, ClassVar

from pydantic import Field, field_validator

from evalwright.agents.base import Agent, Trial
from evalwright.agents.model_client import ModelEndpoint
from evalwright.core import jsontext
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal
from evalwright.core.messages import read_messages
from evalwright.host import templates
from evalwright.host.resources import Resources

CHARS_PER_TOKEN = 4
ASSUMED_REPLY_TOKENS = 500


class ModelAgent(ModelEndpoint, Agent):
    """A chat model, through litellm; with base_url and an openai/ model, any OpenAI-compatible endpoint.
    system and prompt are Jinja templates over input, messages, repetition, seed and the test's vars."""

    example: ClassVar[dict[str, Any]] = {
        "kind": "model",
        "model": "openai/gpt-4.1",
        "system": "Answer in one word.",
        "prompt": "What is the capital of {{ input }}?",
        "params": {"temperature": 0},
    }
    meters_itself: ClassVar[bool] = True

    system: str | None = Field(None, description="Goes before the test's messages.")
    prompt: str | None = Field(None, description="Replaces the last user message. Default: it stands as it is.")

    @field_validator("system", "prompt")
    @classmethod
    def _valid_template(cls, source: str | None) -> str | None:
        templates.check(source)
        return source

    def _messages(self, case: Case) -> list[dict[str, Any]]:
        messages = list(case.messages)
        if self.prompt is not None:
            text = templates.render(self.prompt, case.variables())
            asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
            if asked:
                messages[asked[-1]] = _with_text(messages[asked[-1]], text)
            else:
                messages.append({"role": "user", "content": text})
        if not messages:
            raise Refusal("the test has only vars, so the agent needs a prompt that uses them")
        if self.system is not None:
            messages.insert(0, {"role": "system", "content": templates.render(self.system, case.variables())})
        return messages

    def check_case(self, case: Case) -> None:
        self._messages(case)

    def estimate_usd(self, case: Case) -> float | None:
        prompt_tokens = len(jsontext.dumps(self._messages(case))) // CHARS_PER_TOKEN
        cap = self.params.get("max_completion_tokens", self.params.get("max_tokens"))
        price = self.price_for(prompt_tokens)
        reply_tokens = cap if isinstance(cap, int) else ASSUMED_REPLY_TOKENS
        return price.cost(prompt_tokens, reply_tokens) if price else None

    async def prepare(self, resources: Resources) -> None:
        await self.load()

    async def act(self, trial: Trial) -> None:
        transcript = trial.transcript
        messages = self._messages(trial.case)
        transcript.begin(read_messages(messages))
        transcript.reports_tools = True
        completion = await self.complete(trial, messages, transcript.usage)
        transcript.messages.append(completion.message)
        transcript.output = completion.message.text
        transcript.model, transcript.finish_reason = completion.model, completion.finish_reason


def _with_text(message: dict[str, Any], text: str) -> dict[str, Any]:
    """The message with its text replaced, and its images and other parts kept."""
    if not isinstance(message.get("content"), list):
        return message | {"content": text}
    others = [part for part in message["content"] if isinstance(part, dict) and "text" not in part]
    return message | {"content": [{"type": "text", "text": text}, *others]}
