"""One line of the jsonl export: a trial, with all that another store needs to hold it."""

from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from evalwright.core import jsontext
from evalwright.core.corrections import Correction, LabelSource
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import SHAPE_PATH, Sources
from evalwright.core.messages import Record
from evalwright.core.runs import MAX_TRIALS, FrozenGrader, Status, Totals
from evalwright.core.scores import Outcome, Score
from evalwright.core.settings import Settings
from evalwright.core.spec import Name, explain
from evalwright.core.text import quote
from evalwright.core.transcript import Transcript

FAMILY = "evalwright.trial/"
FORMAT = f"{FAMILY}1"
"""The `format` of a line that this version writes and reads. That of any version starts with `FAMILY`."""
RERUN_FORMAT = f"{FORMAT}+rerun"
"""That of a rerun. It differs so that a version without reruns refuses the line, and does not count it as planned."""

# Bounds on the numbers in a file, so that they fit in SQLite's integers with room to count on.
_COUNTER_LIMIT = 2**32
_ID_LIMIT = 2**62
_WRAPPING_LEVELS = 32


def is_archived(record: dict[str, Any]) -> bool:
    """Whether a record says that it is a line of an export, of this format or another."""
    marker = record.get("format")
    return isinstance(marker, str) and marker.startswith(FAMILY)


def load_record(text: str) -> Any:
    """Parse the JSON of a record. A line of an export may be nested deeper than others, since it wraps their values."""
    if FAMILY not in text:
        return jsontext.loads(text)
    record = jsontext.loads(text, own_levels=_WRAPPING_LEVELS)
    if not (isinstance(record, dict) and is_archived(record)):
        jsontext.check_value(record)
    return record


class RunFacts(Record):
    """The run that a trial belonged to."""

    status: Status
    stop_reason: str | None = None
    stop_code: str | None = None
    name: str | None = None
    note: str | None = None
    settings: Settings
    warnings: list[str] = Field(default_factory=list)
    warning_codes: list[str] = Field(default_factory=list)


class VariantFacts(Record):
    """The variant that a trial belonged to."""

    number: int
    agent: Name
    version: int | None = Field(None, ge=1, lt=_COUNTER_LIMIT)
    agent_hash: str | None = None
    """Tells whether another store's version of that number is the same agent."""
    trials: int
    spending: Totals
    """What it used and cost. The lines cannot tell, since retried and abandoned attempts have none."""


class SavedGrader(Record):
    """A saved grader that a trial's test uses by name."""

    spec: dict[str, Any]
    sources: Sources = Field(default_factory=Sources)


class Origin(Record):
    """The part of a line that only an import reads: the trial's place in its run, and what its test relies on."""

    run: RunFacts
    variant: VariantFacts
    number: int
    position: int
    attempt: int = Field(0, ge=0, lt=_COUNTER_LIMIT)
    transcript_id: int | None = Field(None, ge=1, lt=_ID_LIMIT)
    reused: bool = False
    imported_pass: bool | None = None
    corrected_by: LabelSource | None = None
    graders: list[FrozenGrader] = Field(default_factory=list)
    saved_graders: dict[Name, SavedGrader] = Field(default_factory=dict)
    suites: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    files: Sources = Field(default_factory=Sources)


class ArchivedTrial(Record):
    """A line as an import reads it. Its other top-level fields repeat parts of these, for people and their tools."""

    run_id: str
    test: Name
    variant: str
    levels: dict[str, Any]
    repetition: int = Field(ge=0, lt=MAX_TRIALS)
    rerun: bool = False
    outcome: Outcome
    reason: str
    holdout: bool
    scores: list[Score]
    corrections: list[Correction]
    test_spec: dict[str, Any]
    transcript: Transcript | None
    origin: Origin

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.transcript is None and (self.outcome != "pending" or self.scores):
            raise Refusal("only a pending trial can be without its transcript")
        if self.rerun and not self.origin.run.settings.confirm:
            raise Refusal("only a run with confirm can have a rerun")
        for sources in self._all_sources():
            for path in sorted(sources.files.keys() - {SHAPE_PATH}):
                if path.startswith("/") or ".." in path.split("/"):
                    raise Refusal(f"the source file {quote(path)} is outside the project")
        return self

    def _all_sources(self) -> list[Sources]:
        frozen = [grader.sources for grader in self.origin.graders]
        saved = [grader.sources for grader in self.origin.saved_graders.values()]
        return [self.origin.files, *frozen, *saved]

    @property
    def measured(self) -> bool:
        """Whether its run's totals have counted its transcript."""
        return self.outcome != "pending" or self.origin.attempt > 0

    @classmethod
    def read(cls, record: dict[str, Any]) -> Self:
        """Parse a line of an export. One of another format, or with a wrong field, is refused."""
        if not is_archived(record):
            raise Refusal("this is not a trial of an Evalwright export, as the first line is")
        if record["format"] not in (FORMAT, RERUN_FORMAT):
            raise Refusal(f"the format {quote(record['format'])} is not {FORMAT}. Upgrade Evalwright to read it.")
        try:
            return cls.model_validate(record)
        except ValidationError as error:
            raise Refusal(explain(error)) from None
