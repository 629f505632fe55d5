"""Tests and suites, and the case: the part of a test that an agent is allowed to see."""

import functools
import string
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from evalwright.core.errors import Refusal
from evalwright.core.files.paths import InnerPath
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import Unquoted, as_text, digest, map_texts
from evalwright.core.last_user_message import with_parts_added, with_text_added
from evalwright.core.messages import attachment_part, read_messages, replace_attachments, text_of
from evalwright.core.spec import Name, Spec

FIXTURE_FIELDS = ("tools", "tool_results", "workspace", "recording", "replay", "turns", "user", "attachments")
_INPUT_FIELDS = ("input", "messages", "choices", "vars", *FIXTURE_FIELDS)
_GRADING_FIELDS = ("expected", "unquoted", "graders")
MAX_TURNS = 200
MAX_ATTACHMENTS = 100
OPTION_LETTERS = string.ascii_uppercase


@dataclass(frozen=True, slots=True)
class Fixtures:
    """What a test sets up around an agent. Evalwright acts on it; the agent's own code never gets it."""

    tools: list[dict[str, Any]] = field(default_factory=list)
    tool_results: list[dict[str, Any]] = field(default_factory=list)
    workspace: dict[str, Any] | None = None
    recording: dict[str, Any] | None = None
    replay: bool = True
    turns: list[str] | None = None
    user: dict[str, Any] | None = None
    files: Sources | None = None
    """The project files that were stored with the test: its attachments, and what its workspace copies in."""
    attachments: list[str] = field(default_factory=list)
    """Their paths from the project's root."""

    @property
    def replayed(self) -> dict[str, Any] | None:
        """The recording that tools are answered from. None if there is none, or it is only a baseline."""
        return self.recording if self.replay else None

    @property
    def gives_results(self) -> bool:
        """Whether the test stands in for tools, with a recording or with tool_results."""
        return self.replayed is not None or bool(self.tool_results)

    @property
    def script(self) -> list[str]:
        """The user's later turns: the test's own, or else those of its recording."""
        if self.turns is not None or self.user is not None or self.recording is None:
            return self.turns or []
        prompt_length = self.recording.get("prompt_length", 0)
        later_messages = self.recording.get("messages", [])[prompt_length:]
        return [text_of(message.get("content")) for message in later_messages if _is_user_turn(message)]


_NO_FIXTURES = Fixtures()


def _is_user_turn(stored_message: dict[str, Any]) -> bool:
    """Whether the user wrote it. Evalwright's asides and the prompts of subagents have the user's role too."""
    return stored_message["role"] == "user" and "aside" not in stored_message and "subagent" not in stored_message


@dataclass(slots=True)
class Case:
    """What an agent receives. It has no way to reach `expected` or the graders."""

    input: str | None
    messages: list[dict[str, Any]]
    vars: dict[str, Any]
    repetition: int = 0
    seed: int | None = None
    fixtures: Fixtures = field(default_factory=Fixtures)
    workspace: str | None = None
    """The path of the trial's workspace, once it has been made."""
    session_id: str = ""
    """The same for all turns of a trial, and never used again. It is made when the trial starts, and is in no hash."""
    attachments: list[str] = field(default_factory=list)
    """The paths of the attached files. Once the trial has started, they are those of its own copies."""

    @property
    def messages_without_attachments(self) -> list[dict[str, Any]]:
        """The messages for a program, which gets the attachments as paths."""
        return replace_attachments(self.messages, lambda _: []) if self.attachments else self.messages

    @property
    def converses(self) -> bool:
        """Whether the user has more turns after the first, scripted or simulated."""
        return bool(self.fixtures.user or self.fixtures.script)

    def payload(self) -> dict[str, Any]:
        """The object given to command and python agents."""
        payload: dict[str, Any] = {
            "input": self.input,
            "messages": self.messages_without_attachments,
            "vars": self.vars,
            "repetition": self.repetition,
            "seed": self.seed,
            "workspace": self.workspace,
            "session_id": self.session_id,
        }
        if self.fixtures.tools:
            payload["tools"] = self.fixtures.tools
        if self.attachments:
            payload["attachments"] = self.attachments
        return payload

    def variables(self) -> dict[str, Any]:
        """The variables that a template can use. The test's vars outrank the built-in ones."""
        built_in = {key: value for key, value in self.payload().items() if value is not None}
        return {"seed": None, "attachments": [], **built_in, **self.vars}


