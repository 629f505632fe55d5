"""How a turn of Claude Code ended: with an answer, with an incomplete one, or with a fault and whose it is."""

import re
from dataclasses import dataclass
from http import HTTPStatus

from evalwright.core.calls.model_calls import Incomplete
from evalwright.core.text import clip
from evalwright.core.transcript import Fault, FaultKind
from evalwright.formats.fields import Json, text, tokens
from evalwright.formats.replies.endings import incomplete_for
from evalwright.formats.replies.reader import read_reply

_FAULTS_BY_SUBTYPE: dict[str, FaultKind] = {
    "error_max_turns": "step_limit",
    "error_max_budget_usd": "budget",
    "error_max_structured_output_retries": "malformed",
}
_LIMIT_REASONS = ("prompt_too_long", "blocking_limit", "rapid_refill_breaker")
_LIMIT_ERRORS = ("max_output_tokens", "request_too_large")
# Older versions of Claude Code name the cause only in the result's text.
_LIMIT_TEXT = re.compile(r"^Prompt is too long|exceeded the \d+ output token maximum|reached its context window limit")
_REFUSAL_TEXT = "appears to violate our Usage Policy"


@dataclass(frozen=True, slots=True)
class Ending:
    """What a result event says of its turn."""

    output: str = ""
    incomplete: Incomplete | None = None
    fault: Fault | None = None


def read_result(result: Json) -> Ending:
    if not result.get("is_error"):
        return Ending(text(result, "result") or "", incomplete_for(text(result, "stop_reason")))
    subtype = str(result.get("subtype"))
    message = _error_message(result) or subtype
    if _hit_token_limit(result, message):
        return _faulty("context_limit", message)
    if subtype != "success":
        return _faulty(_FAULTS_BY_SUBTYPE.get(subtype, "crash"), message)
    # An error of the API has the subtype "success". So does a refusal, whose text is Claude Code's and no answer.
    if result.get("stop_reason") == "refusal" or _REFUSAL_TEXT in message:
        return Ending(incomplete="refused")
    reply = read_reply(message, status=tokens(result, "api_error_status") or HTTPStatus.INTERNAL_SERVER_ERROR)
    if reply.fault is None:
        return Ending(incomplete=reply.call.incomplete)
    return _faulty(reply.fault.kind, message)


def _error_message(result: Json) -> str:
    errors = result.get("errors")
    listed = "; ".join(map(str, errors)) if isinstance(errors, list) else ""
    return text(result, "result") or listed


def _hit_token_limit(result: Json, message: str) -> bool:
    if result.get("terminal_reason") in _LIMIT_REASONS or result.get("api_error") in _LIMIT_ERRORS:
        return True
    return _LIMIT_TEXT.search(message) is not None


def _faulty(kind: FaultKind, message: str) -> Ending:
    return Ending(fault=Fault(kind=kind, message=clip(message, 500)))
