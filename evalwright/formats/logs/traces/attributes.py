"""The lists and objects that are flattened into a span's attributes, and our own attributes for an app's steps."""

from evalwright.formats.fields import Json

APP_INPUT = "app.input"
APP_OUTPUT = "app.output"
"""What a step of an app was given and returned, in whatever form. Only the outermost step's are read."""
_MAX_INDEX_DIGITS = 8


def under(attributes: Json, prefix: str) -> Json:
    """The attributes whose keys have a prefix, without it."""
    return {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix)}


def numbered(attributes: Json, prefix: str) -> list[Json]:
    """The list of objects that was flattened into the keys PREFIX.0.name, PREFIX.1.name and so on."""
    items: dict[int, Json] = {}
    for key, value in under(attributes, f"{prefix}.").items():
        index, _, name = key.partition(".")
        if index.isdecimal() and len(index) <= _MAX_INDEX_DIGITS and name:
            items.setdefault(int(index), {})[name] = value
    return [items[index] for index in sorted(items)]
