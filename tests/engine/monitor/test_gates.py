"""Judges, the daily budget, gates and webhooks, with kills on the way."""

import anyio
import pytest
from support.live_traffic import call, judge
from support.servers.scripted_server import Raw
from support.waiting import eventually

pytestmark = pytest.mark.slow

GATES = [{"name": "live", "min_pass_rate": 0.9}]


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
        assert request.headers["idempotency-key"] == request.body["id"] == request.body["run_id"] == failed["run_id"]
        assert request.headers["authorization"] == "Bearer hook-token"
        assert "did not pass min_pass_rate" in request.body["text"]


async def test_a_spent_budget_leaves_the_rest_pending_and_says_that_it_is_no_sample(monitor, server, user):
    monitor.configure(gates=GATES, gate="live", graders=[judge(server)], daily_budget_usd=10, window="1d")
    await monitor.start()
    monitor.send(*(call(number) for number in range(6)))
    await monitor.reaches(passed=6)
    monitor.send(*(call(number) for number in range(6, 30)))
    await monitor.reaches(passed=10, pending=20)
    monitor.send(*(call(number) for number in range(30, 40)))
    await monitor.reaches(passed=10, pending=30)
    [first] = monitor.drain(code=3)
    assert (first["counts"], first["verdict"]) == ({"passed": 10, "pending": 30}, "insufficient_evidence")
    assert "10 of 40 traces scored. Those came first, and are no random sample" in first["warnings"][0]

    await monitor.start()
    monitor.send(call(50), call(51))
    [second] = monitor.drain(code=3)
    assert second["counts"] == {"pending": 2}
    assert len(server.requests) == 10
    run = await user.get_run(run_id=second["run_id"])
    assert any("daily budget ran out with 0 of 2" in warning for warning in run["warnings"])
    assert "daily budget" in (await user.list_runs(trend=True))["warnings"][0]
    assert (await user.resume_run(run_id=second["run_id"], max_cost_usd=5, wait_s=60))["summary"]["passed"] == 2
    compared = await user.compare_runs(baseline=second["run_id"], candidate=first["run_id"], paired=False)
    [of_budget] = [warning for warning in compared["warnings"] if "daily budget" in warning]
    assert "10 of 40" in of_budget


async def test_windows_that_are_open_together_share_the_budget(monitor, server):
    monitor.configure(graders=[judge(server)], daily_budget_usd=5, window="1s", grace="30s")
    await monitor.start()
    monitor.send(call(1), call(2))
    await monitor.reaches(passed=2)
    await anyio.sleep(1)
    monitor.send(call(3), call(4), call(5))
    await monitor.reaches(passed=5)
    monitor.send(call(1, "another answer"))
    await monitor.reaches(passed=4, pending=1)
    assert [window["counts"] for window in monitor.drain()] == [{"passed": 1, "pending": 1}, {"passed": 3}]
    assert len(server.requests) == 5


async def test_an_outage_of_the_judge_that_has_passed_does_not_fail_the_window(monitor, server, user):
    monitor.configure(gates=GATES, gate="live", graders=[judge(server)], concurrency=1)
    answer = server.script
    server.script = lambda request: Raw(401) if len(server.requests) <= 10 else answer(request)
    await monitor.start(prelude="from evalwright.engine.monitor import window_run as w; w._RESUME_FAILED_AFTER_S = 0.3")
    monitor.send(*(call(number) for number in range(13)))
    await monitor.reaches(errored=10, passed=3)
    assert (await user.get_run(run_id="latest"))["status"] == "running"
    [window] = monitor.drain()
    assert (window["counts"], window["verdict"]) == ({"passed": 13}, "pass")
    assert len(server.requests) == 23


async def test_a_window_closes_even_if_its_judge_stays_down_and_its_webhook_names_the_errors(monitor, server):
    rule = {"graders": [judge(server)], "concurrency": 1, "window": "1s", "grace": "1s"}
    monitor.configure(gates=GATES, gate="live", webhook=f"{server.url}/hook", **rule)
    server.script = lambda request: Raw(200 if request.path == "/hook" else 401)
    await monitor.start()
    monitor.send(*(call(number) for number in range(13)))
    [window] = await eventually(monitor.windows)
    assert (window["status"], window["counts"]) == ("failed", {"errored": 10, "pending": 3})
    await eventually(lambda: server.requests[-1].path == "/hook")
    assert "verdict is fail. 10 traces errored." in server.requests[-1].body["text"]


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
