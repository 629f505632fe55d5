"""Specs, the objects that callers write: their base class, their names, and readable errors for wrong ones."""

import functools
import re
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from evalwright.core import jsontext
from evalwright.core.errors import Keys, Refusal, located, suggest
from evalwright.core.selectors import VersionSelector
from evalwright.core.text import quote

MAX_NAME_CHARS = 300
_MAX_ERRORS = 5
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


# The base class of every spec. It refuses an unknown field and suggests the nearest, and it takes a list or an object
# that was sent as a JSON string.
class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _decode_and_check_names(cls, data: Any) -> Any:
        data = decoded(data)
        if not isinstance(data, dict):
            return data
        takes_text = _fields_taking_text(cls)
        for key, value in data.items():
            if key not in takes_text:
                raise Refusal(f"unknown field {quote(key)}. {suggest(str(key), takes_text)}").at(key)
            if isinstance(value, str) and not takes_text[key]:
                with located(key):
                    data = {**data, key: decoded(value)}
        return data

    @classmethod
    def parse(cls, data: Any) -> Self:
        """Validate the data, and refuse it with a readable message if it is wrong."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise Refusal(explain(error)).at(*_keys_of(error.errors()[0])) from None

    def stored(self) -> dict[str, Any]:
        """The spec without its defaults, so that a field added later leaves old hashes as they are."""
        return self.model_dump(mode="json", exclude_defaults=True)


def decoded(value: Any) -> Any:
    """The list or object that a JSON string holds, since some clients send them so. Other values pass unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        return jsontext.loads(value)
    return value


@functools.cache
def _fields_taking_text(model: type[BaseModel]) -> dict[str, bool]:
    """For each field, by the name that callers write, whether it takes a string. Such a string is never decoded."""
    return {field.alias or name: _takes_text(field.annotation) for name, field in model.model_fields.items()}


def _takes_text(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        return _takes_text(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return any(map(_takes_text, typing.get_args(annotation)))
    return annotation in (str, Any) or origin is typing.Literal


def explain(error: ValidationError) -> str:
    """A validation error as one line, with its first few distinct problems."""
    problems = list(dict.fromkeys(_explain_one(detail) for detail in error.errors()))
    message = "; ".join(problems[:_MAX_ERRORS])
    if len(problems) > _MAX_ERRORS:
        message += f"; and {len(problems) - _MAX_ERRORS} more"
    return message


def _keys_of(detail: ErrorDetails) -> Keys:
    cause = detail.get("ctx", {}).get("error")
    return (*detail["loc"], *(cause.keys if isinstance(cause, Refusal) else ()))


def _explain_one(detail: ErrorDetails) -> str:
    location = detail["loc"]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if detail["type"] == "missing":
        return f"{path} is required"
    problem = _problem(detail)
    return f"{path}: {problem}" if location else problem


def _problem(detail: ErrorDetails) -> str:
    """What is wrong with a value: a validator's own message, or else pydantic's together with the value."""
    if detail["type"] == "value_error":
        return str(detail["ctx"]["error"])
    expectation = "should be an object" if detail["type"] == "model_type" else detail["msg"].removeprefix("Input ")
    value = detail["input"]
    shown = value if isinstance(value, str | int | float) else repr(value)
    return f"{expectation}, got {quote(shown)}"


S = TypeVar("S", bound=Spec)


def parse_tagged(data: Any, tag: str, classes: Mapping[str, type[S]]) -> S:
    """Parse an object whose `tag` field chooses its class."""
    data = decoded(data)
    if not isinstance(data, dict):
        raise Refusal(f"should be an object with a {tag}, got {quote(data)}")
    chosen = data.get(tag)
    if not isinstance(chosen, str):
        raise Refusal(f"{tag} is required. Valid: {', '.join(classes)}.")
    if chosen not in classes:
        raise Refusal(f"unknown {tag} {quote(chosen)}. {suggest(chosen, classes)}").at(tag)
    return classes[chosen].parse(data)


def check_name(name: str) -> str:
    """The name, if a definition may have it."""
    if not name or name != name.strip():
        raise Refusal(f"a name cannot be empty, or start or end with a space: {quote(name)}")
    if len(name) > MAX_NAME_CHARS:
        raise Refusal(f"a name has at most {MAX_NAME_CHARS} characters: {quote(name)}")
    if _CONTROL_CHARACTER.search(name):
        raise Refusal(f"a name cannot hold line breaks or control characters: {quote(name)}")
    if "@" in name and not VersionSelector.parse(name).is_latest:
        raise Refusal(f"a name cannot end in @pinned, or @ and a number, which selects a version: {quote(name)}")
    return name


Name = Annotated[str, AfterValidator(check_name)]
