"""Numbers and scores as people, spreadsheets and other tools write them."""

import re
from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.text import quote

_MAX_CHARS = 40
_PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d{1,2})?|-?[1-9]\d{0,2}(\.\d{3})+,\d+")
_COMMA_GROUPS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SCORE_WORDS = {"true": 1.0, "false": 0.0}


def read_number(value: Any, field: str) -> float | None:
    """A number, or the one that a text spells. None for anything else, and a refusal if it could be either of two."""
    if jsontext.is_number(value):
        return float(value) if len(str(value)) <= _MAX_CHARS else None
    if not isinstance(value, str) or len(value.strip()) > _MAX_CHARS:
        return None
    digits = value.strip().removeprefix("$")
    if _AMBIGUOUS.fullmatch(digits):
        readings = f"{digits.replace(',', '')} or {digits.replace(',', '.')}"
        raise Refusal(f"{field} is {quote(value)}, which could be {readings}. Write it as one of those.")
    if _DECIMAL_COMMA.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    elif _COMMA_GROUPS.fullmatch(digits):
        digits = digits.replace(",", "")
    return float(digits) if _PLAIN.fullmatch(digits) else None


def read_score(value: Any, name: str) -> float | None:
    """A score as a number, with true as 1 and false as 0. None for a label, or for no value."""
    if isinstance(value, bool):
        return float(value)
    if isinstance(value, str) and value.strip().lower() in _SCORE_WORDS:
        return _SCORE_WORDS[value.strip().lower()]
    return read_number(value, name)


def read_scores(values: dict[str, Any]) -> dict[str, float]:
    """Those of some named values that are scores."""
    scores = {name: read_score(value, name) for name, value in values.items()}
    return {name: score for name, score in scores.items() if score is not None}
