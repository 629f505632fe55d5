"""Telling a matrix's variants apart: short names for them, and a key to the levels that are only numbered."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from evalwright.core.jsontext import as_text
from evalwright.core.text import clip
from evalwright.storage.runs import Variant

# A longer level would not make a short name.
_MAX_LEVEL_CHARS = 40
_VALUE_CHARS = 20_000
_NUMBERED = re.compile(r"#\d+")
_MEANS_NOTHING_ALONE = re.compile(r"#\d+|[-+.\deE]*\d|true|false|null")


class ShortNames(NamedTuple):
    factors: list[str]
    names: list[str]


def short_names(variants: Sequence[Variant]) -> ShortNames:
    """Name a matrix's variants by their levels, if those are short and distinct. Otherwise both lists are empty."""
    first = variants[0].levels
    factors = [factor for factor in first if any(other.levels.get(factor) != first[factor] for other in variants)]
    labels = [variant.levels.get(factor) for variant in variants for factor in factors]
    if len(factors) < 2 or not all(isinstance(label, str) and len(label) <= _MAX_LEVEL_CHARS for label in labels):
        return ShortNames([], [])
    names = [" · ".join(_level_name(factor, variant.levels[factor]) for factor in factors) for variant in variants]
    return ShortNames(factors, names) if len(set(names)) == len(names) else ShortNames([], [])


def _level_name(factor: str, label: str) -> str:
    """A level's label. A number, or the like, comes after the last part of its factor's path."""
    if _MEANS_NOTHING_ALONE.fullmatch(label):
        return f"{factor.rpartition('.')[2]} {label}"
    return label


def unnamed_levels(variants: Sequence[Variant]) -> list[dict[str, Any]]:
    """Each level that has a number for a label, such as a long prompt, with its value and its variants' indexes."""
    levels: dict[tuple[str, str], dict[str, Any]] = {}
    for column, variant in enumerate(variants):
        for factor, label in variant.levels.items():
            if not (variant.spec and isinstance(label, str) and _NUMBERED.fullmatch(label)):
                continue
            if (factor, label) not in levels:
                value = clip(as_text(_value_at(variant.spec, factor)), _VALUE_CHARS)
                levels[factor, label] = {"factor": factor, "label": label, "value": value, "columns": []}
            levels[factor, label]["columns"].append(column)
    return sorted(levels.values(), key=lambda level: level["factor"])


def _value_at(spec: dict[str, Any], path: str) -> Any:
    """The value at a dotted path, or None if the spec leaves it at its default."""
    value: Any = spec
    for key in path.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value
