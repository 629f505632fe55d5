"""The steps that answer tool calls in the app's place. What they cannot keep from the app, they refuse."""

from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Protocol

from evalwright.core.errors import Refusal
from evalwright.core.messages import ToolCall, read_calls
from evalwright.formats.fields import Json, object_of, objects_of, text
from evalwright.formats.logs.requests import read_request
from evalwright.gateway import addresses
from evalwright.gateway.exchanges import Reply, Request, Send
from evalwright.gateway.mocks.dialects import DIALECTS, Dialect
from evalwright.gateway.mocks.hidden import Hidden, HiddenCalls
from evalwright.gateway.recorder import trial_is_over
from evalwright.models.calls import AgentFault

MAX_ROUNDS = 50
"""How often the model is asked for one request of the app's. The app's own limit on steps sees none of these."""
_UNREAD_PATHS = ("/runs", "/submit_tool_outputs", "/batches", ":batchGenerateContent", "/interactions")
"""These lead to tool calls in a form that the gateway does not read."""


class ToolAnswers(Protocol):
    """Decides which calls reach the app, and answers the others."""

    def always_passes(self, tool: str) -> bool:
        """Whether every call of this tool reaches the app."""

    def may_run(self, tool: str) -> bool:
        """Whether the user has said that this tool, or a server of this name, may really run."""

    async def answer(self, call: ToolCall, *, is_forced: bool) -> None:
        """Write a result into the call, or leave it for the app.

        `is_forced` says that the request named its tool, and offered no other.
        """


class Interceptor:
    """Stands in for an app's tools in one trial. An `AgentFault` from its steps becomes the trial's."""

    def __init__(self, answers: ToolAnswers) -> None:
        self._answers = answers
        self._hidden = {api: HiddenCalls(dialect) for api, dialect in DIALECTS.items()}

    async def answer_calls(self, request: Request, send: Send) -> Reply:
        """The app step that asks the model until its reply has no calls, or some that are for the app."""
        assert request.api
        self._check_request(request)
        dialect = DIALECTS[request.api]
        hidden_calls = self._hidden[request.api]
        body = hidden_calls.put_back(request.body)
        rounds: list[Json] = []
        for _ in range(MAX_ROUNDS):
            sent = request if body is request.body else request.with_body(body)
            reply = _checked(await send(sent.held_back()))
            if request.app.has_left:
                # It may ask again, so no result must be used up.
                return trial_is_over()
            if not reply.is_answer:
                return reply
            calls = _calls_to_run(reply)
            turn = dialect.turn(body, reply.body) if calls else []
            hidden = await self._answer(dialect, body, turn, calls, rounds)
            if not calls or len(hidden.calls) < len(calls):
                shown = _shown(dialect, reply, hidden)
                if hidden.rounds or hidden.calls:
                    hidden_calls.add(hidden, request.body, shown)
                return shown
            results = dialect.result_items(list(hidden.results.values()))
            rounds = [*rounds, *turn, *results]
            body = self._next_body(dialect, body, reply, results)
        raise AgentFault(
            "step_limit",
            f"still calling tools after the gateway had answered {MAX_ROUNDS} in a row. "
            f"If {calls[0].tool} is how the app gets its answer, list it in pass_through",
        )

    async def refuse_unread(self, request: Request, send: Send) -> Reply:
        """The provider step for requests that `answer_calls` never gets, though their replies may call tools."""
        is_unread = request.api is None and request.method == "POST"
        if is_unread and (addresses.api_at(request.path) or request.path.endswith(_UNREAD_PATHS)):
            raise _cannot_intercept(f"a request to {request.path.rpartition('/')[2]} that it cannot read")
        return await send(request)

    def _check_request(self, request: Request) -> None:
        body = request.body
        if body.get("background") is True:
            raise _cannot_intercept("a response that is made in the background")
        tools = objects_of(body.get("tools"))
        servers = [*objects_of(body.get("mcp_servers")), *(tool for tool in tools if tool.get("type") == "mcp")]
        for server in servers:
            name = text(server, "server_label", "name") or ""
            if not self._answers.may_run(name):
                raise _cannot_intercept(
                    f"the MCP server {name!r}, which the provider calls. If that is safe, list it in pass_through"
                )

    async def _answer(
        self, dialect: Dialect, body: Json, turn: list[Json], calls: list[ToolCall], rounds: list[Json]
    ) -> Hidden:
        """Answer those of a turn's calls that are not for the app."""
        # A schema for the answer is offered alone. A tool that is picked from several is one that the app runs.
        forced_tool = dialect.forced_tool(body) if calls and len(_offered_tools(body)) == 1 else None
        for call in calls:
            await self._answers.answer(call, is_forced=call.tool == forced_tool)
        answered = {position: call for position, call in enumerate(calls) if call.answered}
        if not answered:
            return Hidden(rounds, calls={}, results={})
        written = dialect.calls(turn)
        if len(written) != len(calls):
            raise _cannot_intercept(f"a reply with calls that are not plain tool calls, such as {calls[0].tool}")
        return Hidden(
            rounds,
            calls={position: written[position] for position in answered},
            results={position: dialect.result(written[position], call) for position, call in answered.items()},
        )

    def _next_body(self, dialect: Dialect, body: Json, reply: Reply, results: list[Json]) -> Json:
        """The request that gives the model the results of a reply's calls."""
        # A model that has to call a tool would never stop, unless one of its choices ends the loop.
        if dialect.forced_tool(body) or not any(map(self._answers.always_passes, _offered_tools(body))):
            body = dialect.unforced(body)
        return dialect.next_request(body, reply.body, results)


def _cannot_intercept(what: str) -> AgentFault:
    return AgentFault("setup", f"the test mocks or replays the app's tools, and the gateway cannot do so for {what}")


def _offered_tools(body: Json) -> list[str]:
    with suppress(Refusal):
        return [tool["name"] for tool in read_request(body).tools]
    return []


def _calls_to_run(reply: Reply) -> list[ToolCall]:
    """The transcript's own copies of a reply's calls, without those that the provider ran."""
    written = read_calls(reply.read.send_back.get("tool_calls", []))
    own = [call for call in reply.read.message.tool_calls or () if not call.answered]
    calls = []
    for call in written:
        index = next((index for index, copy in enumerate(own) if (copy.tool, copy.id) == (call.tool, call.id)), None)
        calls.append(call if index is None else own.pop(index))
    return calls


def _checked(reply: Reply) -> Reply:
    """A reply, or an error in its place if it may have calls that were not read."""
    if HTTPStatus.MULTIPLE_CHOICES <= reply.status < HTTPStatus.BAD_REQUEST:
        raise _cannot_intercept("a redirect, which the app would follow by itself")
    if reply.status >= HTTPStatus.BAD_REQUEST:
        return reply
    fault = reply.read.fault
    if fault and (not reply.is_answer or reply.read.send_back.get("tool_calls")):
        return Reply.error(HTTPStatus.BAD_REQUEST, fault.message)
    for key in ("choices", "candidates"):
        choices = objects_of(object_of(reply.body).get(key))
        if len(choices) > 1 and any(Reply.of({key: [choice]}).read.send_back.get("tool_calls") for choice in choices):
            raise _cannot_intercept("a reply with several choices")
    return reply


def _shown(dialect: Dialect, reply: Reply, hidden: Hidden) -> Reply:
    """The reply for the app. It is written anew, so that the app gets nothing but what was read here."""
    body = dialect.without_calls(reply.body, set(hidden.calls)) if hidden.calls else reply.body
    return replace(Reply.of(body, after_tool_results=True), headers=reply.headers)
