"""Jobs that are cancelled, fail, time out or lose their follower: finished trials stay, and the others are pending."""

import os
import signal

import pytest
from support import HANG_UP, Raw, alive, counts, echo_tests, eventually, forked, planned
from support.servers.evalhub import ADAPTER

from evalwright.engine.backends.evalhub import follower, result_lines

pytestmark = pytest.mark.slow

STEPPED = """
import os, pathlib, time

def answer(case):
    folder = pathlib.Path(os.environ["FOLDER"])
    with open(folder / "calls", "a") as calls:
        print(case["input"], os.getpid(), os.getppid(), file=calls)
    while int(case["input"][1:]) >= int((folder / "limit").read_text() or 0):
        time.sleep(0.02)
    return case["input"]
"""


class Steps:
    """An agent with six tests. It answers those below a limit, and waits at the others."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "calls").touch()
        self.allow(2)

    async def save(self, user):
        await user.python_agent(STEPPED, env={"FOLDER": str(self.folder)})
        await user.linked(echo_tests(6, wrong=[1]))

    async def start(self, user, backend):
        """Start a run, and return its id once two trials are stored and the third is under way."""
        await self.save(user)
        run_id = (await user.run(backend=backend, concurrency=1, wait_s=0))["run_id"]
        await eventually(lambda: len(self.calls) == 3)
        await user.until(run_id, lambda run: run["summary"]["pending"] == 4)
        return run_id

    def allow(self, limit):
        (self.folder / "limit").write_text(str(limit))

    @property
    def calls(self):
        return [line.split() for line in (self.folder / "calls").read_text().splitlines()]

    @property
    def inputs(self):
        return " ".join(call[0] for call in self.calls)

    @property
    def agent_pid(self):
        return int(self.calls[-1][1])

    @property
    def adapter_pid(self):
        return int(self.calls[-1][2])


@pytest.fixture
def steps(tmp_path):
    return Steps(tmp_path)


async def ended(user, run_id):
    return await user.get_run(run_id=run_id, wait_s=60)


def states(hub, run_id):
    return [job["status"]["state"] for job in hub.jobs(run_id)]


def printed_results(hub, job):
    log = hub.api.get(f"/jobs/{job['resource']['id']}/benchmarks/0/logs").text
    return sum(len(batch.results) for _, batch in result_lines.LineReader().add(result_lines.parse(log)))


PART = {"passed": 1, "failed": 1, "pending": 4}
WHOLE = {"passed": 5, "failed": 1}


async def test_a_cancel_stops_the_job_and_a_resume_submits_the_rest(user, hub, steps):
    run_id = await steps.start(user, hub.backend(provider=hub.register(ADAPTER)))

    run = await user.cancel_run(run_id=run_id)

    assert (run["status"], counts(run), states(hub, run_id)) == ("cancelled", PART, ["cancelled"])
    await eventually(lambda: not alive(steps.adapter_pid) and not alive(steps.agent_pid))
    steps.allow(6)
    run = await user.resume_run(run_id=run_id, wait_s=60)
    assert (run["status"], counts(run)) == ("completed", WHOLE)
    assert steps.inputs == "q0 q1 q2 q2 q3 q4 q5"
    # The second job ran four trials, and shows the figures of all six.
    assert hub.metrics(run_id)["pass_rate"] == run["summary"]["pass_rate"] == 0.833333


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_job_outlives_the_server_and_a_resume_follows_it_again(user, root, hub, steps, number):
    async with forked(root) as first:
        run_id = await steps.start(first, hub.backend())
        os.kill(first.pid, number)
    await user.until(run_id, lambda run: run["status"] == "interrupted")

    await user.resume_run(run_id=run_id)
    steps.allow(6)

    run = await ended(user, run_id)
    assert (run["status"], counts(run), states(hub, run_id)) == ("completed", WHOLE, ["completed"])
    assert steps.inputs == "q0 q1 q2 q3 q4 q5"


async def test_cancelling_an_interrupted_run_stops_its_job_and_keeps_what_that_had_finished(user, root, hub, steps):
    async with forked(root) as first:
        run_id = await steps.start(first, hub.backend())
        os.kill(first.pid, signal.SIGKILL)
    steps.allow(4)
    await eventually(lambda: len(steps.calls) == 5)
    [job] = hub.jobs(run_id)
    await eventually(lambda: printed_results(hub, job) == 4)

    await user.cancel_run(run_id=run_id)

    assert states(hub, run_id) == ["cancelled"]
    steps.allow(6)
    assert counts(await user.resume_run(run_id=run_id, wait_s=60)) == WHOLE
    assert steps.inputs == "q0 q1 q2 q3 q4 q4 q5"


async def test_an_evicted_job_fails_the_run_and_shows_no_pass_rate(user, hub, steps):
    run_id = await steps.start(user, hub.backend())

    os.kill(steps.adapter_pid, signal.SIGTERM)

    run = await ended(user, run_id)
    assert (run["status"], counts(run), states(hub, run_id)) == ("failed", PART, ["failed"])
    assert "stopped by SIGTERM" in run["stop_reason"]
    assert "pass_rate" not in hub.metrics(run_id)


async def test_a_killed_adapter_is_noticed_by_its_silence(user, hub, steps, monkeypatch):
    run_id = await steps.start(user, hub.backend())

    os.kill(steps.adapter_pid, signal.SIGKILL)
    monkeypatch.setattr(follower, "SILENCE_S", 0.5)

    run = await ended(user, run_id)
    assert (run["status"], counts(run), states(hub, run_id)) == ("failed", PART, ["cancelled"])
    assert "printed nothing" in run["stop_reason"]


async def test_a_job_that_never_starts_times_out_with_its_output(user, hub, steps):
    await steps.save(user)

    run = await user.run(backend=hub.backend(provider=hub.register("no-such-adapter"), timeout_s=1))

    assert (run["status"], counts(run), states(hub, run["run_id"])) == ("failed", {"pending": 6}, ["cancelled"])
    assert "cancelled after timeout_s" in run["stop_reason"]
    assert "no-such-adapter" in run["stop_reason"]


async def test_a_lost_reply_and_a_short_outage_submit_nothing_twice(user, hub, proxy, steps):
    outages = iter([Raw(503), HANG_UP, Raw(502), Raw(429)])

    def unreliable(request, forward):
        if request.path.startswith("POST"):
            forward()
            return HANG_UP
        return next(outages, None) or forward() if "/jobs/" in request.path else forward()

    proxy.script = unreliable
    await steps.save(user)
    steps.allow(6)

    run = await user.run(backend=hub.backend(url=proxy.url))

    assert (run["status"], counts(run), states(hub, run["run_id"])) == ("completed", WHOLE, ["completed"])


async def test_a_resume_finds_a_job_whose_id_was_never_learnt(user, hub, proxy, steps):
    def down_after_submission(request, forward):
        reply = forward()
        return HANG_UP if "/jobs" in request.path else reply

    proxy.script = down_after_submission
    await steps.save(user)
    steps.allow(6)
    run = await user.run(backend=hub.backend(url=proxy.url))
    assert (run["status"], counts(run)) == ("failed", {"pending": 6})

    proxy.script = lambda request, forward: forward()
    run = await user.resume_run(run_id=run["run_id"], wait_s=60)

    assert (counts(run), states(hub, run["run_id"]), len(steps.calls)) == (WHOLE, ["completed"], 6)


async def test_a_run_that_failed_in_an_outage_can_still_cancel_its_job(user, hub, proxy, steps, monkeypatch):
    run_id = await steps.start(user, hub.backend(url=proxy.url))
    proxy.script = lambda request, forward: Raw(503)
    monkeypatch.setattr(follower, "SILENCE_S", 1)
    run = await ended(user, run_id)
    assert (run["status"], counts(run), states(hub, run_id)) == ("failed", PART, ["running"])
    assert "may still be running" in run["stop_reason"]

    proxy.script = lambda request, forward: forward()
    await user.cancel_run(run_id=run_id)

    assert states(hub, run_id) == ["cancelled"]


async def test_what_an_evicted_trial_had_spent_is_counted(user, hub, server):
    server.script = planned(("look", {}))
    server.hold_after(1)
    await user.save_agent(name="bot", spec=server.model(price={"input": 100_000, "output": 0}))
    tool = {"name": "look", "description": "Looks.", "parameters": {"type": "object"}}
    test = {"name": "only", "input": "hi", "tools": [tool], "tool_results": [{"tool": "look", "output": "nothing"}]}
    await user.linked([test])
    pid_file = user.root / "adapter.pid"
    provider = hub.register(f"echo $$ > {pid_file}; {ADAPTER}")
    run_id = (await user.run(backend=hub.backend(provider=provider), wait_s=0))["run_id"]
    await eventually(lambda: len(server.requests) == 2)

    os.kill(int(pid_file.read_text()), signal.SIGTERM)

    run = await ended(user, run_id)
    assert counts(run) == {"pending": 1}
    assert run["summary"].get("known_cost_usd", run["summary"]["cost_usd"]) == 1


async def test_the_budget_stops_the_job_and_a_higher_one_finishes_the_run(user, hub, server):
    # A scripted reply has 10 tokens of input, and so costs $1.
    await user.save_agent(name="bot", spec=server.model(price={"input": 100_000, "output": 0}))
    await user.linked(echo_tests(5))

    run = await user.run(max_cost_usd=2, backend=hub.backend())

    assert (run["status"], counts(run)) == ("cancelled", {"passed": 2, "pending": 3})
    assert "the budget is spent" in run["stop_reason"]
    run = await user.resume_run(run_id=run["run_id"], max_cost_usd=10, wait_s=60)
    assert (counts(run), run["summary"]["cost_usd"], hub.metrics(run["run_id"])["cost_usd"]) == ({"passed": 5}, 5, 5)


async def test_errored_trials_are_tried_again_in_a_new_job_even_if_only_grading_is_left(user, hub, tmp_path):
    await user.python_agent()
    mended = tmp_path / "mended"
    user.write(
        "checks.py", f"import os\ndef check(_):\n    open({str(mended)!r})\n    return 'EVALHUB_MODE' in os.environ"
    )
    await user.linked([{"name": "only", "input": "hi", "graders": [{"type": "python", "target": "checks:check"}]}])
    run = await user.run(backend=hub.backend())
    assert counts(run) == {"errored": 1}

    mended.touch()
    run = await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=60)

    assert counts(run) == {"passed": 1}
    assert hub.metrics(run["run_id"])["errored"] == 0
