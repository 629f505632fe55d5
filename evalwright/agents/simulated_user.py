"""A model that plays the user."""

from typing import Any, ClassVar

from pydantic import Field

from evalwright.core.calls.model_calls import INCOMPLETE_WORDS
from evalwright.core.cases import MAX_TURNS
from evalwright.core.messages import split_reasoning, text_of
from evalwright.core.transcript import Usage
from evalwright.models.calls import AgentFault, Caller
from evalwright.models.client import ModelEndpoint

DONE = "[DONE]"
PERSONAS = {
    "cooperative": "You are clear and polite, and you answer what you are asked.",
    "vague": "You are vague. You leave details out, and give each one only when you are asked for it.",
    "impatient": "You are in a hurry. You write tersely, dislike repeating yourself, and push for a quick result.",
    "confused": "You are unsure of the right words, and you ask for an explanation when a reply is not plain.",
}
# The model that plays the user is the assistant in its own chat.
_SWAPPED_ROLES = {"user": "assistant", "assistant": "user"}
_SYSTEM_PROMPT = """\
You play a person who is talking to an assistant. Write only what that person would type next. Never act as \
the assistant, and do not invent facts that are not given here.

Your goal: {goal}

Your manner: {persona}

When your goal has been met, or it is clear that it will not be, reply with {done} and nothing else."""


class SimulatedUser(ModelEndpoint):
    """A test's user, played by a model that sees the agent's replies but not its tool calls. It opens the
    conversation if the test has no input. Its cost is kept apart, and its failure is an error."""

    example: ClassVar[dict[str, Any]] = {
        "model": "openai/gpt-6-luna",
        "goal": "Get order 9 refunded. Your email is a@example.com.",
        "persona": "vague",
    }

    goal: str = Field(
        min_length=1, description="What the user wants, and the facts that they know. The agent does not see this."
    )
    persona: str = Field(
        "cooperative", description=f"How the user behaves: {', '.join(PERSONAS)}, or your own description."
    )
    max_turns: int = Field(10, ge=1, le=MAX_TURNS, description="The most replies that the agent may give.")

    async def speak(self, caller: Caller, history: list[dict[str, Any]], usage: Usage) -> tuple[str, bool]:
        """What it says next, which may be nothing, and whether that is its last word."""
        try:
            completion = await self.complete(caller, self._messages(history), usage)
        except AgentFault as fault:
            raise AgentFault("user", f"the simulated user's model failed: {fault}") from None
        if completion.finish_reason == "length":
            raise AgentFault("user", "the simulated user was cut off; raise max_tokens in its params")
        if completion.incomplete:
            raise AgentFault("user", f"the simulated user could not speak: {INCOMPLETE_WORDS[completion.incomplete]}")
        is_done = DONE in completion.message.text
        text = completion.message.text.replace(DONE, "").strip()
        may_be_silent = is_done and bool(history)
        if not text and not may_be_silent:
            raise AgentFault("user", "the simulated user said nothing")
        return text, is_done

    def _messages(self, history: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The conversation so far, from the user's side."""
        system = _SYSTEM_PROMPT.format(goal=self.goal, persona=PERSONAS.get(self.persona, self.persona), done=DONE)
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "How can I help?"}]
        for message in history:
            if role := _SWAPPED_ROLES.get(message["role"]):
                text = text_of(message.get("content"))
                if message["role"] == "assistant":
                    text, _ = split_reasoning(text)
                messages.append({"role": role, "content": text or "(no reply)"})
        return messages
