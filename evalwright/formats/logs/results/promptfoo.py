"""The results that `promptfoo eval --output` writes, as JSON or JSON Lines. Each prompt and provider is a variant."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text, digest
from evalwright.core.messages import Message
from evalwright.core.text import clip
from evalwright.core.transcript import Fault
from evalwright.formats.fields import Json, amount, object_of, objects_of, parsed, text
from evalwright.formats.logs.app_messages import as_messages, whole_message
from evalwright.formats.logs.exchanges import Exchange, LogEntry, exchange, set_grading
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.logs.messages import to_chat
from evalwright.formats.logs.numbers import read_scores
from evalwright.formats.logs.records import record_entry
from evalwright.formats.mapping import name_from_input
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.replies.usage import read_call

_PROVIDER_ERROR = 2
"""The `failureReason` of a result that has no output to check."""
_ERROR_CHARS = 500
_HASH_CHARS = 6


class _Column(NamedTuple):
    """One prompt with one provider."""

    position: int
    provider: str
    prompt: str


def _is_result(record: Json) -> bool:
    return "success" in record and "raw" in object_of(record.get("prompt"))


def _results_in(document: Json) -> list[Json]:
    return objects_of(object_of(document.get("results")).get("results"))


def _recognises(log: LogFile) -> bool:
    return _is_result(log.first) or any(map(_is_result, _results_in(log.first)))


def _read(log: LogFile) -> Iterator[LogEntry]:
    records: list[SourceRecord] = []
    for record in log.records:
        results = enumerate(_results_in(record.fields), 1)
        records += [SourceRecord(f"result {number}", result) for number, result in results] or [record]
    # Results are written as they end. Variants should be in the order of the config.
    records.sort(key=lambda record: _column(record.fields).position)
    variants = _variant_names(list(dict.fromkeys(_column(record.fields) for record in records)))
    checks: dict[str, set[str]] = {}
    for record in records:
        checks.setdefault(_name(record.fields), set()).add(_test_hash(record.fields))
    for record in records:
        name = _name(record.fields)
        if len(checks[name]) > 1:
            name += f"-{_test_hash(record.fields)[:_HASH_CHARS]}"
        read = functools.partial(_exchange, log, record.fields, name=name, variant=variants[_column(record.fields)])
        yield record_entry(record, read)


def _column(result: Json) -> _Column:
    provider = text(object_of(result.get("provider")), "label", "id") or ""
    prompt = text(object_of(result.get("prompt")), "label") or ""
    return _Column(int(amount(result, "promptIdx") or 0), provider, prompt)


def _variant_names(columns: list[_Column]) -> dict[_Column, str | None]:
    """Each column's name, made of what tells it from the others. A lone column needs none."""
    providers = {column.provider for column in columns}
    prompts = list(dict.fromkeys(column.prompt for column in columns))
    names: dict[_Column, str | None] = {}
    for column in columns:
        parts = [column.provider] if len(providers) > 1 else []
        if len(prompts) > 1:
            parts.append(f"prompt-{prompts.index(column.prompt) + 1}")
        if sum(other[1:] == column[1:] for other in columns) > 1:
            parts.append(f"column-{column.position + 1}")
        names[column] = ",".join(parts) or None
    return names


def _question(result: Json) -> Json:
    """A result's test. It is the variables and not the prompt, so that the variants share it."""
    test = object_of(result.get("testCase"))
    variables = object_of(test.get("vars")) or object_of(result.get("vars"))
    prompt = object_of(result.get("prompt"))
    return {"vars": variables} if variables else {"input": text(prompt, "raw") or ""}


def _name(result: Json) -> str:
    question = _question(result)
    return text(object_of(result.get("testCase")), "description") or name_from_input(question, question.get("input"))


def _test_hash(result: Json) -> str:
    return digest([_question(result), object_of(result.get("testCase")).get("assert")])


def _exchange(log: LogFile, record: Json, *, name: str, variant: str | None) -> Exchange:
    if not _is_result(record):
        raise Refusal("is not a promptfoo result, which has success and prompt.raw")
    response = object_of(record.get("response"))
    raw_prompt = record["prompt"]["raw"]
    prompt = to_chat(as_messages(parsed(raw_prompt)) or whole_message("user", raw_prompt))
    output = response.get("output")
    answer = [] if output is None else [Message(role="assistant", content=as_text(output))]
    result = exchange(prompt, answer, [], response.get("finishReason"))
    transcript = result.transcript
    assert transcript is not None
    transcript.reports_tools = False
    transcript.latency_ms = amount(record, "latencyMs")
    result.fields = _question(record) | {"name": name}
    result.variant = variant
    grading = object_of(record.get("gradingResult"))
    error = text(record, "error") or text(response, "error")
    if error and (record.get("failureReason") == _PROVIDER_ERROR or (output is None and not grading)):
        transcript.fault = Fault(kind="provider", message=clip(error, _ERROR_CHARS))
    else:
        result.fields["passed"] = record["success"]
        scores = read_scores({"score": record.get("score")} | object_of(record.get("namedScores")))
        set_grading(result, scores or None, None if record["success"] else text(grading, "reason"))
        result.bills = [_call(record, response)]
        transcript.model_calls = list(result.bills)
    result.fields |= log.picked(record)
    return result


def _call(record: Json, response: Json) -> ModelCall:
    """The provider's call. The result's own `tokenUsage` may also have what its judges used."""
    usage = object_of(response.get("tokenUsage"))
    details = object_of(usage.get("completionDetails"))
    # The result's cost is 0 where the provider gave none, so only the response's can be 0.
    cost = response.get("cost", record.get("cost") or None)
    counts = {
        "prompt_tokens": usage.get("prompt"),
        "completion_tokens": usage.get("completion"),
        "reasoning_tokens": details.get("reasoning"),
        "cache_read_input_tokens": details.get("cacheReadInputTokens"),
        "cache_creation_input_tokens": details.get("cacheCreationInputTokens"),
        # An answer from promptfoo's cache says nothing of what the call costs.
        "cost": (cost or None) if response.get("cached") else cost,
    }
    return read_call({"usage": counts})


FORMAT = LogFormat("promptfoo", "promptfoo's results", _recognises, _read)
