"""Runs and tests in MLflow's terms, as plain JSON. `send_main` sends them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalwright.core.cases import FIXTURE_FIELDS
from evalwright.core.corrections import Correction
from evalwright.core.jsontext import as_text, digest, is_number
from evalwright.core.messages import Message, ToolCall
from evalwright.core.scores import CORRECTION, Outcome, Score
from evalwright.core.text import clip
from evalwright.core.transcript import Transcript

_PARAM_CHARS = 5_900
_KEY_CHARS = 200
_KEY_PART_CHARS = 60
_KEY_PART_ROOM = 70
"""What one more part of a key may take, with its dot and its hash."""
_CODE_SOURCE = ("CODE", "evalwright")
_INPUT_FIELDS = ("input", "messages", "choices", "vars", *FIXTURE_FIELDS)

Json = dict[str, Any]


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested maps under dotted keys. What would make a key too long stays nested."""
    if not isinstance(value, dict):
        yield key, value
        return
    for name, item in value.items():
        # MLflow's keys are paths with few signs allowed. The hash keeps two reworded names apart.
        part = re.sub(r"[^\w\- ]", "_", name, flags=re.ASCII)[:_KEY_PART_CHARS]
        if part != name:
            part = f"{part}-{digest(name)[:4]}"
        if len(key) > _KEY_CHARS - _KEY_PART_ROOM:
            yield key, value
            return
        yield from _flattened(item, f"{key}.{part}" if key else part)


def params(values: Json) -> dict[str, str]:
    """Nested values as a run's parameters, which are flat text."""
    return {key: clip(as_text(value), _PARAM_CHARS) for key, value in _flattened(values)}


def metrics(summary: Json) -> dict[str, float]:
    """The numbers of a summary. What is unknown is left out."""
    leaves = list(_flattened(_with_named_ends(summary) | {"scores": None}))
    for name, score in summary.get("scores", {}).items():
        # Nesting keeps the dot of GRADER.NAME, which `_flattened` would replace inside one part of a key.
        nested = _with_named_ends(score)
        for part in reversed(name.split(".", 1)):
            nested = {part: nested}
        leaves += _flattened(nested, "scores")
    return {key: float(value) for key, value in leaves if is_number(value)}


def _with_named_ends(estimate: Json) -> Json:
    return estimate | {"interval": dict(zip(("low", "high"), estimate.get("interval") or (), strict=False))}


def root_span(name: str, transcript: Transcript) -> Json:
    """A transcript as a tree of spans. A subagent's messages go under the call that started it."""
    threads: dict[str | None, list[Message]] = defaultdict(list)
    for message in transcript.own_messages:
        threads[message.subagent].append(message)
    children = _spans(threads.pop(None, []), threads)
    while threads:
        # A log may hold a subagent's messages without the call that started it.
        subagent = next(iter(threads))
        spans = _spans(threads.pop(subagent), threads)
        children.append(_span("subagent", "AGENT", inputs={"id": subagent}, outputs=None, children=spans))
    prompt = [message.model_dump(exclude_defaults=True) for message in transcript.messages[: transcript.prompt_length]]
    fault = transcript.fault
    return _span(
        name,
        "AGENT",
        inputs={"messages": prompt},
        outputs=None if transcript.verdict_only else transcript.output,
        error=f"{fault.kind}: {fault.message}" if fault else None,
        attributes=_root_attributes(transcript),
        duration_ns=int((transcript.latency_ms or 0) * 1e6),
        children=children,
    )


