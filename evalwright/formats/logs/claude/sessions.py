"""Files of Claude Code's stream-json. A session is one record, however many turns and resumes it has."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from evalwright.core.jsontext import digest
from evalwright.core.messages import Message, text_of
from evalwright.core.notices import warn
from evalwright.core.text import count
from evalwright.core.transcript import Fault, Transcript
from evalwright.formats.fields import Json, amount, object_of, objects_of, text
from evalwright.formats.logs.claude.stream import StreamReader
from evalwright.formats.logs.claude.usage import PriceCall
from evalwright.formats.logs.exchanges import Exchange, LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.readers.json_file import SourceRecord

_FIELD_OF_EVENT = {"system": "subtype", "result": "subtype", "assistant": "message", "rate_limit_event": "type"}
"""For each type of event, a field that it always has."""
_NO_PROMPT = (
    "the stream does not hold the prompt, so the test has only the session's id and cannot be run. Record with "
    "`evalwright trace`, or with --input-format stream-json --replay-user-messages"
)


def is_event(record: Json) -> bool:
    """Whether a record is an event of the stream. Claude Code's saved sessions, which have `sessionId`, are not."""
    if record.get("type") == "user" and "content" in object_of(record.get("message")):
        return "sessionId" not in record
    return "session_id" in record and _FIELD_OF_EVENT.get(str(record.get("type")), "") in record


@dataclass
class _Session:
    """The events of one session so far."""

    id: str
    where: str
    reader: StreamReader
    turns: list[str] = field(default_factory=list)
    """What the user wrote."""
    busy: bool = False
    """Whether the model has replied since the last result."""

    def feed(self, event: Json) -> None:
        user_text = _user_text(event)
        # Any other text in the user's name is Claude Code's own, such as a skill that it loads.
        awaits_user = not self.busy and len(self.turns) == len(self.reader.turn_ends)
        if user_text is not None and awaits_user:
            self.turns.append(user_text)
            self.reader.transcript.messages.append(Message(role="user", content=user_text))
            return
        if event["type"] == "assistant":
            self.busy = True
        elif event["type"] == "result":
            self.busy = False
        self.reader.feed(event)

    @property
    def is_finished(self) -> bool:
        """Whether every turn, and at least one, has its result."""
        return not self.busy and len(self.reader.turn_ends) >= max(1, len(self.turns))


def _user_text(event: Json) -> str | None:
    """The text of an event that could be a turn of the user's."""
    if event["type"] != "user" or event.get("parent_tool_use_id") or event.get("isSynthetic"):
        return None
    content = object_of(event.get("message")).get("content")
    if any(block.get("type") == "tool_result" for block in objects_of(content)):
        return None
    return text_of(content)


def read_sessions(
    records: Iterable[SourceRecord], *, growing: bool, price: PriceCall | None = None
) -> Iterator[LogEntry]:
    """An entry for each session. In a `growing` file, a session that is still working is left."""
    unfinished = 0
    for session in _sessions(records, price):
        if growing and not session.is_finished:
            unfinished += 1
        else:
            yield LogEntry(session.where, digest(["claude", session.id]), functools.partial(_exchange, session))
    if unfinished:
        warn("unfinished_sessions", f"Left for a later import: {count(unfinished, 'session')} without a result yet.")


def _sessions(records: Iterable[SourceRecord], price: PriceCall | None) -> list[_Session]:
    sessions: dict[str, _Session] = {}
    unclaimed: list[Json] = []
    for record in records:
        event = record.fields
        if not isinstance(event.get("type"), str):
            continue
        session_id = text(event, "session_id")
        if session_id is None:
            # What was sent to Claude Code, logged ahead of its answer, has no session yet.
            if event["type"] == "user":
                unclaimed.append(event)
            continue
        if session_id not in sessions:
            sessions[session_id] = _Session(session_id, record.where, StreamReader(Transcript(), price=price))
        for item in [*unclaimed, event]:
            sessions[session_id].feed(item)
        unclaimed = []
    return list(sessions.values())


def _exchange(session: _Session) -> Exchange:
    reader = session.reader
    transcript = reader.transcript
    transcript.fault = reader.finish()
    if transcript.fault is None and (session.busy or not reader.results):
        transcript.fault = Fault(kind="setup", message="the stream ends before Claude Code's result")
    if not (reader.init or reader.results):
        transcript.usage.add_call(None)
    durations = [amount(result, "duration_ms") for result in reader.results]
    if known_durations := [duration for duration in durations if duration is not None]:
        transcript.latency_ms = sum(known_durations)
    if not session.turns:
        return Exchange({"name": session.id, "vars": {"session_id": session.id}}, transcript, notes=[_NO_PROMPT])
    transcript.prompt_length = 1
    fields: Json = {"input": session.turns[0]}
    if later_turns := session.turns[1:]:
        fields["turns"] = later_turns
    return Exchange(fields, transcript)


def _read(log: LogFile) -> Iterator[LogEntry]:
    return read_sessions(log.records, growing=log.growing, price=log.price)


FORMAT = LogFormat("claude-stream", "Claude Code's stream", lambda log: is_event(log.first), _read, takes_mapping=False)
