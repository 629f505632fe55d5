"""The fields grader, for an app that extracts an object from its input."""

import difflib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator

from evalwright.core import jsontext, matching
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located
from evalwright.core.matching import ABSENT, Mismatch, Path
from evalwright.core.spec import Spec, decoded
from evalwright.core.text import quote
from evalwright.core.transcript import Transcript
from evalwright.graders import pairing
from evalwright.graders.base import CannotGrade, FieldRules, Finding
from evalwright.graders.numeric import allowed_difference, far_from
from evalwright.graders.structured import JsonGrader
from evalwright.graders.text import Whitespace, normalise

MAX_UNORDERED_ITEMS = 1_000
_SHOWN_FIELDS = 3
_MIN_SIMILARITY = 0.75


class FieldRule(Spec):
    """How one field, and everything inside it, is compared. A setting that is left out is taken from the enclosing
    field, or else from the grader."""

    tolerance: float | None = Field(None, ge=0, description="How far a number may be from the right one.")
    relative_tolerance: float | None = Field(
        None, ge=0, description="How far a number may be from the right one, as a share of the right one."
    )
    case_sensitive: bool | None = Field(None, description="If false, upper and lower case count as the same.")
    whitespace: Whitespace | None = Field(
        None, description="How whitespace in text is compared. The choices are those of the equals grader."
    )
    fold_typography: bool | None = Field(
        None, description="Whether curly quotes, dashes and special spaces count as the plain ones."
    )
    any_order: bool | None = Field(None, description="Whether the items of a list may be in any order.")
    matcher: dict[str, Any] | None = Field(
        None, description="A matcher, such as {$regex: ...}, to use in place of the field's expected value."
    )
    ignore: bool = Field(False, description="Leave this field out of the comparison.")

    @field_validator("matcher")
    @classmethod
    def _check_matcher(cls, matcher: dict[str, Any] | None) -> dict[str, Any] | None:
        if matcher is not None and not matching.is_matcher(matcher):
            raise Refusal(f"should have one of {', '.join(matching.MATCHERS)}")
        matching.check({"field": matcher})
        return matcher