def _root_attributes(transcript: Transcript) -> Json:
    usage = transcript.usage
    tokens = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
    }
    attributes = {
        "mlflow.chat.tokenUsage": None if usage.total_tokens is None else tokens,
        "evalwright.model": transcript.model,
        "evalwright.cost_usd": usage.cost_usd,
        "evalwright.latency_ms": transcript.latency_ms,
        "evalwright.end_state": transcript.end_state.view() if transcript.end_state else None,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _span(name: str, kind: str, *, inputs: Any, outputs: Any, **more: Any) -> Json:
    return {"name": name, "type": kind, "inputs": inputs, "outputs": outputs, **more}


def _spans(messages: list[Message], threads: dict[str | None, list[Message]]) -> list[Json]:
    """A span for each message and each call. The subagents that these started are taken out of `threads`."""
    spans = []
    for message in messages:
        step = {"attributes": {"evalwright.step": message.part}} if message.part else {}
        if message.content:
            kind = "CHAT_MODEL" if message.role == "assistant" else "UNKNOWN"
            spans.append(_span(message.role, kind, inputs=None, outputs=message.content) | step)
        for call in message.tool_calls or ():
            spans.append(_call_span(call, threads) | step)
    return spans


def _call_span(call: ToolCall, threads: dict[str | None, list[Message]]) -> Json:
    subagent_messages = threads.pop(call.id, [])
    error = None
    if call.error:
        error = clip(as_text(call.output), 500) or "the call failed"
    return _span(
        call.tool,
        "AGENT" if subagent_messages else "TOOL",
        inputs=call.arguments,
        outputs=call.output,
        error=error,
        children=_spans(subagent_messages, threads),
    )


def feedback(
    outcome: Outcome,
    reason: str,
    scores: list[Score],
    corrections: list[Correction],
    values: Mapping[str, float] | None = None,
) -> list[Json]:
    """The outcome, each grader's own verdict, the corrections that stand, and the `values` of scores by name."""
    items = [_feedback("passed", outcome, reason)] if outcome in ("passed", "failed", "errored") else []
    items += [_score_feedback(score) for score in scores if score.grader.partition(":")[0] != CORRECTION]
    items += [_correction_feedback(correction) for correction in corrections]
    items += [_value_feedback(name, value) for name, value in (values or {}).items()]
    # The digest lets a later export see which feedback is already there.
    return [item | {"metadata": item["metadata"] | {"evalwright.digest": digest(item)}} for item in items]


def _score_feedback(score: Score) -> Json:
    source = ("LLM_JUDGE", score.votes[0].model) if score.votes else _CODE_SOURCE
    return _feedback(f"grader:{score.grader}", score.outcome, score.reason, source=source, score=score.score)


def _value_feedback(score: str, value: float) -> Json:
    return _feedback(f"score:{score}", verdict="", why="") | {"value": value}


def _correction_feedback(correction: Correction) -> Json:
    subject = {"trial": None, "grader": correction.grader}.get(correction.scope, correction.scope)
    return _feedback(
        f"{CORRECTION}:{subject}" if subject else CORRECTION,
        "passed" if correction.verdict == "pass" else "failed",
        correction.why,
        source=("HUMAN" if correction.source == "human" else "LLM_JUDGE", correction.by),
        group=correction.group,
        rating=correction.rating,
        should_say=correction.should_say,
        should_call=correction.should_call or None,
        must_not_call=correction.must_not_call or None,
        item=correction.item.model_dump(exclude_none=True) if correction.item else None,
    )


def _feedback(name: str, verdict: str, why: str, *, source: tuple[str, str] = _CODE_SOURCE, **metadata: Any) -> Json:
    return {
        "name": name.replace(".", "_")[:_KEY_CHARS],
        "value": None if verdict == "errored" else verdict == "passed",
        "why": why,
        "source": source,
        "metadata": {key: as_text(value) for key, value in metadata.items() if value is not None},
    }


def dataset(tests: Sequence[tuple[str, Json]]) -> tuple[list[Json], list[str]]:
    """Records for labelled test specs, and the labels of those whose inputs needed telling apart."""
    all_inputs = [{key: spec[key] for key in _INPUT_FIELDS if key in spec} for _, spec in tests]
    uses = Counter(map(digest, all_inputs))
    records = []
    ambiguous = []
    for (label, spec), inputs in zip(tests, all_inputs, strict=True):
        # MLflow merges the records of a dataset that have the same inputs.
        if uses[digest(inputs)] > 1:
            ambiguous.append(label)
            inputs = inputs | {"test": label}
        records.append(_dataset_record(label, spec, inputs))
    return records, ambiguous


def _dataset_record(label: str, spec: Json, inputs: Json) -> Json:
    expected = {"expected_response": spec.get("expected"), "graders": spec.get("graders")}
    record = {"inputs": inputs, "expectations": {key: value for key, value in expected.items() if value is not None}}
    tags = {"test": label, "tags": ",".join(spec.get("tags", ())), "digest": digest([label, record])}
    return record | {"tags": {f"evalwright.{key}": value for key, value in tags.items() if value}}
