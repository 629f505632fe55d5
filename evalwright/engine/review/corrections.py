"""Checking a correction against the trial that it concerns, and recording it."""

import time
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evalwright.analysis import ranked_lists
from evalwright.core.corrections import (
    CorrectedScore,
    Correction,
    CorrectionScope,
    CorrectionVerdict,
    GroupSpec,
    LabelSource,
    ListItem,
    fingerprint,
)
from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.runs import trial_id
from evalwright.core.scores import IMPORTED, RESERVED_NAMES
from evalwright.core.spec import Name, Spec
from evalwright.core.text import count, quote
from evalwright.core.transcript import Transcript
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Grader
from evalwright.graders.call_rules import CallPattern, CallsMade
from evalwright.host.secrets import Masker
from evalwright.storage import definitions, plans, transcripts, trials
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

# The scores that corrections themselves give rise to.
_NOT_CORRECTABLE = set(RESERVED_NAMES) - {IMPORTED}


# A verdict on one item of a list that an agent returned.
class ItemMark(Spec):
    id: str | int | None = None
    content: Any = None
    rank: int | None = Field(None, ge=1, description="Its place in the list, counted from 1.")
    verdict: CorrectionVerdict

    @model_validator(mode="after")
    def _named(self) -> Self:
        if (self.rank is None) == (self.id is None and self.content is None):
            raise Refusal("give an item's id or content, or else its rank")
        return self


