"""Short trials in batches, many trials in flight, and following them, through a real Temporal server."""

import base64
import json
from collections import Counter

import anyio
import pytest
from support import chat, counts, echo_tests, eventually
from support.servers.scripted_server import calling
from temporalio import activity
from temporalio.worker import Worker

from evalwright.engine.execute.call_feeds import CallFeed
from evalwright.engine.temporal import rpc
from evalwright.engine.temporal.options import read_cluster
from evalwright.host.project import Project

pytestmark = pytest.mark.slow

# It notes each call, and holds a question for as long as the worker's folder has a file of that name.
HOLDS = """
    import asyncio, os

    async def answer(case):
        with open("calls", "a") as calls:
            calls.write(case["input"] + "\\n")
        while os.path.exists(case["input"]):
            await asyncio.sleep(0.05)
        return case["input"]
"""
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


def calls(*workers):
    files = [worker.folder / "calls" for worker in workers]
    return Counter(question for file in files if file.exists() for question in file.read_text().split())


async def test_quick_trials_share_batches_pass_long_ones_and_count_once_after_a_kill(fleet):
    held = ["q150", "q151"]
    async with fleet.serving() as user:
        await user.python_agent(HOLDS)
        await user.linked(echo_tests(300, wrong={5, 250}))
        await fleet.hire("--slots", "2", files=dict.fromkeys(held, ""), copies=2)
        run_id = (await user.run(wait_s=0, concurrency=300))["run_id"]

        # Neither the results before a long trial in its batch nor the trials after it wait for its end.
        with anyio.fail_after(90):
            while counts(await user.get_run(run_id=run_id, limit=0, wait_s=1))["pending"] > len(held):
                pass
        await eventually(lambda: len(calls(*fleet.workers)) == 300)
        assert set(calls(*fleet.workers).values()) == {1}
        assert len([handle for handle in await fleet.workflows() if "/trial-" in handle.id]) < 200

        killed, survivor = sorted(fleet.workers, key=lambda worker: held[0] not in calls(worker))
        killed.kill()
        killed.wait()
        for question in held:
            (survivor.folder / question).unlink()
        run = await user.get_run(run_id=run_id, wait_s=60)
        assert (run["status"], counts(run)) == ("completed", {"passed": 298, "failed": 2})
        assert "started again because a worker on Temporal was lost" in run["warnings"][0]
        assert sorted(row["test"] for row in await user.all_rows(run_id)) == sorted(f"t{n}" for n in range(300))
    repeated = {question for question, count in calls(*fleet.workers).items() if count > 1}
    assert repeated == set(held) & set(calls(killed))


async def test_a_cancel_keeps_every_finished_trial_of_a_batch_and_a_local_resume_does_the_rest(fleet, user):
    await user.python_agent(HOLDS)
    await user.linked(echo_tests(120))
    worker = await fleet.hire("--slots", "1", files={"q60": ""})
    async with fleet.serving() as remote:
        run_id = (await remote.run(wait_s=0, concurrency=4_096))["run_id"]
        await eventually(lambda: "q60" in calls(worker))
        run = await remote.cancel_run(run_id=run_id)
    finished = len(calls(worker)) - 1
    assert counts(run) == {"passed": finished, "pending": 120 - finished}

    run = await user.resume_run(run_id=run_id, concurrency=2, wait_s=60)
    assert counts(run) == {"passed": 120}
    assert set((fleet.root / "calls").read_text().split()) & set(calls(worker)) == {"q60"}


async def test_a_result_that_arrives_together_with_a_cancel_is_kept(address):
    client = await rpc.connect(read_cluster(address))
    route = rpc.Route("answer", queue=rpc.new_id(), timeout_s=60)
    workflow_queue = rpc.new_id()
    started, may_end = anyio.Event(), anyio.Event()

    @activity.defn
    async def answer(body: bytes) -> bytes:
        started.set()
        await may_end.wait()
        return body

    def workflow_worker():
        return Worker(client, task_queue=workflow_queue, workflows=[rpc.RpcWorkflow], max_cached_workflows=0)

    async with Worker(client, task_queue=route.queue, activities=[answer]):
        async with workflow_worker():
            handle = await rpc.start(client, workflow_queue, route=route, body=b"paid for", name="both")
            await started.wait()
        await handle.cancel()
        may_end.set()
        while (await handle.describe()).raw_description.pending_activities:
            await anyio.sleep(0.05)
    async with workflow_worker():
        assert await handle.result() == b"paid for"


async def test_more_than_256_trials_are_in_flight_at_once(fleet, server):
    server.hold_after(0)
    await fleet.hire("--slots", "260")
    async with fleet.serving() as user:
        await user.save_agent(name="bot", spec=server.model())
        await user.linked(echo_tests(260))
        run_id = (await user.run(wait_s=0, concurrency=260))["run_id"]
        with anyio.fail_after(80):
            while len({request.text for request in server.requests}) < 260:
                await anyio.sleep(0.2)
        server.release.set()
        assert counts(await user.get_run(run_id=run_id, wait_s=60)) == {"passed": 260}


async def test_a_follower_sees_the_calls_of_a_trial_in_flight_which_has_its_attachment(fleet, server):
    secret = "sk-worker-0123456789abcdef"

    def script(request):
        if request.body["messages"][-1]["role"] != "tool":
            return calling(("find", {"key": secret}))
        server.release.wait(90)
        return chat("done")

    server.script = script
    (fleet.root / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    test = {"name": "t", "input": "q", "attachments": ["pixel.png"], "tool_results": [{"tool": "find", "output": "it"}]}
    await fleet.hire(env={"ITS_KEY": secret})
    async with fleet.serving() as user:
        await user.save_agent(name="bot", spec=server.model(api_key_env="ITS_KEY", tools=[{"name": "find"}]))
        await user.linked([test])
        with CallFeed(Project.at(fleet.root)) as feed:
            run_id = (await user.run(wait_s=0))["run_id"]
            seen = []
            with anyio.fail_after(60):
                while len(seen) < 3:
                    await anyio.sleep(0.05)
                    seen += feed.read()
            server.release.set()
            await user.get_run(run_id=run_id, wait_s=60)
            seen += feed.read()
    assert [call["type"] for call in seen] == ["model_call", "tool_call", "tool_result", "model_call"]
    assert seen[1]["arguments"] == {"key": "${ITS_KEY}"}
    assert PIXEL in json.dumps(server.requests[0].body)
