"""Joining the traces of one tool loop. Without a span around the loop, each of its model calls is a trace."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.core.messages import text_of
from evalwright.formats.fields import Json
from evalwright.formats.logs.messages import end_of_last
from evalwright.formats.logs.traces.genai_spans import GenAiSpan
from evalwright.formats.logs.traces.spans import Trace


class _Links(NamedTuple):
    """The keys by which a trace is matched with the ones before and after it."""

    continues: str | None = None
    """That of the calls whose results its first request ends with."""
    awaits: tuple[str, ...] = ()
    """Those under which a later request may answer the calls of its last reply."""


def join_tool_loops(traces: list[Trace]) -> list[Trace]:
    """The traces, with each that sends the results of another's tool calls made a part of that one."""
    waiting: dict[str, list[tuple[Trace, tuple[str, ...]]]] = {}
    joined: set[str] = set()
    for trace in sorted(traces, key=_start_ns):
        links = _links(trace)
        loop = trace
        if links.continues and waiting.get(links.continues):
            loop, keys = entry = waiting[links.continues][-1]
            for key in keys:
                waiting[key] = [other for other in waiting[key] if other is not entry]
            _merge(loop, trace)
            joined.add(trace.id)
        entry = (loop, links.awaits)
        for key in links.awaits:
            waiting.setdefault(key, []).append(entry)
    return [trace for trace in traces if trace.id not in joined]


def _start_ns(trace: Trace) -> int:
    return min((span.start_ns for span in trace.spans.values()), default=0)


def _links(trace: Trace) -> _Links:
    steps = [GenAiSpan.of(span, trace.logs.get(span.id, [])) for span in trace.spans.values()]
    calls = sorted((step for step in steps if step.has_messages), key=lambda step: step.span.start_ns)
    # Messages that cannot be read are refused later, if their trace is taken.
    with suppress(Refusal):
        if calls and not any(step.is_agent for step in calls):
            return _Links(_continued(calls[0].inputs()), _awaited(calls[-1]))
    return _Links()


def _continued(sent: list[Json]) -> str | None:
    if not sent or sent[-1]["role"] != "tool":
        return None
    reply_end = end_of_last(sent, "assistant")
    if reply_end:
        return _key(_call_names(sent[reply_end - 1]), sent[: reply_end - 1])
    # The provider has the earlier messages, as with previous_response_id.
    return _key([str(message.get("tool_call_id")) for message in sent if message["role"] == "tool"], [])


def _awaited(last_call: GenAiSpan) -> tuple[str, ...]:
    output, _ = last_call.output()
    names = _call_names(output[-1]) if output else []
    return tuple({_key(names, last_call.inputs()), _key(names, [])}) if names else ()


def _call_names(reply: Json) -> list[str]:
    """The id of each of a reply's calls, or else its tool."""
    return [call.get("id") or call["function"]["name"] for call in reply.get("tool_calls") or ()]


def _key(call_names: list[str], history: list[Json]) -> str:
    """A hash of some calls and of the questions that led to them, since ids alone may repeat."""
    questions = [text_of(message["content"]) for message in history if message["role"] == "user"]
    return digest([sorted(call_names), questions])


def _merge(loop: Trace, later: Trace) -> None:
    """Add a later trace's spans to a loop's. Their ids are only unique within their own trace."""
    for span in later.spans.values():
        loop.add(replace(span, id=f"{later.id}/{span.id}", parent=f"{later.id}/{span.parent}"))
    loop.logs |= {f"{later.id}/{span_id}": events for span_id, events in later.logs.items()}
    for name, values in later.scores.items():
        loop.scores.setdefault(name, []).extend(values)
