"""An OpenTelemetry GenAI trace as one trial: its first prompt, all that followed, and each call's tokens once."""

import functools
import math
import statistics
from collections.abc import Iterator
from contextlib import suppress

from evalwright.core.calls.model_calls import Incomplete, ModelCall
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text, digest
from evalwright.core.messages import Message, ToolCall
from evalwright.core.notices import warn
from evalwright.core.text import clip, count, quote
from evalwright.core.transcript import Fault, Passage
from evalwright.formats.fields import Json, parsed, text
from evalwright.formats.logs.exchanges import Exchange, LogEntry, exchange, set_grading, set_incomplete
from evalwright.formats.logs.messages import end_of_last, read_chat, sendable
from evalwright.formats.logs.traces.app_steps import genai_steps
from evalwright.formats.logs.traces.genai_spans import GenAiSpan
from evalwright.formats.logs.traces.genai_tree import SpanTree
from evalwright.formats.logs.traces.spans import Trace
from evalwright.formats.logs.traces.tool_loops import join_tool_loops
from evalwright.formats.passages import read_context
from evalwright.formats.replies.endings import fault_for, incomplete_for
from evalwright.formats.replies.reader import read_reply

MAX_DEPTH = 200
CAPTURE_ADVICE = (
    "Instrumentations record messages only if you turn that on, "
    "as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
)
_FILE_ADVICE = f"{CAPTURE_ADVICE}; if they send them as logs, put those in the same file or folder."


def trace_entries(traces: list[Trace], *, growing: bool) -> Iterator[LogEntry]:
    """An entry for each trace that has messages. In a `growing` file, a trace that has not ended is left."""
    unfinished = 0
    without_messages = 0
    has_entries = False
    for trace in join_tool_loops(traces):
        steps = genai_steps(trace)
        if growing and not trace.ended:
            unfinished += 1
        elif any(step.has_messages for step in steps):
            has_entries = True
            where = f"{trace.where}: trace {clip(trace.id, 40)}"
            yield LogEntry(where, digest(["otlp", trace.id]), functools.partial(read_trace, trace, steps))
        elif any(map(is_genai, steps)):
            without_messages += 1
    if not has_entries and not growing:
        raise Refusal(f"no trace in it has GenAI messages. {_FILE_ADVICE}")
    if without_messages:
        left_out = count(without_messages, "GenAI trace")
        warn("traces_without_messages", f"Left out: {left_out} without messages. {_FILE_ADVICE}")
    if unfinished:
        left = count(unfinished, "trace")
        warn("unfinished_traces", f"Left for a later import: {left} whose root span is not written yet.")


def is_genai(step: GenAiSpan) -> bool:
    return any(key.startswith("gen_ai.") for key in step.attributes)


def read_trace(trace: Trace, steps: list[GenAiSpan], *, from_question: bool = False) -> Exchange:
    """A trace as a test and its trial. `steps` are its `genai_steps`, of which one must have messages.

    A trace may begin in the middle of a tool loop. `from_question` makes the loop's earlier steps a part of the answer,
    where graders see them, and not of the prompt.
    """
    tree = SpanTree(steps, max_depth=MAX_DEPTH)
    conversation = _Conversation(tree)
    prompt = conversation.prompt()
    answer = conversation.answer()
    if from_question and continues_loop(prompt) and (question_end := end_of_last(prompt, "user")):
        answer = read_chat(prompt[question_end:]) + answer
        prompt = prompt[:question_end]
    tools = conversation.tools()
    result = exchange(prompt, answer, tools)
    assert result.transcript is not None
    result.bills = tree.usages()
    result.transcript.model_calls = sorted(result.bills + tree.rejected_calls(), key=_start_of)
    result.transcript.model = conversation.last_call.model or next((call.model for call in result.bills), None)
    ending = conversation.ending()
    if isinstance(ending, Fault):
        result.transcript.fault = ending
    else:
        set_incomplete(result.transcript, ending)
    result.transcript.latency_ms = _latency_ms(steps)
    result.transcript.context = _context(steps)
    if trace.tags:
        result.fields["tags"] = trace.tags
    set_grading(result, {name: statistics.fmean(values) for name, values in trace.scores.items()} or None)
    result.notes += [f"the score {quote(name)} is not a number, and was left out" for name in trace.labels]
    if not trace.ended:
        result.notes.append("the root span is not in the file, so the trace may be incomplete")
    return result


