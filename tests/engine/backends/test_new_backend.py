"""A backend is one class. Whatever it does, each trial of its run is counted once, by the run's own graders."""

from typing import ClassVar

import anyio
import pytest
from support import chat, counts, echo_tests
from support.docs.docstring_examples import example_class

from evalwright.core.errors import Refusal
from evalwright.core.scores import Score
from evalwright.core.transcript import Transcript, Usage
from evalwright.engine.backends.base import Backend
from evalwright.engine.backends.registry import BACKENDS
from evalwright.engine.library.frozen_graders import Grading

SCRIPTED = {"kind": "scripted"}


def echoed(trial, cost_usd=0):
    return Transcript(output=trial.test.input, usage=Usage(known_cost_usd=cost_usd))


@pytest.fixture
async def use(user, monkeypatch):
    """Four tests, of which the last fails, and a function that makes a backend of a `run` method."""
    await user.save_agent(name="bot", spec={"kind": "command", "command": ["false"]})
    await user.linked(echo_tests(4, wrong=[3]))

    def register(script):
        class Scripted(Backend):
            run_options: ClassVar = frozenset({"max_cost_usd"})

            async def run(self, job):
                await script(job)

        monkeypatch.setitem(BACKENDS, "scripted", Scripted)

    return register


async def echo_all(job):
    for trial in reversed(job.waiting):
        await job.deliver(trial.number, echoed(trial))


async def test_the_example_in_the_docstring_runs(user, use, monkeypatch):
    monkeypatch.setitem(BACKENDS, "echo", example_class(Backend, "EchoBackend"))
    assert (await user.describe(topic="echo"))["example"] == {"kind": "echo"}
    run = await user.run(backend={"kind": "echo"}, repetitions=2)
    assert (run["status"], run["backend"], counts(run)) == ("completed", "echo", {"passed": 6, "failed": 2})
    assert counts(await user.rescore(run_id=run["run_id"], wait_s=30)) == counts(run)

    local = await user.run()
    compared = await user.compare_runs(baseline=local["run_id"], candidate=run["run_id"])
    assert "where they ran: no backend, then echo" in str(compared["warnings"])


async def test_a_lost_trial_is_errored_and_a_repeated_one_counts_once(user, use):
    async def script(job):
        for trial in job.waiting[1:] * 2:
            await job.deliver(trial.number, echoed(trial, cost_usd=1))

    use(script)
    run = await user.run(backend=SCRIPTED)
    assert counts(run) == {"passed": 2, "failed": 1, "errored": 1}
    assert "ended without a result" in str(run["results"])

    use(echo_all)
    resumed = await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=30)
    assert counts(resumed) == {"passed": 3, "failed": 1}


async def test_only_a_score_of_the_runs_own_grader_is_taken(user, use):
    async def script(job):
        for trial in job.waiting:
            [(frozen, _)] = Grading.load(trial.grading).graders
            made_by = frozen.hash if trial.test.name == "t0" else "another grader"
            score = Score(grader=frozen.name, grader_hash=made_by, outcome="failed", reason="said there")
            await job.deliver(trial.number, echoed(trial), [score])

    use(script)
    run = await user.run(backend=SCRIPTED)
    failed = {row["test"]: "said there" in row["reason"] for row in run["results"] if row["outcome"] == "failed"}
    assert failed == {"t0": True, "t3": False}


async def test_a_resume_gets_the_saved_state_and_only_what_is_left(user, use):
    seen = []

    async def script(job):
        seen.append((job.state, [trial.test.name for trial in job.waiting]))
        await job.save_state({"jobs": len(seen)})
        first = job.waiting[0]
        await job.deliver(first.number, echoed(first))
        if len(seen) == 1:
            raise Refusal("the cluster went away")
        if len(seen) == 2:
            await anyio.sleep_forever()
        await echo_all(job)

    use(script)
    run = await user.run(backend=SCRIPTED)
    ref = run["run_id"]
    assert (run["status"], run["stop_reason"]) == ("failed", "the cluster went away")
    await user.resume_run(run_id=ref)
    await user.until(ref, lambda run: run["summary"]["passed"] == 2)
    assert counts(await user.cancel_run(run_id=ref)) == {"passed": 2, "pending": 2}
    assert "would ignore concurrency" in await user.refused("resume_run", run_id=ref, concurrency=2)
    assert counts(await user.resume_run(run_id=ref, wait_s=30)) == {"passed": 3, "failed": 1}
    assert seen[1:] == [({"jobs": 1}, ["t1", "t2", "t3"]), ({"jobs": 2}, ["t2", "t3"])]


async def test_a_spent_budget_leaves_trials_pending(user, use):
    async def script(job):
        for trial in job.waiting:
            if job.wants(trial.variant):
                await job.deliver(trial.number, echoed(trial, cost_usd=1))

    use(script)
    run = await user.run(backend=SCRIPTED, max_cost_usd=2)
    assert (run["status"], run["summary"]["pending"], run["summary"]["errored"]) == ("cancelled", 2, 0)
    assert "budget" in run["stop_reason"]


@pytest.mark.slow
async def test_the_quick_trials_that_a_budget_leaves_are_no_sample(user, use):
    async def quick_failures_first(job):
        for trial in job.waiting:
            if job.wants(trial.variant):
                await job.deliver(trial.number, Transcript(output="no", usage=Usage(known_cost_usd=1)))

    await user.linked(echo_tests(30))
    use(echo_all)
    before = await user.run(backend=SCRIPTED)
    use(quick_failures_first)
    part = await user.run(backend=SCRIPTED, max_cost_usd=12)
    compared = await user.compare_runs(baseline=before["run_id"], candidate=part["run_id"])
    assert compared["verdict"] == "undecided", compared


async def test_reruns_are_further_jobs(user, use):
    async def script(job):
        for trial in job.waiting:
            is_broken = trial.variant == 1 and trial.test.name == "t0"
            await job.deliver(trial.number, Transcript(output="no") if is_broken else echoed(trial))

    use(script)
    await user.save_agent(name="old", spec={"kind": "command", "command": ["true"]})
    run = await user.run(backend=SCRIPTED, baseline="old", confirm=True)
    assert (run["status"], counts(run)) == ("completed", {"passed": 2, "failed": 2})
    assert run["regressions"]["broken"] == 1


async def test_a_pairwise_judge_waits_for_the_baseline(user, use, server):
    server.replies(chat('{"explanation": "Alike.", "verdict": "tie"}'))
    judge = {"type": "pairwise", "criterion": "It is kind.", "model": "openai/judge", "base_url": f"{server.url}/v1"}
    await user.save_tests(tests=[{"name": "kind", "input": "hi", "graders": [judge]}])
    await user.save_agent(name="old", spec={"kind": "command", "command": ["true"]})
    use(echo_all)
    run = await user.run(backend=SCRIPTED, baseline="old", tests=["kind"])
    assert (run["status"], counts(run)) == ("completed", {"passed": 1})


async def test_what_a_backend_would_ignore_is_refused(user, use):
    use(echo_all)
    refusal = await user.refused("start_run", agent="bot", backend=SCRIPTED, seeds=[1], reuse=True, retries=3)
    assert "would ignore reuse, seeds." in refusal
    assert "unknown kind" in await user.refused("start_run", agent="bot", backend={"kind": "moon"})
    assert not (await user.list_runs()).get("runs")
