"""Multiple-choice questions, with their options in a list or in columns."""

import functools
import itertools
import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.core.text import quote
from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat
from evalwright.formats.fields import Json, parsed_literal
from evalwright.formats.guesses import shows_options
from evalwright.formats.readers.columns import EXPECTED_NAMES, INPUT_NAMES, LOOSE_EXPECTED_NAMES, folded
from evalwright.formats.readers.json_file import SourceRecord

CHOICE = {"type": "choice"}
_LIST_NAMES = ("choices", "options")
_COLUMN_PREFIXES = ("", "option_", "choice_", "answer_", "option", "choice", "op")
_ANSWER_NAMES = ("expected", "answer_key", *LOOSE_EXPECTED_NAMES, *EXPECTED_NAMES, "correct", "label", "gold")
_LETTERS = re.compile(r"\(?[A-Z][).]?(\s*[,;]\s*[A-Z])*", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,2}")
_POINT_ZERO = re.compile(r"^([0-9]{1,2})\.0$")
_WAY_OUT = 'If these are not multiple-choice questions, give format: "plain".'
_Options = dict[str, str]
"""Each option's text by the file's own label for it, in order."""


class MultipleChoice(TestFormat):
    """A question, its options and the right one. Without a header, the columns are in that order, as MMLU's are."""

    name = "multiple-choice"
    allows_mapped_input = True

    def file_evidence(self) -> Evidence:
        # Whoever maps the options, or makes variables of them, has said how they are to be shown.
        if any(field.startswith(("vars", "choices")) for field in self.file.mapping):
            return Evidence.NONE
        # In a table of sums with the columns a and b, an answer now and then looks like an option's number.
        answered = [record for record in self.head if self._is_answered(SourceFields(record))]
        fitting = [record for record in answered if self.evidence(record)]
        is_listed = any(SourceFields(record).has(*_LIST_NAMES) for record in fitting)
        return Evidence.LAYOUT if is_listed or 2 * len(fitting) > len(answered) else Evidence.NONE

    def _is_answered(self, fields: SourceFields) -> bool:
        has_options = len(_take_options(fields)) > 1
        return has_options and ("expected" in self.file.mapping or _take_answer(fields) is not None)

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = SourceFields(record)
        if _is_numbered(record):
            has_layout = not self.file.mapping and _has_lettered_answer(_take_options(fields), fields)
        else:
            has_question = self.file.maps_input or fields.has("input", "messages", *INPUT_NAMES)
            has_layout = has_question and not fields.get("graders") and self._has_options_and_answer(fields)
        return Evidence.LAYOUT if has_layout else Evidence.NONE

    def _has_options_and_answer(self, fields: SourceFields) -> bool:
        """Columns such as a and b may hold anything, so they are options only if the answer points to one of them."""
        is_listed = fields.has(*_LIST_NAMES)
        mapped_input = folded(self.file.mapping.get("input", "input"))
        question = next(filter(None, map(fields.get, (mapped_input, *INPUT_NAMES))), None)
        mapped_answer = fields.get(folded(self.file.mapping.get("expected", "")))
        for path in self.file.mapping.values():
            fields.take(folded(path))
        options = _take_options(fields)
        answers = _items(_take_answer(fields) if mapped_answer is None else mapped_answer, options)
        if len(options) < 2 or shows_options(question, options.values()):
            return False
        texts = {text.strip() for text in options.values()}
        if any(answer in texts - options.keys() for answer in answers):
            # Such an answer can be graded as it is, and the caller's grader would not accept it as a letter.
            return not self.file.graders or any(grader.get("type") == "choice" for grader in self.file.graders)
        labels = {*options, *map(str, range(len(options) + 1)), *(ascii_uppercase if is_listed else ())}
        return any(answer in labels for answer in answers)

    def convert(self, fields: SourceFields) -> Json:
        test: Json = {"input": fields.take("0")} if _is_numbered(fields.record) else {}
        options = _take_options(fields)
        if not options:
            return test
        test["choices"] = list(options.values())
        answer = None if "expected" in self.file.mapping else _take_answer(fields)
        if answer is not None:
            test["expected"] = self._letters(answer, options)
        if answer is not None or "expected" in self.file.mapping:
            test["graders"] = self.default_graders(fields, CHOICE, "the choice grader")
        return test

    def _letters(self, answer: Any, options: _Options) -> str | list[str]:
        """The right option's letter, or a list of them."""
        letters = [ascii_uppercase[self._position(item, options)] for item in _items(answer, options)]
        return letters[0] if len(letters) == 1 else letters

    def _position(self, answer: str, options: _Options) -> int:
        labels = list(options)
        texts = [text.strip() for text in options.values()]
        if _NUMBER.fullmatch(answer):
            position = _position_of_number(answer, options, self._numbering)
        elif answer.upper() in labels:
            position = labels.index(answer.upper())
        else:
            position = texts.index(answer) if texts.count(answer) == 1 else None
        if position is None:
            raise Refusal(f"the answer {quote(answer)} is not one of its {len(options)} options. {_WAY_OUT}")
        return position

    @functools.cached_property
    def _numbering(self) -> str:
        """What an answer that is a number means in this file. The first records must leave only one meaning."""
        numbers = []
        for fields in map(SourceFields, self.head):
            options = _take_options(fields)
            answers = _items(_take_answer(fields), options) if options else []
            numbers += [(answer, options) for answer in answers]
        if any(answer in options for answer, options in numbers if _NUMBER.fullmatch(answer)):
            return "label"
        if not all(_NUMBER.fullmatch(answer) for answer, _ in numbers):
            return "text"
        readings = {}
        for numbering in ("text", "from 0", "from 1"):
            positions = tuple(_position_of_number(answer, options, numbering) for answer, options in numbers)
            if None not in positions:
                readings[positions] = numbering
        if len(readings) != 1:
            raise Refusal(
                "it is not clear whether the answers count the options from 0, count them from 1, or are their text. "
                f"Write the answers as letters. {_WAY_OUT}"
            )
        return next(iter(readings.values()))


