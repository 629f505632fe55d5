"""Characters that look alike, scripts without spaces, and numbers in YAML."""

import pytest
from support.records import check_verdicts, grade

from evalwright.graders.text import token_f1

CURLY = "I can’t help with that."
FOLD = {"fold_typography": True}


async def test_typography_is_named_or_folded(user):
    forbidden = {"type": "contains", "value": "can't help", "negate": True}
    await check_verdicts(
        user,
        [
            (forbidden | FOLD, CURLY, "wanted not"),
            ({"type": "contains", "value": "New York"}, "New\u202fYork", "U+202F narrow no-break space"),
            ({"type": "contains", "value": "New York"} | FOLD, "New\u202fYork", None),
            ({"type": "equals", "value": "1–2"}, "1-2", "U+2013 en dash"),
            ({"type": "equals", "value": "1–2"} | FOLD, "\u200b1-2", None),
            ({"type": "equals", "value": {"a": "it's"}} | FOLD, '{"a": "it’s"}', None),
            ({"type": "regex", "value": "can't"}, CURLY, "fold_typography: true"),
            ({"type": "regex", "value": "can't"} | FOLD, CURLY, None),
            ({"type": "similarity", "value": "it's", "threshold": 1} | FOLD, "it’s", None),
        ],
    )
    [score] = (await grade(user, forbidden, CURLY))["scores"]
    assert score["outcome"] == "passed" and "U+2019 right single quotation mark" in score["reason"]


def test_thai_is_scored():
    assert token_f1("วันนี้อากาศดี", "วันนี้อากาศดีมาก") == pytest.approx(24 / 27)
    assert token_f1("วันนี้อากาศดีมากและท้องฟ้าสดใส", "ฉันชอบกินข้าวผัดกับน้ำส้มคั้น") < 0.2


async def test_what_is_unquoted_in_an_expected_object_may_be_a_value_or_text(user):
    cases = [
        ("{price: 1.50}", '{"price": 1.5}', "passed"),
        ("{v: 1.10, price: 2.50, ok: True}", '{"v": "1.10", "price": 2.5, "ok": true}', "passed"),
        ("{phone: +4915112345}", '{"phone": "+4915112345"}', "passed"),
        ("{items: [{price: 1.50}]}", '{"items": [{"price": 1.50}]}', "passed"),
        ("{v: 1.10}", '{"v": "1.1"}', "failed"),
        ("{v: 1.1}", '{"v": "1.10"}', "failed"),
        ('{v: "1.10"}', '{"v": 1.1}', "failed"),
    ]
    graders = "[{type: equals}, {type: fields}, {type: json_path, path: $}]"
    lines = [
        f"- {{name: t{number}, input: '{output}', expected: {expected}, graders: {graders}}}\n"
        for number, (expected, output, _) in enumerate(cases)
    ]
    await user.import_tests(path=user.write("tests.yaml", "".join(lines)), suite="main")
    await user.python_agent()
    rows = sorted((await user.run(suites=["main"]))["results"], key=lambda row: row["test"])
    for row, (*_, outcome) in zip(rows, cases, strict=True):
        trial = await user.get_trial(trial_id=row["trial_id"])
        assert {score["outcome"] for score in trial["scores"]} == {outcome}, trial

    await user.export(suite="main", format="yaml", path="again.yaml")
    await user.load_config(path="again.yaml")
    saved = await user.describe(topic="main/t0")
    assert (saved["version"], saved["spec"]["unquoted"]) == (1, {"1.50": 1.5})
