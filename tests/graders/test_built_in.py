"""The graders of text, numbers, JSON and limits."""

import pytest
from support.records import grade

SCHEMA = {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}
ORDER = '{"order": {"id": 9, "paid": true, "note": null}, "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 5}]}'


CASES = {
    "equals": [
        ({"value": "Paris"}, " Paris\n", None),
        ({"value": "Paris"}, "paris", 'wanted "Paris", got "paris"'),
        ({"value": "STRASSE", "case_sensitive": False}, "Straße", None),
        ({"value": "café"}, "cafe\u0301", None),
        ({"value": "a b", "whitespace": "collapse"}, "a \n b", None),
        ({"value": "a", "whitespace": "exact"}, "a\n", 'wanted "a", got "a\\n"'),
        ({"value": ""}, "", None),
        ({"value": 0}, "0.0", None),
        ({"value": {"c": "école"}, "case_sensitive": False}, '{"c": "\\u00c9cole"}', None),
        ({"value": {"a": 1}}, '{"a": 1.0}', None),
        ({"value": {"a": 1}}, '{"a": true}', 'wanted {"a":1}'),
        ({"value": "x" * 99 + "one"}, "x" * 99 + "two", 'xone", got "…xxxxxxxxxxtwo"'),
    ],
    "contains": [
        ({"value": "on hold"}, "Your ticket is closed.", 'wanted "on hold", got "Your ticket is closed."'),
        ({"value": ["a", "b"]}, "b a", None),
        ({"value": ["a", "z"]}, "b a", 'wanted "z"'),
        ({"value": ["z", "a"], "match": "any"}, "b a", None),
        ({"value": ["y", "z"], "match": "any"}, "b a", 'wanted any of ["y","z"]'),
        ({"value": "PARIS", "case_sensitive": False}, "in paris", None),
        ({"value": "f(x,y)", "whitespace": "ignore"}, "f( x, y )", None),
        ({"value": "sorry", "negate": True}, "sorry!", 'wanted not "sorry", got "sorry!"'),
        ({"value": "sorry", "negate": True}, "done", None),
    ],
    "regex": [
        ({"value": r"#\d+"}, "order #12", None),
        ({"value": r"\d+", "full_match": True}, "12a", r'wanted a match of /\d+/, got "12a"'),
        ({"value": "^yes", "case_sensitive": False}, "YES", None),
        ({"value": "^$"}, "", None),
    ],
    "numeric": [
        ({"value": 5}, "25", "wanted 5, got 25"),
        ({"value": 5}, "It is 1/5", "got 1/5"),
        ({"value": 5}, "-5", "got -5"),
        ({"value": 5}, "five", "got no number"),
        ({"value": "3 + 4 gives\n#### 1,000"}, "So $1000.00.", None),
        ({"value": "9007199254740993"}, "9007199254740992", "wanted 9007199254740993"),
        ({"value": 1e-7}, "0.0000001", None),
        ({"value": 0.3, "tolerance": 0.1}, "0.4", None),
        ({"value": 0.3, "tolerance": 0.1}, "0.41", "wanted 0.3 ± 0.1"),
        ({"value": -200, "relative_tolerance": 0.01}, "-202", None),
        ({"value": 3}, "3" * 50_000, "wanted 3"),
    ],
    "similarity": [
        ({"value": "the quick brown fox"}, "The quick brown fix", None),
        ({"value": "abcd"}, "abxy", 'wanted fuzzy >= 0.8 to "abcd", got 0.500'),
        ({"value": "abc", "threshold": 0.667}, "abx", 'wanted fuzzy >= 0.667 to "abc", got 0.6667'),
        ({"value": "red green blue", "method": "token_f1"}, "Blue, red!", None),
        ({"value": "red green", "method": "token_f1"}, "red red red", "got 0.400"),
        ({"value": "北京大学", "method": "token_f1"}, "北京大", None),
    ],
    "json_schema": [
        ({"schema": SCHEMA}, '{"age": 3}', None),
        ({"value": SCHEMA}, '{"age": "3"}', 'wanted $.age to have type "integer", got "3"'),
        ({"schema": SCHEMA}, "{}", "'age' is a required property"),
        ({"schema": SCHEMA}, '```json\n{"age": 3}\n```', "extract: true"),
        ({"schema": SCHEMA, "extract": True}, 'Sure [see]: {"age": 3}.', None),
        ({"schema": SCHEMA, "extract": True}, '{"cut": {"age": 3}, "short', "wanted JSON"),
        ({"schema": {"required": ["a"]}, "extract": True}, "I cannot help [1].", "wanted JSON"),
        ({"schema": SCHEMA, "extract": True}, 'Per [1, 2]: {"age": 3}', None),
        ({"schema": {"patternProperties": {"^n": {"type": "number"}}}}, '{"n.1": "x", "m": "y"}', 'type "number"'),
        ({"schema": {"patternProperties": {"^n": {}}, "additionalProperties": False}}, '{"n1": 1}', None),
        *[
            ({"schema": {"format": name}}, '"not valid !"', name)
            for name in ("date-time", "uri", "duration", "hostname")
        ],
        ({"schema": {}}, "NaN", "wanted JSON"),
        ({"schema": {}}, "[" * 5000, "wanted JSON"),
        ({"schema": {"format": "date"}}, '"soon"', 'format "date"'),
    ],
    "json_path": [
        ({"path": "$.order.id", "value": 9.0}, ORDER, None),
        ({"path": "order.paid", "value": 1}, ORDER, "equals 1, got true"),
        ({"path": "$.order.note", "value": None}, ORDER, None),
        ({"path": "$.order.gone", "value": None}, ORDER, "no such path"),
        ({"path": "$.order.note", "op": "exists"}, ORDER, None),
        ({"path": "$.items[*].sku", "value": ["a", "b"]}, ORDER, None),
        ({"path": "$.items[?@.n > 2].sku", "op": "contains", "value": "b"}, ORDER, None),
        ({"path": "$.items[*].n", "op": "lt", "value": 5}, ORDER, "lt 5, got [1,5]"),
        ({"path": "$.none[*]", "op": "lt", "value": 5}, ORDER, "got []"),
        ({"path": "$.a", "value": 1}, '"{\\"a\\": 1}"', "no such path"),
    ],
    "limits": [
        ({"max_latency_ms": 250, "max_cost_usd": 0.5, "max_tokens": 15, "max_turns": 1}, "x", None),
        ({"max_latency_ms": 249}, "x", "wanted latency_ms <= 249, got 250"),
        ({"max_cost_usd": 0}, "x", "wanted cost_usd <= 0, got 0.5"),
        ({"max_tokens": 14, "max_turns": 0}, "x", "wanted tokens <= 14, turns <= 0, got 15, 1"),
    ],
}


