"""Telling an outage of an app's provider from a crash of the app, when all that is seen is how the app ended.

A worker finds the provider's error behind an exception (`provider_errors`). For a command it is read from stderr.
"""

import re
from dataclasses import dataclass, field
from http import HTTPStatus

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.text import clip
from evalwright.formats.replies.errors import read_error
from evalwright.formats.replies.reply import ModelReply
from evalwright.host.processes import NODE_ERROR, NODE_VERSION
from evalwright.models.calls import AgentFault

_SHOWN_CHARS = 500

# What the SDKs and frameworks raise, as plain exceptions, when they find no key.
_NO_KEY = re.compile(
    r"Missing credentials\. Please pass|The api_key client option must be set|Could not resolve authentication method"
    r"|No API key was provided|API key is missing\. Pass it|Set the `\w+_API_KEY` environment variable"
)

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")
_PYTHON_ERROR = re.compile(r"[A-Za-z_][\w.]*(: .*)?")
_PYTHON_SDK_ERROR = re.compile(r"(openai|anthropic|groq|litellm|google\.genai|pydantic_ai)[\w.]*\.(\w+): (.*)")
_PYTHON_STATUS = re.compile(r"(?:Error code: |status_code: )?([45]\d\d)\b")
# litellm's messages have no status.
_STATUS_BY_CLASS = {
    "RateLimitError": 429,
    "InternalServerError": 500,
    "BadGatewayError": 502,
    "ServiceUnavailableError": 503,
    "AuthenticationError": 401,
}
_CONNECTION_CLASSES = ("APIConnectionError", "APITimeoutError", "Timeout")

_NODE_SDK = re.compile(r"node_modules[/\\](openai|ai|@ai-sdk|@anthropic-ai|@google[/\\]genai)[/\\]|vercel\.ai\.error")
_NODE_STATUS = re.compile(r"^\s+status(?:Code)?: ([45]\d\d),?$", re.MULTILINE)
_NODE_NO_CONNECTION = re.compile(r"\bAPIConnection(Timeout)?Error\b|Cannot connect to API")


@dataclass(frozen=True, slots=True)
class ProviderError:
    """An error that an app got from a model's provider. Without a status, the connection or the stream broke."""

    status: int | None
    text: str
    headers: dict[str, str] = field(default_factory=dict)


def fault_for(error: ProviderError | None, *, crash: str) -> AgentFault:
    """The fault of an app that ended with the message `crash`, after this error if there was one.

    A request that the provider found wrong is the app's own doing, so it stays a crash. A missing or refused key
    is not.
    """
    if _NO_KEY.search(crash):
        return AgentFault("setup", f"the app has no key for its provider: {crash}")
    if error is None:
        return AgentFault("crash", crash)
    reply = ModelReply(ModelCall())
    read_error(reply, error.text, status=error.status, headers=error.headers)
    fault = reply.fault
    shown = clip(" ".join(error.text.split()), _SHOWN_CHARS)
    if fault and fault.transient:
        message = f"the app's provider had an outage: {shown}"
        return AgentFault("provider", message, transient=True, retry_after_s=fault.retry_after_s, status=error.status)
    if fault and fault.kind == "setup" and error.status != HTTPStatus.NOT_FOUND:
        return AgentFault("setup", f"the app's provider refused its key or account: {shown}")
    return AgentFault("crash", crash)


def error_in_stderr(stderr: str) -> ProviderError | None:
    """The provider's error that a Python or Node program died of.

    Only an SDK's exception at the very end counts. One that was logged earlier may have been handled.
    """
    lines = [line.rstrip() for line in stderr.splitlines() if line.strip()]
    return _python_error(lines) or _node_error(lines)


def _python_error(lines: list[str]) -> ProviderError | None:
    """The outermost error of an SDK in the chain of tracebacks that the lines end with."""
    while len(lines) > 1 and lines[-2].startswith("  ") and _PYTHON_ERROR.fullmatch(lines[-1]):
        if error := _python_sdk_error(lines[-1]):
            return error
        start = max((index for index, line in enumerate(lines) if line == _TRACEBACK), default=0)
        if not start or not lines[start - 1].startswith(_CHAINED):
            break
        lines = lines[: start - 1]
    return None


def _python_sdk_error(line: str) -> ProviderError | None:
    match = _PYTHON_SDK_ERROR.fullmatch(line)
    if match is None:
        return None
    _, class_name, message = match.groups()
    if status := _PYTHON_STATUS.match(message):
        return ProviderError(int(status[1]), line)
    if class_name in _STATUS_BY_CLASS or class_name in _CONNECTION_CLASSES:
        return ProviderError(_STATUS_BY_CLASS.get(class_name), line)
    return None


def _node_error(lines: list[str]) -> ProviderError | None:
    """The error that the lines end with, as Node prints one: a line, then its stack and fields indented."""
    if lines and NODE_VERSION.fullmatch(lines[-1]):
        lines = lines[:-1]
    if not lines or lines[-1] != "}":
        return None
    # Only the end of stderr is kept, so a long error may have lost its first line.
    start = max((index for index, line in enumerate(lines[:-1]) if not line.startswith(" ")), default=0)
    printed = "\n".join(lines[start:])
    if (start and not NODE_ERROR.fullmatch(lines[start])) or not _NODE_SDK.search(printed):
        return None
    if statuses := _NODE_STATUS.findall(printed):
        return ProviderError(int(statuses[-1]), printed)
    return ProviderError(None, printed) if _NODE_NO_CONNECTION.search(printed) else None
