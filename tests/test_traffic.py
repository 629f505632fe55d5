"""Runs that share a provider."""

import random
import threading
import time

from support import Raw, chat, counts, echo_tests, eventually


class Gauge:
    """A provider that takes a moment to answer, and turns away what is over its capacity."""

    def __init__(self, capacity=1_000):
        self.capacity, self.busy, self.peak, self.refused = capacity, 0, 0, 0
        self.lock = threading.Lock()

    def __call__(self, request):
        with self.lock:
            if self.busy >= self.capacity:
                self.refused += 1
                return Raw(429, headers={"Retry-After": "0"})
            self.busy += 1
            self.peak = max(self.peak, self.busy)
        time.sleep(0.02)
        with self.lock:
            self.busy -= 1
        return chat(request.text)


async def test_runs_share_one_limit_and_a_short_one_is_not_kept_waiting(user, server):
    server.script = gauge = Gauge()
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(20))
    long = await user.start_run(agent="bot", repetitions=100, concurrency=6)
    await eventually(lambda: gauge.peak == 6)

    short = await user.run(concurrency=6)

    assert counts(short) == {"passed": 20}
    assert gauge.peak <= 7, "a run that has nothing in flight may go one over"
    assert (await user.cancel_run(run_id=long["run_id"]))["summary"]["pending"] > 1_000


async def test_the_limit_backs_off_under_429s(user, server):
    server.script = gauge = Gauge(capacity=4)
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(200))

    run = await user.run(concurrency=32, retries=6)

    assert counts(run) == {"passed": 200}
    assert gauge.refused < 100


async def test_random_faults_fail_no_trial_and_leave_the_fault_free_outcomes(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(300, wrong=range(0, 300, 7)))
    clean = {row["test"]: row["outcome"] for row in await user.all_rows((await user.run())["run_id"])}
    chance = random.Random(4)
    fault = lambda: Raw(chance.choice([429, 500]), headers={"Retry-After": "0"})  # noqa: E731
    server.script = lambda request: fault() if chance.random() < 0.2 else chat(request.text)

    run = await user.run(concurrency=32, retries=1)

    assert run["summary"]["errored"] and run["summary"]["retries"] > 30
    assert all(row["outcome"] in (clean[row["test"]], "errored") for row in await user.all_rows(run["run_id"]))
    for _ in range(8):
        run = await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=60)
    assert {row["test"]: row["outcome"] for row in await user.all_rows(run["run_id"])} == clean