@pytest.mark.parametrize("kind", CASES)
async def test_verdicts_and_reasons(kind, user):
    used = {"latency_ms": 250, "cost_usd": 0.5, "prompt_tokens": 10, "completion_tokens": 5}
    for options, output, reason in CASES[kind]:
        trial = await grade(user, {"type": kind, **options}, output, **used)
        assert trial["outcome"] == ("passed" if reason is None else "failed"), (options, trial.get("reason"))
        assert (reason or "") in trial.get("reason", ""), options


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize(
    ("grader", "output", "cause"),
    [
        ({"type": "regex", "value": "^(a|aa)+$", "timeout_s": 0.05}, "a" * 80 + "b", "ran past its limit"),
        ({"type": "json_schema", "schema": {"pattern": "^(a|aa)+$"}}, '"' + "a" * 80 + 'b"', "ran past its limit"),
        (
            {"type": "json_schema", "schema": {"patternProperties": {"^(a|aa)+$": {}}}},
            '{"' + "a" * 80 + 'b": 1}',
            "ran past",
        ),
        ({"type": "json_schema", "schema": {"$ref": "other.json"}}, "{}", "$ref"),
        ({"type": "limits", "max_cost_usd": 1}, "x", "no known cost_usd"),
    ],
)
async def test_no_verdict_is_an_error_even_when_negated(grader, output, cause, negate, user):
    trial = await grade(user, grader | {"negate": negate}, output)
    assert trial["outcome"] == "errored" and cause in trial["reason"]


@pytest.mark.parametrize(
    ("grader", "cause"),
    [
        ({"type": "equal"}, "Did you mean 'equals'"),
        ({"type": "equals", "valu": "x"}, "Did you mean 'value'"),
        ({"type": "equals"}, "no expected"),
        ({"type": "contains", "value": ["a", ""]}, "every output contains"),
        ({"type": "contains", "value": []}, "every output contains"),
        ({"type": "regex", "value": "("}, "not a valid pattern"),
        ({"type": "numeric", "value": "many"}, "no number"),
        ({"type": "json_schema", "schema": {"type": "strng"}}, "not a valid JSON Schema"),
        ({"type": "json_schema", "schema": {"age": "integer"}}, "any JSON would pass"),
        ({"type": "json_path", "path": "$[", "value": 1}, "not a valid JSONPath"),
        ({"type": "limits"}, "at least one"),
        ({"use": "nobody"}, "no grader"),
    ],
)
async def test_a_grader_that_cannot_work_is_refused_when_saved(grader, cause, user):
    tests = [{"name": "fine", "input": "x"}, {"name": "broken", "input": "x", "graders": [grader]}]
    message = await user.refused("save_tests", tests=tests, suite="s")
    assert cause in message and "broken" in message
    assert (await user.list_tests())["total"] == (await user.list_definitions(kind="suite"))["total"] == 0


async def test_a_reason_says_how_many_other_graders_failed(user):
    user.write_lines("log.jsonl", [{"input": "q", "output": "a", "expected": "b"}])

    run = await user.import_run(
        path="log.jsonl", agent="bot", graders=[{"type": "equals"}, {"type": "contains"}], wait_s=9
    )

    assert run["results"][0]["reason"].endswith("(and 1 more grader)")
