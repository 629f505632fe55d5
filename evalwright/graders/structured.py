"""Graders for outputs that are JSON."""

import functools
import json
import operator
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Literal

from anyio import CapacityLimiter, to_thread
from pydantic import Field

from evalwright.core import jsontext, patterns
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.spec import decoded
from evalwright.core.text import clip, quote
from evalwright.graders.base import CannotGrade, Context, Finding, ValueGrader
from evalwright.graders.text import empty_subject
from evalwright.host import work_limits
from evalwright.host.json_paths import JsonPathText, select

MAX_VALIDATION_S = 10.0
_FENCE = re.compile(r"```(?:json)?\s(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENING_BRACKET = re.compile(r"[\[{]")
_OPENING_BRACE = re.compile(r"\{")
_MAX_STARTS = 100
_MAX_OBJECTS = 10_000
_MAX_KEY_CHARS = 40
_COMPARISONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


# A grader that reads the output as JSON, and fails one that is not. A subclass implements `grade_document`.
class JsonGrader(ValueGrader):
    wants_json: ClassVar[bool] = True

    extract: bool = Field(False, description="Whether to accept JSON that is inside a code fence or other text.")

    async def grade(self, context: Context) -> Finding:
        # More threads would be no quicker, and would take the interpreter from the server's own.
        threads = await context.resources.once("threads for JSON", _two_threads)
        return await to_thread.run_sync(self._grade, context, abandon_on_cancel=True, limiter=threads)

    def _grade(self, context: Context) -> Finding:
        for document in documents(context.output, extract=self.extract):
            return self.grade_document(document, context.test)
        got = quote(context.output)
        subject = empty_subject(context.output) or "not JSON"
        if "```" in context.output and not self.extract:
            got += " (extract: true accepts a code fence)"
            subject = "not JSON: in a code fence"
        return replace(_malformed("JSON", got, subject), metrics=self.metrics_without_json(context.test))

    def metrics_without_json(self, test: TestSpec) -> dict[str, float]:
        """Its metrics for an output that is not JSON. To leave one out would raise its mean."""
        return {}

    def grade_document(self, document: Any, test: TestSpec) -> Finding:
        """Give a verdict on the output, once it has been read as JSON."""
        raise NotImplementedError


async def _two_threads() -> CapacityLimiter:
    return CapacityLimiter(2)


def _malformed(wanted: str, got: str, subject: str) -> Finding:
    return Finding(False, wanted, got, failure="malformed_output", subject=subject)


def documents(output: str, *, extract: bool) -> Iterator[Any]:
    """The output read as JSON, if it is. With `extract`, also the JSON inside it, the likeliest first."""
    for candidate in _candidates(output) if extract else [output]:
        try:
            yield jsontext.loads(candidate)
        except Refusal:
            continue


def _candidates(output: str) -> Iterator[str]:
    """The parts of an output that may be its JSON, the likeliest first."""
    yield output
    yield from sorted(_FENCE.findall(output), key=len, reverse=True)
    # In prose, [1] is a citation, and the longest piece is the likeliest to be the answer.
    pieces = [piece for piece in _pieces(output) if not piece[1:-1].isdigit()]
    yield from sorted(pieces, key=len, reverse=True)


def _objects(output: str) -> Iterator[Any]:
    """The JSON objects in a text that are not inside another object."""
    for piece in _pieces(output, _OPENING_BRACE, _MAX_OBJECTS):
        with suppress(Refusal):
            yield jsontext.loads(piece)


def _pieces(output: str, opening: re.Pattern[str] = _OPENING_BRACKET, limit: int = _MAX_STARTS) -> Iterator[str]:
    """The outermost JSON values in a text that start with `opening`. At most `limit` starts are tried."""
    position = 0
    for _ in range(limit):
        start = opening.search(output, position)
        if start is None:
            return
        try:
            _, position = json.JSONDecoder().raw_decode(output, start.start())
            yield output[start.start() : position]
        except json.JSONDecodeError as error:
            # Going on from the error keeps a piece of a broken document from passing for the whole.
            position = max(error.pos, start.end())
        except (ValueError, RecursionError):
            return


class JsonSchema(JsonGrader):
    """The output is JSON that fits a JSON Schema. Remote $refs are never fetched."""

    example: ClassVar[dict[str, Any]] = {"type": "json_schema", "schema": {"required": ["answer"]}}

    json_schema: dict[str, Any] | None = Field(
        None, alias="schema", description="The JSON Schema that the output must fit. Default: the grader's value."
    )
    any_object: bool = Field(
        False, description="If true, the output passes if any object in it fits the schema, even one inside a list."
    )

    def _schema(self, test: TestSpec) -> dict[str, Any]:
        schema = decoded(self.wanted(test)) if self.json_schema is None else self.json_schema
        if not isinstance(schema, dict):
            raise Refusal(f"the schema should be an object, got {quote(schema)}")
        return schema

    def check_test(self, test: TestSpec) -> None:
        _validator(jsontext.dumps(self._schema(test)))

    def may_read_expected(self, test: TestSpec) -> bool:
        return self.json_schema is None and super().may_read_expected(test)

    def _grade(self, context: Context) -> Finding:
        if not self.any_object:
            return super()._grade(context)
        first = None
        for document in _objects(context.output):
            finding = self.grade_document(document, context.test)
            if finding.passed:
                return finding
            first = first or finding
        return first or _malformed("a JSON object", quote(context.output), empty_subject(context.output) or "not JSON")

    def grade_document(self, document: Any, test: TestSpec) -> Finding:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        schema = _with_keys_matched(self._schema(test), set(_keys(document)))
        schema_text = jsontext.dumps(schema)
        try:
            with work_limits.processor_time_limit(MAX_VALIDATION_S, "checking the schema"):
                error = best_match(_validator(schema_text).iter_errors(document))
        except (Unresolvable, RecursionError) as problem:
            raise CannotGrade(f"the schema has a $ref that cannot be followed: {problem}") from None
        if error is None:
            return Finding(True, "JSON that fits the schema", quote(document))
        return _schema_violation(error)


def _schema_violation(error: Any) -> Finding:
    """The finding for one of jsonschema's errors."""
    # List positions differ from test to test, so the subject leaves them out.
    steps = (f".{clip(key, _MAX_KEY_CHARS)}" if isinstance(key, str) else "[*]" for key in error.absolute_path)
    place = "$" + "".join(steps)
    subject = f"{place}: breaks {error.validator or 'the schema'}"
    if error.validator == "required" and isinstance(error.validator_value, list):
        missing = next(key for key in error.validator_value if key not in error.instance)
        subject = f"{place}.{clip(missing, _MAX_KEY_CHARS)}: missing"
    if error.validator in ("required", "additionalProperties"):
        return _malformed("JSON that fits the schema", f"{error.json_path}: {clip(error.message, 100)}", subject)
    wanted = f"{error.json_path} to have {error.validator} {quote(error.validator_value)}"
    return _malformed(wanted, quote(error.instance), subject)


def _keys(value: Any) -> Iterator[str]:
    """The keys of a JSON value, at every depth."""
    if isinstance(value, dict):
        yield from value
        for item in value.values():
            yield from _keys(item)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item)


def _with_keys_matched(schema: Any, keys: set[str]) -> Any:
    """The schema with each of its patternProperties replaced by a list of the keys that it matches.

    jsonschema would match them with no time limit.
    """
    if isinstance(schema, list):
        return [_with_keys_matched(item, keys) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {name: _with_keys_matched(item, keys) for name, item in schema.items()}
    by_pattern = copy.get("patternProperties")
    if isinstance(by_pattern, dict):
        copy["patternProperties"] = {}
        for number, (pattern, subschema) in enumerate(by_pattern.items()):
            # The regex comment keeps apart two patterns that match the same keys.
            copy["patternProperties"][f"(?#{number}){_spelled_out(pattern, keys)}"] = subschema
    return copy


def _spelled_out(pattern: str, keys: set[str]) -> str:
    """A pattern that lists exactly those keys that the given one matches."""
    matched = [key for key in sorted(keys) if patterns.find(patterns.compiled(pattern or "^"), key) is not None]
    never = "(?!)"
    alternatives = "|".join([never, *map(re.escape, matched)])
    return rf"^(?:{alternatives})\Z"


@functools.lru_cache(maxsize=128)
def _validator(schema_text: str) -> Any:
    """A validator that fetches no $ref, and keeps to time limits. An unsound schema is refused."""
    from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
    from referencing import Registry

    def timed_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if pattern and isinstance(instance, str) and patterns.find(patterns.compiled(pattern), instance) is None:
            yield ValidationError(f"does not match {pattern!r}")

    def unique_items(validator: Any, is_wanted: bool, instance: Any, schema: Any) -> Iterator[ValidationError]:
        # jsonschema's own compares every pair of objects.
        if is_wanted and isinstance(instance, list) and len(set(map(_hashable, instance))) < len(instance):
            yield ValidationError("has items that are equal")

    schema = json.loads(schema_text)
    dialect: Any = Draft202012Validator
    with suppress(TypeError, AttributeError):
        dialect = validators.validator_for(schema, default=dialect)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise Refusal(f"not a valid JSON Schema at {error.json_path}: {clip(error.message, 200)}") from None
    if schema and not schema.keys() & dialect.VALIDATORS.keys():
        raise Refusal(f"{quote(schema)} has no JSON Schema keyword, so any JSON would pass. For that, give {{}}.")
    keywords = dialect.VALIDATORS | {"pattern": timed_pattern, "uniqueItems": unique_items}
    timed_keywords = {name: _with_time_check(keyword) for name, keyword in keywords.items()}
    timed = validators.extend(dialect, timed_keywords)  # type: ignore[no-untyped-call]
    # A $ref to a root that names its dialect would go on with the library's own keywords.
    schema.pop("$schema", None)
    return timed(schema, registry=Registry(), format_checker=dialect.FORMAT_CHECKER)


def _with_time_check(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        work_limits.check()
        return keyword(*arguments)

    return checked


def _hashable(value: Any) -> Hashable:
    """A key that is equal for two JSON values exactly when they are the same."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value


class JsonPath(JsonGrader):
    """Compares one part of the JSON output with the value. A path with wildcards or filters selects a list."""

    example: ClassVar[dict[str, Any]] = {"type": "json_path", "path": "$.order.status", "value": "refunded"}

    path: JsonPathText = Field(description="The JSONPath (RFC 9535) of the part to check.")
    op: Literal["equals", "contains", "exists", "lt", "le", "gt", "ge"] = Field(
        "equals", description="How the part is compared with the value."
    )

    @property
    def _wants_null(self) -> bool:
        """Whether the spec says `value: null`, as opposed to giving no value."""
        return self.value is None and "value" in self.model_fields_set

    def stored(self) -> dict[str, Any]:
        return super().stored() | ({"value": None} if self._wants_null else {})

    def wanted(self, test: TestSpec) -> Any:
        wanted = None if self._wants_null or self.op == "exists" else super().wanted(test)
        if self.op in _COMPARISONS and not jsontext.is_number(wanted):
            raise Refusal(f"op {self.op} needs a number, got {quote(wanted)}")
        if self.op == "contains" and wanted == "":
            raise Refusal("the value is empty text, which every text contains")
        return wanted

    def grade_document(self, document: Any, test: TestSpec) -> Finding:
        value = self.wanted(test)
        wanted = self.path if self.op == "exists" else f"{self.path} {self.op} {quote(value)}"
        exists, selected = select(self.path, document)
        if selected is None and not exists:
            return _malformed(wanted, f"no such path in {quote(document)}", f"{self.path}: missing")
        passed = exists if self.op == "exists" else self._holds(self.comparable(selected, test), value)
        return Finding(passed, wanted, quote(selected), subject=self.path)

    def _holds(self, selected: Any, value: Any) -> bool:
        """Whether what the path selected stands to the value as `op` says."""
        if self.op == "equals":
            return jsontext.same(selected, value)
        if self.op == "contains" and isinstance(selected, list):
            return any(jsontext.same(item, value) for item in selected)
        if self.op == "contains":
            return isinstance(selected, str) and isinstance(value, str) and value in selected
        # An empty list is taken as one item, which is no number and so fails.
        items = selected if isinstance(selected, list) and selected else [selected]
        return all(jsontext.is_number(item) and _COMPARISONS[self.op](item, value) for item in items)
