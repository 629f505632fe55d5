"""Putting an assistant's turn together from the parts that each API's reader finds."""

from collections.abc import Iterable
from typing import Any

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.core.messages import THINK_TAG_END, Message, ends_in_reasoning, read_calls, split_reasoning
from evalwright.formats.fields import Json, object_of, parsed
from evalwright.formats.replies.endings import incomplete_for
from evalwright.formats.replies.reply import ModelReply, ReplyFault


def function_call(call_id: Any, name: Any, arguments: Any) -> Json:
    """A tool call, as Chat Completions writes it."""
    function = {"name": name, "arguments": as_text({} if arguments is None else arguments)}
    return {"id": call_id, "type": "function", "function": function}


def assemble(
    call: ModelCall, *, content: str | list[Any] | None, thoughts: Iterable[str | None], calls: Any, state: Json
) -> ModelReply:
    """The reply with this content, reasoning and tool calls. `state` is what else the provider wants back."""
    send_back = {"role": "assistant", "content": content}
    if calls or state:
        send_back |= {key: value for key, value in {"tool_calls": calls, **state}.items() if value}
    inline_reasoning = ""
    if isinstance(content, str) and THINK_TAG_END in content:
        if ends_in_reasoning(content) and not calls:
            # Some servers report a normal stop for this.
            call.incomplete = call.incomplete or incomplete_for(call.finish_reason) or "cut"
        content, inline_reasoning = split_reasoning(content)
    reasoning = "\n\n".join(filter(None, [*thoughts, inline_reasoning]))
    reply = ModelReply(call, Message(role="assistant", content=content, reasoning=reasoning), send_back)
    try:
        reply.message.tool_calls = read_calls(calls) if calls else None
    except Refusal as refusal:
        reply.fault = ReplyFault("malformed", f"the model's reply was malformed: {refusal}")
    if reply.message.tool_calls:
        send_back["tool_calls"] = [_with_valid_arguments(raw) for raw in calls]
    return reply


def _with_valid_arguments(call: Json) -> Json:
    """A tool call as it is sent back, with no arguments if they are not a JSON object.

    Many servers answer 400 to a history with such a call, which would turn the model's mistake into an error. The
    call's result still quotes what the model wrote.
    """
    function = object_of(call.get("function"))
    if not function or isinstance(parsed(function.get("arguments")), dict):
        return call
    return call | {"function": function | {"arguments": "{}"}}
