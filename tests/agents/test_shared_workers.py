"""Several trials in one worker, and the number of workers that a run keeps."""

import json
from collections import Counter

import pytest
from support import counts, echo_tests
from support.capture import own_app

pytestmark = pytest.mark.slow

TRIALS = 4
APP = f"""
    import asyncio, logging, os, re, sys, time
    logging.basicConfig(level="INFO", format="%(message)s")
    arrived = []
    async def meet(case):
        '''Wait for the other trials, unless this one has been here before.'''
        with open("calls", "a+") as file:
            file.seek(0)
            is_first = case["input"] not in file.read().split()
            print(case["input"], file=file)
        arrived.append(case["input"])
        while is_first and len(arrived) < {TRIALS}:
            await asyncio.sleep(0.01)
        return is_first
"""


def calls(user):
    return Counter((user.root / "calls").read_text().split())


async def trials_of(user, run):
    return {row["test"]: await user.get_trial(trial_id=row["trial_id"]) for row in await user.all_rows(run["run_id"])}


async def test_trials_share_a_worker_and_keep_their_own_output(user):
    source = """
    async def answer(case):
        print("before", case["input"])
        await meet(case)
        await asyncio.to_thread(logging.info, "after %s", case["input"])
        if case["input"] == "q1":
            raise KeyError("order")
        return object() if case["input"] == "q2" else str(os.getpid())
    """
    await user.python_agent(APP + source, trials_per_worker=TRIALS)
    await user.linked(echo_tests(2 * TRIALS))
    trials = await trials_of(user, await user.run(concurrency=2 * TRIALS))

    crashed, malformed = trials.pop("t1"), trials.pop("t2")
    assert crashed["reason"] == "crash: KeyError: 'order'" and "Traceback" in crashed["transcript"]["stderr"]
    assert "not JSON" in malformed["reason"]
    for name, trial in trials.items():
        said = [line for line in trial["transcript"]["stderr"].splitlines() if not line.startswith("Evalwright:")]
        assert said == [f"before q{name[1:]}", f"after q{name[1:]}"]
    assert len({trial["transcript"]["output"] for trial in trials.values()}) == 2
    assert set(calls(user).values()) == {1}


@pytest.mark.parametrize(
    ("misdeed", "reason", "calls_of_guilty", "calls_of_others"),
    [
        ("print('stuck'); await asyncio.sleep(99)", "no answer within 2 s", 1, 1),
        ("print('stuck'); time.sleep(99)", "no answer within 2 s", 1, 2),
        ("re.match('(a+)+$', 'a' * 99 + 'b')", "no answer within 2 s", 2, 2),
        ("os._exit(4)", "exit code 4", 2, 2),
        ("return 'x' * 17 * 2**20", "more than 16 MiB", 2, None),
        ("sys.exit(3)", "SystemExit: 3", 1, 1),
    ],
)
async def test_only_the_trial_that_did_it_fails(misdeed, reason, calls_of_guilty, calls_of_others, user):
    source = f"""
    async def answer(case):
        await meet(case)
        if case["input"] == "q0":
            {misdeed}
        await asyncio.sleep(0.3)
        return case["input"]
    """
    await user.python_agent(APP + source, trials_per_worker=TRIALS)
    await user.linked(echo_tests(TRIALS))
    run = await user.run(timeout_s=2 if "no answer" in reason else 60, retries=0)

    guilty = (await trials_of(user, run))["t0"]
    assert counts(run) == {"passed": TRIALS - 1, "failed": 1} and reason in guilty["reason"]
    assert ("stuck" in guilty["transcript"].get("stderr", "")) == ("stuck" in misdeed)
    if calls_of_others:
        assert calls(user) == {"q0": calls_of_guilty} | {f"q{n}": calls_of_others for n in range(1, TRIALS)}


async def test_a_crash_that_does_not_recur_is_announced(user):
    source = """
    async def answer(case):
        if await meet(case):
            os._exit(4)
        return case["input"]
    """
    await user.python_agent(APP + source, trials_per_worker=TRIALS)
    await user.linked(echo_tests(TRIALS))
    run = await user.run()
    comparison = await user.compare_runs(baseline=run["run_id"], candidate=(await user.run())["run_id"])

    assert counts(run) == {"passed": TRIALS}
    assert f"{TRIALS} trials of the run started again because a shared worker died" in " ".join(run["warnings"])
    assert any("of the baseline started again" in warning for warning in comparison["warnings"])
    assert (await trials_of(user, run))["t0"]["transcript"]["restarted_after"] == ["shared_worker"]


