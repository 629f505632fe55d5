"""The get_trial operation: one trial in full, or one part of it unclipped."""

from typing import Any

from pydantic import Field

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, suggest
from evalwright.core.runs import trial_id
from evalwright.core.scores import Outcome, Score, weighted_score
from evalwright.core.spec import Spec
from evalwright.core.transcript import RestartCause, Transcript
from evalwright.storage import definitions, runs, transcripts, trials
from evalwright.tools import rounding
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import (
    Advice,
    Reply,
    Viewable,
    clip,
    fill_dicts,
    hint,
    is_whole,
    shown_indexes,
    size,
    tail,
    window,
    within,
    without_base64,
)
from evalwright.tools.review.correct import correction_views
from evalwright.tools.run.model_call_views import call_views
from evalwright.tools.run.reply.schema import ScoreView
from evalwright.tools.run.summary import Spending

_TEST_CHARS = 5_000
_OUTPUT_CHARS = 5_000
_SCORES_CHARS = 4_000
_CORRECTIONS_CHARS = 4_000
_END_STATE_CHARS = 4_000
_MESSAGES_CHARS = 14_000
_REASON_CHARS = 1_000
_REASONING_CHARS = 600
_STDERR_CHARS = 2_000
_FLOW_CHARS = 1_500
_CONTEXT_CHARS = 1_500
_METADATA_CHARS = 1_000
_MIN_FLOW_STEP_CHARS = 20
# A long transcript shows this many messages from its start, and as many from its end.
_MESSAGES_AT_EACH_END = 28
_STEP_HINTS = 2
# What `clip` and `shorten` put in place of what they cut.
_CLIP_MARK = "…(+"


class TranscriptView(Reply):
    id: int
    output: str
    messages: list[dict[str, Any]] = Field(description="Each has its step; tool results sit in their calls.")
    steps: int
    prompt_length: int
    context: list[Any] | None = Field(None, description="What the agent retrieved, best first.")
    metadata: dict[str, Any] | None = None
    unread: dict[str, str] | None = Field(None, description="Why a key of the reply is only kept as metadata.")
    fault: dict[str, str] | None = None
    model: str | None = None
    finish_reason: str | None = None
    incomplete: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None
    latency_ms: float | None = None
    first_token_ms: float | None = None
    retries: int = 0
    restarted_after: list[RestartCause] | None = None
    model_calls: list[dict[str, Any]] | None = None
    first_difference: dict[str, Any] | None = None
    uncaptured: str | None = None
    stderr: str = ""
    simulated_user: Spending | None = None
    diverged: bool = False
    refused_writes: int = 0
    flow: list[dict[str, Any]] | None = Field(None, description="Each step of a flow, with its output.")


class TrialReply(Advice, Viewable):
    trial_id: str
    run_id: str
    outcome: Outcome
    reason: str = ""
    variant: str | None = None
    agent: str | None = None
    repetition: int | None = None
    seed: int | None = None
    reused: bool = False
    rerun: bool = False
    score: float | None = None
    scores: list[ScoreView] | None = None
    corrections: list[dict[str, Any]] | None = None
    more_corrections: int = 0
    test: dict[str, Any] | None = None
    transcript: TranscriptView | None = None
    end_state: dict[str, Any] | None = None
    step: int | None = None
    message: dict[str, Any] | None = None
    text: str | None = Field(None, description="A part of a message too long to send whole.")
    next_offset: int | None = None

    def view_route(self) -> dict[str, str | None]:
        return {"trial": self.trial_id}


class GetTrial(Spec):
    trial_id: str
    step: int | None = Field(None, description="Show only this message, in full (0 is the first, -1 the last).")
    end_state: bool = Field(False, description="Show only the changes to the workspace, in full.")
    grader: str | None = Field(None, description="Show only this grader's score, in full. It is given as JSON text.")
    offset: int = Field(0, ge=0, description="Where to continue in a very long text.")


