"""Editing the user's last message, in a list of messages as a test has them."""

from collections.abc import Callable
from typing import Any

_Messages = list[dict[str, Any]]


def with_last_user_text(messages: _Messages, text: str) -> _Messages:
    """The messages with the last user message's text replaced, and its images and other parts kept."""

    def replace(content: Any) -> Any:
        if not isinstance(content, list):
            return text
        other_parts = [part for part in content if isinstance(part, dict) and "text" not in part]
        return [_text_part(text), *other_parts]

    return _edited(messages, replace)


def with_text_added(messages: _Messages, text: str) -> _Messages:
    """The messages with more text at the end of the user's last one."""

    def add(content: Any) -> Any:
        return [*content, _text_part(text)] if content and isinstance(content, list) else f"{content or ''}{text}"

    return _edited(messages, add)


def with_parts_added(messages: _Messages, parts: list[dict[str, Any]]) -> _Messages:
    """The messages with more parts, such as images, at the end of the user's last one."""

    def add(content: Any) -> Any:
        if isinstance(content, list):
            return [*content, *parts]
        return [_text_part(content), *parts] if content else parts

    return _edited(messages, add)


def _edited(messages: _Messages, edit: Callable[[Any], Any]) -> _Messages:
    """A copy in which `edit` has changed the content of the user's last message. If there is none, one is added."""
    from_user = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not from_user:
        return [*messages, {"role": "user", "content": edit(None)}]
    last = from_user[-1]
    changed = list(messages)
    changed[last] = messages[last] | {"content": edit(messages[last].get("content"))}
    return changed


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
