"""Secrets in specs: finding references to them, reading their values, and masking those values.

Specs are stored, so they name a secret as ${NAME}. Its value is read from the environment when it is needed, and is
masked in whatever comes back.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import map_texts
from evalwright.core.messages import Record
from evalwright.host import trust

WORKSPACE_REFERENCE = "${EVALWRIGHT_WORKSPACE}"
"""Stands for the path of a trial's workspace. It looks like a reference, but is not read from the environment."""
KEY_MASK = "[key]"
"""Stands for a key that an app sent, and that no variable of ours holds."""

_VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\{{({_VARIABLE_NAME})\}}")
# The exceptions are OpenAI's prompt_cache_key, and a tokenizer's bos_token, eos_token and pad_token.
_SECRET_NAME = re.compile(
    r"((^|[-_]|api)(?<!prompt_cache_)key|(?<![be]os_)(?<!pad_)token|secret|password|authorization|cookie)$",
    re.IGNORECASE,
)
# These names are secrets' too, but saved specs may have literals under them, and those specs must still be read.
_LIKELY_SECRET_NAME = re.compile(
    r"(^|[-_])(pat|pass|passwd|passphrase|credentials?|dsn|secret|password)($|[-_]\d+$)|[-_]pwd$"
    r"|(access|secret|private|auth|license|master)key$"
    r"|(api_?key|secret_key|access_token|auth_token)[-_](?!env$|file$|path$|name$|header$|url$)[a-z0-9]+$",
    re.IGNORECASE,
)
# How the keys of OpenAI, Anthropic, GitHub, GitLab, Slack, Hugging Face, Google and AWS start.
_KEY_SHAPE = re.compile(r"(sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_|AIza|AKIA)[\w-]{16,}")
_KEY_IN_TEXT = re.compile(rf"(?<![\w-]){_KEY_SHAPE.pattern}")
_URL_PASSWORD = re.compile(r"://[^/@:]*:([^/]*)@")
_DOTENV = re.compile(r"\.envrc|\.env(\.(?!.*(example|sample|template|dist|defaults)$).+)?")
# litellm reads these for Bedrock and Vertex AI, and their names do not end like a secret's.
_CLOUD_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "VERTEXAI_CREDENTIALS", "VERTEX_CREDENTIALS")

# Masking a short or ordinary value, such as "test", would rewrite honest answers and change their grades.
_MIN_NAMED_CHARS = 8
_MIN_AMBIENT_CHARS = 16
"""For a variable that no spec names, and that only has a name like a secret's."""
_MAX_MIXED_CASE_NAME_CHARS = 30
"""A longer text that is not in capitals is more likely a key than a variable's name."""
_JSON_ESCAPE_DEPTH = 3

# Where `core.text` has cut a text short, one of these is next to what is left.
_AFTER_CLIPPED_HEAD = "…(+"
_BEFORE_CLIPPED_TAIL = ")…"

masked_keys: set[str] = set()
"""Keys that this process has made, and that no variable holds. Every `Masker` made meanwhile masks them."""

R = TypeVar("R", bound=Record)


def references(*texts: str) -> list[str]:
    """The variables that these texts refer to as ${NAME}."""
    return [name for text in texts for name in _REFERENCE.findall(text.replace(WORKSPACE_REFERENCE, ""))]


def secret_references(*texts: str) -> list[str]:
    """The variables that these texts refer to, and whose names say that they are secrets."""
    return [name for name in references(*texts) if _is_secret_name(name)]


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _LIKELY_SECRET_NAME.search(name))


def is_dotenv(file_name: str) -> bool:
    """Whether a file of this name is where projects keep secrets, as `.env.local` is and `.env.example` is not."""
    return _DOTENV.fullmatch(file_name) is not None


def named_in_url(url: str) -> list[str]:
    """The variables in a URL that are secrets, by their own name or because they fill its password or a key."""
    return [*secret_references(url), *named_in(_url_values(url))]


def _url_values(url: str) -> dict[str, str]:
    """A URL's password and query parameters, by name."""
    password = re.search(r"://[^/@:]*:([^/@]*)@", url)
    _, _, query = url.partition("?")
    return {"password": password[1] if password else "", **dict(parse_qsl(query))}


