"""A trial's card: its data as the report and the labelling page show it.

Users' values become text here, since JavaScript would round their numbers.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from evalwright.core.calls.model_calls import INCOMPLETE_WORDS, ModelCall
from evalwright.core.corrections import Correction, in_force
from evalwright.core.end_state import EndState, FileChange, RowChange, SchemaChange
from evalwright.core.jsontext import dumps
from evalwright.core.messages import Message, ToolCall, attached_path
from evalwright.core.scores import Score
from evalwright.core.text import clip
from evalwright.core.transcript import Passage
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.tools.files import page_attachments
from evalwright.tools.replies import timestamp

Card = dict[str, Any]
TEXT_CHARS = 20_000
ITEMS = 400
CARD_CHARS = 200_000
# Longer JSON is indented.
_ONE_LINE_CHARS = 100
# A card that is too large has its texts clipped first, and from this length on its lists too.
_SHORT_TEXT_CHARS = 3_000
_MIN_TEXT_CHARS = 100
_MIN_ITEMS = 4


class Clipper:
    """Clips texts and lists, and remembers whether it had to."""

    def __init__(self, chars: int, items: int) -> None:
        self.chars = chars
        self.items = items
        self.clipped = False

    def text(self, value: Any) -> str:
        """A value as clipped text. Anything but a string is written as JSON."""
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) > _ONE_LINE_CHARS and not isinstance(value, str):
            text = json.dumps(value, ensure_ascii=False, indent=2)
        kept = clip(text, self.chars)
        if kept != text:
            self.clipped = True
        return kept

    def each(self, values: Sequence[Any], view: Callable[[Any, "Clipper"], Card]) -> list[Card]:
        """A view of each value. A long list keeps its start and its end, with a gap between them."""
        if len(values) <= self.items:
            return [view(value, self) for value in values]
        self.clipped = True
        half = self.items // 2
        gap = {"gap": len(values) - 2 * half}
        return [*self.each(values[:half], view), gap, *self.each(values[-half:], view)]


def card(exported: ExportedTrial, scale: int = 1, *, verdict: bool = True) -> Card:
    """A trial's card, clipped until it fits. `scale` multiplies the limits on its size.

    Without `verdict`, it has what the agent was given and did, and nothing that a grader or a person said of it.
    """
    chars = TEXT_CHARS * scale
    items = ITEMS * scale
    while True:
        clipper = Clipper(chars, items)
        fields = _conduct(exported, clipper)
        if verdict:
            fields["verdict"] = verdict_of(exported, clipper)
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
        "messages": clipper.each(transcript.messages, _message),
        "context": None if transcript.context is None else clipper.each(transcript.context, _passage),
        "output": clipper.text(transcript.output) if shows_output else None,
        "verdict_only": transcript.verdict_only,
        "fault": clipper.text(f"{fault.kind}: {fault.message}") if fault else None,
        "incomplete": INCOMPLETE_WORDS[incomplete] if incomplete else None,
        "stderr": clipper.text(transcript.stderr),
        "state": _state(transcript.end_state, clipper) if transcript.end_state else None,
        "model": None if transcript.model is None else clipper.text(transcript.model),
        "latency_ms": transcript.latency_ms,
        "cost_usd": transcript.usage.cost_usd,
        "tokens": transcript.usage.total_tokens,
        "model_calls": clipper.each(transcript.model_calls, _model_call),
    }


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


def _state(state: EndState, clipper: Clipper) -> Card:
    changes = (
        clipper.each(state.rows, _row)
        + clipper.each(state.schema_changes, _schema_change)
        + clipper.each(state.files, _file)
    )
    problems = list(state.problems)
    if state.database:
        problems.append(f"The database is {state.database}.")
    return {"changes": changes, "problems": [clipper.text(problem) for problem in problems[: clipper.items]]}


def _schema_change(change: SchemaChange, clipper: Clipper) -> Card:
    return {"title": f"{change.kind} {change.name} {change.change}", "diff": clipper.text(change.sql or "")}


def _row(row: RowChange, clipper: Clipper) -> Card:
    """A changed row as a diff. An updated one shows its changed columns, after its key."""
    if row.change == "updated":
        columns = row.changed_columns
        lines = [f"  {name}: {dumps(row.before.get(name))}" for name in row.key if name not in columns]
    else:
        columns = list(row.after or row.before)
        lines = []
    for name in columns:
        if name in row.before:
            lines.append(f"- {name}: {dumps(row.before[name])}")
        if name in row.after:
            lines.append(f"+ {name}: {dumps(row.after[name])}")
    return {"title": clipper.text(f"{row.table}: row {row.change}"), "diff": clipper.text("\n".join(lines))}


def _file(file: FileChange, clipper: Clipper) -> Card:
    diff = file.diff or "\n".join(f"+{line}" for line in (file.text or "").splitlines())
    facts = [f"{file.kind} {file.change}"]
    if file.binary:
        facts.append("binary")
    if file.executable:
        facts.append("executable")
    if file.size and not diff:
        facts.append(f"{file.size:,} bytes, contents not kept")
    return {"title": clipper.text(f"{file.path}: {', '.join(facts)}"), "diff": clipper.text(diff)}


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
    fields = score.model_dump(include={"grader", "outcome", "required", "corrected"})
    return fields | {"reason": clipper.text(score.reason), "correction": clipper.text(score.correction)}


def _correction(correction: Correction, clipper: Clipper) -> Card:
    fields = correction.model_dump(include={"by", "source", "verdict", "rating"})
    return fields | {
        "on": correction.grader or correction.scope,
        "why": clipper.text(correction.why),
        "at": timestamp(correction.at),
    }