@operation("read", "trial_id")
async def get_trial(call: Call, args: GetTrial) -> TrialReply:
    """Show one trial: the test, the transcript with its tool calls, and each grader's score and reasoning. Read it
    before you decide whether the agent or the test is wrong.

    Long messages are shortened, and step gives one of them whole.
    """
    async with call.lab.db.read() as tx:
        run, trial = await trials.get(tx, args.trial_id)
        variants = await runs.variants(tx, run)
        [test] = await definitions.by_version_ids(tx, [trial.version_id])
        scores = await trials.scores(tx, run, trial)
        transcript = None
        corrections = []
        if trial.transcript_id is not None:
            transcript = await transcripts.get(tx, trial.transcript_id)
            corrections = await correction_views(tx, run, test, trial.transcript_id, transcript)
    reply = TrialReply(trial_id=trial_id(run.ref, trial.number), run_id=run.ref, outcome=trial.outcome)
    if args.step is not None:
        _add_step(reply, transcript or Transcript(), args.step, args.offset)
        return reply
    if args.end_state or args.grader:
        _add_part(reply, args, _unclipped_part(args, transcript, scores))
        return reply
    if args.offset:
        raise Refusal("offset goes with step, end_state or grader")
    reply.reason = clip(trial.reason, _REASON_CHARS)
    reply.agent = variants[trial.variant].agent
    reply.variant = variants[trial.variant].name if len(variants) > 1 else None
    reply.repetition = trial.repetition if run.settings.repetitions > 1 else None
    reply.reused = bool(trial.reused)
    reply.rerun = bool(trial.rerun)
    reply.seed = run.settings.seed(trial.repetition)
    shown_corrections = fill_dicts(corrections, _CORRECTIONS_CHARS)
    reply.corrections = shown_corrections or None
    reply.more_corrections = len(corrections) - len(shown_corrections)
    # Each of these also suggests the call that gives what it clips, so the order is that of `next`.
    if transcript and trial.transcript_id:
        _add_end_state(reply, transcript)
        _add_transcript(reply, trial.transcript_id, transcript)
    _add_scores(reply, scores)
    _add_test(reply, test)
    return reply


def _add_end_state(reply: TrialReply, transcript: Transcript) -> None:
    if not transcript.end_state:
        return
    reply.end_state = within(transcript.end_state.view(whole=is_whole()), _END_STATE_CHARS)
    if reply.end_state != transcript.end_state.view(whole=True):
        reply.next.append(hint("get_trial", trial_id=reply.trial_id, end_state=True))