def named_in(values: Mapping[str, str]) -> list[str]:
    """The variables in a mapping that are secrets, by their own name or by the key that they fill."""
    names: list[str] = []
    for key, value in values.items():
        names += references(value) if _is_secret_name(key) else secret_references(value)
    return names


def read(name: str) -> str:
    """An environment variable's value. It is refused if the variable is unset, blank or not allowed."""
    trust.check_variables([name])
    value = os.environ.get(name, "").strip()
    if not value:
        raise Refusal(f"the environment variable {name} is not set in the server's environment")
    return value


def expand(text: str) -> str:
    """Replace each ${NAME} with the variable's value."""
    return _REFERENCE.sub(lambda match: read(match[1]), text) if "${" in text else text


def expand_all_but_workspace(text: str) -> str:
    """As `expand`, but leave ${EVALWRIGHT_WORKSPACE} for each trial to fill in."""
    return WORKSPACE_REFERENCE.join(expand(part) for part in text.split(WORKSPACE_REFERENCE))


def uses_workspace(env: Mapping[str, str]) -> bool:
    return any(WORKSPACE_REFERENCE in value for value in env.values())


def check_name(name: str) -> str:
    """Validate a field that should hold a variable's name."""
    looks_like_key = len(name) > _MAX_MIXED_CASE_NAME_CHARS and not name.isupper()
    if looks_like_key or not re.fullmatch(_VARIABLE_NAME, name):
        # The message leaves the text out, since it may be the key itself.
        raise Refusal("should be the name of an environment variable, such as OPENAI_API_KEY, not its value")
    return name


def first_secret(values: Mapping[str, Any]) -> str | None:
    """The first key that is named like a secret and has text for a value."""
    return next((key for key, text in values.items() if isinstance(text, str) and _SECRET_NAME.search(key)), None)


def refuse_literals(values: Mapping[str, str | None]) -> None:
    """Refuse a mapping in which a secret is written out instead of referred to."""
    literals = {key: text for key, text in values.items() if text and not _REFERENCE.search(text)}
    if key := first_secret(literals):
        raise _written_out(key)


def refuse_likely_literals(spec: Any) -> None:
    """Refuse a new spec with what is probably a secret in an `env` or `headers`. It is stricter than reading one."""
    if isinstance(spec, list):
        for item in spec:
            refuse_likely_literals(item)
    if not isinstance(spec, dict):
        return
    for field, value in spec.items():
        if field not in ("env", "headers"):
            refuse_likely_literals(value)
        elif isinstance(value, dict):
            for key, text in value.items():
                if isinstance(text, str) and not _REFERENCE.search(text) and _ambient_secrets(key, text):
                    raise _written_out(key)


def _written_out(key: str) -> Refusal:
    return Refusal(
        f"{key} looks like a secret, and specs are stored. "
        "Put the value in an environment variable and write ${NAME} here."
    )


def _ambient_secrets(name: str, value: str) -> list[str]:
    """The parts of a variable's value that are secret by their own looks, or by its name."""
    is_named = (_is_secret_name(name) or name in _CLOUD_SECRETS) and not _is_file_of_secrets(name, value)
    found = [value] if is_named or _KEY_SHAPE.fullmatch(value) else []
    if password := _URL_PASSWORD.search(value):
        found += [password[1], unquote(password[1])]
    return [text for text in found if len(text) >= _MIN_AMBIENT_CHARS]


def _is_file_of_secrets(name: str, value: str) -> bool:
    """Whether it only says where the secrets are, as GOOGLE_APPLICATION_CREDENTIALS does."""
    return "CREDENTIAL" in name.upper() and value.endswith(".json")


def check_url(url: str) -> str:
    """Validate a URL in a spec. If it starts with ${NAME}, its form is checked later, by `expand_url`."""
    if not _REFERENCE.match(url):
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise Refusal("should be a URL that starts with http:// or https://")
    refuse_literals(_url_values(url))
    return url


def expand_url(url: str) -> str:
    """Replace each ${NAME} in a URL, and refuse a result that cannot be called."""
    expanded = expand(url)
    if not _is_usable(expanded):
        raise Refusal(f"{url} does not give a usable http:// or https:// URL")
    return expanded


