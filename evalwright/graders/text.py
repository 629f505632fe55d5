"""Graders that compare text."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, Literal

from anyio import to_thread
from pydantic import Field

from evalwright.core import jsontext, patterns
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, some
from evalwright.core.text import SHORTEST_QUOTE_CHARS, places_to_tell_apart, quote
from evalwright.graders.base import CannotGrade, Context, Finding, ValueGrader, ValueRole

MAX_FUZZY_CELLS = 10**11
"""The most that the two lengths may multiply to, since the work of `fuzzy` grows with that."""
# A reason quotes long texts from near their first difference, if a clipped quote might not reach it.
_LONG_TEXT_CHARS = 30
_LONG_PREFIX_CHARS = SHORTEST_QUOTE_CHARS - 4
_CHARS_BEFORE_DIFFERENCE = 10
Whitespace = Literal["exact", "trim", "collapse", "ignore"]
_WHITESPACE = (
    "How whitespace is compared. trim ignores it at both ends, collapse also counts any run of it as one space, "
    "and ignore leaves all of it out."
)
_FOLD = "Whether curly quotes, dashes and special spaces count as the plain ones."
_PLAIN_FORMS = {
    "'": "\u2018\u2019\u201a\u201b\u02bc",
    '"': "\u201c\u201d\u201e\u201f",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    " ": "\u00a0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "...": "\u2026",
    "": "\u00ad\u200b\u200e\u200f\u2060\ufeff",
}
_TYPOGRAPHY = {ord(char): plain for plain, chars in _PLAIN_FORMS.items() for char in chars}
_SHOWN_CHARACTERS = 3
_ONLY_TYPOGRAPHY = "differs only in typography"


def fold(text: str) -> str:
    """The text with plain quotes, hyphens and spaces in place of typographic ones, and without invisible marks."""
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def _typography_note(*texts: str) -> str:
    """The end of a reason, for a verdict that folding would change. It names the characters, which look alike."""
    found = dict.fromkeys(char for text in texts for char in text if ord(char) in _TYPOGRAPHY)
    names = [f"U+{ord(char):04X} {unicodedata.name(char).lower()}" for char in found]
    return f", which would match but for {some(names, _SHOWN_CHARACTERS)} (fold_typography: true overlooks that)"


def normalise(text: str, case_sensitive: bool, whitespace: Whitespace, *, fold_typography: bool = False) -> str:
    """The text without the differences that a comparison is to overlook."""
    if fold_typography:
        text = fold(text)
    text = unicodedata.normalize("NFC", text if case_sensitive else text.casefold())
    if whitespace == "collapse":
        return " ".join(text.split())
    if whitespace == "ignore":
        return "".join(text.split())
    return text.strip() if whitespace == "trim" else text


def empty_subject(output: str) -> str:
    """The subject of a failure if the output is empty, and otherwise no text."""
    return "" if output.strip() else "empty output"


class Equals(ValueGrader):
    """Passes if the output equals the value. A value that is not text is compared with the output read as JSON."""

    example: ClassVar[dict[str, Any]] = {"type": "equals", "value": "Paris", "case_sensitive": False}
    value_role: ClassVar[ValueRole] = "answer"

    case_sensitive: bool = Field(True, description="If false, upper and lower case count as the same.")
    whitespace: Whitespace = Field("trim", description=_WHITESPACE)
    fold_typography: bool = Field(False, description=_FOLD)

    def _normalised(self, text: str) -> str:
        return normalise(text, self.case_sensitive, self.whitespace, fold_typography=self.fold_typography)

    async def grade(self, context: Context) -> Finding:
        wanted = self.wanted(context.test)
        if not isinstance(wanted, str):
            return self._compare_as_json(wanted, context.output, context.test)
        left = self._normalised(wanted)
        right = self._normalised(context.output)
        if left == right:
            return Finding(True, quote(wanted), quote(context.output))
        if self._normalised(fold(wanted)) == self._normalised(fold(context.output)):
            got = quote(context.output) + _typography_note(context.output, wanted)
            return Finding(False, quote(wanted), got, subject=_ONLY_TYPOGRAPHY)
        subject = _how_unequal(left, right)
        prefix_chars = _common_prefix_length(left, right)
        if prefix_chars > _LONG_PREFIX_CHARS and max(len(left), len(right)) > _LONG_TEXT_CHARS:
            start = prefix_chars - _CHARS_BEFORE_DIFFERENCE
            return Finding(False, quote("…" + left[start:]), quote("…" + right[start:]), subject=subject)
        return Finding(False, quote(wanted), quote(context.output), subject=subject)

    def _compare_as_json(self, wanted: Any, output: str, test: TestSpec) -> Finding:
        try:
            got = self.comparable(jsontext.loads(output), test)
        except Refusal:
            # Python prints True and False, which are not JSON.
            takes_any_case = isinstance(wanted, bool) and not self.case_sensitive
            same = takes_any_case and output.strip().lower() == str(wanted).lower()
            subject = empty_subject(output) or "not JSON"
            return Finding(same, quote(wanted), quote(output), failure="malformed_output", subject=subject)
        same = jsontext.same(self._folded(wanted), self._folded(got))
        return Finding(same, quote(wanted), quote(output))

    def _folded(self, value: Any) -> Any:
        """A JSON value with the case and the typography of its keys and strings folded, as far as that is asked for."""
        if isinstance(value, dict):
            return {self._folded(key): self._folded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._folded(item) for item in value]
        if not isinstance(value, str):
            return value
        text = fold(value) if self.fold_typography else value
        return text if self.case_sensitive else text.casefold()


def _common_prefix_length(left: str, right: str) -> int:
    for index, (left_char, right_char) in enumerate(zip(left, right, strict=False)):
        if left_char != right_char:
            return index
    return min(len(left), len(right))


def _how_unequal(wanted: str, got: str) -> str:
    """The subject of a failure of equals, if it is of a common kind."""
    if not wanted.strip() or not got.strip():
        return empty_subject(got)
    if _bare(wanted) == _bare(got):
        return "differs only in case, spacing or punctuation"
    start = got.find(wanted)
    if start < 0:
        return ""
    end = start + len(wanted)
    neighbours = got[start - 1 : start] + got[end : end + 1]
    is_inside_a_word = any(char.isalnum() for char in neighbours)
    return "" if is_inside_a_word else "the value is there, with more around it"


def _bare(text: str) -> str:
    """The text without case, spaces, and the punctuation at its ends."""
    return "".join(text.casefold().split()).strip(".!\"'`*")


class Contains(ValueGrader):
    """Passes if the output contains the value. If the value is a list, match says whether all of its items are
    needed."""

    example: ClassVar[dict[str, Any]] = {"type": "contains", "value": ["refund", "credit"], "match": "any"}
    value_role: ClassVar[ValueRole] = "part"

    match: Literal["all", "any"] = Field("all", description="How many items of a list the output must have.")
    case_sensitive: bool = Field(True, description="If false, upper and lower case count as the same.")
    whitespace: Whitespace = Field("exact", description=_WHITESPACE)
    fold_typography: bool = Field(False, description=_FOLD)

    def _normalised(self, text: str) -> str:
        return normalise(text, self.case_sensitive, self.whitespace, fold_typography=self.fold_typography)

    def _items(self, test: TestSpec) -> list[str]:
        wanted = self.wanted(test)
        texts = [wanted] if isinstance(wanted, str) else _as_texts(wanted)
        if not texts or not all(map(self._normalised, texts)):
            raise Refusal(f"the value {quote(wanted)} is or holds empty text, which every output contains")
        return texts

    def check_test(self, test: TestSpec) -> None:
        self._items(test)

    async def grade(self, context: Context) -> Finding:
        items = self._items(context.test)
        output = self._normalised(context.output)
        present = [item for item in items if self._normalised(item) in output]
        if self.match == "any":
            passed = bool(present)
            score = None
            shown = present[:1] or items
        else:
            missing = [item for item in items if item not in present]
            passed = not missing
            score = len(present) / len(items)
            shown = missing or items
        wanted = quote(shown[0]) if len(shown) == 1 else f"{self.match} of {quote(shown)}"
        got = quote(context.output)
        if passed:
            return Finding(True, wanted, got, score=score)
        folded = self._normalised(fold(context.output))
        if self._is_enough(self._normalised(fold(item)) in folded for item in shown):
            got += _typography_note(context.output, *shown)
            return Finding(False, wanted, got, score=score, subject=_ONLY_TYPOGRAPHY)
        return Finding(False, wanted, got, score=score, subject=self._how_missed(shown, output, partly=bool(present)))

    def _is_enough(self, found: Iterable[bool]) -> bool:
        return any(found) if self.match == "any" else all(found)

    def _how_missed(self, missing: list[str], output: str, *, partly: bool) -> str:
        """The subject of a failure, if it is of a common kind."""
        if subject := empty_subject(output):
            return subject
        folded = output.casefold()
        in_any_case = (normalise(item, case_sensitive=False, whitespace=self.whitespace) in folded for item in missing)
        if self._is_enough(in_any_case):
            return "there only in another case"
        return "some of the items are missing" if partly else ""


def _as_texts(wanted: Any) -> list[str]:
    """The texts to look for, from a number or a list."""
    items = wanted if isinstance(wanted, list) else [wanted]
    if not all(isinstance(item, str | int | float) for item in items):
        raise Refusal(f"the value should be text or a list of texts, got {quote(wanted)}")
    return [jsontext.as_text(item) for item in items]


class Regex(ValueGrader):
    """Passes if the value, a regular expression, matches somewhere in the output. Running out of time is an error, not
    a failure."""

    example: ClassVar[dict[str, Any]] = {"type": "regex", "value": r"order #\d+"}

    case_sensitive: bool = Field(True, description="If false, upper and lower case count as the same.")
    full_match: bool = Field(False, description="Whether the pattern must match the whole output.")
    fold_typography: bool = Field(
        False,
        description=(
            "Whether to replace the output's curly quotes, dashes and special spaces with plain ones before matching."
        ),
    )
    timeout_s: float = Field(patterns.DEFAULT_TIMEOUT_S, gt=0, le=30, description="How long the search may take.")

    def time_limit_s(self) -> float:
        return self.timeout_s

    def check_test(self, test: TestSpec) -> None:
        patterns.compiled(self.wanted(test))

    async def grade(self, context: Context) -> Finding:
        pattern = patterns.compiled(self.wanted(context.test), ignore_case=not self.case_sensitive)
        find = functools.partial(patterns.find, pattern, whole=self.full_match, timeout_s=self.timeout_s)
        folded = fold(context.output)
        output = folded if self.fold_typography else context.output
        matched = await to_thread.run_sync(find, output)
        wanted = f"a match of /{pattern.pattern[:200]}/"
        got = quote(matched or context.output)
        if matched is None and folded != output:
            # This search only explains the verdict, so running out of time must not change that.
            with suppress(Refusal):
                if await to_thread.run_sync(find, folded) is not None:
                    return Finding(False, wanted, got + _typography_note(output), subject=_ONLY_TYPOGRAPHY)
        return Finding(matched is not None, wanted, got, subject=empty_subject(context.output))


class Similarity(ValueGrader):
    """Passes if the output is close to the value, by characters (fuzzy) or by words (token_f1)."""

    example: ClassVar[dict[str, Any]] = {"type": "similarity", "method": "token_f1", "threshold": 0.7}
    value_role: ClassVar[ValueRole] = "answer"

    method: Literal["fuzzy", "token_f1"] = Field(
        "fuzzy", description="fuzzy compares characters, and token_f1 compares words."
    )
    threshold: float = Field(0.8, gt=0, le=1, description="The lowest similarity that passes.")
    case_sensitive: bool = Field(False, description="If false, upper and lower case count as the same.")
    fold_typography: bool = Field(False, description=_FOLD)

    async def grade(self, context: Context) -> Finding:
        wanted = jsontext.as_text(self.wanted(context.test))
        left = normalise(wanted, self.case_sensitive, "collapse", fold_typography=self.fold_typography)
        right = normalise(context.output, self.case_sensitive, "collapse", fold_typography=self.fold_typography)
        measure = fuzzy if self.method == "fuzzy" else token_f1
        similarity = await to_thread.run_sync(measure, left, right)
        places = places_to_tell_apart(similarity, self.threshold)
        return Finding(
            # A similarity that is exactly the threshold must not fail by a rounding error.
            passed=round(similarity, 9) >= self.threshold,
            wanted=f"{self.method} >= {self.threshold:g} to {quote(wanted, 40)}",
            got=f"{similarity:.{places}f} for {quote(context.output, 40)}",
            score=similarity,
            subject=empty_subject(context.output),
        )


def fuzzy(left: str, right: str) -> float:
    """The similarity of two texts by characters: twice their longest common subsequence, over both lengths."""
    from rapidfuzz.distance import Indel

    if len(left) * len(right) > MAX_FUZZY_CELLS:
        raise CannotGrade("the texts are too long for fuzzy; use token_f1")
    return Indel.normalized_similarity(left, right)


# Chinese and Japanese put no spaces between words, so there each character is a token.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# Nor do Thai, Lao, Burmese and Khmer. Any two long texts share their few letters, so there a token is a pair of them.
_UNSPACED_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"


def token_f1(left: str, right: str) -> float:
    """The similarity of two texts by words, in any order: twice the words they share, over all their words."""
    wanted = Counter(_words(left))
    got = Counter(_words(right))
    if not wanted or not got:
        return float(left == right)
    return 2 * (wanted & got).total() / (wanted.total() + got.total())


def _words(text: str) -> list[str]:
    # Only letters, marks and numbers make up words.
    kept = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in text)
    words = re.findall(f"[{_UNSPACED}]|[^ {_UNSPACED}{_UNSPACED_ALPHABETS}]+", kept)
    for run in re.findall(f"[{_UNSPACED_ALPHABETS}]+", kept):
        words += [first + second for first, second in itertools.pairwise(run)] or [run]
    return words
