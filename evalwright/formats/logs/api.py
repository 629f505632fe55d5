"""Logs of model APIs: lists of messages, and requests with their responses."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.errors import Refusal, located
from evalwright.core.text import quote
from evalwright.core.transcript import Fault
from evalwright.formats.fields import Json, amount, objects_of, parsed, text
from evalwright.formats.logs import batches
from evalwright.formats.logs.exchanges import Exchange, exchange, set_incomplete
from evalwright.formats.logs.logged_replies import LoggedReply, is_output_item, is_response, unwrap
from evalwright.formats.logs.messages import end_of_last, read_chat, unknown_types
from evalwright.formats.logs.requests import ModelRequest, is_request, read_request, request_items
from evalwright.formats.replies.usage import read_call

REMEMBERED_RESPONSES = 2_000
_REQUEST_KEYS = ("request", "request_body", "body")
_RESPONSE_KEYS = ("response", "response_body", "completion")
_COST_KEYS = ("cost", "response_cost")
_BODY_KEYS = (
    "messages",
    "input",
    "items",
    "system",
    "instructions",
    "tools",
    "functions",
    "model",
    "previous_response_id",
    "output",
    "choices",
    "usage",
    "error",
    "status",
    "object",
    "incomplete_details",
    "contents",
    "systemInstruction",
    "candidates",
    "usageMetadata",
)
READ_KEYS = frozenset(_REQUEST_KEYS + _RESPONSE_KEYS + _COST_KEYS + _BODY_KEYS)
"""The keys of a record that this module reads. The others are left to the mapper."""


@dataclass(frozen=True, slots=True)
class _Turn:
    """A stored response, which later requests name in place of repeating it."""

    earlier: "_Turn | None"
    items: list[object]
    is_complete: bool
    """Whether every turn before it is in the file."""


class ApiLog:
    """Recognises the records of one file. It must see all of them in order, since one may continue another."""

    def __init__(self) -> None:
        self._turns: dict[str, _Turn] = {}

    def recognise(self, record: Json) -> Callable[[], Exchange] | None:
        """A function that reads the record, if it is from such a log."""
        record = batches.as_call(record)
        request = _find_request(record) or record
        logged = _find_reply(record, has_own_request=request is not record)
        response = logged.body if logged else None
        if logged and is_request(request):
            earlier = self._earlier_turn(request)
            self._remember(request, logged.body, earlier)
            return functools.partial(_read_call, record, request, logged, earlier=earlier)
        is_plain_record = record.get("transcript") is not None or ("output" in record and response is not record)
        if is_plain_record:
            return None
        if isinstance(record.get("response"), str) and (request is not record or "messages" in record):
            reply = LoggedReply({"role": "assistant", "content": record["response"]})
            return functools.partial(_read_call, record, request, reply, earlier=None)
        if response is not None and not response.get("error") and "input" not in record:
            return functools.partial(_refuse, "a response without its request. Log both, as {request, response}.")
        if request is not record:
            return functools.partial(_refuse, "a request without a response that can be read, or an error.")
        items = parsed(record.get("messages", record.get("items")))
        if "tool_calls" not in record and _is_answered(items):
            return functools.partial(_read_conversation, record, items)
        return None

    def _earlier_turn(self, request: Json) -> _Turn | None:
        """The turn that a request continues. It is empty and incomplete if only the provider has it."""
        previous_id = text(request, "previous_response_id")
        if previous_id in self._turns:
            return self._turns[previous_id]
        if previous_id or request.get("conversation"):
            return _Turn(earlier=None, items=[], is_complete=False)
        return None

    def _remember(self, request: Json, response: Json, earlier: _Turn | None) -> None:
        response_id = text(response, "id")
        output = response.get("output")
        if not response_id or not isinstance(output, list):
            return
        items = request_items(request) + output
        self._turns[response_id] = _Turn(earlier, items, is_complete=earlier is None or earlier.is_complete)
        if len(self._turns) > REMEMBERED_RESPONSES:
            oldest = next(iter(self._turns))
            del self._turns[oldest]


def _find_request(record: Json) -> Json | None:
    bodies = (unwrap(record.get(key)) for key in _REQUEST_KEYS)
    return next(filter(is_request, bodies), None)


def _find_reply(record: Json, *, has_own_request: bool) -> LoggedReply | None:
    """The response under one of the record's keys, or the record itself if the response's fields are at its top."""
    for key in _RESPONSE_KEYS:
        if logged := LoggedReply.of(record.get(key)):
            return logged
    if isinstance(record.get("output"), str):
        # Beside our own output field, error is only another column.
        return None
    is_at_top = bool(record.get("error")) if has_own_request else is_response(record)
    return LoggedReply(record) if is_at_top else None


def _is_answered(items: object) -> bool:
    """Whether messages hold an answer to the user. If they end with the user's, they may be only a prompt."""
    messages = objects_of(items)
    roles = [item.get("role", "assistant" if is_output_item(item) else None) for item in messages]
    if "user" not in roles:
        return False
    return "assistant" in roles[roles.index("user") :] and not _is_users_turn(messages[-1])


