"""A request from an app, the reply to it, and the steps that stand between the two."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from evalwright.core import jsontext
from evalwright.core.calls.model_calls import Api
from evalwright.core.errors import Refusal
from evalwright.formats.fields import Json, object_of, text
from evalwright.formats.logs.requests import is_request
from evalwright.formats.replies.reader import read_reply
from evalwright.formats.replies.reply import ModelReply
from evalwright.gateway import addresses

JSON_HEADERS = {"content-type": "application/json"}


class AppConnection(Protocol):
    """The connection on which the app waits for a reply."""

    @property
    def has_left(self) -> bool:
        """Whether the app has hung up."""

    @property
    def has_started(self) -> bool:
        """Whether the app has been sent a part of the reply, which can then be neither changed nor retried."""

    async def write(self, headers: Mapping[str, str], content: bytes) -> None:
        """Send the next part of a successful reply. The headers go with the first."""

    async def write_whole(self, headers: Mapping[str, str], content: bytes) -> None:
        """Send all of a successful reply. It does not wait for the app, so no other task runs meanwhile."""


@dataclass(frozen=True)
class Request:
    """A request from an app. Its URL and headers may hold keys, so they are never stored."""

    method: str
    url: str
    """The provider's."""
    headers: dict[str, str]
    """With their names in lower case."""
    content: bytes
    app: AppConnection
    is_held_back: bool = False
    """Whether the reply is kept from the app until the steps have returned it."""
    ends_with_results: Callable[[], bool] = lambda: False
    """Tells whether its conversation ends with tool results. `Conversation.record` fills this in."""

    @functools.cached_property
    def path(self) -> str:
        return unquote(urlsplit(self.url).path)

    @functools.cached_property
    def body(self) -> Json:
        """Its JSON, or an empty object if it has none."""
        if not self.content.lstrip().startswith(b"{"):
            return {}
        try:
            return object_of(jsontext.loads(self.content))
        except Refusal:
            return {}

    @functools.cached_property
    def api(self) -> Api | None:
        """None for anything but a conversation with a model."""
        api = addresses.api_at(self.path) if self.method == "POST" else None
        # A stored prompt, or a stored response to go on from, can be all that the Responses API is given.
        return api if is_request(self.body) or (api == "responses" and self.body) else None

    @property
    def model(self) -> str | None:
        """The model that is asked for."""
        return text(self.body, "model") or addresses.model_at(self.path)

    @property
    def is_streamed(self) -> bool:
        return self.body.get("stream") is True or self.path.endswith(":streamGenerateContent")

    def with_body(self, body: Json) -> "Request":
        return replace(self, content=jsontext.dumps(body).encode())

    def held_back(self) -> "Request":
        return self._with_same_body(is_held_back=True)

    def with_ending(self, ends_with_results: Callable[[], bool]) -> "Request":
        return self._with_same_body(ends_with_results=ends_with_results)

    def _with_same_body(self, **changes: Any) -> "Request":
        # Unlike `replace`, this keeps what is cached. A long conversation takes milliseconds to parse again.
        changed = object.__new__(Request)
        vars(changed).update(vars(self), **changes)
        return changed


@dataclass(frozen=True, slots=True)
class Reply:
    """The reply to a request."""

    read: ModelReply
    body: Any
    """Its JSON, or its text if it is not JSON. A stream is assembled into the body that would have come unstreamed."""
    status: int = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=JSON_HEADERS.copy)
    content: bytes | None = None
    """What the app has yet to be sent of the provider's own bytes. With None, it is sent `body`."""
    is_broken: bool = False
    """Whether a stream broke off, so that the app's connection has to be broken too."""

    @classmethod
    def of(cls, body: Json, *, after_tool_results: bool = False) -> "Reply":
        """A successful reply with this whole body."""
        return cls(read_reply(body, after_tool_results=after_tool_results), body)

    @classmethod
    def error(cls, status: int, message: str) -> "Reply":
        """An error of the gateway's own, in a form that the clients of all four APIs can read."""
        body = {"type": "error", "error": {"type": "api_error", "code": status, "message": f"Evalwright: {message}"}}
        return cls(read_reply(body, status=status), body, status)

    @property
    def is_answer(self) -> bool:
        """Whether the model answered, be it well or badly."""
        is_success = HTTPStatus.OK <= self.status < HTTPStatus.MULTIPLE_CHOICES
        return is_success and (self.read.fault is None or self.read.fault.kind == "malformed")


Send = Callable[[Request], Awaitable[Reply]]
Step = Callable[[Request, Send], Awaitable[Reply]]
"""Answers a request, as a rule by sending it on. The package's docstring has more."""


async def run_steps(steps: Sequence[Step], last: Send, request: Request) -> Reply:
    """Give a request to the first step, whose `send` leads through the others to `last`."""
    if not steps:
        return await last(request)
    return await steps[0](request, functools.partial(run_steps, steps[1:], last))
