"""What every log reader gives: a prompt that can be put to an agent again, the answer, and the model calls."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from evalwright.core import jsontext
from evalwright.core.calls.model_calls import Incomplete, ModelCall
from evalwright.core.messages import Message
from evalwright.core.text import clip
from evalwright.core.transcript import ImportedGrading, Transcript
from evalwright.formats.fields import Json
from evalwright.formats.logs.messages import read_chat, sendable
from evalwright.formats.replies.endings import incomplete_for

_REASON_CHARS = 1_000


@dataclass
class Exchange:
    """One record of a log, as a test and the trial that answered it."""

    fields: Json
    """The fields of the test, under our names."""
    transcript: Transcript | None = None
    """None where the fields say it all, as with a mapping."""
    bills: list[ModelCall] = field(default_factory=list)
    """Those of the transcript's model calls that are charged. The importer prices them and adds up the usage."""
    notes: list[str] = field(default_factory=list)
    """What could not be kept, worded to follow "In 3 records, "."""
    asked_model: str | None = None
    """The model that the request named, where the log has that apart from the one that answered."""
    variant: str | None = None
    """Which of its file's configurations gave the answer, if the file compares several."""


@dataclass(frozen=True, slots=True)
class LogEntry:
    """A record of a log, which is only converted if it is chosen."""

    where: str
    hash: str
    read: Callable[[], Exchange]
    size: int = 0


def exchange(prompt: list[Json], answer: list[Message], tools: list[Json], finish: Any = None) -> Exchange:
    """The exchange of a prompt and its answer. `finish` is the provider's reason for stopping.

    The system prompt and earlier turns go into the test, and only the answer's calls are the trial's own.
    """
    is_one_question = len(prompt) == 1 and prompt[0]["role"] == "user" and isinstance(prompt[0]["content"], str)
    fields: Json = {"input": prompt[0]["content"]} if is_one_question else {"messages": sendable(prompt)}
    if tools:
        fields["tools"] = tools
    transcript = Transcript(reports_tools=True)
    set_incomplete(transcript, incomplete_for(finish) if isinstance(finish, str) else None)
    transcript.begin(read_chat(prompt))
    transcript.messages += answer
    replies = [message for message in answer if message.role == "assistant" and not message.subagent]
    transcript.output = next((message.text for message in reversed(replies) if message.text), "")
    last_calls = replies[-1].tool_calls if replies else None
    if last_calls and not any(call.answered for call in last_calls):
        # As with a model agent, calls that nobody ran are the output.
        transcript.output = jsontext.as_text([{"tool": call.tool, "arguments": call.arguments} for call in last_calls])
        transcript.finish_reason = transcript.finish_reason or "tool_calls"
    return Exchange(fields, transcript)


def set_grading(result: Exchange, scores: dict[str, float] | None, reason: str | None = None) -> None:
    """Keep the scores that another tool gave a trial, and the reason for its verdict."""
    assert result.transcript is not None
    if scores is not None or reason:
        result.transcript.imported = ImportedGrading(scores=scores, reason=clip(reason or "", _REASON_CHARS))


def set_incomplete(transcript: Transcript, incomplete: Incomplete | None) -> None:
    """Record why the last reply is not a whole answer, with the finish reason that a model agent would give."""
    transcript.incomplete = incomplete
    if incomplete == "cut":
        transcript.finish_reason = "length"
    elif incomplete == "filtered":
        transcript.finish_reason = "content_filter"
