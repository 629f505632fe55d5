"""Runs a compiled LangGraph graph, which is also what LangChain's `create_agent` makes."""

from __future__ import annotations

import importlib
import os
from typing import Any

from .session import CannotRun, Json, Session, Turn, model_call, text_of, tool_result

_NOT_METADATA = ("messages", "structured_response", "context")


class GraphSession(Session):
    """`arguments` are the graph's input, beside its `messages`. The session is the thread of any checkpointer."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self.state: Json = {}
        self.is_interrupted = False

    async def take_turn(self, turn: Turn) -> Json:
        if turn.model and turn.model not in turn.arguments.values():
            raise CannotRun('a graph has its models built in. Pass it one with arguments: {KEY: "{{ model }}"}.')
        watcher = _graph_watcher()
        config = {"configurable": {"thread_id": turn.session_id}, "callbacks": [watcher]}
        graph_input = self._input(turn)
        earlier_ids = {message.id for message in self.history}
        state = await self._invoke(graph_input, config)
        if not isinstance(state, dict):
            return {"response": state, "model_calls": watcher.model_calls}
        interrupts = state.pop("__interrupt__", ())
        self.is_interrupted = bool(interrupts)
        self.state = state
        reply = self._reply(state, earlier_ids, watcher)
        if interrupts:
            reply["response"] = interrupts[0].value
        return reply

    @property
    def _has_messages(self) -> bool:
        return "messages" in self.agent.channels

    def _input(self, turn: Turn) -> Any:
        if self.is_interrupted and self.agent.checkpointer:
            return importlib.import_module("langgraph.types").Command(resume=text_of(turn.messages[-1]["content"]))
        # A graph with a checkpointer has the earlier state itself. Given it again, a reducer might double it.
        carried = {} if self.agent.checkpointer else self.state
        if not self._has_messages:
            if not turn.arguments:
                raise CannotRun('the graph has no messages. Give its input as arguments: {KEY: "{{ input }}"}.')
            return {**carried, **turn.arguments}
        given = _with_ids(importlib.import_module("langchain_core.messages").convert_to_messages(turn.messages))
        graph_input = {**carried, "messages": [*carried.get("messages", ()), *given], **turn.arguments}
        graph_input.pop("structured_response", None)
        self.history = [*self.history, *given]
        return graph_input

    async def _invoke(self, graph_input: Any, config: Json) -> Any:
        """Run the graph. Only `ainvoke` takes async nodes, and only `invoke` takes a checkpointer such as SQLite's."""
        saver = self.agent.checkpointer
        try:
            if hasattr(saver, "aget_tuple"):
                await saver.aget_tuple(config)
        except NotImplementedError:
            return self.agent.invoke(graph_input, config)
        return await self.agent.ainvoke(graph_input, config)

    def _reply(self, state: Json, earlier_ids: set[str | None], watcher: Any) -> Json:
        reply: Json = {"response": state, "model_calls": watcher.model_calls}
        messages = []
        if self._has_messages:
            kinds = importlib.import_module("langchain_core.messages")
            self.history = _with_ids(kinds.convert_to_messages(state.get("messages", [])))
            # Without a checkpointer, the ids that were just given must go into the next turn.
            self.state = {**state, "messages": self.history}
            new_messages = [message for message in self.history if message.id not in earlier_ids]
            messages = [_graph_as_chat(message) for message in new_messages if message.type in ("ai", "tool")]
            reply["response"] = state.get("structured_response")
            reply["metadata"] = {key: value for key, value in state.items() if key not in _NOT_METADATA}
        if "context" in state:
            reply["context"] = state["context"]
        messages = _unlisted_tool_runs(watcher.tool_runs, messages) + messages
        if reply["response"] is None:
            reply["response"] = next((item["content"] for item in messages[::-1] if item["role"] == "assistant"), "")
        # If no call was seen at all, the nodes may use an SDK of their own, and their tool calls are unknown.
        if watcher.model_calls or any(item.get("tool_calls") for item in messages):
            reply["messages"] = messages
        return reply


def _with_ids(messages: list[Any]) -> list[Any]:
    """Give an id to each message that has none, as under a reducer other than `add_messages`."""
    for message in messages:
        message.id = message.id or os.urandom(16).hex()
    return messages


def _graph_as_chat(message: Any) -> Json:
    if message.type == "tool":
        return tool_result(message.tool_call_id, message.content, failed=message.status == "error")
    made = [*message.tool_calls, *message.invalid_tool_calls]
    calls = [{"id": call["id"], "name": call["name"], "arguments": call["args"]} for call in made]
    return {"role": "assistant", "content": text_of(message.content), "tool_calls": calls}


def _unlisted_tool_runs(runs: Json, messages: list[Json]) -> list[Json]:
    """As chat messages, the tools that ran without a message in the graph's state, as a subagent's do."""
    listed_ids = {call["id"] for message in messages for call in message.get("tool_calls", ())}
    unlisted = []
    for run in runs.values():
        if run["call"]["id"] not in listed_ids:
            unlisted.append({"role": "assistant", "content": "", "tool_calls": [run["call"]]})
            unlisted += run["results"]
    return unlisted


def _graph_watcher() -> Any:
    """A callback handler that notes every model call and tool run, in subgraphs too."""
    callbacks = importlib.import_module("langchain_core.callbacks")

    class Watcher(callbacks.BaseCallbackHandler):  # type: ignore[name-defined,misc]
        run_inline = True

        def __init__(self) -> None:
            self.model_calls: list[Json] = []
            self.tool_runs: Json = {}

        def on_llm_end(self, response: Any, **details: Any) -> None:
            for generations in response.generations:
                self.model_calls.append(_graph_call(getattr(generations[0], "message", None)))

        def on_tool_start(self, serialized: Json, input_str: str, *, run_id: Any, **details: Any) -> None:
            call_id = details.get("tool_call_id") or str(run_id)
            arguments = input_str if details.get("inputs") is None else details["inputs"]
            call = {"id": call_id, "name": serialized["name"], "arguments": arguments}
            self.tool_runs[str(run_id)] = {"call": call, "results": []}

        def on_tool_end(self, output: Any, *, run_id: Any, **details: Any) -> None:
            run = self.tool_runs[str(run_id)]
            run["call"]["id"] = getattr(output, "tool_call_id", run["call"]["id"])
            run["results"] = [tool_result(run["call"]["id"], getattr(output, "content", output), failed=False)]

        def on_tool_error(self, error: BaseException, *, run_id: Any, **details: Any) -> None:
            run = self.tool_runs[str(run_id)]
            run["results"] = [tool_result(run["call"]["id"], repr(error), failed=True)]

    return Watcher()


def _graph_call(message: Any) -> Json:
    usage = getattr(message, "usage_metadata", None) or {}
    reported = getattr(message, "response_metadata", {})
    cache = usage.get("input_token_details", {})
    model = reported.get("model_name") or reported.get("model")
    prompt = usage.get("input_tokens", 0)
    return model_call(
        model, prompt, usage.get("output_tokens", 0), cache.get("cache_read"), cache.get("cache_creation")
    )