async def test_a_trial_that_was_held_up_has_no_latency_and_its_own_time_out_is_no_failure(user):
    source = """
    async def answer(case):
        await meet(case)
        if case["input"] == "q0":
            await asyncio.sleep(0.05)
            time.sleep(1.5)
        elif case["input"] == "q1":
            async def two_steps():
                await asyncio.sleep(0.2)
                await asyncio.sleep(0.01)
            await asyncio.wait_for(two_steps(), 1)
        else:
            await asyncio.sleep(0.2)
        return case["input"]
    """
    await user.python_agent(APP + source, trials_per_worker=TRIALS)
    await user.linked(echo_tests(TRIALS))
    run = await user.run()

    transcripts = {name: trial["transcript"] for name, trial in (await trials_of(user, run)).items()}
    assert counts(run) == {"passed": TRIALS} and calls(user) == {"q0": 1, "q1": 2, "q2": 1, "q3": 1}
    assert transcripts["t1"]["latency_ms"] >= 200
    assert "latency_ms" not in transcripts["t2"] and "blocked this worker" in transcripts["t2"]["stderr"]


async def test_conversations_keep_their_worker_and_workspaces_get_their_own(user):
    source = """
    histories = {}
    async def answer(case):
        if case["workspace"]:
            await asyncio.sleep(0.2)
            return str(os.environ["EVALWRIGHT_WORKSPACE"] == case["workspace"])
        await meet(case)
        histories.setdefault(case["session_id"], []).append(case["input"])
        return " ".join(histories[case["session_id"]])
    """
    await user.python_agent(APP + source, trials_per_worker=2 * TRIALS)
    talks = [{"name": f"t{n}", "input": f"a{n}", "turns": [f"b{n}"], "expected": f"a{n} b{n}"} for n in range(TRIALS)]
    folders = [{"name": f"w{n}", "input": "q", "workspace": {}, "expected": "True"} for n in range(2)]
    await user.linked([test | {"graders": [{"type": "equals"}]} for test in talks + folders])
    assert counts(await user.run()) == {"passed": TRIALS + 2}


async def test_a_synchronous_function_is_refused(user):
    user.write("bot.py", "def answer(case): return 'hi'")
    trial = await user.try_once({"kind": "python", "target": "bot:answer", "trials_per_worker": 2})
    assert trial["outcome"] == "errored" and "needs an async function" in trial["reason"]


async def test_each_captured_trial_keeps_its_own_calls(user, provider):
    source = """
    import plain_app
    async def answer(case):
        await meet(case)
        for _ in range(int(case["input"][1:]) + 1):
            await asyncio.to_thread(plain_app.ask, case["input"])
        return str(os.getpid())
    """
    await user.save_agent(name="bot", spec=own_app(user, provider, APP + source, trials_per_worker=TRIALS))
    await user.linked(echo_tests(TRIALS))
    trials = await trials_of(user, await user.run())

    assert len({trial["transcript"]["output"] for trial in trials.values()}) == 1
    for number in range(TRIALS):
        trial = trials[f"t{number}"]
        assert trial["transcript"]["cost_usd"] == pytest.approx(0.01 * (number + 1))
        assert not any(f'"q{other}"' in json.dumps(trial) for other in range(TRIALS) if other != number)


async def test_a_captured_call_of_no_known_trial_is_an_error(user, provider):
    source = """
    async def answer(case):
        if await meet(case) and case["input"] == "q0":
            child = await asyncio.create_subprocess_exec(sys.executable, "-c", "import plain_app; plain_app.ask('q')")
            await child.wait()
            arrived.clear()
        while arrived:
            await asyncio.sleep(0.01)
        return case["input"]
    """
    await user.save_agent(name="bot", spec=own_app(user, provider, APP + source, trials_per_worker=TRIALS))
    await user.linked(echo_tests(TRIALS))
    run = await user.run()
    assert counts(run) == {"errored": TRIALS} and "Leave out trials_per_worker" in run["results"][0]["reason"]


async def test_the_workers_do_not_grow_with_the_variants(user):
    source = """
        import os
        open(f"{os.getpid()}.pid", "w").close()
        def is_alive(pid):
            try:
                os.kill(pid, 0)
            except OSError:
                return False
            return True
        def answer(case):
            return str(sum(is_alive(int(name[:-4])) for name in os.listdir() if name.endswith(".pid")))
    """
    names = [f"bot{number}" for number in range(16)]
    for name in names:
        await user.python_agent(source, name=name)
    await user.save_tests(tests=[{"name": "only", "input": "q"}])
    run = await user.run(agents=names, tests=["only"], concurrency=1)
    assert max(int(row["output"]) for row in await user.all_rows(run["run_id"], compact=False)) == 12