def continues_loop(prompt: list[Json]) -> bool:
    """Whether a model call was sent the results of an earlier call's tools."""
    return bool(prompt) and prompt[-1]["role"] == "tool"


def _context(steps: list[GenAiSpan]) -> list[Passage] | None:
    """The documents of the search that ended last, which may have reranked or combined those of the others."""
    searches = [step for step in steps if step.operation == "retrieval"]
    if searches:
        last = max(searches, key=lambda step: step.span.end_ns)
        # A search may return anything, or have its results left out of the trace.
        with suppress(Refusal):
            return read_context(parsed(last.attributes.get("gen_ai.retrieval.documents")))
    return None


def _start_of(call: ModelCall) -> float:
    return call.started_at or math.inf


def _latency_ms(steps: list[GenAiSpan]) -> float | None:
    spans = [step.span for step in steps if step.attributes and 0 < step.span.start_ns <= step.span.end_ns]
    if not spans:
        return None
    duration_ns = max(span.end_ns for span in spans) - min(span.start_ns for span in spans)
    return round(duration_ns / 1e6, 3)


class _Conversation:
    """The main agent's conversation in a trace.

    Messages inside a tool's span are a subagent's, unless the trace has no others.
    """

    def __init__(self, tree: SpanTree) -> None:
        self._tree = tree
        with_messages = [step for step in tree.steps if step.has_messages]
        outside_tools = [step for step in with_messages if tree.enclosing_tool(step) is None]
        self._main_tool = None if outside_tools else tree.enclosing_tool(with_messages[0])
        """The tool's span that the main agent runs in, if any."""
        self._wrapper_ids: set[str] = set()
        """The spans that only surround other spans of the same agent, and repeat their messages."""
        for step in with_messages:
            tool = tree.enclosing_tool(step)
            self._wrapper_ids.update(
                parent.span.id for parent in tree.ancestors(step) if tree.enclosing_tool(parent) is tool
            )
        main_steps = [step for step in with_messages if tree.enclosing_tool(step) is self._main_tool]
        calls = [step for step in main_steps if step.span.id not in self._wrapper_ids]
        self._first_step = main_steps[0]
        self._first_call = calls[0]
        self.last_call = calls[-1]

    def prompt(self) -> list[Json]:
        prompt = self._first_step.inputs()
        if any(message["role"] == "system" for message in prompt):
            return prompt
        system = [message for message in self._first_call.inputs() if message["role"] == "system"]
        return (self._first_step.instructions() or self._first_call.instructions() or system) + prompt

    def tools(self) -> list[Json]:
        return self._first_step.tools() or self._first_call.tools()

    def answer(self) -> list[Message]:
        """All that followed the prompt, subagents' messages included."""
        answer: list[Message] = []
        threads: dict[str | None, _Thread] = {}
        for step in sorted(self._tree.steps, key=_time_of_messages):
            if self._main_tool and not self._tree.is_below(step, self._main_tool):
                continue
            tool = self._tree.enclosing_tool(step)
            subagent = self._subagent_name(tool)
            thread = threads.setdefault(subagent, _Thread(answer, subagent))
            if step.is_tool and not _repeats_parent(step, tool):
                thread.add_tool(step)
            elif step.has_messages and step.span.id not in self._wrapper_ids:
                thread.add_call(step)
        if self._first_step is not self._first_call and self._tree.is_below(self.last_call, self._first_step):
            _add_final_reply(answer, self._first_step)
        return answer

    def _subagent_name(self, tool: GenAiSpan | None) -> str | None:
        """The id of the tool call that a subagent runs in. None for the main agent."""
        if tool is None or tool is self._main_tool:
            return None
        return text(tool.attributes, "gen_ai.tool.call.id") or tool.span.id

    def ending(self) -> Fault | Incomplete | None:
        """Why there is no answer, or why it is incomplete. None for a whole answer."""
        last = self.last_call
        if last.span.error and not last.is_agent:
            reply = read_reply({"error": last.span.error})
            if reply.fault is None:
                return reply.call.incomplete
            return Fault(kind=reply.fault.kind, message=clip(last.span.error, 500))
        output, reason = last.output()
        finish_reason = reason if isinstance(reason, str) else None
        if fault := fault_for(finish_reason):
            return Fault(kind=fault.kind, message=fault.message)
        for step in [last, *self._tree.ancestors(last)]:
            if step.is_agent and step.span.error:
                return Fault(kind="crash", message=clip(step.span.error, 500))
        incomplete = incomplete_for(finish_reason)
        if incomplete or output or self._first_step.output()[0]:
            return incomplete
        return Fault(kind="setup", message="the trace does not record the answer")


