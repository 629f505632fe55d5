"""The python and command graders."""

import sys

import pytest
from support.records import grade


async def test_python_grader(user):
    user.write(
        "checks.py",
        """
        def check(case):
            assert (case["input"], case["expected"], case["tool_calls"]) == ("q", "e", None)
            return eval(case["output"])
    """,
    )
    for returned, outcome, reason in [
        ("True", "passed", ""),
        ("False", "failed", "wanted true, got false"),
        ("0.4", "failed", "wanted a score >= 0.5, got 0.4"),
        ("0.7 - 0.2", "failed", "wanted a score >= 0.5, got 0.49999999999999994"),
        ("{'passed': False, 'score': 0.9, 'reason': 'rude'}", "failed", "python: rude"),
        ("{'pass': True}", "passed", ""),
        ("'False'", "errored", "should give true or false"),
        ("None", "errored", "should give"),
        ("7", "errored", "should give"),
        ("{'passed': 'no'}", "errored", "should give"),
        ("1 / 0", "errored", "ZeroDivisionError"),
    ]:
        trial = await grade(user, {"type": "python", "target": "checks:check"}, returned, expected="e")
        assert trial["outcome"] == outcome and reason in trial.get("reason", ""), returned


@pytest.mark.parametrize(
    ("code", "options", "outcome"),
    [
        ("import json, sys; print(json.dumps(json.load(sys.stdin)['output'] == 'x'))", {}, "passed"),
        ("""print('{"passed": false}')""", {}, "failed"),
        ("pass", {}, "errored"),
        ("raise KeyError", {}, "errored"),
        ("import time; time.sleep(60)", {"timeout_s": 0.2}, "errored"),
        ("pass", {"verdict": "exit_code"}, "passed"),
        ("exit(1)", {"verdict": "exit_code"}, "failed"),
        ("exit(2)", {"verdict": "exit_code"}, "errored"),
    ],
)
async def test_command_grader(code, options, outcome, user):
    trial = await grade(user, {"type": "command", "command": [sys.executable, "-c", code], **options}, "x")
    assert trial["outcome"] == outcome