class Fields(JsonGrader):
    """The JSON output has each field of the value, which is an object and may hold the matchers of tool_calls. The
    score is the share of right fields, and each field is a metric."""

    example: ClassVar[dict[str, Any]] = {
        "type": "fields",
        "value": {"vendor": "Acme", "total": 12.5},
        "fields": {"total": {"tolerance": 0.01}},
    }

    tolerance: float = Field(0, ge=0, description="How far a number may be from the right one.")
    relative_tolerance: float = Field(
        0, ge=0, description="How far a number may be from the right one, as a share of the right one."
    )
    case_sensitive: bool = Field(True, description="If false, upper and lower case count as the same.")
    whitespace: Whitespace = Field(
        "trim", description="How whitespace in text is compared. The choices are those of the equals grader."
    )
    fold_typography: bool = Field(
        False, description="Whether curly quotes, dashes and special spaces count as the plain ones."
    )
    any_order: bool = Field(False, description="Whether the items of a list may be in any order.")
    subset: bool = Field(True, description="Whether the output may have keys that the value does not have.")
    fields: dict[str, FieldRule] = Field(
        {},
        description=(
            "Rules for single fields. Name each by its dotted path, without list positions, as in items.price."
        ),
    )

    def _object(self, test: TestSpec) -> dict[str, Any]:
        wanted = decoded(self.wanted(test))
        if not isinstance(wanted, dict) or matching.is_matcher(wanted):
            raise Refusal(f"the value should be an object of fields, got {quote(wanted)}")
        return wanted

    def check_test(self, test: TestSpec) -> None:
        wanted = self._object(test)
        with located("the value"):
            matching.check(wanted)
        if not self._field_paths(wanted):
            raise Refusal(f"{quote(wanted)} has no field to compare, so any object would pass")

    def perfect_reply(self, test: TestSpec) -> Transcript | None:
        output = jsontext.dumps(self._object(test))
        may_have_matchers = '{"$' in output
        return None if may_have_matchers else Transcript(output=output)

    def wrong_output(self, test: TestSpec, nonsense: str) -> str:
        return jsontext.dumps(_spoiled(self._object(test), nonsense))

    def metric_names(self, test: TestSpec) -> frozenset[str]:
        return frozenset(self.metrics_without_json(test))

    def field_rules(self, test: TestSpec) -> FieldRules | None:
        # Without subset, a rule may be there to ignore a key that only the output has.
        named = {path for path, rule in self.fields.items() if self.subset or not rule.ignore}
        return FieldRules(named, present=set(_all_names(self._object(test)))) if named else None

    def metrics_without_json(self, test: TestSpec) -> dict[str, float]:
        return {_name(path): 0.0 for path in self._field_paths(self._object(test))}

    def grade_document(self, document: Any, test: TestSpec) -> Finding:
        wanted = self._object(test)
        if not isinstance(document, dict):
            metrics = self.metrics_without_json(test)
            got = quote(document)
            return Finding(
                False, "an object", got, metrics=metrics, failure="malformed_output", subject="not an object"
            )
        paths = self._field_paths(wanted)
        mismatches = list(self._compare(wanted, self.comparable(document, test), path=()))
        wrong = {path for path in paths if any(_overlap(path, item.path) for item in mismatches)}
        metrics = {_name(path): float(path not in wrong) for path in paths}
        if not mismatches:
            return Finding(True, quote(wanted), quote(document), metrics=metrics)

        extra = [item for item in mismatches if not any(_overlap(path, item.path) for path in paths)]
        score = (len(paths) - len(wrong)) / (len(paths) + len(extra))
        first = mismatches[0]
        if first.wanted is ABSENT:
            subject = "a key that is not wanted"
        else:
            subject = f"{first.general_key}: missing" if first.got is ABSENT else first.general_key
        wanted_text, got_text = _describe(mismatches)
        got_text += self._misspelt_rule(first, test)
        return Finding(False, wanted_text, got_text, score=score, metrics=metrics, subject=subject)

    def _misspelt_rule(self, mismatch: Mismatch, test: TestSpec) -> str:
        """For the reason of a failure: a rule that names no field, and seems to be meant for the wrong one."""
        name = _name(mismatch.path)
        rules = self.field_rules(test)
        if rules is None or name in self.fields:
            return ""
        similar = difflib.get_close_matches(name, sorted(rules.named - rules.present), n=1, cutoff=_MIN_SIMILARITY)
        return f" (the rule for {quote(similar[0])} names no field of this test)" if similar else ""

    def _field_paths(self, wanted: dict[str, Any], path: Path = ()) -> list[Path]:
        """The paths of the fields that are scored. An object is divided into its fields, and a list is one field."""
        paths = []
        for key, value in wanted.items():
            inner = (*path, key)
            rule = self.fields.get(_name(inner))
            if rule and rule.ignore:
                continue
            is_object = isinstance(value, dict) and value and not matching.is_matcher(value)
            paths += self._field_paths(value, inner) if is_object and not (rule and rule.matcher) else [inner]
        return paths

    def _under(self, rule: FieldRule) -> Self:
        """This grader with a field's own settings in place of the general ones."""
        return self.model_copy(update=rule.model_dump(exclude_none=True, exclude={"matcher", "ignore"}))

    def _compare(self, wanted: Any, got: Any, path: Path) -> Iterator[Mismatch]:
        """Every place at or under a path where the output is not as wanted."""
        if matching.is_matcher(wanted):
            for item in matching.mismatches(wanted, got, subset=self.subset):
                yield Mismatch((*path, *item.path), item.wanted, item.got, item.literal)
        elif isinstance(wanted, dict) and isinstance(got, dict):
            yield from self._compare_objects(wanted, got, path)
        elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
            places = self._places(wanted, got, path) if self.any_order else range(len(got))
            for item, place in zip(wanted, places, strict=True):
                yield from self._compare(item, got[place], (*path, place))
        elif not self._is_equal(wanted, got):
            yield Mismatch(path, wanted, got)

    def _compare_objects(self, wanted: dict[str, Any], got: dict[str, Any], path: Path) -> Iterator[Mismatch]:
        for key in wanted if self.subset else wanted | got:
            inner = (*path, key)
            rule = self.fields.get(_name(inner))
            if rule is None:
                yield from self._compare(wanted.get(key, ABSENT), got.get(key, ABSENT), inner)
            elif not rule.ignore:
                value = (rule.matcher or wanted[key]) if key in wanted else ABSENT
                yield from self._under(rule)._compare(value, got.get(key, ABSENT), inner)

    def _places(self, wanted: list[Any], got: list[Any], path: Path) -> list[int]:
        """For each wanted item, the position of the output's item to compare it with. As many as can be are equal."""
        if len(wanted) > MAX_UNORDERED_ITEMS:
            raise CannotGrade(f"any_order compares lists of at most {MAX_UNORDERED_ITEMS:,} items")
        fits = [
            [place for place, other in enumerate(got) if next(self._compare(item, other, path), None) is None]
            for item in wanted
        ]
        pairs = pairing.in_any_order(fits)
        unpaired = iter(sorted(set(range(len(got))) - set(pairs.values())))
        return [pairs[index] if index in pairs else next(unpaired) for index in range(len(wanted))]

    def _is_equal(self, wanted: Any, got: Any) -> bool:
        if isinstance(wanted, str) and isinstance(got, str):
            return self._normalised(wanted) == self._normalised(got)
        if jsontext.is_number(wanted) and jsontext.is_number(got):
            # Going through str keeps 0.1 exactly one tenth.
            target = Fraction(str(wanted))
            allowed = allowed_difference(target, self.tolerance, self.relative_tolerance)
            return abs(Fraction(str(got)) - target) <= allowed
        return jsontext.same(wanted, got)

    def _normalised(self, text: str) -> str:
        return normalise(text, self.case_sensitive, self.whitespace, fold_typography=self.fold_typography)


