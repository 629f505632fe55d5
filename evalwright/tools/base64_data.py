"""Keeping base64 out of replies. Logs and messages may hold whole images, which a reader pays for and cannot see."""

import re
from typing import Any

_ENCODED = r"[A-Za-z0-9+/_-]{64,}={0,2}"
# How PNG, JPEG, GIF, WebP or WAV, PDF and MP3 files start, since an error may quote one without saying what it is.
_FILE_STARTS = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "JVBERi0", "SUQz")
_IN_TEXT = re.compile(rf"(?:(?<=;base64,)|(?<![A-Za-z0-9+/])(?={'|'.join(_FILE_STARTS)})){_ENCODED}")
_ONLY_ENCODED = re.compile(_ENCODED)
# Where OpenAI, Anthropic, Gemini and MCP put an image or a sound, and the keys that stand beside it.
_DATA_KEYS = ("data", "file_data", "b64_json")
_MEDIA_KEYS = frozenset(("format", "media_type", "mime_type", "mimeType", "filename", "b64_json"))


def without_base64(value: Any) -> Any:
    """A JSON value with a note of the size in place of each file that it holds as base64."""
    if isinstance(value, str):
        may_have_file = any(mark in value for mark in (";base64,", *_FILE_STARTS))
        return _IN_TEXT.sub(_note, value) if may_have_file else value
    if isinstance(value, list):
        return [without_base64(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: without_base64(item) for key, item in value.items()}
    if not _MEDIA_KEYS.isdisjoint(fields):
        for key in _DATA_KEYS:
            if isinstance(fields.get(key), str) and (match := _ONLY_ENCODED.fullmatch(fields[key])):
                fields[key] = _note(match)
    return fields


def _note(encoded: re.Match[str]) -> str:
    return f"[{len(encoded[0]):,} characters left out]"
