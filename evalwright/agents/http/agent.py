"""An agent behind an HTTP endpoint."""

import functools
import re
import time
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import anyio
from anyio import to_thread
from pydantic import Field, field_validator, model_validator

from evalwright.agents import replies
from evalwright.agents.base import NO_SOURCES, Attempt, Prompts
from evalwright.agents.headers import Headers, expand_headers
from evalwright.agents.http import posting
from evalwright.agents.http.output import EventPath, Output, PathOrOutput, read_reply
from evalwright.agents.http.service_agent import ServiceAgent
from evalwright.agents.http.streams import Stream, StreamReader
from evalwright.core import jsontext
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal
from evalwright.host import attachments, secrets, templates, time_limits, trust
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.models.retries import with_retries

if TYPE_CHECKING:
    import httpx

_TEMPLATE_USES_MODEL = re.compile(r"\{[{%][^}]*\bmodel\b")
# A URL and a header take this one variable, so that no text of a test can change where a request goes.
_SESSION_ID = re.compile(r"\{\{\s*session_id\s*\}\}")
_ANY_PORT = 1
_LAST_EVENT_WAIT_S = 1.0


class HttpAgent(ServiceAgent):
    """An endpoint that takes a POST of {messages, model?, ...vars} and replies {response, tool_calls?, messages?,
    context?, metadata?, metrics?}. `body` and `output` fit any other JSON endpoint, and `stream` reads server-sent
    events or JSON Lines. With `start`, Evalwright runs the service, which capture and old versions need."""

    example: ClassVar[dict[str, Any]] = {
        "kind": "http",
        "url": "http://127.0.0.1:8000/chat",
        "headers": {"Authorization": "Bearer ${APP_TOKEN}"},
    }

    headers: Headers = Field(
        {},
        description="Headers to send with each request. Like url, their values can use ${NAME} and {{ session_id }}.",
    )
    model: str | None = Field(
        None, description="A model name, which is sent as `model`. The models argument of start_run replaces it."
    )
    body: dict[str, Any] | list[Any] | None = Field(
        None,
        description=(
            'The JSON to send. Its strings are templates, as in {"q": "{{ input }}", "id": "{{ session_id }}"}.'
        ),
    )
    output: PathOrOutput | None = Field(
        None,
        description=(
            "The JSONPath of the answer, or an object with a path for each field of the reply. The path $ also "
            "accepts plain text."
        ),
    )
    stream: Stream | None = Field(None, description='How to read a streamed reply, such as {"delta": "$.delta"}.')
    retry_statuses: list[int] = Field(
        [408, 429, 502, 503, 504, 529],
        description=(
            "The statuses that mean an outage. The request is retried, and the trial errors if the outage lasts. Any "
            "other 5xx counts as a crash, and fails the trial."
        ),
    )
    sources: list[str] = Field(
        [], description="The files that decide how the endpoint behaves. Editing one makes a new version."
    )

    @field_validator("body")
    @classmethod
    def _valid_body(cls, body: Any) -> Any:
        templates.check(body)
        return body

    @model_validator(mode="after")
    def _events_need_stream(self) -> Self:
        locations = self._output.locations() if self._output else {}
        for name, location in locations.items():
            if isinstance(location, EventPath) and self.stream is None:
                raise Refusal(f"output.{name} names an event, and only a stream has events. Give stream too.")
        return self

    @property
    def _output(self) -> Output | None:
        return Output.model_construct(response=self.output) if isinstance(self.output, str) else self.output

    def source_patterns(self, project: Project) -> list[str]:
        return [*self.sources, *super().source_patterns(project)]

    def secret_names(self) -> list[str]:
        in_headers = secrets.references(*self.headers.values())
        names = [*in_headers, *secrets.named_in_url(self.url), *secrets.named_in(self.env)]
        return [name for name in names if name not in self.own_variables()]

    def known_model(self) -> str | None:
        return self.model

    def prompts(self) -> Prompts:
        return Prompts(input=self.body)

    def adds_system_prompt(self) -> bool | None:
        sends_messages = self.body is None or "messages" in templates.names(self.body)
        return None if sends_messages else False

    def passes_on_attachments(self) -> bool:
        return self.body is None or not templates.names(self.body).isdisjoint(("attachments", "messages"))

    def why_no_fingerprint(self) -> str | None:
        return None if self.sources else NO_SOURCES

    def credential_names(self) -> list[str]:
        return [*secrets.named_in(self.headers), *secrets.named_in(self.env)]

    def check_model_can_vary(self) -> None:
        if self.body is not None and not _TEMPLATE_USES_MODEL.search(jsontext.dumps(self.body)):
            raise Refusal("its body does not use {{ model }}, so every model would get the same request")

    def check_allowed(self) -> None:
        super().check_allowed()
        names = secrets.references(self.url, *self.headers.values())
        trust.check_variables(name for name in names if name not in self.own_variables())

    def check_ready(self, checkout: Checkout) -> None:
        # Each of these refuses if a variable that it uses is unset.
        secrets.expand_url(self._filled(self.url, "session", _ANY_PORT))
        self._headers("session", _ANY_PORT)
        super().check_ready(checkout)

    def check_case(self, case: Case) -> None:
        super().check_case(case)
        # A test's workspace has no path until its trial starts.
        self._request(case, {"workspace": "WORKSPACE"} if case.fixtures.workspace is not None else {})

    def _filled(self, text: str, session_id: str, port: int) -> str:
        return _SESSION_ID.sub(session_id, self.with_port(text, port))

    def _headers(self, session_id: str, port: int) -> dict[str, str]:
        own = {name: self._filled(value, session_id, port) for name, value in self.headers.items()}
        return {"content-type": "application/json", **expand_headers(own)}

    def _request(self, case: Case, defaults: dict[str, Any]) -> Any:
        """The JSON to post for a case."""
        model = {"model": self.model} if self.model else {}
        if self.body is not None:
            messages = {} if "messages" in case.vars else {"messages": case.messages}
            return templates.render_json(self.body, defaults | case.variables() | messages | model)
        request: dict[str, Any] = {"messages": case.messages, **model}
        payload = case.payload()
        for key in ("seed", "workspace", "tools"):
            if payload.get(key) is not None:
                request[key] = payload[key]
        if clashes := sorted(request.keys() & case.vars.keys()):
            raise Refusal(f"the var {clashes[0]!r} clashes with a field of the request. Rename it, or give a body.")
        return request | case.vars

    @functools.cached_property
    def _has_session(self) -> bool:
        in_address = any(_SESSION_ID.search(text) for text in (self.url, *self.headers.values()))
        return in_address or "session_id" in templates.names(self.body)

    async def prepare(self, resources: Resources) -> None:
        await super().prepare(resources)
        await to_thread.run_sync(posting.ssl_context)

    async def act(self, trial: Attempt) -> None:
        # The endpoint may be on another machine, so its messages hold the attachments themselves.
        messages = attachments.inline(trial.case.messages, trial.state.attachments)
        content = jsontext.dumps(self._request(replace(trial.case, messages=messages), {})).encode()
        if self.start:
            async with self.serving(trial) as service:
                await self._record(trial, await self._post(trial, content, service.client, service.port))
            return

        async def post() -> dict[str, Any]:
            async with posting.idle_client(trial.resources) as client:
                return await self._post(trial, content, client, _ANY_PORT)

        # A session may keep what a failed request half did, so its outage starts the whole trial again instead.
        await self._record(trial, await (post() if self._has_session else with_retries(trial, self.url, post)))

    async def _record(self, trial: Attempt, reply: dict[str, Any]) -> None:
        await replies.record(trial, reply, model=self.model, price=self.price)

    async def _post(self, trial: Attempt, content: bytes, client: "httpx.AsyncClient", port: int) -> dict[str, Any]:
        """Make one request, and return the reply in the form that `agents.replies` reads."""
        session_id = trial.case.session_id
        url = secrets.expand(self._filled(self.url, session_id, port))
        headers = self._headers(session_id, port)
        sent_at = time.perf_counter()
        reader = None
        try:
            with time_limits.fail_after(trial.left_s):
                async with posting.post(client, url, content, headers, shown_url=self.url) as response:
                    if not response.is_success:
                        raise posting.status_fault(response, await posting.read_text(response), self.retry_statuses)
                    if self.stream is None:
                        return read_reply(await posting.read_text(response), self._output)
                    reader = StreamReader(self.stream, self._output, response.headers.get("content-type", ""))
                    reply = await _read_stream(trial, response, reader)
        except TimeoutError:
            raise trial.out_of_time() from None
        except posting.NoReply as fault:
            if reader is None:
                raise
            raise posting.NoReply(f"the stream broke off, after a crash or an outage: {fault}", "streaming") from None
        finally:
            if reader:
                # If the stream fails, this shows how far it got.
                trial.transcript.output = reader.text or ""
        if reader.first_token_at is not None:
            trial.transcript.first_token_ms = round((reader.first_token_at - sent_at) * 1000, 3)
        return reply


async def _read_stream(trial: Attempt, response: "httpx.Response", reader: StreamReader) -> dict[str, Any]:
    import httpx

    async with aclosing(posting.chunks(response)) as chunks:
        async for chunk in chunks:
            reader.add(chunk)
            if reader.is_done:
                # Hanging up could cancel what the app does after its last event, such as saving the history.
                wait_s = min(_LAST_EVENT_WAIT_S, trial.left_s / 2)
                with trial.excusing(), anyio.move_on_after(wait_s), suppress(httpx.HTTPError):
                    async for _ in chunks:
                        pass
                return reader.reply()
    reader.add(b"")
    return reader.reply()
