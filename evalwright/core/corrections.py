"""What people, or models, say of a trial after reading it."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.messages import Record
from evalwright.core.spec import Name, Spec
from evalwright.core.transcript import Transcript

Scope = Literal["trial", "grader", "tools", "answer", "item"]
LabelSource = Literal["human", "model"]
Mark = Literal["pass", "fail", "withdrawn"]
GroupWeights = Literal["as-recorded", "experts-only"]


class GroupSpec(Spec):
    """People whose corrections weigh alike. A correction keeps the weight that its group had at the time."""

    example: ClassVar[dict[str, Any]] = {"weight": 3, "expert_only": True, "members": ["reviewer-1"]}

    description: str = ""
    weight: float = Field(1.0, ge=0, le=1_000)
    expert_only: bool = Field(False, description="Only human members can correct in it; experts-only counts it.")
    members: list[Name] = Field([], max_length=10_000, description="If any are listed, nobody else can correct in it.")

    @model_validator(mode="after")
    def _experts_are_listed(self) -> Self:
        if self.expert_only and not self.members:
            raise Refusal("an expert_only group needs its members")
        return self


class Item(Record):
    """One entry of a ranked list."""

    id: str | None = None
    content: str | None = None

    def is_same(self, other: "Item") -> bool:
        if self.id is not None and other.id is not None:
            return self.id == other.id
        # A list of plain ids has only contents.
        return self.content == other.content is not None or (self.id or self.content) == (other.id or other.content)


class Correction(Record):
    id: int = 0
    transcript_id: int
    trial_id: str
    fingerprint: str | None
    scope: Scope
    verdict: Mark
    by: str
    source: LabelSource
    channel: str
    at: float
    group: str | None = None
    weight: float = 1.0
    expert: bool = False
    drawn: Literal["random", "picked"] = "picked"
    grader: str | None = None
    rating: float | None = None
    why: str = ""
    should_say: str | None = None
    should_call: list[dict[str, Any]] = Field(default_factory=list)
    must_not_call: list[dict[str, Any]] = Field(default_factory=list)
    item: Item | None = None

    def replaces(self, older: "Correction") -> bool:
        """Given that both concern the same output, or items of the same question."""
        subject = ("by", "source", "scope", "grader")
        if self.id <= older.id or any(getattr(self, name) != getattr(older, name) for name in subject):
            return False
        return self.item is None or older.item is None or self.item.is_same(older.item)


def standing(corrections: list[Correction]) -> list[Correction]:
    """Each author's latest word on each subject."""
    latest: dict[tuple[str, str], list[Correction]] = {}
    for correction in sorted(corrections, key=lambda item: -item.id):
        own = latest.setdefault((correction.by, correction.scope), [])
        if not any(newer.replaces(correction) for newer in own):
            own.append(correction)
    kept = (item for own in latest.values() for item in own if item.verdict != "withdrawn")
    return sorted(kept, key=lambda item: item.id)


def fingerprint(transcript: Transcript) -> str | None:
    """Equal for two trials that said and did the same. None where that cannot be known."""
    if transcript.verdict_only or (transcript.end_state and transcript.end_state.problems):
        return None
    own = [message for message in transcript.own_messages if not (message.aside or message.subagent)]
    converses = any(message.role == "user" for message in own)
    calls = transcript.tool_calls
    return digest(
        [
            transcript.output,
            [[message.role, message.text] for message in own] if converses else None,
            None if calls is None else [[call.tool, call.arguments] for call in calls],
            transcript.end_state and transcript.end_state.effects(),
            transcript.fault and transcript.fault.kind,
            {name: step.output for name, step in transcript.steps.items()},
        ]
    )
