"""The fields grader: its rules for each field, its reasons, and each field's accuracy."""

import json

import pytest
from support.records import check_verdicts, grade_all

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.graders import parse_grader

INVOICE = {
    "vendor": {"name": "Acme", "city": "Oslo"},
    "total": 0.3,
    "items": [{"sku": "a", "price": 1}, {"sku": "b", "price": 2}],
}
SWAPPED = [{"sku": "b", "price": 2.05}, {"sku": "a", "price": 1}]
LOWER_CASE = {"vendor": {"name": "acme", "city": "oslo"}}
# The grader's options, what the output has in place of the invoice's own values, and the reason.
CASES = [
    ({}, {"note": "more"}, None),
    ({"subset": False}, {"note": "more"}, 'wanted note absent, got "more"'),
    ({"subset": False, "fields": {"note": {"ignore": True}}}, {"note": "more"}, None),
    ({}, {"total": 0.4}, "wanted total 0.3, got 0.4"),
    ({}, {"total": "0.3"}, 'wanted total 0.3, got "0.3"'),
    ({"tolerance": 0.1}, {"total": 0.4}, None),
    ({"tolerance": 0.1, "fields": {"total": {"tolerance": 0}}}, {"total": 0.4}, "wanted total"),
    ({"fields": {"total": {"ignore": True}}}, {"total": None}, None),
    ({}, LOWER_CASE, 'wanted vendor.name "Acme", got "acme"; wanted vendor.city "Oslo", got "oslo"'),
    ({"fields": {"vendor": {"case_sensitive": False}}}, LOWER_CASE, None),
    ({"fields": {"vendor.name": {"matcher": {"$regex": "^[Aa]c"}}}}, LOWER_CASE, 'wanted vendor.city "Oslo"'),
    ({}, {"vendor": {"name": "Acme"}}, 'wanted vendor.city "Oslo", got no such key'),
    ({}, {"items": SWAPPED}, 'wanted items[0].sku "a", got "b"'),
    ({"any_order": True}, {"items": SWAPPED}, "wanted items[0].price 2, got 2.05"),
    ({"fields": {"items": {"any_order": True}, "items.price": {"relative_tolerance": 0.05}}}, {"items": SWAPPED}, None),
    ({"any_order": True}, {"items": [*INVOICE["items"], SWAPPED[1]]}, "(length 3)"),
    ({"value": {"n": [2, 1], "m": [1, 1]}, "any_order": True}, {"n": [1, 2], "m": [1, 2]}, "wanted m[1] 1, got 2"),
    ({"value": {"n": [2, 1]}, "any_order": True, "tolerance": 1}, {"n": [1, 3]}, None),
    ({"value": {"n": 1}}, {"n": True}, "wanted n 1, got true"),
    ({"value": {"total": {"$one_of": [1, 2]}, "tax": {"$absent": True}}}, {}, "wanted total one of 1, 2, got 0.3"),
]


async def test_verdicts_and_reasons(user):
    grader = {"type": "fields", "value": INVOICE}
    cases = [(grader | options, json.dumps(INVOICE | changes), reason) for options, changes, reason in CASES]
    await check_verdicts(user, cases)


async def test_each_field_has_an_accuracy_and_a_broken_output_counts_against_all(user):
    outputs = [json.dumps(INVOICE | changes) for changes in ({}, {"total": 9}, {"vendor": "Acme"})] + ["Sorry.", "[]"]
    run, rows = await grade_all(
        user, [{"graders": [{"type": "fields"}], "expected": INVOICE, "output": output} for output in outputs]
    )
    assert [row["score"] for row in rows] == [1, 0.75, 0.5, 0, 0]
    assert {name: score["mean"] for name, score in run["summary"]["scores"].items()} == {
        "fields": 0.45,
        "fields.items": 0.6,
        "fields.total": 0.4,
        "fields.vendor.city": 0.4,
        "fields.vendor.name": 0.4,
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"value": [1]}, "an object of fields"),
        ({"value": {}}, "any object would pass"),
        ({"value": {"a": 1}, "fields": {"a": {"ignore": True}}}, "any object would pass"),
        ({"value": {"a": {"$regexp": "x"}}}, "unknown matcher"),
        ({"value": {"a": 1}, "fields": {"a": {"matcher": {"regex": "x"}}}}, "should have one of"),
        ({"value": {"a": 1}, "fields": {"a": {"tolerence": 1}}}, "Did you mean 'tolerance'"),
    ],
)
def test_a_grader_that_cannot_work_is_refused(options, cause):
    with pytest.raises(Refusal, match=cause):
        parse_grader({"type": "fields", **options}).check_test(TestSpec(name="t", input="q"))


async def test_a_crash_counts_only_against_its_own_tests_fields(user):
    await user.python_agent("def answer(case):\n    assert case['input'] != 'crash'\n    return case['input']\n")
    cases = [('{"a": 1}', {"a": 1}), ('{"b": 1}', {"b": 1}), ("crash", {"b": 1})]
    await user.linked(
        [
            {"name": f"t{number}", "input": output, "expected": expected, "graders": [{"type": "fields"}]}
            for number, (output, expected) in enumerate(cases)
        ]
    )
    scores = (await user.run())["summary"]["scores"]
    assert {name: (score["mean"], score["tests"]) for name, score in scores.items()} == {
        "fields.a": (1, 1),
        "fields.b": (0.5, 2),
    }


async def test_a_misspelt_rule_is_named_by_check_setup_and_by_the_failure(user):
    rules = {"totl": {"tolerance": 1}, "items.price": {"tolerance": 1}}
    graders = [{"type": "fields", "fields": rules}]
    await user.python_agent()
    await user.linked(
        [
            {"name": "plain", "input": '{"total": 12.5}', "expected": {"total": 12}, "graders": graders},
            {"name": "listed", "input": "{}", "expected": {"items": [{"price": 3}]}, "graders": graders},
        ]
    )
    [warning] = [text for text in (await user.check_setup(suite="main"))["warnings"] if "has a rule" in text]
    assert 'a rule for "totl"' in warning and "Did you mean 'total'?" in warning
    [row] = (await user.run(tests=["plain"]))["results"]
    assert 'the rule for "totl" names no field' in row["reason"]
