"""check_gate's full reply, against the tools that give its parts."""

from support import cli, echo_tests


async def test_one_call_gives_the_scorecard_the_comparison_and_the_gate(user):
    await user.python_agent()
    await user.python_agent("def answer(case):\n    return 'q0'\n", name="worse")
    await user.linked(echo_tests(8))
    first = (await user.run())["run_id"]
    both = (await user.run(agents=["bot", "worse"], suites=["main"], baseline=first))["run_id"]
    candidate = f"{both}/worse@1"
    policy = {"min_pass_rate": 0.9}

    full = await user.check_gate(run_id=candidate, policy=policy, full=True)
    plain = await user.check_gate(run_id=candidate, policy=policy)
    compared = await user.compare_runs(candidate=candidate)
    assert (full["verdict"], full["checks"]) == ("fail", plain["checks"])
    assert (full["scorecard"]["summary"]["pass_rate"], full["comparison"]["verdict"]) == (0.125, "worse")
    assert full["comparison"] == {key: value for key, value in compared.items() if key not in ("warnings", "next")}
    assert set(compared.get("warnings", ())) <= set(full.get("warnings", ()))
    assert not plain.keys() & {"scorecard", "comparison"}

    alone = await user.check_gate(run_id=first, policy=policy, full=True)
    assert "There is no comparison, since the run has no baseline." in alone["warnings"]
    done = cli(user.root, "check-gate", candidate, '{"min_pass_rate": 0.9}', "--full")
    assert (done.returncode, "pass rate 12.5%" in done.stdout) == (1, True)
