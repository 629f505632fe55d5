"""The sessions that Claude Code saves under ~/.claude/projects, turned into the events of its stream."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from evalwright.core.errors import Refusal
from evalwright.core.messages import text_of
from evalwright.core.notices import warn
from evalwright.formats.fields import Json, object_of, objects_of, text
from evalwright.formats.logs.claude.sessions import read_sessions
from evalwright.formats.logs.exchanges import LogEntry
from evalwright.formats.logs.log_format import LogFile, LogFormat
from evalwright.formats.readers.json_file import SourceRecord

_COMMAND = re.compile(r"<command-(name|args)>(.*?)</command-\1>", re.DOTALL)
_LOCAL_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<bash-stdout>")
"""What follows a command that Claude Code ran itself, without asking the model."""
_OWN_TEXT = ("[Request interrupted", "<task-notification>")
_OWN_FLAGS = ("isMeta", "isCompactSummary")


def _recognises(log: LogFile) -> bool:
    lines = [record.fields for record in log.head if "type" in record.fields and "output" not in record.fields]
    return any("leafUuid" in line or {"parentUuid", "sessionId"} <= line.keys() for line in lines)


@dataclass
class _SavedSession:
    """The events that a stream would have had. A saved session has no results, so each turn is given one."""

    where: str
    events: list[Json] = field(default_factory=list)
    _typed: list[str] = field(default_factory=list)
    """What the user wrote since the model's last reply."""
    _replies: list[Json] = field(default_factory=list)
    """The main agent's lines in this turn."""
    _totals: Json | None = None
    """What each model has used in the whole session, unless a reply came after that was written."""

    def add(self, line: Json) -> None:
        subagent = text(line, "agentId") or "subagent" if line.get("isSidechain") else None
        if line.get("type") == "cost-state":
            self._totals = object_of(line.get("modelUsage")) or None
        elif line.get("type") == "user":
            self._add_user_line(line, subagent)
        elif line.get("type") == "assistant":
            self._add_reply(line, subagent)

    def _add_user_line(self, line: Json, subagent: str | None) -> None:
        message = object_of(line.get("message"))
        written = text_of(message.get("content"))
        if subagent or _has_results(message.get("content")):
            self.events.append({"type": "user", "message": message, "parent_tool_use_id": subagent})
        elif written.startswith(_LOCAL_OUTPUT):
            self._typed = self._typed[:-1]
        elif written and not written.startswith(_OWN_TEXT) and not any(map(line.get, _OWN_FLAGS)):
            command = dict(_COMMAND.findall(written)) if written.startswith("<command-") else {}
            self._typed.append(f"{command['name']} {command.get('args', '')}".strip() if "name" in command else written)

    def _add_reply(self, line: Json, subagent: str | None) -> None:
        message = object_of(line.get("message"))
        is_error = bool(line.get("isApiErrorMessage"))
        if message.get("model") == "<synthetic>" and not is_error:
            return
        if subagent is None:
            self._start_turn()
            self._replies.append(line)
        self._totals = None
        self.events.append({"type": "assistant", "message": message, "parent_tool_use_id": subagent, "error": is_error})
        if message.get("stop_reason") and not is_error:
            # Only a line with the reason for stopping is sure to have the reply's final counts.
            start = {"type": "message_start", "message": message}
            end = {"type": "message_delta", "usage": message.get("usage")}
            self.events += [{"type": "stream_event", "event": event} for event in (start, end)]

    def _start_turn(self) -> None:
        if not self._typed:
            return
        if self._replies:
            self.events.append(self._result() | {"is_error": False})
        self.events.append({"type": "user", "message": {"content": "\n\n".join(self._typed)}})
        self._typed = []
        self._replies = []

    def _result(self) -> Json:
        messages = [object_of(line.get("message")) for line in self._replies]
        last = messages[-1]
        blocks = [message.get("content") for message in messages if message.get("id") == last.get("id")]
        return {
            "type": "result",
            "subtype": "success",
            "result": "".join(map(text_of, blocks)),
            "stop_reason": last.get("stop_reason"),
            "is_error": bool(self._replies[-1].get("isApiErrorMessage")),
            "api_error_status": self._replies[-1].get("apiErrorStatus"),
        }

    def stream(self, *, growing: bool) -> list[Json]:
        """The events, with a last result if the session has ended. There are none if the model never replied."""
        if not self._replies:
            return []
        last_blocks = objects_of(object_of(self._replies[-1].get("message")).get("content"))
        is_working = any(block.get("type") in ("tool_use", "thinking") for block in last_blocks[-1:])
        events = [{"type": "system", "subtype": "init"}, *self.events]
        if is_working or (growing and self._typed):
            return events
        return [*events, self._result() | ({"modelUsage": self._totals} if self._totals else {})]


def _is_prompt(line: Json) -> bool:
    content = object_of(line.get("message")).get("content")
    is_own = any(map(line.get, (*_OWN_FLAGS, "isSidechain"))) or text_of(content).startswith(_OWN_TEXT)
    return line.get("type") == "user" and not is_own and not _has_results(content)


def _has_results(content: object) -> bool:
    return any(block.get("type") == "tool_result" for block in objects_of(content))


def _current_lines(lines: list[Json]) -> list[Json]:
    """A session's lines, without repeats and without the turns that the user took back.

    A resumed session may repeat its earlier lines. After a rewind, the new prompt has the parent of the old one.
    """
    current: list[Json] = []
    seen: set[str] = set()
    prompt_positions: dict[str | None, int] = {}
    for line in lines:
        line_id = text(line, "uuid")
        if line_id in seen:
            continue
        if line_id:
            seen.add(line_id)
        if line_id and _is_prompt(line):
            parent = text(line, "parentUuid")
            if (start := prompt_positions.get(parent)) is not None:
                warn("rewound_turns", "Turns that the user took back by rewinding a session were left out.")
                del current[start:]
                prompt_positions = {key: position for key, position in prompt_positions.items() if position < start}
            prompt_positions[parent] = len(current)
        current.append(line)
    return current


def _session(records: list[SourceRecord]) -> _SavedSession:
    session = _SavedSession(records[0].where)
    for line in _current_lines([record.fields for record in records]):
        session.add(line)
    return session


def _read(log: LogFile) -> Iterator[LogEntry]:
    records: dict[str, list[SourceRecord]] = {}
    for record in log.records:
        if session_id := text(record.fields, "sessionId"):
            records.setdefault(session_id, []).append(record)
    saved = {session_id: _session(of_session) for session_id, of_session in records.items()}
    if not saved and not _recognises(log):
        raise Refusal("is not a Claude Code session, because no line has a sessionId")
    events = [
        SourceRecord(session.where, event | {"session_id": session_id})
        for session_id, session in saved.items()
        for event in session.stream(growing=log.growing)
    ]
    if not events:
        warn("empty_sessions", "Files with only a subagent's messages, or with no reply, were left out.")
    return read_sessions(events, growing=log.growing, price=log.price)


FORMAT = LogFormat("claude-session", "Claude Code's saved sessions", _recognises, _read, takes_mapping=False)
