"""Corrections: the verdicts that people, or models, give a trial after reading it."""

import itertools
from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.messages import Record
from evalwright.core.spec import Name, Spec
from evalwright.core.transcript import Transcript

CorrectionScope = Literal["trial", "grader", "tools", "answer", "item"]
"""What is corrected: the whole trial, one grader's score, the tool calls, the answer, or an item of a ranked list."""
LabelSource = Literal["human", "model"]
CorrectionVerdict = Literal["pass", "fail", "withdrawn"]
Preference = Literal["candidate", "tie", "baseline"]
GroupWeights = Literal["as-recorded", "experts-only"]


class GroupSpec(Spec):
    """People whose corrections weigh alike. A correction keeps the weight that its group had at the time."""

    example: ClassVar[dict[str, Any]] = {"weight": 3, "expert_only": True, "members": ["reviewer-1"]}

    description: str = ""
    weight: float = Field(1.0, ge=0, le=1_000)
    expert_only: bool = Field(
        False,
        description=(
            'Marks a group of experts. Only people can correct in it, and group_weights="experts-only" counts it.'
        ),
    )
    members: list[Name] = Field(
        [],
        max_length=10_000,
        description="The group's members. If any are listed, nobody else can correct in this group.",
    )

    @model_validator(mode="after")
    def _experts_are_listed(self) -> Self:
        if self.expert_only and not self.members:
            raise Refusal("an expert_only group needs its members")
        return self


class ListItem(Record):
    """One entry of a ranked list."""

    id: str | None = None
    content: str | None = None

    def is_same(self, other: "ListItem") -> bool:
        """Whether two entries are one item: by id if both have one, and otherwise by content."""
        if self.id is not None and other.id is not None:
            return self.id == other.id
        if self.content is not None and self.content == other.content:
            return True
        # A list of plain ids has only contents, so one's content may be the other's id.
        return (self.id or self.content) == (other.id or other.content)


class CorrectedScore(Record):
    """The score that a correction was made on.

    The grader's name is not enough to find it again, since default names shift when a test's graders are edited.
    """

    hash: str
    """The grader's content hash."""
    follows_name: bool
    """Whether a new version under the same name is still that grader: one that was named, or a judge."""
    neighbours: list[str] = Field(default_factory=list)
    """The hashes of the trial's other graders."""
    baseline: str | None = None
    """For a pairwise score, the fingerprint of what it was compared with."""


class Correction(Record):
    """One author's verdict on a transcript, or on a part of it. It is never edited; a later one replaces it."""

    id: int = 0
    transcript_id: int
    trial_id: str
    fingerprint: str | None
    """The transcript's `fingerprint`, by which the correction also holds for identical ones."""
    scope: CorrectionScope
    verdict: CorrectionVerdict
    by: str
    """The author."""
    source: LabelSource
    channel: str
    """The front end through which it came, such as "mcp" or "view"."""
    at: float
    """When it was made, as a Unix time."""
    group: str | None = None
    weight: float = 1.0
    expert: bool = False
    drawn: Literal["random", "picked"] = "picked"
    """How its author came to this trial. Only a random sample can correct a judge's pass rate."""
    after_verdict: bool = False
    """Whether the viewer had shown its author the verdict. Calibration takes only labels that were given blind."""
    keeps_parts: bool = False
    """For a withdrawal from the whole trial, whether the author's verdicts on its parts stay."""
    preferred: Preference | None = None
    """For a pairwise score, the side that its author found better."""
    grader: str | None = None
    target: CorrectedScore | None = None
    rating: float | None = None
    inferred: bool = False
    """Whether its author gave no verdict, so that it follows from what they said the trial should have done."""
    why: str = ""
    should_say: str | None = None
    should_call: list[dict[str, Any]] = Field(default_factory=list)
    must_not_call: list[dict[str, Any]] = Field(default_factory=list)
    item: ListItem | None = None

    @property
    def withdraws_all(self) -> bool:
        """Whether it withdraws every verdict of its author's on the trial."""
        return self.scope == "trial" and self.verdict == "withdrawn" and not self.keeps_parts

    def is_about(self, name: str, grader_hash: str, present: Collection[str]) -> bool:
        """Whether it corrects this grader. `present` are the hashes of all that grade the trial now."""
        if self.grader is None or self.target is None:
            return False
        if self.target.hash in present:
            same_name = _without_number(name) == _without_number(self.grader)
            return same_name and grader_hash == self.target.hash
        # The grader has been edited or removed. A neighbour that has moved up to its name is not its new version.
        return name == self.grader and self.target.follows_name and grader_hash not in self.target.neighbours

    def replaces(self, older: "Correction") -> bool:
        """Whether this correction supersedes another. Both must concern the same output, or items of the same test."""
        if self.id <= older.id or self.by != older.by or self.source != older.source:
            return False
        if self.withdraws_all and older.scope != "item":
            return True
        # Failing a part takes back a pass of the whole.
        if older.scope == "trial" and self.scope in ("tools", "answer"):
            return older.verdict == "pass" and self.verdict == "fail"
        if self.scope != older.scope or self.grader != older.grader:
            return False
        return self.item is None or older.item is None or self.item.is_same(older.item)


def _without_number(grader_name: str) -> str:
    return grader_name.partition("#")[0]


def in_force(corrections: list[Correction]) -> list[Correction]:
    """The corrections that are in force, oldest first: those that were neither replaced nor withdrawn."""
    # Only corrections in one of these groups can replace each other, so the rest need not be compared.
    groups: dict[tuple[str, bool], list[Correction]] = {}
    for correction in sorted(corrections, key=lambda item: -item.id):
        newer = groups.setdefault((correction.by, correction.scope == "item"), [])
        # A later verdict on the trial replaces a withdrawal from all of it, but brings back nothing that it withdrew.
        if correction.withdraws_all or not any(item.replaces(correction) for item in newer):
            newer.append(correction)
    latest = itertools.chain.from_iterable(groups.values())
    return sorted((item for item in latest if item.verdict != "withdrawn"), key=lambda item: item.id)


def fingerprint(transcript: Transcript) -> str | None:
    """A hash that is equal for two trials that said and did the same. None where that cannot be known."""
    if transcript.verdict_only or (transcript.end_state and transcript.end_state.problems):
        return None
    messages = [message for message in transcript.own_messages if not (message.aside or message.subagent)]
    is_conversation = any(message.role == "user" for message in messages)
    calls = transcript.tool_calls
    return digest(
        [
            transcript.output,
            [[message.role, message.text] for message in messages] if is_conversation else None,
            None if calls is None else [[call.tool, call.arguments] for call in calls],
            transcript.end_state.effects() if transcript.end_state else None,
            transcript.fault.kind if transcript.fault else None,
            {name: step.output for name, step in transcript.steps.items()},
        ]
    )
