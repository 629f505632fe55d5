"""Numbers are written without needless exponents or the noise of floating point."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, echo_tests

from evalwright.core.figures import figure, json_in_full

PRICED = """
def answer(case):
    return {"response": case["input"], "metrics": {"cost": 0.00002}}
"""
CANCELLING = """
def grade(case):
    return {"passed": True, "metrics": {"drift": {"q0": 0.1, "q1": 0.2, "q2": -0.3}[case["input"]]}}
"""


@pytest.mark.parametrize(
    ("value", "text"),
    [(2e-05, "0.00002"), (0.1 + 0.2, "0.3"), (12345.6, "12346"), (99999.9, "100000"), (-0.0, "0"), (3e-12, "3e-12")],
)
def test_a_figure_has_an_exponent_only_if_it_needs_one(value, text):
    assert figure(value, 4) == text


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.text('1e-05"\\ ')))
def test_json_keeps_its_values_and_its_strings(values):
    values = [*values, -1.5e-07]
    text = json_in_full(json.dumps(values))
    assert json.loads(text) == values
    assert text.endswith("-0.00000015]")


@pytest.mark.slow
@pytest.mark.anyio
async def test_agents_and_people_read_small_costs_in_full_and_no_noise(user):
    await user.python_agent(PRICED)
    user.write("drift.py", CANCELLING)
    await user.linked([test | {"graders": [{"type": "python", "target": "drift:grade"}]} for test in echo_tests(3)])
    run = await user.run()
    assert run["summary"]["scores"]["python.drift"]["mean"] == 0

    result = await user.client.call_tool("check_gate", {"run_id": run["run_id"], "policy": {"max_cost_usd": 0.00005}})
    assert '"value":0.00006,"threshold":0.00005' in result.content[0].text
    report = await user.export(run_id=run["run_id"], format="markdown")
    assert "0.00006 USD" in (user.root / report["path"]).read_text()
    for flags in ([], ["--json"]):
        printed = cli(user.root, "get-run", run["run_id"], *flags).stdout
        assert "0.00006" in printed and "e-0" not in printed
