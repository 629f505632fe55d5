"""The samples of an Inspect log as trials. An epoch is a repetition."""

import functools
from collections.abc import Iterator
from typing import Any

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.errors import Refusal, located
from evalwright.core.jsontext import as_text
from evalwright.core.text import clip, quote
from evalwright.core.transcript import Fault
from evalwright.formats.fields import Json, amount, object_of, objects_of, text, tokens
from evalwright.formats.logs.exchanges import Exchange, LogEntry, exchange, set_grading
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.messages import FAILED, end_of_last, read_chat, sendable, to_chat
from evalwright.formats.logs.numbers import read_score
from evalwright.formats.logs.records import record_entry
from evalwright.formats.logs.results.inspect_files import samples_of
from evalwright.formats.replies.usage import read_call

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
"""Correct, partly correct, incorrect and no answer, as Inspect's accuracy counts them."""
_WORDS = {"yes": 1.0, "no": 0.0}
_ATTACHMENT = "attachment://"
_ERROR_CHARS = 500


def _is_whole_log(record: Json) -> bool:
    return "task" in object_of(record.get("eval")) and "plan" in record


def _recognises(log: LogFile) -> bool:
    return _is_whole_log(log.head[0].outer or log.first)


def _read(log: LogFile) -> Iterator[LogEntry]:
    for record in log.records:
        for sample in samples_of(record.fields) if _is_whole_log(record.fields) else [record]:
            yield record_entry(sample, functools.partial(_exchange, log, sample.fields, sample.outer or {}))


def _exchange(log: LogFile, sample: Json, header: Json) -> Exchange:
    if not {"id", "input", "messages"} <= sample.keys():
        raise Refusal("is not an Inspect sample, which has id, input and messages")
    attachments = object_of(sample.get("attachments"))
    question = _chat(sample["input"], attachments)
    messages = _chat(sample["messages"], attachments) or question
    prompt_length = _prompt_length(messages, question)
    output = object_of(sample.get("output"))
    choice = next(iter(objects_of(output.get("choices"))), {})
    result = exchange(messages[:prompt_length], read_chat(messages[prompt_length:]), [], choice.get("stop_reason"))
    transcript = result.transcript
    assert transcript is not None
    # This is what Inspect's scorers read. An agent's submit tool sets it, and it is then in no message.
    if completion := text(output, "completion"):
        transcript.output = _resolved(completion, attachments)
    transcript.model = text(output, "model")
    result.asked_model = text(object_of(header.get("eval")), "model")
    result.bills = _model_calls(sample)
    transcript.model_calls = list(result.bills)
    seconds = amount(sample, "working_time", "total_time")
    transcript.latency_ms = None if seconds is None else round(seconds * 1000, 3)
    result.fields = _test_fields(sample, header, question)
    _add_scores(result, sample, header)
    error = text(object_of(sample.get("error")), "message")
    if error and not sample.get("scores"):
        transcript.fault = Fault(kind="setup", message=clip(error, _ERROR_CHARS))
    result.fields |= log.picked(sample)
    return result


def _test_fields(sample: Json, header: Json, question: list[Json]) -> Json:
    """The sample as its data set has it, without what the solver made of it, so that logs of one task pair up."""
    target = sample.get("target")
    fields = {
        "name": as_text(sample["id"]),
        "name_prefix": text(object_of(header.get("eval")), "task"),
        "expected": (target[0] if isinstance(target, list) and len(target) == 1 else target) or None,
        "choices": sample.get("choices") or None,
        "repetition": (tokens(sample, "epoch") or 1) - 1,
    }
    is_text = isinstance(sample["input"], str)
    return fields | ({"input": question[0]["content"]} if is_text else {"messages": sendable(question)})


def _prompt_length(messages: list[Json], question: list[Json]) -> int:
    """How many of the messages the model was given. The question's own answers, such as examples, are among them."""
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    given = sum(message["role"] == "assistant" for message in question)
    first_own = replies[given] if given < len(replies) else len(messages)
    return end_of_last(messages[:first_own], "user") or first_own


def _chat(messages: Any, attachments: Json) -> list[Json]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    with located("messages"):
        return to_chat([_message(message) for message in objects_of(_resolved(messages, attachments))])


