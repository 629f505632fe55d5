"""Specs name secrets as ${NAME}. Values are read when needed and masked in whatever comes back."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

from evalwright.core.errors import Refusal
from evalwright.core.messages import Record
from evalwright.host import trust

_VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\{{({_VARIABLE_NAME})\}}")
_SECRET_NAME = re.compile(
    r"((^|[-_]|api)key|(?<![be]os_)(?<!pad_)token|secret|password|authorization|cookie)$", re.IGNORECASE
)

# Masking a short or ordinary value, such as "test", would rewrite honest answers and change their grades.
_MIN_NAMED_CHARS = 8
_MIN_AMBIENT_CHARS = 16

R = TypeVar("R", bound=Record)


def references(*texts: str) -> list[str]:
    return [name for text in texts for name in _REFERENCE.findall(text)]


def secret_references(*texts: str) -> list[str]:
    """The variables whose names say that they are secrets."""
    return [name for name in references(*texts) if _SECRET_NAME.search(name)]


def named_in_url(url: str) -> list[str]:
    return [*secret_references(url), *named_in(_url_values(url))]


def _url_values(url: str) -> dict[str, str]:
    password = re.search(r"://[^/@:]*:([^/@]*)@", url)
    return {"password": password[1] if password else "", **dict(parse_qsl(url.partition("?")[2]))}


def named_in(values: Mapping[str, str]) -> list[str]:
    """The variables in a mapping that are secrets, by their own name or by the key that they fill."""
    return [
        name
        for key, value in values.items()
        for name in (references if _SECRET_NAME.search(key) else secret_references)(value)
    ]


def read(name: str) -> str:
    trust.check_variables([name])
    if not (value := os.environ.get(name, "").strip()):
        raise Refusal(f"the environment variable {name} is not set in the server's environment")
    return value


def expand(text: str) -> str:
    return _REFERENCE.sub(lambda match: read(match[1]), text)


def check_name(name: str) -> str:
    # The message leaves the text out, since it may be the key itself.
    if not re.fullmatch(_VARIABLE_NAME, name) or (len(name) > 30 and not name.isupper()):
        raise Refusal("should be the name of an environment variable, such as OPENAI_API_KEY, not its value")
    return name


def first_secret(values: Mapping[str, Any]) -> str | None:
    """The first key that is named like a secret and has text for a value."""
    return next((key for key, text in values.items() if isinstance(text, str) and _SECRET_NAME.search(key)), None)


def refuse_literals(values: Mapping[str, str | None]) -> None:
    if key := first_secret({key: text for key, text in values.items() if text and not references(text)}):
        raise Refusal(
            f"{key} looks like a secret, and specs are stored. "
            "Put the value in an environment variable and write ${NAME} here."
        )


def check_url(url: str) -> str:
    if not _REFERENCE.match(url):
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise Refusal("should be a URL that starts with http:// or https://")
    refuse_literals(_url_values(url))
    return url


def expand_url(url: str) -> str:
    try:
        parts = urlsplit(expanded := expand(url))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except Refusal:
        raise
    except ValueError:
        usable = False
    if not usable:
        raise Refusal(f"{url} does not give a usable http:// or https:// URL")
    return expanded


class Masker:
    """Replaces secret values with ${NAME}: the named ones, and any that a child could inherit."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        least = {name: _MIN_AMBIENT_CHARS for name in os.environ if _SECRET_NAME.search(name)}
        least.update(dict.fromkeys(names, _MIN_NAMED_CHARS))
        self._masks: dict[str, str] = {}
        for name, shortest in least.items():
            if len(value := os.environ.get(name, "").strip()) >= shortest:
                # An error that quotes a JSON reply is escaped once more when it is stored.
                forms = [value, repr(value)[1:-1], quote(value, safe="", errors="replace")]
                for _ in range(3):
                    forms += [json.dumps(form, ensure_ascii=flag)[1:-1] for form in forms for flag in (True, False)]
                for form in forms:
                    self._masks[form] = f"${{{name}}}"
        self._longest_first = sorted(self._masks, key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._longest_first:
            text = text.replace(value, self._masks[value])
        if "…(+" in text:
            for value in self._longest_first:
                # An error message may have been clipped in the middle of a secret.
                for length in range(len(value) - 1, _MIN_NAMED_CHARS - 1, -1):
                    text = text.replace(f"{value[:length]}…(+", f"{self._masks[value]}…(+")
        if ")…" in text:
            for value in self._longest_first:
                for start in range(1, len(value) - _MIN_NAMED_CHARS + 1):
                    text = text.replace(f")…{value[start:]}", f")…{self._masks[value]}")
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def record(self, record: R) -> R:
        if self._masks and self.text(text := record.to_json()) != text:
            return record.model_validate(self.value(record.model_dump()))
        return record
