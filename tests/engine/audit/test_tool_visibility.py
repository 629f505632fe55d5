"""What check_setup says of an agent whose tool calls cannot be seen."""

from support.capture import captured, own_app
from support.client import ECHO

NEEDS_CALLS = {"name": "t", "input": "hi", "graders": [{"type": "tool_calls", "calls": ["refund"]}]}
NEEDS_TEXT = {"name": "t", "input": "hi", "graders": [{"type": "contains", "value": "hi"}]}


async def test_an_agent_that_reports_no_tool_calls_is_a_problem_that_names_capture(user):
    await user.python_agent()
    await user.linked([NEEDS_TEXT])
    assert (await user.check_setup(agent="bot"))["ok"]
    await user.linked([NEEDS_CALLS])
    reply = await user.check_setup(agent="bot")
    assert not reply["ok"]
    assert "1 test cannot be graded" in reply["problems"][0]["message"]
    assert "capture: true" in reply["problems"][0]["message"]


async def test_capture_or_an_empty_list_of_calls_mends_it(user, provider):
    await user.python_agent("def answer(case):\n    return {'response': 'hi', 'tool_calls': []}\n")
    await user.linked([NEEDS_CALLS])
    assert (await user.check_setup(agent="bot"))["ok"]
    await user.save_agent(name="bot", spec=captured(user, provider))
    assert (await user.check_setup(agent="bot"))["ok"]


async def test_capture_that_sees_no_call_is_a_warning_or_else_a_problem_for_tests_of_tools(user, provider):
    await user.save_agent(name="bot", spec=own_app(user, provider, ECHO))
    await user.linked([NEEDS_TEXT])
    reply = await user.check_setup(agent="bot")
    assert reply["ok"] and "are unknown: capture saw no model call" in str(reply["warnings"])
    await user.linked([NEEDS_CALLS])
    [problem] = (await user.check_setup(agent="bot"))["problems"]
    assert "saw no model call" in problem["message"]