def _add_scores(reply: TrialReply, scores: list[Score]) -> None:
    reply.score = rounding.rate(weighted_score(scores))
    reply.scores = [ScoreView.of(score, _SCORES_CHARS // len(scores)) for score in scores]
    for view in reply.scores:
        if _CLIP_MARK in view.model_dump_json():
            reply.next.append(hint("get_trial", trial_id=reply.trial_id, grader=view.grader))


def _add_test(reply: TrialReply, test: definitions.Version) -> None:
    reply.test = within(test.spec | {"version": test.version}, _TEST_CHARS)
    if size(test.spec) > _TEST_CHARS:
        reply.next.append(hint("describe", topic=test.label, kind="test"))


def _message(transcript: Transcript, step: int) -> dict[str, Any]:
    """One message in full. A tool call has `output` if, and only if, it was answered."""
    fields = without_base64(transcript.messages[step].model_dump(mode="json", exclude_defaults=True))
    for call in fields.get("tool_calls", ()):
        if call.pop("answered", False):
            call.setdefault("output", None)
    return {"step": step, **fields}


def _add_transcript(reply: TrialReply, transcript_id: int, transcript: Transcript) -> None:
    steps = len(transcript.messages)
    full = {step: _message(transcript, step) for step in shown_indexes(steps, _MESSAGES_AT_EACH_END)}
    fitted = _fit_messages({step: _with_short_reasoning(message) for step, message in full.items()})
    usage = transcript.usage
    difference = transcript.first_difference
    reply.transcript = TranscriptView(
        id=transcript_id,
        output=within(transcript.output, _OUTPUT_CHARS),
        messages=[fitted[step] for step in full],
        steps=steps,
        prompt_length=transcript.prompt_length,
        context=_context(transcript),
        metadata=within(transcript.metadata, _METADATA_CHARS) or None,
        unread=transcript.unread or None,
        fault=transcript.fault.model_dump() if transcript.fault else None,
        model=transcript.model,
        finish_reason=transcript.finish_reason,
        incomplete=transcript.why_incomplete,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        cost_usd=rounding.dollars(usage.cost_usd),
        latency_ms=transcript.latency_ms,
        first_token_ms=transcript.first_token_ms,
        retries=transcript.retries,
        restarted_after=transcript.restarted_after,
        model_calls=call_views(transcript.model_calls) or None,
        first_difference=difference.model_dump(exclude_defaults=True) if difference else None,
        uncaptured=transcript.uncaptured,
        stderr=tail(transcript.stderr, _STDERR_CHARS),
        simulated_user=Spending.of(transcript.user_usage),
        diverged=transcript.diverged,
        refused_writes=transcript.refused_writes,
        flow=_flow(transcript),
    )
    clipped = [step for step in reversed(range(steps)) if step not in full or fitted[step] != full[step]]
    reply.next += [hint("get_trial", trial_id=reply.trial_id, step=step) for step in clipped[:_STEP_HINTS]]


def _with_short_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    if "reasoning" not in message:
        return message
    return message | {"reasoning": clip(message["reasoning"], _REASONING_CHARS)}


def _context(transcript: Transcript) -> list[Any] | None:
    if transcript.context is None:
        return None
    passages: list[Any] = within([item.model_dump(exclude_none=True) for item in transcript.context], _CONTEXT_CHARS)
    return passages


def _fit_messages(messages: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """The messages by step, clipped to fit. Short ones go first, and leave the room that they do not use."""
    room = _MESSAGES_CHARS
    fitted: dict[int, dict[str, Any]] = {}
    for step in sorted(messages, key=lambda step: size(messages[step])):
        share = room // (len(messages) - len(fitted))
        fitted[step] = {"step": step} | within(messages[step], share)
        room -= size(fitted[step])
    return fitted


def _flow(transcript: Transcript) -> list[dict[str, Any]] | None:
    if not transcript.steps:
        return None
    chars = max(_MIN_FLOW_STEP_CHARS, _FLOW_CHARS // len(transcript.steps))
    return [
        {
            "name": name,
            "output": clip(step.output, chars),
            "latency_ms": step.latency_ms,
            "cost_usd": rounding.dollars(step.usage.cost_usd),
        }
        for name, step in transcript.steps.items()
    ]


def _add_step(reply: TrialReply, transcript: Transcript, step: int, offset: int) -> None:
    """Add one message unclipped. One that is too long for a reply comes as text, a window at a time."""
    steps = len(transcript.messages)
    if not -steps <= step < steps:
        raise Refusal(f"step: the transcript has steps 0 to {steps - 1}" if steps else "the trial has no messages")
    reply.step = step % steps
    message = _message(transcript, reply.step)
    is_plain_text = isinstance(message.get("content"), str) and not message.keys() & {"tool_calls", "reasoning"}
    text, reply.next_offset = window(message["content"] if is_plain_text else jsontext.dumps(message), offset)
    if offset or reply.next_offset:
        reply.text = text
    else:
        reply.message = message
    if reply.next_offset:
        reply.next = [hint("get_trial", trial_id=reply.trial_id, step=reply.step, offset=reply.next_offset)]


def _unclipped_part(args: GetTrial, transcript: Transcript | None, scores: list[Score]) -> dict[str, Any]:
    """The end state, or the one score, that the arguments ask for."""
    if args.end_state:
        if transcript is None or transcript.end_state is None:
            raise Refusal("the trial has no end state: its test has no workspace, or it has not run")
        return transcript.end_state.view(whole=True)
    names = [score.grader for score in scores]
    if args.grader not in names:
        raise Refusal(f"the trial has no score by {args.grader!r}. {suggest(args.grader or '', names)}")
    return scores[names.index(args.grader)].model_dump(exclude_defaults=True)


def _add_part(reply: TrialReply, args: GetTrial, part: dict[str, Any]) -> None:
    text, reply.next_offset = window(jsontext.dumps(part), args.offset)
    if args.end_state and not (args.offset or reply.next_offset):
        reply.end_state = part
    else:
        reply.text = text
    if reply.next_offset:
        reply.next = [hint("get_trial", **args.stored() | {"offset": reply.next_offset})]
