"""The label grader, for an app that sorts its input into classes."""

import functools
import re
from typing import Any, ClassVar

from anyio import to_thread
from pydantic import Field, field_validator

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, suggest
from evalwright.core.scores import NO_LABEL
from evalwright.core.text import quote
from evalwright.graders import final_answer
from evalwright.graders.base import Context, Finding, ValueGrader
from evalwright.graders.structured import documents
from evalwright.graders.text import empty_subject, normalise
from evalwright.host.json_paths import JsonPathText, select

MAX_LABELS = 1_000
MAX_LABEL_CHARS = 200
_NOUNS = "answer|label|class|classification|category|intent|sentiment|verdict"
_LABEL_MARK = final_answer.label_pattern(_NOUNS)
_AROUND_LABEL = " .!*_`\"'[]"
_NEGATION = re.compile(r"\b(?:not|no|non|never|neither|nor|cannot)\b|n't\b")


def _key(text: str) -> str:
    """The form in which labels are compared: without case, and without the markup around them."""
    plain = normalise(text, case_sensitive=False, whitespace="collapse", fold_typography=True)
    return plain.strip(_AROUND_LABEL) or plain


class Label(ValueGrader):
    """The output names the right one of some labels. The summary gets a confusion matrix, and each label's precision,
    recall and F1."""

    example: ClassVar[dict[str, Any]] = {"type": "label", "labels": ["billing", "tech"], "value": "billing"}
    gives_labels: ClassVar[bool] = True

    labels: list[str] = Field(
        min_length=2, max_length=MAX_LABELS, description="All the labels that an output can name."
    )
    path: JsonPathText | None = Field(None, description="The JSONPath of the label, if the output is JSON.")
    extract: bool = Field(False, description="Whether to accept a longer text that mentions exactly one label.")

    @field_validator("labels", mode="before")
    @classmethod
    def _as_texts(cls, labels: Any) -> Any:
        if not isinstance(labels, list):
            return labels
        return [jsontext.as_text(label) if isinstance(label, int | float) else label for label in labels]

    @field_validator("labels")
    @classmethod
    def _check_labels(cls, labels: list[str]) -> list[str]:
        seen = set()
        for label in labels:
            if not label.strip() or len(label) > MAX_LABEL_CHARS or label == NO_LABEL:
                raise Refusal(f"a label has 1 to {MAX_LABEL_CHARS} characters, and is not {NO_LABEL}: {quote(label)}")
            if _key(label) in seen:
                raise Refusal(
                    f"{quote(label)} is listed twice, since labels are compared without their case or the marks "
                    "around them"
                )
            seen.add(_key(label))
        return labels

    def _by_key(self) -> dict[str, str]:
        return _keyed(tuple(self.labels))

    def right_label(self, test: TestSpec) -> str:
        wanted = jsontext.as_text(self.wanted(test))
        label = self._by_key().get(_key(wanted))
        if label is None:
            raise Refusal(f"{quote(wanted)} is not one of the labels. {suggest(wanted, self.labels)}")
        return label

    def check_test(self, test: TestSpec) -> None:
        self.right_label(test)

    async def grade(self, context: Context) -> Finding:
        wanted = self.right_label(context.test)
        output = context.output
        given = await to_thread.run_sync(self._given, output)
        if len(given) == 1:
            [label] = given
            subject = "" if label == wanted else f"{wanted} taken for {label}"
            return Finding(label == wanted, quote(wanted), quote(label), subject=subject, label=label)
        if given:
            got = f"an ambiguous reply, which names {quote(sorted(given))}"
            subject = "several labels"
        else:
            would_extract = not self.extract and not self.path and len(self._mentioned(output)) == 1
            got = f"no label in {quote(output)}{' (extract: true accepts prose)' if would_extract else ''}"
            subject = empty_subject(output) or "no label"
        return Finding(False, quote(wanted), got, failure="malformed_output", subject=subject)

    def _given(self, output: str) -> set[str]:
        """The labels that an output gives as its answer."""
        if self.path:
            for document in documents(output, extract=True):
                return self._named([jsontext.as_text(select(self.path, document)[1])])
            return set()
        if whole := self._named([output]):
            return whole
        marked = final_answer.labelled(output, _LABEL_MARK)
        if marked and marked[-1].is_final:
            return self._named([marked[-1].text])
        lines = [line for line in output.splitlines() if line.strip()]
        stated = self._named([*(mark.text for mark in marked), *_json_values(output)])
        # A label on a line of its own counts at the start or the end. In between, it only shows a second answer.
        if stated or self._named([*lines[:1], *lines[-1:]]):
            return stated | self._named(lines)
        return self._mentioned(output) if self.extract else set()

    def _named(self, texts: list[str]) -> set[str]:
        """The labels that are the whole of one of these texts."""
        by_key = self._by_key()
        return {by_key[key] for key in map(_key, texts) if key in by_key}

    def _mentioned(self, output: str) -> set[str]:
        """The labels that some prose has as whole words, apart from those in a clause that denies something."""
        by_key = self._by_key()
        longest_first = sorted(by_key, key=len, reverse=True)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")
        found: set[str] = set()
        for clause in re.split(r"[.,;!?] | but ", _key(output[: final_answer.SEARCHED_CHARS])):
            if not _NEGATION.search(pattern.sub("", clause)):
                found.update(by_key[key] for key in pattern.findall(clause))
        return found


@functools.lru_cache(maxsize=64)
def _keyed(labels: tuple[str, ...]) -> dict[str, str]:
    return {_key(label): label for label in labels}


def _json_values(output: str) -> list[str]:
    """The values of a JSON object that may be its label: its only one, or those under a key such as "label"."""
    document = next(documents(output, extract="```" in output), None)
    if not isinstance(document, dict):
        return []
    keys = [key for key in document if len(document) == 1 or re.fullmatch(_NOUNS, key, re.IGNORECASE)]
    return [jsontext.as_text(document[key]) for key in keys]