# A correction as a caller gives it. It is stored as one `Correction` for each of its scopes, and for each item.
class CorrectionInput(Spec):
    trial_id: str
    verdict: CorrectionVerdict | None = None
    by: Name = Field(description="Who decided it.")
    source: LabelSource = Field(description="Use human only if a person decided it, and model for your own opinion.")
    grader: str | None = Field(None, description="Correct only this grader's score.")
    on: Literal["tools", "answer"] | None = Field(None, description="Correct only this part of the trial.")
    group: str | None = None
    why: str = Field("", max_length=10_000)
    rating: float | None = Field(None, description="The right rating, if grader is a judge that rates.")
    should_say: str | None = Field(None, max_length=100_000, description="The right answer.")
    should_call: list[str | dict[str, Any]] = Field([], max_length=100, description="Tool names, or {tool, arguments}.")
    must_not_call: list[str | dict[str, Any]] = Field([], max_length=100)
    items: list[ItemMark] = Field([], max_length=1_000, description="Verdicts on single items of a list output.")
    drawn: Literal["random"] | None = Field(None, description="Set it if you chose this trial at random.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.grader is not None and self.on:
            raise Refusal("give grader or on, not both")
        if self.rating is not None and self.grader is None:
            raise Refusal("rating goes with grader")
        if self.verdict is None and self.rating is None and (self.grader or self.on or not self.scopes()):
            raise Refusal("verdict is required")
        return self

    def scopes(self) -> list[CorrectionScope]:
        """The scopes that it has a verdict on. A verdict beside both tools and answer is on the trial."""
        scopes: list[CorrectionScope] = []
        if self.on == "tools" or self.should_call or self.must_not_call:
            scopes.append("tools")
        if self.on == "answer" or self.should_say is not None:
            scopes.append("answer")
        if self.grader is not None:
            scopes.append("grader")
        elif self.verdict and not self.on and len(scopes) != 1:
            scopes.append("trial")
        if self.items:
            scopes.append("item")
        return scopes


async def record(
    tx: Tx, request: CorrectionInput, channel: str, **known_to_channel: Any
) -> tuple[Run, list[Correction]]:
    """Check a correction and store it. Returns the trial's run, and the corrections that were stored.

    `known_to_channel` are fields of `Correction` that only the front end can give, such as `after_verdict`.
    """
    run, trial = await trials.get(tx, request.trial_id)
    if trial.transcript_id is None or trial.outcome == "pending":
        raise Refusal(f"{request.trial_id} is still pending, so there is nothing to correct")
    transcript = await transcripts.get(tx, trial.transcript_id)
    scopes = request.scopes()
    fault = transcript.fault
    if fault and (not fault.blames_agent or scopes != ["trial"]):
        instead = "give a verdict on the trial alone" if fault.blames_agent else "try resume_run(retry_errors=true)"
        raise Refusal(f"{request.trial_id} gave no answer ({fault.kind}); {instead}")

    is_random = request.drawn or await corrections.was_drawn(tx, trial.transcript_id, request.grader)
    common = Correction(
        transcript_id=trial.transcript_id,
        trial_id=trial_id(run.ref, trial.number),
        fingerprint=fingerprint(transcript),
        scope="trial",
        verdict=request.verdict or "fail",
        by=request.by,
        source=request.source,
        channel=channel,
        at=time.time(),
        why=request.why,
        drawn="random" if is_random else "picked",
        **await _group_fields(tx, request),
        **known_to_channel,
    )
    new_corrections = []
    for scope in scopes:
        if scope == "grader":
            all_fields = [await _grader_fields(tx, run, trial, request)]
        else:
            all_fields = _scope_fields(scope, request, transcript)
        for fields in all_fields:
            correction = common.model_copy(update={"scope": scope, "inferred": False, **fields})
            new_corrections.append(Masker().record(correction))
    [test] = await definitions.by_version_ids(tx, [trial.version_id])
    await corrections.add(tx, run, trial.number, corrections.CorrectionKeys.of(test), new_corrections)
    return run, new_corrections


def _scope_of_verdict(request: CorrectionInput) -> CorrectionScope:
    """The one scope that the request's verdict is given for."""
    if request.grader is not None:
        return "grader"
    if request.on:
        return request.on
    scopes = request.scopes()
    return "trial" if "trial" in scopes else scopes[0]


def _scope_fields(scope: CorrectionScope, request: CorrectionInput, transcript: Transcript) -> list[dict[str, Any]]:
    """The fields of each correction in a scope other than a grader's, apart from those that all have in common."""
    if scope == "item":
        return [{"item": _item(mark, transcript), "verdict": mark.verdict} for mark in request.items]
    if scope == "trial":
        return [{}]
    # Without a verdict of their own, the tools and the answer get one from what they should have been.
    stated = request.verdict if scope == _scope_of_verdict(request) else None
    if scope == "tools":
        fields = _tool_fields(request, transcript, stated)
    else:
        is_right = (request.should_say or "").strip() == transcript.with_reasoning_apart().output.strip()
        inferred = "pass" if is_right else "fail"
        fields = {"should_say": request.should_say, "verdict": stated or inferred}
    return [fields | {"inferred": not stated}]


async def _group_fields(tx: Tx, request: CorrectionInput) -> dict[str, Any]:
    """The fields that a correction takes from its author's group."""
    if request.group is None:
        return {}
    saved = await definitions.get_unversioned(tx, "group", request.group)
    group = GroupSpec.parse(saved.spec)
    if group.members and request.by not in group.members:
        raise Refusal(f"{request.by!r} is not a member of the group {saved.name!r}")
    if group.expert_only and request.source != "human":
        raise Refusal(f"the group {saved.name!r} is expert-only, so it takes no correction from a model")
    return {"group": saved.name, "weight": group.weight, "expert": group.expert_only}


async def _grader_fields(tx: Tx, run: Run, trial: trials.TrialRow, request: CorrectionInput) -> dict[str, Any]:
    """The fields of a correction of one grader's score."""
    name = request.grader or ""
    all_scores = await trials.scores(tx, run, trial)
    scores = {score.grader: score for score in all_scores if score.grader not in _NOT_CORRECTABLE}
    if name not in scores:
        raise Refusal(f"the trial has no score by {quote(name)}. {suggest(name, scores)}")
    grading = Grading.load(await plans.grading_of(tx, run, trial.number))
    # An imported verdict has no grader.
    grader = next((grader for frozen, grader in grading.graders if frozen.name == name), None)
    # A default name, such as contains#2, says only where a grader stands in its test's list.
    has_default_name = grader is not None and name.partition("#")[0] == grader.type
    target = CorrectedScore(
        hash=scores[name].grader_hash,
        follows_name=grader is None or grader.calls_models or not has_default_name,
        neighbours=[score.grader_hash for other, score in scores.items() if other != name],
    )
    if grader and grader.needs_baseline:
        _, baseline = await trials.baseline_of(tx, run, trial.position, trial.repetition)
        baseline_fingerprint = fingerprint(baseline) if baseline else None
        target.baseline = baseline_fingerprint or "none"
    fields: dict[str, Any] = {"grader": name, "target": target, "rating": request.rating}
    if request.rating is not None:
        fields["verdict"] = _verdict_of_rating(request.rating, grader, request)
    return fields


def _verdict_of_rating(rating: float, grader: Grader | None, request: CorrectionInput) -> CorrectionVerdict:
    scale = grader.rating_scale() if grader else None
    if grader is None or scale is None:
        raise Refusal(f"{request.grader} has no rating scale; give a verdict")
    if not scale.lowest <= rating <= scale.highest:
        raise Refusal(f"rating: the scale goes from {scale.lowest:g} to {scale.highest:g}")
    passes = rating < scale.pass_mark if grader.negate else rating >= scale.pass_mark
    verdict: CorrectionVerdict = "pass" if passes else "fail"
    if request.verdict not in (None, verdict):
        raise Refusal(f"a rating of {rating:g} is a {verdict}, but verdict is {request.verdict}")
    return verdict


def _tool_fields(request: CorrectionInput, transcript: Transcript, stated: CorrectionVerdict | None) -> dict[str, Any]:
    """The fields of a correction of the tool calls. Without a stated verdict, it follows from the calls made."""
    with located("should_call and must_not_call"):
        wanted = [_call_pattern(call) for call in request.should_call]
        banned = [_call_pattern(call) for call in request.must_not_call]
    verdict = stated
    if verdict is None:
        if transcript.tool_calls is None:
            raise Refusal('the agent did not report its tool calls, so give a verdict, with on="tools"')
        calls_made = CallsMade(transcript.tool_calls)
        has_wanted = all(calls_made.first(call) is not None for call in wanted)
        is_right = has_wanted and all(calls_made.first(call) is None for call in banned)
        verdict = "pass" if is_right else "fail"
    return {
        "verdict": verdict,
        "should_call": [call.stored() for call in wanted],
        "must_not_call": [call.stored() for call in banned],
    }


def _call_pattern(call: str | dict[str, Any]) -> CallPattern:
    return CallPattern.parse({"tool": call} if isinstance(call, str) else call)


def _item(mark: ItemMark, transcript: Transcript) -> ListItem:
    """The list item that a mark is about. It may be one that the trial did not list, but should have found."""
    listed = ranked_lists.read_list(transcript.with_reasoning_apart().output)
    if mark.rank is not None:
        if listed is None or mark.rank > len(listed):
            size = "is not a list" if listed is None else f"has {count(len(listed), 'item')}"
            raise Refusal(f"items: there is no rank {mark.rank}; the output {size}")
        return listed[mark.rank - 1]
    item = ListItem() if mark.content is None else ranked_lists.as_item(mark.content)
    if mark.id is not None:
        item.id = ranked_lists.as_item({"id": mark.id}).id
    if not (item.id or item.content):
        raise Refusal("items: an id or content cannot be empty")
    for entry in listed or ():
        # The trial's own entry says more than the mark, unless it lacks the id that the mark has.
        if entry.is_same(item) and (entry.id or not item.id):
            return entry
    return item
