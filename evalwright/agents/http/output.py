"""Finding the fields of a reply in an endpoint's own JSON, whether that is one document or a stream of events."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from evalwright.agents import replies
from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.core.text import clip, quote
from evalwright.formats.fields import object_of
from evalwright.host.json_paths import JsonPathText, check_path, select
from evalwright.models.calls import AgentFault

_LIST_FIELDS = ("tool_calls", "messages", "context")
_METRICS = ("cost", "prompt_tokens", "completion_tokens", "latency_ms")
_SHOWN_CHARS = 120
_ERROR_CHARS = 300


class Document(NamedTuple):
    """A whole reply, or one event of a stream."""

    value: Any
    name: str | None = None
    """What a server-sent event is called in its `event:` line."""

    def is_named(self, name: str) -> bool:
        """Whether it has this name, in that line or in the field where its JSON would have one."""
        fields = object_of(self.value)
        return name in (self.name, fields.get("type"), fields.get("event"))


def _path_or(spec: type[Spec]) -> BeforeValidator:
    """The validator of a field that is a JSONPath or this spec. A wrong value gets one error, and not one for each."""

    def validate(value: Any) -> str | Spec:
        return check_path(value) if isinstance(value, str) else spec.parse(value)

    return BeforeValidator(validate)


class EventPath(Spec):
    """A JSONPath that is read only in a stream's events of one name."""

    event: str = Field(
        min_length=1,
        description="The name of a server-sent event, or the value of the type or event field in its JSON.",
    )
    path: JsonPathText = Field("$", description="A JSONPath into the event's data.")

    def __str__(self) -> str:
        return f"{self.path} in an event {quote(self.event)}"


Location = Annotated[str | EventPath, _path_or(EventPath)]


def applies_to(location: Location, document: Document) -> bool:
    return isinstance(location, str) or document.is_named(location.event)


def path_of(location: Location) -> str:
    return location if isinstance(location, str) else location.path


def find(location: Location, document: Document) -> tuple[bool, Any]:
    """As `json_paths.select`, for a location in a document."""
    return select(path_of(location), document.value) if applies_to(location, document) else (False, None)


class Output(Spec):
    """Where each field of a reply is. A value is a JSONPath, or for a stream also {event, path}."""

    response: Location | None = Field(
        None, description="Where the answer is. In a stream, it is used in place of the joined deltas."
    )
    tool_calls: Location | None = Field(None, description="Where the agent's tool calls are.")
    messages: Location | None = Field(None, description="Where the conversation is, in OpenAI's or Anthropic's format.")
    context: Location | None = Field(None, description="Where the retrieved passages are, with the best first.")
    metadata: Location | None = Field(
        None, description="Where to find an object that graders can read. The path $ keeps the whole reply."
    )
    model: Location | None = Field(None, description="Where the name of the model that answered is.")
    cost: Location | None = Field(None, description="Where the cost is, in US dollars.")
    prompt_tokens: Location | None = Field(None, description="Where the number of prompt tokens is.")
    completion_tokens: Location | None = Field(None, description="Where the number of completion tokens is.")
    latency_ms: Location | None = Field(
        None, description="Where to find a latency to use in place of the measured one."
    )
    error: Location | None = Field(None, description="Where the app reports an error. Any value there fails the trial.")
    outage: Location | None = Field(
        None,
        description=(
            "Where the app reports an outage. Any value there causes a retry, and the trial errors if the outage lasts."
        ),
    )

    @model_validator(mode="after")
    def _maps_something(self) -> Self:
        if not self.locations():
            raise Refusal("give the JSONPath of at least one field, such as response")
        return self

    def locations(self) -> dict[str, Location]:
        return {name: location for name, location in self if location is not None}


PathOrOutput = Annotated[str | Output, _path_or(Output)]


class ReplyBuilder:
    """Collects the fields that an `Output` locates into the reply that `agents.replies` reads."""

    def __init__(self, output: Output | None) -> None:
        self._locations = output.locations() if output else {}
        self._fields: dict[str, Any] = {}

    def add(self, document: Document) -> None:
        """Take what a document has, or raise the outage or the error that it reports."""
        if outage := replies.outage_in(document.value):
            raise outage
        found = {name: find(location, document) for name, location in self._locations.items()}
        self._raise_reported(found)
        for name, (exists, value) in found.items():
            if name in _LIST_FIELDS:
                self._add_items(name, value)
            elif exists and name == "metadata":
                self._add_metadata(value)
            elif exists and (value is not None or name not in self._fields):
                self._fields[name] = value

    def _raise_reported(self, found: dict[str, tuple[bool, Any]]) -> None:
        _, outage = found.pop("outage", (False, None))
        _, error = found.pop("error", (False, None))
        if outage:
            raise AgentFault("provider", f"the agent reported an outage: {_shown(outage)}", transient=True)
        if error:
            raise reported_error(error)

    def _add_items(self, name: str, value: Any) -> None:
        """Add an item or a list of them. Some streams repeat the whole list so far in each event."""
        if value is None:
            return
        items = self._fields.setdefault(name, [])
        if not isinstance(value, list):
            items.append(value)
        elif value[: len(items)] == items:
            items[:] = value
        else:
            items += value

    def _add_metadata(self, value: Any) -> None:
        earlier = self._fields.get("metadata")
        if isinstance(value, dict):
            self._fields["metadata"] = object_of(earlier) | value
        elif value is not None:
            self._fields["metadata"] = value

    def reply(self, streamed_text: str | None, *, got: Any) -> dict[str, Any]:
        """The reply, once all documents are in. It is malformed if it has no answer; `got` is then quoted."""
        reply = dict(self._fields)
        for name in _LIST_FIELDS:
            if isinstance(self._locations.get(name), EventPath):
                # Sending no such event is the only way in which a stream can say that there were none.
                reply.setdefault(name, [])
        if reply.get("response") is None and streamed_text is not None:
            reply["response"] = streamed_text
        if "response" not in reply and not (reply.get("messages") or reply.get("tool_calls")):
            raise NoAnswer(self._locations.get("response") or self._locations.get("messages"), got)
        reply["metrics"] = {name: reply.pop(name) for name in _METRICS if name in reply}
        return reply


class NoAnswer(AgentFault):
    """A reply has nothing at the place where its answer should be."""

    def __init__(self, location: Location | None, got: Any) -> None:
        super().__init__("malformed", f"wanted a reply with {location or 'an answer'}, got {quote(got, _SHOWN_CHARS)}")


def reported_error(error: Any) -> AgentFault:
    """The fault of an agent that says, in a successful response, that it has failed."""
    return AgentFault("crash", f"the agent reported an error: {_shown(error)}")


def _shown(value: Any) -> str:
    return clip(jsontext.as_text(value), _ERROR_CHARS)


def read_reply(text: str, output: Output | None) -> dict[str, Any]:
    """The reply in a response that is not streamed."""
    try:
        value = jsontext.loads(text)
    except Refusal:
        if output is None or output.response != "$":
            raise AgentFault("malformed", f"wanted a JSON reply, got {quote(text)}") from None
        value = text
    if output is not None:
        builder = ReplyBuilder(output)
        builder.add(Document(value))
        return builder.reply(None, got=value)
    if not replies.is_reply(value):
        raise NoAnswer('"response" (or set output)', value)
    reply: dict[str, Any] = value
    return reply