def _spoiled(value: Any, nonsense: str) -> Any:
    """A value of the same shape, in which each number is far off and everything else is nonsense."""
    if isinstance(value, dict) and not matching.is_matcher(value):
        return {key: _spoiled(item, nonsense) for key, item in value.items()}
    if isinstance(value, list) and value:
        return [_spoiled(item, nonsense) for item in value]
    return far_from(value) if jsontext.is_number(value) else nonsense


def _name(path: Path) -> str:
    """A path as rules and metrics name it: dotted, and without list positions."""
    return ".".join(part for part in path if isinstance(part, str))


def _all_names(value: Any, path: Path = ()) -> Iterator[str]:
    """The name of every field in a value, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _all_names(item, path)
    elif isinstance(value, dict) and not matching.is_matcher(value):
        for key, item in value.items():
            yield _name((*path, key))
            yield from _all_names(item, (*path, key))


def _overlap(one: Path, other: Path) -> bool:
    """Whether one of two paths leads into the other."""
    return one[: len(other)] == other[: len(one)]


def _describe(mismatches: list[Mismatch]) -> tuple[str, str]:
    """What was wanted and what came, for the first few places."""
    first, *others = mismatches
    wanted, got = first.sides()
    for item in others[: _SHOWN_FIELDS - 1]:
        other_wanted, other_got = item.sides()
        got += f"; wanted {item.key} {other_wanted}, got {other_got}"
    if len(mismatches) > _SHOWN_FIELDS:
        got += f"; and {len(mismatches) - _SHOWN_FIELDS} more"
    return f"{first.key} {wanted}", got
