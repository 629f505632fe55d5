"""The cost of check_setup's probe feeds the first dry run."""

import pytest
from support import echo_tests

PRICED = """
def answer(case):
    return {"response": case["input"], "metrics": {"cost": 0.02 if case["input"] == "q0" else 0.06}}
"""


async def estimated(user, **options):
    [variant] = (await user.run(dry_run=True, **options))["plan"]["variants"]
    return variant["estimated_cost_usd"], variant["basis"]


@pytest.mark.slow
async def test_a_dry_run_uses_the_probe_of_the_same_version_until_there_is_a_run(user):
    await user.python_agent(PRICED)
    # With no tests, the probe is a greeting, which says nothing of what a test costs.
    await user.check_setup(agent="bot")
    await user.linked(echo_tests(4))
    cost, basis = await estimated(user)
    assert cost is None and "check_setup" in basis

    await user.check_setup(agent="bot")
    cost, basis = await estimated(user, repetitions=2)
    assert cost == 0.16 and "one trial of this version, which cost $0.02" in basis
    assert (await estimated(user, cost_per_trial_usd=1))[0] == 4

    await user.run()
    assert await estimated(user) == (0.2, "the mean of 4 earlier trials")
    user.write("bot.py", PRICED + "# An edit")
    cost, basis = await estimated(user)
    assert cost is None and basis.endswith("a trial of bot@1 cost $0.05 on average")


async def test_a_probe_of_unknown_cost_gives_no_estimate(user):
    await user.python_agent()
    await user.linked(echo_tests(1))
    await user.check_setup(agent="bot")
    assert (await estimated(user))[0] is None
