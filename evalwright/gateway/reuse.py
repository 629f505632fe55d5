"""Recording the replies that an app gets, and giving them again while a later trial asks the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from evalwright.core import jsontext
from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.recorded_calls import DifferenceKind, Fingerprint, FirstDifference, RecordedCall
from evalwright.core.transcript import CallRecording, Fault
from evalwright.formats.fields import Json, object_of, objects_of, text
from evalwright.formats.logs.requests import previous_reply_id
from evalwright.formats.replies.reader import read_reply
from evalwright.formats.replies.reply import ModelReply
from evalwright.gateway import fingerprints
from evalwright.gateway.exchanges import Reply, Request, Send
from evalwright.gateway.forwarding import without_credentials
from evalwright.gateway.mocks.dialects import DIALECTS, THREAD_FIELDS
from evalwright.gateway.recorder import Turn
from evalwright.gateway.upstream import is_embedding, price_request
from evalwright.models.calls import AgentFault
from evalwright.models.prices import Price

MAX_REPLY_CHARS = 2**20
"""A longer reply is not kept."""
# The Responses API repeats these in every reply, where they would take most of the room.
_ECHOED_FIELDS = ("instructions", "tools")
_REJECTED = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)


@dataclass
class _Followed:
    """An earlier trial that has had every reply that this one has."""

    fault: Fault | None
    unused: list[tuple[RecordedCall, ModelCall]]

    def find(self, request: Fingerprint) -> int | None:
        """The index of its first unused call with this request. Calls that overlap may come in any order."""
        return next((index for index, (call, _) in enumerate(self.unused) if call.request.key == request.key), None)


class CallReuse:
    """Records one trial's calls. With recordings of earlier trials, it answers from those up to the first difference.

    A request gets the reply of the first recording that has it, among those that have had every reply so far. So a
    trial can pass from an old recording to one that was made after an edit, and no outcome has a say in the choice.
    """

    def __init__(self, recordings: Sequence[CallRecording] | None = None) -> None:
        """With None, it only records."""
        self._is_live = recordings is None
        self._followed = [
            _Followed(recording.fault, [(call.recorded, call) for call in recording.calls if call.recorded])
            for recording in recordings or ()
        ]
        self._difference: FirstDifference | None = None
        self._reused = 0
        self._tools: dict[str, str] = {}
        """The tool of each call in the reused replies, by the call's id."""
        self._stored_ids: list[str] = []
        """The ids of reused responses and of their items, by which a later request can refer to them."""
        self._threads: dict[str | None, Json] = {}
        """By the id of each reused reply in a thread of Anthropic's, a request that has all of the thread up to it."""

    async def answer(self, turn: Turn, price: Price | None, request: Request, send: Send) -> Reply:
        """The last provider step, once it has been given its turn and the spec's price."""
        if not (request.api or is_embedding(request)):
            return await send(request)
        if not self._is_live and (earlier := self._take(request)):
            reply = _reused_reply(request, earlier, price)
            self._note_ids(request, reply)
            turn.add_call(reply.read.call, reply.read.is_charged)
            return reply
        body = self._with_reused_thread(request.body)
        reply = await send(request if body is request.body else request.with_body(body))
        self._check_not_forgotten(reply)
        if _reached_app(request, reply):
            reply.read.call.recorded = _record(request, reply)
        return reply

    def first_difference(self, fault: Fault | None) -> FirstDifference | None:
        """Where the trial left the recordings, now that it has ended with this fault. None if it never did."""
        if self._is_live or not _ran_its_course(fault):
            return self._difference
        finished = [followed for followed in self._followed if _ran_its_course(followed.fault)]
        if finished and all(followed.unused for followed in finished):
            return FirstDifference(kind="changed", call=self._reused + 1, place="a call that is no longer made")
        return None

    def _take(self, request: Request) -> ModelCall | None:
        """Use up the recorded call that answers a request. If there is none, the trial is live from here on."""
        asked = fingerprints.fingerprint(request)
        found = [(followed, index) for followed in self._followed if (index := followed.find(asked)) is not None]
        matches = [(followed, *followed.unused.pop(index)) for followed, index in found]
        if not matches or not matches[0][1].is_intact:
            self._is_live = True
            self._difference = self._no_reply("unrecorded") if matches else self._explain(request, asked)
            return None
        _, chosen, call = matches[0]
        self._followed = [followed for followed, recorded, _ in matches if recorded.reply_hash == chosen.reply_hash]
        self._reused += 1
        return call

    def _explain(self, request: Request, asked: Fingerprint) -> FirstDifference:
        """Why no recording has a request, going by the next call of the one that comes nearest."""
        expected = [followed.unused[0][0].request for followed in self._followed if followed.unused]
        faults = [followed.fault for followed in self._followed]
        if expected:
            nearest = min(expected, key=lambda recorded: fingerprints.distance(asked, recorded))
            place = fingerprints.place_of_difference(request, asked, nearest, self._tools)
        elif any(map(_ran_its_course, faults)):
            place = "a call that was not made before"
        else:
            has_timed_out = any(fault and fault.kind == "timeout" for fault in faults)
            return self._no_reply("timed_out" if has_timed_out else "unrecorded")
        return FirstDifference(kind="changed", call=self._reused + 1, place=place)

    def _no_reply(self, kind: DifferenceKind) -> FirstDifference:
        return FirstDifference(kind=kind, call=self._reused + 1)

    def _note_ids(self, request: Request, reply: Reply) -> None:
        for call in reply.read.message.tool_calls or ():
            self._tools[call.id or ""] = call.tool
        if request.api == "responses":
            body = object_of(reply.body)
            self._stored_ids += filter(None, (text(item, "id") for item in [body, *objects_of(body.get("output"))]))
        elif request.body.get("thread") and reply.is_answer:
            whole = self._with_reused_thread(request.body)
            messages = [*objects_of(whole.get("messages")), *DIALECTS["messages"].turn(whole, reply.body)]
            self._threads[text(reply.body, "id")] = whole | {"messages": messages}

    def _with_reused_thread(self, body: Json) -> Json:
        """A request that starts its thread anew, if it continues a reused reply. Each can be continued only once."""
        earlier = self._threads.get(previous_reply_id(body) or "")
        if earlier is None:
            return body
        kept = {key: earlier[key] for key in THREAD_FIELDS if key in earlier}
        messages = [*earlier["messages"], *objects_of(body.get("messages"))]
        return kept | body | {"thread": {"type": "create"}, "messages": messages}

    def _check_not_forgotten(self, reply: Reply) -> None:
        """Error the trial if a live call is rejected for going on from a reused response. The app is not at fault."""
        if reply.status in _REJECTED and any(stored_id in str(reply.body) for stored_id in self._stored_ids):
            raise AgentFault(
                "setup",
                "the app went on from a reused response that the provider no longer has, or has under another "
                "account. Run it without reuse_calls, and give that run as the baseline of later ones",
            )


