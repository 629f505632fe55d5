"""A trial's card: its data as the report and the viewer show it.

Users' values become text here, since JavaScript would round their numbers.
"""

from collections.abc import Sequence

from evalwright.core.calls.model_calls import INCOMPLETE_WORDS, ModelCall
from evalwright.core.corrections import Correction, in_force
from evalwright.core.jsontext import dumps
from evalwright.core.messages import Message, ToolCall, attached_path
from evalwright.core.scores import Score
from evalwright.core.transcript import Passage, Transcript
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.graders.base import Grader
from evalwright.tools.files import page_attachments
from evalwright.tools.files.pages.clipper import Card as Card
from evalwright.tools.files.pages.clipper import Clipper as Clipper
from evalwright.tools.files.pages.state_cards import state_card, unwanted_changes
from evalwright.tools.replies import timestamp

TEXT_CHARS = 20_000
ITEMS = 400
CARD_CHARS = 200_000
# A card that is too large has its texts clipped first, and from this length on its lists too.
_SHORT_TEXT_CHARS = 3_000
_MIN_TEXT_CHARS = 100
_MIN_ITEMS = 4


def card(exported: ExportedTrial, scale: int = 1, *, verdict: bool = True, graders: Sequence[Grader] = ()) -> Card:
    """A trial's card, clipped until it fits. `scale` multiplies the limits on its size.

    Without `verdict`, it has what the agent was given and did, and nothing that a grader or a person said of it.
    With the test's `graders`, the verdict says which changes to the workspace were not wanted.
    """
    chars = TEXT_CHARS * scale
    items = ITEMS * scale
    end_state = exported.transcript.end_state if exported.transcript else None
    marks = {"unwanted": unwanted_changes(end_state, graders)} if verdict and end_state else {}
    while True:
        clipper = Clipper(chars, items)
        fields = _conduct(exported, clipper)
        if verdict:
            fields["verdict"] = verdict_of(exported, clipper) | marks
        if chars < _MIN_TEXT_CHARS or len(dumps(fields)) <= CARD_CHARS * scale:
            return fields | {"clipped": clipper.clipped}
        if chars < _SHORT_TEXT_CHARS:
            items = max(_MIN_ITEMS, items // 2)
        chars //= 3


def _conduct(exported: ExportedTrial, clipper: Clipper) -> Card:
    """What the agent was given, and what it did."""
    spec = exported.test.spec
    transcript = exported.transcript
    shown = ["description", "vars", "expected"]
    if not (transcript and transcript.prompt_length):
        shown += ["input", "messages"]
    hashes = page_attachments.hashes_of(exported.test)
    fields: Card = {
        "id": exported.id,
        "test": exported.trial.test,
        "variant": exported.variant.name,
        "repetition": exported.trial.repetition,
        "holdout": bool(exported.trial.holdout),
        "tags": spec.get("tags", []),
        "given": [[name, clipper.text(spec[name])] for name in shown if spec.get(name) is not None],
        "attachments": [{"path": path, "hash": content_hash} for path, content_hash in hashes.items()],
    }
    if transcript is None:
        return fields
    last = next((message for message in reversed(transcript.own_messages) if message.role == "assistant"), None)
    repeats_last_message = last is not None and last.text == transcript.output
    shows_output = not (repeats_last_message or transcript.verdict_only or transcript.fault)
    fault = transcript.fault
    incomplete = transcript.why_incomplete
    return fields | {
        "messages": clipper.each(_steps(transcript), _step),
        "metadata": clipper.text(transcript.metadata) if transcript.metadata else None,
        "context": None if transcript.context is None else clipper.each(transcript.context, _passage),
        "output": clipper.text(transcript.output) if shows_output else None,
        "verdict_only": transcript.verdict_only,
        "fault": clipper.text(f"{fault.kind}: {fault.message}") if fault else None,
        "incomplete": INCOMPLETE_WORDS[incomplete] if incomplete else None,
        "stderr": clipper.text(transcript.stderr),
        "state": state_card(transcript.end_state, clipper) if transcript.end_state else None,
        "model": None if transcript.model is None else clipper.text(transcript.model),
        "latency_ms": transcript.latency_ms,
        "cost_usd": transcript.usage.cost_usd,
        "tokens": transcript.usage.total_tokens,
        "model_calls": clipper.each(transcript.model_calls, _model_call),
    }


def _steps(transcript: Transcript) -> list[tuple[int, Message, ModelCall | None]]:
    """Each message with its place, and with the model call that wrote it where the two lists match one to one."""
    own = enumerate(transcript.own_messages, start=transcript.prompt_length)
    replies = [step for step, message in own if message.role == "assistant"]
    calls = [call for call in transcript.model_calls if not call.error]
    is_nested = transcript.steps or any(message.subagent for message in transcript.messages)
    matches = len(replies) == len(calls) and not is_nested and not any(call.is_total for call in calls)
    call_at = dict(zip(replies, calls, strict=True)) if matches else {}
    return [(step, message, call_at.get(step)) for step, message in enumerate(transcript.messages)]


def _step(placed: tuple[int, Message, ModelCall | None], clipper: Clipper) -> Card:
    step, message, call = placed
    fields = _message(message, clipper) | {"step": step}
    if call:
        fields["model_call"] = _model_call(call, clipper)
    return fields


def _passage(passage: Passage, clipper: Clipper) -> Card:
    return {"id": clipper.text(passage.id or ""), "text": clipper.text(passage.text or "")}


def _model_call(call: ModelCall, clipper: Clipper) -> Card:
    texts = {
        "id": call.id,
        "model": call.model,
        "provider": call.provider,
        "ending": call.error or call.incomplete or call.finish_reason,
    }
    fields = call.model_dump(include={"latency_ms", "cost_usd", "cost_source"})
    if call.reused:
        fields["reused"] = True
    fields["tokens"] = call.tokens.model_dump(exclude_defaults=True)
    return fields | {name: clipper.text(text) for name, text in texts.items() if text}


def _message(message: Message, clipper: Clipper) -> Card:
    parts = message.content if isinstance(message.content, list) else []
    non_text = [part for part in parts if isinstance(part, dict) and not isinstance(part.get("text"), str)]
    notes = []
    if any(map(attached_path, non_text)):
        notes.append("with attachments")
        non_text = [part for part in non_text if not attached_path(part)]
    if message.part:
        notes.append(f"step {message.part}")
    if message.subagent:
        notes.append("subagent")
    if message.aside:
        notes.append("aside")
    return {
        "role": message.role,
        "text": clipper.text(message.text),
        "reasoning": clipper.text(message.reasoning),
        "parts": clipper.text(non_text) if non_text else None,
        "notes": notes,
        "calls": clipper.each(message.tool_calls or [], _call),
    }


def _call(call: ToolCall, clipper: Clipper) -> Card:
    return {
        "tool": clipper.text(call.tool),
        "arguments": clipper.text(call.arguments),
        "output": clipper.text(call.output) if call.answered else None,
        "error": call.error,
        "source": call.source,
    }


def verdict_of(exported: ExportedTrial, clipper: Clipper, grader: str | None = None) -> Card:
    """What graders and people said of a trial. With a grader, it has nothing that gives away another's score."""
    scores = [score for score in exported.scores if grader in (None, score.grader)]
    corrections = [correction for correction in in_force(exported.corrections) if grader in (None, correction.grader)]
    fields: Card = {"scores": clipper.each(scores, _score), "corrections": clipper.each(corrections, _correction)}
    if grader is None:
        fields |= {"outcome": exported.trial.outcome, "reason": clipper.text(exported.trial.reason)}
        end_state = exported.transcript.end_state if exported.transcript else None
        if end_state and end_state.verify:
            fields["verify"] = clipper.text(f"{end_state.verify.ending}\n{end_state.verify.output}".strip())
    return fields


def _score(score: Score, clipper: Clipper) -> Card:
    fields = score.model_dump(include={"grader", "outcome", "required", "corrected", "score", "rating", "metrics"})
    return fields | {"reason": clipper.text(score.reason), "correction": clipper.text(score.correction)}


def _correction(correction: Correction, clipper: Clipper) -> Card:
    fields = correction.model_dump(include={"by", "source", "verdict", "rating"})
    return fields | {
        "on": correction.grader or correction.scope,
        "why": clipper.text(correction.why),
        "at": timestamp(correction.at),
    }
