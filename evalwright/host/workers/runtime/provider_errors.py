"""Finds the error of a model's provider behind an exception, inside a worker process.

Like `main`, it runs in the project's interpreter. It knows the SDKs' classes by name, and imports none of them.
Whether such an error is an outage is decided in `agents.outages`.
"""

from __future__ import annotations

import traceback
from typing import Any

_SDKS = ("openai", "anthropic", "groq", "litellm", "google.genai")
_PROVIDER_ERRORS = {
    *((sdk, "APIError") for sdk in _SDKS),
    ("pydantic_ai", "ModelHTTPError"),
    ("pydantic_ai", "ModelRateLimitError"),
    ("pydantic_ai", "ModelUnavailableError"),
    ("pydantic_ai", "ModelServerError"),
    ("pydantic_ai", "ModelConnectionError"),
    ("langchain_core", "ModelRateLimitError"),
    ("langchain_core", "ModelAPIError"),
    ("langchain_core", "ModelConnectionError"),
    ("langchain_core", "ModelTimeoutError"),
}
# litellm raises a subclass of the first, with status 500, when a model's answer does not fit the app's schema.
_NOT_THE_PROVIDERS = ("APIResponseValidationError", "APIWebhookValidationError")
_HTTP_LIBRARIES = ("httpx", "httpx2", "httpcore", "httpcore2", "contextlib")
_WAIT_HEADERS = ("retry-after", "retry-after-ms")
_TEXT_CHARS = 5000
_MAX_DEPTH = 30


def provider_error(error: BaseException | None, depth: int = 0) -> dict[str, Any] | None:
    """The status, text and headers of the provider's error that an exception is, or was raised in handling."""
    if error is None or depth > _MAX_DEPTH:
        return None
    if _is_from_provider(error):
        return _describe(error)
    if any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__):
        # One member that is the app's own bug is enough to fail the trial.
        found = [provider_error(member, depth + 1) for member in getattr(error, "exceptions", ())]
        return found[0] if all(found) else None
    return provider_error(error.__cause__ or error.__context__, depth + 1)


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return any(module == package or module.startswith(package + ".") for package in packages)


def _is_from_provider(error: BaseException) -> bool:
    bases = type(error).__mro__
    if any(base.__name__ in _NOT_THE_PROVIDERS for base in bases):
        return False
    for base in bases:
        if any(base.__name__ == name and _is_in(base.__module__, (package,)) for package, name in _PROVIDER_ERRORS):
            return True
        if base.__name__ == "TransportError" and _is_in(base.__module__, _HTTP_LIBRARIES):
            return _was_raised_for_sdk(error)
    return False


def _was_raised_for_sdk(error: BaseException) -> bool:
    """Whether an SDK made the request that failed, as opposed to one of the app's tools."""
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = [module for module in modules if not _is_in(module, _HTTP_LIBRARIES)]
    return bool(callers) and _is_in(callers[-1], _SDKS)


def _describe(error: BaseException) -> dict[str, Any]:
    # google-genai has the status in `code`. An error in the middle of a stream has status 200, or none.
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    status = next((status for status in statuses if isinstance(status, int) and status >= 400), None)
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None) or {}
    return {
        "status": status,
        "text": f"{type(error).__name__}: {error}"[:_TEXT_CHARS],
        "headers": {name: str(headers[name]) for name in _WAIT_HEADERS if name in headers},
    }