def _ran_its_course(fault: Fault | None) -> bool:
    """Whether a trial made all the calls that the app meant to, as opposed to being cut short."""
    return fault is None or (fault.blames_agent and fault.kind != "timeout")


def _reached_app(request: Request, reply: Reply) -> bool:
    """Whether the app got a reply that it is graded on: an answer or a rejection of its request, but no outage.

    Were rejections not kept, the trials that they failed would be the only ones to get another try.
    """
    if request.app.has_left and not request.app.has_started:
        return False
    fault = reply.read.fault
    is_rejection = HTTPStatus.BAD_REQUEST <= reply.status < HTTPStatus.INTERNAL_SERVER_ERROR
    is_outage = fault is not None and (fault.transient or fault.kind == "setup")
    return (reply.status == HTTPStatus.OK or is_rejection) and not is_outage


def _record(request: Request, reply: Reply) -> RecordedCall:
    """A call as it is kept. A reply that quotes a key is left out, since the app must not get an altered one."""
    asked = fingerprints.fingerprint(request)
    body = reply.body
    if not isinstance(body, dict) or fingerprints.rests_on_provider_state(request):
        return RecordedCall(request=asked)
    if request.api == "responses":
        body = body | {name: None for name in _ECHOED_FIELDS if body.get(name) and name in request.body}
    content = jsontext.dumps(body)
    if len(content) > MAX_REPLY_CHARS or without_credentials(content, request) != content:
        return RecordedCall(request=asked)
    return RecordedCall(request=asked, reply=content, reply_hash=jsontext.digest_bytes(content.encode()))


def _reused_reply(request: Request, earlier: ModelCall, price: Price | None) -> Reply:
    """An earlier call's reply. Its record is marked, has no time of its own, and has today's price."""
    assert earlier.recorded and earlier.recorded.reply
    body = jsontext.loads(earlier.recorded.reply)
    if request.api == "responses":
        body |= {name: request.body[name] for name in _ECHOED_FIELDS if name in body and name in request.body}
    call = earlier.model_copy(update={"reused": True, "started_at": None, "latency_ms": None})
    read = ModelReply(call, is_charged=call.status == HTTPStatus.OK)
    if request.api:
        read = read_reply(body, status=call.status, after_tool_results=request.ends_with_results())
        read.call = call
        if call.error is None:
            # The gateway lets some replies pass in which the reader finds a fault, such as one that is only an image.
            read.fault = None
    if read.is_charged:
        price_request(call, request, price)
    return Reply(read, body, call.status)
