"""Langfuse's exports hold inputs and outputs as JSON text, so plain text comes in quotes."""

from contextlib import suppress
from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.formats.fields import Json, object_of

_ENCODED_KEYS = ("input", "output", "expectedOutput", "expected_output")
_ROW_KEYS = ("bookmarked", "htmlPath", "parentObservationId", "sourceTraceId", "source_trace_id")


def is_download(record: Json) -> bool:
    """Whether it is a downloaded trace, which has its observations beside it."""
    return "observations" in record and "input" in object_of(record.get("trace"))


def unquoted(record: Json) -> Json:
    """A record of Langfuse's without the quotes around its texts. Any other record stays as it is."""
    if is_download(record):
        return record | {"trace": _with_values_decoded(record["trace"])}
    return record if record.keys().isdisjoint(_ROW_KEYS) else _with_values_decoded(record)


def _with_values_decoded(fields: Json) -> Json:
    return type(fields)({key: _decoded(value) if key in _ENCODED_KEYS else value for key, value in fields.items()})


def _decoded(value: Any) -> Any:
    if isinstance(value, str) and value.startswith('"'):
        with suppress(Refusal):
            return jsontext.loads(value)
    return value
