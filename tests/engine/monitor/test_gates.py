"""Judges, the daily budget, gates and webhooks, with kills on the way."""

import json

import pytest
from support.live_traffic import call
from support.servers.scripted_server import Raw, chat
from support.waiting import eventually

pytestmark = pytest.mark.slow

GATES = [{"name": "live", "min_pass_rate": 0.9}]


def judge(server):
    """A judge that passes everything, at $1 a call."""
    server.script = lambda request: chat(json.dumps({"reasoning": "Fine.", "verdict": "pass"}), usage=(10**6, 0))
    return {
        "type": "judge",
        "model": "openai/judge",
        "base_url": f"{server.url}/v1",
        "criterion": "Polite.",
        "price": {"input": 1, "output": 0},
    }


async def test_a_failed_window_is_posted_until_it_is_accepted_and_then_never_again(monitor, server):
    monitor.env |= {"HOOK": f"{server.url}/private-path-of-the-hook", "HOOK_TOKEN": "hook-token"}
    webhook = {"url": "${HOOK}", "headers": {"Authorization": "Bearer ${HOOK_TOKEN}"}}
    monitor.configure(gates=GATES, gate="live", webhook=webhook, window="1s", grace="0s")
    server.replies(Raw(500))
    await monitor.start()
    monitor.send(call(1))
    await eventually(monitor.windows)
    monitor.send(call(2, "no"))
    await eventually(lambda: len(server.requests) >= 2)
    assert "failed with status 500" in monitor.log and "private-path" not in monitor.log
    monitor.stop()

    tries = len(server.requests)
    server.replies(Raw(200))
    assert monitor.drain(code=3) == monitor.drain(code=3) == []
    assert len(server.requests) == tries + 1
    passed, failed = monitor.windows()
    assert (passed["verdict"], failed["verdict"]) == ("pass", "fail")
    for request in server.requests:
        assert request.headers["idempotency-key"] == request.body["run_id"] == failed["run_id"]
        assert request.headers["authorization"] == "Bearer hook-token"
        assert "did not pass min_pass_rate" in request.body["text"]


async def test_a_spent_budget_leaves_a_random_part_pending_and_fails_nothing(monitor, server, user):
    monitor.configure(gates=GATES, gate="live", graders=[judge(server)], daily_budget_usd=10, window="1d")
    await monitor.start()
    monitor.send(*(call(number, f"answer {number}.") for number in range(40)))
    [first] = monitor.drain(code=3)
    assert (first["counts"], first["verdict"]) == ({"passed": 10, "pending": 30}, "insufficient_evidence")
    judged = json.dumps([request.body for request in server.requests])
    assert 0 < sum(f"answer {number}." in judged for number in range(20)) < 10

    await monitor.start()
    monitor.send(call(50), call(51))
    [second] = monitor.drain(code=3)
    assert second["counts"] == {"pending": 2}
    assert len(server.requests) == 10
    run = await user.get_run(run_id=second["run_id"])
    assert any("daily budget ran out with 0 of 2" in warning for warning in run["warnings"])
    assert "daily budget" in (await user.list_runs(trend=True))["warnings"][0]
    assert (await user.resume_run(run_id=second["run_id"], max_cost_usd=5, wait_s=60))["summary"]["passed"] == 2


async def test_a_kill_while_judging_resumes_the_same_run(monitor, server, user):
    monitor.configure(graders=[judge(server)], concurrency=1, window="1s", grace="0s")
    server.hold_after(3)
    await monitor.start()
    monitor.send(*(call(number) for number in range(6)))
    await eventually(lambda: len(server.requests) == 4)
    monitor.stop()
    server.release.set()
    [window] = monitor.drain()
    assert window["counts"] == {"passed": 6}
    assert len(server.requests) == 7
    assert (await user.list_runs())["total"] == 1
