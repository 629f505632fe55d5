"""Tests, and the part of a test that an agent is allowed to see."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.messages import read_messages, text_of
from evalwright.core.spec import Name, Spec

_INPUT_FIELDS = ("input", "messages", "vars")
_GRADING_FIELDS = ("expected", "graders")


@dataclass(frozen=True, slots=True)
class Case:
    """What an agent receives. It has no way to reach `expected` or the graders."""

    input: str | None
    messages: list[dict[str, Any]]
    vars: dict[str, Any]
    repetition: int = 0
    seed: int | None = None

    def payload(self) -> dict[str, Any]:
        """The object given to command and python agents."""
        return {
            "input": self.input,
            "messages": self.messages,
            "vars": self.vars,
            "repetition": self.repetition,
            "seed": self.seed,
            "workspace": None,
        }

    def variables(self) -> dict[str, Any]:
        """The names that a template can use."""
        own = {key: value for key, value in self.payload().items() if value is not None}
        return {"seed": None, **own, **self.vars}


class TestSpec(Spec):
    """One case to put to an agent, and how to grade the result."""

    __test__: ClassVar[bool] = False

    name: Name = Field(description="Unique in the store. Saving under it again adds a version.")
    input: str | None = Field(None, description="The user's message. Give this or messages.")
    messages: list[dict[str, Any]] | None = Field(None, description="Chat history: [{role, content}].")
    vars: dict[str, Any] = Field({}, description="Values for the agent's templates; the agent sees them.")
    expected: Any = Field(None, description="Reference answer; graders' default value. Hidden from agents.")
    graders: list[dict[str, Any]] = Field([], description="[{type, ...}] or [{use: saved grader}].")
    tags: list[Name] = Field([], description="Labels to select tests by.")
    description: str = ""
    holdout: bool = Field(False, description="Marks a test as kept aside from tuning. A label only.")

    @field_validator("messages")
    @classmethod
    def _readable(cls, messages: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        if messages is not None and not read_messages(messages):
            raise Refusal("needs at least one message")
        return messages

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if self.input is not None and self.messages is not None:
            raise Refusal("give input or messages, not both")
        if "input" in self.vars and (self.input is not None or self.messages is not None):
            raise Refusal("a var named input would hide the test's own input from templates; rename it")
        if self.input is None and self.messages is None and not self.vars:
            raise Refusal("a test needs input, messages or vars")
        return self

    def case(self, repetition: int = 0, seed: int | None = None) -> Case:
        if self.messages is None:
            messages = [] if self.input is None else [{"role": "user", "content": self.input}]
            return Case(self.input, messages, self.vars, repetition, seed)
        asked = [message for message in self.messages if message["role"] == "user"]
        last = text_of(asked[-1].get("content")) if asked else None
        return Case(last, self.messages, self.vars, repetition, seed)


def input_hash(stored: dict[str, Any]) -> str:
    """Equal for two versions of a test exactly when an agent could not tell them apart."""
    return digest({key: stored[key] for key in _INPUT_FIELDS if key in stored})


def grading_hash(stored: dict[str, Any]) -> str:
    return digest({key: stored[key] for key in _GRADING_FIELDS if key in stored})


class SuiteSpec(Spec):
    """A named set of tests. An agent linked to a suite follows its membership."""

    description: str = ""
    tests: list[str] | None = Field(None, description="Replaces the membership. Omit it to keep the members.")