def _is_users_turn(message: Json) -> bool:
    """Whether the user wrote a message. Anthropic also puts tool results under that role."""
    blocks = objects_of(message.get("content"))
    return message.get("role") == "user" and all(block.get("type") != "tool_result" for block in blocks)


def _refuse(what: str) -> Exchange:
    raise Refusal(f"has {what}")


def _read_conversation(record: Json, items: object) -> Exchange:
    """The exchange of a list of messages. Its last answered turn is the one that is graded."""
    with located("messages"):
        request = read_request(record | {"messages": items})
        messages = request.messages
        last_answer = max(end_of_last(messages, "assistant") - 1, 0)
        prompt_length = end_of_last(messages[:last_answer], "user")
        if not prompt_length:
            raise Refusal("has no user message before an answer")
        result = exchange(messages[:prompt_length], read_chat(messages[prompt_length:]), request.tools)
    call = ModelCall()
    _add_call(result, call, record, request, is_charged=True)
    if call.tokens.prompt is None and call.cost_usd is None:
        # The messages alone do not say what calls there were. Their cost is unknown.
        assert result.transcript is not None
        result.transcript.model_calls = []
    result.notes += notes_on_skipped(request.skipped)
    return result


def _read_call(record: Json, body: Json, logged: LoggedReply, *, earlier: _Turn | None) -> Exchange:
    """The exchange of one request and its response."""
    with located("request"):
        request = read_request(body, earlier_items=_history(earlier))
        if not request.messages:
            raise Refusal("has no messages")
    with located("response"):
        reply, answer = logged.read(after_tool_results=request.ends_with_tool_results)
    with located("request"):
        result = exchange(request.messages, answer, request.tools)
    assert result.transcript is not None
    set_incomplete(result.transcript, reply.call.incomplete)
    if reply.fault:
        result.transcript.fault = Fault(kind=reply.fault.kind, message=reply.fault.message)
    _add_call(result, reply.call, record, request, is_charged=reply.is_charged)
    result.notes += notes_on_skipped(request.skipped + unknown_types(logged.body.get("output")))
    if len(objects_of(logged.body.get("choices") or logged.body.get("candidates"))) > 1:
        result.notes.append("only the first of several choices is graded")
    if earlier and not earlier.is_complete:
        result.notes.append(
            "the earlier turns are stored at the provider and are not in the file, so the test lacks them"
        )
    return result


def _history(turn: _Turn | None) -> list[object]:
    items: list[object] = []
    while turn:
        items = turn.items + items
        turn = turn.earlier
    return items


def notes_on_skipped(kinds: list[str]) -> list[str]:
    return [f"an item of the unknown type {quote(kind)} was left out" for kind in dict.fromkeys(kinds)]


def _add_call(result: Exchange, call: ModelCall, record: Json, request: ModelRequest, *, is_charged: bool) -> None:
    """Put a call on record, with what the log says of it beside the response."""
    assert result.transcript is not None
    beside = read_call(record)
    if call.tokens.prompt is None and call.tokens.completion is None:
        call.tokens = beside.tokens
    stated_cost = amount(record, *_COST_KEYS) if beside.cost_usd is None else beside.cost_usd
    if call.cost_usd is None and stated_cost is not None:
        call.cost_usd = stated_cost
        call.cost_source = "billed"
    if batches.is_batch(record):
        call.service_tier = "batch"
    call.model = call.model or request.model or beside.model
    result.asked_model = request.model
    result.transcript.model = call.model
    result.transcript.model_calls = [call]
    if is_charged or call.tokens.prompt or call.cost_usd:
        result.bills = [call]