@functools.lru_cache(maxsize=256)
def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _written_forms(value: str) -> list[str]:
    """The ways in which a secret may appear in text: as it is, or escaped by Python, for a URL or as JSON."""
    forms = [value, repr(value)[1:-1]]
    forms += [quote(value, safe=safe, errors="replace") for safe in ("", "/")]
    forms.append(quote_plus(value, errors="replace"))
    # An error that quotes a JSON reply is escaped once more when it is stored.
    for _ in range(_JSON_ESCAPE_DEPTH):
        for form in list(forms):
            forms.append(json.dumps(form, ensure_ascii=True)[1:-1])
            forms.append(json.dumps(form, ensure_ascii=False)[1:-1])
    return forms


@functools.lru_cache(maxsize=1024)
def _ambient_masks(name: str, value: str) -> dict[str, str]:
    """The mask for each written form of the secrets in a variable that no spec need name."""
    masks: dict[str, str] = {}
    for secret in _ambient_secrets(name, value):
        masks.update(dict.fromkeys(_written_forms(secret), "${" + name + "}" if secret == value else KEY_MASK))
    password = _URL_PASSWORD.search(value)
    if password and password[1]:
        # Even a short password can be told from honest text while it stands between its user and its host.
        in_url = value[password.start() : password.end()]
        masks[in_url] = in_url.removesuffix(f"{password[1]}@") + f"{KEY_MASK}@"
        masks.update(dict.fromkeys(_written_forms(value), "${" + name + "}"))
    return masks


def mask_key_shapes(value: Any) -> Any:
    """Mask what is shaped like a provider's key in a JSON value. It is for text from a program on another machine."""

    def mask(match: re.Match[str]) -> str:
        # Without a digit it is more likely words, such as hf_hub_download_with_retry.
        return KEY_MASK if any(char.isdigit() for char in match[0]) else match[0]

    return map_texts(value, lambda text: _KEY_IN_TEXT.sub(mask, text))


class Masker:
    """Replaces secret values with ${NAME}: those of the variables named, and any that a child could inherit."""

    def __init__(self, names: Iterable[str] = (), *, keys: Iterable[str] = ()) -> None:
        """`keys` are further values to mask, which have no name."""
        self._masks: dict[str, str] = {}
        for key in (*keys, *masked_keys):
            if len(key) >= _MIN_AMBIENT_CHARS:
                self._masks.update(dict.fromkeys(_written_forms(key), KEY_MASK))
        for name, value in os.environ.items():
            self._masks.update(_ambient_masks(name, value.strip()))
        for name in names:
            value = os.environ.get(name, "").strip()
            if len(value) >= _MIN_NAMED_CHARS:
                self._masks.update(dict.fromkeys(_written_forms(value), "${" + name + "}"))
        # One secret may contain another.
        self._longest_first = sorted(self._masks, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Mask a text, including what is left of a secret where the text was clipped in the middle of it."""
        for secret in self._longest_first:
            text = text.replace(secret, self._masks[secret])
        if _AFTER_CLIPPED_HEAD in text:
            text = self._mask_clipped_heads(text)
        if _BEFORE_CLIPPED_TAIL in text:
            text = self._mask_clipped_tails(text)
        return text

    def first_found(self, text: str) -> str | None:
        """The mask of a secret that is in a text, if any is."""
        return next((self._masks[secret] for secret in self._longest_first if secret in text), None)

    def _mask_clipped_heads(self, text: str) -> str:
        for secret in self._longest_first:
            for length in reversed(range(_MIN_NAMED_CHARS, len(secret))):
                text = text.replace(secret[:length] + _AFTER_CLIPPED_HEAD, self._masks[secret] + _AFTER_CLIPPED_HEAD)
        return text

    def _mask_clipped_tails(self, text: str) -> str:
        for secret in self._longest_first:
            for length in reversed(range(_MIN_NAMED_CHARS, len(secret))):
                text = text.replace(_BEFORE_CLIPPED_TAIL + secret[-length:], _BEFORE_CLIPPED_TAIL + self._masks[secret])
        return text

    def value(self, value: Any) -> Any:
        """Mask every string in a JSON value, keys included."""
        if not self._masks:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def record(self, record: R) -> R:
        """A masked copy of a record, or the record itself if it holds no secret."""
        if not self._masks:
            return record
        text = record.to_json()
        if self.text(text) == text:
            return record
        return record.model_validate(self.value(record.model_dump()))