def _position_of_number(answer: str, options: _Options, numbering: str) -> int | None:
    if numbering.startswith("from"):
        position = int(answer) - (numbering == "from 1")
        return position if 0 <= position < len(options) else None
    names = list(options) if numbering == "label" else [text.strip() for text in options.values()]
    return names.index(answer) if names.count(answer) == 1 else None


def _items(answer: Any, options: _Options) -> list[str]:
    """Each of the right answers, as text."""
    answer = [] if answer is None else answer
    if isinstance(answer, str) and answer.strip() in map(str.strip, options.values()):
        return [answer.strip()]
    if isinstance(answer, str) and _LETTERS.fullmatch(answer.strip()):
        return re.findall(r"[A-Z]", answer.upper())
    answer = parsed_literal(answer)
    items = [as_text(item).strip() for item in (answer if isinstance(answer, list) else [answer])]
    # pandas writes 1.0 in a column that has an empty cell.
    return [item if item in options.values() else _POINT_ZERO.sub(r"\1", item) for item in items]


def _is_numbered(record: SourceRecord) -> bool:
    return record.tabular and list(record.fields) == [str(number) for number in range(len(record.fields))]


def _has_lettered_answer(options: _Options, fields: SourceFields) -> bool:
    return len(options) > 1 and str(_take_answer(fields)).strip() in options


def _take_answer(fields: SourceFields) -> Any:
    if _is_numbered(fields.record):
        return fields.take(str(len(fields.record.fields) - 1))
    name = next((name for name in _ANSWER_NAMES if fields.get(name) is not None), None)
    return fields.take(name) if name else None


def _take_options(fields: SourceFields) -> _Options:
    """Take the options out of a record. There are none if it has no list or columns of them."""
    if _is_numbered(fields.record):
        return _lettered([fields.take(str(number)) for number in range(1, len(fields.record.fields) - 1)])
    for name in _LIST_NAMES:
        if options := _listed_options(parsed_literal(fields.get(name))):
            fields.take(name)
            return options
    for prefix, labels in itertools.product(_COLUMN_PREFIXES, (ascii_uppercase.lower(), "123456789")):
        columns = list(itertools.takewhile(fields.has, (prefix + label for label in labels)))
        if len(columns) > 1:
            return _lettered([fields.take(column) for column in columns])
    return {}


def _listed_options(value: Any) -> _Options:
    """The options in a list of texts, a map from letters, or Hugging Face's pair of lists `label` and `text`."""
    if isinstance(value, list):
        return _lettered(value)
    if not isinstance(value, dict):
        return {}
    labels = value.get("label")
    texts = value.get("text")
    if isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts) <= len(ascii_uppercase):
        return {as_text(label).upper(): as_text(text) for label, text in zip(labels, texts, strict=True)}
    by_letter = {key.upper(): text for key, text in value.items()}
    letters = sorted(by_letter)
    is_lettered = letters == list(ascii_uppercase[: len(letters)])
    return _lettered([by_letter[letter] for letter in letters]) if is_lettered else {}


def _lettered(texts: Sequence[Any]) -> _Options:
    """Options by the letters of their places. An empty one is left out, and the others keep the file's letters."""
    if len(texts) > len(ascii_uppercase) or any(isinstance(text, dict | list) for text in texts):
        return {}
    pairs = zip(ascii_uppercase, texts, strict=False)
    return {letter: as_text(text) for letter, text in pairs if text not in (None, "")}
