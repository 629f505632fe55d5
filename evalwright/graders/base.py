"""The base class of graders, what a grader is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from evalwright.core.calls.model_calls import Incomplete
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.scores import Aspect, Failure, Vote
from evalwright.core.settings import RequestedSettings
from evalwright.core.spec import Name
from evalwright.core.transcript import Transcript, Usage
from evalwright.host import attachments, secrets
from evalwright.host.programs import Program, Runnable
from evalwright.host.resources import Resources
from evalwright.models.client import ModelEndpoint

Evidence = Literal["output", "context", "tool_calls", "end_state", "usage"]
"""The part of a transcript that a grader's verdict rests on."""

ValueRole = Literal["answer", "part", "other", "unclear"]
"""What a grader's value is: a whole right answer, a part of one, something else such as a pattern, or any of these."""


@dataclass(slots=True)
class JudgeCalls:
    """A judge's votes and usage on one transcript, noted as it goes so that they are kept without a verdict too."""

    earlier: Mapping[str, Vote]
    """Votes on this transcript from before, by key."""
    votes: list[Vote] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    outage: bool = False
    """Whether a model call that failed, or was refused or filtered, is why there is no verdict."""


@dataclass(slots=True)
class Context:
    """All that a grader is given for one trial."""

    test: TestSpec
    transcript: Transcript
    resources: Resources
    sources: Sources
    """The grader's own source files."""
    settings: RequestedSettings
    judge_calls: JudgeCalls | None = None
    """For a grader that calls models."""
    baseline: Transcript | None = None
    """For one that needs it, if the baseline has a transcript for this test."""
    test_files: Sources | None = None
    """The project files that were stored with the test."""

    @property
    def output(self) -> str:
        return self.transcript.output

    async def attachments(self) -> list[attachments.Attachment]:
        """The test's attachments, as its agent got them."""
        fixtures = self.test.case(files=self.test_files).fixtures
        return await attachments.load(fixtures, self.resources.load_contents)


@dataclass(slots=True)
class Finding:
    """What a grader saw. It names what was wanted and what came, so that it reads right when negated."""

    passed: bool
    wanted: str
    got: str
    score: float | None = None
    """From 0 to 1. None stands for 1 if it passed, and otherwise 0."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Further values, of any range. Each is a measure, known as GRADER.NAME."""
    failure: Failure = "wrong_answer"
    subject: str = ""
    """With `failure`, this groups like failures across tests, so it holds nothing that is particular to one."""
    rating: float | None = None
    """A judge's rating, on its own scale."""
    lower_is_better: Sequence[str] = ()
    """The metrics of which less is better."""
    label: str | None = None
    """The class that the reply named, for a grader that has a `right_label`."""

    def reason(self, *, negated: bool) -> str:
        """The reason that users read. With nothing in `wanted`, `got` is the whole of it."""
        if not self.wanted:
            return f"wanted this check to fail, got: {self.got}" if negated else self.got
        return f"wanted {'not ' if negated else ''}{self.wanted}, got {self.got}"


class CannotGrade(Exception):
    """The grader has no verdict. That is `errored`, never a pass or a fail."""


class NeedsValue(Refusal):
    """The grader lacks something that a test supplies, so it may still be sound with another test."""


class RatingScale(NamedTuple):
    """The lowest and highest ratings that a grader gives, and the lowest that passes."""

    lowest: float
    highest: float
    pass_mark: float


class FieldRules(NamedTuple):
    """The dotted paths that a grader has rules for, and all the paths in the value that it wants."""

    named: set[str]
    present: set[str]


@dataclass(frozen=True, kw_only=True)
class ToolRules:
    """What a grader asks of an agent's tools, by their names."""

    required: set[str] = field(default_factory=set)
    """Tools that must be called."""
    restricted: set[str] = field(default_factory=set)
    """Tools of which some calls, or all, are forbidden."""
    banned: set[str] = field(default_factory=set)
    """Tools of which every call is forbidden, in the whole trial."""
    allowed: set[str] | None = None
    """The only tools that may be called. None allows any."""


