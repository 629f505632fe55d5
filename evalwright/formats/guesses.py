"""Guesses about a record, and advice for one that could not be read: the arguments that would probably work."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import some
from evalwright.core.text import clip, quote
from evalwright.formats.fields import Json
from evalwright.formats.readers.columns import TableRow
from evalwright.formats.readers.json_file import lists_of_objects
from evalwright.formats.readers.tables import NO_HEADER_ADVICE

_WORDS = {
    "input": ("question", "prompt", "query", "instruction", "input", "request", "utterance", "task", "text", "q"),
    "expected": ("expected", "gold", "truth", "correct", "reference", "label", "target", "answer", "solution", "a"),
    "output": ("output", "completion", "response", "prediction", "generation", "reply", "answer"),
}
"""For each field, the words that its key is likely to have, the likeliest first."""
_SENTENCE = re.compile(r"(\S+\s+){5}|\w\s+\w.*[?.!:]$")
_OPTION_LETTER = re.compile(r"^\(?[A-Za-z][).:]")
_MAX_DEPTH = 3
_FIELDS_SHOWN = 20
_NAME_CHARS = 60


def advice(record: Json, *, with_output: bool) -> str:
    """What to do about a record in which no input was found."""
    if isinstance(record, TableRow) and any(_SENTENCE.search(name[:200]) for name in record):
        return f"The header seems to be missing, since the first row reads like a record. {NO_HEADER_ADVICE}"
    found = f"Its fields are {some((clip(name, _NAME_CHARS) for name in record), _FIELDS_SHOWN) or 'none'}."
    lists = {path: items for path, items in lists_of_objects(record).items() if not _is_messages(items)}
    if lists:
        path = max(lists, key=lambda path: len(lists[path]))
        mapping = probable_mapping(lists[path][0], with_output=with_output)
        also = f", and mapping: {jsontext.dumps(mapping)}" if mapping else ""
        return f"{found} If the records are a list in it, try records: {quote(path, 200)}{also}."
    if mapping := probable_mapping(record, with_output=with_output):
        return f"{found} Say what each field is, probably with mapping: {jsontext.dumps(mapping)}."
    return f'{found} Give mapping to say what each field is, such as {{"input": "question", "expected": "answer"}}.'


def probable_mapping(record: Json, *, with_output: bool) -> dict[str, str]:
    """A mapping by the words in the keys. Where none suggests an input, the longest text is taken for it."""
    values = dict(_leaves(record, _MAX_DEPTH))
    mapping = {}
    if chat := next((path for path, value in values.items() if _is_messages(value)), None):
        mapping["transcript" if with_output else "messages"] = chat
    elif question := probable_path(record, "input"):
        mapping["input"] = question
    else:
        return {}
    for field in ("output", "expected") if with_output else ("expected",):
        free = [path for path in values if path not in mapping.values()]
        is_last_column = len(free) == 1 and len(mapping) == 1 and not chat
        if path := _likeliest(free, field) or (free[0] if is_last_column else None):
            mapping[field] = path
    return mapping


def probable_path(record: Json, field: str) -> str | None:
    """The path of the text whose key suggests a field, or else of the longest text."""
    texts = {path: value for path, value in _leaves(record, _MAX_DEPTH) if isinstance(value, str)}
    return _likeliest(list(texts), field) or max(texts, key=lambda path: len(texts[path]), default=None)


def _leaves(record: Json, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth > 1:
            yield from ((f"{key}.{path}", leaf) for path, leaf in _leaves(value, depth - 1))
        elif len(key) <= _NAME_CHARS:
            yield key, value


def _likeliest(paths: list[str], field: str) -> str | None:
    words = {path: re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower()) for path in paths}
    for word in _WORDS[field]:
        for path in paths:
            if {word, f"{word}s"} & set(words[path]) and words[path][-1] != "id":
                return path
    return None


def _is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "role" in value[0]


def shows_options(question: Any, options: Iterable[Any]) -> bool:
    """Whether a question's own text has each option after a letter, as in "(A) pear"."""
    if not isinstance(question, str):
        return False
    texts = (_OPTION_LETTER.sub("", str(option)).strip() for option in options)
    return all(re.search(rf"\b[A-Za-z][).:]\s*{re.escape(text)}", question) for text in texts)