class TestSpec(Spec):
    """One case to put to an agent, and how to grade the result."""

    # Keeps pytest from collecting this class.
    __test__: ClassVar[bool] = False

    name: Name = Field(description="A unique name. Saving under it again adds a version.")
    input: str | None = Field(None, description="The user's message, unless you give messages.")
    messages: list[dict[str, Any]] | None = Field(None, description="A chat history, as [{role, content}].")
    choices: list[str] | None = Field(
        None,
        min_length=2,
        max_length=len(OPTION_LETTERS),
        description="The options of a multiple-choice question. They are shown after the input, lettered from A.",
    )
    vars: dict[str, Any] = Field(
        default_factory=dict, description="Values for the agent's templates. The agent can see them."
    )
    expected: Any = Field(
        None, description="The right answer, which graders compare with by default. The agent never sees it."
    )
    unquoted: SkipJsonSchema[dict[str, float | int | bool | None]] = Field(default_factory=dict)
    """The texts in `expected` that were typed in YAML without quotes, and the values that they may also stand for."""
    graders: list[dict[str, Any]] = Field(
        default_factory=list, description="The checks, each {type, ...} or {use: SAVED_GRADER}."
    )
    tags: list[Name] = Field(default_factory=list, description="Labels to select tests by.")
    description: str = Field("", description="A note for people.")
    holdout: bool = Field(
        False, description="Count the test in totals, but never show it. That keeps an app from being tuned to it."
    )
    cluster: Name | None = Field(
        None,
        description="A label that related tests share. Together they count as less evidence than independent tests do.",
    )
    tools: list[dict[str, Any]] = Field(
        default_factory=list, description="Extra tools for the agent, as [{name, parameters}]."
    )
    tool_results: list[dict[str, Any]] = Field(
        default_factory=list, description="Fixed results of tools, as [{tool, arguments?, output}]."
    )
    workspace: dict[str, Any] | None = Field(None, description="Files and a database, fresh for each trial.")
    recording: str | list[dict[str, Any]] | dict[str, Any] | None = Field(
        None, description="A trial id, or messages, whose tool results are replayed."
    )
    replay: bool = Field(True, description="If false, tools really run and the recording is only a baseline.")
    turns: list[str] | None = Field(
        None,
        max_length=MAX_TURNS,
        description="The user's later messages. Each is sent once the agent has replied to the one before.",
    )
    user: dict[str, Any] | None = Field(None, description="A simulated user: {model, goal, persona?, max_turns?}.")
    solution: dict[str, Any] | None = Field(
        None, description="A solution that passes, for check_setup. The agent never sees it."
    )
    attachments: list[InnerPath] = Field(
        default_factory=list, max_length=MAX_ATTACHMENTS, description="Paths of images, PDFs or audio for the input."
    )

    @field_validator("messages")
    @classmethod
    def _check_messages(cls, messages: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        if messages is not None and not read_messages(messages):
            raise Refusal("needs at least one message")
        return messages

    @field_validator("choices", mode="before")
    @classmethod
    def _read_choices(cls, choices: Any) -> Any:
        if not isinstance(choices, list):
            return choices
        if any(isinstance(option, str) and not option.strip() for option in choices):
            raise Refusal("an option cannot be empty")
        # YAML and JSON give an option such as 42 or true as a value.
        return [as_text(option) if isinstance(option, int | float) else option for option in choices]

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if self.input is not None and self.messages is not None:
            raise Refusal("give input or messages, not both")
        if "input" in self.vars and (self.input is not None or self.messages is not None):
            raise Refusal("a var named input would hide the test's own input from templates; rename it")
        if not self.has_input and self.recording is None:
            raise Refusal("a test needs input, messages, vars, attachments, a recording or a simulated user")
        if self.choices and self.input is None and all(message["role"] != "user" for message in self.messages or ()):
            raise Refusal("choices are shown after the question, so give input, or messages with one from the user")
        if self.turns and self.user is not None:
            raise Refusal("give scripted turns or a simulated user, not both")
        return self

    @model_validator(mode="after")
    def _note_unquoted(self) -> Self:
        def noted(text: str) -> str:
            if isinstance(text, Unquoted):
                self.unquoted[str(text)] = text.value
            return str(text)

        if isinstance(self.expected, dict | list):
            self.expected = map_texts(self.expected, noted)
        return self

    def with_unquoted_read(self, value: Any) -> Any:
        """A JSON value with each of the `unquoted` texts read as a value, so that `1.10` equals "1.10" and 1.1."""
        return map_texts(value, lambda text: self.unquoted.get(text, text)) if self.unquoted else value

    @property
    def has_input(self) -> bool:
        """Whether it gives an agent anything to answer. A test that has only a recording gets that when it is saved."""
        has_prompt = self.input is not None or self.messages is not None
        return has_prompt or bool(self.vars or self.attachments) or self.user is not None

    @property
    def options(self) -> dict[str, str]:
        """Its choices by their letters, from A."""
        return dict(zip(OPTION_LETTERS, self.choices or (), strict=False))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "TestSpec":
        """A test from its stored form. It is not validated, since it was when it was saved.

        Its default values are shared with other tests, so change nothing in place.
        """
        # This is how pydantic unpickles a model. Every trial comes here, and `model_construct` takes ten times as long.
        state = {
            "__dict__": _defaults_of_test() | stored,
            "__pydantic_fields_set__": set(stored),
            "__pydantic_extra__": None,
            "__pydantic_private__": None,
        }
        test = cls.__new__(cls)
        test.__setstate__(state)
        return test

    def case(self, repetition: int = 0, seed: int | None = None, files: Sources | None = None) -> Case:
        """What the agent receives in one trial. For a chat history, `input` is the user's last message."""
        text = self.input
        messages = [{"role": "user", "content": text}] if text is not None else self.messages or []
        if self.choices:
            messages = _with_options(messages, self.options)
        if self.choices or text is None:
            text = _last_user_text(messages)
        return Case(
            input=text,
            messages=_with_attachments(messages, self.attachments) if self.attachments else messages,
            vars=self.vars,
            repetition=repetition,
            seed=seed,
            fixtures=self._fixtures(files),
            attachments=self.attachments,
        )

    def _fixtures(self, files: Sources | None) -> Fixtures:
        if self.model_fields_set.isdisjoint(FIXTURE_FIELDS):
            return _NO_FIXTURES
        fields = {name: getattr(self, name) for name in FIXTURE_FIELDS}
        if self.solution and self.workspace:
            fields["workspace"] = _hiding_solution(self.workspace, self.solution)
        return Fixtures(**fields, files=files)


@functools.cache
def _defaults_of_test() -> dict[str, Any]:
    return vars(TestSpec.model_construct(name=""))


def _last_user_text(messages: list[dict[str, Any]]) -> str | None:
    from_user = [message for message in messages if message["role"] == "user"]
    return text_of(from_user[-1].get("content")) if from_user else None


def _with_attachments(messages: list[dict[str, Any]], paths: list[str]) -> list[dict[str, Any]]:
    """The messages with a part for each attachment in the user's last one, or in a new one if the user has none."""
    return with_parts_added(messages, [attachment_part(path) for path in paths])


def _with_options(messages: list[dict[str, Any]], options: dict[str, str]) -> list[dict[str, Any]]:
    """The messages with the options listed, one to a line, at the end of the user's last one."""
    listing = "\n\n" + "\n".join(f"{letter}. {option}" for letter, option in options.items())
    return with_text_added(messages, listing)


def _hiding_solution(workspace: dict[str, Any], solution: dict[str, Any]) -> dict[str, Any]:
    """A stored workspace whose sandbox, if it has one, also hides the solution's project files."""
    spec = WorkspaceSpec.parse(workspace)
    if spec.sandbox:
        spec.sandbox.hide = [*spec.sandbox.hide, *SolutionSpec.parse(solution).copies.values()]
    return spec.stored()


def input_hash(stored: dict[str, Any], files: Sources | None = None) -> str:
    """A hash of a stored test's input. It is equal for two versions exactly when an agent could not tell them apart."""
    inputs = {key: stored[key] for key in _INPUT_FIELDS if key in stored}
    if files and files.files:
        inputs["files"] = files.files
    return digest(inputs)


def grading_hash(stored: dict[str, Any]) -> str:
    """A hash of a stored test's expected value and graders."""
    return digest({key: stored[key] for key in _GRADING_FIELDS if key in stored})


class SuiteSpec(Spec):
    """A named set of tests. An agent linked to a suite follows its membership."""

    description: str = Field("", description="A note for people.")
    type: Literal["capability", "regression"] = Field(
        "capability",
        description=(
            "A regression suite must keep passing. A capability suite has tests that the agent is still to get better "
            "at."
        ),
    )
    tests: list[str] | None = Field(
        None, description="The names of all the suite's tests. Leave this out to keep the tests that it has."
    )