def _time_of_messages(step: GenAiSpan) -> int:
    """When a span's messages belong. An agent's span starts before the tools below it, and answers after them."""
    return step.span.end_ns if step.is_agent else step.span.start_ns


def _repeats_parent(step: GenAiSpan, tool: GenAiSpan | None) -> bool:
    """Whether a tool's span is the same call as its parent. A framework and a tool's client may each trace it."""
    if tool is None or step.span.parent != tool.span.id:
        return False
    return step.attributes.get("gen_ai.tool.name") == tool.attributes.get("gen_ai.tool.name")


def _add_final_reply(answer: list[Message], agent: GenAiSpan) -> None:
    """Add an agent's reply, if it is not what its last model call gave."""
    output, _ = agent.output()
    agent_replies = [message.text for message in read_chat(output) if message.role == "assistant" and message.text]
    model_replies = [message.text for message in answer if message.role == "assistant" and not message.subagent]
    if agent_replies and agent_replies[-1:] != model_replies[-1:]:
        answer.append(Message(role="assistant", content=agent_replies[-1]))


class _Thread:
    """The agent's own messages, or one subagent's. Each call's input repeats the history, which is kept once."""

    def __init__(self, messages: list[Message], subagent: str | None) -> None:
        self._messages = messages
        self._subagent = subagent
        self._calls: list[ToolCall] = []
        self._traced: set[int] = set()
        """The `id()` of each call that a tool's span has been matched with."""
        self._last_input: list[Json] | None = None

    def add_call(self, step: GenAiSpan) -> None:
        """Add what is new in a model call's input, and then its output."""
        messages = sendable(step.inputs())
        if self._last_input is not None and messages != self._last_input:
            self._add_new_input(messages, self._last_input)
        self._last_input = messages
        output, _ = step.output()
        replies = read_chat(output)
        if step.is_agent and self._traced:
            # Its tools' own spans have already given their calls.
            replies = [Message(role=message.role, content=message.content) for message in replies if message.text]
        self._add(replies)

    def _add_new_input(self, messages: list[Json], last_input: list[Json]) -> None:
        first_new = end_of_last(messages, "assistant")
        continues = first_new > 0 and messages[: len(last_input)] == last_input
        for message in messages[first_new:]:
            if message["role"] == "tool":
                self._add_result(message)
            elif message["role"] == "user" and continues:
                self._add(read_chat([message]))

    def _add(self, messages: list[Message]) -> None:
        for message in messages:
            message.subagent = self._subagent
            self._calls += message.tool_calls or ()
        self._messages += messages

    def _add_result(self, message: Json) -> None:
        """Give a result to the latest waiting call with its id. One without an id goes to the earliest."""
        call_id = message.get("tool_call_id")
        waiting = [call for call in self._calls if call.output is None and call_id in (None, call.id)]
        if waiting:
            call = waiting[-1] if call_id else waiting[0]
            call.answered = True
            call.output = message["content"]

    def add_tool(self, step: GenAiSpan) -> None:
        """Complete the call that a tool's span ran, or add it if no model's output had it."""
        name = text(step.attributes, "gen_ai.tool.name") or "unnamed"
        call_id = text(step.attributes, "gen_ai.tool.call.id")
        arguments = parsed(step.attributes.get("gen_ai.tool.call.arguments"))
        call = self._find_call(name, call_id, arguments)
        if call is None:
            call = ToolCall(tool=name, arguments=arguments, id=call_id)
            self._messages.append(Message(role="assistant", tool_calls=[call], subagent=self._subagent))
            self._calls.append(call)
        self._traced.add(id(call))
        call.answered = True
        call.error = step.span.error is not None
        output = step.attributes.get("gen_ai.tool.call.result", step.span.error)
        if output is not None:
            call.output = as_text(output)

    def _find_call(self, name: str, call_id: str | None, arguments: object) -> ToolCall | None:
        """The call that a tool's span belongs to: by id, else by arguments, else the earliest without a result."""
        untraced = [call for call in self._calls if id(call) not in self._traced and call.tool == name]
        if same_id := [call for call in untraced if call_id and call.id == call_id]:
            return same_id[-1]
        # Where both have an id, and the ids differ, they are different calls.
        candidates = [call for call in untraced if not (call_id and call.id) and call.output is None]
        same_arguments = [call for call in candidates if call.arguments == arguments]
        return next(iter(same_arguments or candidates), None)