class Grader(Runnable):
    """A check of one trial: a spec, and one async method from the test and the transcript to a finding.

    A new type is one module in this package:

        from typing import ClassVar

        from evalwright.graders.base import Context, Finding, Grader

        class MaxWords(Grader):
            '''The output has at most this many words.'''

            example: ClassVar = {"type": "max_words", "limit": 50}

            limit: int

            async def grade(self, context: Context) -> Finding:
                words = len(context.output.split())
                return Finding(words <= self.limit, wanted=f"at most {self.limit} words", got=str(words))

    and one line in `GRADERS`, in graders/__init__.py: `"max_words": MaxWords`. Users get its docstring, its example
    and its fields from `describe`. `graders.score` applies the fields that all graders share. To compare the output
    with the test's expected, start from `ValueGrader`; to ask a model, from `judges.base.ModelGrader`.

    The engine asks the class variables and methods below, and those of `Runnable`, about any type. Each default is
    the cautious answer for a grader of the output, so a type overrides only what it can promise.
    """

    example: ClassVar[dict[str, Any]]
    """A valid spec of this type."""
    evidence: ClassVar[Evidence] = "output"
    """What it reads. It errors on a transcript that lacks this, as a replay lacks a true end state."""
    calls_models: ClassVar[bool] = False
    """Whether it is a judge, which gets `Context.judge_calls`, costs money, and is left out by skip_judges."""
    needs_baseline: ClassVar[bool] = False
    """Whether it compares the transcript with `Context.baseline`."""
    can_be_probed: ClassVar[bool] = False
    """Whether an audit may try it on made-up answers, which have no real trial behind them."""
    value_role: ClassVar[ValueRole] = "unclear"
    """What its value is, from which an audit learns whether the test's expected ought to pass."""
    gives_labels: ClassVar[bool] = False
    """Whether it has a `right_label` for each test, from which a summary makes a confusion matrix."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The packages of an extra that it needs, which a Harbor task then installs."""
    wants_json: ClassVar[bool] = False
    """Whether only an output that is JSON can pass."""

    type: str = Field(description="The type of grader, which decides its other fields.")
    name: Name | None = Field(None, description="The name to show in reasons. Default: the grader's type.")
    negate: bool = Field(
        False, description="If true, a pass counts as a failure and a failure as a pass. An error stays an error."
    )
    weight: float = Field(1.0, ge=0, description="How much this grader counts in the trial's score.")
    required: bool = Field(
        True, description="If false, this grader gives a score but does not decide whether the trial passes."
    )
    step: str | None = Field(None, description="The step of a flow to grade, in place of the whole flow.")
    accept_empty: list[Incomplete] = Field([], description="The causes for which an empty reply can still pass.")

    @property
    def default_name(self) -> str:
        """Its name if it is given none."""
        return self.type

    # Grading

    async def grade(self, context: Context) -> Finding:
        """Give a verdict on one transcript, or raise `CannotGrade`."""
        raise NotImplementedError

    def can_grade_fragment(self, output: str) -> bool:
        """Whether its verdict means anything on this output, which was cut or filtered before its end."""
        return True

    def grades_refusals(self) -> bool:
        """Whether it is asked about a reply that the provider refused or filtered, and that has no text at all."""
        return False

    def is_implied_by(self, test: TestSpec) -> bool:
        """Whether the test has this grader without having asked for it."""
        return False

    # Checks, made before anything is spent

    def check_allowed(self) -> None:
        super().check_allowed()
        for endpoint in self.endpoints():
            endpoint.check_allowed()

    def check_test(self, test: TestSpec) -> None:
        """Refuse a test that this grader could never give a meaningful verdict on."""

    def check_alone(self) -> None:
        """Refuse what is wrong whatever the test. A value that a test may yet supply is not missed."""
        with suppress(NeedsValue):
            self.check_test(TestSpec(name="any", input=""))

    # What it needs in order to run, here or in a Harbor task

    @property
    def runs_code(self) -> bool:
        """Whether it runs the project's own code."""
        return isinstance(self, Program)

    def endpoints(self) -> list[ModelEndpoint]:
        """The models that it calls."""
        return []

    def with_model(self, model: str) -> Self:
        """This grader as it would be under a run's judge_model."""
        return self

    def estimate_usd(self, test: TestSpec) -> float | None:
        """What grading one trial is likely to cost, or None if that is unknown."""
        return None if self.calls_models else 0.0

    def time_limit_s(self) -> float:
        """How long it may take over one transcript, besides any model calls. 0 for a quick one that has no limit."""
        return 0

    def variable_names(self) -> list[str]:
        """All the environment variables that it reads."""
        urls = [endpoint.base_url for endpoint in self.endpoints() if endpoint.base_url]
        return [*self.secret_names(), *secrets.references(*urls)]

    def needs_trajectory(self) -> bool:
        """Whether it needs a record of the agent's calls or turns, and not only its answer."""
        return self.evidence == "tool_calls"

    def needs_latency(self) -> bool:
        """Whether it needs to know how long the agent took."""
        return False

    # What it asks for, as audits and promotion need to know

    def own_value(self) -> Any:
        """The value that it was given in place of the test's expected, or None."""
        return None

    def compares_with_expected(self) -> bool:
        """Whether it takes a test's expected as its value, or hands it to the user's code."""
        return False

    def may_read_expected(self, test: TestSpec) -> bool:
        """Whether it might use this test's expected. Unlike `compares_with_expected`, it is true when in doubt."""
        return self.evidence == "output"

    def wrong_number(self, test: TestSpec) -> int | None:
        """For a grader of numbers: one that is so far from the right one that it ought to fail."""
        return None

    def wrong_output(self, test: TestSpec, nonsense: str) -> str | None:
        """For a grader that rejects mere text by its form: this nonsense in the form that it wants."""
        return None

    def perfect_reply(self, test: TestSpec) -> Transcript | None:
        """A reply that must pass, for a grader whose settings or value could keep every reply from passing."""
        return None

    def right_label(self, test: TestSpec) -> str | None:
        """For a grader of labels: the class that this test belongs to."""
        return None

    def metric_names(self, test: TestSpec) -> frozenset[str] | None:
        """For a grader whose metrics differ between tests: this test's, which are all that a crash counts against."""
        return None

    def field_rules(self, test: TestSpec) -> FieldRules | None:
        """For a grader with rules for single fields: the paths that they name, and those that this test has."""
        return None

    def tool_rules(self, test: TestSpec) -> ToolRules | None:
        """For a grader of tool calls: which tools it requires and forbids."""
        return None

    # Corrections and calibration

    def aspect(self) -> Aspect | None:
        """What it judges, so that a correction of the answer, or of the tool calls, can outrank it."""
        return None

    def rating_scale(self) -> RatingScale | None:
        """The scale of its ratings, or None if it only passes and fails."""
        return None

    def labelling_question(self, test: TestSpec) -> dict[str, Any] | None:
        """What a judge was asked, so that a person who labels the trial answers the same."""
        return None


# A grader that compares the output with a value: its own, or else the test's expected.
class ValueGrader(Grader):
    can_be_probed: ClassVar[bool] = True
    value_role: ClassVar[ValueRole] = "other"

    value: Any = Field(None, description="The value to compare the output with. Default: the test's expected.")

    def wanted(self, test: TestSpec) -> Any:
        """The value to compare with in this test."""
        value = test.with_unquoted_read(test.expected) if self.value is None else self.value
        if value is None:
            raise NeedsValue("needs a value, and the test has no expected")
        return value

    def comparable(self, document: Any, test: TestSpec) -> Any:
        """An output's JSON, read in the same way as the value that it is compared with."""
        return test.with_unquoted_read(document) if self.value is None else document

    def check_test(self, test: TestSpec) -> None:
        self.wanted(test)

    def own_value(self) -> Any:
        return self.value

    def compares_with_expected(self) -> bool:
        return self.value is None

    def may_read_expected(self, test: TestSpec) -> bool:
        return self.value is None and self.wanted(test) is not None

    def aspect(self) -> Aspect | None:
        return "answer" if self.step is None else None