def _message(message: Json) -> Json:
    calls = [
        {"id": call.get("id"), "name": call.get("function"), "arguments": call.get("arguments")}
        for call in objects_of(message.get("tool_calls"))
    ]
    converted = message | {"tool_calls": calls}
    if isinstance(message.get("content"), list):
        converted["content"] = [_block(block) for block in objects_of(message["content"])]
    if error := object_of(message.get("error")):
        converted |= {FAILED: True, "content": converted.get("content") or error.get("message")}
    return converted


def _block(block: Json) -> Json:
    if block.get("type") == "image":
        return {"type": "image_url", "image_url": {"url": block.get("image")}}
    if block.get("type") == "reasoning":
        return {"type": "reasoning", "text": block.get("summary" if block.get("redacted") else "reasoning")}
    return block


def _resolved(value: Any, attachments: Json) -> Any:
    """A value with the long texts and images that Inspect keeps apart put back."""
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


def _model_calls(sample: Json) -> list[ModelCall]:
    """The solver's calls. The sample's own totals also have its scorers', so they serve only if it has no events."""
    outputs = [object_of(event.get("output")) for event in _solver_events(sample) if event.get("event") == "model"]
    calls = [_call(text(output, "model"), output["usage"]) for output in outputs if object_of(output.get("usage"))]
    if outputs:
        return calls or [ModelCall()]
    totals = [_call(model, object_of(usage)) for model, usage in object_of(sample.get("model_usage")).items()]
    return [call.model_copy(update={"is_total": True}) for call in totals] or [ModelCall()]


def _solver_events(sample: Json) -> Iterator[Json]:
    """The events that are not a scorer's. Older logs have steps in place of spans, and score only at the end."""
    scoring_spans: set[str] = set()
    for event in objects_of(sample.get("events")):
        is_scorer = event.get("type") in ("scorers", "scorer")
        if event.get("event") == "step" and is_scorer:
            return
        if event.get("event") == "span_begin" and (is_scorer or text(event, "parent_id") in scoring_spans):
            scoring_spans.add(str(event.get("id")))
        elif text(event, "span_id") not in scoring_spans:
            yield event


def _call(model: str | None, usage: Json) -> ModelCall:
    fresh = tokens(usage, "input_tokens") or 0
    read = tokens(usage, "input_tokens_cache_read") or 0
    written = tokens(usage, "input_tokens_cache_write") or 0
    output = tokens(usage, "output_tokens") or 0
    # Older versions pass on OpenAI's count of the input, which has the cached tokens in it.
    has_cached = tokens(usage, "total_tokens") == fresh + output and fresh >= read + written
    counts = {
        "prompt_tokens": fresh if has_cached else fresh + read + written,
        "completion_tokens": output,
        "total_tokens": usage.get("total_tokens"),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "reasoning_tokens": usage.get("reasoning_tokens"),
        "cost": usage.get("total_cost"),
    }
    return read_call({"model": model, "usage": counts})


def _add_scores(result: Exchange, sample: Json, header: Json) -> None:
    """Keep every value as a score. The verdict is that of the first scorer that says right or wrong."""
    scores: dict[str, float] = {}
    reason = None
    for scorer, score in object_of(sample.get("scores")).items():
        value = object_of(score).get("value")
        parts = {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        numbers = {name: _number(part, name) for name, part in parts.items()}
        scores |= {name: number for name, number in numbers.items() if number is not None}
        if any(numbers[name] is None and part is not None for name, part in parts.items()):
            result.notes.append(f"the score {quote(scorer)} is not a number, and was left out")
        is_verdict = isinstance(value, bool) or str(value) in _GRADES or scorer in _accuracy_scorers(header)
        if is_verdict and scorer in scores and "passed" not in result.fields:
            result.fields["passed"] = scores[scorer] >= 1
            reason = text(score, "explanation")
            if 0 < scores[scorer] < 1:
                result.notes.append(f"{quote(scorer)} gave partial credit, which fails but counts in its score")
    set_grading(result, scores if sample.get("scores") else None, reason)


def _number(value: Any, name: str) -> float | None:
    if isinstance(value, str) and value in _GRADES:
        return _GRADES[value]
    return _WORDS[value.lower()] if str(value).lower() in _WORDS else read_score(value, name)


def _accuracy_scorers(header: Json) -> list[Any]:
    summaries = objects_of(object_of(header.get("results")).get("scores"))
    return [summary.get("name") for summary in summaries if "accuracy" in object_of(summary.get("metrics"))]


FORMAT = LogFormat("inspect", "Inspect's log", _recognises, _read)
