"""The outermost step of an app in a trace, whose input and output are the question and the answer."""

from dataclasses import replace
from typing import Any

from evalwright.formats.fields import Json, parsed
from evalwright.formats.logs.app_messages import answer_in, as_messages, question_in, whole_message
from evalwright.formats.logs.traces.attributes import APP_INPUT, APP_OUTPUT
from evalwright.formats.logs.traces.genai_spans import GenAiSpan
from evalwright.formats.logs.traces.spans import Trace


def genai_steps(trace: Trace) -> list[GenAiSpan]:
    """A trace's spans. If one step of the app surrounds the others, what it was given and returned are its messages."""
    steps = [GenAiSpan.of(span, trace.logs.get(span.id, [])) for span in trace.spans.values()]
    if not any(APP_INPUT in step.attributes for step in steps):
        return steps
    outermost = [step for step in steps if step.operation and not _is_inside_another(step, trace)]
    if len(outermost) != 1 or APP_INPUT not in outermost[0].attributes:
        return steps
    is_alone = not any(step.has_messages for step in steps)
    return [_with_messages(step, is_alone=is_alone) if step is outermost[0] else step for step in steps]


def _is_inside_another(step: GenAiSpan, trace: Trace) -> bool:
    span = step.span
    # Spans that are their own parents are refused later.
    for _ in trace.spans:
        if span.parent not in trace.spans:
            return False
        span = trace.spans[span.parent]
        if "gen_ai.operation.name" in span.attributes:
            return True
    return True


def _with_messages(step: GenAiSpan, *, is_alone: bool) -> GenAiSpan:
    """The step with its messages. Where they are unclear, a model call says more, unless the step `is_alone`."""
    given = step.attributes[APP_INPUT]
    returned = step.attributes.get(APP_OUTPUT)
    question = question_in(given) or (whole_message("user", given) if is_alone else None)
    if question is None:
        return step
    messages = {"gen_ai.input.messages": question, "gen_ai.output.messages": _reply(returned, is_alone=is_alone)}
    return replace(step, attributes=step.attributes | messages)


def _reply(returned: Any, *, is_alone: bool) -> list[Json] | None:
    if is_alone and (message := as_messages([parsed(returned)])):
        # It may have tool calls, which no other span shows.
        return message
    answer = answer_in(returned)
    if answer is None and is_alone:
        answer = returned
    return None if answer is None else whole_message("assistant", answer)
